//! The worker threads. A connection stays on the worker that it was handed to.
//!
//! A worker's runtime has no timer of ours while it only relays: a pending one costs on every turn.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{LocalSet, spawn_local};
use tracing::warn;

use super::throttle::Throttle;
use super::{Node, Worker};
use crate::net::{Accepted, Acceptor};
use crate::session::Common;
use crate::stats::{Health, Stats};
use crate::threads;

enum Order {
    Serve(Accepted, Arc<Node>, Seat),
    CloseAtReplyBoundaries,
}

/// Counts one client, in the process and on its worker, until it is dropped.
struct Seat(Arc<Desk>);

impl Seat {
    fn take(desk: &Arc<Desk>) -> Self {
        desk.health.client_connections.fetch_add(1, Relaxed);
        desk.health.client_connections_total.fetch_add(1, Relaxed);
        Self(Arc::clone(desk))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.health.client_connections.fetch_sub(1, Relaxed);
    }
}

/// One worker's means to take a client in. Its reference count is that worker's load.
struct Desk {
    acceptor: Acceptor,
    health: Arc<Health>,
    failures: Throttle,
}

pub struct Pool {
    workers: Vec<(Arc<Desk>, UnboundedSender<Order>)>,
}

impl Pool {
    /// Starts one thread for each of `stats`. They end with the pool.
    pub fn start(
        common: &Arc<Common>,
        stats: impl IntoIterator<Item = Arc<Mutex<Stats>>>,
        multiplex: bool,
        acceptor: &Acceptor,
    ) -> io::Result<Self> {
        let mut workers = Vec::new();
        for (number, stats) in stats.into_iter().enumerate() {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            // Shared connections time their own naps.
            if !multiplex {
                runtime.on_thread_park(super::crowd::nap_if_crowded);
            }
            let runtime = runtime.enable_all().build()?;
            let (sender, orders) = unbounded_channel();
            let (acceptor, health) = (acceptor.clone(), Arc::clone(&common.health));
            let desk = Desk { acceptor, health, failures: Throttle::default() };
            workers.push((Arc::new(desk), sender));
            let common = Arc::clone(common);
            threads::start_with(&format!("worker-{number}"), runtime, move |runtime| {
                let tasks = LocalSet::new();
                // A task of its own, so that it is not polled whenever a connection is.
                tasks.spawn_local(async move {
                    obey(Worker::new(common, stats, multiplex), orders).await;
                });
                runtime.block_on(tasks);
            })?;
        }
        Ok(Self { workers })
    }

    /// Hands the client to the worker that has the fewest.
    pub(super) fn serve(&self, client: Accepted, node: Arc<Node>) {
        let idlest = self.workers.iter().min_by_key(|(desk, _)| Arc::strong_count(desk));
        if let Some((desk, orders)) = idlest {
            // Were the worker gone, the returned order would close the connection.
            let _ = orders.send(Order::Serve(client, node, Seat::take(desk)));
        }
    }

    pub(super) fn close_at_reply_boundaries(&self) {
        for (_, orders) in &self.workers {
            let _ = orders.send(Order::CloseAtReplyBoundaries);
        }
    }
}

async fn obey(worker: Rc<Worker>, mut orders: UnboundedReceiver<Order>) {
    while let Some(order) = orders.recv().await {
        match order {
            Order::Serve(client, node, seat) => {
                spawn_local(serve(Rc::clone(&worker), client, node, seat));
            }
            Order::CloseAtReplyBoundaries => worker.close_at_reply_boundaries(),
        }
    }
}

async fn serve(worker: Rc<Worker>, client: Accepted, node: Arc<Node>, seat: Seat) {
    let (desk, peer) = (&seat.0, client.peer);
    let stream = match desk.acceptor.open(client).await {
        Ok(stream) => stream,
        // A TCP health check, which leaves without a word.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return,
        Err(error) => {
            desk.health.client_refusals_total.fetch_add(1, Relaxed);
            if desk.failures.allows() {
                warn!(client = peer.map(tracing::field::display), "refused a client: {error}");
            }
            return;
        }
    };
    worker.serve(stream, peer, node).await;
}
