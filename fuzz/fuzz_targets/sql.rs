//! The SQL scanner: cuts change nothing, tags are printable, and effects point into the query.
#![no_main]

use std::sync::Arc;

use holdup_wire::sql::{Dialect, Effect, Effects, QueryText, Scanner, TagKeys, names};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [settings, chunk, sql @ ..] = input else { return };
    let character_set = ["utf8mb4", "gbk", "sjis", "latin1"][usize::from(settings & 3)];
    let sql_mode = ["", "ANSI_QUOTES", "NO_BACKSLASH_ESCAPES", ""][usize::from(settings >> 2 & 3)];
    let dialect = Dialect::new(character_set, sql_mode).on_mariadb(settings & 16 != 0);
    let mut scanner = Scanner::new(Arc::new(TagKeys::new(TagKeys::DEFAULT).unwrap()));
    let mut scan = |chunk| {
        scanner.start(dialect);
        sql.chunks(chunk).for_each(|text| scanner.feed(text));
        scanner.finish()
    };
    let summary = scan(usize::MAX);
    assert_eq!(scan(usize::from(*chunk) + 1), summary);
    assert!(summary.tag.is_none_or(|tag| !tag.as_str().is_empty() && !tag.as_str().contains(char::is_control)));

    // Transaction mode replaces the reads in one pass, so they must not overlap.
    let mut replaced_up_to = 0;
    for effect in Effects::of(sql, dialect).list {
        match effect {
            Effect::Reads(_, place) => {
                assert!(replaced_up_to <= place.start && sql.get(place.clone()).is_some());
                replaced_up_to = place.end;
            }
            Effect::TakesLock(Some(place)) => assert!(sql.get(place).is_some()),
            _ => {}
        }
    }
    names(sql, dialect);
    let outline = QueryText { sql, is_whole: settings & 32 == 0, is_prepared: false, dialect }.outline();
    assert!(outline.len() < 2048);
});
