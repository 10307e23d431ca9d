//! Counting.

mod health;
mod observation;

pub use health::Health;
pub use observation::{Call, Handling, Intent, KeyUse, Reply};

/// One worker's counts.
#[derive(Debug, Default)]
pub struct Stats {}

impl Stats {
    /// Counts a call. [`Stats::record_key`] has been called for each of its keys just before.
    pub fn record_call(&mut self, _call: &Call) {}

    pub fn record_key(&mut self, _call: &Call, _key: &KeyUse) {}
}
