//! Logs in to MySQL with a password from the settings.

use holdup_wire::{AuthReply, Capabilities, Login, LoginHead, MariadbCapabilities, ProtocolError, ServerError};
use mysql_common::scramble::{scramble_native, scramble_sha256};
use tokio::time::timeout;

use super::channel::{Channel, Progress, Thread};
use crate::auth::greeting::MAX_LOGIN_PACKET_BYTES;
use crate::auth::passwords::{CACHING_SHA2, KNOWS_PASSWORD, NATIVE, NEEDS_PASSWORD, SHA256, encrypt, key_request};
use crate::backend::Greeted;
use crate::fault::{ACCESS_DENIED, Fault};
use crate::net::Link;
use crate::server::Settings;

const UTF8MB4_GENERAL_CI: u8 = 45;

const REQUIRED: Capabilities = Capabilities::CLIENT_SESSION_TRACK.union(Capabilities::CLIENT_DEPRECATE_EOF);
const ALWAYS: Capabilities = REQUIRED
    .union(Capabilities::CLIENT_LONG_PASSWORD)
    .union(Capabilities::CLIENT_LONG_FLAG)
    .union(Capabilities::CLIENT_PROTOCOL_41)
    .union(Capabilities::CLIENT_TRANSACTIONS);

/// What a client with `password` answers to `nonce`, if `plugin` is one that works with a hash.
pub(crate) fn scramble(plugin: &[u8], nonce: &[u8], password: &str) -> Option<Vec<u8>> {
    match plugin {
        CACHING_SHA2 => Some(scramble_sha256(nonce, password.as_bytes()).map(Vec::from).unwrap_or_default()),
        NATIVE => Some(scramble_native(nonce, password.as_bytes()).map(Vec::from).unwrap_or_default()),
        _ => None,
    }
}

/// It has no `Debug`, for the password's sake.
pub(crate) struct Credentials<'a> {
    pub(crate) user: &'a str,
    pub(crate) password: &'a str,
    pub(crate) flags: Capabilities,
    pub(crate) collation: u8,
    pub(crate) schema: Option<&'a [u8]>,
}

impl<'a> Credentials<'a> {
    pub(crate) fn new(user: &'a str, password: &'a str, flags: Capabilities) -> Self {
        Self { user, password, flags, collation: UTF8MB4_GENERAL_CI, schema: None }
    }

    pub(crate) async fn log_in(&self, greeted: Greeted, settings: &Settings) -> Result<Channel, Fault> {
        let limit = settings.config.login_timeout;
        let adds_tls = !self.flags.contains(Capabilities::CLIENT_SSL) && greeted.needs_tls_for_passwords(settings);
        let logging_in = async {
            let flags = if adds_tls { self.flags | Capabilities::CLIENT_SSL } else { self.flags };
            let mut channel = self.exchange(greeted, flags, settings).await?;
            if adds_tls {
                self.refuse_if_tls_is_required(&mut channel).await?;
            }
            Ok(channel)
        };
        timeout(limit, logging_in).await.unwrap_or(Err(Fault::LoginTimeout(limit)))
    }

    /// MySQL sees the proxy's TLS, and so no longer turns away a client that has none.
    async fn refuse_if_tls_is_required(&self, channel: &mut Channel) -> Result<(), Fault> {
        let of_server = channel.ask("SHOW GLOBAL VARIABLES LIKE 'require_secure_transport'").await?.texts()?.concat();
        let of_account = channel.ask("SHOW CREATE USER CURRENT_USER()").await?.texts()?.concat().concat();
        if of_server.last().is_some_and(|value| value == "ON") || of_account.contains(" REQUIRE SSL") {
            let message = format!(
                "Access denied for user '{:.80}' (holdup: MySQL requires TLS. Use it in the client, or set \
                 `backend_tls` to \"always\")",
                self.user
            );
            return Err(ServerError::new(ACCESS_DENIED, b"28000", message).into());
        }
        Ok(())
    }

    async fn exchange(&self, greeted: Greeted, flags: Capabilities, settings: &Settings) -> Result<Channel, Fault> {
        let (greeting, peer, backend) = (greeted.greeting.clone(), greeted.peer, greeted.backend.id);
        if !greeting.capabilities.contains(REQUIRED) {
            greeted.decline(settings);
            return Err(Fault::Unsupported("a server without session tracking".into()));
        }
        let capabilities = flags | ALWAYS;
        let head = LoginHead {
            capabilities,
            mariadb: MariadbCapabilities::empty(),
            max_packet_bytes: 1 << 30,
            collation: self.collation,
        };
        let mut plugin = if greeting.plugin == NATIVE { NATIVE } else { CACHING_SHA2 }.to_vec();
        let mut nonce = greeting.nonce.clone();
        let login = Login {
            user: self.user.into(),
            proof: scramble(&plugin, &nonce, self.password).unwrap_or_default(),
            schema: self.schema.map(Vec::from),
            plugin: plugin.clone(),
        };
        let mut link = greeted.secure(settings, &login.fit(head)).await?;
        let mut answer = Some(login.to_payload(head));
        loop {
            if let Some(answer) = answer {
                link.write_message(&answer).await.map_err(Fault::backend)?;
            }
            let packet = link.read_message(MAX_LOGIN_PACKET_BYTES).await.map_err(Fault::backend)?;
            answer = match AuthReply::parse(&packet)? {
                AuthReply::Refused(error) => return Err(error.into()),
                AuthReply::Accepted(status) => {
                    let (progress, is_mariadb) = (Progress::new(status), greeting.is_mariadb());
                    let thread = Thread { id: greeting.connection_id, backend, peer };
                    return Ok(Channel {
                        local_port: link.local_port(),
                        link,
                        capabilities,
                        progress,
                        is_mariadb,
                        thread,
                        out: Vec::new(),
                        unanswered: 0,
                    });
                }
                AuthReply::Switch { plugin: next, nonce: challenge } => {
                    (plugin, nonce) = (next.to_vec(), challenge.to_vec());
                    let in_full = (plugin == SHA256).then(|| self.whole_password(&link, &plugin));
                    let unsupported = || Fault::Unsupported(format!("accounts that use {}", plugin.escape_ascii()));
                    Some(in_full.or_else(|| scramble(&plugin, &nonce, self.password)).ok_or_else(unsupported)?)
                }
                AuthReply::Data(KNOWS_PASSWORD) => None,
                AuthReply::Data(NEEDS_PASSWORD) => Some(self.whole_password(&link, &plugin)),
                AuthReply::Data(key) => {
                    Some(encrypt(self.password, &nonce, key).ok_or(ProtocolError::Expected("an RSA public key"))?)
                }
            };
        }
    }

    /// The password itself over TLS, and otherwise a request for the key to encrypt it with.
    fn whole_password(&self, link: &Link, plugin: &[u8]) -> Vec<u8> {
        if link.is_tls() || self.password.is_empty() {
            [self.password.as_bytes(), &[0]].concat()
        } else {
            key_request(plugin).into()
        }
    }
}
