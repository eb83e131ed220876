//! No omitted or misspelt location becomes a further one.

use futures_util::future::join_all;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::mysql_async::{IsolationLevel, Row};
use holdup_core::*;

use crate::rig::*;
use crate::stock::import;

const LEVELS: [IsolationLevel; 3] =
    [IsolationLevel::ReadCommitted, IsolationLevel::RepeatableRead, IsolationLevel::Serializable];

fn refusal<T: std::fmt::Debug>(result: Result<T>) -> String {
    match result {
        Err(Error::Invalid(invalid)) => invalid.to_string(),
        other => panic!("{other:?} is no refusal"),
    }
}

fn nowhere(name: &str, amount: Amount) -> StockChange {
    StockChange { location: Location::default(), ..change(name, amount) }
}

async fn checksums(rig: &Rig) -> Vec<(String, u64)> {
    rig.sql("CHECKSUM TABLE inventory_ledger, inventory_movements, inventory_changes").await
}

#[tokio::test]
async fn a_count_needs_a_location_when_the_item_is_kept_only_in_others() {
    let rig = Rig::new().await;
    rig.set("hat@berlin", 5).await;
    rig.set("hat@leeds", 5).await;
    let before = checksums(&rig).await;
    let expecting = StockChange { expect: Some(10), ..nowhere("hat", Amount::Set(9)) };
    for change in [nowhere("hat", Amount::Set(10)), nowhere("hat", Amount::Add(1)), expecting] {
        let message = refusal(rig.shop.change_stock_with(&change, &SimilarLocations::Allow.into()).await);
        assert_eq!(message, r#"no location is given, and "hat" is kept in "berlin", "leeds"; name the location"#);
    }
    let counts =
        import(["cap", "hat"].map(|name| StockCount { location: Location::default(), ..count(name, 1, None) }));
    assert!(refusal(rig.shop.preview_import(&counts, |_| {}).await).starts_with("counts[1]: no location"));
    assert!(refusal(rig.shop.import(&counts.clone().with_lines(vec![2, 7]), |_| {}).await).starts_with("line 7: "));
    assert_eq!(checksums(&rig).await, before);

    assert!(!rig.shop.change_stock(&nowhere("cap", Amount::Set(2))).await.unwrap().is_refusal());
    rig.set("hat@default", 3).await;
    assert!(!rig.shop.import(&counts, |_| {}).await.unwrap().is_refusal());
    assert_eq!(rig.counts("hat").await, "5/0/5 1/0/1 5/0/5");
}

#[tokio::test]
async fn an_import_counts_no_item_both_in_named_locations_and_in_none() {
    let rig = Rig::new().await;
    let total = StockCount { location: Location::default(), ..count("hat", 10, None) };
    let counts = import([count("hat@berlin", 5, None), count("hat@leeds", 5, None), total]);
    assert!(refusal(rig.shop.import(&counts, |_| {}).await).starts_with("counts[2]: no location is given"));
}

#[tokio::test]
async fn an_expected_count_in_a_new_location_may_be_an_old_one_renamed() {
    let rig = Rig::new().await;
    rig.set("hat@berlin", 7).await;
    let renamed = count("hat@Berlin Mitte", 9, Some(10));
    assert!(refusal(rig.shop.import(&import([renamed.clone()]), |_| {}).await).contains(r#"has it in "berlin""#));
    assert!(!rig.shop.import(&import([renamed, count("hat@berlin", 0, None)]), |_| {}).await.unwrap().is_refusal());
    assert_eq!(rig.counts("hat").await, "9/0/9 0/0/0");
}

#[tokio::test]
async fn a_new_location_must_not_look_like_another() {
    let rig = Rig::new().await;
    for known in ["East", "Hall 2", "Köln", "Łódź", "かき", "かぎ", "Hauptstraße", "1-11", "11-1", "?", "!"] {
        rig.set(&format!("hat@{known}"), 5).await;
    }
    // As in a shop that the first release has stocked.
    rig.sql::<Row>("DELETE FROM inventory_changes").await;
    let before = checksums(&rig).await;
    for slip in [
        "east",
        "East ",
        "Ｅａｓｔ",
        "e\u{200b}ast",
        "hall-2",
        "HALL2",
        "Ko\u{308}ln",
        "Koln",
        "Lodz",
        "HAUPTSTRASSE",
        "1.11",
    ] {
        let place = format!("cap@{slip}");
        let message = refusal(rig.shop.change_stock(&change(&place, Amount::Add(1))).await);
        assert!(message.contains("in the shop; spell them alike"), "{message}");
        assert_eq!(
            refusal(rig.shop.import(&import([count(&place, 1, None)]), |_| {}).await),
            format!("counts[0]: {message}")
        );
    }
    let both = import([count("cap@west", 1, None), count("bag@West", 1, None)]);
    let message = refusal(rig.shop.preview_import(&both, |_| {}).await);
    assert!(message.starts_with(r#"counts[1]: the location "West" is "west" in counts[0]"#), "{message}");
    assert_eq!(checksums(&rig).await, before);

    let options = ImportOptions { similar_locations: SimilarLocations::Allow, ..ImportOptions::default() };
    assert_eq!(
        rig.shop.import_with(&both, options, |_| {}).await.unwrap().new_locations,
        ["west", "West"].map(location)
    );
    let meant = change("hat@east", Amount::Set(1));
    assert!(!rig.shop.change_stock_with(&meant, &SimilarLocations::Allow.into()).await.unwrap().is_refusal());
    for place in ["mug@East", "mug@east", "mug@West", "mug@west"] {
        rig.set(place, 1).await;
    }
    let elsewhere = rig.inventory.shop(ShopId(2)).change_stock(&change("hat@EAST", Amount::Set(1))).await;
    assert!(!elsewhere.unwrap().is_refusal());
    rig.assert_consistent().await;
}

#[tokio::test]
async fn of_rival_spellings_only_one_is_created() {
    let rigs = Rig::several(4).await;
    for round in 0..5 {
        let results =
            join_all(rigs.iter().zip(["dock", "Dock", "DOCK", "d-ock"]).enumerate().map(async |(n, (rig, name))| {
                let place = format!("item-{n}@{name} {round}");
                if n % 2 == 0 {
                    rig.shop.change_stock(&change(&place, Amount::Set(1))).await.map(drop)
                } else {
                    rig.shop.import(&import([count(&place, 1, None)]), |_| {}).await.map(drop)
                }
            }))
            .await;
        assert_eq!(results.iter().filter(|result| matches!(result, Err(Error::Invalid(_)))).count(), 3, "{results:?}");
    }
    assert_eq!(rigs[0].number("SELECT COUNT(*) FROM inventory_ledger").await, 5);
}

#[tokio::test]
async fn the_checks_hold_in_a_callers_transaction_whose_snapshot_is_old() {
    for level in LEVELS {
        let rig = Rig::new().await;
        let mut connection = rig.connection().await;
        let mut transaction = begin(&mut connection, level).await;
        transaction.query_drop("SELECT * FROM reservations").await.unwrap();
        rig.set("hat@East", 5).await;
        let before = checksums(&rig).await;
        for change in [nowhere("hat", Amount::Set(5)), change("cap@east", Amount::Set(5))] {
            refusal(rig.shop.change_stock_in(&mut transaction, &change).await);
        }
        transaction.commit().await.unwrap();
        assert_eq!(checksums(&rig).await, before, "{level:?}");

        let mut transaction = begin(&mut connection, level).await;
        let [first, second] = ["cap@West", "mug@west"].map(|place| change(place, Amount::Set(1)));
        assert!(!rig.shop.change_stock_in(&mut transaction, &first).await.unwrap().is_refusal());
        refusal(rig.shop.change_stock_in(&mut transaction, &second).await);
        let allowed = rig.shop.change_stock_in_with(&mut transaction, &second, &SimilarLocations::Allow.into()).await;
        assert!(!allowed.unwrap().is_refusal());
        transaction.rollback().await.unwrap();
        rig.set("cap@WEST", 1).await;
    }
}

#[tokio::test]
async fn a_new_item_in_a_location_in_use_reads_none_of_the_other_stock() {
    let rig = Rig::new().await;
    let counts = (0..500).map(|n| count(&format!("item-{n}@main"), 1, None)).chain([count("zip@annex", 1, None)]);
    let _ = rig.shop.import(&import(counts), |_| {}).await.unwrap();
    let mut connection = rig.connection().await;
    let mut transaction = begin(&mut connection, IsolationLevel::ReadCommitted).await;
    for change in [change("hat@annex", Amount::Set(1)), change("cap@main", Amount::Set(1))] {
        assert!(!rig.shop.change_stock_in(&mut transaction, &change).await.unwrap().is_refusal());
    }
    let reads: Vec<(String, u64)> = transaction.query("SHOW SESSION STATUS LIKE 'Handler_read%'").await.unwrap();
    assert!(reads.iter().map(|(_, rows)| rows).sum::<u64>() < 250, "{reads:?}");
}
