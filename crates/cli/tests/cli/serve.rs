use std::fs;
use std::process::Command;

use serde_json::Value::Null;
use tempfile::NamedTempFile;

use crate::rig::{Ran, Rig, holdup};
use crate::service::Service;

const TOKEN: &str = "0123456789abcdef";

#[test]
fn the_python_example_reserves_and_claims() {
    let rig = Rig::migrated();
    rig.expect("stock set hat 3", "ok");
    let mut command = rig.command(&[]);
    command.env("HOLDUP_TOKEN", TOKEN);
    let service = Service::start(command);
    let buy = |checkout: &str, token: &str| {
        let mut python = Command::new("python3");
        python.args([concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/checkout.py"), checkout, "hat", "2"]);
        let ran = Ran::of(python.env("HOLDUP_API", &service.url).env("HOLDUP_TOKEN", token).env("no_proxy", "*"));
        ran.stdout + &ran.stderr
    };
    assert!(buy("order/1", "").starts_with("unauthorized"));
    assert_eq!(buy("order/1", TOKEN), "ship 2 hat from default\n");
    assert!(buy("order/2", TOKEN).starts_with("sold_out"));
    assert_eq!(rig.levels("hat"), ["default 1/0/1"]);
    assert_eq!(service.running.stop("TERM").status, Some(0));
}

#[test]
fn it_does_not_start_where_it_would_be_open_or_useless() {
    let rig = Rig::empty();
    rig.run("serve --listen 0.0.0.0:0").assert_error(2, "HOLDUP_TOKEN");
    rig.run("serve --token-file no-such-file").assert_error(2, "no-such-file");
    Ran::of(rig.command(&["serve"]).env("HOLDUP_TOKEN", "short")).assert_error(2, "16 to 1024");
    for tokens in [&["HOLDUP_METRICS_TOKEN"][..], &["HOLDUP_METRICS_TOKEN", "HOLDUP_TOKEN"]] {
        let tokens = tokens.iter().map(|name| (name, TOKEN));
        Ran::of(rig.command(&["serve"]).envs(tokens)).assert_error(2, "a different one");
    }
    rig.run("serve --listen 127.0.0.1:0").assert_error(1, "holdup migrate");
    assert!(Ran::of(holdup().args(["serve", "--openapi"])).stdout.contains("\"openapi\": \"3."));
}

#[test]
fn sighup_reloads_the_tokens_and_a_bad_file_changes_nothing() {
    const NEXT: &str = "the-next-token-0123";
    const METRICS: &str = "only-for-metrics-0123";
    let (rig, file) = (Rig::migrated(), NamedTempFile::new().unwrap());
    fs::write(&file, TOKEN).unwrap();
    let mut command = rig.command(&[]);
    command.env("HOLDUP_TOKEN_FILE", file.path()).env("HOLDUP_METRICS_TOKEN", METRICS);
    let mut service = Service::with_unread_log(command);
    for (text, note) in [(NEXT, "reloaded the tokens"), ("", "kept the old"), (METRICS, "kept the old")] {
        fs::write(&file, text).unwrap();
        service.running.signal("HUP");
        service.running.notes_until(note);
        assert_eq!([TOKEN, NEXT, METRICS].map(|token| service.status("/v1/shops/1/stock", token)), [401, 200, 401]);
        assert_eq!(service.status("/metrics", METRICS), 200);
    }
    assert_eq!(service.running.stop("TERM").status, Some(0));
}

#[test]
fn a_500_is_logged_with_its_cause() {
    let rig = Rig::migrated();
    let service = Service::with_unread_log(rig.command(&[]));
    rig.sql::<u8>("DROP TABLE reservations");
    assert_eq!(service.call("GET /v1/shops/1/reservations/a", &Null)["status"], 500);
    let log = service.running.stop("TERM").stderr;
    assert!(log.lines().any(|line| line.contains("500 to GET /v1/shops/") && line.contains("1146")), "{log}");
}
