//! Builds one reply from SCAN pages, each element once.

use bytes::{Buf, Bytes};
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::budget::Lease;
use crate::resp::{parse_integer, write_header};

/// Left free at the front of the reply for its header, which is known last.
const HEADER_ROOM: usize = 24;
/// Many small tables, because growing one large one would stall the worker's other clients.
const TABLES: usize = 64;
/// What an element takes in a table that has just doubled.
const SLOT_BYTES: usize = 21;

/// What a page holds for each element, and what of it belongs in the reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keep {
    Members,
    Pairs,
    Fields,
    Values,
}

#[derive(Clone, Copy, Debug)]
struct Seen {
    hash: u32,
    /// Where the name's bulk string starts.
    at: u32,
}

#[derive(Debug)]
pub(super) struct Gathering {
    keep: Keep,
    reply: Vec<u8>,
    /// The fields, where the reply has only their values.
    fields: Vec<u8>,
    seen: Vec<HashTable<Seen>>,
    hasher: ahash::RandomState,
    count: usize,
}

impl Gathering {
    pub fn new(keep: Keep) -> Self {
        Self {
            keep,
            reply: vec![0; HEADER_ROOM],
            fields: Vec::new(),
            seen: vec![HashTable::new(); TABLES],
            hasher: ahash::RandomState::new(),
            count: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn memory(&self) -> usize {
        self.reply.len() + self.fields.len() + self.count * SLOT_BYTES
    }

    /// Takes in a page, and returns its cursor. `None` if it is not a page, or there is no room.
    pub fn add_page<'a>(&mut self, mut page: &'a [u8]) -> Option<&'a [u8]> {
        let page = &mut page;
        take_header(page, b'*').filter(|&items| items == 2)?;
        let mut cursor = take_bulk(page)?;
        let cursor_len = take_header(&mut cursor, b'$')?;
        take_header(page, b'*')?;
        while !page.is_empty() {
            let name = take_bulk(page)?;
            let value = if self.keep == Keep::Members { &[] } else { take_bulk(page)? };
            if self.add_name(name)? && self.keep != Keep::Fields {
                self.reply.extend_from_slice(value);
            }
        }
        cursor.get(..cursor_len)
    }

    /// Whether the name is new.
    fn add_name(&mut self, name: &[u8]) -> Option<bool> {
        let names = if self.keep == Keep::Values { &mut self.fields } else { &mut self.reply };
        let full_hash = self.hasher.hash_one(name);
        let new = Seen { hash: (full_hash >> 32) as u32, at: u32::try_from(names.len()).ok()? };
        let spread = |seen: &Seen| u64::from(seen.hash) << 32 | u64::from(seen.hash);
        // A bulk string starts with its length, so none is the prefix of another.
        let same = |old: &Seen| old.hash == new.hash && names[old.at as usize..].starts_with(name);
        let table = &mut self.seen[full_hash as usize % TABLES];
        let Entry::Vacant(slot) = table.entry(spread(&new), same, spread) else {
            return Some(false);
        };
        slot.insert(new);
        names.extend_from_slice(name);
        self.count += 1;
        Some(true)
    }

    /// The reply, which keeps its lease until the client has read it.
    pub fn into_reply(mut self, kind: u8, length: usize, mut lease: Lease) -> Bytes {
        let mut header = Vec::new();
        write_header(&mut header, kind, length);
        let start = HEADER_ROOM - header.len();
        self.reply[start..HEADER_ROOM].copy_from_slice(&header);
        lease.stop_running();
        lease.resize(self.reply.len());
        let mut reply = Bytes::from_owner(Leased { reply: self.reply, _lease: lease });
        reply.advance(start);
        reply
    }
}

struct Leased {
    reply: Vec<u8>,
    _lease: Lease,
}

impl AsRef<[u8]> for Leased {
    fn as_ref(&self) -> &[u8] {
        &self.reply
    }
}

fn take_header(input: &mut &[u8], kind: u8) -> Option<usize> {
    let line = input.strip_prefix(&[kind])?;
    let end = line.iter().position(|&byte| byte == b'\r')?;
    *input = line.get(end + 2..)?;
    usize::try_from(parse_integer(&line[..end])?).ok()
}

/// A bulk string as it is on the wire.
fn take_bulk<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let start = *input;
    let length = take_header(input, b'$')?;
    *input = input.get(length.checked_add(2)?..)?;
    Some(&start[..start.len() - input.len()])
}
