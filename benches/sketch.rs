//! What counting costs: the sketch alone, a whole request, and the work done under a worker's lock.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use criterion::Criterion;
use keyweir::client::Client;
use keyweir::clock::Moment;
use keyweir::command::Command;
use keyweir::key::Naming;
use keyweir::resp::{OwnedRequest, Shape};
use keyweir::sketch::{Sketch, Weight};
use keyweir::stats::{Call, DEFAULT_WINDOW, Handling, Intent, KeyUse, Reply, Stats};

const KEYS: f64 = 100_000.0;
const WEIGHT: Weight = Weight { requests: 1, bytes: 100 };
const PIPELINE: usize = 16;

/// The number of the key that a random number from 0 to 1 picks.
type Pick = fn(f64) -> f64;
const TRAFFIC: [(&str, Pick); 2] = [("uniform", |at| at * KEYS), ("zipf", |at| KEYS.powf(at))];

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (traffic, pick) in TRAFFIC {
        let mut random = fastrand::Rng::with_seed(1);
        let name = |_| format!("key:{:012}", pick(random.f64()) as u64);
        let names: String = (0..1 << 18).map(name).collect();
        let keys = || names.as_bytes().chunks(16).cycle();

        let (mut sketch, hasher) = (Sketch::<()>::default(), ahash::RandomState::new());
        let mut next = keys();
        criterion.bench_function(&format!("sketch/{traffic}"), |bencher| {
            bencher.iter(|| {
                next.next().map(|key| sketch.add(hasher.hash_one(key), key, WEIGHT).is_some())
            });
        });

        let value = "v".repeat(100);
        let get = Shape { kind: b'$', number: 100, bytes: 108 };
        let set = Shape { kind: b'+', number: 0, bytes: 5 };
        for (args, shape) in [(&["get", "key"][..], get), (&["set", "key", &value], set)] {
            let (mut worker, mut next) = (Worker::new(args, shape), keys());
            criterion.bench_function(&format!("{}/{traffic}", args[0]), |bencher| {
                bencher.iter(|| next.next().map(|key| worker.record(key)));
            });
            if args[0] == "get" {
                let naming = Naming::default();
                criterion.bench_function(&format!("snapshot/{traffic}"), |bencher| {
                    bencher.iter(|| worker.stats.snapshot(worker.now, DEFAULT_WINDOW, 20, &naming));
                });
            }
        }
    }
    criterion.final_summary();
}

/// Fifty connections that take turns with a pipeline each, at 500,000 requests a second of the
/// counts' own clock, so that the closing of slices is part of the cost.
struct Worker {
    stats: Stats,
    now: Moment,
    clients: Vec<Arc<Client>>,
    request: OwnedRequest,
    command: Command,
    shape: Shape,
    calls: usize,
}

impl Worker {
    fn new(args: &[&str], shape: Shape) -> Self {
        let request = OwnedRequest::new(args);
        let command = Command::of(&request.view());
        let clients = (0..50).map(|_| Arc::new(Client::new(None))).collect();
        Self {
            stats: Stats::default(),
            now: Moment::now(),
            clients,
            request,
            command,
            shape,
            calls: 0,
        }
    }

    fn record(&mut self, name: &[u8]) {
        self.calls += 1;
        // All replies of one read have the same time.
        self.now.0 += if self.calls.is_multiple_of(PIPELINE) { 2 * PIPELINE as u64 } else { 0 };
        let (batch, request) = (self.calls / PIPELINE, black_box(self.request.view()));
        let latency = Some(Duration::from_micros(200 + batch as u64 % 512));
        let call = Call {
            at: self.now,
            client: &self.clients[batch % self.clients.len()],
            node: 0,
            db: 0,
            resp3: false,
            command: self.command,
            intent: Intent::of(self.command, &request),
            handling: Handling::Forwarded,
            subject: &[],
            aborted: false,
            bytes_in: request.wire_len() as u64,
            reply: Some(Reply {
                shape: self.shape,
                latency,
                held: Duration::ZERO,
                waited_for_client: false,
                scan_micros: 0,
                error_code: None,
            }),
        };
        let value_bytes = request.arg_len(2).unwrap_or(0) as u64;
        let key = KeyUse {
            name,
            write: value_bytes > 0,
            bytes_in: call.bytes_in,
            value_bytes,
            bytes_out: self.shape.bytes,
            part: Some(self.shape),
        };
        self.stats.record_key(black_box(&call), black_box(&key));
        self.stats.record_call(black_box(&call));
    }
}
