//! Joins the two ends of a reply that takes several reads.
//!
//! Redis has finished its work when it sends the first byte. The rest can take far longer, for example
//! if the client reads slowly. So such a call is timed when its reply begins, but its keys are counted
//! only when the reply ends. Its time is charged once both are known, in whichever order they come.

use std::sync::Arc;

use crate::clock::Moment;
use crate::stats::Call;
use crate::stats::timing::{self, Work};

/// A reply whose client has left never ends. Beyond this many, the oldest is forgotten.
const CAPACITY: usize = 64;

/// A connection receives one reply at a time, so its client and the time of the request identify it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ReplyId {
    client: usize,
    sent: Moment,
}

impl ReplyId {
    pub fn of(call: &Call) -> Option<Self> {
        Some(Self { client: Arc::as_ptr(call.client).addr(), sent: timing::sent(call)? })
    }
}

#[derive(Debug)]
struct Entry<C> {
    ticket: u64,
    id: ReplyId,
    work: Option<Work>,
    call: Option<C>,
}

/// `C` is what the caller needs to charge the time.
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
        self.entries.push(Entry { ticket: self.last_ticket, id, work: None, call: None });
        self.last_ticket
    }

    /// The place for the call whose reply has ended, if that reply was timed when it began.
    #[inline]
    pub fn end(&mut self, id: ReplyId) -> Option<&mut Option<C>> {
        let entry = self.entries.iter_mut().rfind(|entry| entry.id == id && entry.call.is_none());
        entry.map(|entry| &mut entry.call)
    }

    pub fn set_work(&mut self, ticket: u64, work: Work) {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.ticket == ticket) {
            entry.work = Some(work);
        }
    }

    /// Takes the calls whose reply has ended and whose time is known.
    pub fn take_complete(&mut self) -> impl Iterator<Item = (C, Work)> + use<'_, C> {
        let complete =
            self.entries.extract_if(.., |entry| entry.call.is_some() && entry.work.is_some());
        complete.filter_map(|entry| entry.call.zip(entry.work))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::Span;

    const ID: ReplyId = ReplyId { client: 1, sent: Moment(5) };

    fn work(end: u64) -> Work {
        Work { span: Span::at(Moment(end)), is_guess: false }
    }

    fn complete(replies: &mut LongReplies<&'static str>) -> Vec<(&'static str, u64)> {
        replies.take_complete().map(|(call, work)| (call, work.span.last.0)).collect()
    }

    #[test]
    fn the_calls_of_one_pipeline_get_their_own_times_in_either_order() {
        let mut replies = LongReplies::default();
        let first = replies.begin(ID);
        *replies.end(ID).unwrap() = Some("first");
        assert!(replies.end(ID).is_none());
        let second = replies.begin(ID);
        replies.set_work(second, work(2));
        assert_eq!(complete(&mut replies), []);
        replies.set_work(first, work(1));
        *replies.end(ID).unwrap() = Some("second");
        assert_eq!(complete(&mut replies), [("first", 1), ("second", 2)]);
    }

    #[test]
    fn replies_that_never_end_do_not_pile_up() {
        let mut replies = LongReplies::<()>::default();
        (0..1000).for_each(|client| _ = replies.begin(ReplyId { client, ..ID }));
        assert_eq!(replies.entries.len(), CAPACITY);
    }
}
