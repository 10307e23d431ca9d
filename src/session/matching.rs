//! Matches each whole reply to its request, and learns from it what Redis has agreed to.

use std::time::Duration;

use super::Session;
use super::common::Turn;
use super::ledger::{Expected, Pending};
use super::record::Recorder;
use super::replies::Frame;
use super::requests::STAND_IN;
use super::role::{Role, Traits};
use super::sizes::Scope;
use super::state::Login;
use super::subscriptions::Notice;
use crate::command::Command;
use crate::resp::{Shape, error_code, error_reply};
use crate::stats::Reply;
use crate::topology::Ends;

const QUEUED: Shape = Shape { kind: b'+', number: 0, bytes: b"+QUEUED\r\n".len() as u64 };

impl Session {
    /// Takes a reply that was passed on unread, or an item of one.
    #[inline]
    pub(super) fn on_passed(&mut self, shape: Shape, turn: &mut Turn) {
        if shape.kind == b'>' {
            return;
        }
        if let Some((mut whole, left)) = self.reader.values.take() {
            whole.bytes += shape.bytes;
            self.reader.parts.push(shape);
            if left > 1 {
                self.reader.values = Some((whole, left - 1));
            } else {
                self.complete(whole, None, turn);
                self.reader.parts.clear();
                self.reader.parts.shrink_to(32);
            }
            return;
        }
        let opened = self.front_call().map(|call| call.role).filter(|_| shape.kind == b'*');
        match (opened, shape.items()) {
            (Some(Role::ValuePerKey), Some(items @ 1..)) => {
                self.reader.values = Some((shape, items))
            }
            (Some(Role::Exec), Some(items)) if items != self.transaction.owed() => {
                self.go_opaque(turn)
            }
            (Some(Role::Exec), Some(1..)) => {
                (self.reader.exec, self.state.in_multi) = (Some(shape), false)
            }
            _ => self.complete(shape, None, turn),
        }
    }

    /// Takes a reply or a push that was held. Returns what the client gets in its place.
    pub(super) fn on_frame(
        &mut self,
        frame: Frame,
        shape: Shape,
        turn: &mut Turn,
    ) -> Option<Vec<u8>> {
        let topology = &turn.common.topology;
        let ends = Ends { node: self.node, client: self.state.client.address };
        let whole = Some(frame.bytes).filter(|_| frame.is_held);
        let confirms =
            |call: &mut Pending| matches!(call.role, Role::Subscribe(_) | Role::Unsubscribe(_));
        let is_pubsub =
            self.state.is_subscribed_in_resp2() || self.ledger.front_call().is_some_and(confirms);
        if shape.kind == b'>' || (shape.kind == b'*' && is_pubsub) {
            match Notice::parse(frame.bytes) {
                Some(Notice::Message) if topology.is_sentinel(self.node) => {
                    return topology.translate_message(ends, whole?);
                }
                Some(notice) => {
                    self.on_notice(notice, shape, turn);
                    return None;
                }
                None if shape.kind == b'>' => return None,
                None => {}
            }
        }
        self.check_marked_login(frame.bytes, shape, turn);
        if matches!(self.ledger.front(), Some(Expected::Probe)) {
            self.on_own_reply(frame.bytes, shape, turn);
            return Some(Vec::new());
        }
        let code = error_code(frame.bytes);
        let names_stand_in = memchr::memmem::find(frame.bytes, STAND_IN.as_bytes()).is_some();
        if matches!(self.ledger.front(), Some(Expected::Silence)) && self.reader.exec.is_none() {
            if could_refuse_silence(frame.bytes) {
                // It may be the refusal of CLIENT REPLY, or the reply to a later request.
                self.state.reject(Role::Reply, None, code.unwrap_or_default());
                self.go_opaque(turn);
                return None;
            }
            self.accept_silence();
        }
        let call = self.front_call();
        let is_trusted = call.as_ref().is_some_and(|call| !Traits::of(call.command).scripted);
        let details = call.and_then(|call| call.details.as_deref());
        let replacement = whole.and_then(|frame| match (code, details) {
            (Some(b"MOVED" | b"ASK" | b"REDIRECT"), _) => {
                topology.translate_redirect(ends, frame, is_trusted)
            }
            // Any other error, such as NOAUTH, is what the request itself would have got.
            (Some(code), Some(details)) if names_stand_in || code == b"EXECABORT" => {
                details.refusal.as_deref().map(error_reply)
            }
            (None, Some(details)) if shape != QUEUED => {
                topology.translate_listing(ends, details.listing?, frame)
            }
            _ => None,
        });
        let bytes = replacement.as_ref().map_or(shape.bytes, |reply| reply.len() as u64);
        self.complete(Shape { bytes, ..shape }, code, turn);
        replacement
    }

    fn on_notice(&mut self, notice: Notice, shape: Shape, turn: &mut Turn) {
        let Notice::Confirmation { subscribed, channel, count } = notice else { return };
        let left = self.state.subscriptions.confirm(channel, count);
        if matches!(self.ledger.front(), Some(Expected::Silence)) && self.ledger.owed() > 0 {
            self.accept_silence();
        }
        let confirmed =
            if subscribed { Role::Subscribe(channel) } else { Role::Unsubscribe(channel) };
        let Some(call) = self.ledger.front_call().filter(|call| call.role == confirmed) else {
            return;
        };
        let is_last = match call.details.as_mut().and_then(|details| details.confirmations.as_mut())
        {
            Some(due) => {
                *due -= 1;
                *due == 0
            }
            None => left == 0,
        };
        self.reader.confirmed_bytes += shape.bytes;
        if is_last {
            let bytes = std::mem::take(&mut self.reader.confirmed_bytes);
            self.complete(Shape { bytes, ..shape }, None, turn);
        }
    }

    /// Takes the reply to a request of the proxy's own, which starts with `head`.
    pub(super) fn on_own_reply(&mut self, head: &[u8], shape: Shape, turn: &mut Turn) {
        self.state.login =
            if error_code(head) == Some(b"NOAUTH") { Login::Demanded } else { Login::Accepted };
        if self.prober.awaited() == 0 {
            return self.on_task_reply(head, shape, turn);
        }
        self.ledger.pop();
        self.prober.on_reply(head, shape, &Scope::new(self.node, &self.state, turn));
    }

    pub(super) fn accept_silence(&mut self) {
        self.ledger.pop();
        self.ahead.silences -= 1;
    }

    #[inline]
    fn front_call(&mut self) -> Option<&mut Pending> {
        if self.reader.exec.is_some() {
            self.transaction.front_call()
        } else {
            self.ledger.front_call()
        }
    }

    /// The request at the front has its whole reply.
    #[inline]
    pub(super) fn complete(&mut self, shape: Shape, code: Option<&[u8]>, turn: &mut Turn) {
        if let Some(header) = self.reader.exec {
            return self.complete_queued(header, shape, code, turn);
        }
        let is_queued = self.state.in_multi && shape == QUEUED;
        match self.ledger.pop() {
            Some(Expected::Call(call)) => {
                self.ahead.answered(call.role);
                if is_queued {
                    return self.enqueue(call, turn);
                }
                let reply = Reply {
                    shape,
                    latency: self.latency(&call, turn),
                    held: std::time::Duration::ZERO,
                    error_code: code,
                };
                self.learn(&call, shape, code, turn);
                let recorder = Recorder { node: self.node, state: &self.state };
                recorder.record(&mut self.ledger, &call, Some(reply), &self.reader.parts, turn);
            }
            Some(Expected::Counted(_)) if is_queued => {
                self.transaction.push_counted(Command::unknown(), Role::Plain, None)
            }
            Some(Expected::Counted(_)) => {}
            _ => self.go_opaque(turn),
        }
    }

    /// An item of EXEC's reply is the reply to a queued command.
    fn complete_queued(
        &mut self,
        header: Shape,
        shape: Shape,
        code: Option<&[u8]>,
        turn: &mut Turn,
    ) {
        if let Some(Expected::Call(call)) = self.transaction.pop() {
            self.learn(&call, shape, code, turn);
            let reply =
                Reply { shape, latency: None, held: std::time::Duration::ZERO, error_code: code };
            let recorder = Recorder { node: self.node, state: &self.state };
            recorder.record(&mut self.transaction, &call, Some(reply), &self.reader.parts, turn);
        }
        if self.transaction.owed() == 0 {
            self.reader.exec = None;
            self.complete(header, None, turn);
        }
    }

    fn enqueue(&mut self, call: Pending, turn: &mut Turn) {
        let role = call.role;
        role.cast_doubt(&mut self.state.queued);
        if self.transaction.is_full() {
            let recorder = Recorder { node: self.node, state: &self.state };
            recorder.unanswered(&mut self.ledger, &call, turn);
            self.transaction.push_counted(call.command, role, call.details);
        } else {
            self.ledger.hand_over(call, &mut self.transaction);
        }
        // These make EXEC's reply hold more or fewer items than it declares.
        let breaks_exec = matches!(role, Role::Subscribe(_) | Role::Unsubscribe(_) | Role::Reply);
        if breaks_exec || self.transaction.is_overflowing() {
            self.go_opaque(turn);
        }
    }

    #[inline]
    fn learn(&mut self, call: &Pending, shape: Shape, code: Option<&[u8]>, turn: &mut Turn) {
        if call.role == Role::Plain && !shape.is_error() {
            self.state.login = Login::Accepted;
        } else {
            self.learn_change(call, shape, code, turn);
        }
    }

    fn learn_change(&mut self, call: &Pending, shape: Shape, code: Option<&[u8]>, turn: &mut Turn) {
        if shape.is_error() {
            self.state.reject(call.role, call.change(), code.unwrap_or_default());
        } else {
            self.state.accept(call.role, call.change());
            if let Some(sharing) = &mut self.sharing {
                sharing.accept(call.role, call.change());
            }
        }
        if call.role.changes_identity() {
            self.prober.forget();
        }
        if call.role.blocks() {
            self.reader.unblocked = turn.now;
        }
        if !self.state.in_multi && self.reader.exec.is_none() {
            Recorder { node: self.node, state: &self.state }.abandon(&mut self.transaction, turn);
        }
    }

    /// `None` for a command that blocks on purpose, and for one that waited behind such a command.
    #[inline]
    pub(super) fn latency(&self, call: &Pending, turn: &Turn) -> Option<Duration> {
        (!call.role.blocks() && call.arrived > self.reader.unblocked)
            .then(|| turn.now.since(call.arrived))
    }
}

/// Whether CLIENT REPLY could get this reply: an error about it, or about the server's state.
fn could_refuse_silence(frame: &[u8]) -> bool {
    match error_code(frame) {
        Some(b"ERR" | b"NOPERM") => {
            frame.windows(6).any(|word| word.eq_ignore_ascii_case(b"client"))
        }
        code => code != Some(b"WRONGTYPE"),
    }
}
