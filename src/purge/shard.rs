//! Purges one shard: it scans a page, picks the keys by their TTL if needed, and changes them.
//!
//! The three happen without a pause between them, so that the app has little time to write a key
//! between the check of its TTL and the change. Every key gets a command of its own, because a
//! cluster refuses one that names keys of several slots.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::mpsc::Sender;

use super::rights::{self, Method};
use super::{Change, Outcome, Stop, batches};
use crate::redis_client::reply::{error_code, integer, unsigned};
use crate::survey::{Database, Event, OpenShard, Plan, Scanner, Shard};

pub(super) struct ShardPurge {
    scanner: Scanner,
    databases: Vec<(Database, Method)>,
    notes: Vec<String>,
    change: Change,
    stop: Stop,
}

impl ShardPurge {
    /// Connects, and checks the user's rights in each database. It changes nothing.
    pub async fn prepare(shard: &Shard, plan: &Plan, change: Change, stop: Stop) -> Result<Self> {
        let OpenShard { client, databases: found, notes, .. } = shard.open(plan).await?;
        let mut scanner = Scanner::new(client, plan);
        let pattern = plan.pattern.as_deref().unwrap_or(b"*");
        let mut databases = Vec::new();
        for database in found {
            scanner.start(database).await?;
            databases.push((database, rights::choose(&mut scanner, pattern, change).await?));
        }
        Ok(Self { scanner, databases, notes, change, stop })
    }

    pub async fn run(mut self, events: &Sender<Event<Outcome>>) -> Result<()> {
        let databases = std::mem::take(&mut self.databases);
        for note in std::mem::take(&mut self.notes) {
            events.send(Event::Note(note)).await?;
        }
        events.send(Event::Expect(databases.iter().map(|(it, _)| it.keys).sum())).await?;
        for (database, method) in databases {
            self.scanner.start(database).await?;
            while !self.scanner.is_done() {
                let step = self.scanner.step().await?;
                if self.stop.is_requested() {
                    return Ok(());
                }
                let mut page = Outcome::default();
                // What was changed before a failure is reported too.
                let result = self.change_page(step.names, method, &mut page).await;
                events.send(Event::Walked { keys: step.walked, page }).await?;
                result?;
            }
        }
        Ok(())
    }

    async fn change_page(
        &mut self,
        mut names: Vec<Vec<u8>>,
        method: Method,
        outcome: &mut Outcome,
    ) -> Result<()> {
        if self.change.depends_on_ttl() && !names.is_empty() {
            names = self.pick_by_ttl(names, outcome).await?;
        }
        if method == Method::Delete {
            names = batches::make_small(&mut self.scanner, names, &self.stop, outcome).await?;
        }
        if names.is_empty() {
            return Ok(());
        }
        for name in &names {
            self.queue_change(name, method);
        }
        let replies = self.scanner.exchange(names.len()).await?;
        // A key that has vanished, or that SCAN returned twice, gives 0.
        outcome.changed += replies.iter().filter_map(unsigned).sum::<u64>();
        for code in replies.iter().filter_map(error_code) {
            if code == "READONLY" {
                bail!("the server has become a replica (READONLY)");
            }
            outcome.refuse(code);
        }
        Ok(())
    }

    async fn pick_by_ttl(
        &mut self,
        names: Vec<Vec<u8>>,
        outcome: &mut Outcome,
    ) -> Result<Vec<Vec<u8>>> {
        for name in &names {
            self.scanner.queue(&[b"PTTL", name]);
        }
        let replies = self.scanner.exchange(names.len()).await?;
        replies.iter().filter_map(error_code).for_each(|code| outcome.refuse(code));
        // PTTL gives -1 for a key without a TTL, and -2 for one that has vanished.
        let applies = |millis: i64| {
            let ttl = u64::try_from(millis).ok().map(Duration::from_millis);
            millis != -2 && self.change.applies_to(ttl)
        };
        let picked =
            names.into_iter().zip(&replies).filter(|(_, ttl)| integer(ttl).is_some_and(applies));
        Ok(picked.map(|(name, _)| name).collect())
    }

    fn queue_change(&mut self, name: &[u8], method: Method) {
        match method {
            Method::Unlink => self.scanner.queue(&[b"UNLINK", name]),
            Method::Delete => self.scanner.queue(&[b"DEL", name]),
            Method::Expire { limit, option } => {
                let millis = fastrand::u128(1..=limit.as_millis().max(1)).to_string();
                let mut args = vec![&b"PEXPIRE"[..], name, millis.as_bytes()];
                args.extend(option.map(str::as_bytes));
                self.scanner.queue(&args);
            }
        }
    }
}
