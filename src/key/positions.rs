//! Learns which positions of a name hold ids that look like plain words, such as slugs and logins.
//!
//! A position is everything before a segment. It turns into `*` once too many distinct values were
//! seen there. A segment is judged twice: by its stem (`cache_` of `cache_alice`, `user` of
//! `user17`), then by what follows the stem. Only hashes are kept, and a bounded number of them.

use std::hash::Hash;

use ahash::{HashMap, HashSet};

use super::segments::{is_separator, span};
use crate::hash;

const MAX_VALUES: u16 = 32;
/// An app has many kinds of thing, so a segment that names the kind gets more room.
const MAX_KINDS: u16 = 128;
const MAX_REMEMBERED: usize = 7_000;
const MAX_WILD: usize = 1_700;

/// What a segment does in its name. Each role at a position is counted apart, so that a thousand
/// `page:SLUG` do not take `page:views:*` with them.
#[derive(Clone, Copy, Hash, PartialEq, Eq)]
enum Role {
    Last,
    Inner,
    /// The first segment, or one that an id follows.
    Kind,
    AfterStem,
    /// What follows the stem holds an id, as `BLOCK_*` does in `a1f_BLOCK_*`.
    KindAfterStem,
}

#[derive(Debug, Default)]
pub(super) struct Positions {
    wild: HashSet<u64>,
    values: HashSet<(u64, u64)>,
    counts: HashMap<u64, u16>,
}

impl Positions {
    /// Writes `shape` to `name`, with `*` in the positions that have turned.
    pub(super) fn generalise(&self, shape: &[u8], name: &mut Vec<u8>) {
        walk(shape, name, |before, role, _| self.wild.contains(&hash::of((before, role))));
    }

    /// Like [`Self::generalise`], but first counts the values. Returns whether a position turned.
    pub(super) fn learn(&mut self, shape: &[u8], name: &mut Vec<u8>) -> bool {
        if self.values.len() >= MAX_REMEMBERED {
            self.values.clear();
            self.counts.clear();
        }
        let wild_before = self.wild.len();
        walk(shape, name, |before, role, value| {
            let position = hash::of((before, role));
            if self.wild.contains(&position) {
                return true;
            }
            if self.wild.len() >= MAX_WILD || !self.values.insert((position, hash::of(value))) {
                return false;
            }
            let count = self.counts.entry(position).or_default();
            *count += 1;
            let names_kind = matches!(role, Role::Kind | Role::KindAfterStem);
            *count > if names_kind { MAX_KINDS } else { MAX_VALUES } && self.wild.insert(position)
        });
        self.wild.len() > wild_before
    }
}

/// Copies `shape` to `name`, asking `is_wild(what is before, role, value)` at each position.
fn walk(shape: &[u8], name: &mut Vec<u8>, mut is_wild: impl FnMut(&[u8], Role, &[u8]) -> bool) {
    name.clear();
    let mut rest = shape;
    let mut first = true;
    while !rest.is_empty() {
        let (segment, after) = rest.split_at(span(rest, |byte| !is_separator(byte)));
        let (separators, after) = after.split_at(span(after, is_separator));
        if matches!(segment, b"" | b"*") {
            name.extend_from_slice(segment);
        } else {
            let role = match after {
                [] if first && segment.contains(&b'*') => Role::Kind,
                [] => Role::Last,
                [b'*', ..] => Role::Kind,
                _ if first => Role::Kind,
                _ => Role::Inner,
            };
            first = false;
            let (stem, tail) = segment.split_at(stem_length(segment));
            if is_wild(name, role, stem) {
                name.push(b'*');
            } else {
                name.extend_from_slice(stem);
                let role = if tail.contains(&b'*') { Role::KindAfterStem } else { Role::AfterStem };
                let wild = !tail.is_empty() && is_wild(name, role, tail);
                name.extend_from_slice(if wild { b"*" } else { tail });
            }
        }
        name.extend_from_slice(separators);
        rest = after;
    }
}

/// The stem ends before the first digit, or after the first `_`, `-` or `.`. It is never empty.
fn stem_length(segment: &[u8]) -> usize {
    // Magento starts all its names with the same three hex digits.
    if segment.get(3) == Some(&b'_') && segment[..3].iter().all(u8::is_ascii_hexdigit) {
        return 4;
    }
    let ends_stem = |byte: &u8| matches!(byte, b'0'..=b'9' | b'_' | b'-' | b'.');
    match segment.iter().enumerate().skip(1).find(|(_, byte)| ends_stem(byte)) {
        Some((at, byte)) if byte.is_ascii_digit() => at,
        Some((at, _)) => at + 1,
        None => segment.len(),
    }
}
