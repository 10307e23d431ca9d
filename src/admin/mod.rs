//! The read-only HTTP port: metrics, probes, the API and the page.
//!
//! The port is served by a thread of its own. An HTTP client can therefore delay Redis traffic only
//! for the short time in which a snapshot holds a worker's lock. `connections` limits the number of
//! HTTP connections, `single_flight` their CPU time, and `budget` their memory.

mod access;
mod api;
mod budget;
mod connections;
mod request;
mod routes;
mod single_flight;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use tokio::task::JoinSet;
use tracing::error;

use crate::net::Listener;
use crate::overview::Sources;
use crate::threads;
use routes::AdminState;

/// A handle on the admin thread, which ends with the process.
pub struct Admin(Arc<AdminState>);

impl Admin {
    /// `/readyz` succeeds as soon as this returns, so call it after the proxy's own listener is bound.
    pub fn start(listeners: Vec<Listener>, sources: Sources) -> Result<Self> {
        let shared = Arc::new(AdminState::new(sources)?);
        let mut servers = Vec::new();
        for listener in listeners {
            let address = listener.address().clone();
            let bound = listener.socket_address();
            let on_loopback = bound.is_some_and(|bound| bound.ip().to_canonical().is_loopback());
            let router = routes::router(Arc::clone(&shared), on_loopback);
            servers.push(async move {
                if let Err(cause) = connections::serve(listener, router).await {
                    error!("cannot serve the admin port {address}: {cause}");
                }
            });
        }
        threads::start_async("admin", async || {
            JoinSet::from_iter(servers).join_all().await;
        })?;
        Ok(Self(shared))
    }

    /// Makes `/readyz` fail, because the proxy accepts no more clients.
    pub fn set_closing(&self) {
        self.0.closing.store(true, Relaxed);
    }
}
