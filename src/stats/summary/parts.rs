//! Small things that several kinds of row are made of.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::sketch::Weight;

/// A stretch of time. The default value means that there is none.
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

    /// `count` as a rate. A span counts as at least a second, so that a few requests within a
    /// millisecond do not look like thousands a second.
    pub fn per_second(self, count: u64) -> f64 {
        count as f64 / self.duration().as_secs_f64().max(1.0)
    }
}

/// The traffic of a key or a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyTraffic {
    pub requests: u64,
    pub writes: u64,
    /// Requests that count as neither a read nor a write: a script that declared the key, a pop
    /// that took nothing from it, and a command in a transaction that never ran.
    pub neutral: u64,
    /// Requests that keyweir's policy refused.
    pub refused: u64,
    /// Reads that a `cache` or `coalesce` rule answered.
    pub cached: u64,
    /// Reads that found something. A read whose reply does not tell is neither a hit nor a miss.
    pub hits: u64,
    pub misses: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// An estimate of the time that Redis spent on the requests. It is 0 for a recorded log.
    pub time_micros: u64,
}

impl KeyTraffic {
    pub fn reads(&self) -> u64 {
        self.requests.saturating_sub(self.writes).saturating_sub(self.neutral)
    }

    /// The requests that keyweir did not answer by itself.
    pub fn reached_redis(&self) -> u64 {
        self.requests.saturating_sub(self.refused).saturating_sub(self.cached)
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
            neutral: self.neutral.saturating_add(other.neutral),
            refused: self.refused.saturating_add(other.refused),
            cached: self.cached.saturating_add(other.cached),
            time_micros: self.time_micros.saturating_add(other.time_micros),
            hits: self.hits.saturating_add(other.hits),
            misses: self.misses.saturating_add(other.misses),
            bytes_in: self.bytes_in.saturating_add(other.bytes_in),
            bytes_out: self.bytes_out.saturating_add(other.bytes_out),
        }
    }
}

/// Commands are serialised by name, because another proxy's table may differ.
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
