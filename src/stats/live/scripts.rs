//! Each script's and function's calls.

use ahash::HashMap;

use super::callers::{CallerCounts, CallerId};
use super::clients::CallCounts;
use super::extend_span;
use super::labels::{KeptKey, Labels};
use crate::key::escape;
use crate::stats::{Call, ScriptCounts, Span};

/// For a slice. An app that builds a new script for each request would have no end of them.
const CAPACITY: usize = 256;
/// Takes the place of the name's hash for scripts beyond the capacity.
const OTHER: u64 = 0;

#[derive(Debug, Default)]
struct Row {
    name: Vec<u8>,
    counts: CallCounts,
    longest_micros: u64,
    keys: Vec<KeptKey>,
    callers: CallerCounts,
    seen: Span,
}

/// By the hash of the script's name.
#[derive(Debug, Default)]
pub(super) struct Scripts(HashMap<u64, Row>);

impl Scripts {
    pub fn record<'a>(
        &mut self,
        (hash, call): (u64, &Call),
        caller: CallerId,
        nanos: u64,
        keys: impl Iterator<Item = &'a KeptKey>,
    ) {
        let fits = self.0.len() < CAPACITY || self.0.contains_key(&hash);
        let (hash, name) =
            if fits { (hash, call.subject) } else { (OTHER, ScriptCounts::OTHER.as_bytes()) };
        let row = self.0.entry(hash).or_insert_with(|| Row { name: name.into(), ..Row::default() });
        row.counts.record(call, nanos);
        row.callers.add(caller, 1);
        extend_span(&mut row.seen, call.at);
        for key in keys {
            if row.keys.len() < ScriptCounts::KEYS && row.keys.iter().all(|k| k.hash != key.hash) {
                row.keys.push(key.clone());
            }
        }
    }

    /// Adds the measured time of a run that took `micros` in all.
    pub fn add_time(&mut self, hash: u64, nanos: u64, micros: u64) {
        let hash = if self.0.contains_key(&hash) { hash } else { OTHER };
        if let Some(row) = self.0.get_mut(&hash) {
            row.counts.nanos += nanos;
            row.longest_micros = row.longest_micros.max(micros);
        }
    }

    pub fn rows(&self, labels: &Labels) -> Vec<ScriptCounts> {
        let script = |row: &Row| ScriptCounts {
            name: escape(&row.name).into(),
            calls: row.counts.to_calls(),
            longest_micros: row.longest_micros,
            keys: row.keys.iter().map(|key| labels.key(key.view())).collect(),
            callers: labels.callers(&row.callers.busiest),
            clients: labels.client_set(row.callers.clients),
            seen: row.seen,
        };
        self.0.values().map(script).collect()
    }
}
