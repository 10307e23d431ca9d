//! The commands that can be answered from SCAN pages, and how a page maps to each one's reply.

use crate::command::Command;
use crate::resp::Pipeline;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// KEYS.
    Keyspace,
    /// SMEMBERS.
    Members,
    /// HGETALL.
    Pairs,
    /// HKEYS.
    Fields,
    /// HVALS.
    Values,
}

impl Source {
    pub fn of(command: Command) -> Option<Self> {
        match command.name() {
            "keys" => Some(Self::Keyspace),
            "smembers" => Some(Self::Members),
            "hgetall" => Some(Self::Pairs),
            "hkeys" => Some(Self::Fields),
            "hvals" => Some(Self::Values),
            _ => None,
        }
    }

    /// Whether a page has a value after each name.
    pub(super) fn is_hash(self) -> bool {
        matches!(self, Self::Pairs | Self::Fields | Self::Values)
    }

    /// `subject` is the key, or the pattern of KEYS.
    pub(super) fn ask_for_page(
        self,
        subject: &[u8],
        cursor: &[u8],
        count: u64,
        out: &mut Pipeline,
    ) {
        let mut digits = itoa::Buffer::new();
        let count = digits.format(count).as_bytes();
        match self {
            Self::Keyspace => out.push(&[b"SCAN", cursor, b"MATCH", subject, b"COUNT", count]),
            Self::Members => out.push(&[b"SSCAN", subject, cursor, b"COUNT", count]),
            Self::Pairs | Self::Fields | Self::Values => {
                out.push(&[b"HSCAN", subject, cursor, b"COUNT", count]);
            }
        }
    }

    /// The type byte and the declared length of Redis's own reply, for this many elements.
    pub(super) fn header(self, elements: usize, resp3: bool) -> (u8, usize) {
        match (self, resp3) {
            (Self::Pairs, true) => (b'%', elements),
            (Self::Pairs, false) => (b'*', elements * 2),
            (Self::Members, true) => (b'~', elements),
            _ => (b'*', elements),
        }
    }
}
