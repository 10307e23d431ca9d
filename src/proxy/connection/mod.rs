//! Moves one client's bytes between its sockets and its session.
//!
//! Each direction reads only when what it read before has been written, so a slow reader slows
//! the writer at the other end and costs no memory here.

mod alarm;
mod shared;
mod upkeep;

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::link::{CONGESTED, Membership};
use super::side::Side;
use super::upstream::{Handshake, Upstream};
use super::{Node, Worker};
use crate::clock::Moment;
use crate::net::Stream;
use crate::session::{Outbox, Session};
use alarm::Alarm;

/// A busy connection lets the others run after this many reads.
pub(super) const ROUNDS: usize = 8;

/// What the connection's task must do next.
pub(super) enum Event {
    Yield,
    Connect,
    Closed,
}

enum Route {
    None,
    Own(Upstream),
    Shared(Membership),
}

pub(super) struct Connection {
    session: Session,
    /// `None` once the client is gone. The requests that it sent before still run.
    client: Option<Side>,
    client_ended: bool,
    route: Route,
    /// When it last got an upstream connection of its own.
    connected_at: Moment,
    /// The session is finished, and only its last bytes are left to write.
    finished: bool,
    alarm: Alarm,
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
                connected_at: Moment::default(),
                finished: false,
                alarm: Alarm::default(),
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
        (self.route, self.connected_at) = (Route::Own(upstream), Moment::now());
        self.session.use_own_connection(self.connected_at);
    }

    pub fn poll(&mut self, cx: &mut Context) -> Poll<Event> {
        super::crowd::count_one();
        let worker = Rc::clone(&self.worker);
        let buffer = &mut worker.buffer.borrow_mut()[..];
        // A socket that had nothing has our waker, so it need not be asked again.
        let (mut client_is_dry, mut upstream_is_dry) = (false, false);
        for _ in 0..ROUNDS {
            self.write_to_client(cx, &[]);
            if self.finished {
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
                if self.session.wants_own_connection() {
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
            Err(_) => self.lose_client(),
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
        match self.client.as_mut().map(|client| client.send(cx, &mut self.session.to_client, more))
        {
            Some(Ok(false)) => {}
            Some(Ok(true)) => self.alarm.clear(),
            None | Some(Err(_)) => self.lose_client(),
        }
        if self.overflow > 0 {
            self.count_overflow();
        }
    }

    fn lose_client(&mut self) {
        (self.client, self.client_ended) = (None, true);
        self.session.to_client = Outbox::default();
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
}
