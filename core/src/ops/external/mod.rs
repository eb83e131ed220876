//! The writes that an external store makes to the core's tables.

pub(crate) mod deduct;
pub(crate) mod put;

use crate::model::external::ExternalRecord;
use crate::model::keys::{GroupId, StockKey};
use crate::model::reservation::{Placed, Record};
use crate::{Error, Result, ShopId};

fn to_record(
    external: &ExternalRecord,
    shop: ShopId,
    group_of: impl Fn(&StockKey) -> Option<GroupId>,
) -> Result<Record> {
    external.try_map(|line| {
        let key = StockKey::new(shop, &line.item, &line.location);
        let group_id = group_of(&key).ok_or_else(|| Error::no_ledger_row(&line.item))?;
        Ok(Placed { key, group_id, quantity: line.quantity })
    })
}
