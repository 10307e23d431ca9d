//! The read-only HTTP port: metrics, probes, the API and the page.
//!
//! It runs on a thread of its own, so a reader never delays a request by more than the moment for
//! which a snapshot holds a worker's lock.

mod access;
mod api;
mod connections;
mod question;
mod routes;
mod turns;
mod unsent;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use tokio::task::JoinSet;
use tracing::error;

use crate::net::Listener;
use crate::overview::Sources;
use crate::threads;
use routes::Shared;

/// A handle on the admin thread, which ends with the process.
pub struct Admin(Arc<Shared>);

impl Admin {
    /// `/readyz` says yes from here on, so call this once the proxy's own listener is bound.
    pub fn start(listeners: Vec<Listener>, sources: Sources) -> Result<Self> {
        let shared = Arc::new(Shared::new(sources)?);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut serving = JoinSet::new();
        for listener in listeners {
            let address = listener.address().clone();
            let bound = listener.socket_address();
            let on_loopback = bound.is_some_and(|bound| bound.ip().to_canonical().is_loopback());
            let router = routes::router(Arc::clone(&shared), on_loopback);
            let task = async move {
                if let Err(cause) = connections::serve(listener, router).await {
                    error!("cannot serve the admin port {address}: {cause}");
                }
            };
            serving.spawn_on(task, runtime.handle());
        }
        threads::start_with("admin", runtime, |runtime| {
            runtime.block_on(serving.join_all());
        })?;
        Ok(Self(shared))
    }

    /// Makes `/readyz` say no: the proxy takes no more clients.
    pub fn set_closing(&self) {
        self.0.closing.store(true, Relaxed);
    }
}
