//! Estimates how long Redis worked on each request, from the times of requests and replies alone.
//!
//! A request's latency is the round trip, plus its wait behind other requests, plus its own work.
//! Most requests are far too quick to measure, and get a *nominal* time from their size. The
//! others show as *silences*: Redis runs one command at a time, so while it works on a slow one it
//! answers nobody, and then it answers everybody at once.
//!
//! Each request that waited through a silence goes to the [`Timeline`], which all workers share.
//! It is a *suspect* if its command can be slow, like LPOS. It is a *witness* if not, like GET: it
//! then only shows since when Redis was busy. A few milliseconds later the timeline divides the
//! silence among the suspects, by what each usually costs, which `usual` and `mix` learn. A long
//! silence without a plausible suspect came from outside this proxy.

mod claim;
mod mix;
mod round_trip;
mod timeline;
mod usual;

use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use parking_lot::Mutex;

use claim::Claim;
use round_trip::RoundTrip;
pub(super) use timeline::Timeline;
use timeline::{Role, Wait};
pub(super) use usual::Signature;
use usual::UsualCosts;

use super::profile::{Cost, Profile};
use super::{Call, Handling, Span, Stall};
use crate::clock::Moment;

/// A request or reply with fewer elements than this takes too little time to measure.
const MEASURABLE_ELEMENTS: u64 = 256;
/// What Redis typically needs to put one element into a reply.
const ELEMENT_NANOS: u64 = 80;
/// After a pause of this many microseconds, a request finds the processor's caches cold.
const IDLE_MICROS: u64 = 200;
const COLD_NANOS: u64 = 3_000;
/// A cheap request that waits for less than this is not worth a visit to the shared timeline.
const WITNESS_MICROS: u64 = 1_000;
/// A suspect that waits this long has held up the others. A failover to another zone adds less.
const BUSY_MICROS: u64 = 5_000;
/// A request or reply of this size can be slow because of the network or the client.
const LARGE_BYTES: u64 = 64 << 10;
/// For each worker. Suspects beyond it get only their nominal time.
const MAX_SUSPECTS: usize = 512;
const SETTLE_INTERVAL: Duration = Duration::from_millis(2);
const SHARE_INTERVAL: Duration = Duration::from_millis(100);
const NEVER: Moment = Moment(u64::MAX);

/// Whether the call's command, or its size, could make it slow.
#[inline]
pub(super) fn can_be_slow(call: &Call, profile: &Profile) -> bool {
    profile.cost >= Cost::Varies || elements(call) >= MEASURABLE_ELEMENTS
}

/// Those in the request, or else in the reply.
#[inline]
pub(super) fn elements(call: &Call) -> u64 {
    let returned = call.reply.as_ref().and_then(|reply| reply.shape.items()).unwrap_or(0);
    returned.min(u32::MAX.into()).max(call.intent.elements.into())
}

/// A request that may have caused a silence. `P` is what the caller needs to count its time later.
#[derive(Debug)]
pub(super) struct Suspect<P> {
    pub payload: P,
    pub cost: ExpectedCost,
}

/// How the cost of a request can be foreseen.
#[derive(Clone, Copy, Debug)]
pub(super) enum ExpectedCost {
    /// From its size, as for HGETALL. This is its typical time in microseconds.
    BySize(u64),
    /// Only from earlier requests like it, as for LPOS or a script.
    Learned(Signature),
}

/// When a request waited for Redis. The fields are those of the timeline's `Wait`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Waited {
    span: Span,
    arrived: Moment,
}

impl Waited {
    #[inline]
    fn micros(self) -> u64 {
        self.span.last.0 - self.span.first.0
    }
}

/// The time that a request is charged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub span: Span,
    /// Whether the time may belong to other requests, because such requests have hardly run without them.
    pub is_guess: bool,
}

/// What [`Timing::settle`] found out.
#[derive(Debug)]
pub(super) enum Outcome<P> {
    /// Redis worked on this request.
    Worked(P, Work),
    Unexplained(Stall),
}

/// One worker's view of one Redis server.
#[derive(Debug, Default)]
struct Node {
    round_trip: RoundTrip,
    /// When to next compare the round trip with the other workers'.
    share_at: Moment,
    last_reply: Moment,
    /// The latest reply to a suspect that waited for [`BUSY_MICROS`] or more.
    last_slow_reply: Moment,
    /// The latest time without replies. Replies soon after it count as sent together.
    silence: Span,
}

/// One worker's estimator.
#[derive(Debug)]
pub(super) struct Timing<P> {
    timeline: Arc<Mutex<Timeline>>,
    worker: usize,
    /// By the node's number.
    nodes: Vec<Node>,
    /// When the latest read from Redis was made.
    last_read: Moment,
    usual: UsualCosts,
    /// Those in the timeline, by their tickets.
    suspects: HashMap<u64, Suspect<P>>,
    next_ticket: u64,
    due: Moment,
}

impl<P> Timing<P> {
    pub fn new(timeline: Arc<Mutex<Timeline>>) -> Self {
        let (worker, slow) = timeline.lock().add_worker();
        Self {
            timeline,
            worker,
            nodes: Vec::new(),
            last_read: Moment(0),
            usual: UsualCosts::new(slow),
            suspects: HashMap::default(),
            next_ticket: 0,
            due: NEVER,
        }
    }

    /// The time that Redis typically needs for a request that is too quick to measure.
    #[inline]
    pub fn nominal_nanos(&self, call: &Call, profile: &Profile) -> u64 {
        match &call.reply {
            Some(reply) if reply.scan_micros > 0 => u64::from(reply.scan_micros) * 1000,
            Some(reply) if call.handling.reaches_redis() => {
                self.scalar_nanos(call.at, profile, call.bytes_in + reply.shape.bytes)
                    + elements(call) * ELEMENT_NANOS
            }
            _ => 0,
        }
    }

    /// The same for a request without elements, of `bytes` in and out together.
    #[inline]
    pub fn scalar_nanos(&self, at: Moment, profile: &Profile, bytes: u64) -> u64 {
        let cold = if at.0 > self.last_read.0 + IDLE_MICROS { COLD_NANOS } else { 0 };
        u64::from(profile.base_nanos) + cold + bytes / 4
    }

    /// Whether the call is the first of a read from Redis, which [`Timing::start_read`] must see.
    /// The other replies of that read tell nothing more about when Redis was busy.
    #[inline]
    pub fn is_new_read(&self, call: &Call) -> bool {
        call.at != self.last_read
    }

    #[inline]
    pub fn start_read(&mut self, call: &Call, is_cheap: bool) {
        let Some(sent) = sent_if_prompt(call) else { return };
        self.last_read = call.at;
        let index = usize::from(call.node);
        if index >= self.nodes.len() {
            self.nodes.resize_with(index + 1, Node::default);
        }
        let node = &mut self.nodes[index];
        let is_large =
            call.bytes_in + call.reply.map_or(0, |reply| reply.shape.bytes) >= LARGE_BYTES;
        // While slow commands fill all of Redis's time, every request waits behind one. If that
        // wait were taken for the round trip, the slow commands would seem to cost nothing.
        // A request that is sent just after one slow reply is likely to wait behind the next, and the
        // very first request may have done so too.
        let latency = call.at.0 - sent.0;
        let is_clear = sent.0 > node.last_slow_reply.0 + latency / 4
            && (latency < BUSY_MICROS || node.last_reply != Moment(0));
        let is_first = node.round_trip.record(call.at, latency, is_cheap && !is_large && is_clear);
        if is_first || call.at >= node.share_at {
            node.share_at = call.at + SHARE_INTERVAL;
            node.round_trip.share(self.timeline.lock().round_trip(call.node));
        }
        let length = node.silence.last.0.saturating_sub(node.silence.first.0);
        if call.at.0 > node.silence.last.0 + timeline::together(length) {
            node.silence = Span { first: node.last_reply, last: call.at };
        }
        node.last_reply = call.at;

        let waited = node.wait(sent, call.at);
        if is_cheap && waited.micros() >= WITNESS_MICROS {
            // A request from before the silence can have waited for its client to read.
            let role = Role::Witness { is_reliable: sent >= node.silence.first, is_large };
            self.publish(call.node, waited, role);
        }
    }

    /// When the call waited for Redis, if that was long enough to measure.
    pub fn measurable_wait(&self, call: &Call) -> Option<Waited> {
        let node = self.nodes.get(usize::from(call.node))?;
        let waited = node.wait(sent_if_prompt(call)?, call.at);
        (waited.micros() > node.round_trip.jitter()).then_some(waited)
    }

    /// Learns from a call that could have been slow, and had no measurable wait.
    pub fn record_quick(&mut self, call: &Call, cost: ExpectedCost) {
        if let (ExpectedCost::Learned(signature), Some(_)) = (cost, sent_if_prompt(call)) {
            self.usual.record_quick(signature);
        }
    }

    /// Whether [`Timing::add_suspect`] would take one more.
    pub fn has_space(&self) -> bool {
        self.suspects.len() < MAX_SUSPECTS
    }

    /// `waited` is from [`Timing::measurable_wait`].
    pub fn add_suspect(&mut self, node: u16, waited: Waited, suspect: Suspect<P>) {
        let span = waited.span;
        if !self.has_space() {
            return;
        }
        if let Some(node) = self.nodes.get_mut(usize::from(node))
            && waited.micros() >= BUSY_MICROS
        {
            node.last_slow_reply = span.last;
        }
        let claim = match suspect.cost {
            ExpectedCost::BySize(micros) => Claim::by_size(micros),
            ExpectedCost::Learned(signature) => self.usual.claim(signature, span.last),
        };
        self.next_ticket += 1;
        self.suspects.insert(self.next_ticket, suspect);
        self.publish(node, waited, Role::Suspect { ticket: self.next_ticket, claim });
    }

    fn publish(&mut self, node: u16, Waited { span, arrived }: Waited, role: Role) {
        self.timeline.lock().push(Wait { worker: self.worker, node, span, arrived, role });
        self.due = self.due.min(span.last + SETTLE_INTERVAL);
    }

    /// Whether [`Timing::settle`] may have something to report.
    #[inline]
    pub fn is_due(&self, now: Moment) -> bool {
        now >= self.due
    }

    /// Reports on the silences whose replies have all been seen. With `finish`, it reports on every
    /// suspect of this worker, even if another reply to the same silence may be about to come.
    pub fn settle(&mut self, now: Moment, finish: bool) -> Vec<Outcome<P>> {
        let mut timeline = self.timeline.lock();
        let finish = finish && !self.suspects.is_empty();
        let (report, has_more) = timeline.settle(self.worker, now, finish);
        drop(timeline);
        self.due = if has_more { now + SETTLE_INTERVAL } else { NEVER };
        let mut outcomes: Vec<_> = report.stalls.into_iter().map(Outcome::Unexplained).collect();
        for share in report.shares {
            let Some(suspect) = self.suspects.remove(&share.ticket) else { continue };
            let mut is_guess = false;
            if let ExpectedCost::Learned(signature) = suspect.cost {
                if let Some(sample) = share.sample {
                    self.usual.record(signature, sample, share.is_alone, share.span.last);
                }
                let micros = share.span.last.0 - share.span.first.0;
                is_guess = self.usual.is_guess(signature, micros, share.is_alone);
            }
            let work = Work { span: share.span, is_guess };
            outcomes.push(Outcome::Worked(suspect.payload, work));
        }
        outcomes
    }
}

impl Node {
    /// The part of a request's latency in which Redis can have worked on it. Times are those at
    /// which a reply would have reached keyweir, so the whole round trip comes off the start.
    #[inline]
    fn wait(&self, sent: Moment, at: Moment) -> Waited {
        let arrived = Moment(sent.0 + self.round_trip.micros());
        let span = Span { first: arrived.max(self.silence.first).min(at), last: at };
        Waited { span, arrived }
    }
}

/// When keyweir sent the request, if it went to Redis in one piece and its latency is known.
#[inline]
pub(super) fn sent(call: &Call) -> Option<Moment> {
    let reply = call.reply.as_ref()?;
    let is_plain = matches!(call.handling, Handling::Forwarded | Handling::Unlinked);
    let latency = reply.latency.filter(|_| is_plain)?;
    let micros = |time: Duration| time.as_secs() * 1_000_000 + u64::from(time.subsec_micros());
    Some(Moment(call.at.0.saturating_sub(micros(latency).saturating_sub(micros(reply.held)))))
}

/// The same, if keyweir also read the reply as soon as Redis had sent it.
#[inline]
fn sent_if_prompt(call: &Call) -> Option<Moment> {
    sent(call).filter(|_| call.reply.is_some_and(|reply| !reply.waited_for_client))
}

#[cfg(test)]
mod tests;
