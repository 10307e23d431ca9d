//! What all scans together may take: the `[scan]` settings, and the budgets that enforce them.

use std::sync::Arc;
use std::time::Duration;

use crate::budget::Budget;

#[derive(Clone, Copy, Debug)]
pub struct ScanLimits {
    /// Bytes for the replies that are being gathered, or that clients have yet to read.
    pub memory: usize,
    pub concurrent: usize,
    pub deadline: Duration,
    /// The COUNT of the first page. A key with no more elements than this is not scanned.
    pub page: u64,
}

impl Default for ScanLimits {
    fn default() -> Self {
        Self { memory: 256 << 20, concurrent: 16, deadline: Duration::from_secs(30), page: 1000 }
    }
}

#[derive(Debug)]
pub struct ScanBudget {
    pub limits: ScanLimits,
    pub(super) memory: Arc<Budget>,
    pub(super) running: Arc<Budget>,
}

impl ScanBudget {
    pub fn new(limits: ScanLimits) -> Self {
        Self { limits, memory: Budget::new(limits.memory), running: Budget::new(limits.concurrent) }
    }
}
