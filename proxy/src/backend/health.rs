//! Whether the backend can serve a new client, found out without troubling it.
//!
//! MySQL takes every connection that does not log in for a failed login. So the proxy goes by its clients' connections,
//! and opens one of its own only while it knows nothing yet, or the last one failed.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::Greeting;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::backend::{Backend, Greeted};
use crate::fault::Fault;
use crate::server::Settings;

/// How long one look at the backend answers for readiness checks.
const ANSWER_LIFETIME: Duration = Duration::from_secs(1);

/// Each try costs a failed login, so the pause doubles from this.
const FIRST_PAUSE_AFTER_TLS_FAILURE: Duration = Duration::from_secs(10);

/// Why a proxy could not serve a new client now.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NotReady(pub(crate) String);

#[derive(Clone, Default)]
enum Tls {
    #[default]
    Untried,
    Works,
    Fails {
        reason: NotReady,
        since: Instant,
        retry_at: Instant,
    },
}

#[derive(Default)]
pub(crate) struct Health {
    /// From the last connection, unless that failed.
    greeting: Mutex<Option<(Greeting, SocketAddr)>>,
    tls: Mutex<Tls>,
    answer: Mutex<Option<(Instant, Result<(), NotReady>)>>,
    checking: tokio::sync::Mutex<()>,
}

impl Health {
    pub(crate) fn note_connection(&self, greeted: Option<&Greeted>) {
        *self.greeting.lock() = greeted.map(|greeted| (greeted.greeting.clone(), greeted.peer));
    }

    pub(crate) fn note_tls(&self, failure: Option<&Fault>) {
        let (mut tls, now) = (self.tls.lock(), Instant::now());
        let since = if let Tls::Fails { since, .. } = *tls { since } else { now };
        let retry_at = now + FIRST_PAUSE_AFTER_TLS_FAILURE.max(now - since);
        *tls = failure.map_or(Tls::Works, |fault| Tls::Fails { reason: NotReady(fault.to_string()), since, retry_at });
    }

    pub(crate) fn last_greeting(&self) -> Option<Greeting> {
        self.greeting.lock().as_ref().map(|(greeting, _)| greeting.clone())
    }

    /// New settings may trust other certificates.
    pub(super) fn reset(&self) {
        (*self.tls.lock(), *self.answer.lock()) = (Tls::Untried, None);
    }
}

impl Backend {
    pub(crate) async fn check_health(self: &Arc<Self>, settings: &Settings) -> Result<(), NotReady> {
        let _checking = self.health.checking.lock().await;
        let last = self.health.answer.lock().clone();
        if let Some((_, answer)) = last.filter(|(at, _)| at.elapsed() < ANSWER_LIFETIME) {
            return answer;
        }
        let answer = self.probe_health(settings).await;
        *self.health.answer.lock() = Some((Instant::now(), answer.clone()));
        answer
    }

    async fn probe_health(self: &Arc<Self>, settings: &Settings) -> Result<(), NotReady> {
        let server = self.health.greeting.lock().as_ref().map(|(_, server)| *server);
        let tls = self.health.tls.lock().clone();
        if let Some(server) = server
            && timeout(settings.config.connect_timeout, is_listening(server)).await.is_ok_and(|answer| answer.is_ok())
        {
            match tls {
                Tls::Works => return Ok(()),
                Tls::Fails { reason, retry_at, .. } if Instant::now() < retry_at => return Err(reason),
                _ => {}
            }
        }
        let probing = async { Greeted::connect(self, settings).await?.try_tls(settings).await };
        probing.await.map_err(|fault| NotReady(fault.to_string()))
    }
}

/// Resets the connection before the last step of TCP's handshake, so that only the server's kernel sees it.
///
/// Only Linux lets that step be held back. Elsewhere the last connection has to speak for the server.
async fn is_listening(server: SocketAddr) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use tokio::net::TcpSocket;
        let socket = if server.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        let options = socket2::SockRef::from(&socket);
        options.set_tcp_quickack(false)?;
        options.set_linger(Some(Duration::ZERO))?;
        socket.connect(server).await?;
    }
    Ok(())
}
