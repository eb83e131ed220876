use std::time::Duration;

use mysql_async::{Row, Transaction};
use parking_lot::MutexGuard;
use tokio::time::timeout;

use super::pool::{Connection, Lease};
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
/// Dropping it closes a connection that is in a transaction or in doubt, and returns any other to the pool.
pub(crate) struct Session<'a> {
    database: &'a Database,
    link: Link<'a>,
    pub(crate) shop: ShopId,
    phase: Phase,
}

enum Link<'a> {
    Own { connection: Option<Connection>, lease: Option<Lease<'a>>, tag: Tag, limit: Duration, is_sound: bool },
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
    pub(super) fn own(
        database: &'a Database,
        connection: Connection,
        lease: Option<Lease<'a>>,
        shop: ShopId,
        tag: Tag,
        limit: Duration,
    ) -> Self {
        let link = Link::Own { connection: Some(connection), lease, tag, limit, is_sound: true };
        Self { database, link, shop, phase: Phase::Autocommit }
    }

    pub(crate) fn callers(database: &'a Database, transaction: &'a mut Transaction<'_>, shop: ShopId) -> Result<Self> {
        // Outside a transaction each statement would commit alone. After an error the status is unknown, and the check
        // after the first statement catches it.
        if transaction.in_transaction() == Some(false) {
            return Err(Error::TransactionRolledBack);
        }
        Ok(Self { database, link: Link::Callers(transaction), shop, phase: Phase::Open })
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
        self.end("COMMIT").await
    }

    pub(crate) async fn rollback(&mut self) -> Result<()> {
        self.end("ROLLBACK").await
    }

    /// `sql` ends with the statement that ends the transaction.
    async fn end(&mut self, sql: &str) -> Result<()> {
        if self.is_callers() {
            return Ok(());
        }
        if self.phase == Phase::Open {
            self.exchange(sql).await?;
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
    /// A demoted primary would answer from stale rows, and a refusal writes nothing that could fail. So this also
    /// checks that the server takes writes.
    pub(crate) async fn query_on_primary(&mut self, script: impl Into<Script>) -> Result<(Vec<Row>, Timestamp)> {
        let mut script = script.into();
        script.append(format!("SELECT {NOW}, @@global.read_only"));
        let mut rows = self.query(script).await?;
        let (now, read_only): (u64, String) = columns(rows.pop().ok_or_else(|| unreadable("no clock"))?)?;
        if !matches!(read_only.as_str(), "0" | "OFF") {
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
        let sql: Vec<_> = start
            .iter()
            .map(String::as_str)
            .chain(statements.iter().map(|statement| statement.sql.as_str()))
            .chain(["COMMIT"])
            .collect();
        self.end(&sql.join("; ")).await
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
            Link::Own { connection: Some(Connection { conn, .. }), tag, limit, is_sound: is_sound @ true, .. } => {
                *is_sound = false;
                let result = match timeout(*limit, conn.send(&[tag.comment(), sql].concat())).await {
                    Ok(result) => result.map_err(Error::from_driver),
                    Err(_) => Err(self.database.silent()),
                };
                *is_sound = match &result {
                    Ok(_) => true,
                    Err(error) => self.phase == Phase::Open || *error == Error::Busy,
                };
                result
            }
            Link::Own { .. } => return Err(Error::Unavailable("the connection was lost".into())),
        };
        result.map_err(|error| self.failed(error))
    }

    fn failed(&mut self, error: Error) -> Error {
        match (&error, &mut self.link) {
            (Error::TransactionRolledBack, _) => self.database.stats.lock().deadlocks += 1,
            (Error::Unavailable(_) | Error::ReadOnly, Link::Own { is_sound, .. }) => {
                *is_sound = false;
                self.database.forget_idle();
            }
            _ => {}
        }
        error
    }

    fn in_transaction(&self) -> Option<bool> {
        match &self.link {
            Link::Own { connection, .. } => connection.as_ref()?.conn.in_transaction(),
            Link::Callers(wire) => wire.in_transaction(),
        }
    }

    pub(super) fn into_connection(mut self) -> Option<Connection> {
        match &mut self.link {
            Link::Own { connection, .. } => connection.take(),
            Link::Callers(_) => None,
        }
    }

    pub(crate) async fn close(self) {
        if let Some(connection) = self.into_connection() {
            connection.close().await;
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if let Link::Own { connection, lease: Some(_), is_sound: true, .. } = &mut self.link
            && self.phase != Phase::Open
            && let Some(connection) = connection.take()
        {
            self.database.put_idle(connection);
        }
    }
}
