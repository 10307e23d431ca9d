//! No rule leaves an app worse off than a plain relay would: not when Redis is far away or full, when
//! a key is being written, or when a client leaves.

use std::time::Duration;
use std::{fs, thread};

use crate::support::{
    Keyweir, Redis, Relay, Value, encode, eventually, project_file, request, server,
};

const SCAN: &str = "[[rule]]\nname = 'scan'\ncommands = ['KEYS', 'HGETALL']\naction = 'scan'";
const UNLINK: &str = "[[rule]]\nname = 'unlink'\naction = 'unlink'";

fn recommended() -> String {
    fs::read_to_string(project_file("config/policies/recommended.toml")).unwrap()
}

/// keyweir before a Redis that is this many milliseconds away.
fn far(redis: &Redis, millis: u64, policy: &str, scan: &str) -> (Relay, Keyweir) {
    let relay = Relay::start(&redis.address(), Duration::from_millis(millis));
    let proxy =
        Keyweir::before(&relay.address()).policy(policy).config(&format!("[scan]\n{scan}")).start();
    (relay, proxy)
}

fn fallbacks(proxy: &Keyweir, reason: &str) -> f64 {
    proxy.metrics().sum("keyweir_rewrite_fallbacks_total", &[("reason", reason)])
}

#[test]
fn a_scan_stops_when_its_client_leaves_and_the_write_behind_it_runs_at_once() {
    let redis = Redis::start();
    redis.fill_keys("user", 100_000);
    let (_relay, proxy) = far(&redis, 20, SCAN, "page = 2");
    for is_half_closed in [false, true] {
        redis.client().pipeline(["DEL state", "CONFIG RESETSTAT"]);
        let mut client = proxy.client();
        client.write(&["KEYS user:7", "SET state old"].map(request).concat());
        eventually("the scan to be under way", || redis.calls("scan") > 2);
        if is_half_closed {
            client.finish_writing();
            assert_eq!(client.read_until_closed(), b"*1\r\n$6\r\nuser:7\r\n+OK\r\n");
        } else {
            drop(client);
        }
        eventually("the write", || redis.run("GET state") == "old");
        // A whole scan takes at least 780 pages.
        assert!(redis.calls("scan") < 390, "{} pages", redis.calls("scan"));
        assert_eq!(redis.calls("keys"), u64::from(is_half_closed));
    }
    assert_eq!(fallbacks(&proxy, "client_closed"), 2.0);
}

#[test]
fn a_deep_pipeline_that_is_abandoned_during_a_pause_never_runs() {
    let redis = Redis::start();
    let proxy = Keyweir::before(&redis.address()).start();
    let (mut admin, mut client) = (redis.client(), proxy.client());
    client.run("CLIENT SETNAME leaver");
    (0..20).for_each(|_| _ = client.run("PING"));
    admin.run("CLIENT PAUSE 600000 WRITE");
    client.write(&request("INCR n").repeat(100_000));
    drop(client);
    eventually("Redis to see the client leave", || {
        !admin.run("CLIENT LIST").text().contains("name=leaver")
    });
    admin.run("CLIENT UNPAUSE");
    assert_eq!(admin.run("EXISTS n").integer(), 0);
}

#[test]
fn pages_grow_when_redis_is_far_away() {
    let redis = Redis::start();
    redis.fill_keys("user", 20_000);
    let (_relay, proxy) = far(&redis, 20, SCAN, "page = 50");
    assert_eq!(proxy.client().run("KEYS user:1999?").items().len(), 10);
    assert!(redis.calls("scan") < 200, "{} pages, of 400 at the first size", redis.calls("scan"));
}

#[test]
fn small_keys_cost_few_round_trips_under_the_recommended_policy() {
    let redis = Redis::start();
    redis.client().pipeline((0..300).map(|n| format!("HSET h{n} f {n}")));
    let (relay, proxy) = far(&redis, 50, &recommended(), "");
    for shape in
        ["MULTI;INCR n;EXEC;HGETALL h#", "EVAL return 1 h#;HGETALL h#", "SELECT 0;HGETALL h#"]
    {
        let lines = (0..300)
            .flat_map(|n| shape.split(';').map(move |line| line.replace('#', &n.to_string())));
        relay.reset();
        let replies = proxy.client().pipeline(lines);
        assert_eq!(replies.last().unwrap().texts(), ["f", "299"]);
        assert!(relay.round_trips() <= 3, "{shape}: {}", relay.round_trips());
    }
    for line in ["HGETALL h1", "SMEMBERS none", "DEL none"] {
        relay.reset();
        assert_eq!(proxy.client().run_raw(line), redis.client().run_raw(line));
        assert_eq!(relay.round_trips(), 1, "{line}");
    }
}

#[test]
fn a_lone_small_read_is_refused_as_soon_as_its_right_is_taken_away() {
    let redis = Redis::with_config("user app on >p ~* +@all");
    redis.client().pipeline(["HSET h b 1 a 2", "SET text v"]);
    let proxy = Keyweir::with_policy(&redis, &recommended());
    let [mut direct, mut proxied] = [redis.client(), proxy.client()];
    for (hello, rights) in
        [("2", "+@all"), ("3", "+@all"), ("3", "-hgetall"), ("2", "+hgetall -multi")]
    {
        redis.run(&format!("ACL SETUSER app {rights}"));
        for client in [&mut direct, &mut proxied] {
            client.run(&format!("HELLO {hello} AUTH app p"));
        }
        for line in ["HGETALL h", "HGETALL text", "HGETALL none"] {
            assert_eq!(proxied.run_raw(line), direct.run_raw(line), "{line} with {rights}");
        }
    }
}

#[test]
fn a_scan_that_must_fail_ends_early_and_is_not_tried_again_at_once() {
    let redis = Redis::start();
    redis.fill_hash("hash", 20_000);
    let (_relay, proxy) = far(&redis, 10, SCAN, "page = 2");
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut client = proxy.client();
            (0..6).for_each(|_| assert!(client.run("HGETALL hash").items().len() >= 40_000));
        });
        let mut writer = redis.client();
        while !reader.is_finished() {
            writer.run("HINCRBY hash counter 1");
            thread::sleep(Duration::from_millis(1));
        }
    });
    assert_eq!(fallbacks(&proxy, "changed"), 6.0);
    // One whole scan takes at least 156 pages.
    assert!(redis.calls("hscan") < 100 && redis.calls("watch") < 6, "{}", redis.calls("hscan"));
}

#[test]
fn fields_that_have_expired_do_not_make_a_scan_fall_back() {
    let redis = Redis::start();
    redis.fill_hash("hash", 3000);
    redis.run("DEBUG SET-ACTIVE-EXPIRE 0");
    // Older servers have no expiry of fields, and must simply scan.
    let has_field_ttls = !redis.run("HPEXPIRE hash 1 FIELDS 1 field:7").is_error();
    assert_eq!(has_field_ttls, server().version >= (7, 4));
    thread::sleep(Duration::from_millis(5));
    let proxy = Keyweir::with_policy(&redis, SCAN);
    assert_eq!(
        proxy.client().run("HGETALL hash").items().len() / 2,
        3000 - usize::from(has_field_ttls)
    );
    assert_eq!(redis.calls("hgetall"), 0);
}

#[test]
fn near_maxmemory_a_del_frees_its_memory_before_the_next_write() {
    for policy in [UNLINK.to_owned(), recommended()] {
        let redis = Redis::with_config("lazyfree-lazy-user-del no");
        redis.fill_hash("big", 100_000);
        let used: u64 = redis.info("used_memory").unwrap().parse().unwrap();
        redis.run(&format!("CONFIG SET maxmemory {}", used - 100_000));
        let proxy = Keyweir::with_policy(&redis, &policy);
        let replies = proxy.client().pipeline(["DEL big"].into_iter().chain(["SET k v"; 100]));
        assert!(!replies.iter().any(Value::is_error));
        redis.fill_hash("big", 90_000);
        proxy.client().run("DEL big");
        assert_eq!(redis.calls("unlink"), 0);
    }
}

#[test]
fn a_right_to_del_that_is_taken_away_holds_on_an_open_connection() {
    let redis = Redis::with_config("user app on >p ~* +@all");
    let proxy = Keyweir::with_policy(&redis, UNLINK);
    let mut client = proxy.client();
    assert_eq!(client.pipeline(["AUTH app p", "SET a 1", "SET b 1", "DEL a"])[3], 1);
    assert_eq!(redis.calls("unlink"), 1);
    redis.run("ACL SETUSER app -del");
    assert_eq!(client.run("DEL b"), redis.client().pipeline(["AUTH app p", "DEL b"])[1]);
    assert_eq!(client.run("GET b"), "1");
}

/// How much the proxy's peak memory grows while `clients` each send `bytes`, all at once.
fn growth_in_mib(proxy: &Keyweir, clients: usize, bytes: &[u8]) -> u64 {
    let mut clients = Vec::from_iter((0..clients).map(|_| proxy.client()));
    clients.iter_mut().for_each(|client| _ = client.run("PING"));
    let before = proxy.process.peak_memory();
    let (start, end) = bytes.split_at(bytes.len() - 3);
    for piece in start.chunks(200_000).chain([end]) {
        clients.iter_mut().for_each(|client| client.write(piece));
    }
    clients.iter_mut().for_each(|client| assert!(!client.read().is_error()));
    (proxy.process.peak_memory() - before) >> 20
}

#[test]
fn large_requests_take_no_more_memory_than_the_manual_allows() {
    let redis = Redis::start();
    let policy = "[[rule]]\nname = 'big'\nvalue_over = '5mb'\naction = 'block'";
    let mget = ["MGET".to_owned()].into_iter().chain((0..100_000).map(|n| format!("key:{n:08}")));
    for (clients, bytes) in
        [(100, encode(&["SET", "k", &"v".repeat(1_900_000)])), (40, encode(&Vec::from_iter(mget)))]
    {
        let grown = growth_in_mib(&Keyweir::with_policy(&redis, policy), clients, &bytes);
        // The shared budget, 512 KiB for each busy connection, and the worker's counts.
        assert!(grown <= 32 + clients as u64 / 2 + 15, "{grown} MiB for {clients} clients");
    }
}

#[test]
fn scans_take_no_more_memory_than_their_budget() {
    let redis = Redis::start();
    let fill = "for i = 1, 40000 do redis.call('HSET', 'hash', i, string.rep('v', 500)) end";
    redis.client().call(&["EVAL", fill, "0"]);
    let proxy =
        Keyweir::before(&redis.address()).policy(SCAN).config("[scan]\nmemory = '48mb'").start();
    let grown = growth_in_mib(&proxy, 2, &request("HGETALL hash"));
    assert!(redis.calls("hgetall") < 2 && grown <= 48 + 6, "{grown} MiB");
}
