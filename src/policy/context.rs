//! What a session tells the policy about a request, and what the policy may ask it to find out.
//!
//! The policy never talks to Redis. A session first asks what a verdict depends on ([`Needs`]),
//! finds that out, and then passes it in a [`RequestContext`].

use std::sync::Arc;

use crate::client::Client;
use crate::clock::Moment;
use crate::command::Command;
pub use crate::protocol::UnknownIdentity;
use crate::resp::Request;

/// What is known about a request when the policy evaluates it.
#[derive(Clone, Copy, Debug)]
pub struct RequestContext<'a> {
    pub now: Moment,
    pub command: Command,
    /// A very large request is seen only in part. See [`Command::sees_all_keys`].
    pub request: Request<'a>,
    pub client: &'a Arc<Client>,
    pub db: u32,
    pub unknown: UnknownIdentity,
    /// The request's [`Command::measure`], if it is known well enough to compare with every limit.
    pub elements: Option<u64>,
    /// False until Redis has accepted the client. Such a client spends no rate that it shares with
    /// others, or anyone who can connect could use up the app's rate.
    pub logged_in: bool,
    pub stage: Stage,
}

/// How much of the request the policy sees. A request too large to hold is evaluated twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Whole,
    /// The first part of a large request. Keys that have not arrived yet match nothing.
    Start,
    /// The keys and argument lengths of a large request, before its last bytes go to Redis.
    ///
    /// Its start was evaluated already, so this stage spends no rate and counts no match twice. It
    /// can only refuse the request. If there were too many keys to keep, a rule that can refuse
    /// assumes that one of the missing keys matches.
    End,
}

/// What the verdict on a request depends on. Only rules that the request could reach count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// A rule, which may be a dry run, depends on the database, the user or the client's name.
    pub identity: bool,
    /// An enforced rule has a shared rate, so it matters whether the client is logged in.
    pub login: bool,
    /// An enforced rule has `elements_over`, or is a `scan`. The request waits for its size.
    pub elements: bool,
    /// A dry run has `elements_over`. The request must not wait for its size: the session asks for
    /// it ahead of the request, and passes the answer as [`CompletedRequest::elements`].
    pub dry_run_elements: bool,
}

/// What a session still knows about a request when its reply has arrived.
#[derive(Clone, Copy, Debug)]
pub struct CompletedRequest<'a> {
    pub now: Moment,
    pub command: Command,
    /// The first key, shortened.
    pub key: Option<&'a [u8]>,
    pub client: &'a Arc<Client>,
    pub db: u32,
    /// The request's size, from a question that was sent ahead of it or from its reply.
    pub elements: Option<u64>,
}
