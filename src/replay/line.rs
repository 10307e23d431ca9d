//! Reads one line of MONITOR's output: `1700000000.123456 [0 10.0.0.7:51234] "GET" "a\x00b"`.

use std::ops::Range;

use crate::clock::Moment;
use crate::resp::{OwnedRequest, read_quoted};

/// What comes before a line's arguments.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Head<'a> {
    pub at: Moment,
    pub db: u32,
    /// `HOST:PORT`, `unix:PATH` or `lua`.
    pub peer: &'a [u8],
    /// The rest of the line, from its first quote.
    pub args: &'a [u8],
}

impl<'a> Head<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        // The plus sign is left by netcat and telnet.
        let (seconds, rest) = number(line.strip_prefix(b"+").unwrap_or(line))?;
        let (micros, after) = number(rest.strip_prefix(b".")?)?;
        if rest.len() - after.len() != ".123456".len() {
            return None;
        }
        let (db, rest) = number(after.strip_prefix(b" [")?)?;
        let (peer, args) = rest.split_at(memchr::memchr(b'"', rest)?);
        Some(Self {
            at: Moment(seconds * 1_000_000 + micros),
            db: db.try_into().ok()?,
            peer: peer.strip_prefix(b" ")?.strip_suffix(b"] ")?,
            args,
        })
    }
}

/// Up to 11 digits, so that seconds fit as microseconds.
fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let length = text.iter().take(11).take_while(|byte| byte.is_ascii_digit()).count();
    let (digits, rest) = text.split_at(length);
    (length > 0).then(|| (digits.iter().fold(0, |sum, d| sum * 10 + u64::from(d - b'0')), rest))
}

/// Turns quoted arguments into a request, and keeps its memory from line to line.
#[derive(Debug, Default)]
pub(super) struct Arguments {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
    request: OwnedRequest,
}

impl Arguments {
    pub fn parse(&mut self, mut text: &[u8]) -> Option<&OwnedRequest> {
        self.bytes.clear();
        self.spans.clear();
        while !text.is_empty() {
            let start = self.bytes.len();
            let quoted = text.strip_prefix(b"\"")?;
            text = read_quoted(quoted, b'"', &mut self.bytes).ok()?.trim_ascii_start();
            self.spans.push(start..self.bytes.len());
        }
        self.request.set(self.spans.iter().map(|span| &self.bytes[span.clone()]));
        Some(&self.request)
    }
}
