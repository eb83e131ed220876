//! Single holds, for finding the one transaction that is in the way.

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// The most open holds that are listed, and the most that have ended.
pub(crate) const MAX_LISTED_HOLDS: usize = 200;

/// So that one slow caller does not fill the list of ended holds.
pub(crate) const MAX_ENDED_HOLDS_PER_TAG: usize = 5;

/// What a hold is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldState {
    /// A command is at the server.
    Busy,
    /// A transaction is open, and the server waits for the application.
    Idle,
    /// Only a pin keeps the connection.
    Pinned,
    /// It is over.
    Ended,
}

/// The word in JSON.
impl fmt::Display for HoldState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One of the longest holds that are open, or that ended in the last few minutes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HoldRow {
    /// The caller.
    pub conn_tag: String,
    /// What it is doing.
    pub state: HoldState,
    /// Its length.
    pub held_seconds: f64,
    /// The part in which the server waited for the application.
    pub idle_seconds: f64,
    /// Its reads and writes.
    pub statements: u64,
    /// The account.
    pub user: Option<String>,
    /// The client's address and port.
    pub client: SocketAddr,
    /// The backend connection's id in MySQL's process list.
    pub thread_id: Option<u32>,
    /// How long ago it ended.
    pub ended_seconds_ago: Option<f64>,
    /// The shape of its last statement or, once it has ended, of the one that took longest with the idle time after it.
    pub statement: String,
}

impl HoldRow {
    /// Puts the open holds first and each kind longest first, and keeps the list within its limits.
    pub(super) fn rank(holds: &mut Vec<Self>) {
        let has_ended = |hold: &Self| hold.state == HoldState::Ended;
        holds.sort_by(|a, b| has_ended(a).cmp(&has_ended(b)).then(b.held_seconds.total_cmp(&a.held_seconds)));
        let (mut by_tag, mut listed) = (HashMap::<String, usize>::new(), [0; 2]);
        holds.retain(|hold| {
            if has_ended(hold) {
                let of_tag = by_tag.entry(hold.conn_tag.clone()).or_default();
                *of_tag += 1;
                if *of_tag > MAX_ENDED_HOLDS_PER_TAG {
                    return false;
                }
            }
            let listed = &mut listed[usize::from(has_ended(hold))];
            *listed += 1;
            *listed <= MAX_LISTED_HOLDS
        });
    }
}
