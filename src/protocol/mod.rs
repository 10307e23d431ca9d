//! Follows one conversation between a client and Redis. It does no I/O and knows no policy.
//!
//! [`RequestReader`] cuts the client's bytes into requests, and [`ReplyReader`] cuts Redis's bytes
//! into replies. Between them, the [`Tracker`] keeps one queue of the requests in flight. Redis
//! answers in order, so the front of that queue says whose reply comes next. The tracker also keeps
//! what Redis has agreed to about the connection: the user, the database, an open MULTI and so on.
//!
//! Nothing here decides what happens to a request. That is the job of `session`, which puts its own
//! data on the queue's entries and gets it back with each reply.

mod change;
mod effect;
mod outbox;
mod pending;
mod queue;
mod reply_reader;
mod request_reader;
mod state;
mod subscriptions;
mod tracker;

pub use change::{Credentials, StateChange};
pub use effect::{CommandEffect, CommandFlags};
pub use outbox::{Outbox, Splice};
pub use queue::{Entry, Expected, OpaqueReason, Repeatable, Sent};
pub use reply_reader::{Frame, ReadMode, ReplyReader};
pub use request_reader::{Framed, RequestReader};
pub use state::{ConnectionState, Login, UnknownIdentity};
pub use tracker::{Completed, NextReply, Received, Settled, Tracker};

#[cfg(test)]
mod tests;
