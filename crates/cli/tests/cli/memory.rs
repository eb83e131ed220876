//! What the proxy's process keeps for idle clients, and for a reader that has stopped.

use std::process::Command;
use std::time::Duration;

use holdup_throwaway_servers::Mysql;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, SslOpts};

use crate::proxy::{ProxyProcess, pool_of};
use crate::rig::block_on;
use crate::soak::footprint;

#[test]
fn it_grows_with_neither_a_result_nor_what_idle_clients_once_read() {
    const CLIENTS: u64 = 250;
    let server = Mysql::builder().arg("--max-connections=300").start().unwrap();
    let tls = SslOpts::default().with_danger_accept_invalid_certs(true);
    for (toml, tls, kib_each) in [(String::new(), None, 16), (pool_of(3), None, 16), (String::new(), Some(tls), 32)] {
        let proxy = ProxyProcess::start(Command::new(env!("CARGO_BIN_EXE_holdup")), &server, server.database(), &toml);
        let visit = async || {
            let options = OptsBuilder::from_opts(proxy.database.opts()).ssl_opts(tls.clone());
            let mut connection = Conn::new(options).await.unwrap();
            connection.query_drop("SELECT REPEAT('x', 200000)").await.map(|()| connection).unwrap()
        };
        block_on(async {
            let mut clients = vec![visit().await];
            footprint(&proxy);
            let before = footprint(&proxy).0;
            for _ in 0..CLIENTS {
                clients.push(visit().await);
            }
            let with_clients = footprint(&proxy).0;
            assert!(
                with_clients.saturating_sub(before) < CLIENTS * kib_each * 1024,
                "{before} to {with_clients}: {toml}"
            );

            let sql = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200) \
                       SELECT REPEAT('x', 1000000) FROM n";
            let mut rows = clients[0].query_iter(sql).await.unwrap();
            tokio::time::sleep(Duration::from_secs(1)).await;
            assert!(footprint(&proxy).0.saturating_sub(with_clients) < 4 << 20, "{toml}");
            assert_eq!(rows.reduce(0, |count, _: Vec<u8>| count + 1).await.unwrap(), 200);
        });
    }
}
