//! Small things that several kinds of row are made of.

use std::fmt;
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Row, keep_top};
use crate::client::Client;
use crate::clock::Moment;
use crate::command::Command;
use crate::key::{escape, shorten};
use crate::sketch::Weight;

/// A stretch of time. The default stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub first: Moment,
    pub last: Moment,
}

impl Span {
    pub fn at(moment: Moment) -> Self {
        Self { first: moment, last: moment }
    }

    /// The least span that covers both.
    pub fn with(self, other: Self) -> Self {
        match (self == Self::default(), other == Self::default()) {
            (true, _) => other,
            (_, true) => self,
            _ => Self { first: self.first.min(other.first), last: self.last.max(other.last) },
        }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    pub fn duration(self) -> Duration {
        self.last.since(self.first)
    }

    /// `count` as a rate. A span counts as at least a second, so that a blip is no torrent.
    pub fn per_second(self, count: u64) -> f64 {
        count as f64 / self.duration().as_secs_f64().max(1.0)
    }
}

/// The traffic of a key or a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyTraffic {
    pub requests: u64,
    pub writes: u64,
    /// Reads that found something. A read whose reply does not tell is neither a hit nor a miss.
    pub hits: u64,
    pub misses: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl KeyTraffic {
    pub fn reads(&self) -> u64 {
        self.requests.saturating_sub(self.writes)
    }

    /// In and out together.
    pub fn bytes(&self) -> u64 {
        self.bytes_in.saturating_add(self.bytes_out)
    }

    pub fn weight(&self) -> Weight {
        Weight { requests: self.requests, bytes: self.bytes() }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests.saturating_add(other.requests),
            writes: self.writes.saturating_add(other.writes),
            hits: self.hits.saturating_add(other.hits),
            misses: self.misses.saturating_add(other.misses),
            bytes_in: self.bytes_in.saturating_add(other.bytes_in),
            bytes_out: self.bytes_out.saturating_add(other.bytes_out),
        }
    }
}

/// A client, as escaped text. What it has not told is empty. The default stands for the clients
/// for which there was no room.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClientIdentity {
    pub name: String,
    pub user: String,
    pub library: String,
    pub address: Option<IpAddr>,
}

impl From<&Client> for ClientIdentity {
    fn from(client: &Client) -> Self {
        let text = |bytes: &[u8]| escape(&shorten(bytes));
        Self {
            name: text(&client.name),
            user: text(&client.user),
            library: text(&client.library),
            address: client.address,
        }
    }
}

/// The most telling thing about the client, and its address: `billing at 10.0.0.7`.
impl fmt::Display for ClientIdentity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = if self.user == "default" { "" } else { &self.user };
        let label = [&self.name, user, &self.library].into_iter().find(|text| !text.is_empty());
        match (label, self.address) {
            (Some(label), Some(address)) => write!(formatter, "{label} at {address}"),
            (Some(label), None) => formatter.write_str(label),
            (None, Some(address)) => write!(formatter, "{address}"),
            (None, None) => formatter.write_str("an unnamed client"),
        }
    }
}

/// One client's use of one command. Lists of callers hold the busiest few, the busiest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub client: Arc<ClientIdentity>,
    #[serde(with = "by_name")]
    pub command: Command,
    pub requests: u64,
}

impl Row for Caller {
    fn id(&self) -> impl Eq + Hash + use<> {
        (self.client.clone(), self.command.index())
    }

    fn absorb(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
    }
}

/// As [`super::merge_rows`], for lists so short that hashing would cost more than searching.
pub(super) fn merge_few<R: Row>(rows: &mut Vec<R>, more: &[R], by: fn(&R) -> u64) {
    const KEPT: usize = 8;
    for row in more {
        match rows.iter_mut().find(|same| same.id() == row.id()) {
            Some(same) => same.absorb(row),
            None => rows.push(row.clone()),
        }
    }
    keep_top(rows, KEPT, by);
}

pub(super) fn merge_callers(callers: &mut Vec<Caller>, more: &[Caller]) {
    merge_few(callers, more, |caller| caller.requests);
}

/// Commands travel by name, since another proxy's table may differ.
pub(super) mod by_name {
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::command::Command;

    pub fn serialize<S: Serializer>(command: &Command, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(command.name())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Command, D::Error> {
        Ok(Command::named(&String::deserialize(deserializer)?).unwrap_or_else(Command::unknown))
    }
}
