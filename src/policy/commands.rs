//! The commands that a rule covers, and how its `commands` are read.

use std::collections::BTreeSet;
use std::fmt;

use super::diagnostic::{Problem, closest};
use crate::command::{Command, CommandMap};
use crate::resp::Request;

/// Marks a name that is meant although the table lacks it.
const UNLISTED: &str = "module:";

/// One item of `commands`.
#[derive(Clone, Debug)]
pub(super) enum Selector {
    /// With its subcommands, if it has any.
    Command(Command),
    Category(String),
    Unlisted(Unlisted),
}

/// A module's command, a renamed one, or a subcommand that the table lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Unlisted {
    /// In upper case.
    pub words: Vec<String>,
    /// What [`Command::of`] gives for such a request: its parent command, or the unknown one.
    pub command: Command,
}

impl Unlisted {
    fn names(&self, request: &Request) -> bool {
        self.words.iter().enumerate().all(|(index, word)| request.is(index, word))
    }
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim().to_ascii_lowercase();
        if let Some(category) = text.strip_prefix('@') {
            return Self::category(category);
        }
        let marked = text.strip_prefix(UNLISTED);
        let name = marked.unwrap_or(&text);
        // A module's command without keys, such as TS.QUERYINDEX, is read like one that the table
        // lacks, so that `keys` can match its first argument.
        let listed =
            Command::named(name).filter(|command| command.has_keys() || !name.contains('.'));
        if let Some(command) = listed {
            return Ok(Self::Command(command));
        }
        let words: Vec<_> =
            name.replace('|', " ").split_whitespace().map(str::to_ascii_uppercase).collect();
        let first = words.first().map_or("", String::as_str);
        let parent = Command::named(first);
        let has_arguments = parent.is_some_and(has_subject) && !name.contains(',');
        if name.contains([',', '*', '?']) && (marked.is_some() || !has_arguments) {
            return Err(Problem::new(format!("{text:?} is not one command")).help(
                r#"list them, as in ["HGETALL", "SMEMBERS"], or name a category such as "@hash""#,
            ));
        }
        let is_meant = marked.is_some()
            || matches!(first, "DEBUG" | "SENTINEL")
            || (first.contains('.') && Command::named(&first.replace('.', " ")).is_none());
        match words.len() {
            1 | 2 if is_meant => Ok(Self::Unlisted(Unlisted {
                words,
                command: parent.unwrap_or(Command::unknown()),
            })),
            _ => Err(unknown_command(&words.join(" "), parent)),
        }
    }

    fn category(name: &str) -> Result<Self, Problem> {
        let known: BTreeSet<_> =
            Command::all().flat_map(Command::categories).chain(["all"]).collect();
        if known.contains(name) {
            return Ok(Self::Category(name.to_owned()));
        }
        let known: Vec<_> = known.iter().map(|name| format!("@{name}")).collect();
        Err(Problem::unknown("ACL category", &format!("@{name}"), &known))
    }

    /// Whether it is a category that mixes data commands with those such as MULTI and SELECT.
    pub fn is_broad(&self) -> bool {
        matches!(self, Self::Category(name) if matches!(name.as_str(), "all" | "fast" | "slow"))
    }

    pub fn covers(&self, command: Command) -> bool {
        match self {
            Self::Command(own) => *own == command || own.subcommands().any(|sub| sub == command),
            Self::Category(name) => name == "all" || command.is_in(name),
            Self::Unlisted(_) => false,
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command(command) => command.fmt(formatter),
            Self::Category(name) => write!(formatter, "@{name}"),
            Self::Unlisted(unlisted) => formatter.write_str(&unlisted.words.join(" ")),
        }
    }
}

fn unknown_command(name: &str, parent: Option<Command>) -> Problem {
    let known: Vec<_> = Command::all().filter(|c| c.is_known()).map(|c| c.to_string()).collect();
    let help = match (parent, closest(name, &known)) {
        (Some(parent), _) if !parent.has_subcommands() => {
            format!("write {parent} alone; to match its key or pattern, use `keys`")
        }
        (_, Some(meant)) => format!("did you mean {meant}?"),
        _ if Selector::category(&name.to_ascii_lowercase()).is_ok() => {
            format!("did you mean @{}?", name.to_ascii_lowercase())
        }
        _ => format!(
            "for a module's command or a renamed one, write \"{UNLISTED}{}\"",
            name.escape_debug()
        ),
    };
    Problem::new(format!("unknown command {name:?}")).help(help)
}

/// Whether `keys` has something to match: a key, or the pattern of KEYS.
pub(super) fn has_subject(command: Command) -> bool {
    command.has_keys() || command.name() == "keys"
}

/// Whether the first argument is all that `keys` can match. Looking at eight positions is enough,
/// because no command has its second key later than that.
pub(super) fn has_one_key(command: Command) -> bool {
    let is_first = command.may_have_key_at(1) || command.name() == "keys";
    is_first && !(2..8).any(|at| command.may_have_key_at(at))
}

#[derive(Clone, Debug)]
pub(super) struct CommandSet {
    listed: CommandMap<bool>,
    unlisted: Vec<Unlisted>,
}

impl CommandSet {
    /// What the selectors cover (every command, if there are none), less what does not `fit`.
    pub fn new(selectors: &[Selector], fits: impl Fn(Command) -> bool, unlisted_fit: bool) -> Self {
        let selected =
            |command| selectors.is_empty() || selectors.iter().any(|s| s.covers(command));
        let unlisted = selectors.iter().filter_map(|selector| match selector {
            Selector::Unlisted(unlisted) => unlisted_fit.then(|| unlisted.clone()),
            Selector::Command(_) | Selector::Category(_) => None,
        });
        Self {
            listed: CommandMap::new(|command| selected(command) && fits(command)),
            unlisted: unlisted.collect(),
        }
    }

    pub fn has(&self, command: Command) -> bool {
        self.listed[command]
    }

    /// Whether a request that the table takes for `command` could be in the set.
    pub fn may_have(&self, command: Command) -> bool {
        self.has(command) || self.unlisted.iter().any(|unlisted| unlisted.command == command)
    }

    pub fn unlisted(&self, request: &Request) -> Option<&Unlisted> {
        self.unlisted.iter().find(|unlisted| unlisted.names(request))
    }

    /// The name of each command in the set.
    pub fn names(&self) -> impl Iterator<Item = String> {
        let listed = Command::all().filter(|&command| self.has(command));
        let unlisted = self.unlisted.iter().map(|unlisted| unlisted.words.join(" "));
        listed.map(|command| command.to_string()).chain(unlisted)
    }

    pub fn is_empty(&self) -> bool {
        !Command::all().any(|command| self.may_have(command))
    }

    pub fn covers(&self, other: &Self) -> bool {
        Command::all().all(|command| self.has(command) || !other.has(command))
            && other.unlisted.iter().all(|one| self.has(one.command) || self.unlisted.contains(one))
    }
}
