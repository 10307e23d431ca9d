//! The tables that requests are counted into, for the slice of time that is running.
//!
//! This is the forwarding path. Rows hold numbers and raw names, and get their text only when the
//! slice is closed. Every table is bounded. An ordinary request updates three rows: its key's cell
//! or entry in the sketch, its group, and its client and command. Every other table has a quick test
//! that turns such a request away. Counters here wrap only after centuries.

mod access;
mod big;
mod callers;
mod clients;
mod commands;
mod groups;
mod heavy;
mod hot;
mod labels;
mod lengths;
mod long_replies;
mod meter;
mod rebuilds;
mod scripts;
mod slow;

use std::sync::Arc;

use parking_lot::Mutex;

use access::{Effect, KeyAccess, extend_span, grown_to};
use big::{BigKeys, Size};
use callers::CallerId;
use clients::{CallSum, Clients};
use commands::Commands;
use groups::Groups;
use heavy::HeavyOperations;
use hot::KeyCounts;
pub(super) use hot::{SliceKeys, leaders};
use labels::{KeyRef, Labels};
use lengths::Lengths;
use meter::Meter;
use rebuilds::Rebuilds;
use scripts::Scripts;
use slow::{SlowCommands, TimedCall, TimedKey};

use super::profile::{Cost, Length, PROFILES, Profile};
use super::timing::{Timeline, can_be_slow};
use super::{
    Call, Counts, GroupTotal, Handling, KeyUse, NodeCounts, NodeNames, ProbedSize, RunItem, Span,
    Thresholds,
};
use crate::clock::Moment;
use crate::command::{Command, CommandMap};
use crate::hash;
use crate::key::Naming;
use crate::sketch::{Sketch, Weight};

/// A slice of time, closed. Its hot keys are in `keys`, not in `counts`.
#[derive(Debug)]
pub(super) struct Slice {
    pub counts: Counts,
    pub keys: SliceKeys,
}

pub(super) struct Live {
    profiles: &'static CommandMap<Profile>,
    stampede_threshold: u64,
    clients: Clients,
    commands: Commands,
    groups: Groups,
    hot: Sketch<KeyCounts>,
    /// The hash of the key that [`Live::prefetch_sent_key`] was last told of.
    last_sent_key: u64,
    big: BigKeys,
    lengths: Lengths,
    heavy: HeavyOperations,
    rebuilds: Rebuilds,
    meter: Meter,
    scripts: Scripts,
    slow: SlowCommands,
    /// By the node's number. Node 0, which without a cluster is the only one, has all the rest.
    nodes: Vec<Weight>,
    node_names: NodeNames,
}

impl Live {
    pub fn new(
        thresholds: &Thresholds,
        naming: &Naming,
        node_names: NodeNames,
        timeline: Arc<Mutex<Timeline>>,
    ) -> Self {
        Self {
            profiles: &PROFILES,
            stampede_threshold: thresholds.stampede_requests,
            clients: Clients::default(),
            commands: Commands::default(),
            groups: Groups::new(naming),
            hot: Sketch::default(),
            last_sent_key: 0,
            big: BigKeys::default(),
            lengths: Lengths::default(),
            heavy: HeavyOperations::new(thresholds),
            rebuilds: Rebuilds::default(),
            meter: Meter::new(timeline),
            scripts: Scripts::default(),
            slow: SlowCommands::default(),
            nodes: Vec::new(),
            node_names,
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, db: u32, name_hashes: impl Iterator<Item = u64> + Clone) {
        let hashes = name_hashes.map(move |name_hash| key_hash(db, name_hash));
        hashes.clone().for_each(|hash| self.prefetch_slots(hash));
        hashes.for_each(|hash| self.hot.prefetch_entry(hash));
    }

    /// An entry is found through its cell, and this key's cell has not been loaded yet. So this
    /// prefetches the entry of the key that was sent before it.
    #[inline]
    pub fn prefetch_sent_key(&mut self, db: u32, name_hash: u64) {
        let hash = key_hash(db, name_hash);
        self.prefetch_slots(hash);
        self.hot.prefetch_entry(std::mem::replace(&mut self.last_sent_key, hash));
    }

    /// Prefetches what a key's hash alone locates.
    #[inline(always)]
    fn prefetch_slots(&self, hash: u64) {
        self.hot.prefetch_cell(hash);
        self.rebuilds.prefetch(hash);
    }

    /// The fast path, for what most traffic is: cheap, small and successful requests on one key each.
    #[inline(always)]
    pub fn record_run<'a>(
        &mut self,
        run: &Call,
        items: impl Iterator<Item = RunItem<'a>>,
    ) -> usize {
        let (profile, is_cached) = (&self.profiles[run.command], run.handling == Handling::Cached);
        if !(profile.is_simple
            && !run.aborted
            && (is_cached || run.handling == Handling::Forwarded))
        {
            return items.map(|item| self.record_item(run, item)).count();
        }
        let (caller, mut count) = (self.clients.caller(run.client, run.command), 0);
        let mut sum = CallSum::default();
        for item in items {
            count += 1;
            let (bytes, used) = (item.bytes_in + item.reply.bytes, &item.key_use());
            if !(matches!(item.reply.kind, b'$' | b'+' | b':' | b'_') && self.heavy.is_light(bytes))
            {
                self.record_item(run, RunItem { ..item });
                continue;
            }
            let nanos =
                if is_cached { 0 } else { self.meter.timing.scalar_nanos(run.at, profile, bytes) };
            sum.add(item.bytes_in, item.reply.bytes, nanos, item.times);
            self.commands.record_size(run.command, item.reply.bytes, item.times);
            let access = self.count_key(run, used, (item.name_hash, item.times), |key| KeyAccess {
                effect: if item.write { Effect::Write } else { Effect::Read },
                miss: profile.absence.is_miss(&item.reply),
                nanos,
                is_cached,
                times: item.times,
                ..KeyAccess::read(run.at, used, key, caller)
            });
            let wrote = item.write && !item.reply.is_null();
            self.record_caching(run, &access, wrote);
            // These calls get copies, so that the originals can stay in registers.
            if self.big.may_qualify(used) {
                self.record_size(
                    &item.call(run),
                    &KeyAccess { used: &item.key_use(), ..access },
                    wrote,
                );
            }
            if self.meter.timing.is_new_read(run) && !is_cached {
                self.start_read(&item.call(run), profile, false);
            }
        }
        self.clients.counts(caller).record_successes(&sum, is_cached);
        self.commands.record_latency(run, sum.calls);
        self.heavy.record_light(run, sum.calls);
        count
    }

    #[inline(never)]
    fn record_item(&mut self, run: &Call, item: RunItem) {
        let call = &item.call(run);
        for _ in 0..item.times {
            self.record_key(call, &item.key_use());
            self.record_call(call);
        }
    }

    /// Counts a key in the sketch, in its group and in its node.
    #[inline(always)]
    fn count_key<'a>(
        &mut self,
        call: &Call,
        used: &'a KeyUse<'a>,
        (name_hash, times): (u64, u64),
        describe: impl FnOnce(KeyRef<'a>) -> KeyAccess<'a>,
    ) -> KeyAccess<'a> {
        let hash = key_hash(call.db, name_hash);
        let weight = Weight { requests: times, bytes: times * (used.bytes_in + used.bytes_out) };
        if call.node != 0 {
            let node = grown_to(&mut self.nodes, call.node.into());
            *node = node.plus(weight);
        }

        let entry = self.hot.add(hash, used.name, weight);
        let known = entry.as_ref().filter(|entry| entry.weight.requests > times);
        let group = known.map_or_else(|| self.groups.of(used.name), |entry| entry.payload.group());
        let access =
            describe(KeyRef { hash, name: used.name, db: call.db, group, node: call.node });
        if let Some(entry) = entry {
            entry.payload.record(&access);
        }
        self.groups.record(&access);
        access
    }

    /// Follows the misses, the rebuilds and the TTLs. `wrote` is true of a write that took effect.
    #[inline(always)]
    fn record_caching(&mut self, call: &Call, access: &KeyAccess, wrote: bool) {
        if wrote {
            self.groups.record_write(access, &call.intent);
        }
        if access.miss == Some(true) {
            self.rebuilds.record_miss(access.key.hash, access.at, access.times);
        } else if wrote && call.intent.replaces() {
            self.rebuilds.record_write(access);
        }
    }

    #[inline(never)]
    pub fn record_key(&mut self, call: &Call, used: &KeyUse) {
        let profile = &self.profiles[call.command];
        let error = call.reply.as_ref().and_then(|reply| reply.error_code);
        // A redirected client asks again, and this node does not have the key.
        if matches!(error, Some(b"MOVED" | b"ASK" | b"REDIRECT")) {
            return;
        }
        let caller = self.clients.caller(call.client, call.command);
        let nanos = self.meter.timing.nominal_nanos(call, profile);
        let access = self.count_key(call, used, (hash::of_bytes(used.name), 1), |key| {
            KeyAccess::new(call, profile, used, key, caller, nanos)
        });
        if can_be_slow(call, profile) || self.meter.is_abandoned(call) {
            self.meter.current.add_key(&access);
        }

        // A refusal is an error too, and SET with NX or XX answers null if it wrote nothing.
        let ran = error.is_none() && !call.aborted;
        let wrote =
            access.effect == Effect::Write && ran && !used.part.is_some_and(|part| part.is_null());
        self.record_caching(call, &access, wrote);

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

    /// Finds a key's hash and group without counting a request for it.
    fn key_ref<'a>(&mut self, name: &'a [u8], db: u32, node: u16) -> KeyRef<'a> {
        let hash = key_hash(db, hash::of_bytes(name));
        KeyRef { hash, name, db, group: self.groups.of(name), node }
    }

    pub fn record_probed_size(&mut self, probed: &ProbedSize) {
        let Some(command) = Command::named(probed.collection.length_command()) else { return };
        let ProbedSize { key: name, db, node, elements, .. } = *probed;
        let key = self.key_ref(name, db, node);
        let used = &KeyUse::of_name(name);
        let caller = self.clients.caller(probed.client, command);
        let access = KeyAccess { times: 0, ..KeyAccess::read(probed.at, used, key, caller) };
        self.groups.keep_name(key.group);
        self.lengths.record_probed(&access, elements);
        let size = Size { elements, ..Size::default() };
        self.big.record(&access, command, self.profiles[command].value_type, size);
    }

    pub fn record_reply_start(&mut self, call: &Call, first_key: Option<&[u8]>) {
        let profile = &self.profiles[call.command];
        if !can_be_slow(call, profile) {
            return;
        }
        if self.meter.timing.is_new_read(call) {
            self.start_read(call, profile, true);
        }
        let key = first_key.map(|name| self.key_ref(name, call.db, call.node));
        self.meter.record_reply_start(call, profile, key, &self.groups);
    }

    #[inline(never)]
    pub fn record_call(&mut self, call: &Call) {
        let profile = &self.profiles[call.command];
        let caller = self.clients.caller(call.client, call.command);
        let nanos = self.meter.timing.nominal_nanos(call, profile);
        self.clients.counts(caller).record(call, nanos);
        if let Some(reply) = &call.reply {
            self.commands.record_size(call.command, reply.shape.bytes, 1);
            self.commands.record_latency(call, 1);
        }
        let can_be_slow = can_be_slow(call, profile) || self.meter.is_abandoned(call);
        if self.meter.timing.is_new_read(call) {
            self.start_read(call, profile, can_be_slow);
        }
        if can_be_slow {
            self.record_timed(call, profile, caller, nanos);
        }
        if self.heavy.has_key() || self.heavy.may_qualify(call, profile) {
            self.heavy.record(call, profile, caller);
            if profile.cost == Cost::Keyspace && call.command.is_in("write") {
                self.lengths = Lengths::default();
            }
        }
    }

    #[inline(never)]
    fn start_read(&mut self, call: &Call, profile: &Profile, can_be_slow: bool) {
        if self.meter.start_read(call, profile, can_be_slow) {
            self.settle(call.at, false);
        }
    }

    #[inline(never)]
    fn record_timed(&mut self, call: &Call, profile: &Profile, caller: CallerId, nanos: u64) {
        self.meter.describe(call, profile, caller, nanos);
        let timed = &self.meter.current;
        if !timed.script.is_empty() {
            let keys = timed.keys().iter().map(|timed| &timed.key);
            self.scripts.record((timed.script_hash, call), caller, nanos, keys);
        }
        self.meter.record(call, profile, &self.groups);
    }

    /// Adds the measured time of earlier calls to every table. See [`Meter::settle`].
    #[cold]
    pub fn settle(&mut self, now: Moment, finish: bool) {
        let Self { meter, clients, scripts, slow, groups, hot, .. } = self;
        meter.settle(now, finish, |call: &TimedCall, work| {
            let span = work.span;
            let micros = slow::micros_of(span);
            let nanos = (micros * 1000).saturating_sub(call.nominal_nanos);
            clients.counts(call.caller).nanos += nanos;
            if !call.script.is_empty() {
                scripts.add_time(call.script_hash, nanos, micros);
            }
            if micros >= slow::LEAST_MICROS {
                slow.record(call, work);
            }
            for timed in call.keys() {
                groups.add_time(timed.key.view().group, nanos / call.keys().len() as u64);
                add_key_time(hot, timed, call.caller, span.last, nanos / call.key_count as u64);
            }
        });
    }

    /// The slice so far. Its lists are neither sorted nor trimmed.
    pub fn to_slice(&self, span: Span) -> Slice {
        let loads = self.node_loads();
        let used = loads.iter().zip(0..=u16::MAX);
        let name =
            |(load, node): (&Weight, _)| (load.requests > 0).then(|| (self.node_names)(node))?;
        let labels = Labels {
            clients: self.clients.identities(),
            moved_bits: self.clients.moved_bits(),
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
            commands: self.commands.rows(&self.clients.calls_by_command()),
            clients: self.clients.rows(&labels.clients),
            client_floor: self.clients.floor(),
            nodes: labels.nodes.iter().zip(&loads).filter_map(node).collect(),
            scripts: self.scripts.rows(&labels),
            slow: self.slow.rows(&labels),
            heavy: self.heavy.rows(&labels),
            stalls: self.heavy.stalls().to_vec(),
            unexplained: self.meter.unexplained().to_vec(),
            rebuilds: self.rebuilds.rows(&labels),
            stampede_threshold: self.stampede_threshold,
            ..Counts::default()
        };
        Slice { counts, keys: SliceKeys::new(&self.hot, labels) }
    }

    fn node_loads(&self) -> Vec<Weight> {
        let (mut loads, all) = (self.nodes.clone(), self.groups.load());
        let others = loads.iter().copied().fold(Weight::default(), Weight::plus);
        *grown_to(&mut loads, 0) =
            Weight { requests: all.requests - others.requests, bytes: all.bytes - others.bytes };
        loads
    }

    /// Each group's counts since the start. A name can come more than once.
    pub fn group_totals(&self) -> Vec<GroupTotal> {
        self.groups.totals()
    }

    /// Whether the next slice might have more space for groups than this one.
    pub fn is_out_of_groups(&self) -> bool {
        self.groups.overflowed()
    }

    /// Starts the next slice, which follows at once unless there is a `gap`. Every call must have
    /// been settled, because the numbers of its client and its groups end here.
    pub fn next_slice(&mut self, gap: bool) {
        self.hot.next_round(|entry| entry.payload.next_slice(entry.weight.requests, gap));
        self.groups.next_slice(gap);
        self.clients = Clients::default();
        self.commands = Commands::default();
        self.big = BigKeys::default();
        self.scripts = Scripts::default();
        self.slow = SlowCommands::default();
        self.heavy.next_slice();
        self.rebuilds.next_slice();
        self.meter.next_slice();
        self.nodes.clear();
    }

    /// To be called once in each slice's length, even where slices are never closed.
    pub fn forget_deadlines(&mut self) {
        self.groups.forget_deadlines();
    }
}

/// The same name in two databases is two keys.
#[inline(always)]
fn key_hash(db: u32, name_hash: u64) -> u64 {
    name_hash ^ u64::from(db).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A key that was measurably slow joins the sketch, however rare it is.
fn add_key_time(
    hot: &mut Sketch<KeyCounts>,
    timed: &TimedKey,
    caller: CallerId,
    at: Moment,
    nanos: u64,
) {
    let TimedKey { bytes_in, bytes_out, effect, nominal_nanos, .. } = *timed;
    let key = timed.key.view();
    if hot.get_mut(key.hash).is_none() && nanos >= slow::LEAST_MICROS * 1000 {
        let used = &KeyUse { bytes_in, bytes_out, ..KeyUse::of_name(key.name) };
        let read = KeyAccess::read(at, used, key, caller);
        let entry = hot.track_after_add(key.hash, key.name, bytes_in + bytes_out);
        entry.payload.record(&KeyAccess { effect, nanos: nominal_nanos, ..read });
    }
    if let Some(entry) = hot.get_mut(key.hash) {
        entry.payload.add_time(nanos);
        // As much time as this many ordinary requests take.
        entry.bonus += nanos / 2_000;
    }
}
