//! Finds the moments at which many keys expire together, in fixed memory.
//!
//! Keys are counted by the second in which they expire. When there are too many seconds, the
//! quieter half is forgotten, so a burst's count is never too high.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::clock::Moment;
use crate::key::GroupId;

const MAX_SECONDS: usize = 16_384;
/// A burst is this many times busier than the stretch before it. A busy cache with short TTLs
/// loses many keys in every second, and that is no burst.
const CONTRAST: u64 = 5;
const STRETCH: Range<u64> = 5..300;
const LONGEST_BURST: u64 = 60;
/// Each second of a burst has at least one in this many of the keys that make a burst. Without this,
/// a slow and steady writer that started a minute ago would be one.
const SLOWEST_BURST: u64 = 10;
/// In the year 2106. Later expiries are nobody's worry, and some have no date that can be written:
/// EXPIREAT with milliseconds lands after the year 50,000.
const LAST_SECOND: u64 = u32::MAX as u64;

/// Keys, and the group that holds the majority of them, if one does (Boyer and Moore's vote).
#[derive(Clone, Copy, Debug, Default)]
struct Second {
    keys: u64,
    group: GroupId,
    lead: u64,
}

#[derive(Debug, Default)]
pub(super) struct Expiries(BTreeMap<u64, Second>);

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Burst {
    pub start: Moment,
    pub seconds: u64,
    pub keys: u64,
    pub group: GroupId,
}

impl Expiries {
    pub fn add(&mut self, at: Moment, group: GroupId) {
        let at = at.0 / 1_000_000;
        if at > LAST_SECOND {
            return;
        }
        let second = self.0.entry(at).or_default();
        if second.lead == 0 {
            second.group = group;
        }
        second.keys += 1;
        second.lead = if second.group == group { second.lead + 1 } else { second.lead - 1 };
        if self.0.len() > MAX_SECONDS {
            let mut counts = Vec::from_iter(self.0.values().map(|second| second.keys));
            let median = *counts.select_nth_unstable(MAX_SECONDS / 2).1;
            self.0.retain(|_, second| second.keys > median);
        }
    }

    pub fn merge_groups(&mut self, from: GroupId, into: GroupId) {
        for second in self.0.values_mut().filter(|second| second.group == from) {
            second.group = into;
        }
    }

    /// Bursts of at least `min_keys`, largest first, in a survey that began at `began`.
    pub fn bursts(&self, began: Moment, min_keys: u64) -> Vec<Burst> {
        let began = began.0 / 1_000_000;
        let mut bursts = Vec::new();
        let mut next = began + STRETCH.start;
        for (&start, first) in &self.0 {
            if start < next || first.keys < min_keys / SLOWEST_BURST {
                continue;
            }
            let stretch = (start - began).min(STRETCH.end);
            let before: u64 = self.0.range(start - stretch..start).map(|(_, s)| s.keys).sum();
            let floor = (before * CONTRAST / stretch).max(min_keys / SLOWEST_BURST).max(1);
            let run = (start..).map_while(|at| self.0.get(&at).filter(|s| s.keys >= floor));
            let run: Vec<_> = run.collect();
            let (seconds, keys) = (run.len() as u64, run.iter().map(|s| s.keys).sum());
            next = start + seconds;
            if let Some(peak) = run.iter().max_by_key(|second| second.keys)
                && keys >= min_keys
                && (seconds <= LONGEST_BURST || peak.keys >= min_keys)
            {
                let start = Moment(start * 1_000_000);
                bursts.push(Burst { start, seconds, keys, group: peak.group });
            }
        }
        bursts.sort_by_key(|burst| std::cmp::Reverse(burst.keys));
        bursts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEGAN: u64 = 1_800_000_000;

    /// Each burst's start, length and keys.
    fn bursts(seconds: impl IntoIterator<Item = u64>) -> Vec<(u64, u64, u64)> {
        let mut expiries = Expiries::default();
        for second in seconds {
            expiries.add(Moment((BEGAN + second) * 1_000_000), GroupId::OTHER);
            assert!(expiries.0.len() <= MAX_SECONDS);
        }
        let found = expiries.bursts(Moment(BEGAN * 1_000_000), 1_000);
        found.iter().map(|b| (b.start.0 / 1_000_000 - BEGAN, b.seconds, b.keys)).collect()
    }

    #[test]
    fn a_bulk_load_is_one_burst() {
        assert_eq!(bursts((0..1_500).map(|n| 3_600 + n % 3)), [(3_600, 3, 1_500)]);
        assert_eq!(bursts((0..999).map(|_| 3_600)), []);
    }

    #[test]
    fn steady_expiry_and_jitter_are_none() {
        assert_eq!(bursts((0..60_000).map(|n| n % 30)), []);
        assert_eq!(bursts((0..2_000).map(|n| 1_800 + n % 43)), []);
        assert_eq!(bursts((0..30_000).map(|n| 3_600 + n % 600)), []);
    }

    #[test]
    fn a_burst_survives_among_more_seconds_than_are_kept() {
        let seconds = (0..100_000).map(|n| if n % 50 == 0 { 500_001 } else { n * 10 });
        assert_eq!(bursts(seconds), [(500_001, 1, 2_000)]);
    }
}
