//! Accepting clients, or turning them away with a reason.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::Interest;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tracing::{error, warn};

use super::throttle::Throttle;
use super::{Node, Pool};
use crate::net::{Accepted, Listener};
use crate::stats::Health;

/// Descriptors kept for listeners, the admin port and the files that are reloaded.
const RESERVED_FILES: u64 = 128;
/// More than one, because a worker may take a descriptor in the moment that it is given up.
const SPARE_FILES: usize = 4;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Listeners, each with the server that its clients are for. More may come at any time.
pub type Entrances = UnboundedReceiver<(Listener, Arc<Node>)>;

pub struct Gate {
    pub(super) pool: Pool,
    pub(super) health: Arc<Health>,
    max_clients: u64,
    /// The setting that `max_clients` comes from.
    limit_name: &'static str,
    /// Given up when no descriptor is left, to accept a client and tell it so.
    spares: Mutex<Vec<File>>,
    complaints: Throttle,
}

impl Gate {
    /// Raises the limit on open files, and admits no more clients than it has room for.
    pub fn new(pool: Pool, health: Arc<Health>, wanted: u64) -> Arc<Self> {
        let files = raise_file_limit();
        let room = (files - RESERVED_FILES.min(files / 2)) / 2;
        let mut limit_name = "max_clients";
        if room < wanted {
            limit_name = "the limit on open files";
            warn!("the limit of {files} open files leaves room for {room} clients, not {wanted}");
        }
        let (spares, complaints) = Default::default();
        let max_clients = wanted.min(room);
        Arc::new(Self { pool, health, max_clients, limit_name, spares, complaints })
    }

    /// Accepts until the future is dropped, which closes the listeners.
    pub(super) async fn admit(self: &Arc<Self>, mut entrances: Entrances) {
        self.restock();
        let mut listeners = JoinSet::new();
        while let Some((listener, node)) = entrances.recv().await {
            let gate = Arc::clone(self);
            listeners.spawn(async move {
                let address = listener.address().clone();
                if let Err(cause) = gate.admit_from(listener, node).await {
                    error!("cannot accept clients on {address}: {cause}");
                }
            });
        }
        listeners.join_all().await;
    }

    async fn admit_from(&self, listener: Listener, node: Arc<Node>) -> io::Result<()> {
        let readiness = listener.readiness()?;
        loop {
            let accept = || {
                let outcome = self.admit_one(&listener, &node);
                self.restock();
                outcome
            };
            if let Err(cause) = readiness.async_io(Interest::READABLE, accept).await {
                if self.complaints.allows() {
                    warn!("cannot accept a client: {cause}");
                }
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }

    fn admit_one(&self, listener: &Listener, node: &Arc<Node>) -> io::Result<()> {
        match listener.accept() {
            Ok(client) if self.health.client_connections.load(Relaxed) < self.max_clients => {
                self.pool.serve(client, Arc::clone(node));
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

    fn restock(&self) {
        let mut spares = self.spares.lock();
        let missing = SPARE_FILES - spares.len();
        spares.extend((0..missing).map_while(|_| File::open("/dev/null").ok()));
    }

    fn refuse(&self, listener: &Listener, client: Accepted, reason: &str) {
        self.health.client_refusals_total.fetch_add(1, Relaxed);
        if self.complaints.allows() {
            warn!("refusing new clients: {reason}");
        }
        // Plain text would be noise to a TLS client, and a handshake is work that is not to spare.
        if !listener.address().is_tls() {
            // It starts as Redis's own refusal does, which clients know to retry.
            let farewell = format!("-ERR max number of clients reached (keyweir: {reason})\r\n");
            client.dismiss(farewell.as_bytes());
        }
    }
}

pub(super) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

/// Returns the limit that is then in force.
fn raise_file_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    if raised.is_ok() { maximum } else { current }.unwrap_or(u64::MAX)
}
