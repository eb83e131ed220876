//! Safety stock and pre-orders.

use futures_util::future::join_all;
use holdup_core::*;

use crate::rig::*;

async fn served(rig: &Rig, buyers: usize) -> Vec<String> {
    let names = Vec::from_iter((0..buyers).map(|_| ChangeId::random().to_string()));
    let answers = join_all(names.iter().map(|name| rig.reserve(name, "hat=1"))).await;
    names.into_iter().zip(answers).filter(|(_, answer)| *answer == "reserved").map(|(name, _)| name).collect()
}

#[tokio::test]
async fn safety_stock_leaves_the_pool_at_once_and_breaks_no_hold() {
    let rig = Rig::new().await;
    rig.set("hat", 10).await;
    rig.reserve("warm", "hat=1").await;
    rig.floor("hat", 7).await;
    let holds = served(&rig, 9).await;
    assert_eq!((holds.len(), rig.counts("hat").await.as_str()), (2, "10/3/0"));
    rig.floor("hat", 50).await;
    assert_eq!(
        [&*rig.order("warm").await, rig.claim(&holds[0]).await, rig.claim(&holds[1]).await],
        ["ok", "claimed", "claimed"]
    );
    rig.floor("hat", 5).await;
    assert_eq!(rig.sql::<(i64, i64, i64)>("SELECT on_hand, held, available FROM stock_levels").await, [(7, 0, 2)]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_hold_that_has_lapsed_gets_no_safety_stock() {
    let rig = Rig::new().await;
    rig.set("hat", 4).await;
    rig.lapse("late", &cart("hat=2")).await;
    rig.floor("hat", 3).await;
    assert_eq!([&*rig.order("late").await, rig.claim("late").await], ["expired", "sold_out"]);
    rig.floor("hat", 2).await;
    assert_eq!([rig.claim("late").await, &rig.counts("hat").await], ["claimed", "2/0/0"]);
}

#[tokio::test]
async fn pre_orders_are_capped_and_outlast_the_cap() {
    let rig = Rig::new().await;
    rig.floor("hat", -5).await;
    assert_eq!(rig.counts("hat").await, "0/0/5");
    let holds = served(&rig, 8).await;
    assert_eq!((holds.len(), rig.order(&holds[0]).await.as_str()), (5, "ok"));

    rig.floor("hat", 0).await;
    assert_eq!([rig.release(&holds[1]).await, rig.reserve("new", "hat=1").await], ["released", "sold_out"]);
    // A cut still costs a hold: three are left, and now there is room for two.
    rig.set("hat", -2).await;
    assert_eq!([&*rig.order(&holds[2]).await, rig.claim(&holds[3]).await], ["ok", "claimed"]);
    assert_eq!([&*rig.order(&holds[4]).await, rig.claim(&holds[4]).await], ["sold_out"; 2]);

    // Once the stock has come, nothing is left of the room below zero.
    assert_eq!([&rig.restock("delivery", "hat", 6).await, &rig.counts("hat").await], ["ok", "2/1/1"]);
    rig.set("hat", 0).await;
    assert_eq!(rig.claim(&holds[4]).await, "sold_out");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn an_import_sets_floors_with_its_counts() {
    let rig = Rig::new().await;
    for name in ["cap", "hat", "mug"] {
        rig.set(name, 10).await;
        rig.floor(name, 2).await;
    }
    rig.reserve("a", "cap=1 mug=1").await;
    let available = StockCount { basis: Basis::Available, ..count("mug", 4, None) };
    let counts = vec![count("pen", 1, None), count("hat", 10, None), count("cap", 10, None), available];
    let floors = [ImportedFloor::IfNew(-3), ImportedFloor::IfNew(5), ImportedFloor::Set(8)];
    let plain = Import::new(ChangeId::random(), counts).unwrap();
    assert!(plain.clone().with_floors([(4, floors[0])]).is_err());
    assert!(plain.clone().with_floors([(0, ImportedFloor::Set(i64::MIN))]).is_err());
    let import = plain.clone().with_floors(floors.into_iter().enumerate()).unwrap();
    assert_eq!(
        rig.shop.import(&import, |_| {}).await,
        Ok(ImportOutcome::Imported { created: 1, changed: 2, unchanged: 1 })
    );
    assert_eq!(rig.shop.import(&plain, |_| {}).await, Ok(ImportOutcome::Conflict));
    assert_eq!(
        join_all(["pen", "hat", "cap", "mug"].map(|name| rig.counts(name))).await,
        ["1/0/4", "10/0/8", "10/1/1", "7/1/4"]
    );
    rig.assert_consistent().await;
}
