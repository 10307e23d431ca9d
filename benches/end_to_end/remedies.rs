//! What a `cache` rule saves, and what `cache` and `ttl` rules cost.

use std::iter::repeat_n;
use std::time::Duration;

use crate::load::{self, RoundTrips};
use crate::support::{Redis, Relay};
use crate::table::{alternate, heading, row};
use crate::targets::{Target, haproxy, pinned_redis};

const CACHE: &str = "[[rule]]\nname = 'cache'\nkeys = 'hot'\naction = 'cache'";
const TTL: &str = "[[rule]]\nname = 'ttl'\nkeys = '*'\naction = 'ttl'\ndefault_ttl = '1h'";
const DELAY: Duration = Duration::from_millis(1);

const READS: (u32, &str) = (400_000, "-c 50 -P 16 -r 100000 -t get");
const WRITES: (u32, &str) = (300_000, "-c 50 -P 16 -r 100000 -d 100 -t set");

pub fn compare(rounds: usize) {
    let redis = pinned_redis();
    load::fill(&redis);
    redis.run(&format!("SET hot {}", "x".repeat(100)));
    let [plain, cached, expiring] =
        [None, Some(CACHE), Some(TTL)].map(|policy| Target::keyweir(&redis, &[], policy));
    let relay = haproxy(&redis.address()).pinned();
    let columns = ["", "Compared with", "Its CPU", "CPU with the rule", "Ratio"];
    heading("The cost of remedies", "CPU is in µs for each request.", &columns);
    for (name, base_name, targets, (requests, options)) in [
        ("A cached key", "haproxy", [&relay, &cached], (50_000, "-c 50 GET hot")),
        ("The same, pipelined", "haproxy", [&relay, &cached], (400_000, "-c 50 -P 16 GET hot")),
        ("Reads that the `cache` rule does not match", "no rule", [&plain, &cached], READS),
        ("Writes that it does not match", "no rule", [&plain, &cached], WRITES),
        ("Writes that a `ttl` rule edits", "no rule", [&plain, &expiring], WRITES),
    ] {
        let results =
            alternate(rounds, &targets, |target| load::run(&redis, target, requests, options));
        let ([_, base, _], [_, cpu, _]) = (&results[0], &results[1]);
        let cells =
            [base_name.into(), base.with_spread(), cpu.with_spread(), cpu.relative_to(base)];
        row(name, &cells);
    }
    cached_latency(&redis, rounds);
}

fn cached_latency(redis: &Redis, rounds: usize) {
    let relay = Relay::unrecorded(&redis.address(), DELAY);
    let upstream = relay.address();
    let targets = [haproxy(&upstream), Target::unpinned_keyweir(&upstream, &[], Some(CACHE))];
    let results = alternate(rounds, &targets, |target| {
        let trips =
            RoundTrips::time_keys(target.port(), Duration::ZERO, repeat_n("hot".into(), 500));
        [trips.percentile(50.0), trips.percentile(99.0)]
    });
    let columns = ["Round trip, µs", "haproxy", "keyweir", "Ratio"];
    heading("A cached key with Redis 1 ms away", "One client sends one GET at a time.", &columns);
    for (name, (base, own)) in ["p50", "p99"].iter().zip(results[0].iter().zip(&results[1])) {
        row(name, &[base.with_spread(), own.with_spread(), own.relative_to(base)]);
    }
}
