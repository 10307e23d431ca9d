//! Redis's glob rules, as KEYS applies them: `*`, `?`, `[a-z]`, `[^abc]` and `\`, on bytes.
//!
//! Matching never backtracks. The pieces between stars are each found once, from left to right, so
//! the time is linear in the text for any pattern.

use std::fmt;

use memchr::memmem;
use serde::{Deserialize, Serialize};

/// A compiled pattern. Every text is a valid one, as in Redis.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Glob {
    text: Box<str>,
    /// The literal bytes that every match starts with.
    prefix: Box<[u8]>,
    /// What follows them, up to the first star.
    head: Box<[ByteSet]>,
    middle: Box<[Piece]>,
    /// What follows the last star; `None` without a star.
    tail: Option<Box<[ByteSet]>>,
}

impl Glob {
    pub fn new(pattern: &str) -> Self {
        let mut pieces = split_at_stars(pattern.as_bytes()).into_iter();
        let first = pieces.next().unwrap_or_default();
        let tail = pieces.next_back().map(Vec::into_boxed_slice);
        let prefix: Box<[u8]> = first.iter().map_while(ByteSet::only).collect();
        Self {
            text: pattern.into(),
            head: first[prefix.len()..].into(),
            prefix,
            middle: pieces.filter(|sets| !sets.is_empty()).map(|sets| Piece::new(&sets)).collect(),
            tail,
        }
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The literal bytes that every match starts with.
    pub fn prefix(&self) -> &[u8] {
        &self.prefix
    }

    /// Literal bytes that every match ends with.
    pub fn suffix(&self) -> Vec<u8> {
        let last = self.tail.as_deref().unwrap_or(&self.head);
        let mut suffix: Vec<u8> = last.iter().rev().map_while(ByteSet::only).collect();
        suffix.reverse();
        suffix
    }

    /// Literal bytes that every match holds, from between two stars.
    pub fn infix(&self) -> &[u8] {
        let literals = self.middle.iter().filter_map(|piece| match piece {
            Piece::Literal(finder) => Some(finder.needle()),
            Piece::Sets { .. } => None,
        });
        literals.max_by_key(|literal| literal.len()).unwrap_or_default()
    }

    #[inline]
    pub fn matches(&self, text: &[u8]) -> bool {
        if text.is_empty() {
            // In Redis not even `**` matches the empty key.
            return matches!(&*self.text, "" | "*");
        }
        // An empty slice has no real address, and on some CPUs memcmp takes 100 ns to compare one.
        let rest =
            if self.prefix.is_empty() { Some(text) } else { text.strip_prefix(&*self.prefix) };
        rest.is_some_and(|rest| self.matches_after_prefix(rest))
    }

    fn matches_after_prefix(&self, text: &[u8]) -> bool {
        let Some((head, rest)) = text.split_at_checked(self.head.len()) else { return false };
        let Some(tail) = &self.tail else { return rest.is_empty() && fits(&self.head, head) };
        let Some(between) = rest.len().checked_sub(tail.len()) else { return false };
        let (between, end) = rest.split_at(between);
        fits(&self.head, head)
            && fits(tail, end)
            && self.middle.iter().try_fold(between, |rest, piece| piece.skip(rest)).is_some()
    }

    /// Whether this matches all that `other` does. May say no where the truth is hard to see.
    pub fn covers(&self, other: &Self) -> bool {
        let is_open = self.head.is_empty() && self.middle.is_empty();
        if other.tail.is_none() && other.head.is_empty() {
            self.matches(&other.prefix)
        } else if is_open && self.tail.as_deref().is_some_and(<[_]>::is_empty) {
            other.prefix.starts_with(&self.prefix) && (self.matches(b"") || !other.matches(b""))
        } else {
            self == other
        }
    }
}

fn fits(sets: &[ByteSet], text: &[u8]) -> bool {
    sets.iter().zip(text).all(|(set, &byte)| set.has(byte))
}

/// What stands between two stars.
#[derive(Clone)]
enum Piece {
    Literal(Box<memmem::Finder<'static>>),
    /// For a shift-and search: for each byte, a bit for each position that takes it.
    Sets {
        len: usize,
        masks: Box<[u64]>,
    },
}

impl Piece {
    fn new(sets: &[ByteSet]) -> Self {
        if let Some(literal) = sets.iter().map(ByteSet::only).collect::<Option<Vec<u8>>>() {
            return Self::Literal(Box::new(memmem::Finder::new(&literal).into_owned()));
        }
        let mask = |byte, sets: &[ByteSet]| {
            sets.iter().rev().fold(0, |mask, set| mask << 1 | u64::from(set.has(byte)))
        };
        let masks = (0..=255).flat_map(|byte| sets.chunks(64).map(move |sets| mask(byte, sets)));
        Self::Sets { len: sets.len(), masks: masks.collect() }
    }

    /// What follows the piece's first occurrence.
    fn skip<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let end = match self {
            Self::Literal(finder) => finder.find(text)? + finder.needle().len(),
            Self::Sets { len, masks } => {
                let words = len.div_ceil(64);
                // The last word is kept apart, so that a piece of up to 64 bytes allocates nothing.
                let (mut leading, mut last) = (vec![0_u64; words - 1], 0);
                1 + text.iter().position(|&byte| {
                    let mut carry = 1;
                    let state = leading.iter_mut().chain([&mut last]);
                    for (word, mask) in state.zip(&masks[usize::from(byte) * words..]) {
                        (*word, carry) = ((*word << 1 | carry) & mask, *word >> 63);
                    }
                    last >> ((len - 1) % 64) & 1 == 1
                })?
            }
        };
        text.get(end..)
    }
}

/// The bytes that one position of a pattern takes.
#[derive(Clone, Copy, Default)]
struct ByteSet([u64; 4]);

impl ByteSet {
    /// Adds a range, whose ends may come in either order.
    fn with(mut self, from: u8, to: u8) -> Self {
        for byte in from.min(to)..=from.max(to) {
            self.0[usize::from(byte / 64)] |= 1 << (byte % 64);
        }
        self
    }

    fn inverted(self) -> Self {
        Self(self.0.map(|word| !word))
    }

    fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] >> (byte % 64) & 1 == 1
    }

    fn only(&self) -> Option<u8> {
        let is_single = self.0.iter().map(|word| word.count_ones()).sum::<u32>() == 1;
        is_single.then(|| (0..=255).find(|&byte| self.has(byte)))?
    }
}

fn split_at_stars(mut pattern: &[u8]) -> Vec<Vec<ByteSet>> {
    let (mut pieces, mut piece) = (Vec::new(), Vec::new());
    loop {
        let (set, rest) = match pattern {
            [] => break,
            [b'*', rest @ ..] => {
                pieces.push(std::mem::take(&mut piece));
                pattern = rest;
                continue;
            }
            [b'?', rest @ ..] => (ByteSet::default().inverted(), rest),
            [b'[', b'^', rest @ ..] => {
                let (set, rest) = read_class(rest);
                (set.inverted(), rest)
            }
            [b'[', rest @ ..] => read_class(rest),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                (ByteSet::default().with(*byte, *byte), rest)
            }
        };
        piece.push(set);
        pattern = rest;
    }
    pieces.push(piece);
    pieces
}

/// A class that is never closed ends with the pattern, and `a-]` is a range.
fn read_class(mut pattern: &[u8]) -> (ByteSet, &[u8]) {
    let mut set = ByteSet::default();
    loop {
        (set, pattern) = match pattern {
            [] => return (set, pattern),
            [b']', rest @ ..] => return (set, rest),
            [b'\\', byte, rest @ ..] => (set.with(*byte, *byte), rest),
            [from, b'-', to, rest @ ..] => (set.with(*from, *to), rest),
            [byte, rest @ ..] => (set.with(*byte, *byte), rest),
        };
    }
}

impl From<String> for Glob {
    fn from(pattern: String) -> Self {
        Self::new(&pattern)
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.text.into()
    }
}

impl PartialEq for Glob {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Glob {}

impl fmt::Display for Glob {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.text)
    }
}

impl fmt::Debug for Glob {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_redis() {
        for (pattern, yes, no) in [
            ("user:*", "user:", "user"),
            ("*:profile", "user:1:profile", "user:1:profiles"),
            ("h?llo", "hello", "hllo"),
            ("h[^e]llo", "hallo", "hello"),
            ("[z-a]", "m", "M"),
            ("[a-]", "_", "-"),
            ("[ab", "b", "[ab"),
            (r"a\*", "a*", "ab"),
            (r"a\", r"a\", "a"),
            ("ab*ba", "abba", "aba"),
            ("*a?c*d*", "aabcd", "dabc"),
            ("**", "a", ""),
            ("", "", "a"),
        ] {
            let glob = Glob::new(pattern);
            assert!(glob.matches(yes.as_bytes()), "{pattern} against {yes}");
            assert!(!glob.matches(no.as_bytes()), "{pattern} against {no}");
        }
    }

    #[test]
    fn finds_a_piece_of_any_length() {
        for len in [63, 64, 65, 128, 200] {
            let glob = Glob::new(&format!("*{}?b*", "a".repeat(len - 2)));
            assert!(glob.matches(format!("x{}xbx", "a".repeat(len + 9)).as_bytes()));
            assert!(!glob.matches(format!("xx{}xbx", "a".repeat(len - 3)).as_bytes()));
        }
    }

    /// A matcher that backtracks would not finish.
    #[test]
    fn hostile_patterns_finish_on_a_megabyte() {
        let key = vec![b'a'; 1 << 20];
        let long = format!("*{}b*", "a".repeat(1000));
        for pattern in ["a*a*a*a*a*a*b", "a*a*a*a*a*a*b*", "*a?a*a?a*a?b*", &long] {
            assert!(!Glob::new(pattern).matches(&key));
        }
    }

    #[test]
    fn knows_what_it_covers() {
        let covers = |wide, narrow| Glob::new(wide).covers(&Glob::new(narrow));
        assert!(covers("*", "a?b*") && covers("user:*", "user:*:x") && covers("*:x", "a:x"));
        assert!(!covers("user:*:x", "user:*") && !covers("a?", "a*") && !covers("a", "a*"));
    }

    #[test]
    fn two_stars_do_not_cover_the_empty_key_that_one_matches() {
        let (one, two) = (Glob::new("*"), Glob::new("**"));
        assert!(one.covers(&two) && !two.covers(&one));
    }
}
