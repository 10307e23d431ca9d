//! Estimates the hits that a `cache` rule would have, for its dry run. It stores no reply.
//!
//! A read counts as a hit if the same read came less than `max_age` ago, and keyweir has seen no
//! write to its keys since. The estimate is too high if keys are also written by another way than
//! through this keyweir, or if the replies would not fit in the cache's memory.

use std::hash::{Hash, Hasher};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU64};
use std::time::Duration;

use super::RequestContext;
use crate::hash;
use crate::key_table::{KeyTable, Slot};

/// Keys share this many write counters. A write to one key spoils a hit of another only rarely.
const WRITE_COUNTERS: usize = 1 << 16;

/// It takes no memory until it is first used.
#[derive(Debug, Default)]
pub(super) struct CacheEstimate {
    entries: KeyTable<Entry>,
    writes: OnceLock<Box<[AtomicU16]>>,
}

/// The moment until which a reply would be served.
#[derive(Debug, Default)]
struct Entry(AtomicU64);

impl Slot for Entry {
    fn matters_until(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}

impl CacheEstimate {
    pub fn note_writes(&self, context: &RequestContext) {
        for key in context.command.keys(&context.request).filter(|key| key.write) {
            self.writes_to(key.name).fetch_add(1, Relaxed);
        }
    }

    /// Whether the read would be a hit of the rule with this id. If not, it fills the entry.
    pub fn is_hit(&self, rule: u64, max_age: Duration, context: &RequestContext) -> bool {
        let RequestContext { command, request, client, db, now, .. } = context;
        let mut hasher = hash::new_hasher();
        (rule, db, &client.user, command.index()).hash(&mut hasher);
        (1..request.count()).for_each(|index| request.arg(index).hash(&mut hasher));
        // The count of writes is part of an entry's name, so a write makes the old entry unreachable.
        command
            .keys(request)
            .for_each(|key| self.writes_to(key.name).load(Relaxed).hash(&mut hasher));
        let Entry(until) = self.entries.slot(hasher.finish());
        let is_hit = now.0 < until.load(Relaxed);
        if !is_hit {
            until.store((*now + max_age).0, Relaxed);
        }
        is_hit
    }

    /// The database plays no part, as in Redis's own client tracking.
    fn writes_to(&self, key: &[u8]) -> &AtomicU16 {
        let new = || (0..WRITE_COUNTERS).map(|_| AtomicU16::default()).collect();
        &self.writes.get_or_init(new)[hash::of(key) as usize % WRITE_COUNTERS]
    }
}
