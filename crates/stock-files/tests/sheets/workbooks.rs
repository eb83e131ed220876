use std::io::{Cursor, Write};

use holdup_stock_files::{ReadOptions, read};
use proptest::prelude::*;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::read_with;
use crate::round_trip::seeded;

const HEADER: &str = "SKU|Location|Quantity";

/// Cells stand between bars. `#1` is a number, and `#1@2` one in the style numbered 2. `<…` is XML, and the rest is text.
fn rows_xml(rows: &[&str]) -> String {
    let cell = |cell: &str| match cell.strip_prefix('#').map(|number| number.split_once('@').unwrap_or((number, "0"))) {
        Some((number, style)) => format!(r#"<c s="{style}"><v>{number}</v></c>"#),
        None if cell.starts_with('<') => cell.to_owned(),
        None => format!(r#"<c t="inlineStr"><is><t>{cell}</t></is></c>"#),
    };
    rows.iter().map(|row| format!("<row>{}</row>", row.split('|').map(cell).collect::<String>())).collect()
}

/// A sheet whose name starts with a dot is hidden.
fn parts(sheets: &[(&str, &[&str])]) -> Vec<(String, String)> {
    const KINDS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let (mut parts, mut list, mut links) = (Vec::new(), String::new(), String::new());
    for (n, (name, rows)) in sheets.iter().enumerate() {
        let state = if name.starts_with('.') { "hidden" } else { "visible" };
        list += &format!(r#"<sheet name="{name}" sheetId="{n}" state="{state}" r:id="r{n}"/>"#);
        links += &format!(r#"<Relationship Id="r{n}" Type="{KINDS}/worksheet" Target="worksheets/{n}.xml"/>"#);
        let xml = format!("<worksheet><sheetData>{}</sheetData></worksheet>", rows_xml(rows));
        parts.push((format!("xl/worksheets/{n}.xml"), xml));
    }
    let styles = r##"<styleSheet><numFmts><numFmt numFmtId="164" formatCode="00000"/><numFmt numFmtId="165"
        formatCode="0 &quot;pcs&quot;"/><numFmt numFmtId="166" formatCode="0-0000"/><numFmt numFmtId="167"
        formatCode="#00000;@"/></numFmts><cellXfs><xf numFmtId="0"/><xf numFmtId="164"/><xf numFmtId="14"/>
        <xf numFmtId="165"/><xf numFmtId="166"/><xf numFmtId="167"/><xf numFmtId="3"/></cellXfs></styleSheet>"##;
    let root = format!(r#"<Relationship Id="r" Type="{KINDS}/officeDocument" Target="xl/workbook.xml"/>"#);
    let shared = [
        ("_rels/.rels", format!("<Relationships>{root}</Relationships>")),
        ("xl/workbook.xml", format!(r#"<workbook xmlns:r="{KINDS}"><sheets>{list}</sheets></workbook>"#)),
        ("xl/_rels/workbook.xml.rels", format!("<Relationships>{links}</Relationships>")),
        ("xl/styles.xml", styles.to_owned()),
        ("xl/sharedStrings.xml", "<sst><si><t>Köln</t></si></sst>".to_owned()),
    ];
    parts.extend(shared.map(|(path, xml)| (path.to_owned(), xml)));
    parts
}

fn zipped(parts: Vec<(String, String)>) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (path, xml) in parts {
        archive
            .start_file(path, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored))
            .unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn read_rows(rows: &[&str]) -> Result<Vec<String>, String> {
    read_with(zipped(parts(&[("Stock", rows)])), &ReadOptions::default())
}

#[test]
fn cells_are_read_as_the_spreadsheet_shows_them() {
    let rows = [
        "Spring count",
        "",
        HEADER,
        r#"0072|<c t="s"><v>0</v></c>|#1200"#,
        "#4006381333931|Ulm|<c><f>0.3/0.1</f><v>2.9999999999999996</v></c>",
        "#417@1|Ulm|#5@3",
        "pen|Ulm",
        "ink|Ulm|1 200",
    ];
    let expected = ["0072|Köln|1200", "4006381333931|Ulm|3", "00417|Ulm|5", "pen|Ulm|blank", "ink|Ulm|1200"];
    assert_eq!(read_rows(&rows).unwrap(), expected);
}

#[test]
fn what_a_spreadsheet_has_converted_is_refused() {
    for (row, cause) in [
        ("pen|Ulm|#1.234", "`1.234`, which is not a whole number"),
        ("pen|Ulm|1,200", "thousands or decimals"),
        ("pen|Ulm|#45000@2", "`2023-03-15`, which is not a whole number"),
        (r#"pen|Ulm|<c t="e"><v>#REF!</v></c>"#, "`#REF!`"),
        ("#45000@2|Ulm|#1", "format the column as text"),
        ("pen|Ulm|#1e300@2", "not a whole number"),
        ("pen|Ulm|#-5@2", "not a whole number"),
        ("pen|Ulm|#NaN", "not a whole number"),
        ("#10.1|Ulm|#1", "format the column as text"),
        ("#12345678901234500|Ulm|#1", "format the column as text"),
        ("#17@3|Ulm|#1", "format the column as text"),
        ("#417@4|Ulm|#1", "format the column as text"),
        ("#1417@6|Ulm|#1", "format the column as text"),
        ("pen|Ulm|<c><f>C1-8</f><v/></c>", "`Quantity` is a formula with no saved value"),
        ("<c><f>D1</f></c>|<c><f>D2</f></c>|<c><f>D3</f></c>", "`SKU` is a formula"),
        ("pen|Ulm|#1|#2", "no heading"),
    ] {
        let message = read_rows(&[HEADER, row]).unwrap_err();
        assert!(message.starts_with("line 2: ") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_workbook_with_several_sheets_of_stock_needs_a_choice() {
    let (bonn, ulm): (&[_], &[_]) = (&[HEADER, "pen|Bonn|#1"], &[HEADER, "pen|Ulm|#2"]);
    let choose = |sheets: &[_], name: Option<&str>| {
        read_with(zipped(parts(sheets)), &ReadOptions { sheet: name.map(str::to_owned), ..ReadOptions::default() })
    };
    let one = [("Notes", &["Counted by|Ana"][..]), (".Old", ulm), ("Bonn", bonn), ("Empty", &[])];
    assert_eq!(choose(&one, None).unwrap(), ["pen|Bonn|1"]);
    assert_eq!(choose(&one, Some(".Old")).unwrap(), ["pen|Ulm|2"]);
    assert!(choose(&one, Some("Ulm")).unwrap_err().contains("no sheet `Ulm`, only `Notes`, `.Old`"));
    for other in [ulm, &["SKU|Location|Quantety"]] {
        assert!(choose(&[("Bonn", bonn), ("Ulm", other)], None).unwrap_err().contains("`Bonn`, `Ulm`; import one"));
    }
}

#[test]
fn formats_and_formulas_that_change_nothing_are_accepted() {
    let rows =
        [HEADER, "#33@5|Ulm|#1200@6", "#417@6|Ulm|#1|<c><f>C2*2</f></c>", r#"pen|Ulm|<c t="str"><f>""</f><v></v></c>"#];
    assert_eq!(read_rows(&rows).unwrap(), ["00033|Ulm|1200", "417|Ulm|1", "pen|Ulm|blank"]);
}

#[test]
fn one_of_several_sheets_does_not_go_to_the_default_location() {
    let file = zipped(parts(&[("Berlin", &["SKU|Quantity", "A|#1"]), ("Leeds", &["SKU|Count", "A|#2"])]));
    assert!(read_with(&file, &ReadOptions::default()).unwrap_err().contains("--sheet"));
    let mut options = ReadOptions { sheet: Some("Berlin".into()), ..ReadOptions::default() };
    assert!(read_with(&file, &options).unwrap_err().contains("pass --location"));
    let alone = zipped(parts(&[("Berlin", &["SKU|Quantity", "A|#1"]), ("Notes", &["Counted by|Ana"])]));
    assert_eq!(read_with(alone, &options).unwrap(), ["A|default|1"]);
    options.location = Some("Berlin".parse().unwrap());
    assert_eq!(read_with(&file, &options).unwrap(), ["A|Berlin|1"]);
}

#[test]
fn a_merged_name_covers_its_rows_and_a_merged_count_does_not() {
    let mut parts = parts(&[("Stock", &[HEADER, "A|North|#1", "B||#3", "|South|#2", "D||", "E||#5"])]);
    let merged = ["B2:B3", "A3:A4", "B4:B5", "C4:C5"].map(|range| format!(r#"<mergeCell ref="{range}"/>"#)).concat();
    parts[0].1 = parts[0].1.replace("</worksheet>", &format!("<mergeCells>{merged}</mergeCells></worksheet>"));
    let options = ReadOptions { location: Some("Ulm".parse().unwrap()), ..ReadOptions::default() };
    assert_eq!(
        read_with(zipped(parts), &options).unwrap(),
        ["A|North|1", "B|North|3", "B|South|2", "D|South|blank", "E|Ulm|5"]
    );
}

#[test]
fn a_small_file_cannot_unfold_without_bound() {
    let far_right: Vec<_> = (2..700).map(|row| format!(r#"<c r="XFD{row}"><v>1</v></c>"#)).collect();
    assert!(
        read_rows(&far_right.iter().map(String::as_str).collect::<Vec<_>>()).unwrap_err().contains("10000000 cells")
    );

    let mut file = zipped(parts(&[("Stock", &[HEADER])]));
    let entry = file.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    let unzipped_size = entry + 24..entry + 28;
    file[unzipped_size].copy_from_slice(&(1_u32 << 30).to_le_bytes());
    assert!(read_with(&file, &ReadOptions::default()).unwrap_err().contains("512 MiB"));
    assert!(read_with(&file[..200], &ReadOptions::default()).unwrap_err().contains("not a sound .xlsx workbook"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_workbook_is_read_or_refused_without_a_panic(
        part in 0..6_usize,
        at in any::<prop::sample::Index>(),
        junk in "[0-9A-Z<>/\"e.-]{0,12}",
    ) {
        let row = r#"<c r="A2" t="s"><v>0</v></c>|<c r="B2" s="2"><v>4</v></c>|<c r="C2" s="1"><v>4</v></c>"#;
        let mut parts = parts(&[("Stock", &[HEADER, row])]);
        let xml = &mut parts[part].1;
        xml.insert_str(xml.floor_char_boundary(at.index(xml.len())), &junk);
        prop_assert!(read(&zipped(parts), &ReadOptions::default()).map_or(true, |rows| rows.len() <= 1));
    }
}
