//! What a server must be, and how a session on it is set up.

use std::collections::HashMap;

use super::Session;
use super::connection::LONG_SILENCE;
use crate::store::sql::{columns, unreadable};
use crate::{Error, Result};

/// Sets all that the statements rely on, whatever the server's defaults.
const SETTINGS: &str = "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, \
                        completion_type = 'NO_CHAIN', sql_select_limit = 18446744073709551615, \
                        sql_safe_updates = 0";

const VARIABLES: &str = "SHOW VARIABLES WHERE Variable_name IN ('version', 'log_bin', 'binlog_format', 'wsrep_on', \
                         'group_replication_group_name', 'group_replication_single_primary_mode', \
                         'innodb_rollback_on_timeout', 'idle_transaction_timeout', \
                         'idle_readonly_transaction_timeout', 'idle_write_transaction_timeout')";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::store) enum Flavor {
    #[default]
    Mysql,
    Mariadb {
        /// With `innodb_rollback_on_timeout`, a `NOWAIT` that fails takes its transaction with it.
        survives_nowait: bool,
    },
}

/// Variables that are seldom set are overridden only where they are, since a pooling proxy may pin a connection for them.
pub(super) async fn prepare(session: &mut Session<'_>, table_wait_seconds: u64) -> Result<Flavor> {
    let sql = format!(
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; {LONG_SILENCE}; \
         {SETTINGS}, lock_wait_timeout = {table_wait_seconds}; SELECT @@version, @@max_join_size"
    );
    let row = session.query(sql).await?.pop().ok_or_else(|| unreadable("no version"))?;
    let (version, max_join_size): (String, u64) = columns(row)?;

    // Limits that are meant for people's queries would fail an audit, a sweep, or the next statement.
    let time_limit = if version.contains("MariaDB") { "max_statement_time" } else { "max_execution_time" };
    let size_limit = if max_join_size == u64::MAX { "" } else { ", sql_big_selects = 1" };
    let rows = session.query(format!("SET SESSION {time_limit} = 0{size_limit}; {VARIABLES}")).await?;
    let variables: HashMap<String, String> = rows.into_iter().map(columns).collect::<Result<_>>()?;

    // In a transaction, MariaDB's `idle_*_timeout` variables take the place of `wait_timeout`.
    for (name, _) in variables.iter().filter(|(name, value)| is_idle_timeout(name) && *value != "0") {
        session.query(format!("SET SESSION {name} = 0")).await?;
    }
    check(&variables).map_err(Error::UnsupportedServer)
}

fn is_idle_timeout(name: &str) -> bool {
    matches!(name, "idle_transaction_timeout" | "idle_readonly_transaction_timeout" | "idle_write_transaction_timeout")
}

fn check(variables: &HashMap<String, String>) -> Result<Flavor, String> {
    let value = |name: &str| variables.get(name).map_or("", String::as_str);
    let version = value("version");
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).take(3).collect();
    let mariadb = Flavor::Mariadb { survives_nowait: value("innodb_rollback_on_timeout") == "OFF" };
    let (flavor, oldest) =
        if version.contains("MariaDB") { (mariadb, [10, 6, 0]) } else { (Flavor::Mysql, [8, 0, 20]) };
    if version.contains("TiDB") {
        Err("TiDB accepts SKIP LOCKED and locks nothing".into())
    } else if numbers.as_slice() < oldest.as_slice() {
        Err(format!("it is version {version}, and holdup needs MySQL 8.0.20 or MariaDB 10.6"))
    } else if value("log_bin") == "ON" && value("binlog_format") == "STATEMENT" {
        Err("SKIP LOCKED is unsafe with binlog_format=STATEMENT; use ROW".into())
    } else if value("wsrep_on") == "ON" {
        Err("Galera takes writes on every node, and row locks hold on only one".into())
    } else if !value("group_replication_group_name").is_empty()
        && value("group_replication_single_primary_mode") == "OFF"
    {
        Err("multi-primary group replication takes writes on every node, and row locks hold on only one".into())
    } else {
        Ok(flavor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(version: &str, others: &[(&str, &str)]) -> Result<Flavor, String> {
        let all = others.iter().copied().chain([("version", version)]);
        check(&all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    #[test]
    fn only_servers_whose_row_locks_hold_are_accepted() {
        for version in ["8.0.20", "8.4.2-log", "9.1.0", "10.6.0-MariaDB", "10.11.19-MariaDB-0+deb12u1-log"] {
            assert!(verdict(version, &[]).is_ok(), "{version}");
        }
        for version in ["5.7.44-log", "8.0.19", "10.5.9-MariaDB", "8.5.0-TiDB-v8.5.0", ""] {
            assert!(verdict(version, &[]).is_err(), "{version}");
        }
        assert!(verdict("8.4.2", &[("log_bin", "OFF"), ("binlog_format", "STATEMENT")]).is_ok());
        assert!(verdict("8.4.2", &[("log_bin", "ON"), ("binlog_format", "MIXED")]).is_ok());
        assert!(verdict("8.4.2", &[("log_bin", "ON"), ("binlog_format", "STATEMENT")]).is_err());
        assert!(verdict("10.11.1-MariaDB", &[("wsrep_on", "ON")]).is_err());
        let group = ("group_replication_group_name", "a");
        assert!(verdict("8.4.2", &[group, ("group_replication_single_primary_mode", "ON")]).is_ok());
        assert!(verdict("8.4.2", &[group, ("group_replication_single_primary_mode", "OFF")]).is_err());
    }

    #[test]
    fn nowait_is_not_used_where_it_would_roll_back() {
        for (setting, survives_nowait) in [("OFF", true), ("ON", false)] {
            let flavor = verdict("10.11.1-MariaDB", &[("innodb_rollback_on_timeout", setting)]);
            assert_eq!(flavor, Ok(Flavor::Mariadb { survives_nowait }));
        }
    }
}
