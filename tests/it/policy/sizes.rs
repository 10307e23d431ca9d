//! `elements_over`.

use super::{is_blocked, marks, start};
use crate::support::{Redis, eventually};

const OVER_100: &str = "action = 'block'; elements_over = 100";

/// Makes `h`, `s`, `l`, `z` and `x` with `count` elements each, with `prefix` before their names.
fn fill(redis: &Redis, prefix: &str, count: usize) {
    let adds = |n| {
        ["HSET @h # v", "SADD @s #", "RPUSH @l #", "ZADD @z # #", "XADD @x #-1 f v"]
            .map(|line| line.replace('@', prefix).replace('#', &format!("{n}")))
    };
    redis.client().pipeline((1..=count).flat_map(adds));
    redis.run("CONFIG RESETSTAT");
}

#[test]
fn each_command_is_judged_by_what_it_would_touch() {
    let (redis, proxy) = start(&[OVER_100]);
    fill(&redis, "big-", 101);
    fill(&redis, "", 100);
    let mut client = proxy.client();
    for (refused, passed) in [
        ("HGETALL big-h", "HGETALL h"),
        ("HKEYS big-h", "HKEYS missing"),
        ("HVALS big-h", "HVALS h"),
        ("SMEMBERS big-s", "SMEMBERS s"),
        ("SUNION s big-s", "SUNION s missing"),
        ("SINTER big-s big-s", "SINTER big-s s"),
        ("SDIFF big-s s", "SDIFF s big-s"),
        ("LRANGE big-l 0 -1", "LRANGE big-l 1 -1"),
        ("ZRANGE big-z 0 -1", "ZRANGE big-z 0 99"),
        ("ZRANGE big-z -inf +inf BYSCORE", "ZRANGE big-z (1 +inf BYSCORE"),
        ("ZRANGEBYSCORE big-z 0 999", "ZRANGEBYSCORE big-z 0 999 LIMIT 0 10"),
        ("XRANGE big-x - +", "XRANGE big-x - + COUNT 100"),
        ("XREVRANGE big-x 999 1", "XREVRANGE big-x 999 50"),
        ("HSET big-h new v", "HSET h new v"),
        ("SADD big-s new", "SADD s new"),
        ("LPUSH big-l new", "LPUSH l new"),
        ("RPUSH big-l new", "RPUSH missing-l new"),
        ("ZADD big-z 0 new", "ZADD z 0 new"),
        ("XADD big-x * f v", "XADD x * f v"),
        ("DEL big-z", "DEL missing-l"),
    ] {
        let name = refused.split(' ').next().unwrap();
        let before = redis.calls(name);
        let refusal = client.run(refused);
        assert!(refusal.error().contains("elements, limit 100;"), "{refused}: {refusal:?}");
        assert_eq!(redis.calls(name), before, "{refused}");
        assert!(!client.run(passed).is_error(), "{passed}");
        assert!(redis.calls(name) > before, "{passed}");
    }
}

#[test]
fn keys_is_judged_by_the_selected_database() {
    let (redis, proxy) = start(&[OVER_100]);
    redis.fill_keys("k", 150);
    let replies = proxy.client().pipeline(["KEYS none", "SELECT 1", "KEYS *"]);
    assert!(replies[0].error().contains("150 elements, limit 100"));
    assert_eq!((marks(&replies).as_str(), redis.calls("keys")), ("x..", 1));
}

#[test]
fn growth_stops_at_the_limit_within_one_pipeline() {
    let (redis, proxy) = start(&[OVER_100]);
    let replies = proxy.client().pipeline((0..300).map(|n| format!("SADD s {n}")));
    assert_eq!(marks(&replies), ".".repeat(101) + &"x".repeat(199));
    assert_eq!(redis.run("SCARD s"), 101);
}

#[test]
fn a_key_that_has_shrunk_is_let_through() {
    let (redis, proxy) = start(&[OVER_100]);
    redis.fill_hash("h", 101);
    let mut client = proxy.client();
    assert!((0..20).all(|_| is_blocked(&client.run("HGETALL h"))));
    redis.run("HDEL h field:0");
    eventually("the read to pass", || !is_blocked(&client.run("HGETALL h")));
    assert_eq!(redis.calls("hgetall"), 1);
}

#[test]
fn inside_multi_a_recent_size_serves_and_an_unknown_one_is_counted() {
    let (redis, proxy) = start(&[OVER_100]);
    redis.fill_hash("seen", 101);
    redis.fill_hash("unseen", 101);
    let lines =
        ["MULTI", "HGETALL unseen", "EXEC", "HGETALL seen", "MULTI", "HGETALL seen", "EXEC"];
    let mut client = proxy.client();
    assert_eq!(marks(&lines.map(|line| client.run(line))), "...x.x.");
    assert_eq!(redis.calls("hgetall"), 1);
    assert_eq!(proxy.api("rules")["rules"][0]["undecided"], 1);
}

#[test]
fn a_transaction_that_is_sent_in_one_write_is_measured() {
    let (redis, proxy) = start(&[OVER_100]);
    redis.fill_hash("big", 101);
    let replies = proxy.client().pipeline(["MULTI", "HGETALL small", "HGETALL big", "EXEC"]);
    assert_eq!((marks(&replies).as_str(), redis.calls("hgetall")), ("..x.", 0));
}

#[test]
fn a_thousand_pipelined_reads_take_a_handful_of_round_trips() {
    for rule in [OVER_100, "action = 'scan'"] {
        let (redis, proxy) = start(&[rule]);
        redis.client().pipeline((0..1000).map(|n| format!("HSET h{n} f {n}")));
        // Redis reads at least once for each round trip, and once for each 16 KiB.
        let reads = || redis.info("total_reads_processed").unwrap().parse::<u64>().unwrap();
        let before = reads();
        let replies = proxy.client().pipeline((0..1000).map(|n| format!("HGETALL h{n}")));
        let taken = reads() - before;
        assert!(taken <= 20, "{rule}: {taken} reads");
        assert!(
            replies.iter().enumerate().all(|(n, reply)| reply.texts() == ["f", &n.to_string()])
        );
        assert_eq!(redis.calls("hgetall"), 1000);
    }
}
