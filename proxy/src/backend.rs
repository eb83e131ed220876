//! Opens connections to MySQL, up to the point where someone must log in.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::select_ok;
use holdup_wire::{AuthReply, Capabilities, Greeting, Login, LoginHead, MariadbCapabilities, ServerError, code};
use humantime::format_duration;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Duration, sleep, timeout};

use crate::fault::Fault;
use crate::greeter::MAX_LOGIN_PACKET_BYTES;
use crate::net::{Link, LinkError, tune};
use crate::settings::Settings;

/// The head start of each of a name's addresses over the next, so that a dead one does not use up the time limit.
const ADDRESS_HEAD_START: Duration = Duration::from_millis(250);

/// A connection on which the backend has spoken and waits for a login.
pub(crate) struct Greeted {
    link: Link,
    pub(crate) greeting: Greeting,
    pub(crate) peer: SocketAddr,
}

impl Greeted {
    pub(crate) async fn connect(settings: &Settings) -> Result<Self, Fault> {
        let backend = &settings.config.backend;
        let addresses = async { Ok(lookup_host((&*backend.host.to_str(), backend.port)).await?.collect()) };
        Self::open(settings, addresses, settings.config.connect_timeout).await
    }

    /// Connects to one server, whatever the backend's name stands for now.
    pub(crate) async fn connect_at(settings: &Settings, server: SocketAddr) -> Result<Self, Fault> {
        Self::open(settings, async { Ok(vec![server]) }, settings.config.connect_timeout).await
    }

    /// Whether a new connection to `server` is neither greeted nor refused within `limit`.
    pub(crate) async fn stays_silent(settings: &Arc<Settings>, server: SocketAddr, limit: Duration) -> bool {
        let answer = timeout(limit, Self::open(settings, async { Ok(vec![server]) }, 2 * limit)).await;
        answer.map(|answer| answer.map(|greeted| greeted.decline_later(settings))).is_err()
    }

    async fn open(
        settings: &Settings,
        addresses: impl Future<Output = io::Result<Vec<SocketAddr>>>,
        limit: Duration,
    ) -> Result<Self, Fault> {
        let unreachable = |cause: String| Fault::Unreachable { backend: settings.config.backend.clone(), cause };
        let opening = async {
            let socket = first_to_accept(addresses.await?).await?;
            tune(&socket)?;
            let peer = socket.peer_addr()?;
            let mut link = Link::new(socket);
            let packet = link.read_before_tls(MAX_LOGIN_PACKET_BYTES).await?;
            Ok(match ServerError::parse(&packet) {
                Some(refusal) => Err(refusal),
                None => Ok(Self { link, greeting: Greeting::parse(&packet)?, peer }),
            })
        };
        match timeout(limit, opening).await {
            Ok(Ok(answer)) => Ok(answer?),
            Ok(Err(LinkError::Closed)) => Err(unreachable("it closed the connection without a greeting".into())),
            Ok(Err(LinkError::TooLarge(_))) => Err(unreachable("what answers there is not MySQL".into())),
            Ok(Err(error)) => Err(unreachable(error.to_string())),
            Err(_) => Err(unreachable(format!("no greeting within {} (`connect_timeout`)", format_duration(limit)))),
        }
    }

    /// Switches to TLS if `head` asks for it, and returns the link on which to send the login.
    pub(crate) async fn secure(mut self, settings: &Settings, head: &LoginHead) -> Result<Link, Fault> {
        if !head.capabilities.contains(Capabilities::CLIENT_SSL) {
            return Ok(self.link);
        }
        if !self.greeting.capabilities.contains(Capabilities::CLIENT_SSL) {
            self.decline(settings).await;
            return Err(Fault::BackendHasNoTls);
        }
        let backend = &settings.config.backend;
        let named_as_loopback =
            matches!(backend.host, ServerName::IpAddress(_)) || backend.host.to_str() == "localhost";
        let config = settings.backend_tls.get(named_as_loopback && self.peer.ip().to_canonical().is_loopback());
        self.link.write_message(&head.to_payload(&[])).await.map_err(Fault::backend)?;
        self.link
            .connect_tls(config, backend.host.clone())
            .await
            .map_err(|cause| Fault::BackendTls { backend: backend.clone(), cause })
    }

    pub(crate) fn decline_later(self, settings: &Arc<Settings>) {
        let settings = Arc::clone(settings);
        tokio::spawn(async move { self.decline(&settings).await });
    }

    /// Ends the connection with a failed login. MySQL would count a bare hang-up against the proxy's host, and block
    /// all its clients after `max_connect_errors` of them, which a load balancer's health checks soon reach.
    pub(crate) async fn decline(mut self, settings: &Settings) {
        const MAX_ROUNDS: usize = 4;
        let head = LoginHead {
            capabilities: Capabilities::CLIENT_LONG_PASSWORD,
            mariadb: MariadbCapabilities::empty(),
            max_packet_bytes: 1 << 16,
            collation: self.greeting.collation,
        };
        let login = Login { user: b"holdup_no_login".to_vec(), plugin: self.greeting.plugin, ..Login::default() };
        let declining = async {
            self.link.write_message(&login.to_payload(head)).await?;
            for _ in 0..MAX_ROUNDS {
                match AuthReply::parse(&self.link.read_message(MAX_LOGIN_PACKET_BYTES).await?)? {
                    AuthReply::Refused(_) => break,
                    AuthReply::Accepted(_) => return Ok(self.link.write_command(&[code::QUIT]).await?),
                    AuthReply::Switch { .. } | AuthReply::Data(_) => self.link.write_message(&[]).await?,
                }
            }
            Ok::<(), LinkError>(())
        };
        let _ = timeout(settings.config.connect_timeout, declining).await;
    }
}

async fn first_to_accept(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut attempts = Vec::new();
    let mut last_error = io::Error::other("the name has no address");
    for address in addresses {
        let mut attempt = Box::pin(TcpStream::connect(address));
        tokio::select! {
            result = &mut attempt => match result {
                Ok(socket) => return Ok(socket),
                Err(error) => last_error = error,
            },
            () = sleep(ADDRESS_HEAD_START) => attempts.push(attempt),
        }
    }
    if attempts.is_empty() { Err(last_error) } else { Ok(select_ok(attempts).await?.0) }
}
