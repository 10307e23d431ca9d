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
    #[inline]
    pub fn share_out<'a>(self, request: &Request<'a>, mut each: impl FnMut(Share<'a>)) {
        let mut keys = self.keys(request);
        let Some(first) = keys.next() else { return };
        let largest = |from, to: usize| {
            (from..to).map_while(|index| request.arg_len(index)).max().unwrap_or(0) as u64
        };
        let total = request.wire_len() as u64;
        if keys.next().is_none() {
            let value_bytes = largest(first.index + 1, request.count());
            return each(Share { key: first, bytes: total, value_bytes });
        }
        let value = |key: &Key| largest(key.index + 1, key.index + key.width);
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
