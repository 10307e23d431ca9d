//! More names than any table could hold, and more silence than any timeout allows.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use crate::support::{Keyweir, Redis};

#[test]
fn a_million_keys_invented_commands_and_huge_names_take_fixed_memory_and_series() {
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    let mut client = proxy.client();
    let mut after = |rounds: Range<usize>| {
        for round in rounds {
            let keys = String::from_iter((0..1_000).map(|n| format!(" k:{round}:{n}")));
            client.run_raw(&format!("MGET{keys}"));
            client.run_raw(&format!("INVENTED{round}"));
            if round % 50 == 0 {
                client.call(&["GET", &"k".repeat((1 << 20) + round)]);
            }
        }
        (proxy.metrics().samples.len(), proxy.process.peak_memory())
    };
    let ((_, early), (series, late)) = (after(0..200), after(200..1_000));
    proxy.expect_metric("keyweir_commands_total", &[("command", "other")], 1_000.0);
    assert!(series < 250, "{series} series");
    // The later huge names alone are 16 MiB, and the short ones 7 MiB.
    assert!(late < early + (4 << 20), "{early} bytes, and then {late}");
}

#[test]
fn a_waiter_and_a_subscriber_outlast_every_timeout_that_can_be_set() {
    const TIMEOUTS: &str = "connect_timeout = '2s'\nhandshake_timeout = '2s'\nkeepalive = '1s'\n\
                            [scan]\ndeadline = '2s'";
    let redis = Redis::start();
    let proxies = [&[][..], &["--multiplex"]]
        .map(|flags| Keyweir::before(&redis.address()).config(TIMEOUTS).args(flags).start());
    let mut silent = Vec::new();
    for proxy in &proxies {
        let (mut subscriber, mut waiter) = (proxy.client(), proxy.client());
        subscriber.run("SUBSCRIBE news");
        // Past its first request, a client shares a connection where it can.
        assert_eq!(waiter.run("PING"), "PONG");
        waiter.send("BLPOP jobs 0");
        silent.extend([subscriber, waiter]);
    }
    thread::sleep(Duration::from_secs(5));
    redis.client().pipeline(["PUBLISH news late", "RPUSH jobs late late"]);
    assert!(silent.iter_mut().all(|client| client.read_raw().ends_with(b"late\r\n")));
}
