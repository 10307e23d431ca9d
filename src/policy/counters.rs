//! What a rule has done: its counts, and the report that shows them.
//!
//! A rule may match every request of every worker. So the frequent counts are kept in stripes, one
//! cache line each, and a thread adds only to its own stripe. A report adds the stripes up.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::examples::Examples;
use super::{Action, Definition, Example, Fallback};
use crate::clock::Moment;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleReport {
    pub name: String,
    pub action: Action,
    pub dry_run: bool,
    /// See [`Definition::digest`].
    pub digest: u64,
    pub expires: Option<Moment>,
    /// Whether `expires` had passed when the report was made.
    pub expired: bool,
    pub matches: u64,
    /// Requests that met every condition but `elements_over`, and whose size was not known.
    pub undecided: u64,
    /// A count for every reason if the action is `scan`, and empty for any other action.
    pub fallbacks: Vec<(Fallback, u64)>,
    /// A count for every result if the action is `cache` or `coalesce`, and otherwise empty. For the
    /// dry run of a `cache`, hits and misses are estimates.
    pub cache_results: Vec<(CacheResult, u64)>,
    /// Requests that a `delay` or a `lease` made wait.
    pub held: u64,
    /// Requests that a `delay` refused, because they would have waited longer than `max_wait`.
    pub refused: u64,
    /// Writes that a `ttl` rule matched, but that had to be forwarded as they were.
    pub unchanged: u64,
    /// Newest first.
    pub examples: Vec<Example>,
}

/// How a read that a `cache` or `coalesce` rule matched was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheResult {
    /// From memory.
    Hit,
    /// With the reply to another client's request.
    Coalesced,
    /// By Redis, with a reply that others may share.
    Miss,
    /// By Redis, because the connection's state forbids sharing, as inside MULTI.
    Bypass,
}

impl CacheResult {
    pub const ALL: [Self; 4] = [Self::Hit, Self::Coalesced, Self::Miss, Self::Bypass];

    /// The `result` label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Coalesced => "coalesced",
            Self::Miss => "miss",
            Self::Bypass => "bypass",
        }
    }
}

/// The counts in a stripe.
#[derive(Clone, Copy, Debug)]
pub(super) enum Count {
    Matches,
    Hit,
    Coalesced,
    Miss,
    Bypass,
    Held,
    Refused,
    Unchanged,
}

impl From<CacheResult> for Count {
    fn from(result: CacheResult) -> Self {
        match result {
            CacheResult::Hit => Self::Hit,
            CacheResult::Coalesced => Self::Coalesced,
            CacheResult::Miss => Self::Miss,
            CacheResult::Bypass => Self::Bypass,
        }
    }
}

/// The first threads get a stripe each. Further threads share the other stripes, which is slower.
const OWN_STRIPES: usize = 8;
const STRIPES: usize = 24;

#[derive(Debug, Default)]
#[repr(align(64))]
struct Stripe([AtomicU64; Count::Unchanged as usize + 1]);

#[derive(Debug, Default)]
pub(super) struct RuleCounters {
    stripes: [Stripe; STRIPES],
    undecided: AtomicU64,
    fallbacks: [AtomicU64; Fallback::ALL.len()],
    pub examples: Examples,
}

impl RuleCounters {
    /// Adds one, and returns what this thread had counted before.
    #[inline]
    pub fn add(&self, count: Count) -> u64 {
        self.add_many(count, 1)
    }

    #[inline]
    pub fn add_many(&self, count: Count, amount: u64) -> u64 {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed));
        let stripe = STRIPE.with(|stripe| *stripe);
        if stripe >= OWN_STRIPES {
            let shared = &self.stripes[OWN_STRIPES + stripe % (STRIPES - OWN_STRIPES)];
            return shared.0[count as usize].fetch_add(amount, Relaxed);
        }
        // No other thread writes here, so this needs no atomic addition, which costs far more.
        let counter = &self.stripes[stripe].0[count as usize];
        let before = counter.load(Relaxed);
        counter.store(before + amount, Relaxed);
        before
    }

    pub fn sum(&self, count: Count) -> u64 {
        self.stripes.iter().map(|stripe| stripe.0[count as usize].load(Relaxed)).sum()
    }

    pub fn count_undecided(&self) {
        self.undecided.fetch_add(1, Relaxed);
    }

    pub fn count_fallback(&self, reason: Fallback) {
        self.fallbacks[reason as usize].fetch_add(1, Relaxed);
    }

    pub fn report(&self, rule: &Definition) -> RuleReport {
        let reasons = Fallback::ALL.into_iter().filter(|_| rule.action.scans());
        let results = CacheResult::ALL.into_iter().filter(|_| rule.action.shares_replies());
        RuleReport {
            name: rule.name.clone(),
            action: rule.action,
            dry_run: rule.dry_run,
            digest: rule.digest(),
            expires: rule.expires(),
            expired: rule.has_expired(Moment::now()),
            matches: self.sum(Count::Matches),
            cache_results: results.map(|result| (result, self.sum(result.into()))).collect(),
            held: self.sum(Count::Held),
            refused: self.sum(Count::Refused),
            unchanged: self.sum(Count::Unchanged),
            undecided: self.undecided.load(Relaxed),
            fallbacks: reasons
                .map(|why| (why, self.fallbacks[why as usize].load(Relaxed)))
                .collect(),
            examples: self.examples.list(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_threads_than_stripes_lose_no_count() {
        let (counters, threads) = (RuleCounters::default(), 2 * STRIPES as u64);
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| (0..10_000).for_each(|_| _ = counters.add(Count::Matches)));
            }
        });
        assert_eq!(counters.sum(Count::Matches), threads * 10_000);
    }
}
