//! Finds stampedes in the sum of several workers' or proxies' counts.
//!
//! In a stampede many clients miss a key at once, and then all write it. Behind four sidecars, each
//! sees only a quarter of them. So every worker reports each [`Rebuild`] by two or more clients,
//! those that happened at the same time are added up, and only the sum meets the threshold.

use std::hash::Hash;

use serde::{Deserialize, Serialize};

use super::callers::{Caller, merge_callers};
use super::keys::Key;
use super::parts::Span;
use super::rows::{Row, merge_rows};

/// One occasion on which a key was missed several times in a row, and then written several times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rebuild {
    pub key: Key,
    /// A few bits of the name's hash. They match up the parts where a proxy withholds the name.
    pub fingerprint: u16,
    /// From the first miss to the first write.
    pub absent: Span,
    pub misses: u64,
    pub writes: u64,
    /// From the last miss to the last write.
    pub seen: Span,
    /// The writers.
    pub callers: Vec<Caller>,
}

impl Rebuild {
    fn is_concurrent(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.absent, other.absent);
        (self.key.db, self.fingerprint) == (other.key.db, other.fingerprint)
            && (self.key.name == other.key.name || self.key.hidden || other.key.hidden)
            && (ours == theirs || ours.first < theirs.last && theirs.first < ours.last)
    }
}

/// Adds each of `more` to the rebuild that it is a part of, or appends it.
pub(super) fn merge_rebuilds(rebuilds: &mut Vec<Rebuild>, more: &[Rebuild]) {
    for part in more {
        let Some(same) = rebuilds.iter_mut().find(|same| same.is_concurrent(part)) else {
            rebuilds.push(part.clone());
            continue;
        };
        if same.key.hidden && (!part.key.hidden || part.writes > same.writes) {
            same.key.clone_from(&part.key);
        }
        same.absent = same.absent.with(part.absent);
        same.misses = same.misses.saturating_add(part.misses);
        same.writes = same.writes.saturating_add(part.writes);
        same.seen = same.seen.with(part.seen);
        merge_callers(&mut same.callers, &part.callers);
    }
}

/// A key that was missed many times in a row, and then written many times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stampede {
    pub key: Key,
    /// How often that happened, at least.
    pub count: u64,
    /// The most of one occasion.
    pub misses: u64,
    pub writes: u64,
    pub seen: Span,
    /// The writers.
    pub callers: Vec<Caller>,
}

impl Stampede {
    /// One for each key that had a rebuild with at least `threshold` writes.
    pub(super) fn among(rebuilds: &[Rebuild], threshold: u64) -> Vec<Self> {
        let large = rebuilds.iter().filter(|rebuild| rebuild.writes >= threshold).cloned();
        let each = large.map(|Rebuild { key, misses, writes, seen, callers, .. }| Self {
            key,
            count: 1,
            misses,
            writes,
            seen,
            callers,
        });
        let mut stampedes = Vec::new();
        merge_rows(&mut stampedes, &each.collect::<Vec<_>>());
        stampedes
    }
}

impl Row for Stampede {
    fn id(&self) -> impl Eq + Hash + use<> {
        self.key.id()
    }

    fn absorb(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.misses = self.misses.max(other.misses);
        self.writes = self.writes.max(other.writes);
        self.seen = self.seen.with(other.seen);
        merge_callers(&mut self.callers, &other.callers);
    }
}
