//! Surveys one shard.
//!
//! Each step is one round trip that serves three pages of keys. It scans for a new page, asks for
//! the type, TTL and memory of the page before, and asks for the lengths of the page before that,
//! whose types are known by now.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc::Sender;

use super::scanner::{Scanner, Step};
use super::shards::{Database, OpenShard, Shard};
use super::{Event, Page, Plan, Sample};
use crate::clock::Moment;
use crate::command::Collection;
use crate::net::Address;
use crate::redis_client::Frame;
use crate::redis_client::reply::{denies_key, error_code, integer, text, unsigned};

struct Walk<'a> {
    plan: &'a Plan,
    events: &'a Sender<Event>,
    scanner: Scanner,
    node: Option<Arc<str>>,
    /// Commands that the server refused. They are not sent again.
    forbidden: BTreeSet<&'static str>,
}

pub(super) async fn walk(shard: &Shard, plan: &Plan, events: &Sender<Event>) -> Result<()> {
    let OpenShard { client, address, databases, notes } = shard.open(plan).await?;
    for note in notes {
        events.send(Event::Note(note)).await?;
    }
    events.send(Event::Expect(databases.iter().map(|database| database.keys).sum())).await?;

    let mut walk = Walk {
        plan,
        events,
        scanner: Scanner::new(client, plan),
        node: shard.in_cluster.then(|| node_name(&address)),
        forbidden: BTreeSet::new(),
    };
    for database in databases {
        walk.database(database).await?;
    }
    Ok(())
}

/// As the proxy's rankings name a node: without a scheme.
fn node_name(address: &Address) -> Arc<str> {
    address.to_string().trim_start_matches("rediss://").into()
}

impl Walk<'_> {
    async fn database(&mut self, database: Database) -> Result<()> {
        self.scanner.start(database).await?;
        let (mut named, mut typed): (Vec<Sample>, Vec<Sample>) = Default::default();
        while !self.scanner.is_done() || !named.is_empty() || !typed.is_empty() {
            let mut finished = std::mem::replace(&mut typed, std::mem::take(&mut named));
            let Step { names, walked, .. } = self.step(&mut typed, &mut finished).await?;
            named.extend(names.into_iter().map(|name| Sample { name, ..Sample::default() }));
            if !self.plan.measure {
                finished = std::mem::take(&mut named);
            }
            let page = Page { db: database.db, node: self.node.clone(), samples: finished };
            self.events.send(Event::Walked { keys: walked, page }).await?;
        }
        Ok(())
    }

    /// Scans the next page, and fills in both lists of samples.
    async fn step(&mut self, to_type: &mut [Sample], to_count: &mut [Sample]) -> Result<Step> {
        let allowed = |command: &&str| !self.forbidden.contains(command);
        let (with_ttl, with_memory) = (allowed(&"PTTL"), allowed(&"MEMORY USAGE"));
        let length_of = |sample: &Sample| length_command(sample, self.plan).filter(allowed);
        let lengths: Vec<_> = to_count.iter().map(length_of).collect();

        let samples = self.plan.samples.to_string();
        for Sample { name, .. } in &*to_type {
            self.scanner.queue(&[&b"TYPE"[..], name]);
            if with_ttl {
                self.scanner.queue(&[&b"PTTL"[..], name]);
            }
            if with_memory {
                self.scanner.queue(&[
                    &b"MEMORY"[..],
                    b"USAGE",
                    name,
                    b"SAMPLES",
                    samples.as_bytes(),
                ]);
            }
        }
        for (sample, command) in to_count.iter().zip(&lengths) {
            command.inspect(|command| self.scanner.queue(&[command.as_bytes(), &sample.name]));
        }

        let mut step = self.scanner.step().await?;
        let mut replies = std::mem::take(&mut step.replies).into_iter();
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
        Ok(step)
    }

    async fn note_refusal(&mut self, command: &'static str, reply: Option<&Frame>) -> Result<()> {
        if matches!(reply.and_then(error_code), Some("ERR" | "NOPERM"))
            && self.forbidden.insert(command)
        {
            let missing = match command {
                "PTTL" => "expiries are unknown",
                "MEMORY USAGE" => "memory is unknown, and strings are ranked by their length",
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
