//! A histogram at rest: only the buckets that were hit.

use serde::{Deserialize, Serialize};

/// Values are rounded up, by a sixteenth at most. The sum and the largest are exact.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Distribution {
    /// Each bucket's highest value and its count, in rising order. A count that outgrows its type
    /// goes on in another bucket of the same value.
    buckets: Vec<(u32, u32)>,
    pub sum: u64,
    pub max: u64,
}

impl Distribution {
    pub fn new(mut buckets: Vec<(u32, u32)>, sum: u64, max: u64) -> Self {
        buckets.shrink_to_fit();
        Self { buckets, sum, max }
    }

    /// As [`Distribution::new`] takes them.
    pub fn buckets(&self) -> &[(u32, u32)] {
        &self.buckets
    }

    pub fn count(&self) -> u64 {
        self.count_up_to(u64::MAX)
    }

    /// How many values were at most `limit`. The bucket that holds `limit` counts in full.
    pub fn count_up_to(&self, limit: u64) -> u64 {
        // An octave has 16 buckets, so only the first five bits of a value tell buckets apart.
        let highest = limit | (u64::MAX >> 5).checked_shr(limit.leading_zeros()).unwrap_or(0);
        let within = self.buckets.iter().filter(|(value, _)| u64::from(*value) <= highest);
        within.map(|&(_, count)| u64::from(count)).sum()
    }

    /// The value that a share of `quantile` (0 to 1) did not exceed. `None` without values.
    pub fn quantile(&self, quantile: f64) -> Option<u64> {
        let rank = (quantile * self.count() as f64).ceil() as u64;
        let mut seen = 0;
        let (value, _) = self.buckets.iter().find(|&&(_, count)| {
            seen += u64::from(count);
            seen >= rank
        })?;
        Some(u64::from(*value).min(self.max))
    }

    pub fn merge(&mut self, other: &Self) {
        self.sum = self.sum.saturating_add(other.sum);
        self.max = self.max.max(other.max);
        self.buckets.extend_from_slice(&other.buckets);
        self.buckets.sort_by_key(|&(value, _)| value);
        self.buckets.dedup_by(|next, kept| {
            let sum = kept.1.checked_add(next.1).filter(|_| kept.0 == next.0);
            sum.inspect(|&sum| kept.1 = sum).is_some()
        });
        self.buckets.shrink_to_fit();
    }
}
