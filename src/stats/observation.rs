//! What a session, or a recorded log, tells the statistics about each request.

use std::sync::Arc;
use std::time::Duration;

use serde::de::value::StrDeserializer;
use serde::{Deserialize, Serialize};

use super::Intent;
use crate::client::Client;
use crate::clock::Moment;
use crate::command::{Collection, Command};
use crate::resp::Shape;

/// What the proxy did with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Handling {
    Forwarded,
    /// Redis never ran it, and the reply is keyweir's error.
    Refused,
    /// The reply was gathered from SCAN pages.
    Scanned,
    /// Sent as UNLINK, or with ASYNC.
    Unlinked,
    /// Answered from the cache.
    Cached,
    /// Answered with the reply to an identical read that it waited for.
    Coalesced,
}

impl Handling {
    /// The name in the API and in the history.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Forwarded => "forwarded",
            Self::Refused => "refused",
            Self::Scanned => "scanned",
            Self::Unlinked => "unlinked",
            Self::Cached => "cached",
            Self::Coalesced => "coalesced",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::deserialize(StrDeserializer::<serde::de::value::Error>::new(name)).ok()
    }

    /// Whether the reply is one that Redis gave to another request.
    #[inline]
    pub fn is_cached(self) -> bool {
        matches!(self, Self::Cached | Self::Coalesced)
    }

    /// Whether Redis does any work for the request.
    pub fn reaches_redis(self) -> bool {
        match self {
            Self::Forwarded | Self::Scanned | Self::Unlinked => true,
            Self::Refused | Self::Cached | Self::Coalesced => false,
        }
    }
}

/// One request, once its reply has passed or it is clear that none will be seen.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub at: Moment,
    pub client: &'a Arc<Client>,
    /// The upstream's number: 0 for `--upstream`, then the Cluster or Sentinel nodes.
    pub node: u16,
    pub db: u32,
    pub resp3: bool,
    pub command: Command,
    pub intent: Intent,
    pub handling: Handling,
    /// The script's SHA-1 or the function's name, or the pattern of KEYS. Otherwise empty.
    pub subject: &'a [u8],
    /// The request was queued in a transaction that never ran, so it changed nothing.
    pub aborted: bool,
    pub bytes_in: u64,
    /// `None` where it is not known: in a log, under CLIENT REPLY OFF, in a very long pipeline.
    pub reply: Option<Reply<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Reply<'a> {
    pub shape: Shape,
    /// From the request's arrival to the reply's end. `None` inside a transaction (EXEC has it),
    /// and for a command that blocks on purpose or waited behind one.
    pub latency: Option<Duration>,
    /// The part of `latency` that the request spent in keyweir before it was sent, as behind a scan.
    pub held: Duration,
    /// The reply may have waited for its client to read, so its latency says nothing of Redis.
    pub waited_for_client: bool,
    /// The time that Redis spent on the pages of a [`Handling::Scanned`] reply. Otherwise 0.
    pub scan_micros: u32,
    /// The first word of an error, such as `WRONGTYPE`. A script can make it anything.
    pub error_code: Option<&'a [u8]>,
}

/// One key of a call.
#[derive(Clone, Copy, Debug)]
pub struct KeyUse<'a> {
    /// As [`crate::key::shorten`] leaves it.
    pub name: &'a [u8],
    pub write: bool,
    /// The key's share of the request's bytes. The shares add up to the request.
    pub bytes_in: u64,
    /// The largest argument that goes with the key: its own value in MSET, and in a command with
    /// one key the largest after it. Otherwise 0.
    pub value_bytes: u64,
    /// The key's share of the reply's bytes; 0 where the reply is not known.
    pub bytes_out: u64,
    /// The reply, or the part of it, that is about this key alone: the whole reply of a command
    /// with one key, or its item of an MGET. Among the keys of BRPOP and its kin, only the one that
    /// was popped may have it.
    pub part: Option<Shape>,
}

impl<'a> KeyUse<'a> {
    pub(super) fn of_name(name: &'a [u8]) -> Self {
        Self { name, write: false, bytes_in: 0, value_bytes: 0, bytes_out: 0, part: None }
    }
}

/// What sets one call apart from the others of a run. See [`super::Stats::record_run`].
#[derive(Clone, Copy, Debug)]
pub struct RunItem<'a> {
    /// The call's only key, as [`crate::key::shorten`] leaves it, and [`crate::hash::of_bytes`] of that.
    pub name: &'a [u8],
    pub name_hash: u64,
    pub write: bool,
    pub bytes_in: u64,
    pub value_bytes: u64,
    pub reply: Shape,
    /// How many identical calls it stands for. That is one, except for reads from the cache.
    pub times: u64,
}

impl<'a> RunItem<'a> {
    #[inline(always)]
    pub(super) fn key_use(self) -> KeyUse<'a> {
        let Self { name, write, bytes_in, value_bytes, reply, .. } = self;
        KeyUse { name, write, bytes_in, value_bytes, bytes_out: reply.bytes, part: Some(reply) }
    }

    #[inline(always)]
    pub(super) fn call<'r>(self, run: &Call<'r>) -> Call<'r> {
        let reply = run.reply.map(|reply| Reply { shape: self.reply, ..reply });
        Call { bytes_in: self.bytes_in, reply, ..*run }
    }
}

/// The size of a collection, which keyweir itself asked Redis for on behalf of a client's request.
#[derive(Clone, Copy, Debug)]
pub struct ProbedSize<'a> {
    pub at: Moment,
    pub client: &'a Arc<Client>,
    pub node: u16,
    pub db: u32,
    /// As [`crate::key::shorten`] leaves it.
    pub key: &'a [u8],
    pub collection: Collection,
    pub elements: u64,
}
