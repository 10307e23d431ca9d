//! Turns a policy's report into rows, and adds up the rows of several proxies.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::rows::{Rule, RuleExample};
use crate::key::Naming;
use crate::policy::{Example, PolicyReport, RuleReport};
use crate::stats;

/// The most examples that a rule keeps for a whole fleet.
const FLEET_EXAMPLES: usize = 10;

impl Rule {
    /// In the policy's order, with keys and clients as `naming` shows them.
    pub fn list(policy: &PolicyReport, naming: &Naming) -> Vec<Self> {
        let example = |example: &Example| RuleExample {
            at: example.at,
            db: example.db,
            command: example.command.clone(),
            key: example.key.as_ref().map(|key| naming.key(key)),
            client: (&stats::Who {
                name: naming.client(&example.client.name),
                user: naming.client(&example.client.user),
                library: naming.client(&example.client.library),
                address: example.client.address,
            })
                .into(),
            measured: example.measured.clone(),
        };
        let row = |rule: &RuleReport| Self {
            name: rule.name.clone(),
            action: rule.action.as_str().to_owned(),
            dry_run: rule.dry_run,
            matches: rule.matches,
            undecided: rule.undecided,
            fallbacks: (rule.fallbacks.iter().filter(|(_, count)| *count > 0))
                .map(|(reason, count)| (reason.as_str().to_owned(), *count))
                .collect(),
            examples: rule.examples.iter().map(example).collect(),
        };
        policy.rules.iter().map(row).collect()
    }

    /// Adds each of `more` to its row, or appends it. Halfway through a rollout a rule is enforced
    /// on some proxies and a dry run on others, and so has two rows.
    pub fn merge(rules: &mut Vec<Self>, more: Vec<Self>) {
        let id = |rule: &Self| (rule.name.clone(), rule.action.clone(), rule.dry_run);
        let mut places: HashMap<_, _> = rules.iter().map(id).zip(0..).collect();
        for rule in more {
            let place = *places.entry(id(&rule)).or_insert(rules.len());
            match rules.get_mut(place) {
                Some(same) => rule.add_to(same),
                None => rules.push(rule),
            }
        }
    }

    fn add_to(self, same: &mut Self) {
        same.matches = same.matches.saturating_add(self.matches);
        same.undecided = same.undecided.saturating_add(self.undecided);
        for (reason, count) in self.fallbacks {
            let sum = same.fallbacks.entry(reason).or_default();
            *sum = sum.saturating_add(count);
        }
        same.examples.extend(self.examples);
        same.examples.sort_by_key(|example| Reverse(example.at));
        same.examples.truncate(FLEET_EXAMPLES);
    }
}
