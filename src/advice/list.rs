//! Turns the detectors' candidates into the short list that people read.

use ahash::{HashMap, HashSet};

use super::candidate::{Candidate, Outcome};
use super::known_rule::KnownRule;
use super::{Context, Finding, Kind};
use crate::policy::Action;
use crate::stats::Group;

/// More findings of one kind would bury the other kinds.
pub const MOST_OF_A_KIND: usize = 5;
/// From this many keys of one group on, the problem is the group's and not each key's.
const LIKE_KEYS: usize = 3;

pub(super) fn select(mut candidates: Vec<Candidate>, context: &Context) -> Vec<Candidate> {
    drop_repeats(&mut candidates);
    candidates.retain(|Candidate { finding, key, .. }| {
        !context.mutes(finding.kind, &finding.subject)
            && !key.as_ref().is_some_and(|key| context.mutes_key(finding.kind, key))
    });
    // The sort is stable, so each kind keeps the order that its detector gave it.
    candidates.sort_by_key(|candidate| (candidate.finding.severity, candidate.finding.kind));

    let mut listed: Vec<Candidate> = Vec::new();
    for candidate in merge_like_keys(candidates) {
        let kind = candidate.finding.kind;
        if listed.iter().filter(|other| other.finding.kind == kind).count() < MOST_OF_A_KIND {
            let rule = candidate.rule.map(|rule| rule.for_each_of(context.proxies));
            listed.push(Candidate { rule, ..candidate });
        }
    }
    prefer_leases(&mut listed);
    listed
}

/// A policy cannot have two rules of one name. So a cure that two findings share is offered once,
/// and a rule whose name belongs to another gets a longer one.
pub(super) fn make_names_unique(listed: &mut [Candidate], in_force: &[KnownRule]) {
    let mut names = HashSet::from_iter(in_force.iter().map(|rule| rule.name.clone()));
    let mut cures = HashSet::default();
    for Candidate { rule: offer, .. } in listed {
        let Some(rule) = offer.take().filter(|rule| cures.insert(rule.digest())) else { continue };
        let rule = if names.contains(&rule.name()) { rule.with_digest_in_name() } else { rule };
        *offer = names.insert(rule.name()).then_some(rule);
    }
}

/// Keeps one candidate for each kind and subject, and none that only restates another.
fn drop_repeats(candidates: &mut Vec<Candidate>) {
    let id = |kind, candidate: &Candidate| {
        (kind, candidate.finding.db, candidate.finding.subject.clone())
    };
    // The worst is kept. But once a rule keeps the requests from Redis, the latest figures count, and
    // those come first.
    candidates.sort_by_key(|candidate| match candidate.outcome {
        Outcome::Refused { .. } | Outcome::Cached { .. } => None,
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

/// A key with a stampede is often hot too. Unless that does harm, only the lease is offered.
fn prefer_leases(listed: &mut [Candidate]) {
    let id = |Candidate { finding, .. }: &Candidate| (finding.db, finding.subject.clone());
    let offers_lease =
        |it: &&Candidate| it.rule.as_ref().is_some_and(|rule| rule.action == Action::Lease);
    let leased = HashSet::from_iter(listed.iter().filter(offers_lease).map(id));
    for candidate in listed.iter_mut().filter(|candidate| leased.contains(&id(candidate))) {
        candidate.give_way_to_lease();
    }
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
    candidate.rule = candidate.rule.take().and_then(|rule| match rule.action {
        // When many keys of a group are busy or big, that is how the app uses them. Refusing them
        // all would be an outage.
        _ if rule.can_refuse() => None,
        // These act only on the keys of the group that are hot or being rebuilt.
        Action::Cache | Action::Coalesce | Action::Lease => rule.group(group),
        _ => rule.whole_group(group),
    });
}
