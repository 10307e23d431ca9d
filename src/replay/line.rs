//! Reads one line of MONITOR's output: `1700000000.123456 [0 10.0.0.7:51234] "GET" "a\x00b"`.
//!
//! The head is the time, the database and the peer. Any text may stand before it, such as the
//! timestamp that `ts` or `kubectl logs --timestamps` adds. The quoted arguments follow it.

use std::ops::Range;

use crate::resp::{OwnedRequest, Request, read_quoted};

/// More digits of seconds would overflow as microseconds.
const MAX_SECONDS_DIGITS: usize = 11;
const MAX_FRACTION_DIGITS: usize = 9;

/// What comes before a line's arguments.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Head<'a> {
    pub seconds: u64,
    /// The digits after the point. Only [`super::clock::LogClock`] knows what they mean.
    pub fraction: &'a [u8],
    pub db: u32,
    /// `HOST:PORT`, `unix:PATH` or `lua`.
    pub peer: &'a [u8],
    /// The rest of the line, from its first quote.
    pub args: &'a [u8],
}

impl<'a> Head<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (head, args) = line.split_at(memchr::memchr(b'"', line)?);
        let head = head.strip_suffix(b"] ")?;
        // A prefix can hold brackets too, as in `[pod/redis-0/redis] 1700000000.123456 [0 …`.
        memchr::memchr_iter(b'[', head).find_map(|bracket| {
            let (rest, fraction) = split_off_digits(head[..bracket].strip_suffix(b" ")?);
            let (_, seconds) = split_off_digits(rest.strip_suffix(b".")?);
            let inside = &head[bracket + 1..];
            let (db, peer) = inside.split_at(memchr::memchr(b' ', inside)?);
            let fits = seconds.len() <= MAX_SECONDS_DIGITS && fraction.len() <= MAX_FRACTION_DIGITS;
            let (seconds, db) = (number(seconds)?, number(db)?.try_into().ok()?);
            fits.then_some(Self { seconds, fraction, db, peer: &peer[1..], args })
        })
    }
}

/// Splits `text` before the digits at its end.
fn split_off_digits(text: &[u8]) -> (&[u8], &[u8]) {
    let digits = text.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    text.split_at(text.len() - digits)
}

pub(super) fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

/// `redis-cli --csv` puts the whole line in quotes. Returns where the text inside them starts.
pub(super) fn csv_start(line: &[u8]) -> Option<usize> {
    let start = memchr::memchr(b'"', line)? + 1;
    line.get(start)?.is_ascii_digit().then_some(start)
}

/// The text up to the closing quote of `--csv`, which has escaped each `"` and `\` once more.
pub(super) fn without_csv_quoting(mut bytes: impl Iterator<Item = u8>) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || match bytes.next()? {
        b'"' => None,
        b'\\' => bytes.next(),
        byte => Some(byte),
    })
    .fuse()
}

/// Turns quoted arguments into a request, and reuses its memory from line to line.
#[derive(Debug, Default)]
pub(super) struct Arguments {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
    request: OwnedRequest,
}

impl Arguments {
    /// `None` if `text` is anything but a list of quoted arguments.
    pub fn read(&mut self, mut text: &[u8]) -> Option<()> {
        self.bytes.clear();
        self.spans.clear();
        while !text.is_empty() {
            let start = self.bytes.len();
            let quoted = text.strip_prefix(b"\"")?;
            text = read_quoted(quoted, b'"', &mut self.bytes).ok()?.trim_ascii_start();
            self.spans.push(start..self.bytes.len());
        }
        self.request.set(self.spans.iter().map(|span| &self.bytes[span.clone()]));
        Some(())
    }

    /// The request that was read last.
    pub fn request(&self) -> Request<'_> {
        self.request.view()
    }
}
