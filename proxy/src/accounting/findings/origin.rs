//! A client's account and host, which tell callers apart where no tag does.

use std::hash::BuildHasher;
use std::net::IpAddr;

use foldhash::quality::FixedState;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    pub(crate) user: String,
    pub(crate) host: IpAddr,
    /// A hash of the two, made once at login and not for each hold.
    pub(super) key: u64,
}

impl Origin {
    /// Longer than MySQL and MariaDB allow.
    const MAX_USER_BYTES: usize = 384;

    pub(crate) fn new(user: &[u8], host: IpAddr) -> Self {
        let (user, host) = (Self::user_name(user), host.to_canonical());
        Self { key: FixedState::default().hash_one((&user, host)), user, host }
    }

    pub(crate) fn user_name(user: &[u8]) -> String {
        super::without_controls(&String::from_utf8_lossy(&user[..user.len().min(Self::MAX_USER_BYTES)]))
    }
}
