//! A connection to Redis, counted while it is open.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tracing::warn;

use super::LOG_RATE;
use super::node::Node;
use super::socket::Socket;
use crate::clock::Moment;
use crate::net::Stream;
use crate::rate::Bucket;
use crate::resp::{Pipeline, ReplyScanner};
use crate::stats::Health;

pub(super) struct Upstream {
    pub socket: Socket,
    health: Arc<Health>,
}

impl Upstream {
    /// Connects, and repeats requests that Redis has accepted from the client before. Each of the
    /// `handshakes` is tried on a new connection, until Redis accepts one. `None` if Redis cannot be
    /// reached or refuses them all; the log says which.
    ///
    /// Nothing follows a handshake until it is accepted, because it would run as another user.
    pub async fn open(node: &Node, health: &Arc<Health>, handshakes: &[Pipeline]) -> Option<Self> {
        for handshake in handshakes {
            let mut stream = node.connect().await.ok()?;
            if handshake.count() == 0 || shake_hands(&mut stream, handshake).await? {
                health.upstream_connections.fetch_add(1, Relaxed);
                return Some(Self { socket: Socket::new(stream), health: Arc::clone(health) });
            }
        }
        static REFUSAL_LOG: LazyLock<Bucket> = LazyLock::new(Bucket::default);
        if REFUSAL_LOG.admits(LOG_RATE, Moment::now()) {
            warn!("closed a client: Redis is busy, or no longer accepts its login or handshake");
        }
        None
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.health.upstream_connections.fetch_sub(1, Relaxed);
    }
}

/// Whether Redis accepted every request. `None` if the connection failed.
async fn shake_hands(stream: &mut Stream, handshake: &Pipeline) -> Option<bool> {
    stream.write_all(handshake.bytes()).await.ok()?;
    stream.flush().await.ok()?;
    let (mut scanner, mut due, mut buffer) = (ReplyScanner::default(), handshake.count(), [0; 512]);
    while due > 0 {
        let len = stream.read(&mut buffer).await.ok().filter(|&len| len > 0)?;
        let mut input = &buffer[..len];
        while !input.is_empty() {
            let (used, end) = scanner.scan(input, false).ok()?;
            if end.is_some_and(|shape| shape.is_error()) {
                return Some(false);
            }
            due = due.checked_sub(usize::from(end.is_some()))?;
            input = &input[used..];
        }
    }
    Some(true)
}
