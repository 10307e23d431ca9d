//! Lets a worker's light clients go first, before each batch of a very deep pipeline.
//!
//! Recording the statistics of such a batch takes about as long as a round trip to Redis. If several
//! batches ran in a row, a client with one small request would wait for all of them. So they take
//! turns, and the worker serves every other ready socket before each turn.
//!
//! On a worker with many busy light clients, that would leave the pipelines only a few turns a
//! second. So the work for light clients earns credit, with which a batch runs without waiting.

use std::cell::Cell;

use tokio::sync::Mutex;
use tokio::task::yield_now;

/// A connection needs a turn while it has this many requests in flight.
pub(super) const BULK_REQUESTS: u64 = 1024;
/// This many polls of light clients take about as long as one batch.
const POLLS_PER_BATCH: u32 = 8;
/// Credit is for the light clients that are busy now, so little of it can be saved up.
const MAX_CREDIT: u32 = 32 * POLLS_PER_BATCH;

#[derive(Default)]
pub(super) struct BulkTurns {
    /// tokio's mutex is first come, first served, so no pipeline is starved by the others.
    line: Mutex<()>,
    credit: Cell<u32>,
}

impl BulkTurns {
    /// Call this for each poll of a connection that needs no turn.
    #[inline]
    pub fn count_light_poll(&self) {
        self.credit.set(MAX_CREDIT.min(self.credit.get() + 1));
    }

    /// The turn lasts until the caller next waits.
    pub async fn wait(&self) {
        if let Some(left) = self.credit.get().checked_sub(POLLS_PER_BATCH) {
            return self.credit.set(left);
        }
        let _first_in_line = self.line.lock().await;
        yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::pin::pin;
    use std::rc::Rc;
    use std::task::{Context, Waker};

    use tokio::io::AsyncReadExt;
    use tokio::net::UnixStream;
    use tokio::runtime::{Builder, LocalOptions};
    use tokio::task::spawn_local;

    use super::*;

    #[test]
    fn a_socket_that_turns_ready_during_one_turn_is_served_before_the_next() {
        let runtime =
            Builder::new_current_thread().enable_io().build_local(LocalOptions::default());
        let order = Rc::new(RefCell::new(String::new()));
        runtime.unwrap().block_on(async {
            let (sender, mut receiver) = UnixStream::pair().unwrap();
            let (turns, sender) = (Rc::new(BulkTurns::default()), Rc::new(sender));
            sender.writable().await.unwrap();
            for name in ['a', 'b', 'c'] {
                let (turns, sender, order) = (turns.clone(), sender.clone(), order.clone());
                spawn_local(async move {
                    for _ in 0..2 {
                        turns.wait().await;
                        order.borrow_mut().push(name);
                        sender.try_write(b".").unwrap();
                    }
                });
            }
            for _ in 0..6 {
                let light = receiver.read_u8().await.unwrap();
                order.borrow_mut().push(light.into());
            }
        });
        assert_eq!(*order.borrow(), "a.b.c.a.b.c.");
    }

    #[test]
    fn busy_light_clients_let_batches_run_without_waiting() {
        let (turns, cx) = (BulkTurns::default(), &mut Context::from_waker(Waker::noop()));
        for (polls, batches) in [(7, 0), (17, 3), (100_000, 32)] {
            (0..polls).for_each(|_| turns.count_light_poll());
            let at_once = (0..).take_while(|_| pin!(turns.wait()).poll(cx).is_ready());
            assert_eq!(at_once.count(), batches);
        }
    }
}
