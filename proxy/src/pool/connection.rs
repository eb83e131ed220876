//! A backend connection of the pool, and the state that its session is known to have.

use std::hash::BuildHasher;
use std::hint::cold_path;
use std::sync::Arc;
use std::time::Instant;

use holdup_wire::sql::{Effect, Effects};
use holdup_wire::{Capabilities, Status, code};

use super::channel::{Channel, Progress};
use super::statement_cache::StatementCache;
use super::variables::{TRACKING, Variables, assignment};
use crate::clients::ClientId;
use crate::fault::Fault;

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
    /// False if `init_connect` gave it state that a reset would take away.
    pub(crate) can_reset: bool,
    pub(super) generation: u64,
    pub(super) expires: Instant,
    pub(super) idle_since: Instant,
    /// The thread whose runtime watches the socket.
    pub(super) worker: usize,
}

impl Connection {
    /// Gives a new session the tracking that the pool depends on, and returns its variables.
    pub(super) async fn start_tracking(channel: &mut Channel) -> Result<Arc<Variables>, Fault> {
        channel.enqueue_query(assignment(TRACKING));
        channel.read_variables().await
    }

    /// Whether a new session has no state from `init_connect` but carried variables. Zeroes its last insert id.
    pub(super) async fn is_as_after_reset(channel: &mut Channel, variables: &Variables) -> Result<bool, Fault> {
        let init_connect = channel.select(&["@@GLOBAL.init_connect", "LAST_INSERT_ID(0)"]).await?.swap_remove(0);
        Ok(Effects::of(init_connect.as_bytes(), variables.dialect).list.iter().all(|effect| match effect {
            Effect::Sets(name) => Variables::is_carried(name) || name == "character_set_connection",
            effect => matches!(effect, Effect::ExplainsChange | Effect::ReadsVariable(_) | Effect::Reads(..)),
        }))
    }

    pub(crate) fn is_clean_for(&self, client: ClientId) -> bool {
        self.unseen_state.is_none_or(|owner| owner == client)
    }

    /// Ends any transaction and drops all state but the schema and, unfortunately, the active roles.
    pub(crate) async fn reset(&mut self) -> Result<(), Fault> {
        self.channel.enqueue(&[code::RESET]);
        self.channel.progress = Progress::new(Status::empty());
        self.statements.clear();
        (self.last_client, self.unseen_state) = (None, None);
        self.variables = Self::start_tracking(&mut self.channel).await?;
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
