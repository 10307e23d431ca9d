//! Which of a worker's shared connections a client may use.
//!
//! The upstream's address can come to lead to a new primary, so a client never sends over a shared
//! connection that is older than its own last connection. It gets a new one. Once that works, the
//! older ones retire, and their clients follow.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;

use super::node::Node;
use super::shared_connection::{SharedConnection, SharingClient};
use super::worker_context::WorkerContext;
use crate::clock::Moment;
use crate::rate::{Bucket, Rate};
use crate::session::PoolKey;

/// How often new clients may cause new shared connections.
const ADMISSIONS: Rate = Rate::new(64, Duration::from_secs(16));

/// For each node and key, the oldest connection first.
type Connections<C> = HashMap<(u16, PoolKey), Vec<Rc<SharedConnection<C>>>>;

pub(super) struct SharedPool<C> {
    worker: Rc<WorkerContext>,
    connections: RefCell<Connections<C>>,
    admissions: Bucket,
    admitted_at: Cell<Moment>,
}

impl<C: SharingClient> SharedPool<C> {
    pub fn new(worker: Rc<WorkerContext>) -> Self {
        let (connections, admissions, admitted_at) = Default::default();
        Self { worker, connections, admissions, admitted_at }
    }

    /// Whether a client may give up the connection that it got at `connected_at`. All clients that
    /// connected before an admission come in with it, since one new connection serves them all.
    pub fn admits(&self, connected_at: Moment) -> bool {
        let now = Moment::now();
        if connected_at > self.admitted_at.get() && self.admissions.admits(ADMISSIONS, now) {
            self.admitted_at.set(now);
        }
        connected_at <= self.admitted_at.get()
    }

    /// The oldest connection that was opened no earlier than `not_before`, or else a new one.
    pub fn get(
        &self,
        node: &Arc<Node>,
        key: PoolKey,
        not_before: Moment,
    ) -> Rc<SharedConnection<C>> {
        let (mut connections, handshake) = (self.connections.borrow_mut(), key.handshake());
        let open = connections.entry((node.id, key)).or_default();
        open.retain(|connection| connection.is_open());
        if let Some(connection) = open.iter().find(|connection| connection.opened_at >= not_before)
        {
            return Rc::clone(connection);
        }
        let replaces = open.iter().map(Rc::downgrade).collect();
        Rc::clone(open.push_mut(SharedConnection::open(handshake, replaces, &self.worker, node)))
    }

    /// Forgets the connections that have closed, and with them the passwords in their keys.
    pub fn prune(&self) {
        self.connections.borrow_mut().retain(|_, open| {
            open.retain(|connection| connection.is_open());
            !open.is_empty()
        });
    }
}
