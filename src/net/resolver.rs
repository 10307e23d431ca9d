//! Looking a host up.
//!
//! The system's resolver blocks and cannot be cancelled, so it is called on another thread. A
//! look-up keeps the lock until it ends: however long it hangs, there is no second one.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};
use tokio::time::Instant;

use super::step::{by, during};
use crate::threads;

/// How long a thread waits for more work. To start one each time makes a connection a quarter dearer.
const LINGER: Duration = Duration::from_secs(10);

/// For one host and port. Those who wait at the same time share a look-up; nothing else is cached.
#[derive(Debug, Default)]
pub struct Resolver(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    /// When the latest look-up ended, and what it found.
    found: Option<(Instant, Vec<SocketAddr>)>,
    /// Has no buffer, so it takes a look-up only while the thread is waiting for one.
    thread: Option<SyncSender<LookUp>>,
}

struct LookUp {
    name: (String, u16),
    state: OwnedMutexGuard<State>,
    asker: oneshot::Sender<io::Result<Vec<SocketAddr>>>,
}

impl Resolver {
    pub async fn resolve(
        &self,
        host: &str,
        port: u16,
        deadline: Instant,
    ) -> io::Result<Vec<SocketAddr>> {
        match host.parse::<IpAddr>() {
            Ok(ip) => Ok(vec![SocketAddr::new(ip, port)]),
            Err(_) => by(deadline, self.ask(host, port)).await.map_err(during("DNS look-up")),
        }
    }

    async fn ask(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let asked = Instant::now();
        let state = Arc::clone(&self.0).lock_owned().await;
        if let Some((_, addresses)) = state.found.as_ref().filter(|(ended, _)| *ended > asked) {
            return Ok(addresses.clone());
        }
        let (asker, answer) = oneshot::channel();
        LookUp { name: (host.to_owned(), port), state, asker }.start()?;
        answer.await.map_err(io::Error::other)?
    }
}

impl LookUp {
    fn start(self) -> io::Result<()> {
        let Some(thread) = self.state.thread.clone() else { return self.start_thread() };
        thread.try_send(self).or_else(|refusal| match refusal {
            TrySendError::Full(this) | TrySendError::Disconnected(this) => this.start_thread(),
        })
    }

    fn start_thread(mut self) -> io::Result<()> {
        let (thread, more) = sync_channel(0);
        self.state.thread = Some(thread);
        threads::start("dns", move || {
            self.run();
            while let Ok(next) = more.recv_timeout(LINGER) {
                next.run();
            }
        })
    }

    fn run(mut self) {
        let found = self.name.to_socket_addrs().map(Vec::from_iter);
        if let Ok(addresses) = &found {
            self.state.found = Some((Instant::now(), addresses.clone()));
        }
        // The asker may have given up.
        let _ = self.asker.send(found);
    }
}
