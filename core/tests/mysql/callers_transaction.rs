use futures_util::future::join_all;
use holdup_core::mysql_async::IsolationLevel::{ReadCommitted, RepeatableRead, Serializable};
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::mysql_async::{Row, Transaction};
use holdup_core::*;
use holdup_throwaway_servers::Mysql;

use crate::rig::*;

async fn fix_snapshot(transaction: &mut Transaction<'_>) {
    transaction.query_drop("SELECT * FROM inventory_ledger").await.unwrap();
}

#[tokio::test]
async fn the_order_and_the_deduction_commit_or_roll_back_together() {
    let rig = Rig::new().await;
    rig.sql::<Row>("CREATE TABLE orders (id VARCHAR(40) PRIMARY KEY)").await;
    let mut connection = rig.connection().await;
    for (round, level) in (0..).zip([ReadCommitted, RepeatableRead, Serializable]) {
        let name = format!("order-{round}");
        rig.set("hat", 5).await;
        rig.reserve(&name, "hat=2").await;
        for commits in [false, true] {
            let mut transaction = begin(&mut connection, level).await;
            transaction.exec_drop("INSERT INTO orders VALUES (?)", (&name,)).await.unwrap();
            assert_eq!(rig.shop.claim_in(&mut transaction, &id(&name)).await.unwrap().word(), "claimed");
            if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
            assert_eq!(rig.number("SELECT COUNT(*) FROM orders").await, round + i64::from(commits));
            assert_eq!(rig.counts("hat").await, if commits { "3/0/3" } else { "5/2/3" });
        }
    }
    rig.assert_consistent().await;
}

#[tokio::test]
async fn an_old_snapshot_misleads_nothing() {
    let rig = Rig::new().await;
    let mut connection = rig.connection().await;
    let mut transaction = begin(&mut connection, RepeatableRead).await;
    fix_snapshot(&mut transaction).await;

    let restock = change("cap", Amount::Add(4));
    let _ = rig.shop.change_stock(&restock).await.unwrap();
    rig.set("hat", 9).await;
    rig.set("sock", 2).await;
    rig.reserve("live", "hat=2").await;
    rig.lapse("late", &cart("sock=2")).await;
    rig.lapse("rival", &cart("sock=2")).await;

    let shop = &rig.shop;
    let part = cart("hat=1");
    assert_eq!(shop.claim_part_in(&mut transaction, &id("live"), part.quantities()).await.unwrap().word(), "claimed");
    assert_eq!(shop.claim_in(&mut transaction, &id("late")).await.unwrap().word(), "claimed");
    assert_eq!(shop.claim_in(&mut transaction, &id("rival")).await.unwrap().word(), "sold_out");
    assert_eq!(shop.change_stock_in(&mut transaction, &restock).await, Ok(StockOutcome::Changed { on_hand: 4 }));
    let cut = StockChange { expect: Some(8), ..change("hat", Amount::Set(1)) };
    assert_eq!(shop.change_stock_in(&mut transaction, &cut).await, Ok(StockOutcome::Changed { on_hand: 1 }));
    transaction.commit().await.unwrap();

    assert_eq!(
        [rig.counts("cap").await, rig.counts("hat").await, rig.counts("sock").await],
        ["4/0/4", "1/0/1", "0/0/0"]
    );
    rig.assert_consistent().await;
}

/// `moved` holds 2 hats in the west, where none is left. The east has 4, of which 3 are free and all are unit rows.
async fn after_a_transfer() -> Rig {
    let rig = Rig::new().await;
    rig.set("hat@west", 4).await;
    rig.reserve("moved", "hat=2").await;
    rig.set("hat@east", 5).await;
    rig.set("hat@west", 0).await;
    rig.reserve("other", "hat=1").await;
    rig.set("hat@east", 4).await;
    assert_eq!(rig.number("SELECT COUNT(*) FROM reservation_units").await, 3);
    rig
}

#[tokio::test]
async fn a_live_hold_follows_moved_stock_and_is_sold_out_only_without_any() {
    for level in [ReadCommitted, RepeatableRead, Serializable] {
        for (east, outcome, counts) in [(4, "claimed", "2/1/1 0/0/0"), (2, "sold_out", "2/1/1 0/2/0")] {
            let rig = after_a_transfer().await;
            rig.set("hat@east", east).await;
            let mut connection = rig.connection().await;
            let mut transaction = begin(&mut connection, level).await;
            assert_eq!(rig.shop.claim_in(&mut transaction, &id("moved")).await.unwrap().word(), outcome);
            transaction.commit().await.unwrap();
            assert_eq!(rig.counts("hat").await, counts);
            rig.assert_consistent().await;
        }
    }
}

/// `holding` runs `changes` while the claim waits for one of its rows, and commits.
async fn claim_after_a_wait(rig: &Rig, mut holding: Transaction<'_>, changes: &[StockChange]) -> &'static str {
    let (mut payer, moved) = (rig.connection().await, id("moved"));
    let waiting = format!(
        "SELECT COUNT(*) FROM information_schema.processlist WHERE id = {} AND time >= 1 AND command = 'Query'",
        payer.id()
    );
    let mut transaction = begin(&mut payer, ReadCommitted).await;
    let meanwhile = async {
        until(async || rig.number(&waiting).await > 0).await;
        for change in changes {
            assert!(!rig.shop.change_stock_in(&mut holding, change).await.unwrap().is_refusal());
        }
        holding.commit().await.unwrap();
    };
    let (outcome, ()) = tokio::join!(rig.shop.claim_in(&mut transaction, &moved), meanwhile);
    transaction.commit().await.unwrap();
    rig.assert_consistent().await;
    outcome.unwrap().word()
}

#[tokio::test]
async fn moved_stock_that_is_locked_is_waited_for_in_order() {
    let rig = after_a_transfer().await;
    let mut holder = rig.connection().await;
    let mut holding = begin(&mut holder, ReadCommitted).await;
    let _ = rig.shop.change_stock_in(&mut holding, &change("hat@east", Amount::Add(1))).await.unwrap();
    // This would deadlock if the waiter held the west, which comes later.
    assert_eq!(claim_after_a_wait(&rig, holding, &[change("hat@west", Amount::Add(0))]).await, "claimed");
    assert_eq!(rig.counts("hat").await, "3/1/2 0/0/0");
}

#[tokio::test]
async fn moved_stock_whose_unit_rows_are_locked_is_not_sold_out() {
    let rig = after_a_transfer().await;
    let mut holder = rig.connection().await;
    let mut holding = begin(&mut holder, ReadCommitted).await;
    holding.query_drop("SELECT * FROM reservation_units FOR UPDATE").await.unwrap();
    assert_eq!(claim_after_a_wait(&rig, holding, &[]).await, "claimed");
}

#[tokio::test]
async fn stock_that_moves_to_a_new_location_during_the_wait_is_found() {
    let rig = after_a_transfer().await;
    let mut holder = rig.connection().await;
    let mut holding = begin(&mut holder, ReadCommitted).await;
    let _ = rig.shop.change_stock_in(&mut holding, &change("hat@east", Amount::Add(-3))).await.unwrap();
    assert_eq!(claim_after_a_wait(&rig, holding, &[change("hat@central", Amount::Add(3))]).await, "claimed");
    assert_eq!(rig.counts("hat").await, "1/0/1 1/1/0 0/0/0");
}

#[tokio::test]
async fn a_lock_wait_that_takes_the_transaction_with_it_is_not_passed_off_as_busy() {
    let server = Mysql::builder().arg("--innodb-rollback-on-timeout").start().unwrap();
    let strict = Rig::on(server.database().clone()).await;
    for (rig, error) in [(Rig::new().await, Error::Busy), (strict, Error::TransactionRolledBack)] {
        rig.set("hat", 5).await;
        rig.reserve("a", "hat=2").await;
        let (mut holder, mut payer) = (rig.connection().await, rig.connection().await);
        holder.query_drop("START TRANSACTION; SELECT * FROM inventory_guards FOR UPDATE").await.unwrap();
        payer.query_drop("SET innodb_lock_wait_timeout = 1").await.unwrap();
        let mut transaction = begin(&mut payer, ReadCommitted).await;
        assert_eq!(rig.shop.claim_in(&mut transaction, &id("a")).await, Err(error));
    }
}

#[tokio::test]
async fn a_refusal_writes_nothing() {
    let rig = Rig::new().await;
    rig.set("hat", 2).await;
    rig.lapse("late", &cart("hat=2")).await;
    let used = change("hat", Amount::Set(1));
    let _ = rig.shop.change_stock(&used).await.unwrap();
    let checksums = async || {
        let tables = "inventory_ledger, reservations, reserved_quantities, reservation_units, reservation_endings, \
                      inventory_movements, inventory_changes, inventory_pending, inventory_guards";
        rig.sql::<(String, u64)>(&format!("CHECKSUM TABLE {tables}")).await
    };
    let before = checksums().await;

    let mut connection = rig.connection().await;
    let mut transaction = begin(&mut connection, RepeatableRead).await;
    assert_eq!(rig.shop.claim_in(&mut transaction, &id("late")).await.unwrap().word(), "sold_out");
    assert_eq!(rig.shop.claim_in(&mut transaction, &id("none")).await.unwrap().word(), "not_found");
    let stale = StockChange { expect: Some(7), ..change("hat", Amount::Set(9)) };
    assert_eq!(rig.shop.change_stock_in(&mut transaction, &stale).await.unwrap().word(), "stale");
    let reused = StockChange { id: used.id, ..change("cap", Amount::Set(9)) };
    assert_eq!(rig.shop.change_stock_in(&mut transaction, &reused).await.unwrap().word(), "conflict");
    transaction.commit().await.unwrap();
    assert_eq!(checksums().await, before);
}

#[tokio::test]
async fn an_error_halfway_leaves_nothing_for_the_caller_to_commit() {
    let rig = Rig::new().await;
    rig.set("hat", 5).await;
    rig.reserve("a", "hat=2").await;
    rig.sql::<Row>("CREATE TRIGGER fails BEFORE INSERT ON inventory_pending FOR EACH ROW SIGNAL SQLSTATE '45000'")
        .await;
    let mut connection = rig.connection().await;
    let mut transaction = begin(&mut connection, RepeatableRead).await;
    assert!(matches!(rig.shop.claim_in(&mut transaction, &id("a")).await, Err(Error::Database { code: 1644, .. })));
    transaction.commit().await.unwrap();
    assert_eq!(rig.counts("hat").await, "5/2/3");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_deadlock_is_reported_and_the_dead_transaction_is_refused() {
    let rig = Rig::new().await;
    for name in ["hat", "cap"] {
        rig.set(name, 5).await;
        rig.reserve(name, &format!("{name}=1")).await;
    }
    let both_hold_one = tokio::sync::Barrier::new(2);
    let cross = async |first, second| {
        let mut connection = rig.connection().await;
        let mut transaction = begin(&mut connection, RepeatableRead).await;
        let _ = rig.shop.claim_in(&mut transaction, &id(first)).await.unwrap();
        both_hold_one.wait().await;
        let result = rig.shop.claim_in(&mut transaction, &id(second)).await;
        if result.is_err() {
            for _ in 0..2 {
                assert_eq!(rig.shop.claim_in(&mut transaction, &id(second)).await, Err(Error::TransactionRolledBack));
            }
        }
        transaction.commit().await.unwrap();
        result.err()
    };
    let errors = join_all([cross("hat", "cap"), cross("cap", "hat")]).await;
    assert_eq!(errors.into_iter().flatten().collect::<Vec<_>>(), [Error::TransactionRolledBack]);
    assert_eq!([rig.counts("hat").await, rig.counts("cap").await], ["4/0/4"; 2]);
    assert_eq!(rig.inventory.stats().deadlocks, 1);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn the_callers_session_settings_do_not_matter() {
    let rig = Rig::new().await;
    let name = "縗' \\ é\"";
    let mut connection = rig.connection().await;
    for (round, setting) in (1..).zip([
        "SET NAMES gbk",
        "SET NAMES latin1, sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,NO_AUTO_VALUE_ON_ZERO'",
        "SET time_zone = '+13:00', sql_safe_updates = 1, sql_mode = 'TRADITIONAL,ONLY_FULL_GROUP_BY'",
        "USE information_schema",
    ]) {
        connection.query_drop(setting).await.unwrap();
        let mut transaction = begin(&mut connection, RepeatableRead).await;
        let _ = rig.shop.change_stock_in(&mut transaction, &change(name, Amount::Add(2))).await.unwrap();
        transaction.commit().await.unwrap();
        let order = id(&format!("{name}{round}"));
        let _ = rig.shop.reserve(&order, &Cart::new([(item(name), 1)]).unwrap(), long()).await.unwrap();
        let mut transaction = begin(&mut connection, RepeatableRead).await;
        assert_eq!(rig.shop.claim_in(&mut transaction, &order).await.unwrap().word(), "claimed", "{setting}");
        transaction.commit().await.unwrap();
        assert_eq!(rig.counts(name).await, format!("{round}/0/{round}"));
    }
    rig.assert_consistent().await;
}

#[tokio::test]
async fn an_open_claim_locks_only_its_own_rows() {
    let rig = Rig::new().await;
    for name in ["cap", "hat", "sock"] {
        rig.set(name, 50).await;
        rig.reserve(name, &format!("{name}=1")).await;
    }
    let mut connection = rig.connection().await;
    let mut transaction = begin(&mut connection, RepeatableRead).await;
    let _ = rig.shop.claim_in(&mut transaction, &id("hat")).await.unwrap();

    // Neighbours in every index, and the same item from its pool.
    assert_eq!([rig.reserve("has", "hat=1").await, rig.reserve("hau", "cap=30 sock=1").await], ["reserved"; 2]);
    assert_eq!(join_all(["cap", "sock", "hau"].map(|name| rig.claim(name))).await, ["claimed"; 3]);
    rig.set("has", 1).await;
    rig.set("hau", 1).await;
    transaction.commit().await.unwrap();
    rig.assert_consistent().await;
}
