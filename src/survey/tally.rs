//! Adds up a survey's pages. Its memory depends on the number of rows asked for, not of keys.
//!
//! Masking cannot recognise a short token, as in `pwreset:a8Kx9Qp2`. So a masked report names only
//! the keys that are big, and counts a group under `other` if its name could be that of one key.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redis_protocol::redis_keyslot;

use super::expiries::Expiries;
use super::{Page, Sample};
use crate::clock::Moment;
use crate::key::{GroupId, Grouper, Naming, Style, escape, is_general, shorten};
use crate::overview::{BigKey, Group, Keyspace, Overview};
use crate::stats::Thresholds;
use crate::units::{Count, Size};

/// In a masked report, a group of this many keys is always shown by its name.
const PUBLIC_GROUP: u64 = 10;

/// A key that is worth remembering. Its sample's name is shortened.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub db: u32,
    pub sample: Sample,
    /// What it is ranked by.
    size: u64,
    /// In a cluster, the server's address and the key's slot.
    place: Option<(Arc<str>, u16)>,
}

impl Entry {
    fn new(page: &Page, sample: &Sample, size: u64) -> Self {
        let place = page.node.clone().map(|node| (node, redis_keyslot(&sample.name)));
        let sample = Sample { name: shorten(&sample.name).into_owned(), ..sample.clone() };
        Self { db: page.db, sample, size, place }
    }

    fn row(&self, naming: &Naming, now: Moment) -> BigKey {
        let Self { db, sample, place, .. } = self;
        let ttl = |expiry: Option<Moment>| expiry.map_or(-1, |at| at.since(now).as_secs() as i64);
        BigKey {
            db: *db,
            key: naming.key(&sample.name),
            bytes: sample.bytes(),
            elements: sample.elements(),
            kind: sample.kind.as_ref().map(|kind| escape(kind.as_bytes())),
            ttl_seconds: sample.expiry.map(ttl),
            node: place.as_ref().map(|(node, _)| node.to_string()),
            slot: place.as_ref().map(|&(_, slot)| slot),
            ..BigKey::default()
        }
    }
}

/// The largest entries, largest first.
#[derive(Debug, Default)]
struct Ranking(Vec<Entry>);

impl Ranking {
    fn offer(&mut self, rows: usize, page: &Page, sample: &Sample, size: Option<u64>) {
        let Some(size) = size else { return };
        let rank = self.0.partition_point(|entry| entry.size >= size);
        if rank < rows {
            let entry = Entry::new(page, sample, size);
            // SCAN may return a key twice.
            if !self.0.iter().any(|old| old.db == entry.db && old.sample.name == entry.sample.name)
            {
                self.0.insert(rank, entry);
                self.0.truncate(rows);
            }
        }
    }
}

/// A group's keys that pass a threshold.
#[derive(Clone, Debug, Default)]
pub(super) struct Oversized {
    pub keys: u64,
    pub largest: Option<Entry>,
}

impl Oversized {
    fn absorb(&mut self, other: Self) {
        self.keys += other.keys;
        self.largest =
            self.largest.take().into_iter().chain(other.largest).max_by_key(|it| it.size);
    }
}

/// The counts of one group.
#[derive(Clone, Debug, Default)]
pub(super) struct GroupTally {
    pub keys: u64,
    pub with_ttl: u64,
    pub without_ttl: u64,
    memory: Option<u64>,
    /// Whether any of its keys is big, by its memory or by its elements.
    has_big_key: bool,
    pub big_strings: Oversized,
    pub big_collections: Oversized,
}

impl GroupTally {
    fn absorb(&mut self, other: Self) {
        self.keys += other.keys;
        self.with_ttl += other.with_ttl;
        self.without_ttl += other.without_ttl;
        self.add_memory(other.memory);
        self.has_big_key |= other.has_big_key;
        self.big_strings.absorb(other.big_strings);
        self.big_collections.absorb(other.big_collections);
    }

    fn add_memory(&mut self, bytes: Option<u64>) {
        self.memory = self.memory.into_iter().chain(bytes).reduce(u64::saturating_add);
    }

    fn keys_without_ttl(&self) -> Option<u64> {
        (self.with_ttl + self.without_ttl > 0 || self.keys == 0).then_some(self.without_ttl)
    }
}

#[derive(Debug)]
pub struct Tally {
    pub(super) thresholds: Thresholds,
    pub(super) naming: Naming,
    pub(super) began: Moment,
    pub(super) grouper: Grouper,
    pub(super) by_group: BTreeMap<GroupId, GroupTally>,
    pub(super) expiries: Expiries,
    rows: usize,
    by_memory: Ranking,
    by_elements: Ranking,
    databases: BTreeSet<u32>,
    nodes: BTreeSet<Arc<str>>,
    vanished: u64,
    /// Keys that the server would not describe, by the error's code.
    refused: BTreeMap<String, u64>,
    module_types: BTreeMap<String, u64>,
}

impl Tally {
    /// Keeps `rows` keys in each ranking.
    pub fn new(thresholds: Thresholds, naming: Naming, rows: usize) -> Self {
        Self {
            thresholds,
            began: Moment::now(),
            grouper: Grouper::new(&naming),
            naming,
            by_group: BTreeMap::new(),
            expiries: Expiries::default(),
            rows,
            by_memory: Ranking::default(),
            by_elements: Ranking::default(),
            databases: BTreeSet::new(),
            nodes: BTreeSet::new(),
            vanished: 0,
            refused: BTreeMap::new(),
            module_types: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, page: &Page) {
        self.databases.insert(page.db);
        self.nodes.extend(page.node.clone());
        for sample in &page.samples {
            if sample.vanished {
                self.vanished += 1;
            } else {
                self.add_key(page, sample);
            }
        }
        self.grouper.reclaim(|from, into| {
            if let Some(merged) = self.by_group.remove(&from) {
                self.by_group.entry(into).or_default().absorb(merged);
                self.expiries.merge_groups(from, into);
            }
        });
    }

    fn add_key(&mut self, page: &Page, sample: &Sample) {
        let is_big = sample.bytes() >= Some(self.thresholds.big_bytes.0)
            || sample.elements() >= Some(self.thresholds.big_elements);
        if is_big || !self.is_masked() {
            self.by_memory.offer(self.rows, page, sample, sample.bytes());
            self.by_elements.offer(self.rows, page, sample, sample.elements());
        }
        if let Some(code) = &sample.refusal {
            *self.refused.entry(code.clone()).or_default() += 1;
        }
        if let Some(kind) = sample.module_type() {
            *self.module_types.entry(escape(kind.as_bytes())).or_default() += 1;
        }

        let group = self.grouper.group(&shorten(&sample.name));
        let counts = self.by_group.entry(group).or_default();
        counts.keys += 1;
        counts.has_big_key |= is_big;
        counts.add_memory(sample.memory);
        match sample.expiry {
            Some(Some(at)) => {
                counts.with_ttl += 1;
                self.expiries.add(at, group);
            }
            Some(None) => counts.without_ttl += 1,
            None => {}
        }
        let (oversized, least) = match sample.string_length() {
            Some(_) => (&mut counts.big_strings, self.thresholds.big_bytes.0),
            None => (&mut counts.big_collections, self.thresholds.big_elements),
        };
        if let Some(length) = sample.length.filter(|&length| length >= least) {
            oversized
                .absorb(Oversized { keys: 1, largest: Some(Entry::new(page, sample, length)) });
        }
    }

    /// The report, without findings. `partial` says why the walk did not reach its end.
    pub fn overview(&self, partial: Option<&str>) -> Overview {
        let now = Moment::now();
        let rows = |ranking: &Ranking| {
            Vec::from_iter(ranking.0.iter().map(|entry| entry.row(&self.naming, now)))
        };
        let mut all = GroupTally::default();
        self.by_group.values().for_each(|counts| all.absorb(counts.clone()));
        let keyspace = Keyspace {
            keys: all.keys,
            memory_bytes: all.memory,
            keys_without_ttl: all.keys_without_ttl(),
            databases: self.databases.len(),
            shards: self.nodes.len().max(1),
            seconds: now.since(self.began).as_secs_f64(),
            partial: partial.is_some(),
        };
        let partial = partial.map(|why| format!("PARTIAL: {why}, so keys are missing."));
        Overview {
            masked: self.is_masked(),
            big_keys: rows(&self.by_memory),
            big_keys_by_elements: rows(&self.by_elements),
            groups: self.groups(),
            notes: partial.into_iter().chain([summary(&keyspace)]).chain(self.gaps()).collect(),
            keyspace: Some(keyspace),
            ..Overview::default()
        }
    }

    fn is_masked(&self) -> bool {
        self.naming.style() != Style::Plain
    }

    /// The largest first.
    fn groups(&self) -> Vec<Group> {
        let mut by_name = BTreeMap::<String, GroupTally>::new();
        for (&id, counts) in &self.by_group {
            let mut name = escape(self.grouper.name(id));
            let is_public = counts.keys >= PUBLIC_GROUP || counts.has_big_key || is_general(&name);
            if self.is_masked() && !is_public {
                name = escape(self.grouper.name(GroupId::OTHER));
            }
            by_name.entry(name).or_default().absorb(counts.clone());
        }
        let mut groups = Vec::from_iter(by_name.into_iter().map(|(group, counts)| Group {
            group,
            keys: Some(counts.keys),
            memory_bytes: counts.memory,
            keys_without_ttl: counts.keys_without_ttl(),
            ..Group::default()
        }));
        groups.sort_by_key(|group| Reverse((group.memory_bytes, group.keys)));
        groups
    }

    /// Sentences on what the figures lack.
    fn gaps(&self) -> impl Iterator<Item = String> {
        let vanished = (self.vanished > 0).then(|| {
            format!("Left out {} that vanished during the scan.", counted(self.vanished, "key"))
        });
        let refused = self.refused.iter().map(|(code, &keys)| {
            format!("The server refused to describe {} ({code}).", counted(keys, "key"))
        });
        let modules = self.module_types.iter().map(|(kind, &keys)| {
            format!("Elements are unknown for {} of the module type {kind}.", counted(keys, "key"))
        });
        vanished.into_iter().chain(refused).chain(modules)
    }
}

fn summary(keyspace: &Keyspace) -> String {
    let memory = keyspace.memory_bytes.map(|bytes| format!(" ({})", Size(bytes)));
    format!(
        "{}{} in {} on {}, scanned in {:.1} s.",
        counted(keyspace.keys, "key"),
        memory.unwrap_or_default(),
        counted(keyspace.databases as u64, "database"),
        counted(keyspace.shards as u64, "shard"),
        keyspace.seconds,
    )
}

/// A count with its noun: `1 key`, `2,000 keys`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", Count(count), if count == 1 { "" } else { "s" })
}
