//! Keys that are big, or on their way there.

use std::cmp::Reverse;

use super::rule::{Rule, round};
use super::{Finding, Kind, Scene, Severity};
use crate::command::SizeChange;
use crate::stats::{BigKey, Growth, ValueType};
use crate::units::{Count, Size};

/// What to do about a big key of this type.
pub fn for_big_key(value_type: ValueType) -> &'static str {
    match value_type {
        ValueType::String => "Compress it, or split it into a hash and fetch only what is needed.",
        ValueType::Hash => {
            "Split it into several keys by a hash of the field. Read it with HSCAN and delete it \
             with UNLINK."
        }
        ValueType::Set => {
            "Split it into several keys by a hash of the member. Read it with SSCAN and delete it \
             with UNLINK."
        }
        ValueType::List => "Cap it with LTRIM, or split it by time and give each part a TTL.",
        ValueType::Zset => {
            "Cap it with ZREMRANGEBYRANK or ZREMRANGEBYSCORE, or split it by time and give each \
             part a TTL."
        }
        ValueType::Stream => "Cap it with XADD's MAXLEN or MINID.",
        ValueType::Json => "Fetch only the paths that are needed, or split the document.",
        ValueType::Array | ValueType::VectorSet => "Split it into several keys.",
    }
}

pub(super) fn findings(scene: Scene) -> Vec<Finding> {
    let mut keys: Vec<_> = scene.counts.big_keys.iter().collect();
    keys.sort_by_key(|key| Reverse((key.elements, key.bytes)));
    let about = |key| growing(key, scene).into_iter().chain(big(key, scene));
    keys.into_iter().flat_map(about).collect()
}

fn big(key: &BigKey, Scene { thresholds, .. }: Scene) -> Option<Finding> {
    let value_type = key.value_type?;
    let (kind, evidence, rule) = if value_type == ValueType::String {
        let bytes = key.bytes.map(Size).filter(|&bytes| bytes >= thresholds.big_bytes)?;
        let writer = key.callers.iter().find(|caller| caller.command.is_in("write"));
        let rule = writer.and_then(|caller| Rule::on(caller.command)?.key(&key.key));
        let rule = rule.map(|rule| rule.with("value_over", thresholds.big_bytes.0.to_string()));
        (Kind::BigString, format!("A string of {bytes}, seen in {}.", key.command), rule)
    } else {
        let elements = key.elements.filter(|&elements| elements >= thresholds.big_elements)?;
        let (name, elements, command) = (value_type.as_str(), Count(elements), key.command);
        let evidence = if key.estimated {
            format!("{command} added {elements} more elements to this {name} than were seen to go.")
        } else {
            format!("A {name} of at least {elements} elements, seen in {command}.")
        };
        (Kind::BigCollection, evidence, None)
    };
    let finding = Finding::about(kind, &key.key, evidence, for_big_key(value_type));
    let finding = Finding {
        severity: Severity::Notice,
        rule: rule.map(|rule| rule.block("limit")),
        ..finding
    };
    Some(finding.by(&key.callers, key.seen.first))
}

fn growing(key: &BigKey, Scene { thresholds, .. }: Scene) -> Option<Finding> {
    let (value_type, Growth { from, to, span }) = (key.value_type?, key.growth?);
    let is_string = value_type == ValueType::String;
    let big = if is_string { thresholds.big_bytes.0 } else { thresholds.big_elements };
    let gain = to.saturating_sub(from);
    if to < big || gain < big / 10 || span.duration() < thresholds.growing_for.0 {
        return None;
    }
    let change = if is_string {
        format!("from {} to {}", Size(from), Size(to))
    } else {
        format!("from {} to {} elements", Count(from), Count(to))
    };
    let time =
        humantime::format_duration(std::time::Duration::from_secs(span.duration().as_secs()));
    let evidence = format!("It grew {change} in {time}.");
    let advice = match value_type {
        ValueType::String => "Start a new key now and then, and give each a TTL.",
        ValueType::List => {
            "If it is a queue, its consumers are behind. If not, cap it with LTRIM or set a TTL."
        }
        ValueType::Hash | ValueType::Set => {
            "Remove what is stale, or split it by time and give each part a TTL."
        }
        _ => for_big_key(value_type),
    };
    let mut writers = key.callers.iter().map(|caller| caller.command);
    let adder = writers.find(|command| {
        command.is_measurable()
            && (command.size_change() == SizeChange::Grows || command.name() == "xadd")
    });
    let rule = adder.and_then(|command| Rule::on(command)?.key(&key.key));
    let rule = rule.map(|rule| rule.elements_over(round(to.saturating_mul(3))).block("cap"));
    let finding = Finding { rule, ..Finding::about(Kind::GrowingKey, &key.key, evidence, advice) };
    Some(finding.by(&key.callers, span.first))
}
