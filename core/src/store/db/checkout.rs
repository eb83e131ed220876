//! A connection in use, and what becomes of it when its user goes away.
//!
//! Closing a socket does not end a statement: the server keeps the thread until the statement returns. So a connection
//! keeps its place in the pool's limit until the server has answered, even when nobody wants the answer any more.

use std::mem;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::connection::Connection;
use super::pool::Lease;
use super::wire::{Answer, Wire, round_trip};
use super::{Database, Tag};
use crate::Error;

const PROBE_INTERVAL: Duration = Duration::from_secs(3);

/// Dropping it returns the connection to the pool, once any statement has ended and any transaction is rolled back.
pub(super) struct Checkout {
    state: State,
    /// `None` for a connection outside the pool.
    lease: Option<Lease>,
    is_reusable: bool,
}

enum State {
    Ready(Connection),
    InFlight(InFlight),
    Gone,
}

/// A round trip that owns its connection, so that it can outlive its caller.
struct InFlight {
    answer: BoxFuture<'static, (Connection, Answer)>,
    connection_id: u32,
    since: Instant,
}

impl Checkout {
    pub(super) fn new(connection: Connection, lease: Option<Lease>) -> Self {
        Self { state: State::Ready(connection), lease, is_reusable: true }
    }

    pub(super) fn connection(&mut self) -> Option<&mut Connection> {
        match &mut self.state {
            State::Ready(connection) => Some(connection),
            State::InFlight(_) | State::Gone => None,
        }
    }

    /// Refuses further statements, and keeps the connection out of the pool.
    pub(super) fn invalidate(&mut self) {
        self.is_reusable = false;
    }

    pub(super) fn is_pooled(&self) -> bool {
        self.lease.is_some()
    }

    /// It is safe to drop this future, after which the checkout takes no more statements.
    pub(super) async fn send(&mut self, tag: Tag, sql: &str) -> Answer {
        let lost = || Answer::failed(Error::Unavailable("the connection was lost".into()));
        match mem::replace(&mut self.state, State::Gone) {
            State::Ready(connection) if self.is_reusable => {
                self.state = State::InFlight(InFlight::new(connection, tag, sql));
            }
            other => {
                self.state = other;
                return lost();
            }
        }
        let State::InFlight(in_flight) = &mut self.state else { return lost() };
        let (connection, answer) = (&mut in_flight.answer).await;
        self.state = State::Ready(connection);
        answer
    }

    pub(super) async fn close(mut self) {
        if let State::Ready(connection) = mem::replace(&mut self.state, State::Gone) {
            connection.close().await;
        }
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let Some(lease) = self.lease.take() else { return };
        match mem::replace(&mut self.state, State::Gone) {
            State::Ready(connection)
                if self.is_reusable && connection.is_checked && connection.conn.in_transaction() == Some(false) =>
            {
                lease.database.put_idle(connection);
            }
            state => {
                if let Ok(runtime) = Handle::try_current() {
                    runtime.spawn(clean_up(state, lease, self.is_reusable));
                }
            }
        }
    }
}

impl InFlight {
    fn new(mut connection: Connection, tag: Tag, sql: &str) -> Self {
        let (sql, connection_id, since) = ([tag.comment(), sql].concat(), connection.conn.id(), Instant::now());
        connection.last_sent = since;
        let answer = Box::pin(async move {
            let answer = round_trip(&mut connection.conn, &sql).await;
            (connection, answer)
        });
        Self { answer, connection_id, since }
    }

    /// Waits while the server is at work on it. The flag says that the answer gave no reason to distrust the connection.
    async fn finish(mut self, database: &Database) -> Option<(Connection, bool)> {
        let mut wait = database.answer_limit().saturating_sub(self.since.elapsed());
        loop {
            if let Ok((connection, answer)) = timeout(wait, &mut self.answer).await {
                return Some((connection, matches!(answer.result, Ok(()) | Err(Error::Busy))));
            }
            // A host that has vanished never answers, and its connections must make room for ones to its successor.
            if !database.probe.may_be_running(&database.config, self.connection_id).await {
                return None;
            }
            wait = PROBE_INTERVAL;
        }
    }
}

async fn clean_up(state: State, lease: Lease, is_reusable: bool) -> Option<()> {
    let database = &lease.database;
    let (connection, has_ended_well) = match state {
        State::Ready(connection) => (connection, true),
        State::InFlight(in_flight) => in_flight.finish(database).await?,
        State::Gone => return None,
    };
    // Closing would roll back too, but the thread would outlive the lease for as long as that takes.
    let (connection, is_rolled_back) = InFlight::new(connection, Tag::Connect, "ROLLBACK").finish(database).await?;
    let is_clean = is_rolled_back && connection.conn.in_transaction() == Some(false);
    if is_reusable && has_ended_well && is_clean && connection.is_checked {
        database.put_idle(connection);
    } else {
        connection.close().await;
    }
    Some(())
}
