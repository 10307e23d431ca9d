//! Cuts Redis's bytes into replies.
//!
//! The caller chooses a [`ReadMode`] at the first byte of each reply. Most replies are passed on as
//! they come, however large they are. A few are held until they are whole, so that they can be read
//! or replaced. The replies to the proxy's own requests are captured, and never passed on. Every
//! byte of the input goes exactly one of those three ways.

use super::outbox::{Outbox, Splice};
use crate::resp::{Malformed, ReplyScanner, Shape};

/// Of a held reply that outgrew its limit, this much of its start and its end is kept for reading.
const HEAD: usize = 256;
const TAIL: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReadMode {
    #[default]
    Pass,
    /// Pass it on, but end an array at its header, so that its items are read as replies.
    Open,
    /// The same, but take the header out of the output, so that the caller can write another.
    OpenWithoutHeader,
    /// Hold it until it is whole. If it outgrows this size, pass it on after all.
    Hold(usize),
    /// Take it out of the output, and keep at most this much of its start.
    Capture(usize),
}

/// A whole reply, as far as its bytes were kept.
pub struct Frame {
    pub shape: Shape,
    /// Empty if the reply was passed on unread.
    pub bytes: Vec<u8>,
    /// All of the reply is in `bytes` and none has been passed on, so it can be replaced.
    pub is_held: bool,
}

#[derive(Debug, Default)]
pub struct ReplyReader {
    scanner: ReplyScanner,
    mode: ReadMode,
    /// The reply outgrew [`ReadMode::Hold`].
    is_released: bool,
    kept: Vec<u8>,
    captured: u64,
}

impl ReplyReader {
    /// Whether the next byte starts a reply.
    #[inline]
    pub fn is_between_replies(&self) -> bool {
        self.scanner.is_between_replies()
    }

    /// The current reply, as far as it has been read.
    pub fn shape_so_far(&self) -> Shape {
        self.scanner.shape_so_far()
    }

    /// How the current reply, or the one that has just ended, is read.
    pub fn mode(&self) -> ReadMode {
        self.mode
    }

    pub fn allocated(&self) -> usize {
        self.kept.capacity()
    }

    /// How many bytes have been taken out of the output since the start.
    pub fn captured(&self) -> u64 {
        self.captured
    }

    /// Chooses how to read the reply that starts next.
    pub fn begin(&mut self, mode: ReadMode) {
        debug_assert!(self.is_between_replies() && self.kept.is_empty());
        (self.mode, self.is_released) = (mode, false);
    }

    /// Reads up to the end of the current reply, and returns it if it has ended. Give the frame back
    /// to [`ReplyReader::finish`] before reading on.
    pub fn read(
        &mut self,
        input: &mut Splice,
        out: &mut Outbox,
    ) -> Result<Option<Frame>, Malformed> {
        let (used, end) = self.scanner.scan(
            input.rest(),
            matches!(self.mode, ReadMode::Open | ReadMode::OpenWithoutHeader),
        )?;
        let piece = &input.rest()[..used];
        match self.mode {
            ReadMode::Pass | ReadMode::Open => input.pass(used),
            ReadMode::OpenWithoutHeader => input.cut(used, out),
            ReadMode::Capture(limit) => {
                input.cut(used, out);
                self.captured += used as u64;
                self.kept.extend_from_slice(&piece[..used.min(limit - self.kept.len())]);
            }
            ReadMode::Hold(limit) if !self.is_released && self.kept.len() + used <= limit => {
                input.cut(used, out);
                self.kept.extend_from_slice(piece);
            }
            ReadMode::Hold(_) => {
                self.release(input, out);
                input.pass(used);
                self.kept.extend_from_slice(&piece[..used.min(HEAD)]);
                self.kept
                    .extend_from_slice(&piece[used.saturating_sub(TAIL).max(used.min(HEAD))..]);
                let tail = self.kept.len().saturating_sub(TAIL);
                self.kept.drain(HEAD.min(tail)..tail);
            }
        }
        Ok(end.map(|shape| {
            let is_held = matches!(self.mode, ReadMode::Hold(_)) && !self.is_released;
            let is_kept = matches!(self.mode, ReadMode::Hold(_) | ReadMode::Capture(_));
            let bytes = if is_kept { std::mem::take(&mut self.kept) } else { Vec::new() };
            Frame { shape, bytes, is_held }
        }))
    }

    /// Passes a held frame on, or `replacement` in its place.
    pub fn finish(&mut self, mut frame: Frame, replacement: Option<&[u8]>, out: &mut Outbox) {
        debug_assert!(frame.is_held || replacement.is_none());
        if frame.is_held {
            out.push(replacement.unwrap_or(&frame.bytes));
            self.captured += if replacement == Some(&[]) { frame.shape.bytes } else { 0 };
        }
        if !frame.bytes.is_empty() {
            frame.bytes.clear();
            frame.bytes.shrink_to(HEAD);
            self.kept = frame.bytes;
        }
    }

    /// Passes on what is held of an unfinished reply, and holds no more of it.
    pub fn release(&mut self, input: &mut Splice, out: &mut Outbox) {
        let is_holding = matches!(self.mode, ReadMode::Hold(_)) && !self.is_released;
        if is_holding && !self.kept.is_empty() {
            input.cut(0, out);
            out.push(&self.kept);
        }
        self.is_released = true;
    }
}
