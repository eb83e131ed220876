//! Short-lived connections beside a server's pool, which check logins, kill statements and detect a stall.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::Greeting;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{Backend, Channel, Credentials, Greeted, Kind};
use crate::fault::Fault;
use crate::server::Settings;

const MAX_SIDE_CONNECTIONS: usize = 4;

pub(super) struct SideConnections {
    permits: Semaphore,
    /// The last login that worked, with which a probe can end without a failed one.
    good_login: Mutex<Option<Kind>>,
    /// When each address was last probed, and whether it had stalled.
    probes: tokio::sync::Mutex<HashMap<SocketAddr, (Instant, bool)>>,
}

impl Default for SideConnections {
    fn default() -> Self {
        Self { permits: Semaphore::new(MAX_SIDE_CONNECTIONS), good_login: Mutex::default(), probes: Default::default() }
    }
}

impl Backend {
    pub(crate) async fn side_permit(&self) -> Option<SemaphorePermit<'_>> {
        self.side.permits.acquire().await.ok()
    }

    /// Logs in, at `peer` if that is given, and otherwise wherever the server's name leads now.
    pub(crate) async fn connect(
        self: &Arc<Self>,
        settings: &Settings,
        who: &Credentials<'_>,
        peer: Option<SocketAddr>,
    ) -> Result<Channel, Fault> {
        let greeted = match peer {
            Some(peer) => Greeted::connect_at(self, settings, peer).await?,
            None => Greeted::connect(self, settings).await?,
        };
        let channel = who.log_in(greeted, settings).await?;
        *self.side.good_login.lock() = Some(Kind { user: who.user.into(), flags: who.flags });
        Ok(channel)
    }

    /// The server's latest greeting, or a new one.
    pub(super) async fn greeting(self: &Arc<Self>, settings: &Settings) -> Result<Greeting, Fault> {
        let _permit = self.side_permit().await;
        if let Some(greeting) = self.health.last_greeting() {
            return Ok(greeting);
        }
        let greeted = Greeted::connect(self, settings).await?;
        let greeting = greeted.greeting.clone();
        greeted.decline(settings);
        Ok(greeting)
    }

    /// Tells a server that has stopped from one that is working on a long statement: only that one still greets.
    pub(crate) async fn is_stalled(
        self: &Arc<Self>,
        peer: SocketAddr,
        limit: Duration,
        settings: &Arc<Settings>,
    ) -> bool {
        let asked = Instant::now();
        let mut probes = self.side.probes.lock().await;
        probes.retain(|_, (at, is_stalled)| *at + if *is_stalled { Duration::ZERO } else { limit } >= asked);
        if let Some((_, is_stalled)) = probes.get(&peer) {
            return *is_stalled;
        }
        let answer = Greeted::answer_of(self, peer, limit).await;
        let is_stalled = answer.is_none();
        if let Some(Ok(greeted)) = answer {
            let (backend, settings) = (Arc::clone(self), Arc::clone(settings));
            tokio::spawn(async move { backend.dismiss(greeted, &settings).await });
        }
        probes.insert(peer, (Instant::now(), is_stalled));
        if is_stalled {
            self.pool.retire_connections();
        }
        is_stalled
    }

    /// Ends a connection that was opened only for its greeting. MySQL holds failed logins against the proxy's host.
    async fn dismiss(&self, greeted: Greeted, settings: &Settings) {
        let login = self.side.good_login.lock().clone();
        let Some((password, login)) = login.and_then(|login| Some((settings.passwords.get(&login.user)?, login)))
        else {
            return greeted.decline(settings);
        };
        let credentials = Credentials::new(&login.user, password, login.flags);
        if let Err(Fault::Server(_)) = credentials.log_in(greeted, settings).await {
            *self.side.good_login.lock() = None;
        }
    }
}
