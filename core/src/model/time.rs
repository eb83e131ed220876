use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

use super::{Invalid, limits};

/// How long stock is held: five minutes by default.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ttl(Duration);

impl Ttl {
    /// Accepts from a millisecond to [`limits::TTL`].
    pub fn new(duration: Duration) -> Result<Self, Invalid> {
        if (Duration::from_millis(1)..=limits::TTL).contains(&duration) {
            Ok(Self(duration))
        } else {
            Err(Invalid("a hold lasts from 1 ms to 366 days".into()))
        }
    }

    /// The length of the hold.
    pub fn duration(self) -> Duration {
        self.0
    }

    /// When a hold that is made at `now` lapses.
    pub fn deadline(self, now: Timestamp) -> Timestamp {
        now.after(self.0)
    }
}

impl Default for Ttl {
    fn default() -> Self {
        Self(Duration::from_secs(5 * 60))
    }
}

impl FromStr for Ttl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let duration = humantime::parse_duration(text);
        Self::new(duration.map_err(|error| Invalid(format!("not a duration such as 90s or 5m: {error}")))?)
    }
}

/// A moment on the database's clock. It prints as RFC 3339, in UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp {
    pub(crate) micros: u64,
}

impl Timestamp {
    /// The end of the year 9999, past which RFC 3339 has no form.
    const LAST_MICROS: u64 = 253_402_300_799_999_999;

    pub(crate) fn from_micros(micros: u64) -> Self {
        Self { micros: micros.min(Self::LAST_MICROS) }
    }

    pub(crate) fn after(self, duration: Duration) -> Self {
        Self::from_micros(self.micros.saturating_add(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }

    pub(crate) fn before(self, duration: Duration) -> Self {
        Self::from_micros(self.micros.saturating_sub(duration.as_micros().try_into().unwrap_or(u64::MAX)))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(timestamp: Timestamp) -> Self {
        Self::UNIX_EPOCH + Duration::from_micros(timestamp.micros)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::default().after(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_micros((*self).into()).fmt(f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
