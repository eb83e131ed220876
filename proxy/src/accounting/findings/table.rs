//! Leads, added up by what they are about.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::{DigestCache, Observation, Shape};
use crate::stats::{Finding, FindingKind, PinReason, Subject};

/// How many findings stay after each upkeep.
const KEPT: usize = 1024;

/// How many more may come before the next, and as many again if they are [`WEIGHTY`].
const ADMITTED: usize = 256;

/// A flood of trifles must not keep out an observation of this length.
const WEIGHTY: Duration = Duration::from_millis(50);

/// Each upkeep takes this part off a entry's weight, so that past trouble gives way to present trouble.
const FADING: u32 = 256;

/// Who logged in, and from where.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    pub(crate) user: String,
    pub(crate) host: IpAddr,
}

impl Origin {
    /// Longer than MySQL and MariaDB allow.
    const MAX_USER_BYTES: usize = 384;

    pub(crate) fn new(user: &[u8], host: IpAddr) -> Self {
        Self { user: Self::user_name(user), host: host.to_canonical() }
    }

    pub(crate) fn user_name(user: &[u8]) -> String {
        super::without_controls(&String::from_utf8_lossy(&user[..user.len().min(Self::MAX_USER_BYTES)]))
    }
}

/// Whose observation it is. The origin tells callers apart where the tag does not.
#[derive(Debug, Clone, Copy, Hash)]
pub(crate) struct Caller<'a> {
    pub(crate) tag: &'a Arc<str>,
    pub(crate) origin: Option<&'a Arc<Origin>>,
}

#[derive(Clone)]
struct Entry {
    kind: FindingKind,
    tag: Arc<str>,
    origin: Option<Arc<Origin>>,
    shape: Option<Arc<Shape>>,
    reason: Option<PinReason>,
    time: Duration,
    count: u64,
    occasions: u64,
    weight: Duration,
}

#[derive(Clone, Default)]
pub(crate) struct FindingTable {
    /// By a hash of what each is about, so that a look-up clones nothing.
    findings: HashMap<u64, Entry>,
}

impl FindingTable {
    #[inline(never)]
    pub(crate) fn add(&mut self, caller: Caller<'_>, observation: Observation, digests: &DigestCache) {
        let key =
            self.findings.hasher().hash_one((caller, observation.kind, observation.statement, observation.reason));
        let room = KEPT + if observation.time >= WEIGHTY { 2 * ADMITTED } else { ADMITTED };
        if self.findings.len() >= room && !self.findings.contains_key(&key) {
            return;
        }
        let entry = self.findings.entry(key).or_insert_with(|| Entry {
            kind: observation.kind,
            tag: Arc::clone(caller.tag),
            origin: caller.origin.cloned(),
            shape: None,
            reason: observation.reason,
            time: Duration::ZERO,
            count: 0,
            occasions: 0,
            weight: Duration::ZERO,
        });
        if entry.shape.is_none() {
            entry.shape = digests.shape(observation.statement);
        }
        entry.time += observation.time;
        entry.weight += observation.time;
        entry.count += observation.count;
        entry.occasions += 1;
    }

    /// Makes room by dropping the findings that have cost least of late.
    pub(crate) fn upkeep(&mut self) {
        self.findings.values_mut().for_each(|entry| entry.weight -= entry.weight / FADING);
        let Some(excess @ 1..) = self.findings.len().checked_sub(KEPT) else { return };
        let mut weights: Vec<_> = self.findings.iter().map(|(key, entry)| (entry.weight, *key)).collect();
        weights.select_nth_unstable(excess);
        for (_, key) in &weights[..excess] {
            self.findings.remove(key);
        }
    }

    /// Cases with the same shape come out as findings with the same subject, for the caller to merge.
    pub(crate) fn into_findings(self) -> impl Iterator<Item = Finding> {
        self.findings.into_values().map(|entry| Finding {
            subject: Subject {
                kind: entry.kind,
                conn_tag: entry.tag.to_string(),
                statement: entry.shape.map(|shape| shape.text().to_owned()).unwrap_or_default(),
                user: entry.origin.as_ref().map(|origin| origin.user.clone()),
                host: entry.origin.map(|origin| origin.host),
                reason: entry.reason,
            },
            time: entry.time,
            count: entry.count,
            occasions: entry.occasions,
        })
    }
}
