//! The keys of the requests in flight, kept until their replies can be counted against them.
//!
//! A request's bytes are gone when its reply comes. Its keys' names are copied here, one after
//! another into one buffer, so that no request needs an allocation. Calls leave in the order in which
//! they came, and each knows how many keys and rules at the front are its own.

use std::collections::VecDeque;
use std::sync::Arc;

use super::call::Call;
use crate::command::Command;
use crate::key::shorten;
use crate::policy::Rule;
use crate::resp::{Request, Shape};

/// Beyond these limits, requests are counted when they are sent, without their replies.
const FULL_KEYS: usize = 65_536;
const FULL_NAME_BYTES: usize = 2 << 20;
/// An emptied queue that grew beyond these sizes gives its memory back.
const KEPT_KEYS: usize = 32;
const KEPT_NAME_BYTES: usize = 2048;

#[derive(Clone, Copy, Default)]
pub(super) struct KeyNote {
    name_len: u16,
    pub write: bool,
    pub bytes_in: u32,
    pub value_bytes: u32,
}

#[derive(Default)]
pub(super) struct KeyQueue {
    notes: VecDeque<KeyNote>,
    /// The names of `notes`, from `names_from` on.
    names: Vec<u8>,
    names_from: usize,
    rules: VecDeque<Arc<Rule>>,
}

impl KeyQueue {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.notes.len() >= FULL_KEYS || self.names().len() >= FULL_NAME_BYTES
    }

    /// This includes the shape that is kept for each key of an MGET while its reply is read.
    #[inline]
    pub fn allocated(&self) -> usize {
        self.notes.capacity() * (size_of::<KeyNote>() + size_of::<Shape>()) + self.names.capacity()
    }

    /// Adds a script's name or the pattern of KEYS, before the keys of the same request.
    pub fn push_subject(&mut self, subject: &[u8]) {
        self.push(subject, KeyNote::default());
    }

    /// Adds the request's keys, and returns how many they are.
    #[inline(always)]
    pub fn push_keys(&mut self, command: Command, request: &Request) -> u32 {
        let narrow = |bytes: u64| u32::try_from(bytes).unwrap_or(u32::MAX);
        let mut count = 0;
        command.share_out(request, |share| {
            let (bytes_in, value_bytes) = (narrow(share.bytes), narrow(share.value_bytes));
            let note = KeyNote { name_len: 0, write: share.key.write, bytes_in, value_bytes };
            self.push(share.key.name, note);
            count += 1;
        });
        count
    }

    /// Adds the request's dry-run rules, and returns how many they are.
    pub fn push_rules(&mut self, rules: impl Iterator<Item = Arc<Rule>>) -> u16 {
        let before = self.rules.len();
        self.rules.extend(rules.take(u16::MAX.into()));
        (self.rules.len() - before) as u16
    }

    /// The first key or subject in the queue.
    #[inline(always)]
    pub fn front(&self) -> Option<(&[u8], &KeyNote)> {
        let note = self.notes.front()?;
        Some((self.names().get(..note.name_len.into())?, note))
    }

    /// The keys of the call at the front.
    pub fn keys(&self, call: &Call) -> impl Iterator<Item = (&[u8], &KeyNote)> + use<'_> {
        self.iter().skip(call.has_subject.into()).take(call.keys as usize)
    }

    /// The dry-run rules of the call at the front.
    pub fn rules(&self, call: &Call) -> impl Iterator<Item = &Arc<Rule>> + use<'_> {
        self.rules.iter().take(call.deferred_rules.into())
    }

    /// Drops what belongs to the call at the front.
    #[inline(always)]
    pub fn pop(&mut self, call: &Call) {
        debug_assert!(self.notes.len() >= call.keys as usize + usize::from(call.has_subject));
        for _ in 0..call.keys + u32::from(call.has_subject) {
            self.names_from += self.notes.pop_front().map_or(0, |note| usize::from(note.name_len));
        }
        if self.notes.is_empty() {
            self.names.clear();
            self.names_from = 0;
        } else if self.names_from > KEPT_NAME_BYTES.max(self.names.len() / 2) {
            self.names.drain(..std::mem::take(&mut self.names_from));
        }
        for _ in 0..call.deferred_rules {
            self.rules.pop_front();
        }
    }

    /// Moves what belongs to the call at the front to the end of `other`.
    pub fn move_to(&mut self, call: &Call, other: &mut Self) {
        for (name, note) in self.iter().take(call.keys as usize + usize::from(call.has_subject)) {
            other.push(name, *note);
        }
        other.rules.extend(self.rules(call).cloned());
        self.pop(call);
    }

    /// Gives back the memory of a burst that is over.
    #[inline]
    pub fn shrink(&mut self) {
        let has_grown =
            self.notes.capacity() > KEPT_KEYS || self.names.capacity() > KEPT_NAME_BYTES;
        if has_grown && self.notes.is_empty() && self.rules.is_empty() {
            *self = Self::default();
        }
    }

    #[inline(always)]
    fn push(&mut self, name: &[u8], note: KeyNote) {
        let name = shorten(name);
        self.names.extend_from_slice(&name);
        self.notes.push_back(KeyNote { name_len: name.len() as u16, ..note });
    }

    #[inline(always)]
    fn names(&self) -> &[u8] {
        &self.names[self.names_from..]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &KeyNote)> {
        let mut names = self.names();
        self.notes
            .iter()
            .map_while(move |note| Some((names.split_off(..note.name_len.into())?, note)))
    }
}
