//! A rule in force: its definition, together with its rate buckets and its counters.
//!
//! A reload makes new rules. Each takes over the buckets and the counters of the old rule with the
//! same name, so that editing a file neither resets a limit nor loses a count.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use siphasher::sip::SipHasher13;

use super::commands::{has_one_key, has_subject};
use super::conditions::subjects;
use super::counters::{Count, RuleCounters, RuleReport};
use super::definition::RatePer;
use super::estimate::CacheEstimate;
use super::examples::{self, Event, Example};
use super::limiter::{Limiter, Limiters, Overrun};
use super::refusal::{Excess, command_name, refusal};
use super::{
    Action, CacheResult, CompletedRequest, ConnectionRates, Definition, Fallback, RequestContext,
    Stage, TtlEdit,
};
use crate::clock::Moment;
use crate::key::{self, Naming};
use crate::resp::Request;

/// A rule for frequent requests looks at its first matches for examples, and then at one in
/// [`SAMPLE_EVERY`]. That is a prime, so that it does not keep step with a pipeline.
const SAMPLE_FIRST: u64 = 32;
const SAMPLE_EVERY: u64 = 251;

/// `earlier` is how many matches this thread has counted before.
#[inline]
fn is_sampled(earlier: u64) -> bool {
    earlier < SAMPLE_FIRST || earlier.is_multiple_of(SAMPLE_EVERY)
}

/// What all rules share, from one policy to the next.
#[derive(Debug, Default)]
pub(super) struct SharedState {
    pub limiters: Limiters,
    pub estimate: CacheEstimate,
    /// Masks names for the log. Without it nothing is logged.
    pub naming: Option<Naming>,
}

/// What the session must do with a request. The rules for frequent requests are borrowed from the
/// policy, so that a cache hit touches no reference count.
#[derive(Clone, Debug)]
pub enum Verdict<'a> {
    Forward,
    /// The error's text, which starts with `ERR keyweir: `.
    Block(String),
    Scan(Arc<Rule>),
    Unlink,
    Coalesce(&'a Arc<Rule>),
    Cache(&'a Arc<Rule>),
    Lease(&'a Arc<Rule>),
}

/// What one rule does to a request.
pub(super) enum Effect<'a> {
    Decide(Verdict<'a>),
    Delay(Moment),
    Edit(TtlEdit),
}

pub struct Rule {
    pub(super) definition: Definition,
    id: u64,
    limiter: Limiter,
    counters: Arc<RuleCounters>,
    shared: Arc<SharedState>,
}

impl Rule {
    pub(super) fn new(
        definition: Definition,
        shared: &Arc<SharedState>,
        same_name: Option<&Self>,
    ) -> Self {
        // Matches that a dry run counted must not show as refusals once the rule is enforced.
        let effect = |rule: &Definition| (rule.action, rule.dry_run);
        let same_effect = same_name.filter(|rule| effect(&rule.definition) == effect(&definition));
        let Definition { name, dry_run, rate_over, max_age, max_wait, ttl, .. } = &definition;
        let settings = (name, dry_run, rate_over, max_age, max_wait, ttl, definition.expires());
        Self {
            id: SipHasher13::new().hash(format!("{} {settings:?}", definition.digest()).as_bytes()),
            limiter: shared.limiters.for_rule(name, same_name.map(|rule| &rule.limiter)),
            counters: same_effect.map(|rule| Arc::clone(&rule.counters)).unwrap_or_default(),
            shared: Arc::clone(shared),
            definition,
        }
    }

    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// For `cache`: the longest that a reply may be served from memory.
    pub fn max_age(&self) -> Duration {
        self.definition.max_age
    }

    /// For `lease`: the longest that a GET may be held.
    pub fn max_wait(&self) -> Duration {
        self.definition.max_wait
    }

    /// Whether a scan may finish although its key is written meanwhile.
    pub fn allows_changes(&self) -> bool {
        self.definition.allow_changes
    }

    /// Whether a scan that cannot keep its promise is refused, and not forwarded.
    pub fn refuses_on_fallback(&self) -> bool {
        self.definition.falls_back_to_block
    }

    /// For [`TtlEdit::ExpireEachKey`]: the keys of an MSET that the rule matches, each with its own
    /// TTL in milliseconds. `mset` may be the outline of a large request.
    pub fn default_ttls<'a>(&self, mset: &Request<'a>) -> impl Iterator<Item = (&'a [u8], u64)> {
        self.definition.default_ttls(*mset)
    }

    /// Counts how a read with the verdict `Cache` or `Coalesce` was answered. Call it once for each.
    #[inline]
    pub fn count_result(&self, result: CacheResult) {
        self.counters.add(result.into());
    }

    /// Counts reads that repeat a cache hit, and so were not evaluated.
    pub fn count_repeated_hits(&self, repeats: usize) {
        self.counters.add_many(Count::Matches, repeats as u64);
        self.counters.add_many(Count::Hit, repeats as u64);
    }

    /// Counts a GET that a `lease` made wait.
    pub fn count_held(&self) {
        self.counters.add(Count::Held);
    }

    /// Counts a write whose [`TtlEdit`] could not be made, such as an MSET under WATCH.
    pub fn count_unchanged(&self) {
        self.counters.add(Count::Unchanged);
    }

    pub(super) fn report(&self) -> RuleReport {
        self.counters.report(&self.definition)
    }

    /// Returns `None` if the rule does not match, or is a dry run. A change here may also be needed
    /// in [`Rule::evaluate_ttl`].
    pub(super) fn evaluate<'a>(
        self: &'a Arc<Self>,
        context: &RequestContext,
        rates: &mut ConnectionRates,
        deferred_rules: &mut dyn FnMut(&Arc<Rule>),
    ) -> Option<Effect<'a>> {
        let (rule, is_end) = (&self.definition, context.stage == Stage::End);
        // At its end Redis already has the start of a request, so it can only be refused.
        let is_too_late = is_end && (rule.rate_over.is_some() || rule.action.edits_ttl());
        if is_too_late || rule.conditions.failed_condition(context).is_some() {
            return None;
        }
        let mut edit = None;
        if rule.action.edits_ttl() {
            edit = Some(rule.ttl.edit(context.command, &context.request)?);
        }
        let (excess, key) = self.check_limits(context, rates, deferred_rules)?;
        let name_hash = self.limiter.name_hash;
        if !is_end || (rule.action.refuses() && !rates.has_matched_start(name_hash)) {
            self.count_match(context, key, excess);
        }
        if context.stage == Stage::Start && rule.dry_run {
            rates.note_matched_start(name_hash);
        }
        if !rule.takes_effect() {
            return None;
        }
        let block = || Verdict::Block(refusal(rule, context, excess.describe_to_client()));
        Some(Effect::Decide(match rule.action {
            Action::Allow => Verdict::Forward,
            Action::Block => block(),
            Action::Scan | Action::Unlink if is_end => Verdict::Forward,
            Action::Scan => Verdict::Scan(Arc::clone(self)),
            Action::Unlink => Verdict::Unlink,
            Action::Coalesce => Verdict::Coalesce(self),
            Action::Cache => Verdict::Cache(self),
            Action::Lease => Verdict::Lease(self),
            Action::Ttl => return edit.map(Effect::Edit),
            Action::Delay => match excess.rate {
                Some((Overrun::Waits(wait), _)) => return Some(Effect::Delay(context.now + wait)),
                _ => block(),
            },
        }))
    }

    /// A quicker [`Rule::evaluate`] for a whole request, and a `ttl` rule without `elements_over` or a rate.
    #[inline(always)]
    pub(super) fn evaluate_ttl(&self, context: &RequestContext) -> Option<TtlEdit> {
        let rule = &self.definition;
        rule.conditions.failed_condition(context).is_none().then_some(())?;
        let edit = rule.ttl.edit(context.command, &context.request)?;
        if is_sampled(self.counters.add(Count::Matches)) {
            let key = rule.conditions.matching_keys(context).next();
            self.record_example(Event::Match, context, key, || {
                self.value_excess(context).describe()
            });
        }
        rule.takes_effect().then_some(edit)
    }

    fn value_excess(&self, context: &RequestContext) -> Excess {
        let largest = context.request.largest_arg() as u64;
        let bytes = self.definition.conditions.value_over.map(|limit| (largest, limit));
        Excess { bytes, ..Excess::default() }
    }

    /// Checks the size, and then spends the rate. Returns `None` unless the request is over both.
    /// The key is the one that is over its own rate, if any.
    fn check_limits<'k>(
        self: &Arc<Self>,
        context: &RequestContext<'k>,
        rates: &mut ConnectionRates,
        deferred_rules: &mut dyn FnMut(&Arc<Rule>),
    ) -> Option<(Excess, Option<&'k [u8]>)> {
        let rule = &self.definition;
        let mut excess = self.value_excess(context);
        match (rule.elements_over, context.elements) {
            (None, _) => {}
            (Some(limit), Some(found)) if found > limit => excess.elements = Some((found, limit)),
            (Some(_), Some(_)) => return None,
            (Some(_), None) => {
                match (context.stage == Stage::End, rule.dry_run) {
                    (true, _) => {}
                    (false, true) => deferred_rules(self),
                    (false, false) => self.counters.count_undecided(),
                }
                return None;
            }
        }
        let Some((limit, _)) = rule.rate_over else { return Some((excess, None)) };
        // A dry run never waits to learn whether the client is logged in. It assumes so, or it would
        // miss the first requests of every connection.
        if rule.shares_rate() && !context.logged_in && !rule.dry_run {
            return None;
        }
        let keys = rule.conditions.matching_keys(context);
        let (overrun, key) = self.limiter.spend(rule, (context.now, context.db), keys, rates)?;
        Some((Excess { rate: Some((overrun, limit)), ..excess }, key))
    }

    fn count_match(&self, context: &RequestContext, key: Option<&[u8]>, excess: Excess) {
        let rule = &self.definition;
        let (event, earlier) = self.count_excess(excess);
        if rule.estimates_hits() {
            let is_hit = self.shared.estimate.is_hit(self.id, rule.max_age, context);
            self.count_result(if is_hit { CacheResult::Hit } else { CacheResult::Miss });
        }
        if is_sampled(earlier) || !rule.action.is_for_frequent_requests() {
            let key = key.or_else(|| rule.conditions.matching_keys(context).next());
            self.record_example(event, context, key, || excess.describe());
        }
    }

    /// Counts a match. Returns its kind, and how many this thread had counted before.
    fn count_excess(&self, excess: Excess) -> (Event, u64) {
        let earlier = self.counters.add(Count::Matches);
        match excess.rate.map(|(overrun, _)| overrun) {
            Some(Overrun::QueueFull) => {
                self.counters.add(Count::Refused);
                return (Event::Fallback, earlier);
            }
            Some(Overrun::Waits(_)) => self.count_held(),
            Some(Overrun::Exceeded(_) | Overrun::Hot) | None => {}
        }
        (Event::Match, earlier)
    }

    /// Counts a scan's fallback, and gives the verdict that replaces it: `Forward` or `Block`.
    pub fn fall_back(&self, context: &RequestContext, reason: Fallback) -> Verdict<'static> {
        let rule = &self.definition;
        let cause = || {
            let size =
                context.elements.map(|found| format!("{found} elements; ")).unwrap_or_default();
            Some(format!("{size}it could not be scanned, because {}", reason.cause()))
        };
        self.counters.count_fallback(reason);
        let key = rule.conditions.matching_keys(context).next();
        self.record_example(Event::Fallback, context, key, cause);
        if rule.falls_back_to_block {
            Verdict::Block(refusal(rule, context, cause()))
        } else {
            Verdict::Forward
        }
    }

    /// Finishes a dry run that [`super::Policy::evaluate`] deferred until the size was known.
    /// `rates` are those of the request's connection.
    pub fn evaluate_deferred(&self, call: &CompletedRequest, rates: &mut ConnectionRates) {
        let rule = &self.definition;
        let Some((found, limit)) = call.elements.zip(rule.elements_over) else {
            return self.counters.count_undecided();
        };
        if found <= limit {
            return;
        }
        let mut excess = Excess { elements: Some((found, limit)), ..Excess::default() };
        if let Some((limit, _)) = rule.rate_over {
            let keys = std::iter::once(call.key.unwrap_or_default());
            let Some((overrun, _)) = self.limiter.spend(rule, (call.now, call.db), keys, rates)
            else {
                return;
            };
            excess.rate = Some((overrun, limit));
        }
        let ((event, _), examples) = (self.count_excess(excess), &self.counters.examples);
        let is_rare = call.key.is_some_and(|key| {
            examples.is_rare(call.command, key, (call.elements, 0), || has_one_key(call.command))
        });
        if examples.admits(event, is_rare, call.now) {
            let example = Example {
                at: call.now,
                db: call.db,
                command: call.command.to_string(),
                key: call.key.map(<[u8]>::to_vec),
                is_rare,
                script: None,
                client: Arc::clone(call.client),
                measured: excess.describe(),
            };
            self.keep_and_log(event, example);
        }
    }

    /// Keeps the request as an example and logs it, as far as the limits on those allow.
    fn record_example(
        &self,
        event: Event,
        context: &RequestContext,
        key: Option<&[u8]>,
        measured: impl FnOnce() -> Option<String>,
    ) {
        let (rule, command) = (&self.definition, context.command);
        let asks_keys = !rule.conditions.keys.is_empty() || rule.rate_per() == Some(RatePer::Key);
        // The first argument of a command that the table lacks may be a renamed AUTH's password.
        let key = key.filter(|_| asks_keys || has_subject(command));
        let is_rare = key.is_some_and(|key| {
            let has_one_key = || subjects(context).nth(1).is_none();
            let size = (context.elements, context.request.largest_arg());
            self.counters.examples.is_rare(command, key, size, has_one_key)
        });
        if self.counters.examples.admits(event, is_rare, context.now) {
            let example = Example {
                at: context.now,
                db: context.db,
                command: command_name(rule, context),
                key: key.map(|key| key::shorten(key).into_owned()),
                is_rare,
                script: command.script(&context.request).map(|name| name.as_bytes().to_vec()),
                client: Arc::clone(context.client),
                measured: measured(),
            };
            self.keep_and_log(event, example);
        }
    }

    fn keep_and_log(&self, event: Event, example: Example) {
        if let Some(naming) = &self.shared.naming
            && self.counters.examples.admits_to_log(event, &example)
        {
            examples::log(
                event,
                &self.definition,
                self.counters.sum(Count::Matches),
                &example,
                naming,
            );
        }
        self.counters.examples.keep(example);
    }
}

impl fmt::Debug for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Rule").field(&self.definition.name).finish()
    }
}
