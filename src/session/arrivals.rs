//! When the held bytes arrived.
//!
//! A busy client can go on sending while its requests wait, so its input may never be empty. The time
//! of the first byte would then grow older without bound, and so would the latency that is counted.

use std::collections::VecDeque;

use crate::clock::Moment;

/// Beyond this many reads, further bytes are added to the last one, which gets their time.
const MAX_READS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// The length and the time of each read that is still held, at least in part.
    reads: VecDeque<(usize, Moment)>,
}

impl Arrivals {
    pub fn push(&mut self, len: usize, now: Moment) {
        let is_full = self.reads.len() >= MAX_READS;
        match self.reads.back_mut() {
            Some(last) if is_full => *last = (last.0 + len, now),
            _ => self.reads.push_back((len, now)),
        }
    }

    /// Drops the first `len` bytes.
    pub fn consume(&mut self, mut len: usize) {
        while let Some((read, _)) = self.reads.pop_front_if(|(read, _)| *read <= len) {
            len -= read;
        }
        match self.reads.front_mut() {
            Some((read, _)) => *read -= len,
            None => self.reads.shrink_to(4),
        }
    }

    /// When the first `len` bytes had all arrived.
    pub fn time_of(&self, len: usize) -> Option<Moment> {
        self.read_with(len).map(|(_, at)| at)
    }

    /// The read that completed the first `len` bytes: how many had arrived with it, and when.
    pub fn read_with(&self, len: usize) -> Option<(usize, Moment)> {
        let mut total = 0;
        self.reads.iter().find_map(|&(read, at)| {
            total += read;
            (total >= len).then_some((total, at))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_arrives_with_its_last_byte() {
        let mut arrivals = Arrivals::default();
        (1..=3).for_each(|read| arrivals.push(10, Moment(read)));
        assert_eq!([10, 11].map(|len| arrivals.time_of(len)), [Some(Moment(1)), Some(Moment(2))]);
        arrivals.consume(25);
        assert_eq!([5, 6].map(|len| arrivals.time_of(len)), [Some(Moment(3)), None]);
    }
}
