//! One conversation, without I/O.

use std::sync::Arc;

use crate::policy::LivePolicy;
use crate::rewrite::ScanLimits;
use crate::stats::Health;
use crate::topology::Topology;

/// What the sessions of all workers share.
#[derive(Debug)]
pub struct Common {
    pub policy: Arc<LivePolicy>,
    pub topology: Arc<Topology>,
    pub health: Arc<Health>,
}

impl Common {
    pub fn new(
        policy: Arc<LivePolicy>,
        topology: Arc<Topology>,
        health: Arc<Health>,
        _limits: ScanLimits,
    ) -> Self {
        Self { policy, topology, health }
    }
}
