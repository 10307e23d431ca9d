//! Limits the CPU time that HTTP clients can take from the Redis traffic.
//!
//! A snapshot holds each worker's lock for a moment, and rendering it takes CPU. So responses are
//! computed one at a time, with a pause after each. Clients that wait for the same response share
//! one computation (single-flight). Nothing is cached: no response is older than its request.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, sleep_until};

/// The pause is this many times as long as the work, so the work takes at most a tenth of a core.
const PAUSE_FACTOR: u32 = 9;
/// Work also looks long when the thread had to wait for a CPU. That must not delay the next scrape
/// for seconds.
const MAX_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct SingleFlight<K, V> {
    next_start: Mutex<Instant>,
    in_flight: parking_lot::Mutex<HashMap<K, Weak<OnceCell<V>>>>,
}

impl<K: Eq + Hash, V: Clone> SingleFlight<K, V> {
    pub fn new() -> Self {
        Self { next_start: Mutex::new(Instant::now()), in_flight: parking_lot::Mutex::default() }
    }

    pub async fn run(&self, key: K, compute: impl Future<Output = V>) -> V {
        let compute_alone = || async {
            let mut next_start = self.next_start.lock().await;
            sleep_until(*next_start).await;
            let start = Instant::now();
            let value = compute.await;
            *next_start = Instant::now() + (start.elapsed() * PAUSE_FACTOR).min(MAX_PAUSE);
            value
        };
        self.join(key).get_or_init(compute_alone).await.clone()
    }

    /// The cell that all callers with this key share, until its value has been computed.
    fn join(&self, key: K) -> Arc<OnceCell<V>> {
        let mut in_flight = self.in_flight.lock();
        in_flight.retain(|_, cell| cell.upgrade().is_some_and(|cell| !cell.initialized()));
        let known = in_flight.entry(key).or_default();
        let cell = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&cell);
        cell
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn those_who_wait_together_share_an_answer_and_latecomers_get_a_new_one() {
        let flights = SingleFlight::new();
        let computed = Cell::new(0);
        let compute = async || computed.replace(computed.get() + 1);
        let busy = flights.next_start.lock().await;
        let answers = tokio::join!(
            biased;
            flights.run("a", compute()),
            flights.run("b", compute()),
            flights.run("a", compute()),
            async move { drop(busy) },
        );
        assert_eq!(answers, (0, 1, 0, ()));
        assert_eq!(flights.run("a", compute()).await, 2);
    }

    #[tokio::test]
    async fn work_is_followed_by_a_longer_pause() {
        let flights = SingleFlight::new();
        let work = Duration::from_millis(5);
        let start = Instant::now();
        flights.run(1, async { std::thread::sleep(work) }).await;
        flights.run(2, async {}).await;
        assert!(start.elapsed() >= work * (1 + PAUSE_FACTOR));
    }
}
