//! What all scans together may take.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct ScanLimits {
    /// Bytes for the replies that are being gathered, or that clients have yet to read.
    pub memory: usize,
    pub concurrent: usize,
    pub deadline: Duration,
    /// The COUNT of each page. A key with no more elements than this is read natively.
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
    bytes: AtomicUsize,
    running: AtomicUsize,
}

impl ScanBudget {
    pub fn new(limits: ScanLimits) -> Arc<Self> {
        Arc::new(Self { limits, bytes: AtomicUsize::new(0), running: AtomicUsize::new(0) })
    }

    /// `None` if too many scans are running.
    pub(super) fn admit(self: &Arc<Self>) -> Option<Lease> {
        let one_more = |running| (running < self.limits.concurrent).then_some(running + 1);
        self.running.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        Some(Lease { budget: Arc::clone(self), bytes: 0, running: true })
    }
}

/// One scan's part of the budget, given back when it is dropped.
#[derive(Debug)]
pub(super) struct Lease {
    budget: Arc<ScanBudget>,
    bytes: usize,
    running: bool,
}

impl Lease {
    /// Makes the lease cover `bytes` in all. False, and no change, if the budget cannot.
    pub fn resize(&mut self, bytes: usize) -> bool {
        let resized = |taken: usize| {
            Some(taken - self.bytes + bytes).filter(|&total| total <= self.budget.limits.memory)
        };
        let granted = self.budget.bytes.fetch_update(Relaxed, Relaxed, resized).is_ok();
        if granted {
            self.bytes = bytes;
        }
        granted
    }

    /// Lets another scan start, while the memory stays taken.
    pub fn stop_running(&mut self) {
        if std::mem::take(&mut self.running) {
            self.budget.running.fetch_sub(1, Relaxed);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.stop_running();
        self.resize(0);
    }
}
