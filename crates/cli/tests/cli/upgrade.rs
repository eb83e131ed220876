//! Upgrading while a process of the released version is selling.

use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;

use serde_json::json;

use crate::rig::{Ran, Rig, eventually};
use crate::service::Service;

const HATS: usize = 100_000;

fn released(rig: &Rig) -> Command {
    let mut command = Command::new(std::env::var_os("RELEASED_HOLDUP").unwrap());
    command.env("HOLDUP_URL", rig.database.url());
    command
}

#[test]
#[ignore = "scripts/test-upgrade builds the released binary and runs this"]
fn a_released_process_fails_cleanly_and_leaves_exact_counts() {
    let rig = Rig::empty();
    for line in ["migrate".to_owned(), format!("stock set hat {HATS}")] {
        Ran::of(released(&rig).arg("--json").args(line.split(' '))).json();
    }
    let old = Service::start(released(&rig));
    let (sales, is_migrated) = (AtomicU64::new(0), AtomicBool::new(false));
    let cart = json!({ "lines": [{ "item": "hat", "quantity": 1 }], "ttl_seconds": 3600 });

    // Each buyer gives the ids that it was told are claimed, and those that are only held.
    let buy = |buyer: usize| {
        let (mut claimed, mut held) = (Vec::new(), Vec::new());
        for id in (0..HATS / 10).map(|number| format!("{buyer}-{number}")) {
            let (path, is_late) = (format!("/v1/shops/1/reservations/{id}"), is_migrated.load(SeqCst));
            let reserve = old.call(&format!("PUT {path}"), &cart);
            if reserve["outcome"] != "reserved" {
                assert_eq!(reserve["outcome"], "error", "{reserve}");
                break;
            }
            assert!(!is_late, "the released process reserved after the upgrade");
            let claim = old.call(&format!("POST {path}/claim"), &json!({}));
            assert!(claim["outcome"] == "claimed" || claim["outcome"] == "error", "{claim}");
            if claim["outcome"] == "claimed" { &mut claimed } else { &mut held }.push(id);
            sales.fetch_add(1, SeqCst);
        }
        (claimed, held)
    };
    let (claimed, held): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let buyers: Vec<_> = (0..4).map(|buyer| scope.spawn(move || buy(buyer))).collect();
        eventually(|| sales.load(SeqCst) > 50);
        assert_eq!(rig.expect("migrate", "ok")["from"], 1);
        is_migrated.store(true, SeqCst);
        buyers.into_iter().map(|buyer| buyer.join().unwrap()).unzip()
    });
    let (claimed, held) = (claimed.concat(), held.concat());
    let on_hand = HATS - claimed.len();
    assert_eq!(rig.levels("hat"), [format!("default {on_hand}/{}/{}", held.len(), on_hand - held.len())]);
    for id in &held {
        rig.expect(&format!("claim {id}"), "claimed");
    }

    rig.expect("reserve new hat=1", "reserved");
    let before = rig.levels("hat");
    let change = json!({ "id": "late", "item": "hat", "add": 5 });
    for (request, body) in [
        ("POST /v1/shops/1/reservations/new/claim", json!({})),
        ("POST /v1/shops/1/reservations/new/release", json!({})),
        ("POST /v1/shops/1/stock/changes", change),
        ("GET /v1/shops/1/stock?item=hat", json!({})),
    ] {
        assert_eq!(old.call(request, &body)["outcome"], "error", "{request}");
    }
    Ran::of(released(&rig).args(["stock", "show"])).assert_error(1, "version 2");
    assert_eq!(rig.levels("hat"), before);
    rig.expect("audit", "ok");
}
