//! What the API says of traffic that went through the proxy to a real server.

use serde_json::{Value as Json, json};

use crate::support::{Keyweir, Redis, request, wait_for};

/// The first row of a list whose fields include all of `wanted`'s, once there is one.
#[track_caller]
fn row(proxy: &Keyweir, path: &str, wanted: Json) -> Json {
    let list = path.split(['?', '-']).find(|word| !matches!(*word, "hot" | "big")).unwrap();
    let fits =
        |row: &&Json| wanted.as_object().unwrap().iter().all(|(name, value)| row[name] == *value);
    wait_for(&format!("{wanted} in {path}"), || {
        proxy.api(path)[list].as_array()?.iter().find(fits).cloned()
    })
}

#[test]
fn a_key_is_counted_for_each_database_with_its_bytes_on_the_wire() {
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    let mut client = proxy.client();
    client.run("CLIENT SETNAME shop");
    let lines = ["GET k", "SET k value", "GET k", "GET k"];
    let bytes_out: usize = lines.iter().map(|line| client.run_raw(line).len()).sum();
    let bytes_in: usize = lines.iter().map(|line| request(line).len()).sum();
    client.pipeline(["SELECT 3", "GET k", "SELECT 99999", "GET k"]);

    let wanted = json!({
        "db": 0, "key": "k", "requests": 4, "reads": 3, "writes": 1, "misses": 1,
        "bytes_in": bytes_in, "bytes_out": bytes_out, "error_bound": 0,
    });
    let key = row(&proxy, "hot-keys", wanted);
    assert_eq!(key["clients"][0]["name"], "shop");
    assert_eq!(key["commands"][0], json!({"command": "get", "requests": 3}));
    row(&proxy, "hot-keys", json!({"db": 3, "key": "k", "requests": 2, "misses": 2}));
}

#[test]
fn each_key_of_mget_and_exec_is_charged_its_own_part() {
    for protocol in ["HELLO 2", "HELLO 3"] {
        let redis = Redis::start();
        let proxy = Keyweir::start(&redis);
        for (key, bytes) in [("m:1", 5000), ("m:2", 5), ("t:1", 7000), ("t:2", 7)] {
            redis.run(&format!("SET {key} {}", "v".repeat(bytes)));
        }
        let lines = [protocol, "MGET m:1 m:3 m:2", "MULTI", "GET t:1", "MGET t:2 t:3", "EXEC"];
        proxy.client().pipeline(lines);
        for (key, bytes) in [("m:1", 5009), ("m:2", 11), ("t:1", 7009), ("t:2", 13)] {
            let wanted = json!({"key": key, "requests": 1, "misses": 0, "bytes_out": bytes});
            row(&proxy, "hot-keys?by=bytes", wanted);
        }
        row(&proxy, "groups", json!({"group": "m:*", "requests": 3, "hits": 2, "misses": 1}));
        row(&proxy, "groups", json!({"group": "t:*", "requests": 3, "hits": 2, "misses": 1}));
    }
}

#[test]
fn elements_are_the_same_in_both_protocols() {
    for protocol in ["HELLO 2", "HELLO 3"] {
        let redis = Redis::start();
        let proxy = Keyweir::start(&redis);
        redis.fill_hash("hash", 300);
        redis.fill_set("set", 200);
        redis.run("ZADD zset 1 a 2 b 3 c");
        let mut client = proxy.client();
        client.pipeline([protocol, "HGETALL hash", "SMEMBERS set", "ZRANGE zset 0 -1 WITHSCORES"]);
        client.pipeline((0..40).map(|at| format!("RPUSH list {at}")));
        client.pipeline((0..40).map(|at| format!("HSET filled {} v", at / 2)));
        client.run(&format!("SET written {}", "v".repeat(300_000)));
        for (key, elements) in
            [("hash", 300), ("set", 200), ("zset", 3), ("list", 40), ("filled", 20)]
        {
            row(&proxy, "big-keys?by=elements", json!({"key": key, "elements": elements}));
        }
        row(&proxy, "big-keys?limit=1", json!({"key": "written", "bytes": 300_000}));
        row(&proxy, "heavy", json!({"command": "set", "key": "written"}));
    }
}

#[test]
fn two_threads_count_as_exactly_as_one() {
    let redis = Redis::start();
    let proxy = Keyweir::before(&redis.address()).args(&["--threads", "2"]).start();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            let mut client = proxy.client();
            scope.spawn(move || client.pipeline((0..2000).map(|at| format!("GET k:{}", at % 50))));
        }
    });
    row(&proxy, "commands", json!({"command": "get", "requests": 16_000}));
    row(&proxy, "groups", json!({"group": "k:*", "requests": 16_000, "misses": 16_000}));
    let keys = proxy.api("hot-keys?limit=100")["keys"].as_array().unwrap().clone();
    assert_eq!(keys.len(), 50);
    assert!(keys.iter().all(|key| key["requests"] == 320 && key["error_bound"] == 0), "{keys:?}");
}

#[test]
fn memory_does_not_grow_with_the_number_of_keys() {
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    let (mut client, padding) = (proxy.client(), "name".repeat(20));
    let mut peak_after = |batches: std::ops::Range<u32>| {
        for batch in batches {
            let keys: String = (0..1000).map(|at| format!(" {batch}:{at}:{padding}")).collect();
            client.run(&format!("MGET{keys}"));
        }
        assert!(proxy.api("hot-keys")["keys"].is_array());
        proxy.process.peak_memory()
    };
    let (early, late) = (peak_after(0..30), peak_after(30..200));
    // The later names alone are 15 MB.
    assert!(late < early + (2 << 20), "{early} bytes, and then {late}");
}
