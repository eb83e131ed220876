//! Opens connections to MySQL, up to the point where someone must log in.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::select_ok;
use holdup_wire::{AuthReply, Capabilities, Greeting, Login, LoginHead, MariadbCapabilities, ServerError, code};
use humantime::format_duration;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{Duration, sleep, timeout};

use super::Backend;
use crate::auth::greeting::MAX_LOGIN_PACKET_BYTES;
use crate::fault::Fault;
use crate::net::{Link, LinkError, tune};
use crate::server::Settings;
use crate::{BackendTls, Mode};

/// The head start of each of a name's addresses over the next, so that a dead one does not use up the time limit.
const ADDRESS_HEAD_START: Duration = Duration::from_millis(250);

/// A connection on which the backend has spoken and waits for a login.
pub(crate) struct Greeted {
    link: Link,
    pub(crate) greeting: Greeting,
    pub(crate) peer: SocketAddr,
    pub(crate) backend: Arc<Backend>,
}

impl Greeted {
    pub(crate) async fn connect(backend: &Arc<Backend>, settings: &Settings) -> Result<Self, Fault> {
        let addresses =
            async { Ok(lookup_host((&*backend.address.host.to_str(), backend.address.port)).await?.collect()) };
        Self::open(backend, addresses, settings.config.connect_timeout).await
    }

    /// Connects to one server, whatever the backend's name stands for now.
    pub(crate) async fn connect_at(
        backend: &Arc<Backend>,
        settings: &Settings,
        server: SocketAddr,
    ) -> Result<Self, Fault> {
        Self::open(backend, async { Ok(vec![server]) }, settings.config.connect_timeout).await
    }

    /// `None` if a new connection to `server` is neither greeted nor refused within `limit`.
    pub(crate) async fn answer_of(
        backend: &Arc<Backend>,
        server: SocketAddr,
        limit: Duration,
    ) -> Option<Result<Self, Fault>> {
        let answer = timeout(limit, Self::open(backend, async { Ok(vec![server]) }, 2 * limit)).await;
        answer.inspect_err(|_| backend.health.note_connection(None)).ok()
    }

    async fn open(
        backend: &Arc<Backend>,
        addresses: impl Future<Output = io::Result<Vec<SocketAddr>>>,
        limit: Duration,
    ) -> Result<Self, Fault> {
        let unreachable = |cause: String| Fault::Unreachable { backend: backend.address.clone(), cause };
        let opening = async {
            let socket = first_to_accept(addresses.await?).await?;
            tune(&socket)?;
            let peer = socket.peer_addr()?;
            let mut link = Link::new(socket);
            let packet = link.read_before_tls(MAX_LOGIN_PACKET_BYTES).await?;
            Ok(match ServerError::parse(&packet) {
                Some(refusal) => Err(refusal),
                None => Ok(Self { link, greeting: Greeting::parse(&packet)?, peer, backend: Arc::clone(backend) }),
            })
        };
        let opened = match timeout(limit, opening).await {
            Ok(Ok(answer)) => answer.map_err(Fault::from),
            Ok(Err(LinkError::Closed)) => Err(unreachable("it closed the connection without a greeting".into())),
            Ok(Err(LinkError::TooLarge(_))) => Err(unreachable("what answers there is not MySQL".into())),
            Ok(Err(error)) => Err(unreachable(error.to_string())),
            Err(_) => Err(unreachable(format!("no greeting within {} (`connect_timeout`)", format_duration(limit)))),
        };
        backend.health.note_connection(opened.as_ref().ok());
        opened
    }

    fn is_loopback(&self) -> bool {
        self.backend.address.is_loopback() && self.peer.ip().to_canonical().is_loopback()
    }

    /// Whether the proxy's own passwords need TLS here, whatever the client uses.
    ///
    /// Without it a password goes out under whichever RSA key the other end sends.
    pub(crate) fn needs_tls_for_passwords(&self, settings: &Settings) -> bool {
        settings.config.backend_tls == BackendTls::Auto && !self.is_loopback()
    }

    /// Switches to TLS if `head` asks for it, and returns the link on which to send the login.
    pub(crate) async fn secure(self, settings: &Settings, head: &LoginHead) -> Result<Link, Fault> {
        if !head.capabilities.contains(Capabilities::CLIENT_SSL) {
            return Ok(self.link);
        }
        let backend = Arc::clone(&self.backend);
        let secured = self.start_tls(settings, head).await;
        match &secured {
            Err(Fault::BackendLost(_)) => backend.health.note_connection(None),
            secured => backend.health.note_tls(secured.as_ref().err()),
        }
        secured
    }

    async fn start_tls(mut self, settings: &Settings, head: &LoginHead) -> Result<Link, Fault> {
        if !self.greeting.capabilities.contains(Capabilities::CLIENT_SSL) {
            self.decline(settings);
            return Err(Fault::BackendHasNoTls);
        }
        let backend = &self.backend.address.clone();
        let trust = if self.is_loopback() { &settings.loopback_trust } else { &settings.remote_trust };
        let failed = |cause| Fault::BackendTls { backend: backend.clone(), cause };
        self.link.write_message(&head.to_payload(&[])).await.map_err(Fault::backend)?;
        let link = match self.link.connect_tls(trust.client.clone(), backend.host.clone()).await {
            Ok(link) => link,
            Err(cause) if cause.kind() == io::ErrorKind::InvalidData => return Err(failed(cause)),
            Err(cause) => return Err(Fault::backend(cause)),
        };
        if let Err(cause) = trust.verify(link.peer_certificates(), &backend.host) {
            fail_login(link, *head, self.greeting.plugin, settings);
            return Err(failed(io::Error::other(cause)));
        }
        Ok(link)
    }

    /// Goes as far as a client with TLS would without logging in, if there can be such clients.
    pub(crate) async fn try_tls(self, settings: &Settings) -> Result<(), Fault> {
        let uses_tls = self.greeting.capabilities.contains(Capabilities::CLIENT_SSL)
            || settings.backend_uses_tls(false)
            || (settings.config.pool.mode == Mode::Transaction && self.needs_tls_for_passwords(settings));
        let backend = Arc::clone(&self.backend);
        let (mut head, plugin, limit) =
            (self.own_head(), self.greeting.plugin.clone(), settings.config.connect_timeout);
        head.capabilities.set(Capabilities::CLIENT_SSL, uses_tls);
        let Ok(secured) = timeout(limit, self.secure(settings, &head)).await else {
            backend.health.note_connection(None);
            return Err(Fault::backend(io::Error::from(io::ErrorKind::TimedOut)));
        };
        fail_login(secured?, head, plugin, settings);
        backend.health.note_tls(None);
        Ok(())
    }

    fn own_head(&self) -> LoginHead {
        Login::default().fit(LoginHead {
            capabilities: Capabilities::CLIENT_LONG_PASSWORD,
            mariadb: MariadbCapabilities::empty(),
            max_packet_bytes: 1 << 16,
            collation: self.greeting.collation,
        })
    }

    /// Ends a connection that nobody will log in on.
    pub(crate) fn decline(self, settings: &Settings) {
        let head = self.own_head();
        fail_login(self.link, head, self.greeting.plugin, settings);
    }
}

/// Ends a connection with a failed login, in the background. MySQL would count a bare hang-up against the proxy's host,
/// and block all its clients after `max_connect_errors` of them.
fn fail_login(mut link: Link, head: LoginHead, plugin: Vec<u8>, settings: &Settings) {
    const MAX_ROUNDS: usize = 4;
    // After a request for TLS the server expects the fields that its flags announced, if only as empty ones.
    let schema = head.capabilities.contains(Capabilities::CLIENT_CONNECT_WITH_DB).then(Vec::new);
    let mut login = Login { user: b"holdup_no_login".to_vec(), plugin, schema, proof: Vec::new() }.to_payload(head);
    login.extend(head.capabilities.contains(Capabilities::CLIENT_CONNECT_ATTRS).then_some(0));
    tokio::spawn(timeout(settings.config.connect_timeout, async move {
        link.write_message(&login).await?;
        for _ in 0..MAX_ROUNDS {
            match AuthReply::parse(&link.read_message(MAX_LOGIN_PACKET_BYTES).await?)? {
                AuthReply::Refused(_) => break,
                AuthReply::Accepted(_) => return Ok(link.write_command(&[code::QUIT]).await?),
                AuthReply::Switch { .. } | AuthReply::Data(_) => link.write_message(&[]).await?,
            }
        }
        Ok::<(), LinkError>(())
    }));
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
