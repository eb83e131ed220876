//! State that neither the server's tracking nor the catalogue shows still reaches no other client.

use holdup_servers::Mysql;

use crate::client::Client;
use crate::rig::{Rig, new_account, new_schema, unique};

/// A pool whose account may use the data that `definitions` make, and read views, but see no trigger or routine.
fn for_plain_account(definitions: &str) -> Rig {
    let admin = new_schema(Mysql::shared().unwrap());
    let account = new_account(&admin, "", "");
    let (schema, user) = (admin.schema.as_ref().unwrap(), &account.user);
    admin.connect().run(format!(
        "{definitions}; REVOKE ALL ON {schema}.* FROM {user};
         GRANT SELECT, INSERT, UPDATE, DELETE, SHOW VIEW ON {schema}.* TO {user}"
    ));
    Rig::pool_for(&[&account], 2, "")
}

/// It comes after all others have left, and so gets the connection that they used.
fn newcomer(rig: &Rig) -> Client {
    rig.await_lent(0);
    rig.connect()
}

#[test]
fn a_trigger_that_the_account_cannot_see_has_only_its_own_clients_state() {
    let rig = for_plain_account(
        "CREATE TABLE parent (id INT AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 7; CREATE TABLE t (parent INT, n INT);
         CREATE TRIGGER hidden BEFORE INSERT ON t FOR EACH ROW
             SET NEW.parent = LAST_INSERT_ID(), NEW.n = (@n := IFNULL(@n, 0) + 1)",
    );
    for reading in ["SELECT @n", "PREPARE p FROM 'SELECT @n'; EXECUTE p", "BEGIN; SELECT @`n`"] {
        let mut writer = newcomer(&rig);
        writer.run("INSERT INTO parent VALUES ()");
        writer.run("INSERT INTO t VALUES ()");
        drop(writer);
        assert_eq!(newcomer(&rig).value(reading), "NULL", "{reading}");
    }
    (0..2).for_each(|_| drop(newcomer(&rig).run("INSERT INTO t VALUES ()")));
    let rows = rig.direct.connect().run("SELECT CONCAT(parent, ' ', n) FROM t").column();
    assert_eq!(rows, ["7 1", "8 1", "9 1", "0 1", "0 1"]);
}

fn assert_lock_stays_with(mut owner: Client, rig: &Rig, lock: &str) {
    assert_eq!(rig.connect().value(format!("SELECT GET_LOCK('{lock}', 0)")), "0");
    assert_eq!(owner.value(format!("SELECT IS_USED_LOCK('{lock}') = CONNECTION_ID()")), "1");
}

#[test]
fn a_lock_taken_out_of_sight_stays_with_its_client() {
    let locking = |lock: &str| format!("CREATE FUNCTION takes_it() RETURNS INT RETURN GET_LOCK('{lock}', 0)");
    let lock = unique("lock");
    let rig = for_plain_account(&format!("{}; CREATE VIEW v AS SELECT takes_it() AS a", locking(&lock)));
    let mut client = rig.connect();
    client.run("SELECT * FROM v");
    assert_lock_stays_with(client, &Rig::pool_for(&[&rig.direct], 2, ""), &lock);
    assert_eq!(super::pins(&rig), 1);

    let long = format!("SELECT LENGTH('{}'), takes_it()", "x".repeat(1_200_000));
    let cases: [&[&str]; 3] = [
        &["SELECT GET_LOCK('{other}', 0)", "{define}", "SELECT takes_it()", "SELECT RELEASE_LOCK('{other}')"],
        &["{define}", &long],
        &["SELECT `get_lock`('{lock}', 0)"],
    ];
    for case in cases {
        let (rig, lock, other) = (Rig::pooled(3, ""), unique("lock"), unique("lock"));
        let mut client = rig.connect();
        for sql in case {
            client.run(sql.replace("{define}", &locking(&lock)).replace("{lock}", &lock).replace("{other}", &other));
        }
        assert_lock_stays_with(client, &rig, &lock);
    }
}

#[test]
fn a_procedure_does_not_read_another_clients_counts() {
    let rig = Rig::pooled(1, "");
    rig.direct.connect().run(
        "CREATE TABLE t (a INT); CREATE PROCEDURE counts() SELECT ROW_COUNT();
         CREATE PROCEDURE pages() SELECT SQL_CALC_FOUND_ROWS a FROM t LIMIT 1",
    );
    let (mut writer, mut caller) = (rig.connect(), rig.connect());
    writer.run("INSERT INTO t VALUES (1), (2), (3)");
    assert_eq!(caller.value("CALL counts()"), "-1");
    caller.run("CALL pages()");
    assert_eq!(caller.value("SELECT FOUND_ROWS()"), "3");
}

#[test]
fn every_client_has_what_init_connect_gives() {
    let server = Mysql::builder().arg("--init-connect=SET @tenant = 7").start().unwrap();
    let account = new_account(&new_schema(&server), "", "");
    let rig = Rig::pool_for(&[&account], 2, "");
    for _ in 0..2 {
        let mut client = newcomer(&rig);
        assert_eq!(client.value("SELECT @tenant"), "7");
        client.run("SET @tenant = 8");
    }
}
