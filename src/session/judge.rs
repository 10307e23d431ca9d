//! Decides what becomes of a request: at once if the facts are at hand, or after a wait for them.

use std::sync::Arc;

use super::Session;
use super::common::Turn;
use super::expect::Replies;
use super::role::Traits;
use super::state::Login;
use super::task::Errand;
use crate::command::{Bounds, Command};
use crate::policy::{Fallback, Needs, RequestContext, Rule, Stage, UnknownIdentity, Verdict};
use crate::resp::Request;

/// What a request waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Until {
    /// Redis has answered all that could change who asks, and where.
    Identity,
    /// Redis has answered all that could change the connection's state.
    Settled,
    /// Redis has answered the proxy's own questions.
    Answers,
    /// The task that serves the request before it is over.
    Turn,
    /// The shared connection has room for more of this client's requests.
    Room,
    /// The client has a connection of its own.
    OwnConnection,
}

pub(super) enum Plan {
    Forward,
    Wait(Until),
    /// Ask Redis whether the client is logged in.
    AskLogin,
    /// Ask Redis for sizes, and decide again.
    AskSizes,
    Refuse(String),
    /// Send only this many of the arguments.
    Truncate(usize),
    Unlink,
    Run(Errand),
    /// Send the client this, once its earlier replies are out, and close.
    Close(Vec<u8>),
}

impl Session {
    /// Spends rates and counts matches, unless the plan is to wait or to ask.
    #[inline]
    pub(super) fn decide(
        &mut self,
        command: Command,
        request: &Request,
        stage: Stage,
        turn: &Turn,
    ) -> Plan {
        if self.sharing.is_some()
            && let Some(plan) = self.route(command, request, stage, turn)
        {
            return plan;
        }
        let is_odd = Traits::of(command).is_odd;
        if is_odd && has_unsafe_name(command, request) {
            let why = "ERR keyweir: unknown command: its name is too long or holds a NUL byte";
            return Plan::Refuse(why.to_owned());
        }
        let plan = match turn.policy.watches(command) {
            true => self.evaluate(command, request, stage, turn),
            false => Plan::Forward,
        };
        if !matches!(plan, Plan::Forward) {
            return plan;
        }
        // A server that accepted this would tell the client to move, and so lead it around the proxy.
        if is_odd && command.name() == "client" && request.is(1, "maint_notifications") {
            return Plan::Truncate(2);
        }
        self.guard_durability(command, request, stage, turn).unwrap_or(plan)
    }

    fn evaluate(&mut self, command: Command, request: &Request, stage: Stage, turn: &Turn) -> Plan {
        let is_sized = turn.policy.uses_sizes() && command.is_measurable();
        let is_open = self.state.login != Login::Accepted || !self.knows_identity();
        let needs =
            if is_sized || is_open { self.needs(command, request, turn) } else { Needs::default() };
        let may_wait = !self.intake.impatient;
        // Behind a handshake the wait is always worth it: a match is shown with its client's name.
        let is_behind_handshake = self.ledger.answered() == 0;
        let asks_who = needs.identity || needs.elements || needs.login || is_behind_handshake;
        if may_wait && asks_who && !self.knows_identity() {
            return Plan::Wait(Until::Identity);
        }
        let trusted = needs.elements.then(|| self.size(command, request, true, turn));
        let lacks_size = trusted.is_some_and(|size| !size.is_decided());
        let lacks_login = (lacks_size || needs.login) && self.state.login == Login::Unknown;
        if may_wait && (lacks_size || lacks_login) {
            if !self.is_settled() {
                return Plan::Wait(Until::Settled);
            }
            if lacks_login && self.is_free_to_speak() {
                return Plan::AskLogin;
            }
            if lacks_size && !self.intake.probed_out && self.may_probe(command) {
                return Plan::AskSizes;
            }
        }
        // A dry run learns the size of a read from its reply; for a write there is only the memory.
        let size = match trusted {
            Some(size) if size.is_decided() => Some(size),
            _ if needs.elements || (is_sized && Traits::of(command).writes) => {
                Some(self.size(command, request, false, turn))
            }
            _ => None,
        };
        let elements = size.filter(|size| size.is_decided()).map(|size| size.bounds.low);
        let facts = RequestContext {
            elements,
            ..facts(&self.state, self.doubt(), command, request, stage, turn)
        };
        let put_off = &mut |rule: &Arc<Rule>| self.intake.put_off.push(Arc::clone(rule));
        match turn.policy.evaluate(&facts, &mut self.rates, put_off) {
            Verdict::Forward => Plan::Forward,
            Verdict::Block(why) => Plan::Refuse(why),
            Verdict::Unlink if stage == Stage::Whole => self.plan_unlink(command, request),
            Verdict::Unlink => Plan::Forward,
            Verdict::Scan(rule) => {
                let bounds = size.map_or(Bounds::UNKNOWN, |size| size.bounds);
                self.plan_scan(rule, &facts, bounds, turn)
            }
        }
    }

    fn plan_scan(
        &self,
        rule: Arc<Rule>,
        facts: &RequestContext,
        bounds: Bounds,
        turn: &Turn,
    ) -> Plan {
        // Redis answers these at once: with one page's worth, or with an error.
        if bounds.high <= turn.common.scans.limits.page || self.state.login == Login::Demanded {
            return Plan::Forward;
        }
        let reason = match facts.stage {
            Stage::Whole if !self.intake.impatient => self.lasting_obstacle(),
            _ => Some(Fallback::Backlog),
        };
        match reason {
            Some(reason) => fall_back(&rule, facts, reason),
            None => Plan::Run(Errand::Scan(rule)),
        }
    }

    fn plan_unlink(&self, command: Command, request: &Request) -> Plan {
        if command.name() != "del" {
            let is_valid = request.count() == 1 || (request.count() == 2 && request.is(1, "sync"));
            return if is_valid { Plan::Unlink } else { Plan::Forward };
        }
        let cannot_ask = self.intake.impatient || self.lasting_obstacle().is_some();
        match self.state.may_unlink.filter(|_| !self.doubt().client) {
            // Redis's error would name UNLINK.
            _ if self.ahead.ever_subscribed || !command.accepts(request.count()) => Plan::Forward,
            Some(true) => Plan::Unlink,
            Some(false) => Plan::Forward,
            None if cannot_ask => Plan::Forward,
            None => Plan::Run(Errand::Unlink),
        }
    }

    pub(super) fn needs(&self, command: Command, request: &Request, turn: &Turn) -> Needs {
        if !turn.policy.watches(command) {
            return Needs::default();
        }
        turn.policy.needs(&facts(&self.state, self.doubt(), command, request, Stage::Whole, turn))
    }

    /// What may be other than the agreed state says, by the time that the next request runs.
    pub(super) fn doubt(&self) -> UnknownIdentity {
        let is_changing = self.ahead.identities > 0;
        let doubts = [self.state.doubt, self.state.queued, self.ahead.lost];
        UnknownIdentity {
            db: is_changing || doubts.iter().any(|doubt| doubt.db),
            client: is_changing || doubts.iter().any(|doubt| doubt.client),
        }
    }

    /// Whether waiting would tell no more about who asks, and where.
    pub(super) fn knows_identity(&self) -> bool {
        let awaits_exec =
            self.ahead.unsettled > 0 && self.state.queued != UnknownIdentity::default();
        self.ahead.identities == 0 && !awaits_exec
    }

    /// Whether waiting would tell no more about the proxy's freedom to speak.
    pub(super) fn is_settled(&self) -> bool {
        self.ahead.unsettled == 0 || self.is_opening_multi()
    }

    /// Taking an unanswered MULTI as accepted saves a round trip for each transaction.
    fn is_opening_multi(&self) -> bool {
        self.ahead.multi
            && self.ahead.unsettled > 0
            && self.state.may_multi
            && self.ahead.identities == 0
    }

    /// Whether a request of the proxy's own would get a reply of its own, and use nothing up.
    pub(super) fn is_free_to_speak(&self) -> bool {
        let (state, ahead) = (&self.state, &self.ahead);
        ahead.unsettled == 0
            && ahead.silences == 0
            && ahead.replies == Replies::On
            && !(ahead.one_shot || ahead.untracked || state.in_multi)
            && !(state.is_subscribed_in_resp2() || state.subscriptions.ever_sharded)
    }

    /// The obstacle that neither waiting nor asking about the login would remove.
    fn lasting_obstacle(&self) -> Option<Fallback> {
        let can_ask = self.state.login == Login::Unknown && self.is_free_to_speak();
        self.obstacle().filter(|_| self.is_settled() && !can_ask)
    }

    /// Why the proxy may not run a rewrite on the connection now.
    pub(super) fn obstacle(&self) -> Option<Fallback> {
        if self.state.in_multi || self.is_opening_multi() {
            Some(Fallback::Transaction)
        } else if !self.is_free_to_speak() || self.state.login != Login::Accepted {
            Some(Fallback::ConnectionState)
        } else {
            self.state.watching.then_some(Fallback::Watch)
        }
    }
}

#[inline(always)]
pub(super) fn facts<'a>(
    state: &'a super::state::State,
    doubt: UnknownIdentity,
    command: Command,
    request: &Request<'a>,
    stage: Stage,
    turn: &Turn,
) -> RequestContext<'a> {
    RequestContext {
        now: turn.now,
        command,
        request: *request,
        client: &state.client,
        db: state.db,
        unknown: doubt,
        elements: None,
        logged_in: state.login == Login::Accepted,
        stage,
    }
}

pub(super) fn fall_back(rule: &Rule, facts: &RequestContext, reason: Fallback) -> Plan {
    match rule.fall_back(facts, reason) {
        Verdict::Block(why) => Plan::Refuse(why),
        _ => Plan::Forward,
    }
}

/// Redis compares names only up to a NUL, so it could run `KEYS\0x` as KEYS.
fn has_unsafe_name(command: Command, request: &Request) -> bool {
    let index = usize::from(command.is_known());
    index < request.count() && request.arg(index).is_none_or(|name| name.contains(&0))
}
