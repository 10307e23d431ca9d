//! One conversation between a client and Redis, without I/O: bytes and the time go in, and bytes
//! and observations come out.
//!
//! Requests go through `requests` (framing), `judge` (the plan) and `expect` (the ledger of replies
//! to come). Replies go through `replies` (framing), `matching` and `record`. With no rule enforced,
//! the client gets exactly the bytes that Redis sent, whether or not they can be matched.

mod barrier;
mod change;
mod common;
mod expect;
mod express;
mod judge;
mod ledger;
mod login;
mod matching;
mod measure;
mod outbox;
mod prober;
mod record;
mod replies;
mod requests;
mod role;
mod sharing;
mod sizes;
mod state;
mod streaming;
mod subscriptions;
mod task;
mod window;

use std::net::IpAddr;

pub use common::{Common, Turn};
pub use outbox::Outbox;
pub use sharing::Standing;

use crate::clock::Moment;
use crate::policy::ConnectionRates;
use expect::{Ahead, Replies};
use ledger::{Expected, Ledger};
use prober::Prober;
use replies::Reader;
use requests::Intake;
use sharing::Sharing;
use state::State;
use task::Task;

/// Requests that wait behind another are held up to this size, and then reading pauses.
const MAX_BACKLOG: usize = 1 << 20;

pub struct Session {
    pub to_client: Outbox,
    pub to_upstream: Outbox,
    node: u16,
    state: State,
    ahead: Ahead,
    intake: Intake,
    reader: Reader,
    ledger: Ledger,
    /// The commands queued since MULTI, whose replies are the items of EXEC's.
    transaction: Ledger,
    /// Holds the keys of a request while it is counted at once, so that this allocates nothing.
    scratch: Ledger,
    prober: Prober,
    task: Option<Box<Task>>,
    sharing: Option<Box<Sharing>>,
    rates: ConnectionRates,
    /// The last thing that the client gets. No requests are taken once it is set.
    farewell: Option<Vec<u8>>,
    /// Going on could give the client a reply that is not its own.
    broken: bool,
}

impl Session {
    /// With `multiplex` it starts without an upstream connection, and otherwise with its own.
    pub fn new(address: Option<IpAddr>, node: u16, multiplex: bool) -> Self {
        Self {
            to_client: Outbox::default(),
            to_upstream: Outbox::default(),
            node,
            state: State::new(address),
            ahead: Ahead::default(),
            intake: Intake::default(),
            reader: Reader::default(),
            ledger: Ledger::default(),
            transaction: Ledger::default(),
            scratch: Ledger::default(),
            prober: Prober::default(),
            task: None,
            sharing: multiplex.then(Box::default),
            rates: ConnectionRates::default(),
            farewell: None,
            broken: false,
        }
    }

    pub fn set_process(&mut self, process: crate::process::ProcessLookup) {
        std::sync::Arc::make_mut(&mut self.state.client).process = process;
    }

    /// How many replies the upstream has been asked for.
    pub fn asked(&self) -> u64 {
        self.ledger.asked()
    }

    /// How many of those have come.
    pub fn answered(&self) -> u64 {
        self.ledger.answered()
    }

    /// Whether a whole request is held, for which [`Session::resume`] must be called.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.intake.waiting.is_some() || self.task.is_some()
    }

    /// When the request that waits arrived.
    pub fn waiting_since(&self) -> Moment {
        self.intake.arrived
    }

    /// Whether the replies that come now are for the proxy, and add nothing to what the client must read.
    pub fn is_conversing(&self) -> bool {
        self.task.as_ref().is_some_and(|task| task.is_running())
    }

    pub fn is_backlog_full(&self) -> bool {
        self.is_waiting() && self.intake.held.len() >= MAX_BACKLOG
    }

    /// Judges held requests by what is known, until the replies have caught up. For when the
    /// client will not read the replies that they wait for before it has written more. Returns
    /// whether that is news.
    pub fn stop_waiting(&mut self) -> bool {
        self.prober.forget();
        !std::mem::replace(&mut self.intake.impatient, true)
    }

    /// Takes no more requests, not even those that are held. Redis never sees them.
    pub fn drop_waiting_requests(&mut self) {
        self.task.take_if(|task| !task.is_running());
        self.bid_farewell(Vec::new());
    }

    /// Whether a command may be blocked in Redis, which only the end of the connection cancels.
    pub fn may_be_blocked(&self) -> bool {
        self.ahead.blocking > 0
    }

    /// Whether no reply but a blocking command's is to be waited for before the next boundary.
    pub fn is_at_rest(&self) -> bool {
        let is_blocked =
            matches!(self.ledger.front(), Some(Expected::Call(call)) if call.role.blocks());
        self.reader.opaque || (is_blocked && self.reader.is_between_replies())
    }

    /// Whether replies are relayed unread.
    pub fn is_opaque(&self) -> bool {
        self.reader.opaque
    }

    /// Whether every reply that is owed has come whole.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.ledger.owed() == 0 && self.reader.is_between_replies() && !self.ahead.untracked
    }

    /// Takes no more requests. The client gets `reply`, unless it has turned replies off, after
    /// those that it is owed.
    fn bid_farewell(&mut self, reply: Vec<u8>) {
        let reply = if self.ahead.replies == Replies::On { reply } else { Vec::new() };
        self.farewell.get_or_insert(reply);
        (self.intake.waiting, self.intake.streaming) = (None, None);
    }

    /// Whether nothing is left but to call [`Session::finish`] and write out [`Session::to_client`].
    #[inline]
    pub fn is_over(&self) -> bool {
        self.broken || (self.farewell.is_some() && self.is_drained() && !self.is_conversing())
    }

    /// Whether only the upstream's end can show that its last reply has come.
    pub fn awaits_end_of_upstream(&self) -> bool {
        self.farewell.is_some() && self.ahead.untracked
    }

    /// Ends the conversation, and counts the requests that got no reply.
    pub fn finish(&mut self, turn: &mut Turn) {
        let is_complete = self.is_drained() || self.ahead.untracked;
        if let Some(reply) = self.farewell.take().filter(|_| is_complete && !self.broken) {
            self.to_client.push(&reply);
        }
        (self.task, self.broken) = (None, true);
        self.abandon_calls(turn);
    }
}
