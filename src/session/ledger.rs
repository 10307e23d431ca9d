//! The queue of expected replies, with what must be remembered of each request until then.
//!
//! Replies come in the order of requests, so order holds by construction.

use std::collections::VecDeque;
use std::sync::Arc;

use super::change::Change;
use super::role::Role;
use crate::clock::Moment;
use crate::command::Command;
use crate::key::shorten;
use crate::policy::Rule;
use crate::resp::Request;
use crate::stats::{Handling, Intent};
use crate::topology::Listing;

/// Beyond these, requests are counted on arrival, and plain ones take no entry of their own: pausing
/// would deadlock a client that writes everything before it reads.
const FULL_ENTRIES: usize = 16_384;
const FULL_KEYS: usize = 65_536;
const FULL_NAME_BYTES: usize = 2 << 20;
/// Beyond these, not even requests that change the connection's state can be followed.
const MAX_ENTRIES: usize = 4 * FULL_ENTRIES;
const MAX_DETAIL_BYTES: usize = 8 << 20;
/// An emptied queue that grew beyond this gives its memory back.
const KEPT_ENTRIES: usize = 32;
const KEPT_NAME_BYTES: usize = 2048;

pub(super) enum Expected {
    Call(Pending),
    /// This many replies to requests that have been counted already.
    Counted(u64),
    /// The reply to one of the proxy's own questions.
    Probe,
    /// CLIENT REPLY OFF or SKIP, which has a reply only if Redis refuses it.
    Silence,
    /// From here on, replies cannot be matched to requests.
    Opaque,
}

/// A request whose reply has not come.
pub(super) struct Pending {
    pub command: Command,
    pub role: Role,
    pub intent: Intent,
    pub handling: Handling,
    pub arrived: Moment,
    pub bytes_in: u64,
    /// How many of the ledger's keys and dry-run rules are its own.
    pub keys: u32,
    pub put_off: u16,
    pub is_counted: bool,
    pub details: Option<Box<Details>>,
}

impl Pending {
    pub fn change(&self) -> Option<&Change> {
        self.details.as_ref()?.change.as_ref()
    }

    fn detail_bytes(&self) -> usize {
        self.details.as_ref().map_or(0, |details| details.weight)
    }
}

/// What only a few requests need.
#[derive(Default)]
pub(super) struct Details {
    pub change: Option<Change>,
    /// Takes the place of Redis's answer to the stand-in.
    pub refusal: Option<String>,
    pub listing: Option<Listing>,
    pub subject: Vec<u8>,
    /// The confirmations still due to a (UN)SUBSCRIBE that names its channels.
    pub confirmations: Option<usize>,
    /// A login with a PING behind it, in case it gets no reply.
    pub is_marked: bool,
    /// Roughly the memory that all this takes.
    pub weight: usize,
}

#[derive(Clone, Copy)]
pub(super) struct KeyNote {
    pub name_len: u16,
    pub write: bool,
    pub bytes_in: u32,
    pub value_bytes: u32,
}

#[derive(Default)]
pub(super) struct Ledger {
    entries: VecDeque<Expected>,
    pub keys: VecDeque<KeyNote>,
    /// The keys' names, one after another, from `names_from` on.
    names: Vec<u8>,
    names_from: usize,
    pub put_off: VecDeque<Arc<Rule>>,
    detail_bytes: usize,
    /// How many replies have been expected, and how many have come, since the start.
    asked: u64,
    answered: u64,
}

impl Ledger {
    pub fn asked(&self) -> u64 {
        self.asked
    }

    pub fn answered(&self) -> u64 {
        self.answered
    }

    pub fn owed(&self) -> u64 {
        self.asked - self.answered
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.entries.len() >= FULL_ENTRIES
            || self.keys.len() >= FULL_KEYS
            || self.names().len() >= FULL_NAME_BYTES
    }

    #[inline]
    pub fn names(&self) -> &[u8] {
        &self.names[self.names_from..]
    }

    pub fn is_overflowing(&self) -> bool {
        self.entries.len() >= MAX_ENTRIES || self.detail_bytes >= MAX_DETAIL_BYTES
    }

    #[inline]
    pub fn front(&self) -> Option<&Expected> {
        self.entries.front()
    }

    #[inline]
    pub fn front_call(&mut self) -> Option<&mut Pending> {
        match self.entries.front_mut() {
            Some(Expected::Call(call)) => Some(call),
            _ => None,
        }
    }

    pub fn roles(&self) -> impl Iterator<Item = Role> {
        self.entries.iter().filter_map(|entry| match entry {
            Expected::Call(call) => Some(call.role),
            _ => None,
        })
    }

    /// Notes the keys of the request that is pushed next, and returns how many it has.
    #[inline(always)]
    pub fn note_keys(&mut self, command: Command, request: &Request) -> u32 {
        let narrow = |bytes: u64| u32::try_from(bytes).unwrap_or(u32::MAX);
        let mut count = 0;
        command.share_out(request, |share| {
            let name = shorten(share.key.name);
            self.names.extend_from_slice(&name);
            self.keys.push_back(KeyNote {
                name_len: name.len() as u16,
                write: share.key.write,
                bytes_in: narrow(share.bytes),
                value_bytes: narrow(share.value_bytes),
            });
            count += 1;
        });
        count
    }

    #[inline(always)]
    pub fn push_call(&mut self, call: Pending) {
        self.asked += 1;
        self.detail_bytes += call.detail_bytes();
        self.entries.push_back(Expected::Call(call));
    }

    /// For a request that has been counted already. Only if its reply matters does it take an entry.
    pub fn push_counted(&mut self, command: Command, role: Role, details: Option<Box<Details>>) {
        if details.is_some() || role.unsettles() || role.blocks() {
            return self.push_call(Pending {
                command,
                role,
                intent: Intent::default(),
                handling: Handling::Forwarded,
                arrived: Moment(0),
                bytes_in: 0,
                keys: 0,
                put_off: 0,
                is_counted: true,
                details,
            });
        }
        self.asked += 1;
        match self.entries.back_mut() {
            Some(Expected::Counted(replies)) => *replies += 1,
            _ => self.entries.push_back(Expected::Counted(1)),
        }
    }

    pub fn push_probe(&mut self) {
        self.asked += 1;
        self.entries.push_back(Expected::Probe);
    }

    /// Whether that took a new entry.
    pub fn push_silence(&mut self) -> bool {
        let is_new = !matches!(self.entries.back(), Some(Expected::Silence));
        if is_new {
            self.entries.push_back(Expected::Silence);
        }
        is_new
    }

    pub fn push_opaque(&mut self) {
        self.entries.pop_back_if(|entry| matches!(entry, Expected::Silence));
        self.entries.push_back(Expected::Opaque);
    }

    /// Takes one reply's entry. A call's keys stay at the front until [`Ledger::release`].
    #[inline]
    pub fn pop(&mut self) -> Option<Expected> {
        if let Some(Expected::Counted(replies @ 2..)) = self.entries.front_mut() {
            *replies -= 1;
            self.answered += 1;
            return Some(Expected::Counted(1));
        }
        let entry = self.entries.pop_front()?;
        self.answered += u64::from(!matches!(entry, Expected::Silence | Expected::Opaque));
        if let Expected::Call(call) = &entry {
            self.detail_bytes -= call.detail_bytes();
        }
        Some(entry)
    }

    /// Takes the call at the front, if it has no details and `qualifies`.
    #[inline(always)]
    pub fn pop_call_if(&mut self, qualifies: impl Fn(&Pending) -> bool) -> Option<Pending> {
        let is_wanted = |entry: &mut Expected| matches!(entry, Expected::Call(call) if call.details.is_none() && qualifies(call));
        let Expected::Call(call) = self.entries.pop_front_if(is_wanted)? else { return None };
        self.answered += 1;
        Some(call)
    }

    /// Drops the keys and rules of the call that was popped last.
    #[inline(always)]
    pub fn release(&mut self, call: &Pending) {
        let mut name_bytes = 0;
        for _ in 0..call.keys {
            name_bytes += self.keys.pop_front().map_or(0, |key| usize::from(key.name_len));
        }
        self.names_from += name_bytes;
        if self.keys.is_empty() {
            self.names.clear();
            self.names_from = 0;
        } else if self.names_from > KEPT_NAME_BYTES.max(self.names.len() / 2) {
            self.names.drain(..std::mem::take(&mut self.names_from));
        }
        for _ in 0..call.put_off {
            self.put_off.pop_front();
        }
    }

    /// Moves the call that was popped last, with its keys and rules, to the end of `other`.
    pub fn hand_over(&mut self, call: Pending, other: &mut Self) {
        let keys = self.keys.iter().take(call.keys as usize);
        let name_bytes = keys.clone().map(|key| usize::from(key.name_len)).sum();
        other.names.extend_from_slice(&self.names()[..name_bytes]);
        other.keys.extend(keys);
        other.put_off.extend(self.put_off.iter().take(call.put_off.into()).cloned());
        self.release(&call);
        other.push_call(call);
    }

    /// Gives back the memory of a burst that is over.
    #[inline]
    pub fn shrink(&mut self) {
        let grown = self.entries.capacity().max(self.keys.capacity()) > KEPT_ENTRIES
            || self.names.capacity() > KEPT_NAME_BYTES;
        if grown && self.entries.is_empty() {
            *self = Self { asked: self.asked, answered: self.answered, ..Self::default() };
        }
    }
}
