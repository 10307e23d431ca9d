//! Sorts keys into a bounded number of groups, such as `user:*:profile`.
//!
//! A key of a known group costs at most one pass over its name and one look-up, and allocates
//! nothing.

use ahash::HashMap;

use super::naming::write_shape;
use super::positions::Positions;
use super::templates::Templates;
use super::{GroupId, Naming};

/// When a position turns into `*`, the groups that differed only there get one name. Their ids stay
/// valid, so add up counts by name, or let [`Grouper::reclaim`] say which to fold together.
#[derive(Debug)]
pub struct Grouper {
    naming: Naming,
    /// By id: `other`, the configured globs, then the groups that were found.
    names: Vec<Box<[u8]>>,
    first_found: usize,
    found: HashMap<Box<[u8]>, GroupId>,
    /// Ids whose name now belongs to another id.
    merged: Vec<GroupId>,
    free: Vec<GroupId>,
    positions: Positions,
    templates: Templates,
    shape: Vec<u8>,
    general: Vec<u8>,
}

impl Grouper {
    /// How many groups can be found, besides `other` and the configured ones.
    pub const MAX_FOUND: usize = 500;

    pub fn new(naming: &Naming) -> Self {
        let globs = naming.globs().map(str::as_bytes);
        let names: Vec<_> = [&b"other"[..]].into_iter().chain(globs).map(Box::from).collect();
        Self {
            naming: naming.clone(),
            first_found: names.len(),
            names,
            found: HashMap::default(),
            merged: Vec::new(),
            free: Vec::new(),
            positions: Positions::default(),
            templates: Templates::new(),
            shape: Vec::new(),
            general: Vec::new(),
        }
    }

    /// One more than the largest [`GroupId::index`] there can be.
    pub fn capacity(&self) -> usize {
        self.first_found + Self::MAX_FOUND
    }

    /// The group of a key, as [`super::shorten`] leaves it.
    #[inline(always)]
    pub fn group(&mut self, key: &[u8]) -> GroupId {
        if let Some(glob) = self.naming.glob_of(key) {
            return GroupId(glob as u16 + 1);
        }
        self.templates.get(key).unwrap_or_else(|| self.group_by_shape(key))
    }

    /// A group's name, which holds nothing that masking would hide. [`super::escape`] it to show it.
    pub fn name(&self, id: GroupId) -> &[u8] {
        self.names.get(id.index()).map_or(&[], |name| name)
    }

    /// Frees the ids of groups that were merged, to make room for new ones. `fold(from, into)` must
    /// move whatever was counted for `from` to `into`, since `from` will be handed out again.
    pub fn reclaim(&mut self, mut fold: impl FnMut(GroupId, GroupId)) {
        while let Some(from) = self.merged.pop() {
            fold(from, self.found.get(self.name(from)).copied().unwrap_or(GroupId::OTHER));
            self.free.push(from);
        }
    }

    #[inline(never)]
    fn group_by_shape(&mut self, key: &[u8]) -> GroupId {
        let numbers = write_shape(key, &mut self.shape);
        let id = match self.found.get(self.shape.as_slice()) {
            Some(&id) => id,
            None => self.group_of_new_shape(),
        };
        // A token is never seen twice, and would only push a useful template out.
        if numbers && id != GroupId::OTHER {
            self.templates.insert(key, id, &self.names[id.index()]);
        }
        id
    }

    fn group_of_new_shape(&mut self) -> GroupId {
        self.positions.generalise(&self.shape, &mut self.general);
        if let Some(&id) = self.found.get(self.general.as_slice()) {
            return id;
        }
        if self.positions.learn(&self.shape, &mut self.general) {
            self.rename();
            if let Some(&id) = self.found.get(self.general.as_slice()) {
                return id;
            }
        }
        let id = match self.free.pop() {
            Some(id) => id,
            None if self.names.len() < self.capacity() => {
                self.names.push(Box::default());
                GroupId(self.names.len() as u16 - 1)
            }
            None => return GroupId::OTHER,
        };
        self.names[id.index()] = self.general.as_slice().into();
        self.found.insert(self.general.as_slice().into(), id);
        id
    }

    /// Gives every group the name that it has now that another position has turned.
    fn rename(&mut self) {
        self.templates.clear();
        let mut general = Vec::new();
        for name in &mut self.names[self.first_found..] {
            self.positions.generalise(name, &mut general);
            *name = general.as_slice().into();
        }
        let mut ids: Vec<_> = self.found.drain().map(|(_, id)| id).collect();
        ids.sort_unstable();
        for id in ids {
            if *self.found.entry(self.names[id.index()].clone()).or_insert(id) != id {
                self.merged.push(id);
            }
        }
    }
}
