//! Splits an inline request into arguments, by the rules of Redis's `sdssplitargs`.
//!
//! Valkey 9 also accepts text right after a closing quote, and reads `"KE"YS` as KEYS. keyweir refuses
//! that as Redis does, because it cannot know which server it has before the first request.

use super::ProtocolError;

/// Splits one line, without its line end.
pub fn split_inline(line: &[u8]) -> Result<Vec<Vec<u8>>, ProtocolError> {
    if line.contains(&0) {
        return Err(ProtocolError::InlineNul);
    }
    let mut args = Vec::new();
    let mut rest = line;
    while let Some(start) = rest.iter().position(|&byte| !is_space(byte)) {
        let mut arg = Vec::new();
        rest = read_word(&rest[start..], &mut arg)?;
        args.push(arg);
    }
    Ok(args)
}

/// C's `isspace`, which unlike Rust's includes the vertical tab.
fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

fn read_word<'a>(mut rest: &'a [u8], arg: &mut Vec<u8>) -> Result<&'a [u8], ProtocolError> {
    loop {
        match rest {
            [] | [b' ' | b'\t' | b'\r' | b'\n', ..] => return Ok(rest),
            [quote @ (b'"' | b'\''), tail @ ..] => return read_quoted(tail, *quote, arg),
            [byte, tail @ ..] => {
                arg.push(*byte);
                rest = tail;
            }
        }
    }
}

/// Reads from just after an opening quote, and returns what follows the closing one.
pub fn read_quoted<'a>(
    mut rest: &'a [u8],
    quote: u8,
    arg: &mut Vec<u8>,
) -> Result<&'a [u8], ProtocolError> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).unwrap_or(0) as u8;
    loop {
        let (byte, tail) = match (quote, rest) {
            (_, []) => return Err(ProtocolError::Quotes),
            (b'"', [b'\\', b'x', high, low, tail @ ..])
                if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() =>
            {
                (hex(high) * 16 + hex(low), tail)
            }
            (b'"', [b'\\', escaped, tail @ ..]) => (unescape(*escaped), tail),
            (b'\'', [b'\\', b'\'', tail @ ..]) => (b'\'', tail),
            (_, [byte, tail @ ..]) if *byte == quote => {
                let ends_word = tail.first().is_none_or(|&next| is_space(next));
                return if ends_word { Ok(tail) } else { Err(ProtocolError::Quotes) };
            }
            (_, [byte, tail @ ..]) => (*byte, tail),
        };
        arg.push(byte);
        rest = tail;
    }
}

fn unescape(byte: u8) -> u8 {
    match byte {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}
