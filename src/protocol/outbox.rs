//! Bytes on their way out.
//!
//! Most bytes are written straight from the buffer that they were read into. A [`Splice`] keeps
//! track of that buffer, and copies bytes into an [`Outbox`] only when something must be left out or
//! put in. The outbox also holds what a socket has not taken yet.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

/// An emptied buffer that grew beyond this is given back, so that idle connections stay small.
const KEPT_CAPACITY: usize = 1024;
/// A backlog is kept in pieces of about this size, since growing one buffer would need twice the room.
const CHUNK: usize = 128 << 10;

/// What is to be written to one side, in order.
#[derive(Debug, Default)]
pub struct Outbox {
    chunks: VecDeque<Bytes>,
    tail: BytesMut,
    /// The bytes in `chunks`.
    chunked: usize,
    written: u64,
}

impl Outbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.chunks.is_empty()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.chunked + self.tail.len()
    }

    /// How many bytes have left the outbox since the start. It shows whether the reader is reading.
    pub fn written(&self) -> u64 {
        self.written
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        if self.tail.len() >= CHUNK && !bytes.is_empty() {
            self.push_uncopied(Bytes::new());
        }
        self.tail.extend_from_slice(bytes);
    }

    /// Appends `bytes` this many `times`. It copies a few bytes, so that they are written together
    /// with others, and shares many.
    #[inline]
    pub fn push_shared(&mut self, bytes: &Bytes, times: usize) {
        if bytes.len() > CHUNK / 8 {
            return (0..times).for_each(|_| self.push_uncopied(bytes.clone()));
        }
        self.tail.reserve(CHUNK.min(bytes.len() * times));
        (0..times).for_each(|_| self.push(bytes));
    }

    /// The place to append to.
    #[inline]
    pub fn writer(&mut self) -> &mut BytesMut {
        &mut self.tail
    }

    pub fn push_uncopied(&mut self, bytes: Bytes) {
        let before = std::mem::take(&mut self.tail).freeze();
        self.chunked += before.len() + bytes.len();
        self.chunks.extend([before, bytes].into_iter().filter(|chunk| !chunk.is_empty()));
    }

    /// The next bytes to write; empty only if the outbox is.
    pub fn front(&self) -> &[u8] {
        self.chunks.front().map_or(&self.tail, |chunk| chunk)
    }

    /// Drops the first `written` bytes of [`Outbox::front`].
    pub fn advance(&mut self, written: usize) {
        self.written += written as u64;
        self.chunked = self.chunked.saturating_sub(written);
        match self.chunks.front_mut() {
            Some(chunk) if written < chunk.len() => chunk.advance(written),
            Some(_) => drop(self.chunks.pop_front()),
            None => consume(&mut self.tail, written),
        }
    }
}

/// Drops bytes from the front of a buffer, and its memory too if that empties a large one.
#[inline]
pub(super) fn consume(buffer: &mut BytesMut, count: usize) {
    buffer.advance(count);
    if buffer.is_empty() && buffer.try_reclaim(KEPT_CAPACITY + 1) {
        *buffer = BytesMut::new();
    }
}

/// A place in one batch of input. The bytes before it are passed on, unless they were cut out.
pub struct Splice<'i> {
    input: &'i [u8],
    at: usize,
    /// The bytes from here up to `at` are to be passed on, and have not been copied anywhere.
    passed_from: usize,
}

impl<'i> Splice<'i> {
    #[inline]
    pub fn new(input: &'i [u8]) -> Self {
        Self { input, at: 0, passed_from: 0 }
    }

    /// The bytes that have not been dealt with.
    #[inline]
    pub fn rest(&self) -> &'i [u8] {
        &self.input[self.at..]
    }

    /// How many bytes have been dealt with.
    #[inline]
    pub fn used(&self) -> usize {
        self.at
    }

    /// Passes the next `len` bytes on.
    #[inline]
    pub fn pass(&mut self, len: usize) {
        self.at += len;
    }

    /// Leaves the next `len` bytes out. Whatever is pushed to `out` next takes their place.
    #[inline]
    pub fn cut(&mut self, len: usize, out: &mut Outbox) {
        out.push(self.passed());
        self.at += len;
        self.passed_from = self.at;
    }

    /// The bytes that are to be written after the outbox's.
    #[inline]
    pub fn passed(&self) -> &'i [u8] {
        &self.input[self.passed_from..self.at]
    }
}
