//! Reads the client's bytes request by request, and carries out the plan for each.
//!
//! Bytes are held only while a request is incomplete or waits. Nothing behind it overtakes it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::BytesMut;

use super::Session;
use super::common::Turn;
use super::expect::Sent;
use super::judge::{Plan, Until};
use super::outbox::{Splice, consume};
use super::role::{Role, Traits};
use super::state::Login;
use super::streaming::Streaming;
use crate::clock::Moment;
use crate::command::Command;
use crate::policy::{Rule, Stage};
use crate::resp::{
    OwnedRequest, ProtocolError, Request, RequestScanner, Scanned, error_reply, split_inline,
    write_request,
};
use crate::rewrite::ABORT_TRANSACTION;
use crate::stats::Handling;

/// Sent in place of a refused request. Redis's error keeps the order, and aborts a transaction.
pub(super) const STAND_IN: &str = "keyweir-refused";
/// Redis's limit for a line without an end.
const MAX_INLINE: usize = 64 << 10;
/// A larger request is streamed.
pub(super) const HELD_REQUEST: usize = 64 << 10;
/// The same, where a rule may refuse the command, so that a late refusal seldom has to close.
const HELD_JUDGED_REQUEST: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Intake {
    scanner: RequestScanner,
    pub held: BytesMut,
    /// How much of a held inline request is known to have no line end.
    searched: usize,
    pub streaming: Option<Box<Streaming>>,
    pub waiting: Option<Until>,
    /// When the request at hand arrived.
    pub arrived: Moment,
    /// How often Redis was asked about that request, and whether no question is left.
    pub probe_rounds: u8,
    pub probed_out: bool,
    /// Dry-run rules that wait for the reply to that request.
    pub put_off: Vec<Arc<Rule>>,
    /// Waiting could deadlock, so requests are judged by what is known.
    pub impatient: bool,
}

/// What became of the bytes at the front of the input.
pub(super) enum Taken {
    Passed(usize),
    /// They are cut out, and whatever takes their place has been pushed.
    Replaced(usize),
    /// They are incomplete, or wait.
    Kept,
}

/// The input, and the place in it that is being read.
pub(super) struct Cursor<'i> {
    splice: Splice<'i>,
    input: &'i [u8],
    at: usize,
}

impl<'i> Cursor<'i> {
    pub fn rest(&self) -> &'i [u8] {
        &self.input[self.at..]
    }
}

impl Session {
    /// Takes bytes from the client. Returns those of them that follow [`Session::to_upstream`].
    pub fn on_client<'i>(&mut self, input: &'i [u8], turn: &mut Turn) -> &'i [u8] {
        if self.farewell.is_some() {
            return &[];
        }
        if !self.is_waiting() {
            self.intake.arrived = turn.now;
        }
        if !self.intake.held.is_empty() || self.is_waiting() {
            self.intake.held.extend_from_slice(input);
            self.resume(turn);
            return &[];
        }
        let (used, passed) = self.take_requests(input, turn);
        self.intake.held.extend_from_slice(&input[used..]);
        passed
    }

    /// Goes on with held requests, if what they waited for has happened.
    pub fn resume(&mut self, turn: &mut Turn) {
        self.advance_task(turn);
        if self.task.is_some() || self.intake.waiting.is_some_and(|until| !self.has_come(until)) {
            return;
        }
        self.intake.waiting = None;
        let mut held = std::mem::take(&mut self.intake.held);
        let (used, passed) = self.take_requests(&held, turn);
        self.to_upstream.push(passed);
        consume(&mut held, used);
        self.intake.held = held;
    }

    fn has_come(&mut self, until: Until) -> bool {
        match until {
            Until::Room => self.finds_room(),
            Until::Turn => true,
            Until::OwnConnection => !self.is_sharing(),
            _ if self.intake.impatient => true,
            Until::Identity => self.knows_identity(),
            Until::Settled => self.is_settled(),
            Until::Answers => self.prober.awaited() == 0,
        }
    }

    /// Returns how many bytes are dealt with, and the last of them that are yet to be passed on.
    fn take_requests<'i>(&mut self, input: &'i [u8], turn: &mut Turn) -> (usize, &'i [u8]) {
        let mut cursor = Cursor { splice: Splice::new(input), input, at: 0 };
        let mut scanner = std::mem::take(&mut self.intake.scanner);
        while self.task.is_none() && self.farewell.is_none() {
            cursor.at += self.pass_plain_requests(&mut scanner, cursor.rest(), turn);
            let Some(first) = input.get(cursor.at) else { break };
            let taken = match first {
                _ if self.intake.streaming.is_some() => self.stream(&mut cursor, turn),
                b'*' => self.take_multibulk(&mut scanner, &mut cursor, turn),
                _ => self.take_inline(&mut cursor, turn),
            };
            match taken {
                Ok(Taken::Passed(len)) => cursor.at += len,
                Ok(Taken::Replaced(len)) => self.skip(&mut cursor, len),
                Ok(Taken::Kept) => break,
                Err(error) => {
                    turn.common.health.protocol_errors_total.fetch_add(1, Relaxed);
                    self.bid_farewell(error_reply(&format!("ERR Protocol error: {error}")));
                }
            }
            if std::mem::take(&mut self.ahead.marker_due) {
                self.skip(&mut cursor, 0);
                self.ask_for_login();
            }
        }
        if self.farewell.is_some() {
            let unread = cursor.rest().len();
            self.skip(&mut cursor, unread);
        }
        if cursor.at == input.len() {
            scanner.shrink();
        }
        if self.task.is_some() {
            self.intake.waiting = Some(Until::Turn);
        }
        self.intake.scanner = scanner;
        if !self.is_waiting() {
            self.prober.forget();
        }
        (cursor.at, cursor.splice.rest(cursor.at))
    }

    /// Leaves bytes out. With `len` 0, makes way for something to be pushed to the upstream.
    pub(super) fn skip(&mut self, cursor: &mut Cursor, len: usize) {
        cursor.splice.cut(cursor.at..cursor.at + len, &mut self.to_upstream);
        cursor.at += len;
    }

    #[inline]
    fn take_multibulk(
        &mut self,
        scanner: &mut RequestScanner,
        cursor: &mut Cursor,
        turn: &mut Turn,
    ) -> Result<Taken, ProtocolError> {
        let input = cursor.rest();
        let scanned = scanner.scan(input)?;
        let request = scanner.request(input);
        let taken = match scanned {
            Scanned::Whole(len) => self.take_whole(&request, len, cursor, turn),
            Scanned::Needs(len) if len <= self.held_limit(&request, turn) => Taken::Kept,
            Scanned::Needs(_) => self.start_streaming(&request, cursor, turn),
        };
        if !matches!(taken, Taken::Kept) {
            scanner.reset();
        }
        Ok(taken)
    }

    fn held_limit(&self, request: &Request, turn: &Turn) -> usize {
        let is_judged =
            self.state.login == Login::Accepted && turn.policy.enforces(Command::of(request));
        if is_judged { HELD_JUDGED_REQUEST } else { HELD_REQUEST }
    }

    /// Inline bytes never reach Redis, which might split them otherwise.
    fn take_inline(
        &mut self,
        cursor: &mut Cursor,
        turn: &mut Turn,
    ) -> Result<Taken, ProtocolError> {
        let input = cursor.rest();
        let searched = std::mem::take(&mut self.intake.searched);
        let Some(end) = memchr::memchr(b'\n', &input[searched..]).map(|at| searched + at) else {
            self.intake.searched = input.len();
            return if input.len() > MAX_INLINE {
                Err(ProtocolError::InlineTooBig)
            } else {
                Ok(Taken::Kept)
            };
        };
        let line = &input[..end];
        let request = OwnedRequest::new(&split_inline(line.strip_suffix(b"\r").unwrap_or(line))?);
        self.skip(cursor, 0);
        Ok(match self.take_whole(&request.view(), end + 1, cursor, turn) {
            Taken::Passed(len) => {
                self.to_upstream.push(request.encoded());
                Taken::Replaced(len)
            }
            taken => taken,
        })
    }

    #[inline]
    fn take_whole(
        &mut self,
        request: &Request,
        len: usize,
        cursor: &mut Cursor,
        turn: &mut Turn,
    ) -> Taken {
        if request.count() == 0 {
            self.ahead.sent_nothing();
            return if self.is_sharing() { Taken::Replaced(len) } else { Taken::Passed(len) };
        }
        let command = Command::of(request);
        match self.plan(command, request, Stage::Whole, len, cursor, turn) {
            None => Taken::Kept,
            Some(Plan::Forward) => {
                self.expect(Sent::new(command, *request, Handling::Forwarded), turn);
                Taken::Passed(len)
            }
            Some(plan) => {
                self.skip(cursor, 0);
                self.substitute(plan, command, request, turn);
                Taken::Replaced(len)
            }
        }
    }

    /// The final plan for the request that takes the next `len` bytes, or `None` if it must wait.
    #[inline]
    pub(super) fn plan(
        &mut self,
        command: Command,
        request: &Request,
        stage: Stage,
        len: usize,
        cursor: &mut Cursor,
        turn: &Turn,
    ) -> Option<Plan> {
        let until = loop {
            match self.decide(command, request, stage, turn) {
                Plan::Wait(until) => break until,
                Plan::AskLogin => {
                    self.skip(cursor, 0);
                    self.ask_for_login();
                    break Until::Answers;
                }
                Plan::AskSizes => {
                    self.skip(cursor, 0);
                    if self.probe(command, request, &cursor.rest()[len..], turn) {
                        break Until::Answers;
                    }
                    self.intake.probed_out = true;
                }
                plan => {
                    (self.intake.probe_rounds, self.intake.probed_out) = (0, false);
                    return Some(plan);
                }
            }
        };
        self.intake.waiting = Some(until);
        None
    }

    pub(super) fn ask_for_login(&mut self) {
        self.prober.ask_for_login(self.to_upstream.writer());
        self.ledger.push_probe();
    }

    /// Carries out a final plan for a request whose own bytes are not passed on.
    pub(super) fn substitute(
        &mut self,
        plan: Plan,
        command: Command,
        request: &Request,
        turn: &mut Turn,
    ) {
        let mut sent = Sent::new(command, *request, Handling::Forwarded);
        let args = |from, to| (from..to).filter_map(|index| request.arg(index));
        let substitute: Vec<&[u8]> = match plan {
            Plan::Truncate(count) => args(0, count).collect(),
            Plan::Unlink => {
                sent.handling = Handling::Unlinked;
                unlinking(command, request)
            }
            Plan::Refuse(why) => {
                (sent.handling, sent.refusal) = (Handling::Refused, Some(why));
                // The stand-in's error says nothing of the login, and only an accepted client's keys count.
                let is_unasked = self.state.login == Login::Unknown && self.prober.awaited() == 0;
                if is_unasked && command.has_keys() && self.is_free_to_speak() {
                    self.ask_for_login();
                }
                match Traits::of(command).role(command, request) {
                    // The client takes its transaction to be over, so it must be.
                    Role::Exec | Role::Discard => ABORT_TRANSACTION.map(str::as_bytes).into(),
                    _ => vec![STAND_IN.as_bytes()],
                }
            }
            Plan::Run(errand) => return self.start_task(errand, command, request, turn),
            Plan::Close(reply) => {
                self.record_at_once(&sent, None, turn);
                return self.bid_farewell(reply);
            }
            Plan::Forward | Plan::Wait(_) | Plan::AskLogin | Plan::AskSizes => {
                args(0, request.count()).collect()
            }
        };
        write_request(self.to_upstream.writer(), &substitute);
        self.expect(sent, turn);
    }
}

/// DEL as UNLINK, or a flush with ASYNC.
pub(super) fn unlinking<'a>(command: Command, request: &Request<'a>) -> Vec<&'a [u8]> {
    let mut args: Vec<_> = (0..request.count()).filter_map(|index| request.arg(index)).collect();
    if command.name() == "del" {
        args.splice(..1, [&b"UNLINK"[..]]);
    } else {
        args.splice(1.., [&b"ASYNC"[..]]);
    }
    args
}
