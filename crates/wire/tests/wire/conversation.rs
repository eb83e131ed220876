//! Made-up exchanges, written by hand from the protocol's documentation, against what the follower makes of them.

use holdup_wire::sql::{Dialect, Summary};
use holdup_wire::{Capabilities, Conversation, Finished, MAX_PAYLOAD_BYTES, Observer, Status, Verdict, write_message};
use proptest::prelude::*;

use crate::{default_keys, seeded, split};

const IN_TRANSACTION: u16 = 0x01;
const AUTOCOMMIT: u16 = 0x02;
const MORE_RESULTS: u16 = 0x08;
const CURSOR_EXISTS: u16 = 0x40;
const ERROR: &[u8] = b"\xff\x26\x04#23000Duplicate entry";

#[derive(Debug, PartialEq)]
enum Event {
    Started(Option<String>),
    Finished { failed: bool, in_transaction: bool },
}

#[derive(Default)]
struct Events(Vec<Event>);

impl Observer for Events {
    fn started(&mut self, summary: &Summary) {
        // A long command is announced twice.
        self.0.pop_if(|last| *last == Event::Started(None));
        self.0.push(Event::Started(summary.tag.map(|tag| tag.as_str().to_owned())));
    }

    fn finished(&mut self, Finished { failed, in_transaction, .. }: Finished) {
        self.0.push(Event::Finished { failed, in_transaction });
    }
}

#[derive(Debug, Clone)]
enum Exchange {
    /// Each result has these rows, or is an OK.
    Query {
        results: Vec<Option<Vec<Vec<u8>>>>,
        padding: usize,
    },
    PrepareAndExecute {
        parameters: u8,
        columns: u8,
        cursor: bool,
    },
    Ping,
}

fn exchange() -> impl Strategy<Value = Exchange> {
    // Rows that start as an OK, a file request or a long integer would.
    let row = (prop::sample::select(vec![0u8, 1, 0xFB, 0xFC]), prop::collection::vec(any::<u8>(), 0..60));
    let rows = prop::collection::vec(row.prop_map(|(first, rest)| [vec![first], rest].concat()), 0..5);
    let results = prop::collection::vec(prop::option::of(rows), 1..4);
    prop_oneof![
        (results, prop_oneof![9 => 0..50usize, 1 => Just(40_000)])
            .prop_map(|(results, padding)| Exchange::Query { results, padding }),
        (0..3u8, 0..3u8, any::<bool>()).prop_map(|(parameters, columns, cursor)| Exchange::PrepareAndExecute {
            parameters,
            columns,
            cursor
        }),
        Just(Exchange::Ping),
    ]
}

/// Writes both sides of a session, and what an observer should hear of it.
#[derive(Default)]
struct Script {
    classic_eof: bool,
    attributes: bool,
    client: Vec<u8>,
    server: Vec<u8>,
    sequence: u8,
    events: Vec<Event>,
}

impl Script {
    fn conversation(&self) -> Conversation {
        let mut capabilities = Capabilities::CLIENT_PROTOCOL_41;
        capabilities.set(Capabilities::CLIENT_DEPRECATE_EOF, !self.classic_eof);
        capabilities.set(Capabilities::CLIENT_QUERY_ATTRIBUTES, self.attributes);
        Conversation::new(capabilities, Dialect::default(), Status::SERVER_STATUS_AUTOCOMMIT, default_keys())
    }

    fn command(&mut self, payload: &[u8]) {
        self.sequence = 0;
        write_message(&mut self.client, &mut self.sequence, payload);
    }

    fn query(&mut self, sql: &str) {
        // An integer whose bytes are quotes, a NULL, and a string that holds a decoy.
        let attributes = b"\x03\x01\x02\x01\x03\0\x01n\xfe\0\x01z\xfe\0\x01s'''\0\x10/*conn_tag:no*/'";
        self.command(&[&b"\x03"[..], if self.attributes { &attributes[..] } else { b"" }, sql.as_bytes()].concat());
    }

    fn reply(&mut self, payload: &[u8]) {
        write_message(&mut self.server, &mut self.sequence, payload);
    }

    fn ok(&mut self, status: u16) {
        self.reply(&[&b"\0\xfc\xfe\xff\xfd\xff\xfe\xfb"[..], &status.to_le_bytes(), b"\0\0"].concat());
    }

    fn end_rows(&mut self, status: u16) {
        self.reply(&[&b"\xfe\0\0"[..], &status.to_le_bytes(), if self.classic_eof { b"" } else { b"\0\0" }].concat());
    }

    fn definitions(&mut self, count: u8, with_eof: bool) {
        (0..count).for_each(|_| self.reply(b"\x03def\0\0\0\x01a\0\x0c?\0\x01\0\0\0\x08\0\0\0\0\0"));
        if with_eof && self.classic_eof && count > 0 {
            self.end_rows(AUTOCOMMIT);
        }
    }

    fn result_set(&mut self, rows: &[Vec<u8>], status: u16) {
        self.reply(&[2]);
        self.definitions(2, true);
        rows.iter().for_each(|row| self.reply(row));
        self.end_rows(status);
    }

    fn expect(&mut self, tag: Option<&str>, status: u16) {
        let finished = Event::Finished { failed: false, in_transaction: status & IN_TRANSACTION != 0 };
        self.events.extend([Event::Started(tag.map(String::from)), finished]);
    }

    /// Adds an exchange that finds the session in status `before` and leaves it in `after`.
    fn add(&mut self, number: u8, exchange: &Exchange, before: u16, after: u16) {
        let tag = format!("t{number}");
        match *exchange {
            Exchange::Ping => {
                self.command(b"\x0e");
                self.ok(after);
                self.expect(None, after);
            }
            Exchange::Query { ref results, padding } => {
                self.query(&format!("SELECT '{}' /* conn_tag:{tag} */", "x".repeat(padding)));
                for (index, result) in results.iter().enumerate() {
                    let status = if index + 1 < results.len() { before | MORE_RESULTS } else { after };
                    match result {
                        Some(rows) => self.result_set(rows, status),
                        None => self.ok(status),
                    }
                }
                self.expect(Some(&tag), after);
            }
            Exchange::PrepareAndExecute { parameters, columns, cursor } => {
                self.command(format!("\x16/* conn_tag:{tag} */ SELECT ?").as_bytes());
                self.reply(&[0, number, 0, 0, 0, columns, 0, parameters, 0, 0, 0, 0]);
                self.definitions(parameters, true);
                self.definitions(columns, true);
                self.expect(Some(&tag), before);
                self.command(&[0x18, number, 0, 0, 0, 0, 0, b'\'']);
                self.command(&[0x17, number, 0, 0, 0, cursor.into(), 1, 0, 0, 0]);
                if cursor {
                    self.reply(&[1]);
                    self.definitions(1, false);
                    self.end_rows(before | CURSOR_EXISTS);
                    self.expect(Some(&tag), before);
                    self.command(&[0x1C, number, 0, 0, 0, 9, 0, 0, 0]);
                    self.reply(&[0, 0, 7]);
                    self.end_rows(after);
                } else {
                    self.result_set(&[vec![0, 0, 7]], after);
                }
                self.expect(Some(&tag), after);
                self.command(&[0x19, number, 0, 0, 0]);
            }
        }
    }
}

/// Plays the relay's part: it keeps what was not used, and offers it again.
struct Relay {
    conversation: Conversation,
    events: Events,
    to_server: Vec<u8>,
    to_client: Vec<u8>,
}

impl Relay {
    fn new(script: &Script) -> Self {
        Self { conversation: script.conversation(), events: Events::default(), to_server: vec![], to_client: vec![] }
    }

    fn client_sends(&mut self, bytes: &[u8], sizes: &[usize]) {
        let mut unread = Vec::new();
        for chunk in split(bytes, sizes) {
            unread.extend_from_slice(chunk);
            let used = self.conversation.client_bytes(&unread, &mut self.events);
            self.to_server.extend(unread.drain(..used));
        }
        assert!(unread.is_empty());
    }

    fn server_sends(&mut self, bytes: &[u8], sizes: &[usize]) {
        let mut unread = Vec::new();
        for chunk in split(bytes, sizes) {
            unread.extend_from_slice(chunk);
            loop {
                match self.conversation.backend_bytes(&unread, &mut self.events).expect("the script is well formed") {
                    Verdict::Forward(count @ 1..) => self.to_client.extend(unread.drain(..count)),
                    Verdict::Replace(count, bytes) => {
                        unread.drain(..count);
                        self.to_client.extend(bytes);
                    }
                    _ => break,
                }
            }
        }
        assert!(unread.is_empty());
    }

    /// Relays what has been written of `script`, and clears it.
    fn play(&mut self, script: &mut Script, sizes: &[usize]) {
        self.client_sends(&std::mem::take(&mut script.client), sizes);
        self.server_sends(&std::mem::take(&mut script.server), sizes);
    }
}

proptest! {
    #![proptest_config(seeded(2))]

    #[test]
    fn sessions_are_followed_wherever_the_streams_are_cut(
        exchanges in prop::collection::vec((exchange(), any::<bool>(), any::<bool>()), 1..10),
        classic_eof: bool,
        attributes: bool,
        sizes in prop::collection::vec(prop_oneof![1..8usize, 8..3000usize], 1..6),
    ) {
        let mut script = Script { classic_eof, attributes, ..Script::default() };
        let mut relay = Relay::new(&script);
        let (mut status, mut client, mut server) = (AUTOCOMMIT, Vec::new(), Vec::new());
        for (number, (exchange, in_transaction, pipelined)) in exchanges.iter().enumerate() {
            let before = std::mem::replace(&mut status, AUTOCOMMIT | u16::from(*in_transaction));
            script.add(number as u8, exchange, before, status);
            if !pipelined || number + 1 == exchanges.len() {
                client.extend_from_slice(&script.client);
                server.extend_from_slice(&script.server);
                relay.play(&mut script, &sizes);
                prop_assert!(relay.conversation.is_quiet());
            }
        }
        prop_assert_eq!(relay.events.0, script.events);
        prop_assert!(relay.to_server == client && relay.to_client == server);
    }

    #[test]
    fn garbage_from_either_side_is_passed_on_or_refused(
        packets in prop::collection::vec((any::<bool>(), prop::collection::vec(prop_oneof![any::<u8>(), 0..32u8, 250..=255u8], 0..16)), 0..40),
        classic_eof: bool,
        attributes: bool,
    ) {
        let mut conversation = Script { classic_eof, attributes, ..Script::default() }.conversation();
        for (from_client, payload) in packets {
            let mut bytes = Vec::new();
            write_message(&mut bytes, &mut 0, &payload);
            conversation.take_probe();
            if from_client {
                prop_assert!(conversation.client_bytes(&bytes, &mut Events::default()) <= bytes.len());
            } else if let Ok(verdict) = conversation.backend_bytes(&bytes, &mut Events::default()) {
                prop_assert!(matches!(verdict, Verdict::Forward(count) | Verdict::Replace(count, _) if count == bytes.len()));
            } else {
                break;
            }
        }
    }
}

#[test]
fn messages_of_16_mb_and_more_are_one_message() {
    for extra in [0, 1] {
        let mut script = Script::default();
        // The second packet of each starts with a byte that would end the reply, or start a command.
        let mut row = vec![0xFF; MAX_PAYLOAD_BYTES + extra];
        row[0] = 0xFE;
        let tail = "' /* conn_tag:big */";
        script.query(&format!("SELECT '{}{tail}", "\x01".repeat(MAX_PAYLOAD_BYTES + extra - tail.len() - 9)));
        script.result_set(&[row], AUTOCOMMIT | IN_TRANSACTION);
        script.expect(Some("big"), IN_TRANSACTION);
        let mut relay = Relay::new(&script);
        relay.play(&mut script, &[65_536, 3]);
        assert_eq!(relay.events.0, script.events);
    }
}

#[test]
fn a_file_is_not_taken_for_commands_when_its_packet_numbers_wrap() {
    let mut script = Script::default();
    let mut relay = Relay::new(&script);
    script.query("/* conn_tag:load */ LOAD DATA LOCAL INFILE 'f' INTO TABLE t");
    script.reply(b"\xfbf");
    relay.play(&mut script, &[5]);
    for payload in std::iter::repeat_n(&b"\x11\x03 /* conn_tag:data */"[..], 300).chain([&b""[..]]) {
        write_message(&mut script.client, &mut script.sequence, payload);
    }
    script.ok(AUTOCOMMIT);
    script.expect(Some("load"), AUTOCOMMIT);
    relay.play(&mut script, &[7]);
    assert_eq!(relay.events.0, script.events);
}

#[test]
fn after_an_error_the_status_is_asked_for_and_the_answer_kept_from_the_client() {
    let mut script = Script::default();
    let mut relay = Relay::new(&script);
    script.query("CALL begins_then_fails()");
    script.reply(ERROR);
    relay.play(&mut script, &[2]);
    assert_eq!(relay.conversation.client_bytes(b"\x01\0\0\0\x0e", &mut relay.events), 0, "the probe goes first");
    assert!(relay.conversation.take_probe().unwrap().ends_with(b"SHOW WARNINGS LIMIT 0"));

    script.result_set(&[], AUTOCOMMIT | IN_TRANSACTION);
    relay.play(&mut script, &[2]);
    assert!(relay.to_client.ends_with(ERROR));
    assert_eq!(relay.events.0, [Event::Started(None), Event::Finished { failed: true, in_transaction: true }]);
}

#[test]
fn there_is_no_probe_between_pipelined_commands_or_where_the_status_cannot_have_changed() {
    let mut script = Script::default();
    let mut relay = Relay::new(&script);
    script.query("CALL begins_then_fails()");
    script.reply(ERROR);
    script.query("ROLLBACK");
    script.ok(AUTOCOMMIT);
    script.query("INSERT INTO t VALUES (1)");
    script.reply(ERROR);
    relay.play(&mut script, &[100]);
    assert_eq!(relay.conversation.take_probe(), None);
    let open: Vec<_> =
        relay.events.0.iter().map(|event| matches!(event, Event::Finished { in_transaction: true, .. })).collect();
    assert_eq!(open, [false, true, false, false, false, false]);
}

#[test]
fn following_queries_allocates_nothing() {
    struct Count(usize);
    impl Observer for Count {
        fn started(&mut self, summary: &Summary) {
            self.0 += usize::from(summary.tag.is_some());
        }

        fn finished(&mut self, _: Finished) {}
    }
    let mut script = Script { attributes: true, ..Script::default() };
    script.query("SELECT a FROM t WHERE b = 'c' /*controller='caf%C3%A9',action='show'*/");
    script.result_set(&[vec![1, b'x'], vec![0]], AUTOCOMMIT);
    let (mut conversation, mut count) = (script.conversation(), Count(0));
    let allocations = allocation_counter::measure(|| {
        for _ in 0..10 {
            conversation.client_bytes(&script.client, &mut count);
            conversation.backend_bytes(&script.server, &mut count).unwrap();
        }
    });
    assert_eq!((allocations.count_total, count.0), (0, 10));
}
