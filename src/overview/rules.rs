//! Turns a policy's report into rows, and adds up the rows of several proxies.

use std::cmp::Reverse;
use std::hash::Hash;

use super::rows::{CacheResults, Rule, RuleExample};
use crate::advice::Who;
use crate::client::Client;
use crate::key::{Naming, escape};
use crate::policy::{Action, CacheResult, Example, PolicyReport, RuleReport};
use crate::stats::{ClientIdentity, Row};

/// The most examples that a rule keeps for a whole fleet.
const FLEET_EXAMPLES: usize = 10;

impl Rule {
    /// In the policy's order, with keys and clients as `naming` shows them.
    pub fn list(policy: &PolicyReport, naming: &Naming) -> Vec<Self> {
        let example = |example: &Example| RuleExample {
            at: example.at,
            db: example.db,
            command: example.command.clone(),
            key: example.shown_key(naming),
            script: example.script.as_deref().map(escape),
            client: who(&example.client, naming),
            measured: example.measured.clone(),
        };
        let row = |rule: &RuleReport| Self {
            name: rule.name.clone(),
            action: rule.action.as_str().to_owned(),
            dry_run: rule.dry_run,
            expires: rule.expires,
            expired: rule.expired,
            matches: rule.matches,
            undecided: rule.undecided,
            fallbacks: (rule.fallbacks.iter().filter(|(_, count)| *count > 0))
                .map(|(reason, count)| (reason.as_str().to_owned(), *count))
                .collect(),
            cache: cache_results(rule),
            // A dry run holds no lease and edits no write, but it does follow a delay's rate.
            held: (rule.action == Action::Delay || is_enforced(rule, Action::Lease))
                .then_some(rule.held),
            refused: (rule.action == Action::Delay).then_some(rule.refused),
            unchanged: is_enforced(rule, Action::Ttl).then_some(rule.unchanged),
            examples: rule.examples.iter().map(example).collect(),
        };
        policy.rules.iter().map(row).collect()
    }
}

fn is_enforced(rule: &RuleReport, action: Action) -> bool {
    rule.action == action && !rule.dry_run
}

/// A dry run cannot tell which reads would have been in flight together, so it estimates nothing
/// for `coalesce`.
fn cache_results(rule: &RuleReport) -> Option<CacheResults> {
    let count = |wanted| {
        let found = rule.cache_results.iter().find(|(result, _)| *result == wanted);
        found.map_or(0, |(_, count)| *count)
    };
    (rule.action == Action::Cache || is_enforced(rule, Action::Coalesce))
        .then(|| CacheResults::new(CacheResult::ALL.map(count)))
}

impl CacheResults {
    /// The counts are in the order of [`CacheResult::ALL`].
    fn new([hits, coalesced, misses, bypassed]: [u64; 4]) -> Self {
        let saved = hits.saturating_add(coalesced);
        let reads = saved.saturating_add(misses).saturating_add(bypassed);
        let hit_ratio = (reads > 0).then(|| saved as f64 / reads as f64);
        Self { hits, coalesced, misses, bypassed, saved, hit_ratio }
    }

    fn plus(self, other: Self) -> Self {
        Self::new([
            self.hits.saturating_add(other.hits),
            self.coalesced.saturating_add(other.coalesced),
            self.misses.saturating_add(other.misses),
            self.bypassed.saturating_add(other.bypassed),
        ])
    }
}

/// Adds up the figures that are known.
fn sum<T>(one: Option<T>, other: Option<T>, add: fn(T, T) -> T) -> Option<T> {
    one.into_iter().chain(other).reduce(add)
}

fn who(client: &Client, naming: &Naming) -> Who {
    let process = client.process.get();
    Who::from(&ClientIdentity {
        name: naming.client(&client.name),
        user: naming.client(&client.user),
        library: naming.client(&client.library),
        address: client.address,
        process: process.map(|it| it.program.clone()).unwrap_or_default(),
        pid: process.map(|process| process.pid),
        ..ClientIdentity::default()
    })
}

/// Halfway through a rollout a rule is enforced on some proxies and a dry run on others, and so has
/// two rows.
impl Row for Rule {
    fn id(&self) -> impl Eq + Hash + use<> {
        (self.name.clone(), self.action.clone(), self.dry_run, self.expires)
    }

    fn absorb(&mut self, other: &Self) {
        self.expired &= other.expired;
        self.matches = self.matches.saturating_add(other.matches);
        self.undecided = self.undecided.saturating_add(other.undecided);
        self.cache = sum(self.cache, other.cache, CacheResults::plus);
        self.held = sum(self.held, other.held, u64::saturating_add);
        self.refused = sum(self.refused, other.refused, u64::saturating_add);
        self.unchanged = sum(self.unchanged, other.unchanged, u64::saturating_add);
        for (reason, count) in &other.fallbacks {
            let total = self.fallbacks.entry(reason.clone()).or_default();
            *total = total.saturating_add(*count);
        }
        self.examples.extend_from_slice(&other.examples);
        self.examples.sort_by_key(|example| Reverse(example.at));
        self.examples.truncate(FLEET_EXAMPLES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hit_ratio_of_a_fleet_weighs_each_proxy_by_its_reads() {
        let rule = |counts| Rule { cache: Some(CacheResults::new(counts)), ..Rule::default() };
        let mut total = rule([0; 4]);
        assert_eq!(total.cache.unwrap().hit_ratio, None);
        total.absorb(&rule([70, 10, 10, 0]));
        total.absorb(&rule([0, 0, 5, 5]));
        let cache = total.cache.unwrap();
        assert_eq!((cache.saved, cache.hit_ratio, total.held), (80, Some(0.8), None));
    }
}
