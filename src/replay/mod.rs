//! Counts the requests of MONITOR logs as the proxy would have counted them.
//!
//! Each [`Log`] yields its requests in order, and [`Replay`] merges several logs by time. The only
//! clock is the one in the logs. They hold no replies, so whatever a reply would tell is unknown.

mod clock;
mod line;
mod log;
mod long_line;
mod peers;
mod unreadable;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

pub use log::Log;

use crate::advice::{self, Context};
use crate::client::Client;
use crate::clock::Moment;
use crate::command::{Command, Share};
use crate::key::{Naming, Style, shorten};
use crate::overview::{Overview, Rule};
use crate::policy::PolicySimulator;
use crate::stats::{Call, Handling, Intent, KeyUse, Stats, Thresholds};
use crate::units::Count;
use log::Entry;
use peers::Peers;

const NO_REQUESTS: &str = "The log holds no request.";
const NO_REPLIES: &str =
    "A log has no replies: their sizes, misses, errors and latency are unknown.";

/// A log that spans less time than this gets a warning that its rates may not be typical.
const SHORT_LOG: Duration = Duration::from_secs(5);

pub struct Replay {
    stats: Stats,
    policy: Option<PolicySimulator>,
    thresholds: Thresholds,
    naming: Naming,
    peers: Peers,
    /// The times of the first and the latest request.
    span: Option<(Moment, Moment)>,
    in_scripts: u64,
    notes: Vec<String>,
}

/// The script that a server ran last. MONITOR shows a script's commands after it, as from `lua`.
#[derive(Clone)]
struct Script {
    caller: Arc<Client>,
    /// Whom its commands are counted for: the caller, with `lua` as the library.
    client: Arc<Client>,
}

impl Replay {
    pub fn new(thresholds: Thresholds, naming: Naming, policy: Option<PolicySimulator>) -> Self {
        Self {
            stats: Stats::for_log(thresholds, &naming),
            policy,
            thresholds,
            naming,
            peers: Peers::default(),
            span: None,
            in_scripts: 0,
            notes: Vec::new(),
        }
    }

    /// Counts the requests of all the logs, in the order of their times.
    pub fn read(&mut self, mut logs: Vec<Log>) -> Result<()> {
        let mut scripts = vec![Script::of(&Arc::new(Client::new(None))); logs.len()];
        let mut next = BinaryHeap::new();
        for (index, log) in logs.iter_mut().enumerate() {
            next.extend(log.advance()?.map(|at| Reverse((at, index))));
        }
        while let Some(Reverse((_, index))) = next.pop() {
            self.count(index, &logs[index].entry(), &mut scripts[index]);
            next.extend(logs[index].advance()?.map(|at| Reverse((at, index))));
        }
        for log in &logs {
            let name = if logs.len() > 1 { format!("{}: ", log.name()) } else { String::new() };
            self.notes.extend(log.note().map(|note| name + &note));
        }
        Ok(())
    }

    /// The report, with at most `rows` rows in each list.
    pub fn finish(self, rows: usize, context: &Context) -> Overview {
        let Self { stats, policy, in_scripts, .. } = &self;
        let snapshot = stats.log_snapshot(rows.max(100), &self.naming);
        let mut overview = Overview::new(&snapshot, &self.thresholds, rows);
        overview.findings = advice::findings_in(&snapshot, &self.thresholds, context);
        overview.masked = self.naming.style() != Style::Plain;
        // Without a request, a log has no clock either.
        overview.traffic.take_if(|traffic| traffic.requests == 0);
        let is_quiet = overview.traffic.is_none();
        overview.notes.push(if is_quiet { NO_REQUESTS } else { NO_REPLIES }.to_owned());
        if let Some(span) =
            self.span.map(|(first, last)| last.since(first)).filter(|span| *span < SHORT_LOG)
        {
            use_true_rates(&mut overview, span);
            overview.notes.push(format!(
                "The sample is short: the log spans only {} ms, so its rates may not be typical.",
                Count(span.as_millis() as u64)
            ));
        }
        overview.notes.extend(self.notes.iter().cloned());
        if *in_scripts > 0 {
            overview.notes.push(format!(
                "Lua scripts ran {} of the commands. A proxy would not see those.",
                Count(*in_scripts)
            ));
        }
        if let Some(policy) = policy {
            overview.rules = Rule::list(&policy.report(), &self.naming);
            overview.notes.extend(policy.notes());
        }
        overview
    }

    fn count(&mut self, log: usize, entry: &Entry, last_script: &mut Script) {
        let Entry { at, db, ref request, .. } = *entry;
        self.span.get_or_insert((at, at)).1 = at;
        let command = Command::of(request);
        let client = if entry.peer == b"lua" {
            self.in_scripts += 1;
            &last_script.client
        } else {
            let peer = self.peers.get(log, entry.peer);
            if let Some(policy) = &mut self.policy {
                policy.evaluate(peer.connection, at, request, &peer.client, db);
            }
            peer.learn(command, request);
            if command.runs_script() && last_script.caller != peer.client {
                *last_script = Script::of(&peer.client);
            }
            &peer.client
        };
        let script = command.script(request);
        let pattern = request.arg(1).filter(|_| command.name() == "keys");
        let call = Call {
            at,
            client,
            node: 0,
            db,
            resp3: false,
            command,
            intent: Intent::of(command, request),
            handling: Handling::Forwarded,
            subject: script.as_ref().map_or(pattern.unwrap_or_default(), |name| name.as_bytes()),
            aborted: false,
            bytes_in: entry.bytes,
            reply: None,
        };
        command.share_out(request, |Share { key, bytes, value_bytes }| {
            let (name, write) = (&shorten(key.name), key.write);
            let key =
                KeyUse { name, write, bytes_in: bytes, value_bytes, bytes_out: 0, part: None };
            self.stats.record_key(&call, &key);
        });
        self.stats.record_call(&call);
    }
}

impl Script {
    fn of(caller: &Arc<Client>) -> Self {
        let client = Client { user: Vec::new(), library: b"lua".to_vec(), ..Client::clone(caller) };
        Self { caller: caller.clone(), client: Arc::new(client) }
    }
}

/// The proxy takes a rate over at least a second. `MONITOR | head` on a busy server gives far less.
fn use_true_rates(overview: &mut Overview, span: Duration) {
    if span < Duration::from_millis(1) {
        return;
    }
    let seconds = span.as_secs_f64();
    let rate = |count: u64| count as f64 / seconds;
    if seconds < 1.0 && !overview.findings.is_empty() {
        let note = "Findings count a log of less than a second as one second. The tables have the true rates.";
        overview.notes.push(note.to_owned());
    }
    overview.traffic.iter_mut().for_each(|traffic| traffic.seconds = seconds);
    for key in overview.hot_keys.iter_mut().chain(&mut overview.hot_keys_by_bytes) {
        (key.requests_per_second, key.bytes_per_second) = (rate(key.requests), rate(key.bytes_in));
    }
    overview.commands.iter_mut().for_each(|row| row.requests_per_second = rate(row.requests));
    overview.scripts.iter_mut().for_each(|row| row.requests_per_second = rate(row.requests));
    overview.clients.iter_mut().for_each(|row| row.requests_per_second = rate(row.requests));
}
