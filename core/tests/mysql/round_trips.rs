//! What a checkout sends, and what becomes of statements that share a round trip when one of them fails.

use std::sync::Arc;

use futures_util::future::join_all;
use holdup_core::mysql_async::Row;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::*;

use crate::relay::Relay;
use crate::rig::*;

async fn relayed() -> (Rig, Arc<Relay>) {
    let database = empty_database().await;
    let relay = Relay::start(database.port()).await;
    (Rig::on(database.via(relay.port)).await, relay)
}

/// The number of statements in each round trip since the last call, without those that set up a connection.
fn statements(relay: &Relay) -> Vec<usize> {
    let sent = std::mem::take(&mut *relay.queries.lock().unwrap());
    let is_work = |sql: &&String| {
        (sql.contains("inventory_reserve */") || sql.contains("inventory_claim */")) && !sql.contains("SET SESSION")
    };
    sent.iter().filter(is_work).map(|sql| sql.split("; ").count()).collect()
}

#[tokio::test]
async fn a_checkout_takes_five_round_trips() {
    let (rig, relay) = relayed().await;
    for name in ["cap", "hat", "sock"] {
        rig.set(name, 100).await;
    }
    for (name, lines, reserve) in
        [("refill", "hat=1", [3, 3, 4]), ("pool", "hat=1", [3, 3, 4]), ("ledger", "cap=1 hat=2 sock=1", [3, 3, 3])]
    {
        assert_eq!(rig.reserve(name, lines).await, "reserved");
        assert_eq!(statements(&relay), reserve, "{name}");
        assert_eq!(rig.claim(name).await, "claimed");
        assert_eq!(statements(&relay), [3, 6], "{name}");
    }
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_batch_that_meets_cut_stock_writes_only_its_second_decision() {
    let rig = Rig::new().await;
    rig.set("cap", 5).await;
    rig.set("hat", 5).await;
    let holds = [("a", "cap=1"), ("b", "cap=1 hat=2"), ("c", "cap=1 hat=2")];
    for (name, lines) in holds {
        assert_eq!(rig.reserve(name, lines).await, "reserved");
    }
    rig.set("hat", 3).await;
    assert_eq!(join_all(holds.map(|(name, _)| rig.claim(name))).await, ["claimed", "claimed", "sold_out"]);
    assert_eq!([rig.counts("cap").await, rig.counts("hat").await], ["3/1/2", "1/2/0"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_claim_whose_guard_is_held_uses_the_ledger_row() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    rig.reserve("paid", "hat=2").await;
    let _cut = holding(&rig, "SELECT * FROM inventory_guards FOR UPDATE").await;
    assert_eq!(rig.claim("paid").await, "claimed");
    assert_eq!(rig.number("SELECT settled_on_hand FROM inventory_ledger").await, 3);
    assert_eq!(rig.number("SELECT COUNT(*) FROM inventory_pending").await, 0);
}

#[tokio::test]
async fn a_missing_line_is_not_taken_for_a_flagged_guard() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    rig.reserve("paid", "hat=2").await;
    rig.sql::<Row>("DELETE FROM reserved_quantities").await;
    assert!(matches!(rig.shop.claim(&id("paid")).await, Err(Error::Inconsistent(_))));
    assert_eq!(rig.state("paid").await, Some(State::Held));
    assert_eq!(rig.number("SELECT COUNT(*) FROM inventory_pending").await, 0);
}

#[tokio::test]
async fn an_id_that_a_rival_commits_first_takes_none_of_the_stock_locked_for_it() {
    let (rig, relay) = relayed().await;
    rig.set("cap", 5).await;
    rig.set("hat", 5).await;
    assert_eq!([rig.reserve("old", "hat=1").await, rig.claim("old").await], ["reserved", "claimed"]);
    let copy = "INSERT INTO reservations SELECT shop_id, 'new', state, expires_at_us, NULL, detail FROM reservations";
    let mut rival = holding(&rig, copy).await;
    relay.queries.lock().unwrap().clear();
    let commit = async {
        until(async || relay.queries.lock().unwrap().iter().any(|sql| sql.contains("INSERT"))).await;
        rival.query_drop("COMMIT").await.unwrap();
    };
    assert_eq!(tokio::join!(rig.reserve("new", "cap=1 hat=1"), commit).0, "already_claimed");
    assert_eq!([rig.counts("cap").await, rig.counts("hat").await], ["5/0/5", "4/0/4"]);
}
