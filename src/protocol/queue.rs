//! The queue of requests in flight, in the order in which they were sent.
//!
//! Each entry names the owner of one coming reply: the client, or the proxy itself. `C` is what the
//! caller remembers about a client's request, and `P` what it remembers about one of its own.
//!
//! A pipeline is often a run of like requests, such as a thousand GETs. One entry then stands for
//! the whole run, and gives a copy of itself for each reply.

use std::collections::VecDeque;

use bytes::Bytes;

use super::change::StateChange;
use super::effect::CommandEffect;
use crate::clock::Moment;
use crate::prefetch::prefetch_at;

/// Beyond this many entries, only the number of plain requests is kept. Pausing instead would deadlock
/// a client that writes everything before it reads.
const FULL_ENTRIES: usize = 16_384;
/// Beyond these limits, not even requests that change the connection's state can be followed.
const MAX_ENTRIES: usize = 4 * FULL_ENTRIES;
const MAX_DETAIL_BYTES: usize = 8 << 20;
/// An emptied queue that grew beyond this gives its memory back.
const KEPT_ENTRIES: usize = 32;

/// Why replies can no longer be matched to requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpaqueReason {
    /// MONITOR, SYNC, PSYNC, SCRIPT DEBUG or REPLCONF.
    Takeover,
    /// The state changed while CLIENT REPLY was off, or Redis may have refused CLIENT REPLY.
    ClientReply,
    /// A transaction held a command, such as SUBSCRIBE, that breaks the form of EXEC's reply.
    Transaction,
    /// Redis may leave out the reply to a login, and no PING could be sent behind it to tell.
    Login,
    /// Too many requests that change the connection's state were in flight.
    Overflow,
    /// Redis sent a reply that no request was waiting for.
    UnexpectedReply,
    /// Redis sent something that is not RESP.
    MalformedReply,
}

impl OpaqueReason {
    pub const ALL: [Self; 7] = [
        Self::Takeover,
        Self::ClientReply,
        Self::Transaction,
        Self::Login,
        Self::Overflow,
        Self::UnexpectedReply,
        Self::MalformedReply,
    ];

    /// The `reason` label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Takeover => "takeover",
            Self::ClientReply => "client_reply",
            Self::Transaction => "transaction",
            Self::Login => "login",
            Self::Overflow => "overflow",
            Self::UnexpectedReply => "unexpected_reply",
            Self::MalformedReply => "malformed_reply",
        }
    }
}

pub enum Entry<C, P> {
    /// A request of the client's.
    Client(Sent<C>),
    /// A run of the client's requests of which only the number is kept.
    Counted { replies: u64, sent_at: Moment },
    /// A request of the proxy's own, whose reply the client must never see.
    Proxy { purpose: P, sent_at: Moment },
    /// A reply that the proxy has for the client already. It only waits for those before it.
    Local(Bytes),
    /// The client's CLIENT REPLY OFF or SKIP, which has a reply only if Redis refuses it.
    Silence,
    /// From here on, replies cannot be matched to requests.
    Opaque(OpaqueReason),
}

/// What the caller remembers about a request, where one entry can stand for a run of them.
pub trait Repeatable {
    fn repeat(&self) -> Self;
}

/// A client's request that has been sent, and what the caller remembers about it.
pub struct Sent<C> {
    pub expected: Expected,
    pub sent_at: Moment,
    pub call: C,
}

/// What the tracker must know about a client's request to follow its reply.
pub struct Expected {
    pub(super) effect: CommandEffect,
    pub(super) details: Option<Box<Details>>,
    /// How many more requests the entry stands for.
    repeats: u32,
}

/// What only a few requests need.
#[derive(Default)]
pub(super) struct Details {
    pub change: Option<StateChange>,
    /// The confirmations still due to a SUBSCRIBE or UNSUBSCRIBE that names its channels.
    pub confirmations: Option<usize>,
    /// The request is a login with a PING behind it, in case it gets no reply.
    pub has_login_check: bool,
    /// Roughly the memory that the request's entry takes on the heap.
    pub bytes: usize,
}

impl Expected {
    pub const PLAIN: Self = Self::new(CommandEffect::Plain, None);

    pub(super) const fn new(effect: CommandEffect, details: Option<Box<Details>>) -> Self {
        Self { effect, details, repeats: 0 }
    }

    #[inline]
    pub fn effect(&self) -> CommandEffect {
        self.effect
    }

    pub fn change(&self) -> Option<&StateChange> {
        self.details.as_ref()?.change.as_ref()
    }

    /// Whether the caller must send a PING right behind this login. See [`super::Tracker::announce`].
    pub fn needs_login_check(&self) -> bool {
        self.details.as_ref().is_some_and(|details| details.has_login_check)
    }

    /// Says that the caller's data takes `bytes` on the heap and must come back with the reply, so
    /// the request needs an entry of its own however long the queue is.
    pub fn keep_entry(&mut self, bytes: usize) {
        self.details.get_or_insert_default().bytes += size_of::<Details>() + bytes;
    }

    /// Takes the reply to an MGET as one, and not as an item for each key.
    pub fn ignore_items(&mut self) {
        if self.effect == CommandEffect::ValuePerKey {
            self.effect = CommandEffect::Plain;
        }
    }

    /// Whether it is enough to know that a reply will come.
    pub fn can_be_counted(&self) -> bool {
        self.details.is_none() && !self.effect.changes_state() && !self.effect.blocks()
    }

    #[inline]
    fn is_plain(&self) -> bool {
        self.effect == CommandEffect::Plain && self.details.is_none()
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.details.as_ref().map_or(0, |details| details.bytes)
    }
}

pub(super) struct InFlightQueue<C, P> {
    entries: VecDeque<Entry<C, P>>,
    heap_bytes: usize,
    local_bytes: usize,
    /// How many replies have been expected, and how many have come, since the start.
    sent: u64,
    received: u64,
}

impl<C, P> Default for InFlightQueue<C, P> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), heap_bytes: 0, local_bytes: 0, sent: 0, received: 0 }
    }
}

impl<C: Repeatable, P> InFlightQueue<C, P> {
    pub fn sent(&self) -> u64 {
        self.sent
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn in_flight(&self) -> u64 {
        self.sent - self.received
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= FULL_ENTRIES
    }

    pub fn has_room_for(&self, entries: usize) -> bool {
        self.entries.len() + entries <= FULL_ENTRIES && self.heap_bytes < MAX_DETAIL_BYTES / 2
    }

    pub fn is_overflowing(&self) -> bool {
        self.entries.len() >= MAX_ENTRIES || self.heap_bytes >= MAX_DETAIL_BYTES
    }

    pub fn allocated(&self) -> usize {
        self.entries.capacity() * size_of::<Entry<C, P>>() + self.heap_bytes
    }

    /// Starts to load the entry at the front, or the place of the next one if the queue is empty.
    #[inline]
    pub fn prefetch(&self) {
        prefetch_at(self.entries.as_slices().0.as_ptr());
    }

    #[inline]
    pub fn front(&self) -> Option<&Entry<C, P>> {
        self.entries.front()
    }

    /// The entry at the front, if it is the client's.
    #[inline]
    pub fn front_client(&mut self) -> Option<&mut Sent<C>> {
        match self.entries.front_mut() {
            Some(Entry::Client(sent)) => Some(sent),
            _ => None,
        }
    }

    /// What the caller remembers about the entry at the back, if it is the client's.
    pub fn back_call(&mut self) -> Option<&mut C> {
        match self.entries.back_mut() {
            Some(Entry::Client(sent)) => Some(&mut sent.call),
            _ => None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry<C, P>> {
        self.entries.iter()
    }

    #[inline(always)]
    pub fn push_client(&mut self, sent: Sent<C>) {
        self.sent += 1;
        self.heap_bytes += sent.expected.heap_bytes();
        self.entries.push_back(Entry::Client(sent));
    }

    /// Adds one more request like the plain one that was pushed last.
    /// A run has no limit here. The session ends it when it has too many keys in flight.
    #[inline(always)]
    pub fn repeat_last(&mut self) {
        debug_assert!(
            matches!(self.entries.back(), Some(Entry::Client(s)) if s.expected.is_plain())
        );
        if let Some(Entry::Client(sent)) = self.entries.back_mut() {
            sent.expected.repeats += 1;
            self.sent += 1;
        }
    }

    pub fn push_counted(&mut self, sent_at: Moment) {
        self.sent += 1;
        match self.entries.back_mut() {
            Some(Entry::Counted { replies, .. }) => *replies += 1,
            _ => self.entries.push_back(Entry::Counted { replies: 1, sent_at }),
        }
    }

    pub fn push_proxy(&mut self, purpose: P, sent_at: Moment) {
        self.sent += 1;
        self.entries.push_back(Entry::Proxy { purpose, sent_at });
    }

    pub fn push_local(&mut self, reply: Bytes) {
        self.local_bytes += reply.len();
        self.entries.push_back(Entry::Local(reply));
    }

    pub fn local_bytes(&self) -> usize {
        self.local_bytes
    }

    /// Returns whether that took a new entry.
    pub fn push_silence(&mut self) -> bool {
        let is_new = !matches!(self.entries.back(), Some(Entry::Silence));
        if is_new {
            self.entries.push_back(Entry::Silence);
        }
        is_new
    }

    pub fn push_opaque(&mut self, reason: OpaqueReason) {
        self.entries.pop_back_if(|entry| matches!(entry, Entry::Silence));
        self.entries.push_back(Entry::Opaque(reason));
    }

    /// Takes the entry of one reply.
    #[inline]
    pub fn pop(&mut self) -> Option<Entry<C, P>> {
        if let Some(Entry::Counted { replies: replies @ 2.., sent_at }) = self.entries.front_mut() {
            *replies -= 1;
            self.received += 1;
            return Some(Entry::Counted { replies: 1, sent_at: *sent_at });
        }
        if let Some((sent, 2..)) = self.front_plain() {
            let (sent_at, call) = (sent.sent_at, sent.call.repeat());
            self.pop_plain(1);
            return Some(Entry::Client(Sent { expected: Expected::PLAIN, sent_at, call }));
        }
        let entry = self.entries.pop_front()?;
        match &entry {
            Entry::Client(sent) => {
                self.heap_bytes -= sent.expected.heap_bytes();
                self.received += 1;
            }
            Entry::Counted { .. } | Entry::Proxy { .. } => self.received += 1,
            Entry::Local(reply) => self.local_bytes -= reply.len(),
            Entry::Silence | Entry::Opaque(_) => {}
        }
        debug_assert!(!self.entries.is_empty() || (self.in_flight(), self.heap_bytes) == (0, 0));
        Some(entry)
    }

    /// The entry at the front and how many requests it stands for, if those are plain ones.
    #[inline(always)]
    pub fn front_plain(&self) -> Option<(&Sent<C>, usize)> {
        let Some(Entry::Client(sent)) = self.entries.front() else { return None };
        sent.expected.is_plain().then_some((sent, 1 + sent.expected.repeats as usize))
    }

    /// Takes at least one, and at most all, of the requests of [`InFlightQueue::front_plain`].
    #[inline(always)]
    pub fn pop_plain(&mut self, count: usize) {
        debug_assert!(self.front_plain().is_some_and(|(_, all)| (1..=all).contains(&count)));
        self.received += count as u64;
        match self.front_client().map(|sent| &mut sent.expected.repeats) {
            Some(repeats) if count <= *repeats as usize => *repeats -= count as u32,
            _ => drop(self.entries.pop_front()),
        }
    }

    /// Gives back the memory of a burst that is over.
    #[inline]
    pub fn shrink(&mut self) {
        if self.entries.is_empty() {
            // This moves the next entry to the start of the buffer, which is the part that is prefetched.
            self.entries.clear();
            if self.entries.capacity() > KEPT_ENTRIES {
                self.entries = VecDeque::new();
            }
        }
    }
}
