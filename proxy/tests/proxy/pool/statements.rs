//! Cached prepared statements leave room under the server's limit.

use holdup_throwaway_servers::Mysql;
use holdup_wire::code;

use crate::client::{Client, Execution};
use crate::rig::{Rig, eventually, new_account, new_schema};

/// Prepares, runs and closes a statement that is like no other.
fn use_once(client: &mut Client, number: usize) {
    let (statement, answer) = client.prepare(&format!("SELECT {number}"));
    assert_eq!(answer.error(), None);
    assert_eq!(client.command(&statement.execute(Execution::Plain, &[])).error(), None);
    client.send(&statement.command(code::CLOSE_STATEMENT, b""));
}

#[test]
fn caches_are_sized_by_the_servers_limit_give_way_and_expire() {
    const LIMIT: usize = 400;
    let server = Mysql::builder().arg(format!("--max-prepared-stmt-count={LIMIT}")).start().unwrap();
    let admin = new_schema(&server);
    let (account, mut watcher) = (new_account(&admin, "", ""), admin.connect());
    let schema = if watcher.value("SELECT VERSION()").contains("MariaDB") { "information" } else { "performance" };
    let count =
        format!("SELECT variable_value FROM {schema}_schema.global_status WHERE variable_name = 'Prepared_stmt_count'");
    let mut on_server = || watcher.value(&count).parse::<usize>().unwrap();

    let rigs = [(); 2].map(|()| Rig::pool_for(&[&account], 2, ""));
    let mut clients = rigs.each_ref().map(Rig::connect);
    for number in 0..LIMIT {
        clients.iter_mut().for_each(|client| use_once(client, number));
    }
    assert!((20..=LIMIT / 2 + 2).contains(&on_server()), "{} statements", on_server());
    eventually("unused statements have expired", || on_server() == 0);

    // One connection has the cached statements, and the other meets the limit.
    let (rig, [first, second]) = (&rigs[0], &mut [rigs[0].connect(), rigs[0].connect()]);
    second.run("BEGIN; DO 1");
    (0..20).for_each(|number| use_once(first, number));
    let mut direct = admin.connect();
    while direct.prepare("SELECT 1").1.error().is_none() {}
    rig.await_lent(1);
    use_once(second, LIMIT);
    second.run("COMMIT");
    eventually("the pool has given way", || on_server() <= LIMIT - 15);

    // With no room to be made, the error is the server's.
    admin.connect().run("SET GLOBAL max_prepared_stmt_count = 0");
    assert_eq!(first.prepare("SELECT 2").1.error().map(|error| error.code), Some(1461));
    assert_eq!(first.value("SELECT 3"), "3");
}
