//! The table of the policy's rules: what each has matched, and what it did about it.

use super::figure::{self, count, percent};
use super::rankings::operation;
use super::table::{Cell, Fact, Row, Table};
use crate::overview::{CacheResults, Overview, Rule, RuleExample};

/// This is the one table whose figures do not cover the window.
pub const PERIOD: &str = "Counts run from when each rule was loaded, whatever the window.";

pub fn table(overview: &Overview) -> Table {
    Table { rows: overview.rules.iter().map(row).collect() }
}

/// A sentence for each dry run of a `cache` rule that has seen reads.
pub(super) fn estimates(overview: &Overview) -> impl Iterator<Item = String> {
    overview.rules.iter().filter_map(|rule| Some(format!("{}: {}", rule.name, estimate(rule)?)))
}

fn estimate(rule: &Rule) -> Option<String> {
    let cache = rule.cache.filter(|_| rule.dry_run)?;
    let (share, saved) = (percent(cache.hit_ratio?), count(cache.saved as f64));
    Some(format!("If enforced, it would have kept about {saved} reads ({share}) from Redis."))
}

fn row(rule: &Rule) -> Row {
    let action = match rule {
        Rule { expired: true, .. } => format!("{} (expired)", rule.action),
        Rule { dry_run: true, .. } => format!("{} (dry run)", rule.action),
        _ => rule.action.clone(),
    };
    let expires = rule.expires.map(figure::date_and_time);
    let expires = expires.map(|(date, time)| format!("{date} {time}"));
    let client = rule.examples.first().map(|last| figure::client_briefly(&last.client));
    let fallbacks = rule.fallbacks.values().copied().fold(0, u64::saturating_add);
    let reasons = rule.fallbacks.iter().map(|(why, n)| format!("{n} {}", figure::words(why)));
    let show_ratio = if rule.dry_run { |ratio| format!("~{}", percent(ratio)) } else { percent };
    let hit_ratio = Cell::figure(rule.cache.and_then(|cache| cache.hit_ratio), show_ratio);
    let reads = rule.cache.filter(|_| !rule.dry_run).into_iter().flat_map(answers);
    Row {
        id: format!("{} {action} {} {expires:?}", rule.name, rule.dry_run),
        cells: vec![
            ("Rule", Cell::text(&rule.name)),
            ("Action", Cell::text(&action).never_cut()),
            ("Matches", Cell::whole(rule.matches, count)),
            ("Hit ratio", hit_ratio.or_none()),
            ("Held", Cell::whole(rule.held, count).or_none()),
            ("Refused", Cell::whole(rule.refused, count).dull_if_zero().or_none()),
            ("Unchanged", Cell::whole(rule.unchanged, count).or_none()),
            ("Undecided", Cell::whole(rule.undecided, count).dull_if_zero()),
            ("Fallbacks", Cell::whole(fallbacks, count).dull_if_zero()),
            ("Expires", Cell::text_if_any(expires.as_deref()).never_cut()),
            ("Last client", Cell::text_if_any(client.as_deref())),
        ],
        facts: vec![
            Fact::new("Reads", reads),
            Fact::new("Estimate", estimate(rule)),
            Fact::new("Fallbacks", reasons),
            Fact::new("Examples", rule.examples.iter().map(example)),
        ],
        rule: None,
    }
}

fn answers(cache: CacheResults) -> impl Iterator<Item = String> {
    let answers = [
        (cache.hits, "answered from memory"),
        (cache.coalesced, "shared another read's reply"),
        (cache.misses, "fetched from Redis"),
        (cache.bypassed, "could not be shared, and went to Redis"),
    ];
    let seen = answers.into_iter().filter(|(reads, _)| *reads > 0);
    seen.map(|(reads, how)| format!("{} {how}", count(reads as f64)))
}

fn example(example: &RuleExample) -> String {
    let (_, time) = figure::date_and_time(example.at);
    let operation = operation(&example.command, &[&example.script, &example.key]);
    let measured = example.measured.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
    format!("{time} {operation}{measured} from {}", figure::client(&example.client))
}
