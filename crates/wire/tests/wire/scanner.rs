use std::sync::Arc;

use holdup_wire::sql::{Dialect, InvalidTagKeys, Scanner, Summary, Tag, TagKeys};
use proptest::prelude::*;

use crate::{default_keys, seeded, split};

fn scan_in(dialect: Dialect, sql: &[u8], sizes: &[usize]) -> Summary {
    let mut scanner = Scanner::new(default_keys());
    // What the last query left unfinished must not reach into the next.
    scanner.start(dialect);
    scanner.feed(b"INSERT /* conn_tag:stale, job='");
    scanner.start(dialect);
    split(sql, sizes).into_iter().for_each(|chunk| scanner.feed(chunk));
    scanner.finish()
}

fn tag_in(dialect: Dialect, sql: &[u8]) -> Option<String> {
    let whole = scan_in(dialect, sql, &[usize::MAX]);
    assert_eq!(whole, scan_in(dialect, sql, &[1]), "{}", sql.escape_ascii());
    whole.tag.map(|tag| tag.as_str().to_owned())
}

fn tag(sql: &str) -> Option<String> {
    tag_in(Dialect::default(), sql.as_bytes())
}

#[test]
fn tags_are_found_in_every_shape_of_comment() {
    for (sql, expected) in [
        ("/* conn_tag:pay */ SELECT 1", "pay"),
        ("/*conn_tag:pay*/SELECT 1", "pay"),
        ("/** conn_tag: pay **/ SELECT 1", "pay"),
        ("SELECT 1 /*app:Shop,conn_tag:Cart::Add,line:7*/", "Cart::Add"),
        ("SELECT 1 /* conn_tag:pay request:81 */", "pay"),
        ("SELECT 1 /* note: conn_tag:pay */", "pay"),
        ("SELECT 1 /*db='x',conn_tag='a%20b%3A%C3%A9'*/;", "a b:é"),
        ("SELECT 1 /*conn_tag='a%%3A%%3Ab'*/", "a::b"),
        ("SELECT 1 /*conn_tag='100%25 of 5%z%4'*/", "100% of 5%z%4"),
        (r"SELECT 1 /*conn_tag='it\'s'*/", "it's"),
        ("SELECT 1 -- conn_tag:dashes", "dashes"),
        ("SELECT 1 # conn_tag:hash\r\n FROM t", "hash"),
        ("SELECT /*+ MAX_EXECUTION_TIME(5) */ 1 /* conn_tag:hinted */", "hinted"),
        ("/*!40101 SET a = '*/' */ /* conn_tag:after_versioned */", "after_versioned"),
        ("/*M conn_tag:m */ DO 1", "m"),
        ("/* conn_tag:first */ /* conn_tag:second */", "first"),
        ("/* conn_tag:, job:Mail */", "Mail"),
        ("/*action:show,controller:carts,job:Mail,conn_tag:own*/", "own"),
        ("/*action='show',controller='carts',route='%2Fc'*/", "carts#show"),
        ("/*controller='index',route='%2Fcart%2F%3Cid%3E'*/", "/cart/<id>"),
        ("/*route='a,conn_tag:inside'*/", "a,conn_tag:inside"),
        (r"SELECT 'a\'' /* conn_tag:escape */, 'b''', `c\` -- x", "escape"),
        (r"SELECT `c\` /* conn_tag:name */", "name"),
        ("SELECT 1--1, 2/3 /* conn_tag:operators */", "operators"),
    ] {
        assert_eq!(tag(sql).as_deref(), Some(expected), "{sql}");
    }
}

#[test]
fn text_that_only_looks_like_a_tag_is_none() {
    for sql in [
        "SELECT '/* conn_tag:a */', \"-- conn_tag:b\", `# conn_tag:c`",
        r"SELECT 'it\'s /* conn_tag:a */'",
        "SELECT 1 --conn_tag:a",
        "SELECT conn_tag:a",
        "/* my_conn_tag:a, conn_tags:b, éconn_tag:c */",
        "/* conn_tag */ /* :a */",
        "/*!80000 conn_tag:a */",
        "/* controller:carts */",
    ] {
        assert_eq!(tag(sql), None, "{sql}");
    }
}

#[test]
fn the_dialect_decides_where_a_string_ends() {
    let single = br"SELECT 'a\' /* conn_tag:plain */ ' /* conn_tag:escaped */";
    assert_eq!(tag_in(Dialect::default(), single).unwrap(), "escaped");
    assert_eq!(tag_in(Dialect::new("utf8mb4", "A,NO_BACKSLASH_ESCAPES"), single).unwrap(), "plain");

    let double = br#"SELECT "a\" /* conn_tag:name */ " /* conn_tag:string */"#;
    assert_eq!(tag_in(Dialect::default(), double).unwrap(), "string");
    assert_eq!(tag_in(Dialect::new("utf8mb4", "ANSI_QUOTES"), double).unwrap(), "name");

    const SJIS_JAPANESE_CI: u16 = 13;
    let second_byte_is_a_backslash = b"SELECT '\x95\x5c', \x95\x60 /* conn_tag:sjis */";
    assert_eq!(tag_in(Dialect::of_collation(SJIS_JAPANESE_CI), second_byte_is_a_backslash).unwrap(), "sjis");
    assert_eq!(tag_in(Dialect::default(), second_byte_is_a_backslash), None);
}

#[test]
fn a_tag_is_short_printable_text() {
    assert_eq!(tag("/* conn_tag='a%0A%1B%FFb' */").unwrap(), "a\u{FFFD}\u{FFFD}\u{FFFD}b");
    assert_eq!(tag(&format!("/* conn_tag:{} */", "x".repeat(500))).unwrap().len(), Tag::MAX_BYTES);
    assert_eq!(tag(&format!("/* conn_tag:x{} */", "é".repeat(500))).unwrap(), format!("x{}", "é".repeat(63)));
}

#[test]
fn keys_can_be_chosen() {
    let mut scanner = Scanner::new(Arc::new(TagKeys::new(["team#service"]).unwrap()));
    scanner.start(Dialect::default());
    scanner.feed(b"/* conn_tag:a, service:pay, team:shop */");
    assert_eq!(scanner.finish().tag.unwrap().as_str(), "shop#pay");
    assert_eq!(TagKeys::new(["a b"]), Err(InvalidTagKeys::Key("a b".into())));
    assert_eq!(TagKeys::new([""; 0]), Err(InvalidTagKeys::Count));
}

#[test]
fn statements_are_counted_as_reads_and_writes() {
    for (sql, statements, reads, writes) in [
        ("/* c */ select 1", 1, 1, 0),
        ("(SELECT 1) UNION (SELECT 2);", 1, 1, 0),
        ("SHOW TABLES", 1, 1, 0),
        ("WITH a AS (SELECT 1), b (c) AS (SELECT 2) UPDATE t SET v = 1", 1, 0, 1),
        ("WITH a AS (SELECT 1) SELECT * FROM a FOR UPDATE", 1, 1, 0),
        ("INSERT INTO t SELECT ';' FROM u", 1, 0, 1),
        ("BEGIN; DELETE FROM t; SELECT 1; COMMIT", 4, 1, 1),
        ("/*!40000 ALTER TABLE t DISABLE KEYS */", 1, 0, 1),
        ("CREATE TABLE event (a INT); SELECT 1", 2, 1, 1),
        ("CREATE DEFINER = a@b PROCEDURE p() BEGIN SELECT 1; DELETE FROM t; END", 1, 0, 1),
        ("DROP PROCEDURE p; SELECT 1", 2, 1, 1),
        ("-- nothing", 0, 0, 0),
    ] {
        let found = scan_in(Dialect::default(), sql.as_bytes(), &[3]);
        assert_eq!((found.statements, found.reads, found.writes), (statements, reads, writes), "{sql}");
    }
}

/// Complete tokens and comments without a tag, some of which look as if they had one.
fn filler() -> impl Strategy<Value = String> {
    let decoy = || r#"(/\* conn_tag:decoy \*/|-- |#|[a-z ,;*/]){0,6}"#;
    let piece = prop_oneof![
        "[a-z0-9_(),;=<@. \n]{0,8}",
        decoy().prop_map(|text| format!(r"'{text}\'{text}''{text}\\'")),
        decoy().prop_map(|text| format!(r#""{text}'{text}""#)),
        decoy().prop_map(|text| format!(r"`{text}\`")),
        Just("/* it's * / */".to_owned()),
        Just("-- it's\n".to_owned()),
        Just("/*!80000 1 */".to_owned()),
    ];
    prop::collection::vec(piece, 0..6).prop_map(|pieces| pieces.join(" "))
}

proptest! {
    #![proptest_config(seeded(1))]

    #[test]
    fn the_tag_is_found_among_decoys_wherever_the_text_is_cut(
        before in filler(), after in filler(), name in "[a-zA-Z0-9_:#.]{1,30}", sizes in prop::collection::vec(1..40usize, 1..6),
    ) {
        let sql = format!("{before} /* conn_tag:{name} */ {after}");
        let found = scan_in(Dialect::default(), sql.as_bytes(), &sizes).tag;
        prop_assert_eq!(found.as_ref().map(Tag::as_str), Some(&*name));
    }

    #[test]
    fn any_bytes_give_the_same_summary_wherever_they_are_cut(
        sql in prop::string::bytes_regex(r#"(?-u)(conn_tag|select|with|[-/*!M#'"`\\%:=,;( )\n4a\x95\xff]){0,60}"#).unwrap(),
        sizes in prop::collection::vec(1..9usize, 1..6),
        character_set in "utf8mb4|gbk|sjis",
    ) {
        let dialect = Dialect::new(&character_set, "");
        prop_assert_eq!(scan_in(dialect, &sql, &sizes), scan_in(dialect, &sql, &[usize::MAX]));
    }
}

#[test]
fn comments_give_the_trace_and_the_source_line() {
    const ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let not_an_id = "g".repeat(32);
    for (comment, trace_id, source) in [
        (format!("traceparent='00-{ID}-00f067aa0ba902b7-01',file='cart.py%3A7'"), Some(ID), Some("cart.py:7")),
        (format!("source_location:app/a.rb:12:in 'pay',traceparent:00-{ID}-0-0"), Some(ID), Some("app/a.rb:12")),
        (format!("traceparent='00-{not_an_id}-0-0',line:a\x1b.rb"), None, Some("a\u{FFFD}.rb")),
        (format!("traceparent='{ID}',conn_tag:x"), None, None),
    ] {
        let (sql, dialect) = (format!("SELECT 'file:x' /*{comment}*/").into_bytes(), Dialect::default());
        let summary = scan_in(dialect, &sql, &[3]);
        assert_eq!(summary.trace_id.as_ref().and_then(|id| id.as_str()), trace_id, "{comment}");
        let text = holdup_wire::sql::QueryText { sql: &sql, is_whole: true, is_prepared: false, dialect };
        assert_eq!((summary.source.is_some(), text.source_location().as_deref()), (source.is_some(), source));
    }
}
