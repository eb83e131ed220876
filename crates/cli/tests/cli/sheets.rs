use std::fs::{self, File};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::rig::{Ran, Rig};

const EDITABLE: &str = "Handle,Option1 Value,SKU,Location,On hand (current),On hand (new)\n";

fn import(rig: &Rig, sheet: impl AsRef<[u8]>, options: &[&str]) -> Ran {
    import_as(rig, &["--json"], sheet, options)
}

fn import_as(rig: &Rig, format: &[&str], sheet: impl AsRef<[u8]>, options: &[&str]) -> Ran {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, sheet).unwrap();
    Ran::of(rig.command(format).args(["stock", "import"]).arg(file.path()).args(options))
}

fn tally(reply: &Value) -> Value {
    json!([reply["created"], reply["changed"], reply["unchanged"]])
}

fn sell(rig: &Rig, line: &str) {
    rig.expect(&format!("reserve sale {line}"), "reserved");
    rig.expect("claim sale", "claimed");
}

#[test]
fn a_new_location_must_not_look_like_one_that_the_shop_has() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 1 --location Bonn", "ok");
    let sheet = "SKU,Location,Quantity\npen,Bonn,1\npen,bonn,2\n";
    let refused = import(&rig, sheet, &[]);
    assert!(refused.stderr.contains(r#"line 3: the location "bonn" is "Bonn" in the shop"#), "{}", refused.stderr);
    assert_eq!(tally(&import(&rig, sheet, &["--similar-locations"]).json()), json!([1, 0, 1]));
    assert_eq!(tally(&import(&rig, sheet, &[]).json()), json!([0, 0, 2]));
}

#[test]
fn a_dry_run_tells_what_the_import_then_does() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 1 --location Bonn", "ok");
    rig.expect("stock set ink 2 --location Bonn", "ok");
    let sheet = "SKU;Location;Quantity\npen;Bonn;1 500\nink;Bonn;2\npen;Ulm;3\n";
    let plan = import(&rig, sheet, &["--dry-run"]).json();
    let changes = json!([
        { "line": 2, "item": "pen", "location": "Bonn", "from": 1, "to": 1500 },
        { "line": 4, "item": "pen", "location": "Ulm", "from": null, "to": 3 },
    ]);
    assert_eq!((tally(&plan), &plan["changes"]), (json!([1, 1, 1]), &changes));
    let table = "line  item  location  from    to\n   2  pen   Bonn         1  1500\n   4  pen   Ulm        new     3\n1 created";
    let text = import_as(&rig, &[], sheet, &["--dry-run"]).stdout;
    assert!(text.starts_with(table), "{text}");
    assert_eq!(rig.levels("pen"), ["Bonn 1/0/1"]);
    assert_eq!(tally(&import(&rig, sheet, &[]).json()), json!([1, 1, 1]));
    assert_eq!(rig.levels("pen"), ["Bonn 1500/0/1500", "Ulm 3/0/3"]);
    rig.expect("audit", "ok");
}

#[test]
fn a_bad_sheet_changes_nothing_and_its_line_is_named() {
    let rig = Rig::migrated();
    let sheet = "SKU;Quantity\npen;1\nink;1.000\npen;2\n";
    import(&rig, sheet, &[]).assert_error(1, "line 3: `Quantity` is `1.000`");
    import(&rig, sheet, &["--decimal-mark", "comma"]).assert_error(1, "line 4: ");
    rig.run("stock import no-such.csv").assert_error(1, "no-such.csv");
    assert!(rig.levels("pen").is_empty());

    import(&rig, sheet, &["--decimal-mark", "comma", "--repeats", "add", "--location", "Ulm"]).json();
    assert_eq!([rig.levels("pen"), rig.levels("ink")], [["Ulm 3/0/3"], ["Ulm 1000/0/1000"]]);
}

#[test]
fn an_old_export_does_not_erase_a_sale() {
    let rig = Rig::migrated();
    let unedited = format!("{EDITABLE}p,,pen,Bonn,10,\n");
    let first = import(&rig, &unedited, &["--id", "opening"]).json();
    sell(&rig, "pen=4");
    assert_eq!(import(&rig, &unedited, &["--id", "opening"]).json(), first);
    assert_eq!(tally(&import(&rig, &unedited, &[]).json()), json!([0, 0, 1]));

    let refusal = import(&rig, format!("{EDITABLE}i,,ink,Bonn,3,8\n\np,,pen,Bonn,10,12\n"), &[]).json();
    assert_eq!(refusal["outcome"], "stale");
    assert_eq!(
        refusal["stale"],
        json!([{ "line": 4, "item": "pen", "location": "Bonn", "expected": 10, "on_hand": 6 }])
    );
    assert_eq!((rig.levels("pen"), rig.levels("ink").len()), (vec!["Bonn 6/0/6".to_owned()], 0));

    import(&rig, format!("{EDITABLE}i,,ink,Bonn,3,8\np,,pen,Bonn,6,12\n"), &[]).json();
    assert_eq!([rig.levels("pen"), rig.levels("ink")], [["Bonn 12/0/12"], ["Bonn 8/0/8"]]);
    import(&rig, &unedited, &["--overwrite"]).json();
    assert_eq!(rig.levels("pen"), ["Bonn 10/0/10"]);
}

#[test]
fn an_export_brings_no_sold_stock_back_and_one_stale_row_does_not_stop_a_count() {
    let rig = Rig::migrated();
    import(&rig, "SKU,Quantity\ncap,30\nink,20\npen,10\n", &[]).json();
    let export = rig.run("stock export").stdout;
    sell(&rig, "pen=3 cap=1");
    assert_eq!(tally(&import(&rig, &export, &[]).json()), json!([0, 0, 3]));

    let counted = export.replacen("\"10\"", "9", 1).replacen("\"20\"", "18", 1);
    let refusal = import_as(&rig, &[], &counted, &[]);
    assert!(refusal.status == Some(3) && refusal.stdout.contains("--skip-stale"), "{refusal:?}");
    assert_eq!(rig.levels("ink"), ["default 20/0/20"]);
    let skipped = json!([{ "line": 4, "item": "pen", "location": "default", "expected": 10, "on_hand": 7 }]);
    let applied = import(&rig, &counted, &["--skip-stale", "--id", "count"]).json();
    assert_eq!((tally(&applied), &applied["skipped"]), (json!([0, 1, 1]), &skipped));
    let repeat = import_as(&rig, &[], &counted, &["--skip-stale", "--id", "count"]).stdout;
    assert!(repeat.contains("1 skipped") && repeat.contains("4  pen"), "{repeat}");
    assert_eq!(
        ["cap", "ink", "pen"].map(|item| rig.levels(item)),
        [["default 29/0/29"], ["default 18/0/18"], ["default 7/0/7"]]
    );

    import(&rig, &export, &["--overwrite"]).json();
    assert_eq!(rig.levels("pen"), ["default 10/0/10"]);
}

#[test]
fn an_edit_is_not_applied_again_after_its_stock_has_sold() {
    let rig = Rig::migrated();
    rig.expect("stock set hat 0", "ok");
    let restocked = || rig.run("stock export").stdout.replacen("\"0\"", "5", 1);
    let sell_out = |id: &str| {
        rig.expect(&format!("reserve {id} hat=5"), "reserved");
        rig.expect(&format!("claim {id}"), "claimed");
    };
    let (own, shopify) = (restocked(), format!("{EDITABLE}h,,hat,default,0,5\n"));
    import(&rig, &own, &[]).json();
    sell_out("first");
    for sheet in [&own, &shopify] {
        let refusal = import_as(&rig, &[], sheet, &[]);
        assert!(refusal.status == Some(3) && refusal.stdout.contains("--reapply"), "{refusal:?}");
        assert_eq!(import(&rig, sheet, &["--dry-run"]).json()["outcome"], "stale");
    }
    let skip = || import(&rig, &own, &["--skip-stale", "--id", "again"]).json()["skipped"].clone();
    let skipped = json!([{ "line": 2, "item": "hat", "location": "default", "expected": 0, "on_hand": 0 }]);
    assert_eq!([skip(), skip()], [skipped.clone(), skipped]);
    assert_eq!(rig.levels("hat"), ["default 0/0/0"]);

    assert_eq!(tally(&import(&rig, restocked(), &[]).json()), json!([0, 1, 0]));
    sell_out("second");
    assert_eq!(tally(&import(&rig, &shopify, &["--reapply"]).json()), json!([0, 1, 0]));
    sell_out("third");
    assert_eq!(tally(&import(&rig, shopify.replace(",5", ",6"), &[]).json()), json!([0, 1, 0]));
}

#[test]
fn a_location_that_is_changed_in_an_export_does_not_double_its_stock() {
    let rig = Rig::migrated();
    import(&rig, "SKU,Location,Quantity\nhat,berlin,10\npen,leeds,1\n", &[]).json();
    let export = rig.run("stock export").stdout;
    for (other, options) in [("Berlin Mitte", &[][..]), ("leeds", &["--overwrite"])] {
        import(&rig, export.replace("berlin", other), options).assert_error(1, r#"the shop has it in "berlin""#);
    }
    let shopify = format!("{EDITABLE}h,,hat,Berlin Mitte,10,\n");
    import(&rig, &shopify, &[]).assert_error(1, "--similar-locations");
    assert_eq!(rig.levels("hat"), ["berlin 10/0/10"]);
    import(&rig, shopify.replace("Berlin Mitte", "leeds"), &[]).json();
    import(&rig, &shopify, &["--similar-locations"]).json();
    assert_eq!(rig.levels("hat").len(), 3);
}

#[test]
fn what_is_off_sale_with_no_count_is_not_left_for_sale() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 5", "ok");
    import(&rig, "SKU,In stock?,Stock\npen,0,\n", &[]).json();
    assert_eq!(rig.levels("pen"), ["default 0/0/0"]);
    import(&rig, "SKU,Location,Status,Qty\npen,default,0,6\n", &["--on-sale-column", "Status"]).json();
    assert_eq!(rig.levels("pen"), ["default 0/0/0"]);
}

#[test]
fn a_sheet_with_no_location_adds_none() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 5 --location Bonn", "ok");
    let sheet = "SKU,Quantity\nink,1\npen,10\n";
    for options in [&[][..], &["--dry-run"], &["--similar-locations"]] {
        import(&rig, sheet, options).assert_error(1, r#"line 3: no location is given, and "pen" is kept in "Bonn""#);
    }
    assert!(rig.levels("ink").is_empty());
    import(&rig, sheet, &["--location", "default"]).json();
    assert_eq!(rig.levels("pen"), ["Bonn 5/0/5", "default 10/0/10"]);
}

#[test]
fn any_sheet_is_read_by_its_headings_and_blank_counts_are_listed() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 5 --location Ulm", "ok");
    let sheet = b"Artikel;K\xf6ln;Ulm;Preis\npen;2;;1,50\n";
    import(&rig, sheet, &[]).assert_error(1, "--encoding");
    import(&rig, sheet, &["--encoding", "klingon"]).assert_error(2, "not a known encoding");
    import(&rig, sheet, &["--encoding", "latin1"]).assert_error(1, "`Artikel`, `Köln`, `Ulm`, `Preis`");
    let options = "--encoding latin1 --item-column Artikel --location-columns Köln --location-columns Ulm";
    let ran = import(&rig, sheet, &options.split(' ').collect::<Vec<_>>());
    assert_eq!(ran.json()["blank"], json!([{ "line": 2, "item": "pen", "location": "Ulm" }]));
    assert!(ran.stderr.contains("changes nothing on these lines: 2"), "{}", ran.stderr);
    assert_eq!(rig.levels("pen"), ["Köln 2/0/2", "Ulm 5/0/5"]);
    import(&rig, "SKU,Ort,Menge\npen,Ulm,3\n", &["--location-column", "Ort", "--count-column", "Menge"]).json();
    assert_eq!(rig.levels("pen"), ["Köln 2/0/2", "Ulm 3/0/3"]);
}

#[test]
fn available_stock_is_counted_beside_what_is_held() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 5 --location Bonn", "ok");
    rig.expect("reserve a pen=2", "reserved");
    let sheet = "Handle,Option1 Value,SKU,Bonn,Ulm,Kiel\np,,pen,7,1,not stocked\n";
    import(&rig, sheet, &[]).assert_error(1, "the column `Ulm` is not one of the shop's locations");
    import(&rig, sheet, &["--location-columns", "Bonn", "--location-columns", "Ulm"]).json();
    assert_eq!(tally(&import(&rig, sheet, &[]).json()), json!([0, 0, 2]));
    assert_eq!(tally(&import(&rig, sheet, &["--shop", "2"]).json()), json!([2, 0, 0]));
    assert_eq!(rig.levels("pen"), ["Bonn 9/2/7", "Ulm 1/0/1"]);
}

#[test]
fn what_an_import_leaves_for_sale_is_pointed_out_beside_json_too() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 5 --location Bonn", "ok");
    rig.expect("stock set ink 0 --location Bonn", "ok");
    let sheet = "SKU,Location,Committed,On hand\nink,Bonn,,not stocked\npen,Bonn,,not stocked\n\
                 pen,Kiel,,not stocked\npen,Ulm,8,10\n";
    let ran = import(&rig, sheet, &[]);
    assert_eq!(tally(&ran.json()), json!([1, 0, 0]));
    for remark in ["New locations: `Ulm`\n", "left out of the count on these lines: 5\n", "on these lines: 3\n"] {
        assert!(ran.stderr.contains(remark), "{}", ran.stderr);
    }
    assert_eq!(rig.levels("pen"), ["Bonn 5/0/5", "Ulm 2/0/2"]);
    import(&rig, format!("{EDITABLE}p,,pen,Bonn,not stocked,0\n"), &[]).json();
    assert_eq!(rig.levels("pen"), ["Bonn 0/0/0", "Ulm 2/0/2"]);
}

#[test]
fn export_then_import_changes_nothing_and_copies_everything() {
    let rig = Rig::migrated();
    let names = ["=1+1", "007", " pen", "pen", "PEN", "a,\"b\"\nc", "Zu\u{308}rich"];
    for (units, name) in (-2..).zip(names) {
        rig.json(&["stock", "set", name, &format!("{units}"), "--location", name, "--similar-locations"]);
    }
    let file = NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    assert_eq!(rig.json(&["stock", "export", path])["rows"], names.len());
    assert_eq!(fs::read_to_string(path).unwrap(), format!("\u{feff}{}", rig.run("stock export").stdout));
    assert_eq!(tally(&rig.json(&["stock", "import", path])), json!([0, 0, names.len()]));

    // To another shop `pen` and `PEN` are both new, and look like a slip.
    let copy = ["--json", "--shop", "2", "stock", "import", "--similar-locations", "-"];
    Ran::of(rig.command(&copy).stdin(File::open(path).unwrap())).json();
    assert_eq!(rig.expect("--shop 2 stock show", "ok"), rig.expect("stock show", "ok"));

    let for_editing = rig.run("stock export --for-editing").stdout;
    sell(&rig, "pen=1");
    assert_eq!(tally(&import(&rig, &for_editing, &[]).json()), json!([0, 0, names.len()]));
}

#[test]
fn more_rows_than_a_page_are_all_exported() {
    let rig = Rig::migrated();
    let rows = holdup_core::limits::PAGE_ROWS + 1;
    let sheet: String = (0..rows).map(|n| format!("\"item-{n:05}\",\"Bonn\",\"{0}\",\"{0}\",\"1\"\n", n % 3)).collect();
    let sheet = format!("SKU,Location,Quantity,Exported quantity,Exported movement\n{sheet}");
    assert_eq!(import(&rig, &sheet, &[]).json()["created"], rows);
    assert!(rig.run("stock export").stdout == sheet);
}
