//! Rows about where Redis's time went: scripts, and commands that were measurably slow.
//!
//! All times are estimates of how long Redis worked, without the round trip or any wait behind
//! other requests. `stats::timing` makes them.

use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::callers::{Breakdown, Caller, ClientIdentity, ClientSet, merge_callers};
use super::keys::Key;
use super::parts::{Span, by_name};
use super::rows::Row;
use super::traffic::Calls;
use crate::command::Command;

/// The runs of one command by one client on one key, as far as they were slow enough to measure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowCommand {
    #[serde(with = "by_name")]
    pub command: Command,
    pub db: u32,
    /// The command's first key.
    pub key: Option<Key>,
    /// The script's SHA-1, or the function's name.
    pub script: Option<Arc<str>>,
    pub client: Arc<ClientIdentity>,
    pub count: u64,
    /// How many of the runs took a millisecond or more.
    pub costly: u64,
    /// Of all runs together.
    pub time_micros: u64,
    /// The part of that time which may belong to other commands that Redis answered with this one.
    #[serde(default)]
    pub guessed_micros: u64,
    pub longest_micros: u64,
    /// When Redis worked on the longest run.
    pub slowest: Span,
    pub seen: Span,
}

impl SlowCommand {
    /// Whether most of its time may belong to other commands.
    pub fn is_guess(&self) -> bool {
        self.guessed_micros > self.time_micros / 2
    }
}

impl Row for SlowCommand {
    fn id(&self) -> impl Eq + Hash + use<> {
        let key = self.key.as_ref().map(Key::id);
        (self.command.index(), self.db, key, self.script.clone(), self.client.clone())
    }

    fn absorb(&mut self, other: &Self) {
        if other.longest_micros > self.longest_micros {
            (self.longest_micros, self.slowest) = (other.longest_micros, other.slowest);
        }
        self.count = self.count.saturating_add(other.count);
        self.costly = self.costly.saturating_add(other.costly);
        self.time_micros = self.time_micros.saturating_add(other.time_micros);
        self.guessed_micros = self.guessed_micros.saturating_add(other.guessed_micros);
        self.seen = self.seen.with(other.seen);
    }
}

/// The calls of one script or function.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScriptCounts {
    /// The script's SHA-1, the function's name, or [`ScriptCounts::OTHER`].
    pub name: Arc<str>,
    pub calls: Calls,
    /// The longest run, or 0 if none was slow enough to measure.
    pub longest_micros: u64,
    /// Examples of the keys that its calls declared.
    pub keys: Vec<Key>,
    pub callers: Vec<Caller>,
    pub clients: ClientSet,
    pub seen: Span,
}

impl ScriptCounts {
    /// The name of the row for all scripts that did not fit in the table. No function can have it.
    pub const OTHER: &str = "(other)";
    pub(in crate::stats) const KEYS: usize = 4;

    pub fn breakdown(&self) -> Breakdown {
        Breakdown::new(&self.callers, self.calls.requests, Some(self.clients))
    }
}

impl Row for ScriptCounts {
    fn id(&self) -> impl Eq + Hash + use<> {
        self.name.clone()
    }

    fn absorb(&mut self, other: &Self) {
        self.calls = self.calls.plus(other.calls);
        self.longest_micros = self.longest_micros.max(other.longest_micros);
        for key in &other.keys {
            if self.keys.len() < Self::KEYS && self.keys.iter().all(|ours| ours.id() != key.id()) {
                self.keys.push(key.clone());
            }
        }
        merge_callers(&mut self.callers, &other.callers);
        self.clients = self.clients.union(other.clients);
        self.seen = self.seen.with(other.seen);
    }
}
