//! Remembers what requests of each kind usually cost.
//!
//! When a cheap LPOS and a slow one are answered at the same instant, only their past tells them
//! apart. The past also shows when a silence is too long to be the work of the request that
//! happened to be waiting.

use super::claim::Claim;
use crate::clock::Moment;

const SLOTS: usize = 2048;
/// Stands for the cost of a request that was too quick to measure.
const QUICK_MICROS: u64 = 5;
/// After this many runs, one very slow run is more likely a stall from outside.
const TRUSTED_RUNS: u32 = 16;
/// A second very slow run within this time is believed.
const REPEAT_MICROS: u64 = 60_000_000;
/// A kind that was once too quick to measure counts as cheap until it usually takes this long.
const CHEAP_MICROS: u64 = 100;
/// A run that had its round nearly to itself adds this much evidence for its cost, and any other run
/// takes one away. So rare flukes never add up to [`ENOUGH_EVIDENCE`].
const EVIDENCE: u32 = 24;
const ENOUGH_EVIDENCE: u32 = 5 * EVIDENCE / 2;

/// Two hashes that say which requests are alike.
#[derive(Clone, Copy, Debug)]
pub(in crate::stats) struct Signature {
    /// Of the command, the script and the first key.
    pub exact: u64,
    /// Of the script, or else of the command and its key's group. It serves for a new key.
    pub family: u64,
    pub is_script: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Usual {
    hash: u64,
    /// Roughly the lower quartile of the recent runs.
    micros: u64,
    runs: u32,
    /// How many of the latest runs in a row took more than one and a half times `micros`.
    runs_above: u32,
    last_outlier: Moment,
    /// Whether a run was too quick to measure, and the runs since then have been cheap.
    was_quick: bool,
    /// That `micros` is the request's own time. See [`EVIDENCE`].
    evidence: u32,
}

impl Usual {
    /// A run that takes longer than this is an outlier.
    fn outlier_limit(&self) -> u64 {
        self.micros.saturating_mul(4)
    }

    fn is_confirmed(&self) -> bool {
        self.evidence >= ENOUGH_EVIDENCE
    }

    fn record(&mut self, hash: u64, sample: u64) {
        if self.hash != hash {
            *self = Self { hash, micros: sample, ..Self::default() };
        }
        // Noise only ever adds to a sample, so a much lower one is believed sooner than a higher.
        let step = 1 + self.micros / 12;
        let is_above = sample > self.micros * 3 / 2;
        self.runs_above = if is_above { self.runs_above.saturating_add(1) } else { 0 };
        self.micros = match sample {
            // The cost has really risen, so small steps would take too long.
            _ if self.runs_above >= 3 => self.micros.max(1).saturating_mul(sample).isqrt(),
            _ if sample < self.micros / 2 => self.micros / 2,
            _ if sample < self.micros => sample.max(self.micros.saturating_sub(3 * step)),
            _ => sample.min(self.micros + step),
        };
        self.runs = self.runs.saturating_add(1);
        self.was_quick &= self.micros < CHEAP_MICROS;
        // What was confirmed is the cost before the rise.
        if self.runs_above >= 3 {
            self.evidence /= 2;
        }
    }

    fn record_quick(&mut self, hash: u64) {
        self.record(hash, QUICK_MICROS);
        self.was_quick = true;
    }
}

/// Each hash has one slot, and a newcomer takes it over.
#[derive(Debug)]
pub(super) struct UsualCosts {
    slots: Box<[Usual]>,
    /// From this many microseconds on, a run is very slow.
    slow: u64,
}

impl UsualCosts {
    pub fn new(slow: u64) -> Self {
        Self { slots: vec![Usual::default(); SLOTS].into(), slow }
    }

    fn get(&self, hash: u64) -> Option<&Usual> {
        Some(&self.slots[hash as usize % SLOTS]).filter(|usual| usual.hash == hash)
    }

    fn slot(&mut self, hash: u64) -> &mut Usual {
        &mut self.slots[hash as usize % SLOTS]
    }

    /// How much of a silence a request may be charged.
    pub fn claim(&self, signature: Signature, now: Moment) -> Claim {
        let (exact, family) = (self.get(signature.exact), self.get(signature.family));
        // Keys that are used only once share a cost, since each is in just one round.
        let kind =
            if exact.is_none() && family.is_some() { signature.family } else { signature.exact };
        let unknown = Claim { kind: Some(kind), family: Some(signature.family), ..Claim::UNKNOWN };
        let Some(usual) = exact.or(family) else { return unknown };
        let is_cheap =
            usual.micros < CHEAP_MICROS && exact.into_iter().chain(family).any(|it| it.was_quick);
        // Quick DELs of other keys say nothing about this key's size, but a script is the same code.
        let is_trusted = |usual: &Usual| {
            usual.runs >= TRUSTED_RUNS && now.0.saturating_sub(usual.last_outlier.0) > REPEAT_MICROS
        };
        let by_script = signature.is_script && usual.micros < self.slow;
        let is_trusted =
            exact.is_some_and(is_trusted) || by_script && family.is_some_and(is_trusted);
        let very_slow_limit = if is_trusted { usual.outlier_limit() } else { u64::MAX };
        Claim {
            usual: Some(usual.micros),
            limit: usual.micros * 3 / 2,
            very_slow_limit,
            kind: unknown.kind.filter(|_| !is_cheap),
            family: unknown.family,
            is_confirmed: usual.is_confirmed(),
        }
    }

    /// Whether a run of `micros` may really be the work of other requests. A short run that
    /// `is_alone` proves nothing by itself, because a busy host makes any request wait now and then.
    pub fn is_guess(&self, signature: Signature, micros: u64, is_alone: bool) -> bool {
        let exact = self.get(signature.exact).filter(|exact| exact.runs >= TRUSTED_RUNS);
        let usual = exact.or(self.get(signature.family));
        let is_usual = usual.is_some_and(|it| it.is_confirmed() && micros <= it.outlier_limit());
        !(is_usual || is_alone && micros >= self.slow)
    }

    pub fn record(&mut self, signature: Signature, sample: u64, is_alone: bool, at: Moment) {
        let slow = self.slow;
        for hash in [signature.family, signature.exact] {
            let usual = self.slot(hash);
            if usual.hash == hash && sample >= slow && sample > usual.outlier_limit() {
                usual.last_outlier = at;
            }
            usual.record(hash, sample);
            if is_alone && (usual.micros / 2..=usual.micros * 2).contains(&sample) {
                usual.evidence = (usual.evidence + EVIDENCE).min(4 * ENOUGH_EVIDENCE);
            } else {
                usual.evidence = usual.evidence.saturating_sub(1);
            }
        }
    }

    pub fn record_quick(&mut self, signature: Signature) {
        self.slot(signature.family).record_quick(signature.family);
        // A flood of quick requests on new keys must not push out what is known of slow ones.
        let usual = self.slot(signature.exact);
        let is_free = usual.micros <= QUICK_MICROS && usual.runs < TRUSTED_RUNS;
        if usual.hash == signature.exact || is_free {
            usual.record_quick(signature.exact);
        }
    }
}
