//! Finds the ids in a name by their shape.
//!
//! A name is cut into segments at `:`, `/` and the like. Nearly every segment is a plain word, a
//! number, a digest or a UUID, and one table look-up for each byte is enough to recognise those.
//! For the other segments, this module first tries the ids that reach across separators, and then
//! lets `words` look inside the segment.

use std::ops::Range;

use super::addresses::{ipv6, mac, may_be_ipv6};
use super::segments::{
    Alphabet, CLASSES, DASH, DIGIT, HEX_LETTER, WORD, ends_segment, is_separator, span,
};
use super::tokens::{self, is_mixed_token};
use super::{JAVA_LENGTH, Kind, is_shortened, java_text, words};

/// What phpredis puts before a session id by default.
const PHP_SESSION: &[u8] = b"PHPREDIS_SESSION:";
/// The widest alphabet of PHP's session ids.
static PHP: Alphabet = Alphabet::with(b",-");
static BASE64: Alphabet = Alphabet::with(b"+/");
/// Fewer raw bytes than this cannot be a token, so they stay readable.
const BINARY_ID: usize = 8;

/// Calls `found` for each id of `name`, from left to right. The ranges never overlap.
#[inline]
pub(super) fn find(name: &[u8], mut found: impl FnMut(Range<usize>, Kind)) {
    let mut start = match name {
        // Django starts every key with the cache's version.
        [b':', b'0'..=b'9', b':', ..] => 3,
        [0xac, ..] if java_text(name).is_some() => {
            // The length would put `user:9` and `user:10` into different groups.
            found(JAVA_LENGTH, Kind::Number);
            JAVA_LENGTH.end
        }
        [b'P', ..] if name.starts_with(PHP_SESSION) && name.len() > PHP_SESSION.len() => {
            let session = name.strip_suffix(b"_LOCK").filter(|it| it.len() > PHP_SESSION.len());
            return found(PHP_SESSION.len()..session.unwrap_or(name).len(), Kind::Secret);
        }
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
            // The part that was cut off may have held the sign of a secret, such as an `@`.
            found(start..end, Kind::Secret);
        } else if length == 4 && may_be_ipv6(&name[start..])
            || length >= 2 && name.get(end + 3) == Some(&b':') && mac(&name[end - 2..]).is_some()
            || name.get(end) == Some(&b',') && php_session(name, start..end).is_some()
        {
            end = inspect(name, start..end, &mut found);
        } else if classes == DIGIT && matches!(name.get(end), None | Some(b':')) {
            // After another separator, such as a space, the number may go on.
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

/// Finds the ids of a segment that is neither a word nor a number. Returns the position of the last
/// byte that it has dealt with, which lies past the segment if an id reaches across separators.
#[inline(never)]
fn inspect(name: &[u8], segment: Range<usize>, found: &mut dyn FnMut(Range<usize>, Kind)) -> usize {
    let (start, text, rest) = (segment.start, &name[segment.clone()], &name[segment.start..]);
    let whole = binary(text, rest).or_else(|| spaced_number(rest)).or_else(|| base64(rest));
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
    let long_id = php_session(name, segment.clone())
        .or_else(|| ending(4, u8::is_ascii_hexdigit, ipv6))
        .or_else(|| ending(2, u8::is_ascii_alphanumeric, mac));
    let words = long_id.map_or(text, |(offset, _)| &text[..offset]);
    words::find(words, &mut |id, kind| found(start + id.start..start + id.end, kind));
    let Some((offset, length)) = long_id else { return segment.end };
    let end = start + offset + length;
    found(start + offset..end, Kind::Secret);
    // The caller skips one byte, the separator. If more text follows the id instead, it is kept.
    if name.get(end).is_some_and(|&byte| !is_separator(byte)) { end - 1 } else { end }
}

/// A PHP session id that starts in this segment and goes on after a comma: its offset in the
/// segment, and its length.
#[inline(never)]
fn php_session(name: &[u8], segment: Range<usize>) -> Option<(usize, usize)> {
    if name.get(segment.end) != Some(&b',') {
        return None;
    }
    let before = name[segment.clone()].iter().rposition(|&byte| !PHP.has(byte));
    // A list such as `1,2,3` is examined at its first item only, not again at every comma.
    if before.is_none() && name[..segment.start].ends_with(b",") {
        return None;
    }
    let offset = before.map_or(0, |at| at + 1);
    let id = PHP.prefix(&name[segment.start + offset..]);
    (id.len() >= tokens::TOKEN && is_mixed_token(id)).then_some((offset, id.len()))
}

/// Raw bytes can hold a separator by chance, so such an id runs to the end of the name.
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

/// Standard Base64, in which `/` is no separator. It differs from a path by its padding, or else by
/// how often its letters change case.
fn base64(rest: &[u8]) -> Option<usize> {
    let text = BASE64.prefix(rest);
    let body = text.len();
    let length = body + span(&rest[body..], |byte| byte == b'=');
    let padded = length > body && length.is_multiple_of(4) && ends_segment(rest, length);
    if padded {
        return is_mixed_token(text).then_some(length);
    }
    (text.contains(&b'/') && ends_segment(rest, body) && tokens::is_random(text)).then_some(body)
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
