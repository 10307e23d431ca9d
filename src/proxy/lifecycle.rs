//! From the first client to the exit.
//!
//! A sidecar gets SIGTERM when its app does, and must outlast it. So it serves on, old and new
//! connections alike, until the clients have left or the grace period is over.

use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use humantime::format_duration;
use tokio::select;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::server::{NewListeners, Server};
use super::watchdog::watch;
use crate::stats::Health;

/// An app that connects for each request is not taken for gone between two of them.
const QUIET: Duration = Duration::from_secs(1);
/// For the replies that are owed at the end. A Redis that hangs would never give them.
const LAST_REPLIES_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    /// From here on, SIGTERM and SIGINT no longer end the process by themselves.
    pub fn catch() -> io::Result<Self> {
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self { terminate, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) -> SignalKind {
        select! {
            _ = self.terminate.recv() => SignalKind::terminate(),
            _ = self.interrupt.recv() => SignalKind::interrupt(),
        }
    }
}

/// Serves until a signal has run its course. `on_closing` is called when the listeners close.
pub async fn run_until_stopped(
    server: Arc<Server>,
    new_listeners: NewListeners,
    mut signals: StopSignals,
    grace: Duration,
    on_closing: impl FnOnce(),
) {
    let (workers, health) = (&server.workers, &*server.health);
    let mut accepting = Box::pin(async {
        select! {
            () = server.accept_all(new_listeners) => {}
            () = watch(workers, health) => {}
        }
    });
    if let Err(cause) = tell_systemd_ready() {
        warn!("cannot tell systemd that keyweir is ready: {cause}");
    }
    let first = select! {
        first = signals.next() => first,
        () = &mut accepting => return,
    };
    let shut_down = async {
        // Whoever presses Ctrl-C does not want to wait.
        if first == SignalKind::terminate() {
            info!("stopping: serving until clients leave, for at most {}", format_duration(grace));
            select! {
                () = &mut accepting => {}
                _ = timeout(grace, without_clients_for(QUIET, health)) => {}
            }
        }
        drop(accepting);
        on_closing();
        workers.shut_down();
        if timeout(LAST_REPLIES_TIMEOUT, without_clients_for(Duration::ZERO, health)).await.is_err()
        {
            let left = health.client_connections.load(Relaxed);
            warn!(connections = left, "closing connections that still wait for a reply");
        }
    };
    select! {
        () = shut_down => info!("stopped"),
        _ = signals.next() => warn!("stopped at once by a second signal"),
    }
}

/// Ends once no client has been connected for `span`.
async fn without_clients_for(span: Duration, health: &Health) {
    loop {
        while health.client_connections.load(Relaxed) > 0 {
            sleep(POLL).await;
        }
        let arrivals = health.client_connections_total.load(Relaxed);
        sleep(span).await;
        if health.client_connections_total.load(Relaxed) == arrivals {
            return;
        }
    }
}

/// Lets a unit of `Type=notify` start the app that waits for it.
fn tell_systemd_ready() -> io::Result<()> {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(()) };
    let address = match socket.as_encoded_bytes() {
        // systemd writes an abstract socket, which has no file, with `@` before its name.
        #[cfg(target_os = "linux")]
        [b'@', name @ ..] => {
            <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(name)?
        }
        _ => SocketAddr::from_pathname(&socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address).map(drop)
}
