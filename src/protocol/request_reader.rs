//! Cuts the client's bytes into requests, the same way however they are split across reads.
//!
//! A request is normally seen whole. One that is too large to hold is streamed instead: its parts
//! are handed out as they come, and only an outline of it is kept. Its last two bytes are handed out
//! with that outline, so the caller can still stop it. Redis never runs an incomplete request.

use bytes::BytesMut;

use super::outbox::consume;
use crate::command::Command;
use crate::resp::{
    OversizedRequest, OwnedRequest, ProtocolError, Request, RequestScanner, Scanned, Streamed,
    split_inline,
};

/// Redis's limit for a line without an end.
const MAX_INLINE: usize = 64 << 10;

/// What is at the start of the input.
pub enum Framed<'a> {
    /// A request that takes `len` bytes. For an inline request, `multibulk` is the form to send:
    /// Redis might split the inline bytes into other words than keyweir did.
    Whole { request: Request<'a>, len: usize, multibulk: Option<&'a [u8]> },
    /// The start of a request that takes at least `needs` bytes. The caller either holds the bytes
    /// until more have come, or calls [`RequestReader::start_streaming`].
    Start { request: Request<'a>, needs: usize },
    /// This many bytes of a streamed request.
    Part(usize),
    /// The last `len` bytes of a streamed request.
    End { outline: Request<'a>, len: usize },
    /// Nothing can be done before more bytes have come.
    Incomplete,
}

struct Streaming {
    request: OversizedRequest,
    command: Command,
    keeps_all: bool,
}

#[derive(Default)]
pub struct RequestReader {
    scanner: RequestScanner,
    /// How much of an incomplete inline request is known to have no line end.
    searched: usize,
    inline: Option<Box<OwnedRequest>>,
    streaming: Option<Box<Streaming>>,
    held: BytesMut,
}

impl RequestReader {
    /// Looks at the start of `input`, which is not empty. Until [`RequestReader::next_request`],
    /// each call must start at the same byte, except that each part of a stream is given only once.
    pub fn read<'a>(&'a mut self, input: &'a [u8]) -> Result<Framed<'a>, ProtocolError> {
        if let Some(streaming) = &mut self.streaming {
            let Streaming { request, command, keeps_all } = &mut **streaming;
            let wanted = |index| *keeps_all || index <= 1 || command.may_have_key_at(index);
            return Ok(match request.feed(input, wanted)? {
                Streamed::Part(0) => Framed::Incomplete,
                Streamed::Part(len) => Framed::Part(len),
                Streamed::End(len) => Framed::End { outline: request.outline(), len: len + 2 },
            });
        }
        if input.starts_with(b"*") {
            let scanned = self.scanner.scan(input)?;
            let request = self.scanner.request(input);
            return Ok(match scanned {
                Scanned::Whole(len) => Framed::Whole { request, len, multibulk: None },
                Scanned::Needs(needs) => Framed::Start { request, needs },
            });
        }
        let searched = self.searched;
        let Some(end) = memchr::memchr(b'\n', &input[searched..]).map(|at| searched + at) else {
            self.searched = input.len();
            let is_too_big = input.len() > MAX_INLINE;
            return if is_too_big {
                Err(ProtocolError::InlineTooBig)
            } else {
                Ok(Framed::Incomplete)
            };
        };
        let line = &input[..end];
        let words = split_inline(line.strip_suffix(b"\r").unwrap_or(line))?;
        let inline = self.inline.insert(Box::new(OwnedRequest::new(&words)));
        Ok(Framed::Whole {
            request: inline.view(),
            len: end + 1,
            multibulk: Some(inline.encoded()),
        })
    }

    /// As [`RequestReader::read`], but only for a whole multibulk request.
    #[inline(always)]
    pub fn read_whole<'a>(&'a mut self, input: &'a [u8]) -> Option<Request<'a>> {
        debug_assert!(self.streaming.is_none());
        let [b'*', ..] = input else { return None };
        matches!(self.scanner.scan(input), Ok(Scanned::Whole(_)))
            .then(|| self.scanner.request(input))
    }

    /// Moves on from a request that [`RequestReader::read_whole`] gave.
    #[inline(always)]
    pub fn next_whole(&mut self) {
        self.scanner.reset();
    }

    /// Moves on from such a request, and reads the next, which starts with the same bytes up to
    /// [`Request::name_end`].
    #[inline(always)]
    pub fn read_next_alike<'a>(&'a mut self, input: &'a [u8]) -> Option<Request<'a>> {
        self.scanner.reset_to_name();
        matches!(self.scanner.scan(input), Ok(Scanned::Whole(_)))
            .then(|| self.scanner.request(input))
    }

    /// Moves on from the request that was read last.
    pub fn next_request(&mut self) {
        self.scanner.reset();
        (self.searched, self.inline, self.streaming) = (0, None, None);
    }

    /// Streams the request whose start was read last, from its first byte. The outline takes at most
    /// `room` bytes. It has the keys and the short arguments, or with `keeps_all` every argument.
    pub fn start_streaming(&mut self, command: Command, room: usize, keeps_all: bool) {
        self.scanner.reset();
        let request = OversizedRequest::new(room);
        self.streaming = Some(Box::new(Streaming { request, command, keeps_all }));
    }

    /// Stops the outline of the streamed request from growing beyond `room` bytes.
    pub fn limit_outline(&mut self, room: usize) {
        if let Some(streaming) = &mut self.streaming {
            streaming.request.limit_room(room);
        }
    }

    /// The bytes that have come and have not been dealt with.
    #[inline]
    pub fn held(&self) -> &[u8] {
        &self.held
    }

    #[inline]
    pub fn hold(&mut self, bytes: &[u8]) {
        self.held.extend_from_slice(bytes);
    }

    /// Lends out the held bytes for reading. Give them back with [`RequestReader::restore_held`].
    pub fn take_held(&mut self) -> BytesMut {
        std::mem::take(&mut self.held)
    }

    /// Holds `held` again, less the `used` bytes at its start.
    pub fn restore_held(&mut self, mut held: BytesMut, used: usize) {
        debug_assert!(self.held.is_empty());
        consume(&mut held, used);
        // A few bytes must not keep the buffer of a large request allocated.
        self.held = if used > 4 * held.len().max(1024) { held[..].into() } else { held };
    }

    /// Gives back what a request with many arguments took.
    #[inline]
    pub fn shrink(&mut self) {
        if self.held.is_empty() {
            self.scanner.shrink();
        }
    }

    #[inline]
    pub fn allocated(&self) -> usize {
        let outline = self.streaming.as_ref().map_or(0, |streaming| streaming.request.allocated());
        self.held.capacity() + self.scanner.allocated() + outline
    }
}
