//! Finds the rule that decides a request.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::index::{CHUNK_LEN, Index, members};
use super::rule::SharedState;
use super::{Action, ConnectionRates, Definition, Needs, RequestContext, Rule, Stage, Verdict};
use crate::command::{Command, CommandMap};

/// One whole policy. It never changes: a reload makes another.
#[derive(Debug)]
pub struct Policy {
    chunks: Vec<RuleChunk>,
    watched: CommandMap<bool>,
    enforced: CommandMap<bool>,
    element_limits: Vec<u64>,
    uses_sizes: bool,
    /// Of its file; `None` without one.
    pub(super) hash: Option<String>,
}

#[derive(Debug)]
struct RuleChunk {
    index: Index,
    rules: Vec<Arc<Rule>>,
}

impl Default for Policy {
    fn default() -> Self {
        Self::new(&[], None, &Arc::default(), None)
    }
}

impl Policy {
    /// Each rule takes over from the one of its name in `previous`.
    pub(super) fn new(
        definitions: &[Definition],
        hash: Option<String>,
        shared: &Arc<SharedState>,
        previous: Option<&Self>,
    ) -> Self {
        let rule = |definition: &Definition| {
            let mut earlier = previous.into_iter().flat_map(Self::rules);
            let same_name = earlier.find(|rule| rule.definition.name == definition.name);
            Arc::new(Rule::new(definition.clone(), shared, same_name))
        };
        let chunk = |definitions| RuleChunk {
            index: Index::new(definitions),
            rules: definitions.iter().map(rule).collect(),
        };
        let covering = |command| {
            definitions.iter().filter(move |rule| rule.conditions.commands.may_have(command))
        };
        let mut element_limits: Vec<_> =
            definitions.iter().filter_map(|rule| rule.elements_over).collect();
        element_limits.sort_unstable();
        element_limits.dedup();
        Self {
            chunks: definitions.chunks(CHUNK_LEN).map(chunk).collect(),
            watched: CommandMap::new(|command| covering(command).next().is_some()),
            enforced: CommandMap::new(|command| {
                covering(command).any(|rule| !rule.dry_run && rule.action != Action::Allow)
            }),
            element_limits,
            uses_sizes: definitions.iter().any(Definition::uses_sizes),
            hash,
        }
    }

    pub(super) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.chunks.iter().flat_map(|chunk| &chunk.rules).map(Arc::as_ref)
    }

    /// Whether any rule could match the command. Constant time.
    #[inline]
    pub fn watches(&self, command: Command) -> bool {
        self.watched[command]
    }

    /// Whether any rule that is enforced could refuse or change the command. Constant time.
    #[inline]
    pub fn enforces(&self, command: Command) -> bool {
        self.enforced[command]
    }

    /// Every `elements_over` of the policy, dry runs included, sorted.
    pub fn element_limits(&self) -> &[u64] {
        &self.element_limits
    }

    /// Whether any rule, dry runs included, has `elements_over` or is a `scan`.
    pub fn uses_sizes(&self) -> bool {
        self.uses_sizes
    }

    /// True if the index alone shows that [`Policy::evaluate`] would find no rule.
    #[inline(always)]
    pub fn rules_out(&self, context: &RequestContext) -> bool {
        self.chunks.iter().all(|chunk| chunk.index.candidates(context) == 0)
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

    /// Decides, spends rates, and counts and logs matches. `deferred_rules` gets each dry-run rule of which
    /// all holds but an `elements_over` that `context` cannot decide.
    pub fn evaluate(
        &self,
        context: &RequestContext,
        rates: &mut ConnectionRates,
        deferred_rules: &mut dyn FnMut(&Arc<Rule>),
    ) -> Verdict {
        if context.stage == Stage::Start {
            rates.start_large_request();
        }
        // A scan that may be meant for someone else must not shield the request from a later block.
        let mut uncertain_scan = None;
        for RuleChunk { index, rules } in &self.chunks {
            for number in members(index.candidates(context)) {
                match rules[number].evaluate(context, rates, deferred_rules) {
                    None => {}
                    Some(Verdict::Scan(rule))
                        if rule.definition.depends_on_unknown(context.unknown) =>
                    {
                        uncertain_scan.get_or_insert(Verdict::Scan(rule));
                    }
                    Some(block @ Verdict::Block(_)) => return block,
                    Some(verdict) => return uncertain_scan.unwrap_or(verdict),
                }
            }
        }
        uncertain_scan.unwrap_or(Verdict::Forward)
    }
}

impl RuleChunk {
    /// Breaks at a rule that is sure to decide.
    fn add_needs(&self, context: &RequestContext, needs: &mut Needs) -> ControlFlow<()> {
        let index = &self.index;
        let set = index.by_request(index.by_command[context.command], context);
        let rule = |number: usize| &self.rules[number].definition;
        let (mut reached, mut flow) = (set, ControlFlow::Continue(()));
        for number in members(index.by_identity(set & index.enforced, context)) {
            let rule = rule(number);
            if rule.failed_condition(context).is_some() {
                continue;
            }
            needs.login |= rule.shares_rate();
            needs.elements |= rule.uses_sizes();
            if rule.elements_over.is_none() && rule.rate_over.is_none() {
                reached &= !(!1 << number);
                flow = ControlFlow::Break(());
                break;
            }
        }
        let mut asking = members(reached & index.using_identity);
        needs.identity |=
            asking.any(|number| rule(number).failed_request_condition(context).is_none());
        flow
    }
}
