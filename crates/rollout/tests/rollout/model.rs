//! The Redis model answers as the core does, and a change of stage changes no answer.

use std::time::Duration;

use futures_util::future::join_all;
use holdup_core::{Basis, Cart, ChangeId, Import, Item, Location, Quantities, StockCount, SweepOptions, Ttl};
use holdup_rollout::{Shop, Stage};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::rig::{PATIENCE, Rig, eventually, hats, id, reserve, setting};

const ITEMS: [&str; 3] = ["hat", "held:a \"b\"\0", "Köln/🙂"];
const LOCATIONS: [&str; 3] = ["east", "on_hand:", "west"];

/// One random request, and its answer without the deadline.
async fn play(shop: &Shop, seed: u64) -> Value {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut pick = |below: usize| random.random_range(0..below);
    let (kind, id) = (pick(14), id(&format!("{}\n{}", seed / 40, pick(5))));
    let (item, location): (Item, Location) = (ITEMS[pick(3)].parse().unwrap(), LOCATIONS[pick(3)].parse().unwrap());
    let lines: Vec<_> = (0..=pick(2)).map(|_| (ITEMS[pick(3)].parse().unwrap(), 1 + pick(4) as u32)).collect();
    let cart = Cart::new(lines).unwrap().ship_from((0..pick(3)).map(|_| LOCATIONS[pick(3)].parse().unwrap())).unwrap();
    let cart = if pick(4) == 0 { cart.no_split() } else { cart };
    let units = pick(12) as i64 - 1;
    let mut answer = match kind {
        0..=2 => json!(shop.reserve(&id, &cart, Ttl::default()).await.unwrap()),
        3 => json!(shop.replace(&id, &cart, Ttl::default()).await.unwrap()),
        4 => {
            let is_live = shop.reservation(&id).await.unwrap().is_some_and(|found| found.state.word() == "held");
            let ttl = if is_live { Ttl::default() } else { "1ms".parse().unwrap() };
            let outcome = shop.reserve(&id, &cart, ttl).await.unwrap();
            tokio::time::sleep(Duration::from_millis(if is_live { 0 } else { 110 })).await;
            json!(outcome)
        }
        5 | 6 => json!(shop.claim(&id).await.unwrap()),
        7 => json!(shop.claim_part(&id, &Quantities::new([(item, 1)]).unwrap()).await.unwrap()),
        8 => json!(shop.release(&id).await.unwrap()),
        9 => json!(shop.extend(&id, Ttl::default()).await.unwrap()),
        10 => json!(shop.reservation(&id).await.unwrap()),
        11 => {
            let count = StockCount { item, location, on_hand: units, basis: Basis::Available, expect: None };
            json!(shop.import(&Import::new(ChangeId::random(), vec![count]).unwrap(), |_| {}).await.unwrap())
        }
        _ => json!(shop.change_stock(&setting(item.as_str(), location, units)).await.unwrap()),
    };
    answer.as_object_mut().map(|fields| fields.remove("expires_at"));
    json!([kind, answer, shop.stock_page(None, 100).await.unwrap()])
}

#[tokio::test]
async fn every_stage_gives_the_cores_answers() {
    use Stage::{Mysql, MysqlOnly, Redis, Shadow};
    let (core, rig) = tokio::join!(Rig::at(MysqlOnly), Rig::at(MysqlOnly));
    let mut seed = 0;
    for (stage, requests) in [(MysqlOnly, 50), (Redis, 250), (Shadow, 130), (Mysql, 60), (Shadow, 60), (MysqlOnly, 50)]
    {
        rig.go(stage).await;
        for _ in 0..requests {
            seed += 1;
            let (expected, found) = tokio::join!(play(&core.shop, seed), play(&rig.shop, seed));
            assert_eq!(found, expected, "seed {seed} at {stage}");
            rig.pod.close(PATIENCE).await;
        }
        rig.assert_consistent().await;
    }
}

#[tokio::test]
async fn a_rush_on_redis_sells_exactly_the_stock() {
    let rig = Rig::at(Stage::Redis).await;
    rig.set("hat", 40).await;
    let shops = [rig.shop.clone(), rig.process().0.shop(crate::rig::SHOP)];
    let names: Vec<_> = (0..200).map(|buyer| buyer.to_string()).collect();
    let words = join_all(names.iter().enumerate().map(|(n, name)| reserve(&shops[n % 2], name, 1))).await;
    assert_eq!(words.iter().filter(|word| **word == "reserved").count(), 40);

    // A claim, its repeat and a release race for each hold.
    let races = join_all(names.iter().map(async |name| {
        let id = id(name);
        let (first, second, release) = tokio::join!(shops[0].claim(&id), shops[1].claim(&id), shops[1].release(&id));
        [first.unwrap().word(), second.unwrap().word(), release.unwrap().word()]
    }));
    let races = races.await;
    let count = |words: [&str; 3]| races.iter().filter(|race| **race == words).count() as i64;
    let sold = count(["claimed", "claimed", "already_claimed"]);
    assert_eq!(sold + count(["already_released", "already_released", "released"]), 40, "{races:?}");
    assert_eq!(rig.hats().await, (40 - sold, 0));
    rig.assert_consistent().await;
}

#[tokio::test]
async fn more_than_a_page_of_holds_lapse_and_are_pruned() {
    let rig = Rig::at(Stage::Redis).await;
    rig.set("hat", 601).await;
    assert_eq!((reserve(&rig.shop, "sold", 1).await, rig.claim("sold").await), ("reserved", "claimed"));
    let ttl = "1s".parse().unwrap();
    join_all((0..600).map(async |n| rig.shop.reserve(&id(&n.to_string()), &hats(1), ttl).await.unwrap())).await;
    tokio::time::sleep(Duration::from_millis(1_100)).await;
    assert_eq!(reserve(&rig.shop, "all", 600).await, "reserved");
    eventually(async || rig.hats().await == (600, 600)).await;

    let swept = rig.pod.sweep(&SweepOptions { keep_ended: Duration::ZERO, ..SweepOptions::default() }).await.unwrap();
    assert_eq!((swept.pruned, rig.claim("5").await), (600, "not_found"));
    assert_eq!((reserve(&rig.shop, "sold", 1).await, rig.claim("all").await), ("already_claimed", "claimed"));
}
