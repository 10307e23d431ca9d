//! Rules out many rules at once, so that a long policy costs about as little as a short one.
//!
//! A set of rules is the bits of one integer, and each property of a request (its command, key,
//! user and so on) clears some bits. The index may keep a rule that does not match, but it never
//! drops one that does.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::commands::has_one_key;
use super::conditions::{Conditions, subjects};
use super::{Definition, RequestContext, Stage};
use crate::clock::Moment;
use crate::command::{Command, CommandMap};
use crate::glob::Glob;
use crate::key::MAX_NAME;

/// Bit `n` stands for rule number `n` of the chunk.
pub(super) type RuleSet = u128;

/// How many rules one index takes.
pub(super) const CHUNK_LEN: usize = RuleSet::BITS as usize;

/// How many bytes of each part of a glob are looked at.
const DEPTH: usize = 64;
const MIXED_DEPTH: usize = 4;

/// The numbers of the rules in a set, in rising order.
pub(super) fn members(mut set: RuleSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let first = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(first)
    })
}

fn rules_where(rules: &[Definition], holds: impl Fn(&Definition) -> bool) -> RuleSet {
    rules.iter().rev().fold(0, |set, rule| set << 1 | RuleSet::from(holds(rule)))
}

#[derive(Debug)]
pub(super) struct Index {
    pub by_command: CommandMap<RuleSet>,
    /// The rules that end the search when they match.
    pub deciding: RuleSet,
    /// The rules that can set a field of [`super::Needs`].
    pub with_needs: RuleSet,
    pub using_identity: RuleSet,
    /// The `ttl` rules without a rate.
    editing_ttl: RuleSet,
    has_one_key: CommandMap<bool>,
    keys: NameFilter,
    users: NameFilter,
    client_names: NameFilter,
    databases: ByteFilter,
    addresses: ByteFilter,
    /// The rules with `value_over`, and the least of their limits.
    values: (RuleSet, u64),
}

impl Index {
    pub fn new(rules: &[Definition], now: Moment) -> Self {
        let limits = rules.iter().filter_map(|rule| rule.conditions.value_over);
        Self {
            by_command: CommandMap::new(|command| {
                rules_where(rules, |rule| {
                    rule.conditions.commands.may_have(command) && !rule.has_expired(now)
                })
            }),
            deciding: rules_where(rules, Definition::ends_search),
            with_needs: rules_where(rules, |rule| {
                rule.uses_identity()
                    || rule.elements_over.is_some()
                    || (!rule.dry_run && (rule.shares_rate() || rule.uses_sizes()))
            }),
            using_identity: rules_where(rules, Definition::uses_identity),
            editing_ttl: rules_where(rules, |rule| {
                rule.action.edits_ttl() && rule.rate_over.is_none()
            }),
            has_one_key: CommandMap::new(has_one_key),
            keys: NameFilter::new(rules, |when| &when.keys),
            users: NameFilter::new(rules, |when| &when.users),
            client_names: NameFilter::new(rules, |when| &when.client_names),
            databases: ByteFilter::new(rules, |when| &when.databases, |&db| exactly([db as u8])),
            addresses: ByteFilter::new(rules, |when| &when.client_addresses, octet_ranges),
            values: (
                rules_where(rules, |rule| rule.conditions.value_over.is_some()),
                limits.min().unwrap_or(0),
            ),
        }
    }

    /// The rules that may match.
    #[inline(always)]
    pub fn candidates(&self, context: &RequestContext) -> RuleSet {
        self.by_request(self.by_identity(self.by_command[context.command], context), context)
    }

    /// MSET is left out, because its TTLs take further commands.
    #[inline]
    pub fn only_edits_ttl(&self, set: RuleSet, command: Command) -> bool {
        set & (self.with_needs | !self.editing_ttl) == 0 && self.has_one_key[command]
    }

    /// Drops rules for which [`Conditions::failed_request_condition`] would find something.
    #[inline(always)]
    pub fn by_request(&self, mut set: RuleSet, context: &RequestContext) -> RuleSet {
        if context.request.largest_arg() as u64 <= self.values.1 {
            set &= !self.values.0;
        }
        if set & self.addresses.filtered != 0 {
            set = match context.client.address.map(|ip| ip.to_canonical()) {
                Some(IpAddr::V4(ip)) => self.addresses.filter(set, &ip.octets()),
                Some(IpAddr::V6(ip)) => self.addresses.filter(set, &ip.octets()),
                None => set & !self.addresses.filtered,
            };
        }
        if set & self.keys.filtered == 0 || context.stage != Stage::Whole {
            return set;
        }
        let filter = |key| self.keys.filter(set, key);
        let kept = match self.has_one_key[context.command] {
            true => context.request.arg(1).map(filter),
            false => subjects(context).map(filter).reduce(|kept, more| kept | more),
        };
        // For a command that the table lacks, only the rule knows which argument is the key.
        kept.unwrap_or(set)
    }

    /// Drops rules for which [`Conditions::failed_identity_condition`] would find something.
    #[inline]
    pub fn by_identity(&self, mut set: RuleSet, context: &RequestContext) -> RuleSet {
        if set & self.using_identity == 0 {
            return set;
        }
        if !context.unknown.db {
            set = self.databases.filter(set, &[context.db as u8]);
        }
        if !context.unknown.client {
            set = self.users.filter(set, &context.client.user);
            set = self.client_names.filter(set, &context.client.name);
        }
        set
    }
}

/// Filters by the literal start, end and middle of the rules' globs.
#[derive(Debug)]
struct NameFilter {
    /// The rules that any of the three filters can drop.
    filtered: RuleSet,
    starts: ByteFilter,
    ends: ByteFilter,
    middles: ByteFilter,
    /// The rules with globs both with and without a literal start, such as `queue:*` and `*:work`.
    /// The filters above never drop those. A name needs the start of one kind or the end of the other.
    mixed: RuleSet,
    mixed_starts: ByteFilter,
    mixed_ends: ByteFilter,
}

impl NameFilter {
    fn new(rules: &[Definition], globs: fn(&Conditions) -> &[Glob]) -> Self {
        let starts = ByteFilter::new(rules, globs, |glob| exactly(glob.prefix().iter().copied()));
        let ends = ByteFilter::new(rules, globs, |glob| exactly(glob.suffix().into_iter().rev()));
        let middles = ByteFilter::new(rules, globs, |glob| exactly(glob.infix().iter().copied()));
        let mixed = rules_where(rules, |rule| {
            let is_open = |glob: &Glob| glob.prefix().is_empty();
            let globs = globs(&rule.conditions);
            globs.iter().any(is_open) && !globs.iter().all(is_open)
        });
        let mixed_starts = ByteFilter::new(rules, globs, |glob| match glob.prefix() {
            [] => nothing(),
            prefix => exactly(prefix.iter().copied().take(MIXED_DEPTH)),
        });
        let mixed_ends = ByteFilter::new(rules, globs, |glob| match glob.prefix() {
            [] => exactly(glob.suffix().into_iter().rev().take(MIXED_DEPTH)),
            _ => nothing(),
        });
        let filtered = starts.filtered | ends.filtered | middles.filtered | mixed;
        Self { filtered, starts, ends, middles, mixed, mixed_starts, mixed_ends }
    }

    #[inline]
    fn filter(&self, set: RuleSet, name: &[u8]) -> RuleSet {
        let set = self.starts.filter(set, name);
        let from_end = |at| name.iter().nth_back(at);
        let mut set = self.ends.filter_by(set, from_end);
        if let mixed @ 1.. = set & self.mixed {
            let by_start = self.mixed_starts.filter(mixed, name);
            set = (set & !mixed) | by_start | self.mixed_ends.filter_by(mixed, from_end);
        }
        // In a long name, each glob's own search is the faster one.
        if set & self.middles.filtered == 0 || name.len() > MAX_NAME {
            return set;
        }
        let at_each = (0..name.len()).map(|from| self.middles.filter(set, &name[from..]));
        at_each.fold(set & !self.middles.filtered, |kept, more| kept | more)
    }
}

/// The bytes that each of a text's first positions may hold.
type Start = Vec<RangeInclusive<u8>>;

fn exactly(bytes: impl IntoIterator<Item = u8>) -> Start {
    bytes.into_iter().take(DEPTH).map(|byte| byte..=byte).collect()
}

/// A start that no text has.
fn nothing() -> Start {
    vec![RangeInclusive::new(1, 0); MIXED_DEPTH]
}

fn octet_ranges(net: &IpNet) -> Start {
    let octets = |ip| match ip {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let (first, last) = (octets(net.network()), octets(net.broadcast()));
    first.into_iter().zip(last).map(|(first, last)| first..=last).collect()
}

/// A table that gives, for each position in a text and each byte there, the rules that can match.
#[derive(Debug)]
struct ByteFilter {
    /// The rules that it can drop.
    filtered: RuleSet,
    /// Those that drop the most rules come first, so a prefix that all rules share is rarely read.
    positions: Vec<Position>,
}

#[derive(Clone, Debug)]
struct Position {
    at: usize,
    /// The rules that ask nothing of this position, and so can match a shorter text.
    done: RuleSet,
    by_byte: [RuleSet; 256],
}

impl ByteFilter {
    fn new<T>(
        rules: &[Definition],
        items: fn(&Conditions) -> &[T],
        start: fn(&T) -> Start,
    ) -> Self {
        let starts: Vec<Vec<Start>> =
            rules.iter().map(|rule| items(&rule.conditions).iter().map(start).collect()).collect();
        let asking = rules_where(rules, |rule| !items(&rule.conditions).is_empty());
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
            Position { at, done, by_byte: by_byte.map(|set| set | done) }
        };
        let mut positions: Vec<_> = (0..depth).map(position).collect();
        let filtered = positions.first().map_or(0, |first| !first.done);
        positions.sort_by_cached_key(|one| one.by_byte.iter().map(|set| set.count_ones()).max());
        Self { filtered, positions }
    }

    #[inline]
    fn filter(&self, set: RuleSet, text: &[u8]) -> RuleSet {
        self.filter_by(set, |at| text.get(at))
    }

    #[inline]
    fn filter_by<'a>(
        &self,
        mut set: RuleSet,
        byte_at: impl Fn(usize) -> Option<&'a u8>,
    ) -> RuleSet {
        for Position { at, done, by_byte } in &self.positions {
            if set & self.filtered == 0 {
                break;
            }
            set &= byte_at(*at).map_or(*done, |&byte| by_byte[usize::from(byte)]);
        }
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::PolicyFile;

    #[test]
    fn a_rule_with_prefix_and_suffix_globs_is_kept_only_for_names_that_may_match() {
        let text =
            "[[rule]]\nname = 'a'\naction = 'allow'\nkeys = ['queue:*', 'rq', '*:work', '*s']";
        let file = PolicyFile::parse("policy", text).unwrap();
        let filter = NameFilter::new(file.rules(), |when| &when.keys);
        let is_kept = |name: &str| filter.filter(1, name.as_bytes()) == 1;
        assert_eq!(filter.filtered & 1, 1);
        assert!(["queue:", "queue:1", "rq", "host:work", ":work", "s"].into_iter().all(is_kept));
        assert!(!["key:1", "product:42", ""].into_iter().any(is_kept));
    }
}
