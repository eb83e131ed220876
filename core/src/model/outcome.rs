use serde::Serialize;

use super::location::Shipping;
use super::names::{Item, Location};
use super::reservation::Line;
use super::time::Timestamp;

/// A line that cannot be served.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Shortage {
    /// The item.
    pub item: Item,
    /// The units asked for.
    pub wanted: u32,
    /// The most units that could have been served.
    pub available: u32,
    /// The shop has no count of this item anywhere, as when its name is misspelt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unknown_item: bool,
    /// The first of the cart's listed locations that have no count of this item.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unknown_locations: Vec<Location>,
}

impl Shortage {
    /// A shortage of an item whose locations are all known.
    pub fn new(item: &Item, wanted: u32, available: u32) -> Self {
        Self { item: item.clone(), wanted, available, unknown_item: false, unknown_locations: Vec::new() }
    }
}

/// A row of an import whose expected count is out of date.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct StaleCount {
    /// The row's place among the counts given to [`Import::new`](crate::Import::new).
    pub index: usize,
    /// The item.
    pub item: Item,
    /// The location.
    pub location: Location,
    /// What the row expected.
    pub expected: i64,
    /// What the ledger has.
    pub on_hand: i64,
}

/// A row of an import that creates or changes a count.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct CountChange {
    /// The row's place among the counts given to [`Import::new`](crate::Import::new).
    pub index: usize,
    /// The item.
    pub item: Item,
    /// The location.
    pub location: Location,
    /// On-hand stock before, or `None` if the item is new to the location.
    pub from: Option<i64>,
    /// On-hand stock afterwards.
    pub to: i64,
    /// The new floor, if the row changes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<i64>,
}

/// An import's outcome, and the rows behind it. Each list is in the order given, and is empty after a refusal.
#[must_use = "the request may have been refused"]
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImportReport {
    /// The outcome, whose numbers leave out skipped rows.
    pub outcome: ImportOutcome,
    /// With [`skip_stale`](crate::ImportOptions::skip_stale): the rows that were stale, also when the import is repeated.
    pub skipped: Vec<StaleCount>,
    /// In a [`dry_run`](crate::ImportOptions::dry_run): the rows that would create or change a count.
    pub changes: Vec<CountChange>,
    /// The locations that the shop did not have before this call.
    pub new_locations: Vec<Location>,
}

impl From<ImportOutcome> for ImportReport {
    fn from(outcome: ImportOutcome) -> Self {
        Self { outcome, skipped: Vec::new(), changes: Vec::new(), new_locations: Vec::new() }
    }
}

impl Outcome for ImportReport {
    fn word(&self) -> &'static str {
        self.outcome.word()
    }
}

pub(crate) trait Outcome: Send + 'static {
    fn word(&self) -> &'static str;
}

/// Defines an outcome whose first variant is success, and whose others are refusals.
macro_rules! outcome {
    ($(#[$doc:meta])* $name:ident {
        $(#[$done_doc:meta])* $done:ident $({ $($done_fields:tt)* })? = $done_word:literal,
        $($(#[$refusal_doc:meta])* $refusal:ident $({ $($fields:tt)* })? = $word:literal,)*
    }) => {
        $(#[$doc])*
        #[must_use = "the request may have been refused"]
        #[derive(Debug, Clone, PartialEq, Eq, Serialize)]
        #[serde(tag = "outcome")]
        pub enum $name {
            $(#[$done_doc])* #[serde(rename = $done_word)] $done $({ $($done_fields)* })?,
            $($(#[$refusal_doc])* #[serde(rename = $word)] $refusal $({ $($fields)* })?,)*
        }

        impl $name {
            pub(crate) const WORDS: &[&str] = &[$done_word, $($word),*];

            /// The outcome's name in JSON and in metrics.
            pub fn word(&self) -> &'static str {
                match self {
                    Self::$done { .. } => $done_word,
                    $(Self::$refusal { .. } => $word,)*
                }
            }

            /// Whether the request was turned down.
            pub fn is_refusal(&self) -> bool {
                !matches!(self, Self::$done { .. })
            }
        }

        impl Outcome for $name {
            fn word(&self) -> &'static str {
                self.word()
            }
        }
    };
}

outcome! {
    /// The answer to a reserve or a replace.
    ReserveOutcome {
        /// The whole cart is held.
        Reserved {
            /// What is held, and where.
            lines: Vec<Line>,
            /// When the hold lapses.
            expires_at: Timestamp,
        } = "reserved",
        /// There is not enough free stock.
        SoldOut {
            /// Every line that is short.
            short: Vec<Shortage>,
        } = "sold_out",
        /// The id holds another cart.
        Conflict = "conflict",
        /// The id was claimed, and cannot be used again.
        AlreadyClaimed = "already_claimed",
    }
}

outcome! {
    /// The answer to a claim.
    ClaimOutcome {
        /// The stock is deducted, by this call or by an earlier one like it.
        Claimed {
            /// What was deducted, and where.
            lines: Vec<Line>,
        } = "claimed",
        /// The hold expired and its stock is gone, or stock was cut below it.
        SoldOut {
            /// Every line that is short.
            short: Vec<Shortage>,
        } = "sold_out",
        /// The lines exceed what was held, or differ from those of an earlier claim.
        Conflict = "conflict",
        /// The reservation was released.
        AlreadyReleased = "already_released",
        /// No reservation has this id.
        NotFound = "not_found",
    }
}

outcome! {
    /// The answer to a release.
    ReleaseOutcome {
        /// The reservation holds nothing, and can no longer be claimed.
        Released = "released",
        /// The reservation was claimed.
        AlreadyClaimed = "already_claimed",
        /// No reservation has this id.
        NotFound = "not_found",
    }
}

outcome! {
    /// The answer to an extend.
    ExtendOutcome {
        /// The hold lasts at least as long as was asked.
        Extended {
            /// When the hold lapses.
            expires_at: Timestamp,
        } = "extended",
        /// The deadline had already passed.
        Expired = "expired",
        /// The reservation was claimed.
        AlreadyClaimed = "already_claimed",
        /// The reservation was released.
        AlreadyReleased = "already_released",
        /// No reservation has this id.
        NotFound = "not_found",
    }
}

outcome! {
    /// The answer to a stock change.
    StockOutcome {
        /// The change is applied, by this call or by an earlier one with its id.
        Changed {
            /// On-hand stock just after the change.
            on_hand: i64,
        } = "ok",
        /// On-hand stock is not what the change expected.
        Stale {
            /// What the ledger has.
            on_hand: i64,
        } = "stale",
        /// The id was used for another change.
        Conflict = "conflict",
    }
}

outcome! {
    /// The answer to an import.
    ImportOutcome {
        /// Every row is applied, by this call or by an earlier one with its id.
        Imported {
            /// Rows whose item was new to its location.
            created: u64,
            /// Rows that changed a count.
            changed: u64,
            /// Rows that matched the ledger.
            unchanged: u64,
        } = "ok",
        /// Some rows expected another count, so none was applied.
        Stale {
            /// Those rows, in the order given.
            stale: Vec<StaleCount>,
        } = "stale",
        /// The id was used for another change.
        Conflict = "conflict",
    }
}

outcome! {
    /// The answer to a transfer.
    TransferOutcome {
        /// The units are moved, by this call or by an earlier one with its id.
        Transferred {
            /// On-hand stock where they were, just afterwards.
            from_on_hand: i64,
            /// On-hand stock where they went.
            to_on_hand: i64,
        } = "ok",
        /// Too few units are on hand and not held, so none was moved.
        Insufficient {
            /// The most that could have been moved.
            free: u64,
        } = "insufficient",
        /// The id was used for another change.
        Conflict = "conflict",
    }
}

outcome! {
    /// The answer to a removal.
    RemoveOutcome {
        /// The stock is removed, by this call or by an earlier one with its id.
        Removed {
            /// How many locations had the item. It is 0 for an item that the shop does not have.
            locations: u64,
        } = "ok",
        /// Buyers hold some of the stock, so none was removed.
        Held {
            /// The units in live holds.
            held: u64,
        } = "held",
        /// On-hand stock is below zero, so none was removed.
        Owed {
            /// The units that were sold ahead of their delivery.
            owed: u64,
        } = "owed",
        /// The id was used for another change.
        Conflict = "conflict",
    }
}

outcome! {
    /// The answer to a change of a location's settings.
    LocationOutcome {
        /// The change is applied, by this call or by an earlier one with its id.
        Changed {
            /// The settings just afterwards.
            #[serde(flatten)]
            shipping: Shipping,
        } = "ok",
        /// The id was used for another change.
        Conflict = "conflict",
    }
}
