//! What a query of the history returns.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::event::Event;
use crate::advice::{Kind, Severity};
use crate::clock::Moment;
use crate::incident::Incident;
use crate::key::Naming;
use crate::stats::{Counts, Span};

/// Rankings are stored by the minute.
pub(super) const MINUTE: Duration = Duration::from_secs(60);

pub(super) const OTHER_MASKING: &str = "Names were masked with another mask_secret or key_names at \
    that time, so a key may have another name here than it has now.";

/// What happened in one window of the past.
#[derive(Clone, Debug, Default)]
pub struct Past {
    /// Its span is the time that the answer covers.
    pub counts: Counts,
    pub masked: bool,
    /// See [`Naming::sample`]. Empty if there are no rankings.
    pub sample_name: String,
    pub incidents: Vec<Incident>,
    /// The newest first.
    pub events: Vec<Event>,
    /// Sentences on what is missing or coarse.
    pub notes: Vec<String>,
}

impl Past {
    pub(super) fn note(&mut self, sentence: &str) {
        if !self.notes.iter().any(|note| note == sentence) {
            self.notes.push(sentence.to_owned());
        }
    }

    /// The whole minutes that a `window` up to `at` touches. They include the minute of `at`, so
    /// that a question about 03:00 also gets what began at 03:00:20.
    pub(super) fn minutes(at: Moment, window: Duration) -> Span {
        Span { first: (at - window).floor(MINUTE), last: at.floor(MINUTE) + MINUTE }
    }

    pub(super) fn without_rankings(at: Moment, window: Duration, naming: &Naming) -> Self {
        let note = "Only incidents are kept, because keyweir runs without --data-dir. The traffic of \
                    that time is not known.";
        Self {
            counts: Counts { span: Self::minutes(at, window), ..Counts::default() },
            masked: naming.style() != crate::key::Style::Plain,
            notes: vec![note.to_owned()],
            ..Self::default()
        }
    }
}

/// The reply to `/api/v1/timeline`: what a chart of a long time needs.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Timeline {
    pub start: Moment,
    pub end: Moment,
    /// The oldest first. A time in which keyweir did not run has no step.
    pub series: Vec<Totals>,
    /// Warnings and critical incidents.
    pub incidents: Vec<Mark>,
    pub events: Vec<Event>,
}

/// All traffic of one or more minutes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Totals {
    pub start: Moment,
    pub seconds: f64,
    pub requests: u64,
    pub reached_redis: u64,
    pub errors: u64,
    pub hits: u64,
    pub misses: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// That of the worst minute, so that a spike stays visible in a chart of a week.
    pub p99_microseconds: Option<u64>,
}

impl Totals {
    /// Adds the minute that follows.
    pub(super) fn extend(&mut self, next: &Self) {
        *self = Self {
            start: self.start,
            seconds: next.start.since(self.start).as_secs_f64() + next.seconds,
            requests: self.requests.saturating_add(next.requests),
            reached_redis: self.reached_redis.saturating_add(next.reached_redis),
            errors: self.errors.saturating_add(next.errors),
            hits: self.hits.saturating_add(next.hits),
            misses: self.misses.saturating_add(next.misses),
            bytes_in: self.bytes_in.saturating_add(next.bytes_in),
            bytes_out: self.bytes_out.saturating_add(next.bytes_out),
            p99_microseconds: self.p99_microseconds.max(next.p99_microseconds),
        };
    }
}

/// An incident without its text.
#[derive(Clone, Debug, Serialize)]
pub struct Mark {
    pub kind: Kind,
    pub severity: Severity,
    pub subject: String,
    pub since: Moment,
    pub peak: Moment,
    pub last_seen: Moment,
}

/// The history does not have the time that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OutOfRange {
    NoDataDirectory,
    Empty,
    Outside { at: Moment, range: Span },
}

impl OutOfRange {
    /// Minutes are stored whole, so a time just outside `range` still has an answer.
    pub(super) fn check(at: Moment, range: Span) -> Result<(), Self> {
        let is_within = range.first.floor(MINUTE) <= at && at <= range.last + MINUTE;
        if is_within { Ok(()) } else { Err(Self::Outside { at, range }) }
    }
}

impl fmt::Display for OutOfRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDataDirectory => formatter.write_str("keyweir runs without --data-dir"),
            Self::Empty => formatter.write_str("the history is still empty"),
            Self::Outside { at, range: Span { first, last } } => {
                write!(formatter, "{at} is outside the history, which runs from {first} to {last}")
            }
        }
    }
}
