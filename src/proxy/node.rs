//! One upstream server, and whether it can be reached.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::{info, warn};

use super::gate::is_out_of_descriptors;
use super::throttle::Throttle;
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
    shortages: Throttle,
}

impl Node {
    pub fn new(id: u16, connector: Connector, health: Arc<Health>) -> Self {
        Self { id, connector, health, latest: Mutex::default(), shortages: Throttle::default() }
    }

    /// Another server of the same Cluster or Sentinel group.
    pub fn sibling(&self, id: u16, host: &str, port: u16) -> Self {
        Self::new(id, self.connector.sibling(host, port), Arc::clone(&self.health))
    }

    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    /// Connects, keeps the health figures, and logs a change between reachable and not.
    pub async fn connect(&self) -> io::Result<Stream> {
        // On the heap, or every connection would carry room for a TLS handshake all its life.
        match Box::pin(self.connector.connect()).await {
            Ok(stream) => {
                // A handshake ends before the server has judged our certificate: only a check tells.
                // Other nodes have none, and would count as unreachable for ever.
                if self.id != 0 || *self.latest.lock() != Some(Err(io::ErrorKind::InvalidData)) {
                    self.reached();
                }
                Ok(stream)
            }
            Err(cause) => {
                self.health.upstream_connect_errors_total.fetch_add(1, Relaxed);
                self.missed(&cause);
                Err(cause)
            }
        }
    }

    /// Keeps `upstream_up` true to life while no client's connection does.
    pub async fn keep_checking(self: Arc<Self>) {
        loop {
            let in_use = self.health.upstream_connections.load(Relaxed) > 0;
            if !(in_use && self.health.upstream_up.load(Relaxed)) {
                match self.connector.check().await {
                    Ok(()) => self.reached(),
                    Err(cause) => self.missed(&cause),
                }
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    fn reached(&self) {
        if self.changes_to(Ok(())) {
            info!("Redis at {} is reachable", self.connector.address());
        }
    }

    fn missed(&self, cause: &io::Error) {
        // Our own shortage says nothing about the server.
        if is_out_of_descriptors(cause) {
            if self.shortages.allows() {
                warn!("out of file descriptors for connections to Redis");
            }
        } else if self.changes_to(Err(cause.kind())) {
            warn!("cannot reach Redis at {}: {cause}", self.connector.address());
        }
    }

    fn changes_to(&self, state: Result<(), io::ErrorKind>) -> bool {
        let mut latest = self.latest.lock();
        if self.id == 0 {
            self.health.upstream_up.store(state.is_ok(), Relaxed);
        }
        latest.replace(state) != Some(state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::ConnectOptions;

    #[tokio::test]
    async fn after_a_tls_fault_only_the_checked_node_waits_for_its_check() {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let fault = io::ErrorKind::InvalidData;
        for (id, expected) in [(0, Err(fault)), (1, Ok(()))] {
            let address = server.local_addr().unwrap().into();
            let connector = Connector::new(address, ConnectOptions::default()).unwrap();
            let node = Node::new(id, connector, Arc::default());
            node.missed(&fault.into());
            node.connect().await.unwrap();
            assert_eq!(*node.latest.lock(), Some(expected));
        }
    }
}
