//! What sampling costs the server while hundreds of statements wait for one row.

use std::time::{Duration, Instant};

use holdup_throwaway_servers::{Mysql, PrivateDir};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Result;
use crate::peer::Peer;

const WAITERS: u32 = 500;
const MEASUREMENT: Duration = Duration::from_secs(15);

/// The time of the monitor's statements at the server, which is at least their CPU time.
const MONITOR_SECONDS: &str = "SELECT SUM(SUM_TIMER_WAIT) / 1e12 FROM \
                               performance_schema.events_statements_summary_by_user_by_event_name WHERE USER = 'sampler'";

pub(crate) async fn measure(server: &Mysql, home: &PrivateDir) -> Result<()> {
    println!("\nThe server's time in the monitor's statements, with {WAITERS} waiters on one row");
    let mut admin = Conn::new(server.opts()).await?;
    let setup = format!(
        "CREATE USER sampler IDENTIFIED BY '{}'; GRANT PROCESS, SELECT, REPLICATION CLIENT ON *.* TO sampler; \
         CREATE TABLE hot (id INT PRIMARY KEY, sold INT); INSERT INTO hot VALUES (1, 0)",
        server.password()
    );
    admin.query_drop(setup).await?;
    let monitor = "monitor = { user = 'sampler', password_env = 'PASSWORD' }";
    // Waiters that time out and try again keep the proxy sampling as often as it ever does.
    for (name, timeout_seconds) in [("stuck", 600), ("retrying", 2)] {
        let proxy = Peer::pooled_with(server, home, WAITERS as usize + 1, 1, monitor)?;
        let mut holder = Conn::new(proxy.database.opts()).await?;
        holder.query_drop("BEGIN; UPDATE hot SET sold = 1 /* conn_tag:job */").await?;
        let mut waiters = JoinSet::new();
        for _ in 0..WAITERS {
            let mut waiter = Conn::new(proxy.database.opts()).await?;
            waiter.query_drop(format!("SET innodb_lock_wait_timeout = {timeout_seconds}")).await?;
            waiters.spawn(async move {
                let update = "UPDATE hot SET sold = sold + 1 WHERE id = 1 /* conn_tag:checkout */";
                while let Err(mysql_async::Error::Server(_)) = waiter.query_drop(update).await {}
            });
            sleep(Duration::from_secs(2) / WAITERS).await;
        }
        sleep(Duration::from_secs(5)).await;

        let mut read = async || {
            let charged = proxy.report()?["lock_waits"][0].clone();
            let on_job =
                charged["seconds"].as_f64().filter(|_| charged["by"] == "job").ok_or("the job was not blamed")?;
            Result::Ok((admin.query_first(MONITOR_SECONDS).await?.unwrap_or(0.0), on_job, Instant::now()))
        };
        let before = read().await?;
        sleep(MEASUREMENT).await;
        let after = read().await?;
        let seconds = (after.2 - before.2).as_secs_f64();
        let (percent, blamed) = (100.0 * (after.0 - before.0) / seconds, (after.1 - before.1) / seconds);
        println!("{name:12} {percent:4.1}% of a core, with {blamed:.0} waiters charged to the holder");
        holder.disconnect().await?;
        waiters.join_all().await;
    }
    Ok(())
}
