use holdup_core::{StockLevel, limits};
use holdup_stock_files::{Columns, Count, ReadOptions, Writer, read};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

/// Short runs of everything that is special to CSV, to a spreadsheet or to the reader.
fn awkward(pieces: std::ops::Range<usize>) -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "'",
        "\"",
        ",",
        ";",
        "\t",
        "\n",
        "\r",
        " ",
        "\u{a0}",
        "\u{feff}",
        "\0",
        "=",
        "+",
        "-",
        "@",
        "0",
        "17",
        ".",
        "E+",
        "e",
        "a",
        "A",
        "u\u{308}",
        "ü",
        "🙂",
        "#N/A",
        "Total",
        "Mar",
        "SKU",
        "not stocked",
    ];
    vec(select(PIECES), pieces).prop_map(|pieces| pieces.concat())
}

fn export(levels: &[StockLevel], columns: Columns) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, columns).unwrap();
    levels.iter().for_each(|level| writer.write(level).unwrap());
    writer.finish().unwrap();
    file
}

fn level(item: &str, location: &str, on_hand: i64) -> StockLevel {
    StockLevel { last_movement: 3, ..StockLevel::new(item.parse().unwrap(), location.parse().unwrap(), on_hand, 0) }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_export_reads_back_exactly_and_holds_no_formula(
        stock in btree_map((awkward(1..5), awkward(1..4)), -limits::ON_HAND..=limits::ON_HAND, 0..6),
        columns in select(&[Columns::Quantity, Columns::CurrentAndNew][..]),
    ) {
        let levels: Vec<_> = stock.iter().map(|((item, location), &units)| level(item, location, units)).collect();
        let file = export(&levels, columns);

        let rows = read(&file, &ReadOptions::default()).unwrap();
        prop_assert_eq!(rows.len(), levels.len());
        for (row, level) in rows.iter().zip(&levels) {
            prop_assert_eq!(row.exported_movement, Some(3));
            let count = Count::Unedited(level.on_hand);
            prop_assert_eq!((&row.item, &row.location, row.count), (&level.item, &level.location, count));
        }
        for record in csv::Reader::from_reader(&file[..]).records() {
            for name in record.unwrap().iter().take(2) {
                prop_assert!(!name.trim_start().starts_with(['=', '+', '-', '@']) && !name.starts_with(['\t', '\r']));
            }
        }
    }

    #[test]
    fn any_text_is_read_or_refused_on_one_of_its_lines(body in awkward(0..30)) {
        let sheet = format!("SKU,Quantity\n{body}");
        let lines = sheet.split(['\r', '\n']).count();
        match read(sheet.as_bytes(), &ReadOptions::default()) {
            Ok(rows) => prop_assert!(rows.iter().all(|row| (2..=lines).contains(&row.line))),
            Err(error) => prop_assert!((2..=lines).contains(&error.line)),
        }
    }
}

#[test]
fn names_that_a_spreadsheet_would_convert_are_guarded() {
    let cell = |name| String::from_utf8(export(&[level(name, "Bonn", 1)], Columns::Quantity)).unwrap();
    for name in ["0072", "4006381333931", "3-4", "1/2", "12E3", "MAR-01", "1.50", "SEPT2", "$10", "(12)", "5 PM"] {
        assert!(cell(name).contains(&format!("\"'{name}\"")), "{name}");
    }
    for name in ["72", "MUG-01", "Crème brûlée", "'s-Hertogenbosch"] {
        assert!(cell(name).contains(&format!("\"{name}\"")), "{name}");
    }
}
