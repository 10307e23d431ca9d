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
        let outcome = Box::pin(self.connector.connect()).await.map_err(|cause| self.explain(cause));
        match &outcome {
            Err(error) => {
                self.health.upstream_connect_errors_total.fetch_add(1, Relaxed);
                self.record(Some(error));
            }
            // A handshake ends before the server has judged our certificate: only a check can tell.
            Ok(_) if *self.latest.lock() == Some(Err(io::ErrorKind::InvalidData)) => {}
            Ok(_) => self.record(None),
        }
        outcome
    }

    /// Keeps `upstream_up` true to life while no client's connection does.
    pub async fn keep_checking(self: Arc<Self>) {
        loop {
            let in_use = self.health.upstream_connections.load(Relaxed) > 0;
            if !(in_use && self.health.upstream_up.load(Relaxed)) {
                let failure = self.connector.check().await.err();
                self.record(failure.map(|cause| self.explain(cause)).as_ref());
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    fn explain(&self, cause: io::Error) -> io::Error {
        let address = self.connector.address();
        io::Error::new(cause.kind(), format!("cannot reach Redis at {address}: {cause}"))
    }

    fn record(&self, failure: Option<&io::Error>) {
        let now = Some(failure.map_or(Ok(()), |error| Err(error.kind())));
        let mut latest = self.latest.lock();
        if std::mem::replace(&mut *latest, now) == now {
            return;
        }
        if self.id == 0 {
            self.health.upstream_up.store(failure.is_none(), Relaxed);
        }
        match failure {
            None => info!("Redis at {} is reachable", self.connector.address()),
            Some(error) => warn!("{error}"),
        }
    }
}
