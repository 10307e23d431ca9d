//! Each group's traffic, and what its writes do to TTLs.

use std::sync::Arc;

use super::access::{KeyAccess, Outcomes, RateStart, extend_span, grown_to};
use super::callers::CallerCounts;
use super::labels::Labels;
use crate::clock::Moment;
use crate::key::{GroupId, Grouper, Naming, escape};
use crate::sketch::{FrequentItems, Weight};
use crate::stats::intent::Ttl;
use crate::stats::{Deadline, Expiry, Group, GroupTotal, Intent, KeyTraffic, Span};

/// Keys that live for fewer seconds are locks and rate limits, which nobody rebuilds.
const SHORTEST_CACHED: u32 = 10;
const DEADLINE_WORDS: usize = 2048;
const TTL_SLOTS: usize = 8192;

#[derive(Debug)]
pub(super) struct Groups {
    grouper: Grouper,
    /// By the group's index.
    rows: Vec<Row>,
    /// One bit for each recent pair of a key and its deadline, so that a key written again counts once.
    deadlines_seen: Box<[u64]>,
    /// Half of the hash of keys that were recently written with a TTL. Empty until there is one.
    keys_with_ttl: Vec<u32>,
}

#[derive(Debug, Default)]
struct Row {
    id: GroupId,
    /// Whether a row of another table refers to the group, although it may have had no request.
    is_named: bool,
    requests: u64,
    bytes_in: u64,
    bytes_out: u64,
    outcomes: Outcomes,
    seen: Span,
    callers: CallerCounts,
    missed: Events,
    missing: RateStart,
    with_ttl: Events,
    without_ttl: Events,
    ttl_only: u64,
    with_absolute_ttl: u64,
    ttl_removed: u64,
    longest_ttl: u32,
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
    #[inline(always)]
    fn record(&mut self, access: &KeyAccess) {
        self.count += access.times;
        extend_span(&mut self.seen, access.at);
        self.callers.add_many(access.caller.0, access.times);
    }
}

impl Groups {
    pub fn new(naming: &Naming) -> Self {
        let deadlines_seen = vec![0; DEADLINE_WORDS].into();
        Self {
            grouper: Grouper::new(naming),
            rows: Vec::new(),
            deadlines_seen,
            keys_with_ttl: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn of(&mut self, key: &[u8]) -> GroupId {
        self.grouper.group(key)
    }

    #[inline(always)]
    pub fn record(&mut self, access: &KeyAccess) {
        let row = grown_to(&mut self.rows, access.key.group.index());
        row.id = access.key.group;
        row.requests += access.times;
        row.bytes_in += access.times * access.used.bytes_in;
        row.bytes_out += access.times * access.used.bytes_out;
        row.outcomes.record(access);
        extend_span(&mut row.seen, access.at);
        row.callers.add(access.caller, access.times);
        if access.miss == Some(true) {
            row.missed.record(access);
        }
    }

    pub fn add_time(&mut self, group: GroupId, nanos: u64) {
        grown_to(&mut self.rows, group.index()).outcomes.nanos += nanos;
    }

    /// Makes sure that [`Groups::names`] has the group's name.
    pub fn keep_name(&mut self, group: GroupId) {
        let row = grown_to(&mut self.rows, group.index());
        (row.id, row.is_named) = (group, true);
    }

    /// Follows [`Groups::record`] for a write that took effect.
    #[inline(always)]
    pub fn record_write(&mut self, access: &KeyAccess, intent: &Intent) {
        let row = &mut self.rows[access.key.group.index()];
        let (slot, tag) = (access.key.hash as usize % TTL_SLOTS, (access.key.hash >> 32) as u32);
        let deadline = match intent.ttl {
            Ttl::Kept => return,
            Ttl::Cleared => {
                if let Some(known) = self.keys_with_ttl.get_mut(slot).filter(|known| **known == tag)
                {
                    *known = 0;
                    row.ttl_removed += 1;
                }
                return row.without_ttl.record(access);
            }
            Ttl::Seconds(seconds) => second(access.at).saturating_add(seconds),
            Ttl::Until(deadline) => deadline,
        };
        row.with_ttl.record(access);
        row.longest_ttl = row.longest_ttl.max(deadline.saturating_sub(second(access.at)));
        row.ttl_only += u64::from(!intent.replaces());
        row.with_absolute_ttl += u64::from(matches!(intent.ttl, Ttl::Until(_)));
        // An app that follows each SET with an EXPIRE removes TTLs all the time, and does no harm.
        if intent.replaces() {
            if self.keys_with_ttl.is_empty() {
                self.keys_with_ttl = vec![0; TTL_SLOTS];
            }
            self.keys_with_ttl[slot] = tag;
        }
        let bit = access.key.hash.wrapping_add(u64::from(deadline) * 0x9e37_79b1);
        let (word, mask) =
            (&mut self.deadlines_seen[(bit >> 6) as usize % DEADLINE_WORDS], 1 << (bit % 64));
        if deadline.saturating_sub(second(access.at)) >= SHORTEST_CACHED {
            // Whether the bit is set is as good as random, so the usual case has no branch on it.
            let is_new = *word & mask == 0;
            *word |= mask;
            if !row.deadlines.add_if_present(deadline, is_new.into()) && is_new {
                row.deadlines.add(deadline);
            }
        }
    }

    /// Of all keys in this slice.
    pub fn load(&self) -> Weight {
        self.rows.iter().map(|row| row.tally().weight()).fold(Weight::default(), Weight::plus)
    }

    /// Whether a key of this slice found no space for its group.
    pub fn overflowed(&self) -> bool {
        self.rows.get(GroupId::OTHER.index()).is_some_and(|row| row.requests > 0)
    }

    pub fn raw_name(&self, group: GroupId) -> &[u8] {
        self.grouper.name(group)
    }

    fn name(&self, row: &Row) -> Arc<str> {
        escape(self.grouper.name(row.id)).into()
    }

    pub fn names(&self) -> Vec<Option<Arc<str>>> {
        self.rows
            .iter()
            .map(|row| (row.requests > 0 || row.is_named).then(|| self.name(row)))
            .collect()
    }

    /// A name can come more than once.
    pub fn rows(&self, labels: &Labels) -> Vec<Group> {
        let used = self.rows.iter().filter(|row| row.requests > 0);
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
        self.outcomes.to_traffic(self.requests, self.bytes_in, self.bytes_out)
    }

    fn to_group(&self, labels: &Labels) -> Group {
        let Self { missed, with_ttl, without_ttl, .. } = self;
        let expiry = || Expiry {
            with_ttl: with_ttl.count - self.ttl_only,
            ttl_only: self.ttl_only,
            ttl_removed: self.ttl_removed,
            with_absolute_ttl: self.with_absolute_ttl,
            longest_ttl: self.longest_ttl,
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
            callers: labels.callers(&self.callers.busiest),
            commands: self.callers.commands(),
            clients: labels.client_set(self.callers.clients),
            error: 0,
            missing_since: (missed.count > 0)
                .then(|| self.missing.since(missed.count, missed.seen.first)),
            missers: labels.callers(&missed.callers),
            expiry: (with_ttl.count + without_ttl.count > 0).then(|| Box::new(expiry())),
        }
    }
}

fn second(moment: Moment) -> u32 {
    u32::try_from(moment.0 / 1_000_000).unwrap_or(u32::MAX)
}
