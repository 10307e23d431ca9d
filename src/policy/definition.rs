//! A rule as its file gives it, without the counters and rate buckets that it has while in force.

use std::ops::Range;
use std::time::Duration;

use siphasher::sip::SipHasher13;

use super::Action;
use super::conditions::Conditions;
use super::ttl::TtlSettings;
use crate::clock::Moment;
use crate::rate::Rate;
use crate::resp::Request;

/// Whose requests share a rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RatePer {
    Key,
    Connection,
    Rule,
}

#[derive(Clone, Debug)]
pub struct Definition {
    pub name: String,
    pub action: Action,
    /// True if the rule or the whole file has `dry_run = true`.
    pub dry_run: bool,
    /// True if the rule itself has `dry_run = true`.
    pub(super) own_dry_run: bool,
    /// Every condition but the next two, which need an answer from Redis or a rate bucket.
    pub(super) conditions: Conditions,
    pub(super) elements_over: Option<u64>,
    pub(super) rate_over: Option<(Rate, RatePer)>,
    pub(super) message: Option<String>,
    pub(super) falls_back_to_block: bool,
    pub(super) allow_changes: bool,
    /// For `cache`: the longest that a reply is served from memory.
    pub max_age: Duration,
    /// For `delay` and `lease`: the longest that a request is held.
    pub max_wait: Duration,
    pub(super) ttl: TtlSettings,
    pub(super) digest: u64,
    /// Where the rule's name stands in the file.
    pub(super) span: Range<usize>,
}

impl Definition {
    /// From this moment on, the rule matches nothing.
    pub fn expires(&self) -> Option<Moment> {
        self.conditions.expires
    }

    pub fn has_expired(&self, now: Moment) -> bool {
        self.conditions.has_expired(now)
    }

    /// A number that is equal for two rules that do the same to the same requests, in any process.
    ///
    /// It covers the action and the conditions. It leaves out the name, `dry_run`, `expires`, the
    /// action's settings and the number in `rate_over`.
    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub(super) fn compute_digest(&self) -> u64 {
        let (action, elements, per) = (self.action.as_str(), self.elements_over, self.rate_per());
        let text = format!("{action} {elements:?} {per:?} {}", self.conditions.canonical_text());
        SipHasher13::new().hash(text.as_bytes())
    }

    /// Whether a match has its effect, and is not only counted.
    ///
    /// In a file that is a dry run as a whole, `allow` still has its effect. Otherwise the rules
    /// below it would count requests that they will never see once the file is enforced.
    pub(super) fn takes_effect(&self) -> bool {
        !self.dry_run || (self.action.exempts() && !self.own_dry_run)
    }

    /// Whether a match keeps the request from the rules below.
    pub(super) fn ends_search(&self) -> bool {
        self.takes_effect() && self.action.ends_search()
    }

    /// Whether the rule is a dry run that estimates the hits of a cache.
    pub(super) fn estimates_hits(&self) -> bool {
        self.dry_run && self.action.stores_replies()
    }

    /// The keys of an MSET that the rule matches, each with the TTL to give it in milliseconds.
    pub(super) fn default_ttls<'a>(
        &self,
        mset: Request<'a>,
    ) -> impl Iterator<Item = (&'a [u8], u64)> {
        let keys = (1..mset.count()).step_by(2).map_while(move |index| mset.arg(index));
        keys.filter(|key| self.conditions.keys.iter().any(|glob| glob.matches(key)))
            .filter_map(|key| Some((key, self.ttl.default_ttl()?)))
    }

    pub(super) fn rate_per(&self) -> Option<RatePer> {
        self.rate_over.map(|(_, per)| per)
    }

    pub(super) fn uses_sizes(&self) -> bool {
        self.elements_over.is_some() || self.action.scans()
    }

    /// Whether the rule has a rate that several connections spend together.
    pub(super) fn shares_rate(&self) -> bool {
        matches!(self.rate_per(), Some(RatePer::Key | RatePer::Rule))
    }

    /// Whether the rule depends on the database, the user or the client's name. A rate for each key
    /// does, because the same name in two databases is two keys.
    pub(super) fn uses_identity(&self) -> bool {
        let Conditions { databases, users, client_names, .. } = &self.conditions;
        !(databases.is_empty() && users.is_empty() && client_names.is_empty())
            || self.rate_per() == Some(RatePer::Key)
    }
}
