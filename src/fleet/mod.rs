//! One view of many proxies: a key can be hot overall and unremarkable in each sidecar.
//!
//! Each process counts once, however many addresses lead to it. A proxy that does not answer is
//! named, since its traffic is missing from every figure and from the error bounds.

mod fetch;
mod sum;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::clock::Moment;
use crate::net::{Address, Resolver};
use crate::overview::{Overview, Proxy, ProxySnapshot, Unanswered};
use crate::stats::Snapshot;
use sum::Sum;

/// Bounds the descriptors, and the snapshots that are in memory at once.
const AT_ONCE: usize = 32;

/// The admin ports of some proxies. Names are looked up afresh for each overview.
#[derive(Clone, Debug)]
pub struct Fleet {
    addresses: Vec<Address>,
}

/// What came of asking a fleet.
#[derive(Debug)]
pub struct Answers {
    pub total: ProxySnapshot,
    pub proxies: Vec<Proxy>,
    pub unanswered: Vec<Unanswered>,
}

/// One place to ask.
#[derive(Clone, Debug)]
struct Member {
    address: Address,
    /// For the `Host` header, which decides whether names are plain.
    host: String,
    /// Whether `address` is one of several by which a name such as `localhost` means this machine.
    is_alias: bool,
}

impl Fleet {
    pub fn new(addresses: Vec<Address>) -> Self {
        Self { addresses }
    }

    /// Fails only if no proxy answers.
    pub async fn overview(&self, window: Duration, limit: usize) -> Result<Overview> {
        self.overview_at(None, window, limit).await
    }

    /// The `window` up to `at`, or up to now.
    pub async fn overview_at(
        &self,
        at: Option<Moment>,
        window: Duration,
        limit: usize,
    ) -> Result<Overview> {
        let Answers { total, proxies, unanswered } = self.gather(at, window, limit).await?;
        Ok(Overview { proxies, unanswered, ..total.overview(limit) })
    }

    /// The sum of what the proxies know, with `limit` rows or more. Fails only if no proxy answers.
    pub async fn gather(
        &self,
        at: Option<Moment>,
        window: Duration,
        limit: usize,
    ) -> Result<Answers> {
        let (mut members, mut unanswered) = (Vec::new(), Vec::new());
        for address in &self.addresses {
            match members_at(address).await {
                Ok(found) => members.extend(found),
                Err(cause) => unanswered.push(silence(address, &cause)),
            }
        }
        // The fleet's leaders may rank far down in each proxy.
        let rows = if members.len() > 1 { Snapshot::MAX_ROWS } else { limit.max(1) };
        let moment = at.map(|at| format!("&at={}", at.0)).unwrap_or_default();
        let query = format!("window={}ns&limit={rows}{moment}", window.as_nanos());
        let (mut sum, mut silent) = ask(&members, &query).await?;
        if !sum.names_agree() {
            (sum, silent) = ask(&members, &format!("{query}&names=masked")).await?;
        }
        unanswered.extend(silent);
        unanswered.sort_by(|a, b| a.address.cmp(&b.address));
        unanswered.dedup();

        let Some((total, proxies)) = sum.finish() else {
            let causes = unanswered.iter().map(|one| format!("{}: {}", one.address, one.error));
            let failure = if at.is_some() { "no history from" } else { "no keyweir answered at" };
            bail!("{failure} {}", Vec::from_iter(causes).join("; "));
        };
        Ok(Answers { total, proxies, unanswered })
    }
}

async fn members_at(address: &Address) -> Result<Vec<Member>> {
    let Address::Tcp { host, port, tls } = address else {
        let host = "localhost".to_owned();
        return Ok(vec![Member { address: address.clone(), host, is_alias: false }]);
    };
    ensure!(!tls, "the admin port speaks plain HTTP");
    let found = Resolver::default().resolve(host, *port, Instant::now() + fetch::TIMEOUT).await?;
    let is_alias = found.iter().all(|found| found.ip().is_loopback())
        && found.iter().any(|other| found.iter().any(|one| one.is_ipv4() != other.is_ipv4()));
    let member =
        |found| Member { address: Address::from(found), host: address.to_string(), is_alias };
    Ok(found.into_iter().map(member).collect())
}

async fn ask(members: &[Member], query: &str) -> Result<(Sum, Vec<Unanswered>)> {
    let (mut sum, mut answered, mut failed) = (Sum::default(), Vec::new(), Vec::new());
    let (mut waiting, mut asking) = (members.iter().cloned(), JoinSet::new());
    loop {
        for member in waiting.by_ref().take(AT_ONCE - asking.len()) {
            let query = query.to_owned();
            asking.spawn(async move {
                (fetch::snapshot(member.address.clone(), &member.host, &query).await, member)
            });
        }
        match asking.join_next().await.transpose()? {
            Some((Ok(snapshot), member)) => {
                sum.add(&member.address, snapshot);
                answered.push(member.host);
            }
            Some((Err(cause), member)) => failed.push((member, cause)),
            None => break,
        }
    }
    failed.retain(|(member, _)| !(member.is_alias && answered.contains(&member.host)));
    Ok((sum, failed.iter().map(|(member, cause)| silence(&member.address, cause)).collect()))
}

fn silence(address: &Address, cause: &anyhow::Error) -> Unanswered {
    Unanswered { address: address.to_string(), error: format!("{cause:#}") }
}

#[cfg(test)]
mod tests;
