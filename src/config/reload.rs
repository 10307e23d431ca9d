//! Keeps the policy and the certificates in step with their files.
//!
//! It polls, because a Kubernetes volume swaps a symlink that no file watch follows. It has a thread
//! of its own, because a read can block.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};

use tokio::signal::unix::{SignalKind, signal};

use crate::net::{ListenTls, UpstreamTls};
use crate::policy::{LivePolicy, POLL_INTERVAL};
use crate::threads;

/// Polls, and reloads on SIGHUP, for as long as the calling runtime lasts.
pub fn keep_fresh(
    policy: Arc<LivePolicy>,
    listen: Option<Arc<ListenTls>>,
    upstream: Option<Arc<UpstreamTls>>,
) -> io::Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let (sender, hangups) = channel();
    tokio::spawn(async move { while hangup.recv().await.is_some() && sender.send(()).is_ok() {} });
    threads::start("reload", move || {
        loop {
            match hangups.recv_timeout(POLL_INTERVAL) {
                Ok(()) => policy.reload(),
                Err(RecvTimeoutError::Timeout) => policy.poll(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if let Some(tls) = &listen {
                tls.refresh();
            }
            if let Some(tls) = &upstream {
                tls.refresh();
            }
        }
    })
}
