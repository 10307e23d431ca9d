//! Shows a snapshot's names as a [`Naming`] allows. Nothing leaves `stats` without passing here.
//!
//! Masking hides the parts of a name that look secret, but a short token such as the one in
//! `pwreset:a8Kx9Qp2` looks like any other word. Such a key is used once or twice and is small, so
//! nobody needs its name. Wherever names are masked, a key is therefore named only if it is in
//! repeated use or big. The same goes for a group's name and for the pattern of a KEYS, which can
//! hold that same token.

use std::sync::Arc;

use ahash::{HashMap, HashSet};

use super::{ClientIdentity, Counts, Group, Key, Snapshot, Thresholds};
use crate::key::{MAX_NAME, Naming, Style, is_general};

/// Where names are masked, a key needs this many requests to be shown by name, unless it is big.
pub const REPEATED_USE: u64 = 10;
/// A key whose name is withheld keeps its row in the ranking if it took this much time.
const COSTLY_MICROS: u64 = 10_000;

impl Snapshot {
    pub(super) fn shown(mut self, rows: usize, naming: &Naming, thresholds: &Thresholds) -> Self {
        let public = (naming.style() != Style::Plain).then(|| PublicNames::of(&self, thresholds));
        let mut renamer = Renamer { naming, public, clients: HashMap::default() };
        self.recent.iter_mut().chain([&mut self.window]).for_each(|counts| renamer.counts(counts));
        // They are left out rather than added to `other`, whose counter could then go down.
        self.lifetime.groups.retain(|group| renamer.may_name_group(&group.name));
        self.trim(rows);
        self
    }
}

/// The keys and groups that are in repeated use or big.
#[derive(Default)]
struct PublicNames {
    keys: HashSet<(u32, Arc<str>)>,
    groups: HashSet<Arc<str>>,
}

impl PublicNames {
    fn of(snapshot: &Snapshot, thresholds: &Thresholds) -> Self {
        let mut public = Self::default();
        for counts in snapshot.recent.iter().chain([&snapshot.window]) {
            let is_big = |bytes: Option<u64>, elements: Option<u64>| {
                bytes >= Some(thresholds.big_bytes.0) || elements >= Some(thresholds.big_elements)
            };
            let big = counts.big_keys.iter().filter(|row| is_big(row.bytes, row.elements));
            let heavy = counts.heavy.iter().filter(|row| is_big(None, row.elements));
            let uses = (counts.hot_keys.iter().map(|row| (Some(&row.key), row.tally.requests)))
                .chain(counts.heavy.iter().map(|row| (row.key.as_ref(), row.count)))
                .chain(counts.slow.iter().map(|row| (row.key.as_ref(), row.count)))
                .chain(counts.rebuilds.iter().map(|row| (Some(&row.key), row.misses + row.writes)));
            let repeated = uses.filter_map(|(key, uses)| key.filter(|_| uses >= REPEATED_USE));
            let big = big.map(|row| &row.key).chain(heavy.filter_map(|row| row.key.as_ref()));
            for key in repeated.chain(big) {
                public.keys.insert(key.id());
                public.groups.insert(key.group.clone());
            }
        }
        let busy = snapshot.lifetime.groups.iter().filter(|row| row.tally.requests >= REPEATED_USE);
        public.groups.extend(busy.map(|row| row.name.clone()));
        public
    }
}

struct Renamer<'a> {
    naming: &'a Naming,
    /// `None` where names are plain.
    public: Option<PublicNames>,
    clients: HashMap<Arc<ClientIdentity>, Arc<ClientIdentity>>,
}

impl Renamer<'_> {
    fn counts(&mut self, counts: &mut Counts) {
        self.drop_private_rows(counts);
        let keys = (counts.hot_keys.iter_mut().map(|row| &mut row.key))
            .chain(counts.big_keys.iter_mut().map(|row| &mut row.key))
            .chain(counts.rebuilds.iter_mut().map(|row| &mut row.key))
            .chain(counts.scripts.iter_mut().flat_map(|row| &mut row.keys))
            .chain(counts.slow.iter_mut().filter_map(|row| row.key.as_mut()))
            .chain(counts.heavy.iter_mut().filter_map(|row| row.key.as_mut()));
        keys.for_each(|key| self.key(key));
        for row in &mut counts.heavy {
            row.pattern = row.pattern.take().and_then(|pattern| self.pattern(&pattern, row.count));
        }
        for row in &mut counts.scripts {
            let mut names = HashSet::default();
            row.keys.retain(|key| names.insert(key.id()));
        }
        // They are made again from the rebuilds.
        counts.stampedes.clear();
        counts.for_each_client(|client| self.client(client));

        // Keys that now share a name are not one key, and their sum would be a false alarm.
        keep_greatest(
            &mut counts.hot_keys,
            |row| &row.key,
            |row| [row.tally.requests, row.tally.bytes(), row.tally.time_micros],
        );
        keep_greatest(
            &mut counts.big_keys,
            |row| &row.key,
            |row| [row.bytes, row.elements].map(|n| n.unwrap_or(0)),
        );
    }

    fn drop_private_rows(&self, counts: &mut Counts) {
        let private = counts.hot_keys.extract_if(.., |row| {
            !self.may_name(&row.key) && row.tally.time_micros < COSTLY_MICROS
        });
        counts.floor = private.fold(counts.floor, |floor, row| floor.max(row.at_most()));
        counts.big_keys.retain(|row| self.may_name(&row.key));
        let private = counts.groups.extract_if(.., |row| !self.may_name_group(&row.name));
        let private: Vec<_> = private.collect();
        counts.fold_groups(&private);
    }

    fn may_name(&self, key: &Key) -> bool {
        self.public.as_ref().is_none_or(|public| public.keys.contains(&key.id()))
    }

    fn may_name_group(&self, name: &str) -> bool {
        self.public.as_ref().is_none_or(|public| {
            name == Group::OTHER || is_general(name) || public.groups.contains(name)
        })
    }

    fn key(&self, key: &mut Key) {
        let has_group = self.may_name_group(&key.group) && &*key.group != Group::OTHER;
        if self.may_name(key) {
            let raw = unescape(&key.name);
            let shown = self.naming.key(&raw);
            key.hidden = *shown != *key.name || raw.len() == MAX_NAME;
            let is_located = key.node.is_some() && !key.hidden;
            key.slot = is_located.then(|| redis_protocol::redis_keyslot(&raw));
            key.name = shown.into();
        } else {
            // A group without a `*` has the key's own name.
            let is_pattern = has_group && key.group.contains('*');
            key.name = if is_pattern { key.group.clone() } else { "*".into() };
            key.hidden = true;
        }
        if !has_group {
            key.group = Group::OTHER.into();
        }
    }

    fn pattern(&self, pattern: &str, runs: u64) -> Option<Arc<str>> {
        let shown = self.naming.key(&unescape(pattern));
        (self.public.is_none() || runs >= REPEATED_USE || is_general(&shown)).then(|| shown.into())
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

/// Of the rows with one name, keeps the one that has the largest share of any measure.
fn keep_greatest<R, const N: usize>(
    rows: &mut Vec<R>,
    key: fn(&R) -> &Key,
    measures: fn(&R) -> [u64; N],
) {
    let totals: [f64; N] =
        std::array::from_fn(|at| rows.iter().map(|row| measures(row)[at] as f64).sum());
    let share = |row: &R| {
        let shares = measures(row).into_iter().zip(totals);
        shares.map(|(measure, total)| measure as f64 / total.max(1.0)).fold(0.0, f64::max)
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
