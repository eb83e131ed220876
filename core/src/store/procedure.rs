//! Calls `claim_reservation`, as applications in other languages do.

use super::db::Session;
use super::read::select_reservations;
use super::rows::read_record;
use super::sql::{Script, Text};
use crate::model::keys::ReservationKey;
use crate::model::reservation::Record;
use crate::{Error, Result};

const SIGNALLED: u16 = 1644;
const NO_SUCH_PROCEDURE: u16 = 1305;
const MAY_NOT_EXECUTE: u16 = 1370;

/// The reservation, if this call claimed it. `None` if the procedure refused, and so wrote nothing.
pub(crate) async fn claim(session: &mut Session<'_>, key: &ReservationKey) -> Result<Option<Record>> {
    let procedure = &session.tables().claim_reservation;
    let mut script = Script::from(format!("CALL {procedure}({}, {})", key.shop, Text(&key.id)));
    script.append(select_reservations(session, [key], "SELECT", "FOR UPDATE"));
    let error = match session.query(script).await {
        Ok(mut rows) => return Ok(rows.pop().map(read_record).transpose()?.map(|(_, record)| record)),
        Err(error) => error,
    };
    Err(match &error {
        Error::Database { code: SIGNALLED, message } => match message.split_once(": ") {
            Some(("already_claimed" | "already_released" | "expired" | "not_found" | "sold_out", _)) => {
                return Ok(None);
            }
            Some(("no_transaction", _)) => Error::TransactionRolledBack,
            Some(("rollout", _)) => Error::RolloutUnderWay,
            Some(("inconsistent", cause)) => Error::Inconsistent(cause.to_owned()),
            _ => error,
        },
        Error::Database { code: NO_SUCH_PROCEDURE, .. } => Error::NotMigrated,
        Error::Database { code: MAY_NOT_EXECUTE, .. } => super::schema::missing_grant(session, "EXECUTE").await,
        _ => error,
    })
}
