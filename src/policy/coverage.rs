//! What the rules of a policy can do to each command, worked out once when the policy is loaded.
//!
//! A session asks these questions for nearly every request, so each answer is one table look-up.

use super::Definition;
use crate::clock::Moment;
use crate::command::Command;

/// What the rules can do to one command. Rules that had expired at loading are left out.
#[derive(Debug, Default)]
pub(super) struct Coverage {
    pub is_watched: bool,
    pub is_enforced: bool,
    pub may_refuse: bool,
    pub refuses_by_key: bool,
    pub is_scanned: bool,
    /// The command may write, and a dry run of a `cache` must hear of writes.
    pub feeds_estimate: bool,
    /// A rule has a rate, needs a size, or is a dry run, so it must see each request by itself.
    pub counts_each: bool,
    /// Every `elements_over`, dry runs included, in rising order.
    pub element_limits: Vec<u64>,
}

impl Coverage {
    pub fn new(command: Command, rules: &[Definition], now: Moment) -> Self {
        let mut coverage = Self::default();
        for rule in rules {
            let when = &rule.conditions;
            if rule.has_expired(now) {
                continue;
            }
            if rule.estimates_hits() && command.has_keys() && !command.is_in("read") {
                (coverage.is_watched, coverage.feeds_estimate) = (true, true);
            }
            if !when.commands.may_have(command) {
                continue;
            }
            coverage.is_watched = true;
            coverage.counts_each |= rule.rate_over.is_some() || rule.uses_sizes() || rule.dry_run;
            coverage.element_limits.extend(rule.elements_over);
            if !rule.dry_run {
                coverage.is_enforced |= !rule.action.exempts();
                coverage.may_refuse |= when.can_refuse;
                coverage.refuses_by_key |= when.can_refuse && !when.keys.is_empty();
                coverage.is_scanned |= rule.action.scans();
            }
        }
        coverage.element_limits.sort_unstable();
        coverage.element_limits.dedup();
        coverage
    }
}
