use holdup_rollout::{Stage, Step};

use crate::rig::{PATIENCE, Rig, SHOP, id, reserve};

#[tokio::test]
async fn it_frees_buyers_who_wait_for_locked_tables() {
    let rig = Rig::at(Stage::Mysql).await;
    rig.set("hat", 5).await;
    assert_eq!([reserve(&rig.shop, "a", 2).await, reserve(&rig.shop, "b", 1).await], ["reserved"; 2]);
    rig.pod.close(PATIENCE).await;

    let locked = rig.lock_reservation_tables("").await;
    let operator = rig.process().0;
    let (waiting, claiming, step) = tokio::join!(reserve(&rig.shop, "c", 2), rig.claim("a"), async {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        operator.kill().await.unwrap()
    });
    assert!(matches!(&step, Step::Done { stage: Stage::Shadow, notes, .. } if notes.len() == 1), "{step:?}");
    assert_eq!((waiting, claiming, reserve(&rig.shop, "d", 1).await), ("reserved", "claimed", "sold_out"));
    assert_eq!((rig.claim("b").await, rig.hats().await), ("claimed", (2, 2)));
    assert_eq!(operator.status().await.unwrap().phase, "catching_up");

    // The abandoned transactions now go on, and must not deduct again.
    drop(locked);
    rig.go(Stage::Mysql).await;
    assert_eq!((rig.claim("a").await, rig.claim("c").await, rig.hats().await), ("claimed", "claimed", (0, 0)));
    rig.assert_consistent().await;
}

#[tokio::test]
async fn holds_that_the_mirror_missed_become_late_claims_and_are_counted() {
    let rig = Rig::at(Stage::Mysql).await;
    rig.set("hat", 6).await;
    rig.pod.close(PATIENCE).await;
    let (process, link) = rig.process();
    link.fail_after(0);
    for (name, quantity) in [("small", 1), ("large", 3), ("sold", 1)] {
        assert_eq!(reserve(&process.shop(SHOP), name, quantity).await, "reserved");
    }
    assert!(!process.shop(SHOP).claim(&id("sold")).await.unwrap().is_refusal());

    let locked = rig.lock_reservation_tables("").await;
    let _ = rig.pod.kill().await.unwrap();
    assert_eq!(reserve(&rig.shop, "rival", 4).await, "reserved");
    // It cannot be called unknown while the tables cannot be asked.
    assert!(rig.shop.claim(&id("small")).await.unwrap_err().is_retryable());
    assert_eq!(rig.claim("sold").await, "claimed");
    drop(locked);

    assert_eq!([rig.claim("small").await, rig.claim("large").await], ["claimed", "sold_out"]);
    rig.pod.repair().await.unwrap();
    assert_eq!((rig.claim("rival").await, rig.hats().await), ("claimed", (0, 0)));
    assert_eq!((rig.report().await.late_claims, rig.pod.status().await.unwrap().phase), (2, "steady"));
    rig.assert_consistent().await;
}

#[tokio::test]
async fn it_is_refused_without_a_mirror_and_harmless_twice() {
    let rig = Rig::at(Stage::MysqlOnly).await;
    assert!(matches!(rig.pod.kill().await.unwrap(), Step::Refused { .. }));
    rig.go(Stage::Mysql).await;
    for from in [Stage::Mysql, Stage::Shadow] {
        let step = rig.pod.kill().await.unwrap();
        assert!(matches!(step, Step::Done { from: found, stage: Stage::Shadow, .. } if found == from), "{step:?}");
    }
}
