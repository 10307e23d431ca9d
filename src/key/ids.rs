//! Finds the ids in a name by their shape.
//!
//! A name is cut into segments at `:`, `/` and the like. Nearly all segments are a plain word, a
//! number, a digest or a UUID, which one table look-up for each byte settles; `words` looks inside
//! the others.

use std::ops::Range;

use super::{is_shortened, words};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Varies within a group, but is harmless to show.
    Number,
    /// Looks secret or personal.
    Secret,
}

const DIGIT: u8 = 1;
const HEX_LETTER: u8 = 2;
const DASH: u8 = 4;
const OTHER_WORD: u8 = 8;
const OTHER: u8 = 16;
const WORD: u8 = HEX_LETTER | DASH | OTHER_WORD;

/// Each byte's class; 0 for a separator.
static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'0'..=b'9' => DIGIT,
            b'a'..=b'f' => HEX_LETTER,
            b'-' => DASH,
            b'g'..=b'z' | b'_' | b'.' => OTHER_WORD,
            b':' | b'/' | b'|' | b'{' | b'}' | b'[' | b']' | b'(' | b')' | b'<' | b'>' => 0,
            b' ' | b',' | b';' | b'=' | b'&' | b'?' | b'#' | b'"' => 0,
            _ => OTHER,
        };
        byte += 1;
    }
    classes
};

/// Java's `ObjectOutputStream` starts a short string with these bytes and one for its length.
const JAVA_STRING: &[u8] = b"\xac\xed\x00\x05t\x00";
/// A binary tail shorter than this is too short to be a token, and stays readable.
const BINARY_ID: usize = 8;

#[inline]
pub(super) fn is_separator(byte: u8) -> bool {
    CLASSES[usize::from(byte)] == 0
}

/// Calls `found` for each id of `name`, from left to right. The ranges never overlap.
#[inline]
pub(super) fn find(name: &[u8], mut found: impl FnMut(Range<usize>, Kind)) {
    let mut start = match name {
        // Django starts every key with the cache's version.
        [b':', b'0'..=b'9', b':', ..] => 3,
        _ if name.starts_with(JAVA_STRING) => JAVA_STRING.len() + 1,
        _ => 0,
    };
    let shortened = is_shortened(name);
    while start < name.len() {
        let (mut end, mut classes) = (start, 0);
        while let Some(class @ 1..) = name.get(end).map(|&byte| CLASSES[usize::from(byte)]) {
            classes |= class;
            end += 1;
        }
        let length = end - start;
        if shortened && end == name.len() {
            // The cut may have taken what would give a secret away, such as an `@`.
            found(start..end, Kind::Secret);
        } else if length == 4 && may_be_ipv6(&name[start..])
            || length >= 2 && name.get(end + 3) == Some(&b':') && mac(&name[end - 2..]).is_some()
        {
            end = inspect(name, start..end, &mut found);
        } else if classes == DIGIT && matches!(name.get(end), None | Some(b':')) {
            // Other separators may join a longer number.
            found(start..end, words::number_kind(&name[start..end]));
        } else if classes == DIGIT | HEX_LETTER && length >= words::LONG_HEX
            || classes == DIGIT | HEX_LETTER | DASH && words::is_whole_uuid(&name[start..end])
        {
            found(start..end, Kind::Secret);
        } else if classes & !WORD != 0 || length >= words::LONG_HEX {
            end = inspect(name, start..end, &mut found);
        }
        start = end + 1;
    }
}

/// Whether `rest` starts as a global, private or link-local IPv6 address does.
#[inline]
fn may_be_ipv6(rest: &[u8]) -> bool {
    let [first, second, _, _, b':' | b'_' | b'-', next, ..] = *rest else { return false };
    matches!((first | 0x20, second | 0x20), (b'2' | b'3', _) | (b'f', b'c'..=b'e'))
        && (next.is_ascii_hexdigit() || next == rest[4])
}

/// Handles a segment that is neither word nor number. Returns where it ends, since some ids reach
/// across separators.
#[inline(never)]
fn inspect(name: &[u8], segment: Range<usize>, found: &mut dyn FnMut(Range<usize>, Kind)) -> usize {
    let (start, text, rest) = (segment.start, &name[segment.clone()], &name[segment.start..]);
    let whole = binary(text, rest).or_else(|| spaced_number(rest)).or_else(|| padded_base64(rest));
    if let Some(length) = whole {
        found(start..start + length, Kind::Secret);
        return start + length;
    }
    if is_limit(rest) {
        return segment.end;
    }
    // An address may follow a word, as in `ip_2001:db8::1`.
    let ending = |width, glued: fn(&u8) -> bool, address: fn(&[u8]) -> Option<usize>| {
        let group = text.len().saturating_sub(width);
        let length = address(&rest[group..]).filter(|_| !text[..group].last().is_some_and(glued));
        Some((group, length?))
    };
    let address = ending(4, u8::is_ascii_hexdigit, ipv6)
        .or_else(|| ending(2, u8::is_ascii_alphanumeric, mac));
    let words = address.map_or(text, |(group, _)| &text[..group]);
    words::find(words, &mut |id, kind| found(start + id.start..start + id.end, kind));
    let Some((group, length)) = address else { return segment.end };
    let end = start + group + length;
    found(start + group..end, Kind::Secret);
    // What is glued to the address is still to be read, so it must not be skipped as a separator.
    if name.get(end).is_some_and(|&byte| !is_separator(byte)) { end - 1 } else { end }
}

/// Raw bytes hold separators by chance, so the id runs to the end of the name.
fn binary(segment: &[u8], rest: &[u8]) -> Option<usize> {
    let raw = segment.contains(&0) || !segment.is_ascii() && str::from_utf8(segment).is_err();
    (raw && rest.len() >= BINARY_ID).then_some(rest.len())
}

/// A telephone or card number written with spaces or brackets: `+1 (415) 555-0123`.
fn spaced_number(rest: &[u8]) -> Option<usize> {
    let length = span(rest, |byte| matches!(byte, b'0'..=b'9' | b' ' | b'(' | b')' | b'+' | b'-'));
    let length = rest[..length].iter().rposition(u8::is_ascii_digit)? + 1;
    let number = &rest[..length];
    let digits = number.iter().filter(|byte| byte.is_ascii_digit()).count();
    let spaced = number.iter().any(|&byte| is_separator(byte));
    (spaced && digits >= words::LONG_NUMBER && ends_segment(rest, length)).then_some(length)
}

/// Standard Base64, whose `/` is no separator. Its padding tells it from a path.
fn padded_base64(rest: &[u8]) -> Option<usize> {
    let body = span(rest, |byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/'));
    let length = body + span(&rest[body..], |byte| byte == b'=');
    let padded = length > body && length.is_multiple_of(4) && ends_segment(rest, length);
    (padded && words::is_mixed_token(&rest[..body])).then_some(length)
}

/// A rate limiter's setting, such as `5/minute` or `100/1/hour`, is the same for the whole group.
fn is_limit(rest: &[u8]) -> bool {
    let mut parts = rest.split(|&byte| byte == b'/');
    let mut numbers = 0;
    let unit = parts.find(|part| {
        let small = (1..=6).contains(&part.len()) && part.iter().all(u8::is_ascii_digit);
        numbers += usize::from(small);
        !small || numbers > 2
    });
    let units: [&[u8]; 4] = [b"second", b"minute", b"hour", b"day"];
    numbers > 0 && unit.is_some_and(|unit| units.iter().any(|name| unit.starts_with(name)))
}

/// The length of an IPv6 address, or of its network part. Some libraries replace its colons.
pub(super) fn ipv6(rest: &[u8]) -> Option<usize> {
    let colon = *rest.get(4).filter(|_| may_be_ipv6(rest))?;
    let (mut at, mut length, mut groups, mut compressed) = (0, 0, 0, false);
    while groups < 8 {
        let digits = span(&rest[at..], |byte| byte.is_ascii_hexdigit());
        if !(1..=4).contains(&digits) || rest.get(at + digits).is_some_and(u8::is_ascii_alphabetic)
        {
            break;
        }
        groups += 1;
        length = at + digits;
        at = length + span(&rest[length..], |byte| byte == colon).min(2);
        if at == length + 2 {
            (length, compressed) = (at, true);
        }
    }
    // `feed::7` and `2024:1:15:12` are not addresses.
    let address = &rest[..length];
    let likely =
        groups == 8 || compressed || groups >= 4 && address.iter().any(u8::is_ascii_alphabetic);
    let is_word = address.iter().take(4).all(u8::is_ascii_alphabetic);
    (likely && (groups > 2 || colon == b':' && !is_word)).then_some(length)
}

/// The length of a MAC address: six or more pairs of hex digits, or three fours with dots.
pub(super) fn mac(rest: &[u8]) -> Option<usize> {
    let width = span(rest, |byte| byte.is_ascii_hexdigit());
    let (joiner, least) = match (width, *rest.get(width)?) {
        (2, joiner @ (b':' | b'-' | b'_')) => (joiner, 6),
        (4, b'.') => (b'.', 3),
        _ => return None,
    };
    let (mut length, mut groups) = (width, 1);
    while let Some(next) = rest[length..].strip_prefix(&[joiner])
        && span(next, |byte| byte.is_ascii_hexdigit()) == width
        && !next.get(width).is_some_and(u8::is_ascii_alphanumeric)
        // A further group could be the start of another id, such as an IPv4 address.
        && (groups < least || joiner == b':' && ends_segment(next, width))
    {
        (length, groups) = (length + 1 + width, groups + 1);
    }
    (groups >= least).then_some(length)
}

fn ends_segment(rest: &[u8], length: usize) -> bool {
    rest.get(length).is_none_or(|&byte| is_separator(byte))
}

/// How many bytes at the start of `text` pass the test.
pub(super) fn span(text: &[u8], test: impl Fn(u8) -> bool) -> usize {
    text.iter().position(|&byte| !test(byte)).unwrap_or(text.len())
}
