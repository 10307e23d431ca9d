//! The `lease` action: after a GET has missed, other clients' misses of that key wait for the rebuild.
//!
//! The first client to miss gets its nil, and holds the key's lease until the key is written or
//! `max_wait` has passed. Another client's nil is dropped meanwhile, and its GET is sent again when
//! the lease ends. So a lease only delays, and every reply comes from Redis. All workers share the
//! table, which only misses and writes look at.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Waker;
use std::time::Duration;

use dashmap::{DashMap, Entry};
use parking_lot::Mutex;

use crate::clock::Moment;

const MAX_LEASES: usize = 8192;
const MAX_WAITERS: usize = 1024;
/// How many keys one connection may be rebuilding.
const MAX_HELD: usize = 64;
/// A key whose lease has run out is probably one that nobody fills. It gets no lease for this long,
/// unless it is written.
const UNFILLED_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct KeyLease {
    pub until: Moment,
    is_written: AtomicBool,
    waiters: Mutex<Vec<Waker>>,
}

impl KeyLease {
    pub fn is_over(&self, now: Moment) -> bool {
        now >= self.until || self.is_written.load(SeqCst)
    }
}

#[derive(Debug)]
struct Slot {
    lease: Arc<KeyLease>,
    written_at: Option<Moment>,
}

/// What to do with a nil.
pub(super) enum Miss {
    Pass,
    /// Drop it, and send the GET again when this lease is over.
    Wait(Arc<KeyLease>),
}

/// A GET that has missed.
pub(super) struct MissedGet<'a> {
    pub key: u64,
    pub sent_at: Moment,
    pub max_wait: Duration,
    /// `None` if it cannot wait, because its client has sent more behind it.
    pub waker: Option<&'a Waker>,
}

/// The leases that one connection holds.
#[derive(Debug, Default)]
pub(super) struct HeldLeases(Vec<Arc<KeyLease>>);

#[derive(Debug, Default)]
pub(super) struct Leases {
    slots: DashMap<u64, Slot, ahash::RandomState>,
    /// Set by the first lease, so that writes need not look before that.
    is_used: AtomicBool,
}

impl Leases {
    pub fn on_miss(&self, get: &MissedGet, held: &mut HeldLeases, now: Moment) -> Miss {
        held.0.retain(|lease| !lease.is_over(now));
        let has_room = held.0.len() < MAX_HELD && self.make_room(now);
        // The entry stays locked, so that two workers cannot both take the lease.
        let entry = self.slots.entry(get.key);
        if let Entry::Occupied(slot) = &entry {
            let (slot, lease) = (slot.get(), &slot.get().lease);
            // The nil is from before the write, so reading again at once finds the value.
            let is_outdated = slot.written_at.is_some_and(|at| at > get.sent_at);
            if is_outdated || !lease.is_over(now) {
                // A client that rebuilds any key never waits, so no two clients wait for each other.
                let mut waiters = lease.waiters.lock();
                let waker = get.waker.filter(|_| held.0.is_empty() && waiters.len() < MAX_WAITERS);
                waiters.extend(waker.filter(|_| !is_outdated).cloned());
                return waker.map_or(Miss::Pass, |_| Miss::Wait(Arc::clone(lease)));
            }
            if slot.written_at.is_none() && now.since(lease.until) < UNFILLED_BACKOFF {
                return Miss::Pass;
            }
        }
        if has_room {
            let (is_written, waiters) = Default::default();
            let lease = Arc::new(KeyLease { until: now + get.max_wait, is_written, waiters });
            self.is_used.store(true, SeqCst);
            entry.insert(Slot { lease: Arc::clone(&lease), written_at: None });
            held.0.push(lease);
        }
        Miss::Pass
    }

    #[inline]
    pub fn is_used(&self) -> bool {
        self.is_used.load(SeqCst)
    }

    pub fn on_write(&self, key: u64, now: Moment) {
        if let Some(mut slot) = self.slots.get_mut(&key) {
            slot.written_at = Some(now);
            slot.lease.is_written.store(true, SeqCst);
            slot.lease.waiters.lock().drain(..).for_each(Waker::wake);
        }
    }

    /// A full table first drops the leases that are over, and then those that nobody waits for.
    fn make_room(&self, now: Moment) -> bool {
        if self.slots.len() >= MAX_LEASES {
            self.slots.retain(|_, slot| !slot.lease.is_over(now));
            if self.slots.len() >= MAX_LEASES / 2 {
                self.slots.retain(|_, slot| !slot.lease.waiters.lock().is_empty());
            }
        }
        self.slots.len() < MAX_LEASES
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    #[test]
    fn of_two_workers_that_miss_at_once_only_one_takes_the_lease() {
        let (leases, start) = (Leases::default(), Barrier::new(2));
        let miss = |key| {
            let (max_wait, waker) = (Duration::from_secs(1), Some(Waker::noop()));
            let get = MissedGet { key, sent_at: Moment(0), max_wait, waker };
            matches!(leases.on_miss(&get, &mut HeldLeases::default(), Moment(1)), Miss::Pass)
        };
        let worker = || {
            start.wait();
            (0..4000).filter(|&key| miss(key)).count()
        };
        let passed = thread::scope(|scope| {
            let other = scope.spawn(worker);
            worker() + other.join().unwrap()
        });
        assert_eq!(passed, 4000);
    }
}
