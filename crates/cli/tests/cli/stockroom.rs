use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::rig::{Rig, Running, eventually};

fn column(reply: &Value, list: &str, key: &str) -> Value {
    reply[list].as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn a_day_in_the_stockroom() {
    let rig = Rig::migrated();
    for (line, outcome) in [
        ("stock add hat 9 --location east --reason delivery", "ok"),
        ("stock transfer hat 10 --from east --to west", "insufficient"),
        ("stock transfer hat 4 --from east --to west --id van --reason rebalancing", "ok"),
        ("stock transfer hat 3 --from east --to west --id van", "conflict"),
        ("location set west --priority -1", "ok"),
        ("stock floor hat 1 --location east", "ok"),
        ("stock floor cap -2 --location west", "ok"),
        ("reserve b hat=1 cap=1 --one-location --reference Ann\x1b[2J --ttl 1h", "reserved"),
        ("reserve a hat=1 --ttl 2h", "reserved"),
        ("location set west --sells no --priority none", "ok"),
        ("stock remove hat", "held"),
    ] {
        rig.expect(line, outcome);
    }
    assert_eq!(column(&rig.expect("stock show hat mug cap", "ok"), "stock", "available"), json!([0, 4, 0]));
    assert_eq!(column(&rig.expect("location list", "ok"), "locations", "sells"), json!([true, false]));
    let first = rig.expect("list --item hat --limit 1", "ok");
    let second = rig.expect(&format!("list --item hat --after {}", first["next"].as_str().unwrap()), "ok");
    assert_eq!(
        [column(&first, "reservations", "id"), column(&second, "reservations", "id")],
        [json!(["b"]), json!(["a"])]
    );

    rig.expect("claim b", "claimed");
    for line in ["show b", "list --state claimed", "stock history hat"] {
        let text = rig.run(line).stdout;
        assert!(text.contains(r"Ann\u{1b}[2J") && !text.contains('\x1b'), "{text}");
    }
    let history = rig.run("stock history hat").stdout;
    let transfers = Vec::from_iter(history.lines().filter(|line| line.contains("transfer")));
    assert!(
        matches!(transfers[..], [line] if line.contains("east > west") && line.ends_with("rebalancing")),
        "{history}"
    );
    assert_eq!(rig.expect("stock remove hat --location east", "ok")["locations"], 1);
    assert_eq!(rig.levels("hat"), ["west 3/1/0"]);

    for (line, cause) in [
        ("stock transfer hat 1 --from west --to west", "two locations"),
        ("stock transfer hat -1 --from west --to east", "-1"),
        ("stock floor hat 1", "name the location"),
        ("location set West", "spell them alike"),
        ("location set west --sells maybe", "yes, no"),
        ("list --after 12", "not a cursor"),
        ("stock events --after 12", "past this shop's last event"),
    ] {
        rig.run(line).assert_error(2, cause);
    }
    assert_eq!(rig.expect("sweep", "ok")["events"], 2);
    rig.expect("sweep --keep-events 0s", "ok");
    rig.run("stock events --after 0").assert_error(1, "too old");
    rig.expect("audit", "ok");
}

#[test]
fn an_export_keeps_floors_and_its_unedited_ones_undo_nothing() {
    let (rig, folder) = (Rig::migrated(), tempfile::tempdir().unwrap());
    let file = folder.path().join("stock.csv").display().to_string();
    for line in ["stock set cap 5", "stock floor cap -4", "stock set hat 5", "stock floor hat 2"] {
        rig.expect(line, "ok");
    }
    let floors = |shop| column(&rig.expect(&format!("--shop {shop} stock show"), "ok"), "stock", "floor");
    for (shop, export) in [(2, "export"), (3, "export --for-editing")] {
        rig.expect(&format!("stock {export} {file}"), "ok");
        rig.expect(&format!("--shop {shop} stock import {file}"), "ok");
        assert_eq!(floors(shop), json!([-4, 2]));
    }

    rig.expect("stock floor hat 3", "ok");
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replacen("-4", "-9", 1)).unwrap();
    let plan = rig.expect(&format!("stock import {file} --dry-run"), "ok");
    assert_eq!(column(&plan, "changes", "floor"), json!([-9]));
    rig.expect(&format!("stock import {file} --reason spring"), "ok");
    assert_eq!(
        (floors(1), &rig.expect("stock history cap", "ok")["movements"][0]["reason"]),
        (json!([-9, 3]), &json!("spring"))
    );
    rig.expect(&format!("stock import {file} --overwrite"), "ok");
    assert_eq!(floors(1), json!([-9, 2]));
}

#[test]
fn a_reader_follows_events_while_other_processes_sell_restock_and_sweep() {
    const ITEMS: [&str; 3] = ["cap", "hat", "mug"];
    let rig = Rig::migrated();
    for item in ITEMS {
        rig.expect(&format!("stock set {item} 1"), "ok");
    }
    let sweepers = [(); 2].map(|()| Running::start(&mut rig.command(&["sweep", "--daemon", "--interval", "10ms"])));
    let (mut seen, mut cursor) = (Vec::new(), "0".to_owned());
    let mut follow = || {
        let page = rig.expect(&format!("stock events --after {cursor}"), "ok");
        cursor = page["next"].as_str().unwrap().to_owned();
        seen.extend(page["events"].as_array().unwrap().iter().cloned());
    };
    std::thread::scope(|scope| {
        let shopper = |number: usize| {
            for turn in 0..12 {
                let (id, item) = (format!("{number}-{turn}"), ITEMS[(turn / 2 + number) % 3]);
                let json = |line: String| rig.run(&format!("--json {line}")).json();
                match turn % 4 {
                    0 => json(format!("reserve {id} {item}=1 --ttl 100ms")),
                    2 => json(format!("stock add {item} 1")),
                    _ => [format!("reserve {id} {item}=1"), format!("claim {id}")].map(json)[1].take(),
                };
            }
        };
        let shoppers = [0, 1].map(|number| scope.spawn(move || shopper(number)));
        while !shoppers.iter().all(|shopper| shopper.is_finished()) {
            follow();
        }
    });
    eventually(|| column(&rig.expect("list", "ok"), "reservations", "id") == json!([]));
    for sweeper in sweepers {
        assert_eq!(sweeper.stop("TERM").status, Some(0));
    }
    rig.expect("sweep", "ok");
    follow();

    assert!(!seen.is_empty() && json!(seen) == rig.expect("stock events", "ok")["events"]);
    let latest = BTreeMap::from_iter(seen.iter().map(|event| (event["item"].as_str().unwrap(), &event["kind"])));
    for level in rig.expect("stock show", "ok")["stock"].as_array().unwrap() {
        let is_sold_out = latest.get(level["item"].as_str().unwrap()).is_some_and(|kind| *kind == "sold_out");
        assert_eq!(is_sold_out, level["available"] == 0, "{level}: {seen:?}");
    }
}
