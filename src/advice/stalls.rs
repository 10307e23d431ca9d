//! Times in which Redis answered nobody.

use std::collections::BTreeMap;

use super::context::UpstreamStall;
use super::{Context, Finding, Kind, Severity};
use crate::units::Count;

/// One finding for each Redis that does not answer now. It needs no traffic in the window, because
/// a request is counted only when its reply has come.
pub(super) fn upstream(context: &Context) -> Vec<Finding> {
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
        match stalls.iter().fold(0, |sum, stall| stall.requests_in_flight.saturating_add(sum)) {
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
    by_upstream.into_iter().map(finding).collect()
}
