//! The tables that requests are counted into, for the slice of time that is running.
//!
//! This is the forwarding path: rows hold numbers and raw names, and get their text only when the
//! slice is closed. Every table is bounded. Counters here wrap only after centuries.

mod big;
mod clients;
mod commands;
mod groups;
mod heavy;
mod hot;
mod labels;
mod lengths;
mod stampedes;

use std::hash::{BuildHasher, Hasher};
use std::time::Duration;

use big::{BigKeys, Size};
use clients::{CallerId, Clients};
use commands::Commands;
use groups::Groups;
use heavy::HeavyOperations;
use hot::KeyCounts;
pub(super) use hot::{SliceKeys, leaders};
use labels::{KeyRef, Labels};
use lengths::Lengths;
use stampedes::Stampedes;

use super::profile::{Cost, Length, PROFILES, Profile};
use super::{
    Call, Counts, GroupTotal, KeyUse, NodeCounts, NodeNames, ProbedSize, Span, Thresholds,
};
use crate::clock::Moment;
use crate::command::{Command, CommandMap};
use crate::key::Naming;
use crate::sketch::{Sketch, Weight};

/// A slice of time, closed. Its hot keys are in `ledger`, not in `counts`.
#[derive(Debug)]
pub(super) struct Slice {
    pub counts: Counts,
    pub keys: SliceKeys,
}

pub(super) struct Live {
    profiles: &'static CommandMap<Profile>,
    hasher: ahash::RandomState,
    clients: Clients,
    commands: Commands,
    groups: Groups,
    hot: Sketch<KeyCounts>,
    big: BigKeys,
    lengths: Lengths,
    heavy: HeavyOperations,
    stampedes: Stampedes,
    /// By the node's number.
    nodes: Vec<Weight>,
    node_names: NodeNames,
}

/// One use of a key, with what every table wants to know of it.
struct KeyAccess<'a> {
    at: Moment,
    key: KeyRef<'a>,
    caller: CallerId,
    used: &'a KeyUse<'a>,
    /// `None` if the reply does not tell.
    miss: Option<bool>,
}

impl Live {
    pub fn new(thresholds: &Thresholds, naming: &Naming, node_names: NodeNames) -> Self {
        Self {
            profiles: &PROFILES,
            hasher: ahash::RandomState::new(),
            clients: Clients::default(),
            commands: Commands::default(),
            groups: Groups::new(naming),
            hot: Sketch::default(),
            big: BigKeys::default(),
            lengths: Lengths::default(),
            heavy: HeavyOperations::new(thresholds),
            stampedes: Stampedes::new(thresholds),
            nodes: Vec::new(),
            node_names,
        }
    }

    #[inline]
    pub fn record_key(&mut self, call: &Call, used: &KeyUse) {
        let error = call.reply.as_ref().and_then(|reply| reply.error_code);
        // A redirected client asks again, and this node does not have the key.
        if matches!(error, Some(b"MOVED" | b"ASK" | b"REDIRECT")) {
            return;
        }
        let profile = &self.profiles[call.command];
        let mut hasher = self.hasher.build_hasher();
        hasher.write(used.name);
        hasher.write_u32(call.db);
        let (hash, bytes) = (hasher.finish(), used.bytes_in + used.bytes_out);
        let node = grown_to(&mut self.nodes, call.node.into());
        (node.requests, node.bytes) = (node.requests + 1, node.bytes + bytes);

        let entry = self.hot.add(hash, used.name, bytes);
        let known = entry.as_ref().filter(|entry| entry.weight.requests > 1);
        let group = known.map_or_else(|| self.groups.of(used.name), |entry| entry.payload.group());
        // A refusal is an error too.
        let ran = error.is_none();
        let access = KeyAccess {
            at: call.at,
            key: KeyRef { hash, name: used.name, db: call.db, group, node: call.node },
            caller: self.clients.caller(call),
            used,
            miss: used.part.as_ref().filter(|_| ran).and_then(|part| profile.absence.is_miss(part)),
        };
        if let Some(entry) = entry {
            entry.payload.record(&access);
        }
        self.groups.record(&access);

        // SET with NX or XX answers null if it wrote nothing.
        let wrote = used.write && ran && !used.part.is_some_and(|part| part.is_null());
        if wrote {
            self.groups.record_write(&access, &call.intent);
        }
        if access.miss == Some(true) {
            self.stampedes.record_miss(&access);
        } else if wrote && call.intent.replaces {
            self.stampedes.record_write(&access);
        }

        let mut elements = None;
        if ran && (profile.length != Length::Unchanged || self.big.may_qualify(used)) {
            elements = self.record_size(call, &access, wrote);
        }
        if elements.is_some() || self.heavy.may_qualify(call, profile) {
            self.heavy.note_key(call, profile, &access, elements);
        }
    }

    /// Returns the elements of the key that the call read, wrote or freed.
    #[inline(never)]
    fn record_size(&mut self, call: &Call, access: &KeyAccess, wrote: bool) -> Option<u64> {
        let profile = &self.profiles[call.command];
        let mut size = Size::of_bytes(profile, access.used, wrote);
        let has_length = profile.length != Length::Unchanged;
        let elements = has_length.then(|| self.lengths.record(call, profile, access, &mut size));
        self.big.record(access, call.command, profile.value_type, size);
        elements.flatten()
    }

    pub fn record_probed_size(&mut self, probed: &ProbedSize) {
        let Some(command) = Command::named(probed.collection.length_command()) else { return };
        let mut hasher = self.hasher.build_hasher();
        hasher.write(probed.key);
        hasher.write_u32(probed.db);
        let (name, db, node) = (probed.key, probed.db, probed.node);
        let key = KeyRef { hash: hasher.finish(), name, db, group: self.groups.of(name), node };
        let used =
            &KeyUse { name, write: false, bytes_in: 0, value_bytes: 0, bytes_out: 0, part: None };
        let caller = self.clients.caller_of(probed.client, command);
        let access = KeyAccess { at: probed.at, key, caller, used, miss: None };
        let size = Size { elements: probed.elements, ..Size::default() };
        self.big.record(&access, command, self.profiles[command].value_type, size);
    }

    #[inline]
    pub fn record_call(&mut self, call: &Call) {
        let profile = &self.profiles[call.command];
        let caller = self.clients.caller(call);
        self.clients.record(caller, call);
        self.commands.record(call);
        if self.heavy.has_key() || self.heavy.may_qualify(call, profile) {
            self.heavy.record(call, profile, caller);
            if profile.cost == Cost::Keyspace && call.command.is_in("write") {
                self.lengths = Lengths::default();
            }
        }
    }

    /// The slice so far. Its lists are neither sorted nor trimmed.
    pub fn to_slice(&self, span: Span) -> Slice {
        let used = self.nodes.iter().zip(0..=u16::MAX);
        let name =
            |(load, node): (&Weight, _)| (load.requests > 0).then(|| (self.node_names)(node))?;
        let labels = Labels {
            clients: self.clients.names(),
            groups: self.groups.names(),
            nodes: used.map(|node| name(node).map(Into::into)).collect(),
        };
        let node = |(address, &load): (&Option<_>, _)| {
            Some(NodeCounts { address: address.clone()?, load })
        };
        let counts = Counts {
            span,
            big_keys: self.big.rows(&labels),
            groups: self.groups.rows(&labels),
            commands: self.commands.rows(),
            clients: self.clients.rows(&labels),
            nodes: labels.nodes.iter().zip(&self.nodes).filter_map(node).collect(),
            heavy: self.heavy.rows(&labels),
            stalls: self.heavy.stalls().to_vec(),
            rebuilds: self.stampedes.rows(&labels),
            ..Counts::default()
        };
        Slice { counts, keys: SliceKeys::new(&self.hot, labels) }
    }

    /// Each group's counts since the start. A name can come more than once.
    pub fn group_totals(&self) -> Vec<GroupTotal> {
        self.groups.totals()
    }

    /// Whether the next slice might have more room for groups than this one.
    pub fn is_out_of_groups(&self) -> bool {
        self.groups.overflowed()
    }

    /// Starts the next slice, which follows at once unless there is a `gap`.
    pub fn next_slice(&mut self, gap: bool) {
        self.hot.next_round(|entry| entry.payload.next_slice(entry.weight.requests, gap));
        self.groups.next_slice(gap);
        self.clients.next_slice();
        self.commands = Commands::default();
        self.big = BigKeys::default();
        self.heavy.next_slice();
        self.stampedes.next_slice();
        self.nodes.clear();
    }

    /// To be called once in each slice's length, even where slices are never closed.
    pub fn forget_deadlines(&mut self) {
        self.groups.forget_deadlines();
    }
}

#[inline]
fn latency(call: &Call) -> Option<Duration> {
    call.reply.as_ref()?.latency
}

#[inline]
fn grown_to<T: Default>(rows: &mut Vec<T>, index: usize) -> &mut T {
    if index >= rows.len() {
        rows.resize_with(index + 1, T::default);
    }
    &mut rows[index]
}

/// Since when something has been about as frequent as it is in the running slice.
#[derive(Clone, Copy, Debug, Default)]
struct RateStart {
    since: Moment,
    /// The count of the slice before.
    before: u64,
}

impl RateStart {
    /// `first` is when the first of this slice's `count` happened.
    fn since(self, count: u64, first: Moment) -> Moment {
        if count / 4 >= self.before { first } else { self.since }
    }

    fn next(self, count: u64, first: Moment, gap: bool) -> Self {
        Self { since: self.since(count, first), before: if gap { 0 } else { count } }
    }
}

/// Stretches `span` to a moment that is no earlier than those before it.
#[inline]
fn extend_span(span: &mut Span, at: Moment) {
    if span.first == Moment(0) {
        span.first = at;
    }
    span.last = at;
}
