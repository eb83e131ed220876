//! The `--config` file. `[database]` and `[[pod]]` are for the stock commands, and every other key is the proxy's.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::failure::Failure;
use crate::pods::PodSettings;

#[derive(Deserialize, Default)]
#[serde(deny_unknown_fields)]
pub(crate) struct DatabaseSettings {
    pub(crate) url: Option<String>,
    pub(crate) redis: Option<String>,
    pub(crate) table_prefix: Option<String>,
}

#[derive(Default)]
pub(crate) struct Config {
    path: PathBuf,
    pub(crate) database: DatabaseSettings,
    pub(crate) pods: Vec<PodSettings>,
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
        }
        let own: Own =
            interpret(path, ["database", "pod"].into_iter().filter_map(|key| rest.remove_entry(key)).collect())?;
        Ok(Self { path: path.to_owned(), database: own.database, pods: own.pod, rest })
    }

    /// The same file as it is now.
    pub(crate) fn read_again(&self) -> Result<Self, Failure> {
        if self.path.as_os_str().is_empty() { Ok(Self::default()) } else { Self::read(&self.path) }
    }

    /// Every key outside `[database]` and `[[pod]]`.
    pub(crate) fn rest<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        interpret(&self.path, self.rest.clone())
    }
}

fn interpret<T: DeserializeOwned>(path: &Path, table: toml::Table) -> Result<T, Failure> {
    table.try_into().map_err(|error: toml::de::Error| {
        Failure::usage(format!("{}: {}", path.display(), error.to_string().lines().collect::<Vec<_>>().join(" ")))
    })
}
