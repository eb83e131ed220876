//! Many buyers at once, from several independent clients.

use std::collections::BTreeMap;

use futures_util::future::{join_all, try_join_all};
use holdup_core::mysql_async::IsolationLevel::ReadCommitted;
use holdup_core::*;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::rig::*;

async fn rush(clients: &[Rig], buyers: usize, lines: &str) -> usize {
    let buy = async |n: usize| clients[n % clients.len()].reserve(&format!("{lines}/{n}"), lines).await;
    let words = join_all((0..buyers).map(buy)).await;
    assert!(words.iter().all(|word| ["reserved", "sold_out"].contains(word)));
    words.iter().filter(|word| **word == "reserved").count()
}

#[tokio::test]
async fn a_rush_sells_exactly_the_stock() {
    let clients = Rig::several(4).await;
    let rig = &clients[0];
    for (name, stock, each, buyers) in
        [("hat", 7, 1, 24), ("cap", 6, 4, 12), ("sock", 1_500, 1, 2_000), ("zip", 50, 3, 40)]
    {
        rig.set(name, stock).await;
        assert_eq!(rush(&clients, buyers, &format!("{name}={each}")).await as i64, stock / each, "{name}");
    }
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_catalog_sells_exactly_its_stock_and_never_deadlocks() {
    const CATALOG: usize = 60;
    let clients = Rig::several(4).await;
    let rig = &clients[0];
    for n in 0..CATALOG {
        rig.set(&n.to_string(), 20).await;
    }
    let buyer = async |n: usize| {
        let (client, mut bought) = (&clients[n % clients.len()], 0);
        // Each item is wanted thirty times, and each client's batches span the catalog.
        for turn in 0..15 {
            let name = format!("{n}/{turn}");
            if client.reserve(&name, &format!("{}=1", (n / 2 + 7 * turn) % CATALOG)).await == "reserved" {
                assert_eq!(client.claim(&name).await, "claimed");
                bought += 1;
            }
        }
        bought
    };
    assert_eq!(join_all((0..2 * CATALOG).map(buyer)).await.into_iter().sum::<usize>(), 20 * CATALOG);
    assert!(rig.shop.stock_page(None, CATALOG).await.unwrap().iter().all(|level| level.on_hand == 0));
    assert_eq!(clients.iter().map(|client| client.inventory.stats().deadlocks).sum::<u64>(), 0);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_crowd_finds_all_the_stock_behind_lapsed_holds() {
    let clients = Rig::several(3).await;
    let rig = &clients[0];
    rig.set("hat", 1_300).await;
    let (hat, names) = (cart("hat=1"), (0..1_300).map(|n| id(&n.to_string())).collect::<Vec<_>>());
    try_join_all(names.iter().map(|name| rig.shop.reserve(name, &hat, brief()))).await.unwrap();
    until(async || rig.counts("hat").await == "1300/0/1300").await;
    assert_eq!(rig.reserve("wholesale", "hat=1200").await, "reserved");
    assert_eq!(rush(&clients, 150, "hat=1").await, 100);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_reserve_reads_only_as_many_lapsed_holds_as_it_needs() {
    const ABANDONED: usize = 3_000;
    // The server counts the reads of all its sessions together.
    let server = holdup_throwaway_servers::Mysql::start().unwrap();
    let rig = Rig::on(server.database().clone()).await;
    rig.set("hat", ABANDONED as i64).await;
    let (hat, names) = (cart("hat=1"), (0..ABANDONED).map(|n| id(&n.to_string())).collect::<Vec<_>>());
    try_join_all(names.iter().map(|name| rig.shop.reserve(name, &hat, brief()))).await.unwrap();
    until(async || rig.counts("hat").await == "3000/0/3000").await;
    rig.set("hat", 2_990).await;
    rig.set("hat@empty", 0).await;

    let reads = async || rig.sql::<(String, usize)>("SHOW GLOBAL STATUS LIKE 'Handler_read_next'").await[0].1;
    let before = reads().await;
    assert_eq!(rig.reserve("next", "hat=2").await, "reserved");
    let read = reads().await - before;
    assert!(read < ABANDONED / 2, "{read} rows were read");
    let ReserveOutcome::SoldOut { short } = rig.shop.reserve(&id("all"), &cart("hat=2989"), long()).await.unwrap()
    else {
        panic!("oversold")
    };
    assert_eq!((short[0].available, rig.reserve("rest", "hat=2988").await), (2_988, "reserved"));
    rig.assert_consistent().await;
}

#[tokio::test]
async fn freeing_lapsed_holds_reads_rows_in_proportion_to_their_number() {
    let server = holdup_throwaway_servers::Mysql::start().unwrap();
    let rig = Rig::on(server.database().clone()).await;
    let mut rows_per_hold = Vec::new();
    for holds in [1_200, 12_000] {
        let name = format!("hat{holds}");
        rig.set(&name, holds).await;
        let (one, ids) =
            (cart(&format!("{name}=1")), (0..holds).map(|n| id(&format!("{name}-{n}"))).collect::<Vec<_>>());
        try_join_all(ids.iter().map(|id| rig.shop.reserve(id, &one, "2s".parse().unwrap()))).await.unwrap();
        until(async || rig.counts(&name).await == format!("{holds}/0/{holds}")).await;
        let before = rows_read(&rig).await;
        assert_eq!(rig.reserve(&name, &format!("{name}={holds}")).await, "reserved");
        rows_per_hold.push((rows_read(&rig).await - before) / holds);
    }
    assert!(rows_per_hold[1] <= rows_per_hold[0] + 3, "{rows_per_hold:?}");
    rig.assert_consistent().await;
}

#[tokio::test]
async fn an_empty_first_location_does_not_make_a_reserve_count_all_the_others() {
    let server = holdup_throwaway_servers::Mysql::start().unwrap();
    let rig = Rig::on(server.database().clone()).await;
    let mut reads = Vec::new();
    for (name, first) in [("hat", 50), ("cap", 0)] {
        let counts = (0..500).map(|n| count(&format!("{name}@{n:03}"), if n == 0 { first } else { 50 }, None));
        let _ = rig.shop.import(&Import::new(ChangeId::random(), counts.collect()).unwrap(), |_| {}).await.unwrap();
        let before = rows_read(&rig).await;
        assert_eq!(rig.reserve(name, &format!("{name}=1")).await, "reserved");
        reads.push(rows_read(&rig).await - before);
    }
    assert!(reads[1] < reads[0] + 50, "{reads:?}");
}

#[tokio::test]
async fn retries_from_several_clients_hold_and_deduct_once() {
    let clients = Rig::several(4).await;
    let rig = &clients[0];
    let names: Vec<_> = (0..40).map(|n| n.to_string()).collect();
    rig.set("hat", 40).await;
    let everyone = || clients.iter().flat_map(|client| names.iter().map(move |name| (client, name)));
    assert_eq!(join_all(everyone().map(|(client, name)| client.reserve(name, "hat=1"))).await, ["reserved"; 160]);
    assert_eq!(join_all(everyone().map(|(client, name)| client.claim(name))).await, ["claimed"; 160]);
    assert_eq!(rig.counts("hat").await, "0/0/0");
    assert_eq!(clients.iter().map(|client| client.inventory.stats().deadlocks).sum::<u64>(), 0);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_large_crowd_is_split_over_two_transactions() {
    let rig = Rig::new().await;
    rig.set("hat", 500).await;
    let (shop, hat) = (&rig.shop, cart("hat=1"));
    let names: Vec<_> = (0..300).map(|n| id(&n.to_string())).collect();
    // Tokio would otherwise make this task yield before it has queued them all.
    let reserves =
        tokio::task::coop::unconstrained(try_join_all(names.iter().map(|id| shop.reserve(id, &hat, long()))));
    assert!(reserves.await.unwrap().iter().all(|outcome| !outcome.is_refusal()));
    let sizes = &rig.inventory.stats().operations[0].batch_size;
    assert!(sizes.buckets.contains(&(256.0, sizes.count)) && sizes.buckets.contains(&(128.0, 0)), "{sizes:?}");
}

const ITEMS: usize = 6;

/// Returns the change that this shopper made to each item's stock.
async fn shop_around(rig: Rig, seed: u64) -> BTreeMap<Item, i64> {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut moved = BTreeMap::new();
    let mut connection = rig.connection().await;
    let some_cart = |random: &mut SmallRng| {
        let lines =
            (0..random.random_range(1..=4)).map(|_| (random.random_range(0..ITEMS), random.random_range(1..=5)));
        Cart::new(lines.map(|(n, quantity)| (item(&n.to_string()), quantity))).unwrap()
    };
    for order in 0..40 {
        let (shop, id) = (&rig.shop, id(&format!("{seed}-{order}")));
        let is_brief = random.random_bool(0.25);
        let _ = shop.reserve(&id, &some_cart(&mut random), if is_brief { brief() } else { long() }).await.unwrap();
        match random.random_range(0..8) {
            0 => drop(shop.replace(&id, &some_cart(&mut random), long()).await.unwrap()),
            1 => drop(shop.extend(&id, "2h".parse().unwrap()).await.unwrap()),
            2 => drop(rig.inventory.sweep(&SweepOptions::default()).await.unwrap()),
            3 | 4 => {
                let delta = random.random_range(-10..30);
                let place = format!("{}@{}", random.random_range(0..ITEMS), random.random_range(0..2));
                let restock = change(&place, Amount::Add(delta));
                assert!(!shop.change_stock(&restock).await.unwrap().is_refusal());
                *moved.entry(restock.item).or_default() += delta;
            }
            _ => {}
        }
        let outcome = match random.random_range(0..5) {
            0 => shop.release(&id).await.map(|_| ClaimOutcome::AlreadyReleased).unwrap(),
            1 if !is_brief => {
                let (mut tries, mut outcome) = (tries(), Err(Error::Busy));
                while outcome == Err(Error::Busy) && tries.next().is_some() {
                    let mut transaction = begin(&mut connection, ReadCommitted).await;
                    outcome = shop.claim_in(&mut transaction, &id).await;
                    transaction.commit().await.unwrap();
                }
                outcome.unwrap()
            }
            _ => shop.claim(&id).await.unwrap(),
        };
        if let ClaimOutcome::Claimed { lines } = outcome {
            for line in lines {
                *moved.entry(line.item).or_default() -= i64::from(line.quantity);
            }
        }
    }
    moved
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_mixed_workload_conserves_units_and_never_deadlocks() {
    for seed in seeds(0) {
        check_mixed_workload(seed).await;
    }
}

async fn check_mixed_workload(seed: u64) {
    let clients = Rig::several(4).await;
    let rig = &clients[0];
    let mut expected = BTreeMap::new();
    for n in 0..ITEMS {
        rig.set(&format!("{n}@0"), 500).await;
        expected.insert(item(&n.to_string()), 500);
    }
    let shopper = |n: usize| shop_around(clients[n % clients.len()].clone(), 48 * seed + n as u64);
    let shoppers = (0..48).map(|n| tokio::spawn(shopper(n)));
    for (item, moved) in try_join_all(shoppers).await.unwrap().into_iter().flatten() {
        *expected.get_mut(&item).unwrap() += moved;
    }

    let mut found = BTreeMap::new();
    for level in rig.shop.stock_page(None, 100).await.unwrap() {
        *found.entry(level.item).or_default() += level.on_hand;
    }
    assert_eq!(found, expected);
    rig.assert_consistent().await;
    let deadlocks: u64 = clients.iter().map(|client| client.inventory.stats().deadlocks).sum();
    println!("deadlocks: {deadlocks}");
    let (_, _, status) = rig.sql::<(String, String, Vec<u8>)>("SHOW ENGINE INNODB STATUS").await.remove(0);
    assert_eq!(deadlocks, 0, "{}", String::from_utf8_lossy(&status));
}
