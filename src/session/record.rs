//! Tells the statistics, and the dry-run rules that waited, what became of a request.

use super::common::Turn;
use super::ledger::{Expected, KeyNote, Ledger, Pending};
use super::role::Role;
use super::sizes::Scope;
use super::state::{Login, State};
use crate::command::Bounds;
use crate::policy::CompletedRequest;
use crate::resp::Shape;
use crate::stats::{Call, KeyUse, Reply};

/// Whose requests are being recorded.
#[derive(Clone, Copy)]
pub(super) struct Recorder<'a> {
    pub node: u16,
    pub state: &'a State,
}

impl Recorder<'_> {
    /// Records the call that was popped last from `ledger`. `parts` are the items of an MGET.
    #[inline(always)]
    pub fn record(
        self,
        ledger: &mut Ledger,
        pending: &Pending,
        reply: Option<Reply>,
        parts: &[Shape],
        turn: &mut Turn,
    ) {
        if pending.is_counted {
            return;
        }
        let call = Call {
            at: turn.now,
            client: &self.state.client,
            node: self.node,
            db: self.state.db,
            resp3: self.state.resp3,
            command: pending.command,
            intent: pending.intent,
            handling: pending.handling,
            subject: pending.details.as_ref().map_or(&[], |details| &details.subject),
            aborted: false,
            bytes_in: pending.bytes_in,
            reply,
        };
        let shape = reply.map(|reply| reply.shape);
        // Whoever may not touch a key must not be able to put it in the rankings.
        let admitted = match reply {
            Some(reply) => {
                self.state.login == Login::Accepted && reply.error_code != Some(b"NOPERM")
            }
            None => self.state.login != Login::Demanded,
        };
        match ledger.keys.front() {
            Some(note) if admitted && pending.keys == 1 && pending.role != Role::ValuePerKey => {
                let bytes_out = shape.map_or(0, |shape| shape.bytes);
                turn.stats.record_key(&call, &key_use(ledger.names(), note, bytes_out, shape));
            }
            Some(_) if admitted => record_keys(ledger, pending, &call, parts, turn),
            _ => {}
        }
        turn.stats.record_call(&call);
        if turn.policy.uses_sizes() && admitted || pending.put_off > 0 {
            self.learn_size(ledger, pending, shape, turn);
        }
        ledger.release(pending);
    }

    /// Records the call that was popped last from `ledger` as one that got no reply.
    pub fn unanswered(self, ledger: &mut Ledger, pending: &Pending, turn: &mut Turn) {
        self.record(ledger, pending, None, &[], turn);
    }

    /// The same for every call in `ledger`.
    pub fn abandon(self, ledger: &mut Ledger, turn: &mut Turn) {
        while let Some(entry) = ledger.pop() {
            if let Expected::Call(pending) = entry {
                self.unanswered(ledger, &pending, turn);
            }
        }
        ledger.shrink();
    }

    #[inline(never)]
    fn learn_size(self, ledger: &Ledger, pending: &Pending, shape: Option<Shape>, turn: &Turn) {
        let command = pending.command;
        let first_key = ledger.keys.front().filter(|_| pending.keys > 0);
        let key = first_key.map(|key| &ledger.names()[..key.name_len.into()]);
        let paired = pending.intent.is_paired(self.state.resp3);
        for rule in ledger.put_off.iter().take(pending.put_off.into()) {
            rule.evaluate_completed(&CompletedRequest {
                now: turn.now,
                command,
                key,
                client: &self.state.client,
                db: self.state.db,
                elements: shape.and_then(|shape| command.measure_by_reply(&shape, paired)),
            });
        }
        if let (Some(key), Some(length)) = (key, shape.and_then(|s| command.length_in_reply(&s))) {
            let scope = Scope::new(self.node, self.state, turn);
            scope.overhear(scope.key(key), Bounds::exactly(length));
        }
    }
}

/// Each key gets its own item of the reply if it has one, and otherwise an even share.
#[inline(never)]
fn record_keys(ledger: &Ledger, pending: &Pending, call: &Call, parts: &[Shape], turn: &mut Turn) {
    let whole = call.reply.map_or(0, |reply| reply.shape.bytes);
    let mut names = ledger.names();
    for (index, note) in ledger.keys.iter().take(pending.keys as usize).enumerate() {
        let part = parts.get(index).copied().filter(|_| pending.role == Role::ValuePerKey);
        let even_share = (whole + index as u64) / u64::from(pending.keys);
        turn.stats.record_key(
            call,
            &key_use(names, note, part.map_or(even_share, |part| part.bytes), part),
        );
        names = &names[note.name_len.into()..];
    }
}

/// `names` starts with the key's name.
#[inline(always)]
fn key_use<'a>(names: &'a [u8], note: &KeyNote, bytes_out: u64, part: Option<Shape>) -> KeyUse<'a> {
    KeyUse {
        name: &names[..note.name_len.into()],
        write: note.write,
        bytes_in: note.bytes_in.into(),
        value_bytes: note.value_bytes.into(),
        bytes_out,
        part,
    }
}
