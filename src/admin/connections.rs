//! Accepts admin connections, and bounds what they can hold.
//!
//! Each connection carries one request and has a deadline. When the limit on connections is reached,
//! the deadlines become shorter. Otherwise a few idle connections could block the liveness probe,
//! and the proxy would be restarted.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::Interest;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::net::{Accepted, Acceptor, Listener};

/// For each listener.
const MAX_CONNECTIONS: usize = 32;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);
/// The same two limits while new connections are waiting.
const BUSY_REQUEST_TIMEOUT: Duration = Duration::from_millis(100);
const BUSY_CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
/// Room for the cookies that a browser sends to every port of `localhost`.
const MAX_REQUEST_BYTES: usize = 64 << 10;
const PAUSE: Duration = Duration::from_millis(20);

struct Connection {
    opened: Instant,
    has_request: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Connection {
    fn is_evictable(&self) -> bool {
        let has_request = self.has_request.load(Relaxed);
        let limit = if has_request { BUSY_CONNECTION_TIMEOUT } else { BUSY_REQUEST_TIMEOUT };
        self.opened.elapsed() > limit
    }
}

/// Returns only if the listener cannot be watched.
pub(super) async fn serve(listener: Listener, router: Router) -> io::Result<()> {
    let readiness = listener.readiness()?;
    let mut open = Vec::new();
    loop {
        // The error is a lack of descriptors, which the proxy's own listener reports.
        let Ok(accepted) = readiness.async_io(Interest::READABLE, || listener.accept()).await
        else {
            sleep(PAUSE).await;
            continue;
        };
        make_room(&mut open).await;
        let has_request = Arc::default();
        let task = tokio::spawn(serve_one(accepted, router.clone(), Arc::clone(&has_request)));
        open.push(Connection { opened: Instant::now(), has_request, task });
    }
}

async fn make_room(open: &mut Vec<Connection>) {
    loop {
        open.retain(|connection| !connection.task.is_finished());
        if open.len() < MAX_CONNECTIONS {
            return;
        }
        match open.iter().position(Connection::is_evictable) {
            Some(oldest) => open.remove(oldest).task.abort(),
            None => sleep(PAUSE).await,
        }
    }
}

async fn serve_one(accepted: Accepted, router: Router, has_request: Arc<AtomicBool>) {
    let plain =
        Acceptor { tls: None, handshake_timeout: REQUEST_TIMEOUT, keepalive: CONNECTION_TIMEOUT };
    let Ok(stream) = plain.open(accepted).await else { return };
    let router = TowerToHyperService::new(router);
    let service = service_fn(|request| {
        has_request.store(true, Relaxed);
        router.call(request)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // It is not worth a log line when a peer stalls, leaves or sends invalid HTTP.
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}
