//! Operations that were slow or large, and the cheap requests that waited meanwhile.

use std::time::Duration;

use super::callers::CallerId;
use super::labels::{KeptKey, Labels};
use super::lengths::elements_in;
use super::{KeyAccess, extend_span};
use crate::clock::Moment;
use crate::key::{escape, shorten};
use crate::stats::profile::{Cost, Profile};
use crate::stats::timing;
use crate::stats::{Call, Handling, Heavy, Reply, Span, Stall, Thresholds};

/// How many operations, and how many stalls, a slice keeps.
const CAPACITY: usize = 32;

#[derive(Debug)]
struct Row {
    id: (CallerId, u32, Option<u64>, Handling),
    key: Option<KeptKey>,
    /// The script's name, or the pattern of a KEYS.
    subject: Vec<u8>,
    cost: u64,
    count: u64,
    seen: Span,
    slowest: Option<Span>,
    bytes_in: u64,
    bytes_out: Option<u64>,
    elements: Option<u64>,
}

#[derive(Debug)]
pub(super) struct HeavyOperations {
    slow: Duration,
    heavy_bytes: u64,
    big_elements: u64,
    /// The key to blame for the call that is being recorded, if `noted` has its elements and bytes.
    key: KeptKey,
    noted: Option<(Option<u64>, u64)>,
    rows: Vec<Row>,
    stalls: Vec<Stall>,
}

impl HeavyOperations {
    pub fn new(thresholds: &Thresholds) -> Self {
        Self {
            slow: thresholds.slow.0,
            heavy_bytes: thresholds.heavy_bytes.0,
            big_elements: thresholds.big_elements,
            key: KeptKey::default(),
            noted: None,
            rows: Vec::new(),
            stalls: Vec::new(),
        }
    }

    /// A quick test that nearly every call fails: neither heavy by its reply, nor slow.
    #[inline]
    pub fn may_qualify(&self, call: &Call, profile: &Profile) -> bool {
        let is_long = |reply: &Reply| reply.shape.bytes >= self.big_elements;
        bytes(call) >= self.heavy_bytes
            || call.reply.as_ref().is_some_and(is_long)
            || self.is_slow(call)
            || profile.cost == Cost::Keyspace
    }

    /// Whether a call of constant cost, with `bytes` in and out together, cannot be heavy.
    #[inline(always)]
    pub fn is_light(&self, bytes: u64) -> bool {
        bytes < self.heavy_bytes
    }

    /// Notes `count` such calls if they were slow, which means that they waited for others.
    #[inline(always)]
    pub fn record_light(&mut self, call: &Call, count: u64) {
        if count > 0 && self.is_slow(call) {
            self.record_wait(call, count);
        }
    }

    /// Whether [`HeavyOperations::note_key`] found the call heavy.
    #[inline]
    pub fn has_key(&self) -> bool {
        self.noted.is_some()
    }

    #[inline]
    fn is_slow(&self, call: &Call) -> bool {
        let whole = call.reply.as_ref().and_then(|reply| reply.latency);
        whole.is_some_and(|whole| whole >= self.slow && latency(call) >= Some(self.slow))
    }

    fn is_heavy(&self, call: &Call, profile: &Profile, elements: Option<u64>) -> bool {
        bytes(call) >= self.heavy_bytes
            || elements.is_some_and(|elements| elements >= self.big_elements)
            || profile.cost == Cost::Keyspace
            || timing::can_be_slow(call, profile) && self.is_slow(call)
    }

    /// `elements` are those that the call read, wrote or freed of this key.
    #[inline(never)]
    pub fn note_key(
        &mut self,
        call: &Call,
        profile: &Profile,
        access: &KeyAccess,
        elements: Option<u64>,
    ) {
        let size = Some((elements, access.used.bytes_in + access.used.bytes_out));
        if self.is_heavy(call, profile, elements.or_else(|| returned(call))) && size > self.noted {
            self.noted = size;
            self.key.set(&access.key);
        }
    }

    #[inline(never)]
    pub fn record(&mut self, call: &Call, profile: &Profile, caller: CallerId) {
        if self.noted.is_some() || self.is_heavy(call, profile, returned(call)) {
            self.record_heavy(call, caller);
        } else if self.is_slow(call) {
            self.record_wait(call, 1);
        }
    }

    fn record_heavy(&mut self, call: &Call, caller: CallerId) {
        let noted = self.noted.take();
        // A refusal costs Redis nothing, and a quick error is not heavy because its text is long.
        if !call.handling.reaches_redis()
            || call.aborted
            || call.reply.is_some_and(|r| r.shape.is_error()) && !self.is_slow(call)
        {
            return;
        }
        let elements = noted.and_then(|(elements, _)| elements).or_else(|| returned(call));
        let cost = Heavy::cost(call.command, latency(call), bytes(call), elements);
        let id = (caller, call.db, noted.map(|_| self.key.hash), call.handling);
        let subject = shorten(call.subject);
        let is_same = |row: &Row| row.id == id && row.subject == *subject;
        let place = self.rows.iter().position(is_same).or_else(|| {
            if self.rows.len() == CAPACITY {
                let lightest = (0..CAPACITY).min_by_key(|&place| self.rows[place].cost);
                self.rows.swap_remove(lightest.filter(|&place| self.rows[place].cost < cost)?);
            }
            self.rows.push(Row {
                id,
                key: noted.map(|_| self.key.clone()),
                subject: subject.to_vec(),
                cost,
                count: 0,
                seen: Span::default(),
                slowest: None,
                bytes_in: 0,
                bytes_out: None,
                elements,
            });
            Some(self.rows.len() - 1)
        });
        let Some(row) = place.and_then(|place| self.rows.get_mut(place)) else { return };
        if latency(call) > row.slowest.map(Span::duration) {
            row.slowest = lifetime(call);
        }
        row.cost = row.cost.max(cost);
        row.count += 1;
        extend_span(&mut row.seen, call.at);
        row.bytes_in = row.bytes_in.max(call.bytes_in);
        row.bytes_out = row.bytes_out.max(call.reply.map(|reply| reply.shape.bytes));
        row.elements = row.elements.max(elements);
    }

    #[inline(never)]
    fn record_wait(&mut self, call: &Call, requests: u64) {
        let Some(span) = lifetime(call) else { return };
        match self.stalls.last_mut() {
            Some(stall) if span.first < stall.span.last => {
                stall.span = stall.span.with(span);
                stall.requests += requests;
                stall.longest_wait = stall.longest_wait.max(span.duration());
            }
            _ => {
                if self.stalls.len() == CAPACITY {
                    self.stalls.sort_by_key(|stall| std::cmp::Reverse(stall.longest_wait));
                    self.stalls.truncate(CAPACITY / 2);
                }
                self.stalls.push(Stall { span, requests, longest_wait: span.duration() });
            }
        }
    }

    pub fn rows(&self, labels: &Labels) -> Vec<Heavy> {
        let heavy = |row: &Row| {
            let Row { id: (caller, db, _, handling), count, seen, slowest, elements, .. } = *row;
            let subject = (!row.subject.is_empty()).then(|| escape(&row.subject).into());
            let runs_script = caller.command().runs_script();
            Heavy {
                command: caller.command(),
                db,
                script: subject.clone().filter(|_| runs_script),
                pattern: subject.filter(|_| !runs_script),
                key: row.key.as_ref().map(|key| labels.key(key.view())),
                client: labels.client(caller),
                handling,
                count,
                seen,
                slowest,
                bytes_in: row.bytes_in,
                bytes_out: row.bytes_out,
                elements,
            }
        };
        self.rows.iter().map(heavy).collect()
    }

    pub fn stalls(&self) -> &[Stall] {
        &self.stalls
    }

    pub fn next_slice(&mut self) {
        self.rows.clear();
        self.stalls.clear();
    }
}

#[inline]
fn bytes(call: &Call) -> u64 {
    call.bytes_in + call.reply.as_ref().map_or(0, |reply| reply.shape.bytes)
}

/// Without the time that the request was held in keyweir, which Redis is not to blame for. A scan
/// is keyweir's own work, so all of its time counts.
fn latency(call: &Call) -> Option<Duration> {
    let reply = call.reply.as_ref()?;
    let held = if call.handling == Handling::Scanned { Duration::ZERO } else { reply.held };
    Some(reply.latency?.saturating_sub(held))
}

fn returned(call: &Call) -> Option<u64> {
    let reply = &call.reply.as_ref()?.shape;
    reply.items().and_then(|_| elements_in(call, reply))
}

/// From the request to its reply.
fn lifetime(call: &Call) -> Option<Span> {
    let first = Moment(call.at.0.saturating_sub(latency(call)?.as_micros() as u64));
    Some(Span { first, last: call.at })
}
