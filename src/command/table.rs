//! Loads `table.txt`, and finds a name in it in any letter case.

use std::ops::Range;
use std::sync::LazyLock;

use super::keys::KeySpec;

pub(super) static TABLE: LazyLock<Table> = LazyLock::new(Table::load);

const SLOT_BITS: u32 = 12;
const EMPTY: u16 = u16::MAX;

#[derive(Debug)]
pub(super) struct Spec {
    pub index: usize,
    pub name: &'static str,
    pub arity: isize,
    pub categories: &'static str,
    pub keys: Box<[KeySpec]>,
    pub subcommands: Range<usize>,
    /// Whether the command writes its key, if that is the first argument and there is no other.
    pub sole_key: Option<bool>,
    /// The name as [`pack`] gives it, if it is all letters.
    packed: Option<u64>,
}

pub(super) struct Table {
    specs: Vec<Spec>,
    /// Open addressing. The names are fixed, so no input can make a probe sequence longer.
    slots: Box<[u16]>,
}

impl Table {
    fn load() -> Self {
        let rows = include_str!("table.txt").lines().filter(|line| !line.starts_with('#'));
        let mut specs: Vec<Spec> = rows.chain(["other -1 -"]).enumerate().map(parse).collect();
        let mut slots = vec![EMPTY; 1 << SLOT_BITS].into_boxed_slice();
        for index in 0..specs.len() - 1 {
            let name = specs[index].name;
            if name.contains('|') {
                continue;
            }
            let prefix = format!("{name}|");
            // Rows are sorted, so a command's subcommands stand together.
            let is_sub = |spec: &Spec| spec.name.starts_with(&prefix);
            let first = specs.iter().position(is_sub).unwrap_or(0);
            specs[index].subcommands = first..first + specs.iter().filter(|s| is_sub(s)).count();
            let mut slot = first_slot(name.as_bytes());
            while slots[slot] != EMPTY {
                slot = (slot + 1) % slots.len();
            }
            slots[slot] = index as u16;
        }
        Self { specs, slots }
    }

    pub fn specs(&self) -> &[Spec] {
        &self.specs
    }

    pub fn unknown(&self) -> &Spec {
        &self.specs[self.specs.len() - 1]
    }

    #[inline(always)]
    pub fn find(&self, name: &[u8]) -> &Spec {
        let (mut slot, packed) = (first_slot(name), pack(name));
        while let Some(spec) = self.specs.get(usize::from(self.slots[slot])) {
            let is_same = spec.name.len() == name.len()
                && (spec.packed == Some(packed) || name.eq_ignore_ascii_case(spec.name.as_bytes()));
            if is_same {
                return spec;
            }
            slot = (slot + 1) % (1 << SLOT_BITS);
        }
        self.unknown()
    }
}

/// The first and last bytes of a name, with letters in lower case. Up to eight bytes, that is all.
#[inline(always)]
fn pack(name: &[u8]) -> u64 {
    let ends = match (name.first_chunk().zip(name.last_chunk()), name) {
        (Some((first, last)), _) => {
            u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last))
        }
        (None, &[a, b, c]) => u64::from(u32::from_le_bytes([a, b, c, 0])),
        (None, _) => 0,
    };
    ends | 0x2020_2020_2020_2020
}

#[inline(always)]
fn first_slot(name: &[u8]) -> usize {
    (pack(name).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
}

fn parse((index, row): (usize, &'static str)) -> Spec {
    let mut columns = row.split(' ');
    let mut next = || columns.next().unwrap_or_default();
    let (name, arity, categories) = (next(), next().parse().unwrap_or(-1), next());
    let keys: Box<[KeySpec]> = columns.filter_map(KeySpec::parse).collect();
    let sole_key = if let [spec] = *keys { spec.as_first_argument() } else { None };
    let is_short =
        (3..=8).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_lowercase());
    let packed = is_short.then(|| pack(name.as_bytes()));
    Spec { index, name, arity, categories, keys, subcommands: 0..0, sole_key, packed }
}
