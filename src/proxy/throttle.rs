//! Keeps a fault that repeats for each connection from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PAUSE: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(super) struct Throttle(Mutex<Option<Instant>>);

impl Throttle {
    pub(super) fn allows(&self) -> bool {
        let mut latest = self.0.lock();
        let due = latest.is_none_or(|at| at.elapsed() >= PAUSE);
        if due {
            *latest = Some(Instant::now());
        }
        due
    }
}
