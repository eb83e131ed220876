//! Crashes, and a Redis that fails.

use std::sync::Arc;

use holdup_core::{Config, Location, Ttl};
use holdup_rollout::{Pod, SEEN_WITHIN, Stage, Step};
use holdup_throwaway_servers::{Mysql, Redis};

use crate::rig::{PATIENCE, Rig, SHOP, eventually, hats, id, redis_command, reserve, setting};

/// The process makes no write to Redis after the ledger's commit, as if it had died there.
async fn crash_after_the_ledgers_commit(stage: Stage) -> Rig {
    let rig = Rig::at(stage).await;
    rig.set("hat", 2).await;
    assert_eq!(reserve(&rig.shop, "a", 1).await, "reserved");
    let (process, link) = rig.process();
    link.fail_after(1);
    assert_eq!(process.shop(SHOP).claim(&id("a")).await.unwrap().word(), "claimed");
    rig
}

#[tokio::test]
async fn a_crash_between_its_two_writes_splits_the_redis_model_and_not_the_core() {
    let (redis, core) =
        tokio::join!(crash_after_the_ledgers_commit(Stage::Redis), crash_after_the_ledgers_commit(Stage::MysqlOnly));
    assert_eq!(core.hats().await, (1, 0));
    // The ledger has sold the unit, and Redis still holds it.
    assert_eq!(redis.hats().await, (1, 1));
    assert_eq!(redis.pod.repair().await.unwrap(), 1);
    assert_eq!((redis.hats().await, redis.claim("a").await, redis.hats().await), ((1, 0), "claimed", (1, 0)));
}

#[tokio::test]
async fn a_claim_that_redis_missed_survives_a_release_and_a_step() {
    let rig = crash_after_the_ledgers_commit(Stage::Redis).await;
    assert_eq!(reserve(&rig.shop, "b", 1).await, "reserved");
    let (process, link) = rig.process();
    link.fail_after(1);
    assert_eq!(process.shop(SHOP).claim(&id("b")).await.unwrap().word(), "claimed");
    assert_eq!(rig.shop.release(&id("a")).await.unwrap().word(), "already_claimed");
    rig.go(Stage::Mysql).await;
    assert_eq!((rig.claim("b").await, rig.hats().await), ("claimed", (0, 0)));
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_counter_that_is_too_high_never_oversells() {
    let rig = Rig::at(Stage::Redis).await;
    rig.set("hat", 2).await;
    let cut = setting("hat", Location::default(), 1);
    assert!(!rig.pod.inventory().shop(SHOP).change_stock(&cut).await.unwrap().is_refusal());
    assert_eq!([reserve(&rig.shop, "a", 1).await, reserve(&rig.shop, "b", 1).await], ["reserved"; 2]);
    assert_eq!((rig.claim("a").await, rig.claim("b").await, rig.hats().await.0), ("claimed", "sold_out", 0));
}

#[tokio::test]
async fn while_mysql_decides_a_silent_or_empty_redis_changes_nothing_and_is_repaired() {
    let redis = Redis::start().unwrap();
    let rig = Rig::on(&redis, Stage::Mysql).await;
    rig.set("hat", 5).await;
    redis.pause().unwrap();
    assert_eq!([reserve(&rig.shop, "a", 2).await, reserve(&rig.shop, "b", 2).await], ["reserved"; 2]);
    assert_eq!((rig.claim("a").await, reserve(&rig.shop, "c", 2).await), ("claimed", "sold_out"));
    assert_eq!(rig.pod.status().await.unwrap().report.errors, 0);
    redis.kill().unwrap();
    assert_eq!(reserve(&rig.shop, "d", 1).await, "reserved");
    assert!(rig.report().await.mirror_failed > 0);
    assert!(matches!(rig.pod.kill().await.unwrap(), Step::Refused { .. }));

    redis.restart().unwrap();
    assert_eq!((rig.pod.repair().await.unwrap(), rig.report().await.redis_losses), (3, 1));
    let _locked = rig.lock_reservation_tables("").await;
    let _ = rig.pod.kill().await.unwrap();
    assert_eq!((rig.hats().await, reserve(&rig.shop, "a", 2).await), ((3, 3), "already_claimed"));
}

#[tokio::test]
async fn a_mirror_that_fell_behind_is_repaired() {
    let rig = Rig::at(Stage::Mysql).await;
    rig.set("hat", 9).await;
    assert_eq!([reserve(&rig.shop, "sold", 1).await, reserve(&rig.shop, "freed", 2).await], ["reserved"; 2]);
    rig.pod.close(PATIENCE).await;
    let (process, link) = rig.process();
    link.fail_after(0);
    let shop = process.shop(SHOP);
    assert!(
        !shop.claim(&id("sold")).await.unwrap().is_refusal() && !shop.release(&id("freed")).await.unwrap().is_refusal()
    );
    assert_eq!(reserve(&shop, "new", 4).await, "reserved");
    process.close(PATIENCE).await;

    assert_eq!((rig.pod.repair().await.unwrap(), rig.pod.repair().await.unwrap()), (3, 0));
    let report = rig.report().await;
    assert_eq!((report.mirror_failed, report.holds_repaired), (3, 3));
    let _locked = rig.lock_reservation_tables("").await;
    let _ = rig.pod.kill().await.unwrap();
    assert_eq!(rig.hats().await, (8, 4));
}

/// On a Redis of its own, once the shadow knows of the stock.
pub(crate) async fn shadowed_hats(count: i64) -> (Redis, Rig) {
    let redis = Redis::start().unwrap();
    let rig = Rig::on(&redis, Stage::Shadow).await;
    rig.set("hat", count).await;
    rig.pod.close(PATIENCE).await;
    (redis, rig)
}

#[tokio::test]
async fn an_empty_redis_is_refilled_from_the_shadow() {
    let (redis, rig) = shadowed_hats(3).await;
    assert_eq!([reserve(&rig.shop, "a", 1).await, reserve(&rig.shop, "b", 2).await], ["reserved"; 2]);
    assert_eq!(rig.claim("a").await, "claimed");
    rig.pod.close(PATIENCE).await;

    redis.kill().unwrap();
    assert!(rig.shop.reserve(&id("c"), &hats(1), Ttl::default()).await.unwrap_err().is_retryable());
    redis.restart().unwrap();
    assert_eq!(reserve(&rig.shop, "c", 1).await, "sold_out");
    assert_eq!((rig.claim("a").await, rig.claim("b").await, rig.hats().await), ("claimed", "claimed", (0, 0)));
    eventually(async || rig.pod.repair().await.is_ok() && rig.pod.status().await.unwrap().phase == "steady").await;
    assert_eq!(rig.report().await.redis_losses, 1);
}

#[tokio::test]
async fn a_redis_that_restarts_from_a_snapshot_is_brought_up_to_date() {
    let (redis, rig) = shadowed_hats(5).await;
    for name in ["paid", "grown", "freed"] {
        assert_eq!(reserve(&rig.shop, name, 1).await, "reserved");
    }
    redis_command::<()>(&redis, &["SAVE"]);
    assert_eq!((rig.claim("paid").await, reserve(&rig.shop, "live", 1).await), ("claimed", "reserved"));
    assert_eq!(rig.shop.replace(&id("grown"), &hats(2), Ttl::default()).await.unwrap().word(), "reserved");
    assert_eq!(rig.shop.release(&id("freed")).await.unwrap().word(), "released");
    rig.pod.close(PATIENCE).await;

    redis.restart().unwrap();
    rig.pod.repair().await.unwrap();
    assert_eq!((rig.hats().await, rig.shop.release(&id("paid")).await.unwrap().word()), ((4, 3), "already_claimed"));
    assert_eq!(
        (rig.claim("grown").await, rig.claim("freed").await, rig.hats().await.0),
        ("claimed", "already_released", 2)
    );
    assert_eq!((rig.claim("live").await, rig.report().await.redis_losses), ("claimed", 1));
}

#[tokio::test]
async fn a_claim_that_only_the_shadow_made_never_becomes_real() {
    let (redis, rig) = shadowed_hats(1).await;
    assert_eq!(reserve(&rig.shop, "a", 1).await, "reserved");
    rig.pod.close(PATIENCE).await;
    let cut = setting("hat", Location::default(), 0);
    assert!(!rig.pod.inventory().shop(SHOP).change_stock(&cut).await.unwrap().is_refusal());
    assert_eq!(rig.claim("a").await, "sold_out");
    assert_eq!(rig.report().await.mismatches[0].examples[0].mysql, "claimed hat=1@default");

    redis.restart().unwrap();
    assert_eq!(rig.claim("a").await, "sold_out");
    rig.pod.repair().await.unwrap();
    // The hold stands, as it did in Redis.
    assert_eq!((rig.claim("a").await, rig.hats().await), ("sold_out", (0, 1)));
}

#[tokio::test]
async fn a_broken_shadow_and_an_empty_redis_leave_a_way_on() {
    let redis = Redis::start().unwrap();
    let rig = Rig::on(&redis, Stage::Shadow).await;
    rig.set("hat", 1).await;
    rig.sql("DROP TABLE shadow_reservations").await;
    redis.kill().unwrap();
    // The ledger has taken the change, so it is no error.
    rig.set("hat", 2).await;
    redis.restart().unwrap();
    assert_eq!(rig.shop.release(&id("unknown")).await.unwrap().word(), "not_found");

    rig.go(Stage::Redis).await;
    rig.go(Stage::Shadow).await;
    assert_eq!((reserve(&rig.shop, "a", 2).await, rig.claim("a").await), ("reserved", "claimed"));
    let report = rig.report().await;
    assert_eq!((report.comparisons, report.mismatches), (2, vec![]));
}

#[tokio::test]
async fn while_redis_decides_reserves_outlast_a_silent_mysql() {
    let mysql = Mysql::start().unwrap();
    let counters = Arc::new(holdup_rollout::Redis::from_url(&Redis::shared().unwrap().url()).unwrap());
    let pod = Pod::new("own", Config::from_url(&mysql.url()).unwrap(), Some(counters)).unwrap();
    let shop = pod.shop(SHOP);
    pod.migrate().await.unwrap();
    assert!(!shop.change_stock(&setting("hat", Location::default(), 2)).await.unwrap().is_refusal());
    assert!(matches!(pod.set_stage(Stage::Shadow, false).await.unwrap(), Step::Done { .. }));

    mysql.pause().unwrap();
    tokio::time::sleep(SEEN_WITHIN).await;
    assert_eq!([reserve(&shop, "a", 2).await, reserve(&shop, "b", 1).await], ["reserved", "sold_out"]);
    mysql.resume().unwrap();
    assert_eq!(shop.claim(&id("a")).await.unwrap().word(), "claimed");
}
