//! The two measures by which keys are ranked.

use serde::{Deserialize, Serialize};

/// Requests, and bytes in and out together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weight {
    pub requests: u64,
    pub bytes: u64,
}

impl Weight {
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests.saturating_add(other.requests),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }

    /// The larger of each measure.
    #[inline]
    pub fn max(self, other: Self) -> Self {
        Self { requests: self.requests.max(other.requests), bytes: self.bytes.max(other.bytes) }
    }
}
