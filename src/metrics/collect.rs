//! The samples whose labels come from small sets: commands, groups, findings, rules and health.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use super::catalog::Name;
use super::families::Families;
use crate::advice::{self, Context, Finding, Kind};
use crate::cache::TrackingFailure;
use crate::history::DiskStatus;
use crate::policy::{Action, CacheResult, PolicyReport, RuleReport};
use crate::protocol::OpaqueReason;
use crate::stats::{Calls, Health, Snapshot};

const MICROSECONDS: &[u64] = &[
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000,
    5_000_000,
];
const BYTES: &[u64] =
    &[64, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20];

/// `increase()` misses the first request of a series that starts at 1. For these commands a single
/// run can be an incident, so their counters start at 0. Doing so for every command would cost each
/// sidecar more than a thousand series.
const ALWAYS_COUNTED: &str = "keys flushdb flushall sort del hgetall hkeys hvals smembers lrange \
    zrange sunion eval evalsha fcall";

impl Families {
    pub fn traffic(&mut self, Snapshot { lifetime, window, .. }: &Snapshot) {
        let is_unseen =
            |name: &&str| lifetime.commands.iter().all(|row| row.command.name() != *name);
        for name in ALWAYS_COUNTED.split(' ').filter(is_unseen) {
            for counter in [Name::Commands, Name::CommandErrors, Name::CommandTime] {
                self.value(counter, &[name], 0.0);
            }
        }
        for row in window.commands.iter().filter(|row| row.latency.count() > 0) {
            self.seconds(Name::WorstLatency, &[row.command.name()], row.latency.max);
        }
        let mut all = Calls::default();
        for counts in &lifetime.commands {
            let (labels, calls) = (&[counts.command.name()], counts.calls);
            self.count(Name::Commands, labels, calls.requests);
            self.count(Name::CommandErrors, labels, calls.errors.total());
            self.seconds(Name::CommandTime, labels, calls.time_micros);
            self.histogram(Name::CommandDuration, labels, &counts.latency, MICROSECONDS, 1e6);
            self.histogram(Name::ReplySize, labels, &counts.reply_bytes, BYTES, 1.0);
            all = all.plus(calls);
        }
        self.count(Name::RequestBytes, &[], all.bytes_in);
        self.count(Name::Unattributed, &[], all.unattributed);
        self.count(Name::Errors, &["failed"], all.errors.failed);
        self.count(Name::Errors, &["handshake"], all.errors.handshake);
        self.count(Name::Errors, &["noscript"], all.errors.no_script);
        self.count(Name::Errors, &["redirect"], all.errors.redirect);
        self.count(Name::Errors, &["refused"], all.errors.refused);
    }

    pub fn groups(&mut self, snapshot: &Snapshot, context: &Context) {
        for group in &snapshot.lifetime.groups {
            let labels = &[&*group.name];
            self.count(Name::GroupRequests, labels, group.tally.requests);
            self.count(Name::GroupHits, labels, group.tally.hits);
            self.count(Name::GroupMisses, labels, group.tally.misses);
            self.count(Name::GroupBytes, labels, group.tally.bytes());
            self.seconds(Name::GroupTime, labels, group.tally.time_micros);
            if group.tally.misses > 0 {
                let is_expected = advice::misses_are_normal(snapshot, &group.name)
                    || context.mutes(Kind::MissFlood, &group.name);
                self.count(Name::GroupMissesExpected, labels, is_expected);
            }
        }
    }

    /// A series exists only while it has findings, so that an alert can simply select it.
    pub fn findings(&mut self, findings: &[Finding]) {
        let mut counts = BTreeMap::<_, u64>::new();
        for finding in findings {
            *counts.entry([finding.kind.as_str(), finding.severity.as_str()]).or_default() += 1;
        }
        for (labels, count) in counts {
            self.count(Name::Findings, &labels, count);
        }
    }

    pub fn policy(&mut self, policy: &PolicyReport) {
        policy.rules.iter().for_each(|rule| self.rule(rule));
        if let Some(hash) = &policy.hash {
            self.count(Name::PolicyInfo, &[hash], true);
        }
        self.count(Name::PolicyReloadSuccessful, &[], policy.last_reload_successful);
        self.count(Name::PolicyReloads, &[], policy.reloads);
        self.count(Name::PolicyReloadFailures, &[], policy.reload_failures);
    }

    /// A rule has only the series that its action can raise.
    fn rule(&mut self, rule: &RuleReport) {
        let (name, dry_run) = (rule.name.as_str(), rule.dry_run.to_string());
        let labels = [name, rule.action.as_str(), &dry_run];
        self.count(Name::RuleMatches, &labels, rule.matches);
        self.count(Name::RuleUnknownSizes, &[name], rule.undecided);
        for (reason, count) in &rule.fallbacks {
            self.count(Name::RewriteFallbacks, &[name, reason.as_str()], *count);
        }
        // Estimates have a name of their own, so that no sum mistakes them for load that was saved.
        for &(result, count) in &rule.cache_results {
            let is_estimated = matches!(result, CacheResult::Hit | CacheResult::Miss);
            if !rule.dry_run {
                self.count(Name::CacheRequests, &[name, result.as_str()], count);
            } else if rule.action == Action::Cache && is_estimated {
                self.count(Name::CacheEstimates, &[name, result.as_str()], count);
            }
        }
        match rule.action {
            Action::Delay => {
                self.count(Name::RuleHeld, &labels, rule.held);
                self.count(Name::RuleDelayRefusals, &[name, &dry_run], rule.refused);
            }
            Action::Lease if !rule.dry_run => self.count(Name::RuleHeld, &labels, rule.held),
            Action::Ttl if !rule.dry_run => {
                self.count(Name::RuleUnchanged, &[name], rule.unchanged)
            }
            _ => {}
        }
    }

    pub fn history(&mut self, disk: Option<DiskStatus>) {
        if let Some(DiskStatus { is_paused, bytes }) = disk {
            self.count(Name::HistoryPaused, &[], is_paused);
            self.count(Name::HistoryBytes, &[], bytes);
        }
    }

    pub fn health(&mut self, health: &Health) {
        let failures = TrackingFailure::ALL.iter().zip(&health.cache_tracking_failures_total);
        for (reason, count) in failures {
            self.count(Name::CacheTrackingFailures, &[reason.as_str()], count.load(Relaxed));
        }
        for (reason, count) in OpaqueReason::ALL.iter().zip(&health.opaque_connections_total) {
            self.count(Name::OpaqueConnections, &[reason.as_str()], count.load(Relaxed));
        }
        self.count(Name::UpstreamUp, &[], health.upstream_up.load(Relaxed));
        let is_stalled = health.upstream_stalled_since.load(Relaxed) != 0;
        self.count(Name::UpstreamStalled, &[], is_stalled);
        self.seconds(Name::OldestRequest, &[], health.upstream_oldest_request_micros.load(Relaxed));
        for (name, figure) in [
            (Name::InFlight, &health.upstream_requests_in_flight),
            (Name::CacheBytes, &health.cache_bytes),
            (Name::RefusedWaits, &health.refused_waits_total),
            (Name::StuckWorkers, &health.stuck_workers),
            (Name::DroppedLogLines, &health.log_lines_dropped_total),
            (Name::UpstreamConnections, &health.upstream_connections),
            (Name::UpstreamConnectErrors, &health.upstream_connect_errors_total),
            (Name::ClientConnections, &health.client_connections),
            (Name::ClientsAccepted, &health.client_connections_total),
            (Name::ClientsRefused, &health.client_refusals_total),
            (Name::ProtocolErrors, &health.protocol_errors_total),
        ] {
            self.count(name, &[], figure.load(Relaxed));
        }
    }
}
