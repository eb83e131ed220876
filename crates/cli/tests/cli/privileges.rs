//! Commands that make temporary tables, run by an account with few rights.

use holdup_throwaway_servers::{Mysql, Redis};

use crate::rig::{Ran, Rig, holdup};

const TO_MIGRATE: &str = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, CREATE ROUTINE, CREATE VIEW";

struct Account {
    url: String,
}

impl Account {
    fn with(privileges: &str, rig: &Rig) -> Self {
        let (name, port) = (rig.database.name(), rig.database.port());
        rig.sql::<u8>(&format!("CREATE USER {name}_app IDENTIFIED BY 'secret'"));
        rig.sql::<u8>(&format!("GRANT {privileges} ON {name}.* TO {name}_app"));
        Self { url: format!("mysql://{name}_app:secret@127.0.0.1:{port}/{name}") }
    }

    fn run(&self, line: &str) -> Ran {
        Ran::of(holdup().args(["--json", "--url", &self.url]).args(line.split(' ')))
    }

    /// The `GRANT` that the command asks for.
    #[track_caller]
    fn refusal(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!((ran.status, ran.stdout.as_str()), (Some(1), ""), "{line}: {ran:?}");
        let Some((_, grant)) = ran.stderr.split_once("an administrator can run: ") else { panic!("{line}: {ran:?}") };
        grant.trim().to_owned()
    }
}

fn tables_and_procedures(rig: &Rig) -> Vec<String> {
    let procedures = rig.sql("SELECT routine_name FROM information_schema.routines WHERE routine_schema = DATABASE()");
    [rig.tables(), procedures].concat()
}

#[test]
fn nothing_is_created_that_the_account_cannot_drop() {
    let (rig, redis) = (Rig::empty(), Redis::start().unwrap());
    let account = Account::with(TO_MIGRATE, &rig);
    assert_eq!(account.run("migrate").json()["outcome"], "ok");
    let before = tables_and_procedures(&rig);
    for line in [
        "check",
        "bench --strategy unit-rows",
        "demo --seconds 1",
        "demo --seconds 1 --shop-only",
        &format!("rollout set redis --redis {}", redis.url()),
    ] {
        let grant = account.refusal(line);
        assert!(grant.starts_with("GRANT DROP ON "), "{line}: {grant}");
        assert_eq!(tables_and_procedures(&rig), before, "{line}");
    }
    rig.sql::<u8>(&account.refusal("check"));
    assert_eq!(account.run("check --units 5").json()["outcome"], "ok");
    assert_eq!(tables_and_procedures(&rig), before);
}

#[test]
fn where_a_procedures_creator_gets_no_rights_the_grant_covers_procedures() {
    let server = Mysql::builder().arg("--automatic-sp-privileges=OFF").start().unwrap();
    let rig = Rig { database: server.database().clone() };
    let account = Account::with(TO_MIGRATE, &rig);
    let grant = account.refusal("check");
    assert!(grant.starts_with("GRANT DROP, ALTER ROUTINE ON "), "{grant}");
    assert_eq!(tables_and_procedures(&rig), [""; 0]);
    rig.sql::<u8>(&grant);
    assert_eq!(account.run("check --units 5").json()["outcome"], "ok");
    assert_eq!(tables_and_procedures(&rig), [""; 0]);
}

#[test]
fn the_manuals_first_grant_is_enough_for_its_first_commands() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/stock-database.md")).unwrap();
    let privileges = page.split_once("\nGRANT ").unwrap().1.split_once(" ON ").unwrap().0;
    let account = Account::with(privileges, &Rig::empty());
    for line in ["migrate", "check --units 5", "audit"] {
        assert_eq!(account.run(line).json()["outcome"], "ok", "{line}");
    }
}
