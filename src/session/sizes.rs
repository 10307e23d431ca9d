//! The lengths of keys that any session saw lately. Bounded, and keyed by a seeded hash.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dashmap::DashMap;

use super::common::Turn;
use super::state::State;
use crate::clock::Moment;
use crate::command::{Bounds, Collection, SizeChange};
use crate::key::shorten;

const MAX_KEYS: usize = 16_384;
/// How long a size serves where Redis may not be asked.
const REMEMBERED: Duration = Duration::from_secs(4);
/// How long a size spares Redis the question, once the key was asked about this many times in
/// quick succession. Any other key is judged by its present size.
const TRUSTED: Duration = Duration::from_millis(250);
const TRUSTED_AFTER: u8 = 4;

#[derive(Clone, Copy, Debug)]
struct Seen {
    /// `None` if the type is not known, or the key was no collection.
    of: Option<Collection>,
    bounds: Bounds,
    at: Moment,
    /// A refusal tells the size, so it serves only the user that Redis told.
    user: u64,
    times_asked: u8,
}

#[derive(Debug, Default)]
pub(super) struct SizeMemory {
    seen: DashMap<u64, Seen, ahash::RandomState>,
    /// Kept beside the map, whose own count takes every shard's lock.
    count: AtomicUsize,
    /// Part of every id, so that raising it forgets all.
    flushes: AtomicU64,
    hasher: ahash::RandomState,
}

impl SizeMemory {
    pub fn forget_all(&self) {
        self.flushes.fetch_add(1, Relaxed);
    }
}

/// The memory as one user of one database sees it.
pub(super) struct Scope<'a> {
    memory: &'a SizeMemory,
    now: Moment,
    node: u16,
    state: &'a State,
    /// A key above this is worth keeping when the memory is full.
    smallest_limit: u64,
}

impl<'a> Scope<'a> {
    pub fn new(node: u16, state: &'a State, turn: &Turn<'a>) -> Self {
        let smallest_limit = turn.policy.element_limits().first().copied().unwrap_or(u64::MAX);
        Self { memory: &turn.common.sizes, now: turn.now, node, state, smallest_limit }
    }

    pub fn hash(&self, value: impl std::hash::Hash) -> u64 {
        self.memory.hasher.hash_one(value)
    }

    /// The id of a key.
    pub fn key(&self, name: &[u8]) -> u64 {
        self.hash((self.node, self.state.db, Some(shorten(name))))
    }

    /// The id under which the number of keys is kept.
    pub fn database(&self) -> u64 {
        self.hash((self.node, self.state.db, None::<&[u8]>))
    }

    fn slot(&self, id: u64) -> u64 {
        id.wrapping_add(self.memory.flushes.load(Relaxed))
    }

    /// `None` if it is in doubt.
    fn user(&self) -> Option<u64> {
        (!self.state.doubt.client).then(|| self.hash(&self.state.client.user))
    }

    /// With `may_ask`, only a size that is as good as asking.
    pub fn recall(&self, id: u64, of: Option<Collection>, may_ask: bool) -> Option<Bounds> {
        let seen = *self.memory.seen.get(&self.slot(id))?;
        let age = self.now.since(seen.at);
        let fresh = match may_ask {
            true => seen.times_asked >= TRUSTED_AFTER && age < TRUSTED,
            false => age < REMEMBERED,
        };
        let same_type = of.zip(seen.of).is_none_or(|(wanted, found)| wanted == found);
        (fresh && same_type && Some(seen.user) == self.user()).then_some(seen.bounds)
    }

    /// Keeps Redis's answer to a question.
    pub fn learn(&self, id: u64, of: Option<Collection>, bounds: Bounds) {
        let Some(user) = self.user() else { return };
        let earlier = self.memory.seen.get(&self.slot(id)).map(|seen| *seen);
        let streak = earlier.filter(|seen| self.now.since(seen.at) < 2 * TRUSTED);
        let times_asked = streak.map_or(0, |seen| seen.times_asked).saturating_add(1);
        self.insert(id, Seen { of, bounds, at: self.now, user, times_asked });
    }

    /// Keeps a length that a client's reply gave away. Writes that are still in flight may have
    /// outdated it, so it is never trusted and yields to a recent answer.
    pub fn overhear(&self, id: u64, bounds: Bounds) {
        let Some(user) = self.user() else { return };
        let is_recent = |seen: &Seen| seen.times_asked > 0 && self.now.since(seen.at) < 2 * TRUSTED;
        if !self.memory.seen.get(&self.slot(id)).is_some_and(|seen| is_recent(&seen)) {
            self.insert(id, Seen { of: None, bounds, at: self.now, user, times_asked: 0 });
        }
    }

    pub fn note_write(&self, id: u64, change: SizeChange, elements: u64) {
        if let Some(mut seen) = self.memory.seen.get_mut(&self.slot(id)) {
            seen.bounds = seen.bounds.after(change, elements);
            seen.of = seen.of.filter(|_| change == SizeChange::Grows);
        }
    }

    fn insert(&self, id: u64, seen: Seen) {
        let memory = self.memory;
        let is_new = memory.seen.insert(self.slot(id), seen).is_none();
        if is_new && memory.count.fetch_add(1, Relaxed) >= MAX_KEYS {
            let mut kept = 0;
            memory.seen.retain(|_, seen| {
                let matters =
                    seen.bounds.low > self.smallest_limit && self.now.since(seen.at) < REMEMBERED;
                kept += usize::from(matters);
                matters && kept < MAX_KEYS / 2
            });
            memory.count.store(kept.min(MAX_KEYS / 2), Relaxed);
        }
    }
}
