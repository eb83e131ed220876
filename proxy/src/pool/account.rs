//! What the proxy has lately learnt from MySQL about one account.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::{Capabilities, Completion, Status, code};
use mysql_common::collations::{Collation, CollationId};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::catalogue::{CHANGES_QUERY, Catalogue};
use super::{Connection, Credentials, Pool, Schema, Variables};
use crate::PoolConfig;
use crate::fault::Fault;
use crate::settings::Settings;

/// How long MySQL's yes to a login stands for others like it.
const LOGIN_LIFETIME: Duration = Duration::from_secs(2);

/// How often the server is asked whether its stored programs have changed, while the account is in use.
const CATALOGUE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The counters can miss a change, as when a restart brings them back to the same values.
const CATALOGUE_LIFETIME: Duration = Duration::from_secs(60);

const MAX_REMEMBERED_SETS: usize = 256;
const MAX_REMEMBERED_SET_BYTES: usize = 2048;

/// What a login asks for, as far as that shapes the new session.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct LoginRequest {
    pub(crate) flags: Capabilities,
    pub(crate) collation: u16,
    pub(crate) schema: Option<Vec<u8>>,
}

/// The session that such a login gets, and what a reset makes of it.
pub(crate) struct Profile {
    pub(crate) schema: Schema,
    pub(crate) at_login: (Arc<Variables>, Status),
    pub(crate) after_reset: (Arc<Variables>, Status),
}

/// What a constant `SET` did. Drivers send the same few on every connection, and need no backend for them again.
pub(crate) struct SetOutcome {
    pub(crate) variables: Arc<Variables>,
    pub(crate) completion: Completion,
    pub(crate) report: Vec<u8>,
}

/// When MySQL was asked, and the session that it gave. It is empty while the first to ask waits.
type CheckedLogin = OnceCell<(Instant, Arc<Profile>)>;

type SetKey = (Arc<Variables>, Schema, Vec<u8>);

#[derive(Default)]
struct Known {
    logins: HashMap<LoginRequest, Arc<CheckedLogin>>,
    grants: Option<Vec<Vec<String>>>,
    sets: HashMap<SetKey, Arc<SetOutcome>>,
    catalogue: Arc<Catalogue>,
    catalogue_checked: Option<Instant>,
    /// Counts the times that all this was called into doubt, so that an answer from before then is not trusted.
    doubts: u64,
}

/// The server's counters at the last load, if they had stopped moving by then.
type CatalogueVersion = Option<(Instant, Vec<Vec<String>>)>;

#[derive(Default)]
pub(crate) struct Account {
    known: Mutex<Known>,
    /// Held while the catalogue is checked. It has the counters last seen, and those that the catalogue reflects.
    refreshing: tokio::sync::Mutex<(Vec<Vec<String>>, CatalogueVersion)>,
}

impl Account {
    /// Forgets what may have changed: after an administrative statement, a reload or a failover.
    pub(super) fn doubt(&self) {
        let mut known = self.known.lock();
        known.logins.clear();
        known.catalogue_checked = None;
        known.doubts += 1;
    }

    pub(super) fn drop_old_logins(&self) {
        let is_wanted = |cell: &Arc<CheckedLogin>| {
            cell.get().map_or(Arc::strong_count(cell) > 1, |(asked, _)| asked.elapsed() < LOGIN_LIFETIME)
        };
        self.known.lock().logins.retain(|_, cell| is_wanted(cell));
    }

    /// Makes sure that MySQL would accept this login, by making it. Logins that arrive together share one.
    pub(crate) async fn check_login(
        &self,
        pool: &Pool,
        settings: &Settings,
        (user, password): (&str, &str),
        request: &LoginRequest,
    ) -> Result<Arc<Profile>, Fault> {
        let cell = {
            let mut known = self.known.lock();
            let cell = known.logins.entry(request.clone()).or_default();
            if cell.get().is_some_and(|(asked, _)| asked.elapsed() >= LOGIN_LIFETIME) {
                *cell = Arc::default();
            }
            Arc::clone(cell)
        };
        let checking = async || {
            let mut credentials = Credentials::new(user, password, request.flags);
            credentials.schema = request.schema.as_deref();
            credentials.collation = u8::try_from(request.collation).unwrap_or(credentials.collation);
            let _turn = pool.side_turn().await;
            let asked = Instant::now();
            let mut channel = pool.connect(settings, &credentials, None).await?;
            if request.collation > u8::MAX.into() {
                let collation = Collation::from(CollationId::from(request.collation));
                channel.enqueue_query(format!("SET NAMES {} COLLATE {}", collation.charset(), collation.collation()));
            }
            let at_login = (channel.read_variables().await?, channel.progress.status);
            let schema = channel.select(&["DATABASE()"]).await?.pop().filter(|name| !name.is_empty()).map(Arc::from);
            channel.enqueue(&[code::RESET]);
            let after_reset = (channel.read_variables().await?, channel.progress.status);
            let grants = channel.ask("SHOW GRANTS").await?.texts()?;
            channel.close().await;
            // A session keeps the global privileges that it logged in with.
            let old_grants = self.known.lock().grants.replace(grants.clone());
            if old_grants.is_some_and(|old| old != grants) {
                pool.retire_connections();
            }
            Ok::<_, Fault>((asked, Arc::new(Profile { schema, at_login, after_reset })))
        };
        Ok(Arc::clone(&cell.get_or_try_init(checking).await?.1))
    }

    pub(crate) fn recall_set(
        &self,
        variables: &Arc<Variables>,
        schema: &Schema,
        sql: &[u8],
    ) -> Option<Arc<SetOutcome>> {
        self.known.lock().sets.get(&(Arc::clone(variables), schema.clone(), sql.to_vec())).cloned()
    }

    pub(crate) fn remember_set(&self, before: Arc<Variables>, schema: &Schema, sql: &[u8], outcome: SetOutcome) {
        let sets = &mut self.known.lock().sets;
        if sets.len() >= MAX_REMEMBERED_SETS {
            sets.clear();
        }
        if sql.len() <= MAX_REMEMBERED_SET_BYTES {
            sets.insert((before, schema.clone(), sql.to_vec()), Arc::new(outcome));
        }
    }

    pub(crate) fn catalogue(&self) -> Arc<Catalogue> {
        Arc::clone(&self.known.lock().catalogue)
    }

    pub(crate) fn catalogue_is_due(&self, now: Instant) -> bool {
        self.known.lock().catalogue_checked.is_none_or(|at| now >= at + CATALOGUE_CHECK_INTERVAL)
    }

    /// Only a new hold refreshes the catalogue, so during a long one it may fall behind.
    pub(crate) fn catalogue_is_stale(&self, now: Instant) -> bool {
        self.known.lock().catalogue_checked.is_none_or(|at| now >= at + 2 * CATALOGUE_CHECK_INTERVAL)
    }

    /// Brings the catalogue up to date, over a connection that has no transaction open.
    pub(crate) async fn refresh_catalogue(
        &self,
        connection: &mut Connection,
        config: &PoolConfig,
    ) -> Result<(), Fault> {
        let age = || self.known.lock().catalogue_checked.map_or(Duration::MAX, |at| at.elapsed());
        let mut refreshing = match self.refreshing.try_lock() {
            Ok(refreshing) => refreshing,
            Err(_) if age() < 2 * CATALOGUE_CHECK_INTERVAL => return Ok(()),
            Err(_) => self.refreshing.lock().await,
        };
        if age() < CATALOGUE_CHECK_INTERVAL {
            return Ok(());
        }
        let doubts = self.known.lock().doubts;
        let was_doubted = age() == Duration::MAX;
        let neutral = connection.variables.with([
            ("autocommit", "ON"),
            ("character_set_results", "utf8mb4"),
            ("max_execution_time", "0"),
            ("max_statement_time", "0.000000"),
            ("sql_select_limit", "18446744073709551615"),
        ]);
        connection.adopt(&neutral, &None);
        let counters = connection.channel.ask(CHANGES_QUERY).await?.texts()?;
        let (last_seen, loaded) = &mut *refreshing;
        let is_current =
            loaded.as_ref().is_some_and(|(at, then)| *then == counters && at.elapsed() < CATALOGUE_LIFETIME);
        if was_doubted || !is_current {
            let catalogue = Arc::new(Catalogue::load(&mut connection.channel, config).await?);
            let old = std::mem::replace(&mut self.known.lock().catalogue, Arc::clone(&catalogue));
            if catalogue.lacks_triggers && !old.lacks_triggers {
                tracing::warn!(
                    "user {:?} may not see the triggers of tables that it writes, so connections are reset after its \
                     writes, which is slow. Grant it TRIGGER, or set `pool.trust_unseen_triggers`",
                    connection.kind.user
                );
            }
            // A counter moves when its statement starts, so a load right after that may come too early.
            *loaded = (*last_seen == counters).then(|| (Instant::now(), counters.clone()));
        }
        *last_seen = counters;
        let mut known = self.known.lock();
        known.catalogue_checked = (known.doubts == doubts).then(Instant::now);
        Ok(())
    }
}
