//! The conditions that can be checked from the request and its client alone.
//!
//! This is the one place that says what matches, for the proxy and for `keyweir explain` alike. An
//! empty list is no condition, so it holds for every request.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use ipnet::IpNet;

use super::commands::CommandSet;
use super::scripts::ScriptPattern;
use super::{Action, RequestContext, Stage, UnknownIdentity};
use crate::clock::Moment;
use crate::command::Command;
use crate::glob::Glob;

#[derive(Clone, Debug)]
pub(super) struct Conditions {
    /// The rule's action, which decides how strictly `commands` and `keys` are read.
    pub action: Action,
    /// Whether the rule can refuse a request. A condition that cannot be checked then holds.
    pub can_refuse: bool,
    /// Commands that the action or another condition cannot apply to are already left out.
    pub commands: CommandSet,
    pub keys: Vec<Glob>,
    pub scripts: Vec<ScriptPattern>,
    pub value_over: Option<u64>,
    pub client_addresses: Vec<IpNet>,
    pub databases: Vec<u32>,
    pub users: Vec<Glob>,
    pub client_names: Vec<Glob>,
    pub expires: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    Expires,
    Commands,
    Keys,
    Scripts,
    ValueOver,
    ClientAddresses,
    Databases,
    Users,
    ClientNames,
}

impl Conditions {
    /// Whether these hold for every request that `other` holds for. It may miss a complicated case.
    pub fn cover(&self, other: &Self) -> bool {
        fn covers<T>(wide: &[T], narrow: &[T], item: impl Fn(&T, &T) -> bool) -> bool {
            let is_covered = |one| wide.iter().any(|wide| item(wide, one));
            wide.is_empty() || (!narrow.is_empty() && narrow.iter().all(is_covered))
        }
        covers(&self.keys, &other.keys, Glob::covers)
            && covers(&self.scripts, &other.scripts, |a, b| a.as_str() == b.as_str())
            && self.expires.is_none_or(|end| other.expires.is_some_and(|other| other <= end))
            && self.value_over <= other.value_over
            && covers(&self.client_addresses, &other.client_addresses, |a, b| a.contains(b))
            && covers(&self.databases, &other.databases, u32::eq)
            && covers(&self.users, &other.users, Glob::covers)
            && covers(&self.client_names, &other.client_names, Glob::covers)
            && self.commands.covers(&other.commands)
    }

    /// The same text for the same conditions, however their lists are ordered. It omits `expires`.
    pub fn canonical_text(&self) -> String {
        fn sorted<T>(items: &[T], text: impl Fn(&T) -> String) -> BTreeSet<String> {
            items.iter().map(text).collect()
        }
        let globs = |globs: &[Glob]| sorted(globs, |glob| glob.as_str().to_owned());
        let lists = [
            self.commands.names().collect(),
            globs(&self.keys),
            sorted(&self.scripts, |script| script.as_str().to_owned()),
            sorted(&self.client_addresses, IpNet::to_string),
            sorted(&self.databases, u32::to_string),
            globs(&self.users),
            globs(&self.client_names),
        ];
        format!("{lists:?} {:?}", self.value_over)
    }

    #[inline]
    pub fn has_expired(&self, now: Moment) -> bool {
        self.expires.is_some_and(|expires| now >= expires)
    }

    /// The item of `scripts` that the request matches.
    pub fn matching_script(&self, context: &RequestContext) -> Option<&ScriptPattern> {
        ScriptPattern::find(&self.scripts, context.command, &context.request)
    }

    /// The first condition that fails.
    pub fn failed_condition(&self, context: &RequestContext) -> Option<Condition> {
        self.failed_request_condition(context).or_else(|| self.failed_identity_condition(context))
    }

    /// The first that fails among the conditions that no SELECT, AUTH or CLIENT SETNAME can change.
    #[inline(always)]
    pub fn failed_request_condition(&self, context: &RequestContext) -> Option<Condition> {
        let Conditions { commands, value_over, client_addresses, .. } = self;
        let RequestContext { command, request, .. } = context;
        let has_client =
            |net: &IpNet| context.client.address.is_some_and(|ip| net.contains(&ip.to_canonical()));
        let is_valid = self.action.accepts(context);
        if self.has_expired(context.now) {
            Some(Condition::Expires)
        } else if !(is_valid && (commands.has(*command) || commands.unlisted(request).is_some())) {
            Some(Condition::Commands)
        } else if !self.keys_hold(context) {
            Some(Condition::Keys)
        } else if value_over.is_some_and(|limit| request.largest_arg() as u64 <= limit) {
            Some(Condition::ValueOver)
        } else if !(client_addresses.is_empty() || client_addresses.iter().any(has_client)) {
            Some(Condition::ClientAddresses)
        } else if !(self.scripts.is_empty() || self.matching_script(context).is_some()) {
            // This comes last, because it may have to hash the source of an EVAL.
            Some(Condition::Scripts)
        } else {
            None
        }
    }

    pub fn failed_identity_condition(&self, context: &RequestContext) -> Option<Condition> {
        let Conditions { databases, users, client_names, .. } = self;
        let RequestContext { client, unknown, .. } = context;
        let fails = |is_unknown, holds: bool| if is_unknown { !self.can_refuse } else { !holds };
        if !databases.is_empty() && fails(unknown.db, databases.contains(&context.db)) {
            Some(Condition::Databases)
        } else if !users.is_empty() && fails(unknown.client, any_matches(users, &client.user)) {
            Some(Condition::Users)
        } else if !client_names.is_empty()
            && fails(unknown.client, any_matches(client_names, &client.name))
        {
            Some(Condition::ClientNames)
        } else {
            None
        }
    }

    /// Whether a condition is about a part of the identity that is unknown.
    pub fn depends_on_unknown(&self, unknown: UnknownIdentity) -> bool {
        let Conditions { databases, users, client_names, .. } = self;
        (unknown.db && !databases.is_empty())
            || (unknown.client && !(users.is_empty() && client_names.is_empty()))
    }

    /// Whether `keys` must match all keys of a request, and not just one. One exempt key must not
    /// carry the rest of an MSET past the rules below, nor one cached key the rest of an MGET.
    pub fn needs_every_key(&self) -> bool {
        self.action.exempts() || self.action.shares_replies()
    }

    #[inline(always)]
    fn keys_hold(&self, context: &RequestContext) -> bool {
        self.keys.is_empty()
            || match context.command.sole_key(&context.request) {
                Some(key) => any_matches(&self.keys, key.name),
                None => self.several_keys_hold(context),
            }
    }

    fn several_keys_hold(&self, context: &RequestContext) -> bool {
        let globs = &self.keys;
        let sees_all =
            || context.stage == Stage::Whole || context.command.sees_all_keys(&context.request);
        if self.needs_every_key() {
            let mut keys = self.subjects(context).peekable();
            return keys.peek().is_some() && keys.all(|key| any_matches(globs, key)) && sees_all();
        }
        self.matching_keys(context).next().is_some()
            || (context.stage == Stage::End && self.can_refuse && !sees_all())
    }

    /// The request's keys that the rule is about.
    pub fn matching_keys<'a>(
        &self,
        context: &RequestContext<'a>,
    ) -> impl Iterator<Item = &'a [u8]> {
        let globs = &self.keys;
        self.subjects(context).filter(|key| globs.is_empty() || any_matches(globs, key))
    }

    /// The command table cannot say where a command that it lacks has its keys. Nearly all modules
    /// put one key right after the name, so that is assumed if the rule names the command.
    fn subjects<'a>(&self, context: &RequestContext<'a>) -> impl Iterator<Item = &'a [u8]> {
        let unlisted = self.commands.unlisted(&context.request);
        let assumed = unlisted.filter(|_| !context.command.has_keys());
        subjects(context).chain(assumed.and_then(|name| context.request.arg(name.words.len())))
    }
}

/// What `keys` is matched against: the request's keys, or the pattern of KEYS.
#[inline]
pub(super) fn subjects<'a>(
    context: &RequestContext<'a>,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    static KEYS: LazyLock<Option<Command>> = LazyLock::new(|| Command::named("keys"));
    let is_keys = !context.command.has_keys() && Some(context.command) == *KEYS;
    let pattern = if is_keys { context.request.arg(1) } else { None };
    context.command.keys(&context.request).map(|key| key.name).chain(pattern)
}

fn any_matches(globs: &[Glob], text: &[u8]) -> bool {
    globs.iter().any(|glob| glob.matches(text))
}
