//! The latest of an external store's decisions on each reservation, in whatever order they arrive.

use std::collections::BTreeMap;

use mysql_async::Row;

use crate::model::external::ExternalRecord;
use crate::model::keys::ReservationKey;
use crate::store::db::Session;
use crate::store::sql::{Script, Text, columns, name, unreadable};
use crate::{ReservationId, Result, ShopId};

/// Orders the decisions on one reservation.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The epoch in which it was made.
    pub epoch: u64,
    /// Its place within the epoch.
    pub revision: u64,
}

/// What a request made of a reservation.
#[derive(Debug, Clone)]
pub struct Decision {
    /// When it did.
    pub version: Version,
    /// The reservation afterwards.
    pub record: ExternalRecord,
}

/// Decisions in the order in which their rows are locked.
pub type Decisions = BTreeMap<(ShopId, ReservationId), Decision>;

pub(crate) async fn save(session: &mut Session<'_>, decisions: &Decisions) -> Result<()> {
    const IS_LATER: &str = "(VALUES(epoch), VALUES(revision)) > (epoch, revision)";
    let mut rows = Vec::new();
    for ((shop, id), Decision { version: Version { epoch, revision }, record }) in decisions {
        let record = serde_json::to_string(record).map_err(unreadable)?;
        rows.push(format!("({shop},{},{epoch},{revision},{})", Text(id), Text(&record)));
    }
    // Each assignment sees those before it, so the epoch comes last.
    let tail = format!(
        " ON DUPLICATE KEY UPDATE record = IF({IS_LATER}, VALUES(record), record), \
         revision = IF({IS_LATER}, VALUES(revision), revision), epoch = GREATEST(epoch, VALUES(epoch))"
    );
    let table = &session.tables().decisions;
    session.write(Script::insert(table, "shop_id, id, epoch, revision, record", rows, &tail)).await
}

pub(crate) async fn delete(session: &mut Session<'_>, keys: &[ReservationKey], up_to_revision: u64) -> Result<()> {
    let head = format!("DELETE FROM {}", session.tables().decisions);
    session.write(Script::for_keys(&head, keys, &format!("AND revision <= {up_to_revision}"))).await
}

pub(super) fn select(session: &Session<'_>, keys: &[ReservationKey]) -> Script {
    let head = format!("SELECT id, epoch, revision, record FROM {} FORCE INDEX (PRIMARY)", session.tables().decisions);
    Script::for_keys(&head, keys, "")
}

pub(super) fn read(row: Row) -> Result<(ReservationId, Decision)> {
    let (id, epoch, revision, record): (String, u64, u64, Vec<u8>) = columns(row)?;
    let record = serde_json::from_slice(&record).map_err(unreadable)?;
    Ok((name(&id)?, Decision { version: Version { epoch, revision }, record }))
}
