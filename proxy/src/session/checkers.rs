//! The hosts that make TCP health checks, whose connections should not reach MySQL.
//!
//! The server speaks first, so a check cannot be told from a client until it hangs up. By then a relayed greeting has
//! cost a failed login. So the proxy remembers who has hung up, and waits a moment before it dials for that host.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;

const MAX_HOSTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const FORGET_AFTER: Duration = Duration::from_secs(150);

/// A host that has had no client, and this many checks that waited for the greeting, is taken to make only those.
const GREETED_CHECKS_AS_PROOF: u32 = 3;

/// For a host that has made nothing but checks.
const LONG_PAUSE: Duration = Duration::from_millis(100);

/// For one that has clients too. It doubles with each check that outlasts it.
const FIRST_SHORT_PAUSE: Duration = Duration::from_millis(1);
const MAX_SHORT_PAUSE: Duration = Duration::from_millis(16);

/// What to do with a new connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Welcome {
    /// Dial, unless it hangs up within this time.
    DialAfter(Duration),
    /// Its host only makes checks that wait for the greeting. Give it one, and dial only if it answers.
    GreetFirst,
}

#[derive(Default)]
struct Host {
    last_check: Option<Instant>,
    has_clients: bool,
    /// Recent checks that hung up only after the greeting.
    greeted_checks: u32,
}

impl Host {
    fn makes_checks(&self, now: Instant) -> bool {
        self.last_check.is_some_and(|at| now < at + FORGET_AFTER)
    }
}

pub(crate) struct Checkers(Mutex<LruCache<IpAddr, Host>>);

impl Default for Checkers {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_HOSTS)))
    }
}

impl Checkers {
    pub(super) fn welcome(&self, address: IpAddr, now: Instant) -> Welcome {
        match self.0.lock().peek(&address).filter(|host| host.makes_checks(now)) {
            None => Welcome::DialAfter(Duration::ZERO),
            Some(Host { has_clients: true, greeted_checks, .. }) => {
                let pause = FIRST_SHORT_PAUSE.saturating_mul(2u32.saturating_pow(*greeted_checks));
                Welcome::DialAfter(pause.min(MAX_SHORT_PAUSE))
            }
            Some(Host { greeted_checks: GREETED_CHECKS_AS_PROOF.., .. }) => Welcome::GreetFirst,
            Some(_) => Welcome::DialAfter(LONG_PAUSE),
        }
    }

    pub(super) fn note_check(&self, address: IpAddr, was_greeted: bool, now: Instant) {
        let mut hosts = self.0.lock();
        let host = hosts.get_or_insert_mut(address, Host::default);
        let before = if host.makes_checks(now) { host.greeted_checks } else { 0 };
        (host.last_check, host.greeted_checks) = (Some(now), before.saturating_add(was_greeted.into()));
    }

    pub(super) fn note_client(&self, address: IpAddr) {
        self.0.lock().get_or_insert_mut(address, Host::default).has_clients = true;
    }
}

#[cfg(test)]
mod tests {
    use super::Welcome::{DialAfter, GreetFirst};
    use super::*;

    #[test]
    fn only_a_host_that_makes_checks_is_kept_waiting() {
        let (checkers, now) = (Checkers::default(), Instant::now());
        let [balancer, application] = [[192, 0, 2, 1], [192, 0, 2, 2]].map(IpAddr::from);
        checkers.note_check(balancer, true, now);
        assert_eq!(checkers.welcome(application, now), DialAfter(Duration::ZERO));
        assert_eq!(checkers.welcome(balancer, now), DialAfter(LONG_PAUSE));
        (0..100).for_each(|_| checkers.note_check(balancer, true, now));
        assert_eq!(checkers.welcome(balancer, now), GreetFirst);
        checkers.note_client(balancer);
        assert_eq!(checkers.welcome(balancer, now), DialAfter(MAX_SHORT_PAUSE));
        assert_eq!(checkers.welcome(balancer, now + 2 * FORGET_AFTER), DialAfter(Duration::ZERO));
    }
}
