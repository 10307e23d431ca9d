//! One worker thread's connections, and the life of each.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::Duration;

use ahash::HashMap;
use tokio::task::yield_now;

use super::connection::{Connection, Event};
use super::load::UpstreamLoad;
use super::node::Node;
use super::shared_pool::SharedPool;
use super::upstream::Upstream;
use super::worker_context::WorkerContext;
use crate::client::Client;
use crate::clock::Moment;
use crate::net::Stream;
use crate::prefetch::prefetch;
use crate::session::Session;

/// A client that has closed its side is given up once Redis has been silent for this long, because a
/// Redis that hangs would never close the connection. The client may still be reading, so it gets
/// the shorter time only when such connections pile up, as they do when clients time out.
const ABANDONED_TIMEOUT: Duration = Duration::from_secs(60);
const SHORT_ABANDONED_TIMEOUT: Duration = Duration::from_secs(10);
const MANY_CLOSED: u64 = 3;

/// Lives on one thread, whose runtime runs its connections as local tasks.
pub(super) struct Worker {
    context: Rc<WorkerContext>,
    pool: Rc<SharedPool<Connection>>,
    multiplex: bool,
    is_shutting_down: Cell<bool>,
    has_many_closed: Cell<bool>,
    /// By each connection's address in memory.
    connections: RefCell<HashMap<usize, Rc<RefCell<Connection>>>>,
}

impl Worker {
    pub fn new(context: WorkerContext, multiplex: bool) -> Self {
        let context = Rc::new(context);
        let pool = Rc::new(SharedPool::new(Rc::clone(&context)));
        Self {
            context,
            pool,
            multiplex,
            is_shutting_down: Cell::new(false),
            has_many_closed: Cell::new(false),
            connections: RefCell::default(),
        }
    }

    /// Serves one client until either side is done.
    ///
    /// If Redis cannot be reached, the client is closed without a reply. Client libraries retry and
    /// fail over on that, but would take an error reply as final.
    pub async fn serve(&self, stream: Stream, address: Option<IpAddr>, node: Arc<Node>) {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let connection = self.new_connection(stream, address, &node, waker);
        let id = Rc::as_ptr(&connection).addr();
        self.connections.borrow_mut().insert(id, Rc::clone(&connection));
        // Even with `--multiplex` it connects at once, so that Redis can close a client that is silent.
        let mut event = Event::Connect;
        loop {
            let mut has_turn = matches!(event, Event::NeedsTurn);
            match event {
                // Unlike waking itself, this lets the runtime look for other ready sockets first.
                Event::Yield => yield_now().await,
                Event::NeedsTurn => self.context.bulk_turns.wait().await,
                Event::Connect => self.connect(&connection, &node).await,
                Event::Closed => break,
            }
            let connection = &*connection;
            let next_event = poll_fn(move |cx| {
                // With many clients, the other connections have pushed this one out of the cache.
                prefetch(connection);
                connection.borrow_mut().poll(cx, std::mem::take(&mut has_turn))
            });
            event = next_event.await;
        }
        let mut connections = self.connections.borrow_mut();
        connections.remove(&id);
        if connections.capacity() > 1024.max(4 * connections.len()) {
            connections.shrink_to_fit();
        }
    }

    /// Kept out of [`Worker::serve`], so that its future does not reserve room for a second `Session`.
    fn new_connection(
        &self,
        stream: Stream,
        address: Option<IpAddr>,
        node: &Arc<Node>,
        waker: Waker,
    ) -> Rc<RefCell<Connection>> {
        let client = Client { process: crate::process::look_up(&stream), ..Client::new(address) };
        let mut session = Session::new(client, self.multiplex);
        session.set_waker(waker.clone());
        let connection = Connection::new(session, stream, node, (&self.context, &self.pool), waker);
        if self.is_shutting_down.get() {
            connection.borrow_mut().shut_down();
        }
        connection
    }

    /// Gives the connection an upstream connection of its own, unless it is given up meanwhile.
    async fn connect(&self, connection: &RefCell<Connection>, node: &Node) {
        let handshakes = connection.borrow_mut().start_connecting();
        // On the heap, or every connection would carry room for it all its life.
        let mut opening = Box::pin(Upstream::open(node, &self.context.shared.health, &handshakes));
        let upstream = poll_fn(|cx| match connection.borrow().is_finished() {
            true => Poll::Ready(None),
            false => opening.as_mut().poll(cx),
        });
        let upstream = upstream.await;
        connection.borrow_mut().attach(upstream);
    }

    /// Makes every connection, present or future, take no more requests, and close once its replies
    /// are out.
    pub fn shut_down(&self) {
        self.is_shutting_down.set(true);
        self.connections
            .borrow()
            .values()
            .for_each(|connection| connection.borrow_mut().shut_down());
    }

    /// Does the periodic work of every connection, and says what they are waiting for.
    pub fn sample(&self) -> UpstreamLoad {
        self.pool.prune();
        let (shared, reads) = (&self.context.shared, &self.context.reads);
        reads.borrow_mut().follow_policy(&shared.policy.current(), Moment::now());
        reads.borrow_mut().sweep(Moment::now());
        shared.health.cache_bytes.store(shared.cache.memory.used() as u64, Relaxed);
        // A batch takes the lock that all traffic needs, so the watchdog notices if that is stuck.
        let (mut load, now) = (UpstreamLoad::default(), self.context.batch(0, |ctx| ctx.now));
        let abandoned_timeout =
            if self.has_many_closed.get() { SHORT_ABANDONED_TIMEOUT } else { ABANDONED_TIMEOUT };
        for connection in self.connections.borrow().values() {
            load.add(connection.borrow_mut().sample(now, abandoned_timeout));
        }
        self.has_many_closed.set(load.closed_clients >= MANY_CLOSED);
        load
    }
}
