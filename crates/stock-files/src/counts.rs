//! From the cells of one stock to its count.

use std::cell::{Cell, OnceCell};

use holdup_core::ImportedFloor;

use crate::layout::{Available, Counts, FloorColumns, Stock};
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
    /// The stock is marked as off sale, and has no count. None of it may be sold.
    OffSale,
}

impl Count {
    /// The number, unless the row has none.
    pub fn units(self) -> Option<i64> {
        match self {
            Self::OnHand { units, .. } | Self::Unedited(units) | Self::Available(units) => Some(units),
            Self::NotStocked | Self::Blank | Self::OffSale => None,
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

    pub(crate) fn number(&self, record: &Record, column: usize) -> Result<Option<i64>, Fault> {
        self.value(record, column).map(Value::units)
    }

    /// The units that are for sale.
    pub(crate) fn read(&self, record: &Record, stock: &Stock) -> Result<(Count, Option<LeftOut>), Fault> {
        let count = self.as_written(record, stock.counts)?;
        if !self.is_on_sale(record, stock, count)? {
            let at_most_zero = |units: i64| Count::OnHand { units: units.min(0), expect: None };
            return Ok((count.units().map_or(Count::OffSale, at_most_zero), Some(LeftOut::OffSale)));
        }
        let Some(units) = count.units() else { return Ok((count, None)) };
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

    /// `None` if the cell is blank.
    pub(crate) fn floor(&self, record: &Record, columns: FloorColumns) -> Result<Option<ImportedFloor>, Fault> {
        let number = |column| match self.value(record, column)? {
            Value::NotStocked => Err(self.fault(BadNumber::NotWhole, record, column)),
            value => Ok(value.units()),
        };
        let exported = columns.exported.map(number).transpose()?.flatten();
        let meaning =
            |floor| if exported == Some(floor) { ImportedFloor::IfNew(floor) } else { ImportedFloor::Set(floor) };
        Ok(number(columns.floor)?.map(meaning))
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

    fn is_on_sale(&self, record: &Record, stock: &Stock, count: Count) -> Result<bool, Fault> {
        let says = |column| match (self.notation.parse(record.text(column)), fold(record.text(column)).as_str()) {
            (Ok(0), _) | (_, "n" | "no" | "false" | "outofstock") => Some(false),
            (Ok(1), _) | (_, "" | "y" | "yes" | "true" | "instock" | "backorder") => Some(true),
            _ => None,
        };
        let cell = |column| (self.header.text(column).into(), record.text(column).into());
        if let Some(flag) = stock.for_sale.flag {
            let (column, value) = cell(flag);
            return says(flag).or(count.units().is_none().then_some(true)).ok_or(Fault::NotYesOrNo { column, value });
        }
        let has_units = count.units().is_some_and(|units| units > 0);
        match within(record, &stock.for_sale.possible_flags)
            .find(|&flag| has_units && says(flag) == Some(false))
            .map(cell)
        {
            Some((column, value)) => Err(Fault::MayBeOffSale { column, value }),
            None => Ok(true),
        }
    }

    fn unsellable(&self, record: &Record, stock: &Stock) -> Result<i64, Fault> {
        let units = |column| self.number(record, column);
        // These columns may as well hold words, such as `yes`.
        let if_number = |column| if record.text(column).contains(char::is_numeric) { units(column) } else { Ok(None) };
        let heading = |column| self.header.text(column).into();
        let mut listed = 0;
        for &column in &stock.for_sale.unsellable {
            listed += units(column)?.unwrap_or(0).max(0);
        }
        if let Some(Available { column, on_hand }) = stock.for_sale.available
            && let Some((all, available)) = if_number(on_hand)?.zip(if_number(column)?)
        {
            // Where the count is that same column, the difference may as well be an edit.
            if all - available > listed && matches!(stock.counts, Counts::OnHand(count) if count == on_hand) {
                return Err(Fault::UnexplainedUnits { on_hand: heading(on_hand), available: heading(column) });
            }
            return Ok(listed.max(all - available));
        }
        let has_units = |&column: &usize| self.notation.parse(record.text(column)).is_ok_and(|units| units > 0);
        within(record, &stock.for_sale.possibly_unsellable)
            .find(has_units)
            .map_or(Ok(listed), |column| Err(Fault::MayBeUnsellable(heading(column))))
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

/// Those of the ascending `columns` that a short row reaches.
fn within(record: &Record, columns: &[usize]) -> impl Iterator<Item = usize> {
    columns.iter().copied().take_while(|&column| column < record.cells.len())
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
