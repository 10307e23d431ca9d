//! Keeps a deep pipeline from being read far ahead of Redis.
//!
//! Redis takes a pipeline in small pieces. If keyweir read all of it at once, it would hold a CPU for
//! milliseconds, and on a small machine the app's other clients would wait for that CPU. So reading
//! pauses while Redis has enough requests to stay busy. How many that takes grows with the round trip.

use std::time::Duration;

/// This many requests may be in flight even if Redis is near.
const MIN_WINDOW: u64 = 2048;
/// More than any Redis answers in a microsecond, so that the window never limits a pipeline's rate.
const REQUESTS_PER_MICRO: u64 = 4;

pub(super) struct Pacer {
    /// There is no limit before the first reply.
    window: u64,
}

impl Default for Pacer {
    fn default() -> Self {
        Self { window: u64::MAX }
    }
}

impl Pacer {
    /// Notes how long a reply took. The quickest one shows the round trip.
    #[inline]
    pub fn on_reply(&mut self, latency: Duration) {
        let in_transit = REQUESTS_PER_MICRO.saturating_mul(latency.as_micros() as u64);
        self.window = self.window.min(in_transit.saturating_add(MIN_WINDOW));
    }

    #[inline]
    pub fn is_far_ahead(&self, in_flight: u64) -> bool {
        in_flight >= self.window
    }
}
