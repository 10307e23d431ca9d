//! What the connections of one thread share, and the life of each.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use ahash::HashMap;
use parking_lot::Mutex;
use tokio::task::yield_now;

use super::Node;
use super::connection::{Connection, Event};
use super::links::Links;
use super::upstream::Upstream;
use crate::clock::Moment;
use crate::net::Stream;
use crate::session::{Common, Session, Turn};
use crate::stats::Stats;

/// Large enough that a big value takes few system calls, and small enough to stay in the CPU's cache.
const BUFFER_BYTES: usize = 256 << 10;

/// Lives on one thread, inside a `LocalSet`.
pub struct Worker {
    pub(super) common: Arc<Common>,
    stats: Arc<Mutex<Stats>>,
    multiplex: bool,
    /// Every read lands here, so a connection needs no buffer of its own.
    pub(super) buffer: RefCell<Box<[u8]>>,
    pub(super) links: Links,
    pub(super) closing: Cell<bool>,
    /// Of each connection's task, by the connection's address in memory.
    wakers: RefCell<HashMap<usize, Waker>>,
}

impl Worker {
    pub fn new(common: Arc<Common>, stats: Arc<Mutex<Stats>>, multiplex: bool) -> Rc<Self> {
        Rc::new(Self {
            common,
            stats,
            multiplex,
            buffer: RefCell::new(vec![0; BUFFER_BYTES].into()),
            links: Links::default(),
            closing: Cell::new(false),
            wakers: RefCell::default(),
        })
    }

    /// Serves one client until either side is done.
    ///
    /// If Redis cannot be reached the client is closed without a word. Client libraries retry and
    /// fail over on that, but would take an error reply as final.
    pub async fn serve(self: Rc<Self>, client: Stream, address: Option<IpAddr>, node: Arc<Node>) {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let mut session = Session::new(address, node.id, self.multiplex);
        session.set_process(crate::process::look_up(&client));
        let connection = Connection::new(session, client, Arc::clone(&node), &self, waker.clone());
        let id = Rc::as_ptr(&connection).addr();
        self.wakers.borrow_mut().insert(id, waker);
        let mut event = if self.multiplex { Event::Yield } else { Event::Connect };
        loop {
            match event {
                // Unlike waking itself, this lets the runtime look for other ready sockets first.
                Event::Yield => yield_now().await,
                Event::Connect => {
                    let handshake = connection.borrow().handshake();
                    let upstream =
                        Box::pin(Upstream::open(&node, &self.common.health, handshake)).await;
                    connection.borrow_mut().attach(upstream);
                }
                Event::Closed => break,
            }
            event = poll_fn(|cx| connection.borrow_mut().poll(cx)).await;
        }
        let mut wakers = self.wakers.borrow_mut();
        wakers.remove(&id);
        if wakers.capacity() > 1024.max(4 * wakers.len()) {
            wakers.shrink_to_fit();
        }
    }

    /// Makes every connection, present or future, take no more requests, and close once the replies
    /// that it owes are out.
    pub fn close_at_reply_boundaries(&self) {
        self.closing.set(true);
        self.wakers.borrow().values().for_each(Waker::wake_by_ref);
    }

    /// Lends a session what it needs for one batch of bytes.
    #[inline]
    pub(super) fn turn<T>(&self, act: impl FnOnce(&mut Turn) -> T) -> T {
        let policy = self.common.policy.current();
        let stats = &mut self.stats.lock();
        act(&mut Turn { now: Moment::now(), common: &self.common, policy: &policy, stats })
    }
}
