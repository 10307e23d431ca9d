//! What a session puts on the tracker's queue: a [`Call`] for each of the client's requests, and a
//! [`Purpose`] for each of its own.

use crate::cache::Lead;
use crate::clock::Moment;
use crate::command::{Collection, Command};
use crate::protocol::Repeatable;
use crate::rewrite::WrapperStep;
use crate::stats::{Handling, Intent};
use crate::topology::Listing;

pub(super) type Tracker = crate::protocol::Tracker<Call, Purpose>;

/// What is remembered of a client's request until its reply. Its keys are in the recorder's queue.
pub(super) struct Call {
    pub command: Command,
    pub intent: Intent,
    pub handling: Handling,
    /// How long the request waited in keyweir before it was sent.
    pub waited_micros: u32,
    /// The bytes of the request that are in no key's share. That is all of them if it has no key.
    pub unshared_bytes: u64,
    /// How many of the keys and dry-run rules in the recorder's queue are its own.
    pub keys: u32,
    pub deferred_rules: u16,
    /// A script's name or the pattern of KEYS comes before its keys.
    pub has_subject: bool,
    /// Its dry-run rules take the size from a probe, because its reply does not show it.
    pub is_probed: bool,
    /// The cache has had its reply.
    pub is_shared: bool,
    /// It was streamed, and had more keys than were kept.
    pub has_more_keys: bool,
    /// It has been counted without its reply, because too many requests were in flight.
    pub is_recorded: bool,
    pub reply_edit: Option<Box<ReplyEdit>>,
}

impl Call {
    /// A forwarded call of which nothing more is known yet.
    #[inline(always)]
    pub fn new(command: Command) -> Self {
        Self {
            command,
            intent: Intent::default(),
            handling: Handling::Forwarded,
            waited_micros: 0,
            unshared_bytes: 0,
            keys: 0,
            deferred_rules: 0,
            has_subject: false,
            is_probed: false,
            is_shared: false,
            has_more_keys: false,
            is_recorded: false,
            reply_edit: None,
        }
    }

    /// Whether all that sets it apart from other calls of its command is in the note of its one key.
    #[inline(always)]
    pub fn has_only_a_key(&self) -> bool {
        (self.keys, self.deferred_rules, self.unshared_bytes) == (1, 0, 0)
            && !(self.has_subject || self.is_recorded)
    }
}

/// For [`Call::waited_micros`].
#[inline]
pub(super) fn waited_micros(since: Moment, now: Moment) -> u32 {
    u32::try_from(now.0.saturating_sub(since.0)).unwrap_or(u32::MAX)
}

impl Repeatable for Call {
    fn repeat(&self) -> Self {
        debug_assert!(self.has_only_a_key() && self.reply_edit.is_none());
        Self { reply_edit: None, ..*self }
    }
}

/// Why a reply must be held until it is whole.
pub(super) enum ReplyEdit {
    /// Redis got a placeholder command, and this text replaces its error.
    Refusal(String),
    /// The reply may hold addresses of Cluster or Sentinel nodes.
    Listing(Listing),
    /// The request was wrapped in a transaction, and the reply is that of its EXEC.
    Unwrap,
    /// The client gets the reply as it is, and the cache gets a copy.
    Share(Lead),
}

impl ReplyEdit {
    pub fn heap_bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Refusal(text) = self { text.len() } else { 0 }
    }
}

/// Why the proxy sent a request of its own.
pub(super) enum Purpose {
    /// A PING, whose reply shows whether the client is logged in.
    Login,
    Probe(Box<Probe>),
    Exchange,
    Wrapper(WrapperStep),
    /// A PEXPIRE that a `ttl` rule has added to the client's transaction.
    Expire,
}

/// A question about a size.
pub(super) struct Probe {
    /// The key's id in the size cache, and its shortened name. The name is empty for DBSIZE.
    pub id: u64,
    pub key: Vec<u8>,
    pub kind: ProbeKind,
    /// Identifies the question among those about the key. `None` if no request waits for the answer.
    pub question: Option<u64>,
}

#[derive(Clone, Copy)]
pub(super) enum ProbeKind {
    Type,
    /// HLEN and its kin, or DBSIZE if there is no type.
    Length(Option<Collection>),
    /// A script that returns the type and the length together.
    TypeAndLength,
    /// The members or entries in a range. A reply of `enough` entries may have been cut short.
    Range {
        enough: u64,
    },
}
