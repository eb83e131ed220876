//! Tells which server someone has made the primary. It has no sockets and no clock, and promotes nothing.

use std::sync::Arc;
use std::time::Instant;

use super::observed::{History, Observation};
use crate::backend::monitor::{Source, Status};

/// Why no server is the primary.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NoPrimary {
    #[error("the servers have not all answered the monitor yet")]
    Starting,
    #[error("no server is writable and replicates from none of the others")]
    NoneWritable,
    #[error("{0} are each writable and independent. Make all but one read-only, or take them out of the settings")]
    Several(String),
    #[error(
        "{writable} is writable, but may lack writes that {last} acknowledged. If {last} is gone for good, take it \
         out of the settings and send SIGHUP"
    )]
    NotPromoted { writable: String, last: String },
    #[error("no server is known to be writable and independent, and the monitor is refused on {0}")]
    MonitorRefused(String),
}

pub(super) struct Member {
    pub(super) address: String,
    pub(super) history: History,
}

/// The servers in the order of the settings, so that the first is `backend`. The other fields are indexes.
pub(super) struct Election<'a> {
    pub(super) members: &'a [Member],
    pub(super) current: Option<usize>,
    /// The latest primary, also while there is none.
    pub(super) last: Option<usize>,
    /// A reload has just changed `backend`.
    pub(super) is_backend_new: bool,
}

impl Election<'_> {
    pub(super) fn winner(&self) -> Result<usize, NoPrimary> {
        let all = || 0..self.members.len();
        let candidates: Vec<_> = all().filter(|index| self.is_candidate(*index)).collect();
        if self.is_backend_new && candidates.contains(&0) {
            return Ok(0);
        }
        let (mut rivals, outdated): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|index| self.may_succeed(*index));
        if let Some(current) = self.current {
            match self.latest(current) {
                _ if self.is_read_only(current) => {}
                Observation::Down(_) => {}
                // It may only be overloaded.
                Observation::Silent if rivals.len() == 1 => {}
                _ => return Ok(current),
            }
        }
        if all().any(|index| matches!(self.latest(index), Observation::Pending)) {
            return Err(NoPrimary::Starting);
        }
        let expected = self.expected();
        let is_unknown = |index| matches!(self.latest(index), Observation::Refused(_, None));
        match rivals[..] {
            // Traffic goes on without the monitor.
            [] if is_unknown(expected) => return Ok(expected),
            [] => {
                let source = all().find(|index| is_unknown(*index) && self.is_source_of_the_rest(*index));
                return source.ok_or_else(|| self.why_none(&outdated));
            }
            [only] if self.last.is_none() => {
                rivals.extend(all().filter(|other| {
                    (*other == expected && is_unknown(expected)) || (*other != only && self.may_be_ahead(*other, only))
                }));
            }
            _ => {}
        }
        if let [only] = rivals[..] {
            return Ok(only);
        }
        Err(NoPrimary::Several(self.names(rivals)))
    }

    fn why_none(&self, outdated: &[usize]) -> NoPrimary {
        let refused =
            self.names((0..self.members.len()).filter(|index| matches!(self.latest(*index), Observation::Refused(..))));
        match outdated.first() {
            Some(first) => NoPrimary::NotPromoted { writable: self.names([*first]), last: self.names(self.last) },
            None if refused.is_empty() => NoPrimary::NoneWritable,
            None => NoPrimary::MonitorRefused(refused),
        }
    }

    fn names(&self, indexes: impl IntoIterator<Item = usize>) -> String {
        indexes.into_iter().map(|index| &*self.members[index].address).collect::<Vec<_>>().join(" and ")
    }

    /// The latest primary, unless it was only assumed to be one and never seen writable.
    fn predecessor(&self) -> Option<usize> {
        self.last.filter(|last| self.members[*last].history.last_writable.is_some())
    }

    fn expected(&self) -> usize {
        self.last.unwrap_or(0)
    }

    fn latest(&self, index: usize) -> &Observation {
        &self.members[index].history.latest
    }

    fn writable(&self, index: usize) -> Option<(&Arc<Status>, Option<&[Source]>)> {
        let latest = self.latest(index);
        latest.status().filter(|status| status.is_writable).map(|status| (status, latest.sources()))
    }

    fn is_read_only(&self, index: usize) -> bool {
        self.latest(index).status().is_some_and(|status| !status.is_writable)
    }

    fn are_others_read_only(&self, index: usize) -> bool {
        (0..self.members.len()).all(|other| other == index || self.is_read_only(other))
    }

    /// Whether all others are read-only, and one of them may be replicating from it.
    fn is_source_of_the_rest(&self, index: usize) -> bool {
        let mut sources = self.members.iter().flat_map(|member| member.history.latest.sources()).flatten();
        self.are_others_read_only(index)
            && sources.any(|source| source.running_threads == 2 && self.may_be(source, index))
    }

    /// Whether it is writable, and replicates from none of the others.
    fn is_candidate(&self, index: usize) -> bool {
        let Some((status, sources)) = self.writable(index) else { return false };
        let Some(sources) = sources else {
            return index == self.expected() || self.was_promoted(index) || self.are_others_read_only(index);
        };
        sources.iter().all(|source| {
            let mut from = (0..self.members.len()).filter(|other| *other != index && self.may_be(source, *other));
            from.all(|other| {
                // In a pair that replicates both ways, the active one has all that the passive one has.
                let is_passive = self.members[other]
                    .history
                    .status()
                    .is_some_and(|passive| !passive.is_writable && status.has_all_of(passive));
                let is_followed = self.replicates_from(other, status);
                // A stopped channel looks the same after a promotion as on a stale replica that was left writable.
                (is_passive && is_followed)
                    || (source.running_threads == 0 && (is_followed || self.was_promoted(index)))
            })
        })
    }

    /// Whether a candidate may take over from the latest primary. Being writable is not enough: so is an old primary
    /// that came back, and moving there would lose every write since.
    fn may_succeed(&self, index: usize) -> bool {
        let Some(last) = self.predecessor().filter(|last| *last != index) else { return true };
        let history = &self.members[index].history;
        // Only a read-only server's position is final.
        let has_handed_over = self.is_read_only(last)
            && (self.has_all_of_last(index)
                || history.status().is_some_and(|status| self.replicates_from(last, status)));
        has_handed_over || self.is_after_last_primary(history.detached) || self.was_promoted(index)
    }

    /// Whether it turned writable after the latest primary was last seen so, as a replica or with that one's writes.
    fn was_promoted(&self, index: usize) -> bool {
        let history = &self.members[index].history;
        self.is_after_last_primary(history.turned_writable)
            && (history.turned_as_replica || self.has_all_of_last(index))
    }

    fn is_after_last_primary(&self, moment: Option<Instant>) -> bool {
        moment > self.last.and_then(|last| self.members[last].history.last_writable)
    }

    /// Whether it has all that the latest primary was last seen to have.
    fn has_all_of_last(&self, index: usize) -> bool {
        let Some(last) = self.predecessor() else { return true };
        let statuses = self.latest(index).status().zip(self.members[last].history.last_status.as_ref());
        // On MariaDB, positions alone do not tell two servers' writes apart.
        statuses.is_some_and(|(own, last)| own.has_all_of(last) && own.by_origin.contains(&last.own))
    }

    /// Whether `other` may have been promoted and written to since, though its channel is not known to be reset.
    fn may_be_ahead(&self, other: usize, candidate: usize) -> bool {
        let (Some((other, sources)), Some((candidate, _))) = (self.writable(other), self.writable(candidate)) else {
            return false;
        };
        sources.is_none_or(|sources| !sources.is_empty() && sources.iter().all(|source| source.running_threads == 0))
            && !candidate.by_origin.contains(&other.own)
    }

    /// A server that has never answered may be any channel's source.
    fn may_be(&self, source: &Source, index: usize) -> bool {
        let Member { address, history } = &self.members[index];
        let has_id = history.last_status.as_ref().is_none_or(|status| status.server_id == source.server_id);
        has_id || source.server_id == 0 || source.address == *address
    }

    fn replicates_from(&self, index: usize, server: &Status) -> bool {
        let Observation::Up(_, Some(sources)) = self.latest(index) else { return false };
        sources.iter().any(|source| source.server_id == server.server_id && source.running_threads == 2)
    }
}

#[cfg(test)]
mod tests;
