//! Commands that are known to delay every client: KEYS, reads of a whole big collection, and DEL of
//! a big key. Each has a cure of its own. Any other slow command is left to `slow`.

use std::cmp::Reverse;
use std::time::Duration;

use super::candidate::{Candidate, Outcome};
use super::interval::{Interval, duration, sum, times};
use super::rule::Rule;
use super::workloads::is_queue;
use super::{Kind, Severity};
use crate::policy::Action;
use crate::stats::{Caller, Handling, Heavy, Key, SlowCommand, Span, ValueType};
use crate::units::{Count, Size};

/// A DEL of a key of unknown size is taken for a big one from this multiple of `slow` on.
const SLOW_DELETE: u32 = 5;
/// One run of this multiple of `slow` counts as harm, even if the other runs were fast.
const SLOW_OUTLIER: u32 = 10;
/// Above this many keys, the stall of a KEYS does more harm than a slower answer to its caller.
const KEYS_WORTH_SCANNING: u64 = 1_000_000;

/// The runs of one kind on one key, by all clients.
struct Operation<'a> {
    kind: Kind,
    /// The heaviest of those that reached Redis unchanged comes first.
    runs: Vec<&'a Heavy>,
}

/// How long Redis worked on the runs that reached it unchanged.
#[derive(Default)]
struct Cost {
    runs: u64,
    total: Duration,
    longest: Duration,
}

pub(super) fn operations(interval: Interval) -> Vec<Candidate> {
    let mut runs: Vec<_> = interval.counts.heavy.iter().collect();
    runs.sort_by_key(|run| (run.handling != Handling::Forwarded, Reverse(run.weight())));
    let id = |run: &Heavy| (run.db, run.key.as_ref().map(Key::id));
    let mut operations: Vec<Operation> = Vec::new();
    for run in runs {
        let Some(kind) = kind_of(run, interval) else { continue };
        match operations.iter_mut().find(|same| same.kind == kind && id(same.runs[0]) == id(run)) {
            Some(same) => same.runs.push(run),
            None => operations.push(Operation { kind, runs: vec![run] }),
        }
    }
    operations.iter().map(|operation| operation.candidate(interval)).collect()
}

/// The measured times of the runs that [`operations`] reports.
pub(super) fn timings(interval: Interval<'_>) -> impl Iterator<Item = &SlowCommand> {
    let runs = interval.counts.heavy.iter().filter(move |run| kind_of(run, interval).is_some());
    runs.filter_map(move |run| interval.counts.timing_of(run))
}

fn kind_of(run: &Heavy, Interval { counts, thresholds, .. }: Interval) -> Option<Kind> {
    let is_big = run.elements >= Some(thresholds.big_elements);
    let command = run.command;
    match command.name() {
        "keys" => Some(Kind::KeysCommand),
        "del" if run.handling == Handling::Forwarded => {
            let timing = counts.timing_of(run).filter(|timing| !timing.is_guess());
            let longest = timing.map_or(0, |timing| timing.longest_micros);
            let is_slow = Duration::from_micros(longest) / SLOW_DELETE >= thresholds.slow.0;
            (is_big || is_slow && run.elements.is_none()).then_some(Kind::BigDelete)
        }
        _ => {
            (is_big && command.is_in("read") && command.is_measurable()).then_some(Kind::WholeRead)
        }
    }
}

impl Operation<'_> {
    fn candidate(&self, interval: Interval) -> Candidate {
        let (worst, cost) = (self.runs[0], self.cost(interval));
        let (evidence, advice) = (self.evidence(&cost, interval), self.advice());
        let mut candidate = match &worst.key {
            Some(key) => Candidate::about(self.kind, key, evidence, advice),
            None => Candidate::new(self.kind, &worst.command.to_string(), evidence, advice),
        };
        candidate.finding.db = Some(worst.db);
        let caller = |run: &&Heavy| Caller {
            client: run.client.clone(),
            command: run.command,
            requests: run.count,
        };
        let count = sum(self.runs.iter().map(|run| run.count));
        let outcome = Outcome::Scannable { scanned: count - cost.runs, forwarded: cost.runs };
        let seen = self.runs.iter().map(|run| run.seen).fold(Span::default(), Span::with);
        Candidate { rule: self.rule(interval), command: Some(worst.command), outcome, ..candidate }
            .rated(self.severity(&cost, interval), seen.first)
            .sent_by(&Vec::from_iter(self.runs.iter().map(caller)), count)
    }

    fn forwarded(&self) -> impl Iterator<Item = &Heavy> {
        self.runs.iter().copied().filter(|run| run.handling == Handling::Forwarded)
    }

    fn cost(&self, interval: Interval) -> Cost {
        let mut timings: Vec<&SlowCommand> = Vec::new();
        for timing in self.forwarded().filter_map(|run| interval.counts.timing_of(run)) {
            // One client's runs of KEYS share a timing, whatever their patterns.
            if !timings.contains(&timing) {
                timings.push(timing);
            }
        }
        let longest = timings.iter().map(|timing| timing.longest_micros).max();
        Cost {
            runs: sum(self.forwarded().map(|run| run.count)),
            total: Duration::from_micros(sum(timings.iter().map(|timing| timing.time_micros))),
            longest: Duration::from_micros(longest.unwrap_or(0)),
        }
    }

    fn severity(&self, cost: &Cost, interval: Interval) -> Severity {
        let (worst, slow) = (self.runs[0], interval.thresholds.slow.0);
        let Some(last) = self.forwarded().map(|run| run.seen.last).max() else {
            return Severity::Notice;
        };
        let traffic = worst.key.as_ref().and_then(|key| interval.hot_key(key));
        let is_harmful = cost.total.div_f64(cost.runs.max(1) as f64) >= slow
            || cost.longest / SLOW_OUTLIER >= slow
            || interval.keeps_redis_busy(cost.total)
            || traffic.is_some_and(|row| interval.harm(&row.tally, row.seen).is_some());
        // A log has no replies, so it cannot show that a KEYS was harmless.
        let is_small =
            worst.latency().is_some() && worst.elements < Some(interval.thresholds.big_elements);
        match (is_harmful, is_small) {
            (true, _) => interval.severity(last),
            (false, false) => Severity::Warning,
            (false, true) => Severity::Notice,
        }
    }

    fn evidence(&self, cost: &Cost, interval: Interval) -> String {
        let worst = self.runs[0];
        let same = self.runs.iter().filter(|run| run.command == worst.command);
        let count = sum(same.map(|run| run.count));
        let mut text = format!("{} ran {} {}", worst.command, times(count), interval.label());
        if let Some(pattern) = &worst.pattern {
            let is_only = self.runs.iter().all(|run| run.pattern == worst.pattern);
            let which = if is_only { "the pattern" } else { "patterns such as" };
            text += &format!(", with {which} {pattern}");
        }
        text += if is_in_script(worst) { ", inside a script." } else { "." };

        let mut effects = Vec::new();
        if !cost.longest.is_zero() {
            effects.push(format!("kept Redis busy for {}", duration(cost.longest)));
        }
        effects.extend(worst.elements.map(|elements| match (self.kind, Count(elements)) {
            (Kind::KeysCommand, Count(1)) => "returned 1 key".to_owned(),
            (Kind::KeysCommand, keys) => format!("returned {keys} keys"),
            (Kind::BigDelete, elements) => format!("freed about {elements} elements"),
            (_, elements) => {
                format!("returned {elements} elements ({})", Size(worst.bytes_out.unwrap_or(0)))
            }
        }));
        if !effects.is_empty() {
            let subject = if count == 1 { "It" } else { "At worst it" };
            text += &format!(" {subject} {}.", effects.join(" and "));
        }
        if self.kind == Kind::BigDelete && worst.elements.is_none() {
            text += " So the key was probably big.";
        }
        let during = worst.slowest.filter(|_| cost.longest >= interval.thresholds.slow.0);
        text + &during.map(|span| interval.others_waiting(span, cost.longest)).unwrap_or_default()
    }

    fn advice(&self) -> &'static str {
        match (self.kind, ValueType::of(self.runs[0].command)) {
            (Kind::KeysCommand, _) if is_in_script(self.runs[0]) => {
                "KEYS checks every key in the database while all other clients wait. No rule can change \
                 a command inside a script, and a SCAN loop there blocks Redis just as long. Keep \
                 the names in a set, or run SCAN from the app."
            }
            (Kind::KeysCommand, _) => {
                "KEYS checks every key in the database while all other clients wait. Change the app \
                 to use SCAN, or keep the names in a set. With a scan rule, the other clients do not \
                 wait, but the caller waits several times longer. The reply is also not a snapshot: \
                 it can miss a key that is renamed during the scan. Use the rule if other clients \
                 time out, or if the database has over 1,000,000 keys."
            }
            (Kind::BigDelete, _) => {
                "DEL frees every element while other clients wait. Use UNLINK, or set \
                 lazyfree-lazy-user-del in Redis. Both free the memory a little later, so take care \
                 if Redis is close to maxmemory."
            }
            (_, Some(ValueType::Hash)) => {
                "Read it in pages with HSCAN, or fetch only the fields that are needed with HMGET."
            }
            (_, Some(ValueType::Set)) => {
                "Read it in pages with SSCAN, or test for members with SMISMEMBER."
            }
            (_, Some(ValueType::Zset)) => "Read it in pages with ZSCAN, or with ZRANGE and LIMIT.",
            (_, Some(ValueType::Stream)) => "Read it in pages, by giving the command a COUNT.",
            _ => "Read it in ranges of a few hundred elements.",
        }
    }

    fn rule(&self, interval: Interval) -> Option<Rule> {
        // The policy never sees the commands that a script runs.
        let Heavy { command, key, .. } = self.forwarded().find(|run| !is_in_script(run))?;
        match (self.kind, command.name()) {
            (Kind::KeysCommand, _) => {
                Some(Rule::rewrite(Action::Scan, *command).elements_over(KEYS_WORTH_SCANNING))
            }
            (Kind::BigDelete, _) => Some(Rule::rewrite(Action::Unlink, *command)),
            (_, "hgetall" | "hkeys" | "hvals" | "smembers") => {
                Rule::rewrite(Action::Scan, *command).key(key.as_ref()?)
            }
            _ => {
                let key = key.as_ref().filter(|key| !is_queue(key, interval))?;
                let rule = Rule::block("limit", *command)?.key(key)?;
                Some(rule.elements_over(interval.thresholds.big_elements))
            }
        }
    }
}

/// Only a MONITOR log shows the commands inside a script. Their library is then `lua`.
fn is_in_script(run: &Heavy) -> bool {
    run.client.library == "lua" && run.latency().is_none()
}
