//! Finds the ids inside one segment of a name: e-mail addresses, UUIDs, tokens and numbers.
//!
//! A word is a run of letters and digits. A word that could be either a name or a token counts as a
//! token. That makes some names harder to read, but the opposite mistake would publish a session id.

use std::ops::Range;

use super::Kind;
use super::addresses::{ipv6, mac};
use super::segments::{Alphabet, span};
use super::tokens::{Mix, is_mixed_token};

/// From this many digits a number may be a telephone, card or account number.
pub(super) const LONG_NUMBER: usize = 10;
/// From this length hex digits are an id even if all are letters.
pub(super) const LONG_HEX: usize = 16;
const SHORT_HEX: usize = 8;
const UUID: usize = 36;

static WORD: Alphabet = Alphabet::with(b"");
/// Base64 for URLs, and standard Base64 with its signs encoded for a URL.
static BASE64_URL: Alphabet = Alphabet::with(b"-_+%");

/// Frameworks that put a session id straight after a word. The longer of two comes first.
const SESSION_PREFIXES: [&[u8]; 2] =
    [b"django.contrib.sessions.cached_db", b"django.contrib.sessions.cache"];
/// Celery names a worker's mailbox `worker@host` and then this.
const MAILBOX: &[u8] = b".celery.pidbox";

pub(super) fn find(segment: &[u8], found: &mut dyn FnMut(Range<usize>, Kind)) {
    if let Some(prefix) = SESSION_PREFIXES.iter().find(|prefix| segment.starts_with(prefix))
        && segment.len() > prefix.len()
    {
        return found(prefix.len()..segment.len(), Kind::Secret);
    }
    let mut at = address(segment);
    if at > 0 {
        found(0..at, Kind::Secret);
    }
    while at < segment.len() {
        let rest = &segment[at..];
        let word = WORD.prefix(rest);
        if word.is_empty() {
            at += 1;
        } else if let Some(length) = ipv6(rest).or_else(|| mac(rest)).or_else(|| token(rest, word))
        {
            // A `-` or `_` at the start of the segment is part of the token.
            let lead = if span(segment, |byte| matches!(byte, b'-' | b'_')) == at { at } else { 0 };
            found(at - lead..at + length, Kind::Secret);
            at += length;
        } else {
            at = numbers(segment, at..at + word.len(), found);
        }
    }
}

/// The length of the e-mail address, plain or URL-encoded, that takes up the segment, or 0.
fn address(segment: &[u8]) -> usize {
    let has = |sign: &[u8]| segment.windows(sign.len()).skip(1).any(|window| window == sign);
    if !segment.iter().any(|byte| matches!(byte, b'@' | b'%')) || !has(b"@") && !has(b"%40") {
        return 0;
    }
    segment.windows(MAILBOX.len()).position(|window| window == MAILBOX).unwrap_or(segment.len())
}

/// The length of the token that starts with `word`, the first word of `rest`.
fn token(rest: &[u8], word: &[u8]) -> Option<usize> {
    if let Some(start) = word.len().checked_sub(8).filter(|&start| is_uuid(&rest[start..])) {
        return Some(start + UUID);
    }
    if word.len() >= 3 && word.len() < LONG_HEX && word.iter().all(u8::is_ascii_lowercase) {
        return None;
    }
    let mix = Mix::of(word);
    let letters = mix.letters();
    let hex = letters > 0
        && word.iter().all(u8::is_ascii_hexdigit)
        && word.len() >= if letters < word.len() { SHORT_HEX } else { LONG_HEX };
    if hex && mix.has_one_case() && word.len() >= LONG_HEX {
        return Some(word.len());
    }
    // A token in Base64 can go on after a `-` or `_`.
    let run = BASE64_URL.prefix(rest).len();
    let before_id = mix.reads_as_name() && starts_with_hex_id(&rest[word.len()..]);
    if !before_id && is_mixed_token(&rest[..run]) {
        return Some(run);
    }
    (hex || mix.is_jumbled_word()).then_some(word.len())
}

/// Whether a joiner and then a UUID or a digest come next, as after `Order` in `Order_5f3a…`.
fn starts_with_hex_id(rest: &[u8]) -> bool {
    let rest = rest.get(1..).unwrap_or_default();
    is_uuid(rest) || span(rest, |byte| byte.is_ascii_hexdigit()) >= LONG_HEX
}

/// For a segment that is known to hold only hex digits and dashes.
#[inline]
pub(super) fn is_whole_uuid(segment: &[u8]) -> bool {
    segment.len() == UUID && [8, 13, 18, 23].iter().all(|&at| segment[at] == b'-')
}

fn is_uuid(text: &[u8]) -> bool {
    text.get(..UUID).is_some_and(|text| {
        text.iter().enumerate().all(|(at, byte)| match at {
            8 | 13 | 18 | 23 => matches!(byte, b'-' | b'_'),
            _ => byte.is_ascii_hexdigit(),
        })
    })
}

/// Reports the numbers in `word`. Returns the position after them, which can lie past the word,
/// because a number such as `10.0.3.7` is several words.
fn numbers(segment: &[u8], word: Range<usize>, found: &mut dyn FnMut(Range<usize>, Kind)) -> usize {
    let mut at = word.start;
    while at < word.end {
        if !segment[at].is_ascii_digit() {
            at += 1;
            continue;
        }
        let (length, kind) = joined_number(&segment[at..]);
        let end = at + length;
        // `v2`, `5m`, a queue's priority after a control byte, and `-1` are part of the name.
        let named = at > word.start
            || segment.get(end).is_some_and(u8::is_ascii_alphabetic)
            || matches!(segment[..at], [b'-'] | [.., 0..0x20]);
        if kind == Kind::Secret || !named {
            found(at..end, kind);
            at = end;
        } else {
            at += span(&segment[at..], |byte| byte.is_ascii_digit());
        }
    }
    at
}

/// Digits joined by `.`, `-` or `_`: a date or version, or an IPv4 address or telephone number.
fn joined_number(text: &[u8]) -> (usize, Kind) {
    let mut length = span(text, |byte| byte.is_ascii_digit());
    let mut parts = 1;
    while let [b'.' | b'-' | b'_', next @ ..] = &text[length..] {
        let digits = span(next, |byte| byte.is_ascii_digit());
        let word = span(next, |byte| byte.is_ascii_alphanumeric());
        let starts_token = word > digits && word >= SHORT_HEX && parts != 3 || is_uuid(next);
        if digits == 0 || starts_token {
            break;
        }
        length += 1 + digits;
        parts += 1;
    }
    let kind = match parts {
        1 => number_kind(&text[..length]),
        // One digit fewer than a plain number, for social security numbers.
        2 | 3 if length + 1 - parts < LONG_NUMBER - 1 => Kind::Number,
        _ => Kind::Secret,
    };
    (length, kind)
}

/// Leading zeros do not count, so that the padded counter of `key:000000012345` stays readable.
#[inline]
pub(super) fn number_kind(digits: &[u8]) -> Kind {
    let long = match digits {
        [b'0', b'0', b'0', rest @ ..] => rest.len() - span(rest, |byte| byte == b'0'),
        _ => digits.len(),
    } >= LONG_NUMBER;
    if long { Kind::Secret } else { Kind::Number }
}
