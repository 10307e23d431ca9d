//! The keys that Redis has been asked to track.
//!
//! Redis announces only the first change after a key was read, so each invalidation ends a
//! [`TrackedKey`] for good. Stored replies hold on to the tracked keys that they depend on, and are
//! valid exactly as long as all of those are.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use ahash::HashMap;

use super::write_log::{Version, WriteLog};
use crate::clock::Moment;
use crate::rate::{Bucket, Rate};

/// A key that no stored reply depends on is forgotten once it has not been read for this long.
const UNUSED_TIMEOUT: Duration = Duration::from_secs(2);
/// Tracking a key costs Redis a command and some memory, which a key that is read once never repays.
/// So beyond this rate, a key is tracked only when it is read again while it is still remembered.
const FIRST_READS: Rate = Rate::new(100, Duration::from_secs(1));
const REMEMBERED_READS: usize = 4096;
/// Roughly what one key takes here and in the requests of its tracking connection.
const KEY_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The PTTL that makes Redis track it has not been answered, or was refused.
    Asked,
    /// Redis tracks it, and its TTL lasts until then.
    Until(Moment),
    Invalid,
}

#[derive(Debug)]
pub(super) struct TrackedKey {
    pub id: u64,
    scope: u64,
    version: Version,
    state: Cell<State>,
    used_at: Cell<Moment>,
}

impl TrackedKey {
    #[inline]
    pub fn is_valid(&self, now: Moment, writes: &WriteLog) -> bool {
        matches!(self.state.get(), State::Until(expiry) if now < expiry)
            && writes.version(self.id) == self.version
    }

    /// Redis has answered the PTTL. An invalidation that overtook the answer still stands.
    pub fn confirm(&self, expiry: Moment) {
        if self.state.get() == State::Asked {
            self.state.set(State::Until(expiry));
        }
    }
}

/// What [`TrackedKeys::track`] found.
pub(super) enum Tracked {
    Already(Rc<TrackedKey>),
    /// The caller must send a PTTL for it.
    New(Rc<TrackedKey>),
    NotYet,
}

#[derive(Debug, Default)]
pub(super) struct TrackedKeys {
    /// By the key's id. There is one for each scope that reads the key.
    keys: HashMap<u64, Vec<Rc<TrackedKey>>>,
    count: usize,
    /// The ids of keys that were read lately, each in the slot that its id picks.
    lately_read: Vec<u64>,
    first_reads: Bucket,
}

impl TrackedKeys {
    #[inline]
    pub fn contains(&self, id: u64) -> bool {
        self.keys.contains_key(&id)
    }

    pub fn allocated(&self) -> usize {
        self.count.max(self.keys.capacity() / 4) * KEY_BYTES + size_of_val(&self.lately_read[..])
    }

    /// `may_add` is false while there is no memory for another key.
    pub fn track(
        &mut self,
        (scope, id): (u64, u64),
        may_add: bool,
        now: Moment,
        writes: &WriteLog,
    ) -> Tracked {
        let known = self.keys.get(&id).into_iter().flatten().find(|key| key.scope == scope);
        match known.cloned() {
            Some(key) if key.is_valid(now, writes) => {
                key.used_at.set(now);
                return Tracked::Already(key);
            }
            Some(key) if key.state.get() == State::Asked => return Tracked::NotYet,
            Some(_) => self.invalidate(scope, id),
            None if !(may_add && self.is_worth_tracking(id, now)) => return Tracked::NotYet,
            None => {}
        }
        let (version, state, used_at) =
            (writes.version(id), Cell::new(State::Asked), Cell::new(now));
        let key = Rc::new(TrackedKey { id, scope, version, state, used_at });
        self.keys.entry(id).or_insert_with(|| Vec::with_capacity(1)).push(Rc::clone(&key));
        self.count += 1;
        Tracked::New(key)
    }

    pub fn invalidate(&mut self, scope: u64, id: u64) {
        let Some(keys) = self.keys.get_mut(&id) else { return };
        self.count -= remove(keys, |key| key.scope == scope);
        if keys.is_empty() {
            self.keys.remove(&id);
        }
    }

    pub fn invalidate_scope(&mut self, scope: u64) {
        self.remove_where(|key| key.scope == scope);
    }

    /// Forgets the keys that nothing depends on: all of them if `at_once`, or else the unused ones.
    pub fn sweep(&mut self, at_once: bool, now: Moment) {
        self.remove_where(|key| {
            Rc::strong_count(key) == 1
                && (at_once || now.since(key.used_at.get()) >= UNUSED_TIMEOUT)
        });
        self.keys.shrink_to(2 * self.keys.len());
    }

    fn remove_where(&mut self, is_done: impl Fn(&Rc<TrackedKey>) -> bool) {
        self.keys.retain(|_, keys| {
            self.count -= remove(keys, &is_done);
            !keys.is_empty()
        });
    }

    fn is_worth_tracking(&mut self, id: u64, now: Moment) -> bool {
        self.lately_read.resize(REMEMBERED_READS, 0);
        let earlier = std::mem::replace(&mut self.lately_read[id as usize % REMEMBERED_READS], id);
        earlier == id || self.first_reads.admits(FIRST_READS, now)
    }
}

/// Ends and removes the keys that are done, and returns how many they were.
fn remove(keys: &mut Vec<Rc<TrackedKey>>, is_done: impl Fn(&Rc<TrackedKey>) -> bool) -> usize {
    keys.extract_if(.., |key| is_done(key)).inspect(|key| key.state.set(State::Invalid)).count()
}
