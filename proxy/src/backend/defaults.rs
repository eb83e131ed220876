//! The values that a session takes from the server's global variables, apart from the carried ones.
//!
//! `SET GLOBAL` gives new sessions a new value and leaves old ones theirs. A client is as old as its login, whatever the
//! age of the connection that it borrows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use holdup_wire::Command;
use parking_lot::Mutex;

use super::BackendId;
use super::channel::Channel;
use super::variables::{Variables, assignment};
use crate::fault::Fault;

const WRONG_SCOPE: u16 = 1238;

/// These have both scopes, but a session's value follows its login or its transaction, or changes no answer.
const NOT_INHERITED: [&str; 6] = [
    "character_set_connection",
    "character_set_database",
    "collation_database",
    "gtid_owned",
    "max_user_connections",
    "net_buffer_length",
];

/// Starts of the names of restricted variables that tune the server or its logs, and change no answer.
const TUNING: [&str; 9] = [
    "binlog_",
    "bulk_insert_buffer_size",
    "histogram_generation_max_mem_size",
    "log_slow_",
    "max_delayed_threads",
    "max_insert_delayed_threads",
    "min_examined_row_limit",
    "preload_buffer_size",
    "select_into_",
];

/// So many probes are sent at once, whose answers fit into any socket's buffer.
const PROBES_AT_ONCE: usize = 64;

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
    /// SQL for a digest of all that a session inherits.
    digest: Option<Arc<str>>,
    /// For each server, the digest of the last session that was reset there, and its defaults.
    after_reset: HashMap<BackendId, (String, Arc<Defaults>)>,
}

fn may_be_inherited(name: &str) -> bool {
    !Variables::is_carried(name) && !NOT_INHERITED.contains(&name)
}

impl Known {
    /// Whether all that works with the `wanted` value works in a session that began with `at_login`. Such a variable is
    /// never assigned, since few accounts may.
    fn can_stay(&self, name: &str, at_login: &Defaults, wanted: &str) -> bool {
        let has = || at_login.changed.get(name).or(self.first.get(name))?.parse::<u64>().ok();
        TUNING.iter().any(|start| name.starts_with(start))
            || (name == "max_allowed_packet" && wanted.parse().is_ok_and(|wanted| has() >= Some(wanted)))
    }

    fn differing<'a>(&self, shown: &'a Shown) -> impl Iterator<Item = (&'a String, &'a String)> {
        let differs = |name: &String, value: &String| self.first.get(name).is_some_and(|first| first != value);
        shown.iter().filter(move |(name, value)| differs(name, value) && may_be_inherited(name))
    }
}

impl DefaultsRegistry {
    /// The defaults of a session that no client has used yet.
    pub(super) async fn identify(&self, channel: &mut Channel, shown: &Shown) -> Result<Arc<Defaults>, Fault> {
        let differing = {
            let mut known = self.0.lock();
            if known.first.is_empty() {
                known.first.clone_from(shown);
            }
            known.differing(shown).map(|(name, _)| name.clone()).collect()
        };
        self.classify(channel, differing).await?;
        let mut known = self.0.lock();
        let changed = known.differing(shown).filter(|(name, _)| known.is_inherited.get(*name) == Some(&true));
        let changed = changed.map(|(name, value)| (name.clone(), value.clone())).collect();
        let defaults = Defaults { server: NAMES_SERVER.map(|name| shown.get(name).cloned()), changed };
        // Equal ones share an address, which is all that a hold then compares.
        known.latest.take_if(|latest| **latest != defaults);
        Ok(Arc::clone(known.latest.get_or_insert_with(|| Arc::new(defaults))))
    }

    /// The list also has variables that are only global or only the session's, and some of those change all the time.
    async fn classify(&self, channel: &mut Channel, mut names: Vec<String>) -> Result<(), Fault> {
        names.retain(|name| !self.0.lock().is_inherited.contains_key(name));
        channel.settle().await?;
        for names in names.chunks(PROBES_AT_ONCE) {
            names.iter().for_each(|name| channel.enqueue_query(format!("DO @@GLOBAL.{name}, @@SESSION.{name}")));
            for name in names {
                let has_both_scopes = match channel.answer(Command::Query).await {
                    Ok(_) => true,
                    Err(Fault::Server(error)) if error.code == WRONG_SCOPE => false,
                    Err(Fault::Server(_)) => continue,
                    Err(fault) => return Err(fault),
                };
                self.0.lock().is_inherited.insert(name.clone(), has_both_scopes || name == INIT_CONNECT);
            }
        }
        Ok(())
    }

    /// A digest of a session's defaults costs the server a tenth of listing them. `None` if it lacks one of them.
    pub(super) async fn digest(&self, channel: &mut Channel) -> Result<Option<String>, Fault> {
        let known = self.0.lock().digest.clone();
        let sql = if let Some(sql) = known {
            sql
        } else {
            let names = self.0.lock().first.keys().filter(|name| may_be_inherited(name)).cloned().collect();
            self.classify(channel, names).await?;
            let mut known = self.0.lock();
            let inherited = known.is_inherited.iter().filter(|(_, is_inherited)| **is_inherited);
            let values: Vec<_> = inherited.map(|(name, _)| format!("@@{name}")).collect();
            let sql = format!("SHA2(CONCAT_WS(_binary',', @@server_id, {}), 256)", values.join(","));
            Arc::clone(known.digest.insert(sql.into()))
        };
        match channel.select(&[sql.as_bytes()]).await {
            Ok(mut values) => Ok(values.pop().filter(|digest| !digest.is_empty())),
            Err(Fault::Server(_)) => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    pub(super) fn recall(&self, backend: BackendId, digest: &str) -> Option<Arc<Defaults>> {
        let known = self.0.lock();
        known.after_reset.get(&backend).filter(|(known, _)| known == digest).map(|(_, defaults)| Arc::clone(defaults))
    }

    pub(super) fn remember(&self, backend: BackendId, digest: String, defaults: &Arc<Defaults>) {
        self.0.lock().after_reset.insert(backend, (digest, Arc::clone(defaults)));
    }

    /// Gives a session that has `current` the values of `wanted`. A client cannot go on without them.
    pub(super) async fn assign(
        &self,
        channel: &mut Channel,
        at_login: &Defaults,
        current: &Defaults,
        wanted: &Defaults,
    ) -> Result<(), Fault> {
        let mut values: BTreeMap<_, _> = {
            let known = self.0.lock();
            let reverted = current.changed.keys().filter_map(|name| known.first.get_key_value(name));
            reverted.chain(&wanted.changed).map(|(name, value)| (name.clone(), value.clone())).collect()
        };
        values.retain(|name, value| {
            current.changed.get(name) != Some(value) && !self.0.lock().can_stay(name, at_login, value)
        });
        for (name, value) in values {
            channel.ask(assignment([(&*name, &*value)])).await.map_err(|fault| match fault {
                Fault::Server(_) => Fault::Disconnected(format!(
                    "the global `{name}` has changed since this client logged in, and its account may not set the old \
                     value; connect again"
                )),
                fault => fault,
            })?;
        }
        Ok(())
    }
}
