//! Under load, a worker sleeps for a moment before it looks for more to do. It is then woken once
//! for many sockets, not once for each, which saves more time than it takes.

use std::cell::Cell;
use std::time::Duration;

/// Shorter than any timer of the runtime's.
pub(super) const NAP: Duration = Duration::from_micros(50);
/// With this many clients waiting at once, more are sure to come during a nap.
const CROWD: usize = 8;
/// A worker that had this many to serve in one go is behind, and a nap would only add to that.
const BACKLOG: usize = 48;

/// The most clients that waited at once lately.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Crowd(usize);

impl Crowd {
    #[must_use]
    pub fn after(self, clients: usize) -> Self {
        Self(clients.max(self.0 * 7 / 8))
    }

    /// `None` for a few clients, who never wait for a nap.
    pub fn size(self) -> Option<usize> {
        (self.0 >= CROWD).then_some(self.0)
    }
}

thread_local! {
    static SERVED: Cell<usize> = const { Cell::new(0) };
    static LATELY: Cell<Crowd> = const { Cell::new(Crowd(0)) };
}

#[inline]
pub(super) fn count_one() {
    SERVED.set(SERVED.get() + 1);
}

/// To be called when the worker has run out of things to do.
pub(super) fn nap_if_crowded() {
    let served = SERVED.take();
    LATELY.set(LATELY.get().after(served));
    if LATELY.get().size().is_some() && served < BACKLOG {
        std::thread::sleep(NAP);
    }
}
