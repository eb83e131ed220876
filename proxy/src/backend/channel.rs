//! The proxy's own commands on a logged-in backend connection.

use std::net::SocketAddr;
use std::sync::Arc;

use holdup_wire::{
    Capabilities, Change, Command, MAX_PAYLOAD_BYTES, OkPacket, Part, ProtocolError, Reply, ServerError, StatementId,
    Status, code, column_collation, query_payload, row_values, set_statement_id, write_message,
};

use super::BackendId;
use super::defaults::Shown;
use super::variables::{RESULTS, Variables, assignment};
use crate::fault::{CUT_SHORT, Fault};
use crate::net::Link;

/// Above the longest stored program that the catalogue may list.
const MAX_OWN_MESSAGE_BYTES: usize = 64 << 20;

const MAX_ATTEMPTS: usize = 4;

/// `max_join_size`, which MySQL also applies to `SHOW`.
const TOO_BIG_SELECT: u16 = 1104;

const NO_LIMIT: &str = "18446744073709551615";

/// What the proxy's own longer queries need of a session. Each server has one of the two time limits.
pub(super) const NEUTRAL: [(&str, &str); 5] = [
    ("autocommit", "ON"),
    ("character_set_results", "utf8mb4"),
    ("sql_select_limit", NO_LIMIT),
    ("max_execution_time", "0"),
    ("max_statement_time", "0.000000"),
];

/// MySQL's id for a connection, and the server that it means something to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Thread {
    pub(crate) id: u32,
    pub(crate) backend: BackendId,
    /// The server's name may have led to several.
    pub(crate) peer: SocketAddr,
}

/// What the server has said about the session's transaction.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Progress {
    pub(crate) status: Status,
    pub(crate) tables_locked: bool,
    /// Opened since this was last taken.
    pub(crate) transactions: u32,
    /// Whether `ROW_COUNT()` is that of a client's statement, with none of the proxy's own after it.
    pub(crate) has_client_counts: bool,
    /// Whether `FOUND_ROWS()` is that of the client that has the connection.
    pub(crate) has_client_found_rows: bool,
    /// Without autocommit, reading a non-transactional table takes locks and leaves the status flag clear.
    has_implicit_transaction: bool,
    has_characteristics: bool,
}

impl Progress {
    pub(crate) fn new(status: Status) -> Self {
        Self {
            status,
            tables_locked: false,
            transactions: 0,
            has_client_counts: false,
            has_client_found_rows: false,
            has_implicit_transaction: false,
            has_characteristics: false,
        }
    }

    pub(crate) fn note_status(&mut self, status: Status) {
        self.transactions += u32::from((status - self.status).contains(Status::SERVER_STATUS_IN_TRANS));
        self.has_characteristics &= !(self.status - status).contains(Status::SERVER_STATUS_IN_TRANS);
        self.status = status;
    }

    pub(crate) fn note(&mut self, change: &Change<'_>) {
        match change {
            Change::Transaction(state) => {
                self.has_implicit_transaction = state.starts_with(b"I");
                self.tables_locked = state.ends_with(b"L");
            }
            Change::Characteristics(sql) => self.has_characteristics = !sql.is_empty(),
            _ => {}
        }
    }

    pub(crate) fn autocommits(&self) -> bool {
        self.status.contains(Status::SERVER_STATUS_AUTOCOMMIT)
    }

    /// Whether a transaction is open, or a `SET TRANSACTION` is waiting for one.
    pub(crate) fn in_transaction(&self) -> bool {
        self.status.contains(Status::SERVER_STATUS_IN_TRANS)
            || self.has_characteristics
            || (self.has_implicit_transaction && !self.autocommits())
    }
}

/// The whole reply to one of the proxy's own commands.
#[derive(Default)]
pub(crate) struct Answer {
    pub(crate) first: Option<Part>,
    pub(crate) definitions: Vec<Vec<u8>>,
    pub(crate) rows: Vec<Vec<u8>>,
    /// The payload of the last OK packet.
    pub(crate) end: Vec<u8>,
}

impl Answer {
    /// The rows as text, with an empty string for NULL.
    pub(crate) fn texts(&self) -> Result<Vec<Vec<String>>, ProtocolError> {
        let text = |value: Option<&[u8]>| String::from_utf8_lossy(value.unwrap_or_default()).into_owned();
        self.rows.iter().map(|row| Ok(row_values(row)?.into_iter().map(text).collect())).collect()
    }
}

/// The rows of a `SHOW STATUS` or `SHOW VARIABLES`.
pub(super) fn by_name(rows: Vec<Vec<String>>) -> Shown {
    rows.into_iter().filter_map(|row| <[String; 2]>::try_from(row).ok().map(Into::into)).collect()
}

/// A logged-in connection, for commands of the proxy's own.
pub(crate) struct Channel {
    pub(crate) link: Link,
    pub(crate) capabilities: Capabilities,
    pub(crate) progress: Progress,
    pub(crate) is_mariadb: bool,
    pub(crate) thread: Thread,
    pub(crate) local_port: u16,
    /// Packets that are yet to be sent.
    pub(crate) out: Vec<u8>,
    /// Commands whose replies have not been read. While there are any, the connection can only be closed.
    pub(crate) unanswered: usize,
}

impl Channel {
    pub(crate) fn enqueue(&mut self, payload: &[u8]) {
        write_message(&mut self.out, &mut 0, payload);
        self.unanswered += usize::from(Command::parse(payload).is_answered());
    }

    pub(crate) fn enqueue_query(&mut self, sql: impl AsRef<[u8]>) {
        const KEEP_FOUND_ROWS: [&[u8]; 5] = [b"SET ", b"START ", b"SIGNAL ", b"SHOW WARNINGS", b"SHOW PROFILES"];
        self.progress.has_client_found_rows &= KEEP_FOUND_ROWS.iter().any(|start| sql.as_ref().starts_with(start));
        self.enqueue(&query_payload(sql.as_ref(), self.capabilities));
    }

    /// For a connection that no client uses.
    pub(super) fn enqueue_neutral_settings(&mut self) {
        let foreign = if self.is_mariadb { "max_execution_time" } else { "max_statement_time" };
        self.enqueue_query(assignment(NEUTRAL.into_iter().filter(|(name, _)| *name != foreign)));
    }

    /// Closing gets no reply, so it can go out whenever the connection is next used.
    pub(crate) fn close_statement(&mut self, id: StatementId) {
        let mut payload = [code::CLOSE_STATEMENT, 0, 0, 0, 0];
        set_statement_id(&mut payload, id);
        self.enqueue(&payload);
    }

    pub(crate) async fn flush(&mut self) -> Result<(), Fault> {
        let sent = self.link.write_all(&self.out).await;
        self.out.clear();
        // A server that hangs up on a command, as on one that is too large, says why first.
        sent.map_err(|error| self.link.parting_error().map_or_else(|| Fault::backend(error), Fault::Server))
    }

    /// Sends what is queued, and reads the next reply.
    pub(crate) async fn answer(&mut self, command: Command) -> Result<Answer, Fault> {
        self.flush().await?;
        self.progress.has_client_counts = false;
        let (mut reply, mut answer) = (Reply::to(command, self.capabilities), Answer::default());
        while !reply.is_complete() {
            let message = self.link.read_message(MAX_OWN_MESSAGE_BYTES).await.map_err(Fault::backend)?;
            let part = reply.follow(message.len().min(MAX_PAYLOAD_BYTES), &message)?;
            answer.first.get_or_insert(part);
            match part {
                Part::Definition { .. } => answer.definitions.push(message),
                Part::Row => answer.rows.push(message),
                Part::Done(completion) | Part::RowsEnd(completion) => {
                    self.progress.note_status(completion.status);
                    for change in OkPacket::parse(&message)?.changes() {
                        self.progress.note(&change?.0);
                    }
                    answer.end = message;
                }
                Part::Error => {
                    self.unanswered -= 1;
                    return Err(ServerError::parse(&message).ok_or(ProtocolError::Truncated)?.into());
                }
                _ => {}
            }
        }
        self.unanswered -= 1;
        Ok(answer)
    }

    /// Reads the replies to everything queued, and returns the first error among them.
    pub(crate) async fn settle(&mut self) -> Result<(), Fault> {
        let mut outcome = Ok(());
        while self.unanswered > 0 {
            match self.answer(Command::Query).await {
                Ok(_) => {}
                Err(error @ Fault::Server(_)) => outcome = outcome.and(Err(error)),
                Err(fault) => return outcome.and(Err(fault)),
            }
        }
        outcome
    }

    /// Runs a statement that can safely run again. The client's time limit applies to it, and a `KILL QUERY` that comes
    /// just too late for the client's statement hits it.
    pub(crate) async fn ask(&mut self, sql: impl AsRef<[u8]>) -> Result<Answer, Fault> {
        self.settle().await?;
        let mut attempts = 0;
        loop {
            attempts += 1;
            self.enqueue_query(&sql);
            match self.answer(Command::Query).await {
                Err(Fault::Server(error)) if CUT_SHORT.contains(&error.code) && attempts < MAX_ATTEMPTS => {}
                Err(Fault::Server(error)) if error.code == TOO_BIG_SELECT => return self.ask_big(sql.as_ref()).await,
                answer => return answer,
            }
        }
    }

    async fn ask_big(&mut self, sql: &[u8]) -> Result<Answer, Fault> {
        self.enqueue_query("SET SESSION sql_big_selects = 1");
        self.settle().await?;
        self.enqueue_query(sql);
        self.enqueue_query("SET SESSION sql_big_selects = 0");
        let answer = self.answer(Command::Query).await;
        self.settle().await.and(answer)
    }

    /// The values of some expressions, untouched by the session's result character set and row limit.
    pub(crate) async fn select(&mut self, expressions: &[impl AsRef<[u8]>]) -> Result<Vec<String>, Fault> {
        let casts: Vec<_> = expressions.iter().map(|one| [b"CAST(", one.as_ref(), b" AS BINARY)"].concat()).collect();
        let answer = self.ask([&b"SELECT "[..], &casts.join(&b','), b" LIMIT 1"].concat()).await?;
        let row = answer.texts()?.pop().filter(|row| row.len() == expressions.len());
        Ok(row.ok_or(ProtocolError::Expected("one row"))?)
    }

    pub(crate) async fn select_number(&mut self, expressions: &[&str]) -> Result<u64, Fault> {
        let first = self.select(expressions).await?.swap_remove(0);
        Ok(first.parse().map_err(|_| ProtocolError::Expected("a number"))?)
    }

    /// The session's carried variables, and all that it shows.
    pub(super) async fn read_variables(&mut self) -> Result<(Arc<Variables>, Shown), Fault> {
        const LIMITS: [&str; 2] = ["sql_big_selects", "sql_select_limit"];
        let limits = self.select(&LIMITS.map(|name| format!("@@{name}"))).await?;
        let is_limited = limits != ["1", NO_LIMIT];
        if is_limited {
            self.enqueue_query(assignment(LIMITS.into_iter().zip(["1", NO_LIMIT])));
        }
        let answer = self.ask("SHOW SESSION VARIABLES").await?;
        let mut shown = by_name(answer.texts()?);
        if is_limited {
            self.ask(assignment(LIMITS.into_iter().zip(limits.iter().map(String::as_str)))).await?;
            let big_selects = if limits[0] == "1" { "ON" } else { "OFF" };
            shown.extend(
                LIMITS.into_iter().zip([big_selects, &limits[1]]).map(|(name, value)| (name.into(), value.into())),
            );
        }
        let variables = Some(Variables::new(&shown, self.is_mariadb)).filter(|variables| variables.has("wait_timeout"));
        let variables = variables.ok_or(ProtocolError::Expected("the session's variables"))?;
        let collation = self.results_collation(&answer)?.filter(|_| !variables.get(RESULTS).is_empty());
        Ok((variables.with(collation.as_deref().map(|id| (RESULTS, id))), shown))
    }

    /// The id that an answer's first column was sent in, if a session can be given it again.
    pub(crate) fn results_collation(&self, answer: &Answer) -> Result<Option<String>, ProtocolError> {
        // MariaDB takes a collation only by name, and from here on its ids are not MySQL's.
        const FIRST_UNSHARED_ID: u16 = 248;
        let id = column_collation(answer.definitions.first().ok_or(ProtocolError::Expected("a column"))?)?;
        Ok((!self.is_mariadb || id < FIRST_UNSHARED_ID).then(|| id.to_string()))
    }

    /// Waits for the server to let go of the connection, so that the one that replaces it is not one too many.
    pub(crate) async fn close(mut self) {
        self.enqueue(&[code::QUIT]);
        if self.flush().await.is_ok() {
            let _ = tokio::time::timeout(std::time::Duration::from_secs(1), self.link.read_message(0)).await;
        }
    }
}

impl Drop for Channel {
    /// MySQL logs a connection that ends without a goodbye.
    fn drop(&mut self) {
        if self.unanswered == 0 && self.out.is_empty() {
            self.enqueue(&[code::QUIT]);
            self.link.try_write(&mut self.out);
        }
    }
}
