//! What a proxy costs in CPU and memory.

use crate::load::{self, KEYS};
use crate::support::{Keyweir, Redis};
use crate::table::{alternate, heading, mebibytes, row};
use crate::targets::{Target, pinned_redis};

/// Name, number of requests, and options of `redis-benchmark`.
const WORKLOADS: [(&str, u32, &str); 6] = [
    ("One client", 8_000, "-c 1 -r 100000 -t get"),
    ("50 clients", 40_000, "-c 50 -r 100000 -t get"),
    ("Pipelined reads", 240_000, "-c 50 -P 16 -r 100000 -t get"),
    ("Pipelined writes", 200_000, "-c 50 -P 16 -r 100000 -d 100 -t set"),
    ("A value of 1 MiB", 400, "-c 4 GET value:1048576"),
    ("An array of 1,000 items", 2_000, "-c 4 LRANGE list 0 -1"),
];

const VALUE_SIZES: [u32; 4] = [100, 10_000, 100_000, 1 << 20];

fn filled_redis() -> Redis {
    let redis = pinned_redis();
    load::fill(&redis);
    for size in VALUE_SIZES {
        redis.run(&format!("SET value:{size} {}", "x".repeat(size as usize)));
    }
    redis
}

pub fn proxies(rounds: usize) {
    let redis = filled_redis();
    let targets = Target::all(&redis);
    for (name, requests, options) in WORKLOADS {
        let results =
            alternate(rounds, &targets, |(_, target)| load::run(&redis, target, requests, options));
        let ([direct_rate, ..], [_, relay_cpu, _]) = (&results[0], &results[1]);
        heading(
            name,
            &format!("`redis-benchmark -n {requests} {options}`. CPU is in µs for each request."),
            &["", "Requests/s", "of direct", "Proxy CPU", "of haproxy", "Redis CPU"],
        );
        for ((name, target), [rate, cpu, redis_cpu]) in targets.iter().zip(&results) {
            let own = target.process().map(|_| (cpu.with_spread(), cpu.relative_to(relay_cpu)));
            let (cpu, of_relay) = own.unwrap_or_default();
            let of_direct = rate.relative_to(direct_rate);
            row(name, &[rate.with_spread(), of_direct, cpu, of_relay, redis_cpu.with_spread()]);
        }
    }
    heading("Peak memory", "Resident, over all six workloads.", &["", "MiB"]);
    for (name, process) in targets.iter().filter_map(|(name, one)| Some((name, one.process()?))) {
        row(name, &[mebibytes(process.peak_memory())]);
    }
}

/// One line of a table of growth.
struct Step {
    size: u32,
    requests: u32,
    options: String,
    policy: Option<String>,
}

pub fn growth(rounds: usize) {
    let redis = filled_redis();
    let pipelined = |size, keys, policy| Step {
        size,
        requests: 160_000,
        options: format!("-c 50 -P 16 -r {keys} -t get"),
        policy,
    };
    let connections = [10, 50, 200, 1_000].map(|size| Step {
        size,
        requests: 25_000,
        options: format!("-c {size} -r {KEYS} -t get"),
        policy: None,
    });
    let keys = [1, 1_000, 100_000, 100_000_000].map(|size| pipelined(size, size as usize, None));
    let rules = [0, 10, 100, 1_000].map(|size| pipelined(size, KEYS, Some(rules(size))));
    let values = VALUE_SIZES.map(|size| {
        let requests = (300_000_000 / size).min(15_000);
        Step { size, requests, options: format!("-c 4 GET value:{size}"), policy: None }
    });
    for (what, method, steps) in [
        ("Connections", "Unpipelined GETs.", connections),
        ("Keys", "Pipelined GETs of keys chosen evenly from this many.", keys),
        (
            "Rules",
            "Pipelined GETs. Each rule names GET and a key pattern that never matches.",
            rules,
        ),
        ("Value bytes", "Unpipelined GETs from four clients.", values),
    ] {
        let steps = steps.map(|step| (Target::keyweir(&redis, &[], step.policy.as_deref()), step));
        let results = alternate(rounds, &steps, |(target, step)| {
            load::run(&redis, target, step.requests, &step.options)
        });
        let columns = [what, "Requests/s", "CPU µs/request", "of the first", "Peak MiB"];
        heading(&format!("Growth with {}", what.to_lowercase()), method, &columns);
        for ((target, step), [rate, cpu, _]) in steps.iter().zip(&results) {
            let peak = mebibytes(target.process().unwrap().peak_memory());
            let of_first = cpu.relative_to(&results[0][1]);
            row(&step.size.to_string(), &[rate.with_spread(), cpu.with_spread(), of_first, peak]);
        }
    }
}

fn rules(count: u32) -> String {
    String::from_iter((0..count).map(|number| {
        format!(
            "[[rule]]\nname = 'rule-{number}'\ncommands = ['GET']\n\
             keys = ['tenant{number}:*']\naction = 'block'\n"
        )
    }))
}

pub fn memory() {
    const MILLION: usize = 1_000_000;
    let redis = Redis::start();
    let method = "GETs through a new proxy, with a scrape after each million. \
        Resident memory at its peak, in the median of five runs.";
    heading("Memory and distinct keys", method, &["Distinct keys", "Requests", "MiB"]);
    // The third row shows how much of the last is owed to the longer run, and not to the keys.
    for (keys, requests) in [(0, 0), (1, 1), (1, 10), (10, 10)] {
        let mut peaks = [(); 5].map(|()| {
            let proxy = Keyweir::start(&redis);
            proxy.metrics();
            for million in (0..keys).cycle().take(requests) {
                load::read_distinct(
                    &mut proxy.client(),
                    million * MILLION..(million + 1) * MILLION,
                );
                proxy.metrics();
            }
            proxy.process.peak_memory()
        });
        peaks.sort_unstable();
        let requests = (requests * MILLION).to_string();
        row(&(keys * MILLION).to_string(), &[requests, mebibytes(peaks[2])]);
    }
}
