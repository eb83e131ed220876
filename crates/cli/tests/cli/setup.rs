use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use holdup_proxy::Config;
use tempfile::TempDir;

use crate::rig::{Ran, holdup};

pub(crate) fn printed(args: &[&str]) -> String {
    let ran = Ran::of(holdup().args(args));
    assert_eq!((ran.status, ran.stderr.as_str()), (Some(0), ""), "{ran:?}");
    ran.stdout
}

/// The commands that `--help` lists.
fn commands() -> Vec<String> {
    let help = printed(&["--help"]);
    let rows = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names.filter(|name| !["", "help"].contains(name)).map(String::from).collect();
    assert!(names.contains(&"proxy".into()), "{help}");
    names
}

/// The example config with every setting switched on: a setting has no space after its `#`.
fn every_setting() -> String {
    let is_setting = |rest: &&str| !rest.starts_with([' ', '#']);
    let example = printed(&["example", "config"]);
    example.lines().flat_map(|line| [line.strip_prefix('#').filter(is_setting).unwrap_or(line), "\n"]).collect()
}

fn proxy_settings(text: &str) -> Config {
    let mut table: toml::Table = toml::from_str(text).unwrap();
    table.retain(|key, _| !["database", "pod", "serve"].contains(&key));
    table.try_into().unwrap()
}

#[test]
fn bash_completes_commands_options_and_values() {
    let complete = |line: &str| {
        let script = r#"eval "$("$1" completions bash)"; COMP_WORDS=($2); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _holdup holdup "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"; echo "${COMPREPLY[*]}""#;
        let mut bash = Command::new("bash");
        bash.args(["-c", script, "bash", env!("CARGO_BIN_EXE_holdup"), line]).env_remove("HOLDUP_CONFIG");
        Ran::of(&mut bash).stdout.trim().to_owned()
    };
    assert_eq!(complete("holdup ben"), "bench");
    assert_eq!(complete("holdup stock imp"), "import");
    assert_eq!(complete("holdup proxy --back"), "--backend --backend-ca --backend-verify");
    assert_eq!(complete("holdup reserve --sho"), "--shop");
    assert_eq!(complete("holdup example sys"), "systemd systemd-serve");
}

#[test]
fn every_shell_gets_every_command() {
    let commands = commands();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = printed(&["completions", shell]);
        assert!(commands.iter().all(|command| script.contains(command)), "{shell}");
    }
}

#[test]
fn every_command_has_a_man_page_without_the_environments_secrets() {
    let directory = TempDir::new().unwrap();
    let pages = directory.path().join("man/man1");
    let mut command = holdup();
    command.env("HOLDUP_URL", "mysql://app:hunter2@127.0.0.1/shop").env("HOLDUP_BACKEND", "hunter2");
    Ran::of(command.args(["--json", "man"]).arg(&pages)).json();

    let page = |name: &str| fs::read_to_string(pages.join(format!("{name}.1"))).unwrap();
    assert_eq!(page("holdup").trim_end(), printed(&["man"]).trim_end());
    for command in commands() {
        let text = page(&format!("holdup-{command}"));
        assert!(text.contains(".SH SYNOPSIS") && !text.contains("hunter2"), "{text}");
    }
    assert!(page("holdup-proxy").contains("HOLDUP_LISTEN") && page("holdup-stock-import").contains("FILE"));
    Ran::of(holdup().arg("man").arg(pages.join("holdup.1"))).assert_error(1, "holdup.1");
}

#[test]
fn the_example_config_shows_the_true_defaults() {
    assert_eq!(proxy_settings(&printed(&["example", "config"])), Config::default());
    let without_the_examples = Config {
        http_hosts: Vec::new(),
        allow: Vec::new(),
        threads: None,
        tls_cert: None,
        tls_key: None,
        backend_ca: None,
        backend_verify: None,
        users: Vec::new(),
        budgets: Vec::new(),
        replicas: Vec::new(),
        monitor: None,
        reads: Vec::new(),
        ..proxy_settings(&every_setting())
    };
    assert_eq!(without_the_examples, Config::default());
}

#[test]
fn the_example_config_has_every_key() {
    let example: toml::Table = toml::from_str(&every_setting()).unwrap();
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("holdup.toml");
    for (header, name) in [
        ("", ""),
        ("[pool]", "pool"),
        ("[[user]]", "user"),
        ("[[budget]]", "budget"),
        ("[[reads]]", "reads"),
        ("[database]", "database"),
        ("[[pod]]", "pod"),
        ("[serve]", "serve"),
    ] {
        // The error for an unknown key lists the known ones.
        fs::write(&file, format!("{header}\nunknown = 1")).unwrap();
        let error = Ran::of(holdup().arg("migrate").arg("--config").arg(&file)).stderr;
        let listed = error.split_once("expected").unwrap().1.split(" in `").next().unwrap();
        let shown = example.get(name).map_or_else(|| example.to_string(), ToString::to_string);
        for key in listed.split('`').skip(1).step_by(2) {
            let is_shown = [format!("{key} = "), format!("[{key}]")].iter().any(|form| shown.contains(form));
            assert!(is_shown, "assets/holdup.toml lacks `{key}` {header}");
        }
    }
}

#[test]
fn the_units_command_runs_the_example_config_in_both_modes() {
    let directory = TempDir::new().unwrap();
    let here = format!("{}/", directory.path().display());
    fs::write(directory.path().join("reports.password"), "secret\n").unwrap();
    let unit = printed(&["example", "systemd"]).replace("/etc/holdup/", &here);
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/holdup ")).unwrap();

    let needs_certificates = |line: &&str| line.contains(".pem") || line.starts_with("backend_verify");
    let pooled: Vec<_> = every_setting().lines().filter(|line| !needs_certificates(line)).map(String::from).collect();
    let pooled = pooled.join("\n").replace("mode = \"session\"", "mode = \"transaction\"");
    let pooled = pooled.replace("db-2.internal:3306", "127.0.0.1:1").replace("db-3.internal:3306", "127.0.0.1:2");
    let backend = TcpListener::bind("127.0.0.1:0").unwrap();
    for config in [printed(&["example", "config"]), pooled] {
        fs::write(directory.path().join("holdup.toml"), config.replace("/etc/holdup/", &here)).unwrap();
        let mut command = holdup();
        command.args(start.split(' ')).args(["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]);
        // The backend is the test's own, so that the default port of a real server is left alone.
        command.env("HOLDUP_BACKEND", backend.local_addr().unwrap().to_string()).env("APP_PASSWORD", "secret");
        command.env("MONITOR_PASSWORD", "secret");
        let mut proxy = command.stdout(Stdio::piped()).spawn().unwrap();
        let announcement = BufReader::new(proxy.stdout.take().unwrap()).lines().next();
        proxy.kill().unwrap();
        let status = proxy.wait().unwrap();
        assert!(announcement.is_some_and(|line| line.unwrap().starts_with("Listening on")), "{status}");
    }
}
