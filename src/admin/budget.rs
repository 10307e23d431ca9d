//! Limits the memory that slow HTTP clients can charge.
//!
//! A response stays on the heap until its client has read all of it. While unread responses add up
//! to the limit, the API computes no new ones.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

const MAX_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct ResponseBudget(Arc<AtomicUsize>);

struct Body {
    bytes: Vec<u8>,
    used: Arc<AtomicUsize>,
}

impl ResponseBudget {
    pub fn has_room(&self) -> bool {
        self.0.load(Relaxed) < MAX_BYTES
    }

    /// Charges `bytes` to the budget until the last clone of the result is dropped.
    pub fn charge(&self, bytes: Vec<u8>) -> Bytes {
        self.0.fetch_add(bytes.len(), Relaxed);
        Bytes::from_owner(Body { bytes, used: Arc::clone(&self.0) })
    }
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_returns_when_the_last_reader_is_done() {
        let budget = ResponseBudget::default();
        let small = budget.charge(vec![0; 1]);
        assert!(budget.has_room());
        let large = budget.charge(vec![0; MAX_BYTES]);
        let shared = large.clone();
        drop((small, large));
        assert!(!budget.has_room());
        drop(shared);
        assert!(budget.has_room());
    }
}
