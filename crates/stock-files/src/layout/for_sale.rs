//! The columns that say which of the counted units are not for sale.

use super::Counts;
use super::headings::{AVAILABLE, COMMITTED, Headings, Names, ON_HAND, SELLABLE, STOCK, UNAVAILABLE};
use crate::Fault;

/// Parts of headings over units that are set aside. Some sheets count them as on hand, and some mean holdup's own holds.
const SET_ASIDE: Names = &["allocated", "reserved", "committed", "unavailable", "onhold", "damaged", "quarantine"];
/// Outside a known export, their 0 may mean anything.
const FLAGS: Names = &["status", "stockstatus", "instock"];

#[derive(Debug, Default)]
pub(crate) struct ForSale {
    /// Says yes or no to selling this stock.
    pub(crate) flag: Option<usize>,
    /// They may say the same, and count only if there is no `flag`.
    pub(crate) possible_flags: Vec<usize>,
    /// Units that the count includes, and that are not for sale.
    pub(crate) unsellable: Vec<usize>,
    /// They may hold more such units.
    pub(crate) possibly_unsellable: Vec<usize>,
    /// Shows such units by their absence, where one of their own columns is missing.
    pub(crate) available: Option<Available>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Available {
    pub(crate) column: usize,
    /// The stock on hand of which it is a part.
    pub(crate) on_hand: usize,
}

impl ForSale {
    /// For one of several locations in a row, which a column of units does not tell apart.
    pub(super) fn by_flags(headings: &Headings, flag: Option<usize>) -> Self {
        let possible_flags = headings.columns().filter(|&column| headings.is(column, FLAGS)).collect();
        Self { flag, possible_flags, ..Self::default() }
    }

    pub(super) fn of(headings: &Headings, counts: Counts, flag: Option<usize>) -> Result<Self, Fault> {
        let by_flags = Self::by_flags(headings, flag);
        let on_hand = match counts {
            Counts::Available(_) | Counts::Exported { .. } => return Ok(by_flags),
            Counts::Editable { current, .. } => Some(current),
            Counts::OnHand(column) if headings.is_any(column, &[ON_HAND, STOCK]) => Some(column),
            Counts::OnHand(_) => headings.first(&[ON_HAND, STOCK]),
        };
        let is_other = |&column: &usize| column != counts.first_column();
        let unsellable: Vec<_> =
            headings.find(COMMITTED)?.into_iter().chain(headings.find(UNAVAILABLE)?).filter(is_other).collect();
        let is_set_aside = |&column: &usize| {
            headings.contains(column, SET_ASIDE) && !headings.is_any(column, &[COMMITTED, UNAVAILABLE, SELLABLE])
        };
        let available = headings.first(&[AVAILABLE]).or(headings.first(&[SELLABLE])).filter(|_| unsellable.len() < 2);
        Ok(Self {
            unsellable,
            possibly_unsellable: headings.columns().filter(is_set_aside).filter(is_other).collect(),
            available: available.zip(on_hand).map(|(column, on_hand)| Available { column, on_hand }),
            ..by_flags
        })
    }
}
