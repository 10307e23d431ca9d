//! Warnings about rules that are valid, but unlikely to do what their author wants.

use super::Definition;
use super::commands::has_one_key;
use super::diagnostic::{Diagnostics, Problem, time_text};
use crate::clock::Moment;
use crate::command::Command;
use crate::glob::Glob;

pub(super) fn check(rules: &[Definition], now: Moment, found: &mut Diagnostics) {
    for (number, rule) in rules.iter().enumerate() {
        let earlier = &rules[..number];
        let problem = match earlier.iter().find(|earlier| shadows(earlier, rule)) {
            Some(earlier) => Some(
                Problem::new(format!(
                    "rule '{}' is shadowed by '{}', and can never match",
                    rule.name, earlier.name
                ))
                .help("the first matching rule decides: move this one up, or narrow the other"),
            ),
            None => blocks_by_name(rule),
        };
        if let Some(problem) = expired(rule, now).or(problem) {
            found.warning(rule.span.clone(), problem);
        }
    }
}

fn expired(rule: &Definition, now: Moment) -> Option<Problem> {
    let expires = rule.expires().filter(|_| rule.has_expired(now))?;
    let text =
        format!("rule '{}' expired at {}, and matches nothing", rule.name, time_text(expires));
    Some(Problem::new(text).help("remove the rule, or give it a later `expires`"))
}

/// Whether `earlier` decides every request that `later` could match.
fn shadows(earlier: &Definition, later: &Definition) -> bool {
    // `allow` needs every key of a request to match, and `block` needs only one. So an MGET
    // can pass an `allow` and still match a later rule with the same `keys`.
    let keys_compare = earlier.conditions.keys.is_empty()
        || !earlier.conditions.needs_every_key()
        || later.conditions.needs_every_key()
        || Command::all().filter(|&one| later.conditions.commands.has(one)).all(has_one_key);
    !earlier.own_dry_run
        && earlier.action.ends_search()
        && earlier.rate_over.is_none()
        && earlier.elements_over <= later.elements_over
        && earlier.conditions.cover(&later.conditions)
        && keys_compare
}

fn blocks_by_name(rule: &Definition) -> Option<Problem> {
    let when = &rule.conditions;
    let is_narrowed = rule.uses_identity()
        || rule.elements_over.is_some()
        || rule.rate_over.is_some()
        || when.value_over.is_some()
        || !when.client_addresses.is_empty()
        || !(when.keys.is_empty() || when.keys.iter().any(|glob| glob.as_str() == "*"));
    let covers =
        |name: &&str| Command::named(name).is_some_and(|command| when.commands.has(command));
    let names: Vec<_> = ["HGETALL", "SMEMBERS"].into_iter().filter(covers).collect();
    (rule.action.refuses() && !is_narrowed && !names.is_empty()).then(|| {
        Problem::new(format!("rule '{}' blocks {} unconditionally", rule.name, names.join(" and "))).help(
            "job queues read small collections this way, and RQ loses a job when that is refused; \
             add `elements_over = 5000` or `keys`",
        )
    })
}

/// Why a glob is unlikely to match what its author thinks.
pub(crate) fn glob_pitfall(glob: &Glob) -> Option<&'static str> {
    let text = glob.as_str();
    if text.starts_with('^') || text.ends_with('$') || text.contains(":.*") {
        Some(
            "it is not a regular expression: `*` stands for any text, and `^`, `$` and `.` for themselves",
        )
    } else if text.contains(", ") || text.contains("*,") {
        Some(r#"the comma is part of it; for several globs write ["a:*", "b:*"]"#)
    } else {
        (text.trim() != text).then_some("the space at its start or end is part of it")
    }
}
