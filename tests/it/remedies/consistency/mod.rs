//! Concurrent readers and writers, directly and through three proxies, while things go wrong.
//!
//! Two of the proxies cache and one coalesces. Every operation is recorded with its times, and the
//! whole history is then checked against the promises. The seed fixes what each client sends, but not
//! how the clients interleave. `CONSISTENCY_SEED` changes it.

mod history;
mod workload;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;

use self::history::{History, Key, Kind, MAX_AGE, Promise, Route};
use self::workload::{TAG, Workload};
use super::{reads, with_rules};
use crate::support::{Cluster, Keyweir, Port, Redis, Relay, eventually};

const GUEST: &str = "user guest on >secret ~* +@all";
/// How many writes each stage of a run lasts at least.
const STAGE_WRITES: usize = 40;
const NODE_PORTS: u16 = 8;

struct Run {
    workload: Workload,
    proxies: Vec<(Route, Keyweir, Port)>,
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Run {
    /// Runs the clients for as long as `stages` takes. The proxies reach Redis at `upstream`.
    fn record(
        direct: &str,
        upstream: &str,
        is_cluster: bool,
        stages: impl FnOnce(&Self),
    ) -> History {
        let cache = format!("action = 'cache'; max_age = '{}ms'", MAX_AGE.as_millis());
        let proxies = [
            (Route::Caching(0), &*cache, &["--threads", "2"][..]),
            (Route::Caching(1), &cache, &["--multiplex"]),
            (Route::Coalescing, "action = 'coalesce'", &[]),
        ];
        let proxies = Vec::from(proxies.map(|(route, rule, flags)| {
            let ports = Port::reserve_run(NODE_PORTS);
            let (first, last) = (ports.number, ports.number + NODE_PORTS - 1);
            let proxy = with_rules(upstream, &[rule]).args(flags);
            (route, proxy.config(&format!("[cluster]\nports = '{first}-{last}'")).start(), ports)
        }));
        let mut routes = vec![(Route::Direct, direct.to_owned())];
        routes.extend(proxies.iter().map(|(route, proxy, _)| (*route, proxy.address())));
        let run = Self { workload: Workload { is_cluster, ..Workload::default() }, proxies };
        let seed = env::var("CONSISTENCY_SEED").map_or(0, |seed| seed.parse().unwrap());
        let (mut random, workload, routes) = (Rng::with_seed(seed), &run.workload, &routes);
        thread::scope(|scope| {
            let _stop = StopOnDrop(&workload.is_stopped);
            for route in routes {
                let readers = if route.0 == Route::Direct { 1 } else { 4 };
                for (reader, random) in (0..readers).map(|reader| (reader, random.fork())) {
                    scope.spawn(move || workload.read(route, reader == 3, random));
                }
            }
            for keys in [[Key::Counter, Key::Single], [Key::Counter, Key::Pair], [Key::Expiring; 2]]
            {
                let random = random.fork();
                scope.spawn(move || workload.write(routes, &keys, random));
            }
            stages(&run);
        });
        run.workload.history.into_inner().unwrap()
    }

    /// Goes on until there have been more writes, and each proxy has shared replies again.
    fn go_on(&self) {
        let result = |route| if route == Route::Coalescing { "coalesced" } else { "hit" };
        let shared = || self.proxies.iter().map(|(route, proxy, _)| reads(proxy, result(*route)));
        self.wait_for_writes();
        let before = Vec::from_iter(shared());
        eventually("each proxy to share replies", || {
            shared().zip(&before).all(|(now, then)| now > *then)
        });
        self.wait_for_writes();
    }

    fn wait_for_writes(&self) {
        let writes = || {
            let operations = &self.workload.history.lock().unwrap().operations;
            operations.iter().filter(|one| !matches!(one.kind, Kind::Read { .. })).count()
        };
        let before = writes();
        eventually("more writes", || writes() >= before + STAGE_WRITES);
    }

    fn move_keys(&self, action: impl FnOnce()) {
        let start = Instant::now();
        action();
        self.workload.history.lock().unwrap().moves.push(start..Instant::now());
    }
}

#[track_caller]
fn expect_no_violation(history: &History) {
    let violations = history.violations();
    let (count, total) = (violations.len(), history.operations.len());
    assert!(
        count == 0,
        "{count} of {total} operations, such as {:#?}",
        &violations[..count.min(3)]
    );
    println!("{total} operations");
}

fn kill_tracking_connections(redis: &Redis) {
    let list = redis.run("CLIENT LIST");
    let tracking = list.text().lines().filter(|line| line.contains(" name=keyweir-tracking "));
    let kill = |line: &str| format!("CLIENT KILL ID {}", &line[3..line.find(' ').unwrap()]);
    assert!(!redis.client().pipeline(tracking.map(kill)).is_empty());
}

#[test]
fn no_promise_is_broken_by_a_lost_tracking_connection_a_lost_right_or_a_restart() {
    // The log keeps every acknowledged write across the restart.
    let mut redis = Redis::with_config(&format!("appendonly yes\nappendfsync no\n{GUEST}"));
    let address = redis.address();
    let history = Run::record(&address, &address, false, |run| {
        // Redis then announces an expiry only when the key is next touched, as on a large database.
        redis.run("DEBUG SET-ACTIVE-EXPIRE 0");
        run.go_on();
        // The guest's tracking connection keeps its rights, so only `max_age` ends the stored replies.
        redis.run("ACL SETUSER guest -get -mget");
        let revoked_at = Instant::now();
        eventually("max_age to pass", || {
            revoked_at.elapsed() > MAX_AGE + Duration::from_millis(100)
        });
        run.workload.history.lock().unwrap().revocations.push(revoked_at..Instant::now());
        redis.run("ACL SETUSER guest +@all");
        kill_tracking_connections(&redis);
        run.go_on();
        redis.restart();
        run.go_on();
    });
    expect_no_violation(&history);
}

#[test]
fn no_promise_is_broken_by_a_slot_migration_or_a_failover() {
    let cluster = Cluster::with_config(GUEST);
    let (address, slot) = (cluster.nodes[0].address(), cluster.slot(TAG));
    let history = Run::record(&address, &address, true, |run| {
        run.go_on();
        run.move_keys(|| {
            cluster.begin_move(slot, 0, 1);
            run.wait_for_writes();
            cluster.migrate_keys(slot, 0, 1);
            run.wait_for_writes();
            cluster.finish_move(slot, 0, 1);
        });
        run.go_on();
        run.move_keys(|| {
            // Until the old primary has heard of the new one, Redis itself would serve stale reads.
            let _no_writes = run.workload.writing.write().unwrap();
            cluster.fail_over_to(4);
            eventually("the old primary to yield", || {
                cluster.nodes[1].info("role").unwrap() == "slave"
            });
        });
        run.go_on();
    });
    expect_no_violation(&history);
}

#[test]
fn the_check_catches_a_cache_that_gets_no_invalidations() {
    let redis = Redis::with_config(GUEST);
    let relay = Relay::dropping_pushes(&redis.address());
    Run::record(&redis.address(), &relay.address(), false, |run| {
        eventually("a stale read to be caught", || {
            let history = run.workload.history.lock().unwrap().clone();
            history.violations().iter().any(|(promise, _)| *promise == Promise::Invalidation)
        });
    });
}
