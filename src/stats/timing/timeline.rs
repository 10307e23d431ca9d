//! Divides each of Redis's silences among the requests that waited through it, on all workers.
//!
//! In each round of its event loop, Redis takes the requests that have arrived, runs them, and then
//! writes all their replies. The timeline replays that. A round ends with the earliest reply, and
//! starts when the first of the requests answered with it arrived, or when the round before ended.
//! A request that arrived well after that start found Redis already busy, so it is not the cause.
//!
//! Workers lock the timeline only for a request that waited measurably. Times are in microseconds.

use std::time::Duration;

use ahash::HashMap;

use super::claim::{self, Claim, Part};
use super::mix::Mix;
use crate::clock::Moment;
use crate::stats::{Span, Stall};

/// Witnesses beyond this many are dropped. Each worker limits its own suspects.
const MAX_WAITS: usize = 4096;
/// For each worker, between two of its visits.
const MAX_STALLS: usize = 64;
/// Redis can take this long to wake up and read a request.
const WAKE_UP: u64 = 150;
/// Another worker can be this late in reading a reply.
const WORKER_LAG: u64 = 1_000;
/// On a busy host, this much can lie between the replies of one round.
const MAX_STRAGGLE: u64 = 20_000;

/// A longer pause is an incident of its own, and not the noise of a busy machine.
const MAX_PAUSE: u64 = 250_000;
const PAUSE_MEMORY: u64 = 60_000_000;

/// How far apart the replies of one round can reach keyweir. A longer round has more of them.
pub(super) fn together(round: u64) -> u64 {
    (round / 4).min(50_000)
}

/// A request that waited for Redis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wait {
    pub worker: usize,
    pub node: u16,
    pub span: Span,
    /// When it reached Redis. That is before `span` if other replies have come since.
    pub arrived: Moment,
    pub role: Role,
}

impl Wait {
    fn since_arrival(&self) -> u64 {
        self.span.last.0.saturating_sub(self.arrived.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    /// A cheap request. Its wait is evidence of a stall if it `is_reliable`. One that `is_large`
    /// may itself be what kept Redis, or the network, busy.
    Witness {
        is_reliable: bool,
        is_large: bool,
    },
    Suspect {
        ticket: u64,
        claim: Claim,
    },
}

/// A suspect's part of a silence.
#[derive(Clone, Copy, Debug)]
pub(super) struct Share {
    pub ticket: u64,
    pub span: Span,
    /// Its part before any limit, if that is worth learning from.
    pub sample: Option<u64>,
    /// Whether neither other suspects nor late replies of the round before can account for the time.
    pub is_alone: bool,
}

/// What one worker has yet to collect.
#[derive(Debug, Default)]
pub(super) struct Report {
    pub shares: Vec<Share>,
    pub stalls: Vec<Stall>,
}

#[derive(Debug, Default)]
struct Node {
    /// The end of the latest round that has been divided.
    divided_until: u64,
    /// The last reply of that round. Redis was not stalled while it wrote them.
    answered_until: u64,
    round_trip: Option<u64>,
    /// The longest recent round that began with cheap requests alone, and when it ended. On a
    /// starved machine such pauses are common, and say nothing of the request that they hit.
    pause: (u64, u64),
    mix: Mix,
    latest: Round,
    /// A round that ends by then may be only the late replies of a longer one before it.
    straggling_until: u64,
}

#[derive(Debug)]
pub(in crate::stats) struct Timeline {
    /// From this length on, a silence is very slow.
    slow: u64,
    waits: Vec<Wait>,
    nodes: HashMap<u16, Node>,
    /// By worker.
    reports: Vec<Report>,
}

/// One round of Redis's event loop.
#[derive(Clone, Copy, Debug, Default)]
struct Round {
    start: u64,
    end: u64,
}

impl Round {
    /// The round that ends with the first of `waits`, which are sorted by their ends.
    fn first_of(waits: &[Wait], not_before: u64) -> Option<Self> {
        let end = waits.first()?.span.last.0;
        let near = waits.iter().take_while(|wait| wait.span.last.0 <= end + together(u64::MAX));
        let rounds = near.filter_map(|wait| {
            let round = Self { start: wait.span.first.0.max(not_before).min(end), end };
            (wait.span.last.0 <= round.last_reply()).then_some(round)
        });
        rounds.min_by_key(|round| round.start)
    }

    fn length(self) -> u64 {
        self.end - self.start
    }

    fn last_reply(self) -> u64 {
        self.end + together(self.length())
    }

    /// The last reply to a suspect that was queued for this round.
    fn last_straggler(self) -> u64 {
        self.last_reply().max(self.end + MAX_STRAGGLE.min(2 * self.length())) + WAKE_UP
    }

    fn is_complete(self, now: Moment) -> bool {
        self.last_straggler() + WORKER_LAG <= now.0
    }

    /// Whether a suspect was waiting before the round began. Redis then ran it in this round, even
    /// if its reply came late. Taken for a round of its own, it would seem far too cheap.
    fn queued_for(self, wait: &Wait) -> bool {
        matches!(wait.role, Role::Suspect { .. }) && wait.arrived.0 + WAKE_UP < self.start
    }

    /// Whether the request was there when the round began.
    fn began_with(self, wait: &Wait) -> bool {
        wait.arrived.0 <= self.start + WAKE_UP + (self.length() / 8).min(5_000)
    }

    /// A request that arrived during the round, and was answered clearly after it, belongs to the next.
    fn contains(self, wait: &Wait) -> bool {
        if self.queued_for(wait) {
            return wait.span.last.0 <= self.last_straggler();
        }
        let is_late = matches!(wait.role, Role::Suspect { .. }) && !self.began_with(wait);
        wait.span.last.0 <= if is_late { self.end + WAKE_UP } else { self.last_reply() }
    }
}

impl Timeline {
    pub fn new(slow: Duration) -> Self {
        let slow = u64::try_from(slow.as_micros()).unwrap_or(u64::MAX);
        Self { slow, waits: Vec::new(), nodes: HashMap::default(), reports: Vec::new() }
    }

    /// Returns the worker's number, and the length from which a silence is very slow.
    pub(super) fn add_worker(&mut self) -> (usize, u64) {
        self.reports.push(Report::default());
        (self.reports.len() - 1, self.slow)
    }

    /// Where the workers keep the latest estimate of a node's round trip.
    pub(super) fn round_trip(&mut self, node: u16) -> &mut Option<u64> {
        &mut self.nodes.entry(node).or_default().round_trip
    }

    pub(super) fn push(&mut self, wait: Wait) {
        if self.waits.len() < MAX_WAITS || matches!(wait.role, Role::Suspect { .. }) {
            self.waits.push(wait);
        }
    }

    /// Divides the rounds whose replies have all been seen by `now`, or with `finish` all rounds.
    /// Returns the worker's report, and whether it has waits left in the timeline.
    pub(super) fn settle(&mut self, worker: usize, now: Moment, finish: bool) -> (Report, bool) {
        let mut waits = std::mem::take(&mut self.waits);
        waits.sort_by_key(|wait| (wait.node, wait.span.last));
        for mut rest in waits.chunk_by_mut(|one, other| one.node == other.node) {
            let node = rest[0].node;
            let mut until = self.nodes.get(&node).map_or(0, |node| node.divided_until);
            while let Some(round) = Round::first_of(rest, until)
                && (finish || round.is_complete(now))
            {
                let near = rest.partition_point(|w| w.span.last.0 <= round.last_straggler());
                // The sort is stable, so the others stay in order.
                rest[..near].sort_by_key(|wait| !round.contains(wait));
                let count = rest[..near].partition_point(|wait| round.contains(wait));
                self.divide(round, &rest[..count], round.is_complete(now));
                (rest, until) = (&mut rest[count..], until.max(round.end));
            }
            self.nodes.entry(node).or_default().divided_until = until;
            self.waits.extend_from_slice(rest);
        }
        let has_more = self.waits.iter().any(|wait| wait.worker == worker);
        (std::mem::take(&mut self.reports[worker]), has_more)
    }

    /// Unless the round `is_complete`, another worker may yet read a reply that belongs to it.
    fn divide(&mut self, round: Round, waits: &[Wait], is_complete: bool) {
        let suspects = waits.iter().filter_map(|wait| match wait.role {
            Role::Suspect { ticket, claim } => Some((wait, ticket, claim)),
            Role::Witness { .. } => None,
        });
        // A suspect that was answered a little later may have run in a short round of its own.
        let later = suspects.clone().filter(|(wait, ..)| !round.queued_for(wait));
        let ends = later.map(|(wait, ..)| wait.span.last.0);
        let total = ends.fold(round.end, u64::max) - round.start;
        let node = self.nodes.entry(waits[0].node).or_default();
        // A request ran in the round before if it was there when that began, or if it is known to be
        // far slower than this round. One round was then taken for two, and this one teaches nothing.
        let before = std::mem::replace(&mut node.latest, round);
        let is_split = suspects.clone().any(|(wait, _, claim)| {
            let known = claim.usual.filter(|_| claim.is_confirmed);
            wait.arrived.0 <= before.start && round.end <= before.last_straggler()
                || known.is_some_and(|usual| total < usual / 4 && usual / 2 <= wait.since_arrival())
        });
        let may_be_cause = |wait: &Wait| round.began_with(wait) && !is_split;
        let claims =
            Vec::from_iter(suspects.clone().map(|(wait, _, claim)| {
                if may_be_cause(wait) { claim } else { claim.as_bystander() }
            }));
        if is_complete {
            claim::learn(total, &claims, &mut node.mix);
        }
        let parts = claim::divide(total, &claims, &node.mix);
        let is_clear = round.end > node.straggling_until;
        node.straggling_until = node.straggling_until.max(round.last_reply());
        let mut unexplained = round.end.saturating_sub(round.start.max(node.answered_until));
        node.answered_until = waits.iter().map(|wait| wait.span.last.0).fold(0, u64::max);
        if round.end > node.pause.1 + PAUSE_MEMORY {
            node.pause = (0, round.end);
        }
        let is_pause = !suspects.clone().any(|(wait, ..)| round.began_with(wait));
        if is_pause && (node.pause.0..MAX_PAUSE).contains(&unexplained) {
            node.pause = (unexplained, round.end);
        }
        let very_slow = self.slow.max(2 * node.pause.0);
        for ((wait, ticket, claim), Part { micros: part, is_alone }) in suspects.zip(parts) {
            let part = part.min(wait.since_arrival());
            let micros = match round.began_with(wait) {
                false => part.min(claim.usual.unwrap_or(0)),
                true if part >= very_slow => part.min(claim.very_slow_limit),
                true => part.min(claim.limit),
            };
            unexplained = unexplained.saturating_sub(micros);
            let span = Span { first: Moment(wait.span.last.0 - micros), last: wait.span.last };
            let sample = may_be_cause(wait).then_some(part);
            let is_alone = is_alone && is_clear;
            self.reports[wait.worker].shares.push(Share { ticket, span, sample, is_alone });
        }
        if unexplained >= self.slow.max(round.length() / 2).max(1) {
            self.report_stall(round, waits);
        }
    }

    fn report_stall(&mut self, round: Round, waits: &[Wait]) {
        let is_large = |wait: &Wait| matches!(wait.role, Role::Witness { is_large: true, .. });
        let is_evidence = |wait: &&Wait| {
            !matches!(wait.role, Role::Witness { is_reliable: false, .. })
                && wait.span.duration().as_micros() >= u128::from(round.length() / 2)
        };
        let Some(first) = waits.iter().find(is_evidence) else { return };
        let stalls = &mut self.reports[first.worker].stalls;
        if stalls.len() < MAX_STALLS && !waits.iter().any(|w| is_large(w) && round.began_with(w)) {
            let span = Span { first: Moment(round.start), last: Moment(round.end) };
            stalls.push(Stall {
                span,
                requests: waits.len() as u64,
                longest_wait: span.duration(),
            });
        }
    }
}
