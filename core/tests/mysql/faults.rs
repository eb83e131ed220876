use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use holdup_core::*;
use holdup_servers::Mysql;

use crate::relay::{Fault, Relay};
use crate::rig::*;

/// Each kind of write, on 10 hats of which `live` holds 3 and `lapsed` once held 2: its outcome, and the counts after.
const WRITES: [(&str, &str, &str); 14] = [
    ("reserve alone", "reserved", "10/4/6"),
    ("claim alone", "claimed", "7/0/7"),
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
    match kind {
        "reserve in a batch" => unanimous(join_all(BATCH.map(|name| rig.reserve(name, "hat=1"))).await),
        "claim in a batch" => unanimous(join_all(BATCH.map(|name| rig.claim(name))).await),
        "reserve alone" | "reserve from the pool" => rig.reserve("new", "hat=1").await,
        "reserve the last units" => rig.reserve("new", "hat=7").await,
        "replace" => rig.replace("live", "hat=5").await,
        "claim alone" | "claim" => rig.claim("live").await,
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
        let (mut step, mut fresh_starts) = (0, 0);
        loop {
            // A process that has made the holds itself, and has never guessed wrong, takes the shortcut.
            let is_alone = kind.ends_with("alone");
            if is_alone {
                rig.inventory = Inventory::connect(config(&rig.database)).await.unwrap();
            }
            let shop = shops.next().unwrap();
            (rig.shop, other.shop) = (rig.inventory.shop(shop), other.inventory.shop(shop));
            let maker = if is_alone { &rig } else { &other };
            maker.set("hat", 10).await;
            maker.reserve("live", "hat=3").await;
            maker.lapse("lapsed", &cart("hat=2")).await;
            if kind == "claim in a batch" {
                write(maker, "reserve in a batch").await;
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
            if has_happened {
                step += 1;
            } else if relay.faults_at_commit.swap(0, Ordering::SeqCst) > 0 {
                break;
            } else {
                // A slow moment makes one step miss the shortcut, and the next, which takes it, then outruns the fault.
                assert!(is_alone && fresh_starts < 3, "{kind} was never cut at its commit");
                (step, fresh_starts) = (0, fresh_starts + 1);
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
