//! Hashes for the tables in which two items can share a slot.
//!
//! The seed is random, so that no client can choose keys that collide. In unit tests it is fixed.
//! Otherwise a test that compares exact counts would fail whenever two of its keys happened to collide.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::LazyLock;

use ahash::RandomState;

static SEED: LazyLock<RandomState> = LazyLock::new(|| {
    if cfg!(test) { RandomState::with_seeds(1, 2, 3, 4) } else { RandomState::new() }
});

/// Equal values have the same hash on every thread of the process.
#[inline]
pub fn of(value: impl Hash) -> u64 {
    SEED.hash_one(value)
}

/// Quicker than [`of`] for a key's name or a request's bytes, and with a different result.
#[inline(always)]
pub fn of_bytes(bytes: &[u8]) -> u64 {
    let mut hasher = new_hasher();
    hasher.write(bytes);
    hasher.finish()
}

/// For a value that is hashed in several steps.
#[inline(always)]
pub fn new_hasher() -> impl Hasher {
    SEED.build_hasher()
}
