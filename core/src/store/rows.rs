//! How the model's keys and rows are written in SQL, and read back.

use std::fmt::{self, Display};

use mysql_async::Row;
use serde::{Deserialize, Serialize};

use super::sql::{Columns, Key, Text, columns, name, unreadable};
use crate::model::cart::Routing;
use crate::model::keys::{GroupId, ItemKey, ReservationKey, StockId, StockKey};
use crate::model::ledger::{Change, Ledger, Pending, Sale};
use crate::model::reservation::{Placed, Record};
use crate::{Cause, Item, Location, Reference, Result, ShopId, State, Timestamp};

/// Implements [`Key`] from the columns and their values.
macro_rules! key {
    ($type:ty, |$key:pat_param| [$($column:literal = $value:expr),+], $rest:literal = $($format:tt)+) => {
        impl $crate::store::sql::Key for $type {
            const PREFIX: &'static [&'static str] = &[$($column),+];
            const REST: &'static str = $rest;

            #[allow(unused_variables)]
            fn prefix(&self) -> impl AsRef<[u64]> {
                let $key = self;
                [$($value),+]
            }

            #[allow(unused_variables)]
            fn rest(&self) -> impl std::fmt::Display {
                let $key = self;
                std::fmt::from_fn(move |f| write!(f, $($format)+))
            }
        }
    };
}
pub(super) use key;

key!(ReservationKey, |key| ["shop_id" = key.shop.0], "id" = "{}", Text(&key.id));
key!(ItemKey, |key| ["shop_id" = key.shop.0], "item" = "{}", Text(&key.item));
key!(StockKey, |key| ["shop_id" = key.shop.0], "item, location" = "{},{}", Text(&key.item), Text(&key.location));
key!(StockId, |id| ["shop_id" = id.shop.0], "inventory_group_id" = "{}", id.group_id);

/// The key's values, for an insert.
pub(super) fn values(key: &impl Key) -> impl Display {
    fmt::from_fn(move |f| {
        key.prefix().as_ref().iter().try_for_each(|value| write!(f, "{value},"))?;
        key.rest().fmt(f)
    })
}

/// The condition that selects one pool's unit rows.
pub(super) fn in_pool(StockId { shop, item_id, group_id }: StockId) -> impl Display {
    fmt::from_fn(move |f| {
        write!(f, "shop_id = {shop} AND inventory_item_id = {item_id} AND inventory_group_id = {group_id}")
    })
}

/// The condition that selects one stock's rows in any other table.
pub(super) fn in_group(StockId { shop, group_id, .. }: StockId) -> impl Display {
    fmt::from_fn(move |f| write!(f, "shop_id = {shop} AND inventory_group_id = {group_id}"))
}

/// The columns of a ledger row without its [`Sale`].
pub(super) const COUNT_COLUMNS: &str = "shop_id, item, location, inventory_group_id, settled_on_hand, allotted, \
                                        first_unit_id, next_unit_id, movement_count, is_cut";
pub(super) const SALE_COLUMNS: &str = "floor, claim_floor, is_removed, is_watched";
pub(super) const LEDGER_COLUMNS: &str = "shop_id, item, location, inventory_group_id, settled_on_hand, allotted, \
                                         first_unit_id, next_unit_id, movement_count, is_cut, \
                                         floor, claim_floor, is_removed, is_watched";

/// Reads the row's first columns.
pub(super) fn read_ledger(mut row: Row) -> Result<(StockKey, Ledger)> {
    next_ledger(&mut Columns::of(&mut row))
}

pub(super) fn next_ledger(columns: &mut Columns<'_>) -> Result<(StockKey, Ledger)> {
    let (shop, item, location, group_id): (u64, String, String, u64) =
        (columns.next()?, columns.next()?, columns.next()?, columns.next()?);
    let key = StockKey { shop: ShopId(shop), item: name(&item)?, location: name(&location)? };
    let id = StockId::new(&key, GroupId(group_id));
    Ok((
        key,
        Ledger {
            id,
            on_hand: columns.next()?,
            allotted: columns.next()?,
            first_unit_id: columns.next()?,
            next_unit_id: columns.next()?,
            movement_count: columns.next()?,
            is_cut: columns.next()?,
            sale: Sale {
                floor: columns.next()?,
                claim_floor: columns.next()?,
                is_removed: columns.next()?,
                is_watched: columns.next()?,
            },
        },
    ))
}

/// The values of [`COUNT_COLUMNS`].
pub(super) fn count_values(key: &StockKey, row: &Ledger) -> String {
    let Ledger { id, on_hand, allotted, first_unit_id, next_unit_id, movement_count, is_cut, .. } = row;
    let (key, group_id, is_cut) = (values(key), id.group_id, u8::from(*is_cut));
    format!("{key},{group_id},{on_hand},{allotted},{first_unit_id},{next_unit_id},{movement_count},{is_cut}")
}

pub(super) fn sale_values(Sale { floor, claim_floor, is_removed, is_watched }: Sale) -> String {
    format!("{floor},{claim_floor},{is_removed},{is_watched}")
}

pub(super) const RECORD_COLUMNS: &str = "shop_id, id, state, expires_at_us, ended_at_us, detail";

/// The JSON in `reservations.detail`, which `claim_reservation` reads too.
///
/// A reservation carries its own lines, so one record lock reads them all. Reading them as a range would lock the gaps
/// beside them in a caller's `REPEATABLE READ` transaction, and stall other buyers.
#[derive(Serialize, Deserialize)]
struct Detail {
    lines: Vec<StoredLine>,
    /// The lines in lock order, for the procedure, where they are not in that order already.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    by_key: Option<Vec<StoredLine>>,
    #[serde(default, skip_serializing_if = "is_default")]
    routing: Routing,
    /// What a claim took, where that differs from `lines`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    claimed: Option<Vec<StoredLine>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reference: Option<Reference>,
}

type StoredLine = (Item, Location, GroupId, u32);

fn is_default(routing: &Routing) -> bool {
    *routing == Routing::default()
}

fn other_claim(record: &Record) -> Option<&[Placed]> {
    Some(&record.claimed[..]).filter(|claimed| !claimed.is_empty() && *claimed != record.lines)
}

pub(super) fn has_same_detail(a: &Record, b: &Record) -> bool {
    (&a.lines, &a.routing, &a.reference, other_claim(a)) == (&b.lines, &b.routing, &b.reference, other_claim(b))
}

pub(super) fn detail_json(record: &Record) -> Result<String> {
    let store = |lines: &[Placed]| -> Vec<StoredLine> {
        lines
            .iter()
            .map(|line| (line.key.item.clone(), line.key.location.clone(), line.group_id, line.quantity))
            .collect()
    };
    let (lines, routing, claimed) = (store(&record.lines), record.routing.clone(), other_claim(record).map(store));
    let mut by_key = (!lines.is_sorted()).then(|| lines.clone());
    by_key.iter_mut().for_each(|lines| lines.sort_unstable());
    serde_json::to_string(&Detail { lines, by_key, routing, claimed, reference: record.reference.clone() })
        .map_err(unreadable)
}

/// Reads the row's first columns.
pub(super) fn read_record(mut row: Row) -> Result<(ReservationKey, Record)> {
    let mut columns = Columns::of(&mut row);
    let (shop, id, state, expires_at, ended_at, detail): (u64, String, String, u64, Option<u64>, Vec<u8>) =
        (columns.next()?, columns.next()?, columns.next()?, columns.next()?, columns.next()?, columns.next()?);
    let (shop, expires_at, ended_at) =
        (ShopId(shop), Timestamp::from_micros(expires_at), ended_at.map(Timestamp::from_micros));
    let record = parse_record(shop, &state, &detail, expires_at, ended_at);
    let record = record.map_err(|cause| unreadable(format_args!("reservation {id:?}: {cause}")))?;
    Ok((ReservationKey { shop, id: name(&id)? }, record))
}

fn parse_record(
    shop: ShopId,
    state: &str,
    detail: &[u8],
    expires_at: Timestamp,
    ended_at: Option<Timestamp>,
) -> Result<Record, String> {
    let state: State = state.parse().map_err(|_| "unknown state")?;
    let Detail { lines, routing, claimed, reference, .. } =
        serde_json::from_slice(detail).map_err(|error| error.to_string())?;
    let place =
        |(item, location, group_id, quantity)| Placed { key: StockKey { shop, item, location }, group_id, quantity };
    let load = |lines: Vec<StoredLine>| lines.into_iter().map(place).collect::<Vec<_>>();
    let lines = load(lines);
    let claimed = if state == State::Claimed { claimed.map_or_else(|| lines.clone(), load) } else { Vec::new() };
    Ok(Record { state, expires_at, lines, claimed, routing, reference, ended_at })
}

pub(super) fn record_values(key: &ReservationKey, record: &Record) -> Result<String> {
    let (state, expires_at, detail) = (record.state.word(), record.expires_at.micros, detail_json(record)?);
    Ok(format!("({},'{state}',{expires_at},{},{})", values(key), micros_or_null(record.ended_at), Text(&detail)))
}

pub(super) fn micros_or_null(at: Option<Timestamp>) -> impl Display {
    fmt::from_fn(move |f| match at {
        Some(at) => at.micros.fmt(f),
        None => f.write_str("NULL"),
    })
}

/// One entry of `parts`: a reference and a delta, and a time where that is not the row's.
#[derive(Serialize, Deserialize)]
struct Part(String, i64, #[serde(default, skip_serializing_if = "Option::is_none")] Option<u64>);

pub(super) fn parts_json(changes: &[Change], row_at: Timestamp) -> Result<String> {
    let part = |change: &Change| {
        Part(change.reference.clone(), change.delta, (change.at != row_at).then_some(change.at.micros))
    };
    serde_json::to_string(&changes.iter().map(part).collect::<Vec<_>>()).map_err(unreadable)
}

pub(super) fn read_parts(parts: &[u8], cause: &str, row_at: u64) -> Result<Vec<Change>> {
    let (cause, parts) = (read_cause(cause)?, serde_json::from_slice::<Vec<Part>>(parts).map_err(unreadable)?);
    let change = |Part(reference, delta, at)| Change {
        at: Timestamp::from_micros(at.unwrap_or(row_at)),
        cause,
        reference,
        delta,
    };
    Ok(parts.into_iter().map(change).collect())
}

fn read_cause(word: &str) -> Result<Cause> {
    Cause::ALL.into_iter().find(|known| known.word() == word).ok_or_else(|| unreadable("a cause"))
}

pub(super) const PENDING_COLUMNS: &str =
    "inventory_group_id, line_expires_at_us, reference, at_us, cause, delta, freed, parts";

type PendingRow = (u64, u64, String, u64, String, i64, i64, Option<Vec<u8>>);

pub(super) fn read_pending(row: Row) -> Result<(GroupId, Pending)> {
    let (group_id, line_expires_at, reference, at, cause, delta, freed, parts): PendingRow = columns(row)?;
    let changes = match parts {
        Some(parts) => read_parts(&parts, &cause, at)?,
        None => vec![Change { at: Timestamp::from_micros(at), cause: read_cause(&cause)?, reference, delta }],
    };
    let line_expires_at = (line_expires_at > 0).then(|| Timestamp::from_micros(line_expires_at));
    Ok((GroupId(group_id), Pending { changes, freed, line_expires_at }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_of_a_reservation_does_not_change() {
        let stored = concat!(
            r#"{"lines":[["hat","east",7,3]],"routing":{"from":["east","west"],"no_split":true},"#,
            r#""claimed":[["hat","west",8,2]]}"#
        );
        let record = parse_record(ShopId(1), "claimed", stored.as_bytes(), Timestamp::default(), None).unwrap();
        assert_eq!((record.lines[0].group_id, record.lines[0].quantity), (GroupId(7), 3));
        assert_eq!(detail_json(&record).unwrap(), stored);
    }

    #[test]
    fn a_part_keeps_its_own_time() {
        let changes = read_parts(br#"[["a",-1,5],["b",-2]]"#, "claim", 9).unwrap();
        assert_eq!(changes.iter().map(|change| change.at.micros).collect::<Vec<_>>(), [5, 9]);
        assert_eq!(parts_json(&changes, Timestamp::from_micros(9)).unwrap(), r#"[["a",-1,5],["b",-2]]"#);
    }
}
