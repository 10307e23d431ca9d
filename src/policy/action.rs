//! What a rule can do to a request, and the properties of each action.
//!
//! Every question about an action is answered by a `match` that names all of them. A new action
//! therefore fails to compile until each question has an answer for it.

use crate::command::Command;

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

    /// Whether the action leaves the request alone, and only exempts it from later rules.
    pub(super) fn exempts(self) -> bool {
        match self {
            Self::Allow => true,
            Self::Block | Self::Scan | Self::Unlink => false,
        }
    }

    /// Whether the action refuses every request that it matches.
    pub(super) fn refuses(self) -> bool {
        match self {
            Self::Block => true,
            Self::Allow | Self::Scan | Self::Unlink => false,
        }
    }

    /// Whether the action reads in pages. It then needs the key's size, and it can fall back.
    pub(super) fn scans(self) -> bool {
        match self {
            Self::Scan => true,
            Self::Allow | Self::Block | Self::Unlink => false,
        }
    }

    /// Whether the action skips a request with a wrong number of arguments. The client must get
    /// Redis's error for the command that it sent, not for one that keyweir made of it.
    pub(super) fn needs_valid_arity(self) -> bool {
        match self {
            Self::Scan | Self::Unlink => true,
            Self::Allow | Self::Block => false,
        }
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

    /// Tells the author of a rule which commands the action applies to. `None` if it takes all.
    pub(super) fn commands_help(self) -> Option<&'static str> {
        match self {
            Self::Allow | Self::Block => None,
            Self::Scan => Some("it answers KEYS, SMEMBERS, HGETALL, HKEYS and HVALS"),
            Self::Unlink => Some("it changes DEL, FLUSHDB and FLUSHALL"),
        }
    }

    /// The fields of a rule that mean something only with this action.
    pub(super) fn own_fields(self) -> &'static [&'static str] {
        match self {
            Self::Scan => &["fallback", "allow_changes"],
            Self::Allow | Self::Block | Self::Unlink => &[],
        }
    }
}
