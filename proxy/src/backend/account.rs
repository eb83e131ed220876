//! What the proxy has lately learnt from MySQL about one account.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use holdup_wire::{Capabilities, Completion, Status, code};
use mysql_common::collations::{Collation, CollationId};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::catalogue::CatalogueCache;
use super::defaults::{Defaults, DefaultsRegistry};
use super::{Backend, Cluster, Credentials, Schema, Scope, Variables};
use crate::fault::Fault;
use crate::server::Settings;

/// For how long a login that MySQL accepted vouches for identical ones.
const LOGIN_LIFETIME: Duration = Duration::from_secs(2);

/// Clients may reset all the time, and failed logins can lock an account.
const PAUSE_AFTER_FAILED_REFRESH: Duration = Duration::from_secs(60);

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
    pub(super) defaults: Arc<Defaults>,
    /// When MySQL was asked.
    pub(super) asked: Instant,
    request: LoginRequest,
}

/// What a constant `SET` did. Drivers send the same few on every connection, and need no backend for them again.
pub(crate) struct SetOutcome {
    pub(crate) variables: Arc<Variables>,
    pub(crate) completion: Completion,
    pub(crate) report: Vec<u8>,
}

/// It is empty while the first of several identical logins is being checked.
type CheckedLogin = OnceCell<Arc<Profile>>;

type SetKey = (Arc<Variables>, Schema, Vec<u8>);

#[derive(Default)]
struct Known {
    logins: HashMap<LoginRequest, Arc<CheckedLogin>>,
    refresh_failed: Option<Instant>,
    grants: Option<Vec<Vec<String>>>,
    sets: HashMap<SetKey, Arc<SetOutcome>>,
}

#[derive(Default)]
pub(crate) struct Account {
    known: Mutex<Known>,
    pub(super) defaults: DefaultsRegistry,
    pub(crate) catalogue: Arc<CatalogueCache>,
}

/// Each user's. They hold for every server, as accounts and stored programs replicate.
#[derive(Default)]
pub(crate) struct Accounts {
    by_user: Mutex<HashMap<Arc<str>, Arc<Account>>>,
    /// Held while a catalogue is read in the background.
    pub(super) reloading: tokio::sync::Mutex<()>,
}

impl Accounts {
    pub(crate) fn get(&self, user: &Arc<str>) -> Arc<Account> {
        Arc::clone(self.by_user.lock().entry(Arc::clone(user)).or_default())
    }

    /// Forgets what may have changed: after an administrative statement, a reload or a failover.
    pub(crate) fn invalidate_logins(&self) {
        self.by_user.lock().values().for_each(|account| account.invalidate_logins());
    }

    pub(super) fn drop_old_logins(&self) {
        let is_wanted = |cell: &Arc<CheckedLogin>| {
            cell.get().map_or(Arc::strong_count(cell) > 1, |profile| profile.asked.elapsed() < LOGIN_LIFETIME)
        };
        self.by_user.lock().values().for_each(|account| account.known.lock().logins.retain(|_, cell| is_wanted(cell)));
    }

    /// For when the primary, the monitor or the trusted programs have changed.
    pub(super) fn invalidate_catalogues(&self) {
        self.by_user.lock().values().for_each(|account| account.catalogue.invalidate(Scope::everything()));
    }
}

impl Cluster {
    /// Returns once every account's new holds would be judged by the programs in `scope` as they are now.
    pub(crate) async fn catch_up_catalogues(self: &Arc<Self>, scope: &Scope) {
        if *scope != Scope::default() {
            let catalogues: Vec<_> =
                self.accounts.by_user.lock().values().map(|one| Arc::clone(&one.catalogue)).collect();
            join_all(catalogues.into_iter().map(|catalogue| catalogue.catch_up(scope.clone(), self))).await;
        }
    }
}

impl Account {
    pub(super) fn invalidate_logins(&self) {
        self.known.lock().logins.clear();
    }

    /// Makes sure that MySQL would accept this login, by making it. Logins that arrive together share one.
    pub(crate) async fn check_login(
        &self,
        cluster: &Cluster,
        settings: &Settings,
        (user, password): (&str, &str),
        request: &LoginRequest,
    ) -> Result<Arc<Profile>, Fault> {
        let cell = {
            let mut known = self.known.lock();
            let cell = known.logins.entry(request.clone()).or_default();
            if cell.get().is_some_and(|profile| profile.asked.elapsed() >= LOGIN_LIFETIME) {
                *cell = Arc::default();
            }
            Arc::clone(cell)
        };
        let checking = async || {
            let mut credentials = Credentials::new(user, password, request.flags);
            credentials.schema = request.schema.as_deref();
            credentials.collation = u8::try_from(request.collation).unwrap_or(credentials.collation);
            let mut backend = cluster.any_server(settings).await?;
            let since = Instant::now();
            loop {
                match self.log_in(&backend, cluster, settings, &credentials, request).await {
                    Err(fault)
                        if !backend.is_replaced()
                            && cluster.is_worth_retrying(&backend, &fault, since, settings).await =>
                    {
                        backend = cluster.any_server(settings).await?;
                    }
                    checked => return checked,
                }
            }
        };
        Ok(Arc::clone(cell.get_or_try_init(checking).await?))
    }

    async fn log_in(
        &self,
        backend: &Arc<Backend>,
        cluster: &Cluster,
        settings: &Settings,
        credentials: &Credentials<'_>,
        request: &LoginRequest,
    ) -> Result<Arc<Profile>, Fault> {
        let _permit = backend.side_permit().await;
        let asked = Instant::now();
        let mut channel = backend.connect(settings, credentials, None).await?;
        if request.collation > u8::MAX.into() {
            let collation = Collation::from(CollationId::from(request.collation));
            channel.enqueue_query(format!("SET NAMES {} COLLATE {}", collation.charset(), collation.collation()));
        }
        let (variables, shown) = channel.read_variables().await?;
        let at_login = (variables, channel.progress.status);
        let defaults = self.defaults.identify(&mut channel, &shown).await?;
        let schema = channel.select(&["DATABASE()"]).await?.pop().filter(|name| !name.is_empty()).map(Arc::from);
        channel.enqueue(&[code::RESET]);
        let after_reset = (channel.read_variables().await?.0, channel.progress.status);
        let grants = channel.ask("SHOW GRANTS").await?.texts()?;
        channel.close().await;
        // A session keeps the global privileges that it logged in with.
        let old_grants = self.known.lock().grants.replace(grants.clone());
        if old_grants.is_some_and(|old| old != grants) {
            cluster.members().iter().for_each(|member| member.pool.retire_connections());
        }
        Ok(Arc::new(Profile { schema, at_login, after_reset, defaults, asked, request: request.clone() }))
    }

    /// What the login that got `old` would get now, if it would still succeed.
    pub(crate) async fn refresh(
        &self,
        old: &Profile,
        user: &str,
        cluster: &Cluster,
        settings: &Settings,
    ) -> Option<Arc<Profile>> {
        let is_paused = self.known.lock().refresh_failed.is_some_and(|at| at.elapsed() < PAUSE_AFTER_FAILED_REFRESH);
        let password = settings.passwords.get(user).filter(|_| !is_paused)?;
        let checking = self.check_login(cluster, settings, (user, password), &old.request);
        let profile = timeout(settings.config.login_timeout, checking).await.ok().and_then(Result::ok);
        if profile.is_none() {
            self.known.lock().refresh_failed = Some(Instant::now());
        }
        profile
    }

    pub(crate) fn recall_set(
        &self,
        variables: &Arc<Variables>,
        schema: &Schema,
        sql: &[u8],
    ) -> Option<Arc<SetOutcome>> {
        self.known.lock().sets.get(&(Arc::clone(variables), schema.clone(), sql.to_vec())).cloned()
    }

    #[expect(clippy::mutable_key_type, reason = "the cached SQL in `Variables` is neither hashed nor compared")]
    pub(crate) fn remember_set(&self, before: Arc<Variables>, schema: &Schema, sql: &[u8], outcome: SetOutcome) {
        let sets = &mut self.known.lock().sets;
        if sets.len() >= MAX_REMEMBERED_SETS {
            sets.clear();
        }
        if sql.len() <= MAX_REMEMBERED_SET_BYTES {
            sets.insert((before, schema.clone(), sql.to_vec()), Arc::new(outcome));
        }
    }
}
