//! Decides when a client that holds up a shared connection is closed.
//!
//! Replies for a slow client are buffered so that the clients behind it can go on. Once the worker's
//! allowance for that is used up, the connection waits for the slow client. A client that keeps
//! reading is never closed, however slowly it reads. One that takes nothing for two seconds is. The
//! clients behind it have then waited long enough, so further stalled ones get much less time.

use std::time::Duration;

use crate::clock::Moment;

const READ_TIMEOUT: Duration = Duration::from_secs(2);
const SHORT_READ_TIMEOUT: Duration = Duration::from_millis(100);
/// TCP opens its window in steps, so a client that is known to read slowly can seem silent for long.
const READING_TIMEOUT: Duration = Duration::from_secs(30);
/// How often the client's progress is looked at.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(25);
/// Socket buffers take some bytes even if the client reads none, so it must make progress this many
/// times to count as reading.
const READING_AFTER: u8 = 3;

#[derive(Clone, Copy, Debug)]
struct Progress {
    at: Moment,
    written: u64,
    times: u8,
}

#[derive(Debug, Default)]
pub(super) struct SlowReaderWatch {
    client: Option<Progress>,
    has_closed_one: bool,
}

impl SlowReaderWatch {
    /// Takes how many bytes the client has taken since it connected. Returns whether to close it.
    pub fn has_stalled(&mut self, written: u64, now: Moment) -> bool {
        let last = self.client.get_or_insert(Progress { at: now, written, times: 0 });
        if written != last.written {
            *last = Progress { at: now, written, times: last.times.saturating_add(1) };
        }
        let timeout = match (last.times >= READING_AFTER, self.has_closed_one) {
            (true, _) => READING_TIMEOUT,
            (false, false) => READ_TIMEOUT,
            (false, true) => SHORT_READ_TIMEOUT,
        };
        let has_stalled = now.since(last.at) >= timeout;
        self.has_closed_one |= has_stalled;
        has_stalled
    }

    /// The next replies are another client's.
    #[inline]
    pub fn next_client(&mut self) {
        self.client = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Moment {
        Moment(millis * 1000)
    }

    #[test]
    fn a_client_that_keeps_reading_is_never_closed() {
        let mut watch = SlowReaderWatch::default();
        assert!((0..1000).all(|step| !watch.has_stalled(step / 3, at(step * 600))));
    }

    #[test]
    fn stalled_clients_do_not_add_up() {
        let (mut watch, mut millis) = (SlowReaderWatch::default(), 0);
        for _ in 0..8 {
            while !watch.has_stalled(0, at(millis)) {
                millis += 50;
            }
            watch.next_client();
        }
        assert_eq!(millis, 2000 + 7 * 100);
    }
}
