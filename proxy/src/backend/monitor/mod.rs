//! The monitor account's connections, and the tasks that watch each server over them.

mod gtid;
mod probe;
mod rounds;
mod status;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use holdup_wire::{Capabilities, ServerError};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

pub(super) use self::gtid::Position;
pub(super) use self::probe::keep_probing;
pub(super) use self::rounds::{CATCH_UP_LIMIT, keep_confirming, keep_sampling};
pub(super) use self::status::{Source, Status};
use super::{Backend, Channel, Credentials, Greeted};
use crate::fault::Fault;
use crate::server::Settings;

/// Failed logins can lock the account, so the pause after each doubles.
const FIRST_LOGIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_LOGIN_PAUSE: Duration = Duration::from_secs(30);

/// Why the monitor has no answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MonitorError {
    #[error("there is no [monitor] account")]
    NotConfigured,
    #[error("no server is the primary")]
    NoPrimary,
    #[error("the monitor cannot log in: {0}")]
    LoginFailed(String),
    #[error("the monitor lacks a privilege: {grant}")]
    MissingPrivilege { grant: String },
    #[error("the monitor's query failed: {0}")]
    Failed(#[from] Fault),
}

fn is_missing_privilege(error: &ServerError) -> bool {
    // For a schema, another's thread, a table, a column, a global privilege and a routine.
    [1044, 1095, 1142, 1143, 1227, 1370].contains(&error.code)
}

struct LoginFailure {
    reason: String,
    pause: Duration,
    until: Instant,
}

/// What the users of the monitor account on one server share.
#[derive(Default)]
pub(super) struct MonitorAccess {
    login_failure: Mutex<Option<LoginFailure>>,
    /// The same for applications' accounts, and how many have failed: after each, the next account is tried.
    application_failure: Mutex<Option<LoginFailure>>,
    failed_applications: AtomicUsize,
    /// Apart, so that a long read of stored programs delays no sample of lock waits.
    pub(super) for_catalogue: tokio::sync::Mutex<MonitorConnection>,
    pub(super) for_queries: tokio::sync::Mutex<MonitorConnection>,
    /// Has the next probe start now.
    pub(super) probe_wanted: Notify,
    /// Tells a replica's task of a new position of the primary's.
    pub(super) new_sample: Notify,
}

impl MonitorAccess {
    /// New settings may have the right password.
    pub(super) fn reload(&self) {
        *self.login_failure.lock() = None;
        *self.application_failure.lock() = None;
        self.probe_wanted.notify_one();
    }

    /// `None` in session mode, where the proxy has no passwords.
    fn application_login<'a>(&self, settings: &'a Settings) -> Option<(&'a str, &'a str)> {
        let turn = self.failed_applications.load(Ordering::Relaxed).checked_rem(settings.passwords.len())?;
        settings.passwords.iter().nth(turn).map(|(user, password)| (&**user, &**password))
    }

    pub(super) fn close_idle(&self) {
        [&self.for_catalogue, &self.for_queries]
            .iter()
            .flat_map(|one| one.try_lock())
            .for_each(|mut idle| idle.close());
    }
}

/// A connection that is opened when it is needed.
#[derive(Default)]
pub(super) struct MonitorConnection {
    open: Option<Open>,
    /// It logs in with an application's account, and not the monitor's.
    is_of_application: bool,
}

struct Open {
    channel: Channel,
    backend: super::BackendId,
    settings: Weak<Settings>,
    /// `CURRENT_USER()`, quoted for a `GRANT`.
    account: String,
}

/// One question for a server. It may be asked twice.
pub(super) trait Question {
    type Answer;

    fn ask(&self, channel: &mut Channel) -> impl Future<Output = Result<Self::Answer, Fault>> + Send;
}

/// SQL, whose rows come back as text.
impl Question for str {
    type Answer = Vec<Vec<String>>;

    async fn ask(&self, channel: &mut Channel) -> Result<Self::Answer, Fault> {
        Ok(channel.ask(self).await?.texts()?)
    }
}

impl MonitorConnection {
    fn of_application() -> Self {
        Self { open: None, is_of_application: true }
    }

    pub(super) fn close(&mut self) {
        self.open = None;
    }

    /// A cancelled call closes the connection.
    pub(super) async fn ask<Q: Question + Sync + ?Sized>(
        &mut self,
        backend: &Arc<Backend>,
        settings: &Arc<Settings>,
        question: &Q,
    ) -> Result<Q::Answer, MonitorError> {
        let is_usable = |open: &Open| open.backend == backend.id && open.settings.as_ptr() == Arc::as_ptr(settings);
        let mut kept = self.open.take().filter(is_usable);
        loop {
            let was_kept = kept.is_some();
            let mut open = match kept.take() {
                Some(open) => open,
                None => Open::new(backend, settings, self.is_of_application).await?,
            };
            let limit = settings.config.pool.stall_timeout;
            let answer = timeout(limit, question.ask(&mut open.channel)).await.unwrap_or(Err(Fault::Stalled(limit)));
            match answer {
                // The server may have closed it as idle.
                Err(Fault::BackendLost(_)) if was_kept => {}
                Ok(_) | Err(Fault::Server(_)) => {
                    self.open = Some(open);
                    return Ok(answer?);
                }
                Err(fault) => return Err(fault.into()),
            }
        }
    }

    /// Turns a refusal for want of `privilege` into its remedy.
    pub(super) fn explain(&self, error: MonitorError, privilege: &str) -> MonitorError {
        match error {
            MonitorError::Failed(Fault::Server(error)) if is_missing_privilege(&error) => {
                MonitorError::MissingPrivilege { grant: self.grant(privilege) }
            }
            error => error,
        }
    }

    pub(super) fn grant(&self, privilege: &str) -> String {
        format!("GRANT {privilege} TO {}", self.open.as_ref().map_or("the monitor", |open| &open.account))
    }
}

impl Open {
    async fn new(
        backend: &Arc<Backend>,
        settings: &Arc<Settings>,
        is_of_application: bool,
    ) -> Result<Self, MonitorError> {
        let access = &backend.monitor;
        let (login, failure) = match is_of_application {
            true => (access.application_login(settings), &access.application_failure),
            false => (settings.monitor_login(), &access.login_failure),
        };
        let (user, password) = login.ok_or(MonitorError::NotConfigured)?;
        if let Some(failure) = failure.lock().as_ref().filter(|failure| Instant::now() < failure.until) {
            return Err(MonitorError::LoginFailed(failure.reason.clone()));
        }
        let logging_in = async {
            let greeted = Greeted::connect(backend, settings).await?;
            let mut flags = Capabilities::empty();
            flags.set(
                Capabilities::CLIENT_SSL,
                settings.backend_uses_tls(false) || greeted.needs_tls_for_passwords(settings),
            );
            let mut channel = Credentials::new(user, password, flags).log_in(greeted, settings).await?;
            channel.enqueue_neutral_settings();
            let limit = settings.config.login_timeout;
            let account = timeout(limit, channel.select(&["CURRENT_USER()"])).await;
            Ok((account.unwrap_or(Err(Fault::LoginTimeout(limit)))?.concat(), channel))
        };
        match logging_in.await {
            Ok((account, channel)) => {
                *failure.lock() = None;
                let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
                let account = format!("'{}'@'{}'", user.replace('\'', "''"), host.replace('\'', "''"));
                Ok(Self { channel, backend: backend.id, settings: Arc::downgrade(settings), account })
            }
            Err(fault @ (Fault::Unreachable { .. } | Fault::BackendLost(_) | Fault::LoginTimeout(_))) => {
                Err(fault.into())
            }
            Err(fault) => {
                access.failed_applications.fetch_add(is_of_application.into(), Ordering::Relaxed);
                let (mut failure, reason) = (failure.lock(), fault.to_string());
                let pause = failure.as_ref().map_or(FIRST_LOGIN_PAUSE, |last| MAX_LOGIN_PAUSE.min(2 * last.pause));
                *failure = Some(LoginFailure { reason: reason.clone(), pause, until: Instant::now() + pause });
                Err(MonitorError::LoginFailed(reason))
            }
        }
    }
}
