use holdup_throwaway_servers::Mysql;
use serde_json::{Value, json};

use crate::rig::{Rig, Running, eventually};

#[test]
fn counts_are_set_adjusted_and_compared() {
    let rig = Rig::migrated();
    assert_eq!(rig.expect("stock set pen -2", "ok")["on_hand"], -2);
    rig.expect("stock add pen 12 --expect -2", "ok");
    rig.expect("stock add pen -3", "ok");
    assert_eq!(rig.expect("stock set pen 50 --expect 10", "stale")["on_hand"], 7);
    assert_eq!(
        rig.run("stock show").stdout,
        "item  location  on hand  held  available\npen   default         7     0          7\n"
    );
    assert!(rig.levels("ink").is_empty());
}

#[test]
fn a_change_repeated_with_its_id_is_made_once() {
    let rig = Rig::migrated();
    let id = rig.expect("stock add pen 5", "ok")["id"].as_str().unwrap().to_owned();
    rig.expect(&format!("stock add pen 5 --id {id}"), "ok");
    rig.expect(&format!("stock add pen 6 --id {id}"), "conflict");
    assert_eq!(rig.levels("pen"), ["default 5/0/5"]);
}

#[test]
fn a_change_cut_off_midway_names_the_id_that_repeats_it() {
    let server = Mysql::builder().durable().start().unwrap();
    let rig = Rig { database: server.database().clone() };
    rig.expect("migrate", "ok");
    rig.sql::<u8>("CREATE TRIGGER stall BEFORE INSERT ON inventory_movements FOR EACH ROW SET @slept = SLEEP(600)");
    let mut adding = Running::start(&mut rig.command(&["stock", "add", "pen", "5"]));
    eventually(|| rig.sql::<u8>("SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'") == [1]);
    server.kill().unwrap();
    let message = adding.notes_until("--id").pop().unwrap();
    let id = message.trim_end_matches(')').rsplit_once(' ').unwrap().1;

    server.restart().unwrap();
    rig.sql::<u8>("DROP TRIGGER IF EXISTS stall");
    for _ in 0..2 {
        rig.expect(&format!("stock add pen 5 --id {id}"), "ok");
    }
    assert_eq!(rig.levels("pen"), ["default 5/0/5"]);
}

#[test]
fn an_omitted_or_misspelt_location_adds_no_stock() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 5 --location East", "ok");
    for verb in ["set", "add"] {
        rig.run(&format!("stock {verb} pen 3")).assert_error(2, r#"no location is given, and "pen" is kept in "East""#);
        rig.run(&format!("stock {verb} ink 3 --location east")).assert_error(2, "--similar-locations");
    }
    rig.expect("stock add pen 1 --location east --similar-locations", "ok");
    rig.expect("stock set pen 2 --location default", "ok");
    rig.expect("stock add pen 1", "ok");
    assert_eq!(rig.levels("pen"), ["East 5/0/5", "default 3/0/3", "east 1/0/1"]);
}

#[test]
fn shops_and_prefixes_are_apart() {
    let rig = Rig::migrated();
    rig.expect("migrate --table-prefix other_", "ok");
    rig.expect("stock set pen 1", "ok");
    rig.expect("reserve a pen=1 --shop 2", "sold_out");
    rig.expect("reserve a pen=1 --table-prefix other_", "sold_out");
    rig.expect("reserve a pen=1 --shop 1", "reserved");
}

#[test]
fn history_lists_every_change_with_its_cause() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 10 --id count", "ok");
    rig.expect("reserve order-1 pen=3", "reserved");
    rig.expect("claim order-1", "claimed");
    rig.expect("stock add pen 4 --location annex --id delivery", "ok");

    let history = |options: &str| rig.expect(&format!("stock history pen{options}"), "ok")["movements"].clone();
    let brief = |movements: &Value| -> Vec<Value> {
        let brief =
            |row: &Value| json!([row["location"], row["cause"], row["reference"], row["delta"], row["on_hand"]]);
        movements.as_array().unwrap().iter().map(brief).collect()
    };
    let all = history("");
    let expected = [
        json!(["annex", "add", "delivery", 4, 4]),
        json!(["default", "claim", "order-1", -3, 7]),
        json!(["default", "set", "count", 10, 10]),
    ];
    assert_eq!(brief(&all), expected);
    assert_eq!(brief(&history(" --limit 1")), expected[..1]);
    assert_eq!(brief(&history(&format!(" --location default --before {}", all[1]["number"]))), expected[2..]);
}
