//! Shows a snapshot's names as a [`Naming`] allows. Nothing leaves `stats` without passing here.

use std::sync::Arc;

use ahash::{HashMap, HashSet};

use super::{Caller, ClientIdentity, Counts, Key, Snapshot};
use crate::key::{MAX_NAME, Naming};

/// Where names are masked, a key needs this many requests to be shown by name, unless it is big.
pub const REPEATED_USE: u64 = 10;

impl Snapshot {
    pub(super) fn shown(mut self, rows: usize, naming: &Naming) -> Self {
        let mut renamer = Renamer { naming, clients: HashMap::default() };
        self.recent.iter_mut().chain([&mut self.window]).for_each(|counts| renamer.counts(counts));
        self.trim(rows);
        self
    }
}

struct Renamer<'a> {
    naming: &'a Naming,
    clients: HashMap<Arc<ClientIdentity>, Arc<ClientIdentity>>,
}

impl Renamer<'_> {
    fn counts(&mut self, counts: &mut Counts) {
        let Counts { hot_keys, big_keys, groups, clients, heavy, .. } = counts;
        let hot = hot_keys.iter_mut().map(|row| (&mut row.key, &mut row.callers));
        let big = big_keys.iter_mut().map(|row| (&mut row.key, &mut row.callers));
        let herds = counts.rebuilds.iter_mut().map(|row| (&mut row.key, &mut row.callers));
        for (key, callers) in hot.chain(big).chain(herds) {
            self.key(key);
            self.callers(callers);
        }
        for group in groups {
            self.callers(&mut group.callers);
            self.callers(&mut group.missers);
            if let Some(expiry) = &mut group.expiry {
                self.callers(&mut expiry.with_ttl_callers);
                self.callers(&mut expiry.without_ttl_callers);
            }
        }
        for row in clients {
            self.client(&mut row.client);
            self.callers(&mut row.callers);
        }
        for row in heavy {
            self.client(&mut row.client);
            row.key.iter_mut().for_each(|key| self.key(key));
        }
        // Keys that now share a name are not one key, and their sum would be a false alarm.
        keep_greatest(hot_keys, |row| &row.key, |row| [row.tally.requests, row.tally.bytes()]);
        keep_greatest(
            big_keys,
            |row| &row.key,
            |row| [row.bytes, row.elements].map(|n| n.unwrap_or(0)),
        );
    }

    fn key(&self, key: &mut Key) {
        let raw = unescape(&key.name);
        let shown = self.naming.key(&raw);
        key.hidden = *shown != *key.name || raw.len() == MAX_NAME;
        key.slot = (key.node.is_some() && !key.hidden).then(|| redis_protocol::redis_keyslot(&raw));
        key.name = shown.into();
    }

    fn callers(&mut self, callers: &mut [Caller]) {
        callers.iter_mut().for_each(|caller| self.client(&mut caller.client));
    }

    fn client(&mut self, client: &mut Arc<ClientIdentity>) {
        let text = |text: &str| self.naming.client(&unescape(text));
        let shown = self.clients.entry(client.clone()).or_insert_with(|| {
            let ClientIdentity { name, user, library, .. } = &**client;
            let (name, user, library) = (text(name), text(user), text(library));
            Arc::new(ClientIdentity { name, user, library, ..ClientIdentity::clone(client) })
        });
        *client = shown.clone();
    }
}

/// Of the rows with one name, keeps the one that has the largest share of either measure.
fn keep_greatest<R>(rows: &mut Vec<R>, key: fn(&R) -> &Key, measures: fn(&R) -> [u64; 2]) {
    let totals = [0, 1].map(|at| rows.iter().map(|row| measures(row)[at] as f64).sum::<f64>());
    let share = |row: &R| {
        let [first, second] = [0, 1].map(|at| measures(row)[at] as f64 / totals[at].max(1.0));
        first.max(second)
    };
    rows.sort_by(|one, other| share(other).total_cmp(&share(one)));
    let mut names = HashSet::default();
    rows.retain(|row| names.insert(key(row).id()));
}

/// Undoes [`crate::key::escape`].
fn unescape(text: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::with_capacity(text.len()), text);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        bytes.extend_from_slice(plain.as_bytes());
        let hex = escaped.strip_prefix('x').and_then(|digits| digits.get(..2));
        let byte = hex.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(byte.unwrap_or(b'\\'));
        rest = escaped.get(if byte.is_some() { 3 } else { 1 }..).unwrap_or_default();
    }
    bytes.extend_from_slice(rest.as_bytes());
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn unescape_undoes_escape(
            bytes in prop::collection::vec(prop::sample::select(&b"\\x4a\xc3\xa9\xff\n"[..]), 0..12)
        ) {
            prop_assert_eq!(super::unescape(&crate::key::escape(&bytes)), bytes);
        }
    }
}
