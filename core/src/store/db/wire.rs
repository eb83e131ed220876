//! One round trip, on a connection or in a transaction.

use futures_util::future::BoxFuture;
use mysql_async::consts::StatusFlags;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row, Transaction};

/// One statement's answer.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) rows: Vec<Row>,
    pub(crate) affected: u64,
}

pub(super) trait Wire: Send {
    fn send<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, mysql_async::Result<Vec<Reply>>>;
    /// `None` after an error, which carries no status.
    fn in_transaction(&self) -> Option<bool>;
}

impl<T: Queryable + HasConn> Wire for T {
    fn send<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, mysql_async::Result<Vec<Reply>>> {
        Box::pin(round_trip(self, sql))
    }

    fn in_transaction(&self) -> Option<bool> {
        Some(self.conn().last_ok_packet()?.status_flags().contains(StatusFlags::SERVER_STATUS_IN_TRANS))
    }
}

pub(super) async fn round_trip(conn: &mut impl Queryable, sql: &str) -> mysql_async::Result<Vec<Reply>> {
    let mut results = conn.query_iter(sql).await?;
    let mut replies = Vec::new();
    while results.columns().is_some() {
        let mut reply = Reply { rows: Vec::new(), affected: results.affected_rows() };
        while let Some(row) = results.next().await? {
            reply.rows.push(row);
        }
        replies.push(reply);
    }
    // A later statement's error shows only here.
    results.drop_result().await?;
    Ok(replies)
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
