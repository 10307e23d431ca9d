//! The state that the policy keeps for each client connection.

use crate::clock::Moment;
use crate::rate::Bucket;

/// A connection's own rate buckets. It takes no heap memory until a rule needs a bucket.
#[derive(Debug, Default)]
pub struct ConnectionRates {
    /// A bucket for each rule with `rate_per = "connection"`, by the hash of the rule's name.
    buckets: Vec<(u64, Bucket)>,
    /// The dry runs that matched the start of the latest large request, so that they do not count
    /// its end as a second match.
    matched_start: Vec<u64>,
}

impl ConnectionRates {
    pub(super) fn start_large_request(&mut self) {
        self.matched_start.clear();
    }

    pub(super) fn note_matched_start(&mut self, rule: u64) {
        self.matched_start.push(rule);
    }

    pub(super) fn has_matched_start(&self, rule: u64) -> bool {
        self.matched_start.contains(&rule)
    }

    /// Whether every bucket is full, so that forgetting them would change no verdict.
    pub(super) fn is_idle(&self, now: Moment) -> bool {
        self.buckets.iter().all(|(_, bucket)| bucket.is_full(now))
    }

    pub(super) fn bucket(&mut self, rule: u64, now: Moment) -> &Bucket {
        let at = self.buckets.iter().position(|(owner, _)| *owner == rule).unwrap_or_else(|| {
            // This also drops the buckets of rules that a reload has removed.
            self.buckets.retain(|(_, bucket)| !bucket.is_full(now));
            self.buckets.push((rule, Bucket::default()));
            self.buckets.len() - 1
        });
        &self.buckets[at].1
    }
}
