//! Deletes the keys that match a pattern, or gives them TTLs, as gently as `survey` walks them.
//!
//! [`preview`] is a survey of the keys that would change. [`start`] changes them, in two phases.
//! First it connects to every shard and checks the user's rights there (`rights`), so that a
//! refusal comes before any change. Then one task for each shard scans it, and changes each page of
//! keys as soon as SCAN returns it (`shard`). Nothing is remembered from one page to the next, so
//! memory is constant, and a purge that was stopped can simply be run again.

mod batches;
mod preview;
mod rights;
mod shard;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::mpsc::{self, Receiver};

pub use preview::{Preview, PreviewBuilder};

use crate::net::Connector;
use crate::survey::{self, Event, Plan, Shard};
use shard::ShardPurge;

/// What to do with the keys that match.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    /// Give each key a random TTL of up to this long, instead of deleting it.
    pub expire: Option<Duration>,
    /// Leave the keys that have a TTL alone.
    pub without_ttl: bool,
}

impl Change {
    fn depends_on_ttl(self) -> bool {
        self.without_ttl || self.expire.is_some()
    }

    /// Whether a key with this TTL is to be changed. A key that expires in time anyway is left
    /// alone, so no TTL grows, and a second run does not undo the first one's spread.
    fn applies_to(self, ttl: Option<Duration>) -> bool {
        ttl.is_none_or(|ttl| !self.without_ttl && self.expire.is_none_or(|limit| ttl > limit))
    }
}

/// What became of the keys of a page, or of a whole purge.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The keys that were deleted or got a TTL.
    pub changed: u64,
    /// The keys that should have changed and did not, by the reason.
    pub left: BTreeMap<String, u64>,
}

impl Outcome {
    pub fn add(&mut self, other: Self) {
        self.changed += other.changed;
        for (reason, keys) in other.left {
            *self.left.entry(reason).or_default() += keys;
        }
    }

    fn leave(&mut self, reason: String) {
        *self.left.entry(reason).or_default() += 1;
    }

    /// Counts a key about which the server gave an error with this code.
    fn refuse(&mut self, code: &str) {
        self.leave(match code {
            "MOVED" | "ASK" => "moved to another shard meanwhile; run purge again".to_owned(),
            _ => format!("refused by the server ({code})"),
        });
    }
}

/// Asks a running purge to stop. Requests that are under way still get their replies, so the count
/// of changed keys stays exact.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn request(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Starts a survey, whose pages a [`PreviewBuilder`] takes. It changes nothing.
pub async fn preview(seed: Connector, plan: Plan) -> Result<Receiver<Event>> {
    Ok(survey::walk_shards(primaries(seed, &plan).await?, plan))
}

/// Starts to change the keys. If this returns an error, nothing has been changed. The events end
/// when every shard is done or has stopped.
pub async fn start(
    seed: Connector,
    plan: Plan,
    change: Change,
    stop: &Stop,
) -> Result<Receiver<Event<Outcome>>> {
    let mut ready = Vec::new();
    for shard in primaries(seed, &plan).await? {
        let address = shard.primary.address().to_string();
        let purge = ShardPurge::prepare(&shard, &plan, change, stop.clone()).await;
        ready.push((purge.with_context(|| format!("nothing was changed: {address}"))?, address));
    }
    let (sender, events) = mpsc::channel(4);
    for (purge, address) in ready {
        let sender = sender.clone();
        tokio::spawn(async move {
            if let Err(error) = purge.run(&sender).await {
                let _ = sender.send(Event::Failed(error.context(address))).await;
            }
        });
    }
    Ok(events)
}

async fn primaries(seed: Connector, plan: &Plan) -> Result<Vec<Shard>> {
    let shards = survey::discover(seed, plan).await?;
    if let Some(replica) = shards.iter().find(|shard| shard.is_replica) {
        let address = replica.primary.address();
        bail!("nothing was changed: {address} is a replica. Name its primary with --upstream");
    }
    Ok(shards)
}
