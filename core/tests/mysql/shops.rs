//! Shops share transactions and connections, and nothing else.

use std::pin::pin;

use futures_util::future::{Either, join_all, select};
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::*;

use crate::rig::*;

/// Shops from 1, each with as many hats as its number.
async fn shops(first: Rig, count: u64) -> Vec<Rig> {
    let open = async |number| {
        let rig = Rig { shop: first.inventory.shop(ShopId(number)), ..first.clone() };
        rig.set("hat", number as i64).await;
        rig
    };
    join_all((1..=count).map(open)).await
}

fn transactions(rig: &Rig, operation: Operation) -> u64 {
    rig.inventory.stats().operations.iter().find(|stats| stats.operation == operation).unwrap().batch_size.count
}

#[tokio::test]
async fn one_batch_serves_many_shops_with_the_same_names() {
    let shops = shops(Rig::new().await, 40).await;
    let reserved = join_all(shops.iter().map(|rig| rig.reserve("a", "hat=11"))).await;
    assert_eq!(reserved, [vec!["sold_out"; 10], vec!["reserved"; 30]].concat());
    let ended = join_all(shops.iter().map(async |rig| match rig.shop.id().0 % 2 {
        0 => rig.claim("a").await,
        _ => rig.release("a").await,
    }));
    assert_eq!(ended.await, [vec!["not_found"; 10], ["released", "claimed"].repeat(15)].concat());
    for operation in [Operation::Reserve, Operation::Claim, Operation::Release] {
        assert!(transactions(&shops[0], operation) <= 3, "{operation:?}");
    }
    assert_eq!(shops[0].sweep().await.settled, 15);
    for (number, rig) in (1..).zip(&shops) {
        let on_hand = if number > 10 && number % 2 == 0 { number - 11 } else { number };
        assert_eq!(rig.counts("hat").await, format!("{on_hand}/0/{on_hand}"));
        rig.assert_consistent().await;
    }
}

#[tokio::test]
async fn shops_whose_rows_are_locked_stall_no_other() {
    let shops = shops(Rig::new().await, 4).await;
    let (locked, [free]) = shops.split_at(3) else { panic!("one shop is left") };
    let keys = "(1, 'hat', 'default'), (2, 'hat', 'default'), (3, 'hat', 'default')";
    let lock = format!(
        "SELECT * FROM inventory_ledger FORCE INDEX (PRIMARY) WHERE (shop_id, item, location) IN ({keys}) FOR UPDATE"
    );
    let mut holder = holding(free, &lock).await;
    let waiting = join_all(locked.iter().map(async |rig| {
        let changes = [(); 12].map(|()| change("hat", Amount::Add(1)));
        let imports = [(); 4].map(|()| {
            Import::new(ChangeId::random(), vec![StockCount { basis: Basis::IfNew, ..count("hat", 0, None) }]).unwrap()
        });
        let (changed, imported, reserved) = tokio::join!(
            join_all(changes.iter().map(|change| rig.shop.change_stock(change))),
            join_all(imports.iter().map(|import| rig.shop.import(import, |_| {}))),
            rig.reserve("a", "hat=1")
        );
        assert!(changed.iter().all(Result::is_ok) && imported.iter().all(Result::is_ok) && reserved == "reserved");
    }));
    let others = async {
        until(async || free.inventory.stats().retries >= 36).await;
        assert_eq!(locked[0].counts("hat").await, "1/0/1");
        assert_eq!([free.reserve("a", "hat=1").await, free.claim("a").await], ["reserved", "claimed"]);
        free.set("hat", 9).await;
        assert_eq!(free.counts("hat").await, "9/0/9");
    };
    let (waiting, others) = (pin!(waiting), pin!(others));
    let Either::Right(((), waiting)) = select(waiting, others).await else { panic!("locked rows were changed") };
    holder.query_drop("COMMIT").await.unwrap();
    waiting.await;
    assert_eq!(locked[0].counts("hat").await, "13/1/12");
}

#[tokio::test]
async fn an_idle_sweep_costs_the_same_for_any_number_of_shops_and_holds() {
    let server = holdup_throwaway_servers::Mysql::start().unwrap();
    let shops = shops(Rig::on(server.database().clone()).await, 200).await;
    let cost = async || {
        shops[0].sweep().await;
        let before = rows_read(&shops[0]).await;
        assert_eq!(shops[0].sweep().await, Swept::default());
        rows_read(&shops[0]).await - before
    };
    let empty = cost().await;
    for name in ["released", "held"] {
        join_all(shops.iter().map(|rig| rig.reserve(name, "hat=1"))).await;
        join_all(shops.iter().map(|rig| rig.release("released"))).await;
    }
    // The server's own housekeeping reads a few rows too.
    assert!(cost().await < empty + 100, "{empty} rows were read with no holds");
}
