//! The worker threads, as the accepting thread sees them. A connection stays on the worker that it
//! was handed to.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tracing::warn;

use super::LOG_RATE;
use super::load::UpstreamLoad;
use super::node::Node;
use super::worker::Worker;
use super::worker_context::WorkerContext;
use crate::clock::Moment;
use crate::net::{Accepted, Acceptor};
use crate::rate::Bucket;
use crate::session::Shared;
use crate::stats::{Health, Stats};
use crate::threads;

enum WorkerMessage {
    Serve(Accepted, Arc<Node>, ConnectionGuard),
    Sample(oneshot::Sender<UpstreamLoad>),
    ShutDown,
}

/// Counts one client, in the process and on its worker, until it is dropped.
struct ConnectionGuard(Arc<WorkerHandle>);

impl ConnectionGuard {
    fn new(worker: &Arc<WorkerHandle>) -> Self {
        worker.health.client_connections.fetch_add(1, Relaxed);
        worker.health.client_connections_total.fetch_add(1, Relaxed);
        Self(Arc::clone(worker))
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.0.health.client_connections.fetch_sub(1, Relaxed);
    }
}

/// What one worker needs to take a client in. Its reference count is that worker's load.
struct WorkerHandle {
    acceptor: Acceptor,
    health: Arc<Health>,
    failure_log: Bucket,
}

pub struct Workers {
    workers: Vec<(Arc<WorkerHandle>, UnboundedSender<WorkerMessage>)>,
}

impl Workers {
    /// Starts one thread for each of `stats`. They end when this is dropped.
    pub fn start(
        shared: &Arc<Shared>,
        stats: impl IntoIterator<Item = Arc<Mutex<Stats>>>,
        multiplex: bool,
        acceptor: &Acceptor,
    ) -> io::Result<Self> {
        let mut workers = Vec::new();
        for (number, stats) in stats.into_iter().enumerate() {
            let (sender, messages) = unbounded_channel();
            let (acceptor, health) = (acceptor.clone(), Arc::clone(&shared.health));
            workers.push((
                Arc::new(WorkerHandle { acceptor, health, failure_log: Bucket::default() }),
                sender,
            ));
            let shared = Arc::clone(shared);
            threads::start_async(&format!("worker-{number}"), async move || {
                let worker = Worker::new(WorkerContext::new(shared, stats), multiplex);
                run_worker(Rc::new(worker), messages).await;
            })?;
        }
        Ok(Self { workers })
    }

    pub(super) fn count(&self) -> usize {
        self.workers.len()
    }

    /// Hands the client to the worker that has the fewest.
    pub(super) fn serve(&self, client: Accepted, node: Arc<Node>) {
        let idlest = self.workers.iter().min_by_key(|(worker, _)| Arc::strong_count(worker));
        if let Some((worker, messages)) = idlest {
            // If the worker is gone, dropping the message closes the connection.
            let _ = messages.send(WorkerMessage::Serve(client, node, ConnectionGuard::new(worker)));
        }
    }

    /// Asks a worker what its connections are waiting for. One that is stuck or gone never answers.
    pub(super) fn sample(&self, number: usize) -> oneshot::Receiver<UpstreamLoad> {
        let (sender, receiver) = oneshot::channel();
        if let Some((_, messages)) = self.workers.get(number) {
            let _ = messages.send(WorkerMessage::Sample(sender));
        }
        receiver
    }

    /// Makes every connection take no more requests, and close once its replies are out.
    pub(super) fn shut_down(&self) {
        for (_, messages) in &self.workers {
            let _ = messages.send(WorkerMessage::ShutDown);
        }
    }
}

async fn run_worker(worker: Rc<Worker>, mut messages: UnboundedReceiver<WorkerMessage>) {
    while let Some(message) = messages.recv().await {
        match message {
            WorkerMessage::Serve(client, node, guard) => {
                spawn_local(serve(Rc::clone(&worker), client, node, guard));
            }
            WorkerMessage::Sample(answer) => drop(answer.send(worker.sample())),
            WorkerMessage::ShutDown => worker.shut_down(),
        }
    }
}

async fn serve(worker: Rc<Worker>, client: Accepted, node: Arc<Node>, guard: ConnectionGuard) {
    let (handle, peer) = (&guard.0, client.peer);
    let stream = match handle.acceptor.open(client).await {
        Ok(stream) => stream,
        // A TCP health check connects and leaves without sending anything.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return,
        Err(error) => {
            handle.health.client_refusals_total.fetch_add(1, Relaxed);
            if handle.failure_log.admits(LOG_RATE, Moment::now()) {
                warn!(client = peer.map(tracing::field::display), "refused a client: {error}");
            }
            return;
        }
    };
    worker.serve(stream, peer, node).await;
}
