//! Tells which server someone has made the primary. It has no sockets and no clock, and promotes nothing.

use std::sync::Arc;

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
        if let Some(current) = self.current {
            match self.latest(current) {
                Observation::Up(status, _) if !status.is_writable => {}
                Observation::Down(_) => {}
                // It may only be overloaded.
                Observation::Silent if candidates.len() == 1 => {}
                _ => return Ok(current),
            }
        }
        if all().any(|index| matches!(self.latest(index), Observation::Pending)) {
            return Err(NoPrimary::Starting);
        }
        let expected = self.expected();
        let is_unknown = matches!(self.latest(expected), Observation::Refused(_));
        let mut rivals = candidates;
        match rivals[..] {
            // Traffic goes on without the monitor.
            [] if is_unknown => return Ok(expected),
            [] => return Err(NoPrimary::NoneWritable),
            [only] if self.last.is_none() => {
                rivals.extend(
                    all().filter(|other| (is_unknown && *other == expected) || self.may_be_ahead(*other, only)),
                );
            }
            _ => {}
        }
        if let [only] = rivals[..] {
            return Ok(only);
        }
        let names: Vec<_> = rivals.iter().map(|index| &*self.members[*index].address).collect();
        Err(NoPrimary::Several(names.join(" and ")))
    }

    fn expected(&self) -> usize {
        self.last.unwrap_or(0)
    }

    fn latest(&self, index: usize) -> &Observation {
        &self.members[index].history.latest
    }

    fn writable(&self, index: usize) -> Option<(&Arc<Status>, Option<&[Source]>)> {
        let Observation::Up(status, sources) = self.latest(index) else { return None };
        status.is_writable.then_some((status, sources.as_deref()))
    }

    fn is_candidate(&self, index: usize) -> bool {
        let Some((status, sources)) = self.writable(index) else { return false };
        let Some(sources) = sources else { return index == self.expected() || self.was_promoted(index) };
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

    /// Whether it turned writable after the latest primary was last seen so.
    fn was_promoted(&self, index: usize) -> bool {
        let turned = self.members[index].history.turned_writable;
        turned.is_some() && turned > self.last.and_then(|last| self.members[last].history.last_writable)
    }

    /// Whether `other` may have been promoted without a reset of its channel, and written to since.
    fn may_be_ahead(&self, other: usize, candidate: usize) -> bool {
        let (Some((other, Some(sources))), Some((candidate, _))) = (self.writable(other), self.writable(candidate))
        else {
            return false;
        };
        !sources.is_empty()
            && sources.iter().all(|source| source.running_threads == 0)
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
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::backend::monitor::Position;

    /// `rw` or `ro`, then `<N` for a running channel from server N, `xN` for a stopped one, `?` for channels that cannot
    /// be seen, and `+` for a transaction of its own.
    fn observation(text: &str, server_id: u32, asked: Instant) -> Observation {
        let mut words = text.split(' ');
        let is_writable = match words.next().unwrap() {
            "pending" => return Observation::Pending,
            "down" => return Observation::Down(String::new()),
            "silent" => return Observation::Silent,
            "refused" => return Observation::Refused(String::new()),
            word => word == "rw",
        };
        let sources = words.filter(|word| word.starts_with(['<', 'x'])).map(|word| Source {
            server_id: word[1..].parse().unwrap(),
            running_threads: if word.starts_with('<') { 2 } else { 0 },
            ..Source::default()
        });
        let position =
            Position::parse(&if text.contains('+') { format!("s{server_id}:1") } else { String::new() }, false)
                .unwrap();
        let (own, by_origin, peer) = (position.set.clone(), position.set.clone(), ([127, 0, 0, 1], 1).into());
        let position = Some(Arc::new(position));
        let status = Status { asked, peer, server_id, is_mariadb: false, is_writable, position, by_origin, own };
        Observation::Up(Arc::new(status), (!text.contains('?')).then(|| sources.collect()))
    }

    /// Each step has what servers 1 and 2 show. The result has the primary after each, `-` for none or `!` for several.
    fn follow(steps: &[[&str; 2]]) -> String {
        let mut members = ["a", "b"].map(|name| Member { address: name.into(), history: History::default() });
        let (mut current, mut last, start) = (None, None, Instant::now());
        let outcomes = steps.iter().zip(0..).map(|(step, second)| {
            for (index, text) in step.iter().enumerate() {
                members[index].history.note(observation(text, index as u32 + 1, start + Duration::from_secs(second)));
            }
            let winner = Election { members: &members, current, last, is_backend_new: false }.winner();
            (current, last) = (winner.clone().ok(), winner.clone().ok().or(last));
            winner.map_or_else(
                |why| if matches!(why, NoPrimary::Several(_)) { '!' } else { '-' },
                |index| ['1', '2'][index],
            )
        });
        outcomes.collect()
    }

    #[test]
    fn a_promotion_is_followed_once_the_server_no_longer_replicates() {
        assert_eq!(
            follow(&[["rw", "ro <1"], ["ro", "ro <1"], ["ro", "rw <1"], ["ro", "rw"], ["ro <2", "rw"]]),
            "1--22"
        );
        assert_eq!(follow(&[["rw", "ro <1"], ["down", "ro <1"], ["down", "rw x1"], ["rw", "rw x1"]]), "1-22");
        assert_eq!(follow(&[["rw", "ro <1"], ["silent", "ro <1"], ["silent", "rw"]]), "112");
        assert_eq!(follow(&[["rw ?", "ro ?"], ["ro ?", "rw ?"]]), "12");
        assert_eq!(follow(&[["rw + <2", "ro <1"], ["ro + <2", "rw <1"]]), "1-");
    }

    #[test]
    fn a_replica_that_was_left_writable_is_not_taken_for_a_promotion() {
        assert_eq!(follow(&[["rw", "rw <1"], ["down", "rw <1"], ["rw", "rw <1"]]), "1-1");
        assert_eq!(follow(&[["rw", "ro x1"], ["rw", "rw x1"], ["down", "rw x1"]]), "11-");
        assert_eq!(follow(&[["down", "rw <1"], ["down", "rw x1"], ["rw", "rw x1"]]), "--1");
    }

    #[test]
    fn at_the_start_only_one_server_may_be_writable_and_independent() {
        assert_eq!(follow(&[["rw", "pending"], ["rw", "rw"], ["ro", "rw"], ["rw", "rw"]]), "-!22");
        assert_eq!(follow(&[["rw", "rw x1 +"], ["ro <2", "rw x1 +"]]), "!2");
        assert_eq!(follow(&[["rw <9", "ro <1"]]), "1");
    }

    #[test]
    fn traffic_goes_on_without_the_monitor() {
        assert_eq!(follow(&[["refused", "refused"], ["down", "refused"], ["refused", "refused"]]), "1-1");
        assert_eq!(follow(&[["ro <2", "rw"], ["refused", "refused"]]), "22");
        assert_eq!(follow(&[["refused", "rw"]]), "!");
    }
}
