//! Relays a login. MySQL decides who gets in, with any plugin, and the proxy knows no passwords.

use std::future::pending;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use holdup_wire::sql::{Dialect, Summary};
use holdup_wire::{AuthReply, Capabilities, Finished, Greeting, Login, MariadbCapabilities, Observer, Status};
use tokio::time::timeout;

use super::checkers::Welcome;
use crate::auth::greeting::{MAX_LOGIN_PACKET_BYTES, farewell, greet, new_nonce, turn_away};
use crate::auth::passwords::{CACHING_SHA2, NEEDS_PASSWORD, PasswordKey, SHA256, key_request};
use crate::backend::{Backend, Greeted};
use crate::fault::Fault;
use crate::net::{Link, LinkError};
use crate::server::Client;

/// These change the framing or add packets that the relay does not follow, so clients are not offered them.
const UNFOLLOWED: Capabilities = Capabilities::CLIENT_COMPRESS
    .union(Capabilities::CLIENT_ZSTD_COMPRESSION_ALGORITHM)
    .union(Capabilities::CLIENT_PROGRESS_OBSOLETE);

const FOLLOWED_OF_MARIADB: MariadbCapabilities = MariadbCapabilities::MARIADB_CLIENT_STMT_BULK_OPERATIONS
    .union(MariadbCapabilities::MARIADB_CLIENT_EXTENDED_METADATA)
    .union(MariadbCapabilities::MARIADB_CLIENT_BULK_UNIT_RESULTS);

/// A client and its backend connection.
pub(super) struct ConnPair {
    pub(super) client: Link,
    pub(super) backend: Link,
    pub(super) capabilities: Capabilities,
    pub(super) dialect: Dialect,
    pub(super) status: Status,
    pub(super) server: Arc<Backend>,
    nonce: Vec<u8>,
}

impl ConnPair {
    /// Returns `None` if MySQL refused the client, or it was only a health check.
    pub(super) async fn log_in(mut link: Link, host: IpAddr, client: &Client) -> Result<Option<Self>, Fault> {
        let (settings, checkers) = (&*client.settings, &client.shared.checkers);
        let stand_in = match checkers.welcome(host, Instant::now()) {
            Welcome::DialAfter(pause) if link.hangs_up_within(pause).await => {
                checkers.note_check(host, false, Instant::now());
                return Ok(None);
            }
            Welcome::DialAfter(_) => None,
            Welcome::GreetFirst => stand_in_greeting(client).await,
        };
        let (greeting, dialled) = match stand_in {
            Some(greeting) => (greeting, None),
            None => match dial(client).await {
                Ok(greeted) => (greeted.greeting.clone(), Some(greeted)),
                Err(fault) => {
                    turn_away(link, &fault).await;
                    return Err(fault);
                }
            },
        };
        let offer = Greeting {
            capabilities: greeting.capabilities - UNFOLLOWED,
            mariadb: greeting.mariadb & FOLLOWED_OF_MARIADB,
            ..greeting
        };
        let (mut link, hello) = match greet(link, &offer, settings).await {
            Ok(answer) => answer,
            Err(fault) => {
                if matches!(fault, Fault::ClientLost(_)) {
                    checkers.note_check(host, true, Instant::now());
                }
                dialled.into_iter().for_each(|greeted| greeted.decline(settings));
                return Err(fault);
            }
        };
        checkers.note_client(host);

        let mut head = hello.head;
        head.capabilities -= UNFOLLOWED;
        head.capabilities.set(Capabilities::CLIENT_SSL, settings.backend_uses_tls(link.is_tls()));
        head.mariadb &= offer.mariadb;
        let capabilities = head.capabilities & offer.capabilities;
        let login = Login::parse(&hello.rest, capabilities).unwrap_or_default();
        let (user, plugin) = (login.user.clone(), login.plugin.clone());
        let dialect = Dialect::of_collation(head.collation.into()).on_mariadb(offer.is_mariadb());
        let mut nonce = offer.nonce;
        let relayed = within_time(client, async {
            let (greeted, head, payload) = match dialled {
                Some(greeted) => (greeted, head, head.to_payload(&hello.rest)),
                None => {
                    // The proof is for another nonce. A plugin that the server does not know makes it ask again.
                    let login = Login { proof: Vec::new(), plugin: b"holdup_ask_again".to_vec(), ..login };
                    (dial(client).await?, login.fit(head), login.to_payload(head))
                }
            };
            let (thread, server) = ((greeted.greeting.connection_id, greeted.peer), Arc::clone(&greeted.backend));
            let mut backend = greeted.secure(settings, &head).await?;
            backend.write_message(&payload).await.map_err(Fault::backend)?;
            let key = &client.shared.password_key;
            let status =
                Exchange { client: &mut link, backend: &mut backend, key, nonce: &mut nonce }.run(plugin).await?;
            client.meter.log_in(&user);
            client.meter.use_thread(thread, backend.local_port(), false);
            Ok((backend, server, status))
        });
        match relayed.await {
            Ok((backend, server, status)) => {
                Ok(Some(Self { client: link, backend, capabilities, dialect, status, server, nonce }))
            }
            Err(fault) => {
                farewell(&mut link, fault.to_error()).await;
                client.shared.notice_crowding(&fault, Some(&user));
                if matches!(fault, Fault::Server(_)) { Ok(None) } else { Err(fault) }
            }
        }
    }

    /// Relays the `COM_CHANGE_USER` that the client has begun to send. After a refusal the server may hang up.
    pub(super) async fn change_user(&mut self, client: &mut Client) -> Result<(), Fault> {
        client.meter.started(&Summary::default());
        let relayed = within_time(client, async {
            let command = self.client.read_message(MAX_LOGIN_PACKET_BYTES).await.map_err(Fault::handshake)?;
            let (login, collation) = Login::parse_change_user(&command).unwrap_or_default();
            self.backend.write_command(&command).await.map_err(Fault::backend)?;
            let (key, nonce) = (&client.shared.password_key, &mut self.nonce);
            let exchange = Exchange { client: &mut self.client, backend: &mut self.backend, key, nonce };
            self.status = exchange.run(login.plugin).await?;
            client.meter.log_in(&login.user);
            self.dialect = collation.map_or(self.dialect, Dialect::of_collation).on_mariadb(self.dialect.is_mariadb());
            Ok(())
        });
        let result = relayed.await;
        client.meter.finished(Finished { failed: result.is_err(), ..Finished::default() });
        if let Err(fault) = &result {
            farewell(&mut self.client, fault.to_error()).await;
        }
        result.or_else(|fault| if matches!(fault, Fault::Server(_)) { Ok(()) } else { Err(fault) })
    }
}

/// A greeting like the backend's, while that is ready. Its id is nobody's, so a `KILL` with it fails.
async fn stand_in_greeting(client: &Client) -> Option<Greeting> {
    let primary = client.shared.cluster.primary()?;
    primary.check_health(&client.settings).await.ok()?;
    Some(Greeting { connection_id: 0, nonce: new_nonce(), ..primary.health.last_greeting()? })
}

/// Connects to the primary, waiting for one if need be.
async fn dial(client: &Client) -> Result<Greeted, Fault> {
    let (cluster, settings, since) = (&client.shared.cluster, &*client.settings, Instant::now());
    loop {
        let primary = cluster.await_primary(since, settings).await?;
        match Greeted::connect(&primary, settings).await {
            Err(fault) if cluster.is_worth_retrying(&primary, &fault, since, settings).await => {}
            dialled => return dialled,
        }
    }
}

async fn within_time<T>(client: &Client, login: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let limit = client.settings.config.login_timeout;
    timeout(limit, login).await.unwrap_or(Err(Fault::LoginTimeout(limit)))
}

/// The plugin's messages after the first. Each leg numbers its own, as TLS on one leg alone shifts them.
struct Exchange<'a> {
    client: &'a mut Link,
    backend: &'a mut Link,
    key: &'a PasswordKey,
    nonce: &'a mut Vec<u8>,
}

impl Exchange<'_> {
    async fn run(mut self, mut plugin: Vec<u8>) -> Result<Status, Fault> {
        loop {
            let packet = tokio::select! {
                packet = self.backend.read_message(MAX_LOGIN_PACKET_BYTES) => packet.map_err(Fault::backend)?,
                answer = Self::answer(self.client) => {
                    self.backend.write_message(&answer?).await.map_err(Fault::backend)?;
                    continue;
                }
            };
            let reply = AuthReply::parse(&packet)?;
            if let AuthReply::Refused(error) = reply {
                return Err(error.into());
            }
            self.client.write_message(&packet).await.map_err(Fault::client)?;
            let wants_password = match reply {
                AuthReply::Accepted(status) => return Ok(status),
                AuthReply::Switch { plugin: next, nonce } => {
                    (plugin, *self.nonce) = (next.to_vec(), nonce.to_vec());
                    plugin == SHA256
                }
                reply => plugin == CACHING_SHA2 && reply == AuthReply::Data(NEEDS_PASSWORD),
            };
            if wants_password && self.backend.is_tls() && !self.client.is_tls() {
                self.bridge_password(&plugin).await?;
            }
        }
    }

    /// The client's next message in this login. A command that it has sent ahead stays unread.
    async fn answer(client: &mut Link) -> Result<Vec<u8>, Fault> {
        let reading = async {
            if client.is_between_messages() && client.peek_header().await?.sequence == 0 {
                return pending().await;
            }
            client.read_message(MAX_LOGIN_PACKET_BYTES).await
        };
        reading.await.map_err(|error: LinkError| Fault::handshake(error))
    }

    /// The client sees no TLS and encrypts its password, whereas the server sees TLS and expects it in clear.
    async fn bridge_password(&mut self, plugin: &[u8]) -> Result<(), Fault> {
        let mut password = Self::answer(self.client).await?;
        if password == key_request(plugin) {
            let pem = self.key.public_pem().await.ok_or(Fault::WrongPasswordKey)?;
            self.client.write_message(&AuthReply::data_payload(pem.as_bytes())).await.map_err(Fault::client)?;
            let encrypted = Self::answer(self.client).await?;
            password = self.key.decrypt(encrypted, self.nonce).await.ok_or(Fault::WrongPasswordKey)?;
        } else if password.len() > 1 {
            return Err(Fault::WrongPasswordKey);
        }
        self.backend.write_message(&password).await.map_err(Fault::backend)
    }
}
