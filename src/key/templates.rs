//! A cache for the commonest case: a short key that differs from a recent one only in the digits
//! of its ids. Keys are read eight bytes at a time.

use super::{GroupId, ids};

const WORDS: usize = 6;
const SLOTS: usize = 256;

#[derive(Clone, Copy, Debug)]
struct Template {
    length: usize,
    /// A key, with zeros for the digits that may vary.
    text: [u64; WORDS],
    /// All ones where a byte may not vary, as the 2 of `v2`.
    fixed: [u64; WORDS],
    group: GroupId,
}

const EMPTY: Template =
    Template { length: usize::MAX, text: [0; WORDS], fixed: [0; WORDS], group: GroupId::OTHER };

#[derive(Debug)]
pub(super) struct Templates(Box<[Template; SLOTS]>);

impl Templates {
    pub fn new() -> Self {
        Self(Box::new([EMPTY; SLOTS]))
    }

    pub fn clear(&mut self) {
        self.0.fill(EMPTY);
    }

    #[inline(always)]
    pub fn get(&self, key: &[u8]) -> Option<GroupId> {
        // A number of words that is known when compiling leaves no loop and no bounds check.
        match key.len() {
            0..8 => self.get_words::<1>(key),
            8..=16 => self.get_words::<2>(key),
            17..=24 => self.get_words::<3>(key),
            25..=32 => self.get_words::<4>(key),
            33..=40 => self.get_words::<5>(key),
            41..=48 => self.get_words::<WORDS>(key),
            _ => None,
        }
    }

    #[inline(always)]
    fn get_words<const N: usize>(&self, key: &[u8]) -> Option<GroupId> {
        let (mut words, mut zeroed) = ([0; N], [0; N]);
        for at in 0..N {
            words[at] = word(key, at);
            zeroed[at] = zero_digits(words[at], 0);
        }
        let template = &self.0[slot(key.len(), &zeroed)];
        let fits = |at: usize| zeroed[at] | words[at] & template.fixed[at] == template.text[at];
        (template.length == key.len() && (0..N).all(fits)).then_some(template.group)
    }

    /// Remembers the group of a key whose ids are all numbers.
    pub fn insert(&mut self, key: &[u8], group: GroupId, group_name: &[u8]) {
        if key.len() > WORDS * 8 {
            return;
        }
        let mut fixed = [0; WORDS * 8];
        if group_name.iter().any(u8::is_ascii_digit) {
            fixed.fill(!0);
            ids::find(key, |id, _| fixed[id].fill(0));
        }
        let mut template = Template { length: key.len(), group, ..EMPTY };
        let mut zeroed = [0; WORDS];
        for (at, zeroed) in zeroed.iter_mut().enumerate().take(words(key)) {
            *zeroed = zero_digits(word(key, at), 0);
            template.fixed[at] = word(&fixed[..key.len()], at);
            template.text[at] = zero_digits(word(key, at), template.fixed[at]);
        }
        self.0[slot(key.len(), &zeroed[..words(key)])] = template;
    }
}

/// As many as [`Templates::get`] reads.
fn words(key: &[u8]) -> usize {
    if key.len() < 8 { 1 } else { key.len().div_ceil(8).max(2) }
}

/// The last word of a key overlaps the one before.
#[inline(always)]
fn word(key: &[u8], at: usize) -> u64 {
    match key.get(at * 8..at * 8 + 8).and_then(<[u8]>::first_chunk).or(key.last_chunk()) {
        Some(&bytes) => u64::from_le_bytes(bytes),
        None => key.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

#[inline]
fn zero_digits(word: u64, fixed: u64) -> u64 {
    const EACH: u64 = u64::MAX / 0xff;
    // Digits become 0 to 9, the only bytes whose top bit neither is set nor gets set by the sum.
    let values = word ^ (EACH * 0x30);
    let others = ((values & (EACH * 0x7f)) + EACH * 0x76) | values;
    let digits = (!others >> 7) & EACH;
    word & (fixed | !(digits * 0x0f))
}

/// `zeroed` are a key's words without their digits. A collision costs only a miss, so a cheap hash
/// will do.
#[inline(always)]
fn slot(length: usize, zeroed: &[u64]) -> usize {
    let mix = |hash: u64, word: &u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (zeroed.iter().fold(length as u64, mix) >> 56) as usize % SLOTS
}
