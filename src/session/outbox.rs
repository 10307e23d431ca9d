//! Bytes on their way out. Most never come here: they are written from where they were read.

use std::collections::VecDeque;
use std::ops::Range;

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
}

impl Outbox {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tail.is_empty() && self.chunks.is_empty()
    }

    pub fn len(&self) -> usize {
        self.chunks.iter().map(Bytes::len).sum::<usize>() + self.tail.len()
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        if self.tail.len() >= CHUNK && !bytes.is_empty() {
            self.chunks.push_back(std::mem::take(&mut self.tail).freeze());
        }
        self.tail.extend_from_slice(bytes);
    }

    /// The place to append to.
    pub fn writer(&mut self) -> &mut BytesMut {
        &mut self.tail
    }

    pub(super) fn push_uncopied(&mut self, bytes: Bytes) {
        let before = std::mem::take(&mut self.tail).freeze();
        self.chunks.extend([before, bytes].into_iter().filter(|chunk| !chunk.is_empty()));
    }

    /// The next bytes to write; empty only if the outbox is.
    pub fn front(&self) -> &[u8] {
        self.chunks.front().map_or(&self.tail, |chunk| chunk)
    }

    /// Drops the first `written` bytes of [`Outbox::front`].
    pub fn advance(&mut self, written: usize) {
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

/// Passes input on as it is, but for the ranges that are cut out. Only bytes before a cut are copied.
pub(super) struct Splice<'i> {
    input: &'i [u8],
    kept_from: usize,
}

impl<'i> Splice<'i> {
    pub fn new(input: &'i [u8]) -> Self {
        Self { input, kept_from: 0 }
    }

    /// Leaves `range` out. What is pushed to `out` next takes its place.
    pub fn cut(&mut self, range: Range<usize>, out: &mut Outbox) {
        out.push(&self.input[self.kept_from..range.start]);
        self.kept_from = range.end;
    }

    /// What is left to pass on of the first `end` bytes, after the outbox.
    pub fn rest(self, end: usize) -> &'i [u8] {
        &self.input[self.kept_from..end]
    }
}
