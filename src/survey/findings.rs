//! What a survey found that is worth acting on. A group gives at most one finding of each kind.

use std::cmp::Reverse;
use std::time::{Duration, UNIX_EPOCH};

use super::expiries::Burst;
use super::tally::{GroupTally, Oversized, Tally, counted};
use crate::advice::{self, Context, Finding, Kind, MOST_OF_A_KIND, Severity};
use crate::key::{GroupId, escape};
use crate::stats::ValueType;
use crate::units::{Count, Size};

/// A group is meant to expire if its keys with a TTL outnumber the others by this much.
const USUALLY: u64 = 4;
/// Keys without a TTL pile up while the others expire, so an old fault leaves few keys with a TTL. A
/// group still gets a notice if its keys with a TTL reach both this number and this percentage.
const LEAST_WITH_TTL: u64 = 20;
const LEAST_PERCENT_WITH_TTL: u64 = 5;
const FOR_OTHER_TYPES: &str = "Split it into several smaller keys, and delete it with UNLINK.";

/// The findings that `context` does not mute.
pub fn findings(tally: &Tally, context: &Context) -> Vec<Finding> {
    let by_group = || tally.by_group.iter().map(|(&id, counts)| (id, counts));
    let bursts = tally.expiries.bursts(tally.began, tally.thresholds.avalanche_keys);
    let findings = [
        largest(context, bursts.iter().map(|burst| avalanche(tally, burst))),
        largest(context, by_group().filter_map(|(id, counts)| missing_ttl(tally, id, counts))),
        largest(
            context,
            by_group().filter_map(|(id, counts)| big_key(tally, id, &counts.big_collections)),
        ),
        largest(
            context,
            by_group().filter_map(|(id, counts)| big_key(tally, id, &counts.big_strings)),
        ),
    ];
    let mut findings = Vec::from_iter(findings.into_iter().flatten());
    findings.sort_by_key(|finding| finding.severity);
    findings
}

/// The largest findings that are not muted.
fn largest(context: &Context, sized: impl Iterator<Item = (u64, Finding)>) -> Vec<Finding> {
    let mut sized = Vec::from_iter(sized.filter(|(_, it)| !context.mutes(it.kind, &it.subject)));
    sized.sort_by_key(|(size, finding)| (finding.severity, Reverse(*size)));
    sized.into_iter().take(MOST_OF_A_KIND).map(|(_, finding)| finding).collect()
}

fn avalanche(tally: &Tally, burst: &Burst) -> (u64, Finding) {
    let start = UNIX_EPOCH + Duration::from_micros(burst.start.0);
    let evidence = format!(
        "{} expire within {} s of {}.",
        counted(burst.keys, "key"),
        burst.seconds,
        humantime::format_rfc3339_seconds(start),
    );
    let group = escape(tally.grouper.name(burst.group));
    (burst.keys, Finding::new(Kind::Avalanche, &group, evidence, advice::FOR_AVALANCHE))
}

fn missing_ttl(tally: &Tally, id: GroupId, counts: &GroupTally) -> Option<(u64, Finding)> {
    let GroupTally { with_ttl, without_ttl, .. } = *counts;
    let is_real_group = id != GroupId::OTHER && tally.grouper.name(id) != b"*";
    let enough = without_ttl >= tally.thresholds.writes_without_ttl.max(1);
    let severity = if with_ttl >= without_ttl * USUALLY {
        Severity::Warning
    } else if with_ttl
        >= LEAST_WITH_TTL.max((with_ttl + without_ttl) * LEAST_PERCENT_WITH_TTL / 100)
    {
        Severity::Notice
    } else {
        return None;
    };
    (enough && is_real_group).then(|| {
        let (lasting, others) = (counted(without_ttl, "key"), Count(with_ttl));
        let evidence = format!("This group has {lasting} without a TTL, and {others} with one.");
        let group = escape(tally.grouper.name(id));
        let found = Finding::new(Kind::MissingTtl, &group, evidence, advice::FOR_MISSING_TTL);
        (without_ttl, Finding { severity, ..found })
    })
}

fn big_key(tally: &Tally, id: GroupId, oversized: &Oversized) -> Option<(u64, Finding)> {
    let entry = oversized.largest.as_ref()?;
    let sample = &entry.sample;
    let (length, type_name) = (sample.length?, sample.kind.as_deref()?);
    let (kind, mut evidence) = if type_name == "string" {
        (Kind::BigString, format!("A string of {}", Size(length)))
    } else {
        let memory = sample.memory.map(|bytes| format!(" in {}", Size(bytes))).unwrap_or_default();
        let article = if type_name == "array" { "An" } else { "A" };
        (
            Kind::BigCollection,
            format!("{article} {type_name} of {} elements{memory}", Count(length)),
        )
    };
    evidence += if sample.expiry == Some(None) { ", with no TTL." } else { "." };
    if oversized.keys > 1 {
        let (keys, group) = (Count(oversized.keys), escape(tally.grouper.name(id)));
        evidence += &format!(" It is the largest of {keys} such keys in {group}.");
    }
    let key = tally.naming.key(&sample.name);
    let advice = ValueType::named(type_name).map_or(FOR_OTHER_TYPES, advice::for_big_key);
    let found = Finding::new(kind, &key, evidence, advice);
    Some((length, Finding { severity: Severity::Notice, db: Some(entry.db), ..found }))
}
