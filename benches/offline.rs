//! `survey`, `purge` and `analyze` at full size: right answers, gentleness, speed and memory.
//!
//! `cargo bench --bench offline [-- survey|cluster|purge|purge-cluster|analyze]`. A wrong answer ends the run.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../tests/it/support/mod.rs"]
pub mod support;

use std::fs;
use std::io::{BufWriter, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use keyweir::units::Size;
use serde_json::Value as Json;
use support::{Client, Cluster, Process, Redis, Signal, keyweir_command};

const KEYS: usize = 1_000_000;
/// The bystander's latency is taken in turns of this length, with the walk running and stopped,
/// so that both figures see the same machine.
const TURN: Duration = Duration::from_secs(2);

fn main() {
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|arg| !arg.starts_with('-')));
    let parts: [(&str, fn()); 5] = [
        ("survey", survey),
        ("cluster", cluster),
        ("purge", purge),
        ("purge-cluster", purge_cluster),
        ("analyze", analyze),
    ];
    for (name, part) in parts {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            part();
        }
    }
}

struct Run {
    report: Json,
    seconds: f64,
    peak_memory: Size,
}

/// Runs keyweir to its end, and `meanwhile` again and again.
fn run(args: &[&str], mut meanwhile: impl FnMut(&Process)) -> Run {
    let start = Instant::now();
    let mut process = Process::spawn(keyweir_command().args(args).arg("--json"));
    let mut peak = 0;
    while process.is_running() {
        // A process that has just ended has no such line.
        let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak = line.map_or(peak, |line| line.trim_end_matches("kB").trim().parse().unwrap());
        meanwhile(&process);
    }
    let seconds = start.elapsed().as_secs_f64();
    Run {
        report: serde_json::from_str(&process.log()).unwrap(),
        seconds,
        peak_memory: Size(peak << 10),
    }
}

fn doze(_: &Process) {
    sleep(Duration::from_millis(5));
}

/// Strings with and without a TTL, and small hashes. A node of a cluster takes those that are its own.
fn fill(primaries: &[Redis], keys: std::ops::Range<usize>) {
    let write = |n: usize| match n % 10 {
        0 => format!("HSET user:{n}:profile name n{n} city c"),
        1..=4 => format!("SET session:{n} {n} EX {}", 7_200 + n * 7 % 500_000),
        _ => format!("SET product:{n} {n}"),
    };
    for mut client in primaries.iter().map(Redis::client) {
        for start in keys.clone().step_by(10_000) {
            client.pipeline((start..keys.end.min(start + 10_000)).map(write));
        }
    }
}

/// Adds ten keys of both kinds, and returns their names in the order of their exact memory.
fn add_big_keys(primaries: &[Redis]) -> Vec<String> {
    let mut sized = Vec::new();
    for (n, mut client) in (1..=10).flat_map(|n| primaries.iter().map(move |it| (n, it.client()))) {
        let members = String::from_iter((0..n * 10_000).map(|member| format!(" member:{member}")));
        let write = if n % 2 == 0 {
            format!("SADD big:{n}{members}")
        } else {
            format!("SETRANGE big:{n} {} x", n << 20)
        };
        if !client.run(&write).is_error() {
            sized.push((-client.run(&format!("MEMORY USAGE big:{n} SAMPLES 0")).integer(), n));
        }
    }
    sized.sort_unstable();
    sized.iter().map(|(_, n)| format!("big:{n}")).collect()
}

/// Times a GET about each millisecond, for one turn.
fn bystand(client: &mut Client, latencies: &mut Vec<Duration>) {
    let turn = Instant::now();
    while turn.elapsed() < TURN {
        sleep(Duration::from_micros(fastrand::u64(500..1_500)));
        let start = Instant::now();
        assert!(!client.run("GET {b}ystander").is_error());
        latencies.push(start.elapsed());
    }
}

/// Runs a walk at its default rate beside another client. Returns its report, and its figures.
fn beside_bystander(redis: &Redis, args: &[&str]) -> (Json, String) {
    let mut client = redis.client();
    let (mut idle, mut busy, mut stopped) = (Vec::new(), Vec::new(), Duration::ZERO);
    let run = run(&[args, &["--upstream", &redis.address()]].concat(), |walk| {
        bystand(&mut client, &mut busy);
        // One turn in four is enough for the idle figure.
        if idle.len() * 4 < busy.len() {
            walk.signal(Signal::STOP);
            bystand(&mut client, &mut idle);
            walk.signal(Signal::CONT);
            // The walk takes the stop for a slow server, and backs off.
            sleep(TURN);
            stopped += TURN;
        }
    });
    let [idle, busy] = [idle, busy].map(|mut latencies| {
        latencies.sort_unstable();
        latencies[latencies.len() * 99 / 100]
    });
    let figures = format!(
        "{:.0} s, peak memory {}; bystander's p99 {busy:.0?}, idle {idle:.0?} ({:.2} times)",
        run.seconds - stopped.as_secs_f64(),
        run.peak_memory,
        busy.div_duration_f64(idle),
    );
    (run.report, figures)
}

fn count_keys(primaries: &[Redis]) -> i64 {
    primaries.iter().map(|redis| redis.run("DBSIZE").integer()).sum()
}

fn survey_in_full(title: &str, primaries: &[Redis]) {
    let biggest = add_big_keys(primaries);
    let keys = count_keys(primaries);
    let (report, figures) = beside_bystander(&primaries[0], &["survey"]);
    assert_eq!(report["keyspace"]["keys"], keys);
    let found = report["big_keys"].as_array().unwrap().iter().map(|key| key["key"].as_str());
    assert_eq!(Vec::from_iter(found.flatten().take(10)), biggest);
    println!("{title}: {keys} keys and the ten biggest are right; {figures}");
}

/// Deletes the products, which are half of the keys, and three keys with awkward names.
fn purge_in_full(title: &str, primaries: &[Redis]) {
    let odd_names: [&[u8]; 3] = [b"product:a session:1", b"product:\n", b"product:\0\xff"];
    for mut client in primaries.iter().map(Redis::client) {
        odd_names.iter().for_each(|name| drop(client.call(&[&b"SET"[..], name, b"v"])));
    }
    let (before, matching) = (count_keys(primaries), (KEYS / 2 + odd_names.len()) as i64);
    let (report, figures) =
        beside_bystander(&primaries[0], &["purge", "--match", "product:*", "--yes"]);
    assert_eq!(report["changed"], matching);
    assert_eq!(count_keys(primaries), before - matching);
    assert!(primaries.iter().all(|redis| redis.run("KEYS product:*").items().is_empty()));
    println!("{title}: exactly {matching} of {before} keys are gone; {figures}");
}

fn purge() {
    let redis = [Redis::start()];
    redis[0].fill_keys("small", KEYS / 100);
    let small =
        run(&["purge", "--upstream", &redis[0].address(), "--match", "small:*", "--yes"], doze);
    println!("purge: {} keys, peak memory {}", small.report["changed"], small.peak_memory);
    fill(&redis, 0..KEYS);
    purge_in_full("purge", &redis);
}

fn purge_cluster() {
    let cluster = Cluster::start();
    fill(&cluster.nodes[..3], 0..KEYS);
    purge_in_full("purge-cluster", &cluster.nodes[..3]);
}

fn survey() {
    let redis = [Redis::start()];
    fill(&redis, 0..KEYS / 10);
    let small = run(&["survey", "--upstream", &redis[0].address(), "--rate", "100000"], doze);
    println!(
        "survey: {} keys, peak memory {}",
        small.report["keyspace"]["keys"], small.peak_memory
    );
    fill(&redis, KEYS / 10..KEYS);
    survey_in_full("survey", &redis);
}

fn cluster() {
    let cluster = Cluster::start();
    fill(&cluster.nodes[..3], 0..KEYS);
    survey_in_full("cluster", &cluster.nodes[..3]);
}

/// Half the requests go to keys that are never seen again, from a thousand connections.
fn analyze() {
    let mut random = fastrand::Rng::with_seed(1);
    for lines in [500_000, 5_000_000] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut out = BufWriter::new(file.as_file());
        for n in 0..lines {
            let (time, peer) = (1_700_000_000_000_000 + n * 200, random.u32(..1_000));
            let (seconds, micros) = (time / 1_000_000_u64, time % 1_000_000);
            write!(out, "{seconds}.{micros:06} [0 10.0.0.{}:{}] ", peer % 20, 40_000 + peer)
                .unwrap();
            match n % 10 {
                0..5 => writeln!(out, r#""GET" "product:{}""#, 10_000 / random.u32(1..10_000)),
                5..8 => writeln!(out, r#""HGETALL" "user:{n}:profile""#),
                _ => writeln!(
                    out,
                    r#""SET" "session:{:032x}" "\x80\x04{n:0100}" "EX" "600""#,
                    random.u128(..)
                ),
            }
            .unwrap();
        }
        out.flush().unwrap();
        let run = run(&["analyze", file.path().to_str().unwrap()], doze);
        assert_eq!(run.report["traffic"]["requests"], lines);
        assert_eq!(run.report["hot_keys"][0]["key"], "product:1");
        let rate = lines as f64 / run.seconds;
        println!("analyze: {lines} lines, {rate:.0} a second, peak memory {}", run.peak_memory);
    }
}
