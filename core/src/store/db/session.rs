use std::mem;
use std::time::Duration;

use mysql_async::{Row, Transaction};
use tokio::time::timeout;

use super::checkout::Checkout;
use super::connection::{LONG_SILENCE, SILENCE, Timeouts};
use super::server::Flavor;
use super::wire::{Answer, Reply, Wire};
use super::{Database, Tag};
use crate::stats::Recorder;
use crate::store::hooks::{Hooks, Standalone};
use crate::store::sql::{NOW, Script, Statement, columns, select_or_fail, unreadable};
use crate::store::tables::Tables;
use crate::{Error, Result, Timestamp};

const BYTES_PER_PACKET: usize = 1024 * 1024;
const OUT_OF_RANGE: u16 = 1690;

/// Statements on a connection of the core's or in a caller's transaction.
///
/// Dropping it rolls back a transaction of the core's own.
pub(crate) struct Session<'a> {
    database: &'a Database,
    link: Link<'a>,
    phase: Phase,
    /// Whether the server allows it [`LONG_SILENCE`], except in transactions that lock rows.
    may_pause: bool,
    queued: Queued,
}

/// Statements that share the round trip of whichever come next.
#[derive(Default)]
enum Queued {
    #[default]
    Nothing,
    Unsent(Script),
    Sent(Result<Vec<Reply>>),
}

enum Link<'a> {
    Own { checkout: Checkout, tag: Tag, limit: Duration },
    Callers(&'a mut dyn Wire),
}

/// What must be true for an answer to be right. A refusal writes nothing that could fail, so it is checked with the read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::store) enum Check {
    /// No rollout that this process is unaware of keeps the holds elsewhere.
    Read,
    /// The server also takes writes. A demoted primary or an Aurora reader would answer from stale rows.
    Primary,
    /// Also, no rollout begins until the transaction ends.
    Claim,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Autocommit,
    /// `START TRANSACTION` will go with the next statement.
    Beginning {
        has_prelude: bool,
    },
    Open,
}

impl<'a> Session<'a> {
    pub(super) fn own(database: &'a Database, checkout: Checkout, tag: Tag, limit: Duration) -> Self {
        let link = Link::Own { checkout, tag, limit };
        Self { database, link, phase: Phase::Autocommit, may_pause: false, queued: Queued::Nothing }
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
        mem::replace(&mut checkout.connection()?.timeouts, new)
    }

    pub(crate) fn callers(database: &'a Database, transaction: &'a mut Transaction<'_>) -> Result<Self> {
        // Outside a transaction each statement would commit alone. After an error the status is unknown, and the check
        // after the first statement catches it.
        if transaction.in_transaction() == Some(false) {
            return Err(Error::TransactionRolledBack);
        }
        let link = Link::Callers(transaction);
        Ok(Self { database, link, phase: Phase::Open, may_pause: false, queued: Queued::Nothing })
    }

    pub(in crate::store) fn tables(&self) -> &'a Tables {
        &self.database.tables
    }

    /// A caller's transaction takes no part in a rollout, whatever its process does.
    pub(in crate::store) fn hooks(&self) -> &'static dyn Hooks {
        if self.is_callers() { &Standalone } else { self.database.hooks }
    }

    pub(in crate::store) fn flavor(&self) -> Flavor {
        *self.database.flavor.lock()
    }

    /// MariaDB's `SKIP LOCKED` joins a held row's queue for an instant, and can then be taken for part of a deadlock.
    pub(in crate::store) fn queues_for_skipped_rows(&self) -> bool {
        self.flavor() != Flavor::Mysql
    }

    fn uses_nowait(&self) -> bool {
        self.flavor() == Flavor::Mariadb { survives_nowait: true }
    }

    /// Locks rows without joining a queue, for [`Session::query_if_free`].
    pub(in crate::store) fn for_update_if_free(&self) -> &'static str {
        if self.uses_nowait() { "FOR UPDATE NOWAIT" } else { "FOR UPDATE SKIP LOCKED" }
    }

    pub(in crate::store) fn for_share_if_free(&self) -> &'static str {
        match self.flavor() {
            Flavor::Mysql => "FOR SHARE SKIP LOCKED",
            Flavor::Mariadb { survives_nowait: true } => "LOCK IN SHARE MODE NOWAIT",
            Flavor::Mariadb { survives_nowait: false } => "LOCK IN SHARE MODE SKIP LOCKED",
        }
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
            self.phase = Phase::Beginning { has_prelude: true };
        }
    }

    /// The same, for work that must go on while a reservation table is locked.
    pub(crate) fn begin_on_ledger(&mut self) {
        if self.phase == Phase::Autocommit {
            self.phase = Phase::Beginning { has_prelude: false };
        }
    }

    /// The hooks' first statement of a transaction, if they have one. `select` is its verb, with any time limit.
    pub(in crate::store) fn prelude(&self, select: &str) -> Option<String> {
        self.hooks().prelude(self.tables(), select)
    }

    /// The statements that start the transaction, unless it is open.
    fn start(&mut self) -> Vec<String> {
        let mut start = vec!["START TRANSACTION".to_owned()];
        if self.may_pause && self.phase != Phase::Open {
            start.push(SILENCE.to_string());
            self.record_timeouts(None);
        }
        match mem::replace(&mut self.phase, Phase::Open) {
            Phase::Open => start.clear(),
            Phase::Beginning { has_prelude: true } => start.extend(self.prelude("SELECT")),
            Phase::Beginning { has_prelude: false } | Phase::Autocommit => {}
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
        self.end(Vec::new(), "COMMIT").await.result
    }

    pub(crate) async fn rollback(&mut self) -> Result<()> {
        self.queued = Queued::Nothing;
        self.end(Vec::new(), "ROLLBACK").await.result
    }

    async fn end(&mut self, last_statements: Vec<&str>, verb: &str) -> Answer {
        let mut answer = Answer { replies: Vec::new(), result: Ok(()) };
        if self.is_callers() {
            return answer;
        }
        // No transaction commits without its queued statements.
        if let Err(error) = self.flush().await {
            return Answer::failed(error);
        }
        if self.phase == Phase::Open {
            let relax = self.may_pause.then(|| LONG_SILENCE.to_string());
            let mut sql = last_statements;
            sql.extend(relax.as_deref().into_iter().chain([verb]));
            answer = self.exchange(&sql.join("; ")).await;
        }
        if answer.result.is_ok() {
            self.phase = Phase::Autocommit;
        }
        answer
    }

    /// The rows of all the statements.
    pub(in crate::store) async fn query(&mut self, script: impl Into<Script>) -> Result<Vec<Row>> {
        Ok(self.run(script).await?.into_iter().flat_map(|reply| reply.rows).collect())
    }

    /// The same for reads that wait for no lock. A held row is left out, or else makes this `None`.
    pub(in crate::store) async fn query_if_free(&mut self, script: Script) -> Result<Option<Vec<Row>>> {
        let starts_with_prelude =
            self.uses_nowait() && self.phase == (Phase::Beginning { has_prelude: true }) && self.prelude("").is_some();
        if starts_with_prelude && !script.is_empty() {
            // Apart, so that a wait for the tables cannot pass for a held row.
            let start = self.start().join("; ");
            self.send(&start).await?;
        }
        match self.query(script).await {
            Err(Error::Busy) if self.uses_nowait() => Ok(None),
            result => result.map(Some),
        }
    }

    /// The rows of each script, all in one round trip.
    pub(in crate::store) async fn query_each(&mut self, scripts: Vec<Script>) -> Result<Vec<Vec<Row>>> {
        let lengths: Vec<_> = scripts.iter().map(|script| script.0.len()).collect();
        let mut replies =
            self.run(Script(scripts.into_iter().flat_map(|script| script.0).collect())).await?.into_iter();
        Ok(lengths
            .into_iter()
            .map(|length| replies.by_ref().take(length).flat_map(|reply| reply.rows).collect())
            .collect())
    }

    /// The rows, and the database's clock just afterwards, if this process may decide on them.
    pub(in crate::store) async fn query_on_primary(
        &mut self,
        script: impl Into<Script>,
    ) -> Result<(Vec<Row>, Timestamp)> {
        self.query_checked(script.into(), Check::Primary).await
    }

    pub(in crate::store) async fn query_checked(
        &mut self,
        script: Script,
        check: Check,
    ) -> Result<(Vec<Row>, Timestamp)> {
        let (mut rows, now) = self.query_each_checked(vec![script], check).await?;
        Ok((rows.pop().unwrap_or_default(), now))
    }

    pub(in crate::store) async fn query_each_checked(
        &mut self,
        mut scripts: Vec<Script>,
        check: Check,
    ) -> Result<(Vec<Vec<Row>>, Timestamp)> {
        let excluded = self.hooks().is_excluded(self.tables(), check == Check::Claim);
        scripts.push(format!("SELECT {NOW}, @@global.read_only, @@global.innodb_read_only, {excluded}").into());
        let mut rows = self.query_each(scripts).await?;
        let status = rows.pop().and_then(|mut rows| rows.pop()).ok_or_else(|| unreadable("no clock"))?;
        let (now, server, engine, is_excluded): (u64, String, String, Option<bool>) = columns(status)?;
        if check != Check::Read && [server, engine].iter().any(|read_only| !matches!(read_only.as_str(), "0" | "OFF")) {
            return Err(self.failed(Error::ReadOnly));
        }
        if is_excluded == Some(true) { Err(Error::RolloutUnderWay) } else { Ok((rows, Timestamp::from_micros(now))) }
    }

    /// The database's clock, if the server takes writes and this process may make them.
    pub(crate) async fn now(&mut self) -> Result<Timestamp> {
        Ok(self.query_on_primary(Script::default()).await?.1)
    }

    /// Sends `script` in front of the next statements. If it fails, so does all that follows until [`Session::flush`].
    pub(in crate::store) fn queue(&mut self, script: Script) {
        self.queued = Queued::Unsent(script);
    }

    /// The replies to the queued statements, which are sent now if no others have followed them.
    pub(in crate::store) async fn flush(&mut self) -> Result<Vec<Reply>> {
        match mem::take(&mut self.queued) {
            Queued::Nothing => Ok(Vec::new()),
            Queued::Unsent(script) => self.run(script).await,
            Queued::Sent(replies) => replies,
        }
    }

    /// One reply for each statement.
    pub(in crate::store) async fn run(&mut self, script: impl Into<Script>) -> Result<Vec<Reply>> {
        let script = script.into();
        let mut all = match &mut self.queued {
            Queued::Unsent(queued) if !script.is_empty() => mem::take(queued),
            Queued::Sent(Err(error)) => return Err(error.clone()),
            _ => return self.send_script(script).await.into_result(),
        };
        let queued = all.0.len();
        all.append(script);
        let Answer { mut replies, result } = self.send_script(all).await;
        if let Err(error) = &result
            && replies.len() < queued
        {
            self.queued = Queued::Sent(Err(error.clone()));
        } else {
            self.queued = Queued::Sent(Ok(replies.drain(..queued.min(replies.len())).collect()));
        }
        result.map(|()| replies)
    }

    async fn send_script(&mut self, Script(statements): Script) -> Answer {
        let mut replies = Vec::with_capacity(statements.len());
        let mut unsent = statements.iter().peekable();
        while unsent.peek().is_some() {
            let start = if matches!(self.phase, Phase::Beginning { .. }) { self.start() } else { Vec::new() };
            let mut packet = start.join("; ");
            while let Some(statement) = unsent.next_if(|_| packet.len() < BYTES_PER_PACKET) {
                packet.push_str(if packet.is_empty() { "" } else { "; " });
                packet.push_str(&statement.sql);
            }
            let answer = self.send_packet(&packet).await;
            replies.extend(answer.replies.into_iter().skip(start.len()));
            if answer.result.is_err() {
                return Answer { replies, result: answer.result };
            }
        }
        let is_wrong =
            |(statement, reply): (&Statement, &Reply)| statement.must_affect.is_some_and(|n| n != reply.affected);
        if statements.iter().zip(&replies).any(is_wrong) {
            return Answer::failed(missing_rows());
        }
        Answer { replies, result: Ok(()) }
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

    /// Marks the start of several writes, for [`Session::undo_on_error`].
    pub(crate) async fn set_savepoint(&mut self) -> Result<()> {
        if self.is_callers() { self.send("SAVEPOINT holdup_steps").await.map(drop) } else { Ok(()) }
    }

    /// After an error, undoes the writes since the savepoint in a transaction that the caller might still commit.
    pub(crate) async fn undo_on_error(&mut self, result: Result<()>) -> Result<()> {
        if self.is_callers() && !matches!(result, Ok(()) | Err(Error::TransactionRolledBack | Error::Unavailable(_))) {
            self.send("ROLLBACK TO SAVEPOINT holdup_steps").await.map_err(|_| Error::TransactionRolledBack)?;
        }
        result
    }

    /// In one round trip, where the writes fit in a packet.
    pub(crate) async fn write_and_commit(&mut self, writes: Script) -> Result<()> {
        self.write_and_commit_if(Script::default(), writes).await.map(drop)
    }

    /// The same, after `conditions`: statements of [`select_or_fail`] that wait for no lock. If one is not met, nothing
    /// is written, the transaction stays open and this is false.
    pub(in crate::store) async fn write_and_commit_if(&mut self, conditions: Script, writes: Script) -> Result<bool> {
        let uses_nowait = self.uses_nowait();
        let is_unmet = |error: &Error| {
            matches!(error, Error::Database { code: OUT_OF_RANGE, .. }) || (uses_nowait && *error == Error::Busy)
        };
        let bytes: usize = conditions.0.iter().chain(&writes.0).map(|statement| statement.sql.len()).sum();
        if self.is_callers() || writes.is_empty() || bytes > BYTES_PER_PACKET {
            match self.run(conditions).await {
                Err(error) if is_unmet(&error) => return Ok(false),
                result => result?,
            };
            self.write(writes).await?;
            return self.commit().await.map(|()| true);
        }
        let mut sql = self.start();
        let positions = sql.len()..sql.len() + conditions.0.len();
        for Statement { sql: statement, must_affect } in conditions.0.into_iter().chain(writes.0) {
            sql.push(statement);
            sql.extend(must_affect.map(|rows| select_or_fail(format_args!("ROW_COUNT() = {rows}"))));
        }
        let Answer { replies, result } = self.end(sql.iter().map(String::as_str).collect(), "COMMIT").await;
        match result {
            Err(error) if positions.contains(&replies.len()) && is_unmet(&error) => Ok(false),
            Err(Error::Database { code: OUT_OF_RANGE, .. }) => Err(missing_rows()),
            result => result.map(|()| true),
        }
    }

    async fn send(&mut self, sql: &str) -> Result<Vec<Reply>> {
        self.send_packet(sql).await.into_result()
    }

    /// Fails if the transaction has ended by itself.
    async fn send_packet(&mut self, sql: &str) -> Answer {
        let answer = self.exchange(sql).await;
        // With `innodb_rollback_on_timeout` the transaction has gone too, and an error carries no status.
        if self.is_callers()
            && answer.result == Err(Error::Busy)
            && let Err(error) = self.exchange("DO 0").await.result
        {
            return Answer::failed(error);
        }
        let has_status = matches!(answer.result, Ok(()) | Err(Error::Busy));
        if has_status && self.phase == Phase::Open && self.in_transaction() == Some(false) {
            return Answer::failed(Error::TransactionRolledBack);
        }
        answer
    }

    async fn exchange(&mut self, sql: &str) -> Answer {
        let Answer { replies, result } = match &mut self.link {
            Link::Callers(wire) => wire.send(sql).await,
            Link::Own { checkout, tag, limit } => {
                let answer = timeout(*limit, checkout.send(*tag, sql)).await;
                let answer = answer.unwrap_or_else(|_| Answer::failed(self.database.silent()));
                let has_ended_well = matches!(answer.result, Ok(()) | Err(Error::Busy));
                if checkout.is_pooled() && self.phase != Phase::Open && !has_ended_well {
                    checkout.invalidate();
                }
                answer
            }
        };
        Answer { replies, result: result.map_err(|error| self.failed(error)) }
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

fn missing_rows() -> Error {
    Error::Inconsistent("a row that was to be deleted is missing".into())
}
