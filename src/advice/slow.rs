//! Commands and scripts that cost Redis much time, whatever their size.
//!
//! There are two ways to do that. A script may run for seconds, once. Or a command such as LPOS may
//! take a few milliseconds, many times a second, so that no single run looks slow.

use std::cmp::Reverse;
use std::time::Duration;

use super::candidate::{Candidate, Outcome};
use super::interval::{Interval, duration, sum, times};
use super::rule::Rule;
use super::workloads::{has_queue_name, is_queue};
use super::{Kind, Severity, undivided};
use crate::clock::Moment;
use crate::policy::Action;
use crate::stats::{Caller, CommandUse, Group, Key, Row, ScriptCounts, SlowCommand, Span};

/// A single run is reported from this multiple of `slow` on.
const LONG_RUN: u32 = 10;
/// This many long runs are harm, even if each is too short to count as harm by itself.
const REPEATED: u64 = 3;
/// A steady load is reported from this percentage of Redis's time, and this much time in all.
const LEAST_PERCENT: u64 = 5;
const LEAST_TIME: Duration = Duration::from_millis(250);

/// The measurably slow runs of one script, or of one command on one group of keys.
struct Suspect<'a> {
    /// Not empty. The row with the most time comes first.
    rows: Vec<&'a SlowCommand>,
    /// The key, if one key had most of the time.
    key: Option<&'a Key>,
    interval: Interval<'a>,
}

/// Commands that take a real part of Redis's time because they run often.
pub(super) fn steady_load(interval: Interval) -> Vec<Candidate> {
    let severity = |suspect: &Suspect| {
        // A queue that is being drained at full speed keeps Redis busy with ordinary commands.
        let is_harmful = interval.keeps_redis_busy(suspect.time_in_question())
            && (!suspect.is_queue() || suspect.mean() >= interval.thresholds.slow.0)
            || suspect.has_harmful_runs();
        let severity = if is_harmful { Severity::Critical } else { Severity::Notice };
        suspect.is_steady_load().then_some(severity)
    };
    candidates(&suspects(interval), severity, |row| row.time_micros, interval)
}

/// Commands of which a single run made the other clients wait.
pub(super) fn long_runs(interval: Interval) -> Vec<Candidate> {
    let mut suspects = suspects(interval);
    suspects.sort_by_key(|suspect| Reverse(suspect.longest()));
    let severity = |suspect: &Suspect| {
        // A script that was slow once may go on running quickly.
        let last = if suspect.is_always_long() { suspect.seen() } else { suspect.slowest() }.last;
        let harm = suspect.has_harmful_runs().then(|| interval.severity(last));
        let is_long = suspect.longest() / LONG_RUN >= interval.thresholds.slow.0;
        is_long.then_some(harm.unwrap_or(Severity::Notice))
    };
    candidates(&suspects, severity, |row| row.longest_micros, interval)
}

/// Blames each suspect that has a `severity`, unless its time is a guess. Those share one finding,
/// and only if they outweigh the others: beside a known culprit they have probably just waited.
fn candidates(
    suspects: &[Suspect],
    severity: impl Fn(&Suspect) -> Option<Severity>,
    weight: fn(&SlowCommand) -> u64,
    interval: Interval,
) -> Vec<Candidate> {
    let (guessed, known): (Vec<_>, Vec<_>) = suspects.iter().partition(|it| it.is_guess());
    let blame = |suspect: &Suspect| Some(suspect.candidate(severity(suspect)?));
    let mut candidates = Vec::from_iter(known.into_iter().filter_map(blame));

    let total = |is_guess| {
        sum(interval.counts.slow.iter().filter(|row| row.is_guess() == is_guess).map(weight))
    };
    let worst = guessed.iter().filter_map(|suspect| severity(suspect)).min();
    if let Some(worst) = worst.filter(|_| total(true) > total(false)) {
        let commands = Vec::from_iter(guessed.iter().map(|it| (it.name(), &it.rows[..])));
        candidates.extend(undivided::candidate(&commands, worst, interval));
    }
    candidates
}

fn suspects(interval: Interval<'_>) -> Vec<Suspect<'_>> {
    let id = |row: &SlowCommand| match &row.script {
        Some(script) => (None, Some(script.clone())),
        None => (Some((row.command, row.db)), row.key.as_ref().map(|key| key.group.clone())),
    };
    let mut suspects: Vec<Suspect> = Vec::new();
    for row in interval.counts.slow.iter().filter(|row| row.command.name() != "keys") {
        match suspects.iter_mut().find(|same| id(same.rows[0]) == id(row)) {
            Some(same) => same.rows.push(row),
            None => suspects.push(Suspect { rows: vec![row], key: None, interval }),
        }
    }
    suspects.iter_mut().for_each(Suspect::narrow_to_one_key);
    suspects.sort_by_key(|suspect| Reverse(suspect.time()));
    suspects
}

impl<'a> Suspect<'a> {
    fn narrow_to_one_key(&mut self) {
        let first = self.rows[0];
        let Some(key) = first.key.as_ref().filter(|_| first.script.is_none()) else { return };
        let is_same = |row: &&SlowCommand| row.key.as_ref().map(Key::id) == Some(key.id());
        let time = sum(self.rows.iter().copied().filter(is_same).map(|row| row.time_micros));
        let is_unrelated = matches!(&*key.group, Group::OTHER | "*");
        if Duration::from_micros(time) >= self.time() / 2 || is_unrelated {
            self.rows.retain(is_same);
            self.key = Some(key);
        }
    }

    fn total(&self, of: fn(&SlowCommand) -> u64) -> u64 {
        sum(self.rows.iter().map(|row| of(row)))
    }

    fn time(&self) -> Duration {
        Duration::from_micros(self.total(|row| row.time_micros))
    }

    fn is_guess(&self) -> bool {
        self.total(|row| row.guessed_micros) > self.total(|row| row.time_micros) / 2
    }

    /// If its time is a guess, it may have taken all the time that could not be divided.
    fn time_in_question(&self) -> Duration {
        let guessed = self.interval.counts.slow.iter().map(|row| row.guessed_micros);
        if self.is_guess() { Duration::from_micros(sum(guessed)) } else { self.time() }
    }

    fn name(&self) -> String {
        let SlowCommand { command, key, script, .. } = self.rows[0];
        match (script, self.key, key) {
            (Some(script), ..) => format!("{command} {script}"),
            (None, Some(key), _) => format!("{command} {}", key.name),
            (None, None, Some(key)) => format!("{command} {}", key.group),
            (None, None, None) => command.to_string(),
        }
    }

    fn longest(&self) -> Duration {
        Duration::from_micros(self.rows.iter().map(|row| row.longest_micros).max().unwrap_or(0))
    }

    fn slowest(&self) -> Span {
        self.rows.iter().max_by_key(|row| row.longest_micros).unwrap_or(&self.rows[0]).slowest
    }

    fn seen(&self) -> Span {
        self.rows.iter().map(|row| row.seen.with(row.slowest)).fold(Span::default(), Span::with)
    }

    /// The load may have begun before the last seconds in which it was judged.
    fn since(&self) -> Moment {
        let window = self.interval.snapshot.window.slow.iter();
        let same = window.filter(|row| row.id() == self.rows[0].id());
        same.map(|row| row.seen.first).fold(self.seen().first, Moment::min)
    }

    fn script(&self) -> Option<&'a ScriptCounts> {
        let name = self.rows[0].script.as_ref()?;
        self.interval.counts.scripts.iter().find(|script| script.name == *name)
    }

    fn group(&self) -> Option<&'a Group> {
        let key = self.rows[0].key.as_ref()?;
        self.interval.counts.groups.iter().find(|group| group.name == key.group)
    }

    /// All runs, including those that were too fast to measure.
    fn runs(&self) -> u64 {
        let SlowCommand { command, key, script, .. } = self.rows[0];
        let among = |commands: &[CommandUse]| {
            commands.iter().find(|used| used.command == *command).map(|used| used.requests)
        };
        let all = match (script, self.key, key) {
            (Some(_), ..) => self.script().map(|script| script.calls.requests),
            (None, Some(key), _) => self.interval.hot_key(key).and_then(|row| among(&row.commands)),
            (None, None, Some(_)) => self.group().and_then(|group| among(&group.commands)),
            (None, None, None) => {
                let row = self.interval.counts.commands.iter().find(|row| row.command == *command);
                row.map(|row| row.calls.requests)
            }
        };
        all.unwrap_or(0)
            .saturating_sub(self.kept_from_redis())
            .max(self.total(|row| row.count))
            .max(1)
    }

    fn kept_from_redis(&self) -> u64 {
        match self.outcome() {
            Outcome::Cached { cached, .. } => cached,
            Outcome::Refused { refused, .. } => refused,
            _ => 0,
        }
    }

    fn outcome(&self) -> Outcome {
        match (self.script(), self.key.and_then(|key| self.interval.hot_key(key))) {
            (Some(ScriptCounts { calls, seen, .. }), _) if calls.errors.refused > 0 => {
                let (refused, requests) = (calls.errors.refused, calls.requests);
                Outcome::Refused { refused, requests, seen: *seen }
            }
            (None, Some(row)) if Action::Cache.applies_to(self.rows[0].command) => {
                Outcome::of_reads(&row.tally, row.seen)
            }
            (None, Some(row)) => Outcome::of(&row.tally, row.seen),
            _ => Outcome::Forwarded,
        }
    }

    fn mean(&self) -> Duration {
        self.time().div_f64(self.runs() as f64)
    }

    /// On a busy host a few runs of any command look slow, and their time adds up. So the typical
    /// run has to be slow too.
    fn is_steady_load(&self) -> bool {
        let (share, runs) = (self.interval.percent_of_redis(self.time()), self.runs());
        let is_typical = self.total(|row| row.costly) > runs / 2
            || self.mean() >= self.interval.thresholds.slow.0
            || self.total(|row| row.count) > runs / 2 && share >= 50;
        runs >= REPEATED && share >= LEAST_PERCENT && self.time() >= LEAST_TIME && is_typical
    }

    fn is_always_long(&self) -> bool {
        self.runs() >= REPEATED && self.mean() / LONG_RUN >= self.interval.thresholds.slow.0
    }

    fn has_harmful_runs(&self) -> bool {
        self.interval.is_harmful_wait(self.longest()) || self.is_always_long()
    }

    fn is_queue(&self) -> bool {
        let declared = self.script().into_iter().flat_map(|script| &script.keys);
        self.rows[0].key.as_ref().is_some_and(|key| is_queue(key, self.interval))
            || declared.into_iter().any(|key| has_queue_name(&key.name))
    }

    fn candidate(&self, severity: Severity) -> Candidate {
        let SlowCommand { command, db, key, script, .. } = self.rows[0];
        let (evidence, advice) = (self.evidence(), self.advice());
        let new =
            |subject: &str| Candidate::new(Kind::SlowCommand, subject, evidence.clone(), advice);
        let mut candidate = match (script, self.key, key) {
            (Some(script), ..) => Candidate { script: Some(script.clone()), ..new(script) },
            (None, Some(key), _) => Candidate { key: Some(key.clone()), ..new(&key.name) },
            (None, None, Some(key)) => {
                Candidate { group: Some(key.group.clone()), ..new(&key.group) }
            }
            (None, None, None) => new(&command.to_string()),
        };
        candidate.finding.db = Some(*db);
        let caller = |row: &&SlowCommand| Caller {
            client: row.client.clone(),
            command: row.command,
            requests: row.count,
        };
        // The client with the most time is not always the one with the most runs.
        let is_costly = |row: &&&SlowCommand| row.time_micros >= self.rows[0].time_micros / 10;
        let callers = Vec::from_iter(self.rows.iter().filter(is_costly).map(caller));
        let rule = self.rule().filter(|_| severity != Severity::Notice && !self.is_queue());
        Candidate { rule, command: Some(*command), outcome: self.outcome(), ..candidate }
            .rated(severity, self.since())
            .sent_by(&callers, sum(callers.iter().map(|caller| caller.requests)))
    }

    fn evidence(&self) -> String {
        let SlowCommand { command, key, script, .. } = self.rows[0];
        let what = match (script, key) {
            (None, _) => command.to_string(),
            (Some(_), _) if command.name().starts_with("fcall") => "This function".to_owned(),
            (Some(_), _) => "This script".to_owned(),
        };
        let (runs, label, time) = (self.runs(), self.interval.label(), duration(self.time()));
        let mut text = format!("{what} ran {} {label}, and took about {time}", times(runs));
        text += &match runs {
            1 => ".".to_owned(),
            _ => format!(
                ", which is {}% of Redis's time. A run took {} on average, and {} at worst.",
                self.interval.percent_of_redis(self.time()),
                duration(self.mean()),
                duration(self.longest()),
            ),
        };
        if let (Some(_), Some(key)) = (script, key) {
            text += &format!(" It declared the key {}.", key.name);
        }
        text + &self.interval.others_waiting(self.slowest(), self.longest())
    }

    fn advice(&self) -> &'static str {
        let command = self.rows[0].command;
        match command.name() {
            _ if command.is_in("scripting") => {
                "Redis serves nobody else while a script runs. Look in it for KEYS, or for a loop \
                 over a big key, and split that work into several calls. SLOWLOG GET on Redis \
                 shows the script's arguments."
            }
            "exec" => {
                "Redis runs a whole transaction without serving anybody else. Put fewer commands \
                 between MULTI and EXEC, or use a pipeline without a transaction."
            }
            "lpos" | "lrem" | "linsert" | "lindex" | "lset" => {
                "This command walks the list, so its time grows with the list's length. Keep the \
                 list short, or use a set or a sorted set to look items up."
            }
            "flushdb" | "flushall" => "Add ASYNC, so that Redis frees the keys in the background.",
            _ => {
                "Redis serves nobody else while it runs. Make the key smaller, ask for less with \
                 each call, or let the app cache the result."
            }
        }
    }

    fn rule(&self) -> Option<Rule> {
        let SlowCommand { command, key, script, .. } = self.rows[0];
        let rule = match (script, self.key) {
            (Some(script), _) => Rule::block_script("throttle", *command, script)?,
            (None, Some(key)) => Rule::block("throttle", *command)?.key(key)?,
            (None, None) => Rule::block("throttle", *command)?.group(&key.as_ref()?.group)?,
        };
        // The rate at which it would take a tenth of Redis's time.
        let affordable = 0.1 / self.mean().as_secs_f64().max(1e-6);
        Some(rule.limited_to(affordable, "rule"))
    }
}
