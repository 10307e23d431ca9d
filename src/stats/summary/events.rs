//! Rows about things that happened, rather than about steady traffic.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::callers::ClientIdentity;
use super::keys::Key;
use super::parts::{Span, by_name};
use super::rows::Row;
use crate::command::Command;
use crate::stats::Handling;

/// An operation that was slow or large, with its repeats. Each figure is the largest among them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heavy {
    #[serde(with = "by_name")]
    pub command: Command,
    pub db: u32,
    /// The command's largest key, or else its first.
    pub key: Option<Key>,
    /// The script's SHA-1, or the function's name.
    pub script: Option<Arc<str>>,
    /// The pattern of a KEYS, shown as a key would be.
    pub pattern: Option<Arc<str>>,
    pub client: Arc<ClientIdentity>,
    pub handling: Handling,
    pub count: u64,
    pub seen: Span,
    /// From the request to the reply of the slowest.
    pub slowest: Option<Span>,
    pub bytes_in: u64,
    pub bytes_out: Option<u64>,
    /// Returned, written or freed.
    pub elements: Option<u64>,
}

impl Heavy {
    pub fn latency(&self) -> Option<Duration> {
        self.slowest.map(Span::duration)
    }

    /// See [`Heavy::cost`].
    pub(crate) fn weight(&self) -> u64 {
        let bytes = self.bytes_in.saturating_add(self.bytes_out.unwrap_or(0));
        Self::cost(self.command, self.latency(), bytes, self.elements)
    }

    /// Roughly the microseconds that an operation holds Redis up, to compare unlike ones.
    pub(crate) fn cost(
        command: Command,
        latency: Option<Duration>,
        bytes: u64,
        elements: Option<u64>,
    ) -> u64 {
        // KEYS is a hazard however fast it was, so it is the last to be dropped.
        let least = if command.name() == "keys" { 1_000_000 } else { 0 };
        let latency = latency.map_or(0, |latency| latency.as_micros() as u64);
        latency.max(bytes / 1000).max(elements.unwrap_or(0) / 2).saturating_add(least)
    }
}

impl Row for Heavy {
    fn id(&self) -> impl Eq + Hash + use<> {
        let key = self.key.as_ref().map(Key::id);
        let subject = (self.script.clone(), self.pattern.clone());
        (self.command.index(), self.db, key, subject, self.client.clone(), self.handling)
    }

    fn absorb(&mut self, other: &Self) {
        if other.latency() > self.latency() {
            self.slowest = other.slowest;
        }
        self.count = self.count.saturating_add(other.count);
        self.seen = self.seen.with(other.seen);
        self.bytes_in = self.bytes_in.max(other.bytes_in);
        self.bytes_out = self.bytes_out.max(other.bytes_out);
        self.elements = self.elements.max(other.elements);
    }
}

/// A time in which cheap requests were slow, and so waited for something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall {
    pub span: Span,
    pub requests: u64,
    pub longest_wait: Duration,
}

impl Stall {
    /// Adds another view of the same stall, if `other` is one.
    pub(in crate::stats) fn absorb_if_overlapping(&mut self, other: &Self) -> bool {
        let overlaps = self.span.first < other.span.last && other.span.first < self.span.last;
        if overlaps {
            self.span = self.span.with(other.span);
            self.requests = self.requests.saturating_add(other.requests);
            self.longest_wait = self.longest_wait.max(other.longest_wait);
        }
        overlaps
    }
}
