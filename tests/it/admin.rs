//! The admin port: its paths, who sees plain names, and what a reader can hold.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::{Keyweir, PATIENCE, Port, Redis, eventually, http};

const LISTS: [(&str, &str); 13] = [
    ("hot-keys?by=requests", "keys"),
    ("hot-keys?by=bytes", "keys"),
    ("big-keys?by=bytes", "keys"),
    ("big-keys?by=elements", "keys"),
    ("hot-keys?by=time", "keys"),
    ("groups?", "groups"),
    ("groups?by=time", "groups"),
    ("scripts?", "scripts"),
    ("findings?", "findings"),
    ("rules?", "rules"),
    ("commands?", "commands"),
    ("clients?", "clients"),
    ("heavy?", "heavy"),
];

/// Everything that the admin port at `address` shows to a request for `host`.
fn everything_at(address: &str, host: &str) -> String {
    let api = LISTS.iter().map(|(path, _)| *path).chain(["overview", "snapshot"]);
    let paths = api.map(|path| format!("/api/v1/{path}")).chain(["/metrics".to_owned()]);
    let bodies = paths.map(|path| {
        let response = http(address, &format!("GET {path}"), host).unwrap();
        assert_eq!(response.status, 200, "{path}: {}", response.body);
        response.body
    });
    bodies.collect()
}

/// A proxy before a Redis that is down.
fn lone_proxy() -> (Keyweir, Port) {
    let nobody = Port::reserve();
    (Keyweir::before(&nobody.address()).start(), nobody)
}

#[track_caller]
fn assert_has(row: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(&row[name], value, "{name} of {row}");
    }
}

#[test]
fn every_path_answers_while_redis_is_down() {
    let (proxy, _nobody) = lone_proxy();
    assert_eq!(proxy.get("/healthz").status, 200);
    assert_eq!(proxy.get("/readyz").status, 200);
    for (path, list) in LISTS {
        assert_eq!(proxy.api(path)[list], json!([]), "{path}");
    }
    assert_eq!(proxy.api("overview")["proxies"][0]["upstream_up"], false);
    assert_eq!(proxy.metrics().select("keyweir_upstream_up", &[])[0].value, 0.0);
}

#[test]
fn the_port_is_read_only_and_names_each_mistake() {
    let (proxy, _nobody) = lone_proxy();
    let admin = proxy.admin.address();
    for path in ["/", "/metrics", "/api/v1/rules"] {
        assert_eq!(http(&admin, &format!("POST {path}"), &admin).unwrap().status, 405, "{path}");
        let headers = proxy.get(path).headers;
        assert!(headers["content-security-policy"].starts_with("default-src 'none'"));
        assert_eq!(headers["x-content-type-options"], "nosniff");
    }
    for (path, status, words) in [
        ("/metric", 404, "/metrics"),
        ("/api/v1/", 404, "hot-keys"),
        ("/api/v1/hot-keys?window=2h", 400, "at most 15m"),
    ] {
        let response = proxy.get(path);
        assert_eq!(response.status, status, "{path}");
        let error: Value = serde_json::from_str(&response.body).unwrap();
        assert!(error["error"].as_str().unwrap().contains(words), "{path}: {error}");
    }
}

#[test]
fn rows_carry_the_figures_of_the_traffic() {
    let redis = Redis::start();
    redis.fill_hash("wide", 6_000);
    redis.client().call(&["SET", "blob", &"x".repeat(300_000)]);
    let policy = "[[rule]]\nname = 'no-keys'\ncommands = ['KEYS']\naction = 'block'";
    let proxy = Keyweir::with_policy(&redis, policy);
    let mut client = proxy.client();
    client.run("CLIENT SETNAME shop");
    client.pipeline(["GET blob", "HGETALL wide", "KEYS item:*", "SELECT 2"]);
    client.pipeline(["GET item:1", "SET item:1 abc", "GET item:1", "GET item:1"]);
    proxy.expect_metric("keyweir_commands_total", &[], 9.0);

    let first = |path: &str, list: &str| proxy.api(path)[list][0].clone();
    let traffic = json!({"requests": 4, "misses": 1, "bytes_in": 3 * 25 + 34, "bytes_out": 28});
    let hot = first("hot-keys", "keys");
    assert_has(&hot, traffic.clone());
    assert_has(&hot, json!({"db": 2, "key": "item:1", "reads": 3, "writes": 1, "error_bound": 0}));
    assert_has(&hot["clients"][0], json!({"name": "shop", "address": "127.0.0.1", "requests": 4}));
    assert_has(&hot["commands"][0], json!({"command": "get", "requests": 3}));
    assert_has(&first("hot-keys?by=bytes", "keys"), json!({"key": "blob", "bytes_out": 300_011}));
    assert_has(&first("big-keys", "keys"), json!({"key": "blob", "command": "get"}));
    assert_has(&first("big-keys?by=elements", "keys"), json!({"key": "wide", "elements": 6_000}));
    assert_has(&first("groups", "groups"), traffic);
    assert_has(&first("groups", "groups"), json!({"group": "item:*", "hits": 2}));
    assert_has(&first("commands", "commands"), json!({"command": "get", "requests": 4}));
    assert_has(&first("clients", "clients"), json!({"name": "shop", "errors": 0}));
    let rule = first("rules", "rules");
    assert_has(
        &rule,
        json!({"name": "no-keys", "action": "block", "dry_run": false, "matches": 1}),
    );
    assert_eq!(rule["examples"][0]["client"]["name"], "shop");
    assert!(proxy.api("heavy")["heavy"].as_array().unwrap().iter().any(|row| row["key"] == "blob"));
    let findings = |path| proxy.api(path)["findings"].as_array().unwrap().len();
    assert!(findings("overview?limit=1") > 1, "a short report hides no finding");
    assert_eq!(findings("findings?limit=1"), 1);
    assert_eq!(proxy.api("hot-keys?limit=2&window=5m")["keys"].as_array().unwrap().len(), 2);
}

#[test]
fn only_a_local_request_to_a_loopback_listener_sees_plain_names() {
    const SECRET: &str = "ann@example.com";
    let (redis, open) = (Redis::start(), Port::reserve());
    let policy = "[[rule]]\nname = 'watch'\ncommands = ['SET']\naction = 'block'\ndry_run = true";
    let everywhere = format!("0.0.0.0:{}", open.number);
    let proxy = Keyweir::before(&redis.address()).policy(policy).args(&["--admin", &everywhere]);
    let proxy = proxy.start();
    let mut client = proxy.client();
    client.run(&format!("CLIENT SETNAME {SECRET}"));
    client.call(&["SET", &format!("cart:{SECRET}"), &"x".repeat(300_000)]);
    client.run(&format!("KEYS cart:{SECRET}*"));
    proxy.expect_metric("keyweir_commands_total", &[], 3.0);

    let loopback = proxy.admin.address();
    assert_eq!(proxy.api("hot-keys")["keys"][0]["key"], format!("cart:{SECRET}"));
    for (place, shown) in [
        ("a foreign Host", everything_at(&loopback, "example.net")),
        ("an open listener", everything_at(&open.address(), "localhost")),
        ("names=masked", proxy.get("/api/v1/snapshot?names=masked").body),
        ("/metrics", proxy.get("/metrics").body),
        ("the log", proxy.process.wait_for_log("cart:") + &proxy.process.log()),
    ] {
        assert!(shown.contains("cart:#"), "{place}");
        assert!(!shown.contains(SECRET), "{place}: {shown}");
    }
}

#[test]
fn a_policy_error_is_quoted_only_to_those_who_see_plain_names() {
    const SECRET: &str = "ann@example.com";
    let redis = Redis::start();
    let proxy = Keyweir::with_policy(&redis, "");
    let policy = format!("[[rule]]\nname = 'a'\naction = 'cart:{SECRET}'");
    std::fs::write(proxy.path("policy.toml"), policy).unwrap();
    eventually("the error", || proxy.api("rules")["policy_error"].to_string().contains(SECRET));
    let shown = everything_at(&proxy.admin.address(), "example.net");
    assert!(shown.contains("policy.toml:3") && !shown.contains(SECRET), "{shown}");
}

#[test]
fn no_password_or_value_shows_anywhere() {
    const MARKER: &str = "swordfish";
    let redis = Redis::start();
    let policy = "dry_run = true\n[[rule]]\nname = 'all'\naction = 'block'\nvalue_over = 1";
    let proxy = Keyweir::before(&redis.address()).policy(policy).args(&["--log-level", "trace"]);
    let proxy = proxy.start();
    let requests = [
        "AUTH ?",
        "AUTH ann ?",
        "HELLO 3 AUTH ann ?",
        "CONFIG SET masterauth ?",
        "ACL SETUSER ann on >? ~* +@all",
        "AUTH ann ?",
        &format!("MIGRATE 127.0.0.1 {} absent 0 10 AUTH ?", redis.port.number),
        &format!("MIGRATE 127.0.0.1 {} absent 0 10 AUTH2 ann ?", redis.port.number),
        "SET k ?",
        "HSET h ? ?",
        "CONFIG ?",
        "? k",
        "EVAL return(redis.error_reply(ARGV[1])) 0 ?",
    ];
    // One by one: Redis 8 does not answer a failed AUTH while other replies are unsent.
    let mut client = proxy.client();
    for request in requests {
        client.run(&request.replace('?', MARKER));
    }
    proxy.expect_metric("keyweir_commands_total", &[], requests.len() as f64);
    let shown = everything_at(&proxy.admin.address(), "localhost") + &proxy.process.log();
    assert!(!shown.to_lowercase().contains(MARKER), "{shown}");
}

#[test]
fn idle_connections_are_capped_and_closed_and_keep_no_probe_out() {
    let (proxy, _nobody) = lone_proxy();
    // The Redis port opens its spare descriptors when it starts to accept, which may be later.
    assert!(proxy.client().is_closed());
    let before = proxy.process.open_files();
    let idle = Vec::from_iter((0..200).map(|index| {
        let mut stream = TcpStream::connect(proxy.admin.address()).unwrap();
        stream.write_all(&b"GET /metrics HTTP/1.1\r\nHost:"[..index % 20]).unwrap();
        stream
    }));
    assert_eq!(proxy.get("/healthz").status, 200);
    assert!(proxy.process.open_files() <= before + 40);
    for mut stream in idle {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let end = stream.read_to_end(&mut Vec::new());
        assert!(end.is_ok() || end.is_err_and(|e| e.kind() == std::io::ErrorKind::ConnectionReset));
    }
    eventually("the descriptors to be given back", || proxy.process.open_files() <= before);
}

#[test]
fn a_burst_beyond_the_cap_is_answered_in_full() {
    let (proxy, _nobody) = lone_proxy();
    let streams = Vec::from_iter((0..100).map(|_| {
        let mut stream = TcpStream::connect(proxy.admin.address()).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        stream
    }));
    for mut stream in streams {
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.1 200") && response.contains("keyweir_build_info"));
    }
}
