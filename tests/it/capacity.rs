//! Many connections: what they cost, and how those beyond a limit are turned away.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::support::*;

fn served(proxy: &Keyweir) -> Client {
    let mut client = proxy.client();
    assert_eq!(client.run("PING"), "PONG");
    client
}

fn expect_refused(proxy: &Keyweir, reason: &str) {
    let mut client = proxy.client();
    let expected = format!("-ERR max number of clients reached (keyweir: {reason})\r\n");
    assert_eq!(String::from_utf8(client.read_until_closed()).unwrap(), expected);
}

fn expect_recovery(proxy: &Keyweir) {
    eventually("room", || proxy.client().try_run("PING").is_ok_and(|reply| reply == "PONG"));
}

#[test]
fn clients_beyond_max_clients_are_told_so_and_logged_once() {
    let redis = Redis::start();
    let flags = ["--max-clients", "2", "--threads", "2"];
    let proxy = Keyweir::before(&redis.address()).args(&flags).start();
    let (mut first, second) = (served(&proxy), served(&proxy));
    for _ in 0..20 {
        expect_refused(&proxy, "max_clients allows 2");
    }
    proxy.process.wait_for_log("refusing new clients");
    assert!((1..5).contains(&proxy.process.log().matches("refusing new clients").count()));
    proxy.expect_metric("keyweir_client_connections", &[], 2.0);
    assert_eq!(first.run("PING"), "PONG");
    drop(second);
    expect_recovery(&proxy);
}

#[test]
fn without_descriptors_clients_are_told_so_and_nothing_spins() {
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    let mut earlier = served(&proxy);
    let own = getrlimit(Resource::Nofile);
    let limit = |current| {
        let pid = Pid::from_raw(proxy.process.pid().try_into().unwrap());
        prlimit(pid, Resource::Nofile, Rlimit { current, ..own }).unwrap()
    };
    let in_use = |fd: &u64| fs::read_link(format!("/proc/{}/fd/{fd}", proxy.process.pid())).is_ok();
    let mut plugs = Vec::new();
    eventually("a refusal", || {
        limit(own.maximum);
        let first_free = (0..).find(|fd| !in_use(fd)).unwrap();
        // A limit at a gap could lie below keyweir's spare descriptors, which no real limit does.
        if (first_free..first_free + 64).any(|fd| in_use(&fd)) {
            plugs.push(Client::connect(&proxy.admin.address()));
            return false;
        }
        limit(Some(first_free));
        let reply = proxy.client().try_run("PING");
        reply.is_ok_and(|reply| reply.is_error() && reply.error().contains("out of file desc"))
    });

    let (started, used) = (Instant::now(), proxy.process.cpu_time());
    std::thread::sleep(Duration::from_millis(500));
    assert!(proxy.process.cpu_time().saturating_sub(used) < started.elapsed() / 10);
    assert_eq!(earlier.run("PING"), "PONG");
    assert!(!proxy.process.log().contains("cannot reach Redis"));
    limit(own.maximum);
    expect_recovery(&proxy);
}

#[test]
fn an_idle_connection_costs_at_most_8_kib_and_memory_returns_after_a_burst() {
    const COUNT: u64 = 5_000;
    let own = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: own.maximum, ..own }).unwrap();
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    let _first = served(&proxy);
    let (memory, files) = (proxy.process.memory(), proxy.process.open_files());
    let each = || proxy.process.memory().saturating_sub(memory) / COUNT;

    let mut clients = Vec::from_iter((0..COUNT).map(|_| served(&proxy)));
    println!("idle: {} bytes each", each());
    assert!(each() <= 8192, "{} bytes each", each());

    // Each holds most of a request, then has a large reply.
    let set = encode(&["SET", "k", &"x".repeat(50_000)]);
    let (most, rest) = set.split_at(49_000);
    let busy = &mut clients[..1_000];
    busy.iter_mut().for_each(|client| client.write(most));
    eventually("the burst to take memory", || each() > 8192);
    busy.iter_mut().for_each(|client| client.write(&[rest, &request("GET k")].concat()));
    for client in busy {
        assert_eq!(client.read(), "OK");
        assert_eq!(client.read().bytes().len(), 50_000);
    }
    eventually("the burst's memory to return", || each() <= 8192);
    println!("after a burst: {} bytes each", each());

    drop(clients);
    eventually("the descriptors to return", || proxy.process.open_files() <= files);
    eventually("the connections' memory to return", || each() <= 1024);
}
