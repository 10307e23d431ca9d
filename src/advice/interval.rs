//! The counts that a detector judges, and the measures of harm that all detectors share.
//!
//! A large share of the traffic is not harm, because on a quiet server some key always has one. A
//! finding is critical only if it loads Redis or delays its clients. A busy host pauses any process
//! for some milliseconds now and then, so no measure here depends on one short delay.

use std::time::Duration;

use super::Severity;
use crate::clock::Moment;
use crate::stats::{Counts, HotKey, Key, KeyTraffic, Snapshot, Span, Thresholds};
use crate::units::{Count, Size};

/// A rate counts once it has added up to this many seconds' worth of its threshold. With the default
/// of 100 a second, a key needs at least 500 requests.
const SUSTAINED_SECONDS: u64 = 5;
/// A request rate is real load at this multiple of its threshold. The default makes that 10,000 a
/// second, about a tenth of what Redis serves without pipelining.
const REQUEST_LOAD: f64 = 100.0;
/// The same for bytes. The default makes it 10 MiB a second, about a tenth of a gigabit link.
const BYTE_LOAD: f64 = 10.0;
/// This percentage of Redis's time is real load.
const TIME_LOAD: u64 = 25;
/// One wait of this multiple of `slow` is harm in itself. By default that is a second, a common
/// timeout in clients.
const HARMFUL_WAIT: u32 = 100;

/// The whole window of a snapshot, or its last seconds.
#[derive(Clone, Copy)]
pub(super) struct Interval<'a> {
    pub counts: &'a Counts,
    pub snapshot: &'a Snapshot,
    pub thresholds: &'a Thresholds,
}

impl<'a> Interval<'a> {
    /// The severity of harm that was last done at `last`. A log has no present, so any time counts.
    pub fn severity(self, last: Moment) -> Severity {
        let is_past = self.snapshot.recent.as_ref().is_some_and(|now| last < now.span.first);
        if is_past { Severity::Warning } else { Severity::Critical }
    }

    /// Names the interval in a sentence: "in a window of 60 s". That also fits the past.
    pub fn label(self) -> String {
        match self.snapshot.recent {
            Some(_) => format!("in a window of {}", seconds(self.counts.span)),
            None => "in the log".to_owned(),
        }
    }

    pub fn hot_key(self, key: &Key) -> Option<&'a HotKey> {
        self.counts.hot_keys.iter().find(|row| (row.key.db, &row.key.name) == (key.db, &key.name))
    }

    /// `time` as a percentage of the interval.
    pub fn percent_of_redis(self, time: Duration) -> u64 {
        let span = self.counts.span.duration().max(Duration::from_secs(1));
        percent(time.as_micros() as u64, span.as_micros() as u64)
    }

    /// Whether `time` is a real share of Redis's time.
    pub fn keeps_redis_busy(self, time: Duration) -> bool {
        time >= Duration::from_secs(1) && self.percent_of_redis(time) >= TIME_LOAD
    }

    pub fn is_harmful_wait(self, wait: Duration) -> bool {
        wait / HARMFUL_WAIT >= self.thresholds.slow.0
    }

    /// A sentence, with a space before it, on the cheap requests that waited during `span`, in
    /// which Redis worked on one command for `took`.
    pub fn others_waiting(self, span: Span, took: Duration) -> String {
        let stalls = || self.counts.stalls.iter().filter(|stall| stall.span.overlaps(span));
        let wait = stalls().map(|stall| stall.longest_wait).max().unwrap_or_default();
        let (longest, count) = (duration(wait), sum(stalls().map(|stall| stall.requests)));
        let rest = if wait / 2 > took { ", which this explains only in part" } else { "" };
        match count {
            0 => String::new(),
            1 => format!(" Meanwhile another request waited {longest}{rest}."),
            _ => {
                format!(" Meanwhile {} other requests waited up to {longest}{rest}.", Count(count))
            }
        }
    }

    /// A sentence on how the traffic of a key harms Redis, if it does.
    pub fn harm(self, traffic: &KeyTraffic, seen: Span) -> Option<String> {
        let Thresholds { hot_requests_per_second, hot_bytes_per_second, slow, .. } =
            self.thresholds;
        let uncached = 1.0 - traffic.cached as f64 / traffic.requests.max(1) as f64;
        let (requests, bytes) =
            (seen.per_second(traffic.reached_redis()), seen.per_second(traffic.bytes()) * uncached);
        if is_load(requests, *hot_requests_per_second) {
            return Some("This rate is a heavy load for one Redis.".to_owned());
        }
        if bytes >= hot_bytes_per_second.0 as f64 * BYTE_LOAD {
            return Some(format!("{} a second is a real load on the network.", Size(bytes as u64)));
        }
        let time = Duration::from_micros(traffic.time_micros);
        if !self.keeps_redis_busy(time) {
            return None;
        }
        let median = Duration::from_micros(self.counts.step().latency.quantile(0.5)?);
        (median >= slow.0).then(|| {
            let (share, median) = (self.percent_of_redis(time), duration(median));
            format!("It takes {share}% of Redis's time, and half of all requests wait {median}.")
        })
    }
}

/// Whether `count` in `seen` reaches a threshold for each second, and for long enough.
pub(super) fn is_sustained(count: u64, seen: Span, threshold: u64) -> bool {
    count >= threshold.saturating_mul(SUSTAINED_SECONDS)
        && seen.per_second(count) >= threshold as f64
}

/// Whether a rate of requests is so far above its threshold that it loads a server.
pub(super) fn is_load(per_second: f64, threshold: u64) -> bool {
    per_second >= threshold as f64 * REQUEST_LOAD
}

/// Rounded down.
pub(super) fn percent(part: u64, whole: u64) -> u64 {
    (u128::from(part) * 100 / u128::from(whole.max(part).max(1))) as u64
}

pub(super) fn sum(counts: impl IntoIterator<Item = u64>) -> u64 {
    counts.into_iter().fold(0, u64::saturating_add)
}

/// "3.5 ms", "300 ms" or "4.5 s".
pub(super) fn duration(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ ..0.01 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..1.0 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{seconds:.1} s"),
    }
}

/// The length of a span in whole seconds, of which rates count at least one.
pub(super) fn seconds(span: Span) -> String {
    format!("{} s", Count(span.duration().as_secs_f64().round().max(1.0) as u64))
}

/// "once" or "3 times".
pub(super) fn times(count: u64) -> String {
    if count == 1 { "once".to_owned() } else { format!("{} times", Count(count)) }
}
