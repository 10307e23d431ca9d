//! `scan` gives the native answer, or steps aside.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use crate::support::{Keyweir, Redis, Value, eventually, request, server};

fn start(redis: &Redis, options: &str, limits: &str) -> Keyweir {
    let commands = "['KEYS', 'HGETALL', 'HKEYS', 'HVALS', 'SMEMBERS']";
    let policy =
        format!("[[rule]]\nname = 'scan'\ncommands = {commands}\naction = 'scan'\n{options}");
    Keyweir::before(&redis.address()).policy(&policy).config(&format!("[scan]\n{limits}")).start()
}

/// The reply's header, and its elements in order.
fn contents(reply: &[u8], width: usize) -> (Vec<u8>, Vec<Vec<Value>>) {
    let (Value::Array(items) | Value::Set(items) | Value::Map(items)) = Value::decode(reply) else {
        panic!("not a collection: {}", reply.escape_ascii())
    };
    let mut elements = Vec::from_iter(items.chunks(width).map(<[Value]>::to_vec));
    elements.sort();
    (reply.split(|&byte| byte == b'\r').next().unwrap().to_vec(), elements)
}

fn expect_fallback(proxy: &Keyweir, reason: &str) {
    eventually(reason, || {
        proxy.metrics().sum("keyweir_rewrite_fallbacks_total", &[("reason", reason)]) > 0.0
    });
}

#[test]
fn large_keys_get_the_native_type_and_elements_from_pages() {
    let redis = Redis::start();
    redis.fill_keys("user", 5000);
    redis.fill_hash("hash", 5000);
    redis.fill_set("set", 5000);
    redis.client().call(&[&b"HSET"[..], b"hash", b"", b"same", b"\r\n\xff\0", b"same"]);
    let lines = [
        "KEYS *",
        "KEYS user:1?",
        "KEYS none",
        "HGETALL hash",
        "HKEYS hash",
        "HVALS hash",
        "SMEMBERS set",
    ];
    let proxy = start(&redis, "fallback = 'block'", "");
    for hello in ["HELLO 2", "HELLO 3"] {
        let [native, scanned] = [redis.client(), proxy.client()].map(|mut client| {
            redis.run("CONFIG RESETSTAT");
            client.write(
                &[&[hello][..], &lines, &["ECHO last"]]
                    .concat()
                    .into_iter()
                    .flat_map(request)
                    .collect::<Vec<_>>(),
            );
            client.read();
            let replies = lines.map(|line| {
                contents(&client.read_raw(), 1 + usize::from(line.starts_with("HGET")))
            });
            assert_eq!(client.read(), "last");
            replies
        });
        assert!(native == scanned);
        assert_eq!(
            ["keys", "hgetall", "hkeys", "hvals", "smembers"].map(|name| redis.calls(name)),
            [0; 5]
        );
    }
    eventually("the scanned hash to rank", || {
        proxy.api("big-keys?by=elements")["keys"][0]["elements"] == 5002
    });
}

#[test]
fn small_keys_and_errors_are_left_to_redis() {
    let redis = Redis::start();
    redis.client().pipeline(["HSET hash b 1 a 2", "SET text v"]);
    let proxy = start(&redis, "fallback = 'block'", "");
    for line in [
        "HGETALL hash",
        "HGETALL none",
        "HGETALL text",
        "SMEMBERS hash",
        "HGETALL",
        "KEYS a b",
        "KEYS h*",
    ] {
        assert_eq!(proxy.client().run_raw(line), redis.client().run_raw(line));
    }
    assert_eq!(["hscan", "sscan", "scan", "multi"].map(|name| redis.calls(name)), [0; 4]);
}

#[test]
fn a_scan_grants_nothing_that_the_acl_refuses() {
    let redis = Redis::with_config(
        "user safe on >p ~* +@all -@dangerous -hgetall\nuser reader on >p ~* +@read\n\
         user noscan on >p ~* +@all -scan -hscan -unwatch\nuser stuck on >p ~* +@all -discard",
    );
    redis.fill_keys("user", 2000);
    redis.fill_hash("hash", 2000);
    let proxy = start(&redis, "", "");
    for (user, scans) in [("safe", false), ("reader", false), ("noscan", false), ("stuck", true)] {
        let lines = [&format!("AUTH {user} p"), "KEYS user:7", "HGETALL hash", "GET user:7"];
        let mut replies = [proxy.client().pipeline(lines), redis.client().pipeline(lines)];
        for reply in replies.iter_mut().flatten() {
            if let Value::Array(items) = reply {
                items.sort();
            }
        }
        assert!(replies[0] == replies[1], "{user}");
        assert_eq!([redis.calls("scan") > 0, redis.calls("hscan") > 0], [scans; 2], "{user}");
    }
    expect_fallback(&proxy, "acl");
}

#[test]
fn the_clients_watch_and_transaction_are_kept() {
    let redis = Redis::start();
    redis.fill_hash("hash", 2000);
    let proxy = start(&redis, "", "");
    let mut client = proxy.client();
    client.pipeline(["WATCH guard", "HGETALL hash"]);
    redis.run("SET guard changed");
    assert_eq!(client.pipeline(["MULTI", "SET k v", "EXEC"])[2], Value::Null);
    assert_eq!(
        client.pipeline(["MULTI", "HGETALL hash", "EXEC"])[2].items()[0].items().len(),
        4000
    );
    assert_eq!(redis.calls("hscan"), 0);
    expect_fallback(&proxy, "watch");
    expect_fallback(&proxy, "transaction");

    // Nor is a watch of the proxy's own left behind.
    assert_eq!(client.run("HGETALL hash").items().len(), 4000);
    redis.run("HSET hash new 1");
    assert_eq!(client.pipeline(["MULTI", "EXEC"])[1], Value::Array(vec![]));
}

#[test]
fn a_tracking_client_still_hears_of_the_key() {
    let redis = Redis::start();
    redis.fill_hash("hash", 2000);
    let proxy = start(&redis, "", "");
    for handshake in
        [&["CLIENT TRACKING ON"][..], &["CLIENT TRACKING ON OPTIN", "CLIENT CACHING YES"]]
    {
        let mut client = proxy.client();
        client.pipeline([&["HELLO 3"], handshake, &["HGETALL hash"]].concat());
        redis.run("HINCRBY hash counter 1");
        assert_eq!(client.read_raw(), b">2\r\n$10\r\ninvalidate\r\n*1\r\n$4\r\nhash\r\n");
    }
}

#[test]
fn a_key_that_is_written_meanwhile_is_never_torn() {
    let redis = Redis::start();
    let rewrite = "for i = 1, 600 do redis.call('HINCRBY', 'hash', i, 1) end";
    redis.client().call(&["EVAL", rewrite, "0"]);
    redis.client().call(&["HSET", "hash", &"long enough for a hash table".repeat(4), "0"]);
    let [exact, lenient] = ["", "allow_changes = true\nfallback = 'block'"]
        .map(|options| start(&redis, options, "page = 10"));
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut writer = redis.client();
            for _ in (0..100_000).take_while(|_| !stop.load(Relaxed)) {
                writer.call(&["EVAL", rewrite, "0"]);
            }
        });
        let mut client = exact.client();
        eventually("a scan to be disturbed", || {
            let reply = client.run("HVALS hash");
            let mut values = Vec::from_iter(reply.items().iter().filter(|value| **value != "0"));
            assert_eq!(values.len(), 600);
            values.dedup();
            assert_eq!(values.len(), 1, "torn");
            exact.metrics().sum("keyweir_rewrite_fallbacks_total", &[("reason", "changed")]) >= 3.0
        });
        assert_eq!(lenient.client().run("HKEYS hash").items().len(), 601);
        stop.store(true, Relaxed);
    });
}

#[test]
fn fields_that_lapse_unnoticed_do_not_shorten_the_answer() {
    let redis = Redis::start();
    redis.fill_hash("hash", 2000);
    redis.run("DEBUG SET-ACTIVE-EXPIRE 0");
    // Older servers have no expiry of fields, and must simply agree.
    let lapsing = matches!(redis.run("HPEXPIRE hash 1 FIELDS 1 field:7"), Value::Array(_));
    assert_eq!(lapsing, server().version >= (7, 4));
    thread::sleep(std::time::Duration::from_millis(5));
    let scanned = start(&redis, "", "").client().run_raw("HGETALL hash");
    assert!(contents(&scanned, 2) == contents(&redis.client().run_raw("HGETALL hash"), 2));
}

#[test]
fn a_scan_over_its_limits_falls_back_and_gives_its_share_back() {
    let redis = Redis::start();
    redis.fill_set("large", 20_000);
    redis.fill_set("modest", 1500);
    for (limits, reason) in
        [("memory = '256kb'\nconcurrent = 1", "budget"), ("deadline = '1ms'\npage = 2", "deadline")]
    {
        let proxy = start(&redis, "fallback = 'block'", limits);
        let mut client = proxy.client();
        for _ in 0..3 {
            assert!(
                client.run("SMEMBERS large").error().starts_with("ERR keyweir: SMEMBERS blocked")
            );
            assert!(reason != "budget" || client.run("SMEMBERS modest").items().len() == 1500);
        }
        expect_fallback(&proxy, reason);
    }
    assert_eq!(redis.calls("smembers"), 0);
}
