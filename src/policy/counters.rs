//! What a rule has done: its counts, and the report that shows them.
//!
//! All workers add to the same counters, without a lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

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
    /// Newest first.
    pub examples: Vec<Example>,
}

#[derive(Debug, Default)]
pub(super) struct RuleCounters {
    matches: AtomicU64,
    undecided: AtomicU64,
    fallbacks: [AtomicU64; Fallback::ALL.len()],
    pub examples: Examples,
}

impl RuleCounters {
    pub fn count_match(&self) {
        self.matches.fetch_add(1, Relaxed);
    }

    pub fn count_undecided(&self) {
        self.undecided.fetch_add(1, Relaxed);
    }

    pub fn count_fallback(&self, reason: Fallback) {
        self.fallbacks[reason as usize].fetch_add(1, Relaxed);
    }

    pub fn matches(&self) -> u64 {
        self.matches.load(Relaxed)
    }

    pub fn report(&self, rule: &Definition) -> RuleReport {
        let reasons = Fallback::ALL.into_iter().filter(|_| rule.action.scans());
        RuleReport {
            name: rule.name.clone(),
            action: rule.action,
            dry_run: rule.dry_run,
            digest: rule.digest(),
            expires: rule.expires(),
            expired: rule.has_expired(Moment::now()),
            matches: self.matches(),
            undecided: self.undecided.load(Relaxed),
            fallbacks: reasons
                .map(|why| (why, self.fallbacks[why as usize].load(Relaxed)))
                .collect(),
            examples: self.examples.list(),
        }
    }
}
