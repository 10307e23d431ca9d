//! Findings: what in a snapshot is worth acting on, who is behind it, and what to do.
//!
//! They are worked out from the snapshot alone, so a fleet and a log get them as a proxy does, and
//! they show no name that the snapshot hides. `docs/findings.md` states each condition.

mod caching;
mod context;
mod finding;
mod heavy;
mod hot;
mod mute;
mod rule;
mod shares;
mod size;
mod stalls;

use ahash::HashSet;

pub use caching::{FOR_AVALANCHE, FOR_MISSING_TTL};
pub use context::Context;
pub use finding::{Finding, Kind, Severity};
pub use mute::Mute;
pub use shares::{ClientShare, CommandShare, Who};
pub use size::for_big_key;

use crate::clock::Moment;
use crate::stats::{Counts, Snapshot, Thresholds};

/// More of one kind would bury the other kinds.
pub const MOST_OF_A_KIND: usize = 5;
/// A rate counts once it has added up to this many seconds' worth of its threshold.
const SUSTAINED: u64 = 5;

/// Everything worth acting on, the worst first.
pub fn findings(snapshot: &Snapshot, thresholds: &Thresholds) -> Vec<Finding> {
    findings_in(snapshot, thresholds, &Context::default())
}

/// Everything worth acting on, the worst first.
pub fn findings_in(
    snapshot: &Snapshot,
    thresholds: &Thresholds,
    context: &Context,
) -> Vec<Finding> {
    let window = &snapshot.window;
    let present = snapshot.recent.as_ref().map_or(Moment(0), |recent| recent.span.first);
    let scene = |counts| Scene { counts, thresholds, present };

    // A rate is judged on the last seconds first, where a quiet past does not dilute it.
    let mut all = snapshot.recent.as_ref().map_or_else(Vec::new, |recent| rates(scene(recent)));
    for mut finding in rates(scene(window)) {
        if snapshot.recent.is_some() {
            finding.severity = Severity::Warning;
            finding.evidence += " It has eased since.";
        }
        all.push(finding);
    }
    all.extend(heavy::findings(scene(window)));
    all.extend(caching::stampedes(scene(window)));
    all.extend(caching::expiries(scene(window)));
    all.extend(size::findings(scene(window)));
    all.extend(stalls::upstream(context));
    all.retain(|finding| !context.mutes(finding.kind, &finding.subject));

    // Stable, so each kind keeps its own order.
    all.sort_by_key(|finding| (finding.severity, finding.kind));
    let mut seen = HashSet::default();
    all.retain(|finding| seen.insert((finding.kind, finding.db, finding.subject.clone())));
    // Reading a big key whole is the cause of its bytes.
    all.retain(|Finding { kind, db, subject, .. }| {
        *kind != Kind::HotBytes || !seen.contains(&(Kind::WholeRead, *db, subject.clone()))
    });
    let mut listed: Vec<Finding> = Vec::new();
    for mut finding in all {
        // Two findings can have one cure, and a policy cannot have two rules of one name.
        let name = |finding: &Finding| Some(finding.rule.as_ref()?.lines().nth(1)?.to_owned());
        if listed.iter().any(|other| name(other) == name(&finding)) {
            finding.rule = None;
        }
        if listed.iter().filter(|other| other.kind == finding.kind).count() < MOST_OF_A_KIND {
            listed.push(finding);
        }
    }
    listed
}

fn rates(scene: Scene) -> Vec<Finding> {
    let all = hot::keys(scene).into_iter().chain(hot::node(scene)).chain(caching::floods(scene));
    all.map(|finding| Finding { severity: Severity::Critical, ..finding }).collect()
}

/// What is judged, and by what.
#[derive(Clone, Copy)]
struct Scene<'a> {
    counts: &'a Counts,
    thresholds: &'a Thresholds,
    /// What happened from here on counts as happening now.
    present: Moment,
}

impl Scene<'_> {
    /// The severity of harm that was last done at `last`.
    fn severity(self, last: Moment) -> Severity {
        if last >= self.present { Severity::Critical } else { Severity::Warning }
    }
}

/// Rounded down.
fn percent(part: u64, whole: u64) -> u64 {
    (u128::from(part) * 100 / u128::from(whole.max(part).max(1))) as u64
}

#[cfg(test)]
mod tests;
