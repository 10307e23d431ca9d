//! The few most frequent items of a stream of small numbers, in 32 bytes.
//!
//! This is a variant of the Misra-Gries summary. Counts are exact for up to four distinct items. A
//! fifth is not counted, and lowers the count of the rarest instead, until it can take that place.
//! So a count is never too high, and the leaders keep theirs.

#[derive(Clone, Copy, Debug, Default)]
pub struct FrequentItems {
    items: [u32; 4],
    counts: [u32; 4],
}

impl FrequentItems {
    #[inline]
    pub fn add(&mut self, item: u32) {
        self.add_many(item, 1);
    }

    #[inline(always)]
    pub fn add_many(&mut self, item: u32, mut times: u64) {
        while times > 0 && !self.add_if_present(item, times) {
            self.add_new(item, |_| {});
            times -= 1;
        }
    }

    /// Counts the item this many `times` if it has a place already, and returns whether it has.
    #[inline(always)]
    pub fn add_if_present(&mut self, item: u32, times: u64) -> bool {
        let times = u32::try_from(times).unwrap_or(u32::MAX);
        let place = self.items.iter().position(|&known| known == item);
        place.inspect(|&at| self.counts[at] = self.counts[at].saturating_add(times)).is_some()
    }

    /// Adds an item that has no place. `lost` is called for each occurrence that goes uncounted.
    pub fn add_new(&mut self, item: u32, mut lost: impl FnMut(u32)) {
        let rarest = self.items.iter_mut().zip(&mut self.counts).min_by_key(|(_, count)| **count);
        match rarest {
            Some((known, count @ 0)) => (*known, *count) = (item, 1),
            Some((known, count)) => {
                *count -= 1;
                lost(*known);
                lost(item);
            }
            None => {}
        }
    }

    /// Each item with its count, the most frequent first.
    pub fn ranked(&self) -> impl Iterator<Item = (u32, u64)> + use<> {
        let mut pairs = [0, 1, 2, 3].map(|at| (self.items[at], u64::from(self.counts[at])));
        pairs.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        pairs.into_iter().filter(|&(_, count)| count > 0)
    }
}
