//! Forwards the requests that need no planning.
//!
//! Most traffic is plain requests that no rule matches. For those, the session only notes the keys
//! and passes the bytes on, in a loop that does nothing else. A write that only `ttl` rules can match
//! stays in that loop too, because such a rule often covers all writes and never makes one wait.
//!
//! A pipeline is often a run of one command. The command is then looked up once, and the requests
//! share one entry in the tracker's queue.
//!
//! Until the queue is full, the result must be just what the general path would give, which a
//! property test checks. So whatever the planner or the tracker treats specially must be turned away
//! by [`takes_command`] or [`FastPath::takes`], and only there.

use super::arrivals::Arrivals;
use super::call::{Tracker, waited_micros};
use super::decision::Incoming;
use super::forwarder::edited_intent;
use super::planner::Planner;
use super::recorder::{Place, Recorder};
use super::router::Router;
use super::shared::BatchContext;
use super::view::View;
use super::writer::{QueueEntry, UpstreamWriter};
use crate::clock::Moment;
use crate::command::Command;
use crate::policy::{Candidates, Stage, TtlEdit};
use crate::protocol::{CommandFlags, Expected, Outbox, RequestReader, Sent, Splice};
use crate::resp::Request;
use crate::stats::Intent;

/// It borrows the parts of the session that forwarding takes, for one series of plain requests.
pub(super) struct FastPath<'a, 'i, 'c> {
    pub to_upstream: &'a mut Outbox,
    pub tracker: &'a mut Tracker,
    pub planner: &'a mut Planner,
    pub recorder: &'a mut Recorder,
    pub router: Option<&'a mut Router>,
    pub input: &'a mut Splice<'i>,
    pub ctx: &'a BatchContext<'c>,
    pub arrivals: &'a Arrivals,
    /// Waiting before this moment is not counted as latency.
    pub released_at: Moment,
}

/// The last entry that was pushed on the tracker's queue, if the next request may share it.
#[derive(Clone, Copy)]
struct OpenEntry {
    intent: Intent,
    /// Requests that end beyond this place in the input arrived later, and have waited less.
    read_end: usize,
}

/// What is the same for every request of a run.
#[derive(Clone, Copy)]
struct Run {
    command: Command,
    flags: CommandFlags,
    is_watched: bool,
}

impl FastPath<'_, '_, '_> {
    /// Forwards the requests at the start of the input, up to the first that needs the general path.
    #[inline(always)]
    pub fn pass(mut self, reader: &mut RequestReader) {
        if !self.tracker.accepts_plain_requests() {
            return;
        }
        'runs: while let Some(mut request) = reader.read_whole(self.input.rest()) {
            let command = Command::of(&request);
            let Some(run) = takes_command(command, self.ctx) else { return };
            let start = &self.input.rest()[..request.name_end()];
            // If the first argument is a key and so no subcommand, `start` says which command it is.
            let can_repeat = command.sole_key(&request).is_some();
            let mut open_entry = None;
            loop {
                let Some(edit) = self.takes(run, request) else { return };
                self.forward(run, request, edit, &mut open_entry);
                if !(can_repeat && self.input.rest().starts_with(start)) {
                    reader.next_whole();
                    continue 'runs;
                }
                let Some(next) = reader.read_next_alike(self.input.rest()) else { return };
                request = next;
            }
        }
    }

    /// `None` if the request must take the general path. Otherwise it must now be forwarded, with
    /// the edit if there is one.
    #[inline(always)]
    fn takes(&mut self, run: Run, request: Request) -> Option<Option<TtlEdit>> {
        if self.tracker.is_full() || self.recorder.is_full() {
            return None;
        }
        let (command, view) = (run.command, View { tracker: self.tracker, ctx: self.ctx });
        let context = || view.context(command, &request, Stage::Whole);
        let ttl_rules = match run.is_watched.then(|| self.ctx.policy.candidates(&context())) {
            None | Some(Candidates::None) => None,
            Some(Candidates::TtlRules(rules)) if self.tracker.is_identity_settled() => Some(rules),
            Some(Candidates::TtlRules(_) | Candidates::Other) => return None,
        };
        if let Some(router) = &mut self.router {
            let len = request.wire_len();
            let incoming = Incoming { command, request, stage: Stage::Whole, len, behind: &[] };
            router.route(&incoming, view).is_none().then_some(())?;
        }
        Some(ttl_rules.and_then(|rules| rules.evaluate(&context())))
    }

    #[inline(always)]
    fn forward(
        &mut self,
        Run { command, flags, .. }: Run,
        request: Request,
        edit: Option<TtlEdit>,
        open_entry: &mut Option<OpenEntry>,
    ) {
        let (len, now) = (request.wire_len(), self.ctx.now);
        if flags.writes {
            let view = View { tracker: self.tracker, ctx: self.ctx };
            self.planner.note_write(command, request, view);
        }
        let mut intent = Intent::of(command, &request);
        match edit {
            None => self.input.pass(len),
            Some(edit) => {
                intent = edited_intent(intent, edit, &request);
                let write = |out: &mut _| edit.write_request(&{ request }, out);
                let mut writer =
                    UpstreamWriter::new(self.to_upstream, self.tracker, self.input, now);
                writer.send_edited(len, write, QueueEntry::None);
            }
        }
        let end = self.input.used();
        if open_entry.is_some_and(|open| open.intent == intent && end <= open.read_end)
            && self.recorder.describe_repeat(command, &request)
        {
            return self.tracker.repeat_last();
        }
        let (read_end, arrived) = self.arrivals.read_with(end).unwrap_or((usize::MAX, now));
        let waited = waited_micros(arrived.max(self.released_at), now);
        let mut call = self.recorder.describe(command, &request, waited, Place::InFlight);
        call.intent = intent;
        *open_entry = call.has_only_a_key().then_some(OpenEntry { intent, read_end });
        self.tracker.push_client(Sent { expected: Expected::PLAIN, sent_at: now, call });
    }
}

#[inline(always)]
fn takes_command(command: Command, ctx: &BatchContext) -> Option<Run> {
    let flags = CommandFlags::of(command);
    flags.is_plain().then(|| Run { command, flags, is_watched: ctx.policy.watches(command) })
}
