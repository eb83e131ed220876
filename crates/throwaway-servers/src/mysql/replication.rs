//! Replication between throwaway servers, and the steps of a switch.

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use super::{Flavor, Mysql, MysqlBuilder};
use crate::Error;

impl MysqlBuilder {
    /// Turns GTIDs on, for a server that will replicate or have replicas. Each of those needs an id of its own.
    pub fn replicating(self, server_id: u32) -> Self {
        // MariaDB always has GTIDs, and does not know the options for them.
        let gtids = self.arg("--loose-gtid-mode=ON").arg("--loose-enforce-gtid-consistency=ON");
        gtids.arg("--log-slave-updates=ON").arg(format!("--server-id={server_id}"))
    }
}

impl Mysql {
    /// Makes it a read-only replica of `source`.
    pub async fn follow(&self, source: &Self) -> Result<(), Error> {
        let (port, user, password) = (source.port(), Self::USER, source.password());
        let change = match self.flavor() {
            Flavor::Mysql => format!(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = '{user}', \
                 SOURCE_PASSWORD = '{password}', SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1"
            ),
            Flavor::Mariadb => format!(
                "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = '{user}', \
                 MASTER_PASSWORD = '{password}', MASTER_USE_GTID = current_pos"
            ),
        };
        self.demote().await?;
        self.run(&format!("STOP REPLICA; {change}; START REPLICA")).await.map(drop)
    }

    /// Makes it read-only. On MariaDB that does not stop [`Mysql::USER`].
    pub async fn demote(&self) -> Result<(), Error> {
        let variable = if self.flavor() == Flavor::Mysql { "super_read_only" } else { "read_only" };
        self.run(&format!("SET GLOBAL {variable} = ON")).await.map(drop)
    }

    /// Ends its replication, and makes it writable.
    pub async fn promote(&self) -> Result<(), Error> {
        self.run("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF").await.map(drop)
    }

    /// Waits up to a minute for all that `source` has committed, and says whether that has arrived.
    pub async fn catch_up_with(&self, source: &Self) -> Result<bool, Error> {
        let (variable, function) = match self.flavor() {
            Flavor::Mysql => ("gtid_executed", "WAIT_FOR_EXECUTED_GTID_SET"),
            Flavor::Mariadb => ("gtid_binlog_pos", "MASTER_GTID_WAIT"),
        };
        let read = format!("SELECT @@GLOBAL.{variable}");
        let position = source.run(&read).await?;
        // MariaDB's wait leaves out what the server wrote itself.
        Ok(self.run(&read).await? == position
            || self.run(&format!("SELECT {function}('{position}', 60)")).await? == "0")
    }

    /// Returns the first value of the first result, if it has one.
    async fn run(&self, sql: &str) -> Result<String, Error> {
        let mut connection = Conn::new(self.opts()).await?;
        let mut results = connection.query_iter(sql).await?;
        let first = results.collect::<String>().await?.pop();
        results.drop_result().await?;
        connection.disconnect().await?;
        Ok(first.unwrap_or_default())
    }
}
