//! Accepts admin connections, and bounds what they can hold.
//!
//! Each carries one request and has a deadline. When all places are taken the deadlines shrink:
//! otherwise a few idle connections would fail the liveness probe, and take the proxy down.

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
/// The same two limits while others wait for a place.
const CROWDED_REQUEST_TIMEOUT: Duration = Duration::from_millis(100);
const CROWDED_CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
/// Room for the cookies that a browser sends to every port of `localhost`.
const MAX_REQUEST_BYTES: usize = 64 << 10;
const PAUSE: Duration = Duration::from_millis(20);

struct Connection {
    opened: Instant,
    has_asked: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Connection {
    fn must_give_way(&self) -> bool {
        let asked = self.has_asked.load(Relaxed);
        let limit = if asked { CROWDED_CONNECTION_TIMEOUT } else { CROWDED_REQUEST_TIMEOUT };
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
        let has_asked = Arc::default();
        let task = tokio::spawn(answer(accepted, router.clone(), Arc::clone(&has_asked)));
        open.push(Connection { opened: Instant::now(), has_asked, task });
    }
}

async fn make_room(open: &mut Vec<Connection>) {
    loop {
        open.retain(|connection| !connection.task.is_finished());
        if open.len() < MAX_CONNECTIONS {
            return;
        }
        match open.iter().position(Connection::must_give_way) {
            Some(oldest) => open.remove(oldest).task.abort(),
            None => sleep(PAUSE).await,
        }
    }
}

async fn answer(accepted: Accepted, router: Router, has_asked: Arc<AtomicBool>) {
    let plain =
        Acceptor { tls: None, handshake_timeout: REQUEST_TIMEOUT, keepalive: CONNECTION_TIMEOUT };
    let Ok(stream) = plain.open(accepted).await else { return };
    let router = TowerToHyperService::new(router);
    let service = service_fn(|request| {
        has_asked.store(true, Relaxed);
        router.call(request)
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    // A peer that stalls, leaves or talks nonsense is no news for the log.
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}
