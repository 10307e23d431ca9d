//! A small piece of state for any number of keys, in a table of fixed size, without a lock.
//!
//! Each key may use one of eight slots. A new key takes over the slot whose state stops mattering
//! first. So a flood of cold keys does not push out a hot one, and a crowded table errs only by
//! forgetting a key.

use std::hash::Hash;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::hash;

const SETS: usize = 8192;
const WAYS: usize = 8;

/// The state of one key.
pub trait Slot: Default {
    /// The time after which forgetting the state changes nothing. Any unit will do.
    fn matters_until(&self) -> u64;

    /// Makes the state that of a new key.
    fn reset(&self);
}

/// It takes no memory until it is first used.
#[derive(Debug, Default)]
pub struct KeyTable<T> {
    sets: OnceLock<Box<[Set<T>]>>,
}

#[derive(Debug, Default)]
struct Set<T> {
    /// The hash of the key that has each slot.
    owners: [AtomicU64; WAYS],
    slots: [T; WAYS],
}

impl<T: Slot> KeyTable<T> {
    pub fn slot(&self, key: impl Hash) -> &T {
        let hash = hash::of(key);
        let sets = self.sets.get_or_init(|| (0..SETS).map(|_| Set::default()).collect());
        let Set { owners, slots } = &sets[hash as usize % SETS];
        if let Some(way) = owners.iter().position(|owner| owner.load(Relaxed) == hash) {
            return &slots[way];
        }
        let way = (0..WAYS).min_by_key(|&way| slots[way].matters_until()).unwrap_or(0);
        owners[way].store(hash, Relaxed);
        slots[way].reset();
        &slots[way]
    }
}
