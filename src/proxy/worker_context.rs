//! What the connections of one worker thread use in common.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use parking_lot::Mutex;

use super::bulk_turns::BulkTurns;
use crate::cache::ReadCache;
use crate::clock::Moment;
use crate::session::{BatchContext, Shared};
use crate::stats::Stats;

/// Large enough that a big value takes few system calls, and small enough to stay in the CPU's cache.
const BUFFER_BYTES: usize = 256 << 10;

pub(super) struct WorkerContext {
    pub shared: Arc<Shared>,
    stats: Arc<Mutex<Stats>>,
    pub reads: RefCell<ReadCache>,
    /// Every read lands here, so a connection needs no buffer of its own.
    pub buffer: RefCell<Box<[u8]>>,
    /// The bytes that are buffered for slow clients of shared connections, beyond an allowance each.
    pub overflow: Cell<usize>,
    /// When the worker last slept to let requests for a shared connection gather.
    pub slept_at: Cell<Moment>,
    pub bulk_turns: BulkTurns,
}

impl WorkerContext {
    pub fn new(shared: Arc<Shared>, stats: Arc<Mutex<Stats>>) -> Self {
        let buffer = RefCell::new(vec![0; BUFFER_BYTES].into());
        let reads = RefCell::new(ReadCache::new(Arc::clone(&shared.cache)));
        let (overflow, slept_at, bulk_turns) = Default::default();
        Self { shared, stats, reads, buffer, overflow, slept_at, bulk_turns }
    }

    /// Lends a session what it needs for one batch of bytes. The lock is not reentrant, so `act`
    /// must not start another batch.
    #[inline]
    pub fn batch<T>(&self, node: u16, act: impl FnOnce(&mut BatchContext) -> T) -> T {
        let (policy, stats) = (&self.shared.policy.current(), &mut self.stats.lock());
        act(&mut BatchContext {
            now: Moment::now(),
            node,
            shared: &self.shared,
            policy,
            stats,
            reads: &self.reads,
        })
    }
}
