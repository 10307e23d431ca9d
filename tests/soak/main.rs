//! Mixed load with faults, through a default proxy and a multiplexing one, each under a memory cap.
//!
//! Redis restarts, the policy reloads, Prometheus scrapes, and clients stall or vanish. Every reply
//! must be the right one, and memory and open files must stay flat.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../it/support/mod.rs"]
pub mod support;

mod clients;
mod exchanges;

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use clients::Shared;
use support::{Keyweir, Redis, Signal, eventually};

const MIB: u64 = 1 << 20;
const MEMORY_CAP: u64 = 256 * MIB;
/// The rankings take memory as they fill, so a shorter run is held only to the cap.
const FLAT_FROM: Duration = Duration::from_secs(240);
/// Buffers come and go with the load.
const MEMORY_SLACK: u64 = 8 * MIB;
const STEADY_CLIENTS: usize = 6;
const RESTART_EVERY: Duration = Duration::from_secs(20);
const SCRAPES_FOR_EACH_RELOAD: usize = 3;

struct Subject {
    name: &'static str,
    proxy: Keyweir,
    idle_files: usize,
    /// The highest readings in each quarter of the run.
    memory: [u64; 4],
    files: [usize; 4],
}

impl Subject {
    fn start(name: &'static str, redis: &Redis, flags: &[&str]) -> Self {
        let proxy =
            Keyweir::before(&redis.address()).policy(&exchanges::policy(0)).args(flags).start();
        let cap = Rlimit { current: Some(MEMORY_CAP), maximum: Some(MEMORY_CAP) };
        prlimit(Pid::from_raw(proxy.process.pid() as i32), Resource::Data, cap).unwrap();
        Self { name, idle_files: proxy.process.open_files(), proxy, memory: [0; 4], files: [0; 4] }
    }

    fn tick(&mut self, tick: usize, quarter: usize) {
        let Self { proxy, memory, files, .. } = self;
        memory[quarter] = memory[quarter].max(proxy.process.memory());
        files[quarter] = files[quarter].max(proxy.process.open_files());
        assert_eq!(proxy.metrics().sum("keyweir_policy_last_reload_successful", &[]), 1.0);
        assert!(proxy.api("hot-keys")["keys"].is_array());
        if tick.is_multiple_of(SCRAPES_FOR_EACH_RELOAD) {
            let edition = tick / SCRAPES_FOR_EACH_RELOAD;
            fs::write(proxy.path("next.toml"), exchanges::policy(edition)).unwrap();
            fs::rename(proxy.path("next.toml"), proxy.path("policy.toml")).unwrap();
            // The other editions are left for the proxy to notice.
            if edition.is_multiple_of(3) {
                proxy.process.signal(Signal::HUP);
            }
        }
    }

    /// Prints each quarter's highest readings, and compares the last quarter with the first half.
    fn judge(&self, duration: Duration) {
        let Self { name, proxy, idle_files, memory, files } = self;
        let mebibytes = memory.map(|bytes| bytes as f64 / MIB as f64);
        let rewrites = proxy.metrics().sum("keyweir_rule_matches_total", &[("action", "scan")]);
        println!("{name}: by quarter, at most {mebibytes:.1?} MiB and {files:?} open files");
        assert!(rewrites > 0.0, "{name}: no rewrite ran");
        let is_flat = memory[3] <= memory[0].max(memory[1]) + MEMORY_SLACK;
        assert!(is_flat || duration < FLAT_FROM, "{name}: memory grew");
        // Shared connections and a health check may stay open.
        eventually("the clients' files to be closed", || {
            proxy.process.open_files() <= idle_files + 8
        });
        assert!(!proxy.process.log().contains("panicked"), "{name} panicked");
    }
}

fn keep_restarting(redis: &mut Redis, shared: &Shared) {
    let _stop = shared.stop_on_drop();
    let mut due = Instant::now() + RESTART_EVERY;
    while shared.is_running() {
        thread::sleep(Duration::from_millis(100));
        if Instant::now() >= due {
            shared.outage(|| {
                redis.process.kill();
                thread::sleep(Duration::from_millis(500));
                redis.restart();
            });
            due = Instant::now() + RESTART_EVERY;
            println!(
                "restart {}: {} replies so far",
                shared.outages(),
                shared.checked.load(SeqCst)
            );
        }
    }
}

fn main() {
    let duration = env::args().nth(1).and_then(|text| humantime::parse_duration(&text).ok());
    let Some(duration) = duration.filter(|duration| duration.as_secs() >= 30) else {
        eprintln!("expected a duration of 30s or more, such as 20m");
        std::process::exit(2);
    };
    let mut redis = Redis::start();
    let mut subjects = [
        Subject::start("default", &redis, &[]),
        Subject::start("multiplexed", &redis, &["--multiplex", "--threads", "2"]),
    ];
    let started = Instant::now();
    let shared = &Shared::until(started + duration);
    thread::scope(|scope| {
        let mut seeds = 0..;
        for subject in &subjects {
            let kinds = [clients::steady as fn(&Shared, &str, u64); STEADY_CLIENTS];
            for (client, seed) in kinds.into_iter().chain([clients::unruly as _]).zip(&mut seeds) {
                let address = subject.proxy.address();
                scope.spawn(move || client(shared, &address, seed));
            }
        }
        scope.spawn(|| keep_restarting(&mut redis, shared));
        let _stop = shared.stop_on_drop();
        for tick in (0..).take_while(|_| shared.is_running()) {
            let quarter = (4.0 * started.elapsed().div_duration_f64(duration)) as usize;
            subjects.iter_mut().for_each(|subject| subject.tick(tick, quarter.min(3)));
            thread::sleep(Duration::from_secs(1));
        }
    });
    println!("{} replies checked, over {} restarts", shared.checked.load(SeqCst), shared.outages());
    assert!(shared.outages() > 0, "Redis was never restarted");
    subjects.iter().for_each(|subject| subject.judge(duration));
    println!("soak passed");
}
