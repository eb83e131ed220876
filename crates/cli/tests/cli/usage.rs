use std::{fs, io};

use holdup_throwaway_servers::Mysql;
use tempfile::NamedTempFile;

use crate::rig::{Ran, Rig, holdup};

const SECRET: &str = "hunter2";

fn run(line: &str) -> Ran {
    let ran = Ran::of(holdup().env_remove("MYSQLD").args(line.split(' ')));
    assert!(!ran.stderr.contains(SECRET), "{ran:?}");
    ran
}

fn config_file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

#[test]
fn bad_usage_gets_one_line_that_names_it() {
    for (line, cause) in [
        ("stock show", "HOLDUP_URL"),
        ("stock show --colour", "--colour"),
        ("reserv a", "'reserve'"),
        ("reserve a", "ITEM=N"),
        ("reserve a pen", "ITEM=N"),
        ("reserve a pen=0", "pen=0"),
        ("reserve a pen=-1", "pen=-1"),
        ("reserve a pen=1 --ttl soon", "--ttl"),
        ("extend a", "--ttl"),
        ("stock set pen 1.5", "1.5"),
        ("stock show --shop x", "--shop"),
        ("stock show --table-prefix a;b", "--table-prefix"),
        ("--json stock export", "FILE"),
        ("sweep --interval 1s", "--daemon"),
        ("sweep --daemon --interval 0s", "--interval"),
        ("bench", "--url"),
        ("bench --seconds nan", "--seconds"),
        ("bench --strategy fast", "unit-rows"),
        ("bench --buyers 2 --processes 3", "--processes"),
        ("migrate --config no-such.toml", "no-such.toml"),
        ("migrate --url postgres://app:hunter2@127.0.0.1/shop", "mysql://"),
        ("migrate --url mysql://app:hunter2@127.0.0.1", "no database"),
        ("migrate --url mysql://app:1/hunter2@127.0.0.1/shop", "URL"),
        ("migrate mysql://app:hunter2@127.0.0.1/shop", "unexpected argument"),
    ] {
        run(line).assert_error(2, cause);
    }
}

#[test]
fn a_bad_config_names_its_key_or_line() {
    for (text, cause) in [
        ("[database]\nuri = 'mysql://app:hunter2@127.0.0.1/shop'", "`uri`"),
        ("table_prefix = 'mine_'", "`table_prefix`"),
        ("[database]\nurl = 5", "database.url"),
        ("[database]\n\nurl = mysql://app:hunter2@127.0.0.1/shop", "line 3"),
        ("database = 'mysql://app:hunter2@127.0.0.1/shop'", "`database`"),
        ("[database]\nurl = 'mysql://app@127.0.0.1/shop'\ntable_prefix = 'A B'", "table_prefix"),
    ] {
        let file = config_file(text);
        run(&format!("migrate --config {}", file.path().display())).assert_error(2, cause);
    }
}

#[test]
fn an_option_beats_the_environment_which_beats_the_config() {
    let [configured, exported, typed] = [Rig::empty(), Rig::empty(), Rig::empty()];
    let file = config_file(&format!("[database]\nurl = '{}'\ntable_prefix = 'mine_'", configured.database.url()));
    let mut command = holdup();
    command.args(["--json", "migrate", "--config"]).arg(file.path());
    Ran::of(&mut command).json();
    Ran::of(command.env("HOLDUP_URL", exported.database.url())).json();
    Ran::of(command.args(["--url", &typed.database.url()])).json();
    for rig in [configured, exported, typed] {
        assert!(rig.tables().contains(&"mine_reservations".to_owned()));
    }
}

#[test]
fn no_password_appears_in_help_or_after_a_failed_login() {
    let url = format!("mysql://{}:{SECRET}@127.0.0.1:{}/holdup", Mysql::USER, Mysql::shared().unwrap().port());
    run(&format!("stock show --url {url}")).assert_error(1, "Access denied");
    let help = Ran::of(holdup().env("HOLDUP_URL", url).arg("--help"));
    assert!(help.status == Some(0) && help.stdout.contains("HOLDUP_URL") && !help.stdout.contains(SECRET));
}

#[test]
fn a_closed_pipe_leaves_the_exit_status_alone() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 1", "ok");
    let cases: [(&[&str], i32); 5] =
        [(&["stock", "show"], 0), (&["stock", "export"], 0), (&["--help"], 0), (&["show", "a"], 3), (&["nonsense"], 2)];
    for (args, expected) in cases {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let status = rig.command(args).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(expected), "{args:?}");
    }
}
