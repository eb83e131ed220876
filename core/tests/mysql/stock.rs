use futures_util::future::join_all;
use holdup_core::mysql_async::Row;
use holdup_core::*;

use crate::rig::*;

pub(crate) fn import(counts: impl IntoIterator<Item = StockCount>) -> Import {
    Import::new(ChangeId::random(), counts.into_iter().collect()).unwrap()
}

#[tokio::test]
async fn a_change_applies_once_for_its_id() {
    let rig = Rig::new().await;
    let add = change("hat", Amount::Add(4));
    let outcomes = join_all((0..6).map(|_| rig.shop.change_stock(&add))).await;
    assert!(outcomes.iter().all(|outcome| *outcome == Ok(StockOutcome::Changed { on_hand: 4 })), "{outcomes:?}");
    for other in [change("hat", Amount::Add(5)), change("cap", Amount::Add(4))] {
        let reused = StockChange { id: add.id.clone(), ..other };
        assert_eq!(rig.shop.change_stock(&reused).await.unwrap(), StockOutcome::Conflict);
    }
    assert_eq!([rig.counts("hat").await, rig.counts("cap").await], ["4/0/4", ""]);
    assert_eq!(rig.inventory.stats().deadlocks, 0);
}

#[tokio::test]
async fn a_stale_count_does_not_erase_a_sale() {
    let rig = Rig::new().await;
    let expecting = |expected, count| StockChange { expect: Some(expected), ..change("hat", Amount::Set(count)) };
    assert_eq!(rig.shop.change_stock(&expecting(3, 10)).await.unwrap(), StockOutcome::Stale { on_hand: 0 });
    assert_eq!(rig.counts("hat").await, "");
    let first = expecting(0, 10);
    assert_eq!(rig.shop.change_stock(&first).await.unwrap(), StockOutcome::Changed { on_hand: 10 });
    rig.reserve("a", "hat=5").await;
    rig.claim("a").await;
    assert_eq!(rig.shop.change_stock(&expecting(10, 12)).await.unwrap(), StockOutcome::Stale { on_hand: 5 });
    assert_eq!(rig.shop.change_stock(&first).await.unwrap(), StockOutcome::Changed { on_hand: 10 });
    assert_eq!(rig.counts("hat").await, "5/0/5");
}

#[tokio::test]
async fn counts_past_the_limit_are_refused() {
    let rig = Rig::new().await;
    let fill = change("hat", Amount::Add(limits::ON_HAND));
    for _ in 0..2 {
        assert!(!rig.shop.change_stock(&fill).await.unwrap().is_refusal());
    }
    for amount in [Amount::Add(1), Amount::Add(i64::MAX), Amount::Set(i64::MIN)] {
        assert!(matches!(rig.shop.change_stock(&change("hat", amount)).await, Err(Error::Invalid(_))));
    }
    rig.set("hat", -limits::ON_HAND).await;
    assert!(Import::new(ChangeId::random(), vec![count("hat", i64::MAX, None)]).is_err());
    assert!(Import::new(ChangeId::random(), vec![count("hat", 1, None), count("hat", 1, None)]).is_err());
    rig.assert_consistent().await;
}

#[tokio::test]
async fn the_history_has_every_change_with_its_cause() {
    let rig = Rig::new().await;
    rig.set("hat", 10).await;
    rig.reserve("order", "hat=3").await;
    rig.claim("order").await;
    let _ = rig.shop.change_stock(&change("hat", Amount::Add(-1))).await.unwrap();
    let _ = rig.shop.import(&import([count("hat", 20, None)]), |_| {}).await.unwrap();

    let page = async |before| rig.shop.movements(&item("hat"), &Location::default(), before, 3).await.unwrap();
    let mut history = page(None).await;
    history.extend(page(Some(history[2].number)).await);
    let found: Vec<_> = history.iter().map(|step| (step.cause, step.delta, step.on_hand)).collect();
    assert_eq!(found, [(Cause::Import, 14, 20), (Cause::Add, -1, 6), (Cause::Claim, -3, 7), (Cause::Set, 10, 10)]);
    assert_eq!(history[2].reference, "order");
    assert!(history.is_sorted_by(|newer, older| newer.at > older.at));
}

#[tokio::test]
async fn an_import_is_all_or_nothing() {
    let rig = Rig::new().await;
    rig.set("hat", 10).await;
    rig.set("zip", 1).await;
    rig.reserve("a", "hat=2").await;
    let filler = || (0..4_000).map(|n| count(&format!("item-{n}"), n, Some(7)));

    let stale = import([count("zip", 5, Some(2)), count("hat", 3, Some(10))].into_iter().chain(filler()));
    let refusal = rig.shop.import(&stale, |_| {}).await.unwrap();
    let row = StaleCount { index: 0, item: item("zip"), location: Location::default(), expected: 2, on_hand: 1 };
    assert_eq!(refusal, ImportOutcome::Stale { stale: vec![row] });
    assert_eq!(rig.shop.preview_import(&stale, |_| {}).await.unwrap(), refusal);

    let good = import([count("zip", 1, Some(1)), count("hat", 3, Some(10))].into_iter().chain(filler()));
    let imported = ImportOutcome::Imported { created: 4_000, changed: 1, unchanged: 1 };
    assert_eq!(rig.shop.preview_import(&good, |_| {}).await.unwrap(), imported);
    assert_eq!(rig.shop.stock_page(None, 100).await.unwrap().len(), 2);
    assert_eq!(rig.counts("hat").await, "10/2/8");

    let mut reports = Vec::new();
    let (first, twin) = tokio::join!(rig.shop.import(&good, |step| reports.push(step)), rig.shop.import(&good, |_| {}));
    assert_eq!([first.unwrap(), twin.unwrap()], [imported.clone(), imported.clone()]);
    assert!(reports.iter().all(|step| step.total == 4_002 && step.done <= step.total));
    rig.claim("a").await;
    assert_eq!(rig.shop.import(&good, |_| {}).await.unwrap(), imported);
    assert_eq!([rig.counts("hat").await, rig.counts("item-0").await], ["1/0/1", "0/0/0"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_dry_run_lists_each_change_and_stale_rows_can_be_skipped() {
    let rig = Rig::new().await;
    let moved = || (0..100).rev().map(|n| format!("moved-{n}"));
    let _ = rig.shop.import(&import(moved().map(|name| count(&name, 1_000, None))), |_| {}).await.unwrap();
    rig.set("hat", 10).await;
    rig.set("cap", 2).await;
    let mut counts = vec![count("zip@annex", 4, None), count("hat", 3, Some(10)), count("cap", 2, Some(2))];
    counts.extend(moved().map(|name| count(&name, 5, Some(7))));
    let id = ChangeId::random();
    let run = async |counts: &[StockCount], dry_run, skip_stale| {
        let options = ImportOptions { dry_run, skip_stale, ..ImportOptions::default() };
        rig.shop.import_with(&Import::new(id.clone(), counts.to_vec()).unwrap(), options, |_| {}).await.unwrap()
    };

    let ImportOutcome::Stale { stale } = run(&counts, false, false).await.outcome else { panic!("it was applied") };
    let plan = run(&counts, true, true).await;
    let changes: Vec<_> = plan.changes.iter().map(|row| (row.index, row.item.as_str(), row.from, row.to)).collect();
    assert_eq!(changes, [(0, "zip", None, 4), (1, "hat", Some(10), 3)]);
    assert_eq!((&plan.skipped, stale.len(), &plan.new_locations), (&stale, 100, &vec![location("annex")]));
    assert_eq!(rig.counts("hat").await, "10/0/10");

    let imported = ImportOutcome::Imported { created: 1, changed: 1, unchanged: 1 };
    for _ in 0..2 {
        let report = run(&counts, false, true).await;
        assert_eq!((&report.outcome, &report.skipped), (&imported, &stale));
        rig.set("moved-0", 7).await;
    }
    assert_eq!([rig.counts("hat").await, rig.counts("moved-1").await], ["3/0/3", "1000/0/1000"]);
    assert_eq!(run(&counts, false, false).await.outcome, ImportOutcome::Conflict);
    counts.reverse();
    let first = run(&counts, false, true).await.skipped.remove(0);
    assert_eq!((first.index, first.item.as_str(), first.on_hand), (0, "moved-0", 1_000));
    rig.assert_consistent().await;
}

#[tokio::test]
async fn receipts_of_the_first_release_still_match() {
    let rig = Rig::new().await;
    rig.sql::<Row>(
        r#"INSERT INTO inventory_changes (shop_id, id, fingerprint, result, at_us) VALUES
           (1, 'one', UNHEX(SHA2('["hat","default",{"add":4},null]', 256)), '9', 0),
           (1, 'many', UNHEX(SHA2('["cap","east",1,"on_hand",2]["hat","default",3,"on_hand",null]', 256)), '[1,1,0]', 0)"#,
    )
    .await;
    let (id, location) = ("one".parse().unwrap(), Location::default());
    let repeat = StockChange { id, location, ..change("hat", Amount::Add(4)) };
    assert_eq!(rig.shop.change_stock(&repeat).await, Ok(StockOutcome::Changed { on_hand: 9 }));
    let repeat = Import::new("many".parse().unwrap(), vec![count("hat", 3, None), count("cap@east", 1, Some(2))]);
    let imported = ImportOutcome::Imported { created: 1, changed: 1, unchanged: 0 };
    assert_eq!(rig.shop.import(&repeat.unwrap(), |_| {}).await, Ok(imported));
    assert_eq!(rig.counts("hat").await, "");
}

#[tokio::test]
async fn the_history_of_all_locations_is_merged_by_time() {
    let rig = Rig::new().await;
    let places = ["b", "a", "c", "a", "b", "c", "c", "c", "c", "c", "a", "c"];
    for (units, place) in (1..).zip(places) {
        rig.set(&format!("hat@{place}"), units).await;
    }
    let newest_first: Vec<_> = (1..13).rev().zip(places.into_iter().rev()).collect();
    for limit in 1..=13 {
        let history = rig.shop.history(&item("hat"), None, None, limit).await.unwrap();
        let found: Vec<_> = history.iter().map(|entry| (entry.movement.on_hand, entry.location.as_str())).collect();
        assert_eq!(found, newest_first[..limit.min(12)]);
    }
    assert!(matches!(rig.shop.history(&item("hat"), None, Some(2), 5).await, Err(Error::Invalid(_))));
    assert_eq!(rig.shop.history(&item("cap"), None, None, 5).await, Ok(Vec::new()));
}

#[tokio::test]
async fn a_count_may_mean_available_stock_or_only_new_stock() {
    let rig = Rig::new().await;
    rig.set("hat", 10).await;
    rig.set("cap", 10).await;
    rig.reserve("live", "hat=3").await;
    rig.lapse("lapsed", &cart("hat=2")).await;
    let rows = [("hat", Basis::Available), ("cap", Basis::IfNew), ("sock", Basis::IfNew), ("zip", Basis::Available)];
    let counts = import(rows.map(|(name, basis)| StockCount { basis, ..count(name, 1, None) }));
    let imported = ImportOutcome::Imported { created: 2, changed: 1, unchanged: 1 };
    assert_eq!(rig.shop.preview_import(&counts, |_| {}).await.unwrap(), imported);
    assert_eq!(rig.shop.import(&counts, |_| {}).await.unwrap(), imported);
    assert_eq!(join_all(rows.map(|(name, _)| rig.counts(name))).await, ["4/3/1", "10/0/10", "1/0/1", "1/0/1"]);
    assert_eq!([rig.reserve("a", "hat=2").await, rig.reserve("a", "hat=1").await], ["sold_out", "reserved"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn an_import_reports_progress_and_pages_list_all_of_it() {
    let rig = Rig::new().await;
    let counts: Vec<_> = (0..3_100).map(|n| count(&format!("item-{}@place-{}", n / 7, n % 7), n, None)).collect();
    let mut done = Vec::new();
    let _ = rig.shop.import(&import(counts.clone()), |step| done.push(step.done)).await.unwrap();
    assert!(done.len() > 1 && done.is_sorted() && done.last() == Some(&3_100));

    let mut listed = Vec::new();
    while let page = rig.shop.stock_page(listed.last(), 500).await.unwrap()
        && !page.is_empty()
    {
        listed.extend(page);
    }
    let mut expected: Vec<_> = counts.into_iter().map(|row| (row.item, row.location, row.on_hand)).collect();
    expected.sort();
    assert_eq!(listed.into_iter().map(|row| (row.item, row.location, row.on_hand)).collect::<Vec<_>>(), expected);
    assert!(matches!(rig.shop.stock_page(None, 0).await, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn the_audit_finds_damage_and_repair_rebuilds_what_is_derived() {
    let rig = Rig::new().await;
    rig.set("hat", 50).await;
    rig.reserve("sold", "hat=1").await;
    rig.claim("sold").await;
    rig.reserve("held", "hat=2").await;
    for (round, (damage, kind)) in [
        ("DELETE FROM reservation_units LIMIT 1", "Allotment"),
        (
            "INSERT INTO reservation_units SELECT 1, CRC32(item), inventory_group_id, next_unit_id + 5 \
             FROM inventory_ledger",
            "Pool",
        ),
        ("INSERT INTO reservation_units VALUES (1, CRC32('hat'), 999, 1)", "StrayUnits"),
        ("UPDATE reservation_units SET inventory_item_id = 7", "StrayUnits"),
        ("UPDATE inventory_ledger SET allotted = 0", "Allotment"),
        ("DELETE FROM reserved_quantities", "Lines"),
        ("UPDATE reserved_quantities SET quantity = 9", "Lines"),
        ("INSERT INTO reserved_quantities SELECT 1, inventory_group_id, 5, 'ghost', 3 FROM inventory_ledger", "Lines"),
        ("UPDATE inventory_ledger SET settled_on_hand = 40", "History"),
    ]
    .into_iter()
    .enumerate()
    {
        // Keeps some rows in the pool.
        rig.reserve(&round.to_string(), "hat=1").await;
        rig.release(&round.to_string()).await;
        rig.inventory.sweep(&SweepOptions::default()).await.unwrap();
        rig.sql::<Row>(damage).await;
        let found = rig.shop.audit().await.unwrap().problems;
        assert!(found.iter().any(|problem| format!("{problem:?}").starts_with(kind)), "{damage}: {found:?}");
        let repair = rig.shop.repair().await.unwrap();
        assert_eq!((repair.problems, repair.repaired), (Vec::new(), found), "{damage}");
    }
    assert_eq!(rig.counts("hat").await, "40/2/38");
    assert_eq!([rig.reserve("rest", "hat=38").await, rig.reserve("more", "hat=1").await], ["reserved", "sold_out"]);

    rig.sql::<Row>("DELETE FROM reservations WHERE id = 'sold'").await;
    let repair = rig.shop.repair().await.unwrap();
    assert!(matches!(repair.problems[..], [Problem::Claims { claimed: 0, deducted: 1, .. }]), "{repair:?}");
}

#[tokio::test]
async fn a_damaged_reservation_fails_alone() {
    let rig = Rig::new().await;
    rig.set("hat", 3).await;
    for name in ["a", "b", "c"] {
        rig.reserve(name, "hat=1").await;
    }
    rig.sql::<Row>("DELETE FROM reserved_quantities WHERE reservation_id = 'b'").await;
    let ids = ["a", "b", "c"].map(id);
    let results = join_all(ids.iter().map(|id| rig.shop.claim(id))).await;
    assert!(matches!(results[..], [Ok(_), Err(Error::Inconsistent(_)), Ok(_)]), "{results:?}");
    rig.shop.repair().await.unwrap();
    assert_eq!(rig.claim("b").await, "claimed");
    assert_eq!(rig.counts("hat").await, "0/0/0");
}
