//! Findings: what is worth acting on, who is behind it, and what to do.
//!
//! They are worked out from a snapshot and a [`Context`] alone. So a fleet and a recorded log get
//! them in the same way as one proxy, and they show no name that the snapshot hides.
//!
//! Each detector (`stalls`, `heavy`, `slow`, `hot`, `caching` and `size`) reads the counts of an
//! `Interval` and returns `Candidate`s. `list` then mutes, merges and sorts them, and `handling`
//! compares each with the policy. `draft` makes a whole policy of their rules instead.
//! `docs/findings.md` states every condition.

mod caching;
mod candidate;
mod context;
mod draft;
mod finding;
mod globs;
mod handling;
mod heavy;
mod hot;
mod interval;
mod known_rule;
mod list;
mod mute;
mod rule;
mod rule_test;
mod shares;
mod size;
mod slow;
mod stalls;
mod undivided;
mod workloads;

pub use caching::{FOR_AVALANCHE, FOR_MISSING_TTL};
pub use context::Context;
pub use draft::comment as toml_comment;
pub use finding::{Finding, Kind, Severity};
pub use list::MOST_OF_A_KIND;
pub use mute::Mute;
pub use shares::{ClientShare, CommandShare, Who};
pub use size::for_big_key;
pub use workloads::{is_busy_by_design, misses_are_normal};

use crate::stats::{Snapshot, Thresholds};
use candidate::Candidate;
use interval::Interval;

/// Everything worth acting on, the worst first.
pub fn findings_in(
    snapshot: &Snapshot,
    thresholds: &Thresholds,
    context: &Context,
) -> Vec<Finding> {
    let mut listed = candidates(snapshot, thresholds, context);
    listed.iter_mut().for_each(|candidate| handling::describe(candidate, &context.rules));
    list::make_names_unique(&mut listed, &context.rules);
    listed.into_iter().map(Candidate::into_finding).collect()
}

/// The text of a policy file, with a rule for each finding that has a cure.
pub fn draft_policy(snapshot: &Snapshot, thresholds: &Thresholds, context: &Context) -> String {
    let mut listed = candidates(snapshot, thresholds, context);
    list::make_names_unique(&mut listed, &[]);
    draft::write(&listed, &snapshot.window, context)
}

fn candidates(snapshot: &Snapshot, thresholds: &Thresholds, context: &Context) -> Vec<Candidate> {
    let window = Interval { counts: &snapshot.window, snapshot, thresholds };
    let recent = snapshot.recent.as_ref().map(|counts| Interval { counts, ..window });

    // Rates are judged on the last seconds first, where a quiet past does not dilute them.
    let mut candidates = recent.map_or_else(Vec::new, rates);
    for mut candidate in rates(window) {
        if recent.is_some() {
            let finding = &mut candidate.finding;
            finding.severity = finding.severity.max(Severity::Warning);
            // While Redis hangs no request completes, which is no sign that the load has eased.
            if context.stalls.is_empty() {
                finding.evidence += " It has eased since.";
            }
        }
        candidates.push(candidate);
    }
    candidates.extend(stalls::upstream(context));
    candidates.extend(stalls::external(window));
    candidates.extend(heavy::operations(window));
    candidates.extend(slow::long_runs(window));
    candidates.extend(caching::stampedes(window));
    candidates.extend(caching::expiries(window));
    candidates.extend(size::big_keys(window));
    list::select(candidates, context)
}

fn rates(interval: Interval) -> Vec<Candidate> {
    let mut candidates = hot::keys(interval);
    candidates.extend(hot::node(interval));
    candidates.extend(caching::floods(interval));
    candidates.extend(slow::steady_load(interval));
    candidates
}

#[cfg(test)]
mod tests;
