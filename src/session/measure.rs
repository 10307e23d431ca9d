//! Finds out how many elements a request would touch, as exactly as the policy's limits require.

use super::Session;
use super::common::Turn;
use super::role::{Role, Traits};
use super::sizes::Scope;
use crate::command::{Bounds, Command};
use crate::policy::Fallback;
use crate::resp::{Request, RequestScanner, Scanned};
use crate::rewrite::Scan;

/// How many of the requests behind a waiting one have their questions asked along with its own.
const LOOK_AHEAD: usize = 2048;
/// Answers are dropped between requests once they are this many.
const MAX_ANSWERS: usize = 4096;

/// What is known of a request's size.
#[derive(Clone, Copy, Debug)]
pub(super) struct Size {
    pub bounds: Bounds,
    /// The largest limit that the size could lie on either side of.
    undecided: Option<u64>,
}

impl Size {
    pub fn is_decided(self) -> bool {
        self.undecided.is_none()
    }
}

impl Session {
    /// With `may_ask`, goes only by what is as good as asking.
    pub(super) fn size(
        &self,
        command: Command,
        request: &Request,
        may_ask: bool,
        turn: &Turn,
    ) -> Size {
        let scope = Scope::new(self.node, &self.state, turn);
        let knows_where = self.knows_whose_sizes();
        let answer = |question| match knows_where {
            true => self.prober.bounds(question, &scope, may_ask),
            false => Bounds::UNKNOWN,
        };
        // A request that Redis will refuse for its form touches nothing.
        let bounds = command.measure(request, answer).unwrap_or(Bounds::exactly(0));
        let page = Scan::serves(command).then_some(turn.common.scans.limits.page);
        let limits = turn.policy.element_limits().iter().copied().chain(page);
        Size { bounds, undecided: limits.filter(|&limit| bounds.straddles(limit)).max() }
    }

    /// Whether the proxy may ask about the request's keys now.
    pub(super) fn may_probe(&self, command: Command) -> bool {
        let is_free = matches!(self.obstacle(), None | Some(Fallback::Watch));
        // A question is a read, so a client that tracks its reads would hear about the key.
        let would_show = self.state.tracking && Traits::of(command).writes;
        is_free && !would_show && self.knows_whose_sizes()
    }

    /// A lasting doubt about the user is no obstacle: Redis checks the rights for each question,
    /// and [`Scope`] then remembers nothing.
    fn knows_whose_sizes(&self) -> bool {
        let doubt = self.doubt();
        !doubt.db && (!doubt.client || self.state.doubt.client)
    }

    /// Asks what the request needs, and what those in `behind` will. False if nothing was left to ask.
    pub(super) fn probe(
        &mut self,
        command: Command,
        request: &Request,
        behind: &[u8],
        turn: &Turn,
    ) -> bool {
        let scope = Scope::new(self.node, &self.state, turn);
        let mut is_new = false;
        command.measure(request, |question| {
            is_new |= !self.prober.has_asked_about(question, &scope);
            Bounds::UNKNOWN
        });
        // Looking ahead again for each write to one key would take quadratic time.
        let is_follow_up = self.intake.probe_rounds == 1;
        let looks_ahead = !self.state.tracking && (is_new || is_follow_up);
        if self.intake.probe_rounds == 0 && self.prober.asked() > MAX_ANSWERS {
            self.prober.forget();
        }
        let earlier = self.prober.awaited();
        self.ask_about(command, request, turn);
        if self.prober.awaited() == earlier {
            return false;
        }
        self.intake.probe_rounds += 1;
        if looks_ahead {
            self.look_ahead(behind, turn);
        }
        for _ in earlier..self.prober.awaited() {
            self.ledger.push_probe();
        }
        true
    }

    fn ask_about(&mut self, command: Command, request: &Request, turn: &Turn) {
        let Some(limit) = self.size(command, request, true, turn).undecided else { return };
        let scope = Scope::new(self.node, &self.state, turn);
        command.measure(request, |question| {
            self.prober.ask(question, limit.saturating_add(1), &scope, self.to_upstream.writer());
            Bounds::UNKNOWN
        });
    }

    /// Stops at the first request that could change whose keys are meant.
    fn look_ahead(&mut self, mut input: &[u8], turn: &Turn) {
        let mut scanner = RequestScanner::default();
        for _ in 0..LOOK_AHEAD {
            scanner.reset();
            let (true, Ok(Scanned::Whole(len))) = (input.starts_with(b"*"), scanner.scan(input))
            else {
                return;
            };
            let request = scanner.request(input);
            let command = Command::of(&request);
            if !matches!(
                Traits::of(command).role(command, &request),
                Role::Plain | Role::ValuePerKey
            ) {
                return;
            }
            if command.is_measurable() && self.needs(command, &request, turn).elements {
                self.ask_about(command, &request, turn);
            }
            input = &input[len..];
        }
    }

    /// Widens what is known of the keys that a forwarded request writes.
    pub(super) fn note_writes(&mut self, command: Command, request: &Request, turn: &Turn) {
        let scope = Scope::new(self.node, &self.state, turn);
        let elements = request.count().saturating_sub(2) as u64;
        for key in command.keys(request).filter(|key| key.write) {
            self.prober.note_write(key.name, command.size_change(), elements, &scope);
        }
    }
}
