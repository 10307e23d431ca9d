//! Time as a plain number, so that live traffic, recorded logs and tests drive the same code.

use std::fmt;
use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// Microseconds since the Unix epoch.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Moment(pub u64);

impl Moment {
    /// The wall clock at start-up plus monotonic time since, so it never runs backwards.
    pub fn now() -> Self {
        static START: LazyLock<(Moment, Instant)> = LazyLock::new(|| {
            (Moment(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now())
        });
        START.0 + START.1.elapsed()
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// The start of the minute, hour or other `period` that holds this moment.
    pub fn floor(self, period: Duration) -> Self {
        Self(self.0 - self.0.checked_rem(period.as_micros() as u64).unwrap_or(0))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
    }
}

/// RFC 3339 in UTC, to the second.
impl fmt::Display for Moment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let timestamp = jiff::Timestamp::from_second((self.0 / 1_000_000) as i64);
        write!(formatter, "{:.0}", timestamp.unwrap_or(jiff::Timestamp::MAX))
    }
}
