//! The row that says who decides, and the figures that processes add up beside it.

use futures_util::FutureExt;

use super::Books;
use crate::db::{Class, NOW, Script, Session, Tag, Text, columns};
use crate::{Result, ShopId, Timestamp};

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

/// The rollout's own tables.
impl Books {
    /// The row as it is now, and the database's clock.
    pub async fn control(&self) -> Result<(Control, Timestamp)> {
        // Buyers wait for this read, so it must not queue behind stock changes that wait for locks.
        self.inventory.direct(Class::Fast, ShopId(0), Tag::Rollout, &mut (), |session, ()| read(session).boxed()).await
    }

    /// Replaces the row if it is still `old`, once the writes in flight in its epoch have ended. Says whether it did.
    pub async fn swap_control(&self, old: &Control, new: &Control) -> Result<bool> {
        self.run(ShopId(0), (old, new), |session, (old, new)| swap(session, old, new).boxed()).await
    }

    /// Adds to an epoch's figures, which must be in the order of their names.
    pub async fn add_figures(&self, epoch: u64, figures: &[Figure]) -> Result<()> {
        self.run(ShopId(0), figures, |session, figures| add(session, epoch, figures).boxed()).await
    }

    /// An epoch's figures.
    pub async fn figures(&self, epoch: u64) -> Result<Vec<Figure>> {
        self.run(ShopId(0), (), |session, ()| figures(session, epoch).boxed()).await
    }
}

/// Selects the epoch, and keeps it from changing until the transaction ends.
pub(super) fn lock_epoch(session: &Session<'_>) -> String {
    format!("SELECT COALESCE(MAX(epoch), 0) FROM {} LOCK IN SHARE MODE", session.tables().rollout)
}

/// Fails the transaction, with a NULL that the table refuses, unless the core may claim until it ends.
pub(super) fn fence_core(session: &Session<'_>) -> Script {
    let (claims, rollout) = (&session.tables().claims, &session.tables().rollout);
    let mut script = Script::from(lock_epoch(session));
    script.append(format!(
        "INSERT INTO {claims} SELECT 0, '', 0, '', NULL FROM {rollout} WHERE fences_core LOCK IN SHARE MODE"
    ));
    script
}

async fn read(session: &mut Session<'_>) -> Result<(Control, Timestamp)> {
    let table = &session.tables().rollout;
    let sql = format!(
        "SELECT COALESCE(MAX(epoch), 0), COALESCE(MAX(fences_core), 0), COALESCE(MAX(state), ''), {NOW} FROM {table}"
    );
    let (epoch, fences_core, state, now) =
        session.query(sql).await?.pop().map(columns).transpose()?.unwrap_or_default();
    Ok((Control { epoch, fences_core, state }, Timestamp::from_micros(now)))
}

async fn swap(session: &mut Session<'_>, old: &Control, new: &Control) -> Result<bool> {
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

async fn add(session: &mut Session<'_>, epoch: u64, figures: &[Figure]) -> Result<()> {
    let rows =
        figures.iter().map(|Figure { name, count, note }| format!("({epoch},{},{count},{})", Text(name), Text(note)));
    let tail = " ON DUPLICATE KEY UPDATE count = count + VALUES(count), note = VALUES(note)";
    session.write(Script::insert(&session.tables().figures, "epoch, name, count, note", rows, tail)).await
}

async fn figures(session: &mut Session<'_>, epoch: u64) -> Result<Vec<Figure>> {
    let sql = format!("SELECT name, count, note FROM {} WHERE epoch = {epoch}", session.tables().figures);
    let figure = |row| columns(row).map(|(name, count, note)| Figure { name, count, note });
    session.query(sql).await?.into_iter().map(figure).collect()
}
