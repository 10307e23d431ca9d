//! Bytes as text that is safe in a terminal, a log line and a label. Distinct bytes stay distinct.

use std::fmt::Write;

/// Printable UTF-8 stays, a backslash is doubled, and every other byte becomes `\xNN`.
pub fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character == '\\' {
                text.push_str(r"\\");
            } else if is_unprintable(character) {
                push_hex(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(character);
            }
        }
        push_hex(&mut text, chunk.invalid());
    }
    text
}

/// Turns a glob that a person wrote, with the `\xNN` that [`escape`] prints, into one for Redis.
/// Redis itself would read `\x00` as the three characters `x00`.
pub fn unescape_glob(mut glob: &[u8]) -> Vec<u8> {
    let hex = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    let mut bytes = Vec::with_capacity(glob.len());
    while !glob.is_empty() {
        let (used, byte) = match *glob {
            [b'\\', b'x', high, low, ..] if let Some((high, low)) = hex(high).zip(hex(low)) => {
                (4, Some(high * 16 + low))
            }
            // Any other escape, such as `\*` or `\\`, means the same to Redis.
            [b'\\', _, ..] => (2, None),
            _ => (1, None),
        };
        match byte {
            Some(byte) if b"*?[]^-\\".contains(&byte) => bytes.extend([b'\\', byte]),
            Some(byte) => bytes.push(byte),
            None => bytes.extend(&glob[..used]),
        }
        glob = &glob[used..];
    }
    bytes
}

fn push_hex(text: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(text, r"\x{byte:02x}");
    }
}

/// Controls, and characters that are invisible, break the line or reorder what follows.
fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{ad}'
                | '\u{61c}'
                | '\u{200b}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}'
                | '\u{feff}'
                | '\u{fff9}'..='\u{fffb}'
                | '\u{e0000}'..='\u{e007f}'
        )
}
