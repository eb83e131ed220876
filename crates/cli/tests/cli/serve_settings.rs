//! The `[serve]` section of the config file, and the unit that runs the service.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::rig::{Ran, Rig, holdup};
use crate::service::Service;
use crate::setup::printed;

const FIRST: &str = "the-first-token-0123";
const SECOND: &str = "the-second-token-0123";
const THIRD: &str = "the-third-token-0123";
const STOCK: &str = "/v1/shops/1/stock";

/// Holds `holdup.toml`, and each token in a file named `first`, `second` or `third`.
struct Files(TempDir);

impl Files {
    fn new(keys: &str) -> Self {
        let files = Self(TempDir::new().unwrap());
        for (name, token) in [("first", FIRST), ("second", SECOND), ("third", THIRD)] {
            fs::write(files.0.path().join(name), format!("{token}\n")).unwrap();
        }
        files.set(keys);
        files
    }

    fn set(&self, keys: &str) {
        fs::write(self.0.path().join("holdup.toml"), format!("[serve]\n{keys}")).unwrap();
    }

    fn command(&self, rig: &Rig, line: &str) -> Command {
        let mut command = rig.command(&["--config", "holdup.toml"]);
        command.args(line.split(' ')).current_dir(&self.0);
        command
    }
}

fn accepted(service: &Service, path: &str) -> Vec<&'static str> {
    [FIRST, SECOND, THIRD].into_iter().filter(|token| service.status(path, token) == 200).collect()
}

#[test]
fn a_token_comes_from_an_option_then_a_variable_then_the_file() {
    let (rig, files) = (Rig::migrated(), Files::new("listen = '127.0.0.1:0'\ntoken_file = 'first'"));
    let accepted_by = |command: &mut Command| accepted(&Service::exactly(command), STOCK);
    assert_eq!(accepted_by(&mut files.command(&rig, "serve")), [FIRST]);
    assert_eq!(accepted_by(files.command(&rig, "serve").env("HOLDUP_TOKEN", SECOND)), [SECOND]);
    assert_eq!(accepted_by(files.command(&rig, "serve --token-file third").env("HOLDUP_TOKEN", SECOND)), [THIRD]);

    files.set("listen = '127.0.0.1:0'\ntoken_env = 'MINE'\nmetrics_token_file = 'third'");
    let service = Service::exactly(files.command(&rig, "serve").env("MINE", SECOND));
    assert_eq!((accepted(&service, STOCK), accepted(&service, "/metrics")), (vec![SECOND], vec![SECOND, THIRD]));
}

#[test]
fn a_bad_setting_is_named_and_no_token_is_quoted() {
    let rig = Rig::empty();
    for (keys, cause) in [
        ("listen = '8033'", "`serve.listen`"),
        ("listen = '0.0.0.0:0'", "`serve.token_file`"),
        ("max_requests = 0", "`serve.max_requests`"),
        ("max_connections = 70000", "`serve.max_connections`"),
        ("keep = 'long'", "`serve.keep`"),
        ("keep_events = 30", "`serve.keep_events`"),
        ("sweep = 'no'", "`serve.sweep`"),
        ("token_file = 'missing'", "cannot read `serve.token_file` missing"),
        ("token_file = 'holdup.toml'", "`serve.token_file`: a token is 16 to 1024"),
        ("token_file = 'first'\ntoken_env = 'PATH'", "not both"),
        ("token_file = 'first'\nmetrics_token_env = 'UNSET'", "`serve.metrics_token_env`: the variable"),
        (&format!("token_env = '{FIRST}'"), "`serve.token_env`: the variable"),
        (&format!("token = '{FIRST}'"), "unknown field `token`"),
        (&format!("token = {FIRST}"), "holdup.toml, line 2"),
    ] {
        let ran = Ran::of(&mut Files::new(keys).command(&rig, "serve"));
        ran.assert_error(2, cause);
        assert!(!ran.stderr.contains(FIRST), "{ran:?}");
    }
}

#[test]
fn sighup_takes_the_tokens_from_the_file_and_never_opens_the_service() {
    let (rig, files) = (Rig::migrated(), Files::new(""));
    let mut service = Service::exactly(&mut files.command(&rig, "serve --listen 127.0.0.1:0"));
    let mut reload = |keys: &str, last_note: &str| {
        files.set(keys);
        service.running.signal("HUP");
        (service.running.notes_until(last_note).concat(), accepted(&service, STOCK))
    };
    assert_eq!(reload("token_file = 'first'", "reloaded the tokens").1, [FIRST]);
    assert_eq!(reload("", "kept the old tokens: the token is removed only by a restart").1, [FIRST]);
    assert_eq!(reload("token_file = 'second'\nunknown = 1", "kept the old tokens").1, [FIRST]);
    let (log, tokens) = reload("token_file = 'second'\nmax_requests = 9\nlisten = '127.0.0.1:1'", "reloaded the");
    assert_eq!(tokens, [SECOND]);
    assert!(log.contains("`serve.max_requests` changes only with a restart") && !log.contains("listen"), "{log}");
}

#[test]
fn sweep_keeps_what_the_service_would() {
    let (rig, files) = (Rig::migrated(), Files::new("keep = '0s'"));
    rig.expect("stock set hat 1", "ok");
    rig.expect("reserve cart hat=1", "reserved");
    rig.expect("release cart", "released");
    let pruned = |line| Ran::of(&mut files.command(&rig, line)).json()["pruned"].clone();
    assert_eq!(pruned("--json sweep --keep 1d"), 0);
    assert_eq!(pruned("--json sweep"), 1);
}

#[test]
fn the_units_command_runs_the_example_config_and_stops_cleanly() {
    let (rig, files) = (Rig::migrated(), Files::new(""));
    let here = format!("{}/", files.0.path().display());
    let config = printed(&["example", "config"])
        .replace("#token_file = \"/etc/holdup/token\"", &format!("token_file = '{here}first'"))
        .replace("#listen = \"127.0.0.1:8033\"", "listen = '127.0.0.1:0'");
    fs::write(files.0.path().join("holdup.toml"), config).unwrap();
    let unit = printed(&["example", "systemd-serve"]).replace("/etc/holdup/", &here);
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/holdup ")).unwrap();

    let service = Service::exactly(holdup().args(start.split(' ')).env("HOLDUP_URL", rig.database.url()));
    assert_eq!(accepted(&service, STOCK), [FIRST]);
    assert_eq!(service.running.stop("TERM").status, Some(0));
}

#[test]
fn both_units_have_the_same_sandbox() {
    let [proxy, serve] = ["systemd", "systemd-serve"].map(|unit| printed(&["example", unit]));
    let sandbox = |unit: &str| unit.split_once("CapabilityBoundingSet=").unwrap().1.to_owned();
    assert_eq!(sandbox(&serve), sandbox(&proxy));
}
