//! Mixed load with faults, through a default proxy and a multiplexing one, each under a memory cap.
//!
//! Redis restarts and fails over, the policy reloads, Prometheus scrapes, history is written, and
//! clients stall or vanish. The policy has a rule of each action. Every reply must be the right one,
//! and memory and open files must stay flat.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../it/support/mod.rs"]
pub mod support;

mod clients;
mod exchanges;
mod hot_keys;

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tempfile::TempDir;

use clients::Shared;
use hot_keys::HotKeys;
use support::{Keyweir, Redis, Signal, eventually, keyweir};

const MIB: u64 = 1 << 20;
const MEMORY_CAP: u64 = 256 * MIB;
/// The rankings take memory as they fill, so a shorter run is held only to the cap.
const FLAT_FROM: Duration = Duration::from_secs(240);
/// Buffers come and go with the load.
const MEMORY_SLACK: u64 = 8 * MIB;
const STEADY_CLIENTS: usize = 6;
const HOT_KEY_READERS: u64 = 4;
/// A short run has its outages closer together, so that it has one of each kind.
const OUTAGE_EVERY: Duration = Duration::from_secs(20);
const SCRAPES_FOR_EACH_RELOAD: usize = 3;

struct Subject {
    name: &'static str,
    proxy: Keyweir,
    data_dir: TempDir,
    idle_files: usize,
    /// The highest readings in each quarter of the run.
    memory: [u64; 4],
    files: [usize; 4],
}

impl Subject {
    fn start(name: &'static str, redis: &Redis, flags: &[&str]) -> Self {
        let data_dir = TempDir::new().unwrap();
        let proxy = Keyweir::before(&redis.address()).policy(&exchanges::policy(0)).args(flags);
        let proxy = proxy.args(&["--data-dir", data_dir.path().to_str().unwrap()]).start();
        let cap = Rlimit { current: Some(MEMORY_CAP), maximum: Some(MEMORY_CAP) };
        prlimit(Pid::from_raw(proxy.process.pid() as i32), Resource::Data, cap).unwrap();
        let idle_files = proxy.process.open_files();
        Self { name, proxy, data_dir, idle_files, memory: [0; 4], files: [0; 4] }
    }

    fn tick(&mut self, tick: usize, quarter: usize) {
        let Self { proxy, memory, files, .. } = self;
        memory[quarter] = memory[quarter].max(proxy.process.memory());
        files[quarter] = files[quarter].max(proxy.process.open_files());
        assert_eq!(proxy.metrics().sum("keyweir_policy_last_reload_successful", &[]), 1.0);
        assert!(proxy.api("hot-keys")["keys"].is_array());
        if tick.is_multiple_of(SCRAPES_FOR_EACH_RELOAD) {
            let edition = tick / SCRAPES_FOR_EACH_RELOAD;
            proxy.save_policy(&exchanges::policy(edition));
            // The other editions are left for the proxy to notice.
            if edition.is_multiple_of(3) {
                proxy.process.signal(Signal::HUP);
            }
        }
    }

    /// Prints each quarter's highest readings, and compares the last quarter with the first half.
    fn judge(&self, duration: Duration) {
        let Self { name, proxy, data_dir, idle_files, memory, files } = self;
        let mebibytes = memory.map(|bytes| bytes as f64 / MIB as f64);
        println!("{name}: by quarter, at most {mebibytes:.1?} MiB and {files:?} open files");
        let metrics = proxy.metrics();
        for (metric, labels) in [
            ("rule_matches", &[("action", "scan")][..]),
            ("rule_matches", &[("action", "ttl")]),
            ("rule_held_requests", &[("action", "delay")]),
            ("rule_held_requests", &[("rule", "leased")]),
            ("cache_requests", &[("rule", "cached"), ("result", "hit")]),
            ("cache_requests", &[("rule", "coalesced"), ("result", "coalesced")]),
        ] {
            let count = metrics.sum(&format!("keyweir_{metric}_total"), labels);
            println!("  {count} {metric} {labels:?}");
            assert!(count > 0.0, "{name}: a remedy never ran");
        }
        keyweir(&["report", "--data-dir", data_dir.path().to_str().unwrap()]).success();
        let is_flat = memory[3] <= memory[0].max(memory[1]) + MEMORY_SLACK;
        assert!(is_flat || duration < FLAT_FROM, "{name}: memory grew");
        // Shared and tracking connections and a health check may stay open.
        eventually("the clients' files to be closed", || {
            proxy.process.open_files() <= idle_files + 10
        });
        assert!(!proxy.process.log().contains("panicked"), "{name} panicked");
    }
}

/// Redis fails over and restarts in turn. `successor` is the server after a failover.
fn keep_failing(
    redis: &mut Redis,
    successor: &mut Option<Redis>,
    interval: Duration,
    shared: &Shared,
) {
    let _stop = shared.stop_on_drop();
    let mut due = Instant::now() + interval;
    while shared.is_running() {
        thread::sleep(Duration::from_millis(100));
        if Instant::now() < due {
            continue;
        }
        match successor.take() {
            None => *successor = Some(fail_over(redis, shared)),
            Some(successor) => shared.outage(|| {
                drop(successor);
                thread::sleep(Duration::from_millis(500));
                redis.restart();
            }),
        }
        due = Instant::now() + interval;
        let kind = if successor.is_some() { "failover" } else { "restart" };
        println!("{kind} {}: {} replies so far", shared.outages(), shared.checked.load(SeqCst));
    }
}

/// Kills the primary, and returns the replica that has taken over its address.
fn fail_over(primary: &mut Redis, shared: &Shared) -> Redis {
    let port = primary.port.number;
    let replica = Redis::with_config(&format!("replicaof 127.0.0.1 {port}"));
    replica.wait_until_in_sync();
    shared.outage(|| {
        primary.process.kill();
        let takeover = ["REPLICAOF NO ONE", &format!("CONFIG SET port {port}")];
        assert_eq!(replica.client().pipeline(takeover), ["OK", "OK"]);
    });
    replica
}

fn main() {
    let duration = env::args().nth(1).and_then(|text| humantime::parse_duration(&text).ok());
    let Some(duration) = duration.filter(|duration| duration.as_secs() >= 30) else {
        eprintln!("expected a duration of 30s or more, such as 20m");
        std::process::exit(2);
    };
    // A sync through the disk would leave a file that the next restart loads.
    let mut redis = Redis::with_config("repl-diskless-sync yes");
    let mut successor = None;
    let mut subjects = [
        Subject::start("default", &redis, &[]),
        Subject::start("multiplexed", &redis, &["--multiplex", "--threads", "2"]),
    ];
    let started = Instant::now();
    let shared = &Shared::until(started + duration);
    let hot_keys = subjects.each_ref().map(|subject| HotKeys::new(subject.name, shared));
    thread::scope(|scope| {
        let mut seeds = 0..;
        for (subject, keys) in subjects.iter().zip(&hot_keys) {
            let address = subject.proxy.address();
            scope.spawn(move || keys.write(&address));
            for seed in 0..HOT_KEY_READERS {
                let address = subject.proxy.address();
                scope.spawn(move || keys.read(&address, seed));
            }
            let kinds = [clients::steady as fn(&Shared, &str, u64); STEADY_CLIENTS];
            for (client, seed) in kinds.into_iter().chain([clients::unruly as _]).zip(&mut seeds) {
                let address = subject.proxy.address();
                scope.spawn(move || client(shared, &address, seed));
            }
        }
        scope.spawn(|| {
            keep_failing(&mut redis, &mut successor, OUTAGE_EVERY.min(duration / 4), shared)
        });
        let _stop = shared.stop_on_drop();
        for tick in (0..).take_while(|_| shared.is_running()) {
            let quarter = (4.0 * started.elapsed().div_duration_f64(duration)) as usize;
            subjects.iter_mut().for_each(|subject| subject.tick(tick, quarter.min(3)));
            thread::sleep(Duration::from_secs(1));
        }
    });
    println!("{} replies checked, over {} outages", shared.checked.load(SeqCst), shared.outages());
    assert!(shared.outages() >= 2, "Redis did not both fail over and restart");
    subjects.iter().for_each(|subject| subject.judge(duration));
    println!("soak passed");
}
