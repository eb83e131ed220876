//! What a client's earlier statements left for later ones to read: conditions, counts and the last insert id.
//!
//! The proxy's own statements disturb these on the server, so a client always reads them from here.

use std::ops::Range;

use holdup_wire::sql::{Diagnostic, Effect, SessionValue, names};
use holdup_wire::{Completion, OkPacket, ProtocolError, Substitutions, column_count_payload, row_values};

use super::Session;
use super::translator::Seen;
use crate::fault::Fault;
use crate::pool::Answer;

/// What the last insert id is on a borrowed connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum InsertId {
    Zero,
    /// Zero, or one that this hold generated.
    PerhapsNew,
    /// The client's.
    Current,
}

#[derive(Default)]
pub(super) struct Diagnostics {
    pub(super) row_count: i64,
    pub(super) found_rows: u64,
    insert_id: u64,
    conditions: Option<Box<Conditions>>,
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

    fn rows(&self, only_errors: bool) -> impl Iterator<Item = &Vec<u8>> {
        self.conditions
            .iter()
            .flat_map(|conditions| &conditions.shown.rows)
            .filter(move |row| !only_errors || is_error(row))
    }

    /// SQL for the value, with the type that the server's own has.
    pub(super) fn expression(&self, value: SessionValue, connection_id: u32, is_mariadb: bool) -> String {
        // MariaDB gives a cast the narrowest type that will do, so there the original stands beside it.
        let nullable = |count: u64| match is_mariadb {
            true => format!("IF(1, CAST({count} AS UNSIGNED), @@warning_count)"),
            false => format!("NULLIF(CAST({count} AS UNSIGNED), NULL)"),
        };
        match value {
            SessionValue::RowCount if is_mariadb => format!("IF(1, {}, ROW_COUNT())", self.row_count),
            SessionValue::FoundRows if is_mariadb => format!("IF(1, {}, FOUND_ROWS())", self.found_rows),
            SessionValue::ConnectionId => format!("CAST({connection_id} AS UNSIGNED)"),
            SessionValue::RowCount => format!("CAST({} AS SIGNED)", self.row_count),
            // The call stays for the warning that it raises.
            SessionValue::FoundRows => format!("CAST(IF(1, {}, FOUND_ROWS()) AS SIGNED)", self.found_rows),
            SessionValue::WarningCount => nullable(self.conditions.as_ref().map_or(0, |conditions| conditions.count)),
            SessionValue::ErrorCount => nullable(self.rows(true).count() as u64),
        }
    }

    /// A `SET` that does what `GET DIAGNOSTICS` would.
    pub(super) fn assignments(
        &self,
        sql: &[u8],
        items: &[(Range<usize>, Diagnostic)],
        character_set: &str,
    ) -> Option<Vec<u8>> {
        let row = |number: u64| self.rows(false).nth(usize::try_from(number.checked_sub(1)?).ok()?);
        let field = |number, index| row_values(row(number)?).ok()?.get(index).copied()?;
        let text = |bytes: &[u8]| {
            let hex: String = bytes.iter().map(|byte| format!("{byte:02X}")).collect();
            format!("CONVERT(_{character_set} X'{hex}' USING utf8mb4)")
        };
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

impl Session<'_> {
    /// A new statement ends the last one's conditions. On MariaDB only one that uses a table does.
    pub(super) fn clear_conditions(&mut self, sql: &[u8]) {
        let (dialect, diagnostics) = (self.state.variables.dialect, &mut self.state.diagnostics);
        let names_a_table = |(word, _): &(String, bool)| {
            matches!(
                &**word,
                "from" | "into" | "insert" | "replace" | "update" | "table" | "tables" | "truncate" | "show"
            )
        };
        diagnostics.conditions.take_if(|_| !dialect.is_mariadb() || names(sql, dialect).iter().any(names_a_table));
    }

    /// The query with this client's values in place of the connection's, if it reads any.
    pub(super) fn substitute(&self, sql: &[u8], effects: &[Effect]) -> Result<Option<(Vec<u8>, Substitutions)>, Fault> {
        let is_mariadb = self.state.variables.dialect.is_mariadb();
        let reads = effects.iter().filter_map(|effect| match effect {
            Effect::Reads(value, place) => {
                Some((place.clone(), self.state.diagnostics.expression(*value, self.client.id.0, is_mariadb)))
            }
            _ => None,
        });
        let mut reads = reads.peekable();
        if reads.peek().is_none() {
            return Ok(None);
        }
        Substitutions::apply(sql, reads).map(Some).ok_or_else(|| {
            let limit = Substitutions::MAX_SPELLINGS;
            Fault::Unsupported(format!("more than {limit} spellings of ROW_COUNT() and the like in one query"))
        })
    }

    /// Must come before any other statement of the proxy's own. After an error it also learns the session's status.
    pub(super) async fn collect_conditions(&mut self, seen: &mut Seen) -> Result<(), Fault> {
        let channel = &mut self.lease()?.connection.channel;
        let shown = channel.ask("SHOW WARNINGS LIMIT 65535").await?;
        for change in OkPacket::parse(&shown.end)?.changes() {
            let (change, encoded) = change?;
            seen.note(&change);
            if self.state.variables.reports(&change) {
                self.front.owed_report.extend_from_slice(encoded);
            }
        }
        let count = (shown.rows.len() as u64).max(seen.warnings.into());
        let state = seen.error.as_ref().and_then(|error| error.state);
        self.state.diagnostics.conditions = Some(Box::new(Conditions { shown, count, state }));
        Ok(())
    }

    /// Answers `SHOW WARNINGS` for a client that has conditions.
    pub(super) async fn show_conditions(&mut self, only_errors: bool, wanted: Range<u64>) -> Result<(), Fault> {
        let mut end = Vec::new();
        OkPacket { completion: Completion::with_status(self.status()), info: &[], report: &[] }.write(
            &mut end,
            true,
            self.front.capabilities,
        );
        let diagnostics = &self.state.diagnostics;
        let definitions =
            &diagnostics.conditions.as_ref().ok_or(ProtocolError::Expected("conditions"))?.shown.definitions;
        let count = column_count_payload(definitions.len());
        let has_eof = !self.front.capabilities.contains(holdup_wire::Capabilities::CLIENT_DEPRECATE_EOF);
        let rows =
            diagnostics.rows(only_errors).zip(0..).filter(|(_, index)| wanted.contains(index)).map(|(row, _)| row);
        let messages = [&count].into_iter().chain(definitions).chain(has_eof.then_some(&end)).chain(rows).chain([&end]);
        self.front.send_messages(messages.map(Vec::as_slice).collect::<Vec<_>>()).await?;
        self.state.diagnostics.row_count = -1;
        Ok(())
    }

    /// Queues a statement that gives the connection the client's last insert id, unless this hold has a newer one.
    pub(super) fn restore_insert_id(&mut self) -> Result<(), Fault> {
        let id = self.state.diagnostics.insert_id;
        let lease = self.lease()?;
        if std::mem::replace(&mut lease.insert_id, InsertId::Current) != InsertId::Current && id != 0 {
            lease
                .connection
                .channel
                .enqueue_query(format!("DO LAST_INSERT_ID(IF(LAST_INSERT_ID() = 0, {id}, LAST_INSERT_ID()))"));
        }
        Ok(())
    }

    /// The id in an OK packet will not do: it may be an explicit one. Leaves the connection's at zero.
    pub(super) async fn collect_insert_id(&mut self) -> Result<(), Fault> {
        let lease = self.lease()?;
        let id = lease.connection.channel.select_number(&["LAST_INSERT_ID()", "LAST_INSERT_ID(0)"]).await?;
        if std::mem::replace(&mut lease.insert_id, InsertId::Zero) == InsertId::Current || id != 0 {
            self.state.diagnostics.insert_id = id;
        }
        Ok(())
    }
}
