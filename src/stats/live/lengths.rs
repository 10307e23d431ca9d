//! Remembers the lengths of keys from one request to the next.
//!
//! That is how a set that was filled one SADD at a time is known to be big, a list to be growing,
//! and a DEL to have freed a lot. A length that may have become wrong is forgotten.

use super::KeyAccess;
use super::big::Size;
use crate::clock::Moment;
use crate::resp::Shape;
use crate::stats::profile::{Length, Profile};
use crate::stats::{Call, Growth, LOOK_BACK, Span, ValueType};

const SLOTS: usize = 4096;
/// A key of this length gives up its slot only to a longer one.
const NOTABLE: u64 = 64;

#[derive(Clone, Copy, Debug, Default)]
struct Known {
    hash: u64,
    length: u64,
    /// The length when the run of growth began.
    from: u64,
    /// From the start of that run to the last change.
    span: Span,
    estimated: bool,
    in_bytes: bool,
}

impl Known {
    fn set(&mut self, length: u64, at: Moment) {
        // A queue that is filled faster than it is drained dips all the time, and still grows.
        if self.length == 0 || length <= self.from || length < self.length - self.length / 10 {
            (self.from, self.span) = (length, Span::at(at));
        }
        if length != self.length {
            (self.length, self.span.last) = (length, at);
        }
    }
}

/// Each key has two slots to choose from, so that two keys seldom keep pushing each other out.
#[derive(Debug, Default)]
pub(super) struct Lengths(Vec<Known>);

impl Lengths {
    /// The slot that holds the key, or else the one that it would take.
    fn slot(&mut self, access: &KeyAccess) -> &mut Known {
        let hash = access.key.hash;
        self.0.resize(SLOTS, Known::default());
        let places = [hash as usize % SLOTS, (hash >> 32) as usize % SLOTS];
        let [first, second] = places.map(|place| {
            let Known { hash: held, length, span, .. } = self.0[place];
            (held != hash, access.at.since(span.last) <= LOOK_BACK, length)
        });
        let slot = &mut self.0[places[usize::from(second < first)]];
        if access.at.since(slot.span.last) > LOOK_BACK {
            *slot = Known::default();
        }
        slot
    }

    /// Remembers a length that keyweir asked Redis for.
    pub fn record_probed(&mut self, access: &KeyAccess, length: u64) {
        let (hash, slot) = (access.key.hash, self.slot(access));
        if slot.hash != hash && slot.length < length.max(NOTABLE) {
            *slot = Known { hash, ..Known::default() };
        }
        if slot.hash == hash {
            (slot.estimated, slot.in_bytes) = (false, false);
            slot.set(length, access.at);
        }
    }

    /// Adds the key's length to `size`. Returns the elements that the call read, wrote or freed.
    pub fn record(
        &mut self,
        call: &Call,
        profile: &Profile,
        access: &KeyAccess,
        size: &mut Size,
    ) -> Option<u64> {
        let (hash, part) = (access.key.hash, access.used.part);
        let slot = self.slot(access);
        let mut known = if slot.hash == hash { *slot } else { Known { hash, ..Known::default() } };
        let count = part.and_then(|part| u64::try_from(part.integer()?).ok());
        let mut handled = (call.intent.elements > 0).then_some(call.intent.elements.into());
        let sum = |length| Some((length, true));
        // The new length, and whether it is a sum of changes.
        let change = match profile.length {
            Length::Whole | Length::Part => {
                handled = part.and_then(|part| elements_in(call, &part));
                let is_news = |&read: &u64| profile.length == Length::Whole || read > known.length;
                handled.filter(is_news).map(|read| (read, false))
            }
            Length::Returned => count.map(|length| (length, false)),
            Length::Adds if call.intent.obscures_length() => sum(0),
            Length::Adds => {
                let is_entry = profile.value_type == Some(ValueType::Stream) && part.is_some();
                let added = if is_entry { Some(1) } else { count };
                added.and_then(|added| sum(known.length.saturating_add(added)))
            }
            Length::Removes if part.is_some_and(|part| part.is_null()) => sum(0),
            Length::Removes => {
                let popped = part.map(|part| part.items().unwrap_or(1));
                let left = count.or(popped).map(|removed| known.length.saturating_sub(removed));
                Some((left.unwrap_or(0), known.estimated))
            }
            Length::Expires if !known.estimated => return None,
            Length::Deleted => {
                let freed = count != Some(0) && known.length > 0 && !known.in_bytes;
                handled = freed.then_some(known.length);
                sum(0)
            }
            Length::Expires | Length::Unknown | Length::Unchanged => sum(0),
        };
        let in_bytes = profile.value_type == Some(ValueType::String);
        if let Some((length, estimated)) = change {
            // A first request that adds them all shows what the key holds at the least.
            known.estimated = estimated && (known.length > 0 || Some(length) != handled);
            known.in_bytes = in_bytes;
            known.set(length, access.at);
            if slot.hash == hash || length > 0 && slot.length < length.max(NOTABLE) {
                *slot = known;
            }
        }

        // The remembered length may be stale, so what a removal leaves of it is not reported.
        if matches!(profile.length, Length::Deleted | Length::Removes) {
            return handled;
        }
        if in_bytes {
            size.bytes = size.bytes.max(known.length);
        } else if change.is_some() && known.length >= handled.unwrap_or(0) {
            (size.elements, size.estimated) = (known.length, known.estimated);
        } else {
            size.elements = handled.unwrap_or(0);
        }
        let Known { from, length: to, span, .. } = known;
        size.growth = (to > from).then_some(Growth { from, to, span });
        handled
    }
}

/// The fields or members in a reply, of which RESP2 may list two items for each.
pub(super) fn elements_in(call: &Call, reply: &Shape) -> Option<u64> {
    let is_hash = || call.command.name() == "hgetall";
    let flat_pairs = reply.kind == b'*' && (call.intent.is_paired(call.resp3) || is_hash());
    reply.items().map(|items| if flat_pairs { items / 2 } else { items })
}
