//! Keeps one account's catalogue current, without holding up its statements.
//!
//! While the account is in use, a hold looks at the server's counters once a second, and what they show to have changed
//! is read in the background. Statements wait only if the catalogue is stale: at the start, after a pause in the
//! account's use, or when no connection could be had for the background.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use holdup_wire::sql::Definition::Any;
use holdup_wire::sql::ProgramKind::{Routine, Trigger, View};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Catalogue;
use super::grants::may_fire_unseen_triggers;
use super::programs::Programs;
use super::reader::Reader;
use super::scope::{COUNTERS, CREATED_TABLES, CREATED_TRIGGERS, Scope};
use crate::backend::channel::{NEUTRAL, by_name};
use crate::backend::pool::{SERVER_COUNT, SERVER_LIMIT};
use crate::backend::{Channel, Cluster, Connection, Credentials, Kind};
use crate::fault::Fault;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The counters can miss a change, as when a restart brings them back to the same values.
const FULL_COMPARISON_INTERVAL: Duration = Duration::from_secs(60);

/// How long the reply to a definition is held back for the catalogue to catch up.
const MAX_DEFINER_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct State {
    catalogue: Arc<Catalogue>,
    checked: Option<Instant>,
    /// Counts the times that `checked` was taken back, so that a check from before then is not trusted.
    invalidations: u64,
    /// How the account last logged in.
    login: Option<Kind>,
    outdated: Scope,
    /// Background reads that have not finished.
    reloads: usize,
    /// The counts of [`CatalogueCache::confirm`] that the catalogue is known to be as new as.
    confirmed: Option<Vec<Vec<String>>>,
    /// When they were last asked for.
    confirmed_at: Option<Instant>,
    /// The version in which a write last ran a program that the catalogue does not have.
    found_hidden: Option<u64>,
}

impl State {
    /// Only a new hold checks the catalogue, so during a long one it may fall behind.
    fn is_stale(&self, now: Instant) -> bool {
        self.checked.is_none_or(|at| now >= at + 2 * CHECK_INTERVAL)
    }
}

/// What the last check found.
#[derive(Default)]
struct LastCheck {
    counters: HashMap<String, String>,
    moved: Scope,
    compared_all: Option<Instant>,
}

#[derive(Default)]
struct Source {
    programs: Programs,
    grants: Vec<String>,
    monitor_grants: Vec<String>,
    /// What a read has taken on. It stays here if that fails or is cancelled.
    unread: Scope,
}

#[derive(Default)]
pub(crate) struct CatalogueCache {
    state: Mutex<State>,
    /// Counts the catalogues so far. It changes only while `state` is locked.
    version: AtomicU64,
    checking: tokio::sync::Mutex<LastCheck>,
    /// Locked for the whole of a read, so that there is one at a time.
    source: Arc<tokio::sync::Mutex<Source>>,
}

impl CatalogueCache {
    pub(crate) fn current(&self) -> Arc<Catalogue> {
        Arc::clone(&self.state.lock().catalogue)
    }

    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::Relaxed)
    }

    /// The catalogue, with its version unless it is stale.
    pub(crate) fn versioned(&self, now: Instant) -> (Arc<Catalogue>, Option<u64>) {
        let state = self.state.lock();
        (Arc::clone(&state.catalogue), (!state.is_stale(now)).then(|| self.version()))
    }

    fn replace(&self, catalogue: Catalogue) -> Arc<Catalogue> {
        let mut state = self.state.lock();
        self.version.fetch_add(1, Ordering::Relaxed);
        std::mem::replace(&mut state.catalogue, Arc::new(catalogue))
    }

    pub(crate) fn is_due(&self, now: Instant) -> bool {
        self.state.lock().checked.is_none_or(|at| now >= at + CHECK_INTERVAL)
    }

    fn is_stale(&self, now: Instant) -> bool {
        self.state.lock().is_stale(now)
    }

    /// Makes the account's next holds wait until `scope` has been read.
    pub(in crate::backend) fn invalidate(&self, scope: Scope) {
        let mut state = self.state.lock();
        state.outdated.merge(scope);
        state.checked = None;
        state.invalidations += 1;
    }

    /// Returns once every new hold would be judged by the programs in `scope` as they are now.
    pub(in crate::backend) async fn catch_up(self: Arc<Self>, scope: Scope, cluster: &Arc<Cluster>) {
        if self.current().trusts_all {
            return;
        }
        if self.is_stale(Instant::now()) {
            return self.invalidate(scope);
        }
        self.state.lock().outdated.merge(scope);
        if timeout(MAX_DEFINER_WAIT, self.reload(cluster)).await.is_err() {
            self.invalidate(Scope::default());
        }
    }

    /// Returns once the catalogue has the programs that were defined before `time`, or is stale.
    pub(crate) async fn confirm(
        self: &Arc<Self>,
        time: Instant,
        channel: &mut Channel,
        cluster: &Arc<Cluster>,
    ) -> Result<(), Fault> {
        const CREATED: &str = "SHOW GLOBAL STATUS WHERE Variable_name IN \
                               ('Com_create_function', 'Com_create_procedure', 'Com_create_trigger', 'Com_create_view')";
        if self.state.lock().confirmed_at > Some(time) {
            return Ok(());
        }
        let asked = Instant::now();
        // The client's `sql_select_limit` may leave some out.
        let counts = Some(channel.ask(CREATED).await?.texts()?).filter(|counts| counts.len() == 4);
        if counts.is_none() || self.state.lock().confirmed != counts {
            Arc::clone(self).catch_up([Routine, Trigger, View].map(Any).into_iter().collect(), cluster).await;
        }
        let mut state = self.state.lock();
        if state.confirmed_at < Some(asked) {
            (state.confirmed, state.confirmed_at) = (counts, Some(asked));
        }
        Ok(())
    }

    /// A write has run a program that may be a hidden trigger. If that is new, other connections may have its state.
    pub(crate) fn report_hidden_program(&self, user: &str, cluster: &Cluster) {
        let before = self.state.lock().found_hidden.replace(self.version());
        if before.is_none() {
            tracing::warn!(
                "a write of user {user:?} ran a trigger or a routine, and this user may not see triggers, so such writes \
                 pin their clients. Give a [monitor] account the right to (GRANT SELECT, SHOW VIEW, TRIGGER ON *.* TO ...), \
                 grant this user TRIGGER, or set `pool.trusted_programs` or `pool.trust_unseen_triggers`"
            );
        }
        if before != Some(self.version()) {
            cluster.primary().inspect(|primary| primary.pool.retire_connections());
        }
    }

    /// Looks for changes, over a connection to the primary that has no transaction open.
    pub(crate) async fn check(
        self: &Arc<Self>,
        connection: &mut Connection,
        cluster: &Arc<Cluster>,
    ) -> Result<(), Fault> {
        let Some((mut last, invalidations, is_stale)) = self.start_check().await else { return Ok(()) };
        connection.adopt(&connection.variables.with(NEUTRAL), &None);
        let channel = &mut connection.channel;
        let counters = by_name(channel.ask(counters_query(channel.is_mariadb)).await?.texts()?);
        let limit = channel.select_number(&[SERVER_LIMIT]).await?;
        cluster.find(channel.thread.backend).inspect(|backend| backend.pool.statements.resize(limit, &counters));
        self.note_counters(&mut last, counters, cluster);
        if is_stale {
            self.read(channel, cluster).await?;
        }
        self.finish_check(&mut last, invalidations, &connection.kind, cluster);
        Ok(())
    }

    /// The same for a read that has no connection to the primary. If this fails, the catalogue grows stale.
    pub(crate) async fn check_as_monitor(self: &Arc<Self>, login: &Kind, cluster: &Arc<Cluster>) {
        let Some(is_mariadb) = cluster.primary_is_mariadb() else { return };
        let Some((mut last, invalidations, is_stale)) = self.start_check().await else { return };
        let Ok(counters) = cluster.query_primary(&counters_query(is_mariadb), "USAGE ON *.*").await else { return };
        self.note_counters(&mut last, by_name(counters), cluster);
        if is_stale {
            self.state.lock().login = Some(login.clone());
            let _ = self.reload(cluster).await;
        }
        self.finish_check(&mut last, invalidations, login, cluster);
    }

    fn note_counters(&self, last: &mut LastCheck, counters: HashMap<String, String>, cluster: &Cluster) {
        // A hidden trigger may be new on a table whose writes are no longer profiled, and have left state anywhere.
        if counters.get(CREATED_TRIGGERS) != last.counters.get(CREATED_TRIGGERS) && self.current().hidden.forget() {
            cluster.primary().inspect(|primary| primary.pool.retire_connections());
        }
        self.state.lock().outdated.merge(last.compare(counters));
    }

    /// `None` if another check has made this one needless. Otherwise with `invalidations`, and whether it is stale.
    async fn start_check(&self) -> Option<(tokio::sync::MutexGuard<'_, LastCheck>, u64, bool)> {
        let last = match self.checking.try_lock() {
            Ok(last) => last,
            Err(_) if !self.is_stale(Instant::now()) => return None,
            Err(_) => self.checking.lock().await,
        };
        let invalidations = self.state.lock().invalidations;
        self.is_due(Instant::now()).then(|| (last, invalidations, self.is_stale(Instant::now())))
    }

    fn finish_check(self: &Arc<Self>, last: &mut LastCheck, invalidations: u64, login: &Kind, cluster: &Arc<Cluster>) {
        let mut state = self.state.lock();
        state.login = Some(login.clone());
        state.checked = (state.invalidations == invalidations).then(Instant::now);
        if last.compared_all.get_or_insert_with(Instant::now).elapsed() >= FULL_COMPARISON_INTERVAL {
            last.compared_all = None;
            state.outdated = Scope::everything();
        }
        if state.reloads == 0 && !state.outdated.is_empty() && !state.catalogue.trusts_all {
            drop(state);
            drop(self.reload(cluster));
        }
    }

    /// Reads what is outdated over a connection of its own. If that fails, the next hold reads it over the pool's.
    fn reload(self: &Arc<Self>, cluster: &Arc<Cluster>) -> tokio::task::JoinHandle<()> {
        let (cache, cluster) = (Arc::clone(self), Arc::clone(cluster));
        self.state.lock().reloads += 1;
        tokio::spawn(async move {
            // One at a time for all accounts, which leaves the other side connections to logins.
            let _only_reload = cluster.accounts.reloading.lock().await;
            let read = timeout(cluster.settings().config.pool.stall_timeout, cache.read_aside(&cluster)).await;
            if !matches!(read, Ok(Ok(()))) {
                cache.invalidate(Scope::default());
            }
            cache.state.lock().reloads -= 1;
        })
    }

    async fn read_aside(&self, cluster: &Cluster) -> Result<(), Fault> {
        let is_read = self.source.lock().await.unread.is_empty() && self.state.lock().outdated.is_empty();
        if is_read {
            return Ok(());
        }
        let (login, settings) = (self.state.lock().login.clone(), cluster.settings());
        let listed = login.and_then(|login| Some((settings.passwords.get(&login.user)?, login, cluster.primary()?)));
        let (password, Kind { user, flags }, primary) = listed.ok_or_else(Fault::no_connection)?;
        let _permit = primary.side_permit().await;
        let mut channel = primary.connect(&settings, &Credentials::new(&user, password, flags), None).await?;
        channel.enqueue_neutral_settings();
        self.read(&mut channel, cluster).await?;
        channel.close().await;
        Ok(())
    }

    async fn read(&self, channel: &mut Channel, cluster: &Cluster) -> Result<(), Fault> {
        let mut source = Arc::clone(&self.source).lock_owned().await;
        source.unread.merge(take(&mut self.state.lock().outdated));
        // Read the latest settings after taking `outdated`, since a reload may be what made it so.
        let config = cluster.settings().config.pool.clone();
        if config.trusted_programs.iter().any(|name| name == "*") {
            self.replace(Catalogue { trusts_all: true, ..Catalogue::default() });
            source.unread = Scope::default();
        }
        if source.unread.is_empty() {
            return Ok(());
        }
        if source.unread.privileges {
            let grants = channel.ask("SHOW GRANTS").await?.texts()?.concat();
            if grants != source.grants {
                (source.grants, source.unread) = (grants, Scope::everything());
            }
        }
        // MariaDB lists the triggers of every table that the account can write, if without their bodies.
        let minds_triggers = !(config.trust_unseen_triggers || channel.is_mariadb);
        let mut reader = Reader::new(channel, cluster).await;
        if reader.monitor_grants != source.monitor_grants {
            source.unread = Scope::everything();
        }
        let changes = source.programs.read_changes(&mut reader, &source.unread).await?;
        source.programs.schemas = reader.schemas().await?;
        source.monitor_grants = reader.monitor_grants;
        let lacks_triggers = minds_triggers && may_fire_unseen_triggers(&source.grants, &source.monitor_grants);
        let trusted = config.trusted_programs.iter().map(|name| name.to_lowercase()).collect();
        // Analysing thousands of bodies would stop every client of this thread.
        let analysing = spawn_blocking(move || {
            changes.into_iter().for_each(|change| source.programs.apply(change));
            (Catalogue { lacks_triggers, ..source.programs.catalogue(&trusted) }, source)
        });
        let (catalogue, mut source) = analysing.await.map_err(|error| Fault::backend(std::io::Error::from(error)))?;
        source.unread = Scope::default();
        let old = self.replace(catalogue);
        // Until now such a program pinned nobody, and may have left a variable or a lock on any connection.
        if self.version() > 1 && self.current().pins_more_than(&old) {
            cluster.primary().inspect(|primary| primary.pool.retire_connections());
        }
        Ok(())
    }
}

impl LastCheck {
    /// What may have changed since the last check.
    fn compare(&mut self, counters: HashMap<String, String>) -> Scope {
        let moved = COUNTERS.iter().filter(|(name, _)| counters.get(*name) != self.counters.get(*name));
        let mut outdated: Scope = moved.flat_map(|(_, definitions)| definitions.iter().cloned()).collect();
        self.counters = counters;
        // A counter moves when its statement starts, so the read after the last check may have come too early.
        let moved_before = std::mem::replace(&mut self.moved, outdated.clone());
        outdated.merge(moved_before);
        outdated
    }
}

fn counters_query(is_mariadb: bool) -> String {
    // MySQL counts temporary tables among them, which would keep an application that uses those reloading for ever.
    let watched = COUNTERS.iter().map(|(name, _)| *name).filter(|name| is_mariadb || *name != CREATED_TABLES);
    let names = watched.collect::<Vec<_>>().join("', '");
    format!("SHOW GLOBAL STATUS WHERE Variable_name IN ('{names}', '{SERVER_COUNT}')")
}
