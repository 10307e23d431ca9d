//! Each incident, beside healthy traffic, is named with its key and its client.

use std::fs;

use super::alarms::evaluate_alerts;
use super::{Shop, text};
use crate::support::{Finished, Keyweir, Redis, encode, keyweir, wait_for};

/// Keeps Redis busy for as many microseconds as its argument says.
const BUSY: &str = "local function now() local t = redis.call('TIME') return t[1] * 1e6 + t[2] end \
                    local last = now() + ARGV[1] while now() < last do end return 1";

#[test]
fn one_key_is_hot_by_requests_and_another_only_by_bytes() {
    let shop = Shop::open();
    shop.redis.run("SET product:42 v");
    shop.redis.run(&format!("SET config:blob {}", "v".repeat(500_000)));
    for (kind, key) in [("hot-key-reads", "product:42"), ("hot-key-bytes", "config:blob")] {
        let finding = shop.expect((kind, key, "checkout"), |client| {
            client.pipeline(["GET product:42"; 200].into_iter().chain(["GET config:blob"; 4]));
        });
        assert!(text(&finding, "rule").contains(key), "{finding:#}");
    }
}

#[test]
fn a_cron_job_runs_keys_and_reads_a_huge_hash() {
    let shop = Shop::open();
    shop.redis.fill_keys("order", 20_000);
    shop.redis.fill_hash("report:all", 50_000);
    let keys =
        shop.expect(("keys-command", "KEYS", "cron"), |client| _ = client.run_raw("KEYS order:*"));
    assert!(text(&keys, "evidence").contains("the pattern order:*"), "{keys:#}");
    let read = shop.expect(("whole-collection-read", "report:all", "cron"), |client| {
        client.run_raw("HGETALL report:all");
    });
    assert!(text(&read, "rule").contains(r#"action = "scan""#), "{read:#}");
}

#[test]
fn most_reads_miss_on_random_users() {
    let shop = Shop::open();
    let mut random = fastrand::Rng::with_seed(1);
    let finding = shop.expect(("miss-flood", "user:*:profile", "scraper"), |client| {
        client
            .pipeline((0..400).map(|_| format!("GET user:{}:profile", random.u32(100..9_999_999))));
    });
    assert!(text(&finding, "rule").contains(r#"client_names = ["scraper"]"#), "{finding:#}");
}

#[test]
fn a_search_in_a_long_list_takes_most_of_redis() {
    let shop = Shop::open();
    let push = format!("RPUSH sale:buyers{}", " someone".repeat(5_000));
    shop.redis.client().pipeline([&push; 80]);
    let finding = shop.expect(("slow-command", "sale:buyers", "checkout"), |client| {
        (0..40).for_each(|_| _ = client.run("LPOS sale:buyers nobody!"));
    });
    assert!(text(&finding, "evidence").starts_with("LPOS ran"), "{finding:#}");
}

#[test]
fn a_script_runs_for_long() {
    let shop = Shop::open();
    let sha = shop.redis.client().call(&["SCRIPT", "LOAD", BUSY]).text().to_owned();
    let finding = shop.expect(("slow-command", &sha, "billing"), |client| {
        client.call(&["EVAL", BUSY, "1", "invoices", "1100000"]);
    });
    assert!(text(&finding, "evidence").contains("the key invoices"), "{finding:#}");
    let rule = format!("scripts = [\"{}\"]", &sha[..12]);
    assert!(text(&finding, "rule").contains(&rule), "{finding:#}");
    assert!(!shop.report(&["--json"]).contains("redis.call"));
}

#[test]
fn a_client_that_bypasses_the_proxy_stalls_redis() {
    let shop = Shop::open();
    let (mut direct, mut web) = (shop.redis.client(), shop.client("web"));
    let stall = || {
        direct.write(&encode(&["EVAL", BUSY, "0", "600000"]));
        (0..20).for_each(|_| _ = web.run("GET user:1:profile"));
        direct.read();
    };
    let finding = shop.wait_for_finding("external-stall", "Redis", stall, |_| true);
    assert!(text(&finding, "evidence").contains("outside this proxy"), "{finding:#}");
    assert!(shop.findings().iter().all(|found| found["kind"] != "slow-command"));
}

#[test]
fn a_large_json_document_is_read_often() {
    // On a server with the module, the name is taken and the real command serves.
    let has_module = !Redis::start().run("JSON.SET doc $ 1").is_error();
    let redis = Redis::with_config(if has_module { "" } else { "rename-command GETEX JSON.GET" });
    let document = format!("\"{}\"", "v".repeat(500_000));
    if has_module {
        redis.client().call(&["JSON.SET", "doc:1", "$", &document]);
    } else {
        redis.client().call(&["SET", "doc:1", &document]);
    }
    Shop::with(redis, "").expect(("hot-key-bytes", "doc:1", "search"), |client| {
        client.pipeline(["JSON.GET doc:1"; 10]);
    });
}

#[test]
fn plain_sets_remove_ttls() {
    let shop = Shop::open();
    shop.expect(("missing-ttl", "cart:*", "admin"), |client| {
        client.pipeline(
            (0..50)
                .flat_map(|id| ["1 EX 300", "2", "3"].map(|rest| format!("SET cart:{id} {rest}"))),
        );
    });
    let Finished { stdout, stderr, .. } = evaluate_alerts(&shop.proxy);
    assert!(format!("{stdout}{stderr}").contains("KeyweirMissingTtl"), "{stdout}{stderr}");
}

#[test]
fn a_stampede_is_spread_over_four_sidecars() {
    let redis = Redis::start();
    let proxies = [(); 4].map(|()| Keyweir::start(&redis));
    let mut clients = Vec::from_iter((0..24).map(|number| proxies[number % 4].client()));
    clients.iter_mut().for_each(|client| _ = client.run("CLIENT SETNAME web"));
    let admins = proxies.each_ref().map(|proxy| format!("--admin={}", proxy.admin.address()));
    let args = Vec::from_iter(["report", "--json"].into_iter().chain(admins.iter().map(|a| &**a)));
    let finding = wait_for("a stampede", || {
        redis.run("DEL page:home");
        for line in ["GET page:home", "SET page:home html EX 60"] {
            clients.iter_mut().for_each(|client| _ = client.run(line));
        }
        let findings = keyweir(&args).json()["findings"].as_array().unwrap().clone();
        findings.into_iter().find(|found| found["kind"] == "stampede")
    });
    assert_eq!(finding["subject"], "page:home");
    assert_eq!(finding["clients"][0]["name"], "web", "{finding:#}");
}

#[test]
fn keys_inside_a_script_gets_no_scan_rule() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let lines = r#"1800000000.000000 [0 10.0.0.7:5000] "EVAL" "return redis.call('KEYS','a:*')" "0"
1800000000.000100 [0 lua] "KEYS" "a:*"
"#;
    fs::write(&log, lines).unwrap();
    let report = keyweir(&["analyze", "--json", log.path().to_str().unwrap()]).json();
    let finding = &report["findings"][0];
    assert_eq!((text(finding, "kind"), text(finding, "rule")), ("keys-command", ""));
    assert!(text(finding, "evidence").contains("inside a script"), "{finding:#}");
    assert_eq!(finding["clients"][0]["address"], "10.0.0.7");
}
