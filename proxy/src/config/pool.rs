//! The settings of transaction mode.

use std::hash::Hash;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt, fs};

use serde::Deserialize;

use super::ConfigError;

/// How backend connections are given out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Each client has its own.
    #[default]
    Session,
    /// Clients borrow them from a pool, for one hold at a time.
    Transaction,
}

/// The `[pool]` table.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PoolConfig {
    /// The other keys apply only in transaction mode.
    pub mode: Mode,
    /// The most backend connections, for all users together.
    pub size: usize,
    /// How long a statement may wait for a connection.
    #[serde(with = "humantime_serde")]
    pub wait_timeout: Duration,
    /// How many may wait at once.
    pub max_waiting: usize,
    /// The most memory for the long commands that have no connection yet.
    pub max_waiting_bytes: usize,
    /// The most memory for all clients' prepared statements.
    pub max_prepared_bytes: usize,
    /// A connection is replaced when it is this old, between holds.
    #[serde(with = "humantime_serde")]
    pub max_age: Duration,
    /// A command fails after this long if the backend neither answers it nor greets a new connection.
    #[serde(with = "humantime_serde")]
    pub stall_timeout: Duration,
    /// Routines, views and tables with triggers that leave no state behind, so that they need not pin. `*` is all.
    pub trusted_programs: Vec<String>,
    /// Triggers that an account may not see leave no state and read no session value, so its writes are not checked for
    /// them.
    pub trust_unseen_triggers: bool,
}

impl Default for PoolConfig {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            size: 50,
            wait_timeout: Duration::from_secs(5),
            max_waiting: 10_000,
            max_waiting_bytes: 256 << 20,
            max_prepared_bytes: 512 << 20,
            max_age: Duration::from_secs(30 * 60),
            stall_timeout: Duration::from_secs(10),
            trusted_programs: Vec::new(),
            trust_unseen_triggers: false,
        }
    }
}

/// A `[[user]]`: an account that may log in, in transaction mode.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "UserTable")]
pub struct User {
    /// Its name in MySQL.
    pub name: String,
    /// Its password in MySQL.
    pub password: Password,
}

/// Where a password is found. It is read at the start and at each reload.
#[derive(Clone, PartialEq, Eq)]
pub enum Password {
    /// In this environment variable.
    Env(String),
    /// In this file, with or without a line break after it.
    File(PathBuf),
    /// Here. A config file cannot say this, so that it holds no secret.
    Given(String),
}

impl Password {
    /// From a table's `password_env` and `password_file`, of which it must have one.
    pub(super) fn from_keys(variable: Option<String>, file: Option<PathBuf>) -> Option<Self> {
        variable.map(Self::Env).xor(file.map(Self::File))
    }

    /// The keys are the two that an error may name.
    pub(crate) fn read(&self, [env_key, file_key]: [&'static str; 2]) -> Result<String, ConfigError> {
        match self {
            Self::Env(name) => env::var(name).map_err(|_| {
                // The name is not quoted if it could be a password, written here by mistake.
                let is_a_name = name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
                let name = if is_a_name { name } else { "the variable that it names" };
                ConfigError::new(env_key, format_args!("{name} is not set"))
            }),
            Self::File(path) => match fs::read_to_string(path) {
                Ok(text) => Ok(text.trim_start_matches('\u{FEFF}').trim_end_matches(['\r', '\n']).to_owned()),
                Err(error) => Err(ConfigError::new(file_key, format_args!("cannot read {}: {error}", path.display()))),
            },
            Self::Given(password) => Ok(password.clone()),
        }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UserTable {
    name: String,
    password_env: Option<String>,
    password_file: Option<PathBuf>,
}

impl TryFrom<UserTable> for User {
    type Error = String;

    fn try_from(UserTable { name, password_env, password_file }: UserTable) -> Result<Self, String> {
        match Password::from_keys(password_env, password_file) {
            Some(password) => Ok(Self { name, password }),
            None => Err(format!("user {name:?} needs either `password_env` or `password_file`")),
        }
    }
}

/// A `[[budget]]`: limits that the tags which match it share.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// A tag, or the start of tags followed by `*`. A tag has the budget that names it, or else the longest match.
    pub tag: String,
    /// Connections that no other tag may take.
    #[serde(default)]
    pub reserved: usize,
    /// The most connections that these tags may hold.
    pub max: Option<usize>,
    /// A transaction that is idle for longer is rolled back, and its client disconnected.
    #[serde(default, with = "humantime_serde")]
    pub max_idle_in_transaction: Option<Duration>,
}

impl super::Config {
    pub(crate) fn check_pool(&self) -> Result<(), ConfigError> {
        const MAX_SIZE: usize = 10_000;
        let refuse = |key, problem: &dyn fmt::Display| Err(ConfigError::new(key, problem));
        if self.pool.mode == Mode::Session {
            if self.budgets.iter().any(|it| it.reserved > 0 || it.max.is_some() || it.max_idle_in_transaction.is_none())
            {
                let problem = "has no effect in session mode, but for `max_idle_in_transaction`: set `pool.mode` to \"transaction\"";
                return refuse("budget", &problem);
            }
            return self.check_budgets();
        }
        if !(1..=MAX_SIZE).contains(&self.pool.size) {
            return refuse("pool.size", &format_args!("must be between 1 and {MAX_SIZE}"));
        }
        ConfigError::check_duration("pool.wait_timeout", self.pool.wait_timeout)?;
        ConfigError::check_duration("pool.max_age", self.pool.max_age)?;
        ConfigError::check_duration("pool.stall_timeout", self.pool.stall_timeout)?;
        if self.users.is_empty() {
            return refuse("user", &"transaction mode needs at least one [[user]]");
        }
        if let Some(name) = first_repeat(self.users.iter().map(|user| &user.name)) {
            return refuse("user", &format_args!("{name:?} is listed twice"));
        }
        self.check_budgets()
    }

    fn check_budgets(&self) -> Result<(), ConfigError> {
        let refuse = |key, problem: &dyn fmt::Display| Err(ConfigError::new(key, problem));
        if let Some(tag) = first_repeat(self.budgets.iter().map(|budget| &budget.tag)) {
            return refuse("budget", &format_args!("{tag:?} is listed twice"));
        }
        for Budget { tag, reserved, max, max_idle_in_transaction } in &self.budgets {
            check_tag_pattern("budget.tag", tag)?;
            if max.is_some_and(|max| max < (*reserved).max(1)) {
                return refuse(
                    "budget.max",
                    &format_args!("for {tag:?} it must be at least 1, and at least `reserved`"),
                );
            }
            max_idle_in_transaction
                .map_or(Ok(()), |limit| ConfigError::check_duration("budget.max_idle_in_transaction", limit))?;
        }
        let reserved = self.budgets.iter().fold(0usize, |sum, budget| sum.saturating_add(budget.reserved));
        if reserved > 0 && reserved >= self.pool.size {
            return refuse("budget.reserved", &format_args!("{reserved} in all leaves other tags none of `pool.size`"));
        }
        Ok(())
    }
}

pub(super) fn check_tag_pattern(key: &'static str, tag: &str) -> Result<(), ConfigError> {
    if tag.is_empty() || tag.strip_suffix('*').unwrap_or(tag).contains('*') {
        return Err(ConfigError::new(key, format_args!("{tag:?} must be a tag, or the start of one followed by `*`")));
    }
    Ok(())
}

pub(super) fn first_repeat<'a, T: Eq + Hash>(mut names: impl Iterator<Item = &'a T>) -> Option<&'a T> {
    let mut seen = std::collections::HashSet::new();
    names.find(|name| !seen.insert(*name))
}
