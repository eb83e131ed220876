//! The values that a session takes from the server's global variables, apart from the carried ones.
//!
//! `SET GLOBAL` gives new sessions a new value and leaves old ones theirs. A client is as old as its login, whatever the
//! age of the connection that it borrows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::channel::Channel;
use super::variables::{Variables, assignment};
use crate::fault::Fault;

const WRONG_SCOPE: u16 = 1238;

/// These have both scopes, but a session's value follows its login or its transaction.
const NOT_INHERITED: [&str; 4] =
    ["character_set_connection", "character_set_database", "collation_database", "gtid_owned"];

/// It is only global, yet it shapes each new session.
const INIT_CONNECT: &str = "init_connect";

const NAMES_SERVER: [&str; 4] = ["server_uuid", "server_id", "hostname", "port"];

/// What `SHOW SESSION VARIABLES` lists.
pub(super) type Shown = HashMap<String, String>;

/// One session's inherited values.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Defaults {
    server: [Option<String>; 4],
    /// Those that differ from the first session that the proxy saw. There are hundreds, and nearly none ever changes.
    changed: BTreeMap<String, String>,
}

impl Defaults {
    pub(super) fn server_id(&self) -> Option<u32> {
        let [_, server_id, ..] = &self.server;
        server_id.as_ref()?.parse().ok()
    }

    /// Whether a `SET GLOBAL` came between the two. Two servers may differ for good.
    pub(super) fn has_changed_from(&self, other: &Self) -> bool {
        self.server == other.server && self.changed != other.changed
    }
}

/// What one account's sessions have shown.
#[derive(Default)]
pub(crate) struct DefaultsRegistry(Mutex<Known>);

#[derive(Default)]
struct Known {
    first: Shown,
    is_inherited: HashMap<String, bool>,
    latest: Option<Arc<Defaults>>,
}

impl Known {
    fn differing<'a>(&self, shown: &'a Shown) -> impl Iterator<Item = (&'a String, &'a String)> {
        shown.iter().filter(|(name, value)| {
            self.first.get(*name).is_some_and(|first| first != *value)
                && !Variables::is_carried(name)
                && !NOT_INHERITED.contains(&name.as_str())
        })
    }
}

impl DefaultsRegistry {
    /// The defaults of a session that no client has used yet.
    pub(super) async fn identify(&self, channel: &mut Channel, shown: &Shown) -> Result<Arc<Defaults>, Fault> {
        let unclassified: Vec<_> = {
            let mut known = self.0.lock();
            if known.first.is_empty() {
                known.first.clone_from(shown);
            }
            known
                .differing(shown)
                .map(|(name, _)| name)
                .filter(|name| !known.is_inherited.contains_key(*name))
                .collect()
        };
        // The list also has variables that are only global or only the session's, and some of those change all the time.
        for name in unclassified {
            let has_both_scopes = match channel.ask(format!("DO @@GLOBAL.{name}, @@SESSION.{name}")).await {
                Ok(_) => true,
                Err(Fault::Server(error)) if error.code == WRONG_SCOPE => false,
                Err(Fault::Server(_)) => continue,
                Err(fault) => return Err(fault),
            };
            self.0.lock().is_inherited.insert(name.clone(), has_both_scopes || name == INIT_CONNECT);
        }
        let mut known = self.0.lock();
        let changed = known.differing(shown).filter(|(name, _)| known.is_inherited.get(*name) == Some(&true));
        let changed = changed.map(|(name, value)| (name.clone(), value.clone())).collect();
        let defaults = Defaults { server: NAMES_SERVER.map(|name| shown.get(name).cloned()), changed };
        // Equal ones share an address, which is all that a hold then compares.
        known.latest.take_if(|latest| **latest != defaults);
        Ok(Arc::clone(known.latest.get_or_insert_with(|| Arc::new(defaults))))
    }

    /// A `SET` for each value in which `wanted` differs from `current`.
    pub(super) fn assignments(&self, current: &Defaults, wanted: &Defaults) -> Vec<String> {
        let known = self.0.lock();
        let reverted = current.changed.keys().filter_map(|name| known.first.get_key_value(name));
        let values: BTreeMap<_, _> = reverted.chain(&wanted.changed).collect();
        let is_due =
            |(name, value): &(&String, &String)| *name != INIT_CONNECT && current.changed.get(*name) != Some(value);
        values.into_iter().filter(is_due).map(|(name, value)| assignment([(&**name, &**value)])).collect()
    }
}
