//! The most frequent few of a stream of small numbers.

/// Exact for up to four distinct items. A fifth wears the rarest down until it can take its place,
/// so counts are never too high, and the leaders keep theirs.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrequentItems {
    items: [u32; 4],
    counts: [u32; 4],
}

impl FrequentItems {
    #[inline]
    pub fn add(&mut self, item: u32) {
        match self.items.iter().position(|&known| known == item) {
            Some(place) => self.counts[place] = self.counts[place].saturating_add(1),
            None => self.add_new(item),
        }
    }

    fn add_new(&mut self, item: u32) {
        let rarest = self.items.iter_mut().zip(&mut self.counts).min_by_key(|(_, count)| **count);
        match rarest {
            Some((known, count @ 0)) => (*known, *count) = (item, 1),
            Some((_, count)) => *count -= 1,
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
