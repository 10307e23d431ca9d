//! Serves one request through a conversation of the proxy's own. It starts when every earlier reply
//! has come, and later requests wait until it is over.

use std::sync::Arc;

use super::Session;
use super::barrier::Barrier;
use super::common::Turn;
use super::expect::Sent;
use super::judge::{Plan, facts, fall_back};
use super::requests::unlinking;
use super::state::Login;
use crate::command::Command;
use crate::policy::{Fallback, Rule, Stage};
use crate::resp::{OwnedRequest, Request, Shape};
use crate::rewrite::{Rehearsal, Rehearsed, Scan, ScanEnd};
use crate::stats::Handling;

pub(super) enum Errand {
    Scan(Arc<Rule>),
    /// Finds out whether this login may run both DEL and UNLINK.
    Unlink,
    /// Makes a WAIT cover writes that went over other connections.
    Barrier,
}

enum Step {
    Queued,
    Rehearsing(Rehearsal, Option<Scan>),
    Scanning(Scan),
    Fencing(Barrier),
}

pub(super) struct Task {
    errand: Errand,
    command: Command,
    request: OwnedRequest,
    step: Step,
}

impl Task {
    /// Whether the replies that come now are the task's.
    pub fn is_running(&self) -> bool {
        !matches!(self.step, Step::Queued)
    }

    pub fn on_bytes(&mut self, bytes: &[u8]) {
        if let Step::Scanning(scan) = &mut self.step {
            scan.on_bytes(bytes);
        }
    }
}

impl Session {
    pub(super) fn start_task(
        &mut self,
        errand: Errand,
        command: Command,
        request: &Request,
        turn: &mut Turn,
    ) {
        let request = OwnedRequest::copy_of(request);
        self.task = Some(Box::new(Task { errand, command, request, step: Step::Queued }));
        self.advance_task(turn);
    }

    /// Starts the queued task, if its time has come.
    pub(super) fn advance_task(&mut self, turn: &mut Turn) {
        let Some(mut task) = self.task.take_if(|task| !task.is_running()) else { return };
        let is_needless = matches!(task.errand, Errand::Unlink)
            && self.knows_identity()
            && self.state.may_unlink.is_some();
        if self.intake.impatient && !self.is_sharing() {
            return self.give_up(&task, Fallback::Backlog, turn);
        }
        if self.ledger.owed() == 0 && self.to_client.is_empty() && !self.is_sharing() {
            if self.state.login == Login::Unknown && self.is_free_to_speak() {
                self.ask_for_login();
            } else if is_needless {
                return self.give_up(&task, Fallback::Acl, turn);
            } else if let Err(reason) = self.run(&mut task, turn) {
                return self.give_up(&task, reason, turn);
            }
        }
        self.task = Some(task);
    }

    fn run(&mut self, task: &mut Task, turn: &Turn) -> Result<(), Fallback> {
        let is_barrier = matches!(task.errand, Errand::Barrier);
        if let Some(reason) = self.obstacle().filter(|&why| !(is_barrier && why == Fallback::Watch))
        {
            return Err(reason);
        }
        let out = self.to_upstream.writer();
        task.step = match &task.errand {
            Errand::Scan(rule) => {
                let request = task.request.view();
                let subject = request.arg(1).unwrap_or_default();
                // A client that caches the reply could miss the invalidation of a torn one.
                let allow_changes = rule.allows_changes() && !self.state.tracking;
                let budget = &turn.common.scans;
                let scan = Scan::new(
                    task.command,
                    subject,
                    self.state.resp3,
                    allow_changes,
                    budget,
                    turn.now,
                )?;
                Step::Rehearsing(Rehearsal::start(out), Some(scan))
            }
            Errand::Unlink => Step::Rehearsing(Rehearsal::start(out), None),
            Errand::Barrier => Step::Fencing(Barrier::start(out)),
        };
        Ok(())
    }

    /// Takes the end of a reply to the running task.
    pub(super) fn on_task_reply(&mut self, head: &[u8], shape: Shape, turn: &mut Turn) {
        let Some(mut task) = self.task.take() else { return };
        let out = self.to_upstream.writer();
        match &mut task.step {
            Step::Rehearsing(rehearsal, scan) => {
                let unlink = scan
                    .is_none()
                    .then(|| OwnedRequest::new(&unlinking(task.command, &task.request.view())));
                match (rehearsal.on_reply(head, &task.request, unlink.as_ref(), out), scan.take()) {
                    (None, kept) => *scan = kept,
                    (Some(Rehearsed::OriginalRefused), _) => {
                        return self.end_task(&task, Plan::Forward, turn);
                    }
                    (Some(Rehearsed::Allowed), Some(scan)) => {
                        scan.start(out);
                        task.step = Step::Scanning(scan);
                    }
                    (Some(Rehearsed::Allowed), None) => {
                        self.state.may_unlink = Some(true);
                        return self.end_task(&task, Plan::Unlink, turn);
                    }
                    (Some(Rehearsed::Failed(reason)), scan) => {
                        if scan.is_none() && reason == Fallback::Acl {
                            self.state.may_unlink = Some(false);
                        }
                        return self.give_up(&task, reason, turn);
                    }
                }
            }
            Step::Scanning(scan) => match scan.on_reply(head, shape, turn.now, out) {
                Some(ScanEnd::Reply(reply, shape)) => {
                    self.to_client.push_uncopied(reply);
                    let sent = Sent::new(task.command, task.request.view(), Handling::Scanned);
                    return self.record_at_once(&sent, Some(shape), turn);
                }
                Some(ScanEnd::Failed(reason)) => return self.give_up(&task, reason, turn),
                None => {}
            },
            Step::Fencing(barrier) => match barrier.on_reply(head, shape, out) {
                Some(true) => {
                    self.sharing = None;
                    return self.end_task(&task, Plan::Forward, turn);
                }
                Some(false) => return self.give_up(&task, Fallback::UpstreamError, turn),
                None => {}
            },
            Step::Queued => {}
        }
        self.task = Some(task);
    }

    fn give_up(&mut self, task: &Task, reason: Fallback, turn: &mut Turn) {
        let plan = match &task.errand {
            Errand::Scan(rule) => {
                let request = task.request.view();
                let facts =
                    facts(&self.state, self.doubt(), task.command, &request, Stage::Whole, turn);
                fall_back(rule, &facts, reason)
            }
            Errand::Unlink if self.state.may_unlink == Some(true) && !self.doubt().client => {
                Plan::Unlink
            }
            Errand::Unlink => Plan::Forward,
            Errand::Barrier => Barrier::refuse(task.command, turn),
        };
        self.end_task(task, plan, turn);
    }

    fn end_task(&mut self, task: &Task, plan: Plan, turn: &mut Turn) {
        self.substitute(plan, task.command, &task.request.view(), turn);
    }
}
