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
        rig.connect().value(format!("SELECT @@{name}")) == value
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
    set_global("max_length_for_sort_data = 777, max_allowed_packet = 4096");
    let mut new = client_that_sees(&rig, "max_allowed_packet", "4096");
    for _ in 0..2 {
        assert_eq!(old.value("SELECT @@max_length_for_sort_data"), before);
        assert_eq!(new.value("SELECT @@max_length_for_sort_data"), "777");
    }
    assert_eq!(new.value("SELECT REPEAT('x', 5000) IS NULL"), "1");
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
    eventually("a new client has what init_connect gives", || rig.connect().value("SELECT @tenant") == "7");
    set_global("init_connect = ''");

    // Writes change some global variables too, and those are no reason to replace a connection.
    let rig = Rig::pool_for(&[&admin], 1, "");
    rig.connect().run("CREATE TABLE t (a INT)");
    for size in [501, 502] {
        rig.connect().run(format!("INSERT INTO t VALUES (1); SET GLOBAL max_connections = {size}"));
    }
    assert_eq!((rig.connect().value("SELECT COUNT(*) FROM t"), rig.pool().opened), ("2".into(), 1));

    // Each write of this account follows a reset, which takes the global values anew.
    let rig = Rig::pool_for(&[&plain_account(&admin, "CREATE TABLE zones (zone TEXT)")], 1, "");
    let mut writers = [rig.connect(), rig.connect()];
    let mut write = || writers.iter_mut().for_each(|writer| drop(writer.run("INSERT INTO zones VALUES (@@time_zone)")));
    (0..2).for_each(|_| write());
    set_global("time_zone = '+07:00', max_error_count = 9");
    (0..2).for_each(|_| write());
    assert_eq!(admin.connect().run("SELECT DISTINCT zone FROM zones").column(), ["SYSTEM"]);

    set_global("sql_select_limit = 1, max_join_size = 5");
    let rig = Rig::pool_for(&[&rig.direct], 1, "pool.trusted_programs = ['*']");
    let expected = rig.direct.connect().value(LIMITS);
    assert!(expected.starts_with("1 5"));
    assert_eq!(rig.connect().value(LIMITS), expected);
}
