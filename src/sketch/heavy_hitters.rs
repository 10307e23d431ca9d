//! The heaviest keys of a stream, by requests and by bytes at once, with error bounds.
//!
//! This is Space-Saving behind a filter. A key is either tracked, or counted in the cell that its
//! hash picks. Whichever keys are admitted or evicted, two things stay true:
//!
//! - a tracked key had at least `weight`, and at most `weight` plus `error`;
//! - any other key had at most what its cell holds.
//!
//! In a crowd of rare keys, one is admitted only once its cell passes a threshold, so uniform traffic
//! seldom reads more than that one cell. Keys are evicted many at a time, which needs no heap order.
//!
//! Keys are told apart by a 64-bit hash alone. It must be seeded at random.

use std::iter::successors;

use super::Weight;
use crate::prefetch::prefetch;

const CAPACITY: usize = 6144;
const CELLS: usize = 8192;
/// These survive on their weight in this round alone, so that keys which were busy earlier cannot
/// crowd out a new one.
const LEADERS: usize = 512;
/// These survive an eviction, and the end of a round.
const SURVIVORS: usize = 4096;

/// A tracked key. `P` is whatever else the caller counts for it.
#[derive(Debug, Default)]
pub struct Entry<P> {
    pub hash: u64,
    /// Seen in this round, since it was admitted.
    pub weight: Weight,
    pub payload: P,
    /// What it may have had in this round before that.
    pub error: Weight,
    /// Ranks the key as if it had had this many more requests in this round, for a cost that the
    /// weight does not show.
    pub bonus: u64,
    pub name: Vec<u8>,
    /// Its weight in earlier rounds, fading. A key that comes in bursts thus keeps its place.
    past_weight: Weight,
    is_tracked: bool,
}

impl<P> Entry<P> {
    pub fn at_most(&self) -> Weight {
        self.weight.plus(self.error)
    }

    /// False where nearly all of the estimate is error: the key was admitted by chance.
    pub fn stands_out(&self) -> bool {
        self.weight.requests > self.error.requests / 2
            || self.weight.bytes > self.error.bytes
            || self.error == Weight::default()
            || self.bonus > self.error.requests
    }
}

/// Stands for the keys whose hash picks it. It counts those that are not tracked, and starts a linked
/// list of those that are. Four fit one line of the CPU's cache.
#[derive(Clone, Copy, Debug, Default)]
struct Cell {
    bytes: u64,
    /// A key is admitted before this can overflow.
    requests: u32,
    /// A Bloom filter of the keys in the list. It spares most other keys a walk through the list.
    filter: u16,
    /// The place of the first key in the list. The list is empty if `filter` is zero.
    first: u16,
}

impl Cell {
    /// Where to start looking for the key, unless it is surely not tracked.
    #[inline(always)]
    fn list_for(self, hash: u64) -> Option<u16> {
        let bits = filter_bits(hash);
        (self.filter & bits == bits).then_some(self.first)
    }

    #[inline(always)]
    fn weight(self) -> Weight {
        Weight { requests: self.requests.into(), bytes: self.bytes }
    }

    #[inline(always)]
    fn set_weight(&mut self, Weight { requests, bytes }: Weight) {
        (self.requests, self.bytes) = (u32::try_from(requests).unwrap_or(u32::MAX), bytes);
    }
}

/// A tracked key's link in its cell's list. The links have a table of their own, because the entries
/// are too large to stay in the CPU's cache.
#[derive(Clone, Copy, Debug, Default)]
struct Link {
    /// The low half of the key's hash.
    tag: u32,
    /// The place of the next tracked key that picks the same cell.
    next: Option<u16>,
}

#[derive(Debug)]
pub struct Sketch<P> {
    entries: Vec<Entry<P>>,
    /// Each entry's link is at the same place.
    links: Box<[Link; CAPACITY]>,
    /// The places in `entries` that hold no tracked key.
    free: Vec<u16>,
    cells: Box<[Cell; CELLS]>,
    threshold: Weight,
    /// Requests for tracked keys less those for others, since the last eviction.
    balance: i64,
}

impl<P> Default for Sketch<P> {
    fn default() -> Self {
        Self {
            entries: Vec::with_capacity(CAPACITY),
            links: Box::new([Link::default(); CAPACITY]),
            free: Vec::new(),
            cells: Box::new([Cell::default(); CELLS]),
            threshold: Weight::default(),
            balance: 0,
        }
    }
}

impl<P: Default> Sketch<P> {
    /// Counts requests for one key. Returns the key's entry if it is tracked, with a default payload if
    /// it was not until now.
    #[inline(always)]
    pub fn add(&mut self, hash: u64, name: &[u8], weight: Weight) -> Option<&mut Entry<P>> {
        let found = self.place_of(hash);
        self.balance += if found.is_some() { weight.requests as i64 } else { -1 };
        let place = match found {
            Some(place) => place,
            None => {
                let cell = &mut self.cells[cell_of(hash)];
                let estimate = cell.weight().plus(weight);
                if estimate.requests <= self.threshold.requests
                    && estimate.bytes <= self.threshold.bytes
                {
                    cell.set_weight(estimate);
                    return None;
                }
                self.admit(hash, name)
            }
        };
        let entry = &mut self.entries[usize::from(place)];
        entry.weight = entry.weight.plus(weight);
        Some(entry)
    }

    /// Starts to load the key's cell, which [`Sketch::add`] reads first, into the CPU's cache.
    #[inline(always)]
    pub fn prefetch_cell(&self, hash: u64) {
        prefetch(&self.cells[cell_of(hash)]);
    }

    /// The same for the key's entry. This reads the cell, so prefetch that a while before.
    #[inline(always)]
    pub fn prefetch_entry(&self, hash: u64) {
        if let Some(place) = self.likely_places(hash).next() {
            prefetch(&self.entries[usize::from(place)]);
        }
    }

    /// The key's entry, if it is tracked.
    pub fn get_mut(&mut self, hash: u64) -> Option<&mut Entry<P>> {
        let place = self.place_of(hash)?;
        self.entries.get_mut(usize::from(place))
    }

    #[inline(always)]
    fn place_of(&self, hash: u64) -> Option<u16> {
        self.likely_places(hash).find(|&place| self.entries[usize::from(place)].hash == hash)
    }

    /// The places in the key's list that have its tag. This reads no entry.
    #[inline(always)]
    fn likely_places(&self, hash: u64) -> impl Iterator<Item = u16> {
        let link = |place: &u16| self.links[usize::from(*place)];
        successors(self.cells[cell_of(hash)].list_for(hash), move |place| link(place).next)
            .filter(move |place| link(place).tag == hash as u32)
    }

    fn tracked_count(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    /// Admits a key that is not tracked, although [`Sketch::add`] has counted a request of `bytes`
    /// for it in this round. That request becomes its weight.
    pub fn track_after_add(&mut self, hash: u64, name: &[u8], bytes: u64) -> &mut Entry<P> {
        let place = self.admit(hash, name);
        let entry = &mut self.entries[usize::from(place)];
        entry.weight = Weight { requests: 1, bytes };
        entry.error.requests = entry.error.requests.saturating_sub(1);
        entry.error.bytes = entry.error.bytes.saturating_sub(bytes);
        entry
    }

    #[inline(never)]
    fn admit(&mut self, hash: u64, name: &[u8]) -> u16 {
        // The cell is read first, because the eviction may raise it with other keys' requests.
        let error = self.cells[cell_of(hash)].weight();
        if self.tracked_count() == CAPACITY {
            self.evict();
        }
        let place = self.free.pop().unwrap_or_else(|| {
            self.entries.push(Entry::default());
            self.entries.len() as u16 - 1
        });
        let entry = &mut self.entries[usize::from(place)];
        let mut buffer = std::mem::take(&mut entry.name);
        buffer.clear();
        buffer.reserve_exact(name.len().next_multiple_of(32));
        buffer.extend_from_slice(name);
        *entry = Entry { hash, error, name: buffer, is_tracked: true, ..Entry::default() };
        self.track(place);
        place
    }

    fn track(&mut self, place: u16) {
        let hash = self.entries[usize::from(place)].hash;
        let cell = &mut self.cells[cell_of(hash)];
        let next = (cell.filter != 0).then_some(cell.first);
        self.links[usize::from(place)] = Link { tag: hash as u32, next };
        (cell.first, cell.filter) = (place, cell.filter | filter_bits(hash));
    }

    fn evict(&mut self) {
        let (mut places, scale) = self.ranking(|_, others| {
            others.select_nth_unstable(SURVIVORS - LEADERS);
        });
        let mut highest = 0;
        for place in places.split_off(SURVIVORS) {
            let entry = &mut self.entries[usize::from(place)];
            entry.is_tracked = false;
            let cell = &mut self.cells[cell_of(entry.hash)];
            cell.set_weight(cell.weight().max(entry.at_most()));
            highest = highest.max(scale.score(entry.at_most()));
            self.free.push(place);
        }
        self.cells.iter_mut().for_each(|cell| cell.filter = 0);
        places.into_iter().for_each(|place| self.track(place));
        // A threshold costs a new key its first requests, so there is none while most requests are
        // for tracked keys. Otherwise its margin makes evictions ever rarer as a round goes on.
        let is_crowded = std::mem::take(&mut self.balance) < 0;
        self.threshold =
            scale.weight(if is_crowded { highest.saturating_add(highest / 2) } else { 0 });
        self.threshold.requests = self.threshold.requests.min(u32::MAX.into());
    }

    /// Starts counting from zero. Keys that stood out stay tracked, and `reset` gets their entries
    /// as they were.
    pub fn next_round(&mut self, mut reset: impl FnMut(&mut Entry<P>)) {
        let (places, _) = self.ranking(sort_both);
        self.cells.fill(Cell::default());
        let mut survivors = 0;
        for place in places {
            let entry = &mut self.entries[usize::from(place)];
            let Weight { requests, bytes } = entry.past_weight.plus(entry.weight);
            if requests < 2 || !entry.stands_out() || survivors == SURVIVORS {
                entry.is_tracked = false;
                self.free.push(place);
                continue;
            }
            survivors += 1;
            reset(entry);
            entry.past_weight =
                Weight { requests: requests - requests.div_ceil(4), bytes: bytes / 4 * 3 };
            (entry.weight, entry.error, entry.bonus) = Default::default();
            self.track(place);
        }
        (self.threshold, self.balance) = Default::default();
    }

    /// The keys that were tracked and used in this round, those most worth keeping first.
    pub fn entries(&self) -> impl Iterator<Item = &Entry<P>> {
        let places = self.ranking(sort_both).0.into_iter();
        places.map(|place| &self.entries[usize::from(place)]).filter(|e| e.weight.requests > 0)
    }

    /// The most that a key which is not among [`Sketch::entries`] can have had in this round.
    pub fn floor(&self) -> Weight {
        self.cells.iter().map(|cell| cell.weight()).fold(Weight::default(), Weight::max)
    }

    /// The leaders of this round, and then the others by their weight over the last rounds.
    /// `order` arranges the ranks within each of the two, as far as the caller needs.
    fn ranking(&self, order: impl FnOnce(&mut [u64], &mut [u64])) -> (Vec<u16>, Scale) {
        // The entries are read once, and in order: they do not fit the nearest caches.
        let tracked = self.entries.iter().zip(0..).filter(|(entry, _)| entry.is_tracked);
        let mut total = Weight::default();
        let weights = tracked.map(|(entry, place)| {
            total = total.plus(entry.at_most());
            let bonus = Weight { requests: entry.bonus, bytes: 0 };
            (entry.at_most().plus(bonus), entry.past_weight, place)
        });
        let mut collected: Vec<(Weight, Weight, u16)> = Vec::with_capacity(self.tracked_count());
        collected.extend(weights);
        let weights = collected;
        let scale = Scale((total.bytes / total.requests.max(1)).max(1));

        // One number for each, with its place in `weights` at the bottom, sorts fastest.
        let rank = |weight, at: usize| !scale.score(weight).min(u64::MAX >> 16) << 16 | at as u64;
        let mut ranks: Vec<_> =
            weights.iter().enumerate().map(|(at, row)| rank(row.0, at)).collect();
        if ranks.len() > LEADERS {
            for other in ranks.select_nth_unstable(LEADERS - 1).2 {
                let at = usize::from(*other as u16);
                *other = rank(weights[at].0.plus(weights[at].1), at);
            }
        }
        let (leaders, others) = ranks.split_at_mut(LEADERS.min(weights.len()));
        order(leaders, others);
        (ranks.into_iter().map(|rank| weights[usize::from(rank as u16)].2).collect(), scale)
    }
}

fn sort_both(leaders: &mut [u64], others: &mut [u64]) {
    leaders.sort_unstable();
    others.sort_unstable();
}

#[inline]
fn cell_of(hash: u64) -> usize {
    (hash >> 24) as usize % CELLS
}

/// The key's two bits in its cell's Bloom filter. They come from other bits of the hash than the cell.
#[inline]
fn filter_bits(hash: u64) -> u16 {
    1 << ((hash >> 48) % 16) | 1 << ((hash >> 52) % 16)
}

/// The bytes of a mean request, by which the two measures can be compared.
#[derive(Clone, Copy)]
struct Scale(u64);

impl Scale {
    /// In proportion to the larger of a key's two shares of the traffic.
    fn score(self, weight: Weight) -> u64 {
        weight.requests.saturating_mul(self.0).max(weight.bytes)
    }

    fn weight(self, score: u64) -> Weight {
        Weight { requests: score / self.0, bytes: score }
    }
}
