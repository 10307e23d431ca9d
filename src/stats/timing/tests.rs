//! A simulated Redis, whose true costs are known, behind two workers.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Moment;
use crate::key::Naming;
use crate::stats::stage::*;
use crate::stats::{Counts, Snapshot, Stats, Thresholds};

/// A request, the microseconds that it takes in Redis, and how often it is sent in a second.
type Load = (&'static str, u64, u64);

const MIXED: [Load; 7] = [
    ("SORT report BY nosort", 20_000, 10),
    ("LPOS sale:buyers x", 4_000, 25),
    ("EVALSHA 0123456789012345678901234567890123456789 1 cart", 1_200, 40),
    ("LPOS short:list x", 400, 50),
    ("GET page", 2, 2_000),
    ("HGETALL profile", 3, 300),
    ("DEL lock", 2, 200),
];
/// Comes from a client that does not use this proxy.
const OUTSIDE: &str = "DEBUG SLEEP";

/// Plays requests, each sent at its time and with its cost, through Redis's event loop.
fn simulate(mut requests: Vec<(u64, &'static str, u64)>, round_trip: u64) -> Counts {
    let mut random = fastrand::Rng::with_seed(7);
    requests.sort_unstable();
    let (mut replies, mut free_at, mut rest) = (Vec::new(), 0, &requests[..]);
    while let Some(&(first, ..)) = rest.first() {
        let start = first.max(free_at) + random.u64(5..40);
        let round = rest.split_off(..rest.partition_point(|&(sent, ..)| sent <= start)).unwrap();
        free_at = start + round.iter().map(|&(.., cost)| cost).sum::<u64>();
        for &(sent, line, _) in round.iter().rev().filter(|(_, line, _)| *line != OUTSIDE) {
            free_at += 5;
            replies.push((free_at + round_trip + random.u64(0..30), sent, line));
        }
    }
    count(replies)
}

/// Plays clients that each send their next requests as soon as they have the replies, for 30 s.
/// Only a request that is late, as after a wait for the processor, changes who waits with whom.
/// Returns the counts, and the microseconds that Redis really spent on each request's line.
fn saturate(
    clients: &[&[Load]],
    round_trip: u64,
    late_percent: u8,
) -> (Counts, BTreeMap<&'static str, u64>) {
    let mut random = fastrand::Rng::with_seed(7);
    let (mut replies, mut truth) = (vec![(round_trip + 20, 0, "PING")], BTreeMap::new());
    let mut sent = Vec::from_iter(clients.iter().map(|_| random.u64(10_000..50_000)));
    let mut free_at = 0;
    while free_at < 30_000_000 {
        let start = free_at.max(*sent.iter().min().unwrap()) + random.u64(5..40);
        let round = Vec::from_iter((0..clients.len()).filter(|&client| sent[client] <= start));
        free_at = start;
        for &(line, cost, _) in round.iter().flat_map(|&client| clients[client]) {
            let cost = cost * random.u64(90..=110) / 100;
            *truth.entry(line).or_default() += cost;
            free_at += cost;
        }
        for &client in round.iter().rev() {
            free_at += 5;
            let at = free_at + round_trip + random.u64(0..30);
            replies.extend(clients[client].iter().map(|&(line, ..)| (at, sent[client], line)));
            let is_late = random.u8(..100) < late_percent;
            sent[client] = at + random.u64(20..if is_late { 30_000 } else { 200 });
        }
    }
    (count(replies), truth)
}

/// Counts replies, each with its time and the time of its request.
fn count(mut replies: Vec<(u64, u64, &'static str)>) -> Counts {
    let mut random = fastrand::Rng::with_seed(7);
    replies.sort_unstable();
    let free_at = replies.last().unwrap().0;

    let naming = Naming::default();
    let stats = Stats::for_workers(START, Thresholds::default(), &naming, Arc::new(|_| None));
    let mut workers: Vec<_> = stats.take(2).map(Stage::on).collect();
    workers.iter_mut().for_each(|stage| stage.settles = false);
    for &(at, sent, line) in &replies {
        let stage = &mut workers[random.usize(..2)];
        (stage.now, stage.latency) = (Moment(START.0 + at), Duration::from_micros(at - sent));
        stage.run(line, integer(1));
    }
    let mut sum = Snapshot::default();
    for stage in &mut workers {
        stage.now = Moment(START.0 + free_at + 100_000);
        stage.stats.settle(stage.now);
        sum.merge(&stage.snapshot());
    }
    sum.window
}

/// Ten seconds of requests at random times.
fn requests(loads: &[Load]) -> Vec<(u64, &'static str, u64)> {
    let mut random = fastrand::Rng::with_seed(1);
    let each =
        loads.iter().flat_map(|&(line, cost, rate)| (0..rate * 10).map(move |_| (line, cost)));
    each.map(|(line, cost)| (random.u64(..10_000_000), line, cost)).collect()
}

fn times(counts: &Counts) -> BTreeMap<&str, u64> {
    counts.hot_keys.iter().map(|row| (&*row.key.name, row.tally.time_micros)).collect()
}

#[test]
fn keys_of_very_different_cost_are_ranked_and_timed() {
    for round_trip in [60, 2_000] {
        let counts = simulate(requests(&MIXED), round_trip);
        let times = times(&counts);
        let keys = ["report", "sale:buyers", "cart", "short:list"];
        for (key, (_, cost, rate)) in keys.into_iter().zip(MIXED) {
            let ratio = times[key] as f64 / (cost * rate * 10) as f64;
            assert!((0.75..1.33).contains(&ratio), "{key} at {round_trip}: {times:?}");
        }
        // A GET is too quick to measure, and has only its nominal time.
        assert!((20_000..80_000).contains(&times["page"]), "{times:?}");
        assert!(times["profile"].max(times["lock"]) < times["page"], "{times:?}");
        assert_eq!(counts.outside_stalls(), []);
        assert_eq!(counts.slow[0].command.name(), "sort");
        assert_eq!(counts.scripts[0].calls.time_micros.abs_diff(times["cart"]) / 100, 0);
    }
}

#[test]
fn clients_that_never_pause_are_ranked_and_timed() {
    for round_trip in [60, 2_000] {
        let (counts, truth) = saturate(&Vec::from_iter(MIXED[..5].chunks(1)), round_trip, 5);
        let times = times(&counts);
        let keys = ["report", "sale:buyers", "cart", "short:list"];
        for (key, (line, ..)) in keys.into_iter().zip(MIXED) {
            let ratio = times[key] as f64 / truth[line] as f64;
            assert!((0.5..2.0).contains(&ratio), "{key} at {round_trip}: {times:?} {truth:?}");
        }
        assert!(keys.iter().chain(&["page"]).is_sorted_by_key(|key| Reverse(times[key])));
        assert!(!counts.slow[0].is_guess() && counts.outside_stalls().is_empty());
    }
}

#[test]
fn a_cheap_command_that_waits_with_a_slow_one_is_never_known_to_be_slow() {
    let (sort, del, get) = (&MIXED[..1], &MIXED[6..], &MIXED[4..5]);
    let pipeline = &[MIXED[0], MIXED[6]][..];
    let crowds: [&[&[Load]]; 4] =
        [&[sort, del], &[sort, sort, del, del, get], &[pipeline, get], &[pipeline; 8]];
    let cases = crowds.into_iter().flat_map(|it| [(it, 60, 0), (it, 60, 5), (it, 2_000, 5)]);
    for (clients, round_trip, late_percent) in cases {
        let (counts, truth) = saturate(clients, round_trip, late_percent);
        let deletes = counts.slow.iter().filter(|row| row.command.name() == "del");
        let known: u64 = deletes.map(|row| row.time_micros - row.guessed_micros).sum();
        assert!(known < 300_000, "{clients:?} at {round_trip}, {late_percent}% late: {known}");
        let ratio = counts.calls().time_micros as f64 / truth.values().sum::<u64>() as f64;
        assert!((0.8..1.2).contains(&ratio), "{clients:?} at {round_trip}: {ratio}");
    }
}

#[test]
fn many_clients_of_one_slow_command_leave_no_doubt_on_any_worker() {
    let naming = Naming::default();
    let stats = Stats::for_workers(START, Thresholds::default(), &naming, Arc::new(|_| None));
    let mut workers: Vec<_> = stats.take(2).map(Stage::on).collect();
    // The workers meet the groups in different orders.
    for (stage, line) in workers.iter_mut().zip(["GET user:1", "PING"]) {
        stage.run(line, NULL).settles = false;
        stage.latency = Duration::from_millis(20);
    }
    for _ in 0..50 {
        workers.iter_mut().for_each(|stage| _ = stage.wait(50).run("LPOS list:1 x", NULL));
    }
    for stage in &mut workers {
        stage.stats.settle(stage.now);
        let slow = stage.snapshot().window.slow;
        assert!(slow.len() == 1 && !slow[0].is_guess(), "{slow:?}");
    }
}

#[test]
fn a_stall_from_outside_is_charged_to_nobody() {
    // Whichever request happens to be the first to wait.
    for first in [MIXED[2].0, "GET page", "HGETALL profile", "DEL lock"] {
        let mut requests = requests(&MIXED[2..]);
        requests.extend([(5_000_000, OUTSIDE, 2_000_000), (5_000_001, first, 2)]);
        let counts = simulate(requests, 60);
        let stalls = counts.outside_stalls();
        assert_eq!(stalls.len(), 1, "{first}: {stalls:?}");
        assert!((1990..2010).contains(&stalls[0].span.duration().as_millis()), "{stalls:?}");
        assert!(counts.calls().time_micros < 1_000_000, "{first}: {:?}", times(&counts));
    }
}

#[test]
fn a_slow_script_is_the_cause_and_its_bystanders_are_not() {
    let mut requests = requests(&MIXED[4..]);
    requests.push((3_000_000, "EVAL spin 0", 4_500_000));
    let counts = simulate(requests, 2_000);
    let (slow, script) = (&counts.slow[0], &counts.scripts[0]);
    assert!((4_450_000..4_550_000).contains(&slow.time_micros), "{slow:?}");
    assert_eq!((slow.script.as_ref(), slow.costly), (Some(&script.name), 1));
    assert_eq!(script.longest_micros, slow.longest_micros);
    assert!(counts.keys().time_micros < 100_000 && counts.outside_stalls().is_empty());
}

#[test]
fn a_quick_script_is_not_charged_the_pauses_of_a_starved_machine() {
    let mut stage = Stage::default();
    stage.run("GET k", NULL).over(1, 20, |stage, _| _ = stage.run("FCALL quick 0", OK));
    for _ in 0..10 {
        stage.wait(100).slow("GET k", NULL, 25).wait(100).slow("FCALL quick 0", OK, 30);
        stage.over(1, 7, |stage, _| _ = stage.wait(1).run("FCALL quick 0", OK));
    }
    assert!(stage.snapshot().window.scripts[0].calls.time_micros < 5_000);
}

#[test]
fn a_key_that_becomes_slow_is_soon_charged_in_full() {
    let mut stage = Stage::default();
    stage.run("GET k", NULL).over(1, 20, |stage, _| _ = stage.run("LPOS list x", NULL));
    stage.over(1, 50, |stage, _| _ = stage.slow("LPOS list x", NULL, 2));
    assert!((85_000..101_000).contains(&times(&stage.snapshot().window)["list"]));
}

#[test]
fn slow_commands_alone_are_not_taken_for_a_long_round_trip() {
    let counts = simulate(requests(&MIXED[1..2]), 60);
    assert!((900_000..1_100_000).contains(&times(&counts)["sale:buyers"]), "{:?}", times(&counts));
}

/// For 140 s, a GET and then `line` are answered every `step` ms, each after `latency` ms.
/// Returns the share of Redis's time that is reported for the last minute.
fn busy_share(line: &str, step: u64, latency: u64) -> f64 {
    let mut stage = Stage::default();
    stage.run("GET warm", NULL).wait(100).latency = Duration::from_millis(latency);
    for _ in 0..140_000 / step {
        stage.wait(step).run("GET page", NULL).run(line, integer(1));
    }
    stage.snapshot().window.calls().time_micros as f64 / 60e6
}

#[test]
fn a_queue_that_never_empties_is_not_taken_for_a_long_round_trip() {
    let share = busy_share("LPOS list x", 20, 40);
    assert!((0.9..1.1).contains(&share), "{share}");
}

#[test]
fn a_failover_to_a_farther_node_is_not_taken_for_slow_commands() {
    for (step, latency) in [(10, 3), (50, 30)] {
        let share = busy_share("DEL lock", step, latency);
        assert!(share < 0.01, "{share} at {latency} ms");
    }
}

#[test]
fn the_time_of_a_transaction_goes_to_its_slow_command() {
    let mut stage = Stage::default();
    stage.run("GET warm", NULL).wait(50).has_latency = false;
    stage.run("INCR counter", integer(1)).run("LPOS list x", NULL).has_latency = true;
    let counts = stage.slow("EXEC", array(2), 0).snapshot().window;
    assert!(counts.slow.is_empty());

    stage.wait(50).has_latency = false;
    stage.run("INCR counter", integer(1)).run("LPOS other x", NULL).has_latency = true;
    stage.latency = Duration::from_micros(30_200);
    let counts = stage.run("EXEC", array(2)).snapshot().window;
    assert!((29_900..30_100).contains(&times(&counts)["other"]), "{:?}", times(&counts));
    assert!(times(&counts)["counter"] < 10 && counts.calls().time_micros < 30_100);
}

#[test]
fn time_spent_in_keyweir_is_not_time_in_redis() {
    let mut stage = Stage::default();
    stage.run("GET warm", NULL).wait(500);
    (stage.latency, stage.held) = (Duration::from_micros(400_200), Duration::from_millis(400));
    stage.run("GET k", NULL).run("LPOS list x", NULL).wait(500).run("GET k", NULL);
    let counts = stage.snapshot().window;
    assert!(counts.calls().time_micros < 30);
    assert!(counts.stalls.is_empty() && counts.heavy.is_empty() && counts.unexplained.is_empty());
}

#[test]
fn one_slow_request_ranks_in_a_crowd_of_keys() {
    let mut stage = Stage::default();
    stage.over(2, 30_000, |stage, at| _ = stage.run(&format!("GET k:{at}"), NULL));
    stage.slow("LPOS rare x", NULL, 40);
    stage.over(2, 30_000, |stage, at| _ = stage.run(&format!("GET j:{at}"), NULL));
    for seconds in [0, 300] {
        let counts = stage.wait(seconds * 1000).run("PING", OK).window(900).window;
        let first = counts.hot_keys.iter().max_by_key(|row| row.tally.time_micros).unwrap();
        assert_eq!((&*first.key.name, first.tally.requests), ("rare", 1));
        assert_eq!(first.tally.time_micros / 1000, 40);
    }
}

#[test]
fn in_a_fleet_one_proxys_slow_command_explains_anothers_stall() {
    let [mut culprit, mut victim] = [Stage::default(), Stage::default()];
    culprit.run("GET warm", NULL).wait(10).slow("LPOS list x", NULL, 300);
    victim.run("GET warm", NULL).wait(10).slow("GET k", NULL, 300).wait(100);
    let mut fleet = victim.snapshot();
    assert_eq!(fleet.window.outside_stalls().len(), 1);
    fleet.merge(&culprit.snapshot());
    assert_eq!(fleet.window.outside_stalls(), []);
}
