//! Which command a request is, and which of its arguments are keys.
//!
//! Commands are data. `scripts/command_table.py` makes `table.txt` from what real servers say, and
//! adds the commands of Redis 8's built-in modules, such as JSON.GET. Code that knows more about
//! some commands keeps that in a [`CommandMap`] of its own.

mod keys;
mod script;
mod shares;
mod size;
mod table;

use std::fmt;
use std::ops::Index;

pub use keys::{Key, Keys};
pub use script::ScriptName;
pub use shares::Share;
pub use size::{Ask, Bounds, Collection, Question, SizeChange};

use crate::resp::Request;
use table::{Spec, TABLE};

/// A command or subcommand of the table, or the one value that stands for all others.
#[derive(Clone, Copy)]
pub struct Command(&'static Spec);

impl Command {
    /// The command that a request names, down to the subcommand where the table has it.
    #[inline(always)]
    pub fn of(request: &Request) -> Self {
        let command = Self(TABLE.find(request.arg(0).unwrap_or_default()));
        if !command.has_subcommands() {
            return command;
        }
        request.arg(1).and_then(|name| command.subcommand(name)).unwrap_or(command)
    }

    /// Looks up a name such as `GET`, `config set` or `config|set`.
    pub fn named(name: &str) -> Option<Self> {
        let mut words = name.split([' ', '\t', '|']).filter(|word| !word.is_empty());
        let command = Self(TABLE.find(words.next()?.as_bytes()));
        let command =
            words.try_fold(command, |command, word| command.subcommand(word.as_bytes()))?;
        command.is_known().then_some(command)
    }

    fn subcommand(self, wanted: &[u8]) -> Option<Self> {
        let start = self.name().len() + 1;
        self.subcommands().find(|sub| wanted.eq_ignore_ascii_case(&sub.name().as_bytes()[start..]))
    }

    /// Stands for every command that is not in the table. Its name is `other`.
    pub fn unknown() -> Self {
        Self(TABLE.unknown())
    }

    /// Every command and subcommand in the order of [`Command::index`], with the unknown one last.
    pub fn all() -> impl ExactSizeIterator<Item = Self> {
        TABLE.specs().iter().map(Self)
    }

    /// A small number, distinct for each command.
    #[inline]
    pub fn index(self) -> usize {
        self.0.index
    }

    /// In lower case, as Redis's own statistics have it: `get`, `config|set`.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    pub fn is_known(self) -> bool {
        self.index() != TABLE.unknown().index
    }

    #[inline]
    pub fn has_subcommands(self) -> bool {
        !self.0.subcommands.is_empty()
    }

    pub fn subcommands(self) -> impl Iterator<Item = Self> {
        TABLE.specs()[self.0.subcommands.clone()].iter().map(Self)
    }

    /// ACL categories, without the `@`.
    pub fn categories(self) -> impl Iterator<Item = &'static str> {
        self.0.categories.split(',').filter(|category| *category != "-")
    }

    pub fn is_in(self, category: &str) -> bool {
        self.categories().any(|own| own == category)
    }

    /// Whether Redis accepts this many arguments, the name included.
    pub fn accepts(self, count: usize) -> bool {
        let needed = self.0.arity.unsigned_abs();
        if self.0.arity < 0 { count >= needed } else { count == needed }
    }

    /// The request's keys, in order of their specs.
    #[inline]
    pub fn keys<'a>(self, request: &Request<'a>) -> Keys<'a> {
        Keys::new(&self.0.keys, *request)
    }

    /// The key of a command whose first argument is always its only key, such as GET. This is quicker
    /// than [`Command::keys`].
    #[inline(always)]
    pub fn sole_key<'a>(self, request: &Request<'a>) -> Option<Key<'a>> {
        let (write, name) = self.0.sole_key.zip(request.arg(1))?;
        Some(Key { name, write, index: 1, width: 1 })
    }

    /// Whether the command can name a key at all.
    pub fn has_keys(self) -> bool {
        !self.0.keys.is_empty()
    }

    /// Whether the argument at `index` could be a key, whatever the other arguments are.
    pub fn may_have_key_at(self, index: usize) -> bool {
        self.0.keys.iter().any(|spec| spec.may_cover(index))
    }

    /// False if the request is seen only in part, and a key may be among what is missing.
    pub fn sees_all_keys(self, request: &Request) -> bool {
        self.0.keys.iter().all(|spec| spec.is_all_seen(request))
    }
}

impl PartialEq for Command {
    fn eq(&self, other: &Self) -> bool {
        self.index() == other.index()
    }
}

impl Eq for Command {}

/// As people write it: `GET`, `CONFIG SET`.
impl fmt::Display for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.name().to_ascii_uppercase().replace('|', " "))
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// One value for each command, found without hashing.
#[derive(Clone, Debug)]
pub struct CommandMap<T>(Box<[T]>);

impl<T> CommandMap<T> {
    pub fn new(value_for: impl FnMut(Command) -> T) -> Self {
        Self(Command::all().map(value_for).collect())
    }
}

impl<T> Index<Command> for CommandMap<T> {
    type Output = T;

    #[inline]
    fn index(&self, command: Command) -> &T {
        &self.0[command.index()]
    }
}

#[cfg(test)]
mod tests;
