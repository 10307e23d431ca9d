//! Writes one line when an incident opens and one when it closes, at a bounded rate.

use std::time::Duration;

use tracing::{info, warn};

use super::{Change, Incident};
use crate::advice::Who;
use crate::clock::Moment;
use crate::units::Period;

const MINUTE: Duration = Duration::from_secs(60);
const LINES_A_MINUTE: usize = 30;

#[derive(Debug, Default)]
pub struct IncidentLog {
    minute_start: Moment,
    /// The changes in this minute, including those that got no line.
    changes: usize,
}

impl IncidentLog {
    /// Call it regularly, even without changes, so that it can say how many lines it left out.
    pub fn write(&mut self, changes: &[Change], now: Moment) {
        if now.since(self.minute_start) >= MINUTE {
            if let count @ 1.. = self.changes.saturating_sub(LINES_A_MINUTE) {
                warn!(count, "too many incidents to log; keyweir report lists them");
            }
            *self = Self { minute_start: now, changes: 0 };
        }
        changes.iter().take(LINES_A_MINUTE.saturating_sub(self.changes)).for_each(write_line);
        self.changes += changes.len();
    }
}

fn write_line(change: &Change) {
    let (Change::Opened(incident) | Change::Closed(incident)) = change;
    let Incident { worst, last_seen, .. } = &**incident;
    let (kind, severity) = (worst.kind.as_str(), worst.severity.as_str());
    let (subject, db, evidence) = (worst.subject.as_str(), worst.db, worst.evidence.as_str());
    let clients = Vec::from_iter(worst.clients.iter().map(|client| describe(&client.who)));
    let (client, since) = (clients.join(", "), incident.since().to_string());
    match change {
        Change::Opened(_) => {
            warn!(kind, severity, subject, db, client, since, evidence, "incident opened");
        }
        Change::Closed(_) => {
            let seconds = last_seen.since(incident.since()).as_secs();
            let lasted = Period(Duration::from_secs(seconds)).to_string();
            info!(kind, severity, subject, db, client, since, lasted, evidence, "incident closed");
        }
    }
}

/// Such as `billing python3 worker.py at 10.0.0.7`.
fn describe(who: &Who) -> String {
    let user = who.user.clone().filter(|user| user != "default");
    let address = who.address.as_ref().map(|address| format!("at {address}"));
    let parts = [who.name.clone().or(user), who.process.clone(), address];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}
