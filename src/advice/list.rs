//! Turns the detectors' candidates into the short list that people read.

use ahash::{HashMap, HashSet};

use super::candidate::{Candidate, Outcome};
use super::{Context, Finding, Kind, handling};
use crate::stats::Group;

/// More findings of one kind would bury the other kinds.
pub const MOST_OF_A_KIND: usize = 5;
/// From this many keys of one group on, the problem is the group's and not each key's.
const LIKE_KEYS: usize = 3;

pub(super) fn finish(mut candidates: Vec<Candidate>, context: &Context) -> Vec<Finding> {
    drop_repeats(&mut candidates);
    candidates.retain(|Candidate { finding, key, .. }| {
        !context.mutes(finding.kind, &finding.subject)
            && !key.as_ref().is_some_and(|key| context.mutes_key(finding.kind, key))
    });
    // The sort is stable, so each kind keeps the order that its detector gave it.
    candidates.sort_by_key(|candidate| (candidate.finding.severity, candidate.finding.kind));

    let mut listed: Vec<Finding> = Vec::new();
    let mut offered = HashSet::default();
    for mut candidate in merge_like_keys(candidates) {
        let kind = candidate.finding.kind;
        if listed.iter().filter(|other| other.kind == kind).count() == MOST_OF_A_KIND {
            continue;
        }
        handling::describe(&mut candidate, &context.rules);
        // Two findings can have one cure, and a policy cannot have two rules of one name.
        let rule = candidate.rule.filter(|rule| offered.insert(rule.name()));
        listed.push(Finding { rule: rule.map(|rule| rule.to_string()), ..candidate.finding });
    }
    listed
}

/// Keeps one candidate for each kind and subject, and none that only restates another.
fn drop_repeats(candidates: &mut Vec<Candidate>) {
    let id = |kind, candidate: &Candidate| {
        (kind, candidate.finding.db, candidate.finding.subject.clone())
    };
    // The worst is kept. But once a rule refuses the requests, the latest figures count, and those
    // come first.
    candidates.sort_by_key(|candidate| match candidate.outcome {
        Outcome::Refused { .. } => None,
        _ => Some(candidate.finding.severity),
    });
    let mut seen = HashSet::default();
    candidates.retain(|candidate| seen.insert(id(candidate.finding.kind, candidate)));
    candidates.retain(|candidate| {
        let causes: &[Kind] = match candidate.finding.kind {
            Kind::HotBytes => &[Kind::WholeRead],
            Kind::SlowCommand => &[Kind::WholeRead, Kind::BigDelete],
            _ => &[],
        };
        !causes.iter().any(|&cause| seen.contains(&id(cause, candidate)))
    });
}

/// Replaces findings that differ only in the key of one group by a finding about the group.
fn merge_like_keys(mut candidates: Vec<Candidate>) -> Vec<Candidate> {
    let id = |Candidate { finding, key, script, .. }: &Candidate| {
        let key = key.as_ref().filter(|_| script.is_none())?;
        let is_family = !matches!(&*key.group, Group::OTHER | "*");
        is_family.then(|| (finding.kind, finding.severity as u8, key.db, key.group.clone()))
    };
    let mut counts = HashMap::<_, usize>::default();
    candidates.iter().filter_map(id).for_each(|id| *counts.entry(id).or_default() += 1);
    let mut merged = HashSet::default();
    candidates.retain_mut(|candidate| match id(candidate) {
        Some(id) if counts[&id] >= LIKE_KEYS => {
            let is_first = merged.insert(id.clone());
            if is_first {
                widen(candidate, &id.3, counts[&id]);
            }
            is_first
        }
        _ => true,
    });
    candidates
}

fn widen(candidate: &mut Candidate, group: &str, keys: usize) {
    let Finding { subject, evidence, .. } = &mut candidate.finding;
    *evidence = format!("At least {keys} keys of this group are alike. For {subject}: {evidence}");
    group.clone_into(subject);
    // When many keys of a group are busy or big, that is how the app uses them. Refusing them all
    // would be an outage.
    let rule = candidate.rule.take().filter(|rule| !rule.refuses());
    candidate.rule = rule.and_then(|rule| rule.whole_group(group));
}
