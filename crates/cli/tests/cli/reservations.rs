use std::thread;

use serde_json::json;

use crate::rig::{Rig, eventually};

#[test]
fn a_reservation_is_held_extended_and_partly_claimed() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 10", "ok");
    let reserved = rig.expect("reserve a pen=3 pen=1", "reserved");
    assert_eq!(reserved["lines"], json!([{ "item": "pen", "location": "default", "quantity": 4 }]));
    assert_eq!(rig.expect("reserve a pen=4", "reserved")["lines"], reserved["lines"]);
    rig.expect("reserve a pen=5", "conflict");
    rig.expect("reserve a pen=5 --replace", "reserved");
    assert_eq!(rig.levels("pen"), ["default 10/5/5"]);

    let extended = rig.expect("extend a --ttl 2h", "extended");
    assert!(extended["expires_at"].as_str() > reserved["expires_at"].as_str());
    let shown = rig.expect("show a", "ok");
    assert_eq!((&shown["state"], &shown["expires_at"]), (&json!("held"), &extended["expires_at"]));

    rig.expect("claim a pen=6", "conflict");
    rig.expect("claim a pen=2", "claimed");
    assert_eq!(rig.levels("pen"), ["default 8/0/8"]);
    assert_eq!(rig.expect("show a", "ok")["claimed"][0]["quantity"], 2);
    for line in ["release a", "extend a --ttl 1m", "reserve a pen=5"] {
        rig.expect(line, "already_claimed");
    }
}

#[test]
fn released_expired_and_unknown_ids_are_told_apart() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 2", "ok");
    for line in ["show a", "claim a", "release a", "extend a --ttl 1m"] {
        rig.expect(line, "not_found");
    }
    rig.expect("reserve a pen=2", "reserved");
    rig.expect("release a", "released");
    rig.expect("claim a", "already_released");

    rig.expect("reserve b pen=2 --ttl 20ms", "reserved");
    eventually(|| rig.expect("show b", "ok")["state"] == "expired");
    rig.expect("extend b --ttl 1m", "expired");
    rig.expect("claim b", "claimed");
    assert_eq!(rig.levels("pen"), ["default 0/0/0"]);
}

#[test]
fn locations_ship_in_the_order_given_and_every_short_line_is_listed() {
    let rig = Rig::migrated();
    for location in ["north", "south", "west"] {
        rig.expect(&format!("stock set pen 2 --location {location}"), "ok");
    }
    rig.expect("reserve a pen=3 --no-split", "sold_out");
    let refusal = rig.expect("reserve a pen=5 ink=1 --from west --from north", "sold_out");
    let ink = json!({ "item": "ink", "wanted": 1, "available": 0, "unknown_item": true });
    assert_eq!(refusal["short"], json!([ink, { "item": "pen", "wanted": 5, "available": 4 }]));
    let misspelt = rig.run("reserve a pen=3 ink=1 --from West --from north").stdout;
    assert!(misspelt.ends_with("The shop has no item \"ink\".\n\"pen\" is not kept in \"West\".\n"), "{misspelt}");
    rig.expect("reserve a pen=3 --from west --from north", "reserved");
    assert_eq!(rig.levels("pen"), ["north 2/1/1", "south 2/0/2", "west 2/2/0"]);
}

#[test]
fn rival_processes_get_exactly_the_stock() {
    let rig = &Rig::migrated();
    rig.expect("stock set pen 5", "ok");
    let statuses: Vec<_> = thread::scope(|scope| {
        let buyers: Vec<_> = (0..12).map(|n| scope.spawn(move || rig.run(&format!("reserve r{n} pen=1")))).collect();
        buyers.into_iter().map(|buyer| buyer.join().unwrap().status).collect()
    });
    let count = |wanted| statuses.iter().filter(|&&status| status == Some(wanted)).count();
    assert_eq!((count(0), count(3)), (5, 7));
}

#[test]
fn names_stay_text_in_sql_json_and_the_terminal() {
    let rig = Rig::migrated();
    let name = "a=b' \"*/ \\ \x1b[2J\u{9b}\n🙂";
    let line = format!("{name}=1");
    rig.json(&["stock", "set", name, "1", "--location", name, "--id", name]);
    let reserved = rig.json(&["reserve", name, &line, "--from", name]);
    assert_eq!(reserved["lines"], json!([{ "item": name, "location": name, "quantity": 1 }]));

    let commands: [&[&str]; 6] = [
        &["show", name],
        &["reserve", "other", &line],
        &["claim", name],
        &["stock", "show"],
        &["stock", "history", name],
        &["--json", "stock", "show"],
    ];
    for args in commands {
        let printed = String::from_utf8(rig.command(args).output().unwrap().stdout).unwrap();
        assert!(printed.contains('🙂') && !printed.contains(['\x1b', '\u{9b}']), "{args:?}: {printed:?}");
    }
}

#[test]
fn a_list_fills_its_page_however_many_reservations_do_not_match() {
    let rig = Rig::migrated();
    rig.expect("stock set hat 5", "ok");
    for id in ["a", "b", "c"] {
        rig.expect(&format!("reserve {id} hat=1"), "reserved");
        rig.expect(&format!("release {id}"), "released");
    }
    let digits = "(SELECT 0 UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4)";
    let many = ["a", "b", "c", "d", "e", "f"].map(|name| format!("{digits} AS {name}")).join(", ");
    rig.sql::<u8>(&format!("INSERT INTO reservation_endings SELECT 1, ROW_NUMBER() OVER (), 'other' FROM {many}"));

    let page = rig.expect("list --state released --item hat --limit 2", "ok");
    let rest =
        rig.expect(&format!("list --state released --item hat --after {}", page["next"].as_str().unwrap()), "ok");
    let ids = [&page, &rest].map(|page| page["reservations"].as_array().unwrap().iter().map(|found| &found["id"]));
    assert_eq!(ids.map(Vec::from_iter), [vec!["a", "b"], vec!["c"]]);
    assert!(rest["next"].is_null());
}
