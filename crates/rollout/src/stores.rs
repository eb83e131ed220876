//! One shop's stores in one term, and the reservations as the counters keep them.

use std::collections::BTreeMap;

use holdup_core::external::placement::{Level, Stock};
use holdup_core::external::{Count, Decision, ExternalRecord, Version};
use holdup_core::{Item, Line, Location, ReservationId, ShopId, State, Timestamp};
use serde::{Deserialize, Serialize};

use crate::counters::{Change, Revision, Scope, Select};
use crate::figures::Event;
use crate::stage::Term;
use crate::{Error, Pod, Result};

#[derive(Clone)]
pub(crate) struct Stores {
    pub(crate) pod: Pod,
    pub(crate) term: Term,
    pub(crate) shop: ShopId,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) hold: ExternalRecord,
    /// The epoch in which Redis decided this, or 0 for a copy from MySQL.
    pub(crate) decided_in: u64,
    /// A claim has begun. Its units stay taken until a process reads its outcome from the ledger.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) claiming: Option<Intent>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Intent {
    pub(crate) wanted: BTreeMap<Item, u32>,
    /// The units that are set aside for it.
    pub(crate) from: Vec<(Item, Location, u32)>,
}

impl Intent {
    pub(crate) fn lines(&self) -> Vec<Line> {
        self.from.iter().cloned().map(|(item, location, quantity)| Line { item, location, quantity }).collect()
    }
}

impl Entry {
    pub(crate) fn copy_of(hold: ExternalRecord) -> Self {
        Self { hold, decided_in: 0, claiming: None }
    }

    /// The write that stores it, whether or not its units are free.
    pub(crate) fn change(&self, id: &ReservationId, expect: Option<Revision>) -> Result<Change> {
        let (takes, until) = match &self.claiming {
            Some(intent) => (intent.lines(), None),
            None if self.hold.state == State::Held => (self.hold.lines.clone(), Some(self.hold.expires_at)),
            None => (Vec::new(), None),
        };
        let text = Some(serde_json::to_string(self).map_err(|_| Error::Unreadable("a reservation"))?);
        Ok(Change { id: id.clone(), expect, text, takes, until, is_guarded: false })
    }
}

pub(crate) fn deletion(id: &ReservationId, expect: Revision) -> Change {
    Change { id: id.clone(), expect: Some(expect), text: None, takes: Vec::new(), until: None, is_guarded: false }
}

/// What the counters had at one moment. A hold past its deadline shows as expired.
pub(crate) struct View {
    pub(crate) now: Timestamp,
    pub(crate) is_filled: bool,
    pub(crate) entries: BTreeMap<ReservationId, (Revision, Entry)>,
    pub(crate) counters: BTreeMap<Item, BTreeMap<Location, (Count, i64)>>,
}

impl View {
    pub(crate) fn entry(&self, id: &ReservationId) -> Option<&Entry> {
        self.entries.get(id).map(|(_, entry)| entry)
    }

    pub(crate) fn hold(&self, id: &ReservationId) -> Option<&ExternalRecord> {
        self.entry(id).map(|entry| &entry.hold)
    }

    pub(crate) fn revision(&self, id: &ReservationId) -> Revision {
        self.entries.get(id).map_or_else(Revision::default, |(revision, _)| *revision)
    }

    /// A record that was copied to Redis has the epoch 0, and so is earlier than any that Redis decided.
    pub(crate) fn decision(&self, id: &ReservationId) -> Option<Decision> {
        let (revision, entry) = self.entries.get(id)?;
        Some(Decision {
            version: Version { epoch: entry.decided_in, revision: revision.0 },
            record: entry.hold.clone(),
        })
    }

    pub(crate) fn last_revision(&self) -> Option<Revision> {
        self.entries.values().map(|(revision, _)| *revision).max()
    }

    pub(crate) fn counter(&self, item: &Item, location: &Location) -> Option<&(Count, i64)> {
        self.counters.get(item)?.get(location)
    }

    pub(crate) fn filled(self) -> Result<Self> {
        if self.is_filled { Ok(self) } else { Err(Error::CountersLost) }
    }
}

impl Stock for View {
    fn locations(&self, item: &Item) -> impl Iterator<Item = &Location> {
        self.counters.get(item).into_iter().flat_map(BTreeMap::keys)
    }

    fn level(&self, item: &Item, location: &Location) -> Option<Level> {
        self.counter(item, location).map(|(count, held)| Level::new(count.on_hand, count.on_hand - held))
    }
}

impl Stores {
    pub(crate) fn scope(&self) -> Scope {
        Scope {
            rollout_id: self.term.rollout_id,
            epoch: self.term.epoch,
            filled_in: self.term.filled_in,
            shop: self.shop,
        }
    }

    pub(crate) fn core(&self) -> holdup_core::Shop {
        self.pod.inventory().shop(self.shop)
    }

    pub(crate) fn count(&self, event: Event, times: usize) {
        self.pod.0.figures.count(self.term, event, times);
    }

    pub(crate) async fn read(&self, select: Select<'_>, items: &[Item]) -> Result<View> {
        let snapshot = self.pod.counters(self.term.stage)?.read(self.scope(), select, items).await?;
        let (now, is_filled) = (snapshot.now, snapshot.is_filled);
        let mut view = View { now, is_filled, entries: BTreeMap::new(), counters: BTreeMap::new() };
        for (id, revision, text) in snapshot.records {
            let mut entry: Entry = serde_json::from_str(&text).map_err(|_| Error::Unreadable("a record in Redis"))?;
            entry.hold.state = entry.hold.state_at(now);
            view.entries.insert(id, (revision, entry));
        }
        for (count, held) in snapshot.counters {
            view.counters.entry(count.item.clone()).or_default().insert(count.location.clone(), (count, held));
        }
        Ok(view)
    }

    pub(crate) async fn read_one(&self, id: &ReservationId, items: &[Item]) -> Result<View> {
        self.read(Select::Ids(std::slice::from_ref(id)), items).await
    }

    /// Counters to decide or report on.
    pub(crate) async fn read_counters(&self, items: &[Item]) -> Result<View> {
        self.ensure_loaded().await?;
        self.peek(items).await
    }

    /// The counters as they are, even if the shop is not loaded yet.
    pub(crate) async fn peek(&self, items: &[Item]) -> Result<View> {
        self.read(Select::Ids(&[]), items).await
    }

    pub(crate) async fn write(&self, counts: &[Count], changes: &[Change]) -> Result<Vec<bool>> {
        if counts.is_empty() && changes.is_empty() {
            return Ok(Vec::new());
        }
        self.pod.counters(self.term.stage)?.write(self.scope(), counts, changes).await
    }
}

/// Each item once.
pub(crate) fn distinct<'a>(items: impl IntoIterator<Item = &'a Item>) -> Vec<Item> {
    items.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().cloned().collect()
}
