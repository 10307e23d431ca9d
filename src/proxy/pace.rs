//! When a shared connection writes what has gathered.
//!
//! Each write costs both ends a system call. So while a nearby Redis is still answering earlier
//! requests, later ones gather, at no cost to them but part of a short round trip. For a distant
//! Redis that would be too long, and nothing is held back.

use std::time::Duration;

use crate::clock::Moment;

/// Redis is nearby if it has ever answered this quickly.
const NEARBY: Duration = Duration::from_micros(300);
/// More than this gains nothing by waiting.
const ENOUGH_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Pace {
    /// How many clients' batches are written and not yet answered.
    in_flight: usize,
    written_at: Moment,
    is_nearby: bool,
    /// The socket did not take all of the last write.
    pub is_cut_short: bool,
}

impl Pace {
    /// Whether to write now. `batches` are all that lack their replies, written or not.
    #[inline]
    pub fn releases(&mut self, batches: usize, bytes: usize) -> bool {
        static MODE: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
            std::env::var("KW_HOLD").map_or(0, |v| v.parse().unwrap_or(0))
        });
        let gathered = batches - self.in_flight;
        let gathers = self.is_nearby
            && bytes < ENOUGH_BYTES
            && match *MODE {
                0 => false,
                1 => self.in_flight > 0,
                2 => gathered < self.in_flight,
                _ => gathered * 2 < self.in_flight,
            };
        if !self.is_cut_short && (gathered == 0 || gathers) {
            return false;
        }
        if !self.is_nearby && self.in_flight == 0 {
            self.written_at = Moment::now();
        }
        self.in_flight = batches;
        true
    }

    #[inline]
    pub fn answered(&mut self, now: Moment) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.is_nearby |= now.since(self.written_at) < NEARBY;
    }
}
