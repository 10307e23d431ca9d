//! The sentences above the tables: what the figures cover, and what is wrong or missing.

use super::figure::{self, UNKNOWN};
use crate::clock::Moment;
use crate::overview::{Overview, Proxy, Traffic};

pub fn end(traffic: &Traffic) -> Moment {
    Moment(traffic.start.0.saturating_add((traffic.seconds * 1e6) as u64))
}

/// Such as `1m of traffic up to 2026-01-05 03:12:05 UTC, through 3 proxies.`
pub fn scope(overview: &Overview, traffic: &Traffic) -> String {
    let (date, time) = figure::date_and_time(end(traffic));
    let source = match overview.proxies.as_slice() {
        [] => String::new(),
        [proxy] if overview.unanswered.is_empty() => format!(", to {}", proxy.upstream),
        proxies => {
            let asked = proxies.len() + overview.unanswered.len();
            format!(", through {} of {asked} proxies", proxies.len())
        }
    };
    format!("{} of traffic up to {date} {time} UTC{source}.", figure::span(traffic.seconds))
}

/// One figure of a stretch of traffic, for the summary and for a chart.
pub struct Gauge {
    pub name: &'static str,
    pub read: fn(&Traffic) -> Option<f64>,
    pub show: fn(f64) -> String,
}

pub const GAUGES: [Gauge; 4] = [
    Gauge { name: "Req/s", read: |it| per_second(it.requests, it), show: figure::rate },
    Gauge { name: "Out/s", read: |it| per_second(it.bytes_out?, it), show: figure::bytes },
    Gauge {
        name: "p99",
        read: |it| Some(it.latency_microseconds?.p99 as f64),
        show: figure::latency,
    },
    Gauge { name: "Misses", read: |it| miss_share(it.hits, it.misses), show: figure::percent },
];

impl Gauge {
    /// Where replies were seen, a figure is missing only because there was nothing to measure.
    pub fn reading(&self, traffic: &Traffic) -> String {
        let lacking = if traffic.bytes_out.is_some() { "-" } else { UNKNOWN };
        (self.read)(traffic).map_or_else(|| lacking.to_owned(), self.show)
    }
}

fn per_second(total: u64, traffic: &Traffic) -> Option<f64> {
    (traffic.seconds > 0.0).then(|| total as f64 / traffic.seconds)
}

/// `None` where no read was seen to hit or miss.
pub fn miss_share(hits: Option<u64>, misses: Option<u64>) -> Option<f64> {
    let (hits, misses) = (hits? as f64, misses? as f64);
    (hits + misses > 0.0).then(|| misses / (hits + misses))
}

pub fn totals(traffic: &Traffic) -> String {
    if traffic.requests == 0 {
        return "No request was answered.".to_owned();
    }
    let mut readings =
        Vec::from(GAUGES.map(|gauge| format!("{} {}", gauge.name, gauge.reading(traffic))));
    if let Some(rate) = rate_to_redis(traffic) {
        readings.insert(1, format!("To Redis/s {rate}"));
    }
    readings.join("   ")
}

/// `None` unless a rule has kept some of the requests from Redis.
pub fn rate_to_redis(traffic: &Traffic) -> Option<String> {
    let reached = traffic.reached_redis.filter(|reached| *reached < traffic.requests)?;
    per_second(reached, traffic).map(figure::rate)
}

/// Such as `10.0.0.7:9380 (shop-1)`. A proxy that describes itself has no address.
fn proxy_name(proxy: &Proxy) -> String {
    match (&proxy.address, &proxy.host) {
        (Some(address), Some(host)) => format!("{address} ({host})"),
        (Some(address), None) => address.clone(),
        (None, _) => "keyweir".to_owned(),
    }
}

/// Says that Redis has stopped answering, in one sentence however many proxies see it.
pub fn stall(overview: &Overview) -> Option<String> {
    let proxies = overview.proxies.iter();
    let stalled = Vec::from_iter(proxies.filter_map(|it| Some((it.upstream_stalled_since?, it))));
    let (since, first) = stalled.iter().min_by_key(|(since, _)| *since)?;
    let (_, time) = figure::date_and_time(*since);
    let place = match (stalled.len(), overview.proxies.len()) {
        (_, 1) => String::new(),
        (1, _) => format!(" at {}", proxy_name(first)),
        (some, all) => format!(" at {some} of {all} proxies"),
    };
    Some(format!(
        "Redis at {} has not answered since {time} UTC. Requests are waiting{place}, and are not \
         counted until they end.",
        first.upstream
    ))
}

/// What makes the figures incomplete, or needs attention apart from any key.
pub fn warnings(overview: &Overview) -> Vec<String> {
    let mut warnings = Vec::from_iter(stall(overview));
    for silent in &overview.unanswered {
        let (address, error) = (&silent.address, &silent.error);
        warnings.push(format!("{address} did not answer, so its traffic is missing: {error}"));
    }
    for proxy in &overview.proxies {
        let (name, upstream) = (proxy_name(proxy), &proxy.upstream);
        if !proxy.upstream_up {
            warnings.push(format!("{name} cannot reach Redis at {upstream}."));
        }
        if proxy.history_paused {
            warnings.push(format!("{name} cannot write its history to disk. Its log says why."));
        }
        if let Some(error) = &proxy.policy_error {
            warnings.push(format!("{name} keeps its last good policy: {error}"));
        }
    }
    warnings
}

pub fn notes(overview: &Overview) -> Vec<String> {
    let masked = overview.masked.then(|| "Key names that look secret are masked.".to_owned());
    overview.notes.iter().cloned().chain(masked).collect()
}

pub fn no_findings(overview: &Overview) -> &'static str {
    let is_idle = overview.traffic.as_ref().is_some_and(|traffic| traffic.requests == 0);
    if overview.at.is_some() {
        "None: no incident was recorded at that time."
    } else if stall(overview).is_some() {
        "None in the requests that Redis answered before it stalled."
    } else if is_idle && !overview.proxies.is_empty() {
        "None, and no traffic: do the clients connect to keyweir's --listen address?"
    } else {
        "None. Nothing is above its threshold."
    }
}
