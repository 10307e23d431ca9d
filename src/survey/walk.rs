//! Walks one shard.
//!
//! Each step is one round trip that serves three pages: it scans for the next, asks the type, TTL
//! and memory of the keys found a step ago, and asks the length of those typed a step ago.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use redis_protocol::resp2::types::OwnedFrame as Frame;
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep_until};

use super::link::{Link, denies_key, error_code, integer, items, text, unsigned};
use super::pace::Pace;
use super::shards::{Shard, databases};
use super::{Event, Page, Plan, Sample};
use crate::clock::Moment;
use crate::command::Collection;
use crate::net::Address;

/// How late a step may be and still be made up for.
const CATCH_UP: Duration = Duration::from_millis(2);

struct Walk<'a> {
    plan: &'a Plan,
    events: &'a Sender<Event>,
    link: Link,
    node: Option<Arc<str>>,
    pace: Pace,
    due: Instant,
    db: u32,
    /// Commands that the server refused, and that it is not troubled with again.
    forbidden: BTreeSet<&'static str>,
}

pub(super) async fn walk(shard: &Shard, plan: &Plan, events: &Sender<Event>) -> Result<()> {
    let mut notes = Vec::new();
    let (mut link, address) = shard.open(plan, &mut notes).await?;
    let mut databases = databases(&mut link, &mut notes).await?;
    if let Some(wanted) = plan.db.or(databases.is_empty().then_some(0)) {
        // Even if it is not listed: SELECT tells an empty database from none, and an empty shard
        // is a shard too.
        databases =
            vec![databases.into_iter().find(|&(db, _)| db == wanted).unwrap_or((wanted, 0))];
    }
    for note in notes {
        events.send(Event::Note(note)).await?;
    }
    events.send(Event::Expect(databases.iter().map(|&(_, keys)| keys).sum())).await?;

    let mut walk = Walk {
        plan,
        events,
        node: shard.in_cluster.then(|| node_name(address)),
        pace: Pace::new(plan.rate, link.waited),
        link,
        due: Instant::now(),
        db: 0,
        forbidden: BTreeSet::new(),
    };
    for (db, keys) in databases {
        walk.database(db, keys).await?;
    }
    Ok(())
}

/// As the proxy's rankings name a node: without a scheme.
fn node_name(address: &Address) -> Arc<str> {
    address.to_string().trim_start_matches("rediss://").into()
}

impl Walk<'_> {
    async fn database(&mut self, db: u32, mut keys_left: u64) -> Result<()> {
        if db != self.db
            && let Some(code) = error_code(&self.link.ask(&["SELECT", &db.to_string()]).await?)
        {
            bail!("the server refuses SELECT {db} ({code})");
        }
        self.db = db;
        let mut cursor = Some("0".to_owned());
        let (mut named, mut typed): (Vec<Sample>, Vec<Sample>) = Default::default();
        while cursor.is_some() || !named.is_empty() || !typed.is_empty() {
            sleep_until(self.due).await;
            let (start, count) = (Instant::now(), self.pace.page());
            let mut finished = std::mem::replace(&mut typed, std::mem::take(&mut named));
            let scanned = self.step(cursor.as_deref(), count, &mut typed, &mut finished).await?;
            let mut walked = 0;
            if let Some(reply) = scanned {
                (cursor, named) = read_page(reply)?;
                walked = count.max(named.len() as u32);
            }
            let on_time = self.due.max(start - CATCH_UP);
            self.due = on_time + self.pace.interval(walked, self.link.waited);

            if !self.plan.measure {
                finished = std::mem::take(&mut named);
            }
            let walked = if cursor.is_some() { keys_left.min(walked.into()) } else { keys_left };
            keys_left -= walked;
            let page = Page { db, node: self.node.clone(), walked, samples: finished };
            self.events.send(Event::Page(page)).await?;
        }
        Ok(())
    }

    /// Fills in both lists of samples, and returns the reply to SCAN.
    async fn step(
        &mut self,
        cursor: Option<&str>,
        count: u32,
        to_type: &mut [Sample],
        to_count: &mut [Sample],
    ) -> Result<Option<Frame>> {
        let allowed = |command: &&str| !self.forbidden.contains(command);
        let (with_ttl, with_memory) = (allowed(&"PTTL"), allowed(&"MEMORY USAGE"));
        let length_of = |sample: &Sample| length_command(sample, self.plan).filter(allowed);
        let lengths: Vec<_> = to_count.iter().map(length_of).collect();

        let samples = self.plan.samples.to_string();
        for Sample { name, .. } in &*to_type {
            self.link.queue(&[&b"TYPE"[..], name]);
            if with_ttl {
                self.link.queue(&[&b"PTTL"[..], name]);
            }
            if with_memory {
                self.link.queue(&[&b"MEMORY"[..], b"USAGE", name, b"SAMPLES", samples.as_bytes()]);
            }
        }
        for (sample, command) in to_count.iter().zip(&lengths) {
            command.inspect(|command| self.link.queue(&[command.as_bytes(), &sample.name]));
        }
        cursor.inspect(|cursor| self.queue_scan(cursor, count));

        let mut replies = self.link.exchange().await?.into_iter();
        let now = Moment::now();
        let mut next = |asked: bool| if asked { replies.next() } else { None };
        for sample in to_type {
            let (kind, ttl, memory) = (next(true), next(with_ttl), next(with_memory));
            sample.learn(kind.as_ref(), ttl.as_ref(), memory.as_ref(), now);
            if sample.refusal.is_none() {
                self.note_refusal("PTTL", ttl.as_ref()).await?;
                self.note_refusal("MEMORY USAGE", memory.as_ref()).await?;
            }
        }
        for (sample, command) in to_count.iter_mut().zip(lengths) {
            let Some(command) = command else { continue };
            let length = next(true);
            sample.length = length.as_ref().and_then(unsigned);
            self.note_refusal(command, length.as_ref()).await?;
        }
        Ok(next(cursor.is_some()))
    }

    fn queue_scan(&mut self, cursor: &str, count: u32) {
        let count = count.to_string();
        let mut args = vec!["SCAN", cursor, "COUNT", &count];
        args.extend(self.plan.pattern.iter().flat_map(|pattern| ["MATCH", pattern]));
        args.extend(self.plan.kind.iter().flat_map(|kind| ["TYPE", kind]));
        self.link.queue(&args);
    }

    async fn note_refusal(&mut self, command: &'static str, reply: Option<&Frame>) -> Result<()> {
        if matches!(reply.and_then(error_code), Some("ERR" | "NOPERM"))
            && self.forbidden.insert(command)
        {
            let missing = match command {
                "PTTL" => "expiries are unknown",
                "MEMORY USAGE" => "memory is unknown, and only strings have a size: their length",
                _ => "the length of keys of that type is unknown",
            };
            let note = format!("The server forbids {command}, so {missing}.");
            self.events.send(Event::Note(note)).await?;
        }
        Ok(())
    }
}

/// A string's length is asked only where its memory does not already show that it is small.
fn length_command(sample: &Sample, plan: &Plan) -> Option<&'static str> {
    match sample.kind.as_deref()? {
        "string" => sample.memory.is_none_or(|bytes| bytes >= plan.big_string).then_some("STRLEN"),
        kind => Collection::from_type(kind.as_bytes()).map(Collection::length_command),
    }
}

/// The next cursor, unless the scan is over, and the keys.
fn read_page(reply: Frame) -> Result<(Option<String>, Vec<Sample>)> {
    if let Some(code) = error_code(&reply) {
        bail!("the server refuses SCAN ({code})");
    }
    let cursor = items(&reply).first().and_then(text).context("SCAN gave no cursor")?;
    let names = items(&reply).get(1).map(items).unwrap_or_default();
    let samples = names.iter().filter_map(|name| match name {
        Frame::BulkString(name) => Some(Sample { name: name.clone(), ..Sample::default() }),
        _ => None,
    });
    Ok(((cursor != "0").then(|| cursor.to_owned()), samples.collect()))
}

impl Sample {
    fn learn(
        &mut self,
        kind: Option<&Frame>,
        ttl: Option<&Frame>,
        memory: Option<&Frame>,
        now: Moment,
    ) {
        // A user who may only write a key is told its type, but not its TTL.
        let denial = ttl.filter(|ttl| denies_key(ttl));
        let refusal = kind.and_then(error_code).or(denial.and_then(error_code));
        let kind = kind.and_then(text);
        let ttl = ttl.and_then(integer);
        // ASK says that the key has just left for another shard.
        self.vanished = kind == Some("none") || ttl == Some(-2) || refusal == Some("ASK");
        self.refusal = refusal.map(str::to_owned);
        self.kind = kind.map(str::to_owned);
        self.memory = memory.and_then(unsigned);
        self.expiry = ttl.map(|ttl| Some(now + Duration::from_millis(ttl.try_into().ok()?)));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_tls_node_is_named_as_the_proxy_names_it() {
        assert_eq!(&*super::node_name(&"rediss://[::1]:7000".parse().unwrap()), "[::1]:7000");
    }
}
