//! Changes a location's settings. Every reserve reads them with the ledger, so no ledger row or pool is touched.

use super::locations::LocationCheck;
use crate::model::keys::LocationKey;
use crate::store::external::control::{self, Requirement};
use crate::store::receipt::{Earlier, Receipt};
use crate::store::{Script, Session, events, locations};
use crate::{LocationChange, LocationOutcome, Note, Result, ShopId, SimilarLocations};

pub(crate) async fn set_location(
    session: &mut Session<'_>,
    shop: ShopId,
    change: &LocationChange,
    similar: SimilarLocations,
) -> Result<LocationOutcome> {
    let LocationChange { id, location, priority, sells } = change;
    let request = ("location", location, priority.is_some(), priority, sells);
    let (receipt, key) = (Receipt::new(shop, id, [request], &Note::default())?, LocationKey::new(shop, location));
    let check = LocationCheck::of_name(session, &key, similar).await?;

    session.begin_on_ledger();
    check.write_and_register(session, Script::default()).await?;
    // Tries of one change queue on this row, so the receipt shows whether an earlier one committed.
    let old = locations::lock(session, &key).await?;
    let shipping = change.apply(old);
    let mut writes = receipt.insert(session, &shipping)?;
    writes.append(locations::update(session, &key, shipping));
    if shipping.sells != old.sells {
        writes.append(events::request_rescan(session, shop));
    }
    match session.write(writes).await {
        Err(error) if error.is_duplicate_key() => {
            session.rollback().await?;
            return match receipt.find(session).await? {
                Earlier::Same(shipping) => Ok(LocationOutcome::Changed { shipping }),
                Earlier::Different => Ok(LocationOutcome::Conflict),
                Earlier::None => Err(error),
            };
        }
        written => written?,
    }
    control::require(session, Requirement::NoRollout).await?;
    session.commit().await.map(|()| LocationOutcome::Changed { shipping })
}
