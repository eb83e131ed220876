//! Lets a client in if it knows a listed user's password, and MySQL accepts that user too.

use std::net::SocketAddr;
use std::sync::Arc;

use holdup_wire::sql::Scanner;
use holdup_wire::{
    AuthReply, Capabilities, Completion, Greeting, Login, MariadbCapabilities, ServerError, schema_report,
};
use subtle::ConstantTimeEq;
use tokio::time::timeout;

use super::client_conn::{ClientConn, Stage};
use super::request::Request;
use super::{Pipeline, Session, State};
use crate::auth::greeting::{MAX_LOGIN_PACKET_BYTES, farewell, greet, new_nonce, turn_away};
use crate::auth::passwords::{CACHING_SHA2, KNOWS_PASSWORD, NATIVE};
use crate::backend::{Account, Kind, LoginRequest, Profile, scramble};
use crate::fault::{ACCESS_DENIED, Fault};
use crate::net::Link;
use crate::server::Client;

/// These change results or formats in ways that the proxy does not translate, so a connection must share them.
const SHARED_WITH_BACKEND: Capabilities = Capabilities::CLIENT_FOUND_ROWS
    .union(Capabilities::CLIENT_LOCAL_FILES)
    .union(Capabilities::CLIENT_MULTI_STATEMENTS)
    .union(Capabilities::CLIENT_MULTI_RESULTS)
    .union(Capabilities::CLIENT_PS_MULTI_RESULTS)
    .union(Capabilities::CLIENT_NO_SCHEMA)
    .union(Capabilities::CLIENT_QUERY_ATTRIBUTES);

/// These only choose a session's first variables.
const SHAPES_SESSION: Capabilities = Capabilities::CLIENT_IGNORE_SPACE.union(Capabilities::CLIENT_INTERACTIVE);

const OFFERED: Capabilities = SHARED_WITH_BACKEND
    .union(SHAPES_SESSION)
    .union(Capabilities::CLIENT_LONG_PASSWORD)
    .union(Capabilities::CLIENT_LONG_FLAG)
    .union(Capabilities::CLIENT_CONNECT_WITH_DB)
    .union(Capabilities::CLIENT_ODBC)
    .union(Capabilities::CLIENT_PROTOCOL_41)
    .union(Capabilities::CLIENT_SSL)
    .union(Capabilities::CLIENT_IGNORE_SIGPIPE)
    .union(Capabilities::CLIENT_TRANSACTIONS)
    .union(Capabilities::CLIENT_RESERVED)
    .union(Capabilities::CLIENT_SECURE_CONNECTION)
    .union(Capabilities::CLIENT_PLUGIN_AUTH)
    .union(Capabilities::CLIENT_CONNECT_ATTRS)
    .union(Capabilities::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA)
    .union(Capabilities::CLIENT_SESSION_TRACK)
    .union(Capabilities::CLIENT_DEPRECATE_EOF);

/// What the greeting asked of the client. A change of user answers it again.
pub(super) struct Challenge {
    nonce: Vec<u8>,
    plugin: &'static [u8],
    collation: u16,
}

/// Who a client has proved to be.
pub(super) struct Identity {
    pub(super) kind: Kind,
    /// As it was at the login, for a user that a reload has removed.
    pub(super) password: Arc<str>,
    pub(super) account: Arc<Account>,
    pub(super) profile: Arc<Profile>,
}

struct Authentication<'a> {
    link: &'a mut Link,
    client: &'a Client,
    address: SocketAddr,
    capabilities: Capabilities,
    challenge: &'a Challenge,
}

impl Authentication<'_> {
    async fn run(&mut self, login: Login) -> Result<Identity, Fault> {
        let limit = self.client.settings.config.login_timeout;
        timeout(limit, self.authenticate(login)).await.unwrap_or(Err(Fault::LoginTimeout(limit)))
    }

    async fn authenticate(&mut self, login: Login) -> Result<Identity, Fault> {
        let settings = &*self.client.settings;
        let listed = std::str::from_utf8(&login.user).ok().and_then(|user| settings.passwords.get_key_value(user));
        // An unknown user goes through the same steps, so that they do not show who is listed.
        let password = listed.map_or("unlisted", |(_, password)| password);
        let is_right = |plugin: &[u8], proof: &[u8]| {
            // Some drivers take the closing NUL for part of the nonce. MySQL lets them in by asking again.
            let nonces = [self.challenge.nonce.clone(), [&self.challenge.nonce[..], &[0]].concat()];
            let mut expected = nonces.iter().filter_map(|nonce| scramble(plugin, nonce, password));
            expected.any(|expected| expected.ct_eq(if proof == [0] { &[] } else { proof }).into())
        };
        let can_switch = self.capabilities.contains(Capabilities::CLIENT_PLUGIN_AUTH);
        let mut plugin = if can_switch { &*login.plugin } else { NATIVE };
        let mut proof = login.proof;
        // A client whose plugin is not the greeting's may send no proof, and wait to be asked.
        if can_switch && plugin != self.challenge.plugin && !is_right(plugin, &proof) {
            plugin = if [CACHING_SHA2, NATIVE].contains(&plugin) { plugin } else { self.challenge.plugin };
            self.link
                .write_message(&AuthReply::switch_payload(plugin, &self.challenge.nonce))
                .await
                .map_err(Fault::client)?;
            proof = self.link.read_message(MAX_LOGIN_PACKET_BYTES).await.map_err(Fault::handshake)?;
        }
        let Some((user, password)) = listed.filter(|_| is_right(plugin, &proof)) else {
            let (user, host) = (String::from_utf8_lossy(&login.user), self.address.ip());
            let message =
                format!("Access denied for user '{user:.80}'@'{host}' (holdup checks its [[user]] list first)");
            return Err(ServerError::new(ACCESS_DENIED, b"28000", message).into());
        };

        let mut tls = Capabilities::empty();
        tls.set(Capabilities::CLIENT_SSL, settings.backend_uses_tls(self.link.is_tls()));
        let flags = self.capabilities & SHAPES_SESSION | tls;
        let request = LoginRequest { flags, collation: self.challenge.collation, schema: login.schema };
        let cluster = &self.client.shared.cluster;
        let account = cluster.accounts.get(user);
        let profile = account.check_login(cluster, settings, (user, password), &request).await?;
        if plugin == CACHING_SHA2 && !password.is_empty() {
            self.link.write_message(&AuthReply::data_payload(KNOWS_PASSWORD)).await.map_err(Fault::client)?;
        }
        let kind = Kind { user: Arc::clone(user), flags: self.capabilities & SHARED_WITH_BACKEND | tls };
        Ok(Identity { kind, password: Arc::clone(password), account, profile })
    }
}

impl<'a> Session<'a> {
    pub(super) async fn log_in(link: Link, address: SocketAddr, client: &'a mut Client) -> Result<Self, Fault> {
        let model = match client.shared.cluster.greeting(&client.settings).await {
            Ok(model) => model,
            Err(fault) => {
                turn_away(link, &fault).await;
                return Err(fault);
            }
        };
        let plugin = if model.plugin == NATIVE { NATIVE } else { CACHING_SHA2 };
        let greeting = Greeting {
            connection_id: client.id.0,
            nonce: new_nonce(),
            capabilities: model.capabilities & OFFERED,
            mariadb: MariadbCapabilities::empty(),
            plugin: plugin.to_vec(),
            ..model
        };
        let (mut link, hello) = greet(link, &greeting, &client.settings).await?;
        let capabilities = hello.head.capabilities & greeting.capabilities;
        let challenge = Challenge { nonce: greeting.nonce, plugin, collation: hello.head.collation.into() };
        let mut attempt = Authentication { link: &mut link, client, address, capabilities, challenge: &challenge };
        let authenticated =
            async { attempt.run(Login::parse(&hello.rest, capabilities).map_err(Fault::handshake)?).await };
        let identity = match authenticated.await {
            Ok(identity) => identity,
            Err(fault) => {
                farewell(&mut link, fault.to_error()).await;
                return Err(fault);
            }
        };
        let state = State::new(&identity.profile.at_login, identity.profile.schema.clone());
        let conn = ClientConn::new(link, capabilities, state.variables.write_timeout);
        let scanner = Scanner::new(Arc::clone(&client.settings.tag_keys));
        let mut session = Self {
            client,
            address,
            conn,
            challenge,
            identity,
            state,
            scanner,
            attempt: Default::default(),
            known_primary: None,
            last_write: None,
            pending_fault: None,
        };
        session.welcome().await?;
        Ok(session)
    }

    async fn welcome(&mut self) -> Result<(), Fault> {
        self.client.meter.log_in(self.identity.kind.user.as_bytes());
        self.client.handle.activity.lock().kind = Some(self.identity.kind.clone());
        let reported = self.state.schema.as_ref().filter(|_| self.state.variables.is_on("session_track_schema"));
        let report = reported.map(|schema| schema_report(schema.as_bytes())).unwrap_or_default();
        self.answer(&[Completion::with_status(self.state.status())], &report).await
    }

    /// As in MySQL, a client that fails to change its user is disconnected.
    async fn change_user(&mut self, request: &Request) -> Result<(), Fault> {
        let changing = async {
            let parsed = Login::parse_change_user(&request.payload).ok().filter(|_| self.conn.stage == Stage::Received);
            let (login, collation) = parsed.ok_or(Fault::OutOfOrder)?;
            self.challenge.collation = collation.filter(|id| *id != 0).unwrap_or(self.challenge.collation);
            let Self { client, address, conn: ClientConn { link, capabilities, .. }, challenge, .. } = self;
            Authentication { link, client, address: *address, capabilities: *capabilities, challenge }.run(login).await
        };
        self.identity = changing.await.map_err(|fault| Fault::LoginFailed(fault.to_error()))?;
        self.state = State::new(&self.identity.profile.at_login, self.identity.profile.schema.clone());
        self.welcome().await
    }

    /// `COM_RESET_CONNECTION` keeps the user and the schema, and takes the global variables as they are now.
    async fn reset(&mut self) -> Result<(), Fault> {
        let (Identity { kind, account, profile, .. }, client) = (&self.identity, &self.client);
        if let Some(current) = account.refresh(profile, &kind.user, &client.shared.cluster, &client.settings).await {
            self.identity.profile = current;
        }
        // MySQL keeps `FOUND_ROWS()` through a reset.
        let found_rows = self.state.diagnostics.found_rows;
        self.state = State::new(&self.identity.profile.after_reset, self.state.schema.take());
        self.state.diagnostics.found_rows = found_rows;
        self.conn.owed_report.clear();
        self.answer_ok().await
    }
}

impl Pipeline<'_> {
    pub(super) async fn change_user(&mut self, request: &Request) -> Result<(), Fault> {
        self.end_leases().await;
        self.session.change_user(request).await
    }

    pub(super) async fn reset(&mut self) -> Result<(), Fault> {
        self.end_leases().await;
        self.session.reset().await
    }
}
