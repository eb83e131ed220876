//! Reads findings and single holds out of the shards.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Ledger;
use super::occupant::Sighting;
use super::shard::Shard;
use crate::findings::{Casebook, Glossary, Lead, Origin, Party};
use crate::stats::{Finding, FindingKind, HoldRow, HoldState, MAX_LISTED_HOLDS};

/// A refusal shows that the server is full, but not for how long. It is taken to stand for this much time.
const REFUSAL_SPAN: Duration = Duration::from_secs(1);

/// Whose connections count towards a limit that was reached.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Crowd {
    Everyone,
    Account(String),
}

/// The clients that sat idle while others were refused.
#[derive(Default)]
pub(super) struct Census {
    cases: Casebook,
    /// Behind the refusals since it was last taken.
    pub(super) crowds: HashSet<Crowd>,
    last_taken: Option<Instant>,
}

type IdleClients = HashMap<(Arc<str>, Arc<Origin>), (Duration, u64)>;

impl Shard {
    /// The cases with those of the open holds added, and the holds worth listing.
    fn gather(&self, now: Instant, sightings: &mut Vec<Sighting>) -> Casebook {
        let mut cases = self.cases.clone();
        for (tag, occupant, hold) in self.open_holds() {
            let (mut trail, counts) = (occupant.trail.clone(), hold.counts_at(now));
            let state = match (hold.is_busy(), trail.is_kept_by_pin()) {
                (true, _) => HoldState::Busy,
                (false, true) => HoldState::Pinned,
                (false, false) => HoldState::Idle,
            };
            trail.spend(hold.stretch_until(now));
            trail.judge(false, hold.tag.is_none().then(|| counts.held()), |lead| {
                cases.add(occupant.identity.party(occupant.caller.of(&lead, tag)), lead, &self.glossary);
            });
            let (identity, shape) = (occupant.identity.during(hold), self.glossary.shape(trail.last_statement()));
            sightings.push(Sighting { tag: Arc::clone(tag), identity, state, counts, shape, at: now });
        }
        sightings.extend(self.all_totals().flat_map(|totals| totals.longest.holds()).cloned());
        cases
    }

    fn add_idle_clients(&self, idle: &mut IdleClients, now: Instant, span: Duration) {
        for occupant in self.occupants().filter(|occupant| occupant.hold.is_none()) {
            let Some(origin) = &occupant.identity.origin else { continue };
            let tag = occupant.last_tag.as_ref().unwrap_or(&self.untagged);
            let (time, count) = idle.entry((Arc::clone(tag), Arc::clone(origin))).or_default();
            *time += now.saturating_duration_since(occupant.last_active).min(span);
            *count += 1;
        }
    }
}

impl Ledger {
    /// The findings since the start, open holds included, and the longest holds in no order.
    pub(crate) fn evidence(&self, now: impl Fn() -> Instant) -> (Vec<Finding>, Vec<HoldRow>) {
        self.take_census(now());
        let mut sightings = Vec::new();
        let mut books = vec![self.census.lock().cases.clone()];
        for shard in &self.shards {
            let shard = shard.0.lock();
            books.push(shard.gather(now(), &mut sightings));
        }
        // There may be an open hold for every client, and rows cost more to make than to drop.
        sightings.sort_by_key(|hold| Reverse(hold.counts.held()));
        let (ended, mut open): (Vec<_>, Vec<_>) =
            sightings.into_iter().partition(|hold| hold.state == HoldState::Ended);
        open.truncate(MAX_LISTED_HOLDS);
        let now = now();
        let holds = open.into_iter().chain(ended).map(|hold| hold.into_row(now)).collect();
        (Finding::merged(books.into_iter().flat_map(Casebook::into_findings)), holds)
    }

    /// Keeps memory within its bounds. It is meant to run once a second.
    pub(crate) fn tidy_evidence(&self, now: Instant) {
        self.take_census(now);
        self.census.lock().cases.upkeep();
        self.shards.iter().for_each(|shard| shard.0.lock().tidy(now));
    }

    /// Counts the idle clients, if anybody has been refused since the last time.
    fn take_census(&self, now: Instant) {
        let mut census = self.census.lock();
        let crowds = std::mem::take(&mut census.crowds);
        if crowds.is_empty() {
            return;
        }
        let since_last = census.last_taken.replace(now).map(|last| now.saturating_duration_since(last));
        let span = since_last.unwrap_or(REFUSAL_SPAN).min(REFUSAL_SPAN);
        let mut idle = IdleClients::new();
        self.shards.iter().for_each(|shard| shard.0.lock().add_idle_clients(&mut idle, now, span));
        idle.retain(|(_, origin), _| {
            crowds.contains(&Crowd::Everyone) || crowds.contains(&Crowd::Account(origin.user.clone()))
        });
        for ((tag, origin), (time, count)) in &idle {
            let lead = Lead::new(FindingKind::IdleConnections, None, *time, *count);
            census.cases.add(Party { tag, origin: Some(origin) }, lead, &Glossary::default());
        }
    }
}
