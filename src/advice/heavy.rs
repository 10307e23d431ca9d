//! Single commands that hold every client up: KEYS, whole-collection reads, and big deletions.

use std::cmp::Reverse;
use std::time::Duration;

use super::rule::Rule;
use super::{Finding, Kind, Scene, Severity};
use crate::stats::{Caller, Handling, Heavy, ValueType};
use crate::units::{Count, Size};

/// A DEL of a key of unknown size is blamed when it takes this many times `slow`.
const VERY_SLOW: u32 = 5;
/// Replies that Redis sends in one go reach the proxy within about this time.
const TOGETHER: Duration = Duration::from_millis(2);

pub(super) fn findings(scene: Scene) -> Vec<Finding> {
    let mut operations: Vec<_> = scene.counts.heavy.iter().collect();
    operations.sort_by_key(|run| (run.handling != Handling::Forwarded, Reverse(run.weight())));
    let mut cases: Vec<(Kind, Vec<&Heavy>)> = Vec::new();
    for operation in operations {
        let Some(kind) = kind_of(operation, scene) else { continue };
        let id = |run: &Heavy| (run.db, run.key.as_ref().map(|key| key.id()), run.handling);
        match cases.iter_mut().find(|case| case.0 == kind && id(case.1[0]) == id(operation)) {
            Some((_, runs)) => runs.push(operation),
            None => cases.push((kind, vec![operation])),
        }
    }
    cases.iter().map(|(kind, runs)| finding(*kind, runs, scene)).collect()
}

fn kind_of(operation: &Heavy, scene: Scene) -> Option<Kind> {
    let is_big = operation.elements >= Some(scene.thresholds.big_elements);
    let command = operation.command;
    match command.name() {
        "keys" => Some(Kind::KeysCommand),
        "del" if operation.handling == Handling::Forwarded => {
            (is_big || was_the_hold_up(operation, scene)).then_some(Kind::BigDelete)
        }
        _ => {
            (is_big && command.is_in("read") && command.is_measurable()).then_some(Kind::WholeRead)
        }
    }
}

/// Whether an operation was very slow with nothing else to blame: no other heavy one ran
/// meanwhile, and no request was waiting before it.
fn was_the_hold_up(operation: &Heavy, Scene { counts, thresholds, .. }: Scene) -> bool {
    let Some(span) = operation.slowest else { return false };
    let meanwhile = counts.heavy.iter().filter_map(|other| other.slowest);
    let mut stalls = counts.stalls.iter().filter(|stall| stall.span.overlaps(span));
    operation.elements.is_none()
        && span.duration() / VERY_SLOW >= thresholds.slow.0
        && meanwhile.filter(|other| other.overlaps(span)).count() == 1
        && stalls.all(|stall| stall.span.first + TOGETHER >= span.first && stall.requests <= 1000)
}

/// `runs` are of one kind, key and handling, the heaviest first.
fn finding(kind: Kind, runs: &[&Heavy], scene: Scene) -> Finding {
    let worst = runs[0];
    let seen = runs.iter().fold(worst.seen, |span, run| span.with(run.seen));
    let is_handled = worst.handling != Handling::Forwarded;
    // A log does not tell what a KEYS cost.
    let is_harmless = worst.latency().is_some_and(|latency| latency < scene.thresholds.slow.0)
        && worst.elements < Some(scene.thresholds.big_elements);
    let severity = match () {
        () if is_handled => Severity::Notice,
        () if is_harmless => Severity::Warning,
        () => scene.severity(seen.last),
    };
    let command = worst.command.to_string();
    let subject = worst.key.as_ref().map_or(command.as_str(), |key| &key.name);
    let caller = |run: &&Heavy| Caller {
        client: run.client.clone(),
        command: run.command,
        requests: run.count,
    };
    Finding {
        severity,
        db: Some(worst.db),
        rule: rule(kind, worst, scene).filter(|_| !is_handled),
        ..Finding::new(kind, subject, evidence(kind, runs, scene), advice(kind, worst))
    }
    .by(&runs.iter().map(caller).collect::<Vec<_>>(), seen.first)
}

fn evidence(kind: Kind, runs: &[&Heavy], scene: Scene) -> String {
    let worst = runs[0];
    let same = runs.iter().filter(|run| run.command == worst.command);
    let mut text = match same.fold(0, |sum, run| run.count.saturating_add(sum)) {
        1 => format!("{} ran once", worst.command),
        count => format!("{} ran {} times; at worst it", worst.command, Count(count)),
    };
    let mut effects = Vec::new();
    effects.extend(worst.latency().map(|latency| format!("took {}", milliseconds(latency))));
    if let Some(elements) = worst.elements.map(Count) {
        let bytes = Size(worst.bytes_out.unwrap_or(0));
        effects.push(match kind {
            Kind::KeysCommand => format!("returned {elements} keys"),
            Kind::BigDelete => format!("freed about {elements} elements"),
            _ => format!("returned {elements} elements ({bytes})"),
        });
    }
    if effects.is_empty() {
        return text.trim_end_matches("; at worst it").to_owned() + ".";
    }
    text += if text.ends_with("once") { "; it " } else { " " };
    text += &(effects.join(" and ") + ".");
    if kind == Kind::BigDelete && worst.elements.is_none() {
        text += " Nothing else explains that, so the key was probably big.";
    }
    let during = |span| worst.slowest.is_some_and(|run| run.overlaps(span));
    let stalls = || scene.counts.stalls.iter().filter(|stall| during(stall.span));
    if worst.handling == Handling::Scanned {
        text += " keyweir answered it by scanning.";
    } else if let Some(longest) = stalls().map(|stall| stall.longest_wait).max() {
        let waited = match stalls().fold(0, |sum, stall| stall.requests.saturating_add(sum)) {
            1 => "another request waited".to_owned(),
            count => format!("{} other requests waited up to", Count(count)),
        };
        text += &format!(" Meanwhile {waited} {}.", milliseconds(longest));
    }
    text
}

fn milliseconds(duration: Duration) -> String {
    let decimals = usize::from(duration < Duration::from_millis(10));
    format!("{:.decimals$} ms", duration.as_secs_f64() * 1e3)
}

fn advice(kind: Kind, worst: &Heavy) -> &'static str {
    match (kind, ValueType::of(worst.command)) {
        (Kind::KeysCommand, _) => {
            "KEYS walks the whole database while every other client waits. Use SCAN, or keep the \
             names in a set."
        }
        (Kind::BigDelete, _) => {
            "DEL frees every element while other clients wait. Use UNLINK, or set \
             lazyfree-lazy-user-del in Redis."
        }
        (_, Some(ValueType::Hash)) => {
            "Page through it with HSCAN, or fetch only the fields that are needed with HMGET."
        }
        (_, Some(ValueType::Set)) => "Page through it with SSCAN, or test members with SMISMEMBER.",
        (_, Some(ValueType::Zset)) => "Page through it with ZSCAN, or with ZRANGE and LIMIT.",
        (_, Some(ValueType::Stream)) => "Page through it with COUNT.",
        _ => "Page through it in ranges of a few hundred elements.",
    }
}

fn rule(kind: Kind, worst: &Heavy, scene: Scene) -> Option<String> {
    let rule = Rule::on(worst.command)?;
    let of_key = |rule: Rule| rule.key(worst.key.as_ref()?);
    Some(match (kind, worst.command.name()) {
        (Kind::KeysCommand, _) => rule.finish("scan"),
        (Kind::BigDelete, _) => rule.finish("unlink"),
        (_, "hgetall" | "hkeys" | "hvals" | "smembers") => of_key(rule)?.finish("scan"),
        _ => of_key(rule)?.elements_over(scene.thresholds.big_elements).block("limit"),
    })
}
