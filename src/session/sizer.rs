//! Finds out how many elements a request would touch, as exactly as the policy's limits require.
//!
//! When one request must wait for its size, the sizer looks ahead through the requests behind it,
//! also those that arrive during the wait, and asks their questions in the same round trip.

use super::call::{Probe, ProbeKind};
use super::decision::Incoming;
use super::prober::{Accuracy, Prober, Questions};
use super::recent::Ability;
use super::view::View;
use crate::command::{Ask, Bounds, Collection, Command};
use crate::policy::{Fallback, Stage};
use crate::protocol::{CommandEffect, CommandFlags, Login};
use crate::resp::{Request, RequestScanner, Scanned, Shape, error_code};

/// While the memory budget is exhausted, a connection asks only as many questions as fit in this.
const ALLOWANCE: usize = 64 << 10;

/// What is known of a request's size.
#[derive(Clone, Copy, Debug)]
pub(super) struct Size {
    pub bounds: Bounds,
    /// The largest limit that the size could lie on either side of.
    undecided: Option<u64>,
}

impl Size {
    /// Whether the size is known well enough to compare with every limit.
    pub fn is_decided(self) -> bool {
        self.undecided.is_none()
    }
}

#[derive(Default)]
pub(super) struct Sizer {
    prober: Prober,
    /// How often Redis was asked about the request at the front.
    rounds: u8,
    /// The request at the front waits until this many questions have been answered.
    awaited: u64,
    /// How many bytes of the held input have been looked through, if looking ahead can go on.
    looked_ahead: Option<usize>,
}

impl Sizer {
    pub fn size(
        &self,
        command: Command,
        request: &Request,
        accuracy: Accuracy,
        view: View,
    ) -> Size {
        let (scope, knows_whose) = (view.sizes(), knows_whose_keys(view));
        let answer = |question| match knows_whose {
            true => self.prober.bounds(question, &scope, accuracy),
            false => Bounds::UNKNOWN,
        };
        // A request that Redis will refuse for its form touches nothing.
        let bounds = command.measure(request, answer).unwrap_or(Bounds::exactly(0));
        let (policy, scans) = (view.ctx.policy, &view.ctx.shared.scans);
        let page = policy.scans(command).then_some(scans.limits.page);
        let limits = policy.element_limits_for(command).iter().copied().chain(page);
        Size { bounds, undecided: limits.filter(|&limit| bounds.straddles(limit)).max() }
    }

    /// Whether the proxy may ask about the keys of this command now.
    pub fn may_probe(command: Command, view: View) -> bool {
        let is_free = matches!(view.rewrite_blocker(), None | Some(Fallback::Watch));
        is_free && !would_be_tracked(command, view) && knows_whose_keys(view)
    }

    /// Asks what the request at the front needs, and what those behind it will. Returns whether
    /// there is an answer to wait for.
    pub fn probe(&mut self, incoming: &Incoming, view: View) -> bool {
        let Incoming { command, request, .. } = incoming;
        self.make_room(view);
        let is_new = self.is_new(*command, request, view);
        let written = self.prober.written();
        self.ask_about(*command, request, view);
        if self.prober.written() == written {
            return false;
        }
        // Looking ahead again for each write to one key would take quadratic time. The second round
        // does look ahead, because it follows TYPE with the length commands.
        if is_new || self.rounds == 1 {
            self.start_looking_ahead(incoming, view);
        }
        self.end_round()
    }

    /// Whether the request's questions were asked with an earlier request's, and are not answered
    /// yet. If so, it is set to wait for them.
    pub fn await_earlier_probe(&mut self, incoming: &Incoming, view: View) -> bool {
        let mut is_awaited = false;
        incoming.command.measure(&incoming.request, |question| {
            is_awaited |= self.prober.is_awaited(question, &view.sizes());
            Bounds::UNKNOWN
        });
        is_awaited && self.end_round()
    }

    /// Whether the transaction that starts `behind` a MULTI has a request that a rule could refuse
    /// for a size that is not known. Redis cannot be asked once the MULTI has been sent.
    pub fn transaction_lacks_size(&self, behind: &[u8], view: View) -> bool {
        let mut lacks_size = false;
        for_each_in_transaction(behind, |command, request| {
            lacks_size = lacks_size
                || (view.ctx.policy.may_refuse(command)
                    && view.needs(command, request).elements
                    && !self.size(command, request, Accuracy::Certain, view).is_decided());
        });
        lacks_size
    }

    /// Asks about the requests behind a MULTI. Returns whether there is an answer to wait for.
    pub fn probe_transaction(&mut self, multi: &Incoming, view: View) -> bool {
        self.make_room(view);
        let (mut is_new, written) = (false, self.prober.written());
        for_each_in_transaction(multi.behind, |command, request| {
            if !would_be_tracked(command, view) && view.needs(command, request).elements {
                is_new |= self.is_new(command, request, view);
                self.ask_about(command, request, view);
            }
        });
        if self.prober.written() > written && (is_new || self.rounds == 1) {
            self.start_looking_ahead(multi, view);
        }
        self.end_round()
    }

    /// Goes on looking ahead, after more bytes have been added to the `held` ones.
    pub fn look_further(&mut self, held: &[u8], view: View) {
        if let Some(from) = self.looked_ahead.filter(|_| !self.has_all_answers()) {
            self.look_ahead(from, held.get(from..).unwrap_or_default(), view);
        }
    }

    /// Asks for the sizes that a dry run needs. The request does not wait: it is sent right behind
    /// the questions, so their answers are in the size cache when its own reply comes.
    pub fn probe_for_dry_run(&mut self, command: Command, request: &Request, view: View) -> bool {
        let may_ask = view.tracker.can_inject_command()
            && view.state().login != Login::Demanded
            && !would_be_tracked(command, view)
            && knows_whose_keys(view);
        if !may_ask {
            return false;
        }
        command.measure(request, |question| {
            if question.ask != Ask::Length(None) || !view.is_denied(Ability::SizeScript) {
                self.prober.ask_without_waiting(question, &view.sizes());
            }
            Bounds::UNKNOWN
        });
        true
    }

    /// The same for the requests of the transaction that starts `behind` a MULTI.
    pub fn probe_transaction_for_dry_run(&mut self, behind: &[u8], view: View) {
        for_each_in_transaction(behind, |command, request| {
            if !command.is_measured_by_reply(request)
                && view.needs(command, request).dry_run_elements
                && !self.size(command, request, Accuracy::Certain, view).is_decided()
            {
                self.probe_for_dry_run(command, request, view);
            }
        });
    }

    pub fn check_login(&mut self) {
        self.prober.check_login();
    }

    #[inline]
    pub fn take_questions(&mut self) -> Option<Box<Questions>> {
        self.prober.take_questions()
    }

    /// Returns the key's type and length, if the reply gives them.
    pub fn on_reply(
        &mut self,
        probe: &Probe,
        head: &[u8],
        shape: Shape,
        view: View,
    ) -> Option<(Collection, u64)> {
        let is_script = matches!(probe.kind, ProbeKind::TypeAndLength);
        if is_script && matches!(error_code(head), Some(b"NOPERM" | b"ERR")) {
            view.note_denied(Ability::SizeScript);
        }
        self.prober.on_reply(probe, head, shape, &view.sizes())
    }

    pub fn has_all_answers(&self) -> bool {
        self.prober.answered() >= self.awaited
    }

    /// Moves on to the next request.
    #[inline]
    pub fn next_request(&mut self) {
        (self.rounds, self.looked_ahead) = (0, None);
    }

    /// Drops the answers. They hold only while requests wait, and for one user and database.
    #[inline]
    pub fn forget(&mut self) {
        self.prober.forget();
    }

    pub fn allocated(&self) -> usize {
        self.prober.allocated()
    }

    /// Widens what is known of the keys that a forwarded request writes.
    pub fn note_writes(&mut self, command: Command, request: &Request, view: View) {
        if self.prober.is_empty() && view.ctx.shared.sizes.is_empty() {
            return;
        }
        let (scope, elements) = (view.sizes(), request.count().saturating_sub(2) as u64);
        for key in command.keys(request).filter(|key| key.write) {
            self.prober.note_write(key.name, command.size_change(), elements, &scope);
        }
    }

    /// Whether the request has a key or a range that Redis has not been asked about.
    fn is_new(&self, command: Command, request: &Request, view: View) -> bool {
        let mut is_new = false;
        command.measure(request, |question| {
            is_new |= !self.prober.has_asked_about(question, &view.sizes());
            Bounds::UNKNOWN
        });
        is_new
    }

    fn make_room(&mut self, view: View) {
        if self.rounds == 0 {
            self.prober.make_room(view.ctx.now);
        }
    }

    /// Returns whether any answer is still to come.
    fn end_round(&mut self) -> bool {
        (self.rounds, self.awaited) = (self.rounds.saturating_add(1), self.prober.written());
        !self.has_all_answers()
    }

    fn ask_about(&mut self, command: Command, request: &Request, view: View) {
        let size = self.size(command, request, Accuracy::Certain, view);
        let Some(limit) = size.undecided else { return };
        let is_short_of_memory = view.ctx.shared.request_memory.is_exhausted();
        command.measure(request, |question| {
            if is_short_of_memory && self.prober.allocated() >= ALLOWANCE {
                return Bounds::UNKNOWN;
            }
            self.prober.ask(question, limit.saturating_add(1), &view.sizes());
            Bounds::UNKNOWN
        });
    }

    fn start_looking_ahead(&mut self, incoming: &Incoming, view: View) {
        // A probe is a read, and a client that tracks its reads would hear about the key.
        if !view.state().tracking && incoming.stage == Stage::Whole {
            self.look_ahead(incoming.len, incoming.behind, view);
        }
    }

    /// Looks through `input`, which starts `offset` bytes into the held ones. It stops for good at a
    /// request that could change whose keys are meant, or after which the answers would be old.
    fn look_ahead(&mut self, offset: usize, input: &[u8], view: View) {
        use CommandEffect::*;
        let looked = for_each_request(input, |command, request| {
            if command.is_measurable() && view.needs(command, request).elements {
                self.ask_about(command, request, view);
            }
            let effect = CommandFlags::of(command).effect(command, request);
            matches!(
                effect,
                Plain | ValuePerKey | Multi | Exec | Discard | Watch | Unwatch | Listing
            )
        });
        self.looked_ahead = looked.map(|len| offset + len);
    }
}

/// Whether a probe would register a key for client tracking that the request itself does not.
fn would_be_tracked(command: Command, view: View) -> bool {
    view.state().tracking && CommandFlags::of(command).writes
}

/// Whether it is certain which database the keys are in, and no change of user is in flight. If the
/// user stays unknown for good, probing still works: Redis checks the rights for each question, and
/// the size cache then keeps nothing.
fn knows_whose_keys(view: View) -> bool {
    let unknown = view.tracker.unknown_identity();
    !unknown.db && (!unknown.client || view.state().unknown.client)
}

/// Calls `each` with the whole requests at the start of `input`, until it returns false. Returns how
/// many bytes they took, or `None` if `each` or a request that cannot be read has stopped it.
pub(super) fn for_each_request(
    input: &[u8],
    mut each: impl FnMut(Command, &Request) -> bool,
) -> Option<usize> {
    let (mut scanner, mut rest) = (RequestScanner::default(), input);
    while rest.first().is_some_and(|&first| first == b'*') {
        let Scanned::Whole(len) = scanner.scan(rest).ok()? else { break };
        let request = scanner.request(rest);
        each(Command::of(&request), &request).then_some(())?;
        scanner.reset();
        rest = &rest[len..];
    }
    Some(input.len() - rest.len())
}

/// Calls `each` with the measurable requests that have arrived of the transaction in `input`.
fn for_each_in_transaction(input: &[u8], mut each: impl FnMut(Command, &Request)) {
    for_each_request(input, |command, request| {
        if command.is_measurable() {
            each(command, request);
        }
        !CommandFlags::of(command).effect(command, request).changes_state()
    });
}
