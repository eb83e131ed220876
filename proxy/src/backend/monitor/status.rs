//! What the monitor asks a server about its role and its position.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdup_wire::{ProtocolError, column_name};

use super::gtid::{GtidSet, Position};
use super::is_missing_privilege;
use crate::backend::Channel;
use crate::fault::Fault;

/// Managed servers leave tables of their own in these out of replication.
const UNREPLICATED_SCHEMAS: [&str; 3] = ["mysql", "sys", "innodb_memcache"];

/// The filters that do not list schemas or tables to leave out.
const OTHER_FILTERS: [&str; 7] =
    ["Do_DB", "Do_Table", "Wild_Do_Table", "Rewrite_DB", "Do_Domain_Ids", "Ignore_Domain_Ids", "Ignore_Server_Ids"];

/// A server at one moment.
#[derive(Debug, Clone)]
pub(in crate::backend) struct Status {
    /// Just before the question was sent.
    pub(in crate::backend) asked: Instant,
    pub(in crate::backend) answered: Instant,
    pub(in crate::backend) peer: SocketAddr,
    pub(in crate::backend) server_id: u32,
    pub(in crate::backend) is_mariadb: bool,
    pub(in crate::backend) is_writable: bool,
    /// `None` with GTIDs off.
    pub(in crate::backend) position: Option<Arc<Position>>,
    /// Its transactions, by the server that committed each first.
    pub(in crate::backend) by_origin: GtidSet,
    /// Those for which that was this server.
    pub(in crate::backend) own: GtidSet,
    /// From [`read_time_zone`]. Only a probe of a server among several has it.
    pub(in crate::backend) time_zone: Option<Arc<str>>,
}

/// One replication channel.
#[derive(Debug, Clone, Default)]
pub(in crate::backend) struct Source {
    /// Zero until the channel has connected.
    pub(in crate::backend) server_id: u32,
    pub(in crate::backend) address: String,
    /// Of its two. One that is trying to connect counts.
    pub(in crate::backend) running_threads: usize,
    pub(in crate::backend) has_filters: bool,
    pub(in crate::backend) behind: Option<Duration>,
}

impl Status {
    pub(super) async fn read(channel: &mut Channel) -> Result<Self, Fault> {
        Ok(Self::read_after(channel, "0").await?.0)
    }

    /// The status, and whether the server had `target` within `limit`. The status may be from before the wait.
    pub(super) async fn await_position(
        channel: &mut Channel,
        target: &Position,
        limit: Duration,
    ) -> Result<(Self, bool), Fault> {
        let function = if channel.is_mariadb { "MASTER_GTID_WAIT" } else { "WAIT_FOR_EXECUTED_GTID_SET" };
        Self::read_after(channel, &format!("{function}('{}', {})", target.text, limit.as_secs_f64())).await
    }

    async fn read_after(channel: &mut Channel, wait: &str) -> Result<(Self, bool), Fault> {
        // What MariaDB has applied is in its binary log only with `log_slave_updates`.
        let gtids = match channel.is_mariadb {
            true => "1, @@server_id, @@gtid_binlog_state, @@gtid_slave_pos",
            false => "@@gtid_mode = 'ON', @@server_uuid, @@GLOBAL.gtid_executed, ''",
        };
        // An Aurora reader has `innodb_read_only` on and `read_only` off.
        let sql = format!("SELECT {wait}, @@server_id, @@read_only, @@innodb_read_only, @@log_bin, {gtids}");
        let asked = Instant::now();
        let row = channel.ask(sql).await?.texts()?.pop().and_then(|row| <[String; 9]>::try_from(row).ok());
        let malformed = ProtocolError::Expected("a server's role and GTIDs");
        let [waited, server_id, read_only, engine_read_only, log_bin, has_gtids, identity, logged, replicated] =
            row.ok_or(malformed)?;
        let is_mariadb = channel.is_mariadb;
        let (server_id, gtids) = (server_id.parse().map_err(|_| malformed)?, format!("{logged},{replicated}"));
        let is_off = |value: &str| matches!(value, "0" | "OFF");
        let is_writable = is_off(&read_only) && is_off(&engine_read_only);
        let position = match is_mariadb {
            true if is_writable => Position::parse(&gtids, true),
            true => Position::applied_by_mariadb(server_id, &logged, &replicated),
            false => Position::parse(&logged, false),
        };
        let position = position.ok_or(malformed)?;
        let by_origin =
            if is_mariadb { GtidSet::by_mariadb_server(&gtids).ok_or(malformed)? } else { position.set.clone() };
        // Without a binary log, a server's own writes get no GTID.
        let has_gtids = has_gtids == "1" && !(is_writable && is_off(&log_bin));
        let status = Self {
            asked,
            answered: Instant::now(),
            peer: channel.thread.peer,
            server_id,
            is_mariadb,
            is_writable,
            position: has_gtids.then(|| Arc::new(position)),
            own: by_origin.originating_at(&identity),
            by_origin,
            time_zone: None,
        };
        Ok((status, waited == "0"))
    }

    /// Whether it is known to have every transaction of the `other`.
    pub(in crate::backend) fn has_all_of(&self, other: &Self) -> bool {
        self.position.as_ref().zip(other.position.as_ref()).is_some_and(|(own, other)| own.set.contains(&other.set))
    }
}

/// What `time_zone = SYSTEM` makes of some moments, chosen to tell rules for summer time apart. `@@system_time_zone` would
/// not do: zones share names such as CST, and one zone's name changes with the season in which the server started.
pub(super) async fn read_time_zone(channel: &mut Channel) -> Result<Arc<str>, Fault> {
    let local = |year| {
        ["01-15", "03-20", "07-15", "11-01"]
            .map(|day| format!("CONVERT_TZ('{year}-{day} 00:00:00', '+00:00', 'SYSTEM')"))
    };
    let sql = format!("SELECT {}", [2000, 2015, 2025, 2035].map(local).concat().join(", "));
    Ok(channel.ask(sql).await?.texts()?.concat().join(",").into())
}

impl Source {
    /// `None` if the account may not see them.
    pub(super) async fn read_all(channel: &mut Channel) -> Result<Option<Vec<Self>>, Fault> {
        let sql = if channel.is_mariadb { "SHOW ALL REPLICAS STATUS" } else { "SHOW REPLICA STATUS" };
        let answer = match channel.ask(sql).await {
            Err(Fault::Server(error)) if is_missing_privilege(&error) => return Ok(None),
            answer => answer?,
        };
        let name = |definition: &Vec<u8>| {
            // MariaDB has the old words.
            column_name(definition)
                .map(|name| String::from_utf8_lossy(name).replace("Master", "Source").replace("Slave", "Replica"))
        };
        let names = answer.definitions.iter().map(name).collect::<Result<Vec<_>, _>>()?;
        Ok(Some(answer.texts()?.iter().map(|row| Self::from_row(&names, row)).collect()))
    }

    fn from_row(names: &[String], row: &[String]) -> Self {
        let get = |wanted: &str| names.iter().zip(row).find(|(name, _)| *name == wanted).map_or("", |(_, value)| value);
        let ignored = ["DB", "Table"].map(|what| get(&format!("Replicate_Ignore_{what}")));
        let ignored = ignored.into_iter().chain([get("Replicate_Wild_Ignore_Table")]).flat_map(|list| list.split(','));
        let mut schemas = ignored.filter_map(|name| name.split('.').next()).filter(|schema| !schema.is_empty());
        let filters = OTHER_FILTERS.map(|what| get(&format!("Replicate_{what}")));
        Self {
            server_id: get("Source_Server_Id").parse().unwrap_or(0),
            address: format!("{}:{}", get("Source_Host"), get("Source_Port")),
            running_threads: ["Replica_IO_Running", "Replica_SQL_Running"]
                .iter()
                .filter(|name| get(name) != "No")
                .count(),
            has_filters: filters.iter().any(|list| !list.is_empty())
                || schemas.any(|schema| !UNREPLICATED_SCHEMAS.contains(&schema)),
            behind: get("Seconds_Behind_Source").parse().ok().map(Duration::from_secs),
        }
    }
}
