//! Rates such as `100/s`, and the buckets that hold requests to them.
//!
//! This is GCRA: a token bucket that is stored as one number, the time at which it will be full
//! again. Each request moves that time forward. A bucket does not store its rate, so a reload can
//! change the rate and keep the bucket. Nothing here takes a lock.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::clock::Moment;
use crate::key_table::Slot;
use crate::units::Period;

/// A number of requests in each period. All of them may come at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    count: u64,
    period_nanos: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(r#"{0:?} is not a rate; write one such as "100/s", "5/m" or "20/10s""#)]
pub struct BadRate(String);

impl Rate {
    /// A count or a period of zero becomes the smallest value that works.
    pub const fn new(count: u64, period: Duration) -> Self {
        let period_nanos = period.as_nanos() as u64;
        Self {
            count: if count == 0 { 1 } else { count },
            period_nanos: if period_nanos == 0 { 1 } else { period_nanos },
        }
    }
}

impl FromStr for Rate {
    type Err = BadRate;

    fn from_str(text: &str) -> Result<Self, BadRate> {
        let parse = || {
            let (count, period) = text.split_once('/')?;
            let one = if period.trim_start().starts_with(char::is_alphabetic) { "1" } else { "" };
            let period: Period = format!("{one}{period}").parse().ok()?;
            let count = count.trim().parse().ok().filter(|&count| count > 0)?;
            let periods = Duration::from_millis(1)..=Duration::from_secs(366 * 86_400);
            periods.contains(&period.0).then(|| Self::new(count, period.0))
        };
        parse().ok_or_else(|| BadRate(text.to_owned()))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = Period(Duration::from_nanos(self.period_nanos)).to_string();
        let unit = period.strip_prefix('1').filter(|unit| unit.chars().all(char::is_alphabetic));
        write!(formatter, "{}/{}", self.count, unit.unwrap_or(&period))
    }
}

#[derive(Debug, Default)]
pub struct Bucket {
    /// In nanoseconds since the Unix epoch.
    full_at: AtomicU64,
    /// Counts requests, admitted or not, to measure their rate. It packs the number of the current
    /// period (16 bits), that period's count and the count of the period before (24 bits each).
    demand: AtomicU64,
}

/// Each thread reads the clock once for a batch of requests, so one thread's time can lag.
const CLOCK_SKEW_NANOS: u64 = 1_000_000_000;

const MAX_DEMAND: u64 = (1 << 24) - 1;

impl Bucket {
    /// Takes one request's share, unless that would exceed `rate`.
    pub fn admits(&self, rate: Rate, now: Moment) -> bool {
        let (now, period) = (nanos(now), rate.period_nanos);
        let empty = now.saturating_add(period);
        let share = period / rate.count;
        let after = |full_at: u64| full_at.max(now).saturating_add(share);
        let taken = |full_at| Some(after(full_at)).filter(|&after| after <= empty);
        let Err(full_at) = self.full_at.try_update(Relaxed, Relaxed, taken) else { return true };
        if full_at > empty.saturating_add(CLOCK_SKEW_NANOS) {
            // Before a reload the rate had a longer period. Its debt must not outlast the new one.
            self.full_at.fetch_min(empty, Relaxed);
        }
        false
    }

    /// As [`Bucket::admits`], but fails with the rate that it measured over the last period.
    pub fn take(&self, rate: Rate, now: Moment) -> Result<(), Rate> {
        let admitted = self.admits(rate, now);
        let (now, period) = (nanos(now), rate.period_nanos);
        let (current, previous) = self.count_demand(now / period);
        if admitted {
            return Ok(());
        }
        let overlap = 1.0 - (now % period) as f64 / period as f64;
        let estimate = current + (previous as f64 * overlap) as u64;
        // The bucket is empty, so the true rate is above the limit even if the estimate is not.
        Err(Rate { count: estimate.max(rate.count.saturating_add(1)), ..rate })
    }

    /// Reserves the next free place for a request, and returns when it may go: `now`, or later.
    /// Returns `None`, and reserves nothing, if it would have to wait longer than `max_wait`.
    pub fn reserve(&self, rate: Rate, max_wait: Duration, now: Moment) -> Option<Moment> {
        let (at, period) = (nanos(now), rate.period_nanos);
        let empty = at.saturating_add(period);
        let limit = empty.saturating_add(max_wait.as_nanos() as u64);
        let after = |full_at: u64| full_at.max(at).saturating_add(period / rate.count);
        let reserved = |full_at| Some(after(full_at)).filter(|&after| after <= limit);
        match self.full_at.try_update(Relaxed, Relaxed, reserved) {
            Ok(full_at) => {
                Some(Moment(now.0 + after(full_at).saturating_sub(empty).div_ceil(1000)))
            }
            Err(full_at) => {
                if full_at > limit.saturating_add(CLOCK_SKEW_NANOS) {
                    // Before a reload the rate had a longer period or a longer wait.
                    self.full_at.fetch_min(empty, Relaxed);
                }
                None
            }
        }
    }

    /// Whether forgetting the bucket would change no verdict.
    pub fn is_full(&self, now: Moment) -> bool {
        self.full_at.load(Relaxed) <= nanos(now)
    }

    /// Returns the requests in this period and the last. Racing threads may lose a count, which is
    /// harmless because the result is only shown, and decides nothing.
    fn count_demand(&self, period: u64) -> (u64, u64) {
        let packed = self.demand.load(Relaxed);
        let (number, current) = (packed >> 48, packed >> 24 & MAX_DEMAND);
        let (number, current, previous) = match period.wrapping_sub(number) as u16 {
            0 | u16::MAX => (number, MAX_DEMAND.min(current + 1), packed & MAX_DEMAND),
            1 => (period, 1, current),
            _ => (period, 1, 0),
        };
        self.demand.store(number << 48 | current << 24 | previous, Relaxed);
        (current, previous)
    }
}

fn nanos(moment: Moment) -> u64 {
    moment.0.saturating_mul(1000)
}

impl Slot for Bucket {
    fn matters_until(&self) -> u64 {
        self.full_at.load(Relaxed)
    }

    fn reset(&self) {
        self.full_at.store(0, Relaxed);
        self.demand.store(0, Relaxed);
    }
}

/// Whether a key is hot. It turns hot when its requests exceed a rate, and it stays hot until they
/// fall below half of that rate. The gap keeps a key near the limit from flapping.
#[derive(Debug, Default)]
pub struct Heat {
    /// Used only while the key is cold.
    bucket: Bucket,
    /// In nanoseconds since the Unix epoch.
    hot_until: AtomicU64,
    /// The requests in the last period before `hot_until`.
    requests: AtomicU64,
}

impl Heat {
    /// Counts a request, and says whether the key is hot.
    ///
    /// A key is granted two periods at a time. In the first, nothing is counted, so most requests
    /// for a very hot key only read this value, and threads do not contend for it. In the second,
    /// half of the rate's requests earn the next two periods.
    pub fn record(&self, rate: Rate, now: Moment) -> bool {
        let (at, period) = (nanos(now), rate.period_nanos);
        let remaining = self.hot_until.load(Relaxed).saturating_sub(at);
        // More than a grant can remain only if a reload has shortened the period.
        let is_hot = (1..=2 * period + CLOCK_SKEW_NANOS).contains(&remaining);
        let earns_grant = match is_hot {
            true if remaining > period => false,
            true => self.requests.fetch_add(1, Relaxed) + 1 >= rate.count.div_ceil(2),
            false => !self.bucket.admits(rate, now),
        };
        if earns_grant {
            self.hot_until.store(at.saturating_add(2 * period), Relaxed);
            self.requests.store(0, Relaxed);
        }
        is_hot || earns_grant
    }
}

impl Slot for Heat {
    fn matters_until(&self) -> u64 {
        self.bucket.matters_until().max(self.hot_until.load(Relaxed))
    }

    fn reset(&self) {
        self.bucket.reset();
        self.hot_until.store(0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key_table::KeyTable;

    fn at(millis: u64) -> Moment {
        Moment(1_800_000_000_000_000 + millis * 1000)
    }

    fn rate(text: &str) -> Rate {
        text.parse().unwrap()
    }

    fn taken(bucket: &Bucket, text: &str, millis: u64) -> usize {
        (0..1000).filter(|_| bucket.take(rate(text), at(millis)).is_ok()).count()
    }

    #[test]
    fn reads_and_shows_rates() {
        for (text, shown) in
            [("100/s", "100/s"), ("5 / Min", "5/m"), ("2000/10s", "2000/10s"), ("1/hour", "1/h")]
        {
            assert_eq!(rate(text).to_string(), shown);
        }
        for text in ["100", "0/s", "-1/s", "1/0s", "1/", "1.5/s", "1/100y", "1/x", "1/.5s"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn gives_one_periods_burst_and_then_the_rate() {
        let bucket = Bucket::default();
        assert_eq!([0, 250, 60_000].map(|millis| taken(&bucket, "100/s", millis)), [100, 25, 100]);
        assert_eq!(taken(&Bucket::default(), "7/s", 0), 7);
    }

    #[test]
    fn measures_the_rate_that_it_refuses() {
        let bucket = Bucket::default();
        let refusals = (0..2500).filter_map(|step| bucket.take(rate("100/s"), at(step * 2)).err());
        assert!((495..=505).contains(&refusals.last().unwrap().count));
    }

    #[test]
    fn a_new_rate_keeps_the_debt_for_one_period_at_most() {
        let bucket = Bucket::default();
        assert_eq!(taken(&bucket, "5/h", 0), 5);
        assert_eq!([0, 1000].map(|millis| taken(&bucket, "10/s", millis)), [0, 10]);
    }

    #[test]
    fn reservations_space_requests_evenly_up_to_the_longest_wait() {
        let (bucket, max_wait) = (Bucket::default(), Duration::from_secs(1));
        let reserve = |millis| bucket.reserve(rate("2/s"), max_wait, at(millis));
        let expected =
            [Some(0), Some(0), Some(500), Some(1000), None, None, Some(1500), Some(9000)];
        assert_eq!([0, 0, 0, 0, 0, 499, 500, 9000].map(reserve), expected.map(|ms| ms.map(at)));
    }

    #[test]
    fn a_key_turns_hot_above_the_rate_and_cools_below_half_of_it() {
        let (heat, mut start) = (Heat::default(), 0);
        // Returns the share of the requests, in percent, that found the key hot.
        let mut run = |per_second: u64, seconds: u64| {
            let requests = 0..per_second * seconds;
            let hot =
                requests.filter(|n| heat.record(rate("100/s"), at(start + n * 1000 / per_second)));
            let percent = hot.count() as u64 * 100 / (per_second * seconds);
            start += seconds * 1000;
            percent
        };
        assert_eq!([run(95, 20), run(10_000, 10), run(60, 20)], [0, 99, 100]);
        run(40, 2);
        assert_eq!([run(40, 20), run(95, 20)], [0, 0]);
    }

    #[test]
    fn threads_share_a_bucket_exactly() {
        let bucket = Bucket::default();
        let total: usize = std::thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(|| taken(&bucket, "1500/s", 0)));
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        assert_eq!(total, 1500);
    }

    #[test]
    fn cold_keys_neither_free_a_hot_one_nor_pay_for_it() {
        let (buckets, limit) = (KeyTable::<Bucket>::default(), rate("5/m"));
        assert_eq!(taken(buckets.slot("hot"), "5/m", 0), 5);
        assert!((0..200_000).all(|key| buckets.slot(key).take(limit, at(1)).is_ok()));
        assert_eq!(taken(buckets.slot("hot"), "5/m", 2), 0);
    }
}
