//! Times in which Redis answered nobody.

use std::collections::BTreeMap;

use super::candidate::Candidate;
use super::context::UpstreamStall;
use super::interval::{Interval, duration, sum, times};
use super::{Context, Finding, Kind, Severity, heavy};
use crate::stats::Stall;
use crate::units::Count;

/// A stall from outside is reported from this multiple of `slow` on. Shorter ones happen on any busy
/// host.
const NOTABLE: u32 = 25;
/// On a busy host a heavy operation can take this many times as long as its size accounts for.
const BUSY_HOST: u32 = 10;

/// One finding for each Redis that does not answer now. It needs no traffic in the window, because
/// a request is counted only when its reply has come.
pub(super) fn upstream(context: &Context) -> Vec<Candidate> {
    let mut by_upstream = BTreeMap::<_, Vec<&UpstreamStall>>::new();
    for stall in &context.stalls {
        by_upstream.entry(&stall.upstream).or_default().push(stall);
    }
    let advice = "Try `redis-cli PING` on Redis's own host. If that hangs too, Redis is running a \
                  long command or script, is paused, or is swapping. If it answers, check the \
                  network between keyweir and Redis. Restarting keyweir will not help.";
    let finding = |(upstream, stalls): (&String, Vec<&UpstreamStall>)| {
        let seconds = stalls.iter().map(|stall| stall.lasted.as_secs()).max().unwrap_or(0);
        let mut evidence = format!("Redis has not answered for {} s.", Count(seconds));
        match sum(stalls.iter().map(|stall| stall.requests_in_flight)) {
            0 => evidence += " The clients that were waiting have given up.",
            1 => evidence += " One request is waiting for its reply.",
            count => evidence += &format!(" {} requests are waiting for a reply.", Count(count)),
        }
        if context.proxies > 1 {
            evidence += &format!(" This affects {} of {} proxies.", stalls.len(), context.proxies);
        }
        Finding {
            severity: Severity::Critical,
            since: stalls.iter().map(|stall| stall.since).min(),
            ..Finding::new(Kind::UpstreamStalled, upstream, evidence, advice)
        }
    };
    by_upstream.into_iter().map(finding).map(Candidate::from).collect()
}

/// A finding for the times in which every request waited, and none that passed keyweir explains it.
pub(super) fn external(interval: Interval) -> Option<Candidate> {
    let mut stalls = interval.counts.outside_stalls();
    stalls.retain(|stall| stall.longest_wait / NOTABLE >= interval.thresholds.slow.0);
    stalls.retain(|stall| !is_heavy_operation(stall, interval));
    let longest = stalls.iter().map(|stall| stall.longest_wait).max()?;
    let since = stalls.iter().map(|stall| stall.span.first).min()?;
    let harmful = stalls.iter().filter(|stall| interval.is_harmful_wait(stall.longest_wait));
    let severity = harmful.map(|stall| interval.severity(stall.span.last)).min();
    let evidence = format!(
        "Redis stopped answering {} {}, for up to {}. No request that passed keyweir explains it, \
         so the stall came from outside this proxy.",
        times(stalls.len() as u64),
        interval.label(),
        duration(longest),
    );
    let advice = "Run SLOWLOG GET on Redis. It shows the slow commands of clients that connect in \
                  another way, and a script that is usually fast but was slow once. If it has \
                  nothing, run LATENCY DOCTOR, and look for a fork (BGSAVE), swapping, CPU \
                  throttling or lost packets.";
    let candidate = Candidate::new(Kind::ExternalStall, "Redis", evidence, advice);
    Some(candidate.rated(severity.unwrap_or(Severity::Notice), since))
}

/// Whether the stall is probably a heavy operation that has its own finding, and was slowed down by
/// a busy host. A stall that does harm is always reported.
fn is_heavy_operation(stall: &Stall, interval: Interval) -> bool {
    !interval.is_harmful_wait(stall.longest_wait)
        && heavy::timings(interval).any(|run| {
            run.slowest.duration() >= stall.longest_wait / BUSY_HOST
                && run.seen.with(run.slowest).overlaps(stall.span)
        })
}
