//! Copies what Redis has decided into the real tables, before MySQL takes over.
//!
//! A pass visits only the shops that have changed since the last one, and they share round trips and transactions.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use holdup_core::external::Puts;
use holdup_core::{ShopId, State};

use super::to_shadow::Differences;
use crate::counters::{PAGE, Revision, Select};
use crate::stage::Term;
use crate::stores::Stores;
use crate::{Error, Pod, Result};

const SHOPS_PER_GROUP: usize = 128;
const GROUPS_AT_ONCE: usize = 4;

/// How far the copy has come.
#[derive(Default)]
pub(crate) struct Handover {
    listed_up_to: Revision,
    copied_up_to: BTreeMap<ShopId, Revision>,
}

impl Handover {
    /// Copies all that has changed since the last pass. Its first call to Redis also fences earlier epochs.
    pub(crate) async fn pass(&mut self, pod: &Pod, term: Term) -> Result<()> {
        let stores = pod.stores(term, ShopId(0));
        let changed = pod.counters(term.stage)?.changed_shops(stores.scope(), self.listed_up_to).await?;
        // A Redis that has lost data lists too little.
        stores.peek(&[]).await?.filled()?;
        let shops = match changed.shops {
            Some(shops) => shops,
            None => pod.shops().await?,
        };
        let cursor = |shop: &ShopId| (*shop, self.copied_up_to.get(shop).copied().unwrap_or_default());
        let groups =
            shops.chunks(SHOPS_PER_GROUP).map(|shops| copy_group(pod, term, shops.iter().map(cursor).collect()));
        let copied: Vec<_> =
            stream::iter(Vec::from_iter(groups)).buffer_unordered(GROUPS_AT_ONCE).try_collect().await?;
        self.copied_up_to.extend(copied.into_iter().flatten());
        self.listed_up_to = changed.up_to;
        Ok(pod.0.tables.file_claims().await.map(drop)?)
    }
}

/// Returns the last revision copied in each shop.
async fn copy_group(pod: &Pod, term: Term, mut pending: Vec<(ShopId, Revision)>) -> Result<Vec<(ShopId, Revision)>> {
    let mut done = Vec::new();
    while !pending.is_empty() {
        let pages =
            std::mem::take(&mut pending).into_iter().map(|(shop, after)| next_page(pod.stores(term, shop), after));
        let (mut puts, mut size) = (Puts::new(), 0);
        let mut pages = try_join_all(pages).await?.into_iter().peekable();
        while let Some(Page { shop, differences, last, is_full }) = pages.next() {
            if is_full { &mut pending } else { &mut done }.push((shop, last));
            size += differences.len();
            puts.extend((!differences.is_empty()).then_some((shop, differences)));
            if size >= PAGE || (size > 0 && pages.peek().is_none()) {
                if !pod.0.tables.put(&std::mem::take(&mut puts), term.epoch).await? {
                    return Err(Error::StageChanged);
                }
                size = 0;
            }
        }
    }
    Ok(done)
}

struct Page {
    shop: ShopId,
    differences: Differences,
    last: Revision,
    is_full: bool,
}

async fn next_page(stores: Stores, after: Revision) -> Result<Page> {
    let view = stores.read(Select::ChangedAfter(after), &[]).await?.filled()?;
    // Claims are copied from the ledger's own list.
    let unclaimed = view.entries.iter().filter(|(_, (_, entry))| entry.hold.state != State::Claimed);
    let ids: Vec<_> = unclaimed.map(|(id, _)| id.clone()).collect();
    let differences = stores.differing_holds(&stores.pod.0.tables, &view, &ids, Duration::ZERO).await?;
    let (last, is_full) = (view.last_revision().unwrap_or(after), view.entries.len() == PAGE);
    Ok(Page { shop: stores.shop, differences, last, is_full })
}
