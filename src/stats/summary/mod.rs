//! Counts as plain data: what a slice of time is closed into, and what a snapshot is made of.
//!
//! The same merge adds up slices, workers and proxies. Every count is a lower bound, and a hot key,
//! a group or a client also carries the most by which it may be too low. All sums saturate, because
//! another proxy's snapshot is untrusted input. Names are escaped text.

mod callers;
mod distribution;
mod events;
mod keys;
mod parts;
mod rows;
mod stampedes;
mod time;
mod traffic;

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) use callers::merge_callers;
pub use callers::{Breakdown, Caller, ClientIdentity, ClientSet, CommandUse};
pub use distribution::Distribution;
pub use events::{Heavy, Stall};
pub use keys::{BigKey, Growth, HotKey, Key, ValueType};
pub use parts::{KeyTraffic, Span};
pub(crate) use rows::{Row, merge_rows};
use rows::{keep_leaders, keep_top, merge_with_floors};
use stampedes::merge_rebuilds;
pub use stampedes::{Rebuild, Stampede};
pub use time::{ScriptCounts, SlowCommand};
pub use traffic::{
    Calls, ClientCounts, CommandCounts, Deadline, Errors, Expiry, Group, NodeCounts, Step,
};

use crate::sketch::Weight;

/// Everything that was counted in one stretch of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    /// The time covered.
    pub span: Span,
    /// The leaders by requests, by bytes and by time, in falling order of likely requests.
    pub hot_keys: Vec<HotKey>,
    /// The most that a key which is not in `hot_keys` can have had.
    pub floor: Weight,
    /// The leaders by bytes and the leaders by elements, most bytes first.
    pub big_keys: Vec<BigKey>,
    /// Most requests first. They add up to all keys, because the rarest are folded into `other`.
    pub groups: Vec<Group>,
    /// The most requests that a group which was folded into `other` can have had.
    pub group_floor: u64,
    /// Most requests first. They add up to all requests.
    pub commands: Vec<CommandCounts>,
    /// Most requests first. They add up to all requests, because the rarest are folded into a last
    /// row for [`ClientIdentity::others`].
    pub clients: Vec<ClientCounts>,
    /// The most requests that a client which was folded into that row can have had.
    pub client_floor: u64,
    /// Most requests first. Empty unless the upstream is a cluster.
    pub nodes: Vec<NodeCounts>,
    /// Most time first. The rarest are folded into [`ScriptCounts::OTHER`].
    pub scripts: Vec<ScriptCounts>,
    /// Most time first.
    pub slow: Vec<SlowCommand>,
    /// Newest first.
    pub heavy: Vec<Heavy>,
    /// Times in which cheap requests were slow, whatever the cause.
    pub stalls: Vec<Stall>,
    /// Times in which Redis answered nothing, and which the proxy that saw them could not explain.
    /// Read them through [`Counts::outside_stalls`].
    pub unexplained: Vec<Stall>,
    /// The raw material of `stampedes`.
    pub rebuilds: Vec<Rebuild>,
    /// How many writes make a rebuild a stampede.
    pub stampede_threshold: u64,
    pub stampedes: Vec<Stampede>,
}

/// How many rows of each kind to keep.
#[derive(Clone, Copy, Debug)]
pub(super) struct RowLimits {
    pub by_requests: usize,
    pub by_bytes: usize,
    pub by_time: usize,
    pub groups: usize,
    pub clients: usize,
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

    /// How long Redis itself worked on a heavy operation, if that was long enough to measure.
    pub fn timing_of(&self, heavy: &Heavy) -> Option<&SlowCommand> {
        self.slow.iter().find(|run| {
            (run.command, run.db, &run.script, &run.client)
                == (heavy.command, heavy.db, &heavy.script, &heavy.client)
                && (run.key.as_ref().map(Key::id) == heavy.key.as_ref().map(Key::id)
                    // A command with several keys can be listed under a different one here.
                    || heavy.slowest.is_some_and(|span| span.last == run.slowest.last))
        })
    }

    /// The times in which Redis answered nothing although no request in these counts kept it busy,
    /// the longest first. In a fleet, one proxy's slow command explains the others' stalls.
    pub fn outside_stalls(&self) -> Vec<Stall> {
        let is_explained = |stall: &Stall| {
            let length = stall.span.duration();
            // Only a row's longest run is dated, but its other runs lie within `seen`.
            self.slow.iter().any(|run| {
                run.slowest.duration() >= length / 2
                    && run.seen.with(run.slowest).overlaps(stall.span)
            })
        };
        let mut stalls: Vec<_> =
            self.unexplained.iter().filter(|stall| !is_explained(stall)).copied().collect();
        stalls.sort_by_key(|stall| stall.span.first);
        stalls.dedup_by(|next, kept| kept.absorb_if_overlapping(next));
        stalls.sort_by_key(|stall| Reverse(stall.longest_wait));
        stalls
    }

    /// Adds the counts of another time, and keeps about `rows` of each ranking.
    pub fn add(&mut self, other: &Self, rows: usize) {
        self.merge(other);
        let (by_requests, by_bytes, by_time, groups, clients) = (rows, rows, rows, rows, rows);
        self.trim(RowLimits { by_requests, by_bytes, by_time, groups, clients, rows });
    }

    /// Adds the counts of another time, worker or proxy. [`Counts::trim`] restores the order.
    pub(super) fn merge(&mut self, other: &Self) {
        merge_with_floors(
            (&mut self.hot_keys, self.floor),
            (&other.hot_keys, other.floor),
            |row, floor| row.error = row.error.plus(floor),
        );
        merge_with_floors(
            (&mut self.groups, self.group_floor),
            (&other.groups, other.group_floor),
            |row, floor| row.error = row.error.saturating_add(floor),
        );
        merge_with_floors(
            (&mut self.clients, self.client_floor),
            (&other.clients, other.client_floor),
            |row, floor| row.error = row.error.saturating_add(floor),
        );
        self.floor = self.floor.plus(other.floor);
        self.group_floor = self.group_floor.saturating_add(other.group_floor);
        self.client_floor = self.client_floor.saturating_add(other.client_floor);

        self.span = self.span.with(other.span);
        merge_rows(&mut self.big_keys, &other.big_keys);
        merge_rows(&mut self.commands, &other.commands);
        merge_rows(&mut self.nodes, &other.nodes);
        merge_rows(&mut self.scripts, &other.scripts);
        merge_rows(&mut self.slow, &other.slow);
        merge_rows(&mut self.heavy, &other.heavy);
        merge_rebuilds(&mut self.rebuilds, &other.rebuilds);
        self.stampede_threshold = self.stampede_threshold.max(other.stampede_threshold);
        self.stalls.extend_from_slice(&other.stalls);
        self.unexplained.extend_from_slice(&other.unexplained);
    }

    /// Adds up the groups, and the clients, that have come to share a name.
    pub(super) fn merge_namesakes(&mut self) {
        let groups = std::mem::take(&mut self.groups);
        merge_rows(&mut self.groups, &groups);
        let clients = std::mem::take(&mut self.clients);
        merge_rows(&mut self.clients, &clients);
    }

    /// Calls `visit` with every client in every row.
    pub(super) fn for_each_client(&mut self, visit: impl FnMut(&mut Arc<ClientIdentity>)) {
        let mut lists = Vec::new();
        let mut single = Vec::new();
        lists.extend(self.hot_keys.iter_mut().map(|row| &mut row.callers));
        lists.extend(self.big_keys.iter_mut().map(|row| &mut row.callers));
        lists.extend(self.scripts.iter_mut().map(|row| &mut row.callers));
        lists.extend(self.rebuilds.iter_mut().map(|row| &mut row.callers));
        lists.extend(self.stampedes.iter_mut().map(|row| &mut row.callers));
        for group in &mut self.groups {
            lists.extend([&mut group.callers, &mut group.missers]);
            if let Some(expiry) = group.expiry.as_deref_mut() {
                lists.extend([&mut expiry.with_ttl_callers, &mut expiry.without_ttl_callers]);
            }
        }
        for row in &mut self.clients {
            single.push(&mut row.client);
            lists.push(&mut row.callers);
        }
        single.extend(self.heavy.iter_mut().map(|row| &mut row.client));
        single.extend(self.slow.iter_mut().map(|row| &mut row.client));
        lists.into_iter().flatten().map(|caller| &mut caller.client).chain(single).for_each(visit);
    }

    pub(super) fn is_bounded(&self) -> bool {
        const ROWS: usize = 4_096;
        const IN_A_ROW: usize = 256;
        let Self { hot_keys, big_keys, groups, clients, scripts, rebuilds, stampedes, .. } = self;
        let lists = [
            hot_keys.len(),
            groups.len(),
            rebuilds.len(),
            self.heavy.len(),
            self.slow.len(),
            self.stalls.len(),
            self.unexplained.len(),
        ];
        let expiries = groups.iter().filter_map(|group| group.expiry.as_deref());
        let mut inner = (hot_keys.iter().flat_map(|row| [row.callers.len(), row.commands.len()]))
            .chain(big_keys.iter().map(|row| row.callers.len()))
            .chain(clients.iter().flat_map(|row| [row.callers.len(), row.commands.len()]))
            .chain(scripts.iter().flat_map(|row| [row.callers.len(), row.keys.len()]))
            .chain(rebuilds.iter().map(|row| row.callers.len()))
            .chain(stampedes.iter().map(|row| row.callers.len()))
            .chain(groups.iter().flat_map(|g| [g.callers.len(), g.missers.len(), g.commands.len()]))
            .chain(expiries.flat_map(|row| {
                [row.with_ttl_callers.len(), row.without_ttl_callers.len(), row.deadlines.len()]
            }));
        lists.iter().all(|&rows| rows <= ROWS) && inner.all(|length| length <= IN_A_ROW)
    }

    /// Sorts every list, and drops or folds the rows beyond the limits.
    pub(super) fn trim(&mut self, limits: RowLimits) {
        let RowLimits { by_requests, by_bytes, by_time, rows, .. } = limits;
        let dropped = keep_leaders(
            &mut self.hot_keys,
            &[
                (by_requests, |row| row.likely().requests),
                (by_bytes, |row| row.likely().bytes),
                (by_time, |row| row.tally.time_micros),
            ],
        );
        self.floor = dropped.iter().map(HotKey::at_most).fold(self.floor, Weight::max);
        keep_leaders(
            &mut self.big_keys,
            &[(rows, |row| row.bytes.unwrap_or(0)), (rows, |row| row.elements.unwrap_or(0))],
        );
        keep_leaders(
            &mut self.heavy,
            &[(rows.div_ceil(2), |row| row.seen.last.0), (rows / 2, Heavy::weight)],
        );
        keep_leaders(
            &mut self.slow,
            &[(rows, |row| row.time_micros), (rows / 2, |row| row.longest_micros)],
        );

        let rare = keep_leaders(
            &mut self.groups,
            &[(limits.groups, |row| row.tally.requests), (rows, |row| row.tally.time_micros)],
        );
        self.fold_groups(&rare);
        self.trim_clients(limits.clients);
        self.trim_scripts(rows);
        keep_top(&mut self.commands, usize::MAX, |row| row.calls.requests);
        keep_top(&mut self.nodes, usize::MAX, |row| row.load.requests);
        keep_top(&mut self.stalls, rows, |row| row.span.duration());
        keep_top(&mut self.unexplained, rows, |row| row.span.duration());
        keep_top(&mut self.rebuilds, rows * 2, |row| (row.writes, row.seen.last));
        self.stampedes = Stampede::among(&self.rebuilds, self.stampede_threshold);
        keep_top(&mut self.stampedes, rows, |row| row.writes);
    }

    /// Adds groups that were taken out of the list to `other`.
    pub(super) fn fold_groups(&mut self, rare: &[Group]) {
        let Some(tally) = rare.iter().map(|group| group.tally).reduce(KeyTraffic::plus) else {
            return;
        };
        let at_most = rare.iter().map(|group| group.tally.requests.saturating_add(group.error));
        self.group_floor = at_most.fold(self.group_floor, u64::max);
        let seen = rare.iter().map(|group| group.seen).fold(Span::default(), Span::with);
        let other = Group { name: Group::OTHER.into(), tally, seen, ..Group::default() };
        merge_rows(&mut self.groups, &[other]);
        keep_top(&mut self.groups, usize::MAX, |row| row.tally.requests);
    }

    fn trim_clients(&mut self, limit: usize) {
        let mut rare: Vec<_> = self.clients.extract_if(.., |row| row.client.others).collect();
        let dropped = keep_top(&mut self.clients, limit, |row| row.calls.requests);
        let at_most = dropped.iter().map(|row| row.calls.requests.saturating_add(row.error));
        self.client_floor = at_most.fold(self.client_floor, u64::max);
        rare.extend(dropped);
        if !rare.is_empty() {
            let client = Arc::new(ClientIdentity::others());
            let mut others = ClientCounts { client, ..ClientCounts::default() };
            rare.iter().for_each(|row| others.absorb(row));
            self.clients.push(ClientCounts { callers: Vec::new(), error: 0, ..others });
        }
    }

    fn trim_scripts(&mut self, limit: usize) {
        let mut rare = keep_leaders(
            &mut self.scripts,
            &[(limit, |row| row.calls.time_micros), (limit, |row| row.calls.requests)],
        );
        rare.iter_mut().for_each(|row| row.name = ScriptCounts::OTHER.into());
        merge_rows(&mut self.scripts, &rare);
        keep_top(&mut self.scripts, usize::MAX, |row| (row.calls.time_micros, row.calls.requests));
    }
}
