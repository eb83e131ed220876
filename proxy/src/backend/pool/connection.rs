//! A backend connection of the pool, and the state that its session is known to have.

use std::hash::BuildHasher;
use std::hint::cold_path;
use std::sync::Arc;
use std::time::Instant;

use holdup_wire::sql::{Effect, Effects};
use holdup_wire::{Capabilities, Command, Status, code};

use super::statement_cache::StatementCache;
use crate::backend::account::{Account, Profile};
use crate::backend::channel::{Channel, Progress};
use crate::backend::defaults::Defaults;
use crate::backend::variables::{RESULTS, TRACKING, Variables, assignment};
use crate::fault::Fault;
use crate::server::ClientId;

/// A default schema's name, in UTF-8.
pub(crate) type Schema = Option<Arc<str>>;

/// What is fixed at login. Two connections of one kind can be made interchangeable.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    pub(crate) user: Arc<str>,
    /// Those that change results or formats, and TLS.
    pub(crate) flags: Capabilities,
}

impl Kind {
    /// Enough to tell which waiter would make the best use of a connection, though not to lend it.
    ///
    /// A client without a schema cannot use a connection that has had one.
    pub(crate) fn fingerprint(&self, schema: &Schema) -> u64 {
        foldhash::fast::FixedState::default().hash_one((self, schema.is_some()))
    }
}

/// What a connection's session took from the server's global variables, and when.
pub(super) struct Origin {
    opened: Instant,
    at_login: Arc<Defaults>,
    /// What the session has been given since, for its clients.
    current: Arc<Defaults>,
    /// A reset takes the global values anew, so `current` is unknown until they have been read.
    was_reset: bool,
}

/// A channel with a session that the proxy can describe in full. While it is idle, its last insert id is zero.
pub(crate) struct Connection {
    pub(crate) channel: Channel,
    pub(crate) kind: Kind,
    pub(crate) variables: Arc<Variables>,
    pub(crate) schema: Schema,
    pub(crate) statements: StatementCache,
    pub(crate) last_client: Option<ClientId>,
    /// The client that may have left state here through a stored program which the proxy could not see.
    pub(crate) unseen_state: Option<ClientId>,
    /// Whether it was given the last insert id of the client that it is being lent to.
    pub(crate) has_insert_id: bool,
    /// False if `init_connect` gave it state that a reset would take away.
    pub(crate) can_reset: bool,
    pub(super) origin: Origin,
    pub(super) generation: u64,
    pub(super) expires: Instant,
    pub(super) idle_since: Instant,
    /// The thread whose runtime watches the socket.
    pub(super) worker: usize,
}

impl Connection {
    /// Gives a new session the tracking that the pool depends on, and describes it. The flag is `can_reset`.
    pub(super) async fn start(
        channel: &mut Channel,
        account: &Account,
        opened: Instant,
    ) -> Result<(Arc<Variables>, Origin, bool), Fault> {
        channel.enqueue_query(assignment(TRACKING));
        let (variables, shown) = channel.read_variables().await?;
        let at_login = account.defaults.identify(channel, &shown).await?;
        let can_reset = Self::is_as_after_reset(channel, &variables).await?;
        let origin = Origin { opened, current: Arc::clone(&at_login), at_login, was_reset: false };
        Ok((variables, origin, can_reset))
    }

    /// Whether a new session has no state from `init_connect` but carried variables. Zeroes its last insert id.
    async fn is_as_after_reset(channel: &mut Channel, variables: &Variables) -> Result<bool, Fault> {
        let init_connect = channel.select(&["@@GLOBAL.init_connect", "LAST_INSERT_ID(0)"]).await?.swap_remove(0);
        Ok(Effects::of(init_connect.as_bytes(), variables.dialect).list.iter().all(|effect| match effect {
            Effect::Sets(name) => Variables::is_carried(name) || name == "character_set_connection",
            effect => matches!(
                effect,
                Effect::ExplainsChange | Effect::ReadsVariable(_) | Effect::Reads(..) | Effect::UsesIdWithData
            ),
        }))
    }

    pub(crate) fn is_to_server(&self, server_id: u32) -> bool {
        self.origin.at_login.server_id() == Some(server_id)
    }

    pub(crate) fn is_clean_for(&self, client: ClientId) -> bool {
        self.unseen_state.is_none_or(|owner| owner == client)
    }

    /// Ends any transaction and drops all state but the schema and, unfortunately, the active roles.
    ///
    /// The session then has the global values, whatever those are by now. Assigning the variables costs the server a
    /// tenth of what asking for them does, so it gets those of its next client.
    pub(crate) async fn reset(&mut self, variables: &Arc<Variables>, insert_id: u64) -> Result<(), Fault> {
        self.channel.enqueue(&[code::RESET]);
        self.channel.progress = Progress::new(Status::empty());
        self.statements.clear();
        (self.last_client, self.unseen_state) = (None, None);
        self.origin.was_reset = true;
        match insert_id {
            0 => self.channel.enqueue_query(variables.full_assignment()),
            id => self.channel.enqueue_query(format!("{}, last_insert_id = {id}", variables.full_assignment())),
        }
        self.channel.answer(Command::Reset).await?;
        (self.variables, self.has_insert_id) = match self.channel.settle().await {
            Ok(()) => (Arc::clone(variables), insert_id != 0),
            // Some server may restrict one of them.
            Err(Fault::Server(_)) => {
                self.channel.enqueue_query(assignment(TRACKING));
                (self.channel.read_variables().await?.0, false)
            }
            Err(fault) => return Err(fault),
        };
        Ok(())
    }

    /// Whether the session is known to have taken the same global values as a client with this profile.
    #[inline]
    pub(crate) fn has_defaults_of(&self, profile: &Profile) -> bool {
        let Origin { at_login, current, was_reset, .. } = &self.origin;
        *at_login == profile.defaults && *current == profile.defaults && !was_reset
    }

    /// Whether the server had replaced the session's values before such a client logged in, or before a reset.
    pub(crate) async fn is_outdated_for(&mut self, profile: &Profile, account: &Account) -> Result<bool, Fault> {
        if self.origin.opened < profile.asked && self.origin.at_login.has_changed_from(&profile.defaults) {
            return Ok(true);
        }
        if !std::mem::take(&mut self.origin.was_reset) {
            return Ok(false);
        }
        let (registry, backend) = (&account.defaults, self.channel.thread.backend);
        let digest = registry.digest(&mut self.channel).await?;
        if let Some(known) = digest.as_ref().and_then(|digest| registry.recall(backend, digest)) {
            self.origin.current = known;
        } else {
            self.assign(&self.variables.with([(RESULTS, "utf8mb4")]));
            let shown;
            (self.variables, shown) = self.channel.read_variables().await?;
            self.origin.current = registry.identify(&mut self.channel, &shown).await?;
            digest.into_iter().for_each(|digest| registry.remember(backend, digest, &self.origin.current));
        }
        Ok(self.origin.current.has_changed_from(&self.origin.at_login))
    }

    /// Gives the session the values of such a client. If that fails, close the connection.
    pub(crate) async fn adopt_defaults(&mut self, profile: &Profile, account: &Account) -> Result<(), Fault> {
        if self.origin.current.has_changed_from(&profile.defaults) {
            let Origin { at_login, current, .. } = &self.origin;
            let assigned = account.defaults.assign(&mut self.channel, at_login, current, &profile.defaults).await;
            // The client's next login must not get the old values again.
            assigned.inspect_err(|_| account.invalidate_logins())?;
            // `max_join_size` changes it too.
            self.channel.enqueue_query(assignment([("sql_big_selects", self.variables.get("sql_big_selects"))]));
            self.origin.current = Arc::clone(&profile.defaults);
        }
        Ok(())
    }

    /// Queues what it takes to give the session these variables and this schema. If that fails, close the connection.
    pub(crate) fn adopt(&mut self, variables: &Arc<Variables>, schema: &Schema) {
        if let Some(name) = schema.as_ref().filter(|_| *schema != self.schema) {
            cold_path();
            if !name.is_ascii() {
                self.assign(&self.variables.with([("character_set_client", "utf8mb4")]));
            }
            self.channel.enqueue(&[&[code::USE_SCHEMA], name.as_bytes()].concat());
            self.schema.clone_from(schema);
        }
        self.assign(variables);
    }

    fn assign(&mut self, variables: &Arc<Variables>) {
        if !Arc::ptr_eq(variables, &self.variables) {
            if let Some(sql) = variables.assignment(&self.variables) {
                self.channel.enqueue_query(sql);
            }
            self.variables = Arc::clone(variables);
        }
    }
}
