//! `ROW_COUNT()` and `FOUND_ROWS()`: follows them through a reply, and puts them back for SQL that reads the server's.

use holdup_wire::OkPacket;
use holdup_wire::sql::{Effect, Effects, FoundRows, Step};

use super::Exchange;
use super::translator::Seen;
use crate::backend::{Progress, Risk, Variables};
use crate::cold_path::cold_path;
use crate::fault::Fault;

/// `FOUND_ROWS()` is put back by skipping as many rows, which takes the server seconds at this size.
const MAX_RESTORED_ROWS: u64 = 1 << 24;

/// The limit where the count is restored only in case something reads it.
const MAX_CHEAPLY_RESTORED_ROWS: u64 = 1 << 12;

/// What a query has made of `FOUND_ROWS()` so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Found {
    #[default]
    Unchanged,
    Known(u64),
    /// The query has set it, so the server's value is the client's.
    OnServer,
    /// The server's value may still be another client's.
    Unknown,
}

/// Matches the results of a reply with the statements of its query.
#[derive(Debug, Default)]
pub(super) struct Tally {
    /// How many statements are known to have succeeded.
    pub(super) finished: usize,
    /// A statement with any number of results has run, so later results cannot be matched.
    is_lost: bool,
    pub(super) row_count: Option<i64>,
    found: Found,
    pub(super) has_warnings: bool,
}

impl Tally {
    /// Takes the end of a result, which had this many `rows` if it was a result set.
    #[inline]
    pub(super) fn follow(&mut self, steps: &[Step], ok: &OkPacket<'_>, rows: Option<u64>, variables: &Variables) {
        let step = steps.get(self.finished);
        self.is_lost |= step.is_some_and(|step| !step.has_one_result);
        let step = step.filter(|_| !self.is_lost);
        self.finished += usize::from(!self.is_lost);
        self.has_warnings |= ok.completion.warnings > 0;
        if step.is_none_or(|step| step.sets_row_count) {
            let affected = i64::try_from(ok.completion.affected_rows).ok();
            self.row_count = Some(affected.filter(|_| rows.is_none()).unwrap_or(-1));
        }
        let known = match step.map(|step| step.found_rows) {
            Some(FoundRows::Unchanged) => return,
            None if rows.is_none() && !self.is_lost => return,
            Some(FoundRows::Sent) => rows.map(Found::Known),
            Some(FoundRows::Reported) => first_number(ok.info).map(Found::Known),
            Some(FoundRows::One) => Some(Found::Known((variables.get("sql_select_limit") != "0").into())),
            Some(FoundRows::Hidden) => Some(Found::OnServer),
            Some(FoundRows::Unsure) => None,
            None => rows.map(|_| Found::OnServer),
        };
        let was_set = matches!(self.found, Found::Known(_) | Found::OnServer);
        self.found = known.unwrap_or(if was_set { Found::OnServer } else { Found::Unknown });
    }
}

fn first_number(text: &[u8]) -> Option<u64> {
    let digits = text.split(|byte| !byte.is_ascii_digit()).find(|digits| !digits.is_empty())?;
    str::from_utf8(digits).ok()?.parse().ok()
}

pub(super) fn found_rows_is_unknown() -> Fault {
    Fault::Unsupported("FOUND_ROWS() after a statement other than a SELECT that may have changed it".into())
}

/// A query after which `FOUND_ROWS()` is `count` and `ROW_COUNT()` is -1.
fn finding(count: u64) -> String {
    let Some(skipped @ 1..) = count.checked_sub(1) else {
        return format!("SELECT NULL FROM DUAL WHERE {count} LIMIT 1");
    };
    let sixteen = ["SELECT 1"; 16].join(" UNION ALL ");
    let tables: Vec<_> = (0..=skipped.ilog(16)).map(|index| format!("({sixteen}) AS t{index}")).collect();
    format!("SELECT NULL FROM {} LIMIT {skipped}, 1", tables.join(", "))
}

impl Exchange<'_> {
    pub(super) async fn count_found_rows(&mut self, seen: &Seen) -> Result<(), Fault> {
        self.state.diagnostics.found_rows = match seen.tally.found {
            Found::Unchanged => return Ok(()),
            _ if seen.leaves_cursor() => None,
            Found::Known(count) => {
                self.lease.connection.channel.progress.has_client_found_rows = true;
                Some(count)
            }
            Found::Unknown => None,
            Found::OnServer => {
                let channel = &mut self.lease.connection.channel;
                Some(cold_path(|| channel.select_number(&["FOUND_ROWS()"])).await?)
            }
        };
        Ok(())
    }

    /// The text of a stored program cannot be given the client's counts, so the connection must have them.
    pub(super) async fn restore_counts(
        &mut self,
        effects: &Effects,
        risk: Risk,
        is_new_hold: bool,
    ) -> Result<(), Fault> {
        let needs_found_rows = risk.needs_found_rows || effects.has(&Effect::NeedsFoundRows);
        let channel = &mut self.lease.connection.channel;
        let Progress { has_client_counts, has_client_found_rows, .. } = channel.progress;
        let has_row_count = has_client_counts && !is_new_hold;
        let is_due = needs_found_rows
            || risk.needs_row_count
            || (risk.is_unknown && !(has_row_count && has_client_found_rows))
            || (risk.may_precede_unknown && !has_client_found_rows)
            // Otherwise a program that reads them after all would get another client's.
            || (risk.reads_counts && is_new_hold);
        if !is_due {
            return Ok(());
        }
        let (row_count, mut found_rows) = (self.state.diagnostics.row_count, self.state.diagnostics.found_rows);
        let reads_row_count = risk.needs_row_count || risk.is_unknown;
        if reads_row_count && row_count > 0 && has_row_count && (has_client_found_rows || !needs_found_rows) {
            return Ok(());
        }
        if found_rows.is_none() && has_client_found_rows {
            found_rows = Some(channel.select_number(&["FOUND_ROWS()"]).await?);
        }
        let limit = if needs_found_rows { MAX_RESTORED_ROWS } else { MAX_CHEAPLY_RESTORED_ROWS };
        let found_rows = found_rows.filter(|count| *count <= limit);
        // Only a write changes several rows. `SELECT … INTO` counts as changing one, and leaves no variable with NULL.
        let changes_one = row_count == 1 && found_rows > Some(0) && reads_row_count;
        if risk.needs_row_count && row_count > 0 && !changes_one {
            let what = "a stored program that starts by reading ROW_COUNT(), after a write that it does not directly \
                        follow in one transaction (pass the count as an argument)";
            return Err(Fault::Unsupported(what.into()));
        } else if needs_found_rows && found_rows.is_none() {
            return Err(found_rows_is_unknown());
        }
        let finding = finding(found_rows.unwrap_or(0));
        channel.ask(if changes_one { finding + " INTO @holdup_row_count" } else { finding }).await?;
        if row_count == 0 && reads_row_count {
            // This sets `ROW_COUNT()` to 0. `DO` would change `FOUND_ROWS()` too.
            channel.ask("SET SESSION sql_notes = @@sql_notes").await?;
        }
        channel.progress.has_client_found_rows = found_rows.is_some();
        Ok(())
    }
}
