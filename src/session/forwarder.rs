//! Carries out a request's final [`Action`]: it writes what Redis or the client gets, and has the
//! request followed and counted.
//!
//! A forwarder lives for one request. It borrows the parts of the session that this takes.

use std::iter::repeat_with;

use super::call::{Call, Purpose, ReplyEdit, Tracker};
use super::decision::{Action, Edit, Incoming, KeyExpiry};
use super::planner::Planner;
use super::recorder::{Place, Recorder, Recording};
use super::shared::BatchContext;
use super::view::View;
use super::writer::{QueueEntry, UpstreamWriter};
use crate::cache::{Impact, SharedReply};
use crate::command::Command;
use crate::policy::{Stage, TtlEdit};
use crate::protocol::{CommandEffect, CommandFlags, Outbox, Splice};
use crate::resp::{Pipeline, Request, Shape};
use crate::rewrite::{ABORT_TRANSACTION, WrapperStep, unlinking};
use crate::stats::{Handling, Intent};
use crate::topology::Listing;

/// Redis gets this unknown command in place of a refused request. Its error keeps the replies in
/// order, and aborts an open transaction just as the refusal should.
pub(super) const PLACEHOLDER_COMMAND: &str = "keyweir-refused";

/// What is counted and remembered of a request, where that differs from the request itself.
struct Description {
    handling: Handling,
    /// The statistics go by the TTL that Redis got.
    intent: Option<Intent>,
    reply_edit: Option<ReplyEdit>,
}

impl Description {
    fn of(handling: Handling) -> Self {
        Self { handling, intent: None, reply_edit: None }
    }

    fn with(handling: Handling, reply_edit: ReplyEdit) -> Self {
        Self { reply_edit: Some(reply_edit), ..Self::of(handling) }
    }
}

pub(super) struct Forwarder<'a, 'i, 'c> {
    pub to_client: &'a mut Outbox,
    pub to_upstream: &'a mut Outbox,
    pub tracker: &'a mut Tracker,
    pub planner: &'a mut Planner,
    pub recorder: &'a mut Recorder,
    pub input: &'a mut Splice<'i>,
    pub ctx: &'a mut BatchContext<'c>,
    /// How long the request has waited in keyweir.
    pub waited_micros: u32,
    /// The request is to be counted at once, without its reply.
    pub is_queue_full: bool,
}

impl<'i> Forwarder<'_, 'i, '_> {
    /// Takes the request out of the input. `multibulk` is the form in which to send an inline one.
    /// Returns the final reply if the client must be closed.
    #[inline]
    pub fn act(
        &mut self,
        action: Action,
        incoming: &Incoming,
        multibulk: Option<&[u8]>,
    ) -> Option<Vec<u8>> {
        match action {
            Action::Forward(edit) => self.forward(edit, incoming, multibulk),
            Action::Refuse(why) => self.refuse(why, incoming),
            Action::SharedReply { reply, handling, repeats } => {
                self.record_local(incoming, handling, reply.shape, 0, repeats);
                self.share(&reply, 1 + repeats);
            }
            Action::Local(reply, handling) => {
                debug_assert_eq!(self.tracker.in_flight(), 0);
                let view = View { tracker: self.tracker, ctx: self.ctx };
                self.planner.note_exchanged(incoming.command, &incoming.request, view);
                self.record_local(incoming, handling, reply.shape, reply.scan_micros, 0);
                reply.chunks.into_iter().for_each(|chunk| self.to_client.push_uncopied(chunk));
            }
            // Only a read that a `scan` rule matched is dropped, so it counts as scanned.
            Action::Drop => {
                self.record_unanswered(incoming, &Description::of(Handling::Scanned));
                self.input.cut(incoming.len, self.to_upstream);
            }
            Action::Close(reply, handling) => {
                self.record_unanswered(incoming, &Description::of(handling));
                return Some(reply);
            }
        }
        None
    }

    /// Opens the transaction that goes around a request. For one that is streamed, call this first.
    pub fn open_transaction(&mut self) {
        self.writer().send_own(&Pipeline::of(&["MULTI"]), [Purpose::Wrapper(WrapperStep::Multi)]);
    }

    fn forward(&mut self, edit: Edit, incoming: &Incoming, multibulk: Option<&[u8]>) {
        let Incoming { command, request, len, .. } = incoming;
        match edit {
            Edit::None => {
                let description = Description {
                    reply_edit: listing(*command, request),
                    ..Description::of(Handling::Forwarded)
                };
                let entry = self.announce(incoming, description);
                let needs_login_check =
                    matches!(&entry, QueueEntry::Call(expected, _) if expected.needs_login_check());
                self.writer().send_client(*len, multibulk, entry);
                // Some servers do not answer a wrong password that is pipelined behind other
                // requests. If the reply to this PING comes first, the login has failed.
                if needs_login_check {
                    self.writer().send_own(&Pipeline::of(&["PING"]), [Purpose::Login]);
                }
            }
            Edit::Lead(lead) => {
                let entry = self.announce(
                    incoming,
                    Description::with(Handling::Forwarded, ReplyEdit::Share(*lead)),
                );
                self.writer().send_client(*len, multibulk, entry);
            }
            Edit::Replace(replacement, handling) => {
                let entry = self.announce(incoming, Description::of(handling));
                self.writer().send_client(*len, Some(replacement.bytes()), entry);
            }
            Edit::Ttl(edit) => self.edit_ttl(edit, incoming),
            Edit::ExpireKeys(expiry) => self.expire_keys(&expiry, incoming, multibulk),
            Edit::WrapUnlink => {
                self.open_transaction();
                let step = |is_first| {
                    Purpose::Wrapper(WrapperStep::Command { is_first, is_original: !is_first })
                };
                self.writer().send_own(&Pipeline::of(&unlinking(*command, request)), [step(true)]);
                self.writer().send_as_own(*len, multibulk, step(false));
                self.close_transaction(incoming, Description::of(Handling::Unlinked));
            }
        }
    }

    /// The reply to this EXEC stands for the reply to the client's request.
    fn close_transaction(&mut self, incoming: &Incoming, description: Description) {
        let entry = self
            .announce(incoming, Description { reply_edit: Some(ReplyEdit::Unwrap), ..description });
        self.writer().send_client(0, Some(Pipeline::of(&["EXEC"]).bytes()), entry);
    }

    #[inline]
    fn edit_ttl(&mut self, edit: TtlEdit, incoming: &Incoming) {
        let Incoming { command, request, len, stage, .. } = incoming;
        let intent = Some(edited_intent(Intent::of(*command, request), edit, request));
        let entry =
            self.announce(incoming, Description { intent, ..Description::of(Handling::Forwarded) });
        if *stage == Stage::End {
            // Its header was sent with the higher count.
            self.input.pass(*len);
            self.writer().send_edited(0, |out| edit.write_appended(out), entry);
        } else {
            self.writer().send_edited(*len, |out| edit.write_request(request, out), entry);
        }
    }

    /// Sends an MSET with a PEXPIRE for each matching key behind it, in one transaction.
    fn expire_keys(&mut self, expiry: &KeyExpiry, incoming: &Incoming, multibulk: Option<&[u8]>) {
        let Incoming { command, request, len, stage, .. } = incoming;
        let (mut expires, mut last_ttl) = (Pipeline::default(), None);
        for (key, millis) in expiry.rule.default_ttls(request) {
            expires.push(&[b"PEXPIRE", key, itoa::Buffer::new().format(millis).as_bytes()]);
            last_ttl = Some(millis);
        }
        if !command.sees_all_keys(request) {
            expiry.rule.count_unchanged();
        }
        let is_for_all = expires.count() == request.count() / 2;
        let intent = is_for_all.then(|| Intent::of(*command, request).with_ttl(last_ttl));
        let description = Description { intent, ..Description::of(Handling::Forwarded) };
        if expiry.is_in_transaction {
            let entry = self.announce(incoming, description);
            self.writer().send_client(*len, multibulk, entry);
            if self.tracker.is_matching() {
                self.writer().send_own(&expires, repeat_with(|| Purpose::Expire));
            }
            return;
        }
        if *stage == Stage::Whole {
            self.open_transaction();
        }
        let step =
            |is_first| Purpose::Wrapper(WrapperStep::Command { is_first, is_original: is_first });
        self.writer().send_as_own(*len, multibulk, step(true));
        self.writer().send_own(&expires, repeat_with(|| step(false)));
        self.close_transaction(incoming, description);
    }

    fn refuse(&mut self, why: String, incoming: &Incoming) {
        let Incoming { command, request, len, .. } = incoming;
        // Keys are counted only for a client that is logged in. The placeholder's error does not
        // show whether it is, so a PING goes first to find out.
        if command.has_keys() && (View { tracker: self.tracker, ctx: self.ctx }).can_check_login() {
            self.planner.check_login();
        }
        if let Some(questions) = self.planner.take_questions() {
            self.writer().send_own(&questions.requests, questions.purposes);
        }
        let substitute = match CommandFlags::of(*command).effect(*command, request) {
            // The client takes its transaction to be over, so it must be.
            CommandEffect::Exec | CommandEffect::Discard => Pipeline::of(&ABORT_TRANSACTION),
            _ => Pipeline::of(&[PLACEHOLDER_COMMAND]),
        };
        let entry =
            self.announce(incoming, Description::with(Handling::Refused, ReplyEdit::Refusal(why)));
        self.writer().send_client(*len, Some(substitute.bytes()), entry);
    }

    /// Gives the client a reply from the cache this many `times`, after the replies that are in flight.
    #[inline]
    fn share(&mut self, reply: &SharedReply, times: usize) {
        if self.tracker.in_flight() == 0 {
            self.to_client.push_shared(&reply.bytes, times);
        } else {
            (0..times).for_each(|_| self.tracker.push_local(reply.bytes.clone()));
        }
    }

    /// Tells the tracker of a request that is about to be sent, and returns its entry for the queue.
    #[inline]
    fn announce(&mut self, incoming: &Incoming, description: Description) -> QueueEntry {
        let Incoming { command, request, .. } = incoming;
        let effect =
            match (CommandFlags::of(*command).effect(*command, request), description.handling) {
                (CommandEffect::Exec | CommandEffect::Discard, Handling::Refused) => {
                    CommandEffect::Exec
                }
                (_, Handling::Refused) => CommandEffect::Plain,
                (effect, _) => {
                    self.planner.note_forwarded(
                        *command,
                        request,
                        View { tracker: self.tracker, ctx: self.ctx },
                    );
                    effect
                }
            };
        let Some(mut expected) = self.tracker.announce(effect, *command, request) else {
            self.record_unanswered(incoming, &description);
            return QueueEntry::None;
        };
        if let Some(edit) = &description.reply_edit {
            expected.keep_entry(edit.heap_bytes());
        }
        let mut call = match self.is_queue_full {
            true => self.record_unanswered(incoming, &description),
            false => self.describe(incoming, &description, Place::InFlight),
        };
        if call.is_recorded && expected.can_be_counted() {
            return QueueEntry::CountOnly;
        }
        // A reply that is to be shared is held whole, so it is not opened to count its items.
        let is_shared = matches!(description.reply_edit, Some(ReplyEdit::Share(_)));
        if is_shared || call.is_recorded || call.keys as usize + 1 != request.count() {
            expected.ignore_items();
        }
        call.has_more_keys = incoming.stage != Stage::Whole && !command.sees_all_keys(request);
        call.reply_edit = description.reply_edit.map(Box::new);
        QueueEntry::Call(expected, call)
    }

    #[inline]
    fn describe(&mut self, incoming: &Incoming, description: &Description, place: Place) -> Call {
        let Incoming { command, request, .. } = incoming;
        let mut call = self.recorder.describe(*command, request, self.waited_micros, place);
        if self.planner.has_deferred_rules() {
            self.recorder.defer(&mut call, request, self.planner.take_deferred_rules(), place);
        }
        (call.handling, call.intent) =
            (description.handling, description.intent.unwrap_or(call.intent));
        call
    }

    /// Counts a request that keyweir answers itself, with its `repeats`, and takes them out of the input.
    #[inline]
    fn record_local(
        &mut self,
        incoming: &Incoming,
        handling: Handling,
        shape: Shape,
        scan_micros: u32,
        repeats: usize,
    ) {
        let call = self.describe(incoming, &Description::of(handling), Place::Scratch);
        let to =
            Recording { state: self.tracker.state(), rates: self.planner.rates(), ctx: self.ctx };
        self.recorder.record_local(&call, shape, scan_micros, 1 + repeats, to);
        self.input.cut(incoming.len + repeats * incoming.request.wire_len(), self.to_upstream);
    }

    /// Counts a request at once, because its reply will not be matched to it.
    fn record_unanswered(&mut self, incoming: &Incoming, description: &Description) -> Call {
        let mut call = self.describe(incoming, description, Place::Scratch);
        self.planner.remedies().reads().note_unmatched(Impact::of(incoming.command));
        let to =
            Recording { state: self.tracker.state(), rates: self.planner.rates(), ctx: self.ctx };
        self.recorder.record_unanswered(&mut call, Place::Scratch, false, to);
        call
    }

    #[inline]
    fn writer(&mut self) -> UpstreamWriter<'_, 'i> {
        UpstreamWriter::new(self.to_upstream, self.tracker, self.input, self.ctx.now)
    }
}

/// The statistics go by the TTL that Redis gets.
#[inline]
pub(super) fn edited_intent(intent: Intent, edit: TtlEdit, request: &Request) -> Intent {
    match edit {
        TtlEdit::AppendPx(millis) => intent.with_ttl(Some(millis)),
        TtlEdit::AppendKeepTtl | TtlEdit::ExpireEachKey => intent.with_ttl(None),
        TtlEdit::Replace { index, ttl } => intent.with_scaled_ttl(ttl, request.integer(index)),
    }
}

#[inline]
fn listing(command: Command, request: &Request) -> Option<ReplyEdit> {
    let effect = CommandFlags::of(command).usual_effect();
    matches!(effect, CommandEffect::Listing | CommandEffect::Hello).then_some(())?;
    Listing::of(command, request).map(ReplyEdit::Listing)
}
