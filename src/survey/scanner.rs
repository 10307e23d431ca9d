//! Scans the databases of one server, page by page, at a pace that other clients do not feel.
//!
//! `survey` and `purge` both walk through a [`Scanner`]. What they ask about the keys goes over its
//! connection too, so that the time that Redis takes for it slows the walk down.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep_until};

use super::Plan;
use super::pace::Pace;
use super::shards::Database;
use crate::redis_client::reply::{error_code, page};
use crate::redis_client::{Frame, RedisClient};

/// A step that is late by up to this much is made up for, since timers are not precise.
const CATCH_UP: Duration = Duration::from_millis(2);

pub struct Scanner {
    client: RedisClient,
    /// SCAN's MATCH and TYPE options.
    filter: Vec<Vec<u8>>,
    pace: Pace,
    due: Instant,
    /// `None` when the database has been scanned to its end.
    cursor: Option<String>,
    keys_left: u64,
}

#[derive(Default)]
pub struct Step {
    /// One for each request that was queued before the step.
    pub replies: Vec<Frame>,
    /// The keys that SCAN found.
    pub names: Vec<Vec<u8>>,
    /// About how many keys SCAN looked at, including those that do not match.
    pub walked: u64,
}

impl Scanner {
    pub fn new(client: RedisClient, plan: &Plan) -> Self {
        let pattern = plan.pattern.iter().map(|pattern| [b"MATCH".to_vec(), pattern.clone()]);
        let kind = plan.kind.iter().map(|kind| [b"TYPE".to_vec(), kind.clone().into_bytes()]);
        Self {
            filter: pattern.chain(kind).flatten().collect(),
            pace: Pace::new(plan.rate, client.last_exchange()),
            client,
            due: Instant::now(),
            cursor: None,
            keys_left: 0,
        }
    }

    /// Selects a database, and starts its scan from the beginning.
    pub async fn start(&mut self, Database { db, keys }: Database) -> Result<()> {
        if let Some(code) = error_code(&self.client.select(db).await?) {
            bail!("the server refuses SELECT {db} ({code})");
        }
        (self.cursor, self.keys_left) = (Some("0".to_owned()), keys);
        Ok(())
    }

    pub fn is_done(&self) -> bool {
        self.cursor.is_none()
    }

    /// Queues a request for the next [`Scanner::step`] or [`Scanner::exchange`].
    pub fn queue(&mut self, args: &[&[u8]]) {
        self.client.queue(args);
    }

    /// Waits until the pace allows more work.
    pub async fn wait(&self) {
        sleep_until(self.due).await;
    }

    /// Waits for its turn. Then it sends the queued requests and the next SCAN in one round trip.
    pub async fn step(&mut self) -> Result<Step> {
        self.wait().await;
        let (start, count) = (Instant::now(), self.pace.page());
        if let Some(cursor) = &self.cursor {
            let count = count.to_string();
            let scan = ["SCAN", cursor.as_str(), "COUNT", count.as_str()].map(str::as_bytes);
            let filter = self.filter.iter().map(Vec::as_slice);
            self.client.queue(&Vec::from_iter(scan.into_iter().chain(filter)));
        }
        let mut step = Step { replies: self.client.exchange().await?, ..Step::default() };
        let mut walked = 0;
        if let Some(reply) = step.replies.pop_if(|_| self.cursor.is_some()) {
            if let Some(code) = error_code(&reply) {
                bail!("the server refuses SCAN ({code})");
            }
            let (cursor, names) = page(&reply).context("SCAN gave no cursor")?;
            self.cursor = (cursor != "0").then(|| cursor.to_owned());
            step.names = names.map(<[u8]>::to_vec).collect();
            walked = count.max(step.names.len() as u32);
        }
        let on_time = self.due.max(start - CATCH_UP);
        self.due = on_time + self.pace.interval(walked, self.client.last_exchange());
        step.walked =
            if self.is_done() { self.keys_left } else { self.keys_left.min(walked.into()) };
        self.keys_left -= step.walked;
        Ok(step)
    }

    /// Sends the queued requests at once. They cost Redis about as much as `keys` keys do, and if
    /// they take longer than that, the next step is put off.
    pub async fn exchange(&mut self, keys: usize) -> Result<Vec<Frame>> {
        let start = Instant::now();
        let replies = self.client.exchange().await?;
        let interval = self.pace.interval(keys as u32, self.client.last_exchange());
        self.due = self.due.max(start + interval);
        Ok(replies)
    }

    /// Sends one request at once, and returns its reply.
    pub async fn ask(&mut self, args: &[&[u8]]) -> Result<Frame> {
        self.queue(args);
        Ok(self.exchange(0).await?.pop().unwrap_or(Frame::Null))
    }
}
