//! How much history is kept, and how much of it one query may cover.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, de};

use crate::units::{Period, Size};

const HOUR: Duration = Duration::from_secs(60 * 60);
/// The longest window of a ranking in the past.
pub const MAX_WINDOW: Duration = HOUR.saturating_mul(24);
const LEAST_SIZE: Size = Size(1 << 20);

/// The `[history]` table of the config file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "retention")]
    pub retention: Period,
    /// For the database and its journal together.
    #[serde(deserialize_with = "max_size")]
    pub max_size: Size,
}

impl Default for Settings {
    fn default() -> Self {
        Self { retention: Period(HOUR * 24 * 7), max_size: Size(256 << 20) }
    }
}

pub fn check_window(window: Duration) -> Result<Duration> {
    ensure!(!window.is_zero() && window <= MAX_WINDOW, "must be more than 0s and at most 24h");
    Ok(window)
}

fn retention<'de, D: Deserializer<'de>>(input: D) -> Result<Period, D::Error> {
    let retention = Some(Period::deserialize(input)?).filter(|retention| retention.0 >= HOUR);
    retention.ok_or_else(|| de::Error::custom("the retention must be at least \"1h\""))
}

fn max_size<'de, D: Deserializer<'de>>(input: D) -> Result<Size, D::Error> {
    let size = Some(Size::deserialize(input)?).filter(|size| *size >= LEAST_SIZE);
    size.ok_or_else(|| de::Error::custom("max_size must be at least \"1mb\""))
}
