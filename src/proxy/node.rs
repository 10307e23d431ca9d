//! One upstream server, and whether it can be reached.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{info, warn};

use crate::net::{Connector, Stream};
use crate::stats::Health;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Node {
    /// 0 for `--upstream`.
    pub id: u16,
    connector: Connector,
    health: Arc<Health>,
    /// How the latest attempt ended, if there was one.
    latest: Mutex<Option<Result<(), io::ErrorKind>>>,
}

impl Node {
    pub fn new(id: u16, connector: Connector, health: Arc<Health>) -> Self {
        Self { id, connector, health, latest: Mutex::default() }
    }

    /// Another server of the same Cluster or Sentinel group.
    pub fn sibling(&self, id: u16, host: &str, port: u16) -> Self {
        Self::new(id, self.connector.sibling(host, port), Arc::clone(&self.health))
    }

    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    /// Connects, keeps the health figures, and logs a change between reachable and not.
    ///
    /// The error is one line for the client: `cannot reach Redis at ADDRESS: CAUSE`.
    pub async fn connect(&self) -> io::Result<Stream> {
        // On the heap, or every connection would carry room for a TLS handshake all its life.
        let outcome = Box::pin(self.attempt()).await;
        if outcome.is_err() {
            self.health.upstream_connect_errors_total.fetch_add(1, Relaxed);
        }
        outcome
    }

    /// Keeps `upstream_up` true to life while no client's connection does. It sends no command.
    pub async fn keep_checking(self: Arc<Self>) {
        loop {
            let in_use = self.health.upstream_connections.load(Relaxed) > 0;
            if !(in_use && self.health.upstream_up.load(Relaxed)) {
                drop(self.attempt().await);
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    async fn attempt(&self) -> io::Result<Stream> {
        let address = self.connector.address();
        let outcome = self.connector.connect().await.map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot reach Redis at {address}: {cause}"))
        });
        let now = Some(outcome.as_ref().map(drop).map_err(io::Error::kind));
        let mut latest = self.latest.lock();
        if std::mem::replace(&mut *latest, now) != now {
            if self.id == 0 {
                self.health.upstream_up.store(outcome.is_ok(), Relaxed);
            }
            match &outcome {
                Ok(_) => info!("Redis at {address} is reachable"),
                Err(error) => warn!("{error}"),
            }
        }
        outcome
    }
}
