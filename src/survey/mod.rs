//! A gentle walk over a live keyspace. It reads no value and writes nothing.
//!
//! Each shard is walked by a task of its own, at its own pace. All send their pages to one
//! consumer: a [`Tally`], whose memory is fixed, or a list of names.

mod expiries;
mod findings;
mod pace;
mod prometheus;
mod scanner;
mod shards;
mod tally;
mod walk;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::{self, Receiver};

pub use findings::findings;
pub use prometheus::to_prometheus;
pub use scanner::Scanner;
pub use shards::{Database, OpenShard, Shard, discover};
pub use tally::{Tally, counted};

use crate::clock::Moment;
use crate::command::Collection;
use crate::redis_client::Login;

/// What to walk, and how.
pub struct Plan {
    pub login: Login,
    /// What the connections are called in CLIENT LIST.
    pub client_name: &'static str,
    /// Only keys that match this glob.
    pub pattern: Option<Vec<u8>>,
    /// Only keys of this type.
    pub kind: Option<String>,
    /// Only this database.
    pub db: Option<u32>,
    /// Keys a second, on each shard.
    pub rate: NonZeroU32,
    pub replicas: bool,
    /// False to learn only the names.
    pub measure: bool,
    /// How many of a collection's elements MEMORY USAGE looks at.
    pub samples: u32,
    /// From how many bytes a string's exact length matters.
    pub big_string: u64,
}

/// News from the task that walks a shard. `P` is the result of one page of SCAN.
#[derive(Debug)]
pub enum Event<P = Page> {
    /// A shard is about to walk this many keys.
    Expect(u64),
    /// A step has passed this many of the expected keys, including those that do not match.
    Walked { keys: u64, page: P },
    /// A sentence on something that the survey will lack.
    Note(String),
    /// A shard could not be walked to its end.
    Failed(anyhow::Error),
}

#[derive(Debug)]
pub struct Page {
    pub db: u32,
    /// In a cluster, the server's address.
    pub node: Option<Arc<str>>,
    pub samples: Vec<Sample>,
}

/// One key. What the server would not tell is `None`.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub name: Vec<u8>,
    /// It was gone by the time it was asked about.
    vanished: bool,
    /// The code of an error that was about this key, not about a command.
    refusal: Option<String>,
    kind: Option<String>,
    memory: Option<u64>,
    /// A string's bytes, or a collection's elements.
    length: Option<u64>,
    /// `Some(None)` if it never expires.
    expiry: Option<Option<Moment>>,
}

impl Sample {
    /// `None` if it is unknown, and `Some(None)` if the key never expires.
    pub fn ttl(&self, now: Moment) -> Option<Option<Duration>> {
        self.expiry.filter(|_| !self.vanished).map(|expiry| expiry.map(|at| at.since(now)))
    }

    fn string_length(&self) -> Option<u64> {
        self.length.filter(|_| self.kind.as_deref() == Some("string"))
    }

    fn elements(&self) -> Option<u64> {
        self.length.filter(|_| self.string_length().is_none())
    }

    fn module_type(&self) -> Option<&str> {
        self.kind.as_deref().filter(|kind| !has_length(kind))
    }

    fn bytes(&self) -> Option<u64> {
        self.memory.or(self.string_length())
    }
}

/// Whether `kind`, as TYPE names it, is a string or a collection whose elements can be counted.
pub fn has_length(kind: &str) -> bool {
    kind == "string" || Collection::from_type(kind.as_bytes()).is_some()
}

/// Starts to walk the shards. The events end when all are done. Dropping the receiver stops the walk.
pub fn walk_shards(shards: Vec<Shard>, plan: Plan) -> Receiver<Event> {
    let (sender, events) = mpsc::channel(4);
    let plan = Arc::new(plan);
    for shard in shards {
        let (sender, plan) = (sender.clone(), plan.clone());
        tokio::spawn(async move {
            if let Err(error) = walk::walk(&shard, &plan, &sender).await {
                let error = error.context(shard.primary.address().to_string());
                let _ = sender.send(Event::Failed(error)).await;
            }
        });
    }
    events
}
