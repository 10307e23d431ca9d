//! What a client writes into a reply is no announcement, and one server's replies stay as they are.

use super::Front;
use crate::support::{Port, Redis, server};

#[test]
fn no_client_can_make_the_proxy_open_a_port() {
    let (redis, bait) = (Redis::start(), Port::reserve());
    let front = Front::before(&redis, &[]);
    let (mut client, mut subscriber) = (front.proxy.client(), front.proxy.client());

    let moved = format!("MOVED 1 {}", bait.address());
    let script = ["EVAL", "return redis.error_reply(ARGV[1])", "0", &moved];
    for forgery in [&script[..], &["DEBUG", "ERROR", &moved]] {
        assert_eq!(client.call(forgery).error(), moved);
        assert_eq!(client.run("MULTI"), "OK");
        assert_eq!(client.call(forgery), "QUEUED");
        assert_eq!(client.run("EXEC").items()[0].error(), moved);
    }

    let value = format!("-{moved}\r\n");
    client.call(&["SET", "k", &value]);
    assert_eq!(client.run("GET k").text(), value);

    let switch = format!("main 127.0.0.1 {0} 127.0.0.1 {0}", bait.number);
    assert!(subscriber.run("SENTINEL GET-MASTER-ADDR-BY-NAME main").is_error());
    subscriber.run("SUBSCRIBE +switch-master");
    client.call(&["PUBLISH", "+switch-master", &switch]);
    assert_eq!(subscriber.read().texts()[2], switch);

    assert_eq!(front.open_ports(), 0);
}

#[test]
fn a_replica_is_listed_as_it_is_and_its_redirect_is_mapped() {
    let primary = Redis::start();
    let replica = Redis::with_config(&format!("replicaof 127.0.0.1 {}", primary.port.number));
    replica.wait_until_in_sync();
    let front = Front::before(&replica, &[]);
    let mut client = front.proxy.client();

    assert_eq!(client.run("ROLE").items()[2], i64::from(primary.port.number));
    let port = format!("master_port:{}", primary.port.number);
    assert!(client.run("INFO replication").text().contains(&port));
    assert_eq!(front.open_ports(), 0);

    client.run("CLIENT CAPA redirect");
    let refusal = client.run("SET k v");
    if server().is_valkey {
        front.expect_route(refusal.error().strip_prefix("REDIRECT ").unwrap(), &primary);
    } else {
        assert_eq!(refusal, replica.run("SET k v"));
    }
}
