//! Notices a key that is missed several times in a row and then written several times.
//!
//! A large rebuild is a stampede. Small ones are reported too, because the rest of the stampede may
//! have gone through other workers or proxies. This has a table of its own, because a key that has
//! just expired need not be in the sketch.

use std::time::Duration;

use siphasher::sip::SipHasher13;

use super::KeyAccess;
use super::callers::CallerId;
use super::labels::{KeptKey, Labels};
use crate::clock::Moment;
use crate::prefetch::prefetch;
use crate::sketch::FrequentItems;
use crate::stats::{Rebuild, Span};

const SLOTS: usize = 1024;
/// For a slice.
const CAPACITY: usize = 64;
/// One miss and one write are what every cache does.
const LEAST: u32 = 2;
/// Misses further apart than this do not belong together.
const AT_ONCE: Duration = Duration::from_secs(1);
/// How long after the last miss a write can still be its result.
const REBUILD: Duration = Duration::from_secs(10);

/// A key's miss that no other miss of it has followed yet.
#[derive(Clone, Copy, Debug, Default)]
struct LoneMiss {
    hash: u64,
    at: Moment,
}

/// The latest misses of one key, at least [`LEAST`] of them, and the writes that followed.
#[derive(Clone, Copy, Debug, Default)]
struct Run {
    hash: u64,
    first_miss: Moment,
    last_miss: Moment,
    first_write: Moment,
    misses: u32,
    writes: u32,
    /// How many of the writes have been added to a row, in this slice or an earlier one.
    reported: u32,
    first_writer: Option<CallerId>,
}

#[derive(Debug)]
struct Row {
    key: KeptKey,
    absent: Span,
    misses: u32,
    writes: u32,
    seen: Span,
    callers: FrequentItems,
}

#[derive(Debug)]
pub(super) struct Rebuilds {
    /// Each key has one slot, chosen by its hash.
    runs: Box<[Run; SLOTS]>,
    /// The low half of each run's hash. It fits the nearest cache, and most writes need not
    /// load a run.
    tags: Box<[u32; SLOTS]>,
    /// Most misses are never repeated, and need only this small table.
    lone_misses: Box<[LoneMiss; SLOTS]>,
    rows: Vec<Row>,
}

impl Default for Rebuilds {
    fn default() -> Self {
        let (runs, tags) = (Box::new([Run::default(); SLOTS]), Box::new([0; SLOTS]));
        Self { runs, tags, lone_misses: Box::new([LoneMiss::default(); SLOTS]), rows: Vec::new() }
    }
}

impl Rebuilds {
    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        prefetch(&self.lone_misses[slot(hash)]);
        prefetch(&self.tags[slot(hash)]);
    }

    #[inline(always)]
    pub fn record_miss(&mut self, hash: u64, at: Moment, times: u64) {
        let lone = &mut self.lone_misses[slot(hash)];
        if lone.hash == hash || self.tags[slot(hash)] == hash as u32 || times > 1 {
            self.record_further_misses(hash, at, u32::try_from(times).unwrap_or(u32::MAX));
        } else {
            *lone = LoneMiss { hash, at };
        }
    }

    #[inline(never)]
    fn record_further_misses(&mut self, hash: u64, at: Moment, mut misses: u32) {
        let (run, tag) = (&mut self.runs[slot(hash)], &mut self.tags[slot(hash)]);
        let age = at.since(run.last_miss);
        if run.hash == hash && run.writes == 0 && age <= AT_ONCE {
            (run.misses, run.last_miss) = (run.misses.saturating_add(misses), at);
            return;
        }
        if run.hash == hash {
            (*run, *tag) = Default::default();
        }
        let (lone, mut first_miss) = (&mut self.lone_misses[slot(hash)], at);
        if lone.hash == hash && at.since(lone.at) <= AT_ONCE {
            (misses, first_miss) = (misses.saturating_add(1), lone.at);
        }
        // A flood of misses on other keys must not push out a run that awaits its writes.
        let awaits_writes = run.writes < run.misses && age <= REBUILD;
        if misses < LEAST || awaits_writes {
            *lone = LoneMiss { hash, at };
            return;
        }
        *run = Run { hash, first_miss, last_miss: at, misses, ..Run::default() };
        (*tag, *lone) = (hash as u32, LoneMiss::default());
    }

    #[inline(always)]
    pub fn record_write(&mut self, access: &KeyAccess) {
        let lone = &mut self.lone_misses[slot(access.key.hash)];
        if lone.hash == access.key.hash {
            *lone = LoneMiss::default();
        }
        if self.tags[slot(access.key.hash)] == access.key.hash as u32 {
            self.continue_run(&KeyAccess { used: &{ *access.used }, ..*access });
        }
    }

    #[inline(never)]
    fn continue_run(&mut self, access: &KeyAccess) {
        let run = &mut self.runs[slot(access.key.hash)];
        if run.hash != access.key.hash {
            return;
        }
        run.writes = run.writes.saturating_add(1);
        if run.writes == 1 {
            (run.first_write, run.first_writer) = (access.at, Some(access.caller));
        }
        // Writes beyond the number of misses have another cause.
        if !(LEAST..=run.misses).contains(&run.writes) || access.at.since(run.last_miss) > REBUILD {
            return;
        }
        let Some(row) = row_for(&mut self.rows, run, access) else { return };
        row.misses += if run.reported == 0 { run.misses } else { 0 };
        row.writes += run.writes - std::mem::replace(&mut run.reported, run.writes);
        row.seen.last = access.at;
        for writer in run.first_writer.take().into_iter().chain([access.caller]) {
            row.callers.add(writer.0);
        }
    }

    pub fn rows(&self, labels: &Labels) -> Vec<Rebuild> {
        let rebuild = |row: &Row| Rebuild {
            key: labels.key(row.key.view()),
            // Too few bits to test guesses of a name against.
            fingerprint: (SipHasher13::new().hash(row.key.view().name) >> 54) as u16,
            absent: row.absent,
            misses: row.misses.into(),
            writes: row.writes.into(),
            seen: row.seen,
            callers: labels.callers(&row.callers),
        };
        self.rows.iter().map(rebuild).collect()
    }

    pub fn next_slice(&mut self) {
        self.rows.clear();
        // Its number does not outlast the slice.
        self.runs.iter_mut().for_each(|run| run.first_writer = None);
    }
}

fn slot(hash: u64) -> usize {
    (hash >> 32) as usize % SLOTS
}

/// In a full table, a run takes the place of the smallest row once it has outgrown that.
fn row_for<'a>(rows: &'a mut Vec<Row>, run: &Run, access: &KeyAccess) -> Option<&'a mut Row> {
    let absent = Span { first: run.first_miss, last: run.first_write };
    if let Some(place) =
        rows.iter().position(|row| (row.key.hash, row.absent) == (run.hash, absent))
    {
        return rows.get_mut(place);
    }
    if rows.len() == CAPACITY {
        let smallest = (0..CAPACITY).min_by_key(|&place| rows[place].writes);
        rows.swap_remove(smallest.filter(|&place| rows[place].writes < run.writes)?);
    }
    let (key, seen) = (KeptKey::new(&access.key), Span::at(run.last_miss));
    rows.push(Row { key, absent, misses: 0, writes: 0, seen, callers: FrequentItems::default() });
    rows.last_mut()
}
