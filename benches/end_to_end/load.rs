//! The load: `redis-benchmark` for throughput, and one timed client for latency.

use std::iter;
use std::ops::Range;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use crate::support::{Client, Finished, Process, Redis, request};
use crate::targets::{Cpu, Target};

/// How many keys [`fill`] makes.
pub const KEYS: usize = 100_000;

/// The name that `redis-benchmark` gives to a key.
fn key(number: usize) -> String {
    format!("key:{number:012}")
}

/// Makes [`KEYS`] values of 100 bytes, and a list `list` of 1,000 items.
pub fn fill(redis: &Redis) {
    let (mut client, value) = (redis.client(), "x".repeat(100));
    client.pipeline((0..KEYS).map(|number| format!("SET {} {value}", key(number))));
    client.pipeline((0..1_000).map(|number| format!("RPUSH list element-{number}")));
}

/// Returns requests per second, then the proxy's and Redis's CPU microseconds for each request.
pub fn run(redis: &Redis, target: &Target, requests: u32, options: &str) -> [f64; 3] {
    let cpu_times = || {
        [target.process(), Some(&redis.process)]
            .map(|one| one.map_or(Duration::ZERO, Process::cpu_time))
    };
    let mut command = Command::new("taskset");
    command.args(["-c", &Cpu::Load.number(), "redis-benchmark", "--csv", "-h", "127.0.0.1"]);
    command.args(["-p", &target.port().to_string(), "-n", &requests.to_string()]);
    let before = cpu_times();
    let finished = Finished::of(command.args(options.split(' ')));
    let after = cpu_times();
    let rate = finished.success().lines().last().unwrap().split("\",\"").nth(1).unwrap();
    let each =
        |index: usize| (after[index] - before[index]).as_secs_f64() * 1e6 / f64::from(requests);
    [rate.parse().unwrap(), each(0), each(1)]
}

/// Reads each of these keys once.
pub fn read_distinct(client: &mut Client, numbers: Range<usize>) {
    for start in numbers.clone().step_by(1_000) {
        let batch = start..numbers.end.min(start + 1_000);
        client.pipeline(batch.map(|number| format!("GET {}", key(number))));
    }
}

/// Round trips in microseconds, in rising order.
pub struct RoundTrips(Vec<f64>);

impl RoundTrips {
    /// Times one GET after another, with `pause` between them, for as long as `go_on` says.
    pub fn time(port: u16, pause: Duration, mut go_on: impl FnMut() -> bool) -> Self {
        let further = iter::from_fn(|| go_on().then_some(()));
        let keys = iter::once(()).chain(further).map(|()| key(fastrand::usize(..KEYS)));
        Self::time_keys(port, pause, keys)
    }

    /// Times a GET of each key.
    pub fn time_keys(port: u16, pause: Duration, keys: impl Iterator<Item = String>) -> Self {
        let mut client = Client::connect(&format!("127.0.0.1:{port}"));
        client.run("GET connected");
        let mut times = Vec::new();
        for key in keys {
            let get = request(&format!("GET {key}"));
            let sent = Instant::now();
            client.write(&get);
            client.read_raw();
            times.push(sent.elapsed().as_secs_f64() * 1e6);
            thread::sleep(pause);
        }
        times.sort_by(f64::total_cmp);
        Self(times)
    }

    /// [`RoundTrips::time`] without a pause, on the load's CPU.
    pub fn time_for(target: &Target, duration: Duration) -> Self {
        let port = target.port();
        let timed = thread::spawn(move || {
            Cpu::Load.take_this_thread();
            let started = Instant::now();
            Self::time(port, Duration::ZERO, || started.elapsed() < duration)
        });
        timed.join().unwrap()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn percentile(&self, percent: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * percent / 100.0).round() as usize]
    }
}
