//! One read on its way to Redis, which identical reads can wait for.

use std::cell::RefCell;
use std::rc::Rc;
use std::task::Waker;

use bytes::Bytes;

use crate::clock::Moment;
use crate::resp::Shape;

/// A reply that more than one client may get. It is never an error.
#[derive(Debug)]
pub struct SharedReply {
    pub bytes: Bytes,
    pub shape: Shape,
}

#[derive(Debug)]
enum State {
    /// Waiting readers are woken and not called, because a worker's batches cannot nest.
    InFlight(Vec<Waker>),
    /// Without a reply if it was an error or too large, or if the flight was given up.
    Over(Option<Rc<SharedReply>>),
}

#[derive(Debug)]
pub struct Flight {
    /// Identifies the read: its scope, its protocol and its arguments.
    pub read: u64,
    pub sent_at: Moment,
    /// Readers stop waiting then, in case its connection has silently died.
    pub deadline: Moment,
    /// Nothing was in flight before it on its connection, so its client cannot hold up the reply by
    /// not reading. Other clients wait only for such a flight.
    pub is_first_in_line: bool,
    /// Its reply will be stored, unless a key is written meanwhile.
    pub will_be_stored: bool,
    state: RefCell<State>,
}

impl Flight {
    pub(super) fn new(
        read: u64,
        (sent_at, deadline): (Moment, Moment),
        is_first_in_line: bool,
        will_be_stored: bool,
    ) -> Self {
        let state = RefCell::new(State::InFlight(Vec::new()));
        Self { read, sent_at, deadline, is_first_in_line, will_be_stored, state }
    }

    pub fn is_over(&self) -> bool {
        matches!(*self.state.borrow(), State::Over(_))
    }

    pub fn reply(&self) -> Option<Rc<SharedReply>> {
        match &*self.state.borrow() {
            State::InFlight(_) => None,
            State::Over(reply) => reply.clone(),
        }
    }

    /// Has `waker` woken when the flight is over.
    pub fn wake_when_over(&self, waker: &Waker) {
        if let State::InFlight(waiters) = &mut *self.state.borrow_mut() {
            waiters.push(waker.clone());
        }
    }

    /// Does nothing if the flight is over already.
    pub(super) fn end(&self, reply: Option<Rc<SharedReply>>) {
        if !self.is_over()
            && let State::InFlight(waiters) = self.state.replace(State::Over(reply))
        {
            waiters.into_iter().for_each(Waker::wake);
        }
    }
}
