//! Chooses the COUNT of each page from the time that the last one took.
//!
//! Every page costs the caller a round trip, and holds up Redis's other clients while it is made.
//! So a page should take Redis a few round trips' time: the distance then adds little to the scan,
//! and a bystander waits not much longer than it does for the network anyway.

use std::time::Duration;

const ROUND_TRIPS_OF_WORK: u32 = 3;
const MAX_WORK: Duration = Duration::from_millis(10);
/// A page may grow to this many times the configured size.
const MAX_GROWTH: u64 = 64;
/// A page of large values stops growing here, because the worker copies it in one go.
const MAX_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct PageSize {
    count: u64,
    configured: u64,
    round_trip: Duration,
    work: Duration,
}

impl PageSize {
    /// `round_trip` is how long Redis took to answer a command that costs it nothing.
    pub fn new(configured: u64, round_trip: Duration) -> Self {
        Self { count: configured, configured, round_trip, work: Duration::ZERO }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// About how long Redis has worked on the pages so far.
    pub fn work(&self) -> Duration {
        self.work
    }

    /// Takes the time from asking for a page to having all of its `bytes`.
    pub fn adjust(&mut self, elapsed: Duration, bytes: usize) {
        self.round_trip = self.round_trip.min(elapsed);
        let work = elapsed - self.round_trip;
        // A page that took longer than it was sized for has probably waited for another command.
        self.work += work.min(MAX_WORK);
        let wanted = (self.round_trip * ROUND_TRIPS_OF_WORK).min(MAX_WORK);
        let by_time = wanted.as_secs_f64() / work.as_secs_f64().max(1e-6);
        let factor = by_time.min(MAX_BYTES as f64 / bytes.max(1) as f64).clamp(0.5, 2.0);
        let largest = self.configured.saturating_mul(MAX_GROWTH).min(i32::MAX as u64);
        self.count = ((self.count as f64 * factor) as u64).min(largest).max(self.configured);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The COUNT after many pages, if each element costs Redis half a microsecond.
    fn settled_count(round_trip_micros: u64, element_bytes: usize) -> u64 {
        let mut size = PageSize::new(1000, Duration::from_micros(round_trip_micros));
        for _ in 0..20 {
            let elapsed = Duration::from_micros(round_trip_micros + size.count() / 2);
            size.adjust(elapsed, size.count() as usize * element_bytes);
        }
        size.count()
    }

    #[test]
    fn pages_grow_with_the_distance_up_to_ten_milliseconds_of_work() {
        assert_eq!(settled_count(50, 10), 1000);
        assert!((11_900..=12_100).contains(&settled_count(2000, 10)));
        assert!((19_900..=20_100).contains(&settled_count(80_000, 10)));
    }

    #[test]
    fn pages_of_large_values_stay_small() {
        assert_eq!(settled_count(2000, 5000), 1000);
    }
}
