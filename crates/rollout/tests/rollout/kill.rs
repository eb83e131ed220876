use std::time::Duration;

use holdup_core::Location;
use holdup_rollout::{Stage, Step};

use crate::rig::{PATIENCE, Rig, SHOP, eventually, id, reserve, setting};

#[tokio::test]
async fn it_frees_buyers_who_wait_for_locked_tables() {
    let rig = Rig::at(Stage::Mysql).await;
    rig.set("hat", 5).await;
    assert_eq!([reserve(&rig.shop, "a", 2).await, reserve(&rig.shop, "b", 1).await], ["reserved"; 2]);
    rig.pod.close(PATIENCE).await;

    let locked = rig.lock_reservation_tables("").await;
    let operator = rig.process().0;
    let (waiting, claiming, step) = tokio::join!(reserve(&rig.shop, "c", 2), rig.claim("a"), async {
        tokio::time::sleep(Duration::from_millis(100)).await;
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
async fn a_process_that_has_not_seen_it_yet_finds_the_holds_that_redis_makes() {
    let rig = Rig::at(Stage::Mysql).await;
    rig.set("hat", 1).await;
    rig.pod.close(PATIENCE).await;
    let (reader, claimer) = (rig.process().0, rig.process().0);
    assert_eq!(tokio::try_join!(reader.check(), claimer.check()).unwrap(), (Stage::Mysql, Stage::Mysql));
    let (_, answers) = tokio::join!(rig.pod.kill(), async {
        eventually(async || rig.pod.check().await.unwrap() == Stage::Shadow).await;
        assert_eq!(reserve(&rig.shop, "a", 1).await, "reserved");
        let is_found = reader.shop(SHOP).reservation(&id("a")).await.unwrap().is_some();
        (is_found, claimer.shop(SHOP).claim(&id("a")).await.unwrap().word())
    });
    assert_eq!(answers, (true, "claimed"));
}

#[tokio::test]
async fn no_locked_table_leaves_a_ledger_row_held() {
    for table in ["reservation_units", "reserved_quantities", "reservations"] {
        let rig = Rig::at(Stage::Mysql).await;
        rig.set("hat", 9).await;
        for name in ["a", "b", "c"] {
            assert_eq!(reserve(&rig.shop, name, 1).await, "reserved");
        }
        rig.pod.close(PATIENCE).await;

        // The lock outlasts every call, so one that waited for it would time out.
        let _locked = rig.sql(&format!("LOCK TABLES {table} WRITE")).await;
        let (operator, freed) = (rig.process().0, id("b"));
        let (claimed, released, _) = tokio::join!(rig.claim("a"), rig.shop.release(&freed), async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            operator.kill().await.unwrap()
        });
        assert_eq!((claimed, released.unwrap().word()), ("claimed", "released"), "{table}");

        // The cut has unit rows to delete, and must wait.
        let cut = setting("hat", Location::default(), 1);
        let claim = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            rig.claim("c").await
        };
        tokio::select! {
            cut = rig.shop.change_stock(&cut) => panic!("{table}: {cut:?}"),
            claimed = claim => assert_eq!(claimed, "claimed", "{table}"),
        }
    }
}

#[tokio::test]
async fn a_claim_that_the_mirror_missed_cannot_be_released() {
    let rig = Rig::at(Stage::Mysql).await;
    rig.set("hat", 2).await;
    assert_eq!([reserve(&rig.shop, "a", 1).await, reserve(&rig.shop, "b", 1).await], ["reserved"; 2]);
    assert_eq!(rig.shop.release(&id("b")).await.unwrap().word(), "released");
    rig.pod.close(PATIENCE).await;
    let (process, link) = rig.process();
    link.fail_after(0);
    assert_eq!(reserve(&process.shop(SHOP), "b", 1).await, "reserved");
    for name in ["a", "b"] {
        assert_eq!(process.shop(SHOP).claim(&id(name)).await.unwrap().word(), "claimed");
    }

    let _locked = rig.lock_reservation_tables("").await;
    let _ = rig.pod.kill().await.unwrap();
    assert_eq!(rig.hats().await, (0, 0));
    for name in ["a", "b"] {
        let released = rig.shop.release(&id(name)).await.unwrap().word();
        assert_eq!((released, rig.claim(name).await), ("already_claimed", "claimed"));
    }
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
