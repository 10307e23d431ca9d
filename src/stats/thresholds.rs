//! What counts as hot, big or heavy: the `[findings]` table of the config file.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::units::{Period, Size};

/// Each threshold is the least value that counts. `docs/findings.md` says how they are used.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    pub hot_requests_per_second: u64,
    pub hot_bytes_per_second: Size,
    /// A hot key's part of all requests, or of all bytes.
    #[serde(deserialize_with = "percent")]
    pub hot_percent: u64,
    pub big_bytes: Size,
    pub big_elements: u64,
    pub growing_for: Period,
    /// The latency of a heavy operation.
    pub slow: Period,
    /// The request and reply of a heavy operation, together.
    pub heavy_bytes: Size,
    pub misses_per_second: u64,
    #[serde(deserialize_with = "percent")]
    pub miss_percent: u64,
    pub stampede_requests: u64,
    pub avalanche_keys: u64,
    pub writes_without_ttl: u64,
    /// The busiest node's requests, as a multiple of the other nodes' mean.
    #[serde(deserialize_with = "multiple")]
    pub node_skew: f64,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            hot_requests_per_second: 100,
            hot_bytes_per_second: Size(1 << 20),
            hot_percent: 5,
            big_bytes: Size(10 << 10),
            big_elements: 5_000,
            growing_for: Period(Duration::from_secs(10)),
            slow: Period(Duration::from_millis(10)),
            heavy_bytes: Size(256 << 10),
            misses_per_second: 50,
            miss_percent: 50,
            stampede_requests: 8,
            avalanche_keys: 1_000,
            writes_without_ttl: 3,
            node_skew: 3.0,
        }
    }
}

fn percent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    match u64::deserialize(deserializer)? {
        percent @ 0..=100 => Ok(percent),
        _ => Err(de::Error::custom("expected a percentage from 0 to 100")),
    }
}

fn multiple<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let multiple = Some(f64::deserialize(deserializer)?).filter(|n| n.is_finite() && *n > 1.0);
    multiple.ok_or_else(|| de::Error::custom("expected a number above 1"))
}
