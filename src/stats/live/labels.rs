//! Turns the numbers in live rows into text.

use std::sync::Arc;

use super::callers::CallerId;
use crate::key::{GroupId, escape};
use crate::sketch::FrequentItems;
use crate::stats::summary::merge_callers;
use crate::stats::{Caller, ClientIdentity, ClientSet, Key};

/// A key and where it belongs, with its name borrowed from the request.
#[derive(Clone, Copy, Debug)]
pub(super) struct KeyRef<'a> {
    /// Of the name and the database.
    pub hash: u64,
    pub name: &'a [u8],
    pub db: u32,
    pub group: GroupId,
    pub node: u16,
}

/// A [`KeyRef`] that owns its name.
#[derive(Clone, Debug, Default)]
pub(super) struct KeptKey {
    pub hash: u64,
    name: Vec<u8>,
    db: u32,
    group: GroupId,
    node: u16,
}

impl KeptKey {
    pub fn new(key: &KeyRef) -> Self {
        let mut kept = Self::default();
        kept.set(key);
        kept
    }

    /// Reuses the name's memory.
    pub fn set(&mut self, key: &KeyRef) {
        self.name.clear();
        self.name.extend_from_slice(key.name);
        (self.hash, self.db, self.group, self.node) = (key.hash, key.db, key.group, key.node);
    }

    pub fn view(&self) -> KeyRef<'_> {
        let Self { hash, db, group, node, .. } = *self;
        KeyRef { hash, name: &self.name, db, group, node }
    }
}

/// The names of one slice's clients, groups and nodes, by their numbers.
#[derive(Debug)]
pub(super) struct Labels {
    pub clients: Vec<Arc<ClientIdentity>>,
    /// See [`ClientSet::with_moved`].
    pub moved_bits: Vec<(u8, u8)>,
    pub groups: Vec<Option<Arc<str>>>,
    pub nodes: Vec<Option<Arc<str>>>,
}

impl Labels {
    pub fn key(&self, key: KeyRef) -> Key {
        Key {
            db: key.db,
            name: escape(key.name).into(),
            group: self.group(key.group.index()),
            node: self.nodes.get(usize::from(key.node)).cloned().flatten(),
            ..Key::default()
        }
    }

    pub fn group(&self, index: usize) -> Arc<str> {
        self.groups.get(index).cloned().flatten().unwrap_or_default()
    }

    pub fn client(&self, caller: CallerId) -> Arc<ClientIdentity> {
        self.clients.get(caller.row()).cloned().unwrap_or_default()
    }

    pub fn client_set(&self, clients: ClientSet) -> ClientSet {
        clients.with_moved(&self.moved_bits)
    }

    pub fn callers(&self, items: &FrequentItems) -> Vec<Caller> {
        let caller = |(id, requests)| {
            let id = CallerId(id);
            Caller { client: self.client(id), command: id.command(), requests }
        };
        // A client that was provisional at first has two numbers.
        let mut callers = Vec::new();
        merge_callers(&mut callers, &items.ranked().map(caller).collect::<Vec<_>>());
        callers
    }
}
