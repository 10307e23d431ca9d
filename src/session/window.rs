//! How much one client may have in flight on a shared connection.
//!
//! The replies of a client that stops reading must be buffered for the others to go on. So its
//! window starts small, and doubles only while its replies are small.

const FIRST_SIZE: usize = 16;
/// Large replies can follow small ones at any time, and a window of them must fit the buffer.
const MAX_SIZE: usize = 256;
const BYTES: usize = 256 << 10;

pub(super) struct Window {
    size: usize,
    /// Both ways, since the client was last owed nothing.
    pub bytes: usize,
    requests: usize,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: FIRST_SIZE, bytes: 0, requests: 0 }
    }
}

impl Window {
    #[inline]
    pub fn has_room(&self, owed: u64) -> bool {
        owed == 0 || (owed < self.size as u64 && self.bytes < BYTES)
    }

    #[inline]
    pub fn send(&mut self, bytes: usize) {
        self.requests += 1;
        self.bytes += bytes;
    }

    /// The bytes of a request and its reply.
    #[inline]
    pub fn average(&self) -> usize {
        self.bytes / self.requests.max(1)
    }

    /// Every reply has come. `was_cramped` says that more requests are waiting.
    #[inline]
    pub fn close(&mut self, was_cramped: bool) {
        let wanted = if was_cramped { self.size * 2 } else { self.size };
        let size = wanted.min(BYTES / self.average().max(1)).clamp(1, MAX_SIZE);
        *self = Self { size, bytes: 0, requests: 0 };
    }
}
