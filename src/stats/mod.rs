//! Counting.

mod board;
mod health;
mod observation;
mod snapshot;
mod summary;
mod thresholds;

use std::sync::Arc;
use std::time::Duration;

pub use board::Board;
pub use health::Health;
pub use observation::{Call, Handling, Intent, KeyUse, Reply};
pub use snapshot::{GroupTotal, Lifetime, Snapshot};
pub use summary::{
    BigKey, Caller, Calls, ClientCounts, CommandCounts, Counts, Deadline, Distribution, Errors,
    Expiry, Group, Growth, Heavy, HotKey, Key, NodeCounts, Span, Stall, Stampede, Step, Tally,
    ValueType, Who,
};
pub use thresholds::Thresholds;

use crate::clock::Moment;
use crate::key::Naming;

/// Time is counted in slices of this length, which start at its multiples on every proxy.
pub const SLICE: Duration = Duration::from_secs(5);
pub const DEFAULT_WINDOW: Duration = Duration::from_secs(60);
/// The longest window.
pub const LOOK_BACK: Duration = Duration::from_secs(15 * 60);

/// Gives the address of a cluster node by its number, and `None` for any other upstream.
pub type NodeNames = Arc<dyn Fn(u16) -> Option<String> + Send + Sync>;

fn slice_number(moment: Moment) -> u64 {
    moment.0 / SLICE.as_micros() as u64
}

/// One worker's counts.
#[derive(Debug, Default)]
pub struct Stats {}

impl Stats {
    fn new(_thresholds: Thresholds, _naming: &Naming, _nodes: NodeNames) -> Self {
        Self {}
    }

    /// Counts for a recorded log: on the log's clock, and with the whole log as one window.
    pub fn for_log(_thresholds: Thresholds, _naming: &Naming) -> Self {
        Self {}
    }

    /// Counts a call. [`Stats::record_key`] has been called for each of its keys just before.
    pub fn record_call(&mut self, _call: &Call) {}

    pub fn record_key(&mut self, _call: &Call, _key: &KeyUse) {}

    /// Everything that [`Stats::for_log`] has counted, from its first call to its last.
    pub fn log_snapshot(&self, _rows: usize, _naming: &Naming) -> Snapshot {
        Snapshot::default()
    }
}
