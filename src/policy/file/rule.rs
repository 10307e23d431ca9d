//! Reads one `[[rule]]`, and refuses what could never work.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use toml::Spanned;

use super::settings;
use super::table::{Table, choice, flag, moment, number, parsed};
use crate::command::Command;
use crate::glob::Glob;
use crate::policy::action::RateUse;
use crate::policy::commands::{CommandSet, Selector, has_subject};
use crate::policy::conditions::Conditions;
use crate::policy::definition::RatePer;
use crate::policy::diagnostic::Problem;
use crate::policy::scripts::ScriptPattern;
use crate::policy::{Action, Definition, glob_pitfall};
use crate::units::Size;

pub(super) const FIELDS: &[&str] = &[
    "name",
    "commands",
    "keys",
    "scripts",
    "databases",
    "users",
    "client_names",
    "client_addresses",
    "elements_over",
    "value_over",
    "rate_over",
    "rate_per",
    "action",
    "message",
    "fallback",
    "allow_changes",
    "max_age",
    "max_wait",
    "default_ttl",
    "keep_ttl",
    "jitter",
    "dry_run",
    "expires",
];

const MAX_NAME: usize = 100;

pub(super) const RATES_PER: [(&str, RatePer); 3] =
    [("key", RatePer::Key), ("connection", RatePer::Connection), ("rule", RatePer::Rule)];
pub(super) const FALLBACKS: [(&str, bool); 2] = [("forward", false), ("block", true)];

/// Returns `None` only after it has reported an error.
pub(super) fn read(mut table: Table, file_dry_run: bool) -> Option<Definition> {
    table.require("name", r#""no-huge-hashes""#);
    table.require("action", r#""block""#);
    let name = table.one("name", name);
    let actions = Action::ALL.map(|action| (action.as_str(), action));
    let action = table.one("action", |text| choice("action", text, &actions));
    let action = action.unwrap_or(Action::Block);
    let selectors = table.list("commands", Selector::parse);
    let rate_per = table.one("rate_per", |text| choice("`rate_per`", text, &RATES_PER));
    let own_dry_run = table.one("dry_run", flag);
    let fallback = table.one("fallback", |text| choice("fallback", text, &FALLBACKS));
    let message =
        table.one("message", |text| Ok(text.split_whitespace().collect::<Vec<_>>().join(" ")));
    let mut rule = Definition {
        name: name.clone().unwrap_or_default(),
        action,
        dry_run: file_dry_run || own_dry_run == Some(true),
        own_dry_run: own_dry_run == Some(true),
        conditions: Conditions {
            action,
            can_refuse: action.refuses()
                || action.rate_use() == RateUse::Queue
                || fallback == Some(true),
            commands: CommandSet::new(&[], |_| false, false),
            keys: globs(&mut table, "keys"),
            scripts: scripts(&mut table),
            expires: table.one("expires", moment),
            value_over: table.one("value_over", parsed).map(|Size(bytes)| bytes),
            client_addresses: values(table.list("client_addresses", network)),
            databases: values(table.list("databases", number)),
            users: globs(&mut table, "users"),
            client_names: globs(&mut table, "client_names"),
        },
        elements_over: table.one("elements_over", number),
        rate_over: table
            .one("rate_over", parsed)
            .map(|rate| (rate, rate_per.unwrap_or(RatePer::Rule))),
        message: message.filter(|message| !message.is_empty()),
        falls_back_to_block: fallback == Some(true),
        allow_changes: table.one("allow_changes", flag).unwrap_or(false),
        max_age: settings::max_age(&mut table),
        max_wait: settings::max_wait(&mut table, action),
        ttl: settings::ttl(&mut table),
        digest: 0,
        span: table.span("name"),
    };
    if file_dry_run && own_dry_run == Some(false) {
        let problem = Problem::new("this rule is still a dry run");
        table.found.warning(
            table.span("dry_run"),
            problem.help("`dry_run = true` at the top covers every rule"),
        );
    }
    if table.is_valid() {
        settings::check(&mut table, &rule);
        rule.conditions.commands = commands(&mut table, &rule, selectors);
        rule.digest = rule.compute_digest();
    }
    name.map(|_| rule)
}

/// A part of a rule that only some commands can meet.
struct Requirement {
    what: String,
    fits: Box<dyn Fn(Command) -> bool>,
    unlisted_fit: bool,
    help: &'static str,
    /// Whether one unfit command is an error, even beside others that fit.
    is_strict: bool,
}

fn requirements(rule: &Definition) -> Vec<Requirement> {
    let action = rule.action;
    let of_action = |help| Requirement {
        what: format!("`{}`", action.as_str()),
        fits: Box::new(move |command| action.applies_to(command)),
        unlisted_fit: false,
        help,
        is_strict: true,
    };
    let of_keys = |what: &str| Requirement {
        what: what.to_owned(),
        fits: Box::new(has_subject),
        unlisted_fit: true,
        help: "it has no keys; give it a rule of its own",
        is_strict: false,
    };
    let of_size = || Requirement {
        what: "`elements_over`".to_owned(),
        fits: Box::new(Command::is_measurable),
        unlisted_fit: false,
        help: "it measures KEYS, DEL, and commands that read or add to a collection, such as \
               HGETALL, LRANGE and SADD; `value_over` limits what is written to a string",
        is_strict: false,
    };
    let of_scripts = || Requirement {
        what: "`scripts`".to_owned(),
        fits: Box::new(Command::runs_script),
        unlisted_fit: false,
        help: "it applies to EVAL, EVALSHA, FCALL and their read-only forms",
        is_strict: false,
    };
    let ttl = rule.ttl;
    let of_ttl = || Requirement {
        what: "this `ttl` rule".to_owned(),
        fits: Box::new(move |command| ttl.can_edit(command)),
        unlisted_fit: false,
        help: "`default_ttl` changes SET and MSET, `keep_ttl` changes SET, and `jitter` changes writes that have a TTL",
        is_strict: false,
    };
    let requirements = [
        (!rule.conditions.scripts.is_empty()).then(of_scripts),
        action.commands_help().map(of_action),
        action.edits_ttl().then(of_ttl),
        rule.elements_over.map(|_| of_size()),
        (!rule.conditions.keys.is_empty()).then(|| of_keys("`keys`")),
        (rule.rate_per() == Some(RatePer::Key)).then(|| of_keys("`rate_per = \"key\"`")),
    ];
    requirements.into_iter().flatten().collect()
}

/// A broad rule must not refuse these commands. The requests that are pipelined behind one
/// would still run: outside their transaction, in another database or as another user.
fn affects_later_requests(command: Command) -> bool {
    command.is_in("transaction")
        || matches!(command.name(), "select" | "auth" | "hello" | "reset" | "quit")
}

/// The commands that the rule covers. A category is narrowed to the commands that meet the rule's
/// requirements, but a command that is named and does not meet them is reported.
fn commands(table: &mut Table, rule: &Definition, selectors: Vec<Spanned<Selector>>) -> CommandSet {
    let requirements = requirements(rule);
    let specific: Vec<_> =
        selectors.iter().map(Spanned::get_ref).filter(|one| !one.is_broad()).collect();
    let is_exempt = |command| {
        rule.conditions.can_refuse
            && affects_later_requests(command)
            && !specific.iter().any(|one| one.covers(command))
    };
    let set = CommandSet::new(
        &values(selectors.clone()),
        |command| {
            !is_exempt(command)
                && requirements.iter().all(|requirement| (requirement.fits)(command))
        },
        requirements.iter().all(|requirement| requirement.unlisted_fit),
    );
    for selector in selectors {
        let is_unmet = |requirement: &&Requirement| {
            let alone = std::slice::from_ref(selector.get_ref());
            CommandSet::new(alone, &requirement.fits, requirement.unlisted_fit).is_empty()
        };
        let Some(requirement) = requirements.iter().find(is_unmet) else { continue };
        let problem =
            Problem::new(format!("{} cannot apply to {}", requirement.what, selector.get_ref()));
        if requirement.is_strict || set.is_empty() {
            table.error(selector.span(), problem.help(requirement.help));
        } else {
            table.found.warning(selector.span(), problem.help(requirement.help));
        }
    }
    if set.is_empty() && table.is_valid() {
        table.error(
            table.span("commands"),
            Problem::new("no command can meet all conditions of this rule"),
        );
    }
    set
}

fn values<T>(items: Vec<Spanned<T>>) -> Vec<T> {
    items.into_iter().map(Spanned::into_inner).collect()
}

fn name(text: &str) -> Result<String, Problem> {
    let name = text.trim();
    if name.is_empty() || name.len() > MAX_NAME || name.contains(char::is_control) {
        return Err(Problem::new(format!("a rule's name is one line of 1 to {MAX_NAME} bytes")));
    }
    Ok(name.to_owned())
}

fn globs(table: &mut Table, field: &str) -> Vec<Glob> {
    let globs = table.list(field, |text| Ok(Glob::new(text)));
    for glob in &globs {
        let text = glob.get_ref().as_str();
        let open_range = (text.contains("-]") && text.contains('[') && !text.contains("\\-]"))
            .then_some("Redis reads `-]` as part of a range; put the `-` first, as in [-_]");
        if let Some(help) = glob_pitfall(glob.get_ref()).or(open_range) {
            let problem = Problem::new("this glob may not match what it seems to");
            table.found.warning(glob.span(), problem.help(help));
        }
    }
    values(globs)
}

fn scripts(table: &mut Table) -> Vec<ScriptPattern> {
    let scripts = table.list("scripts", ScriptPattern::parse);
    for script in scripts.iter().filter(|script| script.get_ref().is_short_prefix()) {
        let problem = Problem::new("this also matches any other script whose SHA-1 starts like it");
        table.found.warning(script.span(), problem.help("give at least six digits of the SHA-1"));
    }
    values(scripts)
}

/// An IPv4-mapped address such as `::ffff:10.0.0.1` becomes IPv4, as a client's address does.
fn network(text: &str) -> Result<IpNet, Problem> {
    let text = text.trim();
    let net = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
        Problem::new(format!("{text:?} is not an IP address or network"))
            .help(r#"write one such as "10.0.0.7", "10.0.0.0/8" or "fd00::/8""#)
    })?;
    Ok(match (net.addr().to_canonical(), net.prefix_len().checked_sub(96)) {
        (IpAddr::V4(ip), Some(bits)) => Ipv4Net::new(ip, bits).map_or(net, IpNet::V4),
        _ => net,
    })
}
