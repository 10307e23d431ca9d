//! Keys and nodes that take far more than their share.

use super::rule::Rule;
use super::{Finding, Kind, SUSTAINED, Scene, percent};
use crate::stats::{HotKey, KeyTraffic, ValueType};
use crate::units::{Count, Size};

/// In ordinary skewed traffic the first key has up to about this many times the tenth's.
const ORDINARY_SKEW: u64 = 15;
/// A few large replies are heavy operations, not traffic.
const LEAST_REQUESTS: u64 = 10;

/// One of the two rankings.
struct Measure {
    of: fn(&KeyTraffic) -> u64,
    least_per_second: u64,
    least_percent: u64,
    total: u64,
    tenth: u64,
}

impl Measure {
    fn new(scene: Scene, of: fn(&KeyTraffic) -> u64, least_per_second: u64) -> Self {
        let mut all: Vec<_> = scene.counts.hot_keys.iter().map(|key| of(&key.tally)).collect();
        all.sort_unstable();
        let tenth = all.iter().rev().nth(9).copied().unwrap_or(0);
        let (total, least_percent) = (of(&scene.counts.keys()), scene.thresholds.hot_percent);
        Self { of, least_per_second, least_percent, total, tenth }
    }

    fn rate(&self, key: &HotKey) -> f64 {
        key.seen.per_second((self.of)(&key.tally))
    }

    fn share(&self, key: &HotKey) -> u64 {
        percent((self.of)(&key.tally), self.total)
    }

    fn is_hot(&self, key: &HotKey) -> bool {
        let (amount, least) = ((self.of)(&key.tally), self.least_per_second);
        let stands_out = amount / ORDINARY_SKEW >= self.tenth
            || self.share(key) >= self.least_percent.saturating_mul(4);
        amount >= least.saturating_mul(SUSTAINED)
            && self.rate(key) >= least as f64
            && self.share(key) >= self.least_percent
            && stands_out
    }
}

pub(super) fn keys(scene: Scene) -> Vec<Finding> {
    let Scene { counts, thresholds, .. } = scene;
    let requests = Measure::new(scene, |tally| tally.requests, thresholds.hot_requests_per_second);
    let bytes = Measure::new(scene, KeyTraffic::bytes, thresholds.hot_bytes_per_second.0);
    let often = counts.hot_keys.iter().filter(|key| requests.is_hot(key));
    let mut large: Vec<_> = counts.hot_keys.iter().filter(|key| bytes.is_hot(key)).collect();
    // Small values add up to many bytes only by being asked for often, which is said already.
    large.retain(|key| {
        key.tally.requests >= LEAST_REQUESTS
            && (mean_bytes(key) >= thresholds.big_bytes || !requests.is_hot(key))
    });
    large.sort_by_key(|key| std::cmp::Reverse(key.tally.bytes()));
    let often = often.map(|key| by_requests(key, &requests));
    often.chain(large.into_iter().map(|key| by_bytes(key, &bytes))).collect()
}

fn mean_bytes(key: &HotKey) -> Size {
    Size(key.tally.bytes() / key.tally.requests.max(1))
}

fn value_type(key: &HotKey) -> Option<ValueType> {
    key.callers.iter().find_map(|caller| ValueType::of(caller.command))
}

fn by_requests(key: &HotKey, measure: &Measure) -> Finding {
    let tally = &key.tally;
    let (kind, what, count) = if tally.writes > tally.reads() {
        (Kind::HotWrites, "writes", tally.writes)
    } else {
        (Kind::HotReads, "reads", tally.reads())
    };
    let advice = match (kind, value_type(key)) {
        (Kind::HotReads, _) if tally.misses > tally.hits => {
            "Most reads find nothing. Remember that in the app for a second or so."
        }
        (Kind::HotReads, _) if tally.writes > tally.reads() / 10 => {
            "It changes too often to cache for long. Read it from replicas, or keep it in the app \
             for a few milliseconds."
        }
        (Kind::HotReads, _) => {
            "Cache it in the app for a second or so (CLIENT TRACKING keeps such a cache fresh), \
             or read it from replicas."
        }
        (_, Some(ValueType::List | ValueType::Stream)) => {
            "Split the queue into several keys, and push many items with each command."
        }
        (_, Some(ValueType::Set | ValueType::Zset)) => {
            "Split it into several keys by a hash of the member, or batch the writes in the app."
        }
        _ => {
            "If it is a counter, split it into several keys and add them up on reading. Otherwise \
             gather the changes in the app and write less often."
        }
    };
    let evidence = format!(
        "{} requests a second, {}% of all requests to keys; {}% are {what}.",
        Count(measure.rate(key) as u64),
        measure.share(key),
        percent(count, tally.requests),
    );
    finding(kind, key, evidence, advice)
}

fn by_bytes(key: &HotKey, measure: &Measure) -> Finding {
    let advice = match value_type(key) {
        _ if key.tally.bytes_in > key.tally.bytes_out => {
            "Write only what changed, as fields of a hash, or compress the value."
        }
        Some(ValueType::Hash) => "Fetch only the fields that are needed, with HMGET.",
        Some(ValueType::String) | None => {
            "Shrink or compress the value, split it into a hash and fetch only the fields that \
             are needed, or cache it in the app."
        }
        Some(_) => "Fetch a smaller range, or cache the result in the app.",
    };
    let evidence = format!(
        "{} a second, {}% of all bytes, at {} for each of {} requests.",
        Size(measure.rate(key) as u64),
        measure.share(key),
        mean_bytes(key),
        Count(key.tally.requests),
    );
    finding(Kind::HotBytes, key, evidence, advice)
}

fn finding(kind: Kind, key: &HotKey, mut evidence: String, advice: &str) -> Finding {
    if let Some(node) = &key.key.node {
        evidence += &format!(" It is on node {node}.");
    }
    let halved = key.callers.first().and_then(|caller| {
        let rule = Rule::on(caller.command)?.key(&key.key)?;
        let rate = key.seen.per_second(key.tally.requests) / 2.0;
        Some(rule.rate_over(rate).with("rate_per", "key").block("cool"))
    });
    Finding { rule: halved, ..Finding::about(kind, &key.key, evidence, advice) }
        .by(&key.callers, key.since)
}

pub(super) fn node(Scene { counts, thresholds, .. }: Scene) -> Option<Finding> {
    let (busiest, others) = counts.nodes.split_first().filter(|(_, others)| !others.is_empty())?;
    let rest = others.iter().fold(0, |sum, node| node.load.requests.saturating_add(sum));
    let requests = busiest.load.requests;
    let times = requests as f64 * others.len() as f64 / rest.max(1) as f64;
    if times < thresholds.node_skew
        || counts.span.per_second(requests) < thresholds.hot_requests_per_second as f64
        || requests < thresholds.hot_requests_per_second.saturating_mul(SUSTAINED)
    {
        return None;
    }
    let mut evidence = format!(
        "It serves {}% of the requests to {} nodes, {times:.1} times the mean of the others.",
        percent(requests, requests.saturating_add(rest)),
        counts.nodes.len(),
    );
    let leader = counts.hot_keys.iter().find(|key| key.key.node.as_ref() == Some(&busiest.address));
    let share = leader.map_or(0, |key| percent(key.tally.requests, requests));
    if let Some(key) = leader {
        evidence += &format!(" Its busiest key, {}, has {share}% of them.", key.key.name);
    }
    let cause = leader.filter(|_| share >= 25);
    let advice = if cause.is_some() {
        "Moving slots would only move the problem. Cache or split that key, or read it from \
         replicas."
    } else {
        "Look for a hash tag that puts too many keys in one slot. If there is none, move slots to \
         the other nodes."
    };
    // Clients are known only for ranked keys. Where the load is spread, those may be bystanders'.
    let callers = cause.into_iter().flat_map(|key| &key.callers);
    let since = cause.map_or(counts.span.first, |key| key.since);
    Some(Finding::new(Kind::SkewedNode, &busiest.address, evidence, advice).by(callers, since))
}
