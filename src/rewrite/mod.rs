//! Answering from SCAN pages.

use std::time::Duration;

/// What all scans together may take.
#[derive(Clone, Copy, Debug)]
pub struct ScanLimits {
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
