//! Counts the requests of a MONITOR log as the proxy would have counted them.
//!
//! Bytes go in, and the only clock is the log's. A log holds no replies, so all that they would
//! tell stays unknown.

mod line;
mod peers;
mod reader;

use std::sync::Arc;

use anyhow::Result;

use crate::client::Client;
use crate::clock::Moment;
use crate::command::{Command, Share};
use crate::key::{Naming, Style, shorten};
use crate::overview::{Overview, Rule};
use crate::policy::PolicySimulator;
use crate::resp::Request;
use crate::stats::{Call, Handling, Intent, KeyUse, Stats, Thresholds};
use crate::units::Count;
use line::Head;
use peers::Peers;
use reader::Reader;

const NO_REQUESTS: &str = "The log holds no request.";
const NO_REPLIES: &str =
    "A log has no replies: their sizes, misses, errors and latency are unknown.";

pub struct Replay {
    reader: Reader,
    counter: Counter,
    thresholds: Thresholds,
    naming: Naming,
}

struct Counter {
    stats: Stats,
    policy: Option<PolicySimulator>,
    peers: Peers,
    now: Moment,
    /// Who ran the latest script, and the client that its commands are counted for.
    script: (Arc<Client>, Arc<Client>),
    in_scripts: u64,
}

impl Replay {
    pub fn new(thresholds: Thresholds, naming: Naming, policy: Option<PolicySimulator>) -> Self {
        let counter = Counter {
            stats: Stats::for_log(thresholds, &naming),
            policy,
            peers: Peers::default(),
            now: Moment::default(),
            script: script_of(&Arc::new(Client::new(None))),
            in_scripts: 0,
        };
        Self { reader: Reader::default(), counter, thresholds, naming }
    }

    /// Takes the log's next bytes. Fails as soon as it is clear that they are no MONITOR log.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<()> {
        self.reader.feed(chunk, &mut |head, request| self.counter.count(head, request))
    }

    /// The report, with at most `rows` rows in each list.
    pub fn finish(mut self, rows: usize) -> Result<Overview> {
        self.reader.finish(&mut |head, request| self.counter.count(head, request))?;
        let Counter { stats, policy, in_scripts, .. } = &mut self.counter;
        let snapshot = stats.log_snapshot(rows.max(100), &self.naming);
        let mut overview = Overview::new(&snapshot, &self.thresholds, rows);
        overview.masked = self.naming.style() != Style::Plain;
        // Without a request, a log has no clock either.
        overview.traffic.take_if(|traffic| traffic.requests == 0);
        let is_quiet = overview.traffic.is_none();
        overview.notes.push(if is_quiet { NO_REQUESTS } else { NO_REPLIES }.to_owned());
        overview.notes.extend(self.reader.note());
        if *in_scripts > 0 {
            overview.notes.push(format!(
                "Lua scripts ran {} of the commands. A proxy would neither count nor judge those.",
                Count(*in_scripts)
            ));
        }
        if let Some(policy) = policy {
            overview.rules = Rule::list(&policy.report(), &self.naming);
            overview.notes.extend(policy.notes());
        }
        Ok(overview)
    }
}

impl Counter {
    fn count(&mut self, head: &Head, request: &Request) {
        // A server's clock can step back.
        self.now = self.now.max(head.at);
        let command = Command::of(request);
        let client = if head.peer == b"lua" {
            self.in_scripts += 1;
            &self.script.1
        } else {
            let peer = self.peers.get(head.peer);
            if let Some(policy) = &mut self.policy {
                policy.evaluate(peer.connection, self.now, request, &peer.client, head.db);
            }
            peer.learn(command, request);
            if command.runs_script() && self.script.0 != peer.client {
                self.script = script_of(&peer.client);
            }
            &peer.client
        };
        let script = command.script(request);
        let pattern = request.arg(1).filter(|_| command.name() == "keys");
        let call = Call {
            at: self.now,
            client,
            node: 0,
            db: head.db,
            resp3: false,
            command,
            intent: Intent::of(command, request),
            handling: Handling::Forwarded,
            subject: script.as_ref().map_or(pattern.unwrap_or_default(), |name| name.as_bytes()),
            aborted: false,
            bytes_in: request.wire_len() as u64,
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

/// A script's commands are its caller's, with `lua` as the library.
fn script_of(caller: &Arc<Client>) -> (Arc<Client>, Arc<Client>) {
    let script = Client { user: Vec::new(), library: b"lua".to_vec(), ..Client::clone(caller) };
    (caller.clone(), Arc::new(script))
}
