//! What a server must be, and how a session on it is set up.

use std::collections::HashMap;

use super::{Session, columns};
use crate::{Error, Result};

/// Sets all that the statements rely on, whatever the server's defaults. `wait_timeout` frees the locks of a process
/// that vanishes in mid-transaction.
const SETTINGS: &str = "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, \
                        completion_type = 'NO_CHAIN', sql_select_limit = 18446744073709551615, \
                        sql_safe_updates = 0, wait_timeout = 60";

const VARIABLES: &str = "SHOW VARIABLES WHERE Variable_name IN ('version', 'log_bin', 'binlog_format', 'wsrep_on', \
                         'group_replication_group_name', 'group_replication_single_primary_mode', \
                         'innodb_rollback_on_timeout')";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Flavor {
    #[default]
    Mysql,
    Mariadb {
        /// With `innodb_rollback_on_timeout`, a `NOWAIT` that fails takes its transaction with it.
        survives_nowait: bool,
    },
}

pub(super) async fn prepare(session: &mut Session<'_>) -> Result<Flavor> {
    session.query(format!("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; {SETTINGS}")).await?;
    let variables = session.query(VARIABLES.to_owned()).await?.into_iter().map(columns);
    check(&variables.collect::<Result<_>>()?).map_err(Error::UnsupportedServer)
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
