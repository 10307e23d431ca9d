//! Reads the parts of a reply where they lie, and replaces some. All other bytes stay as they were,
//! so the protocol version, the order of a map and fields that are new to us all survive.

use std::ops::Range;

use crate::resp::{ReplyScanner, Shape, write_bulk, write_header};

/// One value inside a reply.
#[derive(Clone, Copy, Debug)]
pub(super) struct Frame<'a> {
    bytes: &'a [u8],
    /// Where `bytes` starts in the reply.
    start: usize,
    shape: Shape,
}

impl<'a> Frame<'a> {
    pub fn whole(reply: &'a [u8]) -> Option<Self> {
        Self::first_of(reply, 0)
    }

    fn first_of(input: &'a [u8], start: usize) -> Option<Self> {
        let (length, shape) = ReplyScanner::default().scan(input, false).ok()?;
        // An attribute would stand where the header is expected.
        let shape = shape.filter(|shape| input.first() == Some(&shape.kind))?;
        Some(Self { bytes: input.get(..length)?, start, shape })
    }

    pub fn is_error(&self) -> bool {
        self.shape.is_error()
    }

    /// What follows the header line. As for the scanner, only CRLF ends that line.
    fn body(&self) -> &'a [u8] {
        memchr::memmem::find(self.bytes, b"\r\n").map_or(&[], |end| &self.bytes[end + 2..])
    }

    /// The items of an aggregate; a map gives names and values in turn. Other types have none.
    pub fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let is_aggregate = matches!(self.shape.kind, b'*' | b'~' | b'%' | b'>');
        let mut rest = if is_aggregate { self.body() } else { &[] };
        let end = self.start + self.bytes.len();
        std::iter::from_fn(move || {
            let item = Self::first_of(rest, end - rest.len())?;
            rest = rest.get(item.bytes.len()..)?;
            Some(item)
        })
    }

    /// The name and value of an entry in a map, or in an array of names and values.
    pub fn entry(&self, name: &str) -> Option<(Self, Self)> {
        let mut items = self.items();
        let mut entries = std::iter::from_fn(|| items.next().zip(items.next()));
        entries.find(|(own, _)| own.text() == Some(name))
    }

    pub fn field(&self, name: &str) -> Option<Self> {
        Some(self.entry(name)?.1)
    }

    /// A bulk or verbatim string. A null reads as empty, as it means the same in an address.
    pub fn text(&self) -> Option<&'a str> {
        let text = match self.shape.kind {
            _ if self.shape.is_null() => return Some(""),
            b'$' => self.body(),
            b'=' => self.body().strip_prefix(b"txt:")?,
            _ => return None,
        };
        str::from_utf8(text.strip_suffix(b"\r\n")?).ok()
    }

    /// A port, which Cluster sends as an integer and Sentinel as a string.
    pub fn port(&self) -> Option<u16> {
        match self.shape.integer() {
            Some(number) => number.try_into().ok(),
            None => self.text()?.parse().ok(),
        }
    }
}

/// Replacements for values of one reply, in any order.
#[derive(Debug, Default)]
pub(super) struct Edits(Vec<(Range<usize>, Vec<u8>)>);

impl Edits {
    /// Replaces a value with `text`, in the type that it had. A null becomes a bulk string.
    pub fn replace(&mut self, old: Frame, text: &str) {
        let mut new = Vec::new();
        match old.shape.kind {
            b':' => new.extend_from_slice(format!(":{text}\r\n").as_bytes()),
            b'=' => {
                write_header(&mut new, b'=', "txt:".len() + text.len());
                new.extend_from_slice(format!("txt:{text}\r\n").as_bytes());
            }
            _ => write_bulk(&mut new, text.as_bytes()),
        }
        self.0.push((old.start..old.start + old.bytes.len(), new));
    }

    /// The edited reply, or `None` if there is no edit.
    pub fn apply(mut self, reply: &[u8]) -> Option<Vec<u8>> {
        if self.0.is_empty() {
            return None;
        }
        self.0.sort_by_key(|(range, _)| range.start);
        let (mut edited, mut copied) = (Vec::with_capacity(reply.len()), 0);
        for (range, new) in self.0 {
            edited.extend_from_slice(reply.get(copied..range.start)?);
            edited.extend_from_slice(&new);
            copied = range.end;
        }
        edited.extend_from_slice(reply.get(copied..)?);
        Some(edited)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_line_feed_does_not_end_a_header() {
        let reply = Frame::whole(b"*\n:1\r\n$1\r\na\r\n").unwrap();
        assert_eq!(Vec::from_iter(reply.items().map(|item| item.text())), [Some("a")]);
    }
}
