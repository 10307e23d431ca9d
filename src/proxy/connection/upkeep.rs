//! What a connection does once no bytes move: pass on a half-close, give up waiting, change its
//! route, or end.

use std::task::{Context, Poll};

use super::alarm::Reason;
use super::{Connection, Event, Route};
use crate::clock::Moment;

impl Connection {
    /// Returns whether anything changed that could let bytes move again.
    pub(super) fn attend(&mut self, cx: &mut Context) -> bool {
        let session = &mut self.session;
        let is_closing = self.worker.closing.get();
        let is_sent = !session.is_waiting() && session.to_upstream.is_empty();
        let is_leaving = is_closing || (self.client_ended && !matches!(self.route, Route::Own(_)));
        if is_sent && (session.is_over() || (is_leaving && session.is_drained())) {
            self.finish();
            return true;
        }
        // A client that has left must not stay in line for an item.
        let is_stuck = session.is_waiting() && session.may_be_blocked();
        if is_stuck && is_closing && !self.client_ended {
            session.drop_waiting_requests();
            return true;
        }
        if is_stuck && self.client_ended {
            // If the command does not block after all, the answers that a rule needs are on their way.
            let is_overdue = Moment::now().since(session.waiting_since()) > Reason::Left.delay();
            if !is_overdue && !self.alarm.rings(cx, Reason::Left) {
                return false;
            }
            if session.stop_waiting() {
                return true;
            }
        }
        if let Route::Shared(membership) = &self.route {
            membership.nudge();
        }
        if session.is_backlog_full() && !session.to_client.is_empty() {
            return self.alarm.rings(cx, Reason::Stalled) && session.stop_waiting();
        }
        if let Route::Own(upstream) = &mut self.route {
            let is_done = self.client_ended
                || session.awaits_end_of_upstream()
                || (is_closing && session.is_at_rest());
            if is_done && is_sent {
                upstream.side.shut(cx);
            } else if let Some(is_past_handshake) = session.can_share() {
                if !is_past_handshake && !self.alarm.rings(cx, Reason::Idle) {
                    return false;
                }
                if !self.worker.links.takes_in(self.connected_at) {
                    self.alarm.clear();
                    return self.alarm.rings(cx, Reason::Idle);
                }
                self.route = Route::None;
                session.share();
            }
        }
        self.alarm.clear();
        false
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
    pub(super) fn wind_down(&mut self, cx: &mut Context, buffer: &mut [u8]) -> Poll<Event> {
        let Some(client) = &mut self.client else { return Poll::Ready(Event::Closed) };
        let is_shut = self.session.to_client.is_empty() && client.is_flushed() && client.shut(cx);
        // What it still sends is dropped, so that a client that writes before it reads can finish.
        let read = if self.client_ended { Poll::Pending } else { client.read(cx, buffer) };
        self.client_ended |= matches!(read, Poll::Ready(Err(_) | Ok([])));
        if is_shut && (self.client_ended || self.alarm.rings(cx, Reason::Linger)) {
            self.client = None;
            return Poll::Ready(Event::Closed);
        }
        read.map(|_| Event::Yield)
    }
}
