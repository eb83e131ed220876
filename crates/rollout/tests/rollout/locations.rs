//! The work of copies and repairs for an item in many locations, counted in rows.

use std::sync::atomic::Ordering;

use holdup_core::external::Tables;
use holdup_core::mysql_async::Conn;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::{Basis, ChangeId, Import, ImportOptions, SimilarLocations, StockCount};
use holdup_rollout::Stage;
use holdup_rollout::counters::PAGE;
use holdup_throwaway_servers::{Mysql, Redis};

use crate::rig::{PATIENCE, Rig, SHOP, id, reserve};

const LOCATIONS: usize = 12 * PAGE;

async fn stock_hats_everywhere(rig: &Rig) {
    let count = |place| StockCount {
        item: "hat".parse().unwrap(),
        location: format!("store {place}").parse().unwrap(),
        on_hand: 5,
        basis: Basis::OnHand,
        expect: None,
    };
    let import = Import::new(ChangeId::random(), (0..LOCATIONS).map(count).collect()).unwrap();
    let options = ImportOptions { similar_locations: SimilarLocations::Allow, ..ImportOptions::default() };
    assert!(!rig.pod.inventory().shop(SHOP).import_with(&import, options, |_| {}).await.unwrap().outcome.is_refusal());
}

/// The server counts the reads of all its sessions together, so the test needs one of its own.
async fn rows_read_in_order(connection: &mut Conn) -> usize {
    let counter: (String, usize) =
        connection.query_first("SHOW GLOBAL STATUS LIKE 'Handler_read_next'").await.unwrap().unwrap();
    counter.1
}

#[tokio::test]
async fn a_copied_hold_reads_only_its_own_locations_and_a_repair_reads_each_location_once() {
    let server = Mysql::start().unwrap();
    let rig = Rig::in_database(server.database().clone(), Redis::shared().unwrap(), Stage::MysqlOnly).await;
    stock_hats_everywhere(&rig).await;
    assert_eq!(reserve(&rig.shop, "a", 1).await, "reserved");
    let (tables, mut status) = (Tables::open(rig.config()).unwrap(), rig.sql("DO 0").await);
    let hold = tables.holds(SHOP, &[id("a")]).await.unwrap().remove(&id("a"));

    let before = rows_read_in_order(&mut status).await;
    assert!(tables.put(&[(SHOP, [(id("copy"), hold)].into())].into(), 0).await.unwrap());
    let read = rows_read_in_order(&mut status).await - before;
    assert!(read < LOCATIONS / 2, "a copy read {read} rows");
    assert_eq!(rig.hats().await, (5, 2));

    rig.go(Stage::Shadow).await;
    let (sweeper, redis) = rig.process();
    let before = rows_read_in_order(&mut status).await;
    assert_eq!(sweeper.repair().await.unwrap(), 0);
    let read = rows_read_in_order(&mut status).await - before;
    // It reads the ledger twice and the shadow's once. On MariaDB, listing the shops twice may scan two tables each time.
    assert!(read < 8 * LOCATIONS, "a repair read {read} rows");
    assert_eq!(redis.counts_read.load(Ordering::SeqCst), LOCATIONS);
}

#[tokio::test]
async fn a_mirrored_claim_copies_only_the_count_that_it_lowered() {
    let rig = Rig::at(Stage::MysqlOnly).await;
    stock_hats_everywhere(&rig).await;
    rig.go(Stage::Mysql).await;
    let (process, redis) = rig.process();
    let shop = process.shop(SHOP);
    assert_eq!(reserve(&shop, "a", 2).await, "reserved");
    assert_eq!(shop.claim(&id("a")).await.unwrap().word(), "claimed");
    process.close(PATIENCE).await;
    assert_eq!(redis.counts_written.load(Ordering::SeqCst), 1);
    assert_eq!(rig.pod.repair().await.unwrap(), 0);
}
