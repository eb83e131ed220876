//! Keeps an export that was edited, and perhaps imported before, from putting the same units on sale again.

use std::collections::HashSet;

use crate::model::keys::ItemKey;
use crate::model::tally::{Chunk, LedgerRows};
use crate::store::{Session, history, locations};
use crate::{Basis, EditCheck, Import, Invalid, Location, Result, ShopId, StockCount};

const ITEMS_PER_READ: usize = 1_500;

/// The places in the input of the rows that fail their [`EditCheck`].
pub(super) async fn find_outdated(
    session: &mut Session<'_>,
    shop: ShopId,
    import: &Import,
    chunk: &Chunk,
    ledger: &LedgerRows,
) -> Result<HashSet<usize>> {
    let (mut outdated, mut may_repeat) = (HashSet::new(), Vec::new());
    for (index, count) in chunk {
        let Some(row) = count.expect.and_then(|_| ledger.get(&count.key(shop))) else { continue };
        if row.movement_count == 0 || count.expect != Some(row.on_hand) || count.on_hand == row.on_hand {
            continue;
        }
        match import.edit_check(*index) {
            Some(EditCheck::Movement(number)) => outdated.extend((number != row.movement_count).then_some(*index)),
            Some(EditCheck::NoRepeat) => may_repeat.push((*index, row.id, (row.on_hand, count.on_hand))),
            None => {}
        }
    }
    let latest = history::latest_imports(session, may_repeat.iter().map(|(_, id, _)| *id).collect()).await?;
    let repeats = may_repeat.iter().filter(|(_, id, edit)| latest.get(&id.group_id) == Some(edit));
    outdated.extend(repeats.map(|(index, ..)| *index));
    Ok(outdated)
}

/// Refuses a row that says it had stock where the shop has none, while the import leaves out a location of its item.
///
/// Another platform may well stock an item in a further location, so its rows are doubted only in `new_locations`.
pub(super) async fn refuse_renamed_locations(
    session: &mut Session<'_>,
    shop: ShopId,
    import: &Import,
    new_locations: &[Location],
) -> Result<()> {
    let new_locations: HashSet<_> = new_locations.iter().collect();
    let had_stock = |(index, count): &&(usize, StockCount)| match import.edit_check(*index) {
        Some(EditCheck::Movement(_)) => count.on_hand != 0 && count.expect != Some(0),
        _ => {
            let earlier = count.expect.or((count.basis == Basis::IfNew).then_some(count.on_hand));
            earlier.is_some_and(|units| units != 0) && new_locations.contains(&count.location)
        }
    };
    let items = import.counts.chunk_by(|(_, a), (_, b)| a.item == b.item);
    let items: Vec<_> = items.filter(|rows| rows.iter().any(|row| had_stock(&row))).collect();
    for items in items.chunks(ITEMS_PER_READ) {
        let keys = items.iter().map(|rows| ItemKey::new(shop, &rows[0].1.item)).collect();
        let kept = locations::of_items(session, keys).await?;
        for (rows, kept) in items.iter().filter_map(|rows| Some((rows, kept.get(&rows[0].1.item)?))) {
            let is_left_out =
                |location: &&Location| rows.binary_search_by(|(_, row)| row.location.cmp(location)).is_err();
            let Some(old) = kept.iter().find(is_left_out) else { continue };
            let kept: HashSet<_> = kept.iter().collect();
            if let Some((index, StockCount { item, location, .. })) =
                rows.iter().filter(had_stock).find(|(_, row)| !kept.contains(&row.location))
            {
                return Err(Invalid(format!(
                    "{}: {item:?} was counted in {location:?} before, but the shop has it in {old:?}, which this import \
                     leaves out; if that is the same stock write {old:?}, or else allow both with --similar-locations \
                     (over HTTP, similar_locations)",
                    import.row_name(*index)
                ))
                .into());
            }
        }
    }
    Ok(())
}
