//! Dry runs, and what the API and the log show of a rule.

use serde_json::json;

use super::{commands_run, marks, policy, start};
use crate::support::{Keyweir, Redis};

fn matches(proxy: &Keyweir) -> Vec<u64> {
    let rules = proxy.api("rules");
    rules["rules"]
        .as_array()
        .unwrap()
        .iter()
        .map(|rule| rule["matches"].as_u64().unwrap())
        .collect()
}

#[test]
fn a_dry_file_counts_all_and_sends_nothing_extra() {
    let rules = policy(&[
        "action = 'block'; commands = 'HGETALL'; elements_over = 100",
        "action = 'scan'",
        "action = 'unlink'",
        "action = 'block'; commands = 'HGETALL'; rate_over = '1/h'; rate_per = 'connection'",
        "action = 'block'; commands = 'FLUSHALL'",
    ]);
    let redis = Redis::start();
    let proxy = Keyweir::with_policy(&redis, &format!("dry_run = true\n{rules}"));
    redis.fill_hash("big", 2000);
    redis.fill_hash("small", 100);
    redis.run("CONFIG RESETSTAT");
    let replies = proxy.client().pipeline(["HGETALL big", "HGETALL small", "KEYS *", "DEL big"]);
    assert_eq!(marks(&replies), "....");
    assert_eq!(json!(commands_run(&redis)), json!({"hgetall": 2, "keys": 1, "del": 1}));
    assert_eq!(matches(&proxy), [1, 3, 1, 1, 0]);
    proxy.expect_metric("keyweir_rule_matches_total", &[("rule", "r1"), ("dry_run", "true")], 3.0);
}

#[test]
fn the_search_goes_on_after_a_dry_run() {
    let (redis, proxy) =
        start(&["action = 'allow'; dry_run = true", "action = 'block'; commands = 'KEYS'"]);
    assert_eq!(marks(&proxy.client().pipeline(["KEYS *"])), "x");
    assert_eq!((matches(&proxy), redis.calls("keys")), (vec![1, 1], 0));
}

#[test]
fn a_dry_run_counts_what_enforcing_would_refuse() {
    let (_redis, proxy) = start(&[
        "action = 'block'; commands = 'KEYS'; databases = 1; dry_run = true",
        "action = 'block'; value_over = '200kb'; dry_run = true",
        "action = 'block'; commands = 'INCR'; rate_over = '2/h'; dry_run = true",
    ]);
    proxy.client().pipeline(["INCR n"; 10]);
    let mut client = proxy.client();
    client.pipeline(["SELECT 0", "KEYS *", "SELECT 1", "KEYS *", "SELECT 99", "KEYS *"]);
    assert_eq!(client.call(&["MSET", "a", &"v".repeat(190_000), "b", &"v".repeat(300_000)]), "OK");
    assert_eq!(matches(&proxy), [2, 1, 8]);
}

#[test]
fn a_dry_run_counts_a_member_and_its_score_as_one_element() {
    let (redis, proxy) = start(&[
        "action = 'block'; commands = ['ZRANGE', 'ZUNION']; elements_over = 2; dry_run = true",
        "action = 'block'; commands = ['ZRANGE', 'ZUNION']; elements_over = 3; dry_run = true",
    ]);
    redis.run("ZADD z 1 a 2 b 3 c");
    let reads = ["ZRANGE z 0 -1 WITHSCORES", "ZUNION 1 z WITHSCORES"];
    for hello in ["HELLO 2", "HELLO 3"] {
        proxy.client().pipeline([hello].into_iter().chain(reads));
    }
    assert_eq!(matches(&proxy), [4, 0]);
}

#[test]
fn examples_and_the_log_name_the_client_and_hide_secrets() {
    let (_redis, proxy) = start(&["action = 'block'; keys = 'mail:*'"]);
    let mut client = proxy.client();
    client.run("CLIENT SETNAME cron");
    client.pipeline(["SET mail:ada@example.com hunter2"; 500]);
    let rule = &proxy.api("rules")["rules"][0];
    let example = &rule["examples"][0];
    assert_eq!(
        json!([rule["matches"], example["command"], example["client"]["name"]]),
        json!([500, "SET", "cron"])
    );
    let line = proxy.process.wait_for_log("mail:#");
    assert!(
        ["request blocked", "r0", "SET", "mail:#", "cron", "127.0.0.1"]
            .iter()
            .all(|part| line.contains(part)),
        "{line}"
    );
    let log = proxy.process.log();
    assert!(log.matches("request blocked").count() <= 10);
    assert!(
        !log.contains("ada@") && !log.contains("hunter2") && !rule.to_string().contains("hunter2")
    );
}

#[test]
fn a_dry_run_counts_writes_and_deletions_by_the_size_that_enforcement_would_see() {
    let (redis, proxy) = start(&["action = 'block'; elements_over = 100; dry_run = true"]);
    redis.fill_hash("big", 101);
    redis.fill_set("set", 101);
    let mut client = proxy.client();
    (0..50).for_each(|n| assert_eq!(client.run(&format!("HSET big new{n} v")), 1));
    client.pipeline([
        "SET text v",
        "HSET small f v",
        "DEL text small",
        "DEL set",
        "SINTER set none",
    ]);
    assert_eq!(matches(&proxy), [51]);
    assert_eq!(proxy.api("rules")["rules"][0]["undecided"], 0);
    assert_eq!(redis.info("total_error_replies").unwrap(), "0");
    assert_eq!(proxy.api("big-keys?by=elements")["keys"][0]["key"], "big");
}

#[test]
fn the_log_does_not_show_a_token_in_a_keys_pattern_that_ran_once() {
    let (_redis, proxy) = start(&["action = 'block'; commands = 'KEYS'; dry_run = true"]);
    let mut client = proxy.client();
    for token in ["qq8Kx9Qp2", "qqzvbnwkxjhdmfgtrplscyaeiou", "qq3f9a0c4be1d27785"] {
        client.run(&format!("KEYS tok:{token}*"));
    }
    client.run("KEYS session:*");
    proxy.process.wait_for_log("session:*");
    let log = proxy.process.log();
    assert!(log.matches("dry run matched").count() == 4 && !log.contains("qq"), "{log}");
}
