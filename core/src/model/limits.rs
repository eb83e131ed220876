//! The largest inputs that the core accepts.

use std::time::Duration;

/// Bytes in an item, a location, an id, a reason or a reference.
pub const NAME_BYTES: usize = 255;
/// Different items in one cart.
pub const CART_LINES: usize = 1_000;
/// Locations that one cart may list.
pub const CART_LOCATIONS: usize = 1_000;
/// Unknown locations that a [`Shortage`](crate::Shortage) names.
pub const UNKNOWN_LOCATIONS: usize = 20;
/// Units of one item in one cart or transfer.
pub const QUANTITY: u32 = 1_000_000_000;
/// On-hand stock or the floor of one item in one location, above or below zero.
pub const ON_HAND: i64 = 1_000_000_000_000;
/// How long one reserve or extend may hold stock.
pub const TTL: Duration = Duration::from_secs(366 * 24 * 60 * 60);
/// Unit rows kept for one item in one location.
pub const POOL_UNITS: u64 = 1_000;
/// Rows in one import.
pub const IMPORT_ROWS: usize = 5_000_000;
/// Items in one lookup.
pub const LOOKUP_ITEMS: usize = 1_000;
/// Rows in one page of a listing.
pub const PAGE_ROWS: usize = 10_000;
