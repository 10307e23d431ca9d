//! An upstream connection that many clients share, with `--multiplex`.
//!
//! Clients append their requests, and the link's task writes all that has gathered in one call. It
//! reads the replies through each client's own session, in the order of the requests, and writes
//! them to that client's socket. A lost link closes the clients that had requests on it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tokio::task::{coop, spawn_local, yield_now};
use tokio::time::{Sleep, sleep};
use tracing::warn;

use super::connection::{Connection, ROUNDS};
use super::links::LinkKey;
use super::pace::{Move, Pace};
use super::upstream::{Handshake, Upstream};
use super::{Node, Worker};
use crate::clock::Moment;
use crate::session::Outbox;

/// A client with more than this unread is congested.
pub(super) const CONGESTED: usize = 256 << 10;
/// What a worker buffers for congested clients, so that those behind them can go on.
const MAX_OVERFLOW: usize = 32 << 20;
/// Beyond that, a congested client may hold the others up for this long, and is then closed.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long a link outlives its last client.
const IDLE: Duration = Duration::from_secs(30);

/// A client's requests on a link: its session is due replies up to its `last`.
struct Batch {
    connection: Rc<RefCell<Connection>>,
    last: u64,
}

#[derive(Default)]
pub(super) struct Link {
    /// Before the upstream's name was looked up.
    pub opened_at: Moment,
    unsent: RefCell<Outbox>,
    batches: RefCell<VecDeque<Batch>>,
    members: Cell<usize>,
    /// It takes no more requests: it was lost or replaced, or a congested client is on it.
    retired: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl Link {
    /// It takes requests at once, and connects meanwhile.
    pub fn open(key: LinkKey, worker: &Rc<Worker>, node: &Arc<Node>) -> Rc<Self> {
        let link = Rc::new(Self { opened_at: Moment::now(), ..Self::default() });
        let task = LinkTask {
            link: Rc::clone(&link),
            key,
            worker: Rc::clone(worker),
            patience: None,
            idle: None,
            pace: Pace::default(),
            is_cut_short: false,
            has_worked: false,
        };
        // One turn writes to many sockets, which must not count as a greedy task's.
        spawn_local(coop::unconstrained(task.run(Arc::clone(node))));
        link
    }

    pub fn retire(&self) {
        self.retired.set(true);
        self.wake();
    }

    #[inline]
    fn wake(&self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

/// A client's hold on a link.
pub(super) struct Membership {
    link: Rc<Link>,
    sent: u64,
}

impl Membership {
    pub fn new(link: &Rc<Link>) -> Self {
        link.members.set(link.members.get() + 1);
        Self { link: Rc::clone(link), sent: 0 }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        !self.link.retired.get()
    }

    /// The session's last request that went over this link.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Sends whole requests, up to the session's `last`.
    #[inline]
    pub fn send(
        &mut self,
        from: &Weak<RefCell<Connection>>,
        last: u64,
        outbox: &mut Outbox,
        more: &[u8],
    ) {
        let Some(connection) = from.upgrade() else { return };
        let mut unsent = self.link.unsent.borrow_mut();
        while !outbox.is_empty() {
            unsent.push(outbox.front());
            outbox.advance(outbox.front().len());
        }
        unsent.push(more);
        self.link.batches.borrow_mut().push_back(Batch { connection, last });
        self.sent = last;
        self.link.wake();
    }

    /// Has a link that waits for a congested client look again.
    #[inline]
    pub fn nudge(&self) {
        if !self.is_open() {
            self.link.wake();
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.link.members.set(self.link.members.get() - 1);
        self.link.wake();
    }
}

struct LinkTask {
    link: Rc<Link>,
    key: LinkKey,
    worker: Rc<Worker>,
    patience: Option<Pin<Box<Sleep>>>,
    idle: Option<Pin<Box<Sleep>>>,
    pace: Pace,
    /// The socket did not take all of the last write.
    is_cut_short: bool,
    /// Redis has answered on it with something other than an error, such as that it is full.
    has_worked: bool,
}

impl LinkTask {
    async fn run(mut self, node: Arc<Node>) {
        let mut handshake = Handshake::default();
        handshake.requests = self.key.1.write_handshake(&mut handshake.bytes);
        if let Some(mut upstream) =
            Upstream::open(&node, &self.worker.common.health, handshake).await
        {
            while poll_fn(|cx| self.poll(cx, &mut upstream)).await.is_some() {
                yield_now().await;
            }
        }
        self.retire();
        for batch in self.link.batches.take() {
            batch.connection.borrow_mut().finish();
        }
    }

    fn retire(&self) {
        if !self.link.retired.get() {
            self.worker.links.retire(&self.key, |link| std::ptr::eq(link, &*self.link));
        }
    }

    /// `Some` to be called again after a yield, and `None` once the link is done with.
    fn poll(&mut self, cx: &mut Context, upstream: &mut Upstream) -> Poll<Option<()>> {
        self.link.waker.set(Some(cx.waker().clone()));
        let worker = Rc::clone(&self.worker);
        let buffer = &mut worker.buffer.borrow_mut()[..];
        for _ in 0..ROUNDS {
            match self.send(cx, upstream) {
                Ok(false) => {}
                Ok(true) => break,
                Err(_) => return Poll::Ready(None),
            }
            if self.is_needless(cx) {
                return Poll::Ready(None);
            }
            ready!(self.poll_congestion(cx));
            match ready!(upstream.side.read(cx, buffer)) {
                Ok(input) if !input.is_empty() && self.deliver(cx, input).is_some() => {}
                _ => return Poll::Ready(None),
            }
        }
        Poll::Ready(Some(()))
    }

    /// Returns whether it slept in place of writing.
    fn send(&mut self, cx: &mut Context, upstream: &mut Upstream) -> io::Result<bool> {
        let unsent = &mut self.link.unsent.borrow_mut();
        let next = self.pace.next_move(self.link.batches.borrow().len(), unsent.len(), Moment::now);
        if next == Move::Nap {
            self.worker.links.nap();
        } else if next == Move::Write || self.is_cut_short {
            upstream.side.send(cx, unsent, &[])?;
            self.is_cut_short = !(unsent.is_empty() && upstream.side.is_flushed());
        }
        Ok(next == Move::Nap)
    }

    /// `None` if the bytes are not the replies that were due.
    fn deliver(&mut self, cx: &mut Context, mut input: &[u8]) -> Option<()> {
        if !self.has_worked && !input.starts_with(b"-") {
            self.has_worked = true;
            self.worker.links.retire(&self.key, |link| link.opened_at < self.link.opened_at);
        }
        let mut batches = self.link.batches.borrow_mut();
        self.worker.turn(|turn| {
            while !input.is_empty() {
                let batch = batches.front()?;
                let (used, is_done) =
                    batch.connection.borrow_mut().deliver(cx, input, batch.last, turn)?;
                input = &input[used..];
                if is_done {
                    batches.pop_front();
                    self.patience = None;
                    self.pace.answered(turn.now);
                }
            }
            Some(())
        })
    }

    fn is_needless(&mut self, cx: &mut Context) -> bool {
        let is_quiet = self.link.batches.borrow().is_empty();
        if !is_quiet || (self.link.members.get() > 0 && !self.link.retired.get()) {
            self.idle = None;
            return false;
        }
        // One that has only failed has retired no other, so such links would pile up.
        self.link.retired.get()
            || !self.has_worked
            || self.idle.get_or_insert_with(|| Box::pin(sleep(IDLE))).as_mut().poll(cx).is_ready()
    }

    /// Ready when the next bytes may be read, although the client that they are for is slow.
    fn poll_congestion(&mut self, cx: &mut Context) -> Poll<()> {
        let batches = self.link.batches.borrow();
        let Some(slow) = batches
            .front()
            .map(|batch| &batch.connection)
            .filter(|front| front.borrow().is_congested())
        else {
            return Poll::Ready(());
        };
        self.retire();
        let is_alone = batches.iter().all(|batch| Rc::ptr_eq(&batch.connection, slow));
        if is_alone && slow.borrow().can_write() {
            return Poll::Pending;
        }
        if self.worker.links.overflow.get() > MAX_OVERFLOW {
            ready!(
                self.patience.get_or_insert_with(|| Box::pin(sleep(PATIENCE))).as_mut().poll(cx)
            );
            warn!("closed a client that did not read its replies and held up a shared connection");
            slow.borrow_mut().evict();
        }
        Poll::Ready(())
    }
}
