//! Keeps readers from starving traffic.
//!
//! A snapshot holds each worker's lock for a moment, and rendering it takes CPU. So answers are
//! made one at a time with a rest after each, and those who wait for the same answer share it. No
//! answer is older than its request, and none is kept once it is sent.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, sleep_until};

/// The rest lasts this many times as long as the work, which so takes a tenth of a core at most.
const REST_FACTOR: u32 = 9;
/// Work that was merely descheduled looks long, and must not hold up the next scrape for seconds.
const LONGEST_REST: Duration = Duration::from_millis(500);

pub(super) struct Turns<Q, A> {
    rested_at: Mutex<Instant>,
    awaited: parking_lot::Mutex<HashMap<Q, Weak<OnceCell<A>>>>,
}

impl<Q: Eq + Hash, A: Clone> Turns<Q, A> {
    pub fn new() -> Self {
        Self { rested_at: Mutex::new(Instant::now()), awaited: parking_lot::Mutex::default() }
    }

    pub async fn answer(&self, question: Q, make: impl FnOnce() -> A) -> A {
        let in_turn = || async {
            let mut rested_at = self.rested_at.lock().await;
            sleep_until(*rested_at).await;
            let start = Instant::now();
            let answer = make();
            *rested_at = Instant::now() + (start.elapsed() * REST_FACTOR).min(LONGEST_REST);
            answer
        };
        self.join(question).get_or_init(in_turn).await.clone()
    }

    /// The place of an answer that has not been made yet.
    fn join(&self, question: Q) -> Arc<OnceCell<A>> {
        let mut awaited = self.awaited.lock();
        awaited.retain(|_, place| place.upgrade().is_some_and(|place| !place.initialized()));
        let known = awaited.entry(question).or_default();
        let place = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&place);
        place
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn those_who_wait_together_share_an_answer_and_latecomers_get_a_new_one() {
        let turns = Turns::new();
        let made = Cell::new(0);
        let make = || made.replace(made.get() + 1);
        let busy = turns.rested_at.lock().await;
        let answers = tokio::join!(
            biased;
            turns.answer("a", make),
            turns.answer("b", make),
            turns.answer("a", make),
            async move { drop(busy) },
        );
        assert_eq!(answers, (0, 1, 0, ()));
        assert_eq!(turns.answer("a", make).await, 2);
    }

    #[tokio::test]
    async fn work_is_followed_by_a_longer_rest() {
        let turns = Turns::new();
        let work = Duration::from_millis(5);
        let start = Instant::now();
        turns.answer(1, || std::thread::sleep(work)).await;
        turns.answer(2, || ()).await;
        assert!(start.elapsed() >= work * (1 + REST_FACTOR));
    }
}
