//! From the cells of one stock to its count.

use std::cell::{Cell, OnceCell};

use crate::layout::{Counts, Stock};
use crate::names::fold;
use crate::quantity::{self, BadNumber, Comma, Notation};
use crate::records::{Inexact, Record};
use crate::{Error, Fault};

/// A number of units, and what the sheet means by it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Count {
    /// The stock on hand, held units included.
    OnHand {
        /// The new count.
        units: i64,
        /// The count that the sheet's author last saw.
        expect: Option<i64>,
    },
    /// The stock on hand when the sheet was exported, which nobody has edited. Sales may have changed it since.
    Unedited(i64),
    /// The stock that is not held.
    Available(i64),
    /// The sheet says `not stocked`, which is no count.
    NotStocked,
    /// The count is blank, or the sheet says that the item's stock is not tracked.
    Blank,
}

impl Count {
    /// The number, unless the row has none.
    pub fn units(self) -> Option<i64> {
        match self {
            Self::OnHand { units, .. } | Self::Unedited(units) | Self::Available(units) => Some(units),
            Self::NotStocked | Self::Blank => None,
        }
    }
}

/// Why a count is lower than the number in the sheet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LeftOut {
    /// Some of the units are committed to orders, or unavailable.
    Unsellable,
    /// The stock is marked as off sale, so the count is 0.
    OffSale,
}

/// What a cell in a column of counts holds.
#[derive(Clone, Copy)]
enum Value {
    Units(i64),
    NotStocked,
    Blank,
}

impl Value {
    fn units(self) -> Option<i64> {
        if let Self::Units(units) = self { Some(units) } else { None }
    }

    fn into_count(self, count: impl FnOnce(i64) -> Count) -> Count {
        match self {
            Self::Units(units) => count(units),
            Self::NotStocked => Count::NotStocked,
            Self::Blank => Count::Blank,
        }
    }
}

pub(crate) struct CountReader<'a> {
    header: &'a Record<'a>,
    notation: Notation,
    /// What to say of the first comma that was taken for thousands, if another turns out to be a decimal mark.
    doubt: OnceCell<Error>,
    has_decimal_comma: Cell<bool>,
}

impl<'a> CountReader<'a> {
    pub(crate) fn new(header: &'a Record<'a>, notation: Notation) -> Self {
        Self { header, notation, doubt: OnceCell::new(), has_decimal_comma: Cell::new(false) }
    }

    /// Checks what only the rows together can show.
    pub(crate) fn finish(self) -> Result<(), Error> {
        self.doubt.into_inner().filter(|_| self.has_decimal_comma.get()).map_or(Ok(()), Err)
    }

    pub(crate) fn is_number(&self, cell: &str) -> bool {
        self.notation.parse(cell).is_ok()
    }

    /// The units that are for sale.
    pub(crate) fn read(&self, record: &Record, stock: &Stock) -> Result<(Count, Option<LeftOut>), Fault> {
        let count = self.as_written(record, stock.counts)?;
        let Some(units) = count.units() else { return Ok((count, None)) };
        if !self.is_on_sale(record, stock)? && units > 0 {
            return Ok((Count::OnHand { units: 0, expect: None }, Some(LeftOut::OffSale)));
        }
        let unsellable = self.unsellable(record, stock)?;
        let less = |units: i64| {
            quantity::in_range(units - unsellable).map_err(|bad| self.fault(bad, record, stock.counts.first_column()))
        };
        let count = match count {
            Count::OnHand { expect, .. } => {
                Count::OnHand { units: less(units)?, expect: expect.map(less).transpose()? }
            }
            Count::Unedited(_) => Count::Unedited(less(units)?),
            other => other,
        };
        Ok((count, (unsellable > 0).then_some(LeftOut::Unsellable)))
    }

    fn as_written(&self, record: &Record, counts: Counts) -> Result<Count, Fault> {
        // Square's way to stop tracking an item.
        let is_edited = |&new: &usize| !record.is_blank(new) && !record.text(new).trim().eq_ignore_ascii_case("no");
        match counts {
            Counts::OnHand(column) => {
                Ok(self.value(record, column)?.into_count(|units| Count::OnHand { units, expect: None }))
            }
            Counts::Available(column) => Ok(self.value(record, column)?.into_count(Count::Available)),
            Counts::Editable { current, new } => match new.filter(is_edited) {
                Some(new) => edited(self.value(record, current)?, self.value(record, new)?),
                None => Ok(self.value(record, current)?.into_count(Count::Unedited)),
            },
            Counts::Exported { count, exported } => match (self.value(record, exported)?, self.value(record, count)?) {
                (Value::Units(seen), Value::Units(units)) if seen == units => Ok(Count::Unedited(units)),
                (seen, new) => edited(seen, new),
            },
        }
    }

    fn is_on_sale(&self, record: &Record, stock: &Stock) -> Result<bool, Fault> {
        let Some(column) = stock.on_sale else { return Ok(true) };
        let cell = record.text(column);
        match (self.notation.parse(cell), fold(cell).as_str()) {
            (Ok(0), _) | (_, "n" | "no" | "false" | "outofstock") => Ok(false),
            (Ok(1), _) | (_, "" | "y" | "yes" | "true" | "instock" | "backorder") => Ok(true),
            _ => Err(Fault::NotYesOrNo { column: self.header.text(column).into(), value: cell.into() }),
        }
    }

    fn unsellable(&self, record: &Record, stock: &Stock) -> Result<i64, Fault> {
        let units = |column| self.value(record, column).map(Value::units);
        let mut listed = 0;
        for &column in &stock.unsellable {
            listed += units(column)?.unwrap_or(0).max(0);
        }
        let Some(available) = stock.available else { return Ok(listed) };
        match (stock.counts, units(stock.counts.first_column())?.zip(units(available)?)) {
            (Counts::Editable { .. }, Some((current, available))) => Ok(listed.max(current - available)),
            // With one column of on-hand stock, the difference may as well be an edit.
            (_, Some((on_hand, available))) if on_hand > available => Err(Fault::UnexplainedUnits),
            _ => Ok(listed),
        }
    }

    fn value(&self, record: &Record, column: usize) -> Result<Value, Fault> {
        let cell = record.text(column);
        if record.inexact(column) == Some(Inexact::Value) {
            return Err(self.fault(BadNumber::NotWhole, record, column));
        } else if record.is_blank(column) {
            return Ok(Value::Blank);
        }
        match self.notation.parse(cell) {
            Ok(units) => {
                match self.notation.comma_in(cell) {
                    Some(Comma::TakenForThousands) => {
                        self.doubt.get_or_init(|| self.fault(BadNumber::Ambiguous, record, column).on(record.line));
                    }
                    Some(Comma::Decimal) => self.has_decimal_comma.set(true),
                    None => {}
                }
                Ok(Value::Units(units))
            }
            Err(_) if cell == "not stocked" || fold(cell) == "notstocked" => Ok(Value::NotStocked),
            Err(bad) => Err(self.fault(bad, record, column)),
        }
    }

    fn fault(&self, bad: BadNumber, record: &Record, column: usize) -> Fault {
        let (column, value) = (self.header.text(column).into(), record.text(column).into());
        match bad {
            BadNumber::NotWhole => Fault::NotWhole { column, value },
            BadNumber::Ambiguous => Fault::AmbiguousNumber { column, value },
            BadNumber::OutOfRange => Fault::OutOfRange { column, value },
        }
    }
}

/// `seen` is what the sheet was exported with.
fn edited(seen: Value, new: Value) -> Result<Count, Fault> {
    match (seen, new) {
        (Value::Units(units), Value::NotStocked) if units != 0 => Err(Fault::NoLongerStocked),
        // The way to clear stock that the shop has and the sheet does not.
        (Value::NotStocked, Value::Units(0)) => Ok(Count::OnHand { units: 0, expect: None }),
        (Value::NotStocked, new) => Ok(new.into_count(|units| Count::OnHand { units, expect: Some(0) })),
        (seen, new) => Ok(new.into_count(|units| Count::OnHand { units, expect: seen.units() })),
    }
}
