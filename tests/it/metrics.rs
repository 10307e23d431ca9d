//! `/metrics`: its figures, its validity whatever the traffic, and its bounds.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;

use keyweir::metrics::{CATALOG, PREFIX};

use crate::support::{Finished, Keyweir, Metrics, Redis, eventually};

#[track_caller]
fn assert_valid(proxy: &Keyweir, metrics: &Metrics) {
    let path = proxy.path("scrape.txt");
    fs::write(&path, &metrics.text).unwrap();
    let mut promtool = Command::new("promtool");
    Finished::of(promtool.args(["check", "metrics"]).stdin(File::open(path).unwrap())).success();
    let series = BTreeSet::from_iter(metrics.samples.iter().map(|one| (&one.name, &one.labels)));
    assert_eq!(series.len(), metrics.samples.len(), "a series stands twice");
}

fn keys_of<'a>(metrics: &'a Metrics, name: &str) -> BTreeSet<&'a str> {
    metrics.select(name, &[]).into_iter().map(|sample| &*sample.labels["key"]).collect()
}

#[test]
fn the_figures_are_those_of_the_traffic() {
    let redis = Redis::start();
    let policy = "[[rule]]\nname = 'no \"keys\"'\ncommands = ['KEYS']\naction = 'block'";
    let proxy = Keyweir::with_policy(&redis, policy);
    let mut client = proxy.client();
    client.call(&["SET", "user:1", &"x".repeat(1_050)]);
    // A key that is used less often is not exported by name.
    client.pipeline(["STRLEN user:1"; 10]);
    client.pipeline(["GET user:1", "GET user:2", "INCR user:1", "KEYS *", "HELLO 9", "NONESUCH"]);
    client.pipeline([format!("EVALSHA {} 0", "0".repeat(40)), "BLPOP queue 0.05".into()]);
    client.run("XREAD STREAMS events 0");
    client.run("XREAD BLOCK 50 STREAMS events $");
    proxy.expect_metric("keyweir_commands_total", &[], 21.0);

    let metrics = proxy.metrics();
    assert_valid(&proxy, &metrics);
    let (get, group) = (("command", "get"), ("group", "user:*"));
    let expected: &[(&str, &[_], u32)] = &[
        ("commands_total", &[get], 2),
        ("commands_total", &[("command", "other")], 1),
        ("command_errors_total", &[("command", "incr")], 1),
        ("errors_total", &[("class", "failed")], 2),
        ("errors_total", &[("class", "handshake")], 1),
        ("errors_total", &[("class", "noscript")], 1),
        ("errors_total", &[("class", "refused")], 1),
        ("command_duration_seconds_count", &[get], 2),
        ("command_duration_seconds_count", &[("command", "blpop")], 0),
        ("command_duration_seconds_count", &[("command", "xread")], 1),
        ("reply_size_bytes_sum", &[get], 1_059 + 5),
        ("reply_size_bytes_bucket", &[get, ("le", "1024")], 1),
        ("reply_size_bytes_bucket", &[get, ("le", "4096")], 2),
        ("big_key_bytes", &[("db", "0"), ("key", "user:1")], 1_059),
        ("group_requests_total", &[group], 14),
        ("group_hits_total", &[group], 1),
        ("group_misses_total", &[group], 1),
        ("rule_matches_total", &[("rule", "no \"keys\""), ("action", "block")], 1),
        ("rule_matches_total", &[("dry_run", "false")], 1),
        ("policy_last_reload_successful", &[], 1),
        ("policy_info", &[], 1),
        ("client_connections", &[], 1),
        ("upstream_up", &[], 1),
        ("build_info", &[("version", env!("CARGO_PKG_VERSION"))], 1),
    ];
    for &(name, labels, value) in expected {
        let seen = metrics.sum(&format!("{PREFIX}{name}"), labels);
        assert_eq!(seen, f64::from(value), "{name}{labels:?}");
    }
    for name in ["process_cpu_seconds_total", "process_resident_memory_bytes", "process_open_fds"] {
        assert!(metrics.sum(&format!("{PREFIX}{name}"), &[]) > 0.0, "{name}");
    }
}

const REMEDIES: &str = "rule = [
    { name = 'try', keys = ['hot'], action = 'cache', max_age = '1m', dry_run = true },
    { name = 'cache', keys = ['hot'], action = 'cache', max_age = '1m' },
    { name = 'slow', commands = ['INCR'], rate_over = '1/h', action = 'delay' },
    { name = 'once', keys = ['page'], action = 'lease', max_wait = '1m' },
    { name = 'expire', keys = ['cart'], action = 'ttl', default_ttl = '1h' },
]";

#[test]
fn the_cache_has_its_results_its_memory_and_its_failures() {
    let redis = Redis::start();
    redis.run("SET hot v");
    let proxy = Keyweir::with_policy(&redis, REMEDIES);
    let (mut client, mut reads) = (proxy.client(), 0.0);
    let results =
        |result| proxy.metrics().sum("keyweir_cache_requests_total", &[("result", result)]);
    eventually("a hit", || {
        (0..10).for_each(|_| _ = client.run("GET hot"));
        reads += 10.0;
        results("hit") > 0.0 && proxy.metrics().sum("keyweir_cache_bytes", &[]) > 0.0
    });
    let misses = redis.calls("get") as f64;
    assert_eq!((results("hit"), results("miss") + results("bypass")), (reads - misses, misses));

    let metrics = proxy.metrics();
    assert_valid(&proxy, &metrics);
    let ratio = metrics.sum("keyweir_hot_key_cached_ratio", &[("key", "hot")]);
    assert_eq!(ratio, (reads - misses) / reads);
    let estimate = [("rule", "try"), ("result", "hit")];
    assert_eq!(metrics.sum("keyweir_cache_estimated_requests_total", &estimate), reads - 1.0);
    assert!(metrics.select("keyweir_cache_requests_total", &estimate).is_empty());

    redis.run("CLIENT KILL TYPE normal");
    proxy.expect_metric("keyweir_cache_tracking_failures_total", &[("reason", "closed")], 1.0);
}

#[test]
fn requests_that_were_held_refused_or_left_unchanged_are_counted() {
    let redis = Redis::start();
    let proxy = Keyweir::with_policy(&redis, REMEDIES);
    let (mut client, mut waiter) = (proxy.client(), proxy.client());
    client.run("GET page");
    waiter.send("GET page");
    proxy.expect_metric("keyweir_rule_held_requests_total", &[("rule", "once")], 1.0);
    client.run("SET page html");
    assert_eq!(waiter.read().text(), "html");

    for line in ["INCR n", "INCR n", "WATCH n", "MSET cart 1"] {
        client.run(line);
    }
    proxy.expect_metric("keyweir_rule_delay_refusals_total", &[("rule", "slow")], 1.0);
    proxy.expect_metric("keyweir_rule_unchanged_writes_total", &[("rule", "expire")], 1.0);
}

#[test]
fn odd_keys_give_a_valid_scrape_with_distinct_series() {
    let keys: [(&[u8], &str); 9] = [
        (b"\xff", r"\xff"),
        (b"\xfe", r"\xfe"),
        (br"\xff", r"\\xff"),
        (b"a\"\\\n", r#"a"\\\x0a"#),
        (b"<script>", "<script>"),
        (b"\x1b[2J", r"\x1b[2J"),
        (b"a\"} 1\r", r#"a"} 1\x0d"#),
        ("ключ".as_bytes(), "ключ"),
        (b"", ""),
    ];
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    let mut client = proxy.client();
    for (key, _) in keys {
        client.call(&[b"SET", key, &[b'x'; 20_000]]);
        (0..9).for_each(|_| _ = client.call(&[b"STRLEN", key]));
    }
    proxy.expect_metric("keyweir_commands_total", &[], 10.0 * keys.len() as f64);

    let metrics = proxy.metrics();
    assert_valid(&proxy, &metrics);
    let shown = BTreeSet::from(keys.map(|(_, shown)| shown));
    assert_eq!(keys_of(&metrics, "keyweir_hot_key_requests_per_second"), shown);
    assert_eq!(keys_of(&metrics, "keyweir_big_key_bytes"), shown);
}

#[test]
fn keys_that_share_a_name_share_a_series() {
    let redis = Redis::start();
    let proxy = Keyweir::before(&redis.address()).config("secret_keys = ['otp:*']").start();
    proxy.client().pipeline(["SET otp:1 a", "SET otp:2 b", "GET otp:3"].repeat(10));
    proxy.expect_metric("keyweir_commands_total", &[], 30.0);
    let metrics = proxy.metrics();
    assert_valid(&proxy, &metrics);
    assert_eq!(keys_of(&metrics, "keyweir_hot_key_requests_per_second"), ["otp:*"].into());
}

#[test]
fn keys_that_are_used_once_are_not_exported() {
    let redis = Redis::start();
    let policy = "[[rule]]\nname = 'unlink'\ncommands = ['DEL']\naction = 'unlink'";
    let proxy = Keyweir::with_policy(&redis, policy);
    let mut client = proxy.client();
    client.pipeline(["SET pwreset:a8Kx9Qp2 carol", "GET pwreset:a8Kx9Qp2", "DEL pwreset:a8Kx9Qp2"]);
    client.pipeline(["GET invite:purple-otter", "SADD magiclink a", "KEYS pwreset:a8Kx9Qp2"]);
    client.call(&["EVAL", "return 1", "1", "code:x7Qp"]);
    client.pipeline(["GET banner"; 20]);
    proxy.expect_metric("keyweir_commands_total", &[], 27.0);
    let metrics = proxy.metrics();
    for secret in ["a8Kx9Qp2", "carol", "purple-otter", "magiclink", "x7Qp"] {
        assert!(!metrics.text.contains(secret), "{secret} in {}", metrics.text);
    }
    assert!(keys_of(&metrics, "keyweir_hot_key_requests_per_second").contains("banner"));
}

#[test]
fn a_first_run_is_an_increase_from_zero_and_has_its_worst_latency() {
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    let (before, keys) = (proxy.metrics(), [("command", "keys")]);
    assert_valid(&proxy, &before);
    let counters = before.select("keyweir_commands_total", &keys);
    assert_eq!(Vec::from_iter(counters.iter().map(|sample| sample.value)), [0.0]);
    proxy.client().run("KEYS *");
    proxy.expect_metric("keyweir_commands_total", &keys, 1.0);
    assert!(proxy.metrics().sum("keyweir_command_duration_max_seconds", &keys) > 0.0);
}

#[test]
fn scripts_and_clients_have_a_bounded_number_of_series() {
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    let mut client = proxy.client();
    for number in 0..100 {
        client.run(&format!("CLIENT SETNAME app-{number}"));
        client.call(&["EVAL", &format!("return {number}"), "0"]);
    }
    proxy.expect_metric("keyweir_commands_total", &[], 200.0);
    let metrics = proxy.metrics();
    assert_valid(&proxy, &metrics);
    for name in ["script_requests_per_second", "script_time_ratio", "client_time_ratio"] {
        assert_eq!(metrics.select(&format!("{PREFIX}{name}"), &[]).len(), 20, "{name}");
    }
    let clients = metrics.select("keyweir_client_requests_per_second", &[]);
    let has_process = clients.iter().any(|sample| !sample.labels["process"].is_empty());
    assert_eq!(has_process, cfg!(target_os = "linux"));
}

#[test]
fn no_traffic_makes_the_series_grow() {
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    let mut client = proxy.client();
    let mut scrape_after_round = |round: usize| {
        client.pipeline((0..500).map(|n| format!("INVENTED{round}X{n}")));
        client.pipeline((0..20_000).map(|n| format!("GET item:{round}{n}")));
        client.pipeline(["GET item:hot"; 500]);
        client.call(&["GET", &"k".repeat((1 << 20) + round)]);
        proxy.expect_metric("keyweir_commands_total", &[], (21_001 * round) as f64);
        proxy.metrics()
    };
    let (early, late) = (scrape_after_round(1), scrape_after_round(2));
    assert_valid(&proxy, &late);
    assert_eq!(late.sum("keyweir_commands_total", &[("command", "other")]), 1_000.0);
    assert!(late.text.lines().all(|line| line.len() < 400));

    let count = |metrics: &Metrics, label| {
        metrics.samples.iter().filter(|sample| sample.labels.contains_key(label)).count()
    };
    assert_eq!(count(&early, "command"), count(&late, "command"));
    assert!(count(&late, "key") <= 100 && late.samples.len() < 300, "{}", late.text);
    assert!(keys_of(&late, "keyweir_hot_key_requests_per_second").contains("item:hot"));
}

#[test]
fn the_manual_lists_exactly_the_metrics_there_are() {
    let manual = include_str!("../../docs/metrics.md");
    let listed = manual.lines().filter(|line| line.starts_with(&format!("| `{PREFIX}")));
    let real = CATALOG.iter().map(|spec| {
        let labels = Vec::from_iter(spec.labels.iter().map(|label| format!("`{label}`")));
        let kind = format!("{:?}", spec.kind).to_lowercase();
        format!("| `{PREFIX}{}` | {kind} | {} | {} |", spec.name, labels.join(", "), spec.help)
    });
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(real));
}
