use holdup_throwaway_servers::Mysql;
use serde_json::json;

use crate::rig::{Ran, Rig, eventually};
use crate::service::{PodConfig, Service};

#[test]
fn a_bad_map_is_refused_with_its_fault() {
    let pod = |name: &str, rest: &str| {
        format!("[[pod]]\nname = '{name}'\nurl = 'mysql://app:hunter2@127.0.0.1:1/{name}'\n{rest}\n")
    };
    for (text, cause) in [
        (pod("a", "shops = [2]"), "shop 1 is in no pod"),
        (pod("a", "shops = ['1-9']") + &pod("b", "shops = [9]"), "shop 9 is listed twice"),
        (pod("a", "shops = ['9-1']"), "9-1"),
        (pod("a", "shops = [-1]"), "a shop is a number"),
        (pod("a", ""), "`shops`"),
        (pod("a", "shops = [1]\nredis = 'http://:hunter2@127.0.0.1'"), "Redis URL"),
        (pod("a", "shops = [1]\nredis_env = 'HOLDUP_UNSET'"), "HOLDUP_UNSET"),
        (pod("a", "shops = [1]\n[database]\nurl = 'mysql://app@127.0.0.1:1/shop'"), "the config has pods"),
    ] {
        let ran = PodConfig::new(&text).run("stock show");
        ran.assert_error(2, cause);
        assert!(!ran.stderr.contains("hunter2"), "{ran:?}");
    }
}

#[test]
fn shops_go_to_their_own_server_and_one_that_is_down_harms_no_other() {
    let (east, west_server) = (Rig::empty(), Mysql::start().unwrap());
    let west = Rig { database: west_server.database().clone() };
    let config = PodConfig::new(&format!(
        "[[pod]]\nname = 'east'\nurl = '{}'\nshops = [1, '3-9']\n[[pod]]\nname = 'west'\nurl = '{}'\nshops = [2]",
        east.database.url(),
        west.database.url()
    ));
    config.expect("migrate", "ok");
    for shop in 1..=3 {
        config.expect(&format!("--shop {shop} stock set hat 5"), "ok");
        config.expect(&format!("--shop {shop} reserve brief hat=1 --ttl 1ms"), "reserved");
    }
    let shops = |rig: &Rig| rig.sql::<u64>("SELECT shop_id FROM inventory_ledger ORDER BY 1");
    assert_eq!((shops(&east), shops(&west)), (vec![1, 3], vec![2]));
    assert_eq!(config.expect("sweep", "ok")["expired"], 3);
    west.sql::<u8>("UPDATE inventory_ledger SET allotted = allotted + 1");
    assert_eq!(config.expect("audit", "inconsistent")["inconsistent_shops"], json!([2]));
    config.expect("--shop 1 audit", "ok");
    assert_eq!(config.expect("audit --repair", "ok")["shops"], 3);
    config.run("rollout set redis").assert_error(2, "east, west");

    west_server.kill().unwrap();
    let service = Service::start(config.command());
    let reserve = |shop: u64| {
        let cart = json!({ "lines": [{ "item": "hat", "quantity": 1 }] });
        service.call(&format!("PUT /v1/shops/{shop}/reservations/a"), &cart)["outcome"].clone()
    };
    assert_eq!([reserve(1), reserve(2), reserve(10)], ["reserved", "unavailable", "unknown_shop"]);
    eventually(|| service.call("GET /readyz", &json!({}))["pods"] == json!({ "east": "mysql-only", "west": "down" }));
    config.expect("claim a", "claimed");
    config.run("--shop 2 claim a").assert_error(1, "unavailable");
    config.run("sweep").assert_error(1, "done in 1 of 2 pods");
    config.run("audit").assert_error(1, "done in 1 of 2 pods");
    east.sql::<u8>("UPDATE inventory_ledger SET allotted = allotted + 1 WHERE shop_id = 3");
    let audit = config.expect("audit", "inconsistent");
    assert!(audit["inconsistent_shops"] == json!([3]) && audit["error"].to_string().contains("west"), "{audit}");
    let status = config.expect("rollout status", "ok");
    assert!(status["pods"][0]["stage"] == "mysql-only" && status["pods"][1]["error"].is_string(), "{status}");
    assert!(Ran::of(config.command().args(["rollout", "status"])).stdout.contains("down"));

    west_server.restart().unwrap();
    eventually(|| reserve(2) == "reserved");
}
