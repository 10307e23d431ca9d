//! Decides what becomes of a request: at once if the policy has what it needs, or after a wait.
//!
//! A request may be planned several times, but the policy is evaluated only once for it, after it has
//! all that it needs. So the request counts once against a `rate_over`, and once as a match. Only a
//! streamed request is evaluated again at its end, for the keys that had not arrived before.
//!
//! The planner writes no bytes. If it needs something from Redis, such as an HLEN, it prepares that
//! command as a **question**, and the session collects it with [`Planner::take_questions`].

use std::sync::Arc;

use super::call::Probe;
use super::decision::{Action, Decision, Edit, ExchangeKind, Incoming, Until, Wait, WaitKind};
use super::exchange::ExchangeEnd;
use super::prober::{Accuracy, Questions};
use super::recent::Ability;
use super::remedies::{Remedies, check_expire, fall_back, plan_unlink};
use super::size_cache::Age;
use super::sizer::{Size, Sizer, for_each_request};
use super::view::View;
use super::waits::Waits;
use crate::cache::Impact;
use crate::command::{Bounds, Collection, Command};
use crate::policy::{
    CacheResult, Candidates, ConnectionRates, Needs, Outcome, Policy, RequestContext, Rule, Stage,
    Verdict,
};
use crate::protocol::{CommandEffect, CommandFlags, Login};
use crate::resp::{Request, Shape};
use crate::rewrite::{FirstPage, Source};
use crate::stats::Handling;

#[derive(Default)]
pub(super) struct Planner {
    sizer: Sizer,
    remedies: Remedies,
    rates: ConnectionRates,
    /// The dry-run rules that can be finished only when the request's reply has come.
    deferred_rules: Vec<Arc<Rule>>,
    is_checking_login: bool,
    /// An exchange for the request at the front has ended without deciding it, so it gets no second.
    has_had_exchange: bool,
    /// Redis has been asked all that it can tell about the sizes of the request at the front.
    has_asked_all: bool,
}

impl Planner {
    pub fn plan(&mut self, incoming: &Incoming, waits: &Waits, view: View) -> Decision {
        let Incoming { command, request, .. } = incoming;
        let (flags, policy) = (CommandFlags::of(*command), view.ctx.policy);
        if flags.is_unlisted && has_unsafe_name(*command, request) {
            let why = "ERR keyweir: unknown command: its name is too long or holds a NUL byte";
            return Decision::Act(Action::Refuse(why.to_owned()));
        }
        if flags.usual_effect() == CommandEffect::Multi
            && let Some(wait) = self.prepare_transaction(incoming, waits, view)
        {
            return wait;
        }
        let decision = match self.remedies.unfinished_stage() {
            None if policy.watches(*command) => self.consult_policy(incoming, waits, view),
            None => Decision::FORWARD,
            Some(stage) => {
                // The policy saw only its start, and the rest has come while it waited.
                let outline = Incoming { stage: Stage::End, ..*incoming };
                let is_now_whole = stage != incoming.stage;
                let refusal = is_now_whole.then(|| self.evaluate_outline(&outline, policy, view));
                self.remedies.resume(refusal.flatten(), incoming, waits, view)
            }
        };
        // A server that accepted this would tell the client to move, and so lead it around the proxy.
        let asks_to_be_moved =
            flags.is_unlisted && command.name() == "client" && request.is(1, "maint_notifications");
        match decision {
            Decision::Act(Action::Forward(Edit::None)) if asks_to_be_moved => {
                let without_options = Vec::from_iter(request.args().take(2));
                Decision::Act(Action::Forward(Edit::replace(&without_options, Handling::Forwarded)))
            }
            decision => decision,
        }
    }

    /// Decides a request whose exchange is over.
    pub fn conclude(
        &mut self,
        end: ExchangeEnd,
        incoming: &Incoming,
        waits: &Waits,
        view: View,
    ) -> Decision {
        match end {
            ExchangeEnd::Scanned(reply) => Decision::Act(Action::Local(reply, Handling::Scanned)),
            ExchangeEnd::ScanFailed(rule, reason) => {
                fall_back(&rule, &view.context_of(incoming), reason, waits)
            }
            ExchangeEnd::Replan => {
                self.has_had_exchange = true;
                self.plan(incoming, waits, view)
            }
            ExchangeEnd::FirstPage(reply, elements) => {
                // The reply is at hand, so the rules are evaluated, but no remedy is started. A
                // block is possible only if a reload has added its rule during the exchange.
                let context =
                    RequestContext { elements: Some(elements), ..view.context_of(incoming) };
                match self.evaluate_rules(&context, view.ctx.policy).verdict {
                    Verdict::Block(why) => return Decision::Act(Action::Refuse(why)),
                    Verdict::Cache(rule) | Verdict::Coalesce(rule) => {
                        rule.count_result(CacheResult::Bypass);
                    }
                    Verdict::Forward | Verdict::Scan(_) | Verdict::Unlink | Verdict::Lease(_) => {}
                }
                // The key is small and Redis has read all of it, so it counts as forwarded.
                Decision::Act(Action::Local(reply, Handling::Forwarded))
            }
            ExchangeEnd::UnlinkAllowed => plan_unlink(incoming, true, waits, view),
            ExchangeEnd::Unlinked(reply) => Decision::Act(Action::Local(reply, Handling::Unlinked)),
            ExchangeEnd::Forward | ExchangeEnd::Barrier { .. } => Decision::FORWARD,
        }
    }

    /// Evaluates the outline of a streamed request, whose start `policy` let through. Returns the
    /// error if a rule blocks it.
    pub fn evaluate_outline(
        &mut self,
        outline: &Incoming,
        policy: &Policy,
        view: View,
    ) -> Option<String> {
        policy.watches(outline.command).then_some(())?;
        match policy.evaluate(&view.context_of(outline), &mut self.rates, &mut |_| {}).verdict {
            Verdict::Block(why) => Some(why),
            Verdict::Forward
            | Verdict::Scan(_)
            | Verdict::Unlink
            | Verdict::Coalesce(_)
            | Verdict::Cache(_)
            | Verdict::Lease(_) => None,
        }
    }

    /// Whether what a request waits for has happened.
    pub fn is_over(&self, until: Until, view: View) -> bool {
        match until {
            Until::Identity => view.tracker.is_identity_settled(),
            Until::Settled => view.tracker.is_identity_settled() && view.tracker.is_settled(),
            Until::Login => !self.is_checking_login || view.state().login != Login::Unknown,
            Until::Sizes | Until::EarlierSizes => self.sizer.has_all_answers(),
            Until::SharedRead => self.remedies.is_shared_read_over(),
            Until::Lease { .. } => self.remedies.is_lease_over(view.ctx.now),
            Until::Delay | Until::ClientReads | Until::Window | Until::OwnConnection => false,
        }
    }

    /// Prepares a PING, whose reply shows whether the client is logged in, unless one is in flight.
    pub fn check_login(&mut self) {
        if !std::mem::replace(&mut self.is_checking_login, true) {
            self.sizer.check_login();
        }
    }

    pub fn on_login_reply(&mut self) {
        self.is_checking_login = false;
    }

    pub fn on_probe_reply(
        &mut self,
        probe: &Probe,
        head: &[u8],
        shape: Shape,
        view: View,
    ) -> Option<(Collection, u64)> {
        self.sizer.on_reply(probe, head, shape, view)
    }

    /// Asks about the requests that have arrived while the first of the `held` ones waits for sizes.
    pub fn look_further(&mut self, held: &[u8], view: View) {
        self.sizer.look_further(held, view);
    }

    /// What must be sent to Redis before the request, or while it waits.
    #[inline]
    pub fn take_questions(&mut self) -> Option<Box<Questions>> {
        self.sizer.take_questions()
    }

    #[inline]
    pub fn remedies(&mut self) -> &mut Remedies {
        &mut self.remedies
    }

    /// Whether the request at the front has been evaluated, and its remedy is not finished.
    #[inline]
    pub fn has_unfinished_remedy(&self) -> bool {
        self.remedies.unfinished_stage().is_some()
    }

    #[inline]
    pub fn has_deferred_rules(&self) -> bool {
        !self.deferred_rules.is_empty()
    }

    /// The dry-run rules that were put off for the request that was planned last.
    pub fn take_deferred_rules(&mut self) -> impl Iterator<Item = Arc<Rule>> {
        self.deferred_rules.drain(..)
    }

    /// The connection's own rate buckets, which a dry-run rule spends when its request completes.
    #[inline]
    pub fn rates(&mut self) -> &mut ConnectionRates {
        &mut self.rates
    }

    /// Notes a write that is forwarded, because it may change its keys.
    #[inline(always)]
    pub fn note_write(&mut self, command: Command, request: Request, view: View) {
        self.remedies.reads().note_write(view.tracker.sent() + 1);
        if view.ctx.policy.uses_sizes() {
            self.sizer.note_writes(command, &{ request }, view);
        }
    }

    /// Tells the cache and the sizes of a request that an exchange has carried out.
    pub fn note_exchanged(&mut self, command: Command, request: &Request, view: View) {
        if CommandFlags::of(command).writes {
            self.sizer.note_writes(command, request, view);
        }
        let keys = command.keys(request).map(|key| key.name);
        self.remedies.reads().on_exchanged(Impact::of(command), keys, view);
    }

    /// As [`Planner::note_write`], for any request.
    pub fn note_forwarded(&mut self, command: Command, request: &Request, view: View) {
        if CommandFlags::of(command).writes {
            self.note_write(command, *request, view);
        }
        if CommandFlags::of(command).effect(command, request) == CommandEffect::Flush {
            view.ctx.shared.sizes.clear();
            self.sizer.forget();
        }
    }

    /// Moves on from a request that has its final action.
    #[inline]
    pub fn next_request(&mut self) {
        (self.has_had_exchange, self.has_asked_all) = (false, false);
        debug_assert!(!self.has_unfinished_remedy(), "it would be applied to the next request");
        self.sizer.next_request();
    }

    #[inline]
    pub fn forget_sizes(&mut self) {
        self.sizer.forget();
    }

    pub fn allocated(&self) -> usize {
        self.sizer.allocated()
    }

    /// Gathers what the policy needs to know, and then evaluates it.
    fn consult_policy(&mut self, incoming: &Incoming, waits: &Waits, view: View) -> Decision {
        let Incoming { command, request, .. } = incoming;
        let (policy, tracker) = (view.ctx.policy, view.tracker);
        if incoming.stage == Stage::Whole
            && matches!(policy.candidates(&view.context_of(incoming)), Candidates::None)
        {
            return Decision::FORWARD;
        }
        let is_sized = policy.uses_sizes() && command.is_measurable();
        let is_established = view.state().login == Login::Accepted && tracker.is_identity_settled();
        let needs = if is_sized || !is_established {
            view.needs(*command, request)
        } else {
            Needs::default()
        };
        if !is_established && let Some(wait) = self.wait_for_identity(needs, waits, view) {
            return wait;
        }
        if !(needs.elements || needs.dry_run_elements) {
            return self.evaluate(incoming, None, waits, view);
        }
        let mut size = self.sizer.size(*command, request, Accuracy::Certain, view);
        if size.is_decided() {
            // What is known shows on which side of each `elements_over` the size is.
        } else if needs.elements {
            let may_refuse = policy.may_refuse(*command);
            let kind = if may_refuse { WaitKind::Required } else { WaitKind::Optional };
            if let Some(wait) = self.ask_for_size(incoming, kind, waits, view) {
                return wait;
            }
            // Redis cannot be asked. A rewrite can go by a rougher figure than a refusal can.
            let accuracy = if may_refuse { Accuracy::Recent } else { Accuracy::Estimate };
            size = self.sizer.size(*command, request, accuracy, view);
        } else if !self.dry_run_learns_size_later(*command, request, view) {
            size = self.sizer.size(*command, request, Accuracy::Recent, view);
        }
        self.evaluate(incoming, Some(size), waits, view)
    }

    /// Returns the wait or the exchange that will show the size, unless none may be started.
    fn ask_for_size(
        &mut self,
        incoming: &Incoming,
        kind: WaitKind,
        waits: &Waits,
        view: View,
    ) -> Option<Decision> {
        let (command, is_optional) = (incoming.command, kind == WaitKind::Optional);
        let wait = |until| Decision::Wait(Wait { until, kind, deadline: None });
        if waits.may_continue(kind) && self.sizer.await_earlier_probe(incoming, view) {
            return Some(wait(Until::EarlierSizes));
        }
        // A scan that is known to fail is not worth a round trip for the size.
        let is_useless = is_optional && view.is_denied(Ability::Scan(command.index()));
        if is_useless || !waits.may_begin(kind) {
            return None;
        }
        let has_own_connection = !waits.position().is_multiplexed;
        if is_optional && has_own_connection && self.may_try_first_page(incoming, view) {
            return Some(Decision::Exchange(ExchangeKind::FirstPage));
        }
        let probe =
            |sizer: &mut Sizer| Sizer::may_probe(command, view) && sizer.probe(incoming, view);
        self.wait_for_sizes(probe, view).map(wait)
    }

    /// A dry run never makes a request wait. It learns the size from the request's own reply, from
    /// a probe that this sends along with it, or from the probes before its transaction.
    fn dry_run_learns_size_later(
        &mut self,
        command: Command,
        request: &Request,
        view: View,
    ) -> bool {
        command.is_measured_by_reply(request)
            || self.sizer.probe_for_dry_run(command, request, view)
            || view.tracker.is_in_transaction()
    }

    /// A rule may ask who the client is, and only a client that is logged in counts against a rate.
    fn wait_for_identity(&mut self, needs: Needs, waits: &Waits, view: View) -> Option<Decision> {
        let tracker = view.tracker;
        // Behind a handshake the wait is always worth it: a match is shown with its client's name.
        let is_behind_handshake = tracker.received() == 0;
        let lacks_login = needs.login && view.state().login == Login::Unknown;
        let until = if !waits.may_begin(WaitKind::Required) {
            return None;
        } else if !tracker.is_identity_settled() && (needs.identity || needs.login) {
            Until::Identity
        } else if !tracker.is_identity_settled() && is_behind_handshake {
            // A size would need this wait next, and one round trip serves both.
            if needs.elements { Until::Settled } else { Until::Identity }
        } else if lacks_login && !tracker.is_settled() {
            Until::Settled
        } else if lacks_login && view.can_check_login() {
            self.check_login();
            Until::Login
        } else {
            return None;
        };
        Some(until.required())
    }

    /// Takes the next step towards asking Redis for sizes. `probe` writes the questions, and returns
    /// whether it had any. `None` if Redis cannot be asked, or has said all that it will.
    fn wait_for_sizes(
        &mut self,
        probe: impl FnOnce(&mut Sizer) -> bool,
        view: View,
    ) -> Option<Until> {
        if !self.is_over(Until::Settled, view) {
            return Some(Until::Settled);
        }
        // Redis drops a client that has not logged in once about 1 KB of its replies is waiting.
        if view.can_check_login() {
            self.check_login();
            return Some(Until::Login);
        }
        self.has_asked_all = self.has_asked_all || !probe(&mut self.sizer);
        (!self.has_asked_all).then_some(Until::Sizes)
    }

    /// Redis cannot be asked inside a transaction, so its sizes are asked for before the MULTI.
    fn prepare_transaction(
        &mut self,
        multi: &Incoming,
        waits: &Waits,
        view: View,
    ) -> Option<Decision> {
        if let Some(check) = self.check_expire_before(multi, waits, view) {
            return Some(check);
        }
        view.ctx.policy.uses_sizes().then_some(())?;
        if waits.may_begin(WaitKind::Required)
            && self.sizer.transaction_lacks_size(multi.behind, view)
        {
            let probe = |sizer: &mut Sizer| {
                Sizer::may_probe(multi.command, view) && sizer.probe_transaction(multi, view)
            };
            if let Some(until) = self.wait_for_sizes(probe, view) {
                return Some(until.required());
            }
        }
        self.sizer.probe_transaction_for_dry_run(multi.behind, view);
        None
    }

    /// A `ttl` rule may add PEXPIRE to the transaction, if it has an MSET or has not all arrived.
    fn check_expire_before(&self, multi: &Incoming, waits: &Waits, view: View) -> Option<Decision> {
        let is_due =
            view.ctx.policy.expires_mset() && view.may_expire().is_none() && !self.has_had_exchange;
        (is_due && waits.may_begin(WaitKind::Optional) && view.lasting_rewrite_blocker().is_none())
            .then_some(())?;
        let mut check = None;
        // `Some` means that the input has ended inside the transaction, so an MSET may still arrive.
        let ran_out = for_each_request(multi.behind, |command, request| {
            check = (command.name() == "mset").then(|| check_expire(request.arg(1)));
            check.is_none() && !CommandFlags::of(command).usual_effect().changes_state()
        });
        check.or_else(|| ran_out.map(|_| check_expire(None)))
    }

    /// Whether the request is a lone read that one SCAN page is likely to answer.
    fn may_try_first_page(&self, incoming: &Incoming, view: View) -> bool {
        let (Incoming { command, request, .. }, tracker) = (incoming, view.tracker);
        let is_lone = incoming.behind.is_empty() && tracker.in_flight() == 0;
        let is_known_to_be_large = || {
            let (sizes, page) = (view.sizes(), view.ctx.shared.scans.limits.page);
            let size = request.arg(1).and_then(|key| sizes.get(sizes.key(key), None, Age::Recent));
            size.is_some_and(|size| size.low > page)
        };
        is_lone
            && !self.has_had_exchange
            && incoming.stage == Stage::Whole
            && view.ctx.policy.scans(*command)
            && Source::of(*command).is_some_and(FirstPage::serves)
            && tracker.can_inject_command()
            && !(view.state().watching || tracker.may_get_pushes())
            && view.state().login != Login::Demanded
            && !view.is_denied(Ability::Discard)
            && !is_known_to_be_large()
    }

    /// Counts the request against rates and as a match, and turns the verdict into a decision.
    fn evaluate(
        &mut self,
        incoming: &Incoming,
        size: Option<Size>,
        waits: &Waits,
        view: View,
    ) -> Decision {
        let elements = size.filter(|size| size.is_decided()).map(|size| size.bounds.low);
        let context = RequestContext { elements, ..view.context_of(incoming) };
        let outcome = self.evaluate_rules(&context, view.ctx.policy);
        let bounds = size.map_or(Bounds::UNKNOWN, |size| size.bounds);
        self.remedies.start(outcome, &context, bounds, incoming, waits, view)
    }

    #[inline]
    fn evaluate_rules<'p>(&mut self, context: &RequestContext, policy: &'p Policy) -> Outcome<'p> {
        let defer = &mut |rule: &Arc<Rule>| self.deferred_rules.push(Arc::clone(rule));
        policy.evaluate(context, &mut self.rates, defer)
    }
}

/// Redis compares names only up to a NUL, so it could run `KEYS\0x` as KEYS. This checks the subcommand
/// of a known command, or else the command's name. A name that was too long to keep counts as unsafe.
fn has_unsafe_name(command: Command, request: &Request) -> bool {
    let index = usize::from(command.is_known());
    index < request.count() && request.arg(index).is_none_or(|name| name.contains(&0))
}
