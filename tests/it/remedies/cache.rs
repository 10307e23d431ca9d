//! What `cache` and `coalesce` save, and that they work in every kind of deployment.

use std::fs;
use std::time::Duration;

use super::{MODES, clients, reads, with_rules};
use crate::support::*;

/// With this `max_age`, only an invalidation ends a stored reply while a test runs.
const CACHE: &str = "keys = 'hot*'; action = 'cache'; max_age = '1m'";
const COALESCE: &str = "keys = 'hot*'; action = 'coalesce'";

/// Repeats a read until it is answered from memory with `value`.
#[track_caller]
fn warm_up(proxy: &Keyweir, client: &mut Client, value: &str) {
    let hits = reads(proxy, "hit");
    eventually("a hit", || {
        let replies = [(); 4].map(|()| client.run("GET hot"));
        replies == [value; 4] && reads(proxy, "hit") > hits
    });
}

/// Has all clients read at once, each `depth` times.
fn read_together(clients: &mut [Client], depth: usize) {
    let requests = request("GET hot").repeat(depth);
    clients.iter_mut().for_each(|client| client.write(&requests));
    for client in clients {
        assert_eq!(client.read_bytes(7 * depth), b"$1\r\n1\r\n".repeat(depth));
    }
}

fn redis_with_hot_key() -> Redis {
    let redis = Redis::start();
    assert_eq!(redis.run("SET hot 1"), "OK");
    redis
}

/// Checks that the proxy at `address` caches, and follows writes from inside and from `direct`.
fn expect_working_cache(proxy: &Keyweir, address: &str, direct: &Redis) {
    let [mut reader, mut writer] = [(); 2].map(|()| Client::connect(address));
    for (write, value) in [
        (&["SET hot a"][..], "a"),
        (&["MULTI", "APPEND hot b", "EXEC"], "ab"),
        (&["SET other c", "RENAME other hot"], "c"),
        (&["EVAL return(redis.call('SET','hot','d')) 0"], "d"),
    ] {
        assert!(!writer.pipeline(write).iter().any(Value::is_error));
        assert_eq!(reader.run("GET hot"), value);
        warm_up(proxy, &mut reader, value);
    }
    let replies = reader.pipeline(["GET hot", "ECHO x", "GET hot", "SET hot e", "GET hot"]);
    assert_eq!(replies, ["d", "x", "d", "OK", "e"]);
    warm_up(proxy, &mut reader, "e");
    direct.run("SET hot f");
    warm_up(proxy, &mut reader, "f");
    direct.run("FLUSHALL");
    eventually("the flush to be seen", || reader.run("GET hot") == Value::Null);
}

#[test]
fn fifty_clients_read_a_key_100_000_times_for_at_most_100_commands() {
    let redis = redis_with_hot_key();
    let proxy = with_rules(&redis.address(), &[CACHE]).start();
    let mut clients = clients(&proxy, 50);
    redis.run("CONFIG RESETSTAT");
    warm_up(&proxy, &mut clients[0], "1");
    (0..100).for_each(|_| read_together(&mut clients, 20));
    let commands: u64 = redis.info("total_commands_processed").unwrap().parse().unwrap();
    assert!(commands <= 100, "Redis got {commands} commands");
    println!("Redis got {commands} commands");
}

#[test]
fn coalescing_sends_a_distant_redis_at_most_a_tenth_of_the_reads() {
    let redis = redis_with_hot_key();
    let relay = Relay::unrecorded(&redis.address(), Duration::from_millis(2));
    let proxy = with_rules(&relay.address(), &[COALESCE]).start();
    let mut clients = clients(&proxy, 50);
    (0..40).for_each(|_| read_together(&mut clients, 1));
    let sent = redis.calls("GET");
    assert!(sent <= 200, "Redis got {sent} of 2,000 reads");
    assert_eq!(redis.calls("PTTL"), 0);
    println!("Redis got {sent} of 2,000 reads");
}

#[test]
fn scripts_on_other_keys_leave_the_hit_ratio_above_nine_tenths() {
    let redis = redis_with_hot_key();
    let proxy = with_rules(&redis.address(), &[CACHE]).start();
    let (mut clients, mut scripter) = (clients(&proxy, 10), proxy.client());
    warm_up(&proxy, &mut clients[0], "1");
    let before = reads(&proxy, "hit");
    for count in 1..=100 {
        assert_eq!(scripter.run("EVAL return(redis.call('INCR',KEYS[1])) 1 other"), count);
        read_together(&mut clients, 1);
    }
    let hits = reads(&proxy, "hit") - before;
    assert!(hits > 900.0, "{hits} hits in 1,000 reads");
}

#[test]
fn distinct_keys_stay_within_the_budget() {
    const BUDGET: f64 = (1 << 20) as f64;
    let redis = Redis::start();
    redis.run("DEBUG POPULATE 10000 hot 500");
    let proxy = with_rules(&redis.address(), &[CACHE]).config("[cache]\nmemory = '1mb'").start();
    let (mut client, mut direct) = (proxy.client(), redis.client());
    let mut most = 0.0_f64;
    for first in (0..10_000).step_by(100) {
        let gets = Vec::from_iter((first..first + 100).map(|key| format!("GET hot:{key}")));
        let values = direct.pipeline(&gets);
        (0..4).for_each(|_| assert!(client.pipeline(&gets) == values));
        if first % 1000 == 0 {
            most = most.max(proxy.metrics().sum("keyweir_cache_bytes", &[]));
        }
    }
    let bytes = || Some(proxy.metrics().sum("keyweir_cache_bytes", &[]));
    most = most.max(wait_for("the cache to be measured", || bytes().filter(|bytes| *bytes > 0.0)));
    assert!(most <= BUDGET && reads(&proxy, "hit") > 0.0, "{most} bytes");
}

#[test]
fn the_shipped_policy_caches_a_key_only_while_it_is_hot() {
    let redis = redis_with_hot_key();
    let policy = fs::read_to_string(project_file("config/policies/hot-keys.toml")).unwrap();
    let proxy = Keyweir::with_policy(&redis, &policy);
    let mut client = proxy.client();
    client.pipeline(["GET hot"; 10]);
    client.pipeline(["GET order:7:lock"; 1000]);
    assert_eq!(redis.calls("GET"), 1010);
    eventually("the key to be cached", || {
        client.pipeline(["GET hot"; 500]);
        reads(&proxy, "hit") > 0.0
    });
    eventually("the key to cool", || {
        let before = redis.calls("GET");
        client.pipeline(["GET hot"; 4]);
        redis.calls("GET") == before + 4
    });
}

#[test]
fn it_works_with_pipelines_shared_connections_and_threads() {
    let redis = Redis::start();
    for flags in MODES {
        let mut proxy = with_rules(&redis.address(), &[CACHE]).args(flags).start();
        expect_working_cache(&proxy, &proxy.address(), &redis);
        // The tracking connection must not keep the process alive.
        proxy.process.signal(Signal::TERM);
        assert!(proxy.process.wait().success());
    }
}

#[test]
fn it_works_over_tls() {
    let authority = Authority::create();
    let (redis, port) = authority.redis(&authority.issue("127.0.0.1"), "");
    let proxy = with_rules(&format!("rediss://{}", port.address()), &[CACHE]);
    let proxy = proxy.args(&["--upstream-ca", &authority.ca]).start();
    expect_working_cache(&proxy, &proxy.address(), &redis);
}

#[test]
fn it_follows_the_primary_that_sentinel_names() {
    let (group, ports) = (SentinelGroup::start(), Port::reserve_run(8));
    let config = format!("[cluster]\nports = '{}-{}'", ports.number, ports.number + 7);
    let proxy = with_rules(&group.sentinels[0].address(), &[CACHE]).config(&config).start();
    let ask =
        |question| proxy.client().run(&format!("SENTINEL {question} {}", SentinelGroup::NAME));
    let primary = || ask("GET-MASTER-ADDR-BY-NAME").texts().join(":");
    let first = primary();
    expect_working_cache(&proxy, &first, &group.servers[0]);
    eventually("a failover to start", || ask("FAILOVER") == "OK");
    eventually("the new primary", || primary() != first);
    expect_working_cache(&proxy, &primary(), &group.servers[1]);
}

#[test]
fn a_user_who_may_not_track_gets_coalescing_and_the_operator_is_told() {
    for denied in ["-client", "-pttl"] {
        let redis = Redis::with_config(&format!("user app on >secret ~* +@all {denied}"));
        let relay = Relay::unrecorded(&redis.address(), Duration::from_millis(2));
        let proxy = with_rules(&relay.address(), &[CACHE]).start();
        let mut clients = clients(&proxy, 5);
        clients.iter_mut().for_each(|client| assert_eq!(client.run("AUTH app secret"), "OK"));
        redis.run("SET hot 1");
        eventually("a refusal and a shared reply", || {
            read_together(&mut clients, 1);
            let refused = [("reason", "refused")];
            proxy.metrics().sum("keyweir_cache_tracking_failures_total", &refused) > 0.0
                && reads(&proxy, "coalesced") > 0.0
        });
        let line = proxy.process.wait_for_log("only coalesces");
        assert!(line.contains("app") && !proxy.process.log().contains("secret"));
        for value in 2..10 {
            assert_eq!(redis.run("INCR hot"), value);
            assert_eq!(clients[0].run("GET hot").text(), value.to_string());
        }
        assert_eq!(reads(&proxy, "hit"), 0.0);
    }
}

#[test]
fn a_reply_is_never_lent_to_a_client_that_lacks_the_right() {
    let redis = Redis::with_config("requirepass secret\nuser other on >word ~cold* +@all");
    let proxy = with_rules(&redis.address(), &[CACHE]).start();
    let mut owner = proxy.client();
    owner.pipeline(["AUTH secret", "SET hot 1"]);
    warm_up(&proxy, &mut owner, "1");
    for (before, code) in [("PING", "NOAUTH"), ("AUTH no", "NOAUTH"), ("AUTH other word", "NOPERM")]
    {
        let mut client = proxy.client();
        client.run(before);
        (0..4).for_each(|_| assert!(client.run("GET hot").error().starts_with(code)));
    }
}

#[test]
fn a_reload_drops_what_was_stored() {
    let redis = redis_with_hot_key();
    let proxy = with_rules(&redis.address(), &[CACHE]).start();
    let mut client = proxy.client();
    warm_up(&proxy, &mut client, "1");
    // Redis does not announce this change.
    redis.client().pipeline(["SELECT 1", "SET hot 2", "SELECT 2"]);
    warm_up(&proxy, &mut client, "1");
    redis.run("SWAPDB 0 1");
    proxy.save_policy(&crate::policy::policy(&[&CACHE.replace("1m", "59s")]));
    proxy.process.wait_for_log("policy reloaded");
    assert_eq!(client.run("GET hot"), "2");
}
