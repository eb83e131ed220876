//! Names on their way into and out of a spreadsheet.
//!
//! A cell is tidied when it is read. A name that tidying or a spreadsheet would change is written behind a `'`, and
//! read back exactly. Before any other name, as in `'s-Hertogenbosch`, the `'` is part of the name.

use std::borrow::Cow;
use std::str::FromStr;

use holdup_core::Invalid;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::Fault;

const GUARD: char = '\'';

pub(crate) fn to_cell(name: &str) -> Cow<'_, str> {
    let looks_guarded = name.strip_prefix(GUARD).is_some_and(is_guardable);
    if looks_guarded || needs_guard(name) { format!("{GUARD}{name}").into() } else { name.into() }
}

pub(crate) fn from_cell(cell: &str) -> Result<Cow<'_, str>, Fault> {
    if let Some(name) = cell.trim_start().strip_prefix(GUARD).filter(|name| is_guardable(name)) {
        return Ok(name.into());
    }
    let name = cell.trim();
    if is_mangled(name) {
        return Err(Fault::MangledName(name.into()));
    }
    // Other systems keep leading zeros by writing `="00417"`.
    let name = name.strip_prefix("=\"").and_then(|name| name.strip_suffix('"')).unwrap_or(name);
    if let Some(hidden) = name.chars().find(|&character| is_hidden(character)) {
        return Err(Fault::HiddenCharacter { name: name.into(), code: hidden.into() });
    }
    Ok(if is_nfc(name) { name.into() } else { name.nfc().collect::<String>().into() })
}

pub(crate) fn parse_cell<T: FromStr<Err = Invalid>>(cell: &str) -> Result<T, Fault> {
    parse(&from_cell(cell)?)
}

pub(crate) fn parse<T: FromStr<Err = Invalid>>(name: &str) -> Result<T, Fault> {
    name.parse().map_err(|cause| Fault::BadName { name: name.into(), cause })
}

pub(crate) fn is_total(cell: &str) -> bool {
    const WORDS: [&str; 5] = ["total", "totals", "grandtotal", "subtotal", "sum"];
    // Every name is asked about, and few start like one of these.
    let initial = cell.chars().find(|character| character.is_alphanumeric());
    initial.is_some_and(|initial| !initial.is_ascii() || "tgsTGS".contains(initial))
        && WORDS.contains(&fold(cell).as_str())
}

/// As in `Total hats`, and in the `Hats Total` of Excel's subtotals.
pub(crate) fn mentions_total(name: &str) -> bool {
    let mut words = name.split_whitespace();
    [words.next(), words.next_back()]
        .into_iter()
        .flatten()
        .any(|word| is_total(word) || word.eq_ignore_ascii_case("all"))
}

pub(crate) fn is_guarded(cell: &str) -> bool {
    cell.trim_start().starts_with(GUARD)
}

/// What is left of a label without its case, width, spacing and punctuation.
pub(crate) fn fold(label: &str) -> String {
    label.nfkc().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Shopify guards any SKU that is all digits.
fn is_guardable(name: &str) -> bool {
    let name = name.trim_start_matches(GUARD);
    needs_guard(name) || is_digits(name) || mentions_total(name)
}

fn needs_guard(name: &str) -> bool {
    name.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || name.trim() != name
        || name.contains(is_hidden)
        || !is_nfc(name)
        || is_mangled(name)
        || is_total(name)
        || would_be_converted(name)
}

fn is_hidden(character: char) -> bool {
    let sets_direction =
        matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control()
        || sets_direction
        || matches!(
            character,
            '\u{a0}' | '\u{ad}' | '\u{2007}' | '\u{200b}' | '\u{202f}' | '\u{2060}' | '\u{feff}' | '\u{fffd}'
        )
}

/// A long number cut to `1.23E+11`, or a formula's error.
fn is_mangled(name: &str) -> bool {
    let is_rounded = name.split_once("E+").or_else(|| name.split_once("e+")).is_some_and(|(mantissa, exponent)| {
        let (whole, decimals) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, "0"));
        whole.len() == 1 && [whole, decimals, exponent].into_iter().all(is_digits)
    });
    is_rounded || is_formula_error(name)
}

/// Spreadsheets translate these: `#VALUE!` is also `#WERT!` and `#¡VALOR!`. Only `#N/A` has no mark at its end.
fn is_formula_error(name: &str) -> bool {
    const NOT_AVAILABLE: [&str; 7] = ["N/A", "NV", "N/D", "N/B", "I/T", "YOK", "Н/Д"];
    let is_shouted = |word: &str| word.contains(char::is_uppercase) && !word.contains(char::is_lowercase);
    name.strip_prefix('#')
        .is_some_and(|rest| NOT_AVAILABLE.contains(&rest) || rest.strip_suffix(['!', '?']).is_some_and(is_shouted))
}

/// Whether a spreadsheet would take the name for a number or a date, and save it in another form.
fn would_be_converted(name: &str) -> bool {
    const MONTHS: &str = "january february march april may june july august september october november december";
    if is_digits(name) {
        return name.len() > 11 || name.len() > 1 && name.starts_with('0');
    }
    let is_numeric = |character: char| character.is_ascii_digit() || " .,:/+-%()$€£¥".contains(character);
    let letters = name.trim_matches(is_numeric).to_ascii_lowercase();
    let is_month = || letters.len() >= 3 && MONTHS.split(' ').any(|month| month.starts_with(&letters));
    name.contains(|character: char| character.is_ascii_digit())
        && (["", "e", "am", "pm"].contains(&letters.as_str()) || is_month())
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
