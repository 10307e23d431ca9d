//! Builds one reply from SCAN pages, with each element once.
//!
//! The reply is kept in small chunks, because one growing buffer would take up to twice its length.
//! Everything that is allocated is charged to the scans' budget, and each chunk gives its part back
//! when the client has read it.

use bytes::Bytes;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::BuiltReply;
use super::page::{Page, ReservedBuffer, take_bulk};
use super::source::Source;
use crate::budget::Reservation;
use crate::policy::Fallback;
use crate::resp::{Shape, write_header};

const CHUNK: usize = 32 << 10;
/// Many small tables, because growing one large table would stall the worker's other clients.
const TABLES: usize = 64;

/// A name that has been gathered.
#[derive(Clone, Copy, Debug)]
struct Seen {
    hash: u32,
    /// Where its bulk string starts, as [`Chunks::push`] gave it.
    at: u32,
}

/// Byte strings, one after another. None is split between two chunks.
#[derive(Debug, Default)]
struct Chunks {
    chunks: Vec<Vec<u8>>,
    allocated: usize,
}

impl Chunks {
    /// Returns where the bytes are, or `None` if a new chunk was needed and `may_allocate` refused.
    fn push(&mut self, bytes: &[u8], may_allocate: impl FnOnce(usize) -> bool) -> Option<u32> {
        if self.chunks.last().is_none_or(|last| last.len() + bytes.len() > CHUNK) {
            // The last chunk is done, and is charged only for what it keeps.
            if let Some(last) = self.chunks.last_mut().filter(|last| last.len() < CHUNK * 3 / 4) {
                self.allocated -= last.capacity();
                last.shrink_to_fit();
                self.allocated += last.capacity();
            }
            let capacity = bytes.len().max(CHUNK);
            may_allocate(capacity).then_some(())?;
            self.chunks.push(Vec::with_capacity(capacity));
            self.allocated += capacity;
        }
        let number = self.chunks.len() - 1;
        let chunk = self.chunks.last_mut()?;
        let at = u32::try_from(number * CHUNK + chunk.len()).ok()?;
        chunk.extend_from_slice(bytes);
        Some(at)
    }

    fn starting_at(&self, at: u32) -> &[u8] {
        &self.chunks[at as usize / CHUNK][at as usize % CHUNK..]
    }
}

#[derive(Debug)]
pub(super) struct Gathering {
    source: Source,
    reply: Chunks,
    /// The fields, where the reply has only their values.
    fields: Chunks,
    seen: Vec<HashTable<Seen>>,
    table_bytes: usize,
    hasher: ahash::RandomState,
    count: usize,
    reservation: Reservation,
}

impl Gathering {
    pub fn new(source: Source, reservation: Reservation) -> Self {
        Self {
            source,
            reply: Chunks::default(),
            fields: Chunks::default(),
            seen: vec![HashTable::new(); TABLES],
            table_bytes: 0,
            hasher: ahash::RandomState::new(),
            count: 0,
            reservation,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn add_page(&mut self, page: &Page) -> Result<(), Fallback> {
        let mut items = page.items;
        while !items.is_empty() {
            let mut next = || take_bulk(&mut items).ok_or(Fallback::UpstreamError);
            let name = next()?;
            let value = if self.source.is_hash() { next()? } else { &[] };
            self.add(name, value).ok_or(Fallback::Budget)?;
        }
        self.table_bytes = self.seen.iter().map(HashTable::allocation_size).sum();
        let allocated = self.allocated();
        self.reservation.try_resize(allocated).then_some(()).ok_or(Fallback::Budget)
    }

    fn allocated(&self) -> usize {
        self.reply.allocated + self.fields.allocated + self.table_bytes
    }

    /// `None` if the budget has no room.
    fn add(&mut self, name: &[u8], value: &[u8]) -> Option<()> {
        let allocated = self.allocated();
        let names = if self.source == Source::Values { &mut self.fields } else { &mut self.reply };
        let full_hash = self.hasher.hash_one(name);
        let hash = (full_hash >> 32) as u32;
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        // A bulk string starts with its length, so none is the prefix of another.
        let is_same = |old: &Seen| old.hash == hash && names.starting_at(old.at).starts_with(name);
        let table = &mut self.seen[full_hash as usize % TABLES];
        let Entry::Vacant(slot) = table.entry(spread(hash), is_same, |old| spread(old.hash)) else {
            return Some(());
        };
        let at = names.push(name, |more| self.reservation.try_resize(allocated + more))?;
        slot.insert(Seen { hash, at });
        self.count += 1;
        if matches!(self.source, Source::Pairs | Source::Values) {
            let allocated = self.allocated();
            self.reply.push(value, |more| self.reservation.try_resize(allocated + more))?;
        }
        Some(())
    }

    pub fn into_reply(mut self, resp3: bool) -> BuiltReply {
        let (kind, length) = self.source.header(self.count, resp3);
        let mut header = Vec::new();
        write_header(&mut header, kind, length);
        let leased = |chunk: Vec<u8>| {
            let reservation = self.reservation.split_off(chunk.capacity());
            ReservedBuffer::new(chunk, reservation).freeze()
        };
        let body = self.reply.chunks.into_iter().map(leased);
        let chunks = Vec::from_iter([Bytes::from(header)].into_iter().chain(body));
        let bytes = chunks.iter().map(|chunk| chunk.len() as u64).sum();
        BuiltReply::new(chunks, Shape { kind, number: length as i64, bytes })
    }
}
