//! Counts every request in bounded memory.
//!
//! Calls go into the tables of `live`. Every few seconds those are closed into a slice of
//! `history`, in the mergeable form of `summary`. A [`Snapshot`] adds up the slices of a window.
//! `timing` estimates how long Redis worked on each call, and `naming` decides which names a
//! snapshot may show.

mod health;
mod history;
mod intent;
mod live;
mod naming;
mod observation;
mod profile;
mod registry;
mod snapshot;
mod summary;
mod thresholds;
mod timing;
mod worker;

use std::sync::Arc;
use std::time::Duration;

pub use health::Health;
pub use intent::Intent;
pub use naming::REPEATED_USE;
pub use observation::{Call, Handling, KeyUse, ProbedSize, Reply, RunItem};
pub use profile::has_constant_cost;
pub use registry::StatsRegistry;
pub use snapshot::{GroupTotal, Lifetime, Snapshot};
pub use summary::{
    BigKey, Breakdown, Caller, Calls, ClientCounts, ClientIdentity, ClientSet, CommandCounts,
    CommandUse, Counts, Deadline, Distribution, Errors, Expiry, Group, Growth, Heavy, HotKey, Key,
    KeyTraffic, NodeCounts, Rebuild, ScriptCounts, SlowCommand, Span, Stall, Stampede, Step,
    ValueType,
};
pub(crate) use summary::{Row, merge_rows};
pub use thresholds::Thresholds;
pub use worker::Stats;

use crate::clock::Moment;
use crate::units::Period;

/// Time is counted in slices of this length, which start at its multiples on every proxy.
pub const SLICE: Duration = Duration::from_secs(5);
pub const DEFAULT_WINDOW: Duration = Duration::from_secs(60);
/// The longest window.
pub const LOOK_BACK: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("must be more than 0s and at most {}", Period(LOOK_BACK))]
pub struct BadWindow;

pub fn check_window(window: Duration) -> Result<Duration, BadWindow> {
    if window.is_zero() || window > LOOK_BACK { Err(BadWindow) } else { Ok(window) }
}

/// Gives the address of a cluster node by its number, and `None` for any other upstream.
pub type NodeNames = Arc<dyn Fn(u16) -> Option<String> + Send + Sync>;

/// The slice that holds `moment`.
fn slice_span(moment: Moment) -> Span {
    let first = Moment(moment.0 - moment.0 % SLICE.as_micros() as u64);
    Span { first, last: first + SLICE }
}

#[cfg(test)]
pub(crate) mod stage;
#[cfg(test)]
mod tests;
