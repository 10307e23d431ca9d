//! Looking a host up.
//!
//! The system's resolver blocks and cannot be cancelled, so a look-up has a thread of its own. That
//! thread holds the lock: however long it hangs, there is no second one.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use tokio::sync::{Mutex, oneshot};
use tokio::time::Instant;

use super::step::{by, during};
use crate::threads;

/// When a look-up ended, and what it found.
type Found = (Instant, Vec<SocketAddr>);

/// For one host and port. Those who wait at the same time share a look-up; nothing else is cached.
#[derive(Debug, Default)]
pub struct Resolver(Arc<Mutex<Option<Found>>>);

impl Resolver {
    pub async fn resolve(
        &self,
        host: &str,
        port: u16,
        deadline: Instant,
    ) -> io::Result<Vec<SocketAddr>> {
        match host.parse::<IpAddr>() {
            Ok(ip) => Ok(vec![SocketAddr::new(ip, port)]),
            Err(_) => by(deadline, self.look_up(host, port)).await.map_err(during("DNS look-up")),
        }
    }

    async fn look_up(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let asked = Instant::now();
        let mut latest = Arc::clone(&self.0).lock_owned().await;
        if let Some((_, addresses)) = latest.as_ref().filter(|(ended, _)| *ended > asked) {
            return Ok(addresses.clone());
        }
        let (name, (sender, answer)) = ((host.to_owned(), port), oneshot::channel());
        threads::start("dns", move || {
            let found = name.to_socket_addrs().map(Vec::from_iter);
            if let Ok(addresses) = &found {
                *latest = Some((Instant::now(), addresses.clone()));
            }
            // The asker may have given up.
            let _ = sender.send(found);
        })?;
        answer.await.map_err(io::Error::other)?
    }
}
