use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use holdup_core::Ttl;
use holdup_rollout::{Error, Pod, Stage, Step};

use crate::rig::{Rig, SHOP, eventually, hats, id, reserve};

fn reasons(step: Step) -> Vec<(String, bool)> {
    let Step::Refused { obstacles } = step else { panic!("{step:?}") };
    obstacles.into_iter().map(|obstacle| (obstacle.reason, obstacle.can_force)).collect()
}

#[tokio::test]
async fn force_overrides_judgements_and_no_invariant() {
    let rig = Rig::at(Stage::Redis).await;
    rig.set("hat", 5).await;
    assert_eq!(
        reasons(rig.pod.set_stage(Stage::Mysql, false).await.unwrap()),
        [("it skips the stage `shadow`".into(), true)]
    );

    let without_redis = Pod::new("test", rig.config(), None).unwrap();
    let refused = without_redis.shop(SHOP).reserve(&id("a"), &hats(1), Ttl::default()).await;
    assert_eq!(refused, Err(Error::NeedsRedis(Stage::Redis)));
    assert!(reasons(without_redis.set_stage(Stage::MysqlOnly, true).await.unwrap())[0].0.contains("--redis"));

    let locked = rig.lock_reservation_tables("").await;
    assert!(reasons(rig.pod.set_stage(Stage::Mysql, true).await.unwrap())[0].0.contains("locked"));
    drop(locked);

    rig.sql("UPDATE inventory_ledger SET allotted = 3").await;
    let refused = reasons(rig.pod.set_stage(Stage::Mysql, true).await.unwrap());
    assert_eq!(refused, [("the tables of shop 7 fail `holdup audit`".into(), false)]);
    assert!(rig.shop.repair().await.unwrap().is_consistent());
    rig.go(Stage::MysqlOnly).await;
    assert_eq!(reserve(&without_redis.shop(SHOP), "a", 1).await, "reserved");
}

#[tokio::test]
async fn claims_from_before_the_rollout_are_not_deducted_again() {
    let rig = Rig::at(Stage::MysqlOnly).await;
    rig.set("hat", 5).await;
    let before = Pod::new("test", rig.config(), None).unwrap().shop(SHOP);
    assert_eq!([reserve(&before, "sold", 1).await, reserve(&before, "held", 2).await], ["reserved"; 2]);
    assert!(!before.claim(&id("sold")).await.unwrap().is_refusal());
    rig.go(Stage::Redis).await;
    assert_eq!((reserve(&rig.shop, "sold", 1).await, rig.hats().await), ("already_claimed", (4, 2)));
    assert_eq!((rig.claim("sold").await, rig.claim("held").await, rig.hats().await), ("claimed", "claimed", (2, 0)));
}

#[tokio::test]
async fn an_idle_process_does_not_act_on_an_old_stage() {
    let rig = Rig::at(Stage::Redis).await;
    rig.set("hat", 2).await;
    let idle = rig.process().0.shop(SHOP);
    assert_eq!(reserve(&idle, "a", 1).await, "reserved");
    rig.go(Stage::MysqlOnly).await;
    assert_eq!([reserve(&rig.shop, "b", 1).await, reserve(&idle, "c", 1).await], ["reserved", "sold_out"]);
}

#[tokio::test]
async fn buyers_undo_a_step_that_crashed() {
    let rig = Rig::at(Stage::Redis).await;
    rig.set("hat", 2).await;
    assert_eq!(reserve(&rig.shop, "a", 1).await, "reserved");
    // What a step leaves if it dies after its fence, long ago.
    let moving = r#"REPLACE(REPLACE(state, 'steady', 'moving'), 'secs_since_epoch":1', 'secs_since_epoch":')"#;
    rig.sql(&format!("UPDATE inventory_rollout SET epoch = epoch + 1, state = {moving}")).await;
    assert_eq!((rig.claim("a").await, rig.pod.status().await.unwrap().phase), ("claimed", "steady"));
}

/// Buyers in three processes, and two operators who get in each other's way.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rival_steps_under_load_lose_no_hold_and_deduct_each_claim_once() {
    const STOCK: i64 = 1_000_000;
    let rig = Rig::at(Stage::Redis).await;
    rig.set("hat", STOCK).await;
    let processes = [rig.process().0, rig.process().0, rig.process().0];
    let (is_over, sold) = (Cell::new(false), Cell::new(0));
    let buyers = join_all((0..9).map(async |buyer| {
        let [here, there] = [buyer, buyer + 1].map(|process| processes[process % 3].shop(SHOP));
        for order in (0..).take_while(|_| !is_over.get()) {
            let name = format!("{buyer}-{order}");
            assert_eq!(reserve(&here, &name, 1).await, "reserved");
            tokio::time::sleep(Duration::from_millis(20)).await;
            let id = id(&name);
            let (first, second) = tokio::join!(here.claim(&id), there.claim(&id));
            assert_eq!([first.unwrap().word(), second.unwrap().word()], ["claimed"; 2], "{name}");
            sold.set(sold.get() + 1);
        }
    }));
    let operators = async {
        let rival = rig.process().0;
        let reach = async |pod: &Pod, stage| {
            eventually(async || match pod.set_stage(stage, true).await {
                Ok(step) => matches!(step, Step::Done { .. }),
                Err(error) if error.is_retryable() => false,
                Err(error) => panic!("{error}"),
            })
            .await;
        };
        for stage in [Stage::Mysql, Stage::Redis, Stage::Shadow, Stage::Mysql] {
            let before = sold.get();
            tokio::join!(reach(&rig.pod, stage), reach(&rival, stage));
            eventually(async || sold.get() > before + 30).await;
        }
        assert!(matches!(rival.kill().await.unwrap(), Step::Done { .. }));
        reach(&rig.pod, Stage::MysqlOnly).await;
        is_over.set(true);
    };
    tokio::join!(buyers, operators);
    assert_eq!(rig.hats().await, (STOCK - sold.get(), 0));
    rig.assert_consistent().await;
}
