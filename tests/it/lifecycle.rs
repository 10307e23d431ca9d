//! Starting before Redis, surviving its faults, and stopping without a wrong reply.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crate::support::*;

const MODES: [&[&str]; 2] = [&[], &["--multiplex", "--threads", "2"]];

#[test]
fn keyweir_is_ready_while_redis_is_down_and_follows_it_up_and_down() {
    let port = Port::reserve();
    let proxy = Keyweir::before(&port.address()).start();
    let cause = format!("cannot reach Redis at {}: Connection refused", port.address());
    for _ in 0..3 {
        let mut client = proxy.client();
        client.send("PING");
        assert_eq!(client.read_until_closed(), b"");
    }
    proxy.process.wait_for_log(&cause);
    assert_eq!(proxy.process.log().matches(&cause).count(), 1);
    assert_eq!(proxy.get("/readyz").status, 200);

    let mut redis = Redis::start_on(port, "");
    proxy.expect_metric("keyweir_upstream_up", &[], 1.0);
    let mut direct = redis.client();
    assert_eq!(direct.run("CONFIG RESETSTAT"), "OK");
    eventually("a check", || !direct.run("INFO stats").text().contains("connections_received:0"));
    let counted = direct.run("INFO commandstats");
    let is_ours =
        |line: &str| line.starts_with("cmdstat_info") || line.starts_with("cmdstat_config");
    assert!(counted.text().lines().skip(1).all(is_ours), "{counted:?}");
    drop(direct);
    eventually("the check to leave", || redis.info("connected_clients").unwrap() == "1");
    assert_eq!(proxy.client().run("PING"), "PONG");

    redis.process.kill();
    proxy.expect_metric("keyweir_upstream_up", &[], 0.0);
    assert_eq!(proxy.get("/readyz").status, 200);
}

#[test]
fn redis_killed_mid_reply_closes_the_client_after_a_true_prefix() {
    for mode in MODES {
        let mut redis = Redis::start();
        let proxy = Keyweir::before(&redis.address()).args(mode).start();
        // More than all the socket buffers on the way can hold.
        let length = 64 << 20;
        assert_eq!(redis.run(&format!("SETRANGE big {} x", length - 1)), length);
        let mut client = proxy.client();
        client.write(&[request("GET big"), request("INCR n")].concat());
        let header = format!("${length}\r\n");
        assert_eq!(client.read_bytes(header.len()), header.as_bytes());

        redis.restart();
        let rest = client.read_until_closed();
        assert!(rest.len() < 64 << 20 && rest == vec![0; rest.len()]);
        assert_eq!(proxy.client().run("INCR n"), 1, "nothing is replayed");
    }
}

#[test]
fn a_redis_that_hangs_delays_replies_and_mixes_none_up() {
    for mode in MODES {
        let redis = Redis::start();
        let proxy = Keyweir::before(&redis.address()).args(mode).start();
        let (mut patient, mut impatient) = (proxy.client(), proxy.client());
        assert_eq!(patient.run("MSET a 1 b 2 c 3"), "OK");
        assert_eq!(impatient.run("PING"), "PONG");

        redis.process.signal(Signal::STOP);
        impatient.send("GET a");
        patient.send("GET b");
        drop(impatient);
        let mut newcomer = proxy.client();
        newcomer.send("GET c");
        assert_eq!(proxy.get("/readyz").status, 200);

        redis.process.signal(Signal::CONT);
        assert_eq!(patient.read(), "2");
        assert_eq!(newcomer.read(), "3");
        proxy.expect_metric("keyweir_client_connections", &[], 2.0);
    }
}

#[test]
fn after_sigterm_old_and_new_clients_are_served_until_they_leave() {
    let redis = Redis::start();
    let mut proxy = Keyweir::before(&redis.address()).args(&["--grace-period", "1h"]).start();
    let mut old = proxy.client();
    assert_eq!(old.run("INCR n"), 1);
    proxy.process.signal(Signal::TERM);
    proxy.process.wait_for_log("stopping");
    assert_eq!(old.run("INCR n"), 2);
    assert_eq!(proxy.client().run("INCR n"), 3);
    assert_eq!(proxy.get("/readyz").status, 200);

    drop(old);
    assert!(proxy.process.wait().success());
}

#[test]
fn a_second_signal_stops_it_at_once() {
    let redis = Redis::start();
    let mut proxy = Keyweir::before(&redis.address()).args(&["--grace-period", "1h"]).start();
    let mut client = proxy.client();
    assert_eq!(client.run("PING"), "PONG");
    proxy.process.signal(Signal::TERM);
    proxy.process.wait_for_log("stopping");
    proxy.process.signal(Signal::TERM);
    assert!(proxy.process.wait().success());
    assert_eq!(client.read_until_closed(), b"");
}

#[test]
fn at_the_end_an_owed_reply_arrives_and_a_blocked_pop_takes_nothing() {
    let redis = Redis::start();
    let mut proxy = Keyweir::start(&redis);
    let (mut idle, mut blocked, mut owed) = (proxy.client(), proxy.client(), proxy.client());
    assert_eq!(idle.run("PING"), "PONG");
    blocked.send("BLPOP jobs 0");
    let mut admin = redis.client();
    assert_eq!(admin.run("CLIENT PAUSE 600000 WRITE"), "OK");
    owed.send("INCR n");
    eventually("both to wait", || redis.info("blocked_clients").unwrap() == "2");

    proxy.process.signal(Signal::INT);
    assert_eq!(idle.read_until_closed(), b"");
    assert_eq!(blocked.read_until_closed(), b"");
    assert_eq!(admin.pipeline(["CLIENT UNPAUSE", "RPUSH jobs one"])[1], 1);
    assert_eq!(owed.read_until_closed(), b":1\r\n");
    drop((idle, blocked, owed));
    assert!(proxy.process.wait().success());
    assert_eq!(admin.run("LLEN jobs"), 1);
}

#[test]
fn a_reply_that_never_comes_does_not_hold_up_the_exit() {
    let redis = Redis::start();
    let mut proxy = Keyweir::start(&redis);
    let mut client = proxy.client();
    assert_eq!(redis.run("CLIENT PAUSE 600000 WRITE"), "OK");
    client.send("INCR n");
    eventually("it to wait", || redis.info("blocked_clients").unwrap() == "1");
    proxy.process.signal(Signal::INT);
    assert!(proxy.process.wait().success());
    assert_eq!(client.read_until_closed(), b"");
}

/// Pipelines increments and large reads until the proxy closes. Returns the last count it saw.
fn increment_until_closed(mut client: Client, key: &str, rounds: &AtomicUsize) -> i64 {
    use std::io::Write;
    let batch = [request(&format!("INCR {key}")), request("GET big")].concat().repeat(4);
    let big = [b"$100000\r\n".as_slice(), &[0; 99_999], b"x\r\n"].concat();
    let mut seen = 0;
    loop {
        let replies =
            (seen + 1..=seen + 4).map(|n| [format!(":{n}\r\n").into_bytes(), big.clone()]);
        let sent = client.socket().write_all(&batch);
        for (index, reply) in Vec::from_iter(replies.flatten()).into_iter().enumerate() {
            if sent.is_err() || client.is_closed() {
                return seen;
            }
            assert!(client.read_bytes(reply.len()) == reply, "a wrong reply");
            seen += i64::from(index % 2 == 0);
        }
        rounds.fetch_add(1, Relaxed);
    }
}

#[test]
fn sigterm_under_load_cuts_no_reply_and_answers_all_that_ran() {
    for mode in MODES {
        let redis = Redis::start();
        redis.run("SETRANGE big 99999 x");
        let proxy = Keyweir::before(&redis.address()).args(mode).args(&["--grace-period", "200ms"]);
        let (mut proxy, rounds) = (proxy.start(), &AtomicUsize::new(0));
        thread::scope(|scope| {
            let loads = ["a", "b", "c", "d", "e", "f"].map(|key| {
                let mut client = proxy.client();
                assert_eq!(client.run(&format!("SET {key} 0")), "OK");
                (key, scope.spawn(move || increment_until_closed(client, key, rounds)))
            });
            eventually("load", || rounds.load(Relaxed) > 30);
            proxy.process.signal(Signal::TERM);
            for (key, load) in loads {
                let seen = load.join().unwrap();
                assert_eq!(redis.run(&format!("GET {key}")).text(), seen.to_string());
            }
        });
        assert!(proxy.process.wait().success());
    }
}
