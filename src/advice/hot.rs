//! Keys and cluster nodes that take far more than their share of the traffic.

use std::cmp::Reverse;

use super::candidate::{Candidate, Outcome};
use super::interval::{Interval, is_load, is_sustained, percent, seconds, sum};
use super::rule::Rule;
use super::workloads::{is_membership_test, is_queue, must_be_exact};
use super::{Kind, Severity};
use crate::policy::Action;
use crate::stats::{HotKey, KeyTraffic, NodeCounts, ValueType};
use crate::units::{Count, Size};

/// In a healthy cache, the busiest key has up to about this many times the traffic of the tenth.
const ORDINARY_SKEW: u64 = 15;
/// Fewer large replies than this are heavy operations, and not yet traffic.
const LEAST_REQUESTS: u64 = 10;
/// By default, a larger reply is neither cached nor coalesced.
const LARGEST_CACHED: Size = Size(1 << 20);

const FOR_CACHE: &str = "A cache rule answers the reads from keyweir's memory until the key changes. If \
    the key is written through another proxy or directly on Redis, reads can return the old value \
    for a moment. If that is not acceptable, use a coalesce rule instead.";
const FOR_COALESCE: &str = "It changes often, or it looks like a lock, a counter or a deny list, so it \
    should not be cached. A coalesce rule lets reads that arrive together share one request to \
    Redis, and is never stale.";

/// The ranking by requests, or the one by bytes.
struct Ranking {
    of: fn(&KeyTraffic) -> u64,
    least_per_second: u64,
    least_percent: u64,
    total: u64,
    tenth: u64,
}

impl Ranking {
    fn new(interval: Interval, of: fn(&KeyTraffic) -> u64, least_per_second: u64) -> Self {
        let Interval { counts, thresholds, .. } = interval;
        let mut all: Vec<_> = counts.hot_keys.iter().map(|key| of(&key.tally)).collect();
        all.sort_unstable();
        let tenth = all.iter().rev().nth(9).copied().unwrap_or(0);
        let (total, least_percent) = (of(&counts.keys()), thresholds.hot_percent);
        Self { of, least_per_second, least_percent, total, tenth }
    }

    fn rate(&self, key: &HotKey) -> u64 {
        key.seen.per_second((self.of)(&key.tally)) as u64
    }

    fn share(&self, key: &HotKey) -> u64 {
        percent((self.of)(&key.tally), self.total)
    }

    fn is_hot(&self, key: &HotKey) -> bool {
        let amount = (self.of)(&key.tally);
        let stands_out = amount / ORDINARY_SKEW >= self.tenth
            || self.share(key) >= self.least_percent.saturating_mul(4);
        is_sustained(amount, key.seen, self.least_per_second)
            && self.share(key) >= self.least_percent
            && stands_out
    }
}

pub(super) fn keys(interval: Interval) -> Vec<Candidate> {
    let Interval { counts, thresholds, .. } = interval;
    let requests = Ranking::new(interval, |key| key.requests, thresholds.hot_requests_per_second);
    let bytes = Ranking::new(interval, KeyTraffic::bytes, thresholds.hot_bytes_per_second.0);
    // Idle workers poll queues that do not exist, and scripts declare keys that they never touch.
    let often = counts.hot_keys.iter().filter(|key| requests.is_hot(key)).filter(|key| {
        key.tally.neutral <= key.tally.requests / 2 || interval.harm(&key.tally, key.seen).is_some()
    });
    let mut large: Vec<_> = counts.hot_keys.iter().filter(|key| bytes.is_hot(key)).collect();
    // A small value has many bytes only because it has many requests, which is its own finding.
    large.retain(|key| {
        key.tally.requests >= LEAST_REQUESTS
            && (mean_bytes(key) >= thresholds.big_bytes || !requests.is_hot(key))
    });
    large.sort_by_key(|key| Reverse(key.tally.bytes()));
    let often = often.map(|key| by_requests(key, &requests, interval));
    often.chain(large.into_iter().map(|key| by_bytes(key, &bytes, interval))).collect()
}

fn mean_bytes(key: &HotKey) -> Size {
    Size(key.tally.bytes() / key.tally.requests.max(1))
}

fn value_type(key: &HotKey) -> Option<ValueType> {
    key.commands.iter().find_map(|used| ValueType::of(used.command))
}

/// The action that can answer most of the key's requests without Redis, and without harm to the app.
fn way_to_share(key: &HotKey, interval: Interval) -> Option<Action> {
    let (tally, main) = (&key.tally, key.commands.first()?.command);
    let can_share = Action::Cache.applies_to(main)
        && tally.writes.saturating_add(tally.neutral) <= tally.reads() / 2
        && mean_bytes(key) < LARGEST_CACHED
        && !is_queue(&key.key, interval);
    // A script may write the keys that it declares, so its runs count as writes here.
    let may_be_old = tally.writes.saturating_add(tally.neutral) <= tally.reads() / 10
        && !must_be_exact(&key.key.name, &key.commands)
        && !must_be_exact(&key.key.group, &[]);
    can_share.then_some(if may_be_old { Action::Cache } else { Action::Coalesce })
}

fn by_requests(key: &HotKey, ranking: &Ranking, interval: Interval) -> Candidate {
    let (tally, main) = (&key.tally, key.commands.first());
    let is_read = tally.reads() >= tally.writes && tally.reads() > 0
        || main.is_some_and(|used| used.command.name().ends_with("_ro"));
    let sharing = way_to_share(key, interval);
    let advice = match value_type(key) {
        _ if is_queue(&key.key, interval) => {
            "It looks like a job queue, where one busy key is normal. If Redis cannot keep up, \
             split the queue into several keys, or push many jobs with each command."
        }
        _ if sharing == Some(Action::Cache) => FOR_CACHE,
        _ if sharing == Some(Action::Coalesce) => FOR_COALESCE,
        _ if is_read && tally.misses > tally.hits => {
            "Most reads find nothing. Let the app remember that for a second or so."
        }
        _ if is_read && tally.writes > tally.reads() / 10 => {
            "It changes too often to cache for long. Read it from replicas, or keep it in the app \
             for a few milliseconds."
        }
        _ if is_read => {
            "keyweir cannot cache these reads. Cache them in the app for a second or so, or send \
             them to replicas."
        }
        Some(ValueType::Set | ValueType::Zset) => {
            "Split it into several keys by a hash of the member, or batch the writes in the app."
        }
        _ => {
            "If it is a counter, split it into several keys and add them up on reading. Otherwise \
             gather the changes in the app and write less often."
        }
    };
    let mut evidence = format!(
        "It had {} requests a second, measured over {}. That is {}% of all requests to keys.",
        Count(ranking.rate(key)),
        seconds(key.seen),
        ranking.share(key),
    );
    if let Some(used) = main {
        let share = percent(used.requests, tally.requests);
        evidence += &format!(" {share}% of its requests were {}.", used.command);
    }
    let kind = if is_read { Kind::HotReads } else { Kind::HotWrites };
    judge(Candidate::about(kind, &key.key, evidence, advice), key, interval)
}

fn by_bytes(key: &HotKey, ranking: &Ranking, interval: Interval) -> Candidate {
    let advice = match value_type(key) {
        _ if is_queue(&key.key, interval) => {
            "It looks like a job queue. Put an id in each job, and keep the large data elsewhere."
        }
        _ if key.tally.bytes_in > key.tally.bytes_out => {
            "Write only what changed, as fields of a hash, or compress the value."
        }
        Some(ValueType::Hash) => "Fetch only the fields that are needed, with HMGET.",
        Some(ValueType::Json) => "Give JSON.GET a path, so that it returns only what is needed.",
        Some(ValueType::String) | None => {
            "Shrink or compress the value, split it into a hash and fetch only the fields that \
             are needed, or cache it in the app."
        }
        Some(_) => "Fetch a smaller range, or cache the result in the app.",
    };
    let evidence = format!(
        "It moved {} a second, measured over {}. That is {}% of all bytes. Its {} requests averaged {}.",
        Size(ranking.rate(key)),
        seconds(key.seen),
        ranking.share(key),
        Count(key.tally.requests),
        mean_bytes(key),
    );
    let advice = match way_to_share(key, interval) {
        Some(Action::Cache) => format!("{advice} {FOR_CACHE}"),
        Some(_) => format!("{advice} {FOR_COALESCE}"),
        None => advice.to_owned(),
    };
    judge(Candidate::about(Kind::HotBytes, &key.key, evidence, &advice), key, interval)
}

/// Adds the severity, the clients and the rule.
fn judge(mut candidate: Candidate, key: &HotKey, interval: Interval) -> Candidate {
    let (tally, harm) = (&key.tally, interval.harm(&key.tally, key.seen));
    let is_queue = is_queue(&key.key, interval);
    // A cache that is refilled after each write lets a few requests through, however many there are.
    let reached = tally.reached_redis();
    let is_relieved = reached <= tally.requests / 10
        || reached < tally.requests / 2
            && key.seen.per_second(reached) < interval.thresholds.hot_requests_per_second as f64;
    let severity = match (&harm, is_queue) {
        (Some(_), false) => Severity::Critical,
        (Some(_), true) => Severity::Warning,
        (None, _) if is_queue || is_relieved => Severity::Notice,
        (None, _) => Severity::Warning,
    };
    let evidence = &mut candidate.finding.evidence;
    match &harm {
        Some(harm) => *evidence += &format!(" {harm}"),
        None if is_relieved => {}
        None => *evidence += " This rate does no harm yet, so there is no hurry.",
    }
    if let Some(node) = &key.key.node {
        *evidence += &format!(" It is on node {node}.");
    }

    let command = key.commands.first().map(|used| used.command);
    let half = key.seen.per_second(tally.requests) / 2.0;
    // A delay slows the app down, and refuses what would wait too long. So it needs evidence of harm.
    let may_delay =
        harm.is_some() && !is_queue && !is_membership_test(&key.key.name, &key.commands);
    let rule = command.and_then(|command| match way_to_share(key, interval) {
        Some(action) => {
            let hot_from = half.min(interval.thresholds.hot_requests_per_second as f64).max(1.0);
            Rule::share_reads(action, command, hot_from)?.key(&key.key)
        }
        None => Rule::delay(command, half, "key").filter(|_| may_delay)?.key(&key.key),
    });
    let outcome = match candidate.finding.kind {
        Kind::HotWrites => Outcome::of(tally, key.seen),
        _ => Outcome::of_reads(tally, key.seen),
    };
    Candidate { rule, command, outcome, is_harmless: harm.is_none(), ..candidate }
        .rated(severity, key.since)
        .with_clients(&key.callers, &key.breakdown())
}

pub(super) fn node<'a>(interval: Interval<'a>) -> Option<Candidate> {
    let Interval { counts, thresholds, .. } = interval;
    let keys_on = |node: &'a NodeCounts| {
        counts.hot_keys.iter().filter(|key| key.key.node.as_ref() == Some(&node.address))
    };
    // A node's count includes the requests that keyweir answered by itself.
    let load = |node: &'a NodeCounts| {
        let kept = keys_on(node).map(|key| key.tally.requests - key.tally.reached_redis());
        node.load.requests.saturating_sub(sum(kept))
    };
    let busiest = counts.nodes.iter().max_by_key(|node| load(node))?;
    let (requests, others) = (load(busiest), counts.nodes.len() - 1);
    let rest = sum(counts.nodes.iter().map(load)).saturating_sub(requests);
    let times = requests as f64 * others as f64 / rest.max(1) as f64;
    let least = thresholds.hot_requests_per_second;
    if others == 0 || times < thresholds.node_skew || !is_sustained(requests, counts.span, least) {
        return None;
    }
    let mut evidence = format!(
        "It served {}% of the requests to {} nodes {}, {times:.1} times the mean of the others.",
        percent(requests, requests.saturating_add(rest)),
        counts.nodes.len(),
        interval.label(),
    );
    let leader = keys_on(busiest).max_by_key(|key| key.tally.reached_redis());
    let share = leader.map_or(0, |key| percent(key.tally.reached_redis(), requests));
    if let Some(key) = leader {
        evidence += &format!(" Its busiest key, {}, had {share}% of them.", key.key.name);
    }
    let cause = leader.filter(|_| share >= 25);
    let advice = if cause.is_some() {
        "Moving slots would only move the problem. Cache or split that key, or read it from \
         replicas."
    } else {
        "Look for a hash tag that puts too many keys in one slot. If there is none, move slots to \
         the other nodes."
    };
    let is_loaded = is_load(counts.span.per_second(requests), least);
    let severity = if is_loaded { Severity::Critical } else { Severity::Warning };
    let candidate = Candidate::new(Kind::SkewedNode, &busiest.address, evidence, advice);
    // Clients are known only for single keys, so they are named only if one key is the cause.
    Some(match cause {
        Some(key) => {
            candidate.rated(severity, key.since).with_clients(&key.callers, &key.breakdown())
        }
        None => candidate.rated(severity, counts.span.first),
    })
}
