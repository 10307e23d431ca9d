//! Rows about many keys at once: by group, command, client, node and time.

use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::callers::{
    Breakdown, Caller, ClientIdentity, ClientSet, CommandUse, merge_callers, merge_commands,
};
use super::distribution::Distribution;
use super::parts::{KeyTraffic, Span, by_name};
use super::rows::{Row, merge_short};
use crate::clock::Moment;
use crate::command::Command;
use crate::sketch::Weight;

/// Error replies. Each is in one class, and only `failed` is a sign of trouble.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Errors {
    pub failed: u64,
    /// A client library tried HELLO or a CLIENT subcommand that the server lacks.
    pub handshake: u64,
    pub no_script: u64,
    /// MOVED, ASK and REDIRECT.
    pub redirect: u64,
    /// By keyweir's policy.
    pub refused: u64,
}

impl Errors {
    pub fn total(&self) -> u64 {
        let others = [self.handshake, self.no_script, self.redirect, self.refused];
        others.into_iter().fold(self.failed, u64::saturating_add)
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        Self {
            failed: self.failed.saturating_add(other.failed),
            handshake: self.handshake.saturating_add(other.handshake),
            no_script: self.no_script.saturating_add(other.no_script),
            redirect: self.redirect.saturating_add(other.redirect),
            refused: self.refused.saturating_add(other.refused),
        }
    }
}

/// The traffic of a command, a client or everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calls {
    pub requests: u64,
    /// Requests whose reply was not seen, so that only the request itself is counted.
    pub unattributed: u64,
    pub errors: Errors,
    /// Reads that a `cache` or `coalesce` rule answered.
    pub cached: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// An estimate of the time that Redis spent on the requests. It is 0 for a recorded log.
    pub time_micros: u64,
}

impl Calls {
    /// The requests that keyweir did not answer by itself.
    pub fn reached_redis(&self) -> u64 {
        self.requests.saturating_sub(self.errors.refused).saturating_sub(self.cached)
    }

    /// False for a recorded log. Errors, hits, misses and bytes out are then unknown, not zero.
    pub fn knows_replies(&self) -> bool {
        self.requests == 0 || self.unattributed < self.requests
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests.saturating_add(other.requests),
            unattributed: self.unattributed.saturating_add(other.unattributed),
            errors: self.errors.plus(other.errors),
            cached: self.cached.saturating_add(other.cached),
            bytes_in: self.bytes_in.saturating_add(other.bytes_in),
            bytes_out: self.bytes_out.saturating_add(other.bytes_out),
            time_micros: self.time_micros.saturating_add(other.time_micros),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandCounts {
    #[serde(with = "by_name")]
    pub command: Command,
    pub calls: Calls,
    /// In microseconds, without requests that block on purpose.
    pub latency: Distribution,
    pub reply_bytes: Distribution,
}

impl Row for CommandCounts {
    fn id(&self) -> impl Eq + Hash + use<> {
        self.command.index()
    }

    fn absorb(&mut self, other: &Self) {
        self.calls = self.calls.plus(other.calls);
        self.latency.merge(&other.latency);
        self.reply_bytes.merge(&other.reply_bytes);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientCounts {
    pub client: Arc<ClientIdentity>,
    pub calls: Calls,
    /// The true number of requests is at most this much higher.
    pub error: u64,
    /// Its busiest commands, each with this client.
    pub callers: Vec<Caller>,
    pub commands: Vec<CommandUse>,
}

impl Row for ClientCounts {
    fn id(&self) -> impl Eq + Hash + use<> {
        self.client.clone()
    }

    fn absorb(&mut self, other: &Self) {
        self.calls = self.calls.plus(other.calls);
        self.error = self.error.saturating_add(other.error);
        merge_callers(&mut self.callers, &other.callers);
        merge_commands(&mut self.commands, &other.commands);
    }
}

/// A family of keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: Arc<str>,
    pub tally: KeyTraffic,
    /// The true number of requests is at most this much higher.
    pub error: u64,
    pub seen: Span,
    pub callers: Vec<Caller>,
    pub commands: Vec<CommandUse>,
    pub clients: ClientSet,
    /// Since when it has missed about this often. It can be before the window.
    pub missing_since: Option<Moment>,
    /// Who had the misses.
    pub missers: Vec<Caller>,
    pub expiry: Option<Box<Expiry>>,
}

impl Group {
    /// The name of the group of keys whose own group did not fit in the table.
    pub const OTHER: &str = "other";

    pub fn breakdown(&self) -> Breakdown {
        Breakdown::new(&self.callers, self.tally.requests, Some(self.clients))
    }
}

impl Row for Group {
    fn id(&self) -> impl Eq + Hash + use<> {
        self.name.clone()
    }

    fn absorb(&mut self, other: &Self) {
        if other.tally.misses > self.tally.misses {
            self.missing_since = other.missing_since;
        }
        self.tally = self.tally.plus(other.tally);
        self.seen = self.seen.with(other.seen);
        merge_callers(&mut self.callers, &other.callers);
        merge_commands(&mut self.commands, &other.commands);
        self.clients = self.clients.union(other.clients);
        self.error = self.error.saturating_add(other.error);
        merge_callers(&mut self.missers, &other.missers);
        if let Some(expiry) = &other.expiry {
            self.expiry.get_or_insert_default().absorb(expiry);
        }
    }
}

/// What writes did to the TTLs of a group's keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Expiry {
    /// Values written together with a TTL.
    pub with_ttl: u64,
    /// TTLs set afterwards, by EXPIRE and its kin.
    pub ttl_only: u64,
    /// Of both kinds, those that gave a point in time (EXPIREAT, EXAT) instead of a duration.
    pub with_absolute_ttl: u64,
    /// In seconds, of both kinds.
    pub longest_ttl: u32,
    pub with_ttl_seen: Span,
    pub with_ttl_callers: Vec<Caller>,
    /// Values written in a way that removes a TTL.
    pub without_ttl: u64,
    /// Those of them that replaced a value which this proxy had seen written with a TTL.
    pub ttl_removed: u64,
    pub without_ttl_seen: Span,
    pub without_ttl_callers: Vec<Caller>,
    /// The seconds in which the most keys expire.
    pub deadlines: Vec<Deadline>,
}

impl Expiry {
    fn absorb(&mut self, other: &Self) {
        self.with_ttl = self.with_ttl.saturating_add(other.with_ttl);
        self.ttl_only = self.ttl_only.saturating_add(other.ttl_only);
        self.without_ttl = self.without_ttl.saturating_add(other.without_ttl);
        self.ttl_removed = self.ttl_removed.saturating_add(other.ttl_removed);
        self.with_absolute_ttl = self.with_absolute_ttl.saturating_add(other.with_absolute_ttl);
        self.longest_ttl = self.longest_ttl.max(other.longest_ttl);
        self.with_ttl_seen = self.with_ttl_seen.with(other.with_ttl_seen);
        self.without_ttl_seen = self.without_ttl_seen.with(other.without_ttl_seen);
        merge_callers(&mut self.with_ttl_callers, &other.with_ttl_callers);
        merge_callers(&mut self.without_ttl_callers, &other.without_ttl_callers);
        merge_short(&mut self.deadlines, &other.deadlines, |deadline| deadline.keys);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadline {
    /// Since the Unix epoch.
    pub second: u32,
    pub keys: u64,
}

impl Row for Deadline {
    fn id(&self) -> impl Eq + Hash + use<> {
        self.second
    }

    fn absorb(&mut self, other: &Self) {
        self.keys = self.keys.saturating_add(other.keys);
    }
}

/// The traffic on the keys of one cluster node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeCounts {
    pub address: Arc<str>,
    pub load: Weight,
}

impl Row for NodeCounts {
    fn id(&self) -> impl Eq + Hash + use<> {
        self.address.clone()
    }

    fn absorb(&mut self, other: &Self) {
        self.load = self.load.plus(other.load);
    }
}

/// The totals of a stretch of time: one point of a chart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub span: Span,
    pub calls: Calls,
    pub keys: KeyTraffic,
    /// In microseconds.
    pub latency: Distribution,
}

impl Row for Step {
    fn id(&self) -> impl Eq + Hash + use<> {
        crate::stats::slice_span(self.span.first).first
    }

    fn absorb(&mut self, other: &Self) {
        self.span = self.span.with(other.span);
        self.calls = self.calls.plus(other.calls);
        self.keys = self.keys.plus(other.keys);
        self.latency.merge(&other.latency);
    }
}
