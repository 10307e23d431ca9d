//! One finding for slow commands that only ever ran together.
//!
//! Their total time is known, but not how it divides, so any of them may be innocent. The finding
//! lists them in its evidence, has none of them as its subject, and offers no rule.

use std::time::Duration;

use super::candidate::Candidate;
use super::interval::{Interval, duration, sum};
use super::{Kind, Severity};
use crate::stats::{Caller, SlowCommand};

const SUBJECT: &str = "several commands";
const MOST_NAMED: usize = 5;
const ADVICE: &str = "SLOWLOG GET and INFO commandstats on Redis show which of them is slow. Make \
    its key smaller, or split its work.";

/// `commands` has the rows of each script, or of each command on a key or group, with its name.
pub(super) fn candidate(
    commands: &[(String, &[&SlowCommand])],
    severity: Severity,
    interval: Interval,
) -> Option<Candidate> {
    let rows = commands.iter().flat_map(|(_, rows)| rows.iter());
    let since = rows.clone().map(|row| row.seen.with(row.slowest).first).min()?;
    let time = Duration::from_micros(sum(rows.clone().map(|row| row.time_micros)));
    // In the order of their names, because an order by time would point at one of them.
    let mut names = Vec::from_iter(commands.iter().take(MOST_NAMED).map(|(name, _)| &**name));
    names.sort_unstable();
    let more = if commands.len() == names.len() && names.len() > 1 { "" } else { ", and others" };
    let evidence = format!(
        "These took about {} {}, which is {}% of Redis's time: {}{more}. Redis answered them \
         together, so keyweir cannot tell which of them is slow.",
        duration(time),
        interval.label(),
        interval.percent_of_redis(time),
        names.join(", "),
    );
    let caller = |row: &&SlowCommand| Caller {
        client: row.client.clone(),
        command: row.command,
        requests: row.count,
    };
    let callers = Vec::from_iter(rows.map(caller));
    let candidate = Candidate::new(Kind::SlowCommand, SUBJECT, evidence, ADVICE);
    let requests = sum(callers.iter().map(|caller| caller.requests));
    Some(candidate.rated(severity, since).sent_by(&callers, requests))
}
