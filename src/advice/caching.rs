//! Ways in which a cache fails to protect the database behind it.
//!
//! keyweir cannot see that database, so it has no evidence of the harm. These findings are therefore
//! warnings, except for a flood of misses that is large enough to load any database.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use super::candidate::{Candidate, Outcome};
use super::interval::{Interval, is_load, is_sustained, percent, seconds, sum, times};
use super::rule::{Rule, round};
use super::workloads::{
    has_queue_name, holds_counters, is_membership_test, misses_are_normal, must_be_exact,
};
use super::{Kind, Severity};
use crate::command::Command;
use crate::stats::{Expiry, Group, Span, Stampede, ValueType};
use crate::units::Count;

pub const FOR_AVALANCHE: &str = "Vary each TTL at random by about a tenth (jitter), so that the keys \
                                 are not all rebuilt at once.";
pub const FOR_MISSING_TTL: &str = "A key without a TTL never expires. A plain SET gives a new key no \
    TTL, and removes the TTL of an existing key. Add EX or KEEPTTL to the write.";

/// It takes this many writes with a TTL to show that a group normally has one.
const USUAL: u64 = 20;
/// Keys that are written steadily also expire steadily. A peak is this many times that rate.
const PEAK: f64 = 3.0;
/// A `ttl` rule adds no jitter to a shorter TTL, in seconds.
const SHORTEST_JITTERED: u64 = 60;
/// A longer TTL, in seconds, is the app's way of saying "for ever".
const LONGEST_DEFAULT_TTL: u64 = 366 * 86_400;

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
    let one_key =
        keys.max_by_key(|key| key.tally.misses).filter(|key| key.tally.misses >= tally.misses / 2);
    let is_flood = is_sustained(tally.misses, group.seen, thresholds.misses_per_second)
        && share >= thresholds.miss_percent
        // A cold cache is filled after each miss.
        && tally.writes < tally.misses / 2
        // One key that is missing is a hot key. A rule that shares its reads cures that finding,
        // but the app still misses as often as before.
        && one_key.is_none_or(|key| key.tally.cached > key.tally.requests / 2);
    if !is_flood {
        return None;
    }
    let is_normal = misses_are_normal(snapshot, &group.name);
    if is_normal && one_key.is_some() {
        return None;
    }
    let rate = group.seen.per_second(tally.misses);
    let which = match one_key {
        Some(key) => format!(
            "Most asked for {}. A rule keeps those reads from Redis, but the app still finds nothing.",
            key.key.name
        ),
        None => "They asked for many different keys, and few of those were written afterwards."
            .to_owned(),
    };
    let evidence = format!(
        "{share}% of its reads missed, {} a second, measured over {}. {which}",
        Count(rate as u64),
        seconds(group.seen),
    );
    let (severity, advice) = if is_normal {
        let advice = "This looks like a deny list, or like flags, locks or the results of jobs, where a \
                      miss is the normal answer. If it is a cache, each miss probably goes on to \
                      the database: cache the absence with a short TTL.";
        (Severity::Notice, advice)
    } else if one_key.is_some() {
        let advice = "If the app asks its database after each miss, store a placeholder under that \
                      key, with a short TTL. If the key is meant to be missing, mute this finding.";
        (Severity::Warning, advice)
    } else {
        let advice = "Each miss probably goes on to the database. Cache the absence with a short \
                      TTL, or check the ids first, for example with a Bloom filter. Until then, a \
                      delay rule slows the reads down. Use a block rule only if they may fail.";
        let is_load = is_load(rate, thresholds.misses_per_second);
        (if is_load { Severity::Critical } else { Severity::Warning }, advice)
    };
    let command = group.missers.first().map(|caller| caller.command);
    let candidate = Candidate::new(Kind::MissFlood, &group.name, evidence, advice)
        .rated(severity, since)
        .sent_by(&group.missers, tally.misses);
    let rule =
        command.filter(|_| severity != Severity::Notice && one_key.is_none()).and_then(|command| {
            let name =
                candidate.finding.clients.first().and_then(|client| client.who.name.as_deref());
            Some(Rule::delay(command, rate / 2.0, "rule")?.group(&group.name)?.client(name))
        });
    let outcome = Outcome::of(tally, group.seen);
    Some(Candidate { rule, command, outcome, group: Some(group.name.clone()), ..candidate })
}

pub(super) fn stampedes(interval: Interval) -> Vec<Candidate> {
    let advice = "Let one client rebuild it while the others wait. A lease rule does that for GET, \
                  without a change to the app. Or rebuild it under a lock (SET with NX and EX), or \
                  refresh it before it expires.";
    let candidates = interval.counts.stampedes.iter().map(|stampede| {
        let evidence = format!(
            "{} reads missed this key at the same time, and then {} writes set it. That happened {} {}.",
            Count(stampede.misses),
            Count(stampede.writes),
            times(stampede.count),
            interval.label(),
        );
        let candidate = Candidate::about(Kind::Stampede, &stampede.key, evidence, advice);
        Candidate { rule: lease(stampede, interval), command: Command::named("get"), ..candidate }
            .rated(Severity::Warning, stampede.seen.first)
            .sent_by(&stampede.callers, stampede.writes.saturating_mul(stampede.count))
    });
    candidates.collect()
}

/// A rule that holds GETs for about twice as long as the slowest rebuild took.
fn lease(Stampede { key, callers, .. }: &Stampede, interval: Interval) -> Option<Rule> {
    let is_read_by_get = match interval.hot_key(key) {
        Some(row) => row.commands.iter().any(|used| used.command.name() == "get"),
        None => callers.iter().any(|by| ValueType::of(by.command) == Some(ValueType::String)),
    };
    if !is_read_by_get || must_be_exact(&key.name, &[]) || has_queue_name(&key.name) {
        return None;
    }
    let rebuilds = interval.counts.rebuilds.iter().filter(|rebuild| rebuild.key.id() == key.id());
    let slowest = rebuilds.map(|rebuild| rebuild.absent.duration()).max().unwrap_or_default();
    let millis = round(slowest.as_millis() as u64 * 2).clamp(500, 10_000);
    Rule::lease(Duration::from_millis(millis)).key(key)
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
    let rule = jitter(group, expiry, keys / interval.thresholds.avalanche_keys.max(1));
    let cure = match rule {
        Some(_) => " A ttl rule does that for new writes, by making each TTL a little shorter.",
        None => "",
    };
    let advice = format!("{FOR_AVALANCHE}{cure}");
    let candidate = Candidate::new(Kind::Avalanche, &group.name, evidence, &advice);
    let candidate = Candidate { rule, ..candidate }.rated(Severity::Warning, span.first);
    Some(candidate.sent_by(&expiry.with_ttl_callers, ttls))
}

/// A rule that spreads an avalanche which is `times_too_big` for two seconds. `None` for the TTLs
/// that a `ttl` rule leaves alone, and for keys that must last their full time.
fn jitter(group: &Group, expiry: &Expiry, times_too_big: u64) -> Option<Rule> {
    let (ttl, ttls) =
        (u64::from(expiry.longest_ttl), expiry.with_ttl.saturating_add(expiry.ttl_only));
    let is_relative = expiry.with_absolute_ttl <= ttls / 2;
    if ttl < SHORTEST_JITTERED || !is_relative || must_be_exact(&group.name, &[]) {
        return None;
    }
    // Twice the seconds that would just be enough.
    let needed = times_too_big.saturating_add(1).saturating_mul(4);
    let percent = [10, 20].into_iter().find(|percent| ttl * percent / 100 >= needed);
    Rule::jitter(percent.unwrap_or(50)).group(&group.name)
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
        "This group had {} writes without a TTL, and {} with one, {}.",
        Count(without_ttl),
        Count(expiry.with_ttl),
        interval.label(),
    );
    if removed > 0 {
        evidence += &format!(" {} of them removed the TTL of an existing key.", Count(removed));
    }
    let rule = default_ttl(group, expiry);
    let cure = match rule {
        Some(_) => {
            " A ttl rule gives such writes the longest TTL that the group uses. Add it only if \
             all of these keys may expire. For the keys that are already there, run \
             `keyweir purge` with --without-ttl and --expire."
        }
        None => "",
    };
    let advice = format!("{FOR_MISSING_TTL}{cure}");
    let candidate = Candidate::new(Kind::MissingTtl, &group.name, evidence, &advice);
    let candidate =
        Candidate { rule, ..candidate }.rated(Severity::Warning, expiry.without_ttl_seen.first);
    Some(candidate.sent_by(&expiry.without_ttl_callers, expiry.without_ttl))
}

/// A rule under which no key expires sooner than the app lets any key of the group.
fn default_ttl(group: &Group, expiry: &Expiry) -> Option<Rule> {
    let mut writers = expiry.without_ttl_callers.iter().map(|caller| caller.command.name());
    let longest = u64::from(expiry.longest_ttl);
    let is_curable = writers.any(|name| matches!(name, "set" | "mset"))
        && (1..=LONGEST_DEFAULT_TTL).contains(&longest)
        && !must_be_exact(&group.name, &group.commands);
    // A TTL that comes from a point in time changes every second.
    let unit = [3600, 60].into_iter().find(|unit| longest > unit * 2).unwrap_or(1);
    let ttl = Duration::from_secs(longest.next_multiple_of(unit));
    Rule::default_ttl(ttl).group(&group.name).filter(|_| is_curable)
}
