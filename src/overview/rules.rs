//! Turns a policy's report into rows, and adds up the rows of several proxies.

use std::cmp::Reverse;
use std::hash::Hash;

use super::rows::{Rule, RuleExample};
use crate::advice::Who;
use crate::client::Client;
use crate::key::{Naming, escape};
use crate::policy::{Example, PolicyReport, RuleReport};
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
            examples: rule.examples.iter().map(example).collect(),
        };
        policy.rules.iter().map(row).collect()
    }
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
        for (reason, count) in &other.fallbacks {
            let sum = self.fallbacks.entry(reason.clone()).or_default();
            *sum = sum.saturating_add(*count);
        }
        self.examples.extend_from_slice(&other.examples);
        self.examples.sort_by_key(|example| Reverse(example.at));
        self.examples.truncate(FLEET_EXAMPLES);
    }
}
