//! Scripted connections that show each design decision at work.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, join_all, select};
use holdup_core::mysql_async::IsolationLevel::{ReadCommitted, RepeatableRead};
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::mysql_async::{Conn, Row};
use holdup_core::*;

use crate::relay::Relay;
use crate::rig::*;

const HATS: &str = "inventory_item_id = CRC32('hat') AND inventory_group_id = 1";

fn ledger_row(item: &str) -> String {
    format!("SELECT * FROM inventory_ledger WHERE shop_id = 1 AND item = '{item}' AND location = 'default' FOR UPDATE")
}

/// Runs `meanwhile` once `call` is in the slow lane, and checks that `call` waits until `holder` has run `end`.
async fn waits_for<T: std::fmt::Debug>(
    rig: &Rig,
    (mut holder, end): (Conn, &str),
    call: impl Future<Output = T>,
    meanwhile: impl AsyncFnOnce(),
) -> T {
    let before = rig.inventory.stats().sent_to_slow_lane;
    let others = async {
        until(async || rig.inventory.stats().sent_to_slow_lane > before).await;
        meanwhile().await;
    };
    let (call, others) = (pin!(call), pin!(others));
    match select(call, others).await {
        Either::Left((answer, _)) => panic!("{answer:?} came while the row was locked"),
        Either::Right(((), call)) => {
            holder.query_drop(end).await.unwrap();
            call.await
        }
    }
}

/// Makes `item` a proven seller, whose refills are as large as they get.
async fn popular(rig: &Rig, item: &str, stock: i64) {
    rig.set(item, stock).await;
    rig.sql::<Row>(&format!(
        "UPDATE inventory_ledger SET first_unit_id = 5000, next_unit_id = 5000 WHERE item = '{item}'"
    ))
    .await;
}

#[tokio::test]
async fn the_composite_key_takes_one_lock_per_unit() {
    let rig = Rig::new().await;
    popular(&rig, "hat", 2_000).await;
    rig.reserve("first", "hat=1").await;
    rig.sql::<Row>(
        "CREATE TABLE by_surrogate (id SERIAL, note INT, KEY by_item (shop_id, inventory_item_id, inventory_group_id)) \
         SELECT shop_id, inventory_item_id, inventory_group_id FROM reservation_units",
    )
    .await;
    for (table, locks) in [("reservation_units", 5), ("by_surrogate FORCE INDEX (by_item)", 10)] {
        let pick = format!("SELECT * FROM {table} WHERE shop_id = 1 AND {HATS} LIMIT 5 FOR UPDATE SKIP LOCKED");
        let holder = holding(&rig, &pick).await;
        let sql = format!(
            "SELECT trx_rows_locked FROM information_schema.innodb_trx WHERE trx_mysql_thread_id = {}",
            holder.id()
        );
        // The server refreshes this table only after a tenth of a second without a reader.
        let seen = async || tokio::time::sleep(Duration::from_millis(150)).await;
        until(async || {
            seen().await;
            !rig.sql::<u64>(&sql).await.is_empty()
        })
        .await;
        assert_eq!(rig.number(&sql).await, locks, "{table}");
    }
}

#[tokio::test]
async fn an_empty_pick_blocks_the_refill_only_under_repeatable_read() {
    let rig = Rig::new().await;
    let mut buyer = rig.connection().await;
    for (shop, level, blocks) in [(1, ReadCommitted, false), (2, RepeatableRead, true)] {
        let mut transaction = begin(&mut buyer, level).await;
        let pick =
            format!("SELECT * FROM reservation_units WHERE shop_id = {shop} AND {HATS} LIMIT 1 FOR UPDATE SKIP LOCKED");
        assert!(transaction.query::<Row, _>(pick).await.unwrap().is_empty());
        let insert = format!("INSERT INTO reservation_units VALUES ({shop}, CRC32('hat'), 1, 1)");
        let refill = format!("SET innodb_lock_wait_timeout = 1; {insert}");
        let result = rig.connection().await.query_drop(refill).await;
        assert_eq!(
            matches!(result, Err(mysql_async::Error::Server(ref error)) if error.code == 1205),
            blocks,
            "{result:?}"
        );
        assert_eq!(result.is_ok(), !blocks);
    }
}

#[tokio::test]
async fn one_refill_serves_a_whole_crowd() {
    let clients = Rig::several(6).await;
    let rig = &clients[0];
    popular(rig, "hat", 5_000).await;
    let holder = holding(rig, &ledger_row("hat")).await;
    let crowd = join_all((0..60).map(async |n| clients[n % 6].reserve(&n.to_string(), "hat=1").await));
    let all_wait = async || until(async || clients.iter().all(|c| c.inventory.stats().sent_to_slow_lane >= 10)).await;
    assert_eq!(waits_for(rig, (holder, "COMMIT"), crowd, all_wait).await, ["reserved"; 60]);
    assert_eq!(clients.iter().map(|client| client.inventory.stats().refills).sum::<u64>(), 1);
    assert!((900..=1_000).contains(&rig.number("SELECT COUNT(*) FROM reservation_units").await));
    rig.assert_consistent().await;
}

#[tokio::test]
async fn units_that_are_only_locked_are_waited_for() {
    let rig = Rig::new().await;
    rig.set("hat", 3).await;
    rig.reserve("first", "hat=1").await;
    let holder = holding(&rig, "SELECT * FROM reservation_units FOR UPDATE").await;
    assert_eq!(waits_for(&rig, (holder, "ROLLBACK"), rig.reserve("second", "hat=2"), async || {}).await, "reserved");
}

#[tokio::test]
async fn saying_sold_out_takes_no_lock() {
    let database = empty_database().await;
    let relay = Relay::start(database.port()).await;
    let rig = Rig::on(database.via(relay.port)).await;
    rig.set("hat", 3).await;
    rig.reserve("first", "hat=2").await;
    relay.queries.lock().unwrap().clear();
    assert_eq!([rig.reserve("second", "hat=2").await, rig.reserve("first", "hat=2").await], ["sold_out", "reserved"]);
    let sent = relay.queries.lock().unwrap().join("\n");
    assert!(!sent.contains("FOR UPDATE") && !sent.contains("INSERT") && !sent.contains("START"), "{sent}");
}

#[tokio::test]
async fn a_lapsed_hold_is_not_resold_under_a_claim_in_flight() {
    let rig = Rig::new().await;
    for (name, end, outcome) in [("hat", "COMMIT", "sold_out"), ("cap", "ROLLBACK", "reserved")] {
        rig.set(name, 1).await;
        let lines = format!("{name}=1");
        rig.lapse(name, &cart(&lines)).await;
        let mut payer = rig.connection().await;
        let mut transaction = begin(&mut payer, ReadCommitted).await;
        assert_eq!(rig.shop.claim_in(&mut transaction, &id(name)).await.unwrap().word(), "claimed");
        // Leaves the server's transaction open, for `waits_for` to end.
        std::mem::forget(transaction);
        assert_eq!(waits_for(&rig, (payer, end), rig.reserve(&lines, &lines), async || {}).await, outcome);
    }
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_lapsed_hold_is_not_resold_under_an_extend_in_flight() {
    let rig = Rig::new().await;
    rig.set("hat", 1).await;
    rig.lapse("slow", &cart("hat=1")).await;
    let later = "SET expires_at_us = expires_at_us + 3600000000";
    let extend = holding(&rig, &format!("UPDATE reservations {later}; UPDATE reserved_quantities {later}")).await;
    assert_eq!(waits_for(&rig, (extend, "COMMIT"), rig.reserve("rival", "hat=1"), async || {}).await, "sold_out");
    assert_eq!(rig.claim("slow").await, "claimed");
}

#[tokio::test]
async fn a_row_held_for_long_stalls_only_those_who_need_it() {
    let rig = Rig::new().await;
    for name in ["cap", "hat", "sock"] {
        popular(&rig, name, 5_000).await;
        rig.reserve(name, &format!("{name}=1")).await;
    }
    rig.reserve("both", "cap=1 hat=1").await;
    let holder = holding(&rig, &ledger_row("hat")).await;
    let stalled = join_all(["hat", "both"].map(|name| rig.release(name)));
    let others = async || {
        assert_eq!(join_all(["cap", "sock"].map(|name| rig.release(name))).await, ["released"; 2]);
        assert_eq!([rig.reserve("paid", "hat=1").await, rig.claim("paid").await], ["reserved", "claimed"]);
        assert_eq!([rig.reserve("few", "hat=2").await, rig.reserve("many", "hat=200").await], ["reserved"; 2]);
        rig.set("cap", 7).await;
    };
    assert_eq!(waits_for(&rig, (holder, "COMMIT"), stalled, others).await, ["released"; 2]);

    let holder = holding(&rig, "SELECT * FROM reservations WHERE shop_id = 1 AND id = 'few' FOR UPDATE").await;
    let others = async || assert_eq!([rig.release("many").await, rig.release("none").await], ["released", "not_found"]);
    assert_eq!(waits_for(&rig, (holder, "COMMIT"), rig.release("few"), others).await, "released");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn many_items_come_from_their_ledger_rows_or_else_from_their_pools() {
    let rig = Rig::new().await;
    let names: Vec<_> = (0..20).map(|n| format!("item{n}")).collect();
    for name in &names {
        rig.set(name, 50).await;
    }
    let one_of_each = names.iter().map(|name| format!("{name}=1")).collect::<Vec<_>>().join(" ");
    assert_eq!(rig.reserve("first", &one_of_each).await, "reserved");
    assert_eq!(rig.number("SELECT COUNT(*) FROM reservation_units").await, 0);
    assert_eq!([rig.reserve("alone", "item7=1").await, rig.release("alone").await], ["reserved", "released"]);
    let pooled = rig.number("SELECT COUNT(*) FROM reservation_units").await;

    let _holder = holding(&rig, &ledger_row("item7")).await;
    assert_eq!(rig.reserve("second", &one_of_each).await, "reserved");
    assert_eq!(rig.number("SELECT COUNT(*) FROM reservation_units").await, pooled - 1);
    assert_eq!([rig.counts("item7").await, rig.counts("item8").await], ["50/2/48"; 2]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn an_id_that_another_transaction_is_inserting_stalls_only_itself() {
    let rig = Rig::new().await;
    rig.set("hat", 9).await;
    let holder = holding(&rig, "INSERT INTO reservations VALUES (1, 'b', 'held', 1, NULL, '')").await;
    let batch = join_all(["a", "b", "c"].map(|name| rig.reserve(name, "hat=1")));
    let others = async || until(async || rig.counts("hat").await == "9/2/7").await;
    assert_eq!(waits_for(&rig, (holder, "ROLLBACK"), batch, others).await, ["reserved"; 3]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_stalled_reserve_does_not_keep_claims_at_the_gate() {
    let rig = Rig::new().await;
    rig.set("hat", 9).await;
    rig.reserve("paid", "hat=1").await;
    let other = Rig::on(rig.database.clone()).await;
    let mut holder = rig.connection().await;
    holder.query_drop("LOCK TABLES reservation_units WRITE").await.unwrap();
    let meanwhile = async {
        let waiting = "SELECT COUNT(*) FROM information_schema.processlist \
                       WHERE db = DATABASE() AND state = 'Waiting for table metadata lock'";
        until(async || rig.number(waiting).await > 0).await;
        assert_eq!(other.claim("paid").await, "claimed");
        assert_eq!(other.inventory.stats().queued, 1);
        holder.query_drop("UNLOCK TABLES").await.unwrap();
    };
    assert_eq!(tokio::join!(other.reserve("stalled", "hat=1"), meanwhile).0, "reserved");
}

#[tokio::test]
async fn deleting_most_of_a_small_table_does_not_wait_for_the_rest() {
    let rig = Rig::new().await;
    rig.set("hat", 200).await;
    let names: Vec<_> = (0..12).map(|n| n.to_string()).collect();
    for name in names.iter().map(String::as_str).chain(["other"]) {
        rig.reserve(name, "hat=1").await;
    }
    let pooled = rig.number("SELECT COUNT(*) FROM reservation_units").await;
    assert!(pooled > 2);
    rig.sql::<Row>("ANALYZE TABLE reservations, reserved_quantities, reservation_units, inventory_ledger").await;
    let _holder = holding(
        &rig,
        "SELECT * FROM reservations WHERE shop_id = 1 AND id = 'other' FOR UPDATE; \
         SELECT * FROM reserved_quantities ORDER BY shop_id DESC, inventory_group_id DESC, expires_at_us DESC \
         LIMIT 1 FOR UPDATE; \
         SELECT * FROM reservation_units LIMIT 1 FOR UPDATE",
    )
    .await;
    assert_eq!(rig.reserve("rest", &format!("hat={}", pooled - 1)).await, "reserved");
    assert_eq!(join_all(names.iter().map(|name| rig.claim(name))).await, ["claimed"; 12]);
}

#[tokio::test]
async fn a_full_queue_and_a_long_wait_are_errors_and_never_refusals() {
    let rig = Rig::new().await;
    rig.set("hat", 100).await;
    rig.set("cap", 100).await;
    let mut small = config(&rig.database);
    small.queue_limit = 4.try_into().unwrap();
    let inventory = Inventory::connect(small.clone()).await.unwrap();
    let (shop, hat) = (inventory.shop(ShopId(1)), cart("hat=1"));
    let mut holder = holding(&rig, &ledger_row("hat")).await;

    let crowd = join_all((0..10).map(async |n| shop.reserve(&id(&n.to_string()), &hat, long()).await));
    let others = async {
        // The slow lane is full, and the other half of the queue still serves other items.
        until(async || inventory.stats().sent_to_slow_lane >= 2 && inventory.stats().queued == 2).await;
        assert_eq!(shop.reserve(&id("cap"), &cart("cap=1"), long()).await.unwrap().word(), "reserved");
        holder.query_drop("COMMIT").await.unwrap();
    };
    let (results, ()) = tokio::join!(crowd, others);
    let (served, failed): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    assert!(served.len() == 2 && failed.iter().all(|result| *result == Err(Error::Overloaded)), "{failed:?}");
    assert_eq!(rig.counts("hat").await, "100/2/98");

    small.timeout = Duration::from_secs(3);
    let hasty = Inventory::connect(small).await.unwrap().shop(ShopId(1));
    let _holder = holding(&rig, &ledger_row("hat")).await;
    let (a, many, restock) = (id("late"), cart("hat=50"), change("hat", Amount::Add(1)));
    let (reserved, changed) = tokio::join!(hasty.reserve(&a, &many, long()), hasty.change_stock(&restock));
    assert_eq!((reserved, changed), (Err(Error::Timeout), Err(Error::Timeout)));
}

#[tokio::test]
async fn a_crowd_shares_transactions_that_are_tagged_and_leave_no_session_state() {
    let database = empty_database().await;
    let relay = Relay::start(database.port()).await;
    let rig = Rig::on(database.via(relay.port)).await;
    rig.set("hat", 500).await;
    relay.queries.lock().unwrap().clear();
    let checkout = async |n: usize| [rig.reserve(&n.to_string(), "hat=1").await, rig.claim(&n.to_string()).await];
    assert_eq!(join_all((0..200).map(checkout)).await, [["reserved", "claimed"]; 200]);

    let mut sent = relay.queries.lock().unwrap().clone();
    sent.retain(|sql| !sql.contains("inventory_connect") && !sql.starts_with("SELECT @@"));
    let commits = |tag| {
        sent.iter().filter(|sql| sql.contains(&format!("conn_tag:inventory_{tag} ")) && sql.ends_with("COMMIT")).count()
    };
    assert!((1..10).contains(&commits("reserve")) && (1..10).contains(&commits("claim")));
    for sql in &sent {
        assert!(sql.starts_with("/* conn_tag:inventory_"), "{sql}");
        assert!(!["@", "GET_LOCK", "TEMPORARY"].iter().any(|pin| sql.replace("@@", "").contains(pin)), "{sql}");
    }
}
