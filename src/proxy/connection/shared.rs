//! A connection's dealings with the link that it shares.

use std::task::Context;

use super::{CONGESTED, Connection, Route, Side};
use crate::session::Turn;

impl Connection {
    #[inline]
    pub(super) fn write_to_link(&mut self, more: &[u8]) {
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
                let (worker, standing) = (&self.worker, session.standing());
                let membership = worker.links.join(worker, &self.node, standing, self.connected_at);
                self.route = Route::Shared(membership);
                self.write_to_link(more);
            }
        }
    }

    /// Takes replies up to the session's `last`. Returns how many bytes they took and whether that
    /// one has ended, or `None` if it is no longer clear whose the link's next bytes are.
    #[inline]
    pub fn deliver(
        &mut self,
        cx: &mut Context,
        input: &[u8],
        last: u64,
        turn: &mut Turn,
    ) -> Option<(usize, bool)> {
        let (used, passed) = self.session.on_replies(input, last, turn);
        if self.finished || self.session.is_opaque() {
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
        self.lose_client();
        self.count_overflow();
        self.waker.wake_by_ref();
    }

    pub(super) fn count_overflow(&mut self) {
        let overflow = self.session.to_client.len().saturating_sub(CONGESTED);
        let total = &self.worker.links.overflow;
        total.set(total.get() - std::mem::replace(&mut self.overflow, overflow) + overflow);
    }
}
