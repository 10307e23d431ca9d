//! When a shared connection writes what has gathered.
//!
//! Each write costs both ends a system call and often a wake-up, so under load it pays to let
//! requests gather for a moment. A client that is alone, or one of a few, never waits.

use std::time::Duration;

use crate::clock::Moment;

/// How long the worker sleeps to let requests gather. It is shorter than any timer of the runtime.
pub(super) const GATHERING_TIME: Duration = Duration::from_micros(50);
/// With this many clients waiting at once, more requests are sure to come during that time.
const BUSY_CLIENTS: usize = 8;
/// Redis is nearby if it has ever answered this quickly. Only then is its answer worth waiting for.
const NEARBY: Duration = Duration::from_micros(300);
/// More than this gains nothing by waiting.
const ENOUGH_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NextStep {
    Write,
    /// Nothing is to be written before more requests or replies have come.
    Hold,
    /// Sleep, take in what has come meanwhile, and ask again.
    Sleep,
}

#[derive(Debug, Default)]
pub(super) struct WriteBatcher {
    /// How many clients' batches are written and not yet answered.
    in_flight: usize,
    /// The most batches that waited at once lately.
    recent_peak: usize,
    has_slept: bool,
    written_at: Moment,
    is_nearby: bool,
}

impl WriteBatcher {
    /// `batches` are all that lack their replies, written or not; `bytes` are not yet written.
    #[inline]
    pub fn next_step(
        &mut self,
        batches: usize,
        bytes: usize,
        now: impl Fn() -> Moment,
    ) -> NextStep {
        let gathered = batches - self.in_flight;
        if gathered == 0 {
            return NextStep::Hold;
        }
        if bytes < ENOUGH_BYTES && !self.has_slept {
            if self.is_nearby && gathered * 2 < self.in_flight {
                return NextStep::Hold;
            }
            if self.recent_peak >= BUSY_CLIENTS && gathered * 2 < self.recent_peak {
                self.has_slept = true;
                return NextStep::Sleep;
            }
        }
        if !self.is_nearby && self.in_flight == 0 {
            self.written_at = now();
        }
        self.recent_peak = batches.max(self.recent_peak * 7 / 8);
        (self.in_flight, self.has_slept) = (batches, false);
        NextStep::Write
    }

    #[inline]
    pub fn answered(&mut self, now: Moment) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.is_nearby |= now.since(self.written_at) < NEARBY;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: fn() -> Moment = || Moment(1_000_000);

    fn after_a_round(batches: usize, round_trip: Duration) -> WriteBatcher {
        let mut batcher = WriteBatcher::default();
        assert_eq!(batcher.next_step(batches, 100, START), NextStep::Write);
        (0..batches).for_each(|_| batcher.answered(START() + round_trip));
        batcher
    }

    #[test]
    fn a_few_clients_never_cause_a_sleep() {
        assert_eq!(after_a_round(7, GATHERING_TIME).next_step(1, 100, START), NextStep::Write);
    }

    #[test]
    fn many_clients_cause_one_sleep_for_each_write_until_they_have_gone() {
        let mut batcher = after_a_round(40, GATHERING_TIME);
        let mut sleeps = 0;
        while batcher.next_step(1, 100, START) == NextStep::Sleep {
            assert_eq!(batcher.next_step(1, 100, START), NextStep::Write);
            batcher.answered(START());
            sleeps += 1;
        }
        assert!((1..16).contains(&sleeps));
    }

    #[test]
    fn only_a_nearby_redis_is_waited_for() {
        for (round_trip, expected) in
            [(GATHERING_TIME, NextStep::Hold), (NEARBY * 2, NextStep::Write)]
        {
            let mut batcher = after_a_round(1, round_trip);
            assert_eq!(batcher.next_step(5, 100, START), NextStep::Write);
            assert_eq!(batcher.next_step(6, 100, START), expected);
        }
    }
}
