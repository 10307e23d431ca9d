//! Joins the two ends of a reply that takes several reads.
//!
//! Redis has finished its work when it sends the first byte. The rest can take far longer, for example
//! if the client reads slowly. So such a call is timed when its reply begins, but its keys are counted
//! only when the reply ends. Its time is charged once both are known, in whichever order they come.

use std::sync::Arc;

use crate::clock::Moment;
use crate::stats::Call;
use crate::stats::timing::{self, Work};

/// Beyond this many, the oldest is forgotten, and its call gets only its nominal time.
const CAPACITY: usize = 64;

/// A connection receives one reply at a time, so its client is enough to identify that reply.
#[derive(Clone, Copy, Debug)]
pub(super) struct ReplyId {
    client: usize,
    /// When the request was sent, if that is known. A later client may get the same address in memory.
    sent: Option<Moment>,
}

impl ReplyId {
    pub fn of(call: &Call) -> Self {
        Self { client: Arc::as_ptr(call.client).addr(), sent: timing::sent(call) }
    }
}

#[derive(Debug)]
struct Entry<C> {
    ticket: u64,
    id: ReplyId,
    work: Option<Work>,
    /// `None` until the reply ends. The reply to EXEC stands for several calls.
    calls: Option<Vec<C>>,
}

impl<C> Entry<C> {
    fn awaits(&self, id: ReplyId) -> bool {
        self.calls.is_none()
            && self.id.client == id.client
            && (id.sent.is_none() || id.sent == self.id.sent)
    }
}

/// `C` is what the caller needs to charge the time to one call.
#[derive(Debug, Default)]
pub(super) struct LongReplies<C> {
    entries: Vec<Entry<C>>,
    last_ticket: u64,
}

impl<C> LongReplies<C> {
    /// Returns the ticket for [`LongReplies::set_work`].
    pub fn begin(&mut self, id: ReplyId) -> u64 {
        if self.entries.len() == CAPACITY {
            self.entries.remove(0);
        }
        self.last_ticket += 1;
        self.entries.push(Entry { ticket: self.last_ticket, id, work: None, calls: None });
        self.last_ticket
    }

    /// Whether this reply has begun and not ended.
    #[inline]
    pub fn is_open(&self, id: ReplyId) -> bool {
        self.entries.iter().any(|entry| entry.awaits(id))
    }

    pub fn end(&mut self, id: ReplyId, calls: Vec<C>) {
        if let Some(entry) = self.entries.iter_mut().rfind(|entry| entry.awaits(id)) {
            entry.calls = Some(calls);
        }
    }

    pub fn set_work(&mut self, ticket: u64, work: Work) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.ticket == ticket) {
            entry.work = Some(work);
        }
    }

    /// Takes the replies that have ended and whose time is known.
    pub fn take_complete(&mut self) -> impl Iterator<Item = (Vec<C>, Work)> + use<'_, C> {
        let complete =
            self.entries.extract_if(.., |entry| entry.calls.is_some() && entry.work.is_some());
        complete.filter_map(|entry| entry.calls.zip(entry.work))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::Span;

    const ID: ReplyId = ReplyId { client: 1, sent: Some(Moment(5)) };

    fn work(end: u64) -> Work {
        Work { span: Span::at(Moment(end)), is_guess: false }
    }

    fn complete(replies: &mut LongReplies<&'static str>) -> Vec<(&'static str, u64)> {
        replies.take_complete().map(|(calls, work)| (calls[0], work.span.last.0)).collect()
    }

    #[test]
    fn the_calls_of_one_pipeline_get_their_own_times_in_either_order() {
        let mut replies = LongReplies::default();
        let first = replies.begin(ID);
        replies.end(ID, vec!["first"]);
        assert!(!replies.is_open(ID));
        let second = replies.begin(ID);
        replies.set_work(second, work(2));
        assert_eq!(complete(&mut replies), []);
        replies.set_work(first, work(1));
        replies.end(ID, vec!["second"]);
        assert_eq!(complete(&mut replies), [("first", 1), ("second", 2)]);
    }

    #[test]
    fn replies_that_never_end_do_not_pile_up() {
        let mut replies = LongReplies::<()>::default();
        (0..1000).for_each(|client| _ = replies.begin(ReplyId { client, ..ID }));
        assert_eq!(replies.entries.len(), CAPACITY);
    }
}
