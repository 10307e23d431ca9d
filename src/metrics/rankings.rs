//! The gauges whose labels the traffic chooses: the leading keys, scripts and clients.

use std::collections::BTreeMap;

use super::admission::{Admission, Ranked};
use super::catalog::Name;
use super::families::Families;
use crate::advice::{self, Context, Kind};
use crate::sketch::Weight;
use crate::stats::{BigKey, Calls, ClientIdentity, Counts, HotKey, Key};

/// Remembers, for each gauge, which series it has shown.
#[derive(Debug, Default)]
pub(super) struct Rankings([Admission; 9]);

impl Rankings {
    pub fn collect(&mut self, counts: &Counts, context: &Context, families: &mut Families) {
        let requests = |calls: &Calls| counts.span.per_second(calls.requests);
        let time = |calls: &Calls| time_ratio(counts, calls.time_micros);
        let rankings = [
            (Name::HotKeyRequests, hot(counts, |weight| weight.requests)),
            (Name::HotKeyBytes, hot(counts, |weight| weight.bytes)),
            (Name::HotKeyTime, costly(counts)),
            (Name::BigKeyBytes, big(counts, |big| big.bytes)),
            (Name::BigKeyElements, big(counts, |big| big.elements)),
            (Name::ScriptRequests, scripts(counts, requests)),
            (Name::ScriptTime, scripts(counts, time)),
            (Name::ClientRequests, clients(counts, requests)),
            (Name::ClientTime, clients(counts, time)),
        ];
        let expected = counts.hot_keys.iter().filter(|hot| is_expected(hot, context));
        let expected = Vec::from_iter(expected.map(|hot| key_labels(&hot.key)));
        let mut cached = cached_ratios(counts);
        let mut withheld = 0;
        for ((name, mut ranking), admission) in rankings.into_iter().zip(&mut self.0) {
            // Ties must fall the same way in each scrape, or they would use up the allowance.
            ranking.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
            withheld += admission.admit(counts.span.last, &mut ranking);
            for (series, value) in ranking {
                let labels = Vec::from_iter(series.iter().map(String::as_str));
                families.value(name, &labels, value);
                if matches!(name, Name::HotKeyRequests) && expected.contains(&series) {
                    families.count(Name::HotKeyExpected, &labels, true);
                }
                let is_traffic = matches!(name, Name::HotKeyRequests | Name::HotKeyBytes);
                if is_traffic && let Some(ratio) = cached.remove(&series) {
                    families.value(Name::HotKeyCached, &labels, ratio);
                }
            }
        }
        families.count(Name::Withheld, &[], withheld as u64);
    }
}

fn is_expected(hot: &HotKey, context: &Context) -> bool {
    advice::is_busy_by_design(hot)
        || [Kind::HotReads, Kind::HotWrites].iter().any(|&kind| context.mutes_key(kind, &hot.key))
}

/// By the labels of each key that had a read answered without Redis.
fn cached_ratios(counts: &Counts) -> BTreeMap<Vec<String>, f64> {
    let cached = counts.hot_keys.iter().filter(|hot| hot.tally.cached > 0);
    let ratio = |hot: &HotKey| hot.tally.cached as f64 / hot.tally.requests.max(1) as f64;
    cached.map(|hot| (key_labels(&hot.key), ratio(hot))).collect()
}

fn key_labels(key: &Key) -> Vec<String> {
    vec![key.db.to_string(), key.name.to_string()]
}

fn time_ratio(counts: &Counts, microseconds: u64) -> f64 {
    counts.span.per_second(microseconds) / 1e6
}

/// The keys of which more was seen than may have been missed. In uniform traffic there are none.
fn hot(counts: &Counts, by: fn(Weight) -> u64) -> Vec<Ranked> {
    let ranked = counts.hot_keys.iter().filter_map(|hot| {
        let seen = by(hot.tally.weight());
        (seen > by(hot.error)).then(|| (key_labels(&hot.key), counts.span.per_second(seen)))
    });
    ranked.collect()
}

/// In uniform traffic the leaders by time change at random. So a key is ranked only if it is well
/// counted, or took a hundredth of Redis's time.
fn costly(counts: &Counts) -> Vec<Ranked> {
    let ranked = counts.hot_keys.iter().filter_map(|hot| {
        let ratio = time_ratio(counts, hot.tally.time_micros);
        let is_leader = hot.tally.requests > hot.error.requests || ratio >= 0.01;
        is_leader.then(|| (key_labels(&hot.key), ratio))
    });
    ranked.collect()
}

fn big(counts: &Counts, by: fn(&BigKey) -> Option<u64>) -> Vec<Ranked> {
    counts.big_keys.iter().filter_map(|big| Some((key_labels(&big.key), by(big)? as f64))).collect()
}

fn scripts(counts: &Counts, by: impl Fn(&Calls) -> f64) -> Vec<Ranked> {
    counts.scripts.iter().map(|row| (vec![row.name.to_string()], by(&row.calls))).collect()
}

/// Pids and addresses change with every deploy, so clients that differ only in those share a series.
fn clients(counts: &Counts, by: impl Fn(&Calls) -> f64) -> Vec<Ranked> {
    let mut sums = BTreeMap::<_, f64>::new();
    for row in &counts.clients {
        let ClientIdentity { name, user, library, process, others, .. } = &*row.client;
        let user = if user == "default" { "" } else { user };
        let label = [name, user, library].into_iter().find(|text| !text.is_empty());
        let label = if *others { "(other)" } else { label.unwrap_or("(unnamed)") };
        *sums.entry(vec![label.to_owned(), process.clone()]).or_default() += by(&row.calls);
    }
    sums.into_iter().collect()
}
