//! Says what the policy already does about a finding, and withdraws a rule that it already has.
//!
//! The counts tell how many requests were refused or scanned. The rules' recent matches tell which
//! rule did that.

use super::candidate::{Candidate, Outcome};
use super::interval::percent;
use super::known_rule::KnownRule;
use super::rule::Rule;
use crate::policy::PolicyFile;
use crate::units::Count;

pub(super) fn describe(candidate: &mut Candidate, rules: &[KnownRule]) {
    if let Some((rule, sentences)) = enforcement(candidate, rules) {
        candidate.finding.handled_by = rule.map(|rule| rule.name.clone());
        candidate.finding.handling = Some(sentences);
        candidate.rule = None;
        return;
    }
    let same = candidate.rule.as_ref().and_then(|offered| equivalent(offered, rules));
    let (expired, live) = (same.filter(|rule| rule.expired), same.filter(|rule| !rule.expired));
    let matched = || rules.iter().filter(|rule| !rule.expired && has_matched(rule, candidate));
    let is_allow = |rule: &&KnownRule| rule.action == "allow" && !rule.dry_run;
    let dry_run = live.into_iter().chain(matched()).find(|rule| rule.dry_run);
    let allow = matched().find(is_allow).filter(|_| candidate.rule.is_some());
    let sentences = [
        expired.map(|KnownRule { name, .. }| {
            format!("The rule '{name}' was written for this, but it has expired.")
        }),
        live.filter(|rule| !rule.dry_run).map(|KnownRule { name, .. }| {
            format!(
                "The rule '{name}' is in force for this. These requests came before it, or were \
                 within its limits."
            )
        }),
        dry_run.map(|KnownRule { name, .. }| {
            format!("The rule '{name}' is a dry run, so it only counts these requests.")
        }),
        allow.map(|KnownRule { name, .. }| {
            format!("The rule '{name}' allows them, so another rule works only if it comes first.")
        }),
    ];
    let sentences = Vec::from_iter(sentences.into_iter().flatten()).join(" ");
    candidate.finding.handling = Some(sentences).filter(|text| !text.is_empty());
    if same.is_some() {
        candidate.rule = None;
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
            let rule = acting("block");
            let rest = match requests.saturating_sub(refused) {
                0 => "None of them reaches Redis.".to_owned(),
                rest => {
                    let rate = Count(seen.per_second(rest).ceil() as u64);
                    format!("About {rate} a second still reach Redis.")
                }
            };
            let share = percent(refused, requests).max(1);
            Some((rule, format!("{} refused {share}% of these requests. {rest}", subject(rule))))
        }
        Outcome::Scannable { scanned, forwarded } => {
            let rule = if scanned > 0 { acting("scan") } else { matched("scan") };
            let fallback = rule.and_then(|rule| rule.fallback.as_ref()).filter(|_| forwarded > 0);
            if scanned == 0 && fallback.is_none() {
                return None;
            }
            let mut text = subject(rule);
            text += &match forwarded {
                0 => " answered every run by scanning, so other clients did not wait.".to_owned(),
                _ => format!(
                    " answered {} of {} runs by scanning. The rest reached Redis unchanged.",
                    Count(scanned),
                    Count(scanned.saturating_add(forwarded)),
                ),
            };
            if let Some((_, cause)) = fallback {
                text += &format!(" When its scans fell back, that was mostly because {cause}.");
            }
            Some((rule, text))
        }
    }
}

fn has_matched(rule: &KnownRule, Candidate { command, key, script, .. }: &Candidate) -> bool {
    match (script, command) {
        (Some(script), _) => rule.has_matched_script(script),
        (None, Some(command)) => rule.has_matched(*command, key.as_ref().map(|key| &*key.name)),
        (None, None) => false,
    }
}

/// The rule of the policy that has the offered rule's name, or its action and conditions.
fn equivalent<'a>(offered: &Rule, rules: &'a [KnownRule]) -> Option<&'a KnownRule> {
    if rules.is_empty() {
        return None;
    }
    let file = PolicyFile::parse("offered rule", &offered.to_string()).ok();
    let digest = file.and_then(|file| Some(file.rules().first()?.digest()));
    let name = offered.name();
    let same = rules.iter().filter(|rule| rule.name == name || Some(rule.digest) == digest);
    same.min_by_key(|rule| (rule.expired, rule.dry_run))
}
