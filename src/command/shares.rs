//! Divides a request's bytes among its keys.

use super::{Command, Key};
use crate::resp::Request;

/// One key's part of a request. The parts' `bytes` add up to the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share<'a> {
    pub key: Key<'a>,
    pub bytes: u64,
    /// The largest argument that goes with the key: its own value in MSET, and in a command with
    /// one key the largest after it. Otherwise 0.
    pub value_bytes: u64,
}

impl Command {
    /// Calls `each` with the share of every key.
    pub fn share_out<'a>(self, request: &Request<'a>, mut each: impl FnMut(Share<'a>)) {
        match self.sole_share(request) {
            Some(share) => each(share),
            None => self.share_among_any(request, &mut each),
        }
    }

    /// The one share of a command that has a [`Command::sole_key`].
    #[inline(always)]
    pub fn sole_share<'a>(self, request: &Request<'a>) -> Option<Share<'a>> {
        Some(whole_share(self.sole_key(request)?, request))
    }

    fn share_among_any<'a>(self, request: &Request<'a>, each: &mut dyn FnMut(Share<'a>)) {
        let mut keys = self.keys(request);
        let Some(first) = keys.next() else { return };
        if keys.next().is_none() {
            return each(whole_share(first, request));
        }
        let total = request.wire_len() as u64;
        let value = |key: &Key| largest_after(key, key.index + key.width, request);
        let own = |key: &Key| key.name.len() as u64 + value(key);
        let (count, owned) =
            self.keys(request).fold((0, 0), |(count, owned), key| (count + 1, owned + own(&key)));
        let common = total.saturating_sub(owned);
        let mut remainder = common % count;
        for key in self.keys(request) {
            let bytes = own(&key) + common / count + std::mem::take(&mut remainder);
            each(Share { key, bytes, value_bytes: value(&key) });
        }
    }
}

#[inline(always)]
fn whole_share<'a>(key: Key<'a>, request: &Request) -> Share<'a> {
    Share {
        key,
        bytes: request.wire_len() as u64,
        value_bytes: largest_after(&key, request.seen(), request),
    }
}

#[inline(always)]
fn largest_after(key: &Key, end: usize, request: &Request) -> u64 {
    (key.index + 1..end).map_while(|index| request.arg_len(index)).fold(0, usize::max) as u64
}
