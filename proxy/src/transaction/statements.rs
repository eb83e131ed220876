//! A client's prepared statements, under the ids that it knows them by.

use std::collections::HashMap;
use std::sync::Arc;

use holdup_wire::sql::{Effects, Summary};
use holdup_wire::{ParameterTypes, ServerError, StatementId};

use crate::backend::{Charge, Prepared, Source};
use crate::fault::TOO_MANY_STATEMENTS;

/// MySQL's default `max_prepared_stmt_count`, which it applies to all clients together.
const MAX_STATEMENTS: usize = 16_382;
const MAX_TEXT_BYTES: usize = 64 << 20;

/// What the proxy keeps for any statement, rounded up.
pub(super) const STATEMENT_BYTES: usize = 2 * size_of::<Statement>() + size_of::<Text>() + size_of::<Source>();

/// What is known of a statement from its prepare.
pub(super) struct Text {
    pub(super) source: Arc<Source>,
    pub(super) summary: Summary,
    pub(super) effects: Effects,
    pub(super) parameters: u16,
}

/// A statement on the connection to the primary that is this client's alone for now.
pub(super) enum InUse {
    LongData(Prepared),
    Cursor(Prepared, Arc<Source>),
}

pub(super) struct Statement {
    pub(super) text: Arc<Text>,
    pub(super) types: ParameterTypes,
    pub(super) in_use: Option<InUse>,
    /// Long data gets no reply, so its error waits for the execution.
    pub(super) error: Option<ServerError>,
    /// For `text`, and for `types` at their longest.
    pub(super) charges: [Charge; 2],
}

#[derive(Default)]
pub(super) struct Statements {
    by_id: HashMap<StatementId, Statement>,
    last_id: u32,
    text_bytes: usize,
}

impl Statements {
    pub(super) fn get(&mut self, id: StatementId) -> Result<&mut Statement, ServerError> {
        let id = if id == StatementId::LAST_PREPARED { StatementId(self.last_id) } else { id };
        let unknown = || format!("Unknown prepared statement handler ({}) given to holdup", id.0);
        self.by_id.get_mut(&id).ok_or_else(|| ServerError::new(1243, b"HY000", unknown()))
    }

    /// The id for one more, of this length. It is used up even if that is refused, as it would be by MySQL.
    pub(super) fn next_id(&mut self, text_bytes: usize) -> Result<StatementId, ServerError> {
        loop {
            self.last_id = self.last_id % (StatementId::LAST_PREPARED.0 - 1) + 1;
            if !self.by_id.contains_key(&StatementId(self.last_id)) {
                break;
            }
        }
        if self.by_id.len() >= MAX_STATEMENTS || self.text_bytes + text_bytes > MAX_TEXT_BYTES {
            let message =
                format_args!("holdup: a client may keep {MAX_STATEMENTS} prepared statements, of 64 MiB in all");
            return Err(ServerError::new(TOO_MANY_STATEMENTS, b"42000", message));
        }
        Ok(StatementId(self.last_id))
    }

    pub(super) fn insert(&mut self, id: StatementId, text: Text, charge: Charge) {
        self.text_bytes += text.source.sql.len();
        let (text, types, charges) = (Arc::new(text), ParameterTypes::default(), [charge, Charge::default()]);
        self.by_id.insert(id, Statement { text, types, in_use: None, error: None, charges });
    }

    pub(super) fn remove(&mut self, id: StatementId) {
        self.text_bytes -= self.by_id.remove(&id).map_or(0, |closed| closed.text.source.sql.len());
    }

    /// The ids of cursors and long data would name other clients' statements on the next connection.
    pub(super) fn forget_connection(&mut self) {
        self.by_id.values_mut().for_each(|statement| statement.in_use = None);
    }

    pub(super) fn fail_next_execution(&mut self, id: StatementId, error: ServerError) {
        self.get(id).into_iter().for_each(|statement| statement.error = Some(error.clone()));
    }
}
