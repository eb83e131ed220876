//! The whole rollout, from the command line, under load from several processes.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::thread;
use std::time::Duration;

use holdup_throwaway_servers::{Mysql, Redis};
use serde_json::{Value, json};

use crate::rig::{Ran, Rig, eventually};
use crate::service::{PodConfig, Service};

const HATS: i64 = 1_000_000;
const GEMS_PER_DELIVERY: i64 = 4;

/// What the buyers of one pod's shop have been told. Hats are plenty, and gems sell out again and again.
#[derive(Default)]
struct Shop {
    hats_sold: AtomicI64,
    gems_sold: AtomicI64,
    gems_delivered: AtomicI64,
    gems_refused: AtomicU64,
    /// Odd from a kill until Redis has caught up, which is the one time that a unit may be promised twice.
    kill_marks: AtomicU64,
}

/// Reserves through one process and claims through the other.
fn buy(services: [&Service; 2], number: usize, shop: &Shop, id: &str, item: &str) {
    let path = format!("/v1/shops/{number}/reservations/{id}");
    let marks = shop.kill_marks.load(SeqCst);
    let held = services[0].call(&format!("PUT {path}"), &json!({ "lines": [{ "item": item, "quantity": 1 }] }));
    if item == "gem" && held["outcome"] == "sold_out" {
        shop.gems_refused.fetch_add(1, SeqCst);
        return;
    }
    assert_eq!(held["outcome"], "reserved", "{id}: {held}");
    thread::sleep(Duration::from_millis(30));
    let claim = services[1].call(&format!("POST {path}/claim"), &json!({}));
    let met_a_kill = marks % 2 == 1 || marks != shop.kill_marks.load(SeqCst);
    if !(item == "gem" && met_a_kill && claim["outcome"] == "sold_out") {
        assert_eq!(claim["outcome"], "claimed", "{id}: {claim}");
        assert_eq!(services[0].call(&format!("POST {path}/claim"), &json!({})), claim);
        if item == "gem" { &shop.gems_sold } else { &shop.hats_sold }.fetch_add(1, SeqCst);
    }
}

/// Lets the buyers go, however the operator's part ends.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn two_pods_walk_through_every_stage_under_load() {
    let (east, west) = (Rig::empty(), Mysql::start().unwrap());
    let redis = [Redis::start().unwrap(), Redis::start().unwrap()];
    let pods = [("east", east.database.url()), ("west", west.url())];
    let settings = pods.iter().zip(&redis).enumerate().map(|(number, ((name, url), redis))| {
        format!("[[pod]]\nname = '{name}'\nurl = '{url}'\nredis = '{}'\nshops = [{number}]\n", redis.url())
    });
    let config = PodConfig::new(&settings.collect::<String>());
    config.expect("migrate", "ok");
    for (number, (name, _)) in pods.iter().enumerate() {
        config.expect(&format!("--shop {number} stock set hat {HATS}"), "ok");
        config.expect(&format!("rollout set redis --pod {name}"), "ok");
    }
    let services = [Service::start(config.command()), Service::start(config.command())];
    let (shops, is_over) = (<[Shop; 2]>::default(), AtomicBool::new(false));

    let walk = |number: usize| {
        let (name, shop) = (pods[number].0, &shops[number]);
        let status = || config.expect(&format!("rollout status --pod {name}"), "ok")["pods"][0].clone();
        let mut carried = Vec::new();
        // One hold is carried over each change alone, and another to the very end.
        let mut change = |command: &str, stage: &str| {
            let ids = ["next", "last"].map(|until| format!("{until}-{}", carried.len()));
            for id in &ids {
                config.expect(&format!("--shop {number} reserve {id} hat=1"), "reserved");
            }
            config.expect(&format!("--shop {number} stock add gem {GEMS_PER_DELIVERY}"), "ok");
            shop.gems_delivered.fetch_add(GEMS_PER_DELIVERY, SeqCst);
            assert_eq!(config.expect(&format!("rollout {command} --pod {name}"), "ok")["stage"], stage);
            config.expect(&format!("--shop {number} claim {}", ids[0]), "claimed");
            let sold = shop.hats_sold.fetch_add(1, SeqCst);
            eventually(|| shop.hats_sold.load(SeqCst) > sold + 20);
            carried.push(ids[1].clone());
        };
        change("set shadow", "shadow");
        eventually(|| status()["comparisons"].as_u64() > Some(20));
        config.expect(&format!("rollout set mysql-only --pod {name}"), "refused");
        change("set mysql --force", "mysql");
        if name == "east" {
            redis[number].kill().unwrap();
            eventually(|| status()["mirror_failed"] != 0);
            redis[number].restart().unwrap();
            eventually(|| status()["redis_losses"] != 0);
        }
        shop.kill_marks.fetch_add(1, SeqCst);
        change("kill", "shadow");
        eventually(|| status()["phase"] == "steady");
        shop.kill_marks.fetch_add(1, SeqCst);
        change("set mysql --force", "mysql");
        change("set mysql-only --force", "mysql-only");
        for id in carried {
            config.expect(&format!("--shop {number} claim {id}"), "claimed");
            shop.hats_sold.fetch_add(1, SeqCst);
        }
    };
    thread::scope(|scope| {
        let _stop = StopOnDrop(&is_over);
        for buyer in 0..12 {
            let (number, item) = (buyer % 2, if buyer < 8 { "hat" } else { "gem" });
            let route = [&services[buyer / 2 % 2], &services[1 - buyer / 2 % 2]];
            let (shop, is_over) = (&shops[number], &is_over);
            scope.spawn(move || {
                for order in (0..).take_while(|_| !is_over.load(SeqCst)) {
                    buy(route, number, shop, &format!("{buyer}-{order}"), item);
                    thread::sleep(Duration::from_millis(20));
                }
            });
        }
        walk(0);
        assert_eq!(config.expect("rollout status", "ok")["pods"][1]["stage"], "redis");
        walk(1);
    });

    for (number, shop) in shops.iter().enumerate() {
        let gems = shop.gems_delivered.load(SeqCst) - shop.gems_sold.load(SeqCst);
        let stock = config.expect(&format!("--shop {number} stock show"), "ok");
        let levels: Vec<_> = stock["stock"].as_array().unwrap().iter().map(|row| row["on_hand"].clone()).collect();
        assert_eq!(levels, [gems, HATS - shop.hats_sold.load(SeqCst)].map(Value::from));
        assert!(gems >= 0 && shop.gems_sold.load(SeqCst) > 0 && shop.gems_refused.load(SeqCst) > 0);
    }
    assert_eq!(config.expect("audit", "ok")["shops"], 2);
    assert!(!east.tables().iter().any(|table| table.starts_with("shadow_")));
}

#[test]
fn one_database_takes_its_redis_from_the_environment_and_says_why_it_is_not_ready() {
    let rig = Rig::migrated();
    let run = |line: &str| {
        Ran::of(rig.command(&line.split(' ').collect::<Vec<_>>()).env("HOLDUP_REDIS", Redis::shared().unwrap().url()))
    };
    assert!(
        rig.expect("rollout set shadow", "refused")["obstacles"][0]["reason"].as_str().unwrap().contains("--redis")
    );
    rig.expect("stock set hat 1", "ok");
    run("--json rollout set shadow").json();
    rig.run("reserve a hat=1").assert_error(1, "HOLDUP_REDIS");

    rig.sql::<u8>("UPDATE shadow_inventory_ledger SET settled_on_hand = 0");
    eventually(|| {
        assert_eq!(run("reserve a\x1b[2J hat=1").status, Some(0));
        let has_example = run("rollout status").stdout.contains(r"reserve a\u{1b}[2J: Redis said reserved");
        assert_eq!(run("release a\x1b[2J").status, Some(0));
        has_example
    });
    let refused = run("rollout set mysql");
    assert!(refused.status == Some(3) && refused.stdout.contains("were mismatches"), "{refused:?}");
}

#[test]
fn a_command_with_the_wrong_redis_refuses_until_the_pod_is_moved_to_it() {
    let rig = Rig::migrated();
    let [old, new] = ["/0", "/1"].map(|number| Redis::shared().unwrap().url() + number);
    let run =
        |redis: &str, line: &str| Ran::of(rig.command(&line.split(' ').collect::<Vec<_>>()).env("HOLDUP_REDIS", redis));
    rig.expect("stock set hat 1", "ok");
    run(&old, "--json rollout set redis").json();
    run(&new, "reserve a hat=1").assert_error(1, "is not this pod's Redis");
    assert!(run(&new, "rollout use-redis").stdout.contains("is at redis on this Redis"));
    assert_eq!(run(&new, "--json reserve a hat=1").json()["outcome"], "reserved");
    run(&old, "claim a").assert_error(1, "rollout use-redis");
}
