//! Where the service's bearer tokens come from: an option, then a `HOLDUP_*` variable, then the config file.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use holdup_api::Token;

use crate::config::ServeSettings;
use crate::context::variable;
use crate::failure::Failure;

/// Well past the longest token.
const MAX_FILE_BYTES: u64 = 4_096;

#[derive(clap::Args)]
pub(super) struct TokenFiles {
    /// A file with the bearer token that callers must send, read again on SIGHUP [default: the value of HOLDUP_TOKEN, if any]
    #[arg(long, env = "HOLDUP_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The same for a second token that opens only /metrics [default: the value of HOLDUP_METRICS_TOKEN, if any]
    #[arg(long, env = "HOLDUP_METRICS_TOKEN_FILE", value_name = "FILE")]
    metrics_token_file: Option<PathBuf>,
}

impl TokenFiles {
    /// The token, and the one for metrics.
    pub(super) fn read(&self, file: &ServeSettings) -> Result<(Option<Token>, Option<Token>), Failure> {
        let token = match overriding(self.token_file.as_deref(), "--token-file", "HOLDUP_TOKEN")? {
            None => configured("token", file.token_file.as_deref(), file.token_env.as_deref())?,
            token => token,
        };
        let metrics = self.metrics_token_file.as_deref();
        let metrics = match overriding(metrics, "--metrics-token-file", "HOLDUP_METRICS_TOKEN")? {
            None => configured("metrics_token", file.metrics_token_file.as_deref(), file.metrics_token_env.as_deref())?,
            token => token,
        };
        Ok((token, metrics))
    }
}

fn overriding(path: Option<&Path>, option: &str, variable_name: &str) -> Result<Option<Token>, Failure> {
    match path {
        Some(path) => from_file(path, option).map(Some),
        None => variable(variable_name).map(|text| parse(&text, variable_name)).transpose(),
    }
}

/// From the keys `{key}_file` and `{key}_env`.
fn configured(key: &str, path: Option<&Path>, variable_name: Option<&str>) -> Result<Option<Token>, Failure> {
    let (file_key, env_key) = (format!("`serve.{key}_file`"), format!("`serve.{key}_env`"));
    match (path, variable_name) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => Err(Failure::usage(format!("set either {file_key} or {env_key}, not both"))),
        (Some(path), None) => from_file(path, &file_key).map(Some),
        (None, Some(name)) => match variable(name) {
            Some(text) => parse(&text, &env_key).map(Some),
            // The name is not quoted, as it could be the token itself, written there by mistake.
            None => Err(Failure::usage(format!("{env_key}: the variable that it names is not set"))),
        },
    }
}

fn from_file(path: &Path, setting: &str) -> Result<Token, Failure> {
    let text = File::open(path)
        .and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES)))
        .map_err(|error| Failure::usage(format!("cannot read {setting} {}: {error}", path.display())))?;
    parse(&text, setting)
}

fn parse(text: &str, setting: &str) -> Result<Token, Failure> {
    text.parse().map_err(|error| Failure::usage(format!("{setting}: {error}")))
}
