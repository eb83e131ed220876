//! What a pooling proxy learns from a query's text.

use holdup_wire::sql::{Control, Dialect, Effect, Effects, Lasting, Opening, Scanner, SessionValue};
use proptest::prelude::*;

use crate::{default_keys, seeded};

fn effects(sql: &str) -> Effects {
    Effects::of(sql.as_bytes(), Dialect::default())
}

#[test]
fn state_that_the_server_does_not_report_is_found() {
    let sets_variable = Effect::Leaves(Lasting::UserVariable);
    for (sql, effect) in [
        ("SELECT @a := 1", &sets_variable),
        ("SELECT 1 INTO @`a b`", &sets_variable),
        ("CALL p(@out)", &sets_variable),
        ("DO 1; /*!50000 SET @a = 1 */", &sets_variable),
        ("SELECT get_lock(CONCAT('a', 1), 0)", &Effect::TakesLock(None)),
        ("SELECT GET_LOCK('a', 0)", &Effect::TakesLock(Some(16..19))),
        ("SELECT `Get_Lock`('a', 0)", &Effect::TakesLock(Some(18..21))),
        ("FLUSH TABLES WITH READ LOCK", &Effect::FlushesWithLock),
        ("HANDLER t OPEN", &Effect::Leaves(Lasting::Handler)),
        ("set role all", &Effect::Leaves(Lasting::Role)),
        ("SET NAMES latin1 COLLATE latin1_bin", &Effect::Sets("collation_connection".into())),
        ("SELECT connection_id ( )", &Effect::Reads(SessionValue::ConnectionId, 7..24)),
    ] {
        assert!(effects(sql).has(effect), "{sql}: {:?}", effects(sql).list);
    }
}

#[test]
fn text_that_only_looks_like_state_is_none() {
    for sql in [
        "SELECT '@a := 1', `get_lock`, t.connection_id FROM t -- SET @a = 1",
        "INSERT INTO t VALUES ('it''s @a'), (\"\\\" GET_LOCK(\")",
        "SELECT get_lock FROM t LIMIT 1",
        "SELECT IS_USED_LOCK('a') = CONNECTION_ID()",
    ] {
        assert_eq!(effects(sql).list, [], "{sql}");
    }
    let definition = "CREATE DEFINER = a@b PROCEDURE p() BEGIN SET @a = 1; DO GET_LOCK('a', 0); END";
    assert_eq!(effects(definition).list, [Effect::Administers]);
}

#[test]
fn only_a_whole_plain_query_is_answered_by_the_proxy() {
    let isolation = Opening::Characteristics { isolation: Some("read committed"), read_only: None };
    let begin = Opening::Begin { read_only: false };
    for (sql, control) in [
        ("/* a */ begin;", Some(Control::Open(vec![begin]))),
        ("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN", Some(Control::Open(vec![isolation, begin]))),
        ("KILL /*!50000 QUERY */ 7", Some(Control::Kill { only_query: true, target: Some(7) })),
        ("SHOW ERRORS LIMIT 2, 3", Some(Control::ShowConditions { only_errors: true, rows: 2..5 })),
        ("START TRANSACTION WITH CONSISTENT SNAPSHOT", None),
        ("START TRANSACTION /*!40100 WITH CONSISTENT SNAPSHOT */", None),
        ("SET SESSION TRANSACTION READ ONLY", None),
        ("BEGIN; DELETE FROM t", None),
        ("BEGIN NOT ATOMIC DO 1; END", None),
        ("COMMIT AND CHAIN", None),
        ("ROLLBACK TO a", None),
    ] {
        assert_eq!(effects(sql).control, control, "{sql}");
    }
}

fn soup() -> impl Strategy<Value = String> {
    let words = "select insert with set statement for create procedure end into limit offset get_lock `get_lock` `offset` connection_id \
                 row_count session_track_schema next value t 1 @ @@ := ; , . ( ) ' \" ` \\ /* /*! */ -- #";
    let word = prop::sample::select(words.split(' ').chain(["\n"]).collect::<Vec<_>>());
    prop::collection::vec((word, prop::sample::select(vec![" ", " ", ""])), 0..14)
        .prop_map(|words| words.into_iter().flat_map(<[&str; 2]>::from).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, ..seeded(11) })]

    /// The proxy takes the closer look only where the scanner saw something notable.
    #[test]
    fn a_read_without_notable_tokens_has_no_effects(rest in soup()) {
        let sql = format!("SELECT {rest}");
        let mut scanner = Scanner::new(default_keys());
        scanner.start(Dialect::default());
        scanner.feed(sql.as_bytes());
        prop_assert!(scanner.finish().notable > 0 || effects(&sql).list.is_empty(), "{:?}", effects(&sql));
    }
}
