use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_api::{Config, Server};
use holdup_core::mysql_async::Conn;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::{MysqlPod, Pod, Pods};
use holdup_throwaway_servers::{Database, Mysql};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// A service with two pods: `east` has the shops 1 to 9, and `west` has 10 to 19.
pub(crate) struct Rig {
    pub(crate) address: SocketAddr,
    pub(crate) stop: CancellationToken,
    pub(crate) running: JoinHandle<()>,
    east: Database,
}

#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) status: u16,
    /// In lower case.
    pub(crate) head: String,
    pub(crate) text: String,
    pub(crate) json: Value,
}

impl Answer {
    pub(crate) fn summary(&self) -> (u16, &str) {
        (self.status, self.json["outcome"].as_str().unwrap_or_default())
    }
}

impl Rig {
    pub(crate) async fn start(config: Config) -> Self {
        let mysql = Mysql::shared().unwrap();
        let (east, west) = (mysql.create_database().await.unwrap(), mysql.create_database().await.unwrap());
        let mut map = Vec::new();
        for (name, database, shops) in [("east", &east, "1-9"), ("west", &west, "10-19")] {
            let pod = MysqlPod::new(name, holdup_core::Config::from_url(&database.url()).unwrap()).unwrap();
            pod.migrate().await.unwrap();
            map.push((Arc::new(pod) as _, vec![shops.parse().unwrap()]));
        }
        let config = Config { listen: "127.0.0.1:0".parse().unwrap(), ..config };
        let (server, stop) = (Server::bind(config, Pods::new(map).unwrap()).await.unwrap(), CancellationToken::new());
        Self {
            address: server.address(),
            running: tokio::spawn(server.run(stop.clone().cancelled_owned())),
            stop,
            east,
        }
    }

    /// The same, with that many hats in shop 1.
    pub(crate) async fn stocked(config: Config, hats: i64) -> Self {
        let rig = Self::start(config).await;
        let change = json!({ "id": "first", "item": "hat", "set": hats });
        assert_eq!(rig.call("POST /v1/shops/1/stock/changes", change).await.summary(), (200, "ok"));
        rig
    }

    /// `request` is the method and the path. A null body is none.
    pub(crate) async fn call(&self, request: &str, body: Value) -> Answer {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(request, "Host: localhost\r\nContent-Type: application/json", &body).await
    }

    pub(crate) async fn reserve(&self, id: &str, hats: u32) -> Answer {
        self.call(
            &format!("PUT /v1/shops/1/reservations/{id}"),
            json!({ "lines": [{ "item": "hat", "quantity": hats }] }),
        )
        .await
    }

    pub(crate) async fn send(&self, request: &str, headers: &str, body: &str) -> Answer {
        let length = body.len();
        self.raw(&format!(
            "{request} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        ))
        .await
    }

    pub(crate) async fn raw(&self, bytes: &str) -> Answer {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        // A refusal may come, and the connection close, before all is sent or read.
        let _ = stream.write_all(bytes.as_bytes()).await;
        let mut answer = Vec::new();
        let _ = stream.read_to_end(&mut answer).await;
        let answer = String::from_utf8(answer).unwrap();
        let (head, text) = answer.split_once("\r\n\r\n").unwrap();
        let json = serde_json::from_str(text).unwrap_or_default();
        Answer { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), text: text.to_owned(), json }
    }

    pub(crate) async fn metric(&self, series: &str) -> f64 {
        let page = self.call("GET /metrics", Value::Null).await.text;
        page.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap_or_default()
    }

    /// A pod that is slow for a moment counts as down. The probe sends no token.
    pub(crate) async fn until_ready(&self) -> Answer {
        let deadline = Instant::now() + Duration::from_secs(20);
        loop {
            let answer = self.call("GET /readyz", Value::Null).await;
            if answer.status == 200 && !answer.text.contains("down") {
                return answer;
            }
            assert!(Instant::now() < deadline, "{answer:?}");
        }
    }

    pub(crate) async fn until_metric(&self, series: &str, at_least: f64) {
        let started = Instant::now();
        while self.metric(series).await < at_least {
            assert!(started.elapsed() < Duration::from_secs(60), "{series} never reached {at_least}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Holds up every reserve in `east` until the connection is dropped.
    pub(crate) async fn lock_east(&self) -> Conn {
        self.in_east("LOCK TABLES reservations WRITE").await
    }

    pub(crate) async fn in_east(&self, sql: &str) -> Conn {
        let mut connection = Conn::new(self.east.opts()).await.unwrap();
        connection.query_drop(sql).await.unwrap();
        connection
    }
}
