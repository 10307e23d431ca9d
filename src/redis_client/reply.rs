//! Reads the parts of a decoded reply. Each function gives nothing for a reply of another type.

use super::Frame;

/// The first word of an error, such as `NOPERM`.
pub fn error_code(frame: &Frame) -> Option<&str> {
    let Frame::Error(text) = frame else { return None };
    let word = text.split(' ').next().filter(|word| word.bytes().all(|b| b.is_ascii_uppercase()));
    Some(word.unwrap_or("ERR"))
}

/// Whether the user may run the command, but not on this key or in this database.
pub fn denies_key(frame: &Frame) -> bool {
    error_code(frame) == Some("NOPERM") && error_says(frame, "permissions to access")
}

/// Whether the user is limited to other databases, as Valkey 9.1 allows with `db=1`.
pub fn denies_database(frame: &Frame) -> bool {
    error_code(frame) == Some("NOPERM") && error_says(frame, "to access database")
}

pub(super) fn error_says(frame: &Frame, words: &str) -> bool {
    matches!(frame, Frame::Error(text) if text.contains(words))
}

pub fn integer(frame: &Frame) -> Option<i64> {
    if let Frame::Integer(number) = frame { Some(*number) } else { None }
}

pub fn unsigned(frame: &Frame) -> Option<u64> {
    integer(frame)?.try_into().ok()
}

pub fn bytes(frame: &Frame) -> Option<&[u8]> {
    match frame {
        Frame::SimpleString(bytes) | Frame::BulkString(bytes) => Some(bytes),
        _ => None,
    }
}

pub fn text(frame: &Frame) -> Option<&str> {
    str::from_utf8(bytes(frame)?).ok()
}

pub fn items(frame: &Frame) -> &[Frame] {
    if let Frame::Array(items) = frame { items } else { &[] }
}

/// The cursor and the items of a reply to SCAN, HSCAN or SSCAN.
pub fn page(frame: &Frame) -> Option<(&str, impl Iterator<Item = &[u8]>)> {
    let [cursor, found] = items(frame) else { return None };
    Some((text(cursor)?, items(found).iter().filter_map(bytes)))
}
