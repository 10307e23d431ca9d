//! What a running proxy knows about itself, and the form in which it tells a fleet.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Overview, Proxy, Rule, Tables};
use crate::advice::{self, Context, Finding, Mute};
use crate::clock::Moment;
use crate::history::{Event, History, Past, Watched};
use crate::incident::{self, Incident};
use crate::key::{Naming, Style, escape};
use crate::net::Address;
use crate::policy::LivePolicy;
use crate::stats::{Health, Snapshot, StatsRegistry, Thresholds};

/// The live state that the admin port reads.
pub struct Sources {
    pub stats: StatsRegistry,
    pub health: Arc<Health>,
    pub policy: Arc<LivePolicy>,
    pub history: Arc<History>,
    pub mutes: Vec<Mute>,
    /// Shows names as the network may see them.
    pub naming: Naming,
    pub listen: Address,
    pub upstream: Address,
    pub started: Moment,
}

/// All that one proxy knows: the reply to `/api/v1/snapshot`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProxySnapshot {
    /// [`Snapshot::VERSION`].
    pub version: u32,
    /// Random for each process, to tell whether two addresses lead to the same one.
    pub instance: String,
    pub masked: bool,
    /// See [`Naming::sample`].
    pub sample_name: String,
    pub proxy: Proxy,
    pub thresholds: Thresholds,
    pub context: Context,
    pub rules: Vec<Rule>,
    pub counts: Snapshot,
    /// This and the following fields are as in [`Overview`].
    pub at: Option<Moment>,
    pub incidents: Vec<Incident>,
    pub events: Vec<Event>,
    pub notes: Vec<String>,
}

impl Sources {
    /// Has the history follow this proxy from now on.
    pub fn start_history(&self) -> std::io::Result<()> {
        self.history.watch(Watched {
            stats: self.stats.clone(),
            health: Arc::clone(&self.health),
            policy: Arc::clone(&self.policy),
            mutes: self.mutes.clone(),
            naming: self.naming.clone(),
            upstream: self.upstream.to_string(),
        })
    }

    /// The counts of the last `window`, with `rows` rows for each ranking. It has no incidents.
    pub fn snapshot(&self, window: Duration, rows: usize, naming: &Naming) -> ProxySnapshot {
        ProxySnapshot { counts: self.stats.snapshot(window, rows, naming), ..self.state(naming) }
    }

    /// As [`Sources::snapshot`], with the last day's incidents and events.
    pub fn present(&self, window: Duration, rows: usize, naming: &Naming) -> ProxySnapshot {
        let snapshot = self.snapshot(window, rows, naming);
        let incidents = self.history.incidents(naming, snapshot.counts.window.span, rows);
        ProxySnapshot { incidents, events: self.history.events(), ..snapshot }
    }

    /// The `window` up to `at`, from the history. The counts of rules are not kept.
    pub async fn past(
        &self,
        at: Moment,
        window: Duration,
        naming: &Naming,
    ) -> anyhow::Result<ProxySnapshot> {
        let Past { counts, masked, sample_name, incidents, events, notes } =
            self.history.past(at, window, naming).await?;
        let counts = Snapshot { window: counts, ..Snapshot::default() };
        let (at, rules, state) = (Some(at), Vec::new(), self.state(naming));
        Ok(ProxySnapshot {
            at,
            counts,
            masked,
            sample_name,
            incidents,
            events,
            notes,
            rules,
            ..state
        })
    }

    /// All but the counts and the history.
    fn state(&self, naming: &Naming) -> ProxySnapshot {
        static INSTANCE: LazyLock<u64> =
            LazyLock::new(|| ahash::RandomState::new().hash_one(Moment::now()));
        let policy = self.policy.report();
        let upstream = self.upstream.to_string();
        let context = Context::of_proxy(&self.health, &upstream, &policy, &self.mutes, naming);
        let masked = naming.style() != Style::Plain;
        let stalled_since = self.health.upstream_stalled_since.load(Relaxed);
        let disk = self.history.disk_status();
        ProxySnapshot {
            version: Snapshot::VERSION,
            instance: format!("{:016x}", *INSTANCE),
            masked,
            sample_name: naming.sample(),
            proxy: Proxy {
                address: None,
                host: host_name(),
                version: env!("CARGO_PKG_VERSION").to_owned(),
                started: self.started,
                upstream,
                upstream_up: self.health.upstream_up.load(Relaxed),
                upstream_stalled_since: (stalled_since > 0).then_some(Moment(stalled_since)),
                listen: Some(self.listen.to_string()),
                client_connections: self.health.client_connections.load(Relaxed),
                upstream_connections: self.health.upstream_connections.load(Relaxed),
                policy_hash: policy.hash.clone(),
                policy_last_reload_successful: policy.last_reload_successful,
                policy_error: policy.last_error.as_ref().map(|error| policy_error(error, masked)),
                has_data_dir: disk.is_some(),
                history_paused: disk.is_some_and(|disk| disk.is_paused),
            },
            thresholds: *self.stats.thresholds(),
            context,
            rules: Rule::list(&policy, naming),
            ..ProxySnapshot::default()
        }
    }
}

/// `None` on a system without `/proc`.
fn host_name() -> Option<String> {
    let name = std::fs::read("/proc/sys/kernel/hostname").ok()?;
    Some(escape(name.trim_ascii()))
}

/// An error starts with `FILE:LINE: `. The rest may quote any part of the file, such as a key, so
/// a reader who gets masked names is told only the place.
fn policy_error(error: &str, masked: bool) -> String {
    let error = escape(error.as_bytes());
    if !masked {
        return error;
    }
    let place = error.split_once(": ").map_or("the policy file", |(place, _)| place);
    format!("{place}: the error is hidden because it may quote a key; see keyweir's log")
}

impl ProxySnapshot {
    pub fn findings(&self) -> Vec<Finding> {
        if self.at.is_some() {
            return incident::findings_of(&self.incidents, self.counts.window.span);
        }
        let mut findings = advice::findings_in(&self.counts, &self.thresholds, &self.context);
        incident::correct(&mut findings, &self.incidents, &self.counts);
        findings
    }

    pub fn overview(&self, limit: usize) -> Overview {
        self.overview_of(Tables::new(&self.counts, limit))
    }

    /// `tables` must come from this snapshot's counts.
    pub fn overview_of(&self, tables: Tables) -> Overview {
        Overview {
            masked: self.masked,
            at: self.at,
            incidents: tables.select(&self.incidents),
            events: tables.select(&self.events),
            notes: self.notes.clone(),
            rules: self.rules.clone(),
            proxies: vec![self.proxy.clone()],
            ..Overview::from_tables(tables, self.findings())
        }
    }
}
