//! Listening sockets, and the connections they accept.
//!
//! Neither belongs to a runtime at first, so one thread can bind, another accept and a third serve.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

use super::step::{by, handshake_failed};
use super::stream::tune;
use super::{Address, ListenTls, Stream};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// Does not block. Removes its Unix socket's file when dropped.
#[derive(Debug)]
pub struct Listener {
    socket: Socket,
    address: Address,
}

impl Listener {
    pub fn bind(address: &Address) -> io::Result<Self> {
        match address {
            Address::Unix(path) => {
                remove_if_abandoned(path)?;
                Ok(Self { socket: listen(&SockAddr::unix(path)?)?, address: address.clone() })
            }
            Address::Tcp { host, port, tls } => {
                // Of `localhost`'s addresses, the IPv4 one is what every client tries.
                let chosen = (host.as_str(), *port).to_socket_addrs()?.min_by_key(|a| a.is_ipv6());
                let socket = listen(&chosen.ok_or(ErrorKind::AddrNotAvailable)?.into())?;
                let bound = socket.local_addr()?.as_socket().ok_or(ErrorKind::AddrNotAvailable)?;
                let (host, port) = (bound.ip().to_string(), bound.port());
                Ok(Self { socket, address: Address::Tcp { host, port, tls: *tls } })
            }
        }
    }

    /// As bound: the host is an IP address, and the port is never 0.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// `None` for a Unix socket.
    pub fn socket_address(&self) -> Option<SocketAddr> {
        self.socket.local_addr().ok()?.as_socket()
    }

    /// A handle on the calling runtime that turns readable when a client waits.
    ///
    /// tokio's own listeners would tie each connection to that runtime, and its `AsyncFd` takes
    /// `unsafe`. A stream's readiness is the same thing.
    pub fn readiness(&self) -> io::Result<TcpStream> {
        TcpStream::from_std(self.socket.try_clone()?.into())
    }

    pub fn accept(&self) -> io::Result<Accepted> {
        let (socket, peer) = self.socket.accept()?;
        socket.set_nonblocking(true)?;
        // A listener on `[::]` sees IPv4 peers as mapped addresses, which no IPv4 CIDR matches.
        Ok(Accepted { socket, peer: peer.as_socket().map(|peer| peer.ip().to_canonical()) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            // If it stays, the next start removes it.
            let _ = std::fs::remove_file(path);
        }
    }
}

fn listen(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    if address.domain() != Domain::UNIX {
        socket.set_reuse_address(true)?;
    }
    socket.bind(address)?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Removes the socket that a killed process left behind: never a live one, nor any other file.
fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
    let refuses = || {
        std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    };
    if is_socket && refuses() { std::fs::remove_file(path) } else { Ok(()) }
}

#[derive(Debug)]
pub struct Accepted {
    socket: Socket,
    /// `None` on a Unix socket.
    pub peer: Option<IpAddr>,
}

impl Accepted {
    /// Sends a few last bytes and closes, without waiting for the peer.
    pub fn dismiss(self, final_reply: &[u8]) {
        // A peer that has left needs no reason.
        let _ = self.socket.send(final_reply);
    }
}

/// Makes streams of accepted connections.
#[derive(Clone, Debug)]
pub struct Acceptor {
    pub tls: Option<Arc<ListenTls>>,
    pub handshake_timeout: Duration,
    pub keepalive: Duration,
}

impl Acceptor {
    /// The stream belongs to the runtime that calls this.
    pub async fn open(&self, accepted: Accepted) -> io::Result<Stream> {
        if accepted.peer.is_none() {
            return UnixStream::from_std(accepted.socket.into()).map(Stream::Unix);
        }
        let stream = TcpStream::from_std(accepted.socket.into())?;
        tune(&stream, self.keepalive)?;
        let Some(tls) = &self.tls else { return Ok(Stream::Tcp(stream)) };
        // On the heap: the handshake is large, and the caller's future lasts as long as the stream.
        let handshake = Box::pin(async {
            let handshake = TlsAcceptor::from(tls.current()).accept(stream);
            let deadline = Instant::now() + self.handshake_timeout;
            let stream = by(deadline, handshake).await.map_err(handshake_failed)?;
            Ok(Stream::Tls(Box::new(stream.into())))
        });
        handshake.await
    }
}
