//! A Redis that loses its data while it decides.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use holdup_core::{State, Ttl};
use holdup_rollout::{Result, Shop};
use holdup_throwaway_servers::Redis;
use tokio::task::block_in_place;

use crate::faults::shadowed_hats;
use crate::rig::{PATIENCE, SHOP, eventually, hats, id, redis_command, reserve};

/// Repeats a request until it has an answer, as a client does.
async fn answer<T>(request: impl AsyncFn() -> Result<T>) -> T {
    let answer = RefCell::new(None);
    eventually(async || match request().await {
        Ok(outcome) => answer.replace(Some(outcome)).is_none(),
        Err(error) if error.is_retryable() => false,
        Err(error) => panic!("{error}"),
    })
    .await;
    answer.into_inner().unwrap()
}

/// 96 buyers in two processes want 40 units, and release what they get.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_redis_that_restarts_during_a_sell_out_keeps_what_it_acknowledged_and_nothing_else() {
    let (redis, rig) = shadowed_hats(40).await;
    let processes = [rig.process().0, rig.process().0];
    let (is_over, served, refused) = (Cell::new(false), Cell::new(0), RefCell::new(BTreeSet::new()));
    let buyers = join_all((0..96).map(async |buyer: usize| {
        let [here, there] = [buyer, buyer / 2].map(|process| processes[process % 2].shop(SHOP));
        for order in (0..).take_while(|_| !is_over.get()) {
            let id = id(&format!("{buyer}-{order}"));
            let outcome = answer(async || here.reserve(&id, &hats(1), Ttl::default()).await).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
            if outcome.is_refusal() {
                refused.borrow_mut().insert(id);
            } else {
                assert_eq!(answer(async || there.release(&id).await).await.word(), "released", "{id}");
                served.set(served.get() + 1);
            }
        }
    }));
    let operator = async {
        // The second restart comes before any repair.
        for restarts in [true, true, false] {
            let before = served.get();
            eventually(async || served.get() > before + 60).await;
            if restarts {
                block_in_place(|| redis.restart().unwrap());
            }
        }
        is_over.set(true);
    };
    tokio::join!(buyers, operator);

    join_all(processes.iter().map(|process| process.close(PATIENCE))).await;
    assert_eq!(rig.hats().await, (40, 0));
    eventually(async || rig.pod.repair().await.is_ok() && rig.pod.status().await.unwrap().phase == "steady").await;
    assert_eq!(rig.hats().await, (40, 0));
    let refused = refused.into_inner();
    assert!(refused.len() > 50);
    for id in refused.iter().take(300) {
        assert_ne!(rig.shop.reservation(id).await.unwrap().map(|found| found.state), Some(State::Held), "{id}");
    }
}

#[tokio::test]
async fn the_shadow_ends_up_with_redis_answers_though_redis_is_gone_before_it_gets_them() {
    let (redis, rig) = shadowed_hats(1).await;
    // Here the shadow would refuse `served`, and serve `refused`.
    rig.sql("UPDATE shadow_inventory_ledger SET settled_on_hand = 0").await;
    let locked = rig.lock_reservation_tables("shadow_").await;
    assert_eq!(reserve(&rig.shop, "served", 1).await, "reserved");
    redis.kill().unwrap();
    drop(locked);
    rig.pod.close(PATIENCE).await;
    redis.restart().unwrap();
    assert_eq!(rig.hats().await, (1, 1));

    rig.sql("UPDATE shadow_inventory_ledger SET settled_on_hand = 9").await;
    assert_eq!(reserve(&rig.shop, "refused", 1).await, "sold_out");
    redis.restart().unwrap();
    rig.pod.close(PATIENCE).await;
    assert_eq!((rig.claim("refused").await, rig.claim("served").await), ("not_found", "claimed"));
}

/// The first process is stopped before the shadow has its request, and goes on once the shadow has the second one's.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn requests_that_reach_the_shadow_out_of_order_neither_revive_a_hold_nor_lose_one() {
    for (is_released_last, is_lost_first) in [(true, false), (true, true), (false, false), (false, true)] {
        let (redis, rig) = shadowed_hats(1).await;
        if !is_released_last {
            assert_eq!(reserve(&rig.shop, "a", 1).await, "reserved");
            rig.pod.close(PATIENCE).await;
        }
        let ask = async |shop: &Shop, releases: bool| {
            let outcome = match releases {
                true => shop.release(&id("a")).await.unwrap().word(),
                false => reserve(shop, "a", 1).await,
            };
            assert_eq!(outcome, if releases { "released" } else { "reserved" });
        };
        // Its tasks run only while it is inside `block_on`.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let slow = block_in_place(|| {
            runtime.block_on(async {
                let slow = rig.process().0;
                ask(&slow.shop(SHOP), !is_released_last).await;
                slow
            })
        });
        ask(&rig.shop, is_released_last).await;
        rig.pod.close(PATIENCE).await;
        if is_lost_first {
            redis_command::<()>(&redis, &["FLUSHALL"]);
        }
        block_in_place(move || {
            runtime.block_on(slow.close(PATIENCE));
            drop((slow, runtime));
        });
        redis_command::<()>(&redis, &["FLUSHALL"]);

        let expected = if is_released_last { ("reserved", "already_released") } else { ("sold_out", "claimed") };
        let found = (
            answer(async || rig.shop.reserve(&id("b"), &hats(1), Ttl::default()).await).await.word(),
            rig.claim("a").await,
        );
        assert_eq!(found, expected, "lost first: {is_lost_first}");
    }
}

#[tokio::test]
async fn a_release_that_the_shadows_reservations_have_missed_outlasts_a_loss() {
    let (redis, rig) = shadowed_hats(1).await;
    assert_eq!(reserve(&rig.shop, "a", 1).await, "reserved");
    assert!(!rig.shop.release(&id("a")).await.unwrap().is_refusal());
    rig.pod.close(PATIENCE).await;
    // As between a late reserve and its correction.
    rig.sql("UPDATE shadow_reservations SET state = 'held', ended_at_us = NULL").await;
    redis_command::<()>(&redis, &["FLUSHALL"]);
    assert_eq!(answer(async || rig.shop.reservation(&id("a")).await).await.unwrap().state, State::Released);
}

/// Makes `replica` follow `primary`, and waits until it has all of its data.
async fn follow(replica: &Redis, primary: &Redis) {
    let settings = redis::Client::open(primary.url()).unwrap().get_connection_info().clone();
    let address = settings.addr().to_string();
    let (host, port) = address.split_once(':').unwrap();
    redis_command::<()>(primary, &["CONFIG", "SET", "repl-diskless-sync-delay", "0"]);
    redis_command::<()>(replica, &["CONFIG", "SET", "masterauth", settings.redis_settings().password().unwrap()]);
    redis_command::<()>(replica, &["REPLICAOF", host, port]);
    let is_up = || redis_command::<String>(replica, &["INFO", "replication"]).contains("master_link_status:up");
    eventually(async || is_up()).await;
}

#[tokio::test]
async fn a_redis_that_is_demoted_and_promoted_again_gets_back_the_holds_that_its_replica_missed() {
    let ((redis, rig), replica) = (shadowed_hats(2).await, Redis::start().unwrap());
    assert_eq!(reserve(&rig.shop, "replicated", 1).await, "reserved");
    follow(&replica, &redis).await;
    // The first replica changes the primary's replication id, which counts as a loss too.
    rig.pod.repair().await.unwrap();
    let losses = rig.report().await.redis_losses;
    let mark = "return redis.call('HGET', redis.call('KEYS', 'holdup:*:state')[1], 'filled_in')";
    let mark_on = |server| redis_command::<u64>(server, &["EVAL", mark, "0"]);
    eventually(async || mark_on(&replica) == mark_on(&redis)).await;

    redis_command::<()>(&replica, &["REPLICAOF", "NO", "ONE"]);
    assert_eq!(reserve(&rig.shop, "missed", 1).await, "reserved");
    rig.pod.close(PATIENCE).await;
    // One process keeps its connection throughout, and the other asks the demoted server.
    let other = rig.process().0.shop(SHOP);
    follow(&redis, &replica).await;
    assert!(other.reservation(&id("missed")).await.unwrap_err().is_retryable());
    redis_command::<()>(&redis, &["REPLICAOF", "NO", "ONE"]);

    assert_eq!(reserve(&rig.shop, "rival", 1).await, "sold_out");
    assert_eq!((rig.claim("missed").await, rig.claim("replicated").await), ("claimed", "claimed"));
    assert_eq!(rig.report().await.redis_losses, losses + 1);
}
