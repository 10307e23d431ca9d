//! Incidents: findings with a start, a peak and an end.
//!
//! A finding describes one window of traffic, and is gone when the window has moved on. The
//! [`Tracker`] is shown the findings every few seconds, and joins those of one kind and subject into
//! one [`Incident`]. `impact` decides which of them was the worst, and `log` writes a line when an
//! incident opens and when it closes. Nothing here reads a clock or a disk.

mod impact;
mod log;
#[cfg(test)]
mod tests;
mod tracker;

use std::cmp::Reverse;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use log::IncidentLog;
pub use tracker::{Change, Tracker};

use crate::advice::{ClientShare, Finding, Kind, MOST_OF_A_KIND, Severity};
use crate::clock::Moment;
use crate::stats::{Snapshot, Span};

/// An incident closes when it has not been seen for this long. It is more than a minute, so that a
/// job which runs every minute is one incident.
pub const CLOSES_AFTER: Duration = Duration::from_secs(70);
/// How long incidents are kept in memory.
pub const KEPT_FOR: Duration = Duration::from_secs(24 * 60 * 60);
const MAX_CLIENTS: usize = 5;

/// It is also a row of the API, so its field names are a promise to users.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// The finding at its worst. Its `since` and `clients` cover the whole incident.
    #[serde(flatten)]
    pub worst: Finding,
    /// When it was at its worst.
    pub peak: Moment,
    pub last_seen: Moment,
    /// Equal to `last_seen` once the incident has closed, and `None` while it is open.
    pub until: Option<Moment>,
    /// Orders findings of one kind and severity: the higher, the worse. Its unit may change.
    pub impact: u64,
}

impl Incident {
    pub fn since(&self) -> Moment {
        self.worst.since.unwrap_or(self.peak)
    }

    pub fn is_notice(&self) -> bool {
        self.worst.severity == Severity::Notice
    }

    pub fn overlaps(&self, span: Span) -> bool {
        self.since() <= span.last && span.first < self.last_seen
    }

    /// Whether it should be closed at `now`.
    pub fn is_over(&self, now: Moment) -> bool {
        now.since(self.last_seen) > CLOSES_AFTER
    }

    /// Names the proxy's host in each local client, as [`Snapshot::set_host`] does.
    pub fn set_host(&mut self, host: &str) {
        for ClientShare { who, .. } in &mut self.worst.clients {
            let address = who.address.as_deref().and_then(|text| text.parse::<IpAddr>().ok());
            if address.is_none_or(|address| address.is_loopback()) {
                who.host = Some(host.to_owned());
            }
        }
    }

    /// Its worst finding, for a view of `span`.
    fn finding_in(&self, span: Span) -> Finding {
        let mut finding = self.worst.clone();
        if !span.overlaps(Span::at(self.peak)) {
            finding.evidence += &format!(" These figures are from its peak, at {}.", self.peak);
        }
        finding
    }

    fn is_about(&self, finding: &Finding) -> bool {
        identity(&self.worst) == identity(finding)
    }

    /// Whether it is a warning or critical, and `finding` is the same problem without a break.
    fn leads_to(&self, finding: &Finding) -> bool {
        let adjoins =
            |since| self.since() <= since && (self.until.is_none() || !self.is_over(since));
        !self.is_notice() && self.is_about(finding) && finding.since.is_some_and(adjoins)
    }

    /// Adds another sighting of the same incident, from a later time or another proxy.
    fn absorb(&mut self, other: &Self) {
        let since = self.since().min(other.since());
        let badness = |incident: &Self| (Reverse(incident.worst.severity), incident.impact);
        let mut more_clients = other.worst.clients.clone();
        if badness(other) > badness(self) {
            more_clients = std::mem::replace(&mut self.worst, other.worst.clone()).clients;
            (self.peak, self.impact) = (other.peak, other.impact);
        }
        self.add_clients(more_clients);
        self.worst.since = Some(since);
        self.last_seen = self.last_seen.max(other.last_seen);
        self.until = self.until.and(other.until).map(|_| self.last_seen);
    }

    /// Their requests were counted in another interval than the peak's, so they are left out.
    fn add_clients(&mut self, more: Vec<ClientShare>) {
        let clients = &mut self.worst.clients;
        for ClientShare { who, .. } in more {
            if clients.len() < MAX_CLIENTS && clients.iter().all(|known| known.who != who) {
                clients.push(ClientShare { who, requests: None });
            }
        }
    }
}

/// Findings with the same identity are about the same problem.
fn identity(finding: &Finding) -> (Kind, Option<u32>, &str) {
    (finding.kind, finding.db, &finding.subject)
}

/// What lists of incidents are sorted by: notices last, open ones first, and then the newest first.
fn rank(incident: &Incident) -> impl Ord + use<> {
    (incident.is_notice(), incident.until.is_some(), Reverse(incident.since()))
}

/// Joins the incidents that are one problem as seen by several proxies, and sorts the list.
pub fn merge(incidents: &mut Vec<Incident>) {
    // The disk may still have as a notice what memory has as a warning. Apart from that, a notice
    // is never joined with a more severe incident, which it would make look longer.
    join_neighbours(incidents, Incident::since, |_, _| true);
    incidents.sort_by_key(Incident::since);
    join_neighbours(incidents, Incident::is_notice, |kept, next| !kept.is_over(next.since()));
    incidents.sort_by_key(rank);
}

/// Sorts the incidents by their identity and by `key`. Those that agree in both are joined if
/// `continues` says so.
fn join_neighbours<K: Ord>(
    incidents: &mut Vec<Incident>,
    key: fn(&Incident) -> K,
    continues: fn(&Incident, &Incident) -> bool,
) {
    incidents.sort_by(|a, b| (identity(&a.worst), key(a)).cmp(&(identity(&b.worst), key(b))));
    incidents.dedup_by(|next, kept| {
        let is_same = kept.is_about(&next.worst) && key(kept) == key(next) && continues(kept, next);
        if is_same {
            kept.absorb(next);
        }
        is_same
    });
}

/// The findings of a time in the past: the worst of its incidents about each subject.
pub fn findings_of(incidents: &[Incident], span: Span) -> Vec<Finding> {
    let mut ranked = Vec::from_iter(incidents);
    ranked.sort_by_key(|it| (it.worst.severity, it.worst.kind, Reverse(it.impact)));
    let mut findings: Vec<Finding> = Vec::new();
    for incident in ranked {
        let alike = || findings.iter().filter(|known| known.kind == incident.worst.kind);
        if alike().count() < MOST_OF_A_KIND && !alike().any(|known| incident.is_about(known)) {
            findings.push(incident.finding_in(span));
        }
    }
    findings
}

/// Corrects the `findings` of a live snapshot with what the incidents remember.
///
/// Each finding gets its incident's start, which may be long before the window, and keeps it after
/// a cure. A burst stays listed for as long as it is in the window, although its rate over the whole
/// window is low.
pub fn correct(findings: &mut Vec<Finding>, incidents: &[Incident], snapshot: &Snapshot) {
    let window = snapshot.window.span;
    let present = snapshot.recent.as_ref().map_or(window, |recent| recent.span).first;
    for incident in incidents.iter().filter(|incident| incident.overlaps(window)) {
        let kind = incident.worst.kind;
        match findings.iter_mut().find(|finding| incident.is_about(finding)) {
            Some(finding) if incident.is_notice() && finding.severity != Severity::Notice => {}
            Some(finding) => {
                finding.since = finding.since.into_iter().chain([incident.since()]).min()
            }
            None if is_rate(kind) && !incident.is_notice() && incident.last_seen <= present => {
                let past = incident.finding_in(window);
                findings.push(Finding {
                    severity: Severity::Warning,
                    evidence: past.evidence.clone() + " It has eased since.",
                    // The policy may have changed since then.
                    rule: None,
                    ..past
                });
            }
            None => {}
        }
    }
    for finding in findings.iter_mut().filter(|finding| finding.severity == Severity::Notice) {
        let cured = incidents.iter().filter(|incident| incident.leads_to(finding));
        finding.since = cured.map(Incident::since).min().or(finding.since);
    }
    findings.sort_by_key(|finding| (finding.severity, finding.kind));
}

fn is_rate(kind: Kind) -> bool {
    use Kind::{HotBytes, HotReads, HotWrites, MissFlood, SkewedNode};
    matches!(kind, HotReads | HotWrites | HotBytes | MissFlood | SkewedNode)
}
