//! Ways in which a cache fails the database behind it.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use super::rule::Rule;
use super::{Finding, Kind, SUSTAINED, Scene, percent};
use crate::stats::{Expiry, Group, Span};
use crate::units::Count;

pub const FOR_AVALANCHE: &str =
    "Add jitter to the TTL, a tenth or so at random, so that the keys are not all rebuilt at once.";
pub const FOR_MISSING_TTL: &str =
    "A plain SET removes a key's TTL, so these keys stay for ever. Give EX, or KEEPTTL.";

/// Fewer writes with a TTL do not show what is usual.
const USUAL: u64 = 20;
/// Keys that are written steadily expire steadily. A peak is this many times that rate.
const PEAK: f64 = 3.0;

pub(super) fn floods(scene: Scene) -> Vec<Finding> {
    let mut groups: Vec<_> = scene.counts.groups.iter().collect();
    groups.sort_by_key(|group| Reverse(group.tally.misses));
    groups.into_iter().filter_map(|group| flood(group, scene)).collect()
}

fn flood(group: &Group, Scene { counts, thresholds, .. }: Scene) -> Option<Finding> {
    let (tally, since) = (&group.tally, group.missing_since?);
    let rate = group.seen.per_second(tally.misses);
    let share = percent(tally.misses, tally.misses.saturating_add(tally.hits));
    let of_one_key = counts.hot_keys.iter().filter(|key| key.key.group == group.name);
    let is_flood = tally.misses >= thresholds.misses_per_second.saturating_mul(SUSTAINED)
        && rate >= thresholds.misses_per_second as f64
        && share >= thresholds.miss_percent
        // A cold cache is filled after each miss, and one missing key is a hot key.
        && tally.writes < tally.misses / 2
        && of_one_key.map(|key| key.tally.misses).max().unwrap_or(0) < tally.misses / 2;
    if !is_flood {
        return None;
    }
    let evidence = format!(
        "{share}% of reads miss, {} a second, on many different keys, and few are written after.",
        Count(rate as u64)
    );
    let advice = "Each miss probably goes on to the database. Cache the absence with a short TTL, \
                  or check ids first, against a Bloom filter if need be.";
    let rule = group.missers.first().and_then(|caller| {
        let mut rule = Rule::on(caller.command)?.group(&group.name)?;
        let name = &caller.client.name;
        if !name.is_empty() && !name.contains(['#', '\\', '[', '*', '?']) {
            rule = rule.with("client_names", vec![name.as_str()]);
        }
        Some(rule.rate_over(rate / 2.0).block("throttle"))
    });
    let finding = Finding { rule, ..Finding::new(Kind::MissFlood, &group.name, evidence, advice) };
    Some(finding.by(&group.missers, since))
}

pub(super) fn stampedes(scene: Scene) -> Vec<Finding> {
    let advice = "Let one client rebuild it under a lock (SET with NX and EX) while the others \
                  wait or use the old value, or refresh it before it expires.";
    let findings = scene.counts.stampedes.iter().map(|herd| {
        let (misses, writes) = (Count(herd.misses), Count(herd.writes));
        let mut evidence = format!("{misses} reads missed it at once, and then {writes} wrote it.");
        if herd.count > 1 {
            evidence += &format!(" That happened {} times.", Count(herd.count));
        }
        let finding = Finding::about(Kind::Stampede, &herd.key, evidence, advice);
        Finding { severity: scene.severity(herd.seen.last), ..finding }
            .by(&herd.callers, herd.seen.first)
    });
    findings.collect()
}

pub(super) fn expiries(scene: Scene) -> Vec<Finding> {
    let groups = scene.counts.groups.iter();
    let groups = groups.filter_map(|group| Some((&*group.name, group.expiry.as_deref()?)));
    let about = |(name, expiry)| [avalanche(name, expiry, scene), missing_ttl(name, expiry, scene)];
    groups.flat_map(about).flatten().collect()
}

fn avalanche(group: &str, expiry: &Expiry, scene: Scene) -> Option<Finding> {
    // A burst of writes is seldom inside one second of the clock.
    let two_seconds = |first: u32| {
        let within = expiry.deadlines.iter().filter(|at| at.second.wrapping_sub(first) <= 1);
        (within.fold(0, |sum, deadline| deadline.keys.saturating_add(sum)), first)
    };
    let (keys, second) = expiry.deadlines.iter().map(|at| two_seconds(at.second)).max()?;
    let span = Span { last: scene.counts.span.last, ..expiry.with_ttl_seen };
    let steady = span.per_second(expiry.with_ttl.saturating_add(expiry.ttl_only));
    if keys < scene.thresholds.avalanche_keys || (expiry.deadlines[0].keys as f64) < steady * PEAK {
        return None;
    }
    let moment = SystemTime::UNIX_EPOCH + Duration::from_secs(second.into());
    let evidence = format!(
        "At least {} keys were set to expire within two seconds of {}.",
        Count(keys),
        humantime::format_rfc3339_seconds(moment)
    );
    let finding = Finding::new(Kind::Avalanche, group, evidence, FOR_AVALANCHE);
    Some(finding.by(&expiry.with_ttl_callers, span.first))
}

fn missing_ttl(group: &str, expiry: &Expiry, scene: Scene) -> Option<Finding> {
    // An EXPIRE may have followed the write.
    let bare = expiry.without_ttl.saturating_sub(expiry.ttl_only);
    let is_family = group != Group::OTHER && group != "*";
    if !is_family
        || bare < scene.thresholds.writes_without_ttl.max(1)
        || expiry.with_ttl < bare.max(USUAL)
    {
        return None;
    }
    let evidence =
        format!("{} writes had no TTL, where {} had one.", Count(bare), Count(expiry.with_ttl));
    let finding = Finding::new(Kind::MissingTtl, group, evidence, FOR_MISSING_TTL);
    Some(finding.by(&expiry.without_ttl_callers, expiry.without_ttl_seen.first))
}
