use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use holdup_core::mysql_async::Conn;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::*;
use holdup_throwaway_servers::Mysql;

use crate::relay::{Fault, Relay};
use crate::rig::*;

/// Each kind of write, on 10 hats of which `live` holds 3 and `lapsed` once held 2: its outcome, and the counts after.
const WRITES: [(&str, &str, &str); 23] = [
    ("reserve in a batch", "reserved", "10/7/3"),
    ("claim in a batch", "claimed", "6/3/3"),
    ("reserve from the pool", "reserved", "10/4/6"),
    ("reserve the last units", "reserved", "10/10/0"),
    ("replace", "reserved", "10/5/5"),
    ("claim", "claimed", "7/0/7"),
    ("claim late", "claimed", "8/3/5"),
    ("release", "released", "10/0/10"),
    ("extend", "extended", "10/3/7"),
    ("add", "ok", "15/3/12"),
    ("cut", "ok", "4/3/1"),
    ("import", "ok", "6/3/3"),
    ("cut below the holds", "ok", "2/3/0"),
    ("claim a part", "claimed", "9/0/9"),
    ("claim cut stock", "claimed", "0/0/0"),
    ("reserve what was restocked", "reserved", "14/14/0"),
    ("settle", "ok", "11/0/11"),
    ("transfer", "ok", "3/3/0 7/0/7"),
    ("raise the floor", "ok", "10/3/0"),
    ("allow pre-orders", "ok", "10/3/12"),
    ("close", "ok", "10/3/0"),
    ("remove", "ok", ""),
    ("report a sell-out", "ok", "10/10/0"),
];

const BATCH: [&str; 4] = ["a", "b", "c", "d"];

fn unanimous(words: Vec<&'static str>) -> &'static str {
    assert!(words.iter().all(|word| *word == words[0]), "{words:?}");
    words[0]
}

async fn write(rig: &Rig, kind: &str) -> &'static str {
    let (shop, key) = (&rig.shop, ChangeId::new("key").unwrap());
    let stock = async |amount, expect| {
        shop.change_stock(&StockChange { id: key.clone(), expect, ..change("hat", amount) }).await.unwrap().word()
    };
    let options = ChangeOptions::default();
    let floor = async |floor| {
        shop.set_floor(&FloorChange { id: key.clone(), ..floor_change("hat", floor) }, &options).await.unwrap().word()
    };
    match kind {
        "transfer" => {
            shop.transfer(&Transfer { id: key, ..transfer("hat", 7, "west") }, &options).await.unwrap().word()
        }
        "raise the floor" => floor(9).await,
        "allow pre-orders" => floor(-5).await,
        "close" => {
            let change = LocationChange { id: key, location: location("default"), priority: None, sells: Some(false) };
            shop.set_location(&change, SimilarLocations::Refuse).await.unwrap().word()
        }
        "remove" => {
            let outcome = shop.remove_stock(&Removal { id: key, ..removal("hat") }, &options).await.unwrap();
            assert_eq!(outcome, RemoveOutcome::Removed { locations: 1 });
            outcome.word()
        }
        "reserve in a batch" => unanimous(join_all(BATCH.map(|name| rig.reserve(name, "hat=1"))).await),
        "claim in a batch" => unanimous(join_all(BATCH.map(|name| rig.claim(name))).await),
        "reserve from the pool" => rig.reserve("new", "hat=1").await,
        "reserve the last units" => rig.reserve("new", "hat=7").await,
        "replace" => rig.replace("live", "hat=5").await,
        "cut below the holds" => stock(Amount::Set(2), None).await,
        "claim a part" => shop.claim_part(&id("live"), cart("hat=1").quantities()).await.unwrap().word(),
        "reserve what was restocked" => rig.reserve("new", "hat=11").await,
        "settle" | "report a sell-out" => rig.inventory.sweep(&SweepOptions::default()).await.map(|_| "ok").unwrap(),
        "claim" | "claim cut stock" => rig.claim("live").await,
        "claim late" => rig.claim("lapsed").await,
        "release" => rig.release("live").await,
        "extend" => shop.extend(&id("live"), "2h".parse().unwrap()).await.unwrap().word(),
        "add" => stock(Amount::Add(5), None).await,
        "cut" => stock(Amount::Set(4), Some(10)).await,
        _ => shop.import(&Import::new(key, vec![count("hat", 6, Some(10))]).unwrap(), |_| {}).await.unwrap().word(),
    }
}

/// Repeats each write in a fresh shop, with the fault one step later each time, until the write outruns it.
async fn at_every_step(fault: Fault) {
    let mut other = Rig::new().await;
    let relay = Relay::start(other.database.port()).await;
    let mut rig = Rig::on(other.database.via(relay.port)).await;
    let mut shops = (1..).map(ShopId);
    for (kind, outcome, counts) in WRITES {
        for step in 0.. {
            assert!(step < 100, "{kind} never ends");
            let shop = shops.next().unwrap();
            (rig.shop, other.shop) = (rig.inventory.shop(shop), other.inventory.shop(shop));
            other.set("hat", 10).await;
            other.reserve("live", "hat=3").await;
            other.lapse("lapsed", &cart("hat=2")).await;
            match kind {
                "claim in a batch" => drop(write(&other, "reserve in a batch").await),
                "claim cut stock" => other.set("hat", 3).await,
                "reserve what was restocked" => drop(other.restock("refund", "hat", 4).await),
                "settle" => drop([other.order("live").await, other.restock("refund", "hat", 4).await]),
                "remove" => drop(other.release("live").await),
                "report a sell-out" => drop(other.reserve("new", "hat=7").await),
                _ => {}
            }

            relay.arm(fault, step);
            if fault == Fault::Announce {
                tokio::select! {
                    biased;
                    () = relay.reached.notified() => {}
                    _ = write(&rig, kind) => {}
                }
            } else {
                assert_eq!(write(&rig, kind).await, outcome, "{kind}, step {step}");
            }
            let has_happened = relay.disarm();
            assert_eq!(write(&rig, kind).await, outcome, "{kind} again, step {step}");
            assert_eq!(other.counts("hat").await, counts, "{kind}, step {step}");
            other.assert_consistent().await;
            if kind == "report a sell-out" {
                assert_eq!(other.events().await, ["hat:sold_out"], "step {step}");
            }
            if !has_happened {
                assert!(relay.faults_at_commit.swap(0, Ordering::SeqCst) > 0, "{kind} was never cut at its commit");
                break;
            }
        }
    }
}

#[tokio::test]
async fn the_connection_is_cut_before_each_round_trip() {
    at_every_step(Fault::CutBefore).await;
}

#[tokio::test]
async fn the_connection_is_cut_after_each_statement() {
    at_every_step(Fault::CutAfter).await;
}

#[tokio::test]
async fn a_cut_connection_delivers_its_statements_during_the_retry() {
    at_every_step(Fault::DeliverLate).await;
}

#[tokio::test]
async fn the_callers_future_is_dropped_at_each_round_trip() {
    at_every_step(Fault::Announce).await;
}

/// The server runs a procedure to its end whatever becomes of the connection, so a trigger fails each write in turn.
#[tokio::test]
async fn a_procedure_that_fails_at_any_write_leaves_nothing_to_commit() {
    let rig = Rig::new().await;
    for name in ["cap", "hat"] {
        rig.set(name, 4).await;
    }
    rig.reserve("a", "cap=2 hat=2").await;
    rig.reserve("b", "hat=2").await;
    rig.set("hat", 2).await;
    for (write, procedures) in [
        ("UPDATE ON reservations", "claim"),
        ("DELETE ON reserved_quantities", "claim"),
        ("INSERT ON inventory_pending", "claim cap"),
        ("UPDATE ON inventory_ledger", "claim hat"),
        ("INSERT ON inventory_movements", "claim hat"),
        ("INSERT ON inventory_changes", "cap hat"),
    ] {
        let fail = "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'fault'";
        rig.sql::<u8>(&format!("CREATE TRIGGER fails AFTER {write} FOR EACH ROW {fail}")).await;
        for name in procedures.split(' ') {
            let answer = if name == "claim" { rig.order("a").await } else { rig.restock(name, name, 1).await };
            assert_eq!(answer, "fault", "{write}");
        }
        rig.sql::<u8>("DROP TRIGGER fails").await;
        assert_eq!([rig.counts("cap").await, rig.counts("hat").await], ["4/2/2", "2/4/0"], "{write}");
        rig.assert_consistent().await;
    }
    assert_eq!(
        [rig.order("a").await, rig.restock("cap", "cap", 1).await, rig.restock("hat", "hat", 1).await],
        ["ok"; 3]
    );
    assert_eq!([rig.counts("cap").await, rig.counts("hat").await], ["3/0/3", "1/2/0"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn an_order_that_is_cut_at_any_statement_commits_with_its_claim_or_not_at_all() {
    let rig = Rig::new().await;
    let relay = Relay::start(rig.database.port()).await;
    rig.sql::<u8>("CREATE TABLE orders (id INT PRIMARY KEY)").await;
    rig.set("hat", 10).await;
    for step in 0..4 {
        rig.reserve(&step.to_string(), "hat=1").await;
        let mut connection = Conn::new(rig.database.via(relay.port).opts()).await.unwrap();
        relay.arm(Fault::CutAfter, step);
        let order = format!(
            "/* conn_tag:order */ BEGIN; INSERT INTO orders VALUES ({step}); CALL claim_reservation(1, '{step}'); COMMIT"
        );
        assert!(connection.query_drop(order).await.is_err() && relay.disarm());
        let has_committed = step == 3;
        assert_eq!(rig.order(&step.to_string()).await, if has_committed { "already_claimed" } else { "ok" });
        assert_eq!(rig.number("SELECT COUNT(*) FROM orders").await, i64::from(has_committed));
    }
    assert_eq!(rig.counts("hat").await, "6/0/6");
    rig.assert_consistent().await;
}

async fn persist<T>(mut call: impl AsyncFnMut() -> Result<T>) -> T {
    let mut answer = None;
    until(async || {
        let result = call().await;
        assert!(result.as_ref().err().is_none_or(Error::is_retryable), "{:?}", result.err());
        answer = result.ok();
        answer.is_some()
    })
    .await;
    answer.unwrap()
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_when_the_server_is_killed() {
    const STOCK: i64 = 1_000_000;
    let server = Arc::new(Mysql::builder().durable().start().unwrap());
    let rig = Rig::on(server.database().clone()).await;
    rig.set("hat", STOCK).await;
    let (finished, stop_at) = (AtomicU64::new(0), AtomicU64::new(u64::MAX));

    // Every third order stays held, and every order also restocks one unit.
    let buyer = async |buyer: usize| {
        let mut orders = Vec::new();
        while finished.load(Ordering::SeqCst) < stop_at.load(Ordering::SeqCst) {
            let (order, restock) = (id(&format!("{buyer}-{}", orders.len())), change("hat", Amount::Add(1)));
            assert!(!persist(async || rig.shop.reserve(&order, &cart("hat=2"), long()).await).await.is_refusal());
            let state = if orders.len() % 3 == 0 { State::Held } else { State::Claimed };
            if state == State::Claimed {
                assert!(!persist(async || rig.shop.claim(&order).await).await.is_refusal());
            }
            assert!(!persist(async || rig.shop.change_stock(&restock).await).await.is_refusal());
            orders.push((order, state));
            finished.fetch_add(1, Ordering::SeqCst);
        }
        Ok::<_, Error>(orders)
    };
    let killer = async {
        for _ in 0..2 {
            let target = finished.load(Ordering::SeqCst) + 100;
            until(async || finished.load(Ordering::SeqCst) >= target).await;
            let server = Arc::clone(&server);
            tokio::task::spawn_blocking(move || server.restart()).await.unwrap().unwrap();
        }
        stop_at.store(finished.load(Ordering::SeqCst) + 100, Ordering::SeqCst);
    };
    let (orders, ()) = tokio::join!(try_join_all((0..32).map(buyer)), killer);

    let orders: Vec<_> = orders.unwrap().into_iter().flatten().collect();
    for (order, state) in &orders {
        assert_eq!(rig.state(order.as_str()).await, Some(*state));
    }
    let held = 2 * orders.iter().filter(|(_, state)| *state == State::Held).count() as i64;
    let on_hand = STOCK - orders.len() as i64 + held;
    assert_eq!(rig.counts("hat").await, format!("{on_hand}/{held}/{}", on_hand - held));
    assert!(rig.inventory.stats().retries > 0);
    rig.assert_consistent().await;

    // A server that stops answering is an error in bounded time, and never a refusal.
    let mut hasty = config(&rig.database);
    hasty.timeout = Duration::from_secs(3);
    let shop = persist(async || Inventory::connect(hasty.clone()).await).await.shop(ShopId(1));
    server.pause().unwrap();
    assert_eq!(shop.reserve(&id("frozen"), &cart("hat=1"), long()).await, Err(Error::Timeout));
    server.kill().unwrap();
    let error = rig.shop.reserve(&id("down"), &cart("hat=1"), long()).await.unwrap_err();
    assert!(error.is_retryable() && error.to_string().contains(&server.port().to_string()), "{error}");
}
