//! The read-only HTTP port: metrics, probes, the API and the page.
//!
//! It runs on a thread of its own, so a reader never delays a request by more than the moment for
//! which a snapshot holds a worker's lock.

mod connections;
mod routes;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use tokio::task::JoinSet;
use tracing::error;

use crate::net::Listener;

/// A handle on the admin thread, which ends with the process.
#[derive(Clone, Debug)]
pub struct Admin {
    closing: Arc<AtomicBool>,
}

impl Admin {
    /// `/readyz` says yes from here on, so call this once the proxy's own listener is bound.
    pub fn start(listeners: Vec<Listener>) -> Result<Self> {
        let closing = Arc::new(AtomicBool::new(false));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut serving = JoinSet::new();
        for listener in listeners {
            let address = listener.address().clone();
            ensure!(!address.is_tls(), "the admin port speaks plain HTTP: {address} asks for TLS");
            let router = routes::router(Arc::clone(&closing));
            let task = async move {
                if let Err(cause) = connections::serve(listener, router).await {
                    error!("cannot serve the admin port {address}: {cause}");
                }
            };
            serving.spawn_on(task, runtime.handle());
        }
        std::thread::Builder::new()
            .name("admin".into())
            .spawn(move || runtime.block_on(serving.join_all()))
            .context("cannot start the admin thread")?;
        Ok(Self { closing })
    }

    /// Makes `/readyz` say no: the proxy takes no more clients.
    pub fn set_closing(&self) {
        self.closing.store(true, Relaxed);
    }
}
