//! Estimates the round trip to Redis from the latencies of cheap requests.
//!
//! The median is what a typical request pays. But when Redis is overloaded most requests also wait,
//! so the median may not rise far above the recent minimum.

use crate::clock::Moment;

/// The minimum is that of the last one to two periods, so it follows a failover to a farther node.
const PERIOD_MICROS: u64 = 30_000_000;
/// Assumed at most until a cheap request has been seen. If all requests are slow, their least
/// latency is mostly work.
const UNMEASURED_MICROS: u64 = 200;

/// All times are in microseconds.
#[derive(Debug, Default)]
pub(super) struct RoundTrip {
    estimate: u64,
    /// The least latency of any request in this period, and in the one before.
    least: [u64; 2],
    period_end: Moment,
    is_measured: bool,
    /// Another worker's estimate, for a worker that sees no cheap requests.
    borrowed: Option<u64>,
}

impl RoundTrip {
    /// Returns whether this was the first cheap request.
    #[inline]
    pub fn record(&mut self, at: Moment, latency: u64, is_cheap: bool) -> bool {
        if at >= self.period_end {
            self.start_period(at, is_cheap);
        }
        self.least[0] = self.least[0].min(latency);
        let least = self.least[0].min(self.least[1]);
        if !is_cheap {
            let assumed = self.borrowed.unwrap_or(UNMEASURED_MICROS).min(least);
            self.estimate = if self.is_measured { self.highest(least) } else { assumed };
            return false;
        }
        let is_first = !std::mem::replace(&mut self.is_measured, true);
        // A small step towards each sample settles on the median.
        let step = 1 + self.estimate / 64;
        self.estimate = match latency {
            _ if is_first => latency,
            _ if latency > self.estimate + 1_000 => self.estimate,
            _ if latency > self.estimate => self.estimate + step,
            _ => self.estimate.saturating_sub(step),
        };
        self.estimate = self.highest(least).max(least);
        is_first
    }

    /// The estimate, lowered to what the least latency allows.
    #[inline]
    fn highest(&self, least: u64) -> u64 {
        self.estimate.min(least.saturating_add(least / 8 + 150))
    }

    /// Only a cheap request starts a period, so that a time of slow requests alone forgets nothing.
    #[cold]
    fn start_period(&mut self, at: Moment, is_cheap: bool) {
        if self.period_end == Moment(0) {
            self.least = [u64::MAX; 2];
        } else if is_cheap {
            self.least = [u64::MAX, self.least[0]];
        } else {
            return;
        }
        self.period_end = Moment(at.0 + PERIOD_MICROS);
    }

    /// Gives this worker's estimate to the others, or takes theirs if it has none.
    pub fn share(&mut self, shared: &mut Option<u64>) {
        if self.is_measured {
            *shared = Some(self.estimate);
        } else if let Some(theirs) = *shared {
            self.borrowed = Some(theirs);
            self.estimate = theirs.min(self.least[0]);
        }
    }

    #[inline]
    pub fn micros(&self) -> u64 {
        self.estimate
    }

    /// How much longer than the round trip a cheap request commonly takes by chance.
    #[inline]
    pub fn jitter(&self) -> u64 {
        50 + self.estimate / 32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(round_trip: &mut RoundTrip, seconds: std::ops::Range<u64>, latencies: &[u64]) -> u64 {
        for (tenth, &latency) in
            (seconds.start * 10..seconds.end * 10).zip(latencies.iter().cycle())
        {
            round_trip.record(Moment(1 + tenth * 100_000), latency, true);
        }
        round_trip.micros()
    }

    #[test]
    fn it_is_the_median_and_ignores_waits() {
        let mut round_trip = RoundTrip::default();
        let waits = [9000, 9000, 9000, 9000, 2000, 2100, 2200];
        assert!((2050..2200).contains(&after(&mut round_trip, 0..100, &waits)));
    }

    #[test]
    fn it_follows_a_move_in_either_direction() {
        let mut round_trip = RoundTrip::default();
        assert_eq!(after(&mut round_trip, 0..10, &[100]), 100);
        assert_eq!(after(&mut round_trip, 10..71, &[5000]), 5000);
        assert!(after(&mut round_trip, 71..72, &[100]) < 270);
    }
}
