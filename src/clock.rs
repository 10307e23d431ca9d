//! Time as a plain number, so that live traffic, recorded logs and tests drive the same code.

use std::ops::Add;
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
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
    }
}
