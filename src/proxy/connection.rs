//! Moves one client's bytes between its sockets and its session.
//!
//! Each direction reads only when what it read before has been written, so a slow reader slows
//! the writer at the other end and costs no memory here.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

use super::link::{CONGESTED, Membership};
use super::side::Side;
use super::upstream::{Handshake, Upstream};
use super::{Node, Worker};
use crate::clock::Moment;
use crate::net::Stream;
use crate::session::{Outbox, Session, Turn};

/// A busy connection lets the others run after this many reads.
pub(super) const ROUNDS: usize = 8;

/// What the connection's task must do next.
pub(super) enum Event {
    Yield,
    Connect,
    Closed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Alarm {
    /// The client neither reads nor lets us stop reading, while its requests wait for replies.
    Stalled,
    /// The client has shaken hands over a connection of its own, and gone quiet.
    Idle,
    /// Closing a socket with unread bytes resets it, which can destroy the last replies.
    Linger,
}

impl Alarm {
    fn delay(self) -> Duration {
        Duration::from_millis(if self == Self::Stalled { 500 } else { 1000 })
    }
}

enum Route {
    None,
    Own(Upstream),
    Shared(Membership),
}

pub(super) struct Connection {
    session: Session,
    /// `None` once the client is gone.
    client: Option<Side>,
    client_ended: bool,
    route: Route,
    /// The session is finished, and only its last bytes are left to write.
    finished: bool,
    alarm: Option<(Alarm, Pin<Box<Sleep>>)>,
    /// How much of the worker's allowance for stalled clients it takes.
    overflow: usize,
    node: Arc<Node>,
    worker: Rc<Worker>,
    waker: Waker,
    this: Weak<RefCell<Self>>,
}

impl Connection {
    pub fn new(
        session: Session,
        client: Stream,
        node: Arc<Node>,
        worker: &Rc<Worker>,
        waker: Waker,
    ) -> Rc<RefCell<Self>> {
        Rc::new_cyclic(|this| {
            RefCell::new(Self {
                session,
                client: Some(Side::new(client)),
                client_ended: false,
                route: Route::None,
                finished: false,
                alarm: None,
                overflow: 0,
                node,
                worker: Rc::clone(worker),
                waker,
                this: Weak::clone(this),
            })
        })
    }

    pub fn handshake(&self) -> Handshake {
        let mut bytes = Vec::new();
        let requests = self.session.write_handshake(&mut bytes);
        Handshake { bytes, requests }
    }

    /// Takes a connection of its own, or ends for want of one.
    pub fn attach(&mut self, upstream: Option<Upstream>) {
        let Some(upstream) = upstream else { return self.finish() };
        self.route = Route::Own(upstream);
        self.session.use_own_connection(Moment::now());
    }

    pub fn poll(&mut self, cx: &mut Context) -> Poll<Event> {
        let worker = Rc::clone(&self.worker);
        let buffer = &mut worker.buffer.borrow_mut()[..];
        // A socket that had nothing has our waker, so it need not be asked again.
        let (mut client_is_dry, mut upstream_is_dry) = (false, false);
        for _ in 0..ROUNDS {
            self.write_to_client(cx, &[]);
            if self.finished || self.client.is_none() {
                match self.wind_down(cx, buffer) {
                    Poll::Ready(Event::Yield) => continue,
                    other => return other,
                }
            }
            self.write_to_upstream(cx, &[]);
            if self.session.is_waiting() {
                worker.turn(|turn| self.session.resume(turn));
                self.write_to_upstream(cx, &[]);
            }
            let mut moved = false;
            if !client_is_dry && self.reads_client() {
                client_is_dry = self.read_client(cx, buffer, &worker).is_pending();
                moved |= !client_is_dry;
            }
            if !upstream_is_dry && self.reads_upstream() {
                upstream_is_dry = self.read_upstream(cx, buffer, &worker).is_pending();
                moved |= !upstream_is_dry;
            }
            if !moved {
                if self.session.wants_own_connection() && self.client.is_some() {
                    return Poll::Ready(Event::Connect);
                }
                if !self.attend(cx) {
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(Event::Yield)
    }

    fn reads_client(&self) -> bool {
        let session = &self.session;
        !(self.client_ended || self.worker.closing.get() || session.is_backlog_full())
            && session.to_upstream.is_empty()
    }

    fn reads_upstream(&self) -> bool {
        let unread = &self.session.to_client;
        let has_room =
            unread.is_empty() || (self.session.is_conversing() && unread.len() < CONGESTED);
        has_room && matches!(self.route, Route::Own(_))
    }

    #[inline]
    fn read_client(&mut self, cx: &mut Context, buffer: &mut [u8], worker: &Worker) -> Poll<()> {
        let Some(client) = &mut self.client else { return Poll::Ready(()) };
        client.read(cx, buffer).map(|read| match read {
            Err(_) => self.client = None,
            Ok([]) => self.client_ended = true,
            Ok(input) => {
                let passed = worker.turn(|turn| self.session.on_client(input, turn));
                self.write_to_upstream(cx, passed);
            }
        })
    }

    #[inline]
    fn read_upstream(&mut self, cx: &mut Context, buffer: &mut [u8], worker: &Worker) -> Poll<()> {
        let Route::Own(upstream) = &mut self.route else { return Poll::Pending };
        upstream.side.read(cx, buffer).map(|read| match read {
            Err(_) | Ok([]) => self.finish(),
            Ok(input) => {
                let passed = worker.turn(|turn| self.session.on_upstream(input, turn));
                self.write_to_client(cx, passed);
                if self.session.is_over() && self.session.to_upstream.is_empty() {
                    self.finish();
                }
            }
        })
    }

    #[inline]
    fn write_to_client(&mut self, cx: &mut Context, more: &[u8]) {
        let unread = &mut self.session.to_client;
        match self.client.as_mut().map(|client| client.send(cx, unread, more)) {
            Some(Ok(false)) => {}
            Some(Ok(true)) => self.alarm = None,
            None | Some(Err(_)) => (self.client, *unread) = (None, Outbox::default()),
        }
        if self.overflow > 0 {
            self.count_overflow();
        }
    }

    #[inline]
    fn write_to_upstream(&mut self, cx: &mut Context, more: &[u8]) {
        let unsent = &mut self.session.to_upstream;
        if let Route::Own(upstream) = &mut self.route {
            // Redis may have said why it closed, so reading goes on, and ends the connection.
            if upstream.side.send(cx, unsent, more).is_err() {
                *unsent = Outbox::default();
            }
        } else if !(unsent.is_empty() && more.is_empty()) {
            self.write_to_link(more);
        }
    }

    #[inline]
    fn write_to_link(&mut self, more: &[u8]) {
        let session = &mut self.session;
        match &mut self.route {
            Route::Shared(membership) if membership.is_open() => {
                membership.send(&self.this, session.asked(), &mut session.to_upstream, more);
            }
            // Requests sent over another connection could overtake those in flight on this one.
            Route::Shared(membership) if membership.sent() > session.answered() => {
                session.to_upstream.push(more)
            }
            _ => {
                self.route = Route::Shared(self.worker.links.join(
                    &self.worker,
                    &self.node,
                    session.standing(),
                ));
                self.write_to_link(more);
            }
        }
    }

    /// Looks after all that is not moving bytes. Returns whether that changed anything.
    fn attend(&mut self, cx: &mut Context) -> bool {
        let session = &mut self.session;
        let is_closing = self.worker.closing.get();
        let is_sent = !session.is_waiting() && session.to_upstream.is_empty();
        let is_leaving = is_closing || (self.client_ended && !matches!(self.route, Route::Own(_)));
        if self.client.is_none()
            || (is_sent && (session.is_over() || (is_leaving && session.is_drained())))
        {
            self.finish();
            return true;
        }
        // A client that has left must not stay in line for an item.
        if (self.client_ended || is_closing)
            && session.is_waiting()
            && session.may_be_blocked()
            && session.stop_waiting()
        {
            return true;
        }
        let mut alarm =
            (session.is_backlog_full() && !session.to_client.is_empty()).then_some(Alarm::Stalled);
        match &mut self.route {
            Route::Own(upstream) => {
                let is_done = self.client_ended
                    || session.awaits_end_of_upstream()
                    || (is_closing && session.is_at_rest());
                match session.can_share() {
                    _ if is_done && is_sent => drop(upstream.side.shut(cx)),
                    Some(true) => self.share(),
                    Some(false) => alarm = Some(Alarm::Idle),
                    None => {}
                }
            }
            Route::Shared(membership) => membership.nudge(),
            Route::None => {}
        }
        match self.ring(cx, alarm) {
            Some(Alarm::Idle) => {
                self.share();
                false
            }
            rung => rung.is_some() && self.session.stop_waiting(),
        }
    }

    fn share(&mut self) {
        self.route = Route::None;
        self.session.share();
    }

    /// Sets, keeps or clears the alarm. Returns it once it has been wanted for its whole delay.
    #[inline]
    fn ring(&mut self, cx: &mut Context, wanted: Option<Alarm>) -> Option<Alarm> {
        self.alarm.take_if(|(set, _)| Some(*set) != wanted);
        let wanted = wanted?;
        let (_, timer) =
            self.alarm.get_or_insert_with(|| (wanted, Box::pin(sleep(wanted.delay()))));
        timer.as_mut().poll(cx).is_ready().then(|| self.alarm.take())?.map(|(rung, _)| rung)
    }

    /// Ends the conversation. The client still gets the bytes that came for it.
    pub fn finish(&mut self) {
        if !std::mem::replace(&mut self.finished, true) {
            self.worker.turn(|turn| self.session.finish(turn));
            self.route = Route::None;
            self.waker.wake_by_ref();
        }
    }

    /// Closes the client once it has its last bytes. `Yield` means that there is more to do at once.
    fn wind_down(&mut self, cx: &mut Context, buffer: &mut [u8]) -> Poll<Event> {
        let Some(client) = &mut self.client else {
            // A shared connection still reads this session's replies, to find where the next begin.
            match &self.route {
                Route::Shared(membership) if membership.sent() > self.session.answered() => {
                    membership.nudge();
                    return Poll::Pending;
                }
                _ => self.finish(),
            }
            return Poll::Ready(Event::Closed);
        };
        let is_shut = self.session.to_client.is_empty() && client.is_flushed() && client.shut(cx);
        if !self.client_ended
            && let Poll::Ready(read) = client.read(cx, buffer)
        {
            self.client_ended = read.is_err() || read.is_ok_and(<[u8]>::is_empty);
            if !is_shut || self.ring(cx, Some(Alarm::Linger)).is_none() {
                return Poll::Ready(Event::Yield);
            }
        } else if !is_shut || !(self.client_ended || self.ring(cx, Some(Alarm::Linger)).is_some()) {
            return Poll::Pending;
        }
        self.client = None;
        Poll::Ready(Event::Closed)
    }
}

/// What a shared connection does with its clients.
impl Connection {
    /// Takes replies up to the session's `last`. Returns how many bytes they took and whether that
    /// one has ended, or `None` if the shared connection makes no sense any more.
    #[inline]
    pub fn deliver(
        &mut self,
        cx: &mut Context,
        input: &[u8],
        last: u64,
        turn: &mut Turn,
    ) -> Option<(usize, bool)> {
        let (used, passed) = self.session.on_replies(input, last, turn);
        if self.session.is_opaque() {
            return None;
        }
        self.session.note_shared_reply(used);
        self.write_to_client(cx, passed);
        let session = &self.session;
        let is_written =
            session.to_client.is_empty() && self.client.as_ref().is_some_and(Side::is_flushed);
        if !is_written || !self.reads_client() || session.is_waiting() || session.is_over() {
            self.count_overflow();
            self.waker.wake_by_ref();
        }
        Some((used, self.session.answered() >= last))
    }

    pub fn is_congested(&self) -> bool {
        self.overflow > 0
    }

    /// Whether the client can go on writing. If not, it may never get round to reading.
    pub fn can_write(&self) -> bool {
        self.client_ended || self.reads_client()
    }

    /// Drops the client, and the replies that it has not read.
    pub fn evict(&mut self) {
        (self.client, self.session.to_client) = (None, Outbox::default());
        self.count_overflow();
        self.waker.wake_by_ref();
    }

    fn count_overflow(&mut self) {
        let overflow = self.session.to_client.len().saturating_sub(CONGESTED);
        let total = &self.worker.links.overflow;
        total.set(total.get() - std::mem::replace(&mut self.overflow, overflow) + overflow);
    }
}
