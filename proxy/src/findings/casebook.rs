//! Leads, added up by what they are about.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::{Glossary, Lead, Shape};
use crate::stats::{Finding, FindingKind, PinReason, Subject};

/// How many cases stay after each upkeep.
const KEPT: usize = 1024;

/// How many more may come before the next, and as many again if they are [`WEIGHTY`].
const ADMITTED: usize = 256;

/// A flood of trifles must not keep out a lead of this length.
const WEIGHTY: Duration = Duration::from_millis(50);

/// Each upkeep takes this part off a case's weight, so that past trouble gives way to present trouble.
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

/// Whose lead it is. The origin tells callers apart where the tag does not.
#[derive(Debug, Clone, Copy, Hash)]
pub(crate) struct Party<'a> {
    pub(crate) tag: &'a Arc<str>,
    pub(crate) origin: Option<&'a Arc<Origin>>,
}

#[derive(Clone)]
struct Case {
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
pub(crate) struct Casebook {
    /// By a hash of what each is about, so that a look-up clones nothing.
    cases: HashMap<u64, Case>,
}

impl Casebook {
    #[inline(never)]
    pub(crate) fn add(&mut self, party: Party<'_>, lead: Lead, glossary: &Glossary) {
        let key = self.cases.hasher().hash_one((party, lead.kind, lead.statement, lead.reason));
        let room = KEPT + if lead.time >= WEIGHTY { 2 * ADMITTED } else { ADMITTED };
        if self.cases.len() >= room && !self.cases.contains_key(&key) {
            return;
        }
        let case = self.cases.entry(key).or_insert_with(|| Case {
            kind: lead.kind,
            tag: Arc::clone(party.tag),
            origin: party.origin.cloned(),
            shape: None,
            reason: lead.reason,
            time: Duration::ZERO,
            count: 0,
            occasions: 0,
            weight: Duration::ZERO,
        });
        if case.shape.is_none() {
            case.shape = glossary.shape(lead.statement);
        }
        case.time += lead.time;
        case.weight += lead.time;
        case.count += lead.count;
        case.occasions += 1;
    }

    /// Makes room by dropping the cases that have cost least of late.
    pub(crate) fn upkeep(&mut self) {
        self.cases.values_mut().for_each(|case| case.weight -= case.weight / FADING);
        let Some(excess @ 1..) = self.cases.len().checked_sub(KEPT) else { return };
        let mut weights: Vec<_> = self.cases.iter().map(|(key, case)| (case.weight, *key)).collect();
        weights.select_nth_unstable(excess);
        for (_, key) in &weights[..excess] {
            self.cases.remove(key);
        }
    }

    /// Cases with the same shape come out as findings with the same subject, for the caller to merge.
    pub(crate) fn into_findings(self) -> impl Iterator<Item = Finding> {
        self.cases.into_values().map(|case| Finding {
            subject: Subject {
                kind: case.kind,
                conn_tag: case.tag.to_string(),
                statement: case.shape.map(|shape| shape.text().to_owned()).unwrap_or_default(),
                user: case.origin.as_ref().map(|origin| origin.user.clone()),
                host: case.origin.map(|origin| origin.host),
                reason: case.reason,
            },
            time: case.time,
            count: case.count,
            occasions: case.occasions,
        })
    }
}
