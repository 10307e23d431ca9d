//! Turns the policy's verdict on a request into a decision that fits the connection's state.
//!
//! A verdict says what a rule wants. A remedy may still have to wait, or step aside because it could
//! not keep its promise here, as inside MULTI or under WATCH. While it waits, its verdict is kept, so
//! the policy is not evaluated again, and the request does not count twice against a rate.

use std::borrow::Cow;
use std::sync::Arc;

use super::call::Call;
use super::decision::{
    Action, Decision, Edit, ExchangeKind, Incoming, KeyExpiry, Until, Wait, WaitKind,
};
use super::key_queue::KeyNote;
use super::leases::{HeldLeases, KeyLease, Miss, MissedGet};
use super::read_sharer::ReadSharer;
use super::recent::Ability;
use super::view::View;
use super::waits::{ClientSide, Skip, Waits};
use crate::cache::Impact;
use crate::clock::Moment;
use crate::command::Bounds;
use crate::key::MAX_NAME;
use crate::policy::{Fallback, Outcome, RequestContext, Rule, Stage, TtlEdit, Verdict};
use crate::protocol::Login;
use crate::resp::OwnedRequest;
use crate::rewrite::{UnlinkVerdict, unlinking};
use crate::stats::Handling;

/// What is left to do for a request that has been evaluated.
enum Remedy<'a> {
    Decided(Decision),
    Read { rule: Cow<'a, Arc<Rule>>, is_cached: bool },
    Lease(Cow<'a, Arc<Rule>>),
    ExpireKeys(Cow<'a, Arc<Rule>>),
}

impl Remedy<'_> {
    fn into_owned(self) -> Remedy<'static> {
        let own = |rule: Cow<Arc<Rule>>| Cow::Owned(rule.into_owned());
        match self {
            Self::Decided(decision) => Remedy::Decided(decision),
            Self::Read { rule, is_cached } => Remedy::Read { rule: own(rule), is_cached },
            Self::Lease(rule) => Remedy::Lease(own(rule)),
            Self::ExpireKeys(rule) => Remedy::ExpireKeys(own(rule)),
        }
    }
}

#[derive(Default)]
pub(super) struct Remedies {
    /// The remedy of the request at the front, and how much of the request the policy saw.
    unfinished: Option<Box<(Remedy<'static>, Stage)>>,
    reads: ReadSharer,
    /// The `lease` rule of the GET that the next reply answers, and the number of that reply.
    leased_get: Option<(Arc<Rule>, u64)>,
    held_leases: HeldLeases,
    awaited_lease: Option<Arc<KeyLease>>,
}

impl Remedies {
    #[inline]
    pub fn reads(&mut self) -> &mut ReadSharer {
        &mut self.reads
    }

    /// `size` is what is known of the request's elements.
    #[inline]
    pub fn start(
        &mut self,
        outcome: Outcome,
        context: &RequestContext,
        size: Bounds,
        incoming: &Incoming,
        waits: &Waits,
        view: View,
    ) -> Decision {
        let remedy = match (outcome.verdict, outcome.ttl) {
            (Verdict::Block(why), _) => Remedy::Decided(Decision::Act(Action::Refuse(why))),
            (Verdict::Scan(rule), _) => {
                Remedy::Decided(plan_scan(rule, context, size, waits, view))
            }
            (Verdict::Unlink, _) => {
                Remedy::Decided(plan_unlink(incoming, size.low > 0, waits, view))
            }
            (Verdict::Cache(rule), _) => {
                Remedy::Read { rule: Cow::Borrowed(rule), is_cached: true }
            }
            (Verdict::Coalesce(rule), _) => {
                Remedy::Read { rule: Cow::Borrowed(rule), is_cached: false }
            }
            (Verdict::Lease(rule), _) => Remedy::Lease(Cow::Borrowed(rule)),
            (Verdict::Forward, None) => {
                self.reads.note_forwarded(incoming, view);
                Remedy::Decided(Decision::FORWARD)
            }
            (Verdict::Forward, Some((rule, TtlEdit::ExpireEachKey))) => {
                Remedy::ExpireKeys(Cow::Borrowed(rule))
            }
            // A streamed request can only be added to.
            (Verdict::Forward, Some((rule, edit)))
                if incoming.stage != Stage::Whole && edit.appended_count() == 0 =>
            {
                rule.count_unchanged();
                Remedy::Decided(Decision::FORWARD)
            }
            (Verdict::Forward, Some((_, edit))) => {
                Remedy::Decided(Decision::Act(Action::Forward(Edit::Ttl(edit))))
            }
        };
        match outcome.delay {
            Some(until) if waits.client() == ClientSide::Open => {
                self.unfinished = Some(Box::new((remedy.into_owned(), incoming.stage)));
                Decision::Wait(Wait {
                    until: Until::Delay,
                    kind: WaitKind::Required,
                    deadline: Some(until),
                })
            }
            _ => self.apply(remedy, incoming, waits, view),
        }
    }

    /// How much the policy saw of the request at the front, if its remedy is unfinished.
    #[inline]
    pub fn unfinished_stage(&self) -> Option<Stage> {
        self.unfinished.as_ref().map(|unfinished| unfinished.1)
    }

    /// Goes on with the unfinished remedy. If the request has been refused meanwhile, that wins.
    pub fn resume(
        &mut self,
        refusal: Option<String>,
        incoming: &Incoming,
        waits: &Waits,
        view: View,
    ) -> Decision {
        self.awaited_lease = None;
        match (self.unfinished.take(), refusal) {
            (_, Some(why)) => Decision::Act(Action::Refuse(why)),
            (Some(unfinished), None) => self.apply(unfinished.0, incoming, waits, view),
            (None, None) => Decision::FORWARD,
        }
    }

    #[inline]
    fn apply(
        &mut self,
        remedy: Remedy,
        incoming: &Incoming,
        waits: &Waits,
        view: View,
    ) -> Decision {
        let decision = match &remedy {
            Remedy::Decided(_) => None,
            Remedy::Read { rule, is_cached } => Some(self.reads.plan(
                rule,
                is_cached.then(|| rule.max_age()),
                incoming,
                waits,
                view,
            )),
            Remedy::Lease(rule) => {
                let reply = view.tracker.sent() + 1;
                self.leased_get = may_lease(incoming, view).then(|| (Arc::clone(rule), reply));
                None
            }
            Remedy::ExpireKeys(rule) => Some(plan_expiry(rule, incoming, waits, view)),
        };
        match (decision, remedy) {
            (Some(Decision::Act(action)), _) => Decision::Act(action),
            (Some(unfinished), remedy) => {
                self.unfinished = Some(Box::new((remedy.into_owned(), incoming.stage)));
                unfinished
            }
            (None, Remedy::Decided(decision)) => decision,
            (None, _) => Decision::FORWARD,
        }
    }

    /// Tells the cache and the leases what one or more like requests have done to their `keys`. Call
    /// it before their replies are relayed.
    #[inline]
    pub fn on_completed<'k>(
        &mut self,
        call: &Call,
        keys: impl Iterator<Item = (&'k [u8], &'k KeyNote)> + Clone,
        view: View,
    ) {
        let impact = match Impact::of(call.command) {
            _ if call.is_shared || call.handling == Handling::Refused => return,
            Impact::WritesKeys if call.has_more_keys || call.is_recorded => {
                Impact::WritesUnknownKeys
            }
            impact => impact,
        };
        self.reads.on_completed(impact, keys.clone().map(|(_, note)| note.hash), view);
        // A client that waits for a value gains nothing from hearing that the key was deleted.
        let leases = &view.ctx.shared.leases;
        if impact >= Impact::WritesKeys
            && leases.is_used()
            && !matches!(call.command.name(), "del" | "unlink")
        {
            keys.for_each(|(name, _)| leases.on_write(view.sizes().key(name), view.ctx.now));
        }
    }

    /// Whether the next reply answers a GET under a `lease` rule, so that a nil must be held.
    #[inline]
    pub fn has_leased_get(&self) -> bool {
        self.leased_get.is_some()
    }

    /// Takes the reply to that GET. `missed` is its key if the reply is a nil. Returns what the GET
    /// must wait for before it is sent again, if the nil is to be dropped.
    pub fn on_leased_reply(
        &mut self,
        missed: Option<(&[u8], Moment)>,
        can_wait: bool,
        waits: &Waits,
        view: View,
    ) -> Option<(Wait, OwnedRequest)> {
        let ((rule, reply), (name, sent_at), ctx) = (self.leased_get.take()?, missed?, view.ctx);
        // If memory was short, the GET got no queue entry, so this reply may be a later request's.
        (reply == view.tracker.received()).then_some(())?;
        let key = view.sizes().key(name);
        let get = MissedGet {
            key,
            sent_at,
            max_wait: rule.max_wait(),
            waker: can_wait.then(|| waits.waker()),
        };
        let Miss::Wait(lease) = ctx.shared.leases.on_miss(&get, &mut self.held_leases, ctx.now)
        else {
            return None;
        };
        rule.count_held();
        let request = OwnedRequest::new(&[b"GET", name]);
        let until = Until::Lease { held_bytes: request.encoded().len() };
        let wait = Wait { until, kind: WaitKind::Required, deadline: Some(lease.until) };
        self.awaited_lease = Some(lease);
        self.unfinished = Some(Box::new((Remedy::Decided(Decision::FORWARD), Stage::Whole)));
        Some((wait, request))
    }

    pub fn is_lease_over(&self, now: Moment) -> bool {
        self.awaited_lease.as_ref().is_none_or(|lease| lease.is_over(now))
    }

    pub fn is_shared_read_over(&self) -> bool {
        self.reads.is_wait_over()
    }
}

/// A nil can be held only if it is the next reply, and if the GET can be sent again from its key.
fn may_lease(Incoming { request, .. }: &Incoming, view: View) -> bool {
    let tracker = view.tracker;
    tracker.in_flight() == 0
        && tracker.can_inject_command()
        && !(view.state().watching || tracker.may_get_pushes())
        && request.arg_len(1).is_some_and(|len| len < MAX_NAME)
}

/// An MSET gets its TTLs in a transaction: the client's, or else one of the proxy's own.
fn plan_expiry(rule: &Arc<Rule>, incoming: &Incoming, waits: &Waits, view: View) -> Decision {
    let (tracker, is_in_transaction) = (view.tracker, view.tracker.can_inject_into_transaction());
    let may_wrap = tracker.can_inject_command() && !view.state().watching;
    if !tracker.may_get_pushes() && tracker.has_room_for(incoming.request.count() / 2 + 3) {
        match view.may_expire() {
            Some(true) if is_in_transaction || may_wrap => {
                let expiry = KeyExpiry { rule: Arc::clone(rule), is_in_transaction };
                return Decision::Act(Action::Forward(Edit::ExpireKeys(Box::new(expiry))));
            }
            _ if !waits.may_begin(WaitKind::Optional) => {}
            _ if !(tracker.is_settled() && tracker.is_identity_settled()) => {
                return Decision::Wait(Wait {
                    until: Until::Settled,
                    kind: WaitKind::Optional,
                    deadline: None,
                });
            }
            None if may_wrap => return check_expire(incoming.request.arg(1)),
            Some(_) | None => {}
        }
    }
    rule.count_unchanged();
    Decision::FORWARD
}

/// If the user lacked the right to PEXPIRE, adding one would abort the transaction and lose the write.
pub(super) fn check_expire(key: Option<&[u8]>) -> Decision {
    let request = OwnedRequest::new(&[b"PEXPIRE", key.unwrap_or(b"keyweir:acl-check"), b"1"]);
    Decision::Exchange(ExchangeKind::ExpireCheck(request))
}

fn plan_scan(
    rule: Arc<Rule>,
    context: &RequestContext,
    bounds: Bounds,
    waits: &Waits,
    view: View,
) -> Decision {
    let shared = view.ctx.shared;
    // Redis answers these at once: with one page's worth, or with an error.
    if bounds.high <= shared.scans.limits.page || view.state().login == Login::Demanded {
        return Decision::FORWARD;
    }
    let key = view.sizes().key(context.request.arg(1).unwrap_or_default());
    let reason = if waits.must_end_soon() {
        Fallback::ClientClosed
    } else if context.stage != Stage::Whole || waits.skip() != Skip::None {
        Fallback::Backlog
    } else if let Some(reason) = view.lasting_rewrite_blocker() {
        reason
    } else if view.is_denied(Ability::Scan(context.command.index())) {
        Fallback::Acl
    } else if !rule.allows_changes() && shared.recent.is_scan_paused(key, view.ctx.now) {
        Fallback::Changed
    } else {
        return Decision::Exchange(ExchangeKind::Scan(rule));
    };
    fall_back(&rule, context, reason, waits)
}

pub(super) fn fall_back(
    rule: &Rule,
    context: &RequestContext,
    reason: Fallback,
    waits: &Waits,
) -> Decision {
    match rule.fall_back(context, reason) {
        Verdict::Block(why) => Decision::Act(Action::Refuse(why)),
        _ if waits.client() == ClientSide::Gone => Decision::Act(Action::Drop),
        _ => Decision::FORWARD,
    }
}

/// `is_large` says that the rule has matched the request by its size.
pub(super) fn plan_unlink(
    incoming: &Incoming,
    is_large: bool,
    waits: &Waits,
    view: View,
) -> Decision {
    let (Incoming { command, request, .. }, tracker) = (incoming, view.tracker);
    let is_del = command.name() == "del";
    let is_valid =
        is_del || request.count() == 1 || (request.count() == 2 && request.is(1, "sync"));
    // Redis 6.2 and 7.0 can put a push inside the reply of the EXEC that goes with an UNLINK.
    let is_unsafe =
        is_del && (tracker.may_get_pushes() || view.ctx.shared.request_memory.is_exhausted());
    if !is_valid || is_unsafe || incoming.stage != Stage::Whole {
        return Decision::FORWARD;
    }
    let may_wait = (waits.may_begin(WaitKind::Optional)
        || (is_large && waits.may_continue(WaitKind::Optional)))
        && view.lasting_rewrite_blocker().is_none();
    let is_lone =
        tracker.in_flight() == 0 && incoming.behind.is_empty() && !waits.position().is_multiplexed;
    let may_wrap =
        tracker.can_inject_command() && !view.state().watching && tracker.has_room_for(4);
    let recent = &view.ctx.shared.recent;
    match view.user().and_then(|user| recent.may_unlink(user, command.index(), view.ctx.now)) {
        None if may_wait => Decision::Exchange(ExchangeKind::UnlinkCheck),
        Some(UnlinkVerdict::Allowed { .. }) if !is_del => Decision::Act(Action::Forward(
            Edit::replace(&unlinking(*command, request), Handling::Unlinked),
        )),
        // In a pipeline, the DEL cannot be sent again if Redis refuses the transaction. That is
        // acceptable only if Redis cannot be full. A new connection takes this way too, because an
        // exchange would first need a round trip to find out whether it is logged in.
        Some(UnlinkVerdict::Allowed { has_maxmemory: false })
            if may_wrap && !(is_lone && view.rewrite_blocker().is_none()) =>
        {
            Decision::Act(Action::Forward(Edit::WrapUnlink))
        }
        Some(UnlinkVerdict::Allowed { .. }) if may_wait => {
            Decision::Exchange(ExchangeKind::Unlink { is_large })
        }
        Some(_) | None => Decision::FORWARD,
    }
}
