use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::rig::{Ran, Rig, Running, eventually, holdup};
use crate::watched::Watched;

fn tag<'a>(reply: &'a Value, name: &str) -> &'a Value {
    reply["tags"].as_array().unwrap().iter().find(|tag| tag["conn_tag"] == name).unwrap()
}

#[test]
fn the_idle_checkout_is_measured_and_the_users_server_is_left_as_it_was() {
    let rig = Rig::empty();
    let ran = rig.run(&format!("--json demo --seconds 4 --url {}", rig.database.url()));
    let reply = ran.json();
    assert_eq!((&reply["outcome"], &reply["oversold"]), (&"ok".into(), &0.into()));

    // Each payment takes at least 100 ms, and a loaded machine only adds to that.
    let checkout = tag(&reply, "checkout_completion");
    let holds = checkout["holds"].as_f64().unwrap();
    assert!(holds > 0.0 && checkout["idle_seconds"].as_f64().unwrap() >= 0.09 * holds, "{checkout}");
    assert_eq!(tag(&reply, "product_page")["idle_seconds"], 0.0);
    let first = &reply["findings"][0];
    assert_eq!([&first["kind"], &first["conn_tag"]], ["idle_in_transaction", "checkout_completion"]);
    assert!(first["statement"].as_str().unwrap().ends_with("_orders (id, sku, cents, paid) VALUES (...)"), "{first}");

    let change = tag(&reply["comparison"], "checkout_completion");
    assert!(change["after"]["idle_seconds"].as_f64() < change["before"]["idle_seconds"].as_f64(), "{change}");
    let [free, capped] = &reply["beside_slow_caller"].as_array().unwrap()[..] else { panic!("{reply}") };
    assert!(free["waited_on_slow_caller_seconds"].as_f64() > Some(0.0), "{free}");
    assert!(capped["slow_caller_connections"].as_f64() <= capped["budget_max"].as_f64(), "{capped}");

    let (stuck, root) = (&reply["pile_up"], &reply["pile_up"]["findings"][0]);
    assert_eq!([&root["kind"], &root["conn_tag"]], ["blocks_others", "catalog_export"], "{stuck}");
    assert!(root["chain"].as_str().unwrap().ends_with("of product_page wait for migration"), "{root}");

    assert_eq!(rig.tables(), [""; 0]);
    assert!(!ran.stderr.contains(rig.database.opts().pass().unwrap()));
}

#[test]
fn the_printed_commands_work_until_ctrl_c_removes_everything() {
    let real_shop = Rig::empty();
    let temporary = tempfile::Builder::new().prefix("it's ").tempdir_in("/tmp").unwrap();
    let mut demo = Running::start(real_shop.command(&["--json", "demo"]).env("TMPDIR", temporary.path()));
    let notes = demo.notes_until("Measuring");
    let commands: Vec<&str> = notes.iter().filter_map(|line| line.strip_prefix("  ")).collect();
    let [_top, report, stats_port, shell, reserve, check] = commands[..] else { panic!("{notes:?}") };
    let paste = |command: &str, more: &str| {
        let mut terminal = Command::new("sh");
        Ran::of(terminal.args(["-c", &format!("{command} {more}")]).env("HOLDUP_URL", real_shop.database.url()))
    };

    let listed = paste(shell, "-e 'SHOW TABLES'");
    assert!(listed.stdout.contains("_orders"), "{listed:?}");
    assert_eq!(paste(reserve, "--json").json()["outcome"], "reserved");
    let checked = paste(check, "--json --units 50").json();
    assert_eq!((&checked["sold"], &checked["sold_out"]), (&50.into(), &450.into()));
    assert!(tag(&checked, "inventory_reserve")["holds"].as_u64() > Some(0));

    assert!(tag(&paste(report, "--json").json(), "inventory_reserve")["holds"].as_u64() > Some(0));
    assert!(paste(stats_port, "").stdout.contains("kind: "));

    assert_eq!(demo.stop("INT").json()["outcome"], "ok");
    assert!(TcpStream::connect(check.rsplit_once("http://").unwrap().1).is_err());
    assert_eq!(Path::read_dir(temporary.path()).unwrap().count(), 0);
    assert_eq!(real_shop.tables(), [""; 0]);
}

#[test]
fn the_shop_alone_runs_through_another_proxy_and_serves_its_metrics() {
    let proxy = Watched::start();
    let mut shop = Running::start(holdup().args(["--json", "demo", "--shop-only", "--url", &proxy.database.url()]));
    let notice = shop.notes_until("The shop is open").pop().unwrap();
    eventually(|| proxy.get("/metrics").contains("checkout_completion"));
    let request = ureq::get(notice.rsplit(' ').next().unwrap()).config().proxy(None).build();
    assert!(request.call().unwrap().body_mut().read_to_string().unwrap().contains("holdup_inventory_requests_total"));
    assert_eq!(shop.stop("TERM").json()["oversold"], 0);
    Ran::of(holdup().args(["demo", "--shop-only"])).assert_error(2, "--url");
}

#[test]
fn without_a_server_program_the_demo_says_what_to_run() {
    let ran = Ran::of(holdup().arg("demo").env_remove("MYSQLD"));
    assert!(ran.status == Some(1) && ran.stderr.contains("scripts/demo"), "{ran:?}");
}

#[test]
fn a_check_leaves_real_stock_alone() {
    let rig = Rig::migrated();
    rig.expect("stock set ticket 3", "ok");
    let tables = rig.tables();
    let ran = rig.run("check --units 20 --buyers 90");
    assert!(ran.status == Some(0) && ran.stdout.contains("20 bought, 70 were told"), "{ran:?}");
    assert_eq!((rig.tables(), rig.levels("ticket")), (tables, vec!["default 3/0/3".to_owned()]));

    rig.run("check --units 20 --buyers 20").assert_error(2, "--buyers");
    rig.run("check --from ftp://127.0.0.1").assert_error(2, "--from");
    let not_http = format!("127.0.0.1:{}", rig.database.port());
    rig.run(&format!("check --from {not_http}")).assert_error(1, &not_http);
}
