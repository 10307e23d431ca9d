//! Sends requests to Redis, so that their order on the wire is their order in the tracker's queue.
//!
//! Each method both writes the bytes and pushes the entry. The client's own bytes are passed on from
//! the input without a copy, until something is left out or put in between them.

use bytes::BytesMut;

use super::call::{Call, Purpose, Tracker};
use crate::clock::Moment;
use crate::protocol::{Expected, Outbox, Sent, Splice};
use crate::resp::Pipeline;

/// What a client's request adds to the tracker's queue.
pub(super) enum QueueEntry {
    /// No reply will be matched to it.
    None,
    /// The request has been recorded already, so the queue only counts that one more reply is due.
    CountOnly,
    Call(Expected, Call),
}

pub(super) struct UpstreamWriter<'a, 'i> {
    outbox: &'a mut Outbox,
    tracker: &'a mut Tracker,
    input: &'a mut Splice<'i>,
    now: Moment,
}

impl<'a, 'i> UpstreamWriter<'a, 'i> {
    pub fn new(
        outbox: &'a mut Outbox,
        tracker: &'a mut Tracker,
        input: &'a mut Splice<'i>,
        now: Moment,
    ) -> Self {
        Self { outbox, tracker, input, now }
    }

    /// Sends the client's request, which takes the next `len` bytes of the input, or `replacement`
    /// in its place.
    #[inline]
    pub fn send_client(&mut self, len: usize, replacement: Option<&[u8]>, entry: QueueEntry) {
        match replacement {
            None => self.input.pass(len),
            Some(bytes) => {
                self.input.cut(len, self.outbox);
                self.outbox.push(bytes);
            }
        }
        self.push(entry);
    }

    /// The same, for a replacement that `write` appends.
    #[inline]
    pub fn send_edited(
        &mut self,
        len: usize,
        write: impl FnOnce(&mut BytesMut),
        entry: QueueEntry,
    ) {
        let rest = self.input.rest().len();
        self.input.cut(len, self.outbox);
        // The requests behind it are probably edited too, and one allocation then serves them all.
        self.outbox.writer().reserve(rest + rest / 4);
        write(self.outbox.writer());
        self.push(entry);
    }

    /// Sends the client's request as one of the proxy's own, whose reply the client does not get.
    pub fn send_as_own(&mut self, len: usize, replacement: Option<&[u8]>, purpose: Purpose) {
        self.send_client(len, replacement, QueueEntry::None);
        self.tracker.push_proxy(purpose, self.now);
    }

    #[inline]
    fn push(&mut self, entry: QueueEntry) {
        match entry {
            QueueEntry::None => {}
            QueueEntry::CountOnly => self.tracker.push_counted(self.now),
            QueueEntry::Call(expected, call) => {
                self.tracker.push_client(Sent { expected, sent_at: self.now, call });
            }
        }
    }

    /// Sends requests of the proxy's own. `purposes` has at least one item for each.
    pub fn send_own(&mut self, requests: &Pipeline, purposes: impl IntoIterator<Item = Purpose>) {
        if requests.count() == 0 {
            return;
        }
        self.input.cut(0, self.outbox);
        self.outbox.push(requests.bytes());
        let sent = self.tracker.sent();
        for purpose in purposes.into_iter().take(requests.count()) {
            self.tracker.push_proxy(purpose, self.now);
        }
        debug_assert_eq!(self.tracker.sent() - sent, requests.count() as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Client;
    use crate::protocol::NextReply;
    use crate::resp::Shape;

    #[test]
    fn the_order_on_the_wire_is_the_order_in_the_queue() {
        let (mut outbox, mut tracker) = (Outbox::default(), Tracker::new(Client::new(None)));
        let (mut input, mut ping) = (Splice::new(b"onetwothree"), Pipeline::default());
        ping.push(&["PING"]);
        let mut writer = UpstreamWriter::new(&mut outbox, &mut tracker, &mut input, Moment(0));
        writer.send_client(3, None, QueueEntry::CountOnly);
        writer.send_own(&ping, [Purpose::Login]);
        writer.send_client(3, Some(b"2"), QueueEntry::CountOnly);
        writer.send_client(5, None, QueueEntry::None);
        assert_eq!([outbox.front(), input.passed()].concat(), b"one*1\r\n$4\r\nPING\r\n2three");
        let is_own = [(); 3].map(|()| {
            let is_own = matches!(tracker.next_reply(b'+'), Ok(NextReply::Proxy(_)));
            tracker.receive(&[], Shape { kind: b'+', number: 0, bytes: 5 });
            is_own
        });
        assert_eq!((is_own, tracker.in_flight()), ([false, true, false], 0));
    }
}
