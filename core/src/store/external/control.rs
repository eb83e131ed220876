//! The row that says who decides, and the figures that processes add up beside it.

use crate::store::db::Session;
use crate::store::hooks::ROLLOUT_UNDER_WAY;
use crate::store::sql::{NOW, Script, Text, columns};
use crate::store::tables::Tables;
use crate::{Error, Result, ShopId, Timestamp};

/// The row of `inventory_rollout`. The default stands for none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Control {
    /// Writes made in the name of an earlier epoch are refused.
    pub epoch: u64,
    /// Fails the core's own claims, in processes that share them.
    pub fences_core: bool,
    /// Up to 1,024 bytes that the core does not read.
    pub state: String,
}

/// A named count.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Figure {
    /// Up to 255 bytes.
    pub name: String,
    /// Added to the count so far.
    pub count: u64,
    /// Replaces the note so far.
    pub note: String,
}

/// Selects the epoch, and keeps it from changing until the transaction ends.
pub(super) fn lock_epoch(tables: &Tables) -> String {
    format!("SELECT COALESCE(MAX(epoch), 0) FROM {} LOCK IN SHARE MODE", tables.rollout)
}

/// Commits the writes unless `epoch` is over, and says whether it did.
pub(crate) async fn commit_in_epoch(session: &mut Session<'_>, mut writes: Script, epoch: u64) -> Result<bool> {
    // Last, so that the kill switch never waits for a transaction that waits for a reservation table.
    writes.append(lock_epoch(session.tables()));
    let is_current = session.query(writes).await?.pop().map(columns).transpose()? == Some(epoch);
    if is_current { session.commit().await } else { session.rollback().await }.map(|()| is_current)
}

/// What a write needs of a rollout, since the other store knows only on-hand stock and its own holds.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Requirement {
    /// It goes by the holds in the core's tables.
    CoreDecides,
    /// It limits sales in a way that the other store would ignore, should it take over.
    NoRollout,
}

/// Fails unless the requirement is met, and keeps it so until the transaction ends.
pub(crate) async fn require(session: &mut Session<'_>, requirement: Requirement) -> Result<()> {
    let is_unmet = match requirement {
        Requirement::CoreDecides => "fences_core",
        Requirement::NoRollout => ROLLOUT_UNDER_WAY,
    };
    let sql = format!("SELECT {is_unmet} FROM {} WHERE id = 1 LOCK IN SHARE MODE", session.tables().rollout);
    match session.query(sql).await?.pop().map(columns).transpose()? {
        Some(true) => Err(Error::RolloutUnderWay),
        _ => Ok(()),
    }
}

/// A shop whose sales depend on a floor or on a location's settings, if there is one.
pub(crate) async fn shop_with_sale_limits(session: &mut Session<'_>) -> Result<Option<ShopId>> {
    let Tables { ledger, locations, .. } = session.tables();
    let sql = format!(
        "(SELECT shop_id FROM {locations} WHERE priority IS NOT NULL OR NOT sells LIMIT 1) UNION ALL \
         (SELECT shop_id FROM {ledger} WHERE floor <> 0 OR claim_floor < 0 AND allotted > GREATEST(settled_on_hand, 0) LIMIT 1)"
    );
    session.query(sql).await?.pop().map(|row| columns(row).map(ShopId)).transpose()
}

pub(crate) async fn read(session: &mut Session<'_>) -> Result<(Control, Timestamp)> {
    let table = &session.tables().rollout;
    let sql = format!(
        "SELECT COALESCE(MAX(epoch), 0), COALESCE(MAX(fences_core), 0), COALESCE(MAX(state), ''), {NOW} FROM {table}"
    );
    let (epoch, fences_core, state, now) =
        session.query(sql).await?.pop().map(columns).transpose()?.unwrap_or_default();
    Ok((Control { epoch, fences_core, state }, Timestamp::from_micros(now)))
}

pub(crate) async fn swap(session: &mut Session<'_>, old: &Control, new: &Control) -> Result<bool> {
    let table = &session.tables().rollout;
    let mut script =
        Script::from(format!("INSERT INTO {table} VALUES (1, 0, FALSE, '') ON DUPLICATE KEY UPDATE id = id"));
    script.append(format!(
        "UPDATE {table} SET epoch = {}, fences_core = {}, state = {} WHERE id = 1 AND epoch = {} AND state = {}",
        new.epoch,
        new.fences_core,
        Text(&new.state),
        old.epoch,
        Text(&old.state)
    ));
    let has_changed = session.run(script).await?.last().is_some_and(|reply| reply.affected == 1);
    // An earlier try may have committed before its connection was lost.
    Ok(has_changed || read(session).await?.0 == *new)
}

pub(crate) async fn add(session: &mut Session<'_>, epoch: u64, figures: &[Figure]) -> Result<()> {
    let rows =
        figures.iter().map(|Figure { name, count, note }| format!("({epoch},{},{count},{})", Text(name), Text(note)));
    let tail = " ON DUPLICATE KEY UPDATE count = count + VALUES(count), note = VALUES(note)";
    session.write(Script::insert(&session.tables().figures, "epoch, name, count, note", rows, tail)).await
}

pub(crate) async fn figures(session: &mut Session<'_>, epoch: u64) -> Result<Vec<Figure>> {
    let sql = format!("SELECT name, count, note FROM {} WHERE epoch = {epoch}", session.tables().figures);
    let figure = |row| columns(row).map(|(name, count, note)| Figure { name, count, note });
    session.query(sql).await?.into_iter().map(figure).collect()
}
