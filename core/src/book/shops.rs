//! Locks for one transaction that spans shops. Each step takes one round trip, however many shops it has.
//!
//! The order is that of `lock`, and by shop within each step.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::lock::{Wait, select_ledger, select_reservations};
use super::{Book, Entry, Patience};
use crate::db::{Script, Session};
use crate::names::StockKey;
use crate::outside::PerShop;
use crate::reservation::Record;
use crate::{Error, ReservationId, Result, ShopId};

/// While the transaction waits for one shop's ledger row, it holds the rows of other shops.
const LEDGER_WAIT: Duration = Duration::from_millis(250);

impl Book {
    /// Step 1: locks the reservations that exist, and inserts the others unless they are `None`.
    pub(crate) async fn lock_in_shops(
        session: &mut Session<'_>,
        records: &BTreeMap<ShopId, BTreeMap<ReservationId, Option<Record>>>,
    ) -> Result<BTreeMap<ShopId, Self>> {
        let mut selects = PerShop::default();
        for (shop, records) in records {
            selects.add(session, *shop, |session| {
                select_reservations(session, &Vec::from_iter(records.keys()), "SELECT", "FOR UPDATE")
            });
        }
        let (found, now) = selects.query(session).await?;

        let (mut books, mut new_rows) = (BTreeMap::new(), Vec::new());
        for ((shop, records), rows) in records.iter().zip(found) {
            let mut book = Self { now, ..Self::new(&Patience::default()) };
            book.enter_reservations(rows)?;
            for (id, record) in records {
                let Some(stored) = record.clone().filter(|_| !book.entries.contains_key(id)) else { continue };
                new_rows.push(stored.to_values(*shop, id)?);
                book.entries
                    .insert(id.clone(), Entry { wanted: record.clone(), stored, is_new: true, has_lines: false });
            }
            books.insert(*shop, book);
        }
        let (table, columns) = (&session.tables().reservations, format!("shop_id, {}", Record::COLUMNS));
        let insert = Script::insert(table, &columns, &new_rows, " ON DUPLICATE KEY UPDATE id = id");
        let inserted: u64 = session.run(insert).await?.iter().map(|reply| reply.affected).sum();
        // If a rival has inserted one since the select, the transaction runs again and finds it.
        if inserted == new_rows.len() as u64 { Ok(books) } else { Err(Error::Busy) }
    }

    /// Step 2, for the keys that `keys_of` gives for each shop.
    pub(crate) async fn lock_ledger_in_shops(
        session: &mut Session<'_>,
        books: &mut BTreeMap<ShopId, Self>,
        keys_of: impl Fn(ShopId, &Self) -> BTreeSet<StockKey>,
    ) -> Result<()> {
        let wait = if books.len() > 1 { Wait::UpTo(LEDGER_WAIT) } else { Wait::Fully };
        let mut selects = PerShop::default();
        for (shop, book) in &*books {
            selects.add(session, *shop, |session| select_ledger(session, &Vec::from_iter(&keys_of(*shop, book)), wait));
        }
        let (found, _) = selects.query(session).await?;
        books.values_mut().zip(found).try_for_each(|(book, rows)| book.enter_ledger(rows))
    }
}
