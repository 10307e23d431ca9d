//! Verdicts on connections whose state is unusual or hard to follow.

use std::thread;
use std::time::Duration;

use super::{is_blocked, marks, start};
use crate::support::{Keyweir, Redis, Signal, encode, request};

#[test]
fn an_earlier_reply_settles_no_doubt_about_a_later_request() {
    let (redis, proxy) = start(&[
        "commands = 'FLUSHDB'; databases = 1; action = 'block'",
        "commands = 'KEYS'; users = 'bob'; action = 'block'",
    ]);
    redis.run("ACL SETUSER bob on >p ~* +@all");
    for (lines, replies, last) in [
        (&["SELECT 0", "CLIENT REPLY SKIP", "SELECT 1", "PING"][..], 2, "FLUSHDB"),
        (&["AUTH default any", "MULTI", "EXEC", "AUTH bob p"], 4, "KEYS *"),
    ] {
        let mut client = proxy.client();
        client.write(&Vec::from_iter(lines.iter().flat_map(|line| request(line))));
        (0..replies).for_each(|_| drop(client.read()));
        assert!(client.run(last).is_error());
    }
    assert_eq!([redis.calls("flushdb"), redis.calls("keys")], [0, 0]);
}

#[test]
fn a_user_in_doubt_does_not_get_the_scan_of_another() {
    let (redis, proxy) = start(&[
        "commands = 'KEYS'; users = 'ops'; action = 'scan'; fallback = 'block'",
        "commands = 'KEYS'; action = 'block'",
    ]);
    let replies = proxy.client().pipeline(["KEYS *", "HELLO 2 AUTH default any BAD", "KEYS *"]);
    assert_eq!(marks(&replies), "x.x");
    assert_eq!([redis.calls("keys"), redis.calls("scan")], [0, 0]);
}

#[test]
fn a_sweeping_rule_never_breaks_a_transaction_apart() {
    for commands in ["", "commands = '@all'", "commands = '@fast'"] {
        let (redis, proxy) = start(&[&format!("rate_over = '1/h'; action = 'block'; {commands}")]);
        let replies = proxy.client().pipeline(["PING", "SELECT 1", "MULTI", "INCR n", "EXEC"]);
        assert_eq!(marks(&replies), "...x.");
        assert!(replies[4].error().starts_with("EXECABORT"));
        assert_eq!(redis.calls("incr"), 0);
    }
}

#[test]
fn harmless_oddities_leave_sizes_askable() {
    let (redis, proxy) = start(&["commands = 'HGETALL'; elements_over = 10; action = 'block'"]);
    for (key, lines) in [
        ("a", &["SUNSUBSCRIBE"][..]),
        ("b", &["CLIENT REPLY SKIP", "SET k v", "NOSUCH"]),
        ("c", &["HELLO 2 SETNAME"]),
    ] {
        redis.fill_hash(key, 50);
        let mut client = proxy.client();
        client.write(&Vec::from_iter(lines.iter().flat_map(|line| request(line))));
        client.read();
        assert!(is_blocked(&client.run(&format!("HGETALL {key}"))));
    }
}

#[test]
fn a_size_does_not_pass_between_clients_whose_user_is_in_doubt() {
    let (redis, proxy) = start(&["commands = 'HGETALL'; elements_over = 10; action = 'block'"]);
    redis.run("ACL SETUSER narrow on >p ~mine +@all");
    redis.fill_hash("big", 50);
    let [mut entitled, mut other] = [proxy.client(), proxy.client()];
    other.run("AUTH narrow p");
    entitled.run("AUTH narrow p");
    // Redis up to 7.0 changes the user, and then finds the mistake.
    entitled.pipeline(["HELLO 2 AUTH default any JUNK", "HGETALL big"]);
    let replies = other.pipeline(["HELLO 2 SETNAME", "HGETALL big"]);
    assert!(replies[1].error().starts_with("NOPERM"), "{replies:?}");
}

#[test]
fn a_line_feed_in_a_scripts_error_does_not_end_the_reply() {
    let (redis, proxy) = start(&["commands = 'HGETALL'; elements_over = 10; action = 'block'"]);
    let script = encode(&["EVAL", "error(ARGV[1])", "0", "x\n- y"]);
    let asked = [&script[..], &request("HGETALL none"), &request("QUIT")].concat();
    let [direct, proxied] = [redis.client(), proxy.client()].map(|mut client| {
        client.write(&asked);
        String::from_utf8(client.read_until_closed()).unwrap()
    });
    assert_eq!(proxied, direct);
}

#[test]
fn a_client_that_leaves_behind_a_blocking_command_is_still_judged() {
    let (redis, proxy) = start(&["commands = 'DEL'; elements_over = 10; action = 'block'"]);
    for round in 0..5 {
        redis.fill_hash(&format!("big{round}"), 50);
        redis.client().pipeline(["RPUSH jobs one", "SET small v"]);
        let mut client = proxy.client();
        let lines = ["BLPOP jobs 1", &format!("DEL big{round}"), "DEL small"];
        client.write(&lines.map(request).concat());
        client.finish_writing();
        assert_eq!(marks(&lines.map(|_| client.read())), ".x.");
    }
}

#[test]
fn a_request_that_waits_for_its_size_at_shutdown_never_runs() {
    let (redis, mut proxy) = start(&["commands = 'DEL'; elements_over = 10; action = 'block'"]);
    redis.fill_hash("big", 50);
    redis.run("RPUSH jobs one");
    let mut client = proxy.client();
    client.run("PING");
    redis.process.signal(Signal::STOP);
    client.write(&["BLPOP jobs 1", "DEL big"].map(request).concat());
    // Nothing shows when keyweir has taken in the requests, and then the signal.
    thread::sleep(Duration::from_millis(200));
    proxy.process.signal(Signal::INT);
    thread::sleep(Duration::from_millis(200));
    redis.process.signal(Signal::CONT);
    assert!(proxy.process.wait().success());
    assert_eq!(redis.run("EXISTS big").integer(), 1);
}

#[test]
fn many_ranges_of_one_key_take_a_handful_of_round_trips() {
    let (redis, proxy) =
        start(&["commands = 'ZRANGEBYSCORE'; elements_over = 10; action = 'block'"]);
    redis
        .client()
        .pipeline((0..50).map(|n| format!("ZADD large {n} m{n}")).chain(["ZADD small 1 m".into()]));
    let reads = || redis.info("total_reads_processed").unwrap().parse::<u64>().unwrap();
    for key in ["small", "large"] {
        let before = reads();
        let replies = proxy
            .client()
            .pipeline((0..3000).map(|n| format!("ZRANGEBYSCORE {key} {n} {}", n + 1)));
        assert!(!replies.iter().any(is_blocked));
        assert!(reads() - before < 100, "{key}: {} reads", reads() - before);
    }
}

#[test]
fn refusals_that_wait_for_their_turn_take_bounded_memory() {
    let (redis, proxy) = start(&["commands = 'MGET'; action = 'block'"]);
    let mut client = proxy.client();
    client.run("PING");
    let before = proxy.process.peak_memory();
    client.send("BLPOP q 0");
    let args = Vec::from_iter(
        ["MGET".to_owned()].into_iter().chain((0..200).map(|n| format!("{n:0250}"))),
    );
    client.write(&encode(&args).repeat(800));
    redis.run("RPUSH q item");
    client.read();
    assert!((0..800).all(|_| is_blocked(&client.read())));
    assert!(proxy.process.peak_memory() < before + (20 << 20));
    proxy.expect_metric("keyweir_commands_total", &[("command", "mget")], 800.0);
}

#[test]
fn a_hello_that_is_no_login_keeps_its_own_error() {
    let redis = Redis::with_config("requirepass p");
    let proxy = Keyweir::start(&redis);
    let lines = ["PING", "HELLO 3 SETNAME a SETNAME b", "AUTH p", "ECHO x"];
    assert_eq!(proxy.client().pipeline(lines), redis.client().pipeline(lines));
}

#[test]
fn a_wait_after_shared_writes_is_judged_like_any_request() {
    let redis = Redis::start();
    let policy = super::policy(&["commands = 'WAIT'; action = 'block'"]);
    let proxy = Keyweir::before(&redis.address()).policy(&policy).args(&["--multiplex"]).start();
    let mut client = proxy.client();
    assert_eq!(marks(&["SET a 1", "SET a 2", "WAIT 0 1"].map(|line| client.run(line))), "..x");
}

#[test]
fn a_match_behind_a_pipelined_handshake_names_its_client() {
    let (_redis, proxy) = start(&["commands = 'KEYS'; action = 'block'"]);
    proxy.client().pipeline(["CLIENT SETNAME cron", "SELECT 2", "KEYS *"]);
    let example = &proxy.api("rules")["rules"][0]["examples"][0];
    assert!(example["client"]["name"] == "cron" && example["db"] == 2, "{example}");
}
