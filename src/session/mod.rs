//! One conversation between a client and Redis. A session is sans-I/O: bytes and the time go in,
//! and bytes come out, so a test can split a conversation at any byte and run it on virtual time.
//!
//! [`Session`] only coordinates its parts, and none of them calls back into it. `requests.rs` takes
//! each request from the `RequestReader` through the `Router` and the `Planner` to the
//! `UpstreamWriter`. `replies.rs` takes each reply from the `ReplyReader` through the `Tracker` to
//! its owner and to the `Recorder`. With no rule enforced, the client gets exactly the bytes that
//! Redis sent.
//!
//! A driver calls the session like this:
//!
//! 1. It reads a socket only if [`Session::client_read_size`] or [`Session::upstream_read_size`] is
//!    not zero, and passes the bytes to [`Session::on_client`] or [`Session::on_upstream`].
//! 2. It writes the outbox of the other side, and then the bytes that the call returned.
//! 3. While [`Session::is_waiting`], it calls [`Session::resume`] after every event, and at
//!    [`Session::next_deadline`].
//! 4. When no bytes move, it does what [`Session::status`] says.

mod arrivals;
mod call;
mod decision;
mod exchange;
mod fast_path;
mod forwarder;
mod handshake;
mod key_queue;
mod leases;
mod pacer;
mod planner;
mod prober;
mod read_sharer;
mod recent;
mod recorder;
mod remedies;
mod replies;
mod reply_editor;
mod requests;
mod router;
mod sent_reads;
mod shareable;
mod shared;
mod size_cache;
mod sizer;
mod streaming;
mod view;
mod waits;
mod window;
mod writer;

use std::task::Waker;

pub use router::PoolKey;
pub use shared::{BatchContext, Shared};

use crate::budget::Reservation;
use crate::client::Client;
use crate::clock::Moment;
use crate::protocol::{
    Login, OpaqueReason, Outbox, ReplyReader, RequestReader, Splice, UnknownIdentity,
};
use crate::resp::Pipeline;
use arrivals::Arrivals;
use call::Tracker;
use decision::{Until, Wait};
use exchange::{Exchange, ExchangeEnd};
use pacer::Pacer;
use planner::Planner;
use recorder::{Recorder, Recording};
use reply_editor::ReplyEditor;
use router::Router;
use streaming::Streaming;
use waits::{ClientSide, Holdup, Waits};

/// Requests that wait behind another are held up to this size, and then reading pauses.
const MAX_BACKLOG: usize = 1 << 20;
/// What a session may allocate for requests before it draws on the budget that all sessions share.
const MEMORY_ALLOWANCE: usize = 64 << 10;
/// While an exchange runs, Redis is read until this much waits for the client, which can only be pushes.
const MAX_UNREAD_PUSHES: usize = 256 << 10;
/// A deep pipeline is read in pieces of this size, so that other clients get their turn in between.
const FAIR_READ: usize = 32 << 10;
const DEEP_PIPELINE: u64 = 256;
/// The first read of a pipeline is larger, so that a transaction in it is seen whole.
const FIRST_READ: usize = 64 << 10;

/// What a driver must do once no bytes move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Nothing, until a socket is ready or the next deadline has come.
    Open,
    /// The same, for a client whose requests go over a shared connection.
    Multiplexed,
    /// Connect with [`Session::handshakes`], and call [`Session::use_own_connection`].
    NeedsOwnConnection,
    /// From this moment on, the client's own connection may be given up with [`Session::share`].
    CanShare(Moment),
    /// No more requests will be sent. Close the sending side of the upstream connection.
    RequestsEnded,
    /// Call [`Session::finish`], write out what is left for the client, and close.
    Finished,
}

/// The state of the request at the front of the client's input. Nothing behind it overtakes it.
#[derive(Default)]
enum Front {
    /// It is planned as soon as it has arrived.
    #[default]
    Ready,
    Waiting(Wait),
    Exchange(Box<Exchange>),
    /// Its exchange is over, and it is decided from the outcome.
    Concluding(Box<ExchangeEnd>),
    /// It is too large to hold, and passes through in parts.
    Streaming(Box<Streaming>),
}

enum Lifecycle {
    Open,
    /// No more requests are taken. The client gets `final_reply` after the replies in flight.
    Closing {
        final_reply: Vec<u8>,
    },
    /// Going on could give the client a reply that is not its own.
    Aborted,
}

pub struct Session {
    pub to_client: Outbox,
    pub to_upstream: Outbox,
    requests: RequestReader,
    replies: ReplyReader,
    tracker: Tracker,
    planner: Planner,
    /// `None` if the client always has a connection of its own.
    router: Option<Box<Router>>,
    recorder: Recorder,
    editor: ReplyEditor,
    waits: Waits,
    pacer: Pacer,
    front: Front,
    arrivals: Arrivals,
    /// When the request at the front arrived.
    arrived: Moment,
    /// When a `delay` or a `lease` last let a request go. Earlier waiting is not counted as latency.
    released_at: Moment,
    lifecycle: Lifecycle,
    is_shutting_down: bool,
    /// The first byte of the next reply, if the client has been sent it ahead of the rest.
    byte_sent_ahead: Option<u8>,
    /// What the session has allocated for requests, once that is more than its allowance.
    memory: Option<Reservation>,
    is_over_budget: bool,
    uses_fast_path: bool,
}

impl Session {
    /// With `multiplex` it starts without an upstream connection, and otherwise with its own.
    pub fn new(client: Client, multiplex: bool) -> Self {
        Self {
            to_client: Outbox::default(),
            to_upstream: Outbox::default(),
            requests: RequestReader::default(),
            replies: ReplyReader::default(),
            tracker: Tracker::new(client),
            planner: Planner::default(),
            router: multiplex.then(Box::default),
            recorder: Recorder::default(),
            editor: ReplyEditor::default(),
            waits: Waits::default(),
            pacer: Pacer::default(),
            front: Front::Ready,
            arrivals: Arrivals::default(),
            arrived: Moment::default(),
            released_at: Moment::default(),
            lifecycle: Lifecycle::Open,
            is_shutting_down: false,
            byte_sent_ahead: None,
            memory: None,
            is_over_budget: false,
            uses_fast_path: true,
        }
    }

    /// Has `waker` woken when another connection ends a wait of this session's, as with the reply
    /// to a read that both share. [`Session::resume`] must then be called.
    pub fn set_waker(&mut self, waker: Waker) {
        self.waits.set_waker(waker);
    }

    /// Starts to load what the next request or reply needs, so that this overlaps with the read.
    #[inline]
    pub fn prefetch(&self) {
        self.tracker.prefetch_queue();
        self.recorder.prefetch_queue();
    }

    /// Says which address the requests go to. Only clients of one server share replies.
    #[inline]
    pub fn set_server(&mut self, server: u64) {
        self.planner.remedies().reads().set_server(server);
    }

    /// How many bytes to read from the client at most. Zero is backpressure: each direction is read
    /// only when what was read before has been written.
    #[inline]
    pub fn client_read_size(&self) -> usize {
        let has_ended = self.waits.client() >= ClientSide::Closed || self.is_shutting_down;
        match self.front {
            _ if has_ended || !self.to_upstream.is_empty() || self.is_backlog_full() => 0,
            Front::Streaming(_) => usize::MAX,
            _ if self.tracker.in_flight() < DEEP_PIPELINE => FIRST_READ,
            _ if self.pause_end().is_some() => 0,
            _ => FAIR_READ,
        }
    }

    /// The same for the client's own upstream connection.
    #[inline]
    pub fn upstream_read_size(&self) -> usize {
        let has_room = self.to_client.is_empty()
            || (self.is_exchange_running() && self.to_client.len() < MAX_UNREAD_PUSHES);
        match self.tracker.in_flight() {
            _ if !has_room => 0,
            ..DEEP_PIPELINE => usize::MAX,
            _ => FAIR_READ,
        }
    }

    /// Whether a whole request is held, for which [`Session::resume`] must be called.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        matches!(self.front, Front::Waiting(_) | Front::Exchange(_) | Front::Concluding(_))
    }

    /// When [`Session::resume`] must be called, even if no bytes have moved.
    #[inline]
    pub fn next_deadline(&self) -> Option<Moment> {
        let own = match &self.front {
            // An exchange starts only once the client has read its earlier replies.
            Front::Exchange(exchange) => {
                exchange.next_deadline().filter(|_| self.to_client.is_empty())
            }
            Front::Waiting(wait) => wait.deadline,
            Front::Ready => return self.pause_end(),
            Front::Concluding(_) | Front::Streaming(_) => return None,
        };
        self.holdup()
            .and_then(|holdup| self.waits.next_deadline(holdup))
            .into_iter()
            .chain(own)
            .min()
    }

    #[inline]
    pub fn status(&self) -> Status {
        let is_sent = !self.is_waiting() && self.to_upstream.is_empty();
        let has_client_ended = self.waits.client() >= ClientSide::Closed;
        // On its own connection, a client's half-close is passed on, and Redis ends the conversation.
        let is_leaving = self.is_shutting_down || (has_client_ended && self.is_multiplexed());
        if self.is_over() || (is_sent && is_leaving && self.is_drained()) {
            return Status::Finished;
        }
        if self.is_multiplexed() {
            let needs_own = matches!(
                self.front,
                Front::Exchange(_) | Front::Waiting(Wait { until: Until::OwnConnection, .. })
            );
            let is_free = needs_own && self.tracker.in_flight() == 0;
            return if is_free { Status::NeedsOwnConnection } else { Status::Multiplexed };
        }
        // Only the end of the connection cancels a BLPOP, or shows the end of replies that are not matched.
        let is_unmatched = !self.tracker.is_matching() && !self.is_open();
        let is_idle =
            || self.is_opaque() || (self.tracker.is_blocked() && self.is_between_replies());
        if is_sent && (has_client_ended || is_unmatched || (self.is_shutting_down && is_idle())) {
            return Status::RequestsEnded;
        }
        let may_share_at = self.router.as_ref().and_then(|router| router.may_share_at());
        may_share_at
            .filter(|_| is_sent && self.has_shareable_state())
            .map_or(Status::Open, Status::CanShare)
    }

    /// Whether nothing more can come of the conversation. This is part of [`Status::Finished`], for
    /// a driver that must stop reading a busy upstream at once.
    #[inline]
    pub fn is_over(&self) -> bool {
        match self.lifecycle {
            Lifecycle::Open => false,
            Lifecycle::Closing { .. } => self.is_drained() && self.to_upstream.is_empty(),
            Lifecycle::Aborted => self.to_upstream.is_empty(),
        }
    }

    /// The process is stopping: take no more requests, and finish when the replies are out.
    pub fn shut_down(&mut self) {
        self.is_shutting_down = true;
    }

    /// Ends the conversation, and counts the requests that got no reply.
    pub fn finish(&mut self, ctx: &mut BatchContext) {
        self.replies.release(&mut Splice::new(&[]), &mut self.to_client);
        let is_complete = self.is_drained() || !self.tracker.is_matching();
        if let Lifecycle::Closing { final_reply } =
            std::mem::replace(&mut self.lifecycle, Lifecycle::Aborted)
            && is_complete
        {
            self.to_client.push(&final_reply);
        }
        (self.front, self.requests, self.memory) = Default::default();
        let (state, rates) = (self.tracker.state(), self.planner.rates());
        self.recorder.end_handshake(&mut Recording { state, rates, ctx });
        self.tracker.go_opaque(OpaqueReason::UnexpectedReply);
        self.record_settled(ctx);
        self.planner = Planner::default();
    }

    /// Does what is due on a connection that has gone quiet. Call it about twice a second.
    pub fn tick(&mut self, ctx: &mut BatchContext) {
        let (state, rates) = (self.tracker.state(), self.planner.rates());
        self.recorder.expire_handshake(Recording { state, rates, ctx });
        self.charge_memory(ctx);
    }

    /// How many replies the upstream has been asked for since the start.
    pub fn sent(&self) -> u64 {
        self.tracker.sent()
    }

    /// How many of those have come.
    pub fn received(&self) -> u64 {
        self.tracker.received()
    }

    /// How many are still to come.
    #[inline]
    pub fn in_flight(&self) -> u64 {
        self.tracker.in_flight()
    }

    /// How many bytes from Redis were replies to the proxy's own requests.
    pub fn own_reply_bytes(&self) -> u64 {
        self.replies.captured()
    }

    /// When the oldest request that Redis owes a prompt answer was sent. A module's command that
    /// keyweir does not know may block as BLPOP does, so it does not count.
    pub fn oldest_request(&self) -> Option<Moment> {
        let (sent_at, call) = self.tracker.oldest_request()?;
        call.is_none_or(|call| call.command.is_known()).then_some(sent_at)
    }

    /// Whether replies are relayed unread.
    pub fn is_opaque(&self) -> bool {
        self.tracker.opaque_reason().is_some()
    }

    /// Which shared connections the client may use.
    pub fn pool_key(&self) -> PoolKey {
        PoolKey::of(self.tracker.state())
    }

    /// The requests that make a new connection the client's own. If Redis refuses one pipeline, the
    /// next is to be tried on another connection.
    pub fn handshakes(&self) -> Vec<Pipeline> {
        let state = self.tracker.state();
        self.router
            .as_ref()
            .map_or_else(|| vec![Pipeline::default()], |router| router.handshakes(state))
    }

    pub fn use_own_connection(&mut self, now: Moment) {
        debug_assert_eq!(self.tracker.in_flight(), 0);
        self.router.iter_mut().for_each(|router| router.use_own_connection(now));
    }

    /// The client has given up its own connection.
    pub fn share(&mut self) {
        debug_assert!(matches!(self.status(), Status::CanShare(_)));
        self.router.iter_mut().for_each(|router| router.share());
    }

    #[inline]
    fn is_multiplexed(&self) -> bool {
        self.router.as_ref().is_some_and(|router| router.is_multiplexed())
    }

    #[inline]
    fn is_open(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Open)
    }

    #[inline]
    fn is_between_replies(&self) -> bool {
        self.replies.is_between_replies() && !self.tracker.is_inside_array()
    }

    /// Whether every reply that was expected has come whole.
    #[inline]
    fn is_drained(&self) -> bool {
        self.tracker.in_flight() == 0 && self.is_between_replies() && self.tracker.is_matching()
    }

    fn is_exchange_running(&self) -> bool {
        matches!(&self.front, Front::Exchange(exchange) if exchange.is_running())
    }

    #[inline]
    fn is_backlog_full(&self) -> bool {
        self.is_waiting() && (self.is_over_budget || self.requests.held().len() >= MAX_BACKLOG)
    }

    /// `None` unless the [`Pacer`] has paused reading. It does not pause a client that has replies to
    /// read, because that client may be writing all its requests before it reads any.
    #[inline]
    fn pause_end(&self) -> Option<Moment> {
        self.pacer.pause_end(self.tracker.in_flight()).filter(|_| {
            matches!(self.front, Front::Ready)
                && self.to_client.is_empty()
                && !self.is_multiplexed()
        })
    }

    /// Whether all of the connection's state could be repeated on another.
    fn has_shareable_state(&self) -> bool {
        let state = self.tracker.state();
        self.is_open()
            && self.is_drained()
            && self.tracker.can_inject_command()
            && state.login == Login::Accepted
            && state.unknown == UnknownIdentity::default()
            && !state.watching
    }

    /// `None` unless a request waits.
    #[inline]
    fn holdup(&self) -> Option<Holdup> {
        let kind = match &self.front {
            Front::Waiting(wait) => wait.kind,
            Front::Exchange(exchange) => exchange.wait_kind(),
            Front::Ready | Front::Concluding(_) | Front::Streaming(_) => return None,
        };
        Some(Holdup {
            arrived: self.arrived,
            kind,
            may_be_blocked: self.tracker.may_be_blocked(),
            is_backlog_full: self.is_backlog_full(),
            has_unread_replies: !self.to_client.is_empty(),
            bytes_written: self.to_client.written(),
        })
    }

    /// Takes no more requests. The client gets `reply`, unless it has turned replies off, after
    /// the replies in flight.
    fn close(&mut self, reply: Vec<u8>) {
        if self.is_open() {
            let final_reply = if self.tracker.replies_are_on() { reply } else { Vec::new() };
            (self.lifecycle, self.front) = (Lifecycle::Closing { final_reply }, Front::Ready);
        }
    }

    /// Charges what is allocated for requests to the shared budget. While that is exhausted, a
    /// session beyond its allowance holds no more: it streams, pauses, or counts without replies.
    #[inline]
    fn charge_memory(&mut self, ctx: &BatchContext) {
        let allocated = self.requests.allocated()
            + self.replies.allocated()
            + self.tracker.allocated()
            + self.recorder.allocated()
            + self.planner.allocated()
            + if let Front::Exchange(exchange) = &self.front { exchange.allocated() } else { 0 }
            + self.to_upstream.len();
        if allocated > MEMORY_ALLOWANCE {
            let budget = &ctx.shared.request_memory;
            self.memory
                .get_or_insert_with(|| budget.empty_reservation())
                .resize(allocated - MEMORY_ALLOWANCE);
            self.is_over_budget = budget.is_exhausted();
        } else if self.memory.is_some() {
            (self.memory, self.is_over_budget) = (None, false);
        }
    }
}

#[cfg(test)]
mod tests;
