//! Tells every worker about the writes that went through this keyweir, without a lock.
//!
//! Keys are hashed into a table of counters. A write raises its key's counter, and a stored reply is
//! valid only while the counter is what it was when the key began to be tracked. Two keys can share
//! a counter, which only costs a needless miss.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use crate::hash;
use crate::key::shorten;

const COUNTERS: usize = 1 << 16;
/// The lowest bit of a counter is set once one of its keys has been tracked. Other counters need not
/// be raised, so most writes only read theirs.
const TRACKED: u32 = 1;

/// How often a key, and everything, had been written at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Version {
    key: u32,
    everything: u32,
}

#[derive(Debug, Default)]
pub struct WriteLog {
    /// Allocated when the first key is tracked. Until then, no write needs to be noted.
    counters: OnceLock<Box<[AtomicU32]>>,
    everything: AtomicU32,
    unknown_writes: AtomicU64,
}

/// Identifies a key by its name alone. Redis's invalidations ignore the database too, and a key can
/// move between the nodes of a cluster.
#[inline(always)]
pub fn key_id(name: &[u8]) -> u64 {
    hash::of_bytes(&shorten(name))
}

impl WriteLog {
    #[inline]
    pub fn note_write(&self, key: u64) {
        let counter = self.counters.get().map(|counters| &counters[key as usize % COUNTERS]);
        if let Some(counter) = counter.filter(|counter| counter.load(SeqCst) & TRACKED != 0) {
            counter.fetch_add(2, SeqCst);
        }
    }

    /// Notes a write of keys that are not known, such as a script's.
    pub fn note_unknown_write(&self) {
        self.unknown_writes.fetch_add(1, SeqCst);
    }

    /// Makes every stored reply invalid.
    pub fn invalidate_everything(&self) {
        self.everything.fetch_add(1, SeqCst);
    }

    #[inline]
    pub(super) fn unknown_writes(&self) -> u64 {
        self.unknown_writes.load(SeqCst)
    }

    #[inline]
    pub(super) fn version(&self, key: u64) -> Version {
        let counters =
            self.counters.get_or_init(|| (0..COUNTERS).map(|_| AtomicU32::new(0)).collect());
        let counter = &counters[key as usize % COUNTERS];
        let key = match counter.load(SeqCst) {
            0 => counter.fetch_or(TRACKED, SeqCst) | TRACKED,
            count => count,
        };
        Version { key, everything: self.everything.load(SeqCst) }
    }
}
