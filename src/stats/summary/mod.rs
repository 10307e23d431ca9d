//! Counts as plain data: what a slice of time is closed into, and what a snapshot is made of.
//!
//! One merge serves slices, workers and proxies alike. Every count is a lower bound, a hot key
//! carries the most that it may have been undercounted, and all sums saturate, since another
//! proxy's snapshot is input. Names are escaped text.

mod distribution;
mod events;
mod keys;
mod parts;
mod traffic;

use std::cmp::Reverse;
use std::hash::Hash;

use ahash::HashMap;
use serde::{Deserialize, Serialize};

pub use distribution::Distribution;
pub use events::{Heavy, Stall, Stampede};
pub use keys::{BigKey, Growth, HotKey, Key, ValueType};
pub use parts::{Caller, ClientIdentity, KeyTraffic, Span};
pub use traffic::{
    Calls, ClientCounts, CommandCounts, Deadline, Errors, Expiry, Group, NodeCounts, Step,
};

use crate::sketch::Weight;

/// Everything that was counted in one stretch of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    /// The time covered.
    pub span: Span,
    /// The leaders by requests and the leaders by bytes, the likely most requests first.
    pub hot_keys: Vec<HotKey>,
    /// The most that a key which is not in `hot_keys` can have had.
    pub floor: Weight,
    /// The leaders by bytes and the leaders by elements, most bytes first.
    pub big_keys: Vec<BigKey>,
    /// Most requests first. They add up to all keys; the rarest are folded into `other`.
    pub groups: Vec<Group>,
    /// Most requests first. They add up to all requests.
    pub commands: Vec<CommandCounts>,
    /// Most requests first.
    pub clients: Vec<ClientCounts>,
    /// Most requests first. Empty unless the upstream is a cluster.
    pub nodes: Vec<NodeCounts>,
    /// Newest first.
    pub heavy: Vec<Heavy>,
    pub stalls: Vec<Stall>,
    pub stampedes: Vec<Stampede>,
}

/// How many rows of each kind to keep.
#[derive(Clone, Copy, Debug)]
pub(super) struct RowLimits {
    pub by_requests: usize,
    pub by_bytes: usize,
    pub groups: usize,
    /// For each other list.
    pub rows: usize,
}

impl Counts {
    /// All requests.
    pub fn calls(&self) -> Calls {
        self.commands.iter().fold(Calls::default(), |sum, command| sum.plus(command.calls))
    }

    /// All keys. A request counts once for each of its keys.
    pub fn keys(&self) -> KeyTraffic {
        self.groups.iter().fold(KeyTraffic::default(), |sum, group| sum.plus(group.tally))
    }

    /// The totals, with the latency of all commands together.
    pub fn step(&self) -> Step {
        let mut latency = Distribution::default();
        self.commands.iter().for_each(|command| latency.merge(&command.latency));
        Step { span: self.span, calls: self.calls(), keys: self.keys(), latency }
    }

    /// Adds the counts of another time, worker or proxy. [`Counts::trim`] restores the order.
    pub(super) fn merge(&mut self, other: &Self) {
        // First as if the other side had listed none of our keys, and then put right where it did.
        let (our_floor, their_floor) = (self.floor, other.floor);
        let mut theirs: HashMap<_, _> = other.hot_keys.iter().map(|row| (row.id(), row)).collect();
        for row in &mut self.hot_keys {
            match theirs.remove(&row.id()) {
                Some(same) => row.absorb(same),
                None => row.error = row.error.plus(their_floor),
            }
        }
        let new = other.hot_keys.iter().filter(|row| theirs.contains_key(&row.id()));
        self.hot_keys
            .extend(new.map(|row| HotKey { error: row.error.plus(our_floor), ..row.clone() }));
        self.floor = our_floor.plus(their_floor);

        self.span = self.span.with(other.span);
        merge_rows(&mut self.big_keys, &other.big_keys);
        merge_rows(&mut self.groups, &other.groups);
        merge_rows(&mut self.commands, &other.commands);
        merge_rows(&mut self.clients, &other.clients);
        merge_rows(&mut self.nodes, &other.nodes);
        merge_rows(&mut self.heavy, &other.heavy);
        merge_rows(&mut self.stampedes, &other.stampedes);
        self.stalls.extend_from_slice(&other.stalls);
    }

    pub(super) fn is_bounded(&self) -> bool {
        const ROWS: usize = 4_096;
        const IN_A_ROW: usize = 256;
        let Self { hot_keys, big_keys, groups, clients, heavy, stalls, stampedes, .. } = self;
        let lists = [hot_keys.len(), groups.len(), heavy.len(), stalls.len()];
        let expiries = groups.iter().filter_map(|group| group.expiry.as_deref());
        let mut callers = (hot_keys.iter().map(|row| &row.callers))
            .chain(big_keys.iter().map(|row| &row.callers))
            .chain(clients.iter().map(|row| &row.callers))
            .chain(stampedes.iter().map(|row| &row.callers))
            .chain(groups.iter().flat_map(|row| [&row.callers, &row.missers]))
            .chain(
                expiries.clone().flat_map(|row| [&row.with_ttl_callers, &row.without_ttl_callers]),
            );
        lists.iter().all(|&rows| rows <= ROWS)
            && callers.all(|callers| callers.len() <= IN_A_ROW)
            && expiries.into_iter().all(|expiry| expiry.deadlines.len() <= IN_A_ROW)
    }

    /// Sorts every list, and drops what there is no room for.
    pub(super) fn trim(&mut self, limits: RowLimits) {
        let dropped = keep_leaders(
            &mut self.hot_keys,
            (limits.by_requests, |row| row.likely().requests),
            (limits.by_bytes, |row| row.likely().bytes),
        );
        self.floor = dropped.iter().map(HotKey::at_most).fold(self.floor, Weight::max);
        keep_leaders(
            &mut self.big_keys,
            (limits.rows, |row| row.bytes.unwrap_or(0)),
            (limits.rows, |row| row.elements.unwrap_or(0)),
        );
        keep_leaders(
            &mut self.heavy,
            (limits.rows / 2, Heavy::weight),
            (limits.rows.div_ceil(2), |row| row.seen.last.0),
        );
        self.heavy.sort_by_key(|row| Reverse(row.seen.last));

        let rare = keep_top(&mut self.groups, limits.groups, |row| row.tally.requests);
        if let Some(tally) = rare.iter().map(|group| group.tally).reduce(KeyTraffic::plus) {
            let seen = rare.iter().map(|group| group.seen).fold(Span::default(), Span::with);
            let other = Group { name: Group::OTHER.into(), tally, seen, ..Group::default() };
            merge_rows(&mut self.groups, &[other]);
            keep_top(&mut self.groups, usize::MAX, |row| row.tally.requests);
        }
        keep_top(&mut self.commands, usize::MAX, |row| row.calls.requests);
        keep_top(&mut self.nodes, usize::MAX, |row| row.load.requests);
        keep_top(&mut self.clients, limits.rows, |row| row.calls.requests);
        keep_top(&mut self.stalls, limits.rows, |row| row.span.duration());
        keep_top(&mut self.stampedes, limits.rows, |row| row.writes);
    }
}

/// A row of a list in which rows with the same id add up.
pub(crate) trait Row: Clone {
    fn id(&self) -> impl Eq + Hash + use<Self>;

    fn absorb(&mut self, other: &Self);
}

/// Adds each of `more` to the row with its id, or appends it.
pub(crate) fn merge_rows<R: Row>(rows: &mut Vec<R>, more: &[R]) {
    let mut places: HashMap<_, _> = rows.iter().map(R::id).zip(0..).collect();
    for row in more {
        let place = *places.entry(row.id()).or_insert(rows.len());
        match rows.get_mut(place) {
            Some(same) => same.absorb(row),
            None => rows.push(row.clone()),
        }
    }
}

/// Keeps the `count` largest rows, in falling order, and returns the others.
pub(super) fn keep_top<R, M: Ord>(rows: &mut Vec<R>, count: usize, by: fn(&R) -> M) -> Vec<R> {
    rows.sort_by_cached_key(|row| Reverse(by(row)));
    let rest = rows.split_off(count.min(rows.len()));
    rows.shrink_to_fit();
    rest
}

/// How many rows lead by a measure, and the measure.
type Lead<R> = (usize, fn(&R) -> u64);

/// Keeps the leaders by either measure, in falling order of the first, and returns the others.
pub(super) fn keep_leaders<R>(rows: &mut Vec<R>, first: Lead<R>, second: Lead<R>) -> Vec<R> {
    let mut rest = keep_top(rows, first.0, first.1);
    let mut measures: Vec<_> = rows.iter().map(second.1).collect();
    measures.sort_unstable();
    let dropped = keep_top(&mut rest, second.0, second.1);
    // A row leads by the second measure if fewer than that many rows of both lists match it.
    let as_large = |row| measures.len() - measures.partition_point(|&kept| kept < second.1(row));
    let leading = rest.iter().zip(0..).take_while(|(row, ahead)| ahead + as_large(row) < second.0);
    let mut others = rest.split_off(leading.count());
    rest.sort_by_key(|row| Reverse(first.1(row)));
    rows.reserve_exact(rest.len());
    rows.append(&mut rest);
    others.extend(dropped);
    others
}
