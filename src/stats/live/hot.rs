//! What is counted for each key in the sketch, and how a slice keeps those keys.
//!
//! A key can lead a window and be unremarkable in most of its slices. So a slice keeps thousands
//! of keys, in a compact form, and only a window's leaders are ever spelled out.

use std::cmp::Reverse;

use ahash::{HashMap, HashSet};

use super::labels::{KeyRef, Labels};
use super::{Onset, Touch, stretch};
use crate::clock::Moment;
use crate::key::GroupId;
use crate::sketch::{Few, Sketch, Weight};
use crate::stats::summary::Room;
use crate::stats::{Counts, HotKey, KeyTraffic, Span};

/// For a slice's rows and their names.
const LEDGER_BYTES: usize = 304 << 10;
/// So many are kept even if none stands out.
const LEAST_ROWS: usize = 64;

/// The sketch itself counts the requests and all bytes.
#[derive(Clone, Copy, Debug, Default)]
struct Uses {
    writes: u64,
    hits: u64,
    misses: u64,
    bytes_in: u64,
    seen: Span,
    callers: Few,
    db: u32,
    group: GroupId,
    node: u16,
}

#[derive(Debug, Default)]
pub(super) struct KeyCounts {
    uses: Uses,
    onset: Onset,
}

impl KeyCounts {
    #[inline]
    pub fn record(&mut self, touch: &Touch) {
        let uses = &mut self.uses;
        uses.writes += u64::from(touch.used.write);
        uses.hits += u64::from(touch.miss == Some(false));
        uses.misses += u64::from(touch.miss == Some(true));
        uses.bytes_in += touch.used.bytes_in;
        stretch(&mut uses.seen, touch.at);
        uses.callers.add(touch.caller.0);
        (uses.db, uses.group, uses.node) = (touch.key.db, touch.key.group, touch.key.node);
    }

    /// As of the last request in this slice.
    pub fn group(&self) -> GroupId {
        self.uses.group
    }

    pub fn next_slice(&mut self, requests: u64, gap: bool) {
        let onset = self.onset.next(requests, self.uses.seen.first, gap);
        *self = Self { uses: Uses::default(), onset };
    }
}

#[derive(Debug)]
struct Row {
    hash: u64,
    weight: Weight,
    error: Weight,
    since: Moment,
    uses: Uses,
    /// Where its name lies in the ledger's.
    name: std::ops::Range<u32>,
}

/// The keys of a closed slice.
#[derive(Debug)]
pub(in crate::stats) struct Ledger {
    rows: Vec<Row>,
    names: Vec<u8>,
    /// The most that any other key can have had.
    floor: Weight,
    labels: Labels,
}

impl Ledger {
    pub(super) fn new(sketch: &Sketch<KeyCounts>, labels: Labels) -> Self {
        let (mut kept, mut name_bytes, mut floor) = (Vec::new(), 0, sketch.floor());
        for entry in sketch.entries() {
            let fits = kept.len() * size_of::<Row>() + name_bytes < LEDGER_BYTES;
            if kept.len() < LEAST_ROWS || fits && entry.stands_out() {
                name_bytes += entry.name.len();
                kept.push(entry);
            } else {
                floor = floor.max(entry.at_most());
            }
        }
        let mut names = Vec::with_capacity(name_bytes);
        let rows = kept.iter().map(|entry| {
            let (KeyCounts { uses, onset }, start) = (&entry.payload, names.len() as u32);
            names.extend_from_slice(&entry.name);
            Row {
                hash: entry.hash,
                weight: entry.weight,
                error: entry.error,
                since: onset.since(entry.weight.requests, uses.seen.first),
                uses: *uses,
                name: start..names.len() as u32,
            }
        });
        Self { rows: rows.collect(), names, floor, labels }
    }

    fn spell_out(&self, row: &Row) -> HotKey {
        let Uses { writes, hits, misses, bytes_in, seen, callers, db, group, node } = row.uses;
        let name = &self.names[row.name.start as usize..row.name.end as usize];
        let (requests, bytes_out) = (row.weight.requests, row.weight.bytes - bytes_in);
        HotKey {
            key: self.labels.key(KeyRef { hash: row.hash, name, db, group, node }),
            tally: KeyTraffic { requests, writes, hits, misses, bytes_in, bytes_out },
            error: row.error,
            seen,
            since: row.since,
            callers: self.labels.callers(&callers),
        }
    }
}

/// The leading keys of one worker's ledgers, newest first, as counts that hold nothing else.
pub(in crate::stats) fn leaders(ledgers: &[&Ledger], room: Room) -> Counts {
    let rows = ledgers.iter().flat_map(|ledger| &ledger.rows);
    // Single precision is enough to choose by, and halves the largest table of a snapshot.
    let mut sums: HashMap<u64, [f32; 2]> = HashMap::default();
    for row in rows {
        let [requests, bytes] = sums.entry(row.hash).or_default();
        *requests += row.weight.requests as f32;
        *bytes += row.weight.bytes as f32;
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    let mut chosen = HashSet::default();
    // With runners-up, whom their error may yet carry past the leaders.
    let counts = [room.by_requests, room.by_bytes].map(|count| count + count.min(100));
    for (measure, count) in counts.into_iter().enumerate() {
        if count < sums.len() {
            sums.select_nth_unstable_by_key(count, |(_, sum)| Reverse(sum[measure].to_bits()));
        }
        chosen.extend(sums.iter().take(count).map(|(hash, _)| *hash));
    }
    drop(sums);

    let (mut counts, mut floor) = (Counts::default(), Weight::default());
    for ledger in ledgers {
        let mut slice = Counts { floor: ledger.floor, ..Counts::default() };
        let mut others = ledger.floor;
        for row in &ledger.rows {
            if chosen.contains(&row.hash) {
                slice.hot_keys.push(ledger.spell_out(row));
            } else {
                others = others.max(row.weight.plus(row.error));
            }
        }
        counts.merge(&slice);
        floor = floor.plus(others);
    }
    // Only now: the keys that were passed over say nothing of how far off the chosen ones are.
    Counts { floor, ..counts }
}
