//! A Redis that hangs is noticed, and one that is right to be silent is not.

use crate::support::{Keyweir, Redis, Signal, eventually, request};

fn stall_severity(proxy: &Keyweir) -> Option<String> {
    let findings = proxy.api("findings");
    let stall =
        findings["findings"].as_array()?.iter().find(|one| one["kind"] == "upstream-stalled");
    Some(stall?["severity"].as_str()?.to_owned())
}

fn gauge(proxy: &Keyweir, name: &str) -> f64 {
    proxy.metrics().sum(&format!("keyweir_{name}"), &[])
}

fn hang_and_recover(flags: &[&str]) {
    let redis = Redis::with_config("requirepass p");
    let proxy = Keyweir::before(&redis.address()).args(flags).start();
    let mut clients = Vec::from_iter((0..4).map(|_| proxy.client()));
    clients
        .iter_mut()
        .for_each(|client| _ = ["AUTH p", "PING", "PING"].map(|line| client.run(line)));
    redis.process.signal(Signal::STOP);
    clients.extend((0..20).map(|_| proxy.client()));
    clients[0].send("BLPOP q 0");
    clients[1..].iter_mut().for_each(|client| client.send("GET k"));
    proxy.process.wait_for_log("has stalled");
    eventually("the finding", || stall_severity(&proxy).as_deref() == Some("critical"));
    assert!(gauge(&proxy, "upstream_oldest_request_seconds") >= 3.0);
    assert!(gauge(&proxy, "upstream_requests_in_flight") >= 23.0);

    // The clients time out and leave. That ends their connections, but not the stall.
    drop(clients);
    proxy.expect_metric("keyweir_client_connections", &[], 0.0);
    assert!(stall_severity(&proxy).is_some());

    redis.process.signal(Signal::CONT);
    proxy.process.wait_for_log("is over");
    proxy.expect_metric("keyweir_upstream_oldest_request_seconds", &[], 0.0);
    assert_eq!(stall_severity(&proxy), None);
}

#[test]
fn a_hung_redis_is_reported_until_it_answers_again() {
    hang_and_recover(&[]);
}

#[test]
fn a_hung_redis_is_reported_on_shared_connections_too() {
    hang_and_recover(&["--multiplex"]);
}

#[test]
fn blocked_subscribed_and_unread_clients_are_no_stall() {
    let redis = Redis::start();
    redis.client().call(&["SET", "big", &"v".repeat(1 << 20)]);
    let proxy = Keyweir::start(&redis);
    let [mut blocked, mut subscriber, mut unread] = [(); 3].map(|()| proxy.client());
    blocked.write(&["BLPOP q 0", "GET k"].map(request).concat());
    subscriber.run("SUBSCRIBE news");
    unread.write(&request("GET big").repeat(64));
    eventually("requests in flight of which none is overdue", || {
        let metrics = proxy.metrics();
        metrics.sum("keyweir_upstream_requests_in_flight", &[]) > 3.0
            && metrics.sum("keyweir_upstream_oldest_request_seconds", &[]) == 0.0
    });
}
