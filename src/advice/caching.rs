//! Ways in which a cache fails to protect the database behind it.
//!
//! keyweir cannot see that database, so it has no evidence of the harm. These findings are therefore
//! warnings, except for a flood of misses that is large enough to load any database.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use super::candidate::{Candidate, Outcome};
use super::interval::{Interval, is_load, is_sustained, percent, seconds, sum, times};
use super::rule::Rule;
use super::workloads::{has_queue_name, holds_counters, is_membership_test, misses_are_normal};
use super::{Kind, Severity};
use crate::stats::{Expiry, Group, Span};
use crate::units::Count;

pub const FOR_AVALANCHE: &str = "Vary each TTL at random by about a tenth (jitter), so that the keys \
                                 are not all rebuilt at once.";
pub const FOR_MISSING_TTL: &str = "A plain SET removes a key's TTL, so these keys will never expire. \
                                   Add EX or KEEPTTL to the write.";

/// It takes this many writes with a TTL to show that a group normally has one.
const USUAL: u64 = 20;
/// Keys that are written steadily also expire steadily. A peak is this many times that rate.
const PEAK: f64 = 3.0;

pub(super) fn floods(interval: Interval) -> Vec<Candidate> {
    let mut groups: Vec<_> = interval.counts.groups.iter().collect();
    groups.sort_by_key(|group| Reverse(group.tally.misses));
    groups.into_iter().filter_map(|group| flood(group, interval)).collect()
}

fn flood(group: &Group, interval: Interval) -> Option<Candidate> {
    let Interval { counts, thresholds, snapshot } = interval;
    let (tally, since) = (&group.tally, group.missing_since?);
    let share = percent(tally.misses, tally.misses.saturating_add(tally.hits));
    let keys = counts.hot_keys.iter().filter(|key| key.key.group == group.name);
    let is_flood = is_sustained(tally.misses, group.seen, thresholds.misses_per_second)
        && share >= thresholds.miss_percent
        // A cold cache is filled after each miss.
        && tally.writes < tally.misses / 2
        // One key that is missing is a hot key.
        && keys.map(|key| key.tally.misses).max().unwrap_or(0) < tally.misses / 2;
    if !is_flood {
        return None;
    }
    let rate = group.seen.per_second(tally.misses);
    let evidence = format!(
        "{share}% of its reads missed, {} a second for {}. They asked for many different keys, and \
         few of those were written afterwards.",
        Count(rate as u64),
        seconds(group.seen),
    );
    let (severity, advice) = if misses_are_normal(snapshot, &group.name) {
        let advice = "This looks like a deny list or a set of flags, where a miss is the normal \
                      answer. If it is a cache, each miss probably goes on to the database: cache \
                      the absence with a short TTL.";
        (Severity::Notice, advice)
    } else {
        let advice = "Each miss probably goes on to the database. Cache the absence with a short \
                      TTL, or check the ids first, for example with a Bloom filter.";
        let is_load = is_load(rate, thresholds.misses_per_second);
        (if is_load { Severity::Critical } else { Severity::Warning }, advice)
    };
    let command = group.missers.first().map(|caller| caller.command);
    let candidate = Candidate::new(Kind::MissFlood, &group.name, evidence, advice)
        .rated(severity, since)
        .sent_by(&group.missers, tally.misses);
    let rule = command.filter(|_| severity != Severity::Notice).and_then(|command| {
        let mut rule = Rule::block("throttle", command)?.group(&group.name)?;
        let name = candidate.finding.clients.first().and_then(|client| client.who.name.as_deref());
        // A masked or escaped name would match no client.
        if let Some(name) = name.filter(|name| !name.contains(['#', '\\', '[', '*', '?'])) {
            rule = rule.with("client_names", vec![name]);
        }
        Some(rule.rate_over(rate / 2.0))
    });
    Some(Candidate { rule, command, outcome: Outcome::of(tally, group.seen), ..candidate })
}

pub(super) fn stampedes(interval: Interval) -> Vec<Candidate> {
    let advice = "Let one client rebuild it under a lock (SET with NX and EX) while the others \
                  wait or use the old value. Or refresh it before it expires.";
    let candidates = interval.counts.stampedes.iter().map(|stampede| {
        let evidence = format!(
            "{} reads missed it at once, and then {} writes set it. That happened {} {}.",
            Count(stampede.misses),
            Count(stampede.writes),
            times(stampede.count),
            interval.label(),
        );
        Candidate::about(Kind::Stampede, &stampede.key, evidence, advice)
            .rated(Severity::Warning, stampede.seen.first)
            .sent_by(&stampede.callers, stampede.writes.saturating_mul(stampede.count))
    });
    candidates.collect()
}

pub(super) fn expiries(interval: Interval) -> Vec<Candidate> {
    // A job queue sets the TTLs of its own keys, and nobody rebuilds those.
    let groups = interval.counts.groups.iter().filter(|group| !has_queue_name(&group.name));
    let groups = groups.filter_map(|group| Some((group, group.expiry.as_deref()?)));
    let about = |(group, expiry)| {
        [avalanche(group, expiry, interval), missing_ttl(group, expiry, interval)]
    };
    groups.flat_map(about).flatten().collect()
}

fn avalanche(group: &Group, expiry: &Expiry, interval: Interval) -> Option<Candidate> {
    // A burst of writes seldom stays within one second of the clock.
    let two_seconds = |first: u32| {
        let within = expiry.deadlines.iter().filter(|at| at.second.wrapping_sub(first) <= 1);
        (sum(within.map(|deadline| deadline.keys)), first)
    };
    let (keys, second) = expiry.deadlines.iter().map(|at| two_seconds(at.second)).max()?;
    let span = Span { last: interval.counts.span.last, ..expiry.with_ttl_seen };
    let ttls = expiry.with_ttl.saturating_add(expiry.ttl_only);
    let is_peak = expiry.deadlines[0].keys as f64 >= span.per_second(ttls) * PEAK;
    // An app that calls EXPIREAT on keys which hold no cached value means them to end together.
    let is_meant = holds_counters(group)
        || is_membership_test(&group.name, &[])
        || expiry.with_absolute_ttl > ttls / 2 && expiry.with_ttl == 0 && expiry.without_ttl == 0;
    if keys < interval.thresholds.avalanche_keys || !is_peak || is_meant {
        return None;
    }
    let moment = SystemTime::UNIX_EPOCH + Duration::from_secs(second.into());
    let evidence = format!(
        "At least {} keys that were written {} expire within two seconds of {}.",
        Count(keys),
        interval.label(),
        humantime::format_rfc3339_seconds(moment)
    );
    let candidate = Candidate::new(Kind::Avalanche, &group.name, evidence, FOR_AVALANCHE);
    Some(candidate.rated(Severity::Warning, span.first).sent_by(&expiry.with_ttl_callers, ttls))
}

fn missing_ttl(group: &Group, expiry: &Expiry, interval: Interval) -> Option<Candidate> {
    let least = interval.thresholds.writes_without_ttl.max(1);
    // An EXPIRE may have followed the write.
    let without_ttl = expiry.without_ttl.saturating_sub(expiry.ttl_only);
    let removed = expiry.ttl_removed.min(without_ttl);
    let is_family = !matches!(&*group.name, Group::OTHER | "*");
    let is_unusual = without_ttl >= least && expiry.with_ttl >= without_ttl.max(USUAL);
    if !is_family || !(is_unusual || removed.min(expiry.with_ttl) >= least) {
        return None;
    }
    let mut evidence = format!(
        "{} writes {} had no TTL, while {} had one.",
        Count(without_ttl),
        interval.label(),
        Count(expiry.with_ttl),
    );
    if removed > 0 {
        evidence += &format!(" {} of them removed the TTL of an existing key.", Count(removed));
    }
    let candidate = Candidate::new(Kind::MissingTtl, &group.name, evidence, FOR_MISSING_TTL)
        .rated(Severity::Warning, expiry.without_ttl_seen.first);
    Some(candidate.sent_by(&expiry.without_ttl_callers, expiry.without_ttl))
}
