//! Follows findings over time, and keeps the last day's incidents in bounded memory.

use std::cmp::Reverse;
use std::sync::Arc;

use super::{CLOSES_AFTER, Incident, KEPT_FOR, identity, impact, rank};
use crate::advice::{self, Context, Finding, Severity};
use crate::clock::Moment;
use crate::stats::{Snapshot, Span, Thresholds};

/// No incident opens while this many of its kind are open and at least as severe. Otherwise a
/// workload whose leading keys keep changing would open several every few seconds.
const MAX_OPEN_OF_A_KIND: usize = 10;

/// What the log should say.
#[derive(Clone, Debug)]
pub enum Change {
    /// It opened as a warning or as critical, or was a notice and has become one of these.
    Opened(Arc<Incident>),
    Closed(Arc<Incident>),
}

#[derive(Clone, Debug)]
struct Entry {
    incident: Arc<Incident>,
    updated: Moment,
}

/// Cheap to clone, because the incidents are shared.
#[derive(Clone, Debug, Default)]
pub struct Tracker {
    entries: Vec<Entry>,
}

impl Tracker {
    /// An incident takes about a kilobyte.
    pub const CAPACITY: usize = 500;

    /// Starts with the incidents of an earlier run. One that is still open can go on.
    pub fn resuming(incidents: Vec<Incident>) -> Self {
        let entry = |incident| Entry { incident: Arc::new(incident), updated: Moment(0) };
        Self { entries: incidents.into_iter().map(entry).collect() }
    }

    /// Takes the next snapshot. Its `recent` counts cover the time since the previous one.
    pub fn observe(
        &mut self,
        snapshot: &Snapshot,
        thresholds: &Thresholds,
        context: &Context,
    ) -> Vec<Change> {
        let Span { first, last: now } = snapshot.window.span;
        // A finding stays for a whole window after its cause has stopped. It is still happening only
        // if the last seconds alone give it too.
        let latest = Snapshot {
            window: snapshot.recent.clone().unwrap_or_default(),
            lifetime: snapshot.lifetime.clone(),
            ..Snapshot::default()
        };
        let current = advice::findings_in(&latest, thresholds, context);

        let mut changes = Vec::new();
        for finding in advice::findings_in(snapshot, thresholds, context) {
            let is_current = current.iter().any(|other| {
                identity(other) == identity(&finding)
                    && (other.severity != Severity::Notice || finding.severity == Severity::Notice)
            });
            let since = finding.since.unwrap_or(now).min(now);
            let sighting = Incident {
                impact: impact::of(&finding, snapshot),
                worst: Finding { since: Some(since), ..finding },
                peak: now,
                last_seen: if is_current { now } else { first.max(since) },
                until: None,
            };
            changes.extend(self.record(sighting, latest.window.span.first, now));
        }
        changes.extend(self.close(now));
        self.forget(now);
        changes
    }

    /// `previous` is the time of the previous snapshot.
    fn record(&mut self, mut sighting: Incident, previous: Moment, now: Moment) -> Option<Change> {
        let is_notable = !sighting.is_notice();
        let same = self.entries.iter_mut().filter(|entry| entry.incident.is_about(&sighting.worst));
        if let Some(Entry { incident: latest, updated }) =
            same.max_by_key(|entry| entry.incident.since())
        {
            let has_worsened = latest.is_notice() && is_notable;
            if latest.until.is_some() {
                // A new incident does not reach back into the one before it.
                if sighting.since() <= latest.last_seen {
                    sighting.worst.since = Some(sighting.last_seen);
                }
            } else if has_worsened && now.since(latest.since()) > CLOSES_AFTER {
                // A key that was harmless all day has not been critical since the morning.
                Arc::make_mut(latest).until = Some(latest.last_seen);
                sighting.worst.since = Some(previous.max(latest.last_seen));
                sighting.last_seen = now;
            } else if !latest.is_notice() && !is_notable {
                // The problem has been cured, for example by a rule, so its incident may close.
                if !latest.is_over(now) {
                    return None;
                }
                // The notice follows it without a gap, so that the finding can keep its start.
                sighting.worst.since = Some(Moment(latest.last_seen.0 + 1));
                sighting.last_seen = now;
            } else {
                // An incident keeps its start, which identifies it on disk.
                sighting.worst.since = latest.worst.since;
                Arc::make_mut(latest).absorb(&sighting);
                *updated = now;
                return has_worsened.then(|| Change::Opened(latest.clone()));
            }
        }
        let Finding { kind, severity, .. } = sighting.worst;
        let open = self.incidents().filter(|incident| incident.until.is_none());
        let rivals = open.filter(|open| open.worst.kind == kind && open.worst.severity <= severity);
        if rivals.count() >= MAX_OPEN_OF_A_KIND {
            return None;
        }
        let incident = Arc::new(sighting);
        self.entries.push(Entry { incident: incident.clone(), updated: now });
        is_notable.then_some(Change::Opened(incident))
    }

    fn close(&mut self, now: Moment) -> Vec<Change> {
        let mut changes = Vec::new();
        for Entry { incident, .. } in &mut self.entries {
            if incident.until.is_none() && incident.is_over(now) {
                Arc::make_mut(incident).until = Some(incident.last_seen);
                if !incident.is_notice() {
                    changes.push(Change::Closed(incident.clone()));
                }
            }
        }
        changes
    }

    /// If there are too many, the closed ones go first: the least severe, and of those the oldest.
    fn forget(&mut self, now: Moment) {
        self.entries.retain(|entry| now.since(entry.incident.last_seen) <= KEPT_FOR);
        if self.entries.len() > Self::CAPACITY {
            self.entries.sort_by_key(|Entry { incident, .. }| {
                (incident.until.is_some(), incident.worst.severity, Reverse(incident.last_seen))
            });
            self.entries.truncate(Self::CAPACITY);
        }
    }

    fn incidents(&self) -> impl Iterator<Item = &Incident> {
        self.entries.iter().map(|entry| &*entry.incident)
    }

    /// All incidents that the findings of `span` need, and at most `others` more, in the order of
    /// every list. The findings need those that overlap `span`, and those whose problem goes on.
    pub fn list(&self, span: Span, others: usize) -> Vec<Incident> {
        let mut ranked = Vec::from_iter(self.incidents());
        ranked.sort_by_key(|incident| rank(incident));
        let mut places = 0..others;
        let open = Vec::from_iter(self.incidents().filter(|incident| incident.until.is_none()));
        ranked.retain(|incident| {
            let goes_on = || open.iter().any(|next| incident.leads_to(&next.worst));
            incident.overlaps(span) || goes_on() || places.next().is_some()
        });
        ranked.into_iter().cloned().collect()
    }

    /// The incidents that were last sighted after `moment`.
    pub fn updated_after(&self, moment: Moment) -> Vec<Arc<Incident>> {
        let updated = self.entries.iter().filter(|entry| entry.updated > moment);
        updated.map(|entry| entry.incident.clone()).collect()
    }
}
