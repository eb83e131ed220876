//! Clients that repeat one operation as fast as they can.

use std::time::{Duration, Instant};

use holdup_throwaway_servers::Database;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, SslOpts};
use tokio::task::JoinSet;

use crate::Result;

pub(crate) const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, c CHAR(100)) \
    WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 1000) \
    SELECT id, REPEAT('x', 100) c FROM n";

pub(crate) const POINT: &str = "/* conn_tag:point */ SELECT c FROM t WHERE id = 7";

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Workload {
    /// One row by its key
    Point,
    /// 1,000 rows
    Rows,
    /// The point query as a prepared statement
    Prepared,
    /// The point query under 1,000 tags
    Tags,
    /// BEGIN, two point queries and COMMIT
    Transaction,
    /// An UPDATE by its key, which finds its value there already and so waits for no log
    Write,
    /// The point query, with a pool of 4
    Crowded,
    /// The point query over TLS, which HAProxy passes on without decrypting it
    Tls,
    /// A login, the point query and a goodbye
    Connect,
}

pub(crate) fn options(database: &Database, tls: bool) -> Opts {
    // The certificates are generated ones, on loopback.
    let unverified =
        || SslOpts::default().with_danger_accept_invalid_certs(true).with_danger_skip_domain_validation(true);
    // With both limits given, the driver asks for nothing at login.
    let options = OptsBuilder::from_opts(database.opts()).max_allowed_packet(Some(64 << 20)).wait_timeout(Some(28_800));
    options.ssl_opts(tls.then(unverified)).into()
}

pub(crate) struct Client {
    workload: Workload,
    connection: Conn,
}

impl Client {
    async fn operate(&mut self, number: usize) -> mysql_async::Result<()> {
        let connection = &mut self.connection;
        match self.workload {
            Workload::Point | Workload::Crowded | Workload::Tls => connection.query_drop(POINT).await,
            Workload::Rows => connection.query_drop("SELECT id, c FROM t /*action='list',conn_tag='rows'*/").await,
            Workload::Prepared => {
                connection.exec_drop("/* conn_tag:prepared */ SELECT c FROM t WHERE id = ?", (7,)).await
            }
            Workload::Tags => connection.query_drop(POINT.replace("point", &format!("tag_{}", number % 1000))).await,
            Workload::Write => {
                connection
                    .query_drop(format!("/* conn_tag:write */ UPDATE t SET c = c WHERE id = {}", number % 1000))
                    .await
            }
            Workload::Transaction => {
                for sql in ["BEGIN", POINT, POINT, "COMMIT"] {
                    connection.query_drop(sql).await?;
                }
                Ok(())
            }
            Workload::Connect => {
                let mut visitor = Conn::new(connection.opts().clone()).await?;
                visitor.query_drop(POINT).await?;
                visitor.disconnect().await
            }
        }
    }
}

pub(crate) async fn connect(database: &Database, workload: Workload, count: usize) -> Result<Vec<Client>> {
    let mut clients = Vec::new();
    for _ in 0..count {
        clients.push(Client { workload, connection: Conn::new(options(database, workload == Workload::Tls)).await? });
    }
    Ok(clients)
}

/// Returns the time that each operation took.
pub(crate) async fn run(clients: Vec<Client>, length: Duration) -> Result<Vec<Duration>> {
    let end = Instant::now() + length;
    let repeat = |(index, mut client): (usize, Client)| async move {
        let mut times = Vec::new();
        while let Some(start) = Some(Instant::now()).filter(|now| *now < end) {
            client.operate(index * 61 + times.len()).await?;
            times.push(start.elapsed());
        }
        client.connection.disconnect().await.map(|()| times)
    };
    let running: JoinSet<_> = clients.into_iter().enumerate().map(repeat).collect();
    Ok(running.join_all().await.into_iter().collect::<mysql_async::Result<Vec<_>>>()?.concat())
}
