//! The rig itself: other tests are only as good as what it reports.

use std::time::{Duration, Instant};

use crate::support::{Client, Metrics, Redis, Relay, Value};

#[test]
fn the_client_shows_exact_bytes_and_redis_counts_calls() {
    let mut redis = Redis::start();
    redis.fill_hash("h", 1);
    let mut client = redis.client();
    assert_eq!(client.run("HELLO 3").field("proto"), Some(&Value::Integer(3)));
    assert_eq!(client.run_raw("HGETALL h"), b"%1\r\n$7\r\nfield:0\r\n$7\r\nvalue:0\r\n");
    assert_eq!(client.pipeline(["INCR n", "INCR n"]), [1, 2]);
    assert_eq!((redis.calls("INCR"), redis.calls("KEYS")), (2, 0));

    redis.restart();
    assert_eq!(client.read_until_closed(), b"");
    assert_eq!(redis.run("GET n"), Value::Null);
}

#[test]
fn a_scrape_is_read_with_its_escapes() {
    let metrics =
        Metrics::parse("# a\nm{db=\"0\",key=\"a \\\"=\\\\\\n\"} 2\nm{db=\"1\"} 3\n".into());
    assert_eq!(metrics.sum("m", &[("key", "a \"=\\\n")]), 2.0);
    assert_eq!(metrics.sum("m", &[]), 5.0);
}

#[test]
fn the_relay_delays_counts_and_records_round_trips() {
    let (redis, delay) = (Redis::start(), Duration::from_millis(20));
    let relay = Relay::start(&redis.address(), delay);
    let (mut client, started) = (Client::connect(&relay.address()), Instant::now());
    client.pipeline(["SET k v", "GET k"]);
    assert_eq!(client.run("DEL k"), 1);
    assert!(started.elapsed() >= 2 * delay);
    assert_eq!(
        (relay.round_trips(), relay.commands().join(",")),
        (2, "SET k v,GET k,DEL k".into())
    );
    relay.reset();
    client.run("PING");
    assert_eq!((relay.round_trips(), relay.commands().join(",")), (1, "PING".into()));
}
