//! One reply to SCAN, HSCAN or SSCAN: collecting its bytes within the budget, and taking it apart.

use bytes::Bytes;

use crate::budget::Reservation;
use crate::resp::parse_integer;

/// A buffer whose allocated size, and not only its length, is charged to a budget.
#[derive(Debug)]
pub(super) struct ReservedBuffer {
    pub bytes: Vec<u8>,
    reservation: Reservation,
}

impl ReservedBuffer {
    /// `reservation` covers the capacity of `bytes`.
    pub fn new(bytes: Vec<u8>, reservation: Reservation) -> Self {
        Self { bytes, reservation }
    }

    /// Returns false, and changes nothing, if the budget has no room.
    pub fn try_extend(&mut self, more: &[u8]) -> bool {
        let (len, capacity) = (self.bytes.len(), self.bytes.capacity());
        if len + more.len() > capacity {
            let grown = (len + more.len()).max(capacity + capacity / 2);
            // While the buffer moves, the old and the new one both exist.
            if !self.reservation.try_resize(capacity + grown) {
                return false;
            }
            self.bytes.reserve_exact(grown - len);
            self.reservation.resize(self.bytes.capacity());
        }
        self.bytes.extend_from_slice(more);
        true
    }

    /// The reservation lasts as long as the bytes do.
    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for ReservedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(super) struct Page<'a> {
    pub cursor: &'a [u8],
    /// How many bulk strings `items` holds.
    pub count: usize,
    pub items: &'a [u8],
}

impl<'a> Page<'a> {
    pub fn parse(mut reply: &'a [u8]) -> Option<Self> {
        take_header(&mut reply, b'*').filter(|&items| items == 2)?;
        let mut cursor = take_bulk(&mut reply)?;
        let cursor_len = take_header(&mut cursor, b'$')?;
        let count = take_header(&mut reply, b'*')?;
        Some(Self { cursor: cursor.get(..cursor_len)?, count, items: reply })
    }

    pub fn is_last(&self) -> bool {
        self.cursor == b"0"
    }
}

fn take_header(input: &mut &[u8], kind: u8) -> Option<usize> {
    let line = input.strip_prefix(&[kind])?;
    let end = line.iter().position(|&byte| byte == b'\r')?;
    *input = line.get(end + 2..)?;
    usize::try_from(parse_integer(&line[..end])?).ok()
}

/// Takes a bulk string as it is on the wire, with its header.
pub(super) fn take_bulk<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let start = *input;
    let length = take_header(input, b'$')?;
    *input = input.get(length.checked_add(2)?..)?;
    Some(&start[..start.len() - input.len()])
}
