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
    /// The bytes sent and received since the client last had nothing in flight.
    bytes: usize,
    requests: usize,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: FIRST_SIZE, bytes: 0, requests: 0 }
    }
}

impl Window {
    #[inline]
    pub fn has_room(&self, in_flight: u64) -> bool {
        in_flight == 0 || (in_flight < self.size as u64 && self.bytes < BYTES)
    }

    #[inline]
    pub fn send(&mut self, bytes: usize) {
        self.requests += 1;
        self.bytes += bytes;
    }

    #[inline]
    pub fn receive(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    /// The mean size of a request together with its reply.
    #[inline]
    pub fn average(&self) -> usize {
        self.bytes / self.requests.max(1)
    }

    /// Every reply has come. `was_full` says that more requests are waiting for room.
    #[inline]
    pub fn close(&mut self, was_full: bool) {
        let wanted = if was_full { self.size * 2 } else { self.size };
        let size = wanted.min(BYTES / self.average().max(1)).clamp(1, MAX_SIZE);
        *self = Self { size, bytes: 0, requests: 0 };
    }
}
