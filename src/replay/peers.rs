//! Remembers who is behind each connection of a log, in bounded memory.

use std::net::SocketAddr;
use std::sync::Arc;

use ahash::HashMap;

use crate::client::Client;
use crate::command::Command;
use crate::key::shorten;
use crate::resp::Request;

/// Connections are kept in two generations of this size. When the recent one is full, the older
/// one is forgotten.
const GENERATION: usize = 14_000;

#[derive(Debug)]
pub(super) struct Peer {
    pub connection: u64,
    pub client: Arc<Client>,
}

#[derive(Debug, Default)]
pub(super) struct Peers {
    hasher: ahash::RandomState,
    recent: HashMap<u64, Peer>,
    older: HashMap<u64, Peer>,
}

impl Peers {
    /// The connection that MONITOR names `HOST:PORT` or `unix:PATH`. The same name in two logs is
    /// two connections, to two servers.
    pub fn get(&mut self, log: usize, name: &[u8]) -> &mut Peer {
        if self.recent.len() >= GENERATION {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
        let connection = self.hasher.hash_one((log, name));
        self.recent.entry(connection).or_insert_with(|| {
            self.older.remove(&connection).unwrap_or_else(|| {
                let address = str::from_utf8(name).ok().and_then(|name| name.parse().ok());
                let address = address.map(|address: SocketAddr| address.ip().to_canonical());
                // MONITOR hides the arguments of AUTH, so the user is never known.
                Peer {
                    connection,
                    client: Arc::new(Client { user: Vec::new(), ..Client::new(address) }),
                }
            })
        })
    }
}

impl Peer {
    /// Takes note of a request that names the client.
    pub fn learn(&mut self, command: Command, request: &Request) {
        // All connections to a Unix socket look alike, so one's name would stick to the others.
        if self.client.address.is_none() {
            return;
        }
        let text = |index| shorten(request.arg(index).unwrap_or_default()).into_owned();
        match command.name() {
            "client|setname" => Arc::make_mut(&mut self.client).name = text(2),
            "client|setinfo" if request.is(2, "lib-name") => {
                Arc::make_mut(&mut self.client).library = text(3);
            }
            "hello" => {
                // The arguments of AUTH are stepped over, since a password could be `setname`.
                let mut at = 2;
                while at < request.count() {
                    if request.is(at, "setname") {
                        Arc::make_mut(&mut self.client).name = text(at + 1);
                    }
                    at += if request.is(at, "auth") { 3 } else { 2 };
                }
            }
            "reset" | "quit" => Arc::make_mut(&mut self.client).name.clear(),
            _ => {}
        }
    }
}
