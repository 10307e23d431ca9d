//! One entry for each distinct read: its stored reply, its flight, or both.
//!
//! An entry is found by a hash, and then compared whole, so two reads are never confused.

use std::rc::Rc;
use std::time::Duration;

use hashbrown::HashTable;

use super::flight::{Flight, SharedReply};
use super::tracked_keys::TrackedKey;
use super::write_log::WriteLog;
use crate::clock::Moment;

/// Roughly what an entry takes on the heap beside its request and its reply.
pub(super) const ENTRY_BYTES: usize = 256;

/// What makes two reads identical. `id` is a hash of the other fields.
#[derive(Clone, Copy)]
pub(super) struct ReadKey<'a> {
    pub id: u64,
    pub scope: u64,
    pub resp3: bool,
    pub request: &'a [u8],
}

#[derive(Debug)]
pub(super) struct Stored {
    pub reply: Rc<SharedReply>,
    pub keys: Vec<Rc<TrackedKey>>,
    /// When its request was sent. Redis read the value no earlier.
    pub sent_at: Moment,
    pub max_age: Duration,
}

impl Stored {
    #[inline]
    pub fn is_valid(&self, now: Moment, writes: &WriteLog) -> bool {
        now < self.sent_at + self.max_age && self.keys.iter().all(|key| key.is_valid(now, writes))
    }

    /// The allocator rounds a size up by at most a quarter.
    fn allocated(&self) -> usize {
        self.reply.bytes.len() * 5 / 4 + size_of_val(&self.keys[..])
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    id: u64,
    scope: u64,
    resp3: bool,
    request: Box<[u8]>,
    stored: Option<Stored>,
    pub flight: Option<Rc<Flight>>,
    /// Until then, its replies are taken to be errors or too large, and no reader waits for one.
    pub unshared_until: Moment,
    /// It has been read since the last eviction.
    pub is_in_use: bool,
}

impl Entry {
    #[inline]
    pub fn stored(&self) -> Option<&Stored> {
        self.stored.as_ref()
    }

    #[inline]
    fn is(&self, key: ReadKey) -> bool {
        (self.id, self.scope, self.resp3) == (key.id, key.scope, key.resp3)
            && *self.request == *key.request
    }

    fn allocated(&self) -> usize {
        ENTRY_BYTES + self.request.len() + self.stored.as_ref().map_or(0, Stored::allocated)
    }

    fn is_needed(&self, now: Moment) -> bool {
        self.stored.is_some()
            || now < self.unshared_until
            || self.flight.as_ref().is_some_and(|flight| !flight.is_over())
    }
}

#[derive(Debug, Default)]
pub(super) struct Store {
    entries: HashTable<Entry>,
    heap_bytes: usize,
}

impl Store {
    pub fn allocated(&self) -> usize {
        // A table that grows holds its old and its new memory for a moment.
        self.heap_bytes + 3 * self.entries.allocation_size()
    }

    #[inline]
    pub fn get(&mut self, key: ReadKey) -> Option<&mut Entry> {
        self.entries.find_mut(key.id, |entry| entry.is(key))
    }

    /// Makes `flight` the read's one flight.
    pub fn start(&mut self, key: ReadKey, flight: Rc<Flight>) {
        let entry = self
            .entries
            .entry(key.id, |entry| entry.is(key), |entry| entry.id)
            .or_insert_with(|| {
                self.heap_bytes += ENTRY_BYTES + key.request.len();
                let ReadKey { id, scope, resp3, request } = key;
                let (stored, flight, unshared_until) = Default::default();
                Entry {
                    id,
                    scope,
                    resp3,
                    request: request.into(),
                    stored,
                    flight,
                    unshared_until,
                    is_in_use: false,
                }
            });
        entry.into_mut().flight = Some(flight);
    }

    /// Ends the entry's flight. Any older reply goes, because the flight's readers have seen a newer one.
    pub fn finish(
        &mut self,
        flight: &Rc<Flight>,
        stored: Option<Stored>,
        unshared_until: Moment,
        now: Moment,
    ) {
        let is_own =
            |entry: &Entry| entry.flight.as_ref().is_some_and(|own| Rc::ptr_eq(own, flight));
        let Ok(mut found) = self.entries.find_entry(flight.read, is_own) else { return };
        let entry = found.get_mut();
        self.heap_bytes -= entry.allocated();
        (entry.flight, entry.stored, entry.unshared_until) = (None, stored, unshared_until);
        if entry.is_needed(now) {
            self.heap_bytes += entry.allocated();
        } else {
            found.remove();
        }
    }

    /// Drops the replies that are no longer valid, and those for which `keeps` is false.
    pub fn sweep(
        &mut self,
        now: Moment,
        writes: &WriteLog,
        mut keeps: impl FnMut(&mut Entry) -> bool,
    ) {
        self.heap_bytes = 0;
        self.entries.retain(|entry| {
            if !(entry.stored.as_ref().is_some_and(|stored| stored.is_valid(now, writes))
                && keeps(entry))
            {
                entry.stored = None;
            }
            let is_needed = entry.is_needed(now);
            self.heap_bytes += if is_needed { entry.allocated() } else { 0 };
            is_needed
        });
        self.entries.shrink_to(2 * self.entries.len(), |entry| entry.id);
    }
}
