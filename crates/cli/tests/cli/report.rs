use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{Ran, holdup};
use crate::watched::{HOSTILE_TAG_SHOWN, Watched};

fn tag<'a>(reply: &'a Value, name: &str) -> &'a Value {
    reply["tags"].as_array().unwrap().iter().find(|tag| tag["conn_tag"] == name).unwrap()
}

#[test]
fn the_report_the_page_and_the_statistics_port_agree_with_the_metrics() {
    let proxy = Watched::start();
    let reply = proxy.report(&["--json"]).json();
    let finding = &reply["findings"][0];
    assert_eq!(
        [&finding["kind"], &finding["conn_tag"], &finding["statement"]],
        ["idle_in_transaction", "pay", "BEGIN; INSERT INTO orders VALUES (...)"]
    );

    let mut shell = Command::new("mysql");
    shell.args(["--no-defaults", "-h127.0.0.1", "-N", &format!("-P{}", proxy.stats_sql.port())]);
    let selected = Ran::of(shell.args(["-e", "SELECT held_seconds FROM conn_tags WHERE conn_tag = 'pay'"]));
    let page: Value = serde_json::from_str(&proxy.get("/api/view")).unwrap();
    let in_json = [&reply, &page].map(|figures| figures["tags"][0]["held_seconds"].as_f64().unwrap());
    for held in in_json.into_iter().chain([selected.stdout.trim().parse().unwrap()]) {
        assert!(held >= 0.2 && (held - proxy.held_seconds("pay")).abs() < 1e-6, "{held}");
    }

    let text = proxy.report(&[]).stdout;
    assert!(text.contains(HOSTILE_TAG_SHOWN) && text.contains("1. pay, ") && !text.contains("secret"), "{text}");
    let markdown = proxy.report(&["--format", "markdown", "--last-minute"]).stdout;
    assert!(markdown.contains("| `pay` | ") && markdown.contains(r"<b>\|@all` |"), "{markdown}");
}

#[test]
fn proxies_add_up_and_a_window_has_only_its_own_traffic() {
    let (first, second) = (Watched::start(), Watched::start());
    let twice = format!("{0},http://{0}/", second.http);
    assert_eq!(tag(&first.report(&["--format=json", "--from", &twice]).json(), "browse")["reads"], 6);
    assert_eq!(first.report(&["--json", "--seconds=0.05"]).json()["tags"], json!([]));

    let migrate = [env!("CARGO_BIN_EXE_holdup"), "migrate", "--url", &first.database.url()];
    let during = first.report(&[&["--json", "--"], &migrate[..]].concat()).json();
    assert!(
        tag(&during, "inventory_migrate")["writes"].as_u64() > Some(0)
            && !during["tags"].to_string().contains("browse")
    );
    first.report(&["--", "false"]).assert_error(1, "false failed");

    let not_http = format!("127.0.0.1:{}", first.database.port());
    first.report(&["--from", &not_http]).assert_error(1, "does not speak HTTP");
    let gone = second.http.to_string();
    second.process.stop("TERM");
    first.report(&["--from", &gone]).assert_error(1, &gone);
}

#[test]
fn a_comparison_is_per_second_and_limits_decide_the_exit_status() {
    let (proxy, home) = (Watched::start(), tempfile::tempdir().unwrap());
    let saved = home.path().join("before.json");
    let compare = format!("--compare={}", saved.display());
    let mut before = proxy.report(&["--json"]).json();
    // As 0.1.0 saved it.
    for tag in before["tags"].as_array_mut().unwrap() {
        for key in ["lock_wait_seconds", "waiting", "oldest_wait_seconds"] {
            tag.as_object_mut().unwrap().remove(key).unwrap();
        }
    }
    // The same work in a billionth of the time, so every rate has all but vanished. As Notepad saves it.
    before["window_seconds"] = 1e-9.into();
    fs::write(&saved, format!("\u{FEFF}{before:#}").replace('\n', "\r\n")).unwrap();
    let reply = proxy.report(&["--json", &compare, "--max=reads=-99%"]).json();
    let browse = tag(&reply["comparison"], "browse");
    assert!((browse["before"]["reads"].as_f64().unwrap() / 3e9 - 1.0).abs() < 1e-9);
    assert!(
        (browse["after"]["reads"].as_f64().unwrap() * reply["window_seconds"].as_f64().unwrap() - 3.0).abs() < 1e-9
    );
    assert!(proxy.report(&[&compare]).stdout.contains("In all: hold time -100%, reads -100%, transactions -100%."));

    before["window_seconds"] = 1e9.into();
    fs::write(&saved, before.to_string()).unwrap();
    for (limit, culprit) in [
        ("browse:reads=3", None),
        ("br*:reads=2", Some("browse")),
        ("p*:idle_share=0.01", Some("pay")),
        ("pay:max_ms=100", Some("pay")),
        ("pay:idle_in_transaction=0", Some("pay")),
        ("browse:idle_in_transaction=0", None),
        ("Pay::Job:reads=5", Some("Pay::Job")),
        ("transactions=+50%", Some("*")),
        ("browse:transactions=+0%", None),
    ] {
        let reply = proxy.report(&["--json", &compare, "--max", limit]).json();
        let outcome = if culprit.is_some() { "over_limit" } else { "ok" };
        assert_eq!(
            (reply["outcome"].as_str(), reply["breaches"][0]["conn_tag"].as_str()),
            (Some(outcome), culprit),
            "{limit}"
        );
    }
    let failed = proxy.report(&["--max=browse:reads=1"]);
    assert!(failed.status == Some(3) && failed.stdout.contains("browse:reads=1: browse has 3.00"), "{failed:?}");

    proxy.report(&["--max=p99=5"]).assert_error(2, "p99_ms");
    proxy.report(&["--max=reads=NaN"]).assert_error(2, "number");
    proxy.report(&["--max=reads=+5%"]).assert_error(2, "--compare");
    for (bytes, cause) in
        [(&b"Hold time by tag"[..], "--json report"), (b"\xFF\xFE{\0", "UTF-8"), (b"{}", "window_seconds")]
    {
        fs::write(&saved, bytes).unwrap();
        proxy.report(&[&compare]).assert_error(1, cause);
    }
}

#[test]
fn the_statistics_port_is_refused_beyond_loopback() {
    let args = ["proxy", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--stats-sql=0.0.0.0:0"];
    Ran::of(holdup().args(args)).assert_error(2, "loopback");
}
