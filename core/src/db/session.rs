use std::time::Duration;

use mysql_async::{Row, Transaction};
use parking_lot::MutexGuard;
use tokio::time::timeout;

use super::checkout::Checkout;
use super::connection::{LONG_SILENCE, SILENCE, Timeouts};
use super::server::Flavor;
use super::sql::Statement;
use super::wire::{Reply, Wire};
use super::{Database, NOW, Script, Tag, columns, unreadable};
use crate::ops::shortcut::Memory;
use crate::schema::Tables;
use crate::stats::Recorder;
use crate::{Error, Result, ShopId, Timestamp};

const BYTES_PER_PACKET: usize = 1024 * 1024;

/// One shop's statements, on a connection of the core's or in a caller's transaction.
///
/// Dropping it rolls back a transaction of the core's own.
pub(crate) struct Session<'a> {
    database: &'a Database,
    link: Link<'a>,
    pub(crate) shop: ShopId,
    phase: Phase,
    /// Whether the server allows it [`LONG_SILENCE`], except in transactions that lock rows.
    may_pause: bool,
}

enum Link<'a> {
    Own { checkout: Checkout, tag: Tag, limit: Duration },
    Callers(&'a mut dyn Wire),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Autocommit,
    /// `START TRANSACTION` will go with the next statement.
    Beginning {
        opens_tables: bool,
    },
    Open,
}

impl<'a> Session<'a> {
    pub(super) fn own(database: &'a Database, checkout: Checkout, shop: ShopId, tag: Tag, limit: Duration) -> Self {
        Self { database, link: Link::Own { checkout, tag, limit }, shop, phase: Phase::Autocommit, may_pause: false }
    }

    pub(super) async fn set_timeouts(&mut self, wanted: Timeouts) -> Result<()> {
        self.may_pause = wanted.silence == LONG_SILENCE;
        // They count as unknown meanwhile, in case this future is dropped.
        if self.record_timeouts(None) != Some(wanted) {
            self.send(&wanted.to_string()).await?;
        }
        self.record_timeouts(Some(wanted));
        Ok(())
    }

    /// Returns what was recorded before.
    fn record_timeouts(&mut self, new: Option<Timeouts>) -> Option<Timeouts> {
        let Link::Own { checkout, .. } = &mut self.link else { return None };
        std::mem::replace(&mut checkout.connection()?.timeouts, new)
    }

    pub(crate) fn callers(database: &'a Database, transaction: &'a mut Transaction<'_>, shop: ShopId) -> Result<Self> {
        // Outside a transaction each statement would commit alone. After an error the status is unknown, and the check
        // after the first statement catches it.
        if transaction.in_transaction() == Some(false) {
            return Err(Error::TransactionRolledBack);
        }
        Ok(Self { database, link: Link::Callers(transaction), shop, phase: Phase::Open, may_pause: false })
    }

    pub(crate) fn tables(&self) -> &'a Tables {
        &self.database.tables
    }

    pub(crate) fn shares_claims(&self) -> bool {
        self.database.config.shares_claims
    }

    pub(super) fn flavor(&self) -> Flavor {
        *self.database.flavor.lock()
    }

    /// MariaDB's `SKIP LOCKED` joins a held row's queue for an instant, and can then be taken for part of a deadlock.
    pub(crate) fn queues_for_skipped_rows(&self) -> bool {
        self.flavor() != Flavor::Mysql
    }

    fn uses_nowait(&self) -> bool {
        self.flavor() == Flavor::Mariadb { survives_nowait: true }
    }

    /// Locks rows without joining a queue, for [`Session::query_if_free`].
    pub(crate) fn for_update_if_free(&self) -> &'static str {
        if self.uses_nowait() { "FOR UPDATE NOWAIT" } else { "FOR UPDATE SKIP LOCKED" }
    }

    pub(crate) fn memory(&self) -> MutexGuard<'a, Memory> {
        self.database.memory.lock()
    }

    pub(crate) fn stats(&self) -> &'a Recorder {
        &self.database.stats
    }

    /// A caller's transaction may have an old snapshot, so only locking reads tell the truth in it.
    pub(crate) fn is_callers(&self) -> bool {
        matches!(self.link, Link::Callers(_))
    }

    pub(crate) fn retag(&mut self, new: Tag) {
        if let Link::Own { tag, .. } = &mut self.link {
            *tag = new;
        }
    }

    pub(crate) fn begin(&mut self) {
        if self.phase == Phase::Autocommit {
            self.phase = Phase::Beginning { opens_tables: self.shares_claims() };
        }
    }

    /// The same, for work that must go on while a reservation table is locked.
    pub(crate) fn begin_on_ledger(&mut self) {
        if self.phase == Phase::Autocommit {
            self.phase = Phase::Beginning { opens_tables: false };
        }
    }

    /// Waits for whoever has locked a whole reservation table, and keeps others from doing so until the commit.
    ///
    /// A transaction that met such a lock later could be holding a ledger row, which another decider's claims need.
    pub(crate) fn open_tables(&self, select: &str) -> String {
        let Tables { reservations, units, quantities, endings, .. } = self.tables();
        format!("{select} 1 FROM {reservations}, {units}, {quantities}, {endings} LIMIT 0 FOR UPDATE")
    }

    /// The statements that start the transaction, unless it is open.
    fn start(&mut self) -> Vec<String> {
        let mut start = vec!["START TRANSACTION".to_owned()];
        if self.may_pause && self.phase != Phase::Open {
            start.push(SILENCE.to_string());
            self.record_timeouts(None);
        }
        match std::mem::replace(&mut self.phase, Phase::Open) {
            Phase::Open => start.clear(),
            Phase::Beginning { opens_tables: true } => start.push(self.open_tables("SELECT")),
            Phase::Beginning { opens_tables: false } | Phase::Autocommit => {}
        }
        start
    }

    /// Starts a transaction whose reads all see one moment.
    pub(crate) async fn begin_snapshot(&mut self) -> Result<()> {
        self.phase = Phase::Open;
        let sql = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT";
        self.send(sql).await.map(drop)
    }

    /// Ends the core's own transaction. A caller's is left to the caller.
    pub(crate) async fn commit(&mut self) -> Result<()> {
        self.end(Vec::new(), "COMMIT").await
    }

    pub(crate) async fn rollback(&mut self) -> Result<()> {
        self.end(Vec::new(), "ROLLBACK").await
    }

    async fn end(&mut self, last_statements: Vec<&str>, verb: &str) -> Result<()> {
        if self.is_callers() {
            return Ok(());
        }
        if self.phase == Phase::Open {
            let relax = self.may_pause.then(|| LONG_SILENCE.to_string());
            let mut sql = last_statements;
            sql.extend(relax.as_deref().into_iter().chain([verb]));
            self.exchange(&sql.join("; ")).await?;
        }
        self.phase = Phase::Autocommit;
        Ok(())
    }

    /// The rows of all the statements.
    pub(crate) async fn query(&mut self, script: impl Into<Script>) -> Result<Vec<Row>> {
        Ok(self.run(script).await?.into_iter().flat_map(|reply| reply.rows).collect())
    }

    /// The same for reads that wait for no lock. A held row is left out, or else makes this `None`.
    pub(crate) async fn query_if_free(&mut self, script: Script) -> Result<Option<Vec<Row>>> {
        if self.uses_nowait() && self.phase == (Phase::Beginning { opens_tables: true }) && !script.is_empty() {
            // Apart, so that a wait for the tables cannot pass for a held row.
            let start = self.start().join("; ");
            self.send(&start).await?;
        }
        match self.query(script).await {
            Err(Error::Busy) if self.uses_nowait() => Ok(None),
            result => result.map(Some),
        }
    }

    /// The rows, and the database's clock just afterwards.
    ///
    /// A demoted primary or an Aurora reader would answer from stale rows, and a refusal writes nothing that could fail. So this also
    /// checks that the server takes writes.
    pub(crate) async fn query_on_primary(&mut self, script: impl Into<Script>) -> Result<(Vec<Row>, Timestamp)> {
        let mut script = script.into();
        script.append(format!("SELECT {NOW}, @@global.read_only, @@global.innodb_read_only"));
        let mut rows = self.query(script).await?;
        let (now, server, engine): (u64, String, String) = columns(rows.pop().ok_or_else(|| unreadable("no clock"))?)?;
        if [server, engine].iter().any(|read_only| !matches!(read_only.as_str(), "0" | "OFF")) {
            return Err(self.failed(Error::ReadOnly));
        }
        Ok((rows, Timestamp::from_micros(now)))
    }

    /// One reply for each statement.
    pub(crate) async fn run(&mut self, script: impl Into<Script>) -> Result<Vec<Reply>> {
        let Script(statements) = script.into();
        let mut replies = Vec::with_capacity(statements.len());
        let mut unsent = statements.iter().peekable();
        while unsent.peek().is_some() {
            let start = if matches!(self.phase, Phase::Beginning { .. }) { self.start() } else { Vec::new() };
            let mut packet = start.join("; ");
            while let Some(statement) = unsent.next_if(|_| packet.len() < BYTES_PER_PACKET) {
                packet.push_str(if packet.is_empty() { "" } else { "; " });
                packet.push_str(&statement.sql);
            }
            replies.extend(self.send(&packet).await?.into_iter().skip(start.len()));
        }
        for (Statement { must_affect, .. }, Reply { affected, .. }) in statements.iter().zip(&replies) {
            if let Some(expected) = must_affect.filter(|expected| expected != affected) {
                return Err(Error::Inconsistent(format!("{expected} rows were to be deleted, and {affected} were")));
            }
        }
        Ok(replies)
    }

    /// Runs writes so that an error leaves none of them in a transaction that might still commit.
    pub(crate) async fn write(&mut self, writes: Script) -> Result<()> {
        if writes.is_empty() || !self.is_callers() {
            return self.run(writes).await.map(drop);
        }
        let mut script = Script::from("SAVEPOINT holdup_writes".to_owned());
        script.append(writes);
        let Err(error) = self.run(script).await else { return Ok(()) };
        if !matches!(error, Error::TransactionRolledBack | Error::Unavailable(_)) {
            self.send("ROLLBACK TO SAVEPOINT holdup_writes").await.map_err(|_| Error::TransactionRolledBack)?;
        }
        Err(error)
    }

    /// In one round trip, unless the writes have counts to check first.
    pub(crate) async fn write_and_commit(&mut self, mut writes: Script) -> Result<()> {
        let Script(statements) = &mut writes;
        let bytes: usize = statements.iter().map(|statement| statement.sql.len()).sum();
        let has_checks = statements.iter().any(|statement| statement.must_affect.is_some());
        if self.is_callers() || statements.is_empty() || has_checks || bytes > BYTES_PER_PACKET {
            self.write(writes).await?;
            return self.commit().await;
        }
        let start = self.start();
        let sql = start.iter().chain(statements.iter().map(|statement| &statement.sql)).map(String::as_str);
        self.end(sql.collect(), "COMMIT").await
    }

    async fn send(&mut self, sql: &str) -> Result<Vec<Reply>> {
        let result = self.exchange(sql).await;
        if self.is_callers() && matches!(result, Err(Error::Busy)) {
            // With `innodb_rollback_on_timeout` the transaction has gone too, and an error carries no status.
            self.exchange("DO 0").await?;
        }
        let has_status = matches!(result, Ok(_) | Err(Error::Busy));
        if has_status && self.phase == Phase::Open && self.in_transaction() == Some(false) {
            return Err(Error::TransactionRolledBack);
        }
        result
    }

    async fn exchange(&mut self, sql: &str) -> Result<Vec<Reply>> {
        let result = match &mut self.link {
            Link::Callers(wire) => wire.send(sql).await.map_err(Error::from_driver),
            Link::Own { checkout, tag, limit } => {
                let answer = timeout(*limit, checkout.send(*tag, sql)).await;
                let result = answer.unwrap_or_else(|_| Err(self.database.silent()));
                if self.phase != Phase::Open && !matches!(result, Ok(_) | Err(Error::Busy)) {
                    checkout.invalidate();
                }
                result
            }
        };
        result.map_err(|error| self.failed(error))
    }

    fn failed(&mut self, error: Error) -> Error {
        match (&error, &mut self.link) {
            (Error::TransactionRolledBack, _) => self.database.stats.lock().deadlocks += 1,
            (Error::Unavailable(_) | Error::ReadOnly, Link::Own { checkout, .. }) => {
                checkout.invalidate();
                self.database.forget_idle();
            }
            _ => {}
        }
        error
    }

    fn in_transaction(&mut self) -> Option<bool> {
        match &mut self.link {
            Link::Own { checkout, .. } => checkout.connection()?.conn.in_transaction(),
            Link::Callers(wire) => wire.in_transaction(),
        }
    }

    pub(super) fn into_checkout(self) -> Option<Checkout> {
        match self.link {
            Link::Own { checkout, .. } => Some(checkout),
            Link::Callers(_) => None,
        }
    }

    pub(crate) async fn close(self) {
        if let Some(checkout) = self.into_checkout() {
            checkout.close().await;
        }
    }
}
