//! Random interleaved clients, played directly and through a small pool.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use holdup_proxy::stats::ReadRoute;
use holdup_throwaway_servers::Mysql;
use holdup_wire::code;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::unseen::plain_account;
use crate::client::{Answer, CLASSIC, Client, Execution, MODERN, Statement, Target};
use crate::cluster::{Servers, start};
use crate::replay::{assert_same, comparable, drop_early_hints, drop_stale_warning_count};
use crate::rig::{Rig, new_schema, unique};

const CLIENTS: usize = 5;
const POOL_SIZE: usize = 3;
const STEPS: usize = 1200;

const PROGRAMS: &str =
    "CREATE PROCEDURE sets_zone(n INT) BEGIN SET time_zone = CONCAT('-0', n + 1, ':30'); SELECT n; END;
    CREATE FUNCTION counts(n INT) RETURNS INT RETURN @x := n";

/// In a recipe `{c}` is the client, `{o}` any client, `{n}` a digit and `{lock}` a lock's name. A client writes only
/// its own tables, so that one thread can play them all and never wait for a row.
type Recipe = &'static [&'static str];

/// These leave the client without a connection.
const PASSING: &[Recipe] = &[
    &["SELECT COUNT(*), SUM(v), GROUP_CONCAT(v ORDER BY id) FROM t{o}"],
    &["INSERT INTO t{c} (v) VALUES ({n}), ({n})"],
    &["INSERT INTO t{c} (v) VALUES ({n})", "SELECT LAST_INSERT_ID(), ROW_COUNT()"],
    &["INSERT INTO t{c} (id, v) VALUES ({n}, LAST_INSERT_ID())", "SHOW WARNINGS"],
    &["INSERT IGNORE INTO t{c} (id) VALUES ({n})", "SHOW COUNT(*) WARNINGS", "SHOW WARNINGS"],
    &["UPDATE t{c} SET v = {n} WHERE id % 3 = 0", "SELECT ROW_COUNT()"],
    &["DELETE FROM t{c} WHERE v = {n}"],
    &["SELECT SQL_CALC_FOUND_ROWS id FROM t{o} ORDER BY id LIMIT 2", "SELECT FOUND_ROWS()"],
    &["SELECT {n} + 'x'", "SELECT @@warning_count"],
    &["SELECT nothing", "SHOW ERRORS"],
    &["SELECT LAST_INSERT_ID(), @x IS NULL, DATABASE(), 'a' || 'b', FROM_UNIXTIME(0), 1 / 3, 'a' = 'A'"],
    &["SELECT @@sql_mode, @@collation_connection, @@foreign_key_checks, @@autocommit"],
    &["SELECT /*!80000 @@transaction_isolation */ /*M! @@tx_isolation */"],
    &["SELECT * FROM scratch"],
    &["SELECT IS_FREE_LOCK('{lock}')"],
    &["SET time_zone = '+0{n}:00'"],
    &["SET sql_mode = 'PIPES_AS_CONCAT', foreign_key_checks = {n}"],
    &["SET sql_mode = DEFAULT, group_concat_max_len = 1{n}"],
    &["SET NAMES latin1"],
    &["SET NAMES utf8mb4 COLLATE utf8mb4_bin"],
    &["SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"],
    &["SET div_precision_increment = {n}; SELECT 2 / 3; SELECT nothing; SET time_zone = '-01:00'"],
    &["USE information_schema", "SELECT DATABASE()", "USE {schema}"],
    &["DO LAST_INSERT_ID({n})"],
    &["SELECT {n} + 'x'", "SHOW WARNINGS; SELECT @@warning_count, ROW_COUNT()"],
    &["SELECT {n} + 'x'; SHOW COUNT(*) WARNINGS", "SHOW WARNINGS"],
    &["DO {n}; SHOW ERRORS; SHOW WARNINGS"],
    &["SELECT id FROM t{c} ORDER BY id; UPDATE t{c} SET v = {n} WHERE id % 2 = 0", "SELECT FOUND_ROWS() AS n LIMIT 1"],
    &["SELECT id FROM t{c} ORDER BY id", "INSERT INTO t{c} (v) VALUES ({n}); SELECT FOUND_ROWS() AS n, ROW_COUNT()"],
    &["INSERT INTO t{c} (v) VALUES ({n}); SELECT nothing; DELETE FROM t{c}", "SHOW WARNINGS; SELECT LAST_INSERT_ID()"],
    &["SET sql_select_limit = 0", "INSERT INTO t{c} (v) VALUES (LAST_INSERT_ID())", "SET sql_select_limit = {n}"],
    &["SET sql_select_limit = DEFAULT, sql_safe_updates = 0"],
    &["SET sql_safe_updates = 1, max_sort_length = 8{n}"],
    &["SET /*!80000 max_execution_time = 60000{n} */ /*M! max_statement_time = 60{n} */"],
    &["UNLOCK TABLES"],
    &["COMMIT"],
    &["BEGIN", "ROLLBACK"],
    &["!prepare"],
    &["!execute"],
    &["!execute"],
    &["!ping"],
];

/// These hold a connection, and end by giving it back. Passing recipes come between their statements.
const HOLDING: &[Recipe] = &[
    &["BEGIN", "COMMIT"],
    &["START TRANSACTION", "SAVEPOINT s", "ROLLBACK TO s", "ROLLBACK"],
    &["SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", "BEGIN", "COMMIT"],
    &["SET TRANSACTION READ ONLY; BEGIN", "ROLLBACK"],
    &["START TRANSACTION WITH CONSISTENT SNAPSHOT", "CREATE TABLE IF NOT EXISTS other{c} (a INT)", "ROLLBACK"],
    &["SET autocommit = 0", "SAVEPOINT s", "ROLLBACK TO s", "COMMIT", "ROLLBACK", "SET autocommit = 1"],
    &["SELECT GET_LOCK('{lock}', 0)", "SELECT RELEASE_LOCK('{lock}')"],
    &["CREATE TEMPORARY TABLE scratch (a INT)", "INSERT INTO scratch VALUES ({n})", "DROP TABLE scratch"],
    &["LOCK TABLES locked{c} WRITE", "INSERT INTO locked{c} VALUES ({n})", "UNLOCK TABLES"],
    &["LOCK TABLES locked{c} READ", "CREATE TEMPORARY TABLE scratch (a INT)", "DROP TABLE scratch", "BEGIN", "COMMIT"],
    &[
        "LOCK TABLES locked{c} READ; CREATE TEMPORARY TABLE scratch (a INT); DROP TABLE scratch; SELECT nothing",
        "UNLOCK TABLES",
    ],
    &["CREATE TEMPORARY TABLE scratch (a INT); LOCK TABLES locked{c} WRITE", "UNLOCK TABLES; DROP TABLE scratch"],
    &["SET max_join_size = 1{n}, max_error_count = 1", "!reset"],
    &["SET @x = {n}", "SELECT @x", "!reset"],
    &["SELECT counts({n})", "BEGIN", "SELECT @x", "!reconnect"],
    &["CALL sets_zone({n})", "!reset"],
    &["BEGIN", "!reset"],
];

/// Which client sends what. One connection is always left for those that only pass.
fn script(seed: u64, schema: &str, lock: &str) -> Vec<(usize, String)> {
    let mut random = StdRng::seed_from_u64(seed);
    let [mut passing, mut holding]: [[VecDeque<&str>; CLIENTS]; 2] = Default::default();
    let step = |_| {
        let client = random.random_range(0..CLIENTS);
        let holders = holding.iter().filter(|rest| !rest.is_empty()).count();
        if passing[client].is_empty() {
            if holding[client].is_empty() && holders < POOL_SIZE - 1 && random.random_bool(0.2) {
                holding[client].extend(*HOLDING.choose(&mut random).unwrap());
                passing[client].extend(holding[client].pop_front());
            } else if !holding[client].is_empty() && random.random_bool(0.4) {
                passing[client].extend(holding[client].pop_front());
            } else {
                passing[client].extend(*PASSING.choose(&mut random).unwrap());
            }
        }
        let text = passing[client].pop_front().unwrap();
        let (other, digit) = (random.random_range(0..CLIENTS), random.random_range(0..10));
        let numbers = [("{c}", client), ("{o}", other), ("{n}", digit)];
        let text = text.replace("{schema}", schema).replace("{lock}", lock);
        (client, numbers.iter().fold(text, |text, (name, number)| text.replace(name, &number.to_string())))
    };
    (0..STEPS).map(step).collect()
}

struct Player {
    client: Client,
    statements: Vec<Statement>,
}

impl Player {
    fn play(&mut self, target: &Target, number: usize, step: &str) -> Answer {
        match (step, self.statements.get(number % self.statements.len().max(1))) {
            ("!execute", Some(statement)) => {
                self.client.command(&statement.execute(Execution::Plain, &[Some(number.to_string().as_bytes())]))
            }
            ("!prepare" | "!execute", _) => {
                let sql =
                    ["SELECT ? || 'x', LAST_INSERT_ID(), FROM_UNIXTIME(0)", "SELECT COUNT(*) FROM t0 WHERE id < ?"];
                let (statement, answer) = self.client.prepare(sql[number % sql.len()]);
                self.statements.extend(statement.is_prepared().then_some(statement));
                answer
            }
            ("!ping", _) => {
                let mut answer = self.client.command(&[code::PING]);
                drop_stale_warning_count(&mut answer);
                answer
            }
            ("!reset" | "!reconnect", _) => {
                self.statements.clear();
                // A reset is answered once the locks are gone, and a hang-up is not.
                let answer = self.client.command(&[code::RESET]);
                if step == "!reconnect" {
                    self.client = target.connect();
                }
                answer
            }
            _ => self.client.query(step),
        }
    }
}

/// It stops at the first answer that is not the `expected` one: after that, every step might wait for the pool.
fn play(
    admin: &Target,
    target: &Target,
    script: &[(usize, String)],
    expected: &[(String, Answer)],
) -> Vec<(String, Answer)> {
    let mut setup = admin.connect();
    for client in 0..CLIENTS {
        setup.run(format!(
            "DROP TABLE IF EXISTS t{client}, other{client}, locked{client}; CREATE TABLE locked{client} (a INT);
             CREATE TABLE t{client} (id INT AUTO_INCREMENT PRIMARY KEY, v INT) AUTO_INCREMENT = {client}00"
        ));
    }
    let mut players: Vec<_> =
        (0..CLIENTS).map(|_| Player { client: target.connect(), statements: Vec::new() }).collect();
    let mut seen = Vec::new();
    for (number, (client, step)) in script.iter().enumerate() {
        let mut answer = players[*client].play(target, number, step);
        drop_early_hints(&mut answer);
        seen.push((format!("{client}: {step}"), comparable(answer, target.capabilities)));
        if expected.get(number).is_some_and(|expected| *expected != seen[number]) {
            break;
        }
    }
    players.iter_mut().for_each(|player| drop(player.client.command(&[code::RESET])));
    seen
}

fn seeds() -> usize {
    std::env::var("HOLDUP_SEEDS").map_or(1, |times| times.parse().unwrap())
}

#[test]
fn random_interleaved_clients_see_no_difference() {
    let check = |first: u64, capabilities, has_least_privilege: bool| {
        let (admin, lock) = (new_schema(Mysql::shared().unwrap()), unique("lock"));
        let account = plain_account(&admin, PROGRAMS);
        let rights = if has_least_privilege { "EXECUTE, LOCK TABLES, CREATE TEMPORARY TABLES" } else { "ALL" };
        admin.connect().run(format!("GRANT {rights} ON {}.* TO {}", admin.schema.as_ref().unwrap(), account.user));
        let rig = Rig::pool_for(&[&account], POOL_SIZE, "");
        let direct = Target { capabilities, ..account };
        for seed in (first..).step_by(3).take(2 * seeds()) {
            let script = script(seed, direct.schema.as_ref().unwrap(), &lock);
            let expected = play(&admin, &direct, &script, &[]);
            let found = play(&admin, &rig.via(&direct), &script, &expected);
            assert_same(&expected[..found.len()], &found, &format!("seed {seed}"));
        }
        rig.await_lent(0);
    };
    thread::scope(|scope| {
        scope.spawn(|| check(0, CLASSIC, false));
        scope.spawn(|| check(1, MODERN, true));
        check(2, MODERN, false);
    });
}

#[test]
fn random_clients_see_no_difference_with_every_read_listed_and_a_replica_that_lags_at_random() {
    let servers = Servers::shared();
    let (admin, lock) = (new_schema(&servers.0[0]), unique("lock"));
    let account = plain_account(&admin, &format!("CREATE TABLE brake (a INT); {PROGRAMS}"));
    let schema = admin.schema.as_ref().unwrap();
    admin
        .connect()
        .run(format!("GRANT EXECUTE, LOCK TABLES, CREATE TEMPORARY TABLES ON {schema}.* TO {}", account.user));
    let rig = start(servers.config(2, &account, POOL_SIZE, "reads = [{ tag = '*' }]"), &account);
    let (mut on_primary, mut on_replica) = (admin.connect(), servers.admin(1, &admin));
    for (seed, capabilities) in (100..).zip([CLASSIC, MODERN].into_iter().cycle()).take(2 * seeds()) {
        let direct = Target { capabilities, ..account.clone() };
        let script = script(seed, schema, &lock);
        let (expected, is_over) = (play(&admin, &direct, &script, &[]), AtomicBool::new(false));
        let found = thread::scope(|scope| {
            // The replica's applier waits for the lock, and all later transactions wait behind it.
            scope.spawn(|| {
                let mut random = StdRng::seed_from_u64(seed);
                while !is_over.load(Relaxed) {
                    on_replica.run("LOCK TABLES brake READ");
                    on_primary.run("INSERT INTO brake VALUES (1)");
                    thread::sleep(Duration::from_millis(random.random_range(0..80)));
                    on_replica.run("UNLOCK TABLES");
                    thread::sleep(Duration::from_millis(random.random_range(0..300)));
                }
            });
            let found = scope.spawn(|| play(&admin, &rig.via(&direct), &script, &expected)).join();
            is_over.store(true, Relaxed);
            found.unwrap()
        });
        assert_same(&expected[..found.len()], &found, &format!("seed {seed}"));
    }
    assert!(rig.reads(ReadRoute::Replica) > 0, "{:?}", rig.proxy.stats().cluster);
}
