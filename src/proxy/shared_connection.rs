//! An upstream connection that many clients share, with `--multiplex`.
//!
//! Clients append their requests, and the connection's task writes all that has gathered in one call.
//! It reads the replies through each client's own session, in the order of the requests, and that
//! client writes them to its socket. If Redis closes the connection, all of its members are closed, as
//! their own connections would have been. Sentinel relies on that to move clients after a failover.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use ahash::HashMap;
use tokio::task::{coop, spawn_local, yield_now};
use tracing::warn;

use super::node::Node;
use super::slow_reader::{CHECK_INTERVAL, SlowReaderWatch};
use super::timer::Timer;
use super::upstream::Upstream;
use super::worker_context::WorkerContext;
use super::write_batcher::{GATHERING_TIME, NextStep, WriteBatcher};
use crate::clock::Moment;
use crate::protocol::Outbox;
use crate::resp::Pipeline;
use crate::session::BatchContext;

/// What a worker buffers for slow clients, so that those behind them can go on.
const MAX_OVERFLOW: usize = 32 << 20;
/// How long a connection outlives its last member.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// It lets the other tasks run after this many reads.
const MAX_READS: usize = 8;

/// What a shared connection needs of its clients.
pub(super) trait SharingClient: 'static {
    /// Takes replies up to its `last` one. Returns how many bytes they took and whether that one has
    /// ended, or `None` if it is no longer clear whose the next bytes are.
    fn deliver(
        &mut self,
        cx: &mut Context,
        input: &[u8],
        last: u64,
        ctx: &mut BatchContext,
    ) -> Option<(usize, bool)>;
    /// Whether so many of its replies are unread that they count as the worker's overflow.
    fn is_congested(&self) -> bool;
    /// Whether it can go on writing requests. If not, it may never get round to reading.
    fn can_write(&self) -> bool;
    /// Writes what its socket will take, and returns how many bytes it has taken since the start.
    fn read_progress(&mut self) -> u64;
    /// Closes the client and drops its replies, also those that are still to come.
    fn evict(&mut self);
    /// Ends its conversation. It still gets the replies that have come.
    fn finish(&mut self);
    fn wake(&self);
}

/// A client's requests: it is due the replies up to its `last`.
struct Batch<C> {
    client: Rc<RefCell<C>>,
    last: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// It takes no more requests, because it was replaced or a slow client is on it.
    Retired,
    /// It could not be opened.
    Failed,
}

pub(super) struct SharedConnection<C> {
    /// A moment before the upstream's name was looked up.
    pub opened_at: Moment,
    unsent: RefCell<Outbox>,
    batches: RefCell<VecDeque<Batch<C>>>,
    /// By each client's address in memory.
    members: RefCell<HashMap<usize, Weak<RefCell<C>>>>,
    state: Cell<State>,
    /// When Redis last sent something, or would have been read but for a slow client.
    heard_at: Cell<Moment>,
    server: Cell<u64>,
    waker: Cell<Option<Waker>>,
}

impl<C: SharingClient> SharedConnection<C> {
    /// It takes requests at once, and connects meanwhile. Once Redis has answered on it with
    /// something other than an error, it retires the connections that it `replaces`.
    pub fn open(
        handshake: Pipeline,
        replaces: Vec<Weak<Self>>,
        worker: &Rc<WorkerContext>,
        node: &Arc<Node>,
    ) -> Rc<Self> {
        let connection = Rc::new(Self {
            opened_at: Moment::now(),
            unsent: RefCell::default(),
            batches: RefCell::default(),
            members: RefCell::default(),
            state: Cell::new(State::Open),
            heard_at: Cell::default(),
            server: Cell::default(),
            waker: Cell::default(),
        });
        let task = Task {
            connection: Rc::clone(&connection),
            worker: Rc::clone(worker),
            node: Arc::clone(node),
            replaces: Some(replaces),
            batcher: WriteBatcher::default(),
            slow_reader: SlowReaderWatch::default(),
            timer: Timer::default(),
            deadline: None,
            is_cut_short: false,
        };
        // One turn writes to many sockets, which must not count against the task's budget.
        spawn_local(coop::unconstrained(task.run(handshake)));
        connection
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.state.get() == State::Open
    }

    /// Its idle members are woken, so that they move to another connection.
    fn retire(&self) {
        if self.is_open() {
            self.state.set(State::Retired);
            self.wake();
            self.clients().iter().for_each(|client| client.borrow().wake());
        }
    }

    fn clients(&self) -> Vec<Rc<RefCell<C>>> {
        self.members.borrow().values().filter_map(Weak::upgrade).collect()
    }
}

impl<C> SharedConnection<C> {
    #[inline]
    fn wake(&self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

/// A client's hold on a shared connection.
pub(super) struct Member<C> {
    connection: Rc<SharedConnection<C>>,
    client: Weak<RefCell<C>>,
    sent: u64,
}

impl<C: SharingClient> Member<C> {
    pub fn new(connection: &Rc<SharedConnection<C>>, client: &Weak<RefCell<C>>) -> Self {
        connection.members.borrow_mut().insert(client.as_ptr().addr(), Weak::clone(client));
        connection.wake();
        Self { connection: Rc::clone(connection), client: Weak::clone(client), sent: 0 }
    }

    /// Whether it takes requests from a client that last had its own connection at `connected_at`.
    #[inline]
    pub fn takes_requests(&self, connected_at: Moment) -> bool {
        self.connection.is_open() && self.connection.opened_at >= connected_at
    }

    #[inline]
    pub fn is_retired(&self) -> bool {
        self.connection.state.get() == State::Retired
    }

    /// The session's last request that went over this connection.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Identifies the address that the connection leads to, once it is open.
    #[inline]
    pub fn server(&self) -> u64 {
        self.connection.server.get()
    }

    pub fn heard_at(&self) -> Moment {
        self.connection.heard_at.get()
    }

    /// Sends whole requests, up to the session's `last`.
    #[inline]
    pub fn send(&mut self, last: u64, outbox: &mut Outbox, more: &[u8]) {
        let Some(client) = self.client.upgrade() else { return };
        let mut unsent = self.connection.unsent.borrow_mut();
        while !outbox.is_empty() {
            unsent.push(outbox.front());
            outbox.advance(outbox.front().len());
        }
        unsent.push(more);
        self.connection.batches.borrow_mut().push_back(Batch { client, last });
        self.sent = last;
        self.connection.wake();
    }

    /// Has a connection that waits for a slow client look again.
    pub fn wake(&self) {
        self.connection.wake();
    }
}

impl<C> Drop for Member<C> {
    fn drop(&mut self) {
        self.connection.members.borrow_mut().remove(&self.client.as_ptr().addr());
        self.connection.wake();
    }
}

/// Why the task's loop has stopped.
enum Pause {
    Yield,
    /// Redis has closed the connection.
    Lost,
    /// It is no longer needed, or Redis sent bytes that are no client's reply.
    Done,
}

struct Task<C> {
    connection: Rc<SharedConnection<C>>,
    worker: Rc<WorkerContext>,
    node: Arc<Node>,
    /// `None` once Redis has answered with something other than an error, such as that it is full.
    replaces: Option<Vec<Weak<SharedConnection<C>>>>,
    batcher: WriteBatcher,
    slow_reader: SlowReaderWatch,
    timer: Timer,
    /// When an idle connection is closed, or a slow client is looked at again.
    deadline: Option<Moment>,
    /// The socket did not take all of the last write.
    is_cut_short: bool,
}

impl<C: SharingClient> Task<C> {
    async fn run(mut self, handshake: Pipeline) {
        let connection = Rc::clone(&self.connection);
        let health = Arc::clone(&self.worker.shared.health);
        match Upstream::open(&self.node, &health, &[handshake]).await {
            // Trying again for an idle member would fail again, so it waits for its next request.
            None => connection.state.set(State::Failed),
            Some(mut upstream) => loop {
                match poll_fn(|cx| self.poll(cx, &mut upstream)).await {
                    Pause::Yield => yield_now().await,
                    Pause::Lost => {
                        break connection
                            .clients()
                            .iter()
                            .for_each(|client| client.borrow_mut().finish());
                    }
                    Pause::Done => break,
                }
            },
        }
        connection.retire();
        for batch in connection.batches.take() {
            batch.client.borrow_mut().finish();
        }
    }

    fn poll(&mut self, cx: &mut Context, upstream: &mut Upstream) -> Poll<Pause> {
        self.connection.waker.set(Some(cx.waker().clone()));
        self.connection.server.set(upstream.server);
        let worker = Rc::clone(&self.worker);
        let buffer = &mut worker.buffer.borrow_mut()[..];
        for _ in 0..MAX_READS {
            match self.send(cx, upstream) {
                Ok(false) => {}
                Ok(true) => break,
                Err(_) => return Poll::Ready(Pause::Lost),
            }
            if self.is_needless(cx) {
                return Poll::Ready(Pause::Done);
            }
            ready!(self.poll_slow_reader(cx));
            match ready!(upstream.socket.read(cx, buffer)) {
                Ok([]) | Err(_) => return Poll::Ready(Pause::Lost),
                Ok(input) if self.deliver(cx, input).is_none() => return Poll::Ready(Pause::Done),
                Ok(_) => {}
            }
        }
        Poll::Ready(Pause::Yield)
    }

    /// Returns whether it slept in place of writing.
    fn send(&mut self, cx: &mut Context, upstream: &mut Upstream) -> io::Result<bool> {
        let unsent = &mut self.connection.unsent.borrow_mut();
        let batches = self.connection.batches.borrow().len();
        let next = self.batcher.next_step(batches, unsent.len(), Moment::now);
        // The whole worker sleeps, so that it is not woken for each request that arrives. One sleep
        // serves all of its shared connections.
        if next == NextStep::Sleep
            && Moment::now().since(self.worker.slept_at.get()) > GATHERING_TIME
        {
            std::thread::sleep(GATHERING_TIME);
            self.worker.slept_at.set(Moment::now());
        } else if next == NextStep::Write || self.is_cut_short {
            upstream.socket.send(cx, unsent, &[])?;
            self.is_cut_short = !(unsent.is_empty() && upstream.socket.is_flushed());
        }
        Ok(next == NextStep::Sleep)
    }

    /// `None` if the bytes are not the replies that were due.
    fn deliver(&mut self, cx: &mut Context, mut input: &[u8]) -> Option<()> {
        let replaced = self.replaces.take_if(|_| !input.starts_with(b"-"));
        replaced.iter().flatten().filter_map(Weak::upgrade).for_each(|older| older.retire());
        let mut batches = self.connection.batches.borrow_mut();
        self.worker.batch(self.node.id, |ctx| {
            self.connection.heard_at.set(ctx.now);
            while !input.is_empty() {
                let batch = batches.front()?;
                let (used, is_done) =
                    batch.client.borrow_mut().deliver(cx, input, batch.last, ctx)?;
                input = &input[used..];
                if is_done {
                    batches.pop_front();
                    self.slow_reader.next_client();
                    self.batcher.answered(ctx.now);
                }
            }
            Some(())
        })
    }

    fn is_needless(&mut self, cx: &mut Context) -> bool {
        let connection = &self.connection;
        if !connection.batches.borrow().is_empty() {
            return false;
        }
        if connection.is_open() && !connection.members.borrow().is_empty() {
            self.deadline = None;
            return self.timer.has_passed(cx, None);
        }
        // One that has only had errors has retired no other, so such connections would pile up.
        let has_only_failed =
            self.replaces.is_some() && connection.heard_at.get() != Moment::default();
        let deadline = *self.deadline.get_or_insert_with(|| Moment::now() + IDLE_TIMEOUT);
        !connection.is_open() || has_only_failed || self.timer.has_passed(cx, Some(deadline))
    }

    /// Ready when the next bytes may be read, although the client that they are for is slow.
    fn poll_slow_reader(&mut self, cx: &mut Context) -> Poll<()> {
        let batches = self.connection.batches.borrow();
        let Some(front) = batches.front().map(|batch| &batch.client) else {
            return Poll::Ready(());
        };
        if !front.borrow().is_congested() {
            self.deadline = None;
            self.timer.has_passed(cx, None);
            return Poll::Ready(());
        }
        self.connection.retire();
        let is_alone = batches.iter().all(|batch| Rc::ptr_eq(&batch.client, front));
        if is_alone && front.borrow().can_write() {
            return Poll::Pending;
        }
        let mut client = front.borrow_mut();
        while client.is_congested() && self.worker.overflow.get() > MAX_OVERFLOW {
            if self.deadline.is_some() && !self.timer.has_passed(cx, self.deadline) {
                return Poll::Pending;
            }
            let now = Moment::now();
            self.connection.heard_at.set(now);
            self.deadline = Some(now + CHECK_INTERVAL);
            if self.slow_reader.has_stalled(client.read_progress(), now) {
                warn!(
                    "closed a client that did not read its replies and held up a shared connection"
                );
                client.evict();
            }
        }
        Poll::Ready(())
    }
}
