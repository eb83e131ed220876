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

#[tokio::test]
async fn a_page_of_holds_reads_neither_the_later_ones_nor_those_of_a_busier_shop() {
    const CARTS: u64 = 400;
    const LINES: u64 = 100;
    let server = Mysql::builder().start().unwrap();
    let rig = Rig::on(server.database().clone()).await;
    let names = Vec::from_iter((0..LINES).map(|n| format!("item-{n:03}")));
    let import = Import::new(ChangeId::random(), names.iter().map(|name| count(name, 5, None)).collect()).unwrap();
    assert!(!rig.shop.import(&import, |_| {}).await.unwrap().is_refusal());
    rig.reserve("first", &Vec::from_iter(names.iter().map(|name| format!("{name}=1"))).join(" ")).await;
    // Copies in threes that share a deadline. The first three have lapsed.
    let numbers = format!(
        "(SELECT ROW_NUMBER() OVER () + 101 AS n FROM inventory_ledger a, inventory_ledger b LIMIT {CARTS}) AS numbers"
    );
    let deadline = "IF(n < 105, 1, expires_at_us + n DIV 3)";
    rig.sql::<u8>(&format!(
        "INSERT INTO reservations (shop_id, id, state, expires_at_us, detail) \
         SELECT shop_id, n, state, {deadline}, detail FROM reservations, {numbers}; \
         INSERT INTO reserved_quantities (shop_id, inventory_group_id, expires_at_us, reservation_id, quantity) \
         SELECT shop_id, inventory_group_id, {deadline}, n, quantity FROM reserved_quantities, {numbers}"
    ))
    .await;
    let quiet = Rig { shop: rig.inventory.shop(ShopId(2)), ..rig.clone() };
    quiet.set("hat", 1).await;
    quiet.reserve("lone", "hat=1").await;

    let all = Vec::from_iter((105..102 + CARTS).map(|n| n.to_string())).join(" ");
    assert_eq!(listed(&rig, State::Held, None, 50).await, format!("first {all}"));
    let late = rig.shop.reservations(&ReservationFilter::default(), None, 300).await.unwrap().next;
    let before = rows_read(&rig).await;
    let page = rig.shop.reservations(&ReservationFilter::default(), late.as_ref(), 2).await.unwrap();
    assert!(page.reservations.iter().map(|found| found.id.as_str()).eq(["404", "405"]));
    assert_eq!(listed(&rig, State::Expired, None, 2).await, "102 103 104");
    assert_eq!(listed(&quiet, State::Held, None, 2).await, "lone");
    let reads = rows_read(&rig).await - before;
    assert!(reads < (CARTS * LINES / 2) as i64, "{reads}");
}

#[tokio::test]
async fn a_stock_level_reads_only_its_own_holds_and_pending_claims_whatever_the_statistics_say() {
    const ITEMS: i64 = 300;
    let server = Mysql::builder().arg("--innodb-stats-auto-recalc=OFF").start().unwrap();
    let rig = Rig::on(server.database().clone()).await;
    let names = Vec::from_iter((0..ITEMS).map(|n| format!("item-{n:03}")));
    let import = Import::new(ChangeId::random(), names.iter().map(|name| count(name, 5, None)).collect()).unwrap();
    assert!(!rig.shop.import(&import, |_| {}).await.unwrap().is_refusal());
    let lines = Vec::from_iter(names.iter().map(|name| format!("{name}=1"))).join(" ");
    assert_eq!([rig.reserve("paid", &lines).await, rig.reserve("open", &lines).await], ["reserved"; 2]);
    assert_eq!(rig.order("paid").await, "ok");

    let all_reads = async || {
        let counters = rig.sql::<(String, i64)>("SHOW GLOBAL STATUS LIKE 'Handler_read%'").await;
        counters.into_iter().map(|(_, count)| count).sum::<i64>()
    };
    let before = all_reads().await;
    let levels = rig.shop.stock_page(None, limits::PAGE_ROWS).await.unwrap();
    assert_eq!(levels.iter().filter(|level| (level.on_hand, level.held) == (4, 1)).count() as i64, ITEMS);
    assert_eq!(rig.number("SELECT SUM(available) FROM stock_levels").await, 3 * ITEMS);
    let reads = all_reads().await - before;
    assert!(reads < 50 * ITEMS, "{reads}");
}
