//! What a session tells the policy, and what it is told.

use std::sync::Arc;

use super::Rule;
use crate::client::Client;
use crate::clock::Moment;
use crate::command::Command;
use crate::resp::Request;

/// What is known of a request when it is judged.
#[derive(Clone, Copy, Debug)]
pub struct RequestContext<'a> {
    pub now: Moment,
    pub command: Command,
    /// May be seen in part: see [`Command::sees_all_keys`].
    pub request: Request<'a>,
    pub client: &'a Arc<Client>,
    pub db: u32,
    pub unknown: UnknownIdentity,
    /// The request's [`Command::measure`], if it is known well enough to compare with every limit.
    pub elements: Option<u64>,
    /// False until Redis has accepted the client: no enforced rate that others share is spent before.
    pub logged_in: bool,
    pub stage: Stage,
}

/// What may be other than [`RequestContext`] says. A condition on it is taken to hold for a rule that
/// restricts (`block`, or `scan` that falls back to it), and not to hold for any other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnknownIdentity {
    pub db: bool,
    /// The user and the client's name.
    pub client: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The whole request is at hand.
    Whole,
    /// The start of a request too large to hold. Keys not seen yet match nothing.
    Start,
    /// The outline of such a request, at its end. It was judged at its start, so this spends no
    /// rate, returns only an enforced `block`, and counts only a `block` that the start did not
    /// show. Keys that the outline had no room for are in doubt.
    End,
}

/// What a verdict depends on. Only rules that the request could reach count, and dry runs only
/// for `identity`: waiting for that sends Redis nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// A rule asks for the database, the user or the client's name.
    pub identity: bool,
    /// A rule with a shared rate would be reached, so it matters whether the client is logged in.
    pub login: bool,
    /// A rule with `elements_over`, or a `scan`, would be reached.
    pub elements: bool,
}

#[derive(Clone, Debug)]
pub enum Verdict {
    Forward,
    /// The error's text, starting with `ERR keyweir: `.
    Block(String),
    Scan(Arc<Rule>),
    Unlink,
}

/// Why a `scan` could not keep its promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    /// Inside MULTI.
    Transaction,
    /// The client has a WATCH that a scan would cancel.
    Watch,
    /// Subscribed, monitoring, replies off, after ASKING or CLIENT CACHING, or not logged in.
    ConnectionState,
    /// The user may not run a command that the scan needs.
    Acl,
    /// Redis answered a step with another error.
    UpstreamError,
    /// Too many scans are running.
    Busy,
    /// The reply outgrew the memory that scans share.
    Budget,
    Deadline,
    /// The key changed meanwhile.
    Changed,
    /// The client sent too much, and read too little, for the request to wait.
    Backlog,
}

impl Fallback {
    pub const ALL: [Self; 10] = [
        Self::Transaction,
        Self::Watch,
        Self::ConnectionState,
        Self::Acl,
        Self::UpstreamError,
        Self::Busy,
        Self::Budget,
        Self::Deadline,
        Self::Changed,
        Self::Backlog,
    ];

    /// The `reason` label.
    pub fn as_str(self) -> &'static str {
        self.words().0
    }

    /// Completes "it could not be scanned, because".
    pub(super) fn cause(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Transaction => ("transaction", "it is inside MULTI"),
            Self::Watch => ("watch", "that would cancel the connection's WATCH"),
            Self::ConnectionState => ("connection_state", "the connection's state forbids it"),
            Self::Acl => ("acl", "the user may not run the commands of a scan"),
            Self::UpstreamError => ("upstream_error", "Redis refused a step of the scan"),
            Self::Busy => ("busy", "too many scans are running"),
            Self::Budget => ("budget", "the reply is too large to gather"),
            Self::Deadline => ("deadline", "the scan took too long"),
            Self::Changed => ("changed", "the key changed meanwhile"),
            Self::Backlog => ("backlog", "too many requests wait behind it"),
        }
    }
}

/// What is left of a request when its reply has come.
#[derive(Clone, Copy, Debug)]
pub struct CompletedRequest<'a> {
    pub now: Moment,
    pub command: Command,
    /// The first key, shortened.
    pub key: Option<&'a [u8]>,
    pub client: &'a Arc<Client>,
    pub db: u32,
    pub elements: Option<u64>,
}
