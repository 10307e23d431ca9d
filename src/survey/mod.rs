//! A gentle walk over a live keyspace. It reads no value and writes nothing.
//!
//! Each shard is walked by a task of its own, at its own pace. All send their pages to one
//! consumer: a [`Tally`], whose memory is fixed, or a list of names.

mod expiries;
mod findings;
mod link;
mod pace;
mod prometheus;
mod shards;
mod tally;
mod walk;

use std::num::NonZeroU32;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::mpsc::{self, Receiver};

pub use link::Login;
pub use prometheus::to_prometheus;
pub use tally::Tally;

use crate::clock::Moment;
use crate::command::Collection;
use crate::net::Connector;

/// What to walk, and how.
pub struct Plan {
    pub login: Login,
    pub pattern: Option<String>,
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

#[derive(Debug)]
pub enum Event {
    /// A shard is about to walk this many keys.
    Expect(u64),
    Page(Page),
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
    /// The step's share of [`Event::Expect`], which includes keys that do not match.
    pub walked: u64,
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

/// Starts to walk every shard that `seed` knows of. The events end when all are done, and dropping
/// the receiver stops the walk.
pub async fn start(seed: Connector, plan: Plan) -> Result<Receiver<Event>> {
    let address = seed.address().to_string();
    let shards = shards::discover(seed, &plan).await.context(address)?;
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
    Ok(events)
}
