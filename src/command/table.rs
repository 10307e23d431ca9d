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

    #[inline]
    pub fn find(&self, name: &[u8]) -> &Spec {
        let mut slot = first_slot(name);
        while let Some(spec) = self.specs.get(usize::from(self.slots[slot])) {
            if name.eq_ignore_ascii_case(spec.name.as_bytes()) {
                return spec;
            }
            slot = (slot + 1) % (1 << SLOT_BITS);
        }
        self.unknown()
    }
}

#[inline]
fn first_slot(name: &[u8]) -> usize {
    let fold = |hash: u32, byte: &u8| hash.rotate_left(5) ^ u32::from(byte | 0x20);
    let hash = name.iter().take(32).fold(0, fold);
    (hash.wrapping_mul(0x9e37_79b1) >> (32 - SLOT_BITS)) as usize
}

fn parse((index, row): (usize, &'static str)) -> Spec {
    let mut columns = row.split(' ');
    let mut next = || columns.next().unwrap_or_default();
    let (name, arity, categories) = (next(), next().parse().unwrap_or(-1), next());
    let keys = columns.filter_map(KeySpec::parse).collect();
    Spec { index, name, arity, categories, keys, subcommands: 0..0 }
}
