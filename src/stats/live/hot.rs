//! What is counted for each key in the sketch, and how a slice keeps those keys.
//!
//! A key can lead a window and be unremarkable in most of its slices. So a slice keeps thousands
//! of keys in a compact form, and only a window's leaders are ever turned into rows with text.

use std::cmp::Reverse;

use ahash::{HashMap, HashSet};

use super::access::{KeyAccess, Outcomes, RateStart, extend_span};
use super::callers::CallerCounts;
use super::labels::{KeyRef, Labels};
use crate::clock::Moment;
use crate::key::GroupId;
use crate::sketch::{Sketch, Weight};
use crate::stats::summary::RowLimits;
use crate::stats::{Counts, HotKey, Span};

/// For a slice's rows and their names. It holds about 1,900 keys.
const SLICE_BYTES: usize = 448 << 10;
/// This many keys are kept even if none stands out.
const LEAST_ROWS: usize = 64;

/// The sketch itself counts the requests, and the bytes in and out together.
#[derive(Clone, Copy, Debug, Default)]
struct Uses {
    outcomes: Outcomes,
    bytes_in: u64,
    seen: Span,
    db: u32,
    group: GroupId,
    node: u16,
    callers: CallerCounts,
}

#[derive(Debug, Default)]
pub(super) struct KeyCounts {
    uses: Uses,
    rate_start: RateStart,
}

impl KeyCounts {
    #[inline(always)]
    pub fn record(&mut self, access: &KeyAccess) {
        let uses = &mut self.uses;
        uses.outcomes.record(access);
        uses.bytes_in += access.times * access.used.bytes_in;
        extend_span(&mut uses.seen, access.at);
        uses.callers.add(access.caller, access.times);
        (uses.db, uses.group, uses.node) = (access.key.db, access.key.group, access.key.node);
    }

    pub fn add_time(&mut self, nanos: u64) {
        self.uses.outcomes.nanos += nanos;
    }

    /// As of the last request in this slice.
    pub fn group(&self) -> GroupId {
        self.uses.group
    }

    pub fn next_slice(&mut self, requests: u64, gap: bool) {
        let rate_start = self.rate_start.next(requests, self.uses.seen.first, gap);
        *self = Self { uses: Uses::default(), rate_start };
    }
}

#[derive(Debug)]
struct Row {
    hash: u64,
    weight: Weight,
    error: Weight,
    since: Moment,
    uses: Uses,
    /// Where its name lies in [`SliceKeys::names`].
    name: std::ops::Range<u32>,
}

/// The keys of a closed slice.
#[derive(Debug)]
pub(in crate::stats) struct SliceKeys {
    rows: Vec<Row>,
    names: Vec<u8>,
    /// The most that any other key can have had.
    floor: Weight,
    labels: Labels,
}

impl SliceKeys {
    pub(super) fn new(sketch: &Sketch<KeyCounts>, labels: Labels) -> Self {
        let (mut kept, mut name_bytes, mut floor) = (Vec::new(), 0, sketch.floor());
        for entry in sketch.entries() {
            let fits = kept.len() * size_of::<Row>() + name_bytes < SLICE_BYTES;
            if kept.len() < LEAST_ROWS || fits && entry.stands_out() {
                name_bytes += entry.name.len();
                kept.push(entry);
            } else {
                floor = floor.max(entry.at_most());
            }
        }
        let mut names = Vec::with_capacity(name_bytes);
        let rows = kept.iter().map(|entry| {
            let (KeyCounts { uses, rate_start }, start) = (&entry.payload, names.len() as u32);
            names.extend_from_slice(&entry.name);
            Row {
                hash: entry.hash,
                weight: entry.weight,
                error: entry.error,
                since: rate_start.since(entry.weight.requests, uses.seen.first),
                uses: *uses,
                name: start..names.len() as u32,
            }
        });
        Self { rows: rows.collect(), names, floor, labels }
    }

    fn to_hot_key(&self, row: &Row) -> HotKey {
        let Uses { outcomes, bytes_in, seen, callers, db, group, node } = row.uses;
        let name = &self.names[row.name.start as usize..row.name.end as usize];
        HotKey {
            key: self.labels.key(KeyRef { hash: row.hash, name, db, group, node }),
            tally: outcomes.to_traffic(row.weight.requests, bytes_in, row.weight.bytes - bytes_in),
            error: row.error,
            seen,
            since: row.since,
            callers: self.labels.callers(&callers.busiest),
            commands: callers.commands(),
            clients: self.labels.client_set(callers.clients),
        }
    }
}

/// The leading keys of one worker's slices, as counts that hold nothing else. `slices` has the
/// newest first.
pub(in crate::stats) fn leaders(slices: &[&SliceKeys], limits: RowLimits) -> Counts {
    let rows = slices.iter().flat_map(|keys| &keys.rows);
    // Single precision is enough to choose by, and halves the largest table of a snapshot.
    let mut sums: HashMap<u64, [f32; 3]> = HashMap::default();
    for row in rows {
        let [requests, bytes, time] = sums.entry(row.hash).or_default();
        *requests += row.weight.requests as f32;
        *bytes += row.weight.bytes as f32;
        *time += row.uses.outcomes.nanos as f32;
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    let mut chosen = HashSet::default();
    // Runners-up are chosen too, because with their error added they may overtake the leaders.
    let counts =
        [limits.by_requests, limits.by_bytes, limits.by_time].map(|count| count + count.min(100));
    for (measure, count) in counts.into_iter().enumerate() {
        if count < sums.len() {
            sums.select_nth_unstable_by_key(count, |(_, sum)| Reverse(sum[measure].to_bits()));
        }
        chosen.extend(sums.iter().take(count).map(|(hash, _)| *hash));
    }
    drop(sums);

    let (mut counts, mut floor) = (Counts::default(), Weight::default());
    for keys in slices {
        let mut slice = Counts { floor: keys.floor, ..Counts::default() };
        let mut others = keys.floor;
        for row in &keys.rows {
            if chosen.contains(&row.hash) {
                slice.hot_keys.push(keys.to_hot_key(row));
            } else {
                others = others.max(row.weight.plus(row.error));
            }
        }
        counts.merge(&slice);
        floor = floor.plus(others);
    }
    // The floor is raised last. Keys that were not chosen must not add to the chosen keys' errors.
    Counts { floor, ..counts }
}
