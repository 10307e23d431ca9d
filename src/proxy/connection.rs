//! Drives one session: moves bytes between it and its sockets, and does what its status asks.
//!
//! Each direction is read only when what was read before has been written. This backpressure makes a
//! slow reader slow down the writer at the other end, and costs no memory here.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::task::spawn_local;

use super::bulk_turns::BULK_REQUESTS;
use super::load::UpstreamLoad;
use super::node::Node;
use super::shared_connection::{Member, SharingClient};
use super::shared_pool::SharedPool;
use super::socket::Socket;
use super::timer::Timer;
use super::tracking_connection;
use super::upstream::Upstream;
use super::worker_context::WorkerContext;
use crate::clock::Moment;
use crate::net::Stream;
use crate::protocol::Outbox;
use crate::resp::Pipeline;
use crate::session::{BatchContext, Session, Status};

/// A busy connection lets the others run after this many rounds, or after one read that was cut
/// short for their sake.
const MAX_ROUNDS: usize = 8;
/// A client of a shared connection may have this much unread before it counts as congested.
const UNREAD_ALLOWANCE: usize = 256 << 10;
/// Closing a socket with unread bytes resets it, which can destroy the last replies. So a client has
/// this long to close its side first.
const LINGER_TIMEOUT: Duration = Duration::from_secs(1);
/// A client that the pool has not admitted asks again after this long.
const ADMISSION_INTERVAL: Duration = Duration::from_secs(1);

/// What the connection's task must do next.
pub(super) enum Event {
    Yield,
    /// Call [`Connection::poll`] again with a turn from [`super::bulk_turns::BulkTurns`].
    NeedsTurn,
    Connect,
    Closed,
}

enum Route {
    None,
    /// The connection's task is opening an upstream connection, since this moment.
    Connecting(Moment),
    Own(Upstream),
    Shared(Member<Connection>),
}

/// How a read went.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Read {
    /// The socket was not read, or had nothing.
    Nothing,
    Some,
    /// The session limited the read, and more is waiting.
    Limited,
}

pub(super) struct Connection {
    session: Session,
    /// `None` once the client is gone. The requests that it sent before still run.
    client: Option<Socket>,
    /// When the client was found to have closed its side.
    closed_at: Option<Moment>,
    route: Route,
    /// When it last got an upstream connection of its own, and when that last sent something.
    connected_at: Moment,
    heard_at: Moment,
    /// When Redis was last seen to take some of the bytes that wait for it, and their count then.
    unsent_since: Option<(Moment, u64)>,
    /// The session is finished, and only its last bytes are left to write.
    is_finished: bool,
    /// The client has left while Redis hangs. Only a shared connection still refers to this.
    is_abandoned: bool,
    timer: Timer,
    /// The end of lingering, or the next attempt to share.
    deadline: Option<Moment>,
    /// How much of the worker's allowance for slow clients it takes.
    overflow: usize,
    node: Arc<Node>,
    worker: Rc<WorkerContext>,
    pool: Rc<SharedPool<Self>>,
    waker: Waker,
    this: Weak<RefCell<Self>>,
}

impl Connection {
    pub fn new(
        session: Session,
        client: Stream,
        node: &Arc<Node>,
        (worker, pool): (&Rc<WorkerContext>, &Rc<SharedPool<Self>>),
        waker: Waker,
    ) -> Rc<RefCell<Self>> {
        Rc::new_cyclic(|this| {
            RefCell::new(Self {
                session,
                client: Some(Socket::new(client)),
                closed_at: None,
                route: Route::None,
                connected_at: Moment::default(),
                heard_at: Moment::default(),
                unsent_since: None,
                is_finished: false,
                is_abandoned: false,
                timer: Timer::default(),
                deadline: None,
                overflow: 0,
                node: Arc::clone(node),
                worker: Rc::clone(worker),
                pool: Rc::clone(pool),
                waker,
                this: Weak::clone(this),
            })
        })
    }

    /// Notes that an upstream connection is being opened, and returns the handshakes to try on it.
    pub fn start_connecting(&mut self) -> Vec<Pipeline> {
        self.route = Route::Connecting(Moment::now());
        self.session.handshakes()
    }

    /// Takes a connection of its own, or ends for want of one.
    pub fn attach(&mut self, upstream: Option<Upstream>) {
        let Some(upstream) = upstream else { return self.finish() };
        self.session.set_server(upstream.server);
        (self.route, self.connected_at) = (Route::Own(upstream), Moment::now());
        self.session.use_own_connection(self.connected_at);
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn shut_down(&mut self) {
        self.session.shut_down();
        self.wake();
    }

    pub fn poll(&mut self, cx: &mut Context, has_turn: bool) -> Poll<Event> {
        if self.is_abandoned {
            return Poll::Ready(Event::Closed);
        }
        if self.session.in_flight() < BULK_REQUESTS {
            self.worker.bulk_turns.count_light_poll();
        } else if !has_turn {
            return Poll::Ready(Event::NeedsTurn);
        }
        self.session.prefetch();
        let worker = Rc::clone(&self.worker);
        let buffer = &mut worker.buffer.borrow_mut()[..];
        // A socket that had nothing has our waker, so it need not be asked again.
        let (mut is_client_dry, mut is_upstream_dry) = (false, false);
        for _ in 0..MAX_ROUNDS {
            self.write_to_client(cx, &[]);
            if self.is_finished {
                match self.linger(cx, buffer) {
                    Poll::Ready(Event::Yield) => continue,
                    other => return other,
                }
            }
            self.write_to_upstream(cx, &[]);
            if self.session.is_waiting() {
                let unread = self.session.to_client.len();
                self.resume();
                self.write_to_upstream(cx, &[]);
                // The next request may be waiting for a reply of keyweir's own to be written.
                if self.session.to_client.len() > unread {
                    continue;
                }
            }
            let from_client = self.read_client(cx, buffer, &mut is_client_dry);
            match from_client.max(self.read_upstream(cx, buffer, &mut is_upstream_dry)) {
                Read::Limited => break,
                Read::Some => {}
                Read::Nothing => match self.on_idle(cx) {
                    Poll::Ready(Event::Yield) => {}
                    other => return other,
                },
            }
        }
        Poll::Ready(Event::Yield)
    }

    /// Says what it is waiting for, and gives up if its client has left and Redis stays silent.
    pub fn sample(&mut self, now: Moment, abandoned_timeout: Duration) -> UpstreamLoad {
        if self.is_finished {
            return UpstreamLoad::default();
        }
        self.worker.batch(self.node.id, |ctx| self.session.tick(ctx));
        let unsent = &self.session.to_upstream;
        self.unsent_since = (!unsent.is_empty()).then(|| {
            let unchanged = self.unsent_since.filter(|(_, written)| *written == unsent.written());
            unchanged.unwrap_or((now, unsent.written()))
        });
        let in_flight = self.session.in_flight();
        // Redis is not read while the client has replies to read, so its silence then says nothing.
        let heard_at = match &self.route {
            _ if !self.session.to_client.is_empty() => now,
            Route::Shared(member) => member.heard_at(),
            Route::None | Route::Connecting(_) | Route::Own(_) => self.heard_at,
        };
        self.heard_at = self.heard_at.max(heard_at);
        let waiting_since = match self.route {
            Route::Connecting(since) => Some(since),
            _ => self.session.oldest_request().or(self.unsent_since.map(|(since, _)| since)),
        };
        let is_read =
            self.session.client_read_size() > 0 && !matches!(self.route, Route::Connecting(_));
        if !is_read
            && self.closed_at.is_none()
            && self.client.as_ref().is_some_and(Socket::is_closed_by_peer)
        {
            self.closed_at = Some(now);
        }
        let quiet_since = self.unsent_since.map_or(heard_at, |(since, _)| since.max(heard_at));
        if self.closed_at.is_some_and(|at| now.since(at.max(quiet_since)) >= abandoned_timeout) {
            // Replies that are due on a shared connection must still be read through this session.
            self.is_abandoned = matches!(self.route, Route::Shared(_));
            if self.is_abandoned { self.evict() } else { self.finish() }
        }
        let oldest = waiting_since.map(|since| (since.max(heard_at), Arc::clone(&self.node)));
        UpstreamLoad { in_flight, oldest, closed_clients: self.closed_at.is_some().into() }
    }

    fn resume(&mut self) {
        // While reading is paused, the end of the client's input cannot be seen by reading.
        let is_paused = self.session.client_read_size() == 0 && self.closed_at.is_none();
        if is_paused && self.client.as_ref().is_some_and(Socket::is_closed_by_peer) {
            self.session.on_client_closing();
        }
        // The session may have written a byte to find out whether the client is still there.
        if self.closed_at.is_some() && self.client.as_ref().is_some_and(Socket::has_failed) {
            self.lose_client();
        }
        self.worker.batch(self.node.id, |ctx| self.session.resume(ctx));
        self.open_tracking_connection();
    }

    /// Starts the tracking connection that the session's last read has asked the cache for, if any.
    #[inline]
    fn open_tracking_connection(&self) {
        if let Some((scope, handshake)) = self.worker.reads.borrow_mut().take_unopened() {
            let (worker, node) = (Rc::clone(&self.worker), Arc::clone(&self.node));
            spawn_local(tracking_connection::run(worker, node, scope, handshake));
        }
    }

    #[inline]
    fn read_client(&mut self, cx: &mut Context, buffer: &mut [u8], is_dry: &mut bool) -> Read {
        let size = if *is_dry { 0 } else { self.session.client_read_size().min(buffer.len()) };
        let Some(client) = self.client.as_mut().filter(|_| size > 0) else { return Read::Nothing };
        match client.read(cx, &mut buffer[..size]) {
            Poll::Pending => {
                *is_dry = true;
                return Read::Nothing;
            }
            Poll::Ready(Err(_)) => self.lose_client(),
            Poll::Ready(Ok([])) => {
                self.closed_at.get_or_insert_with(Moment::now);
                self.worker.batch(self.node.id, |ctx| self.session.on_client_closed(ctx));
            }
            Poll::Ready(Ok(input)) => {
                let passed =
                    self.worker.batch(self.node.id, |ctx| self.session.on_client(input, ctx));
                self.write_to_upstream(cx, passed);
                self.open_tracking_connection();
                if input.len() == size && size < buffer.len() {
                    return Read::Limited;
                }
            }
        }
        Read::Some
    }

    #[inline]
    fn read_upstream(&mut self, cx: &mut Context, buffer: &mut [u8], is_dry: &mut bool) -> Read {
        let size = if *is_dry { 0 } else { self.session.upstream_read_size().min(buffer.len()) };
        let (Route::Own(upstream), 1..) = (&mut self.route, size) else { return Read::Nothing };
        match upstream.socket.read(cx, &mut buffer[..size]) {
            Poll::Pending => {
                *is_dry = true;
                return Read::Nothing;
            }
            Poll::Ready(Err(_) | Ok([])) => self.finish(),
            Poll::Ready(Ok(input)) => {
                let passed = self.worker.batch(self.node.id, |ctx| {
                    self.heard_at = ctx.now;
                    self.session.on_upstream(input, ctx)
                });
                self.write_to_client(cx, passed);
                if self.session.is_over() {
                    self.finish();
                } else if input.len() == size && size < buffer.len() {
                    return Read::Limited;
                }
            }
        }
        Read::Some
    }

    #[inline]
    fn write_to_client(&mut self, cx: &mut Context, more: &[u8]) {
        if !self.try_write_to_client(cx, more) {
            self.lose_client();
        }
    }

    /// Returns false if the client has just turned out to be gone.
    #[inline]
    fn try_write_to_client(&mut self, cx: &mut Context, more: &[u8]) -> bool {
        let unread = &mut self.session.to_client;
        let written = self.client.as_mut().map(|client| client.send(cx, unread, more));
        if !matches!(written, Some(Ok(()))) {
            *unread = Outbox::default();
        } else if !unread.is_empty() {
            self.session.on_client_congested();
        }
        if self.overflow > 0 {
            self.count_overflow();
        }
        !matches!(written, Some(Err(_)))
    }

    #[inline]
    fn write_to_upstream(&mut self, cx: &mut Context, more: &[u8]) {
        let unsent = &mut self.session.to_upstream;
        if let Route::Own(upstream) = &mut self.route {
            // Redis may have said why it closed, so reading goes on, and ends the connection.
            if upstream.socket.send(cx, unsent, more).is_err() {
                *unsent = Outbox::default();
            }
        } else if !(unsent.is_empty() && more.is_empty()) {
            self.write_to_shared(more);
        }
    }

    #[inline]
    fn write_to_shared(&mut self, more: &[u8]) {
        let session = &mut self.session;
        match &mut self.route {
            Route::Shared(member) if member.takes_requests(self.connected_at) => {
                member.send(session.sent(), &mut session.to_upstream, more);
            }
            // The requests of a client that has left must not wait until a slow reader has caught up.
            Route::Shared(member)
                if member.sent() > session.received() && self.closed_at.is_some() =>
            {
                member.send(session.sent(), &mut session.to_upstream, more);
            }
            // Requests sent over another connection could overtake those in flight on this one.
            Route::Shared(member) if member.sent() > session.received() => {
                session.to_upstream.push(more)
            }
            _ => {
                self.join_shared(self.connected_at);
                self.write_to_shared(more);
            }
        }
    }

    fn join_shared(&mut self, not_before: Moment) {
        self.route = Route::None;
        let connection = self.pool.get(&self.node, self.session.pool_key(), not_before);
        self.route = Route::Shared(Member::new(&connection, &self.this));
    }

    fn lose_client(&mut self) {
        self.closed_at.get_or_insert_with(Moment::now);
        self.client = None;
        self.worker.batch(self.node.id, |ctx| self.session.on_client_gone(ctx));
        self.session.to_client = Outbox::default();
        self.count_overflow();
    }

    /// Does what is due when no bytes move. `Yield` means that they may move again.
    fn on_idle(&mut self, cx: &mut Context) -> Poll<Event> {
        let mut deadline = self.session.next_deadline();
        match (self.session.status(), &mut self.route) {
            (Status::Finished, _) => {
                self.finish();
                return Poll::Ready(Event::Yield);
            }
            (Status::NeedsOwnConnection, _) => return Poll::Ready(Event::Connect),
            (Status::RequestsEnded, Route::Own(upstream)) => drop(upstream.socket.shut(cx)),
            (Status::CanShare(from), _) => {
                let from = self.deadline.map_or(from, |retry| retry.max(from));
                if !self.timer.has_passed(cx, Some(from)) {
                    return Poll::Pending;
                }
                if self.pool.admits(self.connected_at) {
                    self.session.share();
                    // Even an idle client is a member somewhere, so that it is closed when Redis closes that.
                    self.join_shared(Moment::default());
                } else {
                    deadline = Some(*self.deadline.insert(Moment::now() + ADMISSION_INTERVAL));
                }
            }
            (Status::Multiplexed, Route::Shared(member)) if member.is_retired() => {
                member.wake();
                if member.sent() <= self.session.received() {
                    self.join_shared(Moment::default());
                }
            }
            (Status::Open | Status::Multiplexed | Status::RequestsEnded, _) => {}
        }
        if !self.timer.has_passed(cx, deadline) {
            return Poll::Pending;
        }
        // A session that is waiting is resumed in every round anyway.
        if !self.session.is_waiting() {
            self.worker.batch(self.node.id, |ctx| self.session.resume(ctx));
        }
        Poll::Ready(Event::Yield)
    }

    /// Closes the client once it has its last bytes. `Yield` means that there is more to do at once.
    fn linger(&mut self, cx: &mut Context, buffer: &mut [u8]) -> Poll<Event> {
        let Some(client) = &mut self.client else { return Poll::Ready(Event::Closed) };
        let is_shut = self.session.to_client.is_empty() && client.is_flushed() && client.shut(cx);
        // What it still sends is dropped, so that a client that writes before it reads can finish.
        let read = client.read(cx, buffer).map(|read| matches!(read, Err(_) | Ok([])));
        let deadline =
            is_shut.then(|| *self.deadline.get_or_insert_with(|| Moment::now() + LINGER_TIMEOUT));
        if is_shut && (read == Poll::Ready(true) || self.timer.has_passed(cx, deadline)) {
            self.client = None;
            return Poll::Ready(Event::Closed);
        }
        if read == Poll::Ready(false) { Poll::Ready(Event::Yield) } else { Poll::Pending }
    }

    fn count_overflow(&mut self) {
        let overflow = self.session.to_client.len().saturating_sub(UNREAD_ALLOWANCE);
        let total = &self.worker.overflow;
        total.set(total.get() - std::mem::replace(&mut self.overflow, overflow) + overflow);
    }
}

impl SharingClient for Connection {
    #[inline]
    fn deliver(
        &mut self,
        cx: &mut Context,
        input: &[u8],
        last: u64,
        ctx: &mut BatchContext,
    ) -> Option<(usize, bool)> {
        if let Route::Shared(member) = &self.route {
            self.session.set_server(member.server());
        }
        let (used, passed) = self.session.on_shared_upstream(input, last, ctx);
        if self.is_finished || self.session.is_opaque() {
            return None;
        }
        if !self.try_write_to_client(cx, passed) {
            self.client = None;
            self.session.on_client_gone(ctx);
        }
        let session = &self.session;
        let is_written =
            session.to_client.is_empty() && self.client.as_ref().is_some_and(Socket::is_flushed);
        let is_retired = matches!(&self.route, Route::Shared(member) if member.is_retired());
        if !is_written
            || session.client_read_size() == 0
            || session.is_waiting()
            || session.is_over()
            || is_retired
        {
            self.count_overflow();
            self.wake();
        }
        Some((used, self.session.received() >= last))
    }

    fn is_congested(&self) -> bool {
        self.overflow > 0
    }

    fn can_write(&self) -> bool {
        self.closed_at.is_some() || self.session.client_read_size() > 0
    }

    fn read_progress(&mut self) -> u64 {
        if let Some(client) = &mut self.client {
            client.send_now(&mut self.session.to_client);
        }
        self.count_overflow();
        self.session.to_client.written()
    }

    fn evict(&mut self) {
        self.lose_client();
        self.wake();
    }

    fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.worker.batch(self.node.id, |ctx| self.session.finish(ctx));
            (self.route, self.deadline) = (Route::None, None);
            self.wake();
        }
    }

    fn wake(&self) {
        self.waker.wake_by_ref();
    }
}
