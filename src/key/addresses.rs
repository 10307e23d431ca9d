//! Recognises IPv6 and MAC addresses, which reach across the colons that separate segments.

use super::segments::{ends_segment, span};

/// Whether `rest` starts as a global, private or link-local IPv6 address does.
#[inline]
pub(super) fn may_be_ipv6(rest: &[u8]) -> bool {
    let [first, second, _, _, b':' | b'_' | b'-', next, ..] = *rest else { return false };
    matches!((first | 0x20, second | 0x20), (b'2' | b'3', _) | (b'f', b'c'..=b'e'))
        && (next.is_ascii_hexdigit() || next == rest[4])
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
