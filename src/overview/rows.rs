//! The rows of the API and of every `--json`. Their field names are a promise to users.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::advice::{ClientShare, CommandShare, Who};
use crate::clock::Moment;

/// What a row's requests cost Redis. A recorded log or a survey knows none of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Load {
    /// An estimate of how long Redis worked on them.
    pub time_microseconds: Option<u64>,
    /// The requests that a rule refused.
    pub refused: Option<u64>,
    /// The reads that a `cache` or `coalesce` rule answered.
    pub cached: Option<u64>,
    /// The requests that were neither refused nor cached.
    pub reached_redis: Option<u64>,
}

impl Load {
    /// Whether a rule has kept any of the requests from Redis.
    pub fn is_reduced(&self) -> bool {
        [self.refused, self.cached].into_iter().flatten().any(|requests| requests > 0)
    }
}

/// The requests of a row that its list of clients or commands does not account for. If a list has
/// a remainder, each count in the list is a lower bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Remainder {
    pub requests: u64,
    /// About how many more clients there are, if that is known.
    pub count: Option<u64>,
}

/// A key that ranks high by requests, bytes or time. Each count is a lower bound.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct HotKey {
    pub db: u32,
    pub key: String,
    pub group: Option<String>,
    pub requests: u64,
    pub reads: u64,
    pub writes: u64,
    pub misses: Option<u64>,
    pub bytes_in: u64,
    pub bytes_out: Option<u64>,
    pub requests_per_second: f64,
    pub bytes_per_second: f64,
    #[serde(flatten)]
    pub load: Load,
    /// The true number of requests is at most this much higher.
    pub error_bound: u64,
    /// The true bytes, in and out together, are at most this much higher.
    pub bytes_error_bound: u64,
    /// Since when the key has been ranked.
    pub since: Option<Moment>,
    pub node: Option<String>,
    pub slot: Option<u16>,
    pub clients: Vec<ClientShare>,
    pub other_clients: Option<Remainder>,
    pub commands: Vec<CommandShare>,
    pub other_commands: Option<Remainder>,
}

/// A key that ranks high by bytes or by elements.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct BigKey {
    pub db: u32,
    pub key: String,
    /// The command that showed the size. A survey has none.
    pub command: Option<String>,
    /// On the wire; in a survey, in memory.
    pub bytes: Option<u64>,
    pub elements: Option<u64>,
    /// Whether `elements` is a sum of the additions and removals that were seen.
    pub elements_estimated: bool,
    /// As TYPE names it.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// As TTL gives it, so -1 is no expiry. Only a survey knows it.
    pub ttl_seconds: Option<i64>,
    pub last_seen: Option<Moment>,
    pub node: Option<String>,
    pub slot: Option<u16>,
    pub clients: Vec<ClientShare>,
    pub other_clients: Option<Remainder>,
}

/// A family of keys. Traffic fills the counts, and a survey the last three figures.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Group {
    pub group: String,
    pub requests: Option<u64>,
    pub hits: Option<u64>,
    pub misses: Option<u64>,
    pub bytes_in: Option<u64>,
    pub bytes_out: Option<u64>,
    #[serde(flatten)]
    pub load: Load,
    /// The true number of requests is at most this much higher.
    pub error_bound: Option<u64>,
    pub clients: Vec<ClientShare>,
    pub other_clients: Option<Remainder>,
    pub commands: Vec<CommandShare>,
    pub other_commands: Option<Remainder>,
    pub keys: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub keys_without_ttl: Option<u64>,
}

/// A rule of the policy in force, whether or not it has ever matched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub name: String,
    pub action: String,
    pub dry_run: bool,
    /// From this time on, the rule matches nothing.
    pub expires: Option<Moment>,
    pub expired: bool,
    pub matches: u64,
    /// Requests that met every condition but one which could not be decided, such as a size.
    pub undecided: u64,
    /// How often a `scan` fell back to the original command, by reason.
    pub fallbacks: BTreeMap<String, u64>,
    /// Only a `cache` rule and an enforced `coalesce` rule have it. For a dry run it is an estimate.
    pub cache: Option<CacheResults>,
    /// The requests that a `delay` or a `lease` made wait.
    pub held: Option<u64>,
    /// The requests that a `delay` refused, because they would have waited too long.
    pub refused: Option<u64>,
    /// The writes that a `ttl` rule matched, but had to forward as they were.
    pub unchanged: Option<u64>,
    /// Newest first.
    pub examples: Vec<RuleExample>,
}

/// How the reads that a rule matched were answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CacheResults {
    pub hits: u64,
    pub coalesced: u64,
    pub misses: u64,
    pub bypassed: u64,
    /// The hits and the coalesced reads: those that Redis was spared.
    pub saved: u64,
    /// `saved` as a share of all the reads. `None` before the first read.
    pub hit_ratio: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RuleExample {
    pub at: Moment,
    pub db: u32,
    pub command: String,
    pub key: Option<String>,
    pub script: Option<String>,
    pub client: Who,
    /// The size or rate that was measured.
    pub measured: Option<String>,
}

/// One command's traffic.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Command {
    /// In lower case: `get`, `config|set`, or `other`.
    pub command: String,
    pub requests: u64,
    pub requests_per_second: f64,
    /// Every error reply.
    pub errors: Option<u64>,
    pub bytes_in: u64,
    pub bytes_out: Option<u64>,
    pub latency_microseconds: Option<Percentiles>,
    pub reply_bytes: Option<Percentiles>,
    #[serde(flatten)]
    pub load: Load,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p90: u64,
    pub p99: u64,
    pub p999: u64,
    pub max: u64,
}

/// One client's traffic.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Client {
    #[serde(flatten)]
    pub who: Who,
    pub requests: u64,
    pub requests_per_second: f64,
    /// As in [`Traffic`].
    pub errors: Option<u64>,
    pub bytes_in: u64,
    pub bytes_out: Option<u64>,
    #[serde(flatten)]
    pub load: Load,
    /// The true number of requests is at most this much higher.
    pub error_bound: u64,
    pub commands: Vec<CommandShare>,
    pub other_commands: Option<Remainder>,
}

/// The calls of one Lua script or function.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Script {
    /// The script's SHA-1 or the function's name. The source is never kept.
    pub script: String,
    pub requests: u64,
    pub requests_per_second: f64,
    /// As in [`Traffic`].
    pub errors: Option<u64>,
    #[serde(flatten)]
    pub load: Load,
    /// The longest call, if any was slow enough to measure.
    pub longest_microseconds: Option<u64>,
    /// Examples of the keys that its calls declared.
    pub keys: Vec<String>,
    pub last_seen: Moment,
    pub clients: Vec<ClientShare>,
    pub other_clients: Option<Remainder>,
}

/// A recent operation that was slow or large, with the largest figures among its repeats.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Heavy {
    /// The latest time.
    pub at: Moment,
    pub count: u64,
    pub db: u32,
    pub command: String,
    pub key: Option<String>,
    /// The script's SHA-1 or the function's name.
    pub script: Option<String>,
    /// The pattern of a KEYS.
    pub pattern: Option<String>,
    pub client: Who,
    /// `forwarded`, `scanned` or `unlinked`.
    pub handling: String,
    pub latency_microseconds: Option<u64>,
    pub bytes_in: u64,
    pub bytes_out: Option<u64>,
    pub elements: Option<u64>,
}

/// All traffic of a stretch of time: the whole window, or one step of a chart.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Traffic {
    pub start: Moment,
    pub seconds: f64,
    pub requests: u64,
    /// As in [`Load`].
    pub reached_redis: Option<u64>,
    /// Without the errors of healthy traffic (handshakes, NOSCRIPT, redirects) and refusals.
    pub errors: Option<u64>,
    pub hits: Option<u64>,
    pub misses: Option<u64>,
    pub bytes_in: u64,
    pub bytes_out: Option<u64>,
    pub latency_microseconds: Option<Percentiles>,
}

/// All the keys that a survey found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Keyspace {
    pub keys: u64,
    pub memory_bytes: Option<u64>,
    pub keys_without_ttl: Option<u64>,
    pub databases: usize,
    pub shards: usize,
    pub seconds: f64,
    /// Whether the walk was cut short.
    pub partial: bool,
}

/// A proxy that answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Proxy {
    /// The admin address that was asked. `None` in a proxy's answer about itself.
    pub address: Option<String>,
    /// The name of the proxy's host. In Kubernetes, that is the name of its pod.
    pub host: Option<String>,
    pub version: String,
    pub started: Moment,
    pub upstream: String,
    pub upstream_up: bool,
    /// Since when Redis has left requests unanswered. `None` while it answers.
    pub upstream_stalled_since: Option<Moment>,
    /// Where clients connect to.
    pub listen: Option<String>,
    pub client_connections: u64,
    pub upstream_connections: u64,
    /// `None` without a policy.
    pub policy_hash: Option<String>,
    pub policy_last_reload_successful: bool,
    /// Why the last reload was rejected.
    pub policy_error: Option<String>,
    /// Whether it runs with `--data-dir`.
    pub has_data_dir: bool,
    /// Whether it cannot write to its data directory now.
    pub history_paused: bool,
}

/// A proxy that did not answer, so that its traffic is missing from every figure.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Unanswered {
    pub address: String,
    pub error: String,
}
