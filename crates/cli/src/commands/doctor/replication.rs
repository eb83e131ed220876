//! Whether replicas could take reads off the primary.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Result, Row};

use super::checks::Verdict::{self, Fine, Unknown, Wrong};

/// A replica that is further behind gets none of the reads that must be current.
const MAX_LAG_SECONDS: u64 = 5;

#[derive(Debug, Default)]
pub(super) struct Replication {
    /// What must be turned on for transactions to have GTIDs.
    missing_setting: Option<&'static str>,
    is_writable: bool,
    has_replicas: bool,
    /// `None` if the account may not see them.
    channels: Option<Vec<Channel>>,
}

/// Its last error's text is left out, because that quotes rows.
#[derive(Debug)]
struct Channel {
    source: String,
    stopped_thread: Option<&'static str>,
    error_code: u64,
    lag_seconds: Option<u64>,
}

impl Replication {
    pub(super) async fn read(connection: &mut Conn) -> Result<Self> {
        let names =
            "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('gtid_mode', 'log_bin', 'read_only', 'innodb_read_only')";
        let settings: Vec<(String, String)> = connection.query(names).await?;
        let is_off = |wanted| settings.iter().any(|(name, value)| name == wanted && value.starts_with("OFF"));
        let is_mysql = settings.iter().any(|(name, _)| name == "gtid_mode");
        let is_writable = is_off("read_only") && is_off("innodb_read_only");
        let missing_setting = if is_mysql && !settings.contains(&("gtid_mode".into(), "ON".into())) {
            Some("gtid_mode")
        } else {
            (is_writable && is_off("log_bin")).then_some("log_bin")
        };
        let dumps = "SELECT COUNT(*) > 0 FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'";
        let has_replicas = connection.query_first(dumps).await?.unwrap_or(false);
        let channels =
            match connection.query(if is_mysql { "SHOW REPLICA STATUS" } else { "SHOW ALL REPLICAS STATUS" }).await {
                Ok(rows) => Some(rows.iter().map(Channel::new).collect()),
                Err(Error::Server(_)) => None,
                Err(error) => return Err(error),
            };
        Ok(Self { missing_setting, is_writable, has_replicas, channels })
    }

    /// `is_wanted` says that the config file lists replicas.
    pub(super) fn gtids(&self, is_wanted: bool) -> Verdict {
        let replicates = self.has_replicas || self.channels.as_ref().is_some_and(|channels| !channels.is_empty());
        match self.missing_setting {
            None => Fine("Transactions have GTIDs.".into()),
            Some(setting) if is_wanted || replicates => Wrong(
                format!("GTIDs are off ({setting}), so the proxy moves no reads to replicas."),
                format!("Turn {setting} on, on every server. MySQL needs enforce_gtid_consistency = ON for GTIDs."),
            ),
            Some(setting) => Fine(format!("GTIDs are off ({setting}). Reads on replicas would need them.")),
        }
    }

    pub(super) fn health(&self) -> Verdict {
        let Some(channels) = &self.channels else {
            return Unknown(
                "Replication's state needs the REPLICATION CLIENT privilege, or on MariaDB REPLICA MONITOR.",
            );
        };
        if let Some((Channel { source, error_code, .. }, thread)) =
            channels.iter().find_map(|one| Some((one, one.stopped_thread?)))
        {
            let after = if *error_code == 0 { String::new() } else { format!(", after error {error_code}") };
            return Wrong(
                format!("Replication from {source} is stopped: its {thread} thread is not running{after}."),
                "Mend what SHOW REPLICA STATUS names, and run START REPLICA.".into(),
            );
        }
        let Some(Channel { source, lag_seconds, .. }) = channels.iter().max_by_key(|channel| channel.lag_seconds)
        else {
            return Fine("It is not a replica.".into());
        };
        let (lag, seen) = (lag_seconds.unwrap_or(0), format!("It replicates from {source}"));
        if self.is_writable {
            Wrong(
                format!("{seen} and is writable, so it gets no reads."),
                "Set super_read_only = ON, or on MariaDB read_only = ON.".into(),
            )
        } else if lag > MAX_LAG_SECONDS {
            Wrong(
                format!("{seen}, {lag} s behind."),
                "Look for a lock or a long transaction that holds up its applier.".into(),
            )
        } else {
            Fine(format!("{seen}, {lag} s behind."))
        }
    }
}

impl Channel {
    fn new(row: &Row) -> Self {
        // MariaDB has the old words.
        let get = |name: &str| {
            let names = [name.to_owned(), name.replace("Source", "Master").replace("Replica", "Slave")];
            names.iter().find_map(|name| row.get_opt::<String, _>(&**name)?.ok()).unwrap_or_default()
        };
        let stopped_thread =
            ["IO", "SQL"].into_iter().find(|thread| get(&format!("Replica_{thread}_Running")) != "Yes");
        Self {
            source: format!("{}:{}", get("Source_Host"), get("Source_Port")),
            stopped_thread,
            error_code: stopped_thread
                .and_then(|thread| get(&format!("Last_{thread}_Errno")).parse().ok())
                .unwrap_or(0),
            lag_seconds: get("Seconds_Behind_Source").parse().ok(),
        }
    }
}
