//! Finds the rule that decides a request.
//!
//! The rules are split into chunks that each fit one index. For a request, the index of each chunk
//! gives the few rules that may match, and those are evaluated in the order of the file.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::coverage::Coverage;
use super::index::{CHUNK_LEN, Index, RuleSet, members};
use super::rule::{Effect, SharedState};
use super::{
    Action, ConnectionRates, Definition, Needs, RequestContext, Rule, Stage, TtlEdit, Verdict,
};
use crate::clock::Moment;
use crate::command::{Command, CommandMap};

/// All that the rules say about one request. A refused request has no delay and no edit.
#[derive(Clone, Debug)]
pub struct Outcome<'a> {
    pub verdict: Verdict<'a>,
    /// The request must be held until this moment. Its place is reserved, so it must not be evaluated
    /// again when the wait is over.
    pub delay: Option<Moment>,
    /// The `ttl` rule that matched, and the change that it makes to the request.
    pub ttl: Option<(&'a Arc<Rule>, TtlEdit)>,
}

impl<'a> Outcome<'a> {
    fn of(verdict: Verdict<'a>) -> Self {
        Self { verdict, delay: None, ttl: None }
    }
}

/// The rules that may match a request.
#[derive(Clone, Copy, Debug)]
pub enum Candidates<'a> {
    /// [`Policy::evaluate`] would have nothing to do.
    None,
    /// Only `ttl` rules that have no rate, need nothing from Redis, and edit the request itself.
    TtlRules(TtlRules<'a>),
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct TtlRules<'a> {
    chunk: &'a [Arc<Rule>],
    set: RuleSet,
}

impl TtlRules<'_> {
    /// Does what [`Policy::evaluate`] would do with the same request, and returns its edit.
    #[inline(always)]
    pub fn evaluate(self, context: &RequestContext) -> Option<TtlEdit> {
        members(self.set).find_map(|number| self.chunk[number].evaluate_ttl(context))
    }
}

/// One whole policy. It never changes: a reload makes another.
#[derive(Debug)]
pub struct Policy {
    chunks: Vec<RuleChunk>,
    coverage: CommandMap<Coverage>,
    uses_sizes: bool,
    uses_cache: bool,
    uses_leases: bool,
    expires_mset: bool,
    shared: Arc<SharedState>,
    /// When the next rule expires.
    pub(super) next_expiry: Option<Moment>,
    /// The hash of the policy file, or `None` if there is no file.
    pub(super) hash: Option<String>,
}

#[derive(Debug)]
struct RuleChunk {
    index: Index,
    rules: Vec<Arc<Rule>>,
}

impl Default for Policy {
    fn default() -> Self {
        Self::new(&[], None, &Arc::default(), None, Moment::default())
    }
}

impl Policy {
    /// Each rule takes over the state of the rule with the same name in `previous`.
    ///
    /// Rules that have expired by `now` stay in reports, but cost the traffic nothing.
    pub(super) fn new(
        definitions: &[Definition],
        hash: Option<String>,
        shared: &Arc<SharedState>,
        previous: Option<&Self>,
        now: Moment,
    ) -> Self {
        let rule = |definition: &Definition| {
            let mut earlier = previous.into_iter().flat_map(Self::rules);
            let same_name = earlier.find(|rule| rule.definition.name == definition.name);
            Arc::new(Rule::new(definition.clone(), shared, same_name))
        };
        let chunk = |definitions| RuleChunk {
            index: Index::new(definitions, now),
            rules: definitions.iter().map(rule).collect(),
        };
        let active = || definitions.iter().filter(|rule| !rule.has_expired(now));
        let chunks: Vec<_> = definitions.chunks(CHUNK_LEN).map(chunk).collect();
        let enforced = || active().filter(|rule| !rule.dry_run);
        let mset = Command::named("mset");
        let covers_mset =
            |rule: &Definition| mset.is_some_and(|mset| rule.conditions.commands.has(mset));
        Self {
            uses_cache: enforced().any(|rule| rule.action == Action::Cache),
            uses_leases: enforced().any(|rule| rule.action == Action::Lease),
            expires_mset: enforced().any(|rule| rule.action.edits_ttl() && covers_mset(rule)),
            chunks,
            shared: Arc::clone(shared),
            coverage: CommandMap::new(|command| Coverage::new(command, definitions, now)),
            uses_sizes: active().any(Definition::uses_sizes),
            next_expiry: active().filter_map(Definition::expires).min(),
            hash,
        }
    }

    pub(super) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.chunks.iter().flat_map(|chunk| &chunk.rules).map(Arc::as_ref)
    }

    /// Whether a `cache` rule is enforced. Constant time.
    #[inline]
    pub fn uses_cache(&self) -> bool {
        self.uses_cache
    }

    /// Whether a `cache` or a `lease` rule is enforced, which must hear of every write. Constant time.
    #[inline]
    pub fn follows_writes(&self) -> bool {
        self.uses_cache || self.uses_leases
    }

    /// Whether an enforced `ttl` rule can give TTLs to the keys of an MSET. Constant time.
    pub fn expires_mset(&self) -> bool {
        self.expires_mset
    }

    /// Whether [`Policy::evaluate`] must see requests with this command. Constant time.
    #[inline]
    pub fn watches(&self, command: Command) -> bool {
        self.coverage[command].is_watched
    }

    /// Whether any rule that is enforced could refuse or change the command. Constant time.
    #[inline]
    pub fn enforces(&self, command: Command) -> bool {
        self.coverage[command].is_enforced
    }

    /// Whether an enforced rule could refuse the command. Constant time.
    #[inline]
    pub fn may_refuse(&self, command: Command) -> bool {
        self.coverage[command].may_refuse
    }

    /// Whether an enforced rule that could refuse the command has `keys`. Constant time.
    #[inline]
    pub fn refuses_by_key(&self, command: Command) -> bool {
        self.coverage[command].refuses_by_key
    }

    /// Whether an enforced `scan` rule covers the command. Constant time.
    #[inline]
    pub fn scans(&self, command: Command) -> bool {
        self.coverage[command].is_scanned
    }

    /// Whether identical reads that arrive together are sure to match the same rule, and no other.
    #[inline]
    pub fn is_repeatable(&self, command: Command) -> bool {
        !self.coverage[command].counts_each
    }

    /// The `elements_over` of every rule that covers the command, dry runs included, sorted.
    #[inline]
    pub fn element_limits_for(&self, command: Command) -> &[u64] {
        &self.coverage[command].element_limits
    }

    /// Whether any rule, dry runs included, has `elements_over` or is a `scan`.
    pub fn uses_sizes(&self) -> bool {
        self.uses_sizes
    }

    /// What the index alone shows about the rules that may match.
    #[inline(always)]
    pub fn candidates(&self, context: &RequestContext) -> Candidates<'_> {
        if self.coverage[context.command].feeds_estimate {
            return Candidates::Other;
        }
        let mut found = Candidates::None;
        for RuleChunk { index, rules } in &self.chunks {
            match (index.candidates(context), found) {
                (0, _) => {}
                (set, Candidates::None) if index.only_edits_ttl(set, context.command) => {
                    found = Candidates::TtlRules(TtlRules { chunk: rules, set });
                }
                _ => return Candidates::Other,
            }
        }
        found
    }

    /// Has no side effects, and ignores `context.elements` and `context.logged_in`.
    ///
    /// `login` and `elements` are for the identity in `context`, so ask again once that has changed.
    pub fn needs(&self, context: &RequestContext) -> Needs {
        let mut needs = Needs::default();
        let has_needs = |RuleChunk { index, .. }: &RuleChunk| {
            index.by_command[context.command] & index.with_needs != 0
        };
        if self.chunks.iter().any(has_needs) {
            let _ = self.chunks.iter().try_for_each(|chunk| chunk.add_needs(context, &mut needs));
        }
        needs
    }

    /// Decides the request, spends its rates, and counts and logs each match.
    ///
    /// A dry run with `elements_over` cannot finish while the size is unknown. If its other
    /// conditions hold, it is passed to `deferred_rules`, for [`Rule::evaluate_deferred`].
    pub fn evaluate(
        &self,
        context: &RequestContext,
        rates: &mut ConnectionRates,
        deferred_rules: &mut dyn FnMut(&Arc<Rule>),
    ) -> Outcome<'_> {
        if context.stage == Stage::Start {
            rates.start_large_request();
        }
        let mut outcome = Outcome::of(Verdict::Forward);
        // If the identity is unknown, a `scan` may match a request that it was not meant for. The
        // search then goes on, so that a `block` further down still applies.
        let mut uncertain_scan = None;
        'search: for RuleChunk { index, rules } in &self.chunks {
            for rule in members(index.candidates(context)).map(|number| &rules[number]) {
                let Definition { action, conditions, .. } = &rule.definition;
                if action.edits_ttl() && outcome.ttl.is_some() {
                    continue;
                }
                match rule.evaluate(context, rates, deferred_rules) {
                    None => {}
                    Some(Effect::Delay(until)) => outcome.delay = outcome.delay.max(Some(until)),
                    Some(Effect::Edit(edit)) => outcome.ttl = Some((rule, edit)),
                    Some(Effect::Decide(block @ Verdict::Block(_))) => return Outcome::of(block),
                    Some(Effect::Decide(scan @ Verdict::Scan(_)))
                        if conditions.depends_on_unknown(context.unknown) =>
                    {
                        uncertain_scan.get_or_insert(scan);
                    }
                    Some(Effect::Decide(verdict)) => {
                        outcome.verdict = verdict;
                        break 'search;
                    }
                }
            }
        }
        if self.coverage[context.command].feeds_estimate {
            self.shared.estimate.note_writes(context);
        }
        Outcome { verdict: uncertain_scan.unwrap_or(outcome.verdict), ..outcome }
    }
}

impl RuleChunk {
    /// Breaks at a rule that is sure to decide, because the request reaches no rule below it.
    fn add_needs(&self, context: &RequestContext, needs: &mut Needs) -> ControlFlow<()> {
        let index = &self.index;
        let set = index.by_request(index.by_command[context.command], context);
        let rule = |number: usize| &self.rules[number].definition;
        let (mut reached, mut flow) = (set, ControlFlow::Continue(()));
        for number in members(index.by_identity(set & (index.deciding | index.with_needs), context))
        {
            let rule = rule(number);
            if rule.conditions.failed_condition(context).is_some() {
                continue;
            }
            if rule.dry_run {
                needs.dry_run_elements |= rule.elements_over.is_some();
            } else {
                needs.login |= rule.shares_rate();
                needs.elements |= rule.uses_sizes();
            }
            if rule.ends_search() && rule.elements_over.is_none() && rule.rate_over.is_none() {
                // Keep this rule and those above it.
                reached &= !(!1 << number);
                flow = ControlFlow::Break(());
                break;
            }
        }
        needs.identity |= members(reached & index.using_identity)
            .any(|number| rule(number).conditions.failed_request_condition(context).is_none());
        flow
    }
}
