//! Accepts admin connections, and bounds what they can hold.
//!
//! Each carries one request and has a deadline. When all places are taken the oldest connection
//! gives way: otherwise a few idle ones would fail the liveness probe, and take the proxy down.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::Interest;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::net::{Accepted, Acceptor, Listener};

/// For each listener.
const MAX_CONNECTIONS: usize = 32;
/// So that a burst of honest requests queues up, no younger connection gives way.
const TENURE: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// Room for the cookies that a browser sends to every port of `localhost`.
const MAX_REQUEST_BYTES: usize = 64 << 10;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Returns only if the listener cannot be watched.
pub(super) async fn serve(listener: Listener, router: Router) -> io::Result<()> {
    let readiness = listener.readiness()?;
    let mut open: VecDeque<(Instant, JoinHandle<()>)> = VecDeque::new();
    loop {
        // The error is a lack of descriptors, which the proxy's own listener reports.
        let Ok(accepted) = readiness.async_io(Interest::READABLE, || listener.accept()).await
        else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some((since, mut oldest)) = open.pop_front()
            && timeout_at(since + TENURE, &mut oldest).await.is_err()
        {
            oldest.abort();
        }
        open.push_back((Instant::now(), tokio::spawn(answer(accepted, router.clone()))));
    }
}

async fn answer(accepted: Accepted, router: Router) {
    let plain =
        Acceptor { tls: None, handshake_timeout: REQUEST_TIMEOUT, keepalive: CONNECTION_TIMEOUT };
    let Ok(stream) = plain.open(accepted).await else { return };
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    // A peer that stalls, leaves or talks nonsense is no news for the log.
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}
