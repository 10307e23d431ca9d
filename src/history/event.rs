//! Events: starts, stops and changes of the policy. They often explain why an incident ended.

use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::key::escape;
use crate::policy::{PolicyReport, RuleReport};

/// An event names at most this many rules in each of its lists.
const MAX_RULES: usize = 5;

/// It is also a row of the API, so its field names are a promise to users.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub at: Moment,
    /// `start`, `stop`, `policy` or `policy-rejected`.
    pub kind: String,
    /// It names rules, and never a key.
    pub text: String,
}

impl Event {
    fn new(at: Moment, kind: &str, text: String) -> Self {
        Self { at, kind: kind.to_owned(), text }
    }

    pub(super) fn start(at: Moment, policy: &PolicyReport) -> Self {
        let policy = match &policy.hash {
            Some(hash) => format!("with policy {hash}.{}", list("Rules", policy.rules.iter())),
            None => "without a policy.".to_owned(),
        };
        Self::new(at, "start", format!("keyweir {} started {policy}", env!("CARGO_PKG_VERSION")))
    }

    pub(super) fn stop(at: Moment) -> Self {
        Self::new(at, "stop", "keyweir stopped.".to_owned())
    }

    /// What happened to the policy between two reports, the second of which was made `now`.
    pub(super) fn between(now: Moment, old: &PolicyReport, new: &PolicyReport) -> Vec<Self> {
        let reloaded_at = new.reloaded_at.filter(|_| new.reloaded_at != old.reloaded_at);
        let at = reloaded_at.map_or(now, |at| at.min(now));
        let mut events = Vec::new();
        if new.reload_failures > old.reload_failures {
            // The error may quote a key, so it is left to the log.
            let text = "The policy file was rejected, and the last good policy stayed in force.";
            events.push(Self::new(at, "policy-rejected", text.to_owned()));
        }
        let before = |rule: &RuleReport| old.rules.iter().find(|old| old.name == rule.name);
        let added = new.rules.iter().filter(|rule| before(rule).is_none());
        let changed =
            new.rules.iter().filter(|rule| before(rule).is_some_and(|it| differs(it, rule)));
        let expired = new
            .rules
            .iter()
            .filter(|rule| rule.expired && before(rule).is_some_and(|it| !it.expired));
        let removed = old.rules.iter().filter(|old| new.rules.iter().all(|it| it.name != old.name));
        let changes = list("Added", added)
            + &list("Changed", changed)
            + &list("Removed", removed)
            + &list("Expired", expired);
        if new.hash != old.hash || !changes.is_empty() {
            let hash = new.hash.as_deref().unwrap_or_default();
            events.push(Self::new(at, "policy", format!("Policy {hash} is in force.{changes}")));
        }
        events
    }
}

fn differs(old: &RuleReport, new: &RuleReport) -> bool {
    (old.digest, old.dry_run, old.expires) != (new.digest, new.dry_run, new.expires)
}

/// Such as ` Added: no-keys (block, dry run).`, or nothing if there are no rules.
fn list<'a>(label: &str, mut rules: impl Iterator<Item = &'a RuleReport>) -> String {
    let describe = |rule: &RuleReport| {
        let dry_run = if rule.dry_run { ", dry run" } else { "" };
        format!("{} ({}{dry_run})", escape(rule.name.as_bytes()), rule.action.as_str())
    };
    let named = Vec::from_iter(rules.by_ref().take(MAX_RULES).map(describe)).join(", ");
    match rules.count() {
        _ if named.is_empty() => String::new(),
        0 => format!(" {label}: {named}."),
        more => format!(" {label}: {named} and {more} more."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::LivePolicy;

    #[test]
    fn a_change_names_the_rules_that_it_adds_changes_and_removes() {
        let report = |rules: &[(&str, &str)]| {
            let rule = |(name, rest): &(&str, &str)| {
                format!(
                    "[[rule]]\nname = '{name}'\ncommands = ['KEYS']\naction = 'block'\n{rest}\n"
                )
            };
            LivePolicy::from_text(&String::from_iter(rules.iter().map(rule))).unwrap().report()
        };
        let old = report(&[("same", ""), ("trial", "dry_run = true"), ("gone", "")]);
        let new = report(&[("same", ""), ("trial", ""), ("new", "dry_run = true")]);
        assert_eq!(Event::between(Moment(1), &old, &old), []);
        let text = &Event::between(Moment(1), &old, &new)[0].text;
        let changes = "Added: new (block, dry run). Changed: trial (block). Removed: gone (block).";
        assert!(text.ends_with(changes), "{text}");
        let reloaded = PolicyReport { reloaded_at: Some(Moment(3)), ..new };
        assert_eq!(Event::between(Moment(5), &old, &reloaded)[0].at, Moment(3));
    }
}
