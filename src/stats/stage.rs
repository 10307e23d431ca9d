//! Plays traffic into a [`Stats`] on a clock of its own, for tests.

use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::client::Client;
use crate::command::Command;
use crate::key::{Naming, shorten};
use crate::resp::{OwnedRequest, Shape};

/// The start of a minute.
pub const START: Moment = Moment(1_800_000_000_000_000);
pub const OK: Shape = Shape { kind: b'+', number: 0, bytes: 5 };
pub const NULL: Shape = Shape { kind: b'$', number: -1, bytes: 5 };

pub fn bulk(length: u64) -> Shape {
    Shape { kind: b'$', number: length as i64, bytes: length + 8 }
}

pub fn integer(number: u64) -> Shape {
    Shape { kind: b':', number: number as i64, bytes: 4 }
}

pub fn array(items: u64) -> Shape {
    Shape { kind: b'*', number: items as i64, bytes: 10 * items + 4 }
}

/// The public fields apply to the calls that follow.
pub struct Stage {
    pub stats: Stats,
    pub now: Moment,
    pub node: u16,
    pub resp3: bool,
    pub latency: Duration,
    /// False for the commands of a transaction, and for those that block.
    pub has_latency: bool,
    pub held: Duration,
    pub handling: Handling,
    pub aborted: bool,
    /// Whether each call's time is counted at once, without waiting for replies that came with it.
    pub settles: bool,
    pub uses_fast_path: bool,
    /// How many identical calls each call on the fast path stands for.
    pub times: u64,
    pub client: Arc<Client>,
}

impl Default for Stage {
    fn default() -> Self {
        let nodes = Arc::new(|node| (node > 0).then(|| format!("10.0.0.{node}:6379")));
        Self::on(Stats::new(START, Thresholds::default(), &Naming::default(), nodes))
    }
}

impl Stage {
    pub fn on(stats: Stats) -> Self {
        let (latency, handling) = (Duration::from_micros(200), Handling::Forwarded);
        let client = Arc::new(Client { name: b"web".to_vec(), ..Client::new(None) });
        Self {
            stats,
            now: START,
            node: 0,
            resp3: false,
            latency,
            has_latency: true,
            held: Duration::ZERO,
            handling,
            aborted: false,
            settles: true,
            uses_fast_path: true,
            times: 1,
            client,
        }
    }

    pub fn client(&mut self, name: &str) -> &mut Self {
        self.client = Arc::new(Client { name: name.into(), ..Client::new(None) });
        self
    }

    pub fn wait(&mut self, milliseconds: u64) -> &mut Self {
        self.now = self.now + Duration::from_millis(milliseconds);
        if self.settles {
            self.stats.settle(self.now);
        }
        self
    }

    /// Runs a call whose reply takes so much longer than usual, and moves the clock past it.
    pub fn slow(&mut self, line: &str, reply: Shape, milliseconds: u64) -> &mut Self {
        let usual = self.latency;
        self.latency += Duration::from_millis(milliseconds);
        self.now = self.now + self.latency;
        self.run(line, reply).latency = usual;
        self
    }

    pub fn run(&mut self, line: &str, reply: Shape) -> &mut Self {
        self.call(line, Some(reply), None)
    }

    pub fn fail(&mut self, line: &str, code: &str) -> &mut Self {
        self.call(line, Some(Shape { kind: b'-', number: 0, bytes: 30 }), Some(code.as_bytes()))
    }

    pub fn call(
        &mut self,
        line: &str,
        shape: Option<Shape>,
        error_code: Option<&[u8]>,
    ) -> &mut Self {
        self.call_words(&Vec::from_iter(line.split(' ').map(str::as_bytes)), shape, error_code)
    }

    /// [`Stage::call`] for arguments that hold any bytes.
    pub fn call_words(
        &mut self,
        words: &[&[u8]],
        shape: Option<Shape>,
        error_code: Option<&[u8]>,
    ) -> &mut Self {
        let request = OwnedRequest::new(words);
        let request = request.view();
        let command = Command::of(&request);
        let subject = command.script(&request);
        let pattern = request.arg(1).filter(|_| command.name() == "keys");
        let call = Call {
            at: self.now,
            client: &self.client,
            node: self.node,
            db: 0,
            resp3: self.resp3,
            command,
            intent: Intent::of(command, &request),
            handling: self.handling,
            subject: subject.as_ref().map_or(pattern.unwrap_or_default(), |name| name.as_bytes()),
            aborted: self.aborted,
            bytes_in: request.wire_len() as u64,
            reply: shape.map(|shape| Reply {
                shape,
                latency: Some(self.latency).filter(|_| self.has_latency),
                held: self.held,
                waited_for_client: false,
                scan_micros: 0,
                error_code,
            }),
        };
        let keys = command.keys(&request).count() as u64;
        let run_reply = shape.filter(|_| self.uses_fast_path && keys == 1);
        for key in command.keys(&request) {
            let used = KeyUse {
                name: &shorten(key.name),
                write: key.write,
                bytes_in: call.bytes_in / keys,
                value_bytes: (2..request.count())
                    .filter_map(|at| request.arg_len(at))
                    .max()
                    .unwrap_or(0) as u64,
                bytes_out: shape.map_or(0, |shape| shape.bytes / keys),
                part: shape.filter(|_| keys == 1),
            };
            let Some(reply) = run_reply else {
                self.stats.record_key(&call, &used);
                continue;
            };
            let KeyUse { name, write, bytes_in, value_bytes, .. } = used;
            let name_hash = crate::hash::of_bytes(name);
            let item =
                RunItem { name, name_hash, write, bytes_in, value_bytes, reply, times: self.times };
            self.stats.record_run(&call, std::iter::once(item));
        }
        if run_reply.is_none() {
            self.stats.record_call(&call);
        }
        if self.settles && !has_constant_cost(command) {
            self.stats.settle(self.now);
        }
        self
    }

    /// Takes `steps` steps, evenly over `seconds`.
    pub fn over(&mut self, seconds: u64, steps: u64, mut step: impl FnMut(&mut Self, u64)) {
        for number in 0..steps {
            step(self, number);
            self.now = self.now + Duration::from_micros(seconds * 1_000_000 / steps);
        }
    }

    pub fn window(&self, seconds: u64) -> Snapshot {
        self.stats.snapshot(self.now, Duration::from_secs(seconds), 100, &Naming::default().local())
    }

    /// The last minute, with names as the network sees them.
    pub fn masked(&self) -> Snapshot {
        self.stats.snapshot(self.now, DEFAULT_WINDOW, 100, &Naming::default())
    }

    /// What the history reads when a slice has just ended.
    pub fn last_slice(&mut self) -> Snapshot {
        let recent = Span { first: self.now - SLICE, last: self.now };
        let snapshot = self.stats.capture_closed(self.now).into_closed_snapshot(recent);
        snapshot.shown(0, &Naming::default(), &Thresholds::default())
    }

    /// The last minute, with plain names.
    pub fn snapshot(&self) -> Snapshot {
        self.window(60)
    }
}
