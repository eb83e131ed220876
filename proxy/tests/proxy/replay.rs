//! Plays a case directly and through the proxy, and requires every packet to be the same.

use holdup_wire::{Capabilities, Change, Command, OkPacket, Part, Status};

use crate::client::{Answer, CLASSIC, Client, MODERN, Statement, Target};
use crate::rig::Rig;

const SCHEMA: &str = "
    CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT, b LONGBLOB);
    INSERT INTO t (v) VALUES (10), (20), (30);
    CREATE TABLE noise (id INT AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 9000;
    CREATE PROCEDURE two_results(n INT) BEGIN SELECT n; SELECT id FROM t ORDER BY id; END;
    CREATE PROCEDURE reads_a_cursor() BEGIN
        DECLARE n INT; DECLARE c CURSOR FOR SELECT v FROM t; OPEN c; FETCH c INTO n; SELECT n; CLOSE c; END;
    CREATE PROCEDURE begins_then_fails() BEGIN START TRANSACTION; INSERT INTO t (id) VALUES (1); END";

/// One for each of the pool's connections.
const STRANGERS_SETTINGS: [&str; 3] =
    ["SET time_zone = '-03:00', sql_mode = 'ANSI'", "SET NAMES latin1", "SET foreign_key_checks = 0"];

/// Leaves an insert id, counts and a warning on its connection, and tells what it found there.
const STRANGERS_QUERY: &str = "INSERT INTO noise VALUES (); SELECT JSON_ARRAY(1 + 'x', SLEEP(0.002), @x, \
    @@time_zone, @@sql_mode, @@collation_connection, @@foreign_key_checks, @@autocommit, \
    /*!80000 @@transaction_isolation */ /*M! @@tx_isolation */, @@group_concat_max_len, CURRENT_ROLE(), DATABASE())";

/// One client's run of a case.
pub(crate) struct Run {
    pub(crate) client: Client,
    pub(crate) target: Target,
    /// They use the pool after each of the client's commands. Beside each is the session that it first found.
    strangers: Vec<(Client, Option<Vec<String>>)>,
    seen: Vec<(String, Answer)>,
}

impl Run {
    pub(crate) fn saw(&mut self, what: impl Into<String>, answer: Answer) {
        self.seen.push((what.into(), comparable(answer, self.client.capabilities)));
    }

    fn let_strangers_in(&mut self) {
        self.strangers.iter_mut().for_each(|(stranger, _)| stranger.send_query(STRANGERS_QUERY));
        for (stranger, first) in &mut self.strangers {
            let answer = stranger.receive().unwrap();
            assert!(answer.error().is_none(), "a stranger got {answer:?} after {:?}", self.seen.last());
            assert_eq!(*first.get_or_insert_with(|| answer.column()), answer.column(), "after {:?}", self.seen.last());
        }
    }

    pub(crate) fn queries(&mut self, queries: &[&str]) {
        for sql in queries {
            let answer = self.client.query(sql);
            self.saw(sql.chars().take(200).collect::<String>(), answer);
            self.let_strangers_in();
        }
    }

    pub(crate) fn command(&mut self, command: &[u8]) {
        let mut answer = self.client.command(command);
        if matches!(Command::parse(command), Command::Ping | Command::UseSchema) {
            drop_stale_warning_count(&mut answer);
        }
        self.saw(format!("{:?}", Command::parse(command)), answer);
        self.let_strangers_in();
    }

    pub(crate) fn prepare(&mut self, sql: &str) -> Statement {
        let (statement, answer) = self.client.prepare(sql);
        self.saw(format!("prepare {sql}"), answer);
        self.let_strangers_in();
        statement
    }
}

/// Takes out what differs between two direct runs too.
pub(crate) fn comparable(mut answer: Answer, capabilities: Capabilities) -> Answer {
    // The number of a statement is the server's to choose.
    if let Some((Part::Prepared { id, .. }, payload)) = answer.0.first_mut() {
        id.0 = 0;
        payload[1..5].fill(0);
    }
    for (part, payload) in &mut answer.0 {
        drop_transaction_reports(part, payload, capabilities);
    }
    answer
}

/// MySQL 8.4 now and then reports a transaction's state although nobody asked, and when depends on what ran before.
/// MariaDB lists variables in any order.
fn drop_transaction_reports(part: &mut Part, payload: &mut Vec<u8>, capabilities: Capabilities) {
    let ends_rows = matches!(part, Part::RowsEnd(_));
    let tracks = capabilities.contains(Capabilities::CLIENT_SESSION_TRACK | Capabilities::CLIENT_DEPRECATE_EOF);
    // MariaDB leaves the flag in an EOF packet, which can have no report.
    if let (Part::DefinitionsEnd | Part::RowsEnd(_), [0xFE, _, _, _, high]) = (&part, &mut payload[..]) {
        *high &= !Status::SERVER_SESSION_STATE_CHANGED.bits().to_le_bytes()[1];
    }
    if let Part::RowsEnd(completion) = part {
        completion.status -= Status::SERVER_SESSION_STATE_CHANGED;
    }
    if let (Part::Done(completion) | Part::RowsEnd(completion), true) = (part, tracks) {
        completion.status -= Status::SERVER_SESSION_STATE_CHANGED;
        let original = std::mem::take(payload);
        let ok = OkPacket::parse(&original).unwrap();
        let kept = ok.changes().map(Result::unwrap).filter(|(change, _)| !matches!(change, Change::Transaction(_)));
        let mut entries: Vec<_> = kept.map(|(_, encoded)| encoded).collect();
        entries.sort();
        OkPacket { report: &entries.concat(), ..ok }.write(payload, ends_rows, capabilities);
    }
}

/// MySQL's OK to a command that raises no warnings repeats the count of whatever ran last on the connection.
pub(crate) fn drop_stale_warning_count(answer: &mut Answer) {
    if let [(Part::Done(completion), payload)] = &mut answer.0[..] {
        completion.warnings = 0;
        payload[5..7].fill(0);
    }
}

/// A pooled connection sends no EOF after the columns, so the proxy makes one. It cannot know how many warnings there
/// were by then, nor, if the rows go on for long or fail, the flags. The packet that ends the rows has both.
pub(crate) fn drop_early_hints(answer: &mut Answer) {
    const HINTS: Status = Status::SERVER_STATUS_NO_INDEX_USED.union(Status::SERVER_STATUS_NO_GOOD_INDEX_USED);
    let is_short = answer.0.iter().map(|(_, payload)| payload.len() + 4).sum::<usize>() < 4096;
    let ignored = if is_short && answer.error().is_none() { HINTS } else { Status::all() };
    for (_, payload) in answer.0.iter_mut().filter(|(part, _)| *part == Part::DefinitionsEnd) {
        let status = u16::from_le_bytes([payload[3], payload[4]]) & !ignored.bits();
        *payload = [&[0xFE, 0, 0][..], &status.to_le_bytes()].concat();
    }
}

fn play(rig: &Rig, target: Target, is_crowded: bool, case: &impl Fn(&mut Run)) -> Vec<(String, Answer)> {
    let schema = rig.direct.schema.as_ref().unwrap();
    rig.direct.connect().run(format!("DROP DATABASE {schema}; CREATE DATABASE {schema}; USE {schema}; {SCHEMA}"));
    let stranger = |settings| {
        let mut stranger = target.connect();
        stranger.run(settings);
        (stranger, None)
    };
    let strangers = STRANGERS_SETTINGS.into_iter().filter(|_| is_crowded).map(stranger).collect();
    let mut run = Run { client: target.connect(), target, strangers, seen: Vec::new() };
    run.let_strangers_in();
    case(&mut run);
    run.queries(&["SELECT 'still in step'"]);
    run.client.command(&[holdup_wire::code::RESET]);
    run.let_strangers_in();
    run.seen
}

#[track_caller]
pub(crate) fn assert_same(expected: &[(String, Answer)], found: &[(String, Answer)], context: &str) {
    assert_eq!(expected.len(), found.len());
    for (index, ((what, direct), (_, proxied))) in expected.iter().zip(found).enumerate() {
        let before =
            || expected[index.saturating_sub(40)..index].iter().rev().map(|(what, _)| what).collect::<Vec<_>>();
        let from_difference =
            |of: &Answer| Answer(of.0[direct.0.iter().zip(&proxied.0).take_while(|(a, b)| a == b).count()..].to_vec());
        assert!(
            direct == proxied,
            "{what}, {context}\ndirect: {:?}\nproxy:  {:?}\nafter {:?}",
            from_difference(direct),
            from_difference(proxied),
            before()
        );
    }
}

pub(crate) fn compare_with(rig: &Rig, capabilities: Capabilities, case: &impl Fn(&mut Run)) {
    let (direct, is_pooled) = (Target { capabilities, ..rig.direct.clone() }, rig.proxy.stats().pool.is_some());
    let (mut expected, mut found) =
        (play(rig, direct.clone(), false, case), play(rig, rig.via(&direct), is_pooled, case));
    if is_pooled {
        expected.iter_mut().chain(&mut found).for_each(|(_, answer)| drop_early_hints(answer));
    }
    assert_same(&expected, &found, &format!("pooled: {is_pooled}, modern: {}", capabilities.contains(MODERN)));
}

/// In both modes.
pub(crate) fn compare(case: impl Fn(&mut Run)) {
    for rig in Rig::in_each_mode("") {
        [CLASSIC, MODERN].into_iter().for_each(|capabilities| compare_with(&rig, capabilities, &case));
    }
}

/// In transaction mode. Returns the proxy, for what it has counted.
pub(crate) fn compare_pooled(case: impl Fn(&mut Run)) -> Rig {
    let rig = Rig::pooled(STRANGERS_SETTINGS.len(), "");
    [CLASSIC, MODERN].into_iter().for_each(|capabilities| compare_with(&rig, capabilities, &case));
    rig
}
