//! The wire format. Scanners find boundaries and leave the bytes where they are: they resume
//! where they stopped, never recurse, and reserve no memory for a declared length.

mod inline;
mod oversized;
mod reply;
mod request;

pub use inline::{read_quoted, split_inline};
pub use oversized::{OversizedRequest, Streamed};
pub use reply::{Malformed, ReplyScanner, Shape, SimpleReplies};
pub use request::{OwnedRequest, ProtocolError, Request, RequestScanner, Scanned};

use bytes::BufMut;
use redis_protocol::resp2::types::BorrowedFrame;

/// Requests that are to be sent together, and how many replies they will get.
#[derive(Clone, Debug, Default)]
pub struct Pipeline {
    bytes: Vec<u8>,
    count: usize,
}

impl Pipeline {
    /// One request.
    pub fn of<A: AsRef<[u8]>>(args: &[A]) -> Self {
        let mut requests = Self::default();
        requests.push(args);
        requests
    }

    pub fn push<A: AsRef<[u8]>>(&mut self, args: &[A]) {
        write_request(&mut self.bytes, args);
        self.count += 1;
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn count(&self) -> usize {
        self.count
    }
}

/// Appends a request in the multibulk form.
pub fn write_request<A: AsRef<[u8]>>(out: &mut impl BufMut, args: &[A]) {
    write_header(out, b'*', args.len());
    for arg in args {
        write_bulk(out, arg.as_ref());
    }
}

/// Appends a bulk string.
#[inline]
pub fn write_bulk(out: &mut impl BufMut, bytes: &[u8]) {
    write_header(out, b'$', bytes.len());
    out.put_slice(bytes);
    out.put_slice(b"\r\n");
}

/// Appends the line that opens an aggregate or a bulk string.
#[inline(always)]
pub fn write_header(out: &mut impl BufMut, kind: u8, length: usize) {
    if let Ok(digit @ ..10) = u8::try_from(length) {
        return out.put_slice(&[kind, b'0' + digit, b'\r', b'\n']);
    }
    write_long_header(out, kind, length);
}

fn write_long_header(out: &mut impl BufMut, kind: u8, length: usize) {
    out.put_u8(kind);
    out.put_slice(itoa::Buffer::new().format(length).as_bytes());
    out.put_slice(b"\r\n");
}

/// An error reply. Control characters become spaces, so `text` cannot end the frame early.
pub fn error_reply(text: &str) -> Vec<u8> {
    let text = text.replace(char::is_control, " ");
    let frame = BorrowedFrame::Error(&text);
    let mut reply = vec![0; frame.encode_len(false)];
    // Encoding fails only for want of room, and the room was just measured.
    let _ = redis_protocol::resp2::encode::encode_borrowed(&mut reply, &frame, false);
    reply
}

/// The first word of an error reply, such as `WRONGTYPE`, given the start of its frame.
pub fn error_code(frame: &[u8]) -> Option<&[u8]> {
    frame.strip_prefix(b"-")?.split(u8::is_ascii_whitespace).next()
}

/// An argument as Redis's `string2ll` reads it: no sign but `-`, no leading zero, no `-0`.
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    match text {
        b"0" => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}

/// Reads a line such as `$12\r\n` that has at most three digits: its number, and its length.
#[inline(always)]
fn short_length(line: &[u8]) -> Option<(usize, usize)> {
    let digit = |byte: u8| usize::from(byte - b'0');
    match *line {
        [_, a @ b'0'..=b'9', b'\r', b'\n', ..] => Some((digit(a), 4)),
        [_, a @ b'1'..=b'9', b @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Some((digit(a) * 10 + digit(b), 5))
        }
        [_, a @ b'1'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Some((digit(a) * 100 + digit(b) * 10 + digit(c), 6))
        }
        _ => None,
    }
}

/// Whether `arg` is the option `word`, as Redis compares them: in any case, and only up to a NUL.
pub fn is_option(arg: &[u8], word: &str) -> bool {
    arg.split_at_checked(word.len()).is_some_and(|(head, rest)| {
        head.eq_ignore_ascii_case(word.as_bytes()) && matches!(rest, [] | [0, ..])
    })
}

#[cfg(test)]
mod tests;
