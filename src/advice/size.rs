//! Keys that are big, or that keep growing.

use std::cmp::Reverse;

use super::candidate::Candidate;
use super::interval::{Interval, seconds, sum};
use super::rule::{Rule, round};
use super::workloads::is_queue;
use super::{Kind, Severity};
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

pub(super) fn big_keys(interval: Interval) -> Vec<Candidate> {
    let mut keys: Vec<_> = interval.counts.big_keys.iter().collect();
    keys.sort_by_key(|key| Reverse((key.elements, key.bytes)));
    let about = |key| {
        let candidates = growing(key, interval).into_iter().chain(big(key, interval));
        candidates.map(move |candidate| finish(candidate, key, interval))
    };
    keys.into_iter().flat_map(about).collect()
}

fn finish(mut candidate: Candidate, key: &BigKey, interval: Interval) -> Candidate {
    candidate.rule.take_if(|_| is_queue(&key.key, interval));
    // A big key's row does not know how many clients it left out. The key's traffic row does.
    match interval.hot_key(&key.key).map(|row| (row, row.breakdown())) {
        Some((row, clients)) if clients.named.is_empty() => {
            candidate.with_clients(&row.callers, &clients)
        }
        _ => candidate.sent_by(&key.callers, sum(key.callers.iter().map(|caller| caller.requests))),
    }
}

fn big(key: &BigKey, Interval { thresholds, .. }: Interval) -> Option<Candidate> {
    let value_type = key.value_type?;
    let (kind, evidence, rule) = if matches!(value_type, ValueType::String | ValueType::Json) {
        let bytes = key.bytes.map(Size).filter(|&bytes| bytes >= thresholds.big_bytes)?;
        // Many healthy sessions and cached pages are a little over `big_bytes`.
        let writer = key.callers.iter().find(|caller| caller.command.is_in("write"));
        let writer = writer.filter(|_| bytes >= thresholds.heavy_bytes);
        let rule = writer.and_then(|caller| Rule::block("limit", caller.command)?.key(&key.key));
        let rule = rule.map(|rule| rule.value_over(thresholds.big_bytes.0));
        let what = if value_type == ValueType::Json { "JSON document" } else { "string" };
        (Kind::BigString, format!("A {what} of {bytes} was seen in {}.", key.command), rule)
    } else {
        let elements = key.elements.filter(|&elements| elements >= thresholds.big_elements)?;
        let (name, elements, command) = (value_type.as_str(), Count(elements), key.command);
        let evidence = if key.estimated {
            format!("This {name} has about {elements} elements or more, counted from {command}.")
        } else {
            format!("This {name} has at least {elements} elements, as {command} showed.")
        };
        (Kind::BigCollection, evidence, None)
    };
    let candidate = Candidate::about(kind, &key.key, evidence, for_big_key(value_type));
    let command = Some(key.command);
    Some(Candidate { rule, command, ..candidate }.rated(Severity::Notice, key.seen.first))
}

fn growing(key: &BigKey, Interval { thresholds, .. }: Interval) -> Option<Candidate> {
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
    let evidence = format!("It grew {change} in {}.", seconds(span));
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
    let adder = writers
        .find(|command| command.is_measurable() && command.size_change() == SizeChange::Grows);
    let rule = adder.and_then(|command| Rule::block("cap", command)?.key(&key.key));
    let rule = rule.map(|rule| rule.elements_over(round(to.saturating_mul(3))));
    let candidate = Candidate::about(Kind::GrowingKey, &key.key, evidence, advice);
    Some(Candidate { rule, command: adder, ..candidate }.rated(Severity::Warning, span.first))
}
