//! A rule as its file gives it, without the counters and rate buckets that it has while in force.

use std::ops::Range;

use super::Action;
use super::conditions::Conditions;
use crate::rate::Rate;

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
    /// Where the rule's name stands in the file.
    pub(super) span: Range<usize>,
}

impl Definition {
    /// Whether a match keeps the request from the rules below.
    ///
    /// In a file that is a dry run as a whole, `allow` still does. Otherwise the rules below it
    /// would count requests that they will never see once the file is enforced.
    pub(super) fn ends_search(&self) -> bool {
        !self.dry_run || (self.action.exempts() && !self.own_dry_run)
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
