//! Keeps a deep pipeline from being read far ahead of Redis.
//!
//! Redis takes a pipeline in small pieces. If keyweir read all of it at once, it would hold a CPU for
//! milliseconds, and on a small machine the app's other clients would wait for that CPU. So reading
//! pauses while Redis has enough requests to stay busy. How many that takes grows with the round trip.
//!
//! The pause lasts only while Redis keeps answering. Redis may be stopped, or wait for something, as
//! under CLIENT PAUSE. The client must then be able to finish its write, and Redis must learn if the
//! client leaves.

use std::time::Duration;

use crate::clock::Moment;

/// This many requests may be in flight even if Redis is near.
const MIN_LIMIT: u64 = 2048;
/// More than any Redis answers in a microsecond, so that the limit never lowers a pipeline's rate.
const REQUESTS_PER_MICRO: u64 = 4;
/// Reading goes on once Redis has answered nothing for this long.
const MAX_SILENCE: Duration = Duration::from_millis(10);

pub(super) struct Pacer {
    /// Reading pauses at this many requests in flight.
    limit: u64,
    /// `None` before the first reply, and after a silence.
    answered_at: Option<Moment>,
}

impl Default for Pacer {
    fn default() -> Self {
        Self { limit: u64::MAX, answered_at: None }
    }
}

impl Pacer {
    /// Notes that the request of `sent_at` has its reply. The quickest one shows the round trip.
    #[inline]
    pub fn on_reply(&mut self, sent_at: Moment, now: Moment) {
        let in_transit = REQUESTS_PER_MICRO.saturating_mul(now.since(sent_at).as_micros() as u64);
        self.limit = self.limit.min(in_transit.saturating_add(MIN_LIMIT));
        self.answered_at = Some(now);
    }

    /// `None` if reading may go on. Otherwise the moment for [`Pacer::check_silence`].
    #[inline]
    pub fn pause_end(&self, in_flight: u64) -> Option<Moment> {
        self.answered_at.filter(|_| in_flight >= self.limit).map(|at| at + MAX_SILENCE)
    }

    #[inline]
    pub fn check_silence(&mut self, now: Moment) {
        self.answered_at.take_if(|at| now.since(*at) >= MAX_SILENCE);
    }
}
