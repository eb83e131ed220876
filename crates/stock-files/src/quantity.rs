//! Whole numbers, as the spreadsheets of different countries write them.

use holdup_core::limits;
use unicode_normalization::UnicodeNormalization;

/// What stands between a number's whole part and its decimals.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecimalMark {
    /// `1,200.0`
    Point,
    /// `1.200,0`
    Comma,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BadNumber {
    NotWhole,
    Ambiguous,
    OutOfRange,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Comma {
    /// `1,200` in a comma-separated file.
    TakenForThousands,
    Decimal,
}

const LONGEST: usize = 64;

/// From twelve digits on, a spreadsheet rounds a number to write it with an exponent.
const EXACT_WITH_EXPONENT: i64 = 99_999_999_999;

/// How one file writes numbers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Notation {
    pub(crate) decimal_mark: Option<DecimalMark>,
    pub(crate) is_comma_separated: bool,
}

impl Notation {
    pub(crate) fn parse(self, cell: &str) -> Result<i64, BadNumber> {
        let units = match cell.parse() {
            Ok(units) => units,
            Err(_) => self.parse_formatted(cell.trim())?,
        };
        in_range(units)
    }

    /// What a number that was read says of the file's commas.
    pub(crate) fn comma_in(self, cell: &str) -> Option<Comma> {
        if self.decimal_mark.is_some() || !cell.contains([',', '，']) {
            None
        } else if (Self { is_comma_separated: false, ..self }).parse(cell).is_err() {
            Some(Comma::TakenForThousands)
        } else {
            Self { decimal_mark: Some(DecimalMark::Point), ..self }.parse(cell).is_err().then_some(Comma::Decimal)
        }
    }

    fn parse_formatted(self, cell: &str) -> Result<i64, BadNumber> {
        if cell.len() > LONGEST {
            return Err(BadNumber::NotWhole);
        }
        // Only widths and spaces are folded: `5²` is not 52.
        let fold = |character: char| match character {
            '−' => '-',
            '’' => '\'',
            '\u{ff01}'..='\u{ff5e}' | '\u{a0}' | '\u{2009}' | '\u{202f}' => {
                character.nfkc().next().unwrap_or(character)
            }
            _ => character,
        };
        let folded: String = cell.chars().map(fold).collect();
        let text = folded.strip_prefix('\'').unwrap_or(&folded);

        let (point, comma) = (read(text, '.', ','), read(text, ',', '.'));
        let reading = match (self.decimal_mark, point, comma) {
            (Some(DecimalMark::Point), reading, _) | (Some(DecimalMark::Comma), _, reading) => reading,
            (None, Some(point), Some(comma)) if point != comma => {
                // Where the comma is the decimal mark, most spreadsheets separate cells with something else.
                let comma_groups = self.is_comma_separated && text.contains(',');
                Some(if comma_groups { point } else { Err(BadNumber::Ambiguous) })
            }
            (None, point, comma) => point.or(comma),
        };
        reading.unwrap_or(Err(BadNumber::NotWhole))
    }
}

pub(crate) fn in_range(units: i64) -> Result<i64, BadNumber> {
    if (-limits::ON_HAND..=limits::ON_HAND).contains(&units) { Ok(units) } else { Err(BadNumber::OutOfRange) }
}

/// `None` if the text is no number with these marks.
fn read(text: &str, decimal_mark: char, group_mark: char) -> Option<Result<i64, BadNumber>> {
    let (sign, text) = match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, Some(exponent.parse::<i8>().ok()?)),
        None => (text, None),
    };
    let (whole, decimals) = mantissa.split_once(decimal_mark).unwrap_or((mantissa, ""));
    let groups: Vec<&str> = whole.split([group_mark, ' ', '\'']).collect();
    let mut digits = groups.concat() + decimals;
    let is_well_grouped = if exponent.is_some() { groups.len() == 1 } else { are_thousands(&groups) };
    if whole.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) || !is_well_grouped {
        return None;
    }

    let shift = isize::from(exponent.unwrap_or(0)) - decimals.len().cast_signed();
    if shift >= 0 {
        digits += &"0".repeat(shift.cast_unsigned());
    } else if digits.split_off(digits.len().saturating_sub(shift.unsigned_abs())).bytes().any(|byte| byte != b'0') {
        return Some(Err(BadNumber::NotWhole));
    }
    Some(match format!("0{digits}").parse::<i64>() {
        Ok(units) if exponent.is_none() || units <= EXACT_WITH_EXPONENT => Ok(sign * units),
        _ => Err(BadNumber::OutOfRange),
    })
}

/// `1,234,567`, or India's `12,34,567`.
fn are_thousands(groups: &[&str]) -> bool {
    let [first, middle @ .., last] = groups else { return true };
    (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last.len() == 3
        && [2, 3].iter().any(|&length| middle.iter().all(|group| group.len() == length))
}
