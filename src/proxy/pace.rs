//! When a shared connection writes what has gathered.
//!
//! Each write costs both ends a system call and often a wake-up, so under load it pays to let
//! requests gather for a moment. A client that is alone, or one of a few, never waits.

use std::time::Duration;

use super::crowd::Crowd;
use crate::clock::Moment;

/// Redis is nearby if it has ever answered this quickly. Only then is its answer worth waiting for.
const NEARBY: Duration = Duration::from_micros(300);
/// More than this gains nothing by waiting.
const ENOUGH_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Move {
    Write,
    /// Nothing is to be written before more requests or replies have come.
    Hold,
    /// Sleep, take in what has come meanwhile, and ask again.
    Nap,
}

#[derive(Debug, Default)]
pub(super) struct Pace {
    /// How many clients' batches are written and not yet answered.
    in_flight: usize,
    crowd: Crowd,
    has_napped: bool,
    written_at: Moment,
    is_nearby: bool,
}

impl Pace {
    /// `batches` are all that lack their replies, written or not; `bytes` are not yet written.
    #[inline]
    pub fn next_move(&mut self, batches: usize, bytes: usize, now: impl Fn() -> Moment) -> Move {
        let gathered = batches - self.in_flight;
        if gathered == 0 {
            return Move::Hold;
        }
        if bytes < ENOUGH_BYTES && !self.has_napped {
            if self.is_nearby && gathered * 2 < self.in_flight {
                return Move::Hold;
            }
            if self.crowd.size().is_some_and(|crowd| gathered * 2 < crowd) {
                self.has_napped = true;
                return Move::Nap;
            }
        }
        if !self.is_nearby && self.in_flight == 0 {
            self.written_at = now();
        }
        self.crowd = self.crowd.after(batches);
        (self.in_flight, self.has_napped) = (batches, false);
        Move::Write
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
    use crate::proxy::crowd::NAP;

    const START: fn() -> Moment = || Moment(1_000_000);

    fn after_a_round(batches: usize, round_trip: Duration) -> Pace {
        let mut pace = Pace::default();
        assert_eq!(pace.next_move(batches, 100, START), Move::Write);
        (0..batches).for_each(|_| pace.answered(START() + round_trip));
        pace
    }

    #[test]
    fn a_few_clients_never_nap() {
        assert_eq!(after_a_round(7, NAP).next_move(1, 100, START), Move::Write);
    }

    #[test]
    fn a_crowd_naps_once_for_each_write_until_it_has_gone() {
        let mut pace = after_a_round(40, NAP);
        let mut naps = 0;
        while pace.next_move(1, 100, START) == Move::Nap {
            assert_eq!(pace.next_move(1, 100, START), Move::Write);
            pace.answered(START());
            naps += 1;
        }
        assert!((1..16).contains(&naps));
    }

    #[test]
    fn only_a_nearby_redis_is_waited_for() {
        for (round_trip, expected) in [(NAP, Move::Hold), (NEARBY * 2, Move::Write)] {
            let mut pace = after_a_round(1, round_trip);
            assert_eq!(pace.next_move(5, 100, START), Move::Write);
            assert_eq!(pace.next_move(6, 100, START), expected);
        }
    }
}
