//! Each group's traffic, and what its writes do to TTLs.

use std::sync::Arc;

use super::labels::Labels;
use super::{KeyAccess, RateStart, extend_span, grown_to};
use crate::clock::Moment;
use crate::key::{GroupId, Grouper, Naming, escape};
use crate::sketch::FrequentItems;
use crate::stats::intent::Ttl;
use crate::stats::{Deadline, Expiry, Group, GroupTotal, Intent, KeyTraffic, Span};

/// Keys that live for fewer seconds are locks and rate limits, which nobody rebuilds.
const SHORTEST_CACHED: u32 = 10;
const DEADLINE_WORDS: usize = 2048;

#[derive(Debug)]
pub(super) struct Groups {
    grouper: Grouper,
    /// By the group's index.
    rows: Vec<Row>,
    /// One bit for each key and deadline of late, so that a key written again counts once.
    deadlines_seen: Box<[u64]>,
}

#[derive(Debug, Default)]
struct Row {
    id: GroupId,
    tally: KeyTraffic,
    seen: Span,
    callers: FrequentItems,
    missed: Events,
    missing: RateStart,
    with_ttl: Events,
    without_ttl: Events,
    ttl_only: u64,
    deadlines: FrequentItems,
    earlier_slices: KeyTraffic,
}

#[derive(Debug, Default)]
struct Events {
    count: u64,
    seen: Span,
    callers: FrequentItems,
}

impl Events {
    #[inline]
    fn record(&mut self, access: &KeyAccess) {
        self.count += 1;
        extend_span(&mut self.seen, access.at);
        self.callers.add(access.caller.0);
    }
}

impl Groups {
    pub fn new(naming: &Naming) -> Self {
        let deadlines_seen = vec![0; DEADLINE_WORDS].into();
        Self { grouper: Grouper::new(naming), rows: Vec::new(), deadlines_seen }
    }

    #[inline]
    pub fn of(&mut self, key: &[u8]) -> GroupId {
        self.grouper.group(key)
    }

    #[inline]
    pub fn record(&mut self, access: &KeyAccess) {
        let row = grown_to(&mut self.rows, access.key.group.index());
        row.id = access.key.group;
        row.tally.requests += 1;
        row.tally.writes += u64::from(access.used.write);
        row.tally.bytes_in += access.used.bytes_in;
        row.tally.bytes_out += access.used.bytes_out;
        extend_span(&mut row.seen, access.at);
        row.callers.add(access.caller.0);
        match access.miss {
            Some(true) => row.missed.record(access),
            Some(false) => row.tally.hits += 1,
            None => {}
        }
    }

    /// Follows [`Groups::record`] for a write that took effect.
    #[inline]
    pub fn record_write(&mut self, access: &KeyAccess, intent: &Intent) {
        let row = &mut self.rows[access.key.group.index()];
        let deadline = match intent.ttl {
            Ttl::Kept => return,
            Ttl::Cleared => return row.without_ttl.record(access),
            Ttl::Seconds(seconds) => second(access.at).saturating_add(seconds),
            Ttl::Until(deadline) => deadline,
        };
        row.with_ttl.record(access);
        row.ttl_only += u64::from(!intent.replaces);
        let bit = access.key.hash.wrapping_add(u64::from(deadline) * 0x9e37_79b1);
        let (word, mask) =
            (&mut self.deadlines_seen[(bit >> 6) as usize % DEADLINE_WORDS], 1 << (bit % 64));
        if *word & mask == 0 && deadline.saturating_sub(second(access.at)) >= SHORTEST_CACHED {
            *word |= mask;
            row.deadlines.add(deadline);
        }
    }

    /// Whether a key of this slice found no room for its group.
    pub fn overflowed(&self) -> bool {
        self.rows.get(GroupId::OTHER.index()).is_some_and(|row| row.tally.requests > 0)
    }

    fn name(&self, row: &Row) -> Arc<str> {
        escape(self.grouper.name(row.id)).into()
    }

    pub fn names(&self) -> Vec<Option<Arc<str>>> {
        self.rows.iter().map(|row| (row.tally.requests > 0).then(|| self.name(row))).collect()
    }

    /// A name can come more than once.
    pub fn rows(&self, labels: &Labels) -> Vec<Group> {
        let used = self.rows.iter().filter(|row| row.tally.requests > 0);
        used.map(|row| row.to_group(labels)).collect()
    }

    pub fn totals(&self) -> Vec<GroupTotal> {
        let totals = self.rows.iter().map(|row| (row, row.earlier_slices.plus(row.tally())));
        let used = totals.filter(|(_, tally)| tally.requests > 0);
        used.map(|(row, tally)| GroupTotal { name: self.name(row), tally }).collect()
    }

    pub fn next_slice(&mut self, gap: bool) {
        for row in &mut self.rows {
            *row = Row {
                id: row.id,
                missing: row.missing.next(row.missed.count, row.missed.seen.first, gap),
                earlier_slices: row.earlier_slices.plus(row.tally()),
                ..Row::default()
            };
        }
        self.grouper.reclaim(|from, into| {
            let merged = std::mem::take(grown_to(&mut self.rows, from.index()));
            let row = grown_to(&mut self.rows, into.index());
            (row.id, row.earlier_slices) = (into, row.earlier_slices.plus(merged.earlier_slices));
        });
    }

    pub fn forget_deadlines(&mut self) {
        self.deadlines_seen.fill(0);
    }
}

impl Row {
    fn tally(&self) -> KeyTraffic {
        KeyTraffic { misses: self.missed.count, ..self.tally }
    }

    fn to_group(&self, labels: &Labels) -> Group {
        let Self { missed, with_ttl, without_ttl, .. } = self;
        let expiry = || Expiry {
            with_ttl: with_ttl.count - self.ttl_only,
            ttl_only: self.ttl_only,
            ttl_removed: 0,
            with_absolute_ttl: 0,
            with_ttl_seen: with_ttl.seen,
            with_ttl_callers: labels.callers(&with_ttl.callers),
            without_ttl: without_ttl.count,
            without_ttl_seen: without_ttl.seen,
            without_ttl_callers: labels.callers(&without_ttl.callers),
            deadlines: self
                .deadlines
                .ranked()
                .map(|(second, keys)| Deadline { second, keys })
                .collect(),
        };
        Group {
            name: labels.group(self.id.index()),
            tally: self.tally(),
            seen: self.seen,
            callers: labels.callers(&self.callers),
            missing_since: (missed.count > 0)
                .then(|| self.missing.since(missed.count, missed.seen.first)),
            missers: labels.callers(&missed.callers),
            expiry: (with_ttl.count + without_ttl.count > 0).then(|| Box::new(expiry())),
            ..Group::default()
        }
    }
}

fn second(moment: Moment) -> u32 {
    u32::try_from(moment.0 / 1_000_000).unwrap_or(u32::MAX)
}
