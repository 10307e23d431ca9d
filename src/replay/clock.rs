//! Follows the time of one log, and notices when it runs backwards.
//!
//! Logs that were joined with `cat` look like one log whose clock jumps back. Counted as one, all
//! the later requests would fall into a single moment, and every rate would be wrong.

use std::time::Duration;

use super::line::{Head, number};
use crate::clock::Moment;

/// A server's threads can print slightly out of order, and its clock can be corrected.
const TOLERATED_STEP_BACK: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct LogClock {
    latest: Moment,
    is_dragonfly: bool,
    /// MONITOR's `OK` came after the latest request, so another recording begins.
    was_restarted: bool,
}

impl LogClock {
    /// The time on a line. `None` if its fraction of a second has no form that a server prints.
    pub fn time_of(&mut self, head: &Head) -> Option<Moment> {
        // Dragonfly prints the microseconds without leading zeros, and then a stray `6`. So its
        // `.4081556` is 408,155 µs, and its `.51236` is 5,123 µs.
        let unpadded = head.fraction.strip_suffix(b"6").filter(|digits| digits.len() <= 6);
        self.is_dragonfly = unpadded.is_some() && (self.is_dragonfly || head.fraction.len() != 6);
        let micros = if self.is_dragonfly { unpadded } else { head.fraction.get(..6) };
        Some(Moment(head.seconds * 1_000_000 + number(micros?)?))
    }

    /// Moves on to a request's time. If that lies too far back, the error says how far.
    pub fn advance(&mut self, at: Moment) -> Result<(), Duration> {
        let is_new_recording = std::mem::take(&mut self.was_restarted);
        let tolerated = if is_new_recording { Duration::ZERO } else { TOLERATED_STEP_BACK };
        let step_back = self.latest.since(at);
        self.latest = self.latest.max(at);
        if step_back > tolerated { Err(step_back) } else { Ok(()) }
    }

    pub fn restart(&mut self) {
        self.was_restarted = true;
    }

    pub fn now(&self) -> Moment {
        self.latest
    }
}
