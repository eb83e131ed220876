//! Keeps one account's catalogue current, without holding up its statements.
//!
//! While the account is in use, a hold looks at the server's counters once a second, and what they show to have changed
//! is read in the background. Statements wait only if the catalogue is stale: at the start, after a pause in the
//! account's use, or when no connection could be had for the background.

use std::collections::HashMap;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Catalogue;
use super::grants::may_fire_unseen_triggers;
use super::programs::Programs;
use super::scope::{COUNTERS, CREATED_TABLES, Scope};
use crate::backend::pool::SERVER_COUNT;
use crate::backend::{Channel, Connection, Credentials, Kind, Pool};
use crate::fault::Fault;
use crate::net::LinkError;
use crate::server::Settings;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The counters can miss a change, as when a restart brings them back to the same values.
const FULL_COMPARISON_INTERVAL: Duration = Duration::from_secs(60);

/// How long the reply to a definition is held back for the catalogue to catch up.
const MAX_DEFINER_WAIT: Duration = Duration::from_secs(5);

/// What the catalogue's queries need of a session. Each server has one of the two time limits.
const NEUTRAL: [(&str, &str); 5] = [
    ("autocommit", "ON"),
    ("character_set_results", "utf8mb4"),
    ("sql_select_limit", "18446744073709551615"),
    ("max_execution_time", "0"),
    ("max_statement_time", "0.000000"),
];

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
    /// What a read has taken on. It stays here if that fails or is cancelled.
    unread: Scope,
}

#[derive(Default)]
pub(crate) struct CatalogueCache {
    state: Mutex<State>,
    checking: tokio::sync::Mutex<LastCheck>,
    /// Locked for the whole of a read, so that there is one at a time.
    source: Arc<tokio::sync::Mutex<Source>>,
}

impl CatalogueCache {
    pub(crate) fn current(&self) -> Arc<Catalogue> {
        Arc::clone(&self.state.lock().catalogue)
    }

    pub(crate) fn is_due(&self, now: Instant) -> bool {
        self.state.lock().checked.is_none_or(|at| now >= at + CHECK_INTERVAL)
    }

    /// Only a new hold checks the catalogue, so during a long one it may fall behind.
    pub(crate) fn is_stale(&self, now: Instant) -> bool {
        self.state.lock().checked.is_none_or(|at| now >= at + 2 * CHECK_INTERVAL)
    }

    /// Makes the account's next holds wait until `scope` has been read.
    pub(in crate::backend) fn invalidate(&self, scope: Scope) {
        let mut state = self.state.lock();
        state.outdated.merge(scope);
        state.checked = None;
        state.invalidations += 1;
    }

    /// Returns once every new hold would be judged by the programs in `scope` as they are now.
    pub(in crate::backend) async fn catch_up(
        self: Arc<Self>,
        scope: Scope,
        pool: &Arc<Pool>,
        settings: &Arc<Settings>,
    ) {
        if self.current().trusts_all {
            return;
        }
        if self.is_stale(Instant::now()) {
            return self.invalidate(scope);
        }
        self.state.lock().outdated.merge(scope);
        if timeout(MAX_DEFINER_WAIT, self.reload(pool, settings)).await.is_err() {
            self.invalidate(Scope::default());
        }
    }

    /// Looks for changes, over a connection that has no transaction open.
    pub(crate) async fn check(
        self: &Arc<Self>,
        connection: &mut Connection,
        pool: &Arc<Pool>,
        settings: &Arc<Settings>,
    ) -> Result<(), Fault> {
        let mut last = match self.checking.try_lock() {
            Ok(last) => last,
            Err(_) if !self.is_stale(Instant::now()) => return Ok(()),
            Err(_) => self.checking.lock().await,
        };
        if !self.is_due(Instant::now()) {
            return Ok(());
        }
        let invalidations = self.state.lock().invalidations;
        let is_stale = self.is_stale(Instant::now());
        connection.adopt(&connection.variables.with(NEUTRAL), &None);
        let counters = read_counters(&mut connection.channel).await?;
        pool.statements.resize(&mut connection.channel, &counters).await?;
        self.state.lock().outdated.merge(last.compare(counters));
        if is_stale {
            self.read(&mut connection.channel, &connection.kind.user, pool).await?;
        }

        let mut state = self.state.lock();
        state.login = Some(connection.kind.clone());
        state.checked = (state.invalidations == invalidations).then(Instant::now);
        if last.compared_all.get_or_insert_with(Instant::now).elapsed() >= FULL_COMPARISON_INTERVAL {
            last.compared_all = None;
            state.outdated = Scope::everything();
        }
        if state.reloads == 0 && !state.outdated.is_empty() && !state.catalogue.trusts_all {
            drop(state);
            drop(self.reload(pool, settings));
        }
        Ok(())
    }

    /// Reads what is outdated over a connection of its own. If that fails, the next hold reads it over the pool's.
    fn reload(self: &Arc<Self>, pool: &Arc<Pool>, settings: &Arc<Settings>) -> tokio::task::JoinHandle<()> {
        let (cache, pool, settings) = (Arc::clone(self), Arc::clone(pool), Arc::clone(settings));
        self.state.lock().reloads += 1;
        tokio::spawn(async move {
            // One at a time for the whole pool, which leaves the other side connections to logins.
            let _only_reload = pool.reloading.lock().await;
            let read = timeout(settings.config.pool.stall_timeout, cache.read_aside(&pool, &settings)).await;
            if !matches!(read, Ok(Ok(()))) {
                cache.invalidate(Scope::default());
            }
            cache.state.lock().reloads -= 1;
        })
    }

    async fn read_aside(&self, pool: &Pool, settings: &Settings) -> Result<(), Fault> {
        let is_read = self.source.lock().await.unread.is_empty() && self.state.lock().outdated.is_empty();
        if is_read {
            return Ok(());
        }
        let login = self.state.lock().login.clone();
        let listed = login.and_then(|login| Some((settings.passwords.get(&login.user)?, login)));
        let (password, Kind { user, flags }) = listed.ok_or(Fault::backend(LinkError::Closed))?;
        let _turn = pool.side_turn().await;
        let mut channel = pool.connect(settings, &Credentials::new(&user, password, flags), None).await?;
        let foreign = if channel.is_mariadb { "max_execution_time" } else { "max_statement_time" };
        let own = NEUTRAL.iter().filter(|(name, _)| *name != foreign).map(|(name, value)| format!("{name} = {value}"));
        channel.enqueue_query(format!("SET {}", own.collect::<Vec<_>>().join(", ")));
        self.read(&mut channel, &user, pool).await?;
        channel.close().await;
        Ok(())
    }

    async fn read(&self, channel: &mut Channel, user: &str, pool: &Pool) -> Result<(), Fault> {
        let mut source = Arc::clone(&self.source).lock_owned().await;
        source.unread.merge(take(&mut self.state.lock().outdated));
        // Read second, and not the client's own: what is outdated may be so because of a reload.
        let config = pool.config.lock().clone();
        if config.trusted_programs.iter().any(|name| name == "*") {
            self.state.lock().catalogue = Arc::new(Catalogue { trusts_all: true, ..Catalogue::default() });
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
        let changes = source.programs.read_changes(channel, &source.unread).await?;
        // MariaDB lists the triggers of every table that the account can write, if without their bodies.
        let lacks_triggers = !(config.trust_unseen_triggers || channel.is_mariadb)
            && may_fire_unseen_triggers(source.grants.iter().map(String::as_str));
        let trusted = config.trusted_programs.iter().map(|name| name.to_lowercase()).collect();
        // Analysing thousands of bodies would stop every client of this thread.
        let analysing = spawn_blocking(move || {
            changes.into_iter().for_each(|change| source.programs.apply(change));
            (Catalogue { lacks_triggers, ..source.programs.catalogue(&trusted) }, source)
        });
        let (catalogue, mut source) = analysing.await.map_err(|error| Fault::backend(std::io::Error::from(error)))?;
        source.unread = Scope::default();
        let old = std::mem::replace(&mut self.state.lock().catalogue, Arc::new(catalogue));
        if lacks_triggers && !old.lacks_triggers {
            tracing::warn!(
                "user {user:?} may not see the triggers of tables that it writes, so connections are reset after its \
                 writes, which is slow. Grant it TRIGGER, or set `pool.trust_unseen_triggers`"
            );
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

async fn read_counters(channel: &mut Channel) -> Result<HashMap<String, String>, Fault> {
    // MySQL counts temporary tables among them, which would keep an application that uses those reloading for ever.
    let watched = COUNTERS.iter().map(|(name, _)| *name).filter(|name| channel.is_mariadb || *name != CREATED_TABLES);
    let names = watched.collect::<Vec<_>>().join("', '");
    let query = format!("SHOW GLOBAL STATUS WHERE Variable_name IN ('{names}', '{SERVER_COUNT}')");
    let rows = channel.ask(query).await?.texts()?;
    Ok(rows.into_iter().filter_map(|row| <[String; 2]>::try_from(row).ok().map(Into::into)).collect())
}
