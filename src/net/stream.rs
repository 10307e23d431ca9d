//! One connection, of whichever kind.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsStream;

/// TLS may keep written bytes to itself, so a writer must flush. For the others that is free.
#[derive(Debug)]
pub enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Stream {
    /// Whether the peer has closed its side, even if not all that it sent has been read.
    pub fn is_closed_by_peer(&self) -> bool {
        let readiness = async {
            match self {
                Self::Tcp(stream) => stream.ready(Interest::READABLE).await,
                Self::Unix(stream) => stream.ready(Interest::READABLE).await,
                Self::Tls(stream) => stream.get_ref().0.ready(Interest::READABLE).await,
            }
        };
        let unconstrained = pin!(tokio::task::coop::unconstrained(readiness));
        let polled = unconstrained.poll(&mut Context::from_waker(Waker::noop()));
        matches!(polled, Poll::Ready(Ok(ready)) if ready.is_read_closed())
    }

    /// Whether the socket has an error pending, such as a reset by the peer.
    pub fn has_failed(&self) -> bool {
        !matches!(self.socket().take_error(), Ok(None))
    }

    /// Writes without asking the runtime whether the socket is ready. `None` if it takes nothing, and
    /// always for TLS.
    pub fn write_now(&self, bytes: &[u8]) -> Option<usize> {
        (!matches!(self, Self::Tls(_))).then(|| self.socket().send(bytes).ok())?
    }

    /// A number that is the same for connections to one address.
    pub fn peer_id(&self) -> u64 {
        let address = self.socket().peer_addr().ok().and_then(|address| address.as_socket());
        BuildHasherDefault::<DefaultHasher>::default().hash_one(address)
    }

    fn socket(&self) -> SockRef<'_> {
        match self {
            Self::Tcp(stream) => stream.into(),
            Self::Unix(stream) => stream.into(),
            Self::Tls(stream) => stream.get_ref().0.into(),
        }
    }
}

/// Sends small writes at once, and notices a vanished peer after about twice `keepalive`.
pub(super) fn tune(stream: &TcpStream, keepalive: Duration) -> io::Result<()> {
    const PROBES: u32 = 3;
    stream.set_nodelay(true)?;
    let interval = (keepalive / PROBES).max(Duration::from_secs(1));
    let probing = TcpKeepalive::new().with_time(keepalive).with_interval(interval);
    SockRef::from(stream).set_tcp_keepalive(&probing.with_retries(PROBES))
}

macro_rules! delegate {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match $stream.get_mut() {
            Stream::Tcp(inner) => Pin::new(inner).$method($($argument),*),
            Stream::Unix(inner) => Pin::new(inner).$method($($argument),*),
            Stream::Tls(inner) => Pin::new(inner).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match delegate!(self.poll_read(cx, buffer)) {
            // Many peers close without TLS's goodbye. RESP shows by itself where it was cut short.
            Poll::Ready(Err(e)) if e.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_shutdown(cx))
    }
}
