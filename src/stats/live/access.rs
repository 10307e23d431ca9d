//! One use of a key as every table sees it, and the small counters that several tables share.

use super::callers::CallerId;
use super::labels::KeyRef;
use crate::clock::Moment;
use crate::resp::Shape;
use crate::stats::profile::{Profile, Writes};
use crate::stats::{Call, Handling, KeyTraffic, KeyUse, Span};

/// What Redis typically needs for one of several keys in a request, besides copying its bytes.
const SHARED_KEY_NANOS: u64 = 400;

/// What a request counts as, for one of its keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Effect {
    #[default]
    Read,
    /// Also one that failed or was refused, so that a flood of writes is still seen as one.
    Write,
    /// See [`KeyTraffic::neutral`].
    Neutral,
}

impl Effect {
    #[inline]
    fn of(call: &Call, profile: &Profile, used: &KeyUse) -> Self {
        let is_empty = |shape: Shape| shape.is_null() || shape.items() == Some(0);
        let is_write = match profile.writes {
            _ if call.aborted => false,
            _ if !used.write => return Self::Read,
            Writes::Always => true,
            Writes::UnlessEmpty => !call.reply.is_some_and(|reply| is_empty(reply.shape)),
            Writes::IfPopped => used.part.is_some_and(|part| !is_empty(part)),
            Writes::Never => false,
        };
        if is_write { Self::Write } else { Self::Neutral }
    }
}

#[derive(Clone, Copy)]
pub(super) struct KeyAccess<'a> {
    pub at: Moment,
    pub key: KeyRef<'a>,
    pub caller: CallerId,
    pub used: &'a KeyUse<'a>,
    pub effect: Effect,
    pub is_refused: bool,
    pub is_cached: bool,
    /// `None` if the reply does not tell.
    pub miss: Option<bool>,
    /// The key's share of the request's nominal time.
    pub nanos: u64,
    /// How many identical uses it stands for. It is zero for keyweir's own question about a size.
    pub times: u64,
}

impl<'a> KeyAccess<'a> {
    #[inline]
    pub fn new(
        call: &Call,
        profile: &Profile,
        used: &'a KeyUse<'a>,
        key: KeyRef<'a>,
        caller: CallerId,
        call_nanos: u64,
    ) -> Self {
        let answer = used.part.as_ref().filter(|part| !part.is_error() && !call.aborted);
        let shared = || call_nanos.min(SHARED_KEY_NANOS + (used.bytes_in + used.bytes_out) / 4);
        Self {
            effect: Effect::of(call, profile, used),
            is_refused: call.handling == Handling::Refused,
            is_cached: call.handling.is_cached(),
            miss: answer.and_then(|part| profile.absence.is_miss(part)),
            nanos: if used.bytes_in == call.bytes_in { call_nanos } else { shared() },
            ..Self::read(call.at, used, key, caller)
        }
    }

    /// A read of which nothing more is known.
    #[inline]
    pub fn read(at: Moment, used: &'a KeyUse<'a>, key: KeyRef<'a>, caller: CallerId) -> Self {
        Self {
            at,
            key,
            caller,
            used,
            effect: Effect::Read,
            is_refused: false,
            is_cached: false,
            miss: None,
            nanos: 0,
            times: 1,
        }
    }
}

/// What is counted alike for a key and for a group, apart from its requests and its bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Outcomes {
    writes: u64,
    neutral: u64,
    refused: u64,
    cached: u64,
    hits: u64,
    misses: u64,
    pub nanos: u64,
}

impl Outcomes {
    #[inline(always)]
    pub fn record(&mut self, access: &KeyAccess) {
        let times = access.times;
        self.nanos += times * access.nanos;
        self.cached += times * u64::from(access.is_cached);
        match access.effect {
            Effect::Read => {}
            Effect::Write => self.writes += times,
            Effect::Neutral => self.neutral += times,
        }
        match access.miss {
            Some(true) => self.misses += times,
            Some(false) => self.hits += times,
            None => self.refused += times * u64::from(access.is_refused),
        }
    }

    pub fn to_traffic(self, requests: u64, bytes_in: u64, bytes_out: u64) -> KeyTraffic {
        let Self { writes, neutral, refused, cached, hits, misses, nanos } = self;
        let time_micros = nanos / 1000;
        KeyTraffic {
            requests,
            writes,
            neutral,
            refused,
            cached,
            hits,
            misses,
            bytes_in,
            bytes_out,
            time_micros,
        }
    }
}

/// Since when something has been about as frequent as it is in the running slice.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RateStart {
    since: Moment,
    /// The count of the slice before.
    before: u64,
}

impl RateStart {
    /// `first` is when the first of this slice's `count` happened. A fourfold rise is a new start.
    pub fn since(self, count: u64, first: Moment) -> Moment {
        if count / 4 >= self.before { first } else { self.since }
    }

    pub fn next(self, count: u64, first: Moment, gap: bool) -> Self {
        Self { since: self.since(count, first), before: if gap { 0 } else { count } }
    }
}

/// Extends `span` to a moment that is no earlier than those before it.
#[inline]
pub(super) fn extend_span(span: &mut Span, at: Moment) {
    if span.first == Moment(0) {
        span.first = at;
    }
    span.last = at;
}

/// The row at `index`, after adding default rows up to there if need be.
#[inline]
pub(super) fn grown_to<T: Default>(rows: &mut Vec<T>, index: usize) -> &mut T {
    #[cold]
    fn grow<T: Default>(rows: &mut Vec<T>, index: usize) {
        rows.resize_with(index + 1, T::default);
    }
    if index >= rows.len() {
        grow(rows, index);
    }
    &mut rows[index]
}
