//! A proxy that has seen known traffic, for the commands that read one.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use holdup_throwaway_servers::Database;
use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::rig::{Ran, Rig, Running, block_on, eventually, holdup};

/// Would clear a terminal, reverse a line, and end a Markdown cell.
pub(crate) const HOSTILE_TAG: &str = "%1B[2J%E2%80%AE<b>|@all";
/// After the replacement character that stands for the escape, which the terminal emulator does not keep.
pub(crate) const HOSTILE_TAG_SHOWN: &str = r"[2J\u{202e}<b>|@all";

pub(crate) struct Watched {
    pub(crate) http: SocketAddr,
    pub(crate) stats_sql: SocketAddr,
    pub(crate) database: Database,
    pub(crate) process: Running,
}

impl Watched {
    /// `pay` idles in one transaction, `browse` reads three times, and the hostile tag once.
    pub(crate) fn start() -> Self {
        let rig = Rig::empty();
        rig.sql::<u8>("CREATE TABLE orders (card TEXT)");
        let mut command = holdup();
        command.args(["--json", "proxy", "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--stats-sql=127.0.0.1:0"]);
        let mut process = Running::start(command.arg(format!("--backend=127.0.0.1:{}", rig.database.port())));
        let announcement = process.first_json();
        let address = |key: &str| announcement[key].as_str().unwrap().parse::<SocketAddr>().unwrap();
        let database = rig.database.via(address("listen").port());
        block_on(async {
            let mut connection = Conn::new(database.opts()).await.unwrap();
            connection.query_drop("BEGIN; /* conn_tag:pay */ INSERT INTO orders VALUES ('secret')").await.unwrap();
            sleep(Duration::from_millis(400));
            connection.query_drop("COMMIT").await.unwrap();
            for tag in ["browse", "browse", "browse", HOSTILE_TAG] {
                connection.query_drop(format!("SELECT 1 /* conn_tag='{tag}' */")).await.unwrap();
            }
            connection.disconnect().await.unwrap();
        });
        let watched = Self { http: address("http"), stats_sql: address("stats_sql"), database, process };
        eventually(|| watched.metric("holdup_clients") == 0.0);
        watched
    }

    pub(crate) fn report(&self, args: &[&str]) -> Ran {
        Ran::of(holdup().args(["report", "--from", &self.http.to_string()]).args(args))
    }

    pub(crate) fn get(&self, path: &str) -> String {
        let request = ureq::get(format!("http://{}{path}", self.http)).config().proxy(None).build();
        request.call().unwrap().body_mut().read_to_string().unwrap()
    }

    pub(crate) fn metric(&self, series: &str) -> f64 {
        self.get("/metrics")
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
            .unwrap()
    }

    pub(crate) fn held_seconds(&self, tag: &str) -> f64 {
        let of = |state| self.metric(&format!(r#"holdup_held_seconds_total{{conn_tag="{tag}",state="{state}"}}"#));
        of("busy") + of("idle")
    }
}
