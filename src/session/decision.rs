//! What can be decided about a request.
//!
//! A [`Decision`] may put the request off, with a wait or an exchange, and it is then decided again.
//! Only an [`Action`] is final, so a wait can never reach the code that forwards.
//!
//! `policy::Action` is another type: it is the word in a rule, such as `scan`. The [`Action`] here
//! is what the session does with one request in the end.

use std::rc::Rc;
use std::sync::Arc;

use crate::cache::{Lead, SharedReply};
use crate::clock::Moment;
use crate::command::Command;
use crate::policy::{Rule, Stage, TtlEdit};
use crate::resp::{OwnedRequest, Pipeline, Request};
use crate::rewrite::BuiltReply;
use crate::stats::Handling;

/// The request at the front of the client's input.
#[derive(Clone, Copy)]
pub(super) struct Incoming<'a> {
    pub command: Command,
    pub request: Request<'a>,
    pub stage: Stage,
    /// How many bytes of the input the request takes so far, and the bytes that came after them.
    pub len: usize,
    pub behind: &'a [u8],
}

pub(super) enum Decision {
    Wait(Wait),
    Exchange(ExchangeKind),
    Act(Action),
}

impl Decision {
    pub const FORWARD: Self = Self::Act(Action::Forward(Edit::None));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Wait {
    pub until: Until,
    pub kind: WaitKind,
    /// The wait ends then in any case.
    pub deadline: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WaitKind {
    /// It may be given up early. At worst, an HGETALL that should have been scanned is sent as it is.
    Optional,
    /// Giving it up could let a request past a rule that refuses it, so that is a last resort.
    Required,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Until {
    /// Redis has answered all that could change the user, the client's name or the database.
    Identity,
    /// Redis has answered all that could change the connection's state.
    Settled,
    /// Redis has shown whether the client is logged in.
    Login,
    /// Redis has answered the questions about sizes that were asked for this request.
    Sizes,
    /// The same, for questions that were asked along with an earlier request's.
    EarlierSizes,
    /// Under a `cache` or `coalesce` rule: another client's identical read has been answered, or the
    /// tracking connection has answered its PING or PTTL.
    SharedRead,
    /// The client has read the replies that it got from the cache.
    ClientReads,
    /// The deadline that a `delay` rule has set.
    Delay,
    /// Under a `lease` rule: another client has written the key. `held_bytes` is the length of the
    /// waiting GET. If more than that is held, the client has sent another request, which ends the wait.
    Lease { held_bytes: usize },
    /// The shared connection has room for more of this client's requests.
    Window,
    /// The client has a connection of its own.
    OwnConnection,
}

impl Until {
    /// Whether the wait holds up a pipeline by a round trip that it would not have taken anyway.
    pub fn costs_round_trip(self) -> bool {
        match self {
            Self::Identity | Self::Settled | Self::Login | Self::Sizes | Self::SharedRead => true,
            Self::EarlierSizes
            | Self::ClientReads
            | Self::Delay
            | Self::Lease { .. }
            | Self::Window
            | Self::OwnConnection => false,
        }
    }

    /// Whether a rule holds the request on purpose. That time is not counted as latency.
    pub fn is_deliberate(self) -> bool {
        matches!(self, Self::Delay | Self::Lease { .. })
    }

    pub fn required(self) -> Decision {
        Decision::Wait(Wait { until: self, kind: WaitKind::Required, deadline: None })
    }
}

/// A conversation of the proxy's own, which runs while the request waits.
pub(super) enum ExchangeKind {
    Scan(Arc<Rule>),
    /// Tries to answer a lone read from one SCAN page.
    FirstPage,
    /// Finds out whether this user's DEL may be sent as UNLINK.
    UnlinkCheck,
    /// Sends a DEL as UNLINK. `is_large` says that a rule has matched it by its size.
    Unlink {
        is_large: bool,
    },
    /// Finds out whether this user may run this PEXPIRE in a transaction.
    ExpireCheck(OwnedRequest),
    /// Makes a WAIT cover writes that went over other connections.
    Barrier,
}

pub(super) enum Action {
    Forward(Edit),
    /// Redis gets a placeholder command, and the client gets this error.
    Refuse(String),
    /// The client gets this reply. No reply is in flight, so it keeps its place.
    Local(Box<BuiltReply>, Handling),
    /// The client gets this reply from the cache, after the replies in flight. It also answers the
    /// `repeats` identical requests that follow.
    SharedReply {
        reply: Rc<SharedReply>,
        handling: Handling,
        repeats: usize,
    },
    /// The request only reads, and its client is gone, so it need not run.
    Drop,
    /// The client gets this after its earlier replies, and is then closed.
    Close(Vec<u8>, Handling),
}

impl Action {
    /// Whether Redis gets the request's own bytes, so that a large one can be streamed.
    pub fn keeps_bytes(&self) -> bool {
        matches!(
            self,
            Self::Forward(Edit::None | Edit::Ttl(_) | Edit::ExpireKeys(_) | Edit::Lead(_))
        )
    }
}

/// How a forwarded request differs from what the client sent.
pub(super) enum Edit {
    None,
    /// Redis gets this one request in its place.
    Replace(Box<Pipeline>, Handling),
    /// Redis gets `MULTI; UNLINK ...; DEL ...; EXEC`.
    WrapUnlink,
    /// A `ttl` rule changes its arguments.
    Ttl(TtlEdit),
    /// It is an MSET, and a PEXPIRE follows it for each key that a `ttl` rule matches.
    ExpireKeys(Box<KeyExpiry>),
    /// It is sent as it is, and other clients may share its reply.
    Lead(Box<Lead>),
}

pub(super) struct KeyExpiry {
    pub rule: Arc<Rule>,
    /// The client has a transaction open. Otherwise the proxy puts one around the request.
    pub is_in_transaction: bool,
}

impl Edit {
    pub fn replace(args: &[&[u8]], handling: Handling) -> Self {
        Self::Replace(Box::new(Pipeline::of(args)), handling)
    }
}
