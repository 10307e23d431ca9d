//! How many keys to take in one step, and when to take the next.
//!
//! A bystander waits for at most one step, so steps are as small as the rate allows. When a step
//! takes longer than it should, Redis is busy, so the walk pauses for a multiple of the delay.

use std::num::NonZeroU32;
use std::time::Duration;

/// Timers are no finer than a millisecond, so shorter steps could not keep the rate.
const SHORTEST_STEP: Duration = Duration::from_millis(2);
const MAX_PAGE: u32 = 250;
/// What a step may take, beyond the network, before it counts as slow.
const SLACK: Duration = Duration::from_micros(500);
const SLACK_PER_KEY: Duration = Duration::from_micros(10);
const BACK_OFF: u32 = 4;
const MAX_BACK_OFF: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Pace {
    per_key: Duration,
    /// The quickest exchange so far, which is about the network's share of each.
    round_trip: Duration,
}

impl Pace {
    pub fn new(keys_per_second: NonZeroU32, round_trip: Duration) -> Self {
        let per_key = (Duration::from_secs(1) / keys_per_second.get()).max(Duration::from_nanos(1));
        Self { per_key, round_trip }
    }

    /// SCAN's COUNT. A distant server needs larger pages to reach the rate.
    pub fn page(&self) -> u32 {
        let step = SHORTEST_STEP.max(self.round_trip * 2);
        (step.div_duration_f64(self.per_key).round() as u32).clamp(1, MAX_PAGE)
    }

    /// The time from the start of a step over `keys` keys, which took `waited`, to the next.
    pub fn interval(&mut self, keys: u32, waited: Duration) -> Duration {
        self.round_trip = self.round_trip.min(waited);
        let delay = waited.saturating_sub(self.round_trip * 2 + SLACK + SLACK_PER_KEY * keys);
        (self.per_key * keys).max(waited + (delay * BACK_OFF).min(MAX_BACK_OFF))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace(rate: u32, round_trip_micros: u64) -> Pace {
        Pace::new(NonZeroU32::new(rate).unwrap(), Duration::from_micros(round_trip_micros))
    }

    #[test]
    fn pages_are_as_small_as_the_rate_and_the_distance_allow() {
        assert_eq!(pace(5_000, 50).page(), 10);
        assert_eq!(pace(5_000, 10_000).page(), 100);
        assert_eq!(pace(1, 50).page(), 1);
        assert_eq!(pace(u32::MAX, 50).page(), MAX_PAGE);
    }

    #[test]
    fn a_slow_server_is_left_alone_until_it_recovers() {
        let mut pace = pace(5_000, 200);
        let mut after = |millis: f64| pace.interval(10, Duration::from_secs_f64(millis / 1e3));
        assert_eq!(after(0.3), Duration::from_millis(2));
        assert_eq!(after(11.0), Duration::from_millis(11 + 40));
        assert_eq!(after(5_000.0), Duration::from_secs(7));
        assert_eq!(after(0.3), Duration::from_millis(2));
    }
}
