//! The reads that one connection has sent to Redis, and whose replies have not come.
//!
//! Such a read may get a newer value than the cache has. So an identical read behind it must not be
//! answered from the cache, or its client would see the value go back.

use ahash::HashMap;

use crate::clock::Moment;

/// Beyond this many reads in flight, every read is taken to be among them.
const MAX_READS: usize = 4096;
const MIN_CAPACITY: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SentRead {
    /// The number of its reply.
    pub reply: u64,
    /// When it was sent, if it leads a flight.
    pub led_at: Option<Moment>,
}

#[derive(Debug, Default)]
pub(super) struct SentReads {
    /// By the hash of the request.
    reads: HashMap<u64, SentRead>,
    /// Answered reads are dropped when the table has doubled, so a deep pipeline takes linear time.
    prune_at: usize,
    /// The number of the last reply whose read was dropped for lack of room.
    forgotten: u64,
}

impl SentReads {
    /// `received` is the number of the last reply that has come.
    #[inline]
    pub fn insert(&mut self, hash: u64, read: SentRead, received: u64) {
        if read.reply == received + 1 {
            self.reads.clear();
            self.prune_at = 0;
        }
        if self.reads.len() >= self.prune_at {
            self.reads.retain(|_, read| read.reply > received);
            if self.reads.len() >= MAX_READS {
                self.reads.clear();
                self.forgotten = read.reply - 1;
            }
            self.prune_at = MIN_CAPACITY.max(2 * self.reads.len());
            self.reads.shrink_to(self.prune_at);
        }
        self.reads.insert(hash, read);
    }

    /// The last identical read that may still be in flight.
    #[inline]
    pub fn get(&self, hash: u64, received: u64) -> Option<SentRead> {
        let forgotten = SentRead { reply: self.forgotten, led_at: None };
        Some(self.reads.get(&hash).copied().unwrap_or(forgotten)).filter(|it| it.reply > received)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipeline_of_any_depth_takes_bounded_memory_and_hides_no_read() {
        let mut sent = SentReads::default();
        for reply in 1..=100_000 {
            sent.insert(reply, SentRead { reply, led_at: None }, 0);
            assert!(sent.reads.len() <= MAX_READS && sent.get(reply / 2 + 1, 0).is_some());
        }
        assert_eq!(sent.get(1, 100_000), None);
    }
}
