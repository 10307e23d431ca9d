//! Rules out many rules at once, so that a long policy costs about as little as a short one.
//!
//! A set of rules is the bits of one integer, and each fact of a request masks some out. The index
//! may keep a rule that does not match, but never drops one that does.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::conditions::{Conditions, subjects};
use super::{Definition, Facts, Stage};
use crate::command::CommandMap;
use crate::glob::Glob;

/// Bit `n` is the group's rule number `n`.
pub(super) type RuleSet = u128;

/// How many rules one index takes.
pub(super) const GROUP: usize = RuleSet::BITS as usize;

/// How many bytes of a name are looked at, from each end.
const DEPTH: usize = 64;

/// The numbers in a set, rising.
pub(super) fn members(mut set: RuleSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let first = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(first)
    })
}

fn those(rules: &[Definition], holds: impl Fn(&Definition) -> bool) -> RuleSet {
    rules.iter().rev().fold(0, |set, rule| set << 1 | RuleSet::from(holds(rule)))
}

#[derive(Debug)]
pub(super) struct Index {
    pub by_command: CommandMap<RuleSet>,
    pub enforced: RuleSet,
    /// The rules that [`super::Needs`] is about.
    pub needy: RuleSet,
    pub asking_identity: RuleSet,
    keys: Names,
    users: Names,
    client_names: Names,
    databases: Sieve,
    addresses: Sieve,
    /// The rules with `value_over`, and the least of their limits.
    values: (RuleSet, u64),
}

impl Index {
    pub fn new(rules: &[Definition]) -> Self {
        let limits = rules.iter().filter_map(|rule| rule.conditions.value_over);
        Self {
            by_command: CommandMap::new(|command| {
                those(rules, |rule| rule.conditions.commands.may_have(command))
            }),
            enforced: those(rules, |rule| !rule.dry_run),
            needy: those(rules, |rule| {
                rule.asks_identity() || (!rule.dry_run && (rule.shares_rate() || rule.uses_sizes()))
            }),
            asking_identity: those(rules, Definition::asks_identity),
            keys: Names::new(rules, |when| &when.keys),
            users: Names::new(rules, |when| &when.users),
            client_names: Names::new(rules, |when| &when.client_names),
            databases: Sieve::new(rules, |when| &when.databases, |&db| exactly([db as u8])),
            addresses: Sieve::new(rules, |when| &when.client_addresses, octet_ranges),
            values: (
                those(rules, |rule| rule.conditions.value_over.is_some()),
                limits.min().unwrap_or(0),
            ),
        }
    }

    /// Drops rules for which [`Definition::request_miss`] would find something.
    #[inline]
    pub fn by_request(&self, mut set: RuleSet, facts: &Facts) -> RuleSet {
        if facts.request.largest_arg() as u64 <= self.values.1 {
            set &= !self.values.0;
        }
        if set & self.addresses.asking != 0 {
            set = match facts.client.address.map(|ip| ip.to_canonical()) {
                Some(IpAddr::V4(ip)) => self.addresses.sift(set, ip.octets().iter()),
                Some(IpAddr::V6(ip)) => self.addresses.sift(set, ip.octets().iter()),
                None => set & !self.addresses.asking,
            };
        }
        if set & self.keys.starts.asking != 0 && facts.stage == Stage::Whole {
            // Without a key in the table, only the rule knows what to match.
            let kept = subjects(facts)
                .fold(None, |kept, key| Some(kept.unwrap_or(0) | self.keys.sift(set, key)));
            set = kept.unwrap_or(set);
        }
        set
    }

    /// Drops rules for which [`Definition::identity_miss`] would find something.
    #[inline]
    pub fn by_identity(&self, mut set: RuleSet, facts: &Facts) -> RuleSet {
        if set & self.asking_identity == 0 {
            return set;
        }
        if !facts.doubt.db {
            set = self.databases.sift(set, [facts.db as u8].iter());
        }
        if !facts.doubt.client {
            set = self.users.sift(set, &facts.client.user);
            set = self.client_names.sift(set, &facts.client.name);
        }
        set
    }
}

/// Sifts by how the rules' globs start and end.
#[derive(Debug)]
struct Names {
    starts: Sieve,
    ends: Sieve,
}

impl Names {
    fn new(rules: &[Definition], globs: fn(&Conditions) -> &[Glob]) -> Self {
        Self {
            starts: Sieve::new(rules, globs, |glob| exactly(glob.prefix().iter().copied())),
            ends: Sieve::new(rules, globs, |glob| exactly(glob.suffix().into_iter().rev())),
        }
    }

    #[inline]
    fn sift(&self, set: RuleSet, name: &[u8]) -> RuleSet {
        self.ends.sift(self.starts.sift(set, name.iter()), name.iter().rev())
    }
}

/// The bytes that each of a text's first positions may hold.
type Start = Vec<RangeInclusive<u8>>;

fn exactly(bytes: impl IntoIterator<Item = u8>) -> Start {
    bytes.into_iter().take(DEPTH).map(|byte| byte..=byte).collect()
}

fn octet_ranges(net: &IpNet) -> Start {
    let octets = |ip| match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let (first, last) = (octets(net.network()), octets(net.broadcast()));
    first.into_iter().zip(last).map(|(first, last)| first..=last).collect()
}

/// For each position of a text and each byte, the rules that this byte there leaves possible.
#[derive(Debug)]
struct Sieve {
    /// The rules that have the condition at all.
    asking: RuleSet,
    positions: Vec<Position>,
}

#[derive(Clone, Debug)]
struct Position {
    /// The rules that ask nothing of this position or of any later one.
    done: RuleSet,
    by_byte: [RuleSet; 256],
}

impl Sieve {
    fn new<T>(
        rules: &[Definition],
        items: fn(&Conditions) -> &[T],
        start: fn(&T) -> Start,
    ) -> Self {
        let starts: Vec<Vec<Start>> =
            rules.iter().map(|rule| items(&rule.conditions).iter().map(start).collect()).collect();
        let asking = those(rules, |rule| !items(&rule.conditions).is_empty());
        let depth = starts.iter().flatten().map(Vec::len).max().unwrap_or(0);
        let position = |at: usize| {
            let (mut done, mut by_byte) = (!asking, [0; 256]);
            for (number, starts) in starts.iter().enumerate() {
                for start in starts {
                    match start.get(at).cloned() {
                        Some(bytes) => {
                            bytes.for_each(|byte| by_byte[usize::from(byte)] |= 1 << number)
                        }
                        None => done |= 1 << number,
                    }
                }
            }
            Position { done, by_byte: by_byte.map(|set| set | done) }
        };
        Self { asking, positions: (0..depth).map(position).collect() }
    }

    #[inline]
    fn sift<'a>(&self, mut set: RuleSet, mut text: impl Iterator<Item = &'a u8>) -> RuleSet {
        for position in &self.positions {
            if set & !position.done == 0 {
                break;
            }
            set &= text.next().map_or(position.done, |&byte| position.by_byte[usize::from(byte)]);
        }
        set
    }
}
