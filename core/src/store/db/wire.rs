//! One round trip, on a connection or in a transaction.

use futures_util::future::BoxFuture;
use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Transaction};

use crate::{Error, Result};

/// One statement's answer.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) rows: Vec<Row>,
    pub(crate) affected: u64,
}

/// What came of several statements. The server stops at the first that fails.
#[derive(Debug)]
pub(super) struct Answer {
    /// One for each statement that succeeded.
    pub(super) replies: Vec<Reply>,
    pub(super) result: Result<()>,
}

impl Answer {
    pub(super) fn failed(error: Error) -> Self {
        Self { replies: Vec::new(), result: Err(error) }
    }

    pub(super) fn into_result(self) -> Result<Vec<Reply>> {
        self.result.map(|()| self.replies)
    }
}

pub(super) trait Wire: Send {
    fn send<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, Answer>;
    /// `None` after an error, which carries no status.
    fn in_transaction(&self) -> Option<bool>;
}

impl<T: Queryable + HasConn> Wire for T {
    fn send<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, Answer> {
        Box::pin(round_trip(self, sql))
    }

    fn in_transaction(&self) -> Option<bool> {
        Some(self.conn().last_ok_packet()?.status_flags().contains(StatusFlags::SERVER_STATUS_IN_TRANS))
    }
}

pub(super) async fn round_trip(conn: &mut impl Queryable, sql: &str) -> Answer {
    let mut replies = Vec::new();
    let result = read_replies(conn, sql, &mut replies).await.map_err(Error::from_driver);
    Answer { replies, result }
}

async fn read_replies(conn: &mut impl Queryable, sql: &str, replies: &mut Vec<Reply>) -> mysql_async::Result<()> {
    let mut results = conn.query_iter(sql).await?;
    while results.columns().is_some() {
        let mut reply = Reply { rows: Vec::new(), affected: results.affected_rows() };
        while let Some(row) = results.next().await? {
            reply.rows.push(row);
        }
        replies.push(reply);
    }
    // A later statement's error shows only here.
    results.drop_result().await
}

pub(super) trait HasConn {
    fn conn(&self) -> &Conn;
}

impl HasConn for Conn {
    fn conn(&self) -> &Conn {
        self
    }
}

impl HasConn for Transaction<'_> {
    fn conn(&self) -> &Conn {
        self
    }
}
