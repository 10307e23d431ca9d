//! What can be decided about a request.
//!
//! A [`Decision`] may put the request off, with a wait or an exchange, and it is then decided again.
//! Only an [`Action`] is final, so a wait can never reach the code that forwards.

use std::sync::Arc;

use crate::command::Command;
use crate::policy::{Rule, Stage};
use crate::resp::{Pipeline, Request};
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
    /// Giving up the wait can only mean that a rewrite is missed, never that a refusal is.
    pub is_optional: bool,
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
    /// The shared connection has room for more of this client's requests.
    Window,
    /// The client has a connection of its own.
    OwnConnection,
}

impl Until {
    pub fn required(self) -> Decision {
        Decision::Wait(Wait { until: self, is_optional: false })
    }
}

/// A conversation of the proxy's own, which runs while the request waits.
pub(super) enum ExchangeKind {
    Scan(Arc<Rule>),
    /// Tries to answer a lone read from one SCAN page.
    FirstPage,
    /// Finds out whether this user's DEL may be sent as UNLINK.
    UnlinkCheck,
    /// Makes a WAIT cover writes that went over other connections.
    Barrier,
}

pub(super) enum Action {
    Forward(Edit),
    /// Redis gets a placeholder command, and the client gets this error.
    Refuse(String),
    /// The client gets this reply. No reply is in flight, so it keeps its place.
    Local(Box<BuiltReply>, Handling),
    /// The request only reads, and its client is gone, so it need not run.
    Drop,
    /// The client gets this after its earlier replies, and is then closed.
    Close(Vec<u8>),
}

/// How a forwarded request differs from what the client sent.
pub(super) enum Edit {
    None,
    /// Redis gets this one request in its place.
    Replace(Box<Pipeline>, Handling),
    /// Redis gets `MULTI; UNLINK ...; DEL ...; EXEC`.
    WrapUnlink,
}

impl Edit {
    pub fn replace(args: &[&[u8]], handling: Handling) -> Self {
        let mut request = Pipeline::default();
        request.push(args);
        Self::Replace(Box::new(request), handling)
    }
}
