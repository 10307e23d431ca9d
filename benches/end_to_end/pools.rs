//! What an app feels: throughput and latency by the size of its connection pool.
//!
//! Nothing is pinned to a CPU here, because nothing is pinned in a pod.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use crate::load::RoundTrips;
use crate::support::{Finished, Process, Redis};
use crate::table::{Figure, alternate, heading, number, row};
use crate::targets::{Target, haproxy};

const POOL_SIZES: [u32; 7] = [1, 4, 8, 12, 20, 50, 200];
const REQUESTS: u32 = 15_000;
const BYSTANDER_TIME: Duration = Duration::from_millis(1500);

pub fn compare(rounds: usize) {
    let redis = Redis::start();
    let upstream = redis.address();
    let targets = [
        haproxy(&upstream),
        Target::unpinned_keyweir(&upstream, &[], None),
        Target::unpinned_keyweir(&upstream, &["--multiplex"], None),
    ];
    let method = format!(
        "Each connection sends one GET at a time, {REQUESTS} in all. The bystander sends a GET each \
         millisecond, beside four clients with pipelines of 20,000. haproxy's latencies are in ms, \
         and keyweir's figures are multiples of haproxy's."
    );
    let columns = [
        &["Connections"][..],
        &["haproxy: requests/s", "p50", "p99"],
        &["keyweir: requests/s", "p50", "p99"],
        &["`--multiplex`: requests/s", "p50", "p99"],
    ];
    heading("Pool sizes", &method, &columns.concat());
    for size in POOL_SIZES {
        print(&size.to_string(), &alternate(rounds, &targets, |target| pool(target, size)));
    }
    print("A bystander", &alternate(rounds, &targets, bystander));
}

/// The first target's own figures, and then each other target's as multiples of those.
fn print(name: &str, results: &[[Figure; 3]]) {
    let (relay, proxies) = results.split_first().unwrap();
    let own = relay.iter().map(|figure| number(figure.median()));
    let pairs = proxies.iter().flat_map(|figures| figures.iter().zip(relay));
    row(name, &Vec::from_iter(own.chain(pairs.map(|(figure, base)| figure.relative_to(base)))));
}

fn gets(target: &Target, options: &str) -> Command {
    let mut command = Command::new("redis-benchmark");
    command.args(["--csv", "-h", "127.0.0.1", "-p", &target.port().to_string()]);
    command.args(options.split(' ')).args(["GET", "key:__rand_int__"]);
    command
}

/// Requests a second, and the p50 and p99 in milliseconds.
fn pool(target: &Target, connections: u32) -> [f64; 3] {
    let finished =
        Finished::of(&mut gets(target, &format!("-c {connections} -n {REQUESTS} -r 1000")));
    let mut lines = finished.success().lines().filter(|line| line.starts_with('"'));
    let (header, values) = (lines.next().unwrap(), lines.next().unwrap());
    ["rps", "p50_latency_ms", "p99_latency_ms"].map(|wanted| {
        let mut cells = header.split(',').zip(values.split(','));
        let (_, value) = cells.find(|(name, _)| name.trim_matches('"') == wanted).unwrap();
        value.trim_matches('"').parse().unwrap()
    })
}

/// The same three figures, for a light client beside deep pipelines.
fn bystander(target: &Target) -> [f64; 3] {
    let mut pipelines =
        Process::spawn(&mut gets(target, "-c 4 -P 20000 -n 100000000 -r 100000000"));
    // Gives the pipelines time to fill every buffer on their way.
    thread::sleep(Duration::from_millis(300));
    let (started, pause) = (Instant::now(), Duration::from_millis(1));
    let trips = RoundTrips::time(target.port(), pause, || started.elapsed() < BYSTANDER_TIME);
    let rate = trips.count() as f64 / started.elapsed().as_secs_f64();
    assert!(pipelines.is_running(), "the pipelines ended early: {}", pipelines.log());
    [rate, trips.percentile(50.0) / 1e3, trips.percentile(99.0) / 1e3]
}
