//! A connection to Redis, counted while it is open.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use tracing::warn;

use super::LOG_RATE;
use super::node::Node;
use super::socket::Socket;
use crate::clock::Moment;
use crate::rate::Bucket;
use crate::redis_client::RedisClient;
use crate::resp::Pipeline;
use crate::stats::Health;

pub(super) struct Upstream {
    pub socket: Socket,
    /// Identifies the address that it leads to.
    pub server: u64,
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
            let mut client = RedisClient::new(node.connect().await.ok()?);
            if client.is_accepted(handshake).await.ok()? {
                let stream = client.into_stream()?;
                let (server, socket) = (stream.peer_id(), Socket::new(stream));
                health.upstream_connections.fetch_add(1, Relaxed);
                return Some(Self { socket, server, health: Arc::clone(health) });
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
