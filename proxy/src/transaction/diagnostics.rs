//! What a client's earlier statements left for later ones to read: conditions, counts and the last insert id.
//!
//! The proxy's own statements disturb these on the server, so a client always reads them from here.

use std::ops::Range;

use holdup_wire::sql::{self, ConditionsRead, Diagnostic, Effect, Effects, Listing, SessionValue};
use holdup_wire::{
    Completion, OkPacket, ProtocolError, Substitutions, binary_condition_row, column_count_payload, row_values,
};

use super::classify::Work;
use super::counts::found_rows_is_unknown;
use super::hold_state::InsertId;
use super::translator::Seen;
use super::{Exchange, Session};
use crate::backend::Answer;
use crate::backend::variables::hex;
use crate::fault::Fault;

/// How many `SHOW WARNINGS` one query may have, since each gets a copy of the client's conditions.
const MAX_LISTINGS: usize = 32;

/// For each `SHOW WARNINGS` of a query, the index of its statement and the client's rows.
pub(super) type Listings = Vec<(usize, Vec<Vec<u8>>)>;

/// A place in a query, and the SQL to put there.
type Replacement = (Range<usize>, Vec<u8>);

pub(super) struct Diagnostics {
    pub(super) row_count: i64,
    /// `None` after a statement that may or may not have changed it.
    pub(super) found_rows: Option<u64>,
    pub(super) insert_id: u64,
    conditions: Option<Box<Conditions>>,
}

impl Default for Diagnostics {
    fn default() -> Self {
        Self { row_count: 0, found_rows: Some(0), insert_id: 0, conditions: None }
    }
}

struct Conditions {
    /// The answer to `SHOW WARNINGS`.
    shown: Answer,
    /// Also those past `max_error_count`.
    count: u64,
    /// The SQLSTATE of the error among them.
    state: Option<[u8; 5]>,
}

fn is_error(row: &[u8]) -> bool {
    row_values(row).is_ok_and(|values| values.first() == Some(&Some(b"Error")))
}

impl Diagnostics {
    pub(super) fn has_conditions(&self) -> bool {
        self.conditions.is_some()
    }

    pub(super) fn note_refusal(&mut self) {
        (self.row_count, self.conditions) = (-1, None);
    }

    pub(super) fn clear_conditions(&mut self, fate: sql::Conditions) {
        self.conditions.take_if(|_| fate != sql::Conditions::Kept);
    }

    fn rows(&self, only_errors: bool) -> impl Iterator<Item = &Vec<u8>> {
        self.conditions
            .iter()
            .flat_map(|conditions| &conditions.shown.rows)
            .filter(move |row| !only_errors || is_error(row))
    }

    fn listed(&self, listing: &Listing) -> impl Iterator<Item = &Vec<u8>> {
        let wanted = listing.rows.clone();
        self.rows(listing.only_errors).zip(0..).filter(move |(_, index)| wanted.contains(index)).map(|(row, _)| row)
    }

    /// SQL for the value, with the type that the server's own has.
    fn expression(&self, value: SessionValue, connection_id: u32, is_mariadb: bool) -> Result<String, Fault> {
        // MariaDB gives a cast the narrowest type that will do, so there the original stands beside it. That also counts
        // what earlier statements of the same query have raised.
        let nullable = |name: &str, count: u64| match is_mariadb {
            true => format!("IF(@@warning_count, @@{name}_count, CAST({count} AS UNSIGNED))"),
            false => format!("NULLIF(CAST({count} AS UNSIGNED), NULL)"),
        };
        let found_rows = || self.found_rows.ok_or_else(found_rows_is_unknown);
        let (count, has_failed) = self.conditions.as_ref().map_or((0, false), |all| (all.count, all.state.is_some()));
        Ok(match value {
            SessionValue::RowCount if is_mariadb => format!("IF(1, {}, ROW_COUNT())", self.row_count),
            SessionValue::FoundRows if is_mariadb => format!("IF(1, {}, FOUND_ROWS())", found_rows()?),
            SessionValue::ConnectionId => format!("CAST({connection_id} AS UNSIGNED)"),
            SessionValue::RowCount => format!("CAST({} AS SIGNED)", self.row_count),
            // The call stays for the warning that it raises.
            SessionValue::FoundRows => format!("CAST(IF(1, {}, FOUND_ROWS()) AS SIGNED)", found_rows()?),
            SessionValue::WarningCount => nullable("warning", count),
            // `max_error_count` may have kept the error out of the list.
            SessionValue::ErrorCount => nullable("error", (self.rows(true).count() as u64).max(has_failed.into())),
        })
    }

    /// A `SET` that does what `GET DIAGNOSTICS` would.
    fn assignments(&self, sql: &[u8], items: &[(Range<usize>, Diagnostic)], character_set: &str) -> Option<Vec<u8>> {
        let row = |number: u64| self.rows(false).nth(usize::try_from(number.checked_sub(1)?).ok()?);
        let field = |number, index| row_values(row(number)?).ok()?.get(index).copied()?;
        let text = |bytes: &[u8]| format!("CONVERT(_{character_set} X'{}' USING utf8mb4)", hex(bytes));
        let assignment = |(variable, item): &(Range<usize>, Diagnostic)| {
            let value = match *item {
                Diagnostic::Count => self.rows(false).count().to_string(),
                Diagnostic::RowCount => self.row_count.to_string(),
                Diagnostic::Code(number) => {
                    format!("CAST({} AS UNSIGNED)", str::from_utf8(field(number, 1)?).ok()?.parse::<u16>().ok()?)
                }
                Diagnostic::Message(number) => text(field(number, 2)?),
                // The server tells the state only of the error that it returns, which comes first.
                Diagnostic::State(number) => {
                    text(&self.conditions.as_ref()?.state.filter(|_| self.rows(true).next() == row(number))?)
                }
            };
            Some([&sql[variable.clone()], b" = ", value.as_bytes()].concat())
        };
        Some([b"SET ", &items.iter().map(assignment).collect::<Option<Vec<_>>>()?.join(&b',')[..]].concat())
    }
}

fn cannot_stand_in() -> Fault {
    Fault::Unsupported("reading the last query's conditions in this form (send a plain SHOW WARNINGS by itself)".into())
}

impl Exchange<'_> {
    /// Takes the last client's conditions off the connection, if the query could meet them.
    ///
    /// If its text does not tell whether it ends the client's own, a warning takes their place on the server, so that
    /// [`Exchange::learn_conditions`] can see what becomes of it.
    pub(super) async fn prepare_conditions(&mut self, work: &Work<'_>) -> Result<(), Fault> {
        let is_unanswerable = |read: &ConditionsRead| *read == ConditionsRead::Other || work.opens_cursor;
        if self.state.diagnostics.has_conditions() && work.effects.conditions_reads().any(is_unanswerable) {
            return Err(cannot_stand_in());
        }
        let sql = if work.reads_conditions() {
            // MariaDB keeps them unless a table is used.
            "DO (SELECT 1 FROM (SELECT 1) AS t)"
        } else if self.must_watch_conditions(work) {
            "SIGNAL SQLSTATE '01000'"
        } else {
            return Ok(());
        };
        self.lease.connection.channel.ask(sql).await.map(drop)
    }

    fn must_watch_conditions(&self, work: &Work<'_>) -> bool {
        self.state.diagnostics.has_conditions()
            && sql::Conditions::after(work.steps()) == sql::Conditions::Unsure
            && !work.reads_conditions()
    }

    /// Finds out whether a query that raised no conditions has cleared the earlier ones.
    pub(super) async fn learn_conditions(&mut self, work: &Work<'_>) -> Result<(), Fault> {
        let mut fate = sql::Conditions::after(work.steps());
        if self.must_watch_conditions(work) {
            let count = self.lease.connection.channel.select_number(&["@@warning_count"]).await?;
            fate = if count > 0 { sql::Conditions::Kept } else { sql::Conditions::Cleared };
        }
        self.state.diagnostics.clear_conditions(fate);
        Ok(())
    }

    /// The rows for each `SHOW WARNINGS` that the server will answer with none.
    pub(super) fn listings(&self, effects: &Effects, is_binary: bool) -> Result<Listings, Fault> {
        let mut listings = Vec::new();
        for read in effects.conditions_reads().filter(|_| self.state.diagnostics.has_conditions()) {
            let ConditionsRead::Show(index, listing) = read else { continue };
            if listings.len() == MAX_LISTINGS {
                return Err(cannot_stand_in());
            }
            let rows = self.state.diagnostics.listed(listing);
            let rows = rows.map(|row| if is_binary { binary_condition_row(row) } else { Ok(row.clone()) });
            listings.push((*index, rows.collect::<Result<_, _>>().map_err(|_| cannot_stand_in())?));
        }
        Ok(listings)
    }

    /// The query with this client's values in place of the connection's, if it reads any.
    pub(super) fn substitute(
        &mut self,
        sql: &[u8],
        effects: &[Effect],
    ) -> Result<Option<(Vec<u8>, Substitutions)>, Fault> {
        let mut replacements = Vec::new();
        for effect in effects {
            replacements.extend(self.replacement(sql, effect, effects)?);
        }
        if replacements.is_empty() {
            return Ok(None);
        }
        Substitutions::apply(sql, replacements).map(Some).ok_or_else(|| {
            let limit = Substitutions::MAX_SPELLINGS;
            Fault::Unsupported(format!("more than {limit} spellings of ROW_COUNT() and the like in one query"))
        })
    }

    fn replacement(&mut self, sql: &[u8], effect: &Effect, all: &[Effect]) -> Result<Option<Replacement>, Fault> {
        let super::State { diagnostics, variables, unseen, .. } = &mut *self.state;
        let expression = |value| diagnostics.expression(value, self.client.id.0, variables.dialect.is_mariadb());
        let (place, text) = match effect {
            Effect::Reads(SessionValue::ConnectionId, _) if !unseen.select_greeting_id(all) => return Ok(None),
            Effect::Reads(value, place) => (place, expression(*value)?.into()),
            Effect::ReadsConditions(ConditionsRead::Count(place, value)) => {
                let name = if *value == SessionValue::ErrorCount { "error" } else { "warning" };
                (place, format!("SELECT {} AS `@@session.{name}_count`", expression(*value)?).into())
            }
            Effect::ReadsConditions(ConditionsRead::Get(place, items)) => {
                let assignments = diagnostics.assignments(sql, items, variables.results_charset());
                (place, assignments.ok_or_else(|| Fault::Unsupported("this item of GET DIAGNOSTICS".into()))?)
            }
            _ => return Ok(None),
        };
        Ok(Some((place.clone(), text)))
    }

    /// Must come before any other statement of the proxy's own. After an error it also learns the session's status.
    pub(super) async fn collect_conditions(&mut self, seen: &mut Seen) -> Result<(), Fault> {
        let channel = &mut self.lease.connection.channel;
        let shown = channel.ask("SHOW WARNINGS LIMIT 65535").await?;
        for change in OkPacket::parse(&shown.end)?.changes() {
            let (change, encoded) = change?;
            seen.note(&change);
            if self.state.variables.reports(&change) {
                self.conn.owed_report.extend_from_slice(encoded);
            }
        }
        let count = (shown.rows.len() as u64).max(seen.warnings.into()).max(seen.error.is_some().into());
        let state = seen.error.as_ref().and_then(|error| error.state);
        self.state.diagnostics.conditions = (count > 0).then(|| Box::new(Conditions { shown, count, state }));
        Ok(())
    }

    /// Gives the connection the client's last insert id, unless this hold has a newer one.
    pub(super) async fn restore_insert_id(&mut self) -> Result<(), Fault> {
        let id = self.state.diagnostics.insert_id;
        let lease = &mut *self.lease;
        if lease.hold.insert_id != InsertId::Current && id != 0 {
            // `DO` has no `LIMIT`, and under `sql_select_limit = 0` MySQL would not evaluate it.
            let sql = format!("SELECT LAST_INSERT_ID(IF(LAST_INSERT_ID() = 0, {id}, LAST_INSERT_ID())) AS i LIMIT 1");
            lease.connection.channel.ask(sql).await?;
        }
        lease.hold.insert_id = InsertId::Current;
        Ok(())
    }

    /// The id in an OK packet will not do: it may be an explicit one. Leaves the connection's at zero.
    pub(super) async fn collect_insert_id(&mut self) -> Result<(), Fault> {
        const READ_AND_CLEAR: [&str; 2] = ["LAST_INSERT_ID()", "LAST_INSERT_ID(0)"];
        let may_be_repeated = self.state.variables.limits_time();
        let lease = &mut *self.lease;
        let channel = &mut lease.connection.channel;
        // A second attempt at both would read the zero that the first left.
        let (first, second) = READ_AND_CLEAR.split_at(if may_be_repeated { 1 } else { 2 });
        let id = channel.select_number(first).await?;
        if !second.is_empty() {
            channel.select(second).await?;
        }
        if std::mem::replace(&mut lease.hold.insert_id, InsertId::Zero) == InsertId::Current || id != 0 {
            self.state.diagnostics.insert_id = id;
        }
        Ok(())
    }
}

impl Session<'_> {
    /// Answers `SHOW WARNINGS` for a client that has conditions.
    pub(super) async fn show_conditions(&mut self, listing: &Listing) -> Result<(), Fault> {
        let mut end = Vec::new();
        OkPacket { completion: Completion::with_status(self.state.status()), info: &[], report: &[] }.write(
            &mut end,
            true,
            self.conn.capabilities,
        );
        let diagnostics = &self.state.diagnostics;
        let definitions =
            &diagnostics.conditions.as_ref().ok_or(ProtocolError::Expected("conditions"))?.shown.definitions;
        let count = column_count_payload(definitions.len());
        let has_eof = !self.conn.capabilities.contains(holdup_wire::Capabilities::CLIENT_DEPRECATE_EOF);
        let rows = diagnostics.listed(listing);
        let messages = [&count].into_iter().chain(definitions).chain(has_eof.then_some(&end)).chain(rows).chain([&end]);
        self.conn.send_messages(messages.map(Vec::as_slice).collect::<Vec<_>>()).await?;
        self.state.diagnostics.row_count = -1;
        Ok(())
    }
}
