//! Pending changes, which every reader counts, and the cuts that must wait for them.

use std::pin::pin;

use futures_util::future::{Either, join_all, select};
use holdup_core::mysql_async::IsolationLevel::{ReadCommitted, RepeatableRead, Serializable};
use holdup_core::mysql_async::Row;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::*;
use holdup_throwaway_servers::{Flavor, Mysql};

use crate::rig::*;

const PENDING: &str = "SELECT COUNT(*) FROM inventory_pending";

/// Of 20 hats, `live` holds 3. Each kind of pending change has left 14 on hand, and none is settled.
async fn unsettled() -> Rig {
    let rig = Rig::new().await;
    rig.set("hat", 20).await;
    for (name, lines) in [("live", "hat=3"), ("a", "hat=2"), ("b", "hat=1"), ("c", "hat=1"), ("part", "hat=5")] {
        rig.reserve(name, lines).await;
    }
    rig.order("a").await;
    join_all(["b", "c"].map(|name| rig.claim(name))).await;
    let _ = rig.shop.claim_part(&id("part"), cart("hat=3").quantities()).await.unwrap();
    rig.restock("refund", "hat", 1).await;
    assert_eq!(rig.number("SELECT settled_on_hand FROM inventory_ledger").await, 20);
    rig
}

#[tokio::test]
async fn nobody_can_tell_when_settlement_ran() {
    let rig = unsettled().await;
    let observe = async || {
        let counts = vec![StockCount { basis: Basis::Available, ..count("hat", 5, Some(14)) }];
        let (import, dry_run) =
            (Import::new("i".parse().unwrap(), counts).unwrap(), ImportOptions { dry_run: true, ..Default::default() });
        let preview = rig.shop.import_with(&import, dry_run, |_| {}).await.unwrap().changes;
        let view = rig.sql::<(i64, i64, i64)>("SELECT on_hand, held, available FROM stock_levels").await;
        let history = rig.shop.movements(&item("hat"), &Location::default(), None, 9).await.unwrap();
        let page = rig.shop.movements(&item("hat"), &Location::default(), Some(4), 2).await.unwrap();
        assert_eq!(page, history[3..5]);
        (rig.counts("hat").await, view, (preview[0].from, preview[0].to), history, rig.shop.audit().await.unwrap())
    };
    // While its ledger row is held, not even a read of the history can settle it.
    let mut holder = holding(&rig, "SELECT * FROM inventory_ledger FOR UPDATE").await;
    let before = observe().await;
    assert_eq!((&*before.0, &before.1[..], before.2), ("14/3/11", &[(14, 3, 11)][..], (Some(14), 8)));
    let history: Vec<_> = before.3.iter().map(|movement| (movement.number, movement.delta, movement.on_hand)).collect();
    assert_eq!(history, [(6, 1, 14), (5, -3, 13), (4, -1, 16), (3, -1, 17), (2, -2, 18), (1, 20, 20)]);
    assert_eq!((rig.sweep().await.settled, before.4.is_consistent()), (0, true));

    holder.query_drop("ROLLBACK").await.unwrap();
    assert_eq!((rig.sweep().await.settled, rig.number(PENDING).await), (5, 0));
    assert_eq!(observe().await, before);
}

#[tokio::test]
async fn a_number_in_the_history_stays_when_an_older_order_commits() {
    let rig = unsettled().await;
    let mut older = holding(&rig, "CALL claim_reservation(1, 'live')").await;
    rig.restock("newer", "hat", 1).await;
    let history = async || rig.shop.movements(&item("hat"), &Location::default(), None, 9).await.unwrap();
    let before = history().await;
    older.query_drop("COMMIT").await.unwrap();
    assert_eq!(history().await[1..], before);
}

#[tokio::test]
async fn each_writer_counts_what_is_pending() {
    for writer in ["set", "set in a transaction", "import", "reserve", "late claim", "repair"] {
        let rig = unsettled().await;
        let expect = |count| StockChange { expect: Some(count), ..change("hat", Amount::Set(9)) };
        let counts = match writer {
            "set" => {
                assert_eq!(rig.shop.change_stock(&expect(20)).await, Ok(StockOutcome::Stale { on_hand: 14 }));
                assert!(!rig.shop.change_stock(&expect(14)).await.unwrap().is_refusal());
                "9/3/6"
            }
            "set in a transaction" => {
                let mut connection = rig.connection().await;
                let mut transaction = begin(&mut connection, RepeatableRead).await;
                transaction.query_drop(PENDING).await.unwrap();
                rig.restock("after the snapshot", "hat", 1).await;
                let _ = rig.shop.claim_in(&mut transaction, &id("live")).await.unwrap();
                assert!(!rig.shop.change_stock_in(&mut transaction, &expect(12)).await.unwrap().is_refusal());
                transaction.commit().await.unwrap();
                "9/0/9"
            }
            "import" => {
                let counts = vec![StockCount { basis: Basis::Available, ..count("hat", 5, Some(14)) }];
                let _ = rig.shop.import(&Import::new(ChangeId::random(), counts).unwrap(), |_| {}).await.unwrap();
                "8/3/5"
            }
            "reserve" => {
                assert_eq!(
                    [rig.reserve("more", "hat=12").await, rig.reserve("all", "hat=11").await],
                    ["sold_out", "reserved"]
                );
                "14/14/0"
            }
            "late claim" => {
                rig.lapse("late", &cart("hat=11")).await;
                rig.sweep().await;
                rig.set("hat", 12).await;
                rig.restock("again", "hat", 2).await;
                assert_eq!(rig.claim("late").await, "claimed");
                "3/3/0"
            }
            _ => {
                rig.sql::<Row>("UPDATE inventory_ledger SET allotted = 99; DELETE FROM inventory_guards").await;
                assert_eq!(rig.order("live").await, "inconsistent");
                assert_eq!(rig.shop.repair().await.unwrap().repaired.len(), 2);
                assert_eq!(rig.order("live").await, "ok");
                "11/0/11"
            }
        };
        assert_eq!(rig.counts("hat").await, counts, "{writer}");
        rig.assert_consistent().await;
    }
}

#[tokio::test]
async fn the_backlog_is_bounded_with_no_sweeper() {
    let rig = Rig::new().await;
    rig.set("hat", 100_000).await;
    for round in 0..40 {
        let names: Vec<_> = (0..200).map(|n| format!("{round}-{n}")).collect();
        join_all(names.iter().map(|name| rig.reserve(name, "hat=1"))).await;
        join_all(names.iter().map(|name| rig.claim(name))).await;
    }
    let backlog = rig.number("SELECT COALESCE(SUM(movements), 0) FROM inventory_pending").await;
    assert!(backlog <= 2 * limits::POOL_UNITS as i64 + 200, "{backlog} claims are pending");
    assert_eq!(rig.counts("hat").await, "92000/0/92000");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_cut_below_the_holds_waits_for_open_orders_and_lets_other_buyers_pass() {
    for (end, by_import, left) in [("COMMIT", false, "0/2/0"), ("ROLLBACK", true, "0/4/0")] {
        let rig = Rig::new().await;
        rig.set("hat", 10).await;
        for name in ["open", "by sql", "by rust", "first", "second"] {
            rig.reserve(name, "hat=2").await;
        }
        let mut open = holding(&rig, "CALL claim_reservation(1, 'open')").await;
        let cut = async {
            if by_import {
                let import = Import::new(ChangeId::random(), vec![count("hat", 2, None)]).unwrap();
                assert!(!rig.shop.import(&import, |_| {}).await.unwrap().is_refusal());
            } else {
                rig.set("hat", 2).await;
            }
        };
        let others = async {
            until(async || rig.inventory.stats().retries > 0).await;
            assert_eq!([&*rig.order("by sql").await, rig.claim("by rust").await], ["ok", "claimed"]);
        };
        let (cut, others) = (pin!(cut), pin!(others));
        let Either::Right(((), cut)) = select(cut, others).await else { panic!("the cut passed an open order") };
        open.query_drop(end).await.unwrap();
        cut.await;
        assert_eq!([rig.order("first").await, rig.order("second").await], ["ok", "sold_out"]);
        assert_eq!(rig.counts("hat").await, left);
        rig.assert_consistent().await;
    }
}

#[tokio::test]
async fn claims_pass_the_ledger_row_again_once_cut_stock_is_covered() {
    let rig = Rig::new().await;
    rig.set("hat", 4).await;
    for name in ["a", "b"] {
        rig.reserve(name, "hat=2").await;
    }
    rig.set("hat", 3).await;
    assert_eq!(rig.number("SELECT is_cut FROM inventory_guards").await, 1);
    rig.release("b").await;
    let _holder = holding(&rig, "SELECT * FROM inventory_ledger FOR UPDATE").await;
    let mut connection = rig.connection().await;
    let mut transaction = begin(&mut connection, ReadCommitted).await;
    assert_eq!(rig.shop.claim_in(&mut transaction, &id("a")).await.unwrap().word(), "claimed");
}

#[tokio::test]
async fn a_sweep_waits_for_overlapping_orders_to_let_claims_pass_again() {
    let rig = Rig::new().await;
    rig.set("hat", 4).await;
    rig.reserve("a", "hat=4").await;
    rig.set("hat", 3).await;
    let mut order = holding(&rig, "SELECT * FROM inventory_guards LOCK IN SHARE MODE").await;
    rig.set("hat", 100).await;
    assert_eq!(rig.number("SELECT is_cut FROM inventory_guards").await, 1);
    let commit = async {
        let waiting = "SELECT COUNT(*) FROM information_schema.processlist \
                       WHERE db = DATABASE() AND id <> CONNECTION_ID() AND info LIKE '%inventory_guards%FOR UPDATE'";
        until(async || rig.number(waiting).await > 0).await;
        order.query_drop("COMMIT").await.unwrap();
    };
    tokio::join!(rig.sweep(), commit);
    assert_eq!(rig.number("SELECT is_cut FROM inventory_guards").await, 0);
}

#[tokio::test]
async fn a_missing_line_never_makes_a_count_wrong() {
    let rig = unsettled().await;
    rig.sql::<Row>("DELETE FROM reserved_quantities").await;
    assert!(matches!(rig.shop.claim(&id("live")).await, Err(Error::Inconsistent(_))));
    assert_eq!(rig.state("live").await, Some(State::Held));
    // The procedure does not need the line, since the ledger row still allots the hold its units.
    assert_eq!([rig.order("live").await, rig.counts("hat").await], ["ok", "11/0/11"]);
    rig.assert_consistent().await;
    assert_eq!((rig.sweep().await.settled, &*rig.counts("hat").await), (6, "11/0/11"));
    rig.assert_consistent().await;
}

/// `sold` was claimed by the procedure, which on MySQL left its line. That line has lapsed, and is older than `lapsed`'s.
async fn with_a_claimed_line_that_has_lapsed() -> Rig {
    let rig = Rig::new().await;
    rig.set("hat", 4).await;
    rig.lapse("late", &cart("hat=1")).await;
    rig.sweep().await;
    rig.lapse("sold", &cart("hat=3")).await;
    rig.lapse("lapsed", &cart("hat=1")).await;
    assert_eq!(rig.order("sold").await, "ok");
    let left = rig.number("SELECT COUNT(*) FROM reserved_quantities WHERE reservation_id = 'sold'").await;
    assert_eq!(left == 1, Mysql::shared().unwrap().flavor() == Flavor::Mysql);
    rig
}

#[tokio::test]
async fn the_line_of_a_pending_claim_is_neither_held_nor_free_once_it_lapses() {
    for reader in ["reserve", "late claim", "late claim in a transaction", "sweep"] {
        let rig = with_a_claimed_line_that_has_lapsed().await;
        let counts = match reader {
            "reserve" => {
                assert_eq!(
                    [rig.reserve("a", "hat=2").await, rig.reserve("a", "hat=1").await],
                    ["sold_out", "reserved"]
                );
                "1/1/0"
            }
            "late claim" => {
                assert_eq!(rig.claim("late").await, "claimed");
                "0/0/0"
            }
            "late claim in a transaction" => {
                let mut connection = rig.connection().await;
                let mut transaction = begin(&mut connection, RepeatableRead).await;
                assert_eq!(rig.shop.claim_in(&mut transaction, &id("late")).await.unwrap().word(), "claimed");
                transaction.commit().await.unwrap();
                "0/0/0"
            }
            _ => {
                let swept = rig.sweep().await;
                assert_eq!((swept.expired, swept.settled), (1, 1));
                assert_eq!(rig.number("SELECT COUNT(*) FROM reserved_quantities").await, 0);
                "1/0/1"
            }
        };
        assert_eq!(rig.counts("hat").await, counts, "{reader}");
        rig.assert_consistent().await;
    }
}

#[tokio::test]
async fn an_old_snapshot_does_not_take_newly_claimed_lines_for_lapsed_stock() {
    let rig = Rig::new().await;
    rig.set("hat", 4).await;
    rig.lapse("late", &cart("hat=1")).await;
    rig.sweep().await;
    for name in ["a", "b", "c", "lapsed"] {
        rig.lapse(name, &cart("hat=1")).await;
    }
    let mut connection = rig.connection().await;
    let mut transaction = begin(&mut connection, RepeatableRead).await;
    transaction.query_drop(PENDING).await.unwrap();
    assert_eq!([rig.order("a").await, rig.order("b").await, rig.order("c").await], ["ok"; 3]);
    assert_eq!(rig.shop.claim_in(&mut transaction, &id("late")).await.unwrap().word(), "claimed");
    transaction.commit().await.unwrap();
    assert_eq!(rig.counts("hat").await, "0/0/0");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn settlement_does_not_wait_for_a_locking_reader_of_the_stock_before_it() {
    let rig = Rig::new().await;
    for name in ["cap", "hat"] {
        rig.set(name, 4).await;
        rig.reserve(name, &format!("{name}=1")).await;
    }
    assert_eq!(rig.order("hat").await, "ok");
    let read = "SELECT held FROM stock_levels WHERE shop_id = 1 AND item = 'cap' AND location = 'default'";
    let mut connection = rig.connection().await;
    let mut reader = begin(&mut connection, Serializable).await;
    assert_eq!(reader.query_first(read).await.unwrap(), Some(1));
    assert_eq!(rig.sweep().await.settled, 1);
}
