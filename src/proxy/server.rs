//! Accepts clients and hands them to the workers, or turns them away with a reason.
//!
//! A client is turned away when there are too many, or when no file descriptor is left.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::Interest;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tracing::{error, warn};

use super::LOG_RATE;
use super::node::{Node, is_out_of_descriptors};
use super::workers::Workers;
use crate::clock::Moment;
use crate::net::{Accepted, Listener};
use crate::rate::Bucket;
use crate::stats::Health;

/// Descriptors kept for listeners, the admin port and the files that are reloaded.
const RESERVED_FILES: u64 = 128;
/// More than one, because a worker may take a descriptor in the moment that it is given up.
const SPARE_FILES: usize = 4;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Listeners, each with the server that its clients are for. More may come at any time.
pub type NewListeners = UnboundedReceiver<(Listener, Arc<Node>)>;

pub struct Server {
    pub(super) workers: Workers,
    pub(super) health: Arc<Health>,
    max_clients: u64,
    /// The setting that `max_clients` comes from.
    limit_name: &'static str,
    /// Given up when no descriptor is left, to accept a client and tell it so.
    spares: Mutex<Vec<File>>,
    refusal_log: Bucket,
}

impl Server {
    /// Raises the limit on open files, and admits no more clients than it has room for.
    pub fn new(workers: Workers, health: Arc<Health>, wanted: u64) -> Arc<Self> {
        let files = raise_file_limit();
        let room = (files - RESERVED_FILES.min(files / 2)) / 2;
        let mut limit_name = "max_clients";
        if room < wanted {
            limit_name = "the limit on open files";
            warn!("the limit of {files} open files leaves room for {room} clients, not {wanted}");
        }
        let (spares, refusal_log) = Default::default();
        let max_clients = wanted.min(room);
        Arc::new(Self { workers, health, max_clients, limit_name, spares, refusal_log })
    }

    /// Accepts until the future is dropped, which closes the listeners.
    pub(super) async fn accept_all(self: &Arc<Self>, mut new_listeners: NewListeners) {
        self.reopen_spares();
        let mut listeners = JoinSet::new();
        while let Some((listener, node)) = new_listeners.recv().await {
            let server = Arc::clone(self);
            listeners.spawn(async move {
                let address = listener.address().clone();
                if let Err(cause) = server.accept_from(listener, node).await {
                    error!("cannot accept clients on {address}: {cause}");
                }
            });
        }
        listeners.join_all().await;
    }

    async fn accept_from(&self, listener: Listener, node: Arc<Node>) -> io::Result<()> {
        let readiness = listener.readiness()?;
        loop {
            let accept = || {
                let outcome = self.accept_one(&listener, &node);
                self.reopen_spares();
                outcome
            };
            if let Err(cause) = readiness.async_io(Interest::READABLE, accept).await {
                if self.refusal_log.admits(LOG_RATE, Moment::now()) {
                    warn!("cannot accept a client: {cause}");
                }
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }

    fn accept_one(&self, listener: &Listener, node: &Arc<Node>) -> io::Result<()> {
        match listener.accept() {
            Ok(client) if self.health.client_connections.load(Relaxed) < self.max_clients => {
                self.workers.serve(client, Arc::clone(node));
            }
            Ok(client) => {
                let reason = format!("{} allows {}", self.limit_name, self.max_clients);
                self.refuse(listener, client, &reason);
            }
            Err(error) if is_out_of_descriptors(&error) => {
                drop(self.spares.lock().pop());
                self.refuse(listener, listener.accept()?, "out of file descriptors");
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn reopen_spares(&self) {
        let mut spares = self.spares.lock();
        let missing = SPARE_FILES - spares.len();
        spares.extend((0..missing).map_while(|_| File::open("/dev/null").ok()));
    }

    fn refuse(&self, listener: &Listener, client: Accepted, reason: &str) {
        self.health.client_refusals_total.fetch_add(1, Relaxed);
        if self.refusal_log.admits(LOG_RATE, Moment::now()) {
            warn!("refusing new clients: {reason}");
        }
        // Plain text would be noise to a TLS client, and a handshake is work that is not to spare.
        if !listener.address().is_tls() {
            // It starts as Redis's own refusal does, which clients know to retry.
            let refusal = format!("-ERR max number of clients reached (keyweir: {reason})\r\n");
            client.dismiss(refusal.as_bytes());
        }
    }
}

/// Returns the limit that is then in force.
fn raise_file_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    if raised.is_ok() { maximum } else { current }.unwrap_or(u64::MAX)
}
