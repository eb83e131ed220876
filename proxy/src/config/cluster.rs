//! The settings for the monitor account and for replicas.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::pool::{check_tag_pattern, first_repeat};
use super::{BackendAddress, Config, ConfigError, Mode, Password};

const MAX_REPLICAS: usize = 32;

/// The `[monitor]` table: an account of the proxy's own, with which it reads the servers' state.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "MonitorTable")]
pub struct Monitor {
    /// Its name in MySQL.
    pub user: String,
    /// Its password in MySQL.
    pub password: Password,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MonitorTable {
    user: String,
    password_env: Option<String>,
    password_file: Option<PathBuf>,
}

impl TryFrom<MonitorTable> for Monitor {
    type Error = &'static str;

    fn try_from(MonitorTable { user, password_env, password_file }: MonitorTable) -> Result<Self, Self::Error> {
        let password = Password::from_keys(password_env, password_file);
        Ok(Self { user, password: password.ok_or("[monitor] needs either `password_env` or `password_file`")? })
    }
}

/// A `[[reads]]`: tags whose plain reads may go to a replica.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reads {
    /// A tag, or the start of tags followed by `*`, as in a budget.
    pub tag: String,
    /// How old an answer may be. A client always sees its own writes.
    #[serde(default, with = "humantime_serde")]
    pub max_staleness: Duration,
    /// Whether `READ ONLY` transactions move too. A later statement of one is refused if a replica cannot serve it.
    #[serde(default)]
    pub transactions: bool,
}

impl Config {
    /// `backend`, then the replicas.
    pub(crate) fn servers(&self) -> impl Iterator<Item = &BackendAddress> {
        [&self.backend].into_iter().chain(&self.replicas)
    }

    pub(crate) fn check_cluster(&self) -> Result<(), ConfigError> {
        if self.replicas.len() > MAX_REPLICAS {
            return Err(ConfigError::new("replicas", format_args!("may list at most {MAX_REPLICAS} servers")));
        }
        if let Some(server) = first_repeat(self.servers()) {
            return Err(ConfigError::new("replicas", format_args!("{server} is listed twice, or is also `backend`")));
        }
        if !self.replicas.is_empty() && self.monitor.is_none() {
            return Err(ConfigError::new(
                "replicas",
                "needs a [monitor] account, with which to read the servers' roles",
            ));
        }
        if let Some(tag) = first_repeat(self.reads.iter().map(|reads| &reads.tag)) {
            return Err(ConfigError::new("reads", format_args!("{tag:?} is listed twice")));
        }
        for Reads { tag, max_staleness, .. } in &self.reads {
            if self.pool.mode == Mode::Session {
                return Err(ConfigError::new(
                    "reads",
                    "has no effect in session mode: set `pool.mode` to \"transaction\"",
                ));
            }
            if self.pool.trusted_programs.iter().any(|name| name == "*") {
                let problem =
                    "needs to know which views write: in `pool.trusted_programs`, list names in place of \"*\"";
                return Err(ConfigError::new("reads", problem));
            }
            check_tag_pattern("reads.tag", tag)?;
            if !max_staleness.is_zero() {
                ConfigError::check_duration("reads.max_staleness", *max_staleness)?;
            }
        }
        Ok(())
    }
}
