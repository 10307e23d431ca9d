//! Answers a lone HGETALL or SMEMBERS in one round trip, without knowing the key's size.
//!
//! Asking for the size first would double the latency of every small read. A first SCAN page that
//! also ends the scan is the key's whole content at one instant, and it is cheap whatever the size.
//! So this sends `MULTI; HGETALL k; DISCARD; HSCAN k 0` together. The queued HGETALL never runs: it
//! is there so that Redis checks the client's right to it.
//!
//! If the user may not run MULTI, the HGETALL does run, and its reply is the answer. So use this only
//! where no rule could refuse the request.

use bytes::Buf;

use super::limits::ScanBudget;
use super::page::{Page, ReservedBuffer};
use super::source::Source;
use super::{ABORT_TRANSACTION, BuiltReply};
use crate::resp::{Pipeline, Request, Shape, error_code, write_header};

#[derive(Debug)]
pub struct FirstPageEnd {
    /// The whole reply and the key's length. `None` if the key is larger, or on any error.
    pub whole: Option<(BuiltReply, u64)>,
    /// The user may not run MULTI or the SCAN command, so a scan could not work either.
    pub cannot_scan: bool,
    /// The user may not run DISCARD.
    pub cannot_discard: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Awaiting {
    Multi,
    Original,
    Discard,
    Page,
    Abort,
}

#[derive(Debug)]
pub struct FirstPage {
    source: Source,
    resp3: bool,
    awaiting: Awaiting,
    /// The reply that holds the answer: the page's, or the original's if MULTI was refused.
    answered_by: Awaiting,
    /// `None` once it is clear that there will be no answer.
    buffer: Option<ReservedBuffer>,
    end: FirstPageEnd,
}

impl FirstPage {
    /// HKEYS and HVALS are left out, because apps pair their replies by position.
    pub fn serves(source: Source) -> bool {
        matches!(source, Source::Members | Source::Pairs)
    }

    pub fn start(
        source: Source,
        request: &Request,
        resp3: bool,
        budget: &ScanBudget,
        out: &mut Pipeline,
    ) -> Self {
        out.push(&["MULTI"]);
        out.push(&Vec::from_iter(request.args()));
        out.push(&["DISCARD"]);
        source.ask_for_page(request.arg(1).unwrap_or_default(), b"0", budget.limits.page, out);
        Self {
            source,
            resp3,
            awaiting: Awaiting::Multi,
            answered_by: Awaiting::Page,
            buffer: Some(ReservedBuffer::new(Vec::new(), budget.memory.empty_reservation())),
            end: FirstPageEnd { whole: None, cannot_scan: false, cannot_discard: false },
        }
    }

    /// Takes the next bytes of a reply.
    pub fn on_bytes(&mut self, bytes: &[u8]) {
        if self.awaiting == self.answered_by {
            self.buffer.take_if(|buffer| !buffer.try_extend(bytes));
        }
    }

    /// Takes the end of a reply that starts with `head`. Returns the result once no more are due.
    pub fn on_reply(
        &mut self,
        head: &[u8],
        shape: Shape,
        out: &mut Pipeline,
    ) -> Option<FirstPageEnd> {
        // ERR is what a server gives for a command that has been renamed away.
        let is_denied = matches!(error_code(head), Some(b"NOPERM" | b"ERR"));
        let is_in_multi = self.answered_by == Awaiting::Page;
        self.awaiting = match self.awaiting {
            Awaiting::Multi => {
                if shape.is_error() {
                    (self.answered_by, self.end.cannot_scan) = (Awaiting::Original, is_denied);
                }
                Awaiting::Original
            }
            Awaiting::Original => {
                if shape.is_error() {
                    self.buffer = None;
                } else if !is_in_multi {
                    self.end.whole = self.buffer.take().and_then(|reply| self.native(reply, shape));
                }
                Awaiting::Discard
            }
            Awaiting::Discard => {
                if is_in_multi && shape.is_error() {
                    (self.buffer, self.end.cannot_discard) = (None, true);
                    out.push(&ABORT_TRANSACTION);
                }
                Awaiting::Page
            }
            Awaiting::Page if self.end.cannot_discard => Awaiting::Abort,
            Awaiting::Page | Awaiting::Abort => {
                if let Some(page) = self.buffer.take() {
                    self.end.cannot_scan |= is_denied;
                    self.end.whole = self.whole_page(page);
                }
                return Some(FirstPageEnd { whole: self.end.whole.take(), ..self.end });
            }
        };
        None
    }

    fn native(&self, reply: ReservedBuffer, shape: Shape) -> Option<(BuiltReply, u64)> {
        let items_each = self.source.header(1, self.resp3).1 as u64;
        Some((BuiltReply::new(vec![reply.freeze()], shape), shape.items()? / items_each))
    }

    /// Turns a last page into the reply, by writing the reply's header over the end of the page's.
    fn whole_page(&self, mut buffer: ReservedBuffer) -> Option<(BuiltReply, u64)> {
        let page = Page::parse(&buffer.bytes).filter(Page::is_last)?;
        let elements = if self.source.is_hash() { page.count / 2 } else { page.count };
        let (kind, length) = self.source.header(elements, self.resp3);
        let mut header = Vec::new();
        write_header(&mut header, kind, length);
        let items_at = buffer.bytes.len() - page.items.len();
        let start = items_at.checked_sub(header.len())?;
        buffer.bytes[start..items_at].copy_from_slice(&header);
        let mut reply = buffer.freeze();
        reply.advance(start);
        let shape = Shape { kind, number: length as i64, bytes: reply.len() as u64 };
        Some((BuiltReply::new(vec![reply], shape), elements as u64))
    }
}
