//! The lengths of keys that any session has seen lately.
//!
//! The cache is bounded, and keyed by a seeded hash of the server, the database and the name. A size
//! serves only the user who was told it, because a refusal shows the size in its text.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dashmap::DashMap;

use crate::clock::Moment;
use crate::command::{Bounds, Collection, SizeChange};
use crate::key::shorten;
use crate::protocol::ConnectionState;

const MAX_KEYS: usize = 16_384;
/// When the cache is full, the largest keys are kept: they are the ones that rules are about.
const KEPT_KEYS: usize = MAX_KEYS / 2;
/// How long a size serves where Redis may not be asked.
const RECENT: Duration = Duration::from_secs(4);
/// How long a size replaces a probe, once its key was probed this many times in quick succession.
/// Any other key is judged by its present size.
const FRESH: Duration = Duration::from_millis(250);
const FRESH_AFTER_PROBES: u8 = 4;

/// How old a size may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Age {
    /// Recent enough to replace a probe.
    Fresh,
    /// Seen in the last few seconds. This is for when Redis cannot be asked.
    Recent,
}

#[derive(Clone, Copy, Debug)]
struct Seen {
    /// `None` if the type is not known, or the key was no collection.
    of: Option<Collection>,
    bounds: Bounds,
    at: Moment,
    user: u64,
    probes: u8,
}

#[derive(Debug, Default)]
pub(super) struct SizeCache {
    seen: DashMap<u64, Seen, ahash::RandomState>,
    /// Kept beside the map, whose own count takes every shard's lock.
    count: AtomicUsize,
    /// This is added to every id, so raising it forgets all sizes.
    flushes: AtomicU64,
    hasher: ahash::RandomState,
}

impl SizeCache {
    pub fn clear(&self) {
        self.flushes.fetch_add(1, Relaxed);
    }

    pub fn is_empty(&self) -> bool {
        self.count.load(Relaxed) == 0
    }

    fn evict(&self, now: Moment) {
        let size = |seen: &Seen| if now.since(seen.at) < RECENT { seen.bounds.low } else { 0 };
        let mut sizes = Vec::from_iter(self.seen.iter().map(|seen| size(&seen)));
        let dropped = sizes.len().saturating_sub(KEPT_KEYS + 1);
        let bar = if sizes.is_empty() { 0 } else { *sizes.select_nth_unstable(dropped).1 };
        self.seen.retain(|_, seen| size(seen) > bar);
        self.count.store(self.seen.len(), Relaxed);
    }
}

/// The cache as one user of one database sees it.
pub(super) struct SizeScope<'a> {
    cache: &'a SizeCache,
    node: u16,
    state: &'a ConnectionState,
    now: Moment,
}

impl<'a> SizeScope<'a> {
    pub fn new(cache: &'a SizeCache, node: u16, state: &'a ConnectionState, now: Moment) -> Self {
        Self { cache, node, state, now }
    }

    pub fn hash(&self, value: impl std::hash::Hash) -> u64 {
        self.cache.hasher.hash_one(value)
    }

    /// The id of a key.
    pub fn key(&self, name: &[u8]) -> u64 {
        self.hash((self.node, self.state.db, Some(shorten(name))))
    }

    /// The id under which the number of keys in the database is kept.
    pub fn database(&self) -> u64 {
        self.hash((self.node, self.state.db, None::<&[u8]>))
    }

    pub fn get(&self, id: u64, of: Option<Collection>, age: Age) -> Option<Bounds> {
        let seen = self.seen(id)?;
        let is_usable = match age {
            Age::Fresh => seen.probes >= FRESH_AFTER_PROBES && self.now.since(seen.at) < FRESH,
            Age::Recent => self.now.since(seen.at) < RECENT,
        };
        let is_same_type = of.zip(seen.of).is_none_or(|(wanted, found)| wanted == found);
        (is_usable && is_same_type && Some(seen.user) == self.user()).then_some(seen.bounds)
    }

    /// Keeps Redis's answer to a probe.
    pub fn insert_probed(&self, id: u64, of: Option<Collection>, length: u64) {
        let streak = self.seen(id).filter(|seen| self.now.since(seen.at) < 2 * FRESH);
        self.insert(id, of, length, streak.map_or(0, |seen| seen.probes).saturating_add(1));
    }

    /// Keeps a length that the reply to a client's request showed. Writes that are still in flight
    /// may have outdated it, so it is never fresh, and it does not replace a recent probe's answer.
    pub fn insert_observed(&self, id: u64, length: u64) {
        let is_probed = |seen: Seen| seen.probes > 0 && self.now.since(seen.at) < 2 * FRESH;
        if !self.seen(id).is_some_and(is_probed) {
            self.insert(id, None, length, 0);
        }
    }

    /// Widens the bounds of a key for a write that names at most `elements` elements.
    pub fn note_write(&self, id: u64, change: SizeChange, elements: u64) {
        if let Some(mut seen) = self.cache.seen.get_mut(&self.slot(id)) {
            seen.bounds = seen.bounds.after(change, elements);
            seen.of = seen.of.filter(|_| change == SizeChange::Grows);
        }
    }

    fn slot(&self, id: u64) -> u64 {
        id.wrapping_add(self.cache.flushes.load(Relaxed))
    }

    fn seen(&self, id: u64) -> Option<Seen> {
        self.cache.seen.get(&self.slot(id)).map(|seen| *seen)
    }

    /// `None` if keyweir cannot be sure who the user is.
    fn user(&self) -> Option<u64> {
        (!self.state.unknown.client).then(|| self.hash(&self.state.client.user))
    }

    fn insert(&self, id: u64, of: Option<Collection>, length: u64, probes: u8) {
        let Some(user) = self.user() else { return };
        let seen = Seen { of, bounds: Bounds::exactly(length), at: self.now, user, probes };
        let cache = self.cache;
        // Room is made first, so that the size is still there for the request that it was asked for.
        if cache.count.load(Relaxed) >= MAX_KEYS {
            cache.evict(self.now);
        }
        if cache.seen.insert(self.slot(id), seen).is_none() {
            cache.count.fetch_add(1, Relaxed);
        }
    }
}
