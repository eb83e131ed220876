use std::process::Command;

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
    rig.run("serve --listen 127.0.0.1:0").assert_error(1, "holdup migrate");
    assert!(Ran::of(holdup().args(["serve", "--openapi"])).stdout.contains("\"openapi\": \"3."));
}
