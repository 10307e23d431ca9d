//! The largest keys of a slice, by bytes and by elements.

use ahash::HashMap;

use super::labels::{KeptKey, Labels};
use super::{KeyAccess, extend_span};
use crate::command::Command;
use crate::resp::Shape;
use crate::sketch::FrequentItems;
use crate::stats::profile::{Length, Profile};
use crate::stats::{BigKey, Growth, KeyUse, Span, ValueType};

/// By each measure.
const LEADERS: usize = 50;
const CAPACITY: usize = 4 * LEADERS;

/// What one request showed of a key's size. Zero is unknown.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    pub bytes: u64,
    pub elements: u64,
    pub estimated: bool,
    pub growth: Option<Growth>,
}

impl Size {
    /// The larger of what was written and what was read. A script's arguments and reply need
    /// not be any key's value, so they do not count.
    pub fn of_bytes(profile: &Profile, used: &KeyUse, wrote: bool) -> Self {
        let written = match profile.length {
            _ if !wrote => 0,
            Length::Adds => used.bytes_in,
            Length::Returned if profile.value_type == Some(ValueType::List) => used.bytes_in,
            Length::Removes => 0,
            _ => used.value_bytes,
        };
        let is_content = |part: &&Shape| part.number > 0 && part.kind != b':';
        let read = used.part.as_ref().filter(is_content).map_or(0, |part| part.bytes);
        let bytes = if profile.value_type.is_some() { written.max(read) } else { 0 };
        Self { bytes, ..Self::default() }
    }
}

#[derive(Debug)]
struct Row {
    key: KeptKey,
    command: Command,
    value_type: Option<ValueType>,
    size: Size,
    seen: Span,
    callers: FrequentItems,
    /// Those for whom keyweir asked for the size. They are shown only if there are no `callers`, as
    /// when a rule refuses every request.
    probed_for: FrequentItems,
}

#[derive(Debug, Default)]
pub(super) struct BigKeys {
    /// A size that beats neither of these is not among the leaders.
    least_bytes: u64,
    least_elements: u64,
    rows: HashMap<u64, Row>,
}

impl BigKeys {
    /// False if neither the value written nor the reply is large enough to rank.
    #[inline]
    pub fn may_qualify(&self, used: &KeyUse) -> bool {
        // Every miss would pass while the table is empty, although it shows no size.
        let is_miss = used.part.is_some_and(|part| part.is_null());
        used.value_bytes.max(if is_miss { 0 } else { used.bytes_out }) > self.least_bytes
    }

    pub fn record(
        &mut self,
        access: &KeyAccess,
        command: Command,
        of: Option<ValueType>,
        size: Size,
    ) {
        if size.bytes <= self.least_bytes && size.elements <= self.least_elements {
            return;
        }
        let row = self.rows.entry(access.key.hash).or_insert_with(|| Row {
            key: KeptKey::new(&access.key),
            command,
            value_type: of,
            size,
            seen: Span::default(),
            callers: FrequentItems::default(),
            probed_for: FrequentItems::default(),
        });
        if (size.elements, size.bytes) >= (row.size.elements, row.size.bytes) {
            (row.command, row.value_type, row.size.estimated) = (command, of, size.estimated);
        }
        if size.elements > 0 || size.growth.is_some() {
            row.size.growth = size.growth;
        }
        row.size.bytes = row.size.bytes.max(size.bytes);
        row.size.elements = row.size.elements.max(size.elements);
        extend_span(&mut row.seen, access.at);
        match access.times {
            0 => row.probed_for.add(access.caller.0),
            times => row.callers.add_many(access.caller.0, times),
        }
        if self.rows.len() == CAPACITY {
            self.prune();
        }
    }

    fn prune(&mut self) {
        // The hash breaks ties, so that keys of one size make room too.
        let last_leader = |measure: fn(&Size) -> u64| {
            let ranks = self.rows.iter().map(|(&hash, row)| (measure(&row.size), hash));
            *ranks.collect::<Vec<_>>().select_nth_unstable(CAPACITY - LEADERS).1
        };
        let (bytes, elements) = (last_leader(|size| size.bytes), last_leader(|size| size.elements));
        self.rows.retain(|&hash, Row { size, .. }| {
            (size.bytes, hash) >= bytes || size.elements > 0 && (size.elements, hash) >= elements
        });
        (self.least_bytes, self.least_elements) = (bytes.0, elements.0);
    }

    pub fn rows(&self, labels: &Labels) -> Vec<BigKey> {
        let known = |number| (number > 0).then_some(number);
        let big_key = |row: &Row| BigKey {
            key: labels.key(row.key.view()),
            command: row.command,
            value_type: row.value_type,
            bytes: known(row.size.bytes),
            elements: known(row.size.elements),
            estimated: row.size.estimated,
            growth: row.size.growth,
            seen: row.seen,
            callers: labels.callers(match row.callers.ranked().next() {
                Some(_) => &row.callers,
                None => &row.probed_for,
            }),
        };
        self.rows.values().map(big_key).collect()
    }
}
