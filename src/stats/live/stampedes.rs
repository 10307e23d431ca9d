//! Notices a key that is missed many times in a row and then written many times.
//!
//! It has a table of its own, because a key that has just expired need not be in the sketch.

use std::time::Duration;

use super::labels::{KeptKey, Labels};
use super::{KeyAccess, extend_span};
use crate::clock::Moment;
use crate::sketch::FrequentItems;
use crate::stats::{Rebuild, Span, Thresholds};

const SLOTS: usize = 1024;
/// For a slice.
const CAPACITY: usize = 16;
/// Misses further apart than this are not at once.
const AT_ONCE: Duration = Duration::from_secs(1);
/// How long after the last miss a write can still be its result.
const REBUILD: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
struct Run {
    hash: u64,
    last_miss: Moment,
    misses: u32,
    writes: u32,
}

#[derive(Debug)]
struct Row {
    key: KeptKey,
    count: u64,
    misses: u32,
    writes: u32,
    seen: Span,
    callers: FrequentItems,
}

#[derive(Debug)]
pub(super) struct Stampedes {
    least: u32,
    /// Each key has one slot, chosen by its hash.
    runs: Box<[Run]>,
    rows: Vec<Row>,
}

impl Stampedes {
    pub fn new(thresholds: &Thresholds) -> Self {
        Self {
            least: u32::try_from(thresholds.stampede_requests).unwrap_or(u32::MAX).max(2),
            runs: vec![Run::default(); SLOTS].into(),
            rows: Vec::new(),
        }
    }

    pub fn record_miss(&mut self, access: &KeyAccess) {
        let run = &mut self.runs[access.key.hash as usize % SLOTS];
        let age = access.at.since(run.last_miss);
        if run.hash == access.key.hash && run.writes == 0 && age <= AT_ONCE {
            (run.misses, run.last_miss) = (run.misses.saturating_add(1), access.at);
            return;
        }
        // A flood of misses on other keys must not wash a run away.
        let patience = if run.misses >= self.least { REBUILD } else { AT_ONCE };
        if run.hash == access.key.hash || run.misses < 2 || age > patience {
            *run = Run { hash: access.key.hash, last_miss: access.at, misses: 1, writes: 0 };
        }
    }

    #[inline]
    pub fn record_write(&mut self, access: &KeyAccess) {
        let run = &mut self.runs[access.key.hash as usize % SLOTS];
        if run.hash != access.key.hash {
            return;
        }
        run.writes = run.writes.saturating_add(1);
        // More writes than misses are not all owed to them.
        if (self.least..=run.misses).contains(&run.writes)
            && access.at.since(run.last_miss) <= REBUILD
        {
            let run = *run;
            self.report(access, run);
        }
    }

    #[cold]
    fn report(&mut self, access: &KeyAccess, run: Run) {
        if self.rows.len() < CAPACITY && self.rows.iter().all(|row| row.key.hash != run.hash) {
            let (key, seen) = (KeptKey::new(&access.key), Span::at(run.last_miss));
            self.rows.push(Row {
                key,
                count: 0,
                misses: 0,
                writes: 0,
                seen,
                callers: FrequentItems::default(),
            });
        }
        if let Some(row) = self.rows.iter_mut().find(|row| row.key.hash == run.hash) {
            row.count += u64::from(run.writes == self.least);
            (row.misses, row.writes) = (row.misses.max(run.misses), row.writes.max(run.writes));
            extend_span(&mut row.seen, access.at);
            row.callers.add(access.caller.0);
        }
    }

    pub fn rows(&self, labels: &Labels) -> Vec<Rebuild> {
        let stampede = |row: &Row| Rebuild {
            key: labels.key(row.key.view()),
            fingerprint: 0,
            absent: row.seen,
            misses: row.misses.into(),
            writes: row.writes.into(),
            seen: row.seen,
            callers: labels.callers(&row.callers),
        };
        self.rows.iter().map(stampede).collect()
    }

    pub fn next_slice(&mut self) {
        self.rows.clear();
    }
}
