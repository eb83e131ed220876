//! Lookups of many items, and lists of reservations.

use holdup_core::*;
use holdup_throwaway_servers::Mysql;

use crate::rig::*;

/// The ids in all pages.
async fn listed(rig: &Rig, state: State, name: Option<&str>, limit: usize) -> String {
    let (filter, mut ids, mut after) = (ReservationFilter { state, item: name.map(item) }, Vec::new(), None);
    for () in tries() {
        let page = rig.shop.reservations(&filter, after.as_ref(), limit).await.unwrap();
        assert!(page.reservations.len() <= limit && page.reservations.iter().all(|found| found.state == state));
        ids.extend(page.reservations.iter().map(|found| found.id.to_string()));
        let Some(next) = page.next else { break };
        after = Some(next.to_string().parse().unwrap());
    }
    ids.join(" ")
}

#[tokio::test]
async fn each_state_is_listed_whole_and_in_order_at_any_page_size() {
    let rig = Rig::new().await;
    for (place, units) in [("hat@east", 3), ("hat@west", 20), ("cap@west", 20)] {
        rig.set(place, units).await;
    }
    let other = Rig { shop: rig.inventory.shop(ShopId(2)), ..rig.clone() };
    other.set("hat", 1).await;
    other.reserve("foreign", "hat=1").await;
    let split = |lines| cart(lines).ship_from([location("east"), location("west")]).unwrap();
    for (name, cart, ttl) in [
        ("c2", cart("cap=1"), "1h"),
        ("c1", split("hat=21 cap=1"), "1h"),
        ("h3", cart("cap=1"), "3h"),
        ("r2", cart("cap=1"), "1h"),
    ] {
        assert!(!rig.shop.reserve(&id(name), &cart, ttl.parse().unwrap()).await.unwrap().is_refusal());
    }
    assert_eq!([rig.claim("c1").await, &rig.order("c2").await, rig.release("r2").await], ["claimed", "ok", "released"]);
    rig.set("hat@east", 3).await;
    rig.lapse("e2", &cart("hat=1")).await;
    rig.reserve("h2", "hat=1").await;
    rig.release("h2").await;
    rig.sweep().await;
    rig.reserve("r1", "hat=1").await;
    rig.release("r1").await;
    assert!(!rig.shop.reserve(&id("h2"), &split("hat=4 cap=1"), "2h".parse().unwrap()).await.unwrap().is_refusal());
    rig.reserve("h9", "hat=1").await;
    rig.lapse("e1", &cart("cap=1")).await;

    for limit in [1, 2, 100] {
        for (state, name, ids) in [
            (State::Held, None, "h9 h2 h3"),
            (State::Held, Some("hat"), "h9 h2"),
            (State::Held, Some("unknown"), ""),
            (State::Claimed, None, "c1 c2"),
            (State::Claimed, Some("hat"), "c1"),
            (State::Claimed, Some("cap"), "c2 c1"),
            (State::Released, None, "r2 r1"),
            (State::Released, Some("hat"), "r1"),
            (State::Expired, None, "e2 e1"),
            (State::Expired, Some("cap"), "e1"),
        ] {
            assert_eq!(listed(&rig, state, name, limit).await, ids, "{state:?} {name:?} in pages of {limit}");
        }
    }
}

#[tokio::test]
async fn reads_do_not_grow_with_old_reservations_or_other_items() {
    const ROWS: i64 = 20_000;
    let server = Mysql::builder().start().unwrap();
    let rig = Rig::on(server.database().clone()).await;
    let names = Vec::from_iter((0..ROWS).map(|n| format!("item-{n:05}")));
    let import = Import::new(ChangeId::random(), names.iter().map(|name| count(name, 5, None)).collect()).unwrap();
    assert!(!rig.shop.import(&import, |_| {}).await.unwrap().is_refusal());
    rig.reserve("old", "item-00000=1").await;
    rig.claim("old").await;
    let copies = "SELECT r.shop_id, item, state, expires_at_us, NULL, detail FROM reservations r, inventory_ledger";
    rig.sql::<u8>(&format!("INSERT INTO reservations {copies}")).await;
    rig.reserve("live", "item-00001=1").await;
    rig.sweep().await;

    let before = rows_read(&rig).await;
    for state in [State::Held, State::Claimed, State::Released, State::Expired] {
        for name in [None, Some(item("item-00000"))] {
            rig.shop.reservations(&ReservationFilter { state, item: name }, None, 10).await.unwrap();
        }
    }
    assert_eq!((rig.events().await.len(), rig.sweep().await), (0, Swept::default()));
    let reads = rows_read(&rig).await - before;
    assert!(reads < ROWS / 20, "{reads}");

    // One that is wanted among many that are not: each page is bounded, and none hides it.
    rig.sql::<u8>("INSERT INTO reservation_endings SELECT shop_id, 1, item FROM inventory_ledger").await;
    rig.release("live").await;
    let first =
        rig.shop.reservations(&ReservationFilter { state: State::Released, item: None }, None, 10).await.unwrap();
    assert!(first.reservations.is_empty() && first.next.is_some());
    assert_eq!(listed(&rig, State::Released, Some("item-00001"), 10).await, "live");

    let items = Vec::from_iter(names.iter().rev().step_by(19).take(limits::LOOKUP_ITEMS + 1).map(|name| item(name)));
    assert!(matches!(rig.shop.stock_of(&items).await, Err(Error::Invalid(_))));
    let before = rows_read(&rig).await;
    let levels = rig.shop.stock_of(&items[1..]).await.unwrap();
    assert!(levels.iter().map(|level| &level.item).eq(items[1..].iter().rev()));
    let reads = rows_read(&rig).await - before;
    assert!(reads < ROWS / 2, "{reads}");
}
