//! `inventory_claims`, whose primary key keeps two deciders from both deducting for one id.

use std::collections::BTreeMap;

use super::control::lock_epoch;
use crate::model::keys::ReservationKey;
use crate::model::reservation::Record;
use crate::store::db::Session;
use crate::store::hooks::Hooks;
use crate::store::rows::{detail_json, read_record, values};
use crate::store::sql::{Script, Text, columns, name};
use crate::store::tables::Tables;
use crate::{ReservationId, Result, ShopId, Timestamp};

/// A row of the table, in the shape of a row of `reservations`.
pub(super) const AS_RECORD: &str = "shop_id, id, 'claimed', expires_at_us, NULL, detail";
const COLUMNS: &str = "shop_id, id, expires_at_us, detail, is_filed";
pub(crate) const UNFILED_PER_PAGE: usize = 500;

/// The hooks of a process that has Redis.
#[derive(Debug)]
pub(crate) struct SharedClaims;

impl Hooks for SharedClaims {
    /// Waits for whoever has locked a whole reservation table, and keeps others from doing so until the commit.
    ///
    /// A transaction that met such a lock later could be holding a ledger row, which the other decider's claims need.
    fn prelude(
        &self,
        Tables { reservations, units, quantities, endings, .. }: &Tables,
        select: &str,
    ) -> Option<String> {
        Some(format!("{select} 1 FROM {reservations}, {units}, {quantities}, {endings} LIMIT 0 FOR UPDATE"))
    }

    fn is_excluded(&self, _: &Tables, _: bool) -> String {
        "FALSE".to_owned()
    }

    /// An id that the other decider has claimed fails the insert, and a fenced core fails with a NULL that the table
    /// refuses. The fence comes last, so that the kill switch never waits for a transaction that waits for a table.
    fn after_claims(&self, tables: &Tables, claimed: &[(&ReservationKey, &Record)]) -> Result<Script> {
        let mut script = insert(tables, claimed.iter().copied(), true)?;
        if !claimed.is_empty() {
            let Tables { claims, rollout, .. } = tables;
            script.append(lock_epoch(tables));
            script.append(format!(
                "INSERT INTO {claims} SELECT 0, '', 0, '', NULL FROM {rollout} WHERE fences_core LOCK IN SHARE MODE"
            ));
        }
        Ok(script)
    }
}

fn insert<'a>(
    tables: &Tables,
    claims: impl Iterator<Item = (&'a ReservationKey, &'a Record)>,
    is_filed: bool,
) -> Result<Script> {
    let row = |(key, record): (&ReservationKey, &Record)| {
        Ok(format!("({},{},{},{is_filed})", values(key), record.expires_at.micros, Text(&detail_json(record)?)))
    };
    Ok(Script::insert(&tables.claims, COLUMNS, claims.map(row).collect::<Result<Vec<_>>>()?, ""))
}

/// Enters claims that `reservations` does not show yet.
pub(crate) fn insert_unfiled(session: &Session<'_>, claims: &[(ReservationKey, Record)]) -> Result<Script> {
    insert(session.tables(), claims.iter().map(|(key, record)| (key, record)), false)
}

pub(super) fn select_claims<'a>(session: &Session<'_>, keys: impl IntoIterator<Item = &'a ReservationKey>) -> Script {
    Script::for_keys(&format!("SELECT {AS_RECORD} FROM {} FORCE INDEX (PRIMARY)", session.tables().claims), keys, "")
}

/// Those of the claims that exist, the epoch, which stays as it is until the transaction ends, and the database's clock.
pub(crate) async fn claims_and_epoch(
    session: &mut Session<'_>,
    keys: Vec<&ReservationKey>,
) -> Result<(BTreeMap<ReservationKey, Record>, Option<u64>, Timestamp)> {
    let mut script = select_claims(session, keys);
    script.append(lock_epoch(session.tables()));
    let (mut rows, now) = session.query_on_primary(script).await?;
    let epoch = rows.pop().map(columns).transpose()?;
    Ok((rows.into_iter().map(read_record).collect::<Result<_>>()?, epoch, now))
}

/// Enters those of the reservations that are claimed.
pub(crate) async fn share(session: &mut Session<'_>, keys: &[ReservationKey]) -> Result<()> {
    let Tables { claims, reservations, .. } = session.tables();
    let head = format!(
        "INSERT IGNORE INTO {claims} ({COLUMNS}) SELECT shop_id, id, expires_at_us, detail, TRUE FROM {reservations} \
         FORCE INDEX (PRIMARY)"
    );
    session.write(Script::for_keys(&head, keys, "AND state = 'claimed'")).await
}

/// A shop's next claims that `reservations` does not show yet.
pub(in crate::store) async fn unfiled_claims(
    session: &mut Session<'_>,
    shop: ShopId,
    last: Option<&ReservationId>,
) -> Result<Vec<(ReservationKey, Record)>> {
    let (table, last) = (&session.tables().claims, Text(last.map_or("", AsRef::as_ref)));
    let sql = format!(
        "SELECT {AS_RECORD} FROM {table} FORCE INDEX (unfiled) WHERE shop_id = {shop} AND is_filed = FALSE \
         AND id > {last} ORDER BY id LIMIT {UNFILED_PER_PAGE}"
    );
    session.query(sql).await?.into_iter().map(read_record).collect()
}

pub(crate) async fn shops_with_unfiled_claims(session: &mut Session<'_>) -> Result<Vec<ShopId>> {
    // In this form the server reads one index entry for each shop.
    let table = &session.tables().claims;
    let sql = format!("SELECT shop_id FROM {table} FORCE INDEX (unfiled) GROUP BY shop_id HAVING MIN(is_filed) = 0");
    session.query(sql).await?.into_iter().map(|row| columns(row).map(ShopId)).collect()
}

/// A page of these shops' unfiled claims.
pub(crate) async fn unfiled_in_shops(
    session: &mut Session<'_>,
    shops: &[ShopId],
) -> Result<BTreeMap<ReservationKey, Record>> {
    let sql = format!(
        "SELECT shop_id, id FROM {} FORCE INDEX (unfiled) WHERE is_filed = FALSE AND shop_id IN ({}) \
         LIMIT {UNFILED_PER_PAGE}",
        session.tables().claims,
        shops.iter().map(ShopId::to_string).collect::<Vec<_>>().join(",")
    );
    let key = |row| {
        columns(row).and_then(|(shop, id): (u64, String)| Ok(ReservationKey { shop: ShopId(shop), id: name(&id)? }))
    };
    let keys = session.query(sql).await?.into_iter().map(key).collect::<Result<Vec<_>>>()?;
    session.query(select_claims(session, &keys)).await?.into_iter().map(read_record).collect()
}

pub(crate) fn mark_filed<'a>(session: &Session<'_>, keys: impl IntoIterator<Item = &'a ReservationKey>) -> Script {
    Script::for_keys(&format!("UPDATE {} FORCE INDEX (PRIMARY) SET is_filed = TRUE", session.tables().claims), keys, "")
}
