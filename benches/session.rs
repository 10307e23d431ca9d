//! What a `Session` costs for each request, without sockets: pipelines of GET and of SET, with no
//! policy and with `recommended.toml`.

use std::cell::RefCell;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use criterion::{Criterion, Throughput};
use keyweir::cache::ReadCache;
use keyweir::client::Client;
use keyweir::clock::Moment;
use keyweir::policy::{LivePolicy, Rejected};
use keyweir::resp::{write_bulk, write_request};
use keyweir::session::{BatchContext, Session, Shared};
use keyweir::stats::Stats;

const PIPELINE: usize = 16;
/// Far more keys than the hot-key sketch tracks, as in a real cache.
const KEYS: usize = 100_000;
const VALUE: [u8; 100] = [b'v'; 100];
const RECOMMENDED: &str = include_str!("../config/policies/recommended.toml");

/// Pipelines that together name every key once, and the replies to one of them.
struct Workload {
    pipelines: Vec<Vec<u8>>,
    replies: Vec<u8>,
}

impl Workload {
    fn new(command: &str) -> Self {
        let mut pipelines = vec![Vec::new(); KEYS / PIPELINE];
        for number in 0..KEYS {
            let key = format!("key:{:012}", number * 7919 % KEYS);
            let args = [command.as_bytes(), key.as_bytes(), &VALUE];
            let count = if command == "GET" { 2 } else { 3 };
            write_request(&mut pipelines[number / PIPELINE], &args[..count]);
        }
        let mut reply = Vec::new();
        match command {
            "GET" => write_bulk(&mut reply, &VALUE),
            _ => reply.extend_from_slice(b"+OK\r\n"),
        }
        Self { pipelines, replies: reply.repeat(PIPELINE) }
    }
}

fn main() -> Result<(), Rejected> {
    let mut criterion = Criterion::default().configure_from_args();
    for command in ["GET", "SET"] {
        let workload = Workload::new(command);
        for (name, policy) in [("no-policy", ""), ("recommended", RECOMMENDED)] {
            let policy = LivePolicy::from_text(policy)?;
            measure(&mut criterion, &format!("{command}/{name}"), &workload, policy);
        }
    }
    criterion.final_summary();
    Ok(())
}

fn measure(criterion: &mut Criterion, name: &str, workload: &Workload, policy: LivePolicy) {
    let shared = &Shared::new(Arc::new(policy), Arc::default(), Arc::default(), Default::default());
    let (policy, stats) = (&shared.policy.current(), &mut Stats::default());
    let reads = &RefCell::new(ReadCache::new(Arc::clone(&shared.cache)));
    let ctx = &mut BatchContext { now: Moment::now(), node: 0, shared, policy, stats, reads };
    let mut session = Session::new(Client::new(None), false);
    let mut pipelines = workload.pipelines.iter().cycle();
    let mut group = criterion.benchmark_group("session");
    group.throughput(Throughput::Elements(PIPELINE as u64)).bench_function(name, |bencher| {
        bencher.iter(|| {
            black_box(session.on_client(pipelines.next().map_or(&[], Vec::as_slice), ctx));
            ctx.now = ctx.now + Duration::from_micros(20);
            black_box(session.on_upstream(&workload.replies, ctx));
        });
    });
    group.finish();
}
