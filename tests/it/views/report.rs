//! `keyweir report` on three incidents, each staged amid healthy traffic.

use super::{ESCAPE_KEY_SHOWN, MARKUP_KEY, Traffic, awkward_scene};
use crate::support::{Keyweir, Port, Redis, keyweir, request, wait_for};

fn report(proxy: &Keyweir) -> String {
    keyweir(&["report", "--admin", &proxy.admin.address()]).success().to_owned()
}

/// The text of each finding, in the report's order.
fn findings(report: &str) -> Vec<String> {
    let mut findings: Vec<String> = Vec::new();
    let lines = report.lines().skip_while(|line| *line != "FINDINGS").skip(1);
    for line in lines.take_while(|line| !line.starts_with(char::is_alphabetic)) {
        if line.starts_with(char::is_numeric) {
            findings.push(String::new());
        }
        *findings.last_mut().unwrap() += &format!("{line}\n");
    }
    findings
}

/// A shop whose 1,000 products are read evenly.
fn healthy_shop() -> (Redis, Keyweir, Traffic) {
    healthy_shop_on(Redis::start())
}

fn healthy_shop_on(redis: Redis) -> (Redis, Keyweir, Traffic) {
    assert_eq!(redis.run("DEBUG POPULATE 1000 product 300"), "OK");
    let proxy = Keyweir::start(&redis);
    let mut random = fastrand::Rng::with_seed(1);
    let traffic = Traffic::start(&proxy, "storefront", move || {
        (0..30).map(|_| request(&format!("GET product:{}", random.u32(..1000)))).collect()
    });
    (redis, proxy, traffic)
}

/// Waits until the report's first findings, in any order, hold these words.
#[track_caller]
fn expect_first(proxy: &Keyweir, expected: &[[&str; 3]]) {
    let text = wait_for("the incident to lead the report", || {
        let text = report(proxy);
        let first = Vec::from_iter(findings(&text).into_iter().take(expected.len()));
        let is_named = |words: &[&str; 3]| {
            first.iter().any(|finding| words.iter().all(|word| finding.contains(word)))
        };
        expected.iter().all(is_named).then_some(text)
    });
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    assert!(!findings(&text).concat().contains("storefront"), "a bystander is blamed:\n{text}");
}

#[test]
fn a_key_hot_by_requests_and_one_hot_by_bytes_come_first_with_their_clients() {
    let (redis, proxy, _healthy) = healthy_shop();
    redis.run("SET offer:42 half-price");
    redis.client().call(&["SET", "config:blob", &"c".repeat(500_000)]);
    let _sale = Traffic::start(&proxy, "flash-sale", || vec![request("GET offer:42"); 100]);
    let _blob = Traffic::start(&proxy, "checkout", || vec![request("GET config:blob")]);
    expect_first(
        &proxy,
        &[
            ["offer:42", "hot key reads", "flash-sale"],
            ["config:blob", "hot key bytes", "checkout"],
        ],
    );
}

#[test]
fn a_cron_job_comes_first_with_its_commands() {
    // Redis is filled before the shop opens, because filling it would be a stall of its own.
    let redis = Redis::start();
    redis.run("DEBUG POPULATE 200000");
    let fill = "for n = 1, 200000 do redis.call('HSET', 'orders', n, 1) end";
    redis.client().call(&["EVAL", fill, "0"]);
    let (_redis, proxy, _healthy) = healthy_shop_on(redis);
    let mut cron = proxy.client();
    cron.pipeline(["CLIENT SETNAME export-cron", "KEYS invoice:*"]);
    cron.run("HGETALL orders");
    expect_first(&proxy, &[["KEYS", "scan", "export-cron"], ["orders", "HGETALL", "export-cron"]]);
}

#[test]
fn a_flood_of_misses_comes_first_with_its_group_and_client() {
    let (redis, proxy, _healthy) = healthy_shop();
    redis.client().pipeline((0..1000).map(|n| format!("SET user:{n}:profile x")));
    let mut random = fastrand::Rng::with_seed(2);
    let _crawler = Traffic::start(&proxy, "crawler", move || {
        (0..100).map(|_| request(&format!("GET user:{}:profile", random.u32(..5000)))).collect()
    });
    expect_first(&proxy, &[["user:*:profile", "miss flood", "crawler"]]);
}

#[test]
fn awkward_names_are_plain_text_and_json_has_the_same_rows() {
    let redis = Redis::start();
    let (proxy, _traffic) = awkward_scene(&redis);
    let text = report(&proxy);
    assert!(text.contains(MARKUP_KEY) && text.contains(ESCAPE_KEY_SHOWN), "{text}");
    assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text:?}");

    let admin = format!("http://{}/#tab=groups", proxy.admin.address());
    let json = keyweir(&["report", "--admin", &admin, "--json", "--limit", "2"]).json();
    assert!(json["findings"].as_array().unwrap().len() > 2, "the limit cut findings: {json}");
    let hot = Vec::from_iter(json["hot_keys"].as_array().unwrap().iter().map(|row| &row["key"]));
    assert_eq!(hot, [MARKUP_KEY, ESCAPE_KEY_SHOWN]);
    assert_eq!(json["big_keys"][0]["key"], "config:blob");
    assert_eq!(json["rules"][0]["name"], "watch-get");
    assert!(json["groups"][0].is_object(), "{json}");
}

#[test]
fn a_silent_proxy_is_named_and_is_an_error_only_if_all_are_silent() {
    let redis = Redis::start();
    let (proxy, silent) = (Keyweir::start(&redis), Port::reserve());
    let (admin, silent) = (proxy.admin.address(), silent.address());
    let some = keyweir(&["report", "--admin", &admin, "--admin", &silent]);
    for text in ["1 of 2 proxies", &format!("Warning: {silent} did not answer"), "no traffic"] {
        assert!(some.success().contains(text), "{}", some.stdout);
    }
    let none = keyweir(&["report", "--admin", &silent]);
    assert_eq!((none.code, none.stdout.as_str()), (Some(1), ""));
    assert!(none.stderr.contains(&silent), "{}", none.stderr);
}
