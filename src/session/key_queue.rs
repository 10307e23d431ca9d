//! The keys of the requests in flight, kept until their replies can be counted against them.
//!
//! A request's bytes are gone when its reply comes. Its keys' names are copied here, one after
//! another into one buffer, so that no request needs an allocation. Calls leave in the order in which
//! they came, and each knows how many keys and rules at the front are its own.

use std::collections::VecDeque;
use std::sync::Arc;

use super::call::Call;
use crate::command::{Command, Share};
use crate::hash;
use crate::key::{MAX_NAME, shorten};
use crate::policy::Rule;
use crate::prefetch::prefetch_at;
use crate::resp::{Request, Shape};

/// Beyond these limits, requests are counted when they are sent, without their replies.
const FULL_KEYS: usize = 65_536;
const FULL_NAME_BYTES: usize = 2 << 20;
/// An emptied queue that grew beyond these sizes gives its memory back.
const KEPT_KEYS: usize = 32;
const KEPT_NAME_BYTES: usize = 2048;

#[derive(Clone, Copy, Default)]
pub(super) struct KeyNote {
    /// Of the shortened name. The statistics and the cache both know a key by it.
    pub hash: u64,
    name_len: u16,
    pub write: bool,
    pub bytes_in: u32,
    pub value_bytes: u32,
}

#[derive(Default)]
pub(super) struct KeyQueue {
    /// Those before `notes_from` have left the queue.
    notes: Vec<KeyNote>,
    notes_from: usize,
    /// The names of the notes, from `names_from` on.
    names: Vec<u8>,
    names_from: usize,
    rules: VecDeque<Arc<Rule>>,
}

impl KeyQueue {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.notes.len() - self.notes_from >= FULL_KEYS
            || self.names.len() - self.names_from >= FULL_NAME_BYTES
    }

    /// This includes the shape that is kept for each key of an MGET while its reply is read.
    #[inline]
    pub fn allocated(&self) -> usize {
        self.notes.capacity() * (size_of::<KeyNote>() + size_of::<Shape>()) + self.names.capacity()
    }

    /// Starts to load the memory of the first key, which is also where an empty queue puts the next.
    #[inline]
    pub fn prefetch(&self) {
        prefetch_at(self.notes.as_ptr().wrapping_add(self.notes_from));
        prefetch_at(self.names.as_ptr().wrapping_add(self.names_from));
    }

    /// Adds a script's name or the pattern of KEYS, before the keys of the same request.
    pub fn push_subject(&mut self, subject: &[u8]) {
        self.push(subject, KeyNote::default());
    }

    /// Adds the request's keys. Returns how many they are, and how many of the request's bytes are
    /// not in their shares.
    #[inline(always)]
    pub fn push_keys(&mut self, command: Command, request: &Request) -> (u32, u64) {
        if self.push_sole_key(command, request) {
            (1, 0)
        } else {
            self.push_any_keys(command, *request)
        }
    }

    /// Adds the request's key if it has a sole key, whose share is all of it. Returns whether it has.
    #[inline(always)]
    pub fn push_sole_key(&mut self, command: Command, request: &Request) -> bool {
        let share = command.sole_share(request).filter(|share| share.bytes <= u32::MAX.into());
        let Some(share) = share else { return false };
        self.push_share(share);
        true
    }

    #[inline(never)]
    fn push_any_keys(&mut self, command: Command, request: Request) -> (u32, u64) {
        let (mut count, mut unshared) = (0, request.wire_len() as u64);
        command.share_out(&request, |share| {
            count += 1;
            unshared = unshared.saturating_sub(narrow(share.bytes).into());
            self.push_share(share);
        });
        (count, unshared)
    }

    /// Adds the request's dry-run rules, and returns how many they are.
    pub fn push_rules(&mut self, rules: impl Iterator<Item = Arc<Rule>>) -> u16 {
        let before = self.rules.len();
        self.rules.extend(rules.take(u16::MAX.into()));
        (self.rules.len() - before) as u16
    }

    /// The keys of the call at the front.
    #[inline(always)]
    pub fn keys(&self, call: &Call) -> impl Iterator<Item = (&[u8], &KeyNote)> + Clone + use<'_> {
        self.iter().skip(call.has_subject.into()).take(call.keys as usize)
    }

    /// The dry-run rules of the call at the front.
    pub fn rules(&self, call: &Call) -> impl Iterator<Item = &Arc<Rule>> + use<'_> {
        self.rules.iter().take(call.deferred_rules.into())
    }

    /// Drops what belongs to the call at the front.
    #[inline(always)]
    pub fn pop(&mut self, call: &Call) {
        self.pop_keys(call.keys as usize + usize::from(call.has_subject));
        for _ in 0..call.deferred_rules {
            self.rules.pop_front();
        }
    }

    /// Drops the first `count` keys.
    #[inline(always)]
    pub fn pop_keys(&mut self, count: usize) {
        debug_assert!(count <= self.notes().len());
        if count >= self.notes().len() {
            self.notes.clear();
            self.names.clear();
            (self.notes_from, self.names_from) = (0, 0);
            return;
        }
        let popped = self.notes().iter().take(count);
        self.names_from += popped.map(|note| usize::from(note.name_len)).sum::<usize>();
        self.notes_from += count;
    }

    /// Reuses the space of the keys that have left, if that is most of the space. Each key thus
    /// moves about once at most, and not at all in a pipeline that is sent before it is answered.
    #[cold]
    fn compact(&mut self) {
        if self.notes_from > self.notes.len() / 2 {
            self.notes.drain(..std::mem::take(&mut self.notes_from));
        }
        if self.names_from > self.names.len() / 2 {
            self.names.drain(..std::mem::take(&mut self.names_from));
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
    fn push_share(&mut self, Share { key, bytes, value_bytes }: Share) {
        let (bytes_in, value_bytes) = (narrow(bytes), narrow(value_bytes));
        self.push(
            key.name,
            KeyNote { write: key.write, bytes_in, value_bytes, ..KeyNote::default() },
        );
    }

    #[inline(always)]
    fn push(&mut self, name: &[u8], note: KeyNote) {
        if name.len() > MAX_NAME {
            return self.push_long(name, note);
        }
        let is_out_of_names = self.names.capacity() - self.names.len() < name.len();
        if is_out_of_names || self.notes.len() == self.notes.capacity() {
            self.compact();
        }
        self.names.extend_from_slice(name);
        self.notes.push(KeyNote {
            hash: hash::of_bytes(name),
            name_len: name.len() as u16,
            ..note
        });
    }

    #[inline(never)]
    fn push_long(&mut self, name: &[u8], note: KeyNote) {
        self.push(&shorten(name), note);
    }

    #[inline(always)]
    pub fn notes(&self) -> &[KeyNote] {
        &self.notes[self.notes_from..]
    }

    /// Every key and subject in the queue.
    #[inline(always)]
    pub fn iter(&self) -> Keys<'_> {
        Keys { notes: self.notes(), names: &self.names[self.names_from..] }
    }
}

/// Gives each name with its note.
#[derive(Clone)]
pub(super) struct Keys<'a> {
    notes: &'a [KeyNote],
    names: &'a [u8],
}

impl<'a> Iterator for Keys<'a> {
    type Item = (&'a [u8], &'a KeyNote);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let note = self.notes.split_off_first()?;
        Some((self.names.split_off(..note.name_len.into())?, note))
    }
}

#[inline(always)]
fn narrow(bytes: u64) -> u32 {
    u32::try_from(bytes).unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resp::OwnedRequest;

    #[test]
    fn a_queue_that_never_empties_keeps_its_order_and_stays_small() {
        let (mut queue, name) = (KeyQueue::default(), |number: usize| format!("key:{number}"));
        for number in 0..10_000 {
            let request = OwnedRequest::new(&["GET", &name(number)]);
            assert!(queue.push_sole_key(Command::of(&request.view()), &request.view()));
            if number >= 9 {
                assert_eq!(queue.iter().next().unwrap().0, name(number - 9).as_bytes());
                queue.pop_keys(1);
            }
        }
        assert!(queue.allocated() < 4096, "{}", queue.allocated());
    }
}
