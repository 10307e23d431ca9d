//! Findings.

mod finding;

pub use finding::{Finding, Kind, Severity};

use crate::stats::{Snapshot, Thresholds};

/// Everything worth acting on, the worst first.
pub fn findings(_snapshot: &Snapshot, _thresholds: &Thresholds) -> Vec<Finding> {
    Vec::new()
}
