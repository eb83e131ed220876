//! A process that is given a Redis other than the pod's.

use std::sync::Arc;

use holdup_core::Ttl;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_rollout::{Error, Pod, Stage, Step};
use holdup_throwaway_servers::Redis;

use crate::rig::{PATIENCE, Rig, SHOP, eventually, hats, id, reserve};

fn process(rig: &Rig, redis_url: &str) -> Pod {
    Pod::new("test", rig.config(), Some(Arc::new(holdup_rollout::Redis::from_url(redis_url).unwrap()))).unwrap()
}

async fn is_refused(pod: &Pod) -> bool {
    matches!(pod.check().await, Err(Error::WrongRedis { .. }))
}

#[tokio::test]
async fn it_refuses_at_every_stage_and_changes_nothing() {
    let (right, other) = (Redis::shared().unwrap(), Redis::start().unwrap());
    let rig = Rig::on(right, Stage::Mysql).await;
    rig.set("hat", 1).await;
    assert_eq!(reserve(&rig.shop, "a", 1).await, "reserved");
    for stage in [Stage::Mysql, Stage::Shadow, Stage::Redis] {
        rig.go(stage).await;
        for url in [other.url(), right.url() + "/1"] {
            let wrong = process(&rig, &url);
            eventually(async || is_refused(&wrong).await).await;
            let error = wrong.shop(SHOP).reserve(&id("b"), &hats(1), Ttl::default()).await.unwrap_err();
            assert!(
                error.to_string().contains("is not this pod's Redis, which was last seen at 127.0.0.1:"),
                "{error}"
            );
            assert_eq!(wrong.repair().await, Err(error));
            let next = if stage == Stage::Redis { Stage::Shadow } else { Stage::Redis };
            assert!(matches!(wrong.set_stage(next, true).await.unwrap(), Step::Refused { .. }));
            assert!(stage != Stage::Mysql || matches!(wrong.kill().await.unwrap(), Step::Refused { .. }));
        }
        let status = rig.pod.status().await.unwrap();
        assert_eq!((status.stage, status.phase, rig.hats().await), (stage, "steady", (1, 1)));
    }
}

#[tokio::test]
async fn another_name_for_the_pods_redis_works_and_may_refill_it() {
    let redis = Redis::start().unwrap();
    let rig = Rig::on(&redis, Stage::Shadow).await;
    rig.set("hat", 1).await;
    rig.pod.close(PATIENCE).await;
    let alias = process(&rig, &redis.url().replace("127.0.0.1", "localhost"));
    assert_eq!(reserve(&alias.shop(SHOP), "a", 1).await, "reserved");
    let record = "SELECT 1 FROM inventory_rollout_figures WHERE name LIKE '%localhost%'";
    eventually(async || rig.sql("DO 0").await.query_first::<u8, _>(record).await.unwrap().is_some()).await;
    alias.close(PATIENCE).await;
    redis.restart().unwrap();
    assert_eq!(reserve(&alias.shop(SHOP), "b", 1).await, "sold_out");
    assert_eq!(rig.claim("a").await, "claimed");
}

#[tokio::test]
async fn an_operator_can_move_the_pod_to_it_and_the_old_one_is_then_wrong() {
    let new = Redis::start().unwrap();
    for stage in [Stage::Shadow, Stage::Mysql] {
        let rig = Rig::at(stage).await;
        rig.set("hat", 1).await;
        assert_eq!(reserve(&rig.shop, "a", 1).await, "reserved");
        rig.pod.close(PATIENCE).await;
        let moved = process(&rig, &new.url());
        eventually(async || is_refused(&moved).await).await;
        assert!(matches!(process(&rig, &new.url()).use_redis().await.unwrap(), Step::Done { .. }));
        eventually(async || is_refused(&rig.pod).await).await;
        assert!(matches!(moved.kill().await.unwrap(), Step::Done { .. }));
        assert_eq!(reserve(&moved.shop(SHOP), "b", 1).await, "sold_out");
        assert_eq!(moved.shop(SHOP).claim(&id("a")).await.unwrap().word(), "claimed");
    }
}
