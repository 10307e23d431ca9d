//! Bounds the memory that slow readers hold: an answer stays on the heap until it has been sent.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

const BUDGET: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Unsent(Arc<AtomicUsize>);

struct Body {
    bytes: Vec<u8>,
    unsent: Arc<AtomicUsize>,
}

impl Unsent {
    pub fn has_room(&self) -> bool {
        self.0.load(Relaxed) < BUDGET
    }

    /// Counts `bytes` until the last reader is done with them.
    pub fn hold(&self, bytes: Vec<u8>) -> Bytes {
        self.0.fetch_add(bytes.len(), Relaxed);
        Bytes::from_owner(Body { bytes, unsent: Arc::clone(&self.0) })
    }
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        self.unsent.fetch_sub(self.bytes.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_returns_when_the_last_reader_is_done() {
        let unsent = Unsent::default();
        let small = unsent.hold(vec![0; 1]);
        assert!(unsent.has_room());
        let large = unsent.hold(vec![0; BUDGET]);
        let shared = large.clone();
        drop((small, large));
        assert!(!unsent.has_room());
        drop(shared);
        assert!(unsent.has_room());
    }
}
