//! What a pooling proxy learns from a query's text.

use holdup_wire::sql::{Control, Dialect, Effect, Effects, Lasting, Listing, Opening, Scanner, SessionValue, Step};
use proptest::prelude::*;

use crate::{default_keys, seeded};

fn effects(sql: &str) -> Effects {
    Effects::of(sql.as_bytes(), Dialect::default())
}

#[test]
fn state_that_the_server_does_not_report_is_found() {
    let sets_variable = Effect::AssignsUserVariable("a".into());
    for (sql, effect) in [
        ("SELECT @a := 1", &sets_variable),
        ("SELECT 1, 2 INTO @b, @`A`", &sets_variable),
        ("CALL p(@a)", &sets_variable),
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
        ("SHOW ERRORS LIMIT 2, 3", Some(Control::ShowConditions(Listing { only_errors: true, rows: 2..5 }))),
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

#[test]
fn state_ends_only_by_a_statement_that_is_sure_to_run() {
    let on_mariadb = |sql: &str| Effects::of(sql.as_bytes(), Dialect::default().on_mariadb(true));
    for (sql, effect, is_sure) in [
        ("UNLOCK TABLES", Effect::UnlocksTables, true),
        ("/*!40000 UNLOCK TABLES */", Effect::UnlocksTables, true),
        ("DO 1; /*!99999 UNLOCK TABLES */", Effect::UnlocksTables, false),
        ("IF 0 THEN DO 1; UNLOCK TABLES; END IF", Effect::UnlocksTables, false),
        ("BEGIN WORK", Effect::BeginsTransaction, true),
        ("BEGIN NOT ATOMIC DO 1; END", Effect::BeginsTransaction, false),
        ("SELECT RELEASE_ALL_LOCKS() AS n", Effect::ReleasesAllLocks, true),
        ("SELECT RELEASE_ALL_LOCKS() FROM t", Effect::ReleasesAllLocks, false),
        ("DO IF(0, RELEASE_ALL_LOCKS(), 0)", Effect::ReleasesAllLocks, false),
    ] {
        assert_eq!(on_mariadb(sql).has(&effect), is_sure, "{sql}");
    }
}

#[test]
fn a_variable_is_read_from_an_earlier_query_unless_this_one_gives_it_a_value() {
    for (sql, expected) in [
        ("SELECT @a, @A, @`b`", &["a", "b"][..]),
        ("SET @a = IF(@b, @c = 1, 0), @d = @a", &["b", "c"]),
        ("SET @n = @n + 1", &["n"]),
        ("SELECT @n := @n + 1 FROM t, (SELECT @n := 0) AS start", &[]),
        ("INSERT INTO t VALUES (@a); SELECT @b", &["a", "b"]),
        ("SET PASSWORD FOR a@b = 'c'", &[]),
    ] {
        let read = effects(sql).list.into_iter().filter_map(|effect| match effect {
            Effect::ReadsUserVariable(variable) => Some(variable.name),
            _ => None,
        });
        assert_eq!(read.collect::<Vec<_>>(), expected, "{sql}");
    }
}

#[test]
fn a_column_that_would_be_named_after_a_replacement_is_found() {
    for (select, is_found) in [
        ("a, CONNECTION_ID() FROM t", true),
        ("* FROM (SELECT CONCAT(ROW_COUNT(), 'x')) AS d", true),
        ("CONCAT(ROW_COUNT(), 'x') AS a, FOUND_ROWS() b", false),
        ("a FROM t WHERE b = CONNECTION_ID()", false),
    ] {
        let sql = format!("CREATE TABLE c SELECT {select}");
        assert_eq!(effects(&sql).has(&Effect::NamesColumnAfterValue), is_found, "{sql}");
    }
}

fn soup() -> impl Strategy<Value = String> {
    let words = "select insert with set statement for create procedure end into limit offset get_lock `get_lock` `offset` connection_id \
                 update delete join using where order by show warnings row_count session_track_schema next value t 1 @ @@ := ; , . ( ) ' \" ` \\ /* /*! */ -- #";
    let word = prop::sample::select(words.split(' ').chain(["\n"]).collect::<Vec<_>>());
    prop::collection::vec((word, prop::sample::select(vec![" ", " ", ""])), 0..14)
        .prop_map(|words| words.into_iter().flat_map(<[&str; 2]>::from).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, ..seeded(11) })]

    /// The proxy takes the closer look only where the scanner asks for it.
    #[test]
    fn a_statement_that_needs_no_closer_look_does_what_its_verb_says(
        verb in prop::sample::select(vec!["SELECT", "INSERT", "UPDATE", "DELETE"]),
        rest in soup(),
    ) {
        let sql = format!("{verb} {rest}");
        let mut scanner = Scanner::new(default_keys());
        scanner.start(Dialect::default());
        scanner.feed(sql.as_bytes());
        let (summary, effects) = (scanner.finish(), effects(&sql));
        if !summary.needs_closer_look() {
            prop_assert_eq!(effects.list, []);
            prop_assert_eq!(effects.steps[0], Step::plain(summary.verb, Dialect::default()));
        }
    }
}

#[test]
fn a_simple_write_names_its_table_and_the_triggers_that_it_can_fire() {
    use holdup_wire::sql::SimpleWrite;
    use holdup_wire::sql::Verb::{Delete, Insert, Update};

    let write = |sql: &str| SimpleWrite::of(sql.as_bytes(), Dialect::default());
    for (sql, events) in [
        ("/* a */ INSERT IGNORE INTO d.`T` (a) VALUES (1)", &[Insert][..]),
        ("insert T values (1) on Duplicate key update a = 2", &[Insert, Update]),
        ("REPLACE T SET a = 1", &[Insert, Delete]),
        ("UPDATE LOW_PRIORITY T SET a = 1", &[Update]),
        ("DELETE FROM T", &[Delete]),
    ] {
        assert_eq!(write(sql).map(|write| (write.table.table, write.events)), Some((b"T".to_vec(), events)), "{sql}");
    }
    let cut = format!("/* {} */ INSERT INTO table_with_a_long_name VALUES ()", "x".repeat(1000));
    for sql in ["UPDATE a, b SET a = 1", "DELETE a FROM a JOIN b", "DELETE FROM a, b USING a, b", "SELECT 1", &cut] {
        assert_eq!(write(sql), None, "{sql}");
    }
}
