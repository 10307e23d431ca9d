//! Follows a request that is too large to hold, and keeps an outline of it: its keys and its
//! short arguments, without the values.
//!
//! The request's last CRLF is never consumed. Redis does not run an incomplete request, so
//! whoever forwards the rest can still decide against it.

use super::request::{Span, argument_count, bulk_length};
use super::{ProtocolError, Request};

/// Options and counts are no longer than this, and are kept wherever they stand.
const SHORT_ARG: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Streamed {
    /// This many bytes were consumed, and more are to come.
    Part(usize),
    /// This many bytes were consumed, and the two after them are the closing CRLF.
    End(usize),
}

#[derive(Clone, Copy, Debug)]
enum Next {
    Count,
    Header,
    Bytes { left: usize, keep: bool },
    Terminator,
}

#[derive(Debug)]
pub struct OversizedRequest {
    next: Next,
    count: usize,
    started: usize,
    largest: usize,
    wire_len: usize,
    kept: Vec<u8>,
    spans: Vec<Span>,
    room: usize,
}

impl OversizedRequest {
    /// The outline takes at most `room` bytes.
    pub fn new(room: usize) -> Self {
        Self {
            next: Next::Count,
            count: 0,
            started: 0,
            largest: 0,
            wire_len: 2,
            kept: Vec::new(),
            spans: Vec::new(),
            room,
        }
    }

    /// Consumes what it can of `input`, which starts at the request's `*` on the first call.
    /// `wanted` says whether the long argument at an index belongs in the outline.
    pub fn feed(
        &mut self,
        input: &[u8],
        wanted: impl Fn(usize) -> bool,
    ) -> Result<Streamed, ProtocolError> {
        let mut rest = input;
        loop {
            let consumed = input.len() - rest.len();
            let used = match self.next {
                Next::Count => argument_count(rest)?.map(|(count, used)| {
                    (self.count, self.next) = (count, Next::Header);
                    used
                }),
                Next::Header => bulk_length(rest)?.map(|(len, used)| {
                    self.start_argument(len, len <= SHORT_ARG || wanted(self.started));
                    used
                }),
                Next::Bytes { left, keep } => self.take_bytes(rest, left, keep),
                Next::Terminator => match rest.get(..2) {
                    None => None,
                    Some(b"\r\n") if self.started >= self.count => {
                        return Ok(Streamed::End(consumed));
                    }
                    Some(b"\r\n") => {
                        self.next = Next::Header;
                        Some(2)
                    }
                    Some(_) => return Err(ProtocolError::Terminator),
                },
            };
            let Some(used) = used else { return Ok(Streamed::Part(consumed)) };
            self.wire_len += used;
            rest = &rest[used..];
        }
    }

    fn start_argument(&mut self, len: usize, wanted: bool) {
        let room = self.room.checked_sub(size_of::<Span>());
        let keep = wanted && room.is_some_and(|room| len <= room);
        if let Some(room) = room {
            self.spans.push(Span { start: if keep { self.kept.len() } else { usize::MAX }, len });
            self.room = if keep { room - len } else { room };
        }
        self.started += 1;
        self.largest = self.largest.max(len);
        self.next = Next::Bytes { left: len, keep };
    }

    fn take_bytes(&mut self, input: &[u8], left: usize, keep: bool) -> Option<usize> {
        let taken = left.min(input.len());
        if keep {
            self.kept.extend_from_slice(&input[..taken]);
        }
        self.next = match left - taken {
            0 => Next::Terminator,
            left => Next::Bytes { left, keep },
        };
        (taken > 0 || left == 0).then_some(taken)
    }

    /// Lowers the limit on the outline's size to `room`, or to what it has taken already.
    pub fn limit_room(&mut self, room: usize) {
        let taken = self.kept.len() + self.spans.len() * size_of::<Span>();
        self.room = self.room.min(room.saturating_sub(taken));
    }

    pub fn allocated(&self) -> usize {
        self.kept.capacity() + self.spans.capacity() * size_of::<Span>()
    }

    pub fn outline(&self) -> Request<'_> {
        Request {
            bytes: &self.kept,
            spans: &self.spans,
            count: self.count,
            largest: self.largest,
            wire_len: self.wire_len,
        }
    }
}
