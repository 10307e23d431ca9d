//! Rows about single keys.

use std::hash::Hash;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::callers::{Breakdown, Caller, ClientSet, CommandUse, merge_callers, merge_commands};
use super::parts::{KeyTraffic, Span, by_name};
use super::rows::Row;
use crate::clock::Moment;
use crate::command::Command;
use crate::sketch::Weight;

/// A key, and where it belongs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub db: u32,
    pub name: Arc<str>,
    /// Whether `name` is other than the key's own: masked, cut short or withheld.
    pub hidden: bool,
    pub group: Arc<str>,
    /// The address of the cluster node that served it.
    pub node: Option<Arc<str>>,
    /// Given in a cluster, unless the name is hidden.
    pub slot: Option<u16>,
}

impl Key {
    pub(crate) fn id(&self) -> (u32, Arc<str>) {
        (self.db, self.name.clone())
    }
}

/// The type of a key's value, as the commands on it show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ValueType {
    String,
    Hash,
    List,
    Set,
    Zset,
    Stream,
    Array,
    VectorSet,
    Json,
}

impl ValueType {
    pub const ALL: [Self; 9] = [
        Self::String,
        Self::Hash,
        Self::List,
        Self::Set,
        Self::Zset,
        Self::Stream,
        Self::Array,
        Self::VectorSet,
        Self::Json,
    ];

    /// As TYPE names it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Hash => "hash",
            Self::List => "list",
            Self::Set => "set",
            Self::Zset => "zset",
            Self::Stream => "stream",
            Self::Array => "array",
            Self::VectorSet => "vectorset",
            Self::Json => "ReJSON-RL",
        }
    }

    /// From a reply to TYPE. `None` for any type but the six that every server has.
    pub fn named(name: &str) -> Option<Self> {
        let all = [Self::String, Self::Hash, Self::List, Self::Set, Self::Zset, Self::Stream];
        all.into_iter().find(|known| known.as_str() == name)
    }

    /// The type that a command works on.
    pub fn of(command: Command) -> Option<Self> {
        command.categories().find_map(|category| match category {
            "string" | "bitmap" | "hyperloglog" => Some(Self::String),
            "hash" => Some(Self::Hash),
            "list" => Some(Self::List),
            "set" => Some(Self::Set),
            "sortedset" | "geo" => Some(Self::Zset),
            "stream" => Some(Self::Stream),
            "array" => Some(Self::Array),
            "vectorset" => Some(Self::VectorSet),
            "json" => Some(Self::Json),
            _ => None,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HotKey {
    pub key: Key,
    /// What was certainly seen.
    pub tally: KeyTraffic,
    /// The true figures are at most this much higher.
    pub error: Weight,
    /// The first and last of the requests in `tally`.
    pub seen: Span,
    /// Since when the key has been about this busy. It can be before the window.
    pub since: Moment,
    pub callers: Vec<Caller>,
    pub commands: Vec<CommandUse>,
    pub clients: ClientSet,
}

impl HotKey {
    pub fn breakdown(&self) -> Breakdown {
        Breakdown::new(&self.callers, self.tally.requests, Some(self.clients))
    }

    pub fn at_most(&self) -> Weight {
        self.tally.weight().plus(self.error)
    }

    /// What rankings choose by. A small error is likely to be real, such as the first few requests
    /// of a key that was tracked late, but a key that is mostly error gets no credit for it.
    pub fn likely(&self) -> Weight {
        let Weight { requests, bytes } = self.tally.weight();
        self.tally.weight().plus(Weight {
            requests: self.error.requests.min(requests / 64),
            bytes: self.error.bytes.min(bytes / 64),
        })
    }
}

impl Row for HotKey {
    fn id(&self) -> impl Eq + Hash + use<> {
        self.key.id()
    }

    fn absorb(&mut self, other: &Self) {
        if other.seen.last > self.seen.last {
            self.key.clone_from(&other.key);
        }
        if other.tally.requests > self.tally.requests {
            self.since = other.since;
        }
        self.tally = self.tally.plus(other.tally);
        self.error = self.error.plus(other.error);
        self.seen = self.seen.with(other.seen);
        merge_callers(&mut self.callers, &other.callers);
        merge_commands(&mut self.commands, &other.commands);
        self.clients = self.clients.union(other.clients);
    }
}

/// The largest that a key was seen to be. It may be larger: traffic often shows only a part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BigKey {
    pub key: Key,
    /// The command that showed the size.
    #[serde(with = "by_name")]
    pub command: Command,
    pub value_type: Option<ValueType>,
    /// The largest value written or reply read.
    pub bytes: Option<u64>,
    pub elements: Option<u64>,
    /// Whether `elements` is a sum of the additions and removals that passed this proxy. Those that
    /// reached Redis in another way are missing from it.
    pub estimated: bool,
    pub growth: Option<Growth>,
    pub seen: Span,
    pub callers: Vec<Caller>,
}

/// A run in which a key never got shorter: in elements, or for a string in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Growth {
    pub from: u64,
    pub to: u64,
    pub span: Span,
}

impl Row for BigKey {
    fn id(&self) -> impl Eq + Hash + use<> {
        self.key.id()
    }

    fn absorb(&mut self, other: &Self) {
        if (other.elements, other.bytes) > (self.elements, self.bytes) {
            (self.command, self.estimated) = (other.command, other.estimated);
        }
        if other.seen.last > self.seen.last {
            (self.key, self.growth) = (other.key.clone(), other.growth);
        }
        self.value_type = self.value_type.or(other.value_type);
        self.bytes = self.bytes.max(other.bytes);
        self.elements = self.elements.max(other.elements);
        self.seen = self.seen.with(other.seen);
        merge_callers(&mut self.callers, &other.callers);
    }
}
