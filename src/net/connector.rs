//! Opening connections to one upstream.
//!
//! A name is looked up afresh for each connection, so a failover by DNS is followed at once.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use super::step::{by, handshake_failed};
use super::stream::tune;
use super::{Address, Resolver, Stream, TlsFiles, UpstreamTls};

/// Between attempts on a Unix socket whose queue is full.
const QUEUE_POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Debug)]
pub struct ConnectOptions {
    /// For the look-up, every address and the TLS handshake together.
    pub timeout: Duration,
    pub keepalive: Duration,
    pub tls: TlsFiles,
    /// The name that the certificate must bear, if it is not the address's host.
    pub server_name: Option<String>,
    /// Never connect where Redis would take the peer for one on its own host.
    pub refuse_local: bool,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(5),
            keepalive: Duration::from_secs(60),
            tls: TlsFiles::default(),
            server_name: None,
            refuse_local: false,
        }
    }
}

#[derive(Debug)]
pub struct Connector {
    address: Address,
    options: ConnectOptions,
    tls: Option<Arc<UpstreamTls>>,
    resolver: Resolver,
    /// Held by the one connection that tries a Unix socket, so that a crowd does not poll it.
    unix_turn: Mutex<()>,
}

impl Connector {
    /// Reads the TLS files, but does not touch the network.
    pub fn new(address: Address, options: ConnectOptions) -> anyhow::Result<Self> {
        let tls = if address.is_tls() {
            let is_name = |name: &str| ServerName::try_from(name).is_ok();
            ensure!(
                options.server_name.as_deref().is_none_or(is_name),
                "--upstream-name is not a host name or an IP address"
            );
            Some(Arc::new(UpstreamTls::load(options.tls.clone())?))
        } else {
            ensure!(
                options.tls == TlsFiles::default() && options.server_name.is_none(),
                "TLS settings are given, but the upstream {address} is not a rediss:// address"
            );
            None
        };
        Ok(Self {
            address,
            options,
            tls,
            resolver: Resolver::default(),
            unix_turn: Mutex::default(),
        })
    }

    /// A connector with the same settings, TLS included, for another server of the same group.
    pub fn sibling(&self, host: &str, port: u16) -> Self {
        Self {
            address: Address::Tcp { host: host.to_owned(), port, tls: self.tls.is_some() },
            options: self.options.clone(),
            tls: self.tls.clone(),
            resolver: Resolver::default(),
            unix_turn: Mutex::default(),
        }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn tls(&self) -> Option<&Arc<UpstreamTls>> {
        self.tls.as_ref()
    }

    /// The ports on this host that the address leads to. Empty if its name is slow to resolve.
    pub async fn local_ports(&self) -> Vec<SocketAddr> {
        let Address::Tcp { host, port, .. } = &self.address else { return Vec::new() };
        let deadline = Instant::now() + Duration::from_secs(1);
        let found = self.resolver.resolve(host, *port, deadline).await;
        found.into_iter().flatten().filter(is_local).collect()
    }

    /// The error names the step that failed, and not the address.
    pub async fn connect(&self) -> io::Result<Stream> {
        let deadline = Instant::now() + self.options.timeout;
        let (host, port) = match &self.address {
            Address::Unix(path) => return by(deadline, self.connect_unix(path)).await,
            Address::Tcp { host, port, .. } => (host, *port),
        };
        let addresses = self.resolver.resolve(host, port, deadline).await?;
        if self.options.refuse_local && addresses.iter().any(is_local) {
            let cause = "it is on keyweir's own host. To let remote clients reach it, pass --allow-remote-clients";
            return Err(io::Error::new(ErrorKind::PermissionDenied, cause));
        }
        let stream = first_reachable(&addresses, deadline).await?;
        tune(&stream, self.options.keepalive)?;
        let Some(tls) = &self.tls else { return Ok(Stream::Tcp(stream)) };

        let name = self.options.server_name.as_ref().unwrap_or(host);
        let name = ServerName::try_from(name.clone()).map_err(io::Error::other)?;
        let handshake = TlsConnector::from(tls.current()).connect(name, stream);
        let stream = by(deadline, handshake).await.map_err(handshake_failed)?;
        Ok(Stream::Tls(Box::new(stream.into())))
    }

    /// Connects and leaves, without a command.
    pub async fn check(&self) -> io::Result<()> {
        let Stream::Tls(mut stream) = self.connect().await? else { return Ok(()) };
        // In TLS 1.3 the verdict on our certificate comes after the handshake, before the goodbye.
        let last_word = async {
            let _ = stream.shutdown().await;
            stream.read_u8().await
        };
        match by(Instant::now() + self.options.timeout, last_word).await {
            Err(alert) if alert.kind() == ErrorKind::InvalidData => Err(handshake_failed(alert)),
            _ => Ok(()),
        }
    }

    /// Where TCP would try again by itself, a Unix socket with a full queue fails at once.
    async fn connect_unix(&self, path: &Path) -> io::Result<Stream> {
        let _turn = self.unix_turn.lock().await;
        loop {
            match UnixStream::connect(path).await {
                Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(QUEUE_POLL).await,
                outcome => return outcome.map(Stream::Unix),
            }
        }
    }
}

/// A connection to `0.0.0.0` or `::` comes from loopback too.
fn is_local(address: &SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    ip.is_loopback() || ip.is_unspecified()
}

/// Each address gets an equal share of the time left, so a silent one cannot use it all.
async fn first_reachable(addresses: &[SocketAddr], deadline: Instant) -> io::Result<TcpStream> {
    let mut failure = io::Error::new(ErrorKind::NotFound, "the name has no address");
    for (tried, address) in addresses.iter().enumerate() {
        let now = Instant::now();
        let share = (deadline - now).div_f64((addresses.len() - tried) as f64);
        match by(now + share, TcpStream::connect(address)).await {
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Socket, Type};

    use super::*;

    fn bound() -> (Socket, SocketAddr) {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        (socket, address)
    }

    #[tokio::test]
    async fn an_address_that_refuses_or_stays_silent_gives_way_to_the_next() {
        let (_not_listening, refusing) = bound();
        // A listener whose queue is full ignores further attempts.
        let (full, silent) = bound();
        full.listen(0).unwrap();
        let _queued = TcpStream::connect(silent).await.unwrap();
        let (listening, good) = bound();
        listening.listen(1).unwrap();

        let deadline = Instant::now() + Duration::from_secs(4);
        let stream = first_reachable(&[refusing, silent, good], deadline).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), good);

        let error = first_reachable(&[silent], Instant::now()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    }
}
