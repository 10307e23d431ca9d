//! What all sessions share, and what one session is lent for a batch of bytes.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::leases::Leases;
use super::recent::RecentResults;
use super::size_cache::{SizeCache, SizeScope};
use crate::budget::Budget;
use crate::cache::{CacheLimits, ReadCache, SharedCache};
use crate::clock::Moment;
use crate::policy::{LivePolicy, Policy};
use crate::protocol::ConnectionState;
use crate::rewrite::{ScanBudget, ScanLimits};
use crate::stats::{Health, Stats};
use crate::topology::Topology;

/// For the requests that all sessions together hold, beyond a small allowance for each.
const REQUEST_MEMORY: usize = 32 << 20;

/// What the sessions of all workers share.
#[derive(Debug)]
pub struct Shared {
    pub policy: Arc<LivePolicy>,
    pub topology: Arc<Topology>,
    pub health: Arc<Health>,
    pub cache: Arc<SharedCache>,
    pub(super) leases: Leases,
    pub(super) scans: ScanBudget,
    pub(super) request_memory: Arc<Budget>,
    pub(super) sizes: SizeCache,
    pub(super) recent: RecentResults,
    /// Set once a WAIT could not be made to cover writes that went over a shared connection.
    pub(super) writes_stay_private: AtomicBool,
}

impl Shared {
    pub fn new(
        policy: Arc<LivePolicy>,
        topology: Arc<Topology>,
        health: Arc<Health>,
        (scan, cache): (ScanLimits, CacheLimits),
    ) -> Self {
        Self {
            policy,
            topology,
            health,
            cache: SharedCache::new(cache),
            leases: Leases::default(),
            scans: ScanBudget::new(scan),
            request_memory: Budget::new(REQUEST_MEMORY),
            sizes: SizeCache::default(),
            recent: RecentResults::default(),
            writes_stay_private: AtomicBool::new(false),
        }
    }
}

/// What a session may use while it handles one batch of bytes. The clock is read once for the batch,
/// and a reload of the policy takes effect only between batches.
pub struct BatchContext<'a> {
    pub now: Moment,
    /// The number of the server that the session talks to: 0 for `--upstream`.
    pub node: u16,
    pub shared: &'a Shared,
    pub policy: &'a Arc<Policy>,
    pub stats: &'a mut Stats,
    /// The worker's cache.
    pub reads: &'a RefCell<ReadCache>,
}

impl<'a> BatchContext<'a> {
    /// The size cache as a connection in this state sees it.
    pub(super) fn sizes<'s>(&self, state: &'s ConnectionState) -> SizeScope<'s>
    where
        'a: 's,
    {
        SizeScope::new(&self.shared.sizes, self.node, state, self.now)
    }
}
