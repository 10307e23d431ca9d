mod attribution;

use std::collections::HashMap;

use super::stage::*;
use super::*;
use crate::key::{Naming, Settings};
use crate::resp::Shape;

fn requests(snapshot: &Snapshot, name: &str) -> Option<u64> {
    let mut keys = snapshot.window.hot_keys.iter();
    keys.find(|row| &*row.key.name == name).map(|row| row.tally.requests)
}

fn big(stage: &Stage, name: &str) -> BigKey {
    stage.snapshot().window.big_keys.into_iter().find(|row| &*row.key.name == name).unwrap()
}

/// Skewed, with a long tail, and with popular keys that come and go.
fn shop_trace(seed: u64, length: u64) -> impl Iterator<Item = String> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..length).map(move |at| {
        let rank = (random.f64().powi(4) * 50_000.0) as u64;
        let season = if rank.is_multiple_of(2) { 0 } else { at * 3 / length };
        format!("product:{season}:{rank}")
    })
}

#[track_caller]
fn assert_honest(counts: &Counts, mut truth: HashMap<String, u64>) {
    let mut ranked: Vec<_> = truth.values().copied().collect();
    ranked.sort_unstable_by_key(|&count| std::cmp::Reverse(count));
    let leaders = counts.hot_keys[..100].iter().filter(|row| truth[&*row.key.name] >= ranked[99]);
    assert!(leaders.count() >= 98);
    for row in &counts.hot_keys {
        let count = truth.remove(&*row.key.name).unwrap();
        assert!((row.tally.requests..=row.at_most().requests).contains(&count), "{count}: {row:?}");
    }
    assert!(truth.values().all(|&count| count <= counts.floor.requests));
}

#[test]
fn finds_the_top_hundred_across_slices_and_proxies() {
    let mut truth: HashMap<String, u64> = HashMap::new();
    let mut fleet = Snapshot::default();
    for seed in [1, 2] {
        let (mut stage, mut trace) = (Stage::default(), shop_trace(seed, 60_000));
        stage.wait(3_000).over(9, 60_000, |stage, _| {
            let key = trace.next().unwrap();
            stage.run(&format!("GET {key}"), bulk(100));
            *truth.entry(key).or_default() += 1;
        });
        let snapshot =
            stage.stats.snapshot(stage.now, DEFAULT_WINDOW, 500, &Naming::default().local());
        fleet.merge(&serde_json::from_str(&serde_json::to_string(&snapshot).unwrap()).unwrap());
        assert_honest(&fleet.window, truth.clone());
    }
    assert_eq!(fleet.window.calls().requests, 120_000);
    assert_eq!(fleet.window.keys().hits, 120_000);
    assert_eq!(fleet.series.len(), 3);
}

#[test]
fn a_window_forgets_and_the_lifetime_does_not() {
    let mut stage = Stage::default();
    stage.run("GET old", NULL).run("KEYS *", array(1));
    stage.over(14 * 60, 14 * 60, |stage, _| _ = stage.run("GET steady", bulk(1)));
    let minute = stage.snapshot();
    assert_eq!((requests(&minute, "old"), requests(&minute, "steady")), (None, Some(60)));
    assert_eq!(minute.window.span.duration(), DEFAULT_WINDOW);
    assert_eq!(minute.window.hot_keys[0].since, START);
    assert_eq!(requests(&stage.window(10), "steady"), Some(10));
    let all = stage.window(15 * 60);
    assert_eq!((requests(&all, "old"), requests(&all, "steady")), (Some(1), Some(840)));
    assert_eq!((all.window.heavy.len(), all.series.len()), (1, 168));

    let later = stage.wait(3_600_000).window(15 * 60);
    assert_eq!((later.window.hot_keys.len(), later.series.len()), (0, 0));
    assert_eq!(later.lifetime.commands[0].calls.requests, 841);
    assert_eq!(later.lifetime.groups.iter().map(|group| group.tally.requests).sum::<u64>(), 841);
}

#[test]
fn a_key_is_hot_since_its_traffic_rose() {
    let mut stage = Stage::default();
    stage.over(100, 100, |stage, _| _ = stage.run("GET k", NULL));
    let rise = stage.now;
    stage.over(80, 1600, |stage, _| _ = stage.run("GET k", NULL));
    let window = stage.window(300).window;
    assert_eq!((window.hot_keys[0].since, window.groups[0].missing_since), (rise, Some(rise)));
}

#[test]
fn errors_are_told_apart() {
    let mut stage = Stage::default();
    stage.fail("CLIENT SETINFO LIB-NAME x", "ERR").fail("CLIENT MAINT_NOTIFICATIONS on", "ERR");
    stage.fail("HELLO 3", "NOPROTO").fail("HELLO 3 AUTH a b", "WRONGPASS");
    stage.fail("EVALSHA abc 0", "NOSCRIPT").fail("GET moved", "MOVED").fail("GET k", "WRONGTYPE");
    stage.handling = Handling::Refused;
    let window = stage.fail("KEYS *", "ERR").snapshot().window;
    let errors = Errors { failed: 2, handshake: 3, no_script: 1, redirect: 1, refused: 1 };
    assert_eq!(window.calls().errors, errors);
    assert_eq!((window.hot_keys.len(), window.keys().hits, window.heavy.len()), (1, 0, 0));
}

#[test]
fn latency_is_exact_in_sum_and_rounded_up_in_percentiles() {
    let mut stage = Stage::default();
    for micros in 1..=1000 {
        stage.latency = Duration::from_micros(micros);
        stage.run("GET k", bulk(1));
    }
    let window = stage.snapshot().window;
    let latency = window.step().latency;
    assert_eq!((latency.count(), latency.sum, latency.max), (1000, 500_500, 1000));
    assert_eq!((latency.quantile(0.5), latency.quantile(1.0)), (Some(511), Some(1000)));
    assert_eq!([20, 500, 5000].map(|limit| latency.count_up_to(limit)), [20, 511, 1000]);
    assert!(window.heavy.is_empty() && window.stalls.is_empty());
}

#[test]
fn counts_beyond_a_bucket_are_kept() {
    let full = Distribution::new(vec![(5, u32::MAX)], 0, 5);
    let mut sum = full.clone();
    sum.merge(&full);
    assert_eq!(sum.count(), 2 * u64::from(u32::MAX));
}

#[test]
fn elements_are_fields_and_members() {
    let mut stage = Stage::default();
    stage.run("HGETALL h", array(20)).run("ZRANGE z 0 -1 WITHSCORES", array(20));
    stage.resp3 = true;
    stage.run("HGETALL h3", Shape { kind: b'%', ..array(10) });
    stage.run("ZRANGE z3 0 -1 WITHSCORES", array(10)).run("RPUSH l a", integer(10));
    stage.run("SADD s a b c d e f g h i j", integer(10)).run("SCARD c", integer(10));
    for name in ["h", "z", "h3", "z3", "l", "s", "c"] {
        assert_eq!((big(&stage, name).elements, big(&stage, name).estimated), (Some(10), false));
    }
}

#[test]
fn additions_and_removals_add_up_until_they_are_in_doubt() {
    let mut stage = Stage::default();
    stage.over(1, 100, |stage, _| {
        stage.run("SADD kept a b", integer(2)).run("SREM kept a", integer(1));
        stage.run("ZADD queue 1 a", integer(1)).run("EVAL pop 1 queue", OK);
        stage.run("XADD capped MAXLEN ~ 10 * a b", bulk(15));
    });
    assert_eq!((big(&stage, "kept").elements, big(&stage, "kept").estimated), (Some(101), true));
    assert_eq!((big(&stage, "queue").elements, big(&stage, "capped").elements), (Some(1), Some(1)));
}

#[test]
fn a_write_to_any_collection_counts_all_its_elements_as_bytes() {
    let elements = format!(" {}", "1".repeat(100)).repeat(20);
    for command in ["RPUSH", "LPUSH", "SADD", "HSET", "ZADD"] {
        let mut stage = Stage::default();
        stage.run(&format!("{command} c{elements}"), integer(10));
        assert!(stage.snapshot().window.big_keys[0].bytes >= Some(2000), "{command}");
    }
}

#[test]
fn big_keys_are_the_largest_seen_not_the_first() {
    let mut stage = Stage::default();
    stage.over(8, 5000, |stage, at| {
        stage.run(&format!("GET k:{at}"), bulk(1000 + at * 7 % 5000));
    });
    stage.run(&format!("SET written {}", "v".repeat(9000)), OK).run("GET written", bulk(1));
    stage.run("LLEN list", integer(3)).run(&format!("SET unwritten {} NX", "v".repeat(9999)), NULL);
    let sizes: Vec<_> = stage.snapshot().window.big_keys.iter().map(|row| row.bytes).collect();
    assert_eq!(sizes[..4], [9000, 6007, 6006, 6005].map(Some));
    assert_eq!(big(&stage, "list").elements, Some(3));
}

#[test]
fn clients_beyond_the_limit_count_as_one_and_numbers_are_reused() {
    let mut stage = Stage::default();
    stage.over(1, 600, |stage, at| _ = stage.client(&format!("c{at}")).run("GET k", NULL));
    let crowd = &stage.snapshot().window.clients[200];
    assert_eq!((&*crowd.client, crowd.calls.requests), (&ClientIdentity::others(), 400));
    stage.wait(5000).run("PING", OK).wait(5000).client("late").run("GET late", NULL);
    assert_eq!(stage.window(0).window.hot_keys[0].callers[0].client.name, "late");
}

#[test]
fn hidden_names_are_nowhere_in_a_snapshot() {
    let naming = Naming::new(&Settings {
        secret_keys: vec![crate::glob::Glob::new("otp:*")],
        ..Settings::default()
    });
    let nodes = Arc::new(|_| Some("node".to_owned()));
    let mut stage = Stage::on(Stats::new(START, Thresholds::default(), &naming, nodes));
    stage.client("bob@example.com");
    for key in ["otp:483920", "otp:771204", "user:ann@example.com", "foo"] {
        stage.over(0, 9, |stage, _| _ = stage.run(&format!("GET {key}"), NULL));
        stage.over(0, 9, |stage, _| _ = stage.run(&format!("SETEX {key} 60 v"), OK));
        stage.run(&format!("SET {key} v"), OK).run(&format!("GET {key}"), bulk(1 << 20));
    }
    let snapshot = stage.stats.snapshot(stage.now, DEFAULT_WINDOW, 10, &naming);
    let json = serde_json::to_string(&snapshot).unwrap();
    assert!(["483920", "771204", "example"].iter().all(|secret| !json.contains(secret)), "{json}");
    assert_eq!((snapshot.window.hot_keys.len(), requests(&snapshot, "otp:*")), (3, Some(20)));
    let slots: Vec<_> = snapshot.window.hot_keys.iter().filter_map(|row| row.key.slot).collect();
    assert_eq!(slots, [12182]);
}

#[test]
fn a_log_is_one_window_whose_replies_are_unknown() {
    let mut stage = Stage::on(Stats::for_log(Thresholds::default(), &Naming::default()));
    stage.call("SET k value", None, None).call("KEYS *", None, None);
    stage.over(7200, 100, |stage, _| _ = stage.call("GET k", None, None));
    let snapshot = stage.stats.log_snapshot(10, &Naming::default().local());
    assert_eq!(requests(&snapshot, "k"), Some(101));
    assert_eq!(
        snapshot.window.span,
        Span { first: START, last: START + Duration::from_secs(7128) }
    );
    assert!(!snapshot.window.calls().knows_replies() && snapshot.recent.is_none());
    assert_eq!(
        (snapshot.window.heavy[0].bytes_out, snapshot.window.heavy[0].slowest),
        (None, None)
    );
    assert_eq!(snapshot.window.big_keys[0].bytes, Some(5));
}

#[test]
fn a_long_log_does_not_run_out_of_groups() {
    let mut stage = Stage::on(Stats::for_log(Thresholds::default(), &Naming::default()));
    let word = |number: u64| [number / 26, number % 26].map(|at| char::from(b'a' + at as u8));
    for (family, member) in (0..25).flat_map(|family| (0..40).map(move |member| (family, member))) {
        let [family, member] = [family, member].map(|number| String::from_iter(word(number)));
        stage.wait(200).call(&format!("GET {family}:{member}"), None, None);
    }
    let window = stage.stats.log_snapshot(1000, &Naming::default()).window;
    assert!(window.groups.iter().any(|group| &*group.name == "ay:*"), "{:?}", window.groups);
    assert_eq!(window.keys().requests, 1000);
}

#[test]
fn a_pop_is_no_sighting_of_a_length_that_may_be_stale() {
    let mut stage = Stage::default();
    stage.run("RPUSH q a", integer(9000)).wait(120_000).run("LPOP q", bulk(1));
    assert_eq!(big(&stage, "q").elements, None);
}

#[test]
fn a_small_error_counts_towards_a_rank_and_a_large_one_does_not() {
    let key = |name: &str, requests, error| HotKey {
        key: Key { name: name.into(), ..Key::default() },
        tally: KeyTraffic { requests, ..KeyTraffic::default() },
        error: crate::sketch::Weight { requests: error, bytes: 0 },
        ..HotKey::default()
    };
    let hot_keys = vec![key("noise", 2, 900), key("exact", 648, 0), key("late", 645, 4)];
    let mut fleet = Snapshot::default();
    fleet.merge(&Snapshot { window: Counts { hot_keys, ..Counts::default() }, ..fleet.clone() });
    let names: Vec<_> = fleet.window.hot_keys.iter().map(|row| &*row.key.name).collect();
    assert_eq!(names, ["late", "exact", "noise"]);
}

#[test]
fn collections_that_grow_side_by_side_keep_their_lengths() {
    let mut stage = Stage::default();
    stage.over(1, 40, |stage, _| {
        for key in 0..8 {
            stage.run(&format!("SADD set:{key} a"), integer(1));
        }
    });
    assert!((0..8).all(|key| big(&stage, &format!("set:{key}")).elements == Some(40)));
}

#[test]
fn the_fast_path_counts_as_the_general_one_does() {
    let [fast, general] = [true, false].map(|uses_fast_path| {
        let (mut stage, mut random) = (Stage::default(), fastrand::Rng::with_seed(3));
        stage.uses_fast_path = uses_fast_path;
        stage.over(7, 5000, |stage, _| {
            let (key, size) = (random.u8(..10), random.u64(1..9000));
            match stage.client(["a", "b"][random.usize(..2)]) {
                stage if size < 4000 => stage.run(&format!("GET k:{key}"), NULL),
                stage if size < 6000 => stage.run(&format!("GET k:{key}"), bulk(size)),
                stage if size < 7000 => stage.run(&format!("SET k:{key} v"), OK),
                stage if size < 8000 => stage.run(&format!("SET k:{key} v NX EX 60"), NULL),
                stage => stage.run(&format!("SETEX k:{key} 60 v"), OK),
            };
        });
        sorted_window(&stage)
    });
    assert_eq!(fast, general);
}

#[test]
fn repeated_cache_hits_count_the_same_in_one_step_as_one_by_one() {
    let [together, singly] = [true, false].map(|is_one_step| {
        let (mut stage, mut random) = (Stage::default(), fastrand::Rng::with_seed(4));
        stage.handling = Handling::Cached;
        stage.over(7, 500, |stage, _| {
            let (key, repeats) = (random.u8(..10), random.u64(1..20));
            let (command, reply) =
                [("GET", NULL), ("GET", bulk(99)), ("HGETALL", array(4))][random.usize(..3)];
            stage.client(&format!("client-{}", random.u8(..6)));
            stage.times = if is_one_step { repeats } else { 1 };
            for _ in 0..repeats / stage.times {
                stage.run(&format!("{command} k:{key}"), reply);
            }
        });
        sorted_window(&stage)
    });
    assert_eq!(together, singly);
}

fn sorted_window(stage: &Stage) -> Counts {
    let mut window = stage.snapshot().window;
    window.hot_keys.sort_by_key(|row| row.key.id());
    window.big_keys.sort_by_key(|row| row.key.id());
    window
}
