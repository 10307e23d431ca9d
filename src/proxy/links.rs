//! Which of a worker's shared connections a client may use.
//!
//! The upstream's address can come to lead to a new primary, so a client never joins a link that is
//! older than its own last connection. It gets a new one. Once that works, the older ones retire,
//! and their clients follow.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;

use super::crowd::NAP;
use super::link::{Link, Membership};
use super::{Node, Worker};
use crate::clock::Moment;
use crate::rate::{Bucket, Rate};
use crate::session::Standing;

/// How often new clients may cause new links.
const INTAKES: Rate = Rate::new(64, Duration::from_secs(16));

pub(super) type LinkKey = (u16, Standing);

#[derive(Default)]
pub(super) struct Links {
    /// Those that take new requests, the oldest first.
    open: RefCell<HashMap<LinkKey, Vec<Rc<Link>>>>,
    intakes: Bucket,
    last_intake: Cell<Moment>,
    pub overflow: Cell<usize>,
    woke_at: Cell<Moment>,
}

impl Links {
    /// The whole worker sleeps, so that it is not woken for each request that arrives. One nap
    /// serves all of its links.
    pub fn nap(&self) {
        if Moment::now().since(self.woke_at.get()) > NAP {
            std::thread::sleep(NAP);
            self.woke_at.set(Moment::now());
        }
    }

    /// Whether a client may give up the connection that it got at `connected_at`. All who connected
    /// before an intake come in with it, since one new link serves them all.
    pub fn takes_in(&self, connected_at: Moment) -> bool {
        let now = Moment::now();
        if connected_at > self.last_intake.get() && self.intakes.admits(INTAKES, now) {
            self.last_intake.set(now);
        }
        connected_at <= self.last_intake.get()
    }

    pub fn join(
        &self,
        worker: &Rc<Worker>,
        node: &Arc<Node>,
        standing: Standing,
        connected_at: Moment,
    ) -> Membership {
        let (key, mut open) = ((node.id, standing), self.open.borrow_mut());
        let mut links = open.get(&key).into_iter().flatten();
        if let Some(link) = links.find(|link| link.opened_at >= connected_at) {
            return Membership::new(link);
        }
        let link = Link::open(key.clone(), worker, node);
        Membership::new(open.entry(key).or_default().push_mut(link))
    }

    /// Retires the links with this key that `is_done`.
    pub fn retire(&self, key: &LinkKey, is_done: impl Fn(&Link) -> bool) {
        let mut open = self.open.borrow_mut();
        let Some(links) = open.get_mut(key) else { return };
        links.extract_if(.., |link| is_done(link)).for_each(|link| link.retire());
        if links.is_empty() {
            open.remove(key);
        }
    }
}
