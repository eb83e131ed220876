use holdup_stock_files::{DecimalMark, ReadOptions};

use crate::{assert_refused, read_with, rows};

fn sheet(separator: char, number: &str) -> String {
    format!("SKU{separator}Quantity\npen{separator}\"{number}\"\n")
}

#[test]
fn a_number_that_means_one_thing_is_read() {
    let forms: [(i64, &[&str]); 5] = [
        (5, &["5", " 5 ", "+5", "005", "5.0", "5,00", "5.0000", "'5", "５", "5e0", "50E-1"]),
        (-7, &["-7", "−7", "-7.0"]),
        (0, &["0", "-0", "0.000", "0,000"]),
        (1200, &["1 200", "1\u{a0}200", "1\u{202f}200,0", "1'200", "1’200.00", "1,200.00", "1.200,00", "1.200E+03"]),
        (1_234_567, &["1,234,567", "1.234.567", "12,34,567"]),
    ];
    for (units, numbers) in forms {
        for (number, separator) in numbers.iter().flat_map(|number| [(number, ','), (number, ';')]) {
            assert_eq!(rows(&sheet(separator, number)), [format!("pen|default|{units}")], "{number}");
        }
    }
    assert_eq!(rows(&sheet(',', "1,000")), ["pen|default|1000"]);
}

#[test]
fn thousands_or_decimals_are_never_guessed() {
    for (separator, number) in [(',', "1.000"), (';', "1.000"), (';', "1,000"), ('\t', "1,250"), (';', "1.250")] {
        assert_refused(&sheet(separator, number), 2, "--decimal-mark");
    }
    let with = |mark| read_with(sheet(';', "1.000"), &ReadOptions { decimal_mark: Some(mark), ..Default::default() });
    assert_eq!(with(DecimalMark::Point).unwrap(), ["pen|default|1"]);
    assert_eq!(with(DecimalMark::Comma).unwrap(), ["pen|default|1000"]);
}

#[test]
fn a_comma_is_not_taken_for_thousands_beside_one_that_is_a_decimal_mark() {
    for proof in ["0,000", "1200,000", "1.500,000", "5,00"] {
        assert_refused(&format!("SKU,Quantity\npen,\"12,000\"\nink,\"{proof}\"\n"), 2, "`12,000`, which could be");
        assert_refused(&format!("SKU,Quantity\nink,\"{proof}\"\npen,\"12,000\"\n"), 3, "--decimal-mark");
    }
    let thousands = "SKU,Quantity\npen,\"12,000\"\nink,\"1,500.00\"\ncap,0\n";
    assert_eq!(rows(thousands), ["pen|default|12000", "ink|default|1500", "cap|default|0"]);
    let options = ReadOptions { decimal_mark: Some(DecimalMark::Comma), ..Default::default() };
    let decimals = "SKU,Quantity\npen,\"12,000\"\nink,\"0,000\"\n";
    assert_eq!(read_with(decimals, &options).unwrap(), ["pen|default|12", "ink|default|0"]);
}

#[test]
fn anything_else_is_named() {
    for number in
        ["2.5", "2,5", "1,20,0", "1 2", "NaN", "inf", "n/a", "#REF!", "ca. 5", "5 pcs", "5²", "-", "(5)", "1e-1"]
    {
        assert_refused(&sheet(',', number), 2, &format!("`Quantity` is `{number}`, which is not a whole number"));
    }
    for number in ["4006381333931", "-9223372036854775808", "99999999999999999999", "1.23E+11", "1e99"] {
        assert_refused(&sheet(',', number), 2, "too large");
    }
}
