//! A rule as its file gives it.

use std::ops::Range;

use super::conditions::Conditions;
use crate::command::Command;
use crate::rate::Rate;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allow,
    Block,
    Scan,
    Unlink,
}

impl Action {
    pub(super) const ALL: [Self; 4] = [Self::Allow, Self::Block, Self::Scan, Self::Unlink];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Block => "block",
            Self::Scan => "scan",
            Self::Unlink => "unlink",
        }
    }

    pub(super) fn is_rewrite(self) -> bool {
        matches!(self, Self::Scan | Self::Unlink)
    }

    pub(super) fn applies_to(self, command: Command) -> bool {
        match self {
            Self::Allow | Self::Block => true,
            Self::Scan => {
                matches!(command.name(), "keys" | "smembers" | "hgetall" | "hkeys" | "hvals")
            }
            Self::Unlink => matches!(command.name(), "del" | "flushdb" | "flushall"),
        }
    }
}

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
    /// By its own word or by the file's.
    pub dry_run: bool,
    /// Whether it stays a dry run when the file is no longer one.
    pub(super) own_dry_run: bool,
    /// The conditions that the request and the client decide. The next two need more.
    pub(super) conditions: Conditions,
    pub(super) elements_over: Option<u64>,
    pub(super) rate_over: Option<(Rate, RatePer)>,
    pub(super) message: Option<String>,
    pub(super) falls_back_to_block: bool,
    pub(super) allow_changes: bool,
    /// Where its name stands in the file.
    pub(super) span: Range<usize>,
}

impl Definition {
    /// Whether the rule can refuse a request, so that a condition in doubt is taken to hold.
    pub(super) fn can_refuse(&self) -> bool {
        self.action == Action::Block || self.falls_back_to_block
    }

    /// In a file that is a dry run as a whole, `allow` still ends the search. Otherwise the rules
    /// after it would count requests that they will never see.
    pub(super) fn ends_search(&self) -> bool {
        !self.dry_run || (self.action == Action::Allow && !self.own_dry_run)
    }

    pub(super) fn rate_per(&self) -> Option<RatePer> {
        self.rate_over.map(|(_, per)| per)
    }

    pub(super) fn uses_sizes(&self) -> bool {
        self.elements_over.is_some() || self.action == Action::Scan
    }

    pub(super) fn shares_rate(&self) -> bool {
        matches!(self.rate_per(), Some(RatePer::Key | RatePer::Rule))
    }

    /// A key's bucket belongs to its database.
    pub(super) fn uses_identity(&self) -> bool {
        let Conditions { databases, users, client_names, .. } = &self.conditions;
        !(databases.is_empty() && users.is_empty() && client_names.is_empty())
            || self.rate_per() == Some(RatePer::Key)
    }
}
