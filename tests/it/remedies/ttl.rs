//! `ttl` rules: what Redis stores, and that the client cannot tell.

use std::time::Duration;

use super::{MODES, with_rules};
use crate::support::*;

const DEFAULT: &str = "keys = 'page*'; action = 'ttl'; default_ttl = '1h'";

/// `h` for each key that has about an hour left, and `-` for each that has no TTL.
fn ttls(redis: &Redis, keys: &str) -> String {
    let mark = |key| match redis.run(&format!("TTL {key}")).integer() {
        3400..=3600 => 'h',
        -1 => '-',
        _ => '?',
    };
    keys.split(' ').map(mark).collect()
}

#[test]
fn no_write_leaves_a_matching_key_without_a_ttl() {
    // Keyweir holds the first of these whole, and streams the second.
    let values = ["v".to_owned(), "v".repeat(3 << 20)];
    for (flags, value) in MODES[..2].iter().flat_map(|flags| values.iter().map(move |v| (flags, v)))
    {
        let redis = Redis::start();
        let proxy = with_rules(&redis.address(), &[DEFAULT]).args(flags).start();
        let mut client = proxy.client();
        assert_eq!(client.call(&["SET", "page1", value]), "OK");
        assert_eq!(client.call(&["MSET", "page2", value, "other", "x", "page3", "y"]), "OK");
        assert_eq!(client.run("MULTI"), "OK");
        assert_eq!(client.call(&["SET", "page4", value]), "QUEUED");
        assert_eq!(client.call(&["MSET", "page5", value, "page6", "z"]), "QUEUED");
        assert_eq!(client.run("GET page6"), "QUEUED");
        assert_eq!(client.run("EXEC").texts(), ["OK", "OK", "z"]);
        assert_eq!(ttls(&redis, "page1 page2 other page3 page4 page5 page6"), "hh-hhhh");
        assert!(redis.run("MGET page1 page2 page4 page5").texts() == [value; 4]);
    }
}

#[test]
fn conditional_writes_absolute_times_and_scripts_stay_as_they_are() {
    let redis = Redis::start();
    let relay = Relay::start(&redis.address(), Duration::ZERO);
    let proxy = with_rules(&relay.address(), &[&format!("{DEFAULT}; jitter = '50%'")]).start();
    let writes = [
        "SET page v NX",
        "SET page v XX EX 600",
        "SET page v NX PX 600000",
        "SET page v KEEPTTL",
        "SET page v EXAT 9999999999",
        "SET page v EX 59",
        "SETNX page v",
        "MSETNX page v",
        "EXPIRE page 600 GT",
        "EXPIREAT page 9999999999",
        "PERSIST page",
        "EVAL return(redis.call('SET',KEYS[1],1)) 1 page",
        "SET page",
        "MSET page v page",
    ];
    let replies = proxy.client().pipeline(writes);
    assert_eq!(relay.commands(), writes);
    redis.run("FLUSHALL");
    assert_eq!(replies, redis.client().pipeline(writes));
}

#[test]
fn watch_still_guards_its_transaction() {
    let redis = Redis::start();
    let proxy = with_rules(&redis.address(), &[DEFAULT]).start();
    let mut client = proxy.client();
    assert_eq!(client.run("MSET page1 v"), "OK");
    for line in ["WATCH guard", "MSET page2 v", "SET page3 v"] {
        assert_eq!(client.run(line), "OK");
    }
    redis.run("SET guard changed");
    assert_eq!(client.pipeline(["MULTI", "MSET page4 v", "EXEC"])[2], Value::Null);
    let replies = client.pipeline(["WATCH guard", "MULTI", "MSET page5 v", "EXEC"]);
    assert_eq!(replies[3].texts(), ["OK"]);
    assert_eq!(ttls(&redis, "page1 page2 page3 page4 page5"), "h-h?h");
    proxy.expect_metric("keyweir_rule_unchanged_writes_total", &[], 1.0);
}

#[test]
fn a_user_without_a_right_that_the_edit_needs_loses_no_write() {
    for denied in ["-pexpire", "-multi", "-exec", "-discard"] {
        let redis = Redis::with_config(&format!("user app on >secret ~* +@all {denied}"));
        let proxy = with_rules(&redis.address(), &[DEFAULT]).start();
        let mut client = proxy.client();
        for line in ["AUTH app secret", "MSET page1 a", "MSET page2 b", "SET page3 c"] {
            assert_eq!(client.run(line), "OK", "{line} with {denied}");
        }
        assert_eq!(redis.run("MGET page1 page2 page3").texts(), ["a", "b", "c"]);
        assert_eq!(ttls(&redis, "page3"), "h");
    }
}

#[test]
fn keep_ttl_saves_the_ttl_that_a_plain_set_would_remove() {
    let redis = Redis::start();
    let rule = "keys = 'page*'; action = 'ttl'; keep_ttl = true";
    let proxy = with_rules(&redis.address(), &[rule]).start();
    let writes = ["SET page1 a EX 3600", "SET page1 b GET", "SET page2 c", "SET page1 d"];
    assert_eq!(proxy.client().pipeline(writes), ["OK", "a", "OK", "OK"]);
    assert_eq!(ttls(&redis, "page1 page2"), "h-");
}

#[test]
fn ten_thousand_equal_ttls_are_spread_over_the_jitters_range() {
    let redis = Redis::start();
    let rule = "keys = 'page*'; action = 'ttl'; jitter = '20%'";
    let proxy = with_rules(&redis.address(), &[rule]).start();
    let write = |key| match key % 3 {
        0 => format!("SET page{key} v EX 100000"),
        1 => format!("SETEX page{key} 100000 v"),
        _ => format!("PSETEX page{key} 100000000 v"),
    };
    proxy.client().pipeline((0..10_000).map(write));
    let mut tenths = [0; 10];
    for ttl in redis.client().pipeline((0..10_000).map(|key| format!("TTL page{key}"))) {
        assert!((79_900..=100_000).contains(&ttl.integer()), "{ttl:?}");
        tenths[((100_000 - ttl.integer() as usize) / 2000).min(9)] += 1;
    }
    assert!(tenths.iter().all(|keys| (750..1250).contains(keys)), "{tenths:?}");
}

#[test]
fn an_edit_adds_no_round_trip() {
    let redis = Redis::start();
    let relay = Relay::start(&redis.address(), Duration::from_millis(2));
    let proxy = with_rules(&relay.address(), &[DEFAULT]).start();
    let mut client = proxy.client();
    assert_eq!(client.run("SET page v"), "OK");
    assert_eq!(relay.round_trips(), 1);
    // A user's first MSET has the right to PEXPIRE checked.
    client.run("MSET page v");
    for batch in [
        &["SET page1 v"][..],
        &["MSET page2 v page3 v"],
        &["SET page4 v", "MSET page5 v", "GET page5"],
        &["MULTI", "MSET page6 v", "SET page7 v", "EXEC"],
    ] {
        relay.reset();
        client.pipeline(batch);
        assert_eq!(relay.round_trips(), 1, "{batch:?}");
    }
    assert_eq!(ttls(&redis, "page1 page2 page3 page4 page5 page6 page7"), "hhhhhhh");
}
