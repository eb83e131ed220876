//! State that neither the server's tracking nor the catalogue shows still reaches no other client.

use holdup_throwaway_servers::Mysql;
use holdup_wire::{Part, code, row_values};

use crate::client::{Client, Target};
use crate::rig::{Rig, new_account, new_schema, unique};

/// An account that may use the data that `definitions` make, and read views, but see no trigger or routine.
pub(crate) fn plain_account(admin: &Target, definitions: &str) -> Target {
    let account = new_account(admin, "", "");
    let (schema, user) = (admin.schema.as_ref().unwrap(), &account.user);
    admin.connect().run(format!(
        "{definitions}; REVOKE ALL ON {schema}.* FROM {user};
         GRANT SELECT, INSERT, UPDATE, DELETE, SHOW VIEW ON {schema}.* TO {user}"
    ));
    account
}

pub(super) fn for_plain_account(definitions: &str) -> Rig {
    Rig::pool_for(&[&plain_account(&new_schema(Mysql::shared().unwrap()), definitions)], 2, "")
}

pub(super) fn is_mariadb(rig: &Rig) -> bool {
    rig.direct.connect().value("SELECT VERSION()").contains("MariaDB")
}

pub(super) fn status(client: &mut Client, scope: &str, name: &str) -> u64 {
    let answer = client.run(format!("SHOW {scope} STATUS LIKE '{name}'"));
    let (_, row) = answer.0.iter().find(|(part, _)| *part == Part::Row).unwrap();
    str::from_utf8(row_values(row).unwrap()[1].unwrap()).unwrap().parse().unwrap()
}

/// It comes after all others have left, and so gets the connection that they used.
pub(super) fn newcomer(rig: &Rig) -> Client {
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
fn a_variable_from_a_trusted_tables_unseen_trigger_is_right_or_refused() {
    let account = plain_account(
        &new_schema(Mysql::shared().unwrap()),
        "CREATE TABLE t (a INT); CREATE TRIGGER hidden AFTER INSERT ON t FOR EACH ROW SELECT NEW.a INTO @last",
    );
    // MariaDB lists the trigger, so there trust in the table ends all checks.
    let trust = if account.connect().value("SELECT VERSION()").contains("MariaDB") {
        ""
    } else {
        "pool.trusted_programs = ['t']"
    };
    let rig = Rig::pool_for(&[&account], 2, trust);
    let mut client = rig.connect();
    client.run("INSERT INTO t VALUES (1)");
    rig.connect().run("BEGIN; SELECT @other");
    for reading in ["SELECT @last", "SET @copy = @last", "INSERT INTO t VALUES (@last)", "DELETE FROM t; SELECT @last"]
    {
        let refusal = client.query(reading).error().map(|error| error.to_string());
        assert_eq!(refusal.is_some_and(|text| text.contains("reading @last")), !is_mariadb(&rig), "{reading}");
    }
    client.run("BEGIN");
    client.run("INSERT INTO t VALUES (2)");
    assert_eq!(client.value("SELECT @last"), "2");
    client.run("COMMIT");
    assert_eq!(client.value("SELECT @n := @n + 1 FROM (SELECT @n := 0) AS start"), "1");
    client.run("SET @mine = NULL");
    assert_eq!(client.value("SELECT @mine"), "NULL");
    drop(client);
    assert_eq!(newcomer(&rig).value("INSERT INTO t VALUES (3); SELECT @last"), "3");
}

#[test]
fn a_procedure_that_fires_an_unseen_trigger_leaves_nothing_for_others() {
    let rig = for_plain_account(
        "CREATE TABLE t (a INT); CREATE TRIGGER hidden AFTER INSERT ON t FOR EACH ROW SELECT NEW.a INTO @last",
    );
    let (schema, user) = (rig.direct.schema.as_ref().unwrap(), &rig.direct.user);
    rig.admin().connect().run(format!("GRANT CREATE ROUTINE, EXECUTE ON {schema}.* TO {user}"));
    rig.direct.connect().run(
        "CREATE PROCEDURE adds() INSERT INTO t VALUES (1);
         CREATE FUNCTION adding() RETURNS INT BEGIN INSERT INTO t VALUES (2); RETURN 0; END",
    );
    for sql in ["CALL adds()", "SELECT adding()"] {
        newcomer(&rig).run(sql);
        assert_eq!(newcomer(&rig).value("SELECT @last"), "NULL", "{sql}");
    }
    assert_eq!(super::pins(&rig), 2);
}

const AUDITED: &str = "CREATE TABLE t (a INT); CREATE TABLE audit (id BIGINT, a INT);
    CREATE TRIGGER audits AFTER INSERT ON t FOR EACH ROW INSERT INTO audit VALUES (CONNECTION_ID(), NEW.a)";
const OWN_ROWS: &str = "SELECT a FROM audit WHERE id = CONNECTION_ID()";

#[test]
fn a_client_and_its_stored_programs_agree_on_the_connection_id() {
    let rig = Rig::pooled(2, "");
    rig.connect().run(format!(
        "{AUDITED}; CREATE VIEW mine AS SELECT a FROM audit WHERE id = CONNECTION_ID();
         CREATE TABLE stamped (id BIGINT DEFAULT (CONNECTION_ID()), a INT)"
    ));
    for (writing, reading, value) in [
        ("INSERT INTO t VALUES (1)", OWN_ROWS, "1"),
        ("INSERT INTO audit VALUES (CONNECTION_ID(), 2)", "SELECT a FROM mine", "2"),
        ("INSERT INTO stamped (a) VALUES (3)", "SELECT a FROM stamped WHERE id = CONNECTION_ID()", "3"),
    ] {
        let mut client = newcomer(&rig);
        client.run(writing);
        assert_eq!(client.run(reading).column(), [value], "{writing}");
    }
    let mut told = newcomer(&rig);
    assert_eq!(told.value("SELECT CONNECTION_ID()"), told.id.to_string());
    told.run("INSERT INTO t VALUES (4)");
    assert_eq!(told.run(OWN_ROWS).column(), ["4"]);
    drop(told);

    let trusting = Rig::pool_for(&[&rig.direct], 2, "pool.trusted_programs = ['t']");
    trusting.connect().run("SELECT CONNECTION_ID(); INSERT INTO t VALUES (5)");
    assert_eq!(super::pins(&trusting), 0);
}

#[test]
fn a_lookup_finds_the_id_that_an_unseen_trigger_stored() {
    let rig = for_plain_account(AUDITED);
    let mut late = rig.connect();
    late.run("INSERT INTO t VALUES (1)");
    assert_eq!(late.run(OWN_ROWS).column(), ["1"]);
    drop(late);
    let mut early = newcomer(&rig);
    assert!(early.run(OWN_ROWS).column().is_empty());
    early.run("INSERT INTO t VALUES (2)");
    assert_eq!(early.run(OWN_ROWS).column(), ["2"]);
}

#[test]
fn the_last_value_of_a_sequence_is_the_clients_own() {
    let rig = Rig::pooled(3, "");
    let mut admin = rig.connect();
    if !is_mariadb(&rig) {
        return assert_eq!(admin.error("CREATE SEQUENCE numbers").code, 1064);
    }
    for sql in [
        "CREATE SEQUENCE numbers",
        "CREATE TABLE by_default (id INT DEFAULT NEXT VALUE FOR numbers, a INT)",
        "CREATE TABLE by_trigger (id INT, a INT)",
        "CREATE TRIGGER numbering BEFORE INSERT ON by_trigger FOR EACH ROW SET NEW.id = NEXT VALUE FOR numbers",
    ] {
        admin.run(sql);
    }
    for table in ["by_default", "by_trigger"] {
        let mut clients = [newcomer(&rig), rig.connect()];
        (0..2).for_each(|index| drop(clients[index].run(format!("INSERT INTO {table} (a) VALUES ({index})"))));
        for (index, client) in clients.iter_mut().enumerate() {
            assert_eq!(client.value(format!("SELECT a FROM {table} WHERE id = LASTVAL(numbers)")), index.to_string());
        }
        assert_eq!(admin.value("SELECT PREVIOUS VALUE FOR numbers"), "NULL");
    }
    for sql in ["SELECT DEFAULT(id) FROM by_default", "ALTER TABLE by_trigger ADD n INT DEFAULT NEXTVAL(numbers)"] {
        newcomer(&rig).run(sql);
        assert_eq!(newcomer(&rig).value("SELECT LASTVAL(numbers)"), "NULL", "{sql}");
    }
}

#[test]
fn a_reset_does_not_list_the_variables_again() {
    let server = Mysql::builder().start().unwrap();
    let rig = Rig::pool_for(&[&new_account(&new_schema(&server), "", "")], 2, "");
    let mut client = rig.connect();
    let mut listings_after_reset = || {
        client.run("SET @x = 1");
        client.command(&[code::RESET]);
        status(&mut client, "SESSION", "Com_show_variables")
    };
    // The counter starts again at each reset, and only the first is followed by a listing.
    let [first, second, third] = [(); 3].map(|()| listings_after_reset());
    assert_eq!((second + 1, third + 1, rig.pool().opened), (first, first, 1));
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

#[test]
fn a_visible_program_that_uses_a_hidden_one_pins() {
    let (admin, other) = (new_schema(Mysql::shared().unwrap()), new_schema(Mysql::shared().unwrap()));
    let other = other.schema.unwrap();
    let account = plain_account(
        &admin,
        &format!(
            "CREATE TABLE parent (id INT AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 41; CREATE TABLE child (parent INT);
             CREATE TABLE noted (a INT); CREATE FUNCTION parents_id() RETURNS INT RETURN LAST_INSERT_ID();
             CREATE PROCEDURE notes(n INT) SELECT n INTO @last;
             CREATE TRIGGER links BEFORE INSERT ON child FOR EACH ROW SET NEW.parent = parents_id();
             CREATE TRIGGER noting AFTER INSERT ON noted FOR EACH ROW CALL notes(NEW.a);
             CREATE VIEW {other}.own AS SELECT CONNECTION_ID() AS id; CREATE VIEW shown AS SELECT id FROM {other}.own"
        ),
    );
    admin.connect().run(format!("GRANT TRIGGER ON {}.* TO {}", admin.schema.as_ref().unwrap(), account.user));
    let rig = Rig::pool_for(&[&account], 2, "");
    let mut client = newcomer(&rig);
    for sql in ["INSERT INTO parent VALUES ()", "INSERT INTO child VALUES ()"] {
        client.run(sql);
    }
    assert_eq!(client.value("SELECT parent FROM child"), "41");
    drop(client);
    newcomer(&rig).run("INSERT INTO noted VALUES (7)");
    assert_eq!(newcomer(&rig).value("SELECT @last"), "NULL");
    assert_eq!(newcomer(&rig).value("SELECT COUNT(*) FROM shown WHERE id = CONNECTION_ID()"), "1");
}

#[test]
fn an_unseen_trigger_that_a_routine_fires_starts_afresh_for_each_client() {
    let admin = new_schema(Mysql::shared().unwrap());
    let account = plain_account(
        &admin,
        "CREATE TABLE t (v INT, total INT);
         CREATE TRIGGER sums BEFORE INSERT ON t FOR EACH ROW SET NEW.total = (@sum := IFNULL(@sum, 0) + NEW.v);
         CREATE FUNCTION unread(n INT) RETURNS INT BEGIN INSERT INTO t (v) VALUES (n); RETURN 0; END",
    );
    let (schema, user) = (admin.schema.as_ref().unwrap(), &account.user);
    admin.connect().run(format!("GRANT CREATE ROUTINE, EXECUTE ON {schema}.* TO {user}"));
    account
        .connect()
        .run("CREATE FUNCTION readable(n INT) RETURNS INT BEGIN INSERT INTO t (v) VALUES (n); RETURN 0; END");
    let rig = Rig::pool_for(&[&account], 2, "pool.trusted_programs = ['unread']");
    for sql in ["INSERT INTO t (v) VALUES (1)", "SELECT readable(1)", "SELECT unread(1)", "SELECT unread(1)"] {
        newcomer(&rig).run(sql);
    }
    assert_eq!(account.connect().value("SELECT GROUP_CONCAT(total) FROM t"), "1,1,1,1");
}

#[test]
fn a_lock_from_an_unseen_trigger_ends_soon_after_its_client() {
    let lock = unique("lock");
    let rig = for_plain_account(&format!(
        "CREATE TABLE t (a INT); CREATE TRIGGER locks BEFORE INSERT ON t FOR EACH ROW SET NEW.a = GET_LOCK('{lock}', 0)"
    ));
    rig.connect().run("INSERT INTO t VALUES (0)");
    assert_eq!(rig.direct.connect().value(format!("SELECT GET_LOCK('{lock}', 50)")), "1");
}
