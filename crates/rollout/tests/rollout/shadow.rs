use futures_util::future::join_all;
use holdup_core::SimilarLocations;
use holdup_rollout::{Stage, Step};

use crate::rig::{PATIENCE, Rig, SHOP, id, reserve, setting};

#[tokio::test]
async fn agreeing_stores_become_ready() {
    let rig = Rig::at(Stage::Shadow).await;
    rig.set("hat", 5_000).await;
    rig.pod.close(PATIENCE).await;
    let Step::Refused { obstacles } = rig.pod.set_stage(Stage::Mysql, false).await.unwrap() else {
        panic!("it stepped")
    };
    assert!(obstacles[0].reason.starts_with("0 comparisons") && obstacles[0].can_force, "{obstacles:?}");

    join_all((0..500).map(async |buyer| {
        let name = buyer.to_string();
        assert_eq!((reserve(&rig.shop, &name, 1).await, rig.claim(&name).await), ("reserved", "claimed"));
    }))
    .await;
    let report = rig.report().await;
    assert_eq!((report.requests, report.comparisons, report.mismatches), (1_000, 1_000, vec![]));
    assert!(report.redis.unwrap().p50_ms > 0.0 && report.mysql.unwrap().p99_ms >= report.mysql.unwrap().p50_ms);
    assert!(rig.pod.status().await.unwrap().ready);
    assert!(matches!(rig.pod.set_stage(Stage::Mysql, false).await.unwrap(), Step::Done { .. }));
    assert_eq!(rig.hats().await, (4_500, 0));
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_disagreeing_shadow_changes_no_answer_and_is_reported_and_repaired() {
    let rig = Rig::at(Stage::Shadow).await;
    rig.set("hat", 2).await;
    rig.pod.close(PATIENCE).await;
    rig.sql("UPDATE shadow_inventory_ledger SET settled_on_hand = 0").await;
    assert_eq!(reserve(&rig.shop, "a", 2).await, "reserved");
    rig.pod.close(PATIENCE).await;
    rig.sql("UPDATE shadow_inventory_ledger SET settled_on_hand = 9").await;
    assert_eq!(reserve(&rig.shop, "b", 1).await, "sold_out");

    let report = rig.report().await;
    let found = report.mismatches.iter().map(|kind| {
        let example = &kind.examples[0];
        format!("{} {} {}: {} / {}", kind.count, kind.kind, example.id, example.redis, example.mysql)
    });
    assert_eq!(
        found.collect::<Vec<_>>(),
        [
            "1 sold_out_in_mysql a: reserved hat=2@default / sold_out",
            "1 sold_out_in_redis b: sold_out / reserved hat=1@default"
        ]
    );
    assert!(rig.pod.status().await.unwrap().obstacles.iter().any(|obstacle| obstacle.reason.starts_with("2 of 2")));

    assert_eq!(rig.pod.repair().await.unwrap(), 1);
    assert_eq!((reserve(&rig.shop, "c", 1).await, rig.claim("a").await), ("sold_out", "claimed"));
    let report = rig.report().await;
    assert_eq!((report.comparisons, report.mismatches.iter().map(|kind| kind.count).sum()), (4, 2u64));
}

#[tokio::test]
async fn locked_or_missing_tables_change_no_answer() {
    let rig = Rig::at(Stage::Shadow).await;
    rig.set("hat", 100).await;
    rig.pod.close(PATIENCE).await;
    let locks = (rig.lock_reservation_tables("").await, rig.lock_reservation_tables("shadow_").await);
    // More shops than the shadow has connections.
    let process = rig.process().0;
    for shop in 100..130 {
        assert_eq!(reserve(&process.shop(holdup_core::ShopId(shop)), "a", 1).await, "sold_out");
    }
    let shop = process.shop(SHOP);
    assert_eq!([reserve(&shop, "a", 1).await, reserve(&shop, "b", 1).await], ["reserved"; 2]);
    assert!(!shop.claim(&id("a")).await.unwrap().is_refusal() && !shop.release(&id("b")).await.unwrap().is_refusal());
    assert_eq!((rig.hats().await, process.status().await.unwrap().report.comparisons), ((99, 0), 0));
    drop(locks);
    process.close(PATIENCE).await;

    rig.sql("DROP TABLE shadow_reservations").await;
    assert_eq!((reserve(&rig.shop, "c", 1).await, rig.claim("c").await), ("reserved", "claimed"));
    let report = rig.report().await;
    assert!(report.mirror_failed == 2 && report.mirror_error.unwrap().contains("shadow_reservations"));
}

#[tokio::test]
async fn a_claim_that_reaches_the_shadow_before_its_reserve_is_no_mismatch() {
    let rig = Rig::at(Stage::Shadow).await;
    rig.set("hat", 100).await;
    rig.pod.close(PATIENCE).await;
    let other = rig.process().0;
    for buyer in 0..30 {
        assert_eq!(reserve(&other.shop(SHOP), &buyer.to_string(), 1).await, "reserved");
        assert_eq!(rig.claim(&buyer.to_string()).await, "claimed");
    }
    other.close(PATIENCE).await;
    let report = rig.report().await;
    assert_eq!((report.comparisons + report.overtaken, report.mismatches), (60, vec![]));
}

#[tokio::test]
async fn the_shadow_copies_locations_that_a_stock_change_would_question() {
    let rig = Rig::at(Stage::Redis).await;
    for location in ["East", "east", "default"] {
        let change = setting("hat", location.parse().unwrap(), 1);
        assert!(!rig.shop.change_stock_with(&change, &SimilarLocations::Allow.into()).await.unwrap().is_refusal());
    }
    rig.go(Stage::Shadow).await;
    assert_eq!(reserve(&rig.shop, "a", 3).await, "reserved");
    let report = rig.report().await;
    assert_eq!((report.comparisons, report.mismatches), (1, vec![]));
}
