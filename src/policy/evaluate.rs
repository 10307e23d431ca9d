//! Finds the rule that decides a request.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::index::{GROUP, Index, members};
use super::rule::Shared;
use super::{Action, ConnectionRates, Definition, Needs, RequestContext, Rule, Stage, Verdict};
use crate::command::{Command, CommandMap};

/// One whole policy. It never changes: a reload makes another.
#[derive(Debug)]
pub struct Policy {
    groups: Vec<Group>,
    watched: CommandMap<bool>,
    enforced: CommandMap<bool>,
    element_limits: Vec<u64>,
    uses_sizes: bool,
    /// Of its file; `None` without one.
    pub(super) hash: Option<String>,
}

#[derive(Debug)]
struct Group {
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
        shared: &Arc<Shared>,
        previous: Option<&Self>,
    ) -> Self {
        let rule = |definition: &Definition| {
            let mut earlier = previous.into_iter().flat_map(Self::rules);
            let namesake = earlier.find(|rule| rule.definition.name == definition.name);
            Arc::new(Rule::new(definition.clone(), shared, namesake))
        };
        let group = |definitions| Group {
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
            groups: definitions.chunks(GROUP).map(group).collect(),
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
        self.groups.iter().flat_map(|group| &group.rules).map(Arc::as_ref)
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
    pub fn rules_out(&self, facts: &RequestContext) -> bool {
        self.groups.iter().all(|group| group.index.candidates(facts) == 0)
    }

    /// Has no side effects, and ignores `facts.elements` and `facts.logged_in`.
    ///
    /// `login` and `elements` are for the identity in `facts`, so ask again once that has changed.
    pub fn needs(&self, facts: &RequestContext) -> Needs {
        let mut needs = Needs::default();
        let is_needy =
            |Group { index, .. }: &Group| index.by_command[facts.command] & index.needy != 0;
        if self.groups.iter().any(is_needy) {
            let _ = self.groups.iter().try_for_each(|group| group.add_needs(facts, &mut needs));
        }
        needs
    }

    /// Decides, spends rates, and counts and logs matches. `put_off` gets each dry-run rule of which
    /// all holds but an `elements_over` that `facts` cannot decide.
    pub fn evaluate(
        &self,
        facts: &RequestContext,
        rates: &mut ConnectionRates,
        put_off: &mut dyn FnMut(&Arc<Rule>),
    ) -> Verdict {
        if facts.stage == Stage::Start {
            rates.start_large_request();
        }
        // A scan that may be meant for someone else must not shield the request from a later block.
        let mut presumed = None;
        for Group { index, rules } in &self.groups {
            for number in members(index.candidates(facts)) {
                match rules[number].evaluate(facts, rates, put_off) {
                    None => {}
                    Some(Verdict::Scan(rule)) if rule.definition.is_in_doubt(facts.unknown) => {
                        presumed.get_or_insert(Verdict::Scan(rule));
                    }
                    Some(block @ Verdict::Block(_)) => return block,
                    Some(verdict) => return presumed.unwrap_or(verdict),
                }
            }
        }
        presumed.unwrap_or(Verdict::Forward)
    }
}

impl Group {
    /// Breaks at a rule that is sure to decide.
    fn add_needs(&self, facts: &RequestContext, needs: &mut Needs) -> ControlFlow<()> {
        let index = &self.index;
        let set = index.by_request(index.by_command[facts.command], facts);
        let rule = |number: usize| &self.rules[number].definition;
        let (mut reached, mut flow) = (set, ControlFlow::Continue(()));
        for number in members(index.by_identity(set & index.enforced, facts)) {
            let rule = rule(number);
            if rule.miss(facts).is_some() {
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
        let mut asking = members(reached & index.asking_identity);
        needs.identity |= asking.any(|number| rule(number).request_miss(facts).is_none());
        flow
    }
}
