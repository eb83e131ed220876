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
    /// The server that the connection is to.
    pub backend: Option<SocketAddr>,
    /// The connection's port on the proxy's side, which the process list shows after the host.
    pub local_port: Option<u16>,
    /// When it began, since the Unix epoch.
    #[serde(default)]
    pub started_microseconds: u64,
    /// How long ago it ended.
    pub ended_seconds_ago: Option<f64>,
    /// The shape of its last statement or, once it has ended, of the one that took longest with the idle time after it.
    pub statement: String,
    /// The trace id in a `traceparent` comment of its statements.
    pub trace_id: Option<String>,
    /// The line of source code that a comment in `statement` gives.
    pub source: Option<String>,
    /// The HTTP address of its proxy. Whoever fetches the row fills this in.
    pub proxy: Option<String>,
}

/// Tells one of a proxy's holds from all others, also from later work on the same connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HoldId {
    pub(crate) client: SocketAddr,
    pub(crate) started_microseconds: u64,
}

impl HoldRow {
    /// Which hold it is.
    pub fn id(&self) -> HoldId {
        HoldId { client: self.client, started_microseconds: self.started_microseconds }
    }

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
