//! How long one client waits.

use std::thread;
use std::time::{Duration, Instant};

use crate::load::{self, RoundTrips};
use crate::support::{Keyweir, Redis};
use crate::table::{Figure, alternate, heading, number, row};
use crate::targets::{Target, pinned_redis};

pub const MILLION: usize = 1_000_000;
/// What the page asks for, every other second.
const PAGE_REQUEST: &str = "/api/v1/overview?window=5m&limit=100";

pub fn added(rounds: usize) {
    let redis = pinned_redis();
    load::fill(&redis);
    let targets = Target::all(&redis);
    let results = alternate(rounds, &targets, |(_, target)| {
        let trips = RoundTrips::time_for(target, Duration::from_millis(400));
        [50.0, 99.0].map(|percent| trips.percentile(percent))
    });
    let method = "One client, one GET of 100 bytes at a time. Round trips in µs.";
    heading("Added latency", method, &["", "p50", "added", "p99", "added"]);
    for ((name, _), figures) in targets.iter().zip(&results) {
        let cells = figures.iter().zip(&results[0]).flat_map(|(figure, direct)| {
            [figure.with_spread(), format!("{:+.1}", figure.median() - direct.median())]
        });
        row(name, &Vec::from_iter(cells));
    }
}

pub fn scrapes(rounds: usize) {
    let redis = pinned_redis();
    load::fill(&redis);
    let target = Target::keyweir(&redis, &[], None);
    let Target::Keyweir(proxy) = &target else { unreachable!() };
    load::read_distinct(&mut proxy.client(), 0..MILLION);
    let cases = [("Unwatched", false), ("Scraped each second, page open", true)];
    let results = alternate(rounds, &cases, |(_, watched)| {
        thread::scope(|scope| {
            let timing = scope.spawn(|| RoundTrips::time_for(&target, Duration::from_secs(2)));
            for second in (0..2).filter(|_| *watched) {
                thread::sleep(Duration::from_millis(500));
                assert_eq!(proxy.get("/metrics").status, 200);
                assert!(second > 0 || proxy.get(PAGE_REQUEST).status == 200);
                thread::sleep(Duration::from_millis(500));
            }
            let trips = timing.join().unwrap();
            [50.0, 99.0, 99.9, 100.0].map(|percent| trips.percentile(percent))
        })
    });
    let method =
        "One client, with the rankings full and all of keyweir on one CPU. Round trips in µs.";
    heading("Latency while watched", method, &["", "p50", "p99", "p99.9", "Worst"]);
    for ((name, _), figures) in cases.iter().zip(&results) {
        row(name, &figures.each_ref().map(Figure::with_spread));
    }
}

pub fn rewrites(rounds: usize) {
    let redis = Redis::start();
    redis.fill_keys("item", MILLION);
    redis.fill_hash("hash", MILLION);
    redis.fill_set("set", MILLION);
    let reads = ["KEYS item:*", "HGETALL hash", "SMEMBERS set"].map(|command| (command, MILLION));
    compare_scans("A bystander's worst wait", &redis.address(), &reads, rounds);
}

/// Times each read with and without a `scan` rule. A read is a command and the fewest bytes that its
/// reply must have.
pub fn compare_scans(title: &str, upstream: &str, reads: &[(&str, usize)], rounds: usize) {
    // With `block`, a scan that gives up fails the run, and is not mistaken for a slow one.
    let policy = "[[rule]]\nname = 'pages'\naction = 'scan'\nfallback = 'block'";
    let proxies =
        [Keyweir::before(upstream).start(), Keyweir::before(upstream).policy(policy).start()];
    heading(
        title,
        "One client walks a million elements while a bystander sends a GET each millisecond, both \
         through keyweir. The first three columns are the bystander's worst wait. Times in ms.",
        &["", "Native", "Scanned", "of native", "Reader, native", "Reader, scanned", "of native"],
    );
    for &(command, least_bytes) in reads {
        let results = alternate(rounds, &proxies, |proxy| wait_during(proxy, command, least_bytes));
        let ([native, native_reader], [rewritten, reader]) = (&results[0], &results[1]);
        let waits = [native.with_spread(), rewritten.with_spread(), rewritten.relative_to(native)];
        let readers = [
            number(native_reader.median()),
            number(reader.median()),
            reader.relative_to(native_reader),
        ];
        row(&format!("`{command}`"), &[waits, readers].concat());
    }
}

/// The bystander's worst wait and the reader's whole time, in milliseconds.
fn wait_during(proxy: &Keyweir, command: &str, least_bytes: usize) -> [f64; 2] {
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            // Lets the bystander connect first.
            thread::sleep(Duration::from_millis(50));
            let started = Instant::now();
            let reply = proxy.client().run_raw(command);
            assert!(
                reply.starts_with(b"*") && reply.len() > least_bytes,
                "{}",
                reply.escape_ascii()
            );
            started.elapsed()
        });
        let pause = Duration::from_millis(1);
        let trips = RoundTrips::time(proxy.port.number, pause, || !reader.is_finished());
        [trips.percentile(100.0) / 1e3, reader.join().unwrap().as_secs_f64() * 1e3]
    })
}
