//! A connection to Redis, counted while it is open.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tracing::warn;

use super::Node;
use super::side::Side;
use super::throttle::Throttle;
use crate::net::Stream;
use crate::resp::ReplyScanner;
use crate::stats::Health;

/// Requests that Redis has accepted from a client before, to be repeated on a new connection.
#[derive(Default)]
pub(super) struct Handshake {
    pub bytes: Vec<u8>,
    pub requests: usize,
}

pub(super) struct Upstream {
    pub side: Side,
    health: Arc<Health>,
}

impl Upstream {
    /// `None` if Redis cannot be reached or refuses the handshake; the log says which.
    ///
    /// Nothing follows the handshake until it is accepted: it would run as another user.
    pub async fn open(node: &Node, health: &Arc<Health>, handshake: Handshake) -> Option<Self> {
        let mut stream = node.connect().await.ok()?;
        if handshake.requests > 0 && !shake_hands(&mut stream, &handshake).await? {
            static REFUSALS: std::sync::LazyLock<Throttle> =
                std::sync::LazyLock::new(Throttle::default);
            if REFUSALS.allows() {
                warn!(
                    "closed a client: Redis is busy, or no longer accepts its login or handshake"
                );
            }
            return None;
        }
        health.upstream_connections.fetch_add(1, Relaxed);
        Some(Self { side: Side::new(stream), health: Arc::clone(health) })
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.health.upstream_connections.fetch_sub(1, Relaxed);
    }
}

/// Whether Redis accepted every request. `None` if the connection failed.
async fn shake_hands(stream: &mut Stream, handshake: &Handshake) -> Option<bool> {
    stream.write_all(&handshake.bytes).await.ok()?;
    stream.flush().await.ok()?;
    let (mut scanner, mut due, mut buffer) =
        (ReplyScanner::default(), handshake.requests, [0; 512]);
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
