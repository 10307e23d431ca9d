//! One upstream server, and whether it can be reached.
//!
//! The log gets one line when that changes, and not one for each client that fails to connect.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::io::Errno;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tracing::{info, warn};

use super::LOG_RATE;
use crate::clock::Moment;
use crate::net::{Connector, Stream};
use crate::rate::Bucket;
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
    shortage_log: Bucket,
}

impl Node {
    pub fn new(id: u16, connector: Connector, health: Arc<Health>) -> Self {
        Self { id, connector, health, latest: Mutex::default(), shortage_log: Bucket::default() }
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

    /// Ends when the server answers a PING, even with an error, or turns out to be down and not hung.
    pub(super) async fn wait_for_answer(self: Arc<Self>) {
        let ping = || async {
            let mut stream = self.connector.connect().await?;
            stream.write_all(b"*1\r\n$4\r\nPING\r\n").await?;
            stream.flush().await?;
            stream.read(&mut [0; 256]).await
        };
        while ping().await.is_err_and(|cause| cause.kind() == io::ErrorKind::TimedOut) {}
    }

    fn reached(&self) {
        if self.changes_to(Ok(())) {
            info!("Redis at {} is reachable", self.connector.address());
        }
    }

    fn missed(&self, cause: &io::Error) {
        // Our own shortage says nothing about the server.
        if is_out_of_descriptors(cause) {
            if self.shortage_log.admits(LOG_RATE, Moment::now()) {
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

pub(super) fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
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
