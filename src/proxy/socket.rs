//! One socket, read and written without waiting. A call that cannot go on registers the task's waker.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::net::Stream;
use crate::protocol::Outbox;

pub(super) struct Socket {
    stream: Stream,
    /// TLS has taken bytes that the socket has not.
    unflushed: bool,
    shut: bool,
}

impl Socket {
    pub fn new(stream: Stream) -> Self {
        Self { stream, unflushed: false, shut: false }
    }

    /// Empty at the end of the stream.
    #[inline]
    pub fn read<'b>(
        &mut self,
        cx: &mut Context,
        buffer: &'b mut [u8],
    ) -> Poll<io::Result<&'b [u8]>> {
        let mut filled = ReadBuf::new(buffer);
        let read = Pin::new(&mut self.stream).poll_read(cx, &mut filled);
        let len = filled.filled().len();
        read.map_ok(|()| &buffer[..len])
    }

    /// Writes `outbox` and then `more`. What the socket does not take is left in `outbox`.
    #[inline]
    pub fn send(
        &mut self,
        cx: &mut Context,
        outbox: &mut Outbox,
        mut more: &[u8],
    ) -> io::Result<()> {
        if outbox.is_empty() && more.is_empty() && !self.unflushed {
            return Ok(());
        }
        if !outbox.is_empty() {
            outbox.push(std::mem::take(&mut more));
        }
        while !(outbox.is_empty() && more.is_empty()) {
            let next = if more.is_empty() { outbox.front() } else { more };
            match Pin::new(&mut self.stream).poll_write(cx, next)? {
                Poll::Pending => break,
                Poll::Ready(0) => return Err(io::ErrorKind::WriteZero.into()),
                Poll::Ready(written) if more.is_empty() => outbox.advance(written),
                Poll::Ready(written) => more = &more[written..],
            }
        }
        outbox.push(more);
        self.unflushed = Pin::new(&mut self.stream).poll_flush(cx)?.is_pending();
        Ok(())
    }

    /// Writes what the socket takes, even if the runtime has not seen it turn writable. That happens
    /// only once much of its buffer is free, which takes a slow reader a long time.
    pub fn send_now(&mut self, outbox: &mut Outbox) {
        while !outbox.is_empty()
            && let Some(written @ 1..) = self.stream.write_now(outbox.front())
        {
            outbox.advance(written);
        }
    }

    /// Whether the peer has closed its side, even if not all that it sent has been read.
    pub fn is_closed_by_peer(&self) -> bool {
        self.stream.is_closed_by_peer()
    }

    /// Whether the peer has reset the connection, as it does when it gets bytes after closing.
    pub fn has_failed(&self) -> bool {
        self.stream.has_failed()
    }

    pub fn is_flushed(&self) -> bool {
        !self.unflushed
    }

    /// Ends this direction. Returns whether that is done.
    pub fn shut(&mut self, cx: &mut Context) -> bool {
        // A failure shows when the other direction is read.
        self.shut = self.shut || Pin::new(&mut self.stream).poll_shutdown(cx).is_ready();
        self.shut
    }
}
