//! Who decides. Each pod keeps this in one row of its own MySQL.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use holdup_core::external::Control;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// How far a pod has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// Redis decides.
    Redis,
    /// Redis decides. Each request is repeated on a copy of the MySQL tables, and the outcomes are compared.
    Shadow,
    /// MySQL decides. Redis is kept up to date, so that it can take over at any moment.
    Mysql,
    /// MySQL decides.
    #[default]
    MysqlOnly,
}

impl Stage {
    /// Every stage, in order.
    pub const ALL: [Self; 4] = [Self::Redis, Self::Shadow, Self::Mysql, Self::MysqlOnly];

    /// Its name on the command line, in JSON and in metrics.
    pub fn word(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Shadow => "shadow",
            Self::Mysql => "mysql",
            Self::MysqlOnly => "mysql-only",
        }
    }

    pub(crate) fn next(self) -> Option<Self> {
        Self::ALL.get(self as usize + 1).copied()
    }

    pub(crate) fn redis_decides(self) -> bool {
        self < Self::Mysql
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.word())
    }
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|stage| stage.word() == text);
        found.ok_or_else(|| Error::Config("a stage is redis, shadow, mysql or mysql-only".into()))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    #[default]
    Steady,
    /// A planned step has fenced the old decider, and buyers wait for the new one.
    Moving,
    /// Redis decides, and may lack reservations that the source has.
    CatchingUp(Source),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    /// The core's tables, which decided until this stage began.
    Tables,
    /// The shadow's tables, after Redis has lost its data.
    Shadow,
    /// Only the ledger's claims, after Redis has lost its data at a stage with no shadow.
    Claims,
}

/// The stage's row: who decides, and in which epoch. The default stands for a pod that has never had a rollout.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Term {
    /// A fencing token: both stores refuse writes that carry an earlier epoch.
    #[serde(skip)]
    pub(crate) epoch: u64,
    /// The first key of the JSON, where the core looks for it.
    pub(crate) stage: Stage,
    pub(crate) phase: Phase,
    /// Random for each rollout, so that pods can share a Redis and old keys are never taken for new.
    pub(crate) rollout_id: u64,
    pub(crate) first_epoch_of_stage: u64,
    /// By the database's clock.
    pub(crate) stage_began: Option<SystemTime>,
    pub(crate) phase_began: Option<SystemTime>,
    /// The epoch in which Redis was last filled. A server that was filled earlier has been replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) filled_in: u64,
    /// While Redis catches up: each process loads a shop's counts and holds before it decides for that shop.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) loads_on_use: bool,
}

/// The row is swapped by comparing its text, so a row without a field must be written back without it.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Term {
    pub(crate) fn from_control(control: &Control) -> Result<Self> {
        if *control == Control::default() {
            return Ok(Self::default());
        }
        let term: Self = serde_json::from_str(&control.state).map_err(|_| Error::Unreadable("the pod's stage"))?;
        Ok(Self { epoch: control.epoch, ..term })
    }

    pub(crate) fn to_control(self) -> Result<Control> {
        if self == Self::default() {
            return Ok(Control::default());
        }
        let state = serde_json::to_string(&self).map_err(|_| Error::Unreadable("the database's clock"))?;
        Ok(Control { epoch: self.epoch, fences_core: self.stage.redis_decides() || self.phase == Phase::Moving, state })
    }

    /// The same stage in a new epoch.
    pub(crate) fn fenced(self, phase: Phase) -> Self {
        Self { epoch: self.epoch + 1, phase, loads_on_use: false, ..self }
    }

    pub(crate) fn entering(self, stage: Stage, phase: Phase) -> Self {
        Self { stage, first_epoch_of_stage: self.epoch + 1, stage_began: None, ..self.fenced(phase) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_of_the_first_release_is_written_back_as_it_was() {
        let time = r#"{"secs_since_epoch":1798911564,"nanos_since_epoch":5000}"#;
        let state = format!(
            r#"{{"stage":"shadow","phase":{{"catching_up":"tables"}},"rollout_id":9,"first_epoch_of_stage":3,"stage_began":{time},"phase_began":{time}}}"#
        );
        let row = Control { epoch: 4, fences_core: true, state };
        assert_eq!(Term::from_control(&row).and_then(Term::to_control), Ok(row));
    }
}
