//! The `--config` file. `[database]` and `[[pod]]` are for the stock commands, `[serve]` is for the HTTP service, and
//! every other key is the proxy's.

use std::fs;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::failure::Failure;
use crate::pods::PodSettings;

#[derive(Deserialize, Default, Clone, PartialEq)]
#[serde(deny_unknown_fields)]
pub(crate) struct DatabaseSettings {
    pub(crate) url: Option<String>,
    pub(crate) redis: Option<String>,
    pub(crate) table_prefix: Option<String>,
}

/// It names where each token is, so that the file holds no secret.
#[derive(Deserialize, Default, Clone)]
#[serde(default, deny_unknown_fields, expecting = "a [serve] table")]
pub(crate) struct ServeSettings {
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) token_env: Option<String>,
    pub(crate) metrics_token_file: Option<PathBuf>,
    pub(crate) metrics_token_env: Option<String>,
    pub(crate) max_requests: Option<NonZeroU16>,
    pub(crate) max_connections: Option<NonZeroU16>,
    pub(crate) sweep: Option<bool>,
    #[serde(with = "humantime_serde")]
    pub(crate) keep: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub(crate) keep_events: Option<Duration>,
}

#[derive(Default, Clone)]
pub(crate) struct Config {
    path: PathBuf,
    pub(crate) database: DatabaseSettings,
    pub(crate) pods: Vec<PodSettings>,
    pub(crate) serve: ServeSettings,
    rest: toml::Table,
}

impl Config {
    pub(crate) fn read(path: &Path) -> Result<Self, Failure> {
        let text = fs::read_to_string(path)
            .map_err(|error| Failure::usage(format!("cannot read --config {}: {error}", path.display())))?;
        // The error's own rendering quotes the line, which may hold a password.
        let mut rest: toml::Table = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            Failure::usage(format!("{}, line {line}: {}", path.display(), error.message()))
        })?;

        #[derive(Deserialize)]
        struct Own {
            #[serde(default)]
            database: DatabaseSettings,
            #[serde(default)]
            pod: Vec<PodSettings>,
            #[serde(default)]
            serve: ServeSettings,
        }
        let own: Own = interpret(
            path,
            ["database", "pod", "serve"].into_iter().filter_map(|key| rest.remove_entry(key)).collect(),
        )?;
        Ok(Self { path: path.to_owned(), database: own.database, pods: own.pod, serve: own.serve, rest })
    }

    /// The same file as it is now.
    pub(crate) fn read_again(&self) -> Result<Self, Failure> {
        if self.path.as_os_str().is_empty() { Ok(Self::default()) } else { Self::read(&self.path) }
    }

    /// Every key outside `[database]`, `[[pod]]` and `[serve]`.
    pub(crate) fn rest<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        interpret(&self.path, self.rest.clone())
    }
}

fn interpret<T: DeserializeOwned>(path: &Path, table: toml::Table) -> Result<T, Failure> {
    table.try_into().map_err(|error: toml::de::Error| {
        Failure::usage(format!("{}: {}", path.display(), error.to_string().lines().collect::<Vec<_>>().join(" ")))
    })
}
