//! Lets a worker's light clients go first, before each batch of a very deep pipeline.
//!
//! Counting such a batch takes about as long as a whole round trip. If several batches ran in a row,
//! a client with one small request would wait for all of them. So they take turns, and the worker
//! serves every other ready socket before each turn. With no other clients, that costs one system call.

use tokio::sync::Mutex;
use tokio::task::yield_now;

/// A connection needs a turn while it has this many requests in flight.
pub(super) const BULK_REQUESTS: u64 = 1024;

/// tokio's mutex is first come, first served, so no pipeline is starved by the others.
#[derive(Default)]
pub(super) struct BulkTurns(Mutex<()>);

impl BulkTurns {
    /// The turn lasts until the caller next waits.
    pub async fn wait(&self) {
        let _first_in_line = self.0.lock().await;
        yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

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
}
