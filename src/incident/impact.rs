//! Measures how bad a finding is, so that an incident can keep its worst evidence.
//!
//! The unit differs from kind to kind, so only findings of one kind can be compared.

use crate::advice::{Finding, Kind};
use crate::stats::{Counts, Key, SlowCommand, Snapshot};

pub(super) fn of(finding: &Finding, snapshot: &Snapshot) -> u64 {
    let (window, subject) = (&snapshot.window, finding.subject.as_str());
    let recent = snapshot.recent.as_ref().unwrap_or(window);
    let is_subject = |key: &Key| &*key.name == subject || &*key.group == subject;
    let hot = recent.hot_keys.iter().filter(|row| is_subject(&row.key)).map(|row| row.tally);
    let big = window.big_keys.iter().filter(|row| is_subject(&row.key));
    let requests = finding.clients.iter().filter_map(|client| client.requests);
    let requests = requests.fold(0, u64::saturating_add);
    let measure = match finding.kind {
        Kind::HotReads | Kind::HotWrites => hot.map(|tally| tally.requests).max(),
        Kind::HotBytes => hot.map(|tally| tally.bytes()).max(),
        Kind::MissFlood => {
            recent.groups.iter().find(|row| &*row.name == subject).map(|row| row.tally.misses)
        }
        Kind::KeysCommand | Kind::WholeRead | Kind::BigDelete | Kind::SlowCommand => {
            // The longest run counts most. Among equals, more runs are worse.
            longest_run(window, subject).map(|micros| micros.saturating_add(requests))
        }
        Kind::ExternalStall => {
            window.outside_stalls().first().map(|stall| stall.longest_wait.as_micros() as u64)
        }
        Kind::UpstreamStalled => finding.since.map(|since| window.span.last.since(since).as_secs()),
        Kind::GrowingKey | Kind::BigCollection | Kind::BigString => {
            big.filter_map(|row| row.elements.or(row.bytes)).max()
        }
        Kind::Stampede | Kind::SkewedNode | Kind::Avalanche | Kind::MissingTtl => Some(requests),
    };
    measure.unwrap_or(0)
}

/// In microseconds. `subject` is a key, a group, a script or a command.
fn longest_run(counts: &Counts, subject: &str) -> Option<u64> {
    let is_subject = |run: &&SlowCommand| {
        run.key.as_ref().is_some_and(|key| &*key.name == subject || &*key.group == subject)
            || run.script.as_deref() == Some(subject)
            || run.command.to_string() == subject
    };
    counts.slow.iter().filter(is_subject).map(|run| run.longest_micros).max()
}
