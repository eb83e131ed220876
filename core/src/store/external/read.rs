//! Reads without locks, of which many shops' can share a round trip.

use std::collections::{BTreeMap, BTreeSet};

use mysql_async::Row;

use super::claims::{AS_RECORD, select_claims};
use super::decisions::{self, Decision};
use crate::model::external::{Count, ExternalRecord};
use crate::model::keys::{ItemKey, ReservationKey, StockKey};
use crate::store::db::Session;
use crate::store::read::select_reservations;
use crate::store::rows::{RECORD_COLUMNS, read_ledger, read_record};
use crate::store::sql::{NOW, Script, Text, columns, name};
use crate::store::stock::{after_stock, from_exact_ledger, is_unclaimed};
use crate::store::tables::Table;
use crate::{Item, Location, ReservationId, Result, ShopId, Timestamp};

const PAGE: usize = 500;

/// What to read. A page starts after the key given.
#[derive(Debug)]
pub(crate) enum Select {
    Counts(Vec<ItemKey>),
    PageOfCounts(ShopId, Option<(Item, Location)>, usize),
    /// As the two above, without removed stock.
    Listed(Vec<ItemKey>),
    PageOfListed(ShopId, Option<(Item, Location)>, usize),
    CountsAt(BTreeSet<StockKey>),
    Claims(Vec<ReservationKey>),
    PageOfClaims(ShopId, Option<ReservationId>),
    Reservations(Vec<ReservationKey>),
    PageOfReservations(ShopId, Option<ReservationId>),
    PageOfIds(ShopId, Option<ReservationId>),
    HeldIds(ShopId),
    Decisions(Vec<ReservationKey>),
}

impl Select {
    fn script(&self, session: &Session<'_>) -> Script {
        let tables = session.tables();
        let ledger = || from_exact_ledger(&tables.ledger, &tables.pending);
        let page = |columns: &str, table: &Table, shop: &ShopId, last: &Option<ReservationId>| {
            let last = Text(last.as_ref().map_or("", AsRef::as_ref));
            format!(
                "SELECT {columns} FROM {table} FORCE INDEX (PRIMARY) WHERE shop_id = {shop} AND id > {last} ORDER BY id LIMIT {PAGE}"
            )
        };
        match self {
            Self::Counts(items) => Script::for_keys(&ledger(), items, "ORDER BY item, location"),
            Self::Listed(items) => Script::for_keys(&ledger(), items, "AND NOT is_removed ORDER BY item, location"),
            Self::PageOfCounts(shop, last, limit) | Self::PageOfListed(shop, last, limit) => {
                let listed = if matches!(self, Self::PageOfListed(..)) { "AND NOT is_removed" } else { "" };
                let later = after_stock(*shop, last.as_ref().map(|(item, location)| (item, location)));
                format!("{} WHERE {later} {listed} ORDER BY item, location LIMIT {limit}", ledger()).into()
            }
            Self::CountsAt(keys) => Script::for_keys(&ledger(), keys, "ORDER BY item, location"),
            Self::Claims(keys) => select_claims(session, keys),
            Self::PageOfClaims(shop, last) => page(AS_RECORD, &tables.claims, shop, last).into(),
            Self::Reservations(keys) => select_reservations(session, keys, "SELECT", ""),
            Self::PageOfReservations(shop, last) => page(RECORD_COLUMNS, &tables.reservations, shop, last).into(),
            Self::PageOfIds(shop, last) => page("id", &tables.reservations, shop, last).into(),
            Self::Decisions(keys) => decisions::select(session, keys),
            Self::HeldIds(shop) => format!(
                "SELECT reservation_id FROM {} AS line FORCE INDEX (PRIMARY) \
                 WHERE shop_id = {shop} AND expires_at_us > {NOW} AND {}",
                tables.quantities,
                is_unclaimed(tables, "")
            )
            .into(),
        }
    }
}

/// The answer to a [`Select`].
pub(crate) struct Rows(Vec<Row>, Timestamp);

impl Rows {
    pub(crate) fn counts(self) -> Result<Vec<Count>> {
        self.0.into_iter().map(|row| read_ledger(row).map(|(key, ledger)| Count::new(key, &ledger))).collect()
    }

    pub(crate) fn records(self) -> Result<BTreeMap<ReservationId, ExternalRecord>> {
        self.0
            .into_iter()
            .map(|row| read_record(row).map(|(key, record)| (key.id, ExternalRecord::at(&record, self.1))))
            .collect()
    }

    pub(crate) fn decisions(self) -> Result<BTreeMap<ReservationId, Decision>> {
        let as_of_now = |(id, mut decision): (_, Decision)| {
            decision.record.state = decision.record.state_at(self.1);
            (id, decision)
        };
        self.0.into_iter().map(|row| decisions::read(row).map(as_of_now)).collect()
    }

    pub(crate) fn ids(self) -> Result<BTreeSet<ReservationId>> {
        self.0.into_iter().map(|row| name(&columns::<String>(row)?)).collect()
    }
}

/// One answer for each select, in one round trip.
pub(crate) async fn query(session: &mut Session<'_>, selects: &[Select]) -> Result<Vec<Rows>> {
    let scripts = selects.iter().map(|select| select.script(session)).collect();
    let (answers, now) = session.query_each_checked(scripts, crate::store::db::Check::Primary).await?;
    Ok(answers.into_iter().map(|rows| Rows(rows, now)).collect())
}
