//! The commands on which Redis measurably spent time.
//!
//! A call's time is known only a few milliseconds after its reply. Until then a [`TimedCall`] keeps
//! what the tables need to know about it.

use super::callers::CallerId;
use super::labels::{KeptKey, Labels};
use super::{Effect, KeyAccess};
use crate::key::escape;
use crate::stats::timing::Work;
use crate::stats::{SlowCommand, Span};

/// For a slice.
const CAPACITY: usize = 64;
/// A run that is quicker than this gets no row.
pub(super) const LEAST_MICROS: u64 = 100;
const COSTLY_MICROS: u64 = 1_000;
/// Of a call with more keys, only the first are charged their share of its time.
const KEYS: usize = 4;

#[derive(Debug, Default)]
pub(super) struct TimedKey {
    pub key: KeptKey,
    pub effect: Effect,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub nominal_nanos: u64,
}

/// It is reused from call to call, so that its names need no new memory.
#[derive(Debug, Default)]
pub(super) struct TimedCall {
    pub caller: CallerId,
    pub db: u32,
    /// What it has been charged already.
    pub nominal_nanos: u64,
    /// The script's name and the hash of that. Empty and 0 for other commands.
    pub script: Vec<u8>,
    pub script_hash: u64,
    pub key_count: usize,
    keys: [TimedKey; KEYS],
}

impl TimedCall {
    pub fn add_key(&mut self, access: &KeyAccess) {
        if let Some(timed) = self.keys.get_mut(self.key_count) {
            timed.key.set(&access.key);
            (timed.effect, timed.nominal_nanos) = (access.effect, access.nanos);
            (timed.bytes_in, timed.bytes_out) = (access.used.bytes_in, access.used.bytes_out);
        }
        self.key_count += 1;
    }

    pub fn keys(&self) -> &[TimedKey] {
        &self.keys[..self.key_count.min(KEYS)]
    }

    pub fn first_key(&self) -> Option<&KeptKey> {
        self.keys().first().map(|timed| &timed.key)
    }
}

#[derive(Debug)]
struct Row {
    /// The caller, the database, and the hashes of the key and the script.
    id: (CallerId, u32, Option<u64>, u64),
    key: Option<KeptKey>,
    script: Vec<u8>,
    count: u64,
    costly: u64,
    micros: u64,
    guessed_micros: u64,
    slowest: Span,
    seen: Span,
}

#[derive(Debug, Default)]
pub(super) struct SlowCommands(Vec<Row>);

impl SlowCommands {
    pub fn record(&mut self, call: &TimedCall, Work { span, is_guess }: Work) {
        let micros = micros_of(span);
        let id = (call.caller, call.db, call.first_key().map(|key| key.hash), call.script_hash);
        if self.0.iter().all(|row| row.id != id) {
            if self.0.len() == CAPACITY {
                let least = (0..CAPACITY).min_by_key(|&place| self.0[place].micros);
                let Some(place) = least.filter(|&at| self.0[at].micros < micros) else { return };
                self.0.swap_remove(place);
            }
            let (key, script) = (call.first_key().cloned(), call.script.clone());
            let (slowest, seen) = (span, span);
            self.0.push(Row {
                id,
                key,
                script,
                count: 0,
                costly: 0,
                micros: 0,
                guessed_micros: 0,
                slowest,
                seen,
            });
        }
        let Some(row) = self.0.iter_mut().find(|row| row.id == id) else { return };
        row.count += 1;
        row.costly += u64::from(micros >= COSTLY_MICROS);
        row.micros += micros;
        row.guessed_micros += if is_guess { micros } else { 0 };
        row.seen = row.seen.with(span);
        if micros > micros_of(row.slowest) {
            row.slowest = span;
        }
    }

    pub fn rows(&self, labels: &Labels) -> Vec<SlowCommand> {
        let slow = |row: &Row| SlowCommand {
            command: row.id.0.command(),
            db: row.id.1,
            key: row.key.as_ref().map(|key| labels.key(key.view())),
            script: (!row.script.is_empty()).then(|| escape(&row.script).into()),
            client: labels.client(row.id.0),
            count: row.count,
            costly: row.costly,
            time_micros: row.micros,
            guessed_micros: row.guessed_micros,
            longest_micros: micros_of(row.slowest),
            slowest: row.slowest,
            seen: row.seen,
        };
        self.0.iter().map(slow).collect()
    }
}

pub(super) fn micros_of(span: Span) -> u64 {
    span.last.0 - span.first.0
}
