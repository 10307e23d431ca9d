//! What findings know about a rule of the policy that is in force.

use std::hash::Hash;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::command::Command;
use crate::key::{Naming, escape};
use crate::policy::{CacheResult, Example, RuleReport};
use crate::stats::Row;

/// The most recent matches that a rule keeps for a whole fleet.
const FLEET_MATCHES: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KnownRule {
    pub name: String,
    pub action: String,
    pub dry_run: bool,
    pub expired: bool,
    /// Equal for two rules that have the same action and conditions.
    pub digest: u64,
    /// How often a scan has fallen back for its most frequent reason, and that reason in words.
    pub fallback: Option<(u64, String)>,
    /// The reads that a `cache` rule matched, and its hits. For a dry run the hits are an estimate.
    pub reads: u64,
    pub hits: u64,
    recent_matches: Vec<Match>,
}

/// A request that the rule matched. Its key may be a one-time token, which must not leave the proxy,
/// so names are kept only as short hashes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Match {
    command: String,
    key: Option<u16>,
    group: Option<u16>,
    script: Option<u16>,
}

impl KnownRule {
    pub fn new(rule: &RuleReport, naming: &Naming) -> Self {
        let matched = |example: &Example| Match {
            command: example.command.clone(),
            key: example.key.as_ref().map(|key| short_hash(&naming.key(key))),
            group: example.key.as_ref().map(|key| short_hash(&naming.group(key))),
            script: example.script.as_ref().map(|script| short_hash(&escape(script))),
        };
        let fallbacks = rule.fallbacks.iter().filter(|(_, count)| *count > 0);
        let hits = rule.cache_results.iter().find(|(result, _)| *result == CacheResult::Hit);
        Self {
            reads: rule.cache_results.iter().map(|(_, count)| count).sum(),
            hits: hits.map_or(0, |(_, count)| *count),
            name: escape(rule.name.as_bytes()),
            action: rule.action.as_str().to_owned(),
            dry_run: rule.dry_run,
            expired: rule.expired,
            digest: rule.digest,
            fallback: fallbacks.map(|&(reason, count)| (count, reason.cause().to_owned())).max(),
            recent_matches: rule.examples.iter().map(matched).collect(),
        }
    }

    pub fn is_enforced(&self) -> bool {
        !self.dry_run && !self.expired
    }

    /// Whether the rule has lately matched this command, on this key if one is given.
    pub fn has_matched(&self, command: Command, key: Option<&str>) -> bool {
        let key = key.map(short_hash);
        self.matches_of(command).any(|matched| key.is_none() || key == matched.key)
    }

    /// Whether the rule has lately matched this command on a key of this group.
    pub fn has_matched_group(&self, command: Command, group: &str) -> bool {
        self.matches_of(command).any(|matched| matched.group == Some(short_hash(group)))
    }

    fn matches_of(&self, command: Command) -> impl Iterator<Item = &Match> {
        let command = command.to_string();
        let matches = self.recent_matches.iter();
        matches.filter(move |matched| matched.command.eq_ignore_ascii_case(&command))
    }

    pub fn has_matched_script(&self, script: &str) -> bool {
        self.recent_matches.iter().any(|matched| matched.script == Some(short_hash(script)))
    }
}

impl Row for KnownRule {
    fn id(&self) -> impl Eq + Hash + use<> {
        (self.name.clone(), self.digest, self.dry_run)
    }

    fn absorb(&mut self, other: &Self) {
        self.fallback = self.fallback.take().max(other.fallback.clone());
        self.reads = self.reads.saturating_add(other.reads);
        self.hits = self.hits.saturating_add(other.hits);
        self.recent_matches.extend_from_slice(&other.recent_matches);
        self.recent_matches.truncate(FLEET_MATCHES);
    }
}

fn short_hash(name: &str) -> u16 {
    SipHasher13::new().hash(name.as_bytes()) as u16
}
