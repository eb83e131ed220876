//! `SET GLOBAL`: a client has the values of its own login, whatever the age of the connection that it borrows.

use holdup_throwaway_servers::Mysql;
use holdup_wire::code;

use super::unseen::plain_account;
use crate::client::Client;
use crate::rig::{Rig, eventually, new_account, new_schema};

const LIMITS: &str = "SELECT CONCAT_WS(' ', @@sql_select_limit, @@max_join_size, @@sql_big_selects)";

/// The proxy may go by its last look at a login for a moment.
fn client_that_sees(rig: &Rig, name: &str, value: &str) -> Client {
    eventually(&format!("a new client has {name} = {value}"), || {
        rig.connect().query(format!("SELECT @@{name}")).column() == [value]
    });
    rig.connect()
}

#[test]
fn a_changed_global_reaches_new_clients_and_resets_but_not_old_clients() {
    let server = Mysql::builder().start().unwrap();
    let admin = new_schema(&server);
    let set_global = |assignments: &str| drop(admin.connect().run(format!("SET GLOBAL {assignments}")));
    let rig = Rig::pool_for(&[&new_account(&admin, "", "")], 1, "");
    let mut old = rig.connect();
    let before = old.value("SELECT @@max_length_for_sort_data");
    set_global("max_length_for_sort_data = 777");
    let mut new = client_that_sees(&rig, "max_length_for_sort_data", "777");
    for _ in 0..2 {
        assert_eq!(old.value("SELECT @@max_length_for_sort_data"), before);
        assert_eq!(new.value("SELECT @@max_length_for_sort_data"), "777");
    }
    old.command(&[code::RESET]);
    assert_eq!(old.value("SELECT @@max_length_for_sort_data"), "777");

    // A reset gives a connection a value that is taken back before any login has seen it.
    let rig = Rig::pool_for(&[&rig.direct], 2, "");
    let mut pinned = rig.connect();
    pinned.run("SET @x = 1");
    set_global("max_length_for_sort_data = 888");
    drop(pinned);
    eventually("the connection is reset", || rig.tag("(untagged)").open_holds == 0 && rig.pool().lent == 0);
    set_global("max_length_for_sort_data = 777");
    client_that_sees(&rig, "max_length_for_sort_data", "777");

    set_global("init_connect = 'SET @tenant = 7'");
    eventually("a new client has what init_connect gives", || rig.connect().query("SELECT @tenant").column() == ["7"]);
    set_global("init_connect = ''");

    // Writes change some global variables too, and those are no reason to replace a connection.
    let rig = Rig::pool_for(&[&admin], 1, "");
    rig.connect().run("CREATE TABLE t (a INT)");
    for size in [501, 502] {
        rig.connect().run(format!("INSERT INTO t VALUES (1); SET GLOBAL max_connections = {size}"));
    }
    assert_eq!((rig.connect().value("SELECT COUNT(*) FROM t"), rig.pool().opened), ("2".into(), 1));

    // The connection of a client that was pinned is reset, which takes the global values anew.
    let rig = Rig::pool_for(&[&plain_account(&admin, "DO 1")], 2, "");
    let (mut old, mut direct) = (rig.connect(), rig.direct.connect());
    for assignments in
        ["time_zone = '+07:00'", "max_join_size = 99999", "sort_buffer_size = 65536", "max_join_size = 88888"]
    {
        const READ: &str = "SELECT CONCAT_WS(' ', @@time_zone, @@max_join_size, @@sort_buffer_size)";
        let mut pinned = rig.connect();
        pinned.run("SET @x = 1");
        set_global(assignments);
        drop(pinned);
        rig.await_lent(0);
        assert_eq!(old.value(READ), direct.value(READ), "{assignments}");
        rig.await_lent(0);
    }

    set_global("sql_select_limit = 1, max_join_size = 5");
    let rig = Rig::pool_for(&[&rig.direct], 1, "pool.trusted_programs = ['*']");
    let expected = rig.direct.connect().value(LIMITS);
    assert!(expected.starts_with("1 5"));
    assert_eq!(rig.connect().value(LIMITS), expected);
}

#[test]
fn a_client_that_cannot_keep_its_global_values_is_disconnected() {
    let server = Mysql::builder().start().unwrap();
    let admin = new_schema(&server);
    let rig = Rig::pool_for(&[&plain_account(&admin, "DO 1")], 1, "");
    const IS_TOO_LONG: &str = "SELECT REPEAT('x', 5000) IS NULL";
    let (mut old, mut direct) = (rig.connect(), rig.direct.connect());
    old.run("DO 1");
    admin.connect().run("SET GLOBAL max_allowed_packet = 1073741824, binlog_row_image = MINIMAL");
    let mut new = client_that_sees(&rig, "max_allowed_packet", "1073741824");
    for _ in 0..2 {
        assert_eq!([old.value(IS_TOO_LONG), new.value(IS_TOO_LONG)], ["0", "0"]);
    }
    admin.connect().run("SET GLOBAL max_allowed_packet = 4096");
    assert_eq!(client_that_sees(&rig, "max_allowed_packet", "4096").value(IS_TOO_LONG), "1");
    assert_eq!(direct.value(IS_TOO_LONG), "0");
    let error = old.error(IS_TOO_LONG);
    assert!(error.code == 4031 && error.to_string().contains("`max_allowed_packet` has changed"), "{error}");
    old.expect_close();
}

#[test]
fn a_global_sql_auto_is_null_finds_the_clients_own_row() {
    let server = Mysql::builder().start().unwrap();
    let admin = new_schema(&server);
    let table = "SET GLOBAL sql_auto_is_null = 1; CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, who TEXT)";
    let rig = Rig::pool_for(&[&plain_account(&admin, table)], 3, "");
    for target in [rig.direct.clone(), rig.proxied()] {
        let mut clients = [("a", target.connect()), ("b", target.connect())];
        clients.iter_mut().for_each(|(who, client)| drop(client.run(format!("INSERT INTO t (who) VALUES ('{who}')"))));
        assert!(target.connect().run("SELECT who FROM t WHERE id IS NULL").column().is_empty());
        for (who, client) in &mut clients {
            assert_eq!(client.run("SELECT who FROM t WHERE id IS NULL").column(), [*who]);
        }
    }
}
