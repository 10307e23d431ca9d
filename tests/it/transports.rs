//! Unix sockets, IPv6 and names.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::support::*;

#[test]
fn unix_sockets_work_on_both_sides_and_are_cleaned_up() {
    let redis = Redis::with_config("unixsocket redis.sock");
    let url = |name: &str| format!("unix://{}", redis.directory().join(name).display());
    let at = |name| Keyweir::before(&url("redis.sock")).listen(&url(name));
    redis.run("PING");
    let mut proxy = at("keyweir.sock").start();
    assert_eq!(proxy.client().run("INCR n"), 1);

    // Neither a live socket nor a file of another kind is replaced; a killed proxy's socket is.
    at("keyweir.sock").expect_refusal("in use");
    at("redis.conf").expect_refusal("in use");
    assert!(redis.directory().join("redis.conf").is_file());
    proxy.restart();
    assert_eq!(proxy.client().run("INCR n"), 2);

    proxy.process.signal(Signal::INT);
    assert!(proxy.process.wait().success());
    assert!(!redis.directory().join("keyweir.sock").exists());
}

#[test]
fn clients_wait_for_a_busy_redis_whose_unix_socket_has_a_full_queue() {
    let redis = Redis::with_config("unixsocket redis.sock\ntcp-backlog 2");
    redis.run("PING");
    let socket = format!("unix://{}/redis.sock", redis.directory().display());
    let proxy = Keyweir::before(&socket).config("connect_timeout = '1m'").start();
    redis.process.signal(Signal::STOP);
    let mut clients = [(); 20].map(|()| proxy.client());
    proxy.expect_metric("keyweir_client_connections", &[], 20.0);
    redis.process.signal(Signal::CONT);
    for client in &mut clients {
        assert_eq!(client.run("PING"), "PONG");
    }
}

#[test]
fn ipv6_works_on_both_sides() {
    let (redis, port) = (Redis::with_config("bind 127.0.0.1 ::1"), Port::reserve());
    redis.run("PING");
    let upstream = format!("redis://[::1]:{}", redis.port.number);
    let proxy = Keyweir::before(&upstream).listen(&format!("[::1]:{}", port.number)).start();
    assert!(proxy.client().run("CLIENT INFO").text().contains(" addr=[::1]:"));
}

/// A proxy for `cache.test`, which nss_wrapper looks up in `hosts` and nowhere else.
fn by_name(redis: &Redis, hosts: &Path) -> KeyweirBuilder {
    Keyweir::before(&format!("cache.test:{}", redis.port.number))
        .env("LD_PRELOAD", "libnss_wrapper.so")
        .env("NSS_WRAPPER_HOSTS", hosts.to_str().unwrap())
}

fn point(hosts: &Path, addresses: &[&str]) {
    let lines = addresses.iter().map(|address| format!("{address} cache.test\n"));
    let next = hosts.with_extension("next");
    fs::write(&next, String::from_iter(lines)).unwrap();
    // nss_wrapper reads the file again only if its time differs by a whole second.
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(fastrand::u64(1..1 << 30));
    File::open(&next).unwrap().set_modified(time).unwrap();
    fs::rename(next, hosts).unwrap();
}

#[test]
fn each_connection_looks_the_name_up_and_tries_every_address() {
    let redis = Redis::with_config("bind 127.0.0.1 127.0.0.2");
    redis.run("PING");
    let hosts = redis.directory().join("hosts");
    let reached = |client: &mut Client, address: &str| {
        let info = client.run("CLIENT INFO");
        assert!(info.text().contains(&format!("laddr={address}:")), "{info:?}");
    };
    point(&hosts, &["127.0.0.1"]);
    let proxy = by_name(&redis, &hosts).start();
    let mut earlier = proxy.client();
    reached(&mut earlier, "127.0.0.1");

    point(&hosts, &["127.0.0.3", "127.0.0.2"]);
    reached(&mut proxy.client(), "127.0.0.2");
    reached(&mut earlier, "127.0.0.1");
}
