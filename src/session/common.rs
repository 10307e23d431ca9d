//! What sessions share, and what they are lent for one batch of bytes.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::sizes::SizeMemory;
use crate::clock::Moment;
use crate::policy::{LivePolicy, Policy};
use crate::rewrite::{ScanBudget, ScanLimits};
use crate::stats::{Health, Stats};
use crate::topology::Topology;

/// What the sessions of all workers share.
#[derive(Debug)]
pub struct Common {
    pub policy: Arc<LivePolicy>,
    pub topology: Arc<Topology>,
    pub health: Arc<Health>,
    pub(super) scans: Arc<ScanBudget>,
    pub(super) sizes: SizeMemory,
    /// Set once a WAIT could not be made to cover writes that went over a shared connection.
    pub(super) writes_stay_private: AtomicBool,
}

impl Common {
    pub fn new(
        policy: Arc<LivePolicy>,
        topology: Arc<Topology>,
        health: Arc<Health>,
        limits: ScanLimits,
    ) -> Self {
        Self {
            policy,
            topology,
            health,
            scans: ScanBudget::new(limits),
            sizes: SizeMemory::default(),
            writes_stay_private: AtomicBool::new(false),
        }
    }
}

/// The world as a session sees it during one batch of bytes: one time, and one whole policy.
pub struct Turn<'a> {
    pub now: Moment,
    pub common: &'a Common,
    pub policy: &'a Arc<Policy>,
    pub stats: &'a mut Stats,
}
