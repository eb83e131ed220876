//! What the proxy has lately learnt from MySQL about one account.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::{Capabilities, Completion, Status, code};
use mysql_common::collations::{Collation, CollationId};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::catalogue::CatalogueCache;
use super::{Credentials, Pool, Schema, Variables};
use crate::fault::Fault;
use crate::settings::Settings;

/// How long MySQL's yes to a login stands for others like it.
const LOGIN_LIFETIME: Duration = Duration::from_secs(2);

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
}

#[derive(Default)]
pub(crate) struct Account {
    known: Mutex<Known>,
    pub(crate) catalogue: Arc<CatalogueCache>,
}

impl Account {
    /// Forgets what may have changed: after an administrative statement, a reload or a failover.
    pub(super) fn doubt(&self) {
        self.known.lock().logins.clear();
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
}
