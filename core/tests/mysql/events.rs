//! Items that sell out and come back.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::rig::*;

/// Sweeps, and gives the events that this wrote.
async fn news(rig: &Rig) -> String {
    let before = rig.events().await.len();
    let swept = rig.sweep().await;
    let events = rig.events().await.split_off(before);
    assert_eq!(swept.events, events.len() as u64);
    events.join(" ")
}

#[tokio::test]
async fn every_way_to_sell_out_and_come_back_is_an_event() {
    const OUT: &str = "hat:sold_out";
    const BACK: &str = "hat:back_in_stock";
    let rig = Rig::new().await;
    rig.set("hat@east", 0).await;
    assert_eq!(news(&rig).await, "");
    rig.set("hat@west", 6).await;
    assert_eq!(news(&rig).await, BACK);
    for buyer in 0..6 {
        assert_eq!([&*news(&rig).await, rig.reserve(&buyer.to_string(), "hat=1").await], ["", "reserved"]);
    }
    assert_eq!(news(&rig).await, OUT);
    rig.release("0").await;
    assert_eq!(news(&rig).await, BACK);
    rig.floor("hat@west", 1).await;
    assert_eq!(news(&rig).await, OUT);
    rig.restock("refund", "hat@east", 1).await;
    assert_eq!(news(&rig).await, BACK);
    rig.ship("east", None, false).await;
    assert_eq!(news(&rig).await, OUT);
    assert!(!rig.transfer("hat@east", 1, "west").await.is_refusal());
    assert_eq!(news(&rig).await, BACK);
    rig.set("hat@west", 5).await;
    assert_eq!(news(&rig).await, OUT);
    // The stock is cut, so the procedure writes the ledger row itself.
    rig.restock("delivery", "hat@west", 9).await;
    assert_eq!(news(&rig).await, BACK);
    join_all(["1", "2", "3", "4", "5"].map(|name| rig.claim(name))).await;
    assert!(!rig.remove("hat").await.is_refusal());
    assert_eq!(news(&rig).await, OUT);

    let stats = rig.inventory.stats();
    let available = rig.shop.stock_events(None, 99).await.unwrap().events.into_iter().map(|event| event.available);
    assert_eq!((stats.sell_outs, Vec::from_iter(available)), (5, vec![6, 0, 1, 0, 1, 0, 1, 0, 8, 0]));
    assert_eq!(rig.number("SELECT COUNT(*) FROM inventory_ledger WHERE is_watched").await, 0);
}

#[tokio::test]
async fn the_last_unit_is_noticed_even_if_it_was_in_the_pool() {
    let rig = Rig::new().await;
    rig.set("hat", 50).await;
    rig.reserve("a", "hat=3").await;
    // This leaves two unit rows, and no spare unit.
    rig.set("hat", 5).await;
    let mut buyer = holding(&rig, "SELECT id FROM reservation_units FOR UPDATE").await;
    assert_eq!(news(&rig).await, "");
    buyer.query_drop("ROLLBACK").await.unwrap();
    assert_eq!([rig.reserve("b", "hat=1").await, &news(&rig).await], ["reserved", ""]);
    assert_eq!([rig.reserve("c", "hat=1").await, &news(&rig).await], ["reserved", "hat:sold_out"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_large_import_and_a_closed_location_reach_every_item() {
    const ITEMS: usize = 22_000;
    let rig = Rig::new().await;
    rig.set("zip@west", 1).await;
    rig.reserve("a", "zip=1").await;
    assert_eq!(news(&rig).await, "zip:sold_out");
    let place = |n| format!("{n}@{}", if n % 7_000 == 0 { "north" } else { "east" });
    let counts =
        (1..ITEMS).map(|n| count(&place(n), 1, None)).chain([count("zip@east", 1, None), count("zoo@east", 0, None)]);
    assert!(
        !rig.shop
            .import(&Import::new(ChangeId::random(), counts.collect()).unwrap(), |_| {})
            .await
            .unwrap()
            .is_refusal()
    );
    assert_eq!(news(&rig).await, "zip:back_in_stock");
    rig.ship("north", None, false).await;
    rig.set("zoo@east", 1).await;
    assert_eq!(news(&rig).await, "zoo:back_in_stock 14000:sold_out 21000:sold_out 7000:sold_out");
}

#[tokio::test]
async fn a_cursor_whose_events_were_pruned_is_refused() {
    let rig = Rig::new().await;
    let read = async |after| rig.shop.stock_events(after, 1).await;
    let start = read(None).await.unwrap().next;
    for units in [1, 0, 1] {
        rig.set("hat", units).await;
        rig.sweep().await;
    }
    let first = read(Some(start)).await.unwrap().next;
    let last = read(Some(first)).await.unwrap().next;
    rig.inventory.sweep(&SweepOptions { keep_events: Duration::ZERO, ..SweepOptions::default() }).await.unwrap();
    assert_eq!(
        [read(Some(start)).await, read(Some(first)).await],
        [Err(Error::CursorTooOld), Err(Error::CursorTooOld)]
    );
    for after in [None, Some(last)] {
        assert_eq!(read(after).await, Ok(EventPage { events: Vec::new(), next: last }));
    }
    rig.set("hat", 0).await;
    rig.sweep().await;
    assert_eq!((read(Some(first)).await, read(Some(last)).await.unwrap().events.len()), (Err(Error::CursorTooOld), 1));
    assert!(matches!(rig.inventory.shop(ShopId(2)).stock_events(Some(last), 1).await, Err(Error::Invalid(_))));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_reader_that_follows_the_cursor_under_load_ends_with_every_items_true_state() {
    const ITEMS: usize = 12;
    let clients = Rig::several(2).await;
    let rig = &clients[0];
    for (n, at) in (0..ITEMS).flat_map(|n| [(n, "east"), (n, "west")]) {
        rig.set(&format!("{n}@{at}"), 2).await;
    }
    let is_over = AtomicBool::new(false);

    let buyer = async |seed: u64| {
        let (rig, mut random) = (&clients[seed as usize % 2], SmallRng::seed_from_u64(seed));
        for turn in 0..60 {
            let (name, n) = (format!("{seed}-{turn}"), random.random_range(0..ITEMS));
            let (cart, kind) = (cart(&format!("{n}={}", random.random_range(1..3))), random.random_range(0..10));
            let ttl = if kind < 3 { "30ms".parse().unwrap() } else { long() };
            let is_held = !rig.shop.reserve(&id(&name), &cart, ttl).await.unwrap().is_refusal();
            match kind {
                3 | 4 if is_held => assert_eq!(rig.claim(&name).await, "claimed"),
                5 | 6 if is_held => assert_eq!(rig.order(&name).await, "ok"),
                7 if is_held => assert_eq!(rig.release(&name).await, "released"),
                8 => assert_eq!(rig.restock(&name, &format!("{n}@east"), 3).await, "ok"),
                9 => assert!(
                    !rig.shop.change_stock(&change(&format!("{n}@west"), Amount::Add(3))).await.unwrap().is_refusal()
                ),
                _ => {}
            }
        }
    };
    let sweeper = async |rig: &Rig| {
        while !is_over.load(Ordering::SeqCst) {
            rig.sweep().await;
        }
    };
    let (mut seen, mut cursor) = (Vec::new(), None);
    let mut follow = async || {
        let page = rig.shop.stock_events(cursor, 3).await.unwrap();
        cursor = Some(page.next);
        seen.extend(page.events.iter().cloned());
        page.events.is_empty()
    };
    let buyers = async {
        join_all((0..8).map(buyer)).await;
        is_over.store(true, Ordering::SeqCst);
    };
    let reader = async {
        while !is_over.load(Ordering::SeqCst) {
            follow().await;
        }
    };
    tokio::join!(buyers, join_all(clients.iter().map(sweeper)), reader);
    // Every brief hold has lapsed after this.
    tokio::time::sleep(Duration::from_millis(40)).await;
    rig.sweep().await;
    until(follow).await;

    assert_eq!(seen, rig.shop.stock_events(None, limits::PAGE_ROWS).await.unwrap().events);
    assert!(seen.iter().any(|event| event.kind == EventKind::BackInStock));
    let mut is_sold_out = BTreeMap::new();
    for event in seen {
        let is_now = event.kind == EventKind::SoldOut;
        assert_ne!(is_sold_out.insert(event.item, is_now).unwrap_or(false), is_now, "an item's events alternate");
    }
    for name in (0..ITEMS).map(|n| item(&n.to_string())) {
        let available: u64 = rig.shop.stock(&name).await.unwrap().iter().map(|level| level.available).sum();
        assert_eq!(is_sold_out.get(&name) == Some(&true), available == 0, "{name}");
    }
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_unit_that_is_freed_and_taken_in_one_settlement_still_sells_out() {
    let rig = Rig::new().await;
    for (place, count) in [("hat@east", 1), ("hat@west", 0), ("cap@east", 9)] {
        rig.set(place, count).await;
    }
    rig.reserve("first", "cap=1 hat=1").await;
    rig.sweep().await;
    assert!(!rig.shop.claim_part(&id("first"), cart("cap=1").quantities()).await.unwrap().is_refusal());
    rig.floor("hat@west", 1).await;
    let east = "SELECT 1 FROM inventory_ledger WHERE (shop_id, item, location) = (1, 'hat', 'east') FOR UPDATE";
    let mut import = holding(&rig, east).await;
    rig.sweep().await;
    mysql_async::prelude::Queryable::query_drop(&mut import, "COMMIT").await.unwrap();
    assert_eq!(rig.reserve("second", "hat=1").await, "reserved");
    rig.sweep().await;
    let events = rig.events().await;
    assert!(events.len() == 3 && events[2].contains("sold_out"), "{events:?}");
}
