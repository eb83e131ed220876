//! A lone request writes what its process last saw. Here another process makes each such guess wrong.

use std::sync::Arc;

use holdup_core::mysql_async::Row;
use holdup_core::*;

use crate::relay::Relay;
use crate::rig::*;

/// A client that has just reserved one of 20 hats as `first`, leaving 3 unit rows, and another process.
async fn after_one_reserve() -> (Rig, Rig, Arc<Relay>) {
    let other = Rig::new().await;
    other.set("hat@west", 20).await;
    let relay = Relay::start(other.database.port()).await;
    let rig = Rig::on(other.database.via(relay.port)).await;
    assert_eq!(rig.reserve("first", "hat=1").await, "reserved");
    relay.queries.lock().unwrap().clear();
    (rig, other, relay)
}

#[tokio::test]
async fn a_reserve_and_its_claim_take_one_round_trip_each() {
    // A guess of the clock fails when the machine stalls, so the test may need another go.
    until(async || {
        let (rig, _, relay) = after_one_reserve().await;
        assert_eq!([rig.reserve("second", "hat=2").await, rig.claim("second").await], ["reserved", "claimed"]);
        let round_trips = relay.queries.lock().unwrap().len();
        assert_eq!(rig.counts("hat").await, "18/1/17");
        let last = rig.shop.movements(&item("hat"), &location("west"), None, 1).await.unwrap().remove(0);
        assert_eq!(
            (last.number, last.cause, &*last.reference, last.delta, last.on_hand),
            (2, Cause::Claim, "second", -2, 18)
        );
        rig.assert_consistent().await;
        round_trips == 2
    })
    .await;
}

#[tokio::test]
async fn a_reserve_does_not_take_units_that_have_gone() {
    for (taken, outcome, counts) in [("hat=1", "reserved", "20/4/16"), ("hat=18", "sold_out", "20/19/1")] {
        let (rig, other, _) = after_one_reserve().await;
        assert_eq!(other.reserve("rival", taken).await, "reserved");
        assert_eq!(rig.reserve("second", "hat=2").await, outcome);
        assert_eq!(rig.counts("hat").await, counts);
        rig.assert_consistent().await;
    }
}

#[tokio::test]
async fn a_reserve_does_not_overwrite_an_id_that_has_been_used() {
    let (rig, other, _) = after_one_reserve().await;
    other.set("cap", 1).await;
    other.reserve("second", "cap=1").await;
    assert_eq!(rig.reserve("second", "hat=1").await, "conflict");
    assert_eq!(rig.counts("hat").await, "20/1/19");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_reserve_does_not_pass_over_a_new_first_choice() {
    let (rig, other, _) = after_one_reserve().await;
    other.set("hat@east", 5).await;
    assert_eq!(rig.reserve("second", "hat=1").await, "reserved");
    assert_eq!(rig.counts("hat").await, "5/1/4 20/1/19");
}

#[tokio::test]
async fn a_claim_follows_what_has_become_of_its_hold() {
    for (meanwhile, outcome, counts) in [
        ("release", "already_released", "20/0/20"),
        ("claim", "claimed", "19/0/19"),
        ("replace", "claimed", "15/0/15"),
        ("extend", "claimed", "19/0/19"),
        ("restock", "claimed", "29/0/29"),
        ("cut", "sold_out", "0/1/0"),
    ] {
        let (rig, other, _) = after_one_reserve().await;
        match meanwhile {
            "release" => drop(other.release("first").await),
            "claim" => drop(other.claim("first").await),
            "replace" => drop(other.replace("first", "hat=5").await),
            "extend" => drop(other.shop.extend(&id("first"), "2h".parse().unwrap()).await.unwrap()),
            "restock" => other.set("hat@west", 30).await,
            _ => other.set("hat@west", 0).await,
        }
        assert_eq!((rig.claim("first").await, &*rig.counts("hat").await), (outcome, counts), "{meanwhile}");
        rig.assert_consistent().await;
    }
}

#[tokio::test]
async fn a_claim_records_the_ledgers_count_whether_or_not_it_remembers_one() {
    let (rig, _, _) = after_one_reserve().await;
    assert_eq!([rig.reserve("second", "hat=1").await, rig.claim("second").await], ["reserved", "claimed"]);
    // A stock change makes the process forget the count, and not its hold.
    rig.set("hat@west", 9).await;
    assert_eq!(rig.claim("first").await, "claimed");
    let history = rig.shop.movements(&item("hat"), &location("west"), None, 9).await.unwrap();
    let counts: Vec<_> = history.iter().map(|movement| (movement.number, movement.on_hand)).collect();
    assert_eq!(counts, [(4, 8), (3, 9), (2, 19), (1, 20)]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_claim_does_not_commit_beside_a_missing_line() {
    let (rig, other, _) = after_one_reserve().await;
    other.sql::<Row>("DELETE FROM reserved_quantities").await;
    assert!(matches!(rig.shop.claim(&id("first")).await, Err(Error::Inconsistent(_))));
    assert_eq!(rig.state("first").await, Some(State::Held));
}
