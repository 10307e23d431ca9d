//! Says what the policy already does about a finding, and withdraws a rule that it already has.
//!
//! The counts tell how many requests were refused, cached or scanned. The rules' recent matches tell which
//! rule did that.

use std::slice;

use super::Kind;
use super::candidate::{Candidate, Outcome};
use super::interval::percent;
use super::known_rule::KnownRule;
use super::rule::Rule;
use crate::policy::PolicyFile;
use crate::stats::Span;
use crate::units::Count;

pub(super) fn describe(candidate: &mut Candidate, rules: &[KnownRule]) {
    if let Some((rule, sentences)) = enforcement(candidate, rules) {
        candidate.finding.handled_by = rule.map(|rule| rule.name.clone());
        candidate.finding.handling = Some(sentences);
        // If a few requests were refused, and no rule has matched the finding's command, they were
        // other commands. A hot key then still needs its cure.
        let is_other_command = match candidate.outcome {
            Outcome::Refused { refused, requests, .. } => rule.is_none() && refused < requests / 2,
            _ => false,
        };
        candidate.rule.take_if(|offered| {
            !is_other_command || offered.can_refuse() || equivalent(offered, rules).is_some()
        });
        return;
    }
    let same = candidate.rule.as_ref().and_then(|offered| equivalent(offered, rules));
    let (expired, live) = (same.filter(|rule| rule.expired), same.filter(|rule| !rule.expired));
    let matched = || rules.iter().filter(|rule| !rule.expired && has_matched(rule, candidate));
    let dry_run = live.into_iter().chain(matched()).find(|rule| rule.dry_run);
    let delay = matched().find(|rule| rule.is_enforced() && rule.action == "delay");
    // A lease for a whole group is not the offered rule, but it is the same cure.
    let is_stampede = candidate.finding.kind == Kind::Stampede;
    let lease = matched().find(|rule| is_stampede && rule.is_enforced() && rule.action == "lease");
    let in_force = delay.or(live.filter(|rule| rule.is_enforced())).or(lease);
    let is_covered = same.or(lease).is_some()
        || delay.is_some() && candidate.rule.as_ref().is_some_and(Rule::can_refuse);
    let ends_search = |rule: &&KnownRule| !matches!(&*rule.action, "delay" | "ttl");
    let is_offered = candidate.rule.is_some() && !is_covered;
    let decider = matched().filter(ends_search).find(|rule| is_offered && rule.is_enforced());
    let keeps_lease =
        decider.is_some_and(|rule| rule.action == "lease") && candidate.give_way_to_lease();
    let sentences = [
        expired.map(|KnownRule { name, .. }| {
            format!("The rule '{name}' was written for this, but it has expired.")
        }),
        in_force.map(|rule| describe_in_force(rule, delay.is_some())),
        dry_run.map(describe_dry_run),
        decider.map(|rule| describe_decider(rule, keeps_lease)),
    ];
    let sentences = Vec::from_iter(sentences.into_iter().flatten()).join(" ");
    candidate.finding.handling = Some(sentences).filter(|text| !text.is_empty());
    let acting =
        in_force.filter(|rule| delay.is_some() || matches!(&*rule.action, "lease" | "ttl"));
    candidate.finding.handled_by = acting.map(|rule| rule.name.clone());
    if is_covered {
        candidate.rule = None;
    }
}

/// Says how a rule that already decides the requests bears on the offered one.
fn describe_decider(KnownRule { name, action, .. }: &KnownRule, keeps_lease: bool) -> String {
    if keeps_lease {
        return format!("Keep the rule '{name}', which prevents a stampede on this key.");
    }
    let verb = if action == "allow" { "allows" } else { "matches" };
    format!(
        "The rule '{name}' {verb} these requests. The rule below works only if you put it before \
         '{name}', which it then replaces for these requests."
    )
}

/// Says why there is a finding although the policy has a rule for it.
fn describe_in_force(KnownRule { name, action, .. }: &KnownRule, has_delayed: bool) -> String {
    let reason = match &**action {
        "delay" if has_delayed => "It slows these requests down to its rate.",
        "ttl" => {
            "It changes new writes. If you have just added it, this finding is about older writes."
        }
        "lease" => {
            "If you have just added it, this finding is about the time before. If the finding \
             stays, a rebuild takes longer than max_wait, or the clients use many proxies."
        }
        "cache" | "coalesce" => {
            "These requests came before the rule, or could not share a reply, as inside MULTI."
        }
        _ => "These requests came before the rule, or were within its limits.",
    };
    format!("The rule '{name}' is in force. {reason}")
}

fn describe_dry_run(KnownRule { name, action, reads, hits, .. }: &KnownRule) -> String {
    let mut text = format!("The rule '{name}' is a dry run, so it only counts these requests.");
    if action == "cache" && *reads > 0 {
        text += &format!(
            " Of the {} reads that it has matched, it would have kept about {}% from Redis.",
            Count(*reads),
            percent(*hits, *reads),
        );
    }
    text
}

/// A plain "99%" would not agree with the few requests that are said to be left.
fn share(part: u64, requests: u64) -> String {
    match percent(part, requests).max(1) {
        99 if percent(requests.saturating_sub(part), requests) == 0 => "over 99%".to_owned(),
        share => format!("{share}%"),
    }
}

fn what_reaches_redis(requests: u64, seen: Span) -> String {
    match seen.per_second(requests).round() as u64 {
        _ if requests == 0 => "None of them reaches Redis.".to_owned(),
        0 | 1 => "About 1 request a second still reaches Redis.".to_owned(),
        rate => format!("About {} requests a second still reach Redis.", Count(rate)),
    }
}

/// The rule that acts on the candidate's requests, if it can be told, and what it has done.
fn enforcement<'a>(
    candidate: &Candidate,
    rules: &'a [KnownRule],
) -> Option<(Option<&'a KnownRule>, String)> {
    let enforced = |action| rules.iter().filter(move |rule| !rule.dry_run && rule.action == action);
    let matched = |action| enforced(action).find(|rule| has_matched(rule, candidate));
    // A rule that covers many keys may have only other keys among its recent matches.
    let acting = |action| {
        let by_command = |rule: &&KnownRule| {
            candidate.command.is_some_and(|command| rule.has_matched(command, None))
        };
        let mut possible = enforced(action).filter(by_command);
        matched(action).or_else(|| possible.next().filter(|_| possible.next().is_none()))
    };
    let subject = |rule: Option<&KnownRule>| {
        rule.map_or("The policy".to_owned(), |rule| format!("The rule '{}'", rule.name))
    };
    match candidate.outcome {
        Outcome::Forwarded => None,
        Outcome::Refused { refused, requests, seen } => {
            let rule = (matched("block").or_else(|| matched("delay")))
                .or_else(|| acting("block").or_else(|| acting("delay")));
            let rest = what_reaches_redis(requests.saturating_sub(refused), seen);
            let share = share(refused, requests);
            Some((rule, format!("{} refused {share} of these requests. {rest}", subject(rule))))
        }
        Outcome::Cached { cached, requests, seen } => {
            // If the rule has been removed since, the key needs its offer again.
            enforced("cache").chain(enforced("coalesce")).find(|rule| !rule.expired)?;
            let rule = (matched("cache").or_else(|| matched("coalesce")))
                .or_else(|| acting("cache").or_else(|| acting("coalesce")));
            let rest = what_reaches_redis(requests.saturating_sub(cached), seen);
            let share = share(cached, requests);
            Some((rule, format!("{} answered {share} of these requests. {rest}", subject(rule))))
        }
        Outcome::Scannable { scanned, forwarded } => {
            let rule = if scanned > 0 { acting("scan") } else { matched("scan") };
            let fallback = rule.and_then(|rule| rule.fallback.as_ref()).filter(|_| forwarded > 0);
            if scanned == 0 && fallback.is_none() {
                return None;
            }
            let mut text = subject(rule);
            text += &match forwarded {
                0 => {
                    " read the data in pages every time, so other clients did not wait.".to_owned()
                }
                _ => format!(
                    " read the data in pages for {} of {} requests. The rest reached Redis unchanged.",
                    Count(scanned),
                    Count(scanned.saturating_add(forwarded)),
                ),
            };
            if let Some((_, cause)) = fallback {
                text += &format!(" The most frequent reason for a failed scan was that {cause}.");
            } else if forwarded > 0 {
                text += " They came before the rule, or did not match it. No scan has failed.";
            }
            Some((rule, text))
        }
    }
}

fn has_matched(rule: &KnownRule, candidate: &Candidate) -> bool {
    let Candidate { command, key, group, script, rule: offered, .. } = candidate;
    match (script, *command, group) {
        (Some(script), ..) => rule.has_matched_script(script),
        (None, Some(command), None) => {
            rule.has_matched(command, key.as_ref().map(|key| &*key.name))
        }
        (None, Some(command), Some(group)) => {
            // A match does not tell a group that was learned, but the offered rule covers that group.
            let is_offered = |offered| equivalent(offered, slice::from_ref(rule)).is_some();
            rule.has_matched_group(command, group)
                || rule.has_matched(command, None) && offered.as_ref().is_some_and(is_offered)
        }
        (None, None, _) => false,
    }
}

/// The rule of the policy that has the offered rule's action, and its name or its conditions.
fn equivalent<'a>(offered: &Rule, rules: &'a [KnownRule]) -> Option<&'a KnownRule> {
    if rules.is_empty() {
        return None;
    }
    let file = PolicyFile::parse("offered rule", &offered.to_string()).ok();
    let digest = file.and_then(|file| Some(file.rules().first()?.digest()));
    let (name, action) = (offered.name(), offered.action.as_str());
    // Two actions that a reader may swap for each other are one cure.
    let is_alike = |other: &str| {
        let pairs = [["cache", "coalesce"], ["delay", "block"]];
        other == action || pairs.iter().any(|pair| pair.contains(&other) && pair.contains(&action))
    };
    let is_same = |rule: &&KnownRule| {
        rule.name == name && is_alike(&rule.action) || Some(rule.digest) == digest
    };
    let same = rules.iter().filter(is_same);
    same.min_by_key(|rule| (rule.expired, rule.dry_run))
}
