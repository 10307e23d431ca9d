//! The page in real browsers. This sets the scene, and `tests/page/` drives the browser.

use std::process::Command;

use super::{ESCAPE_KEY_SHOWN, MARKUP_CLIENT, MARKUP_KEY, awkward_scene};
use crate::support::{Finished, Keyweir, Port, Redis, Signal, eventually};

/// A proxy with more keys than the page loads, a cached key, and a second admin port on all
/// addresses.
fn crowded_scene(redis: &Redis, open: &Port) -> Keyweir {
    let everywhere = format!("0.0.0.0:{}", open.number);
    let rule = "[[rule]]\nkeys = 'offer:*'\naction = 'cache'\nmax_age = '1m'";
    let policy = format!("{rule}\nname = 'trial'\ndry_run = true\n{rule}\nname = 'offers'");
    let proxy = Keyweir::before(&redis.address()).args(&["--admin", &everywhere]);
    let proxy = proxy.policy(&policy).start();
    let mut client = proxy.client();
    eventually("the client's process", || {
        client.run("PING");
        proxy.api("clients")["clients"][0]["pid"].is_number()
    });
    client.pipeline(["GET rare:key"; 10]);
    // The page loads 50 keys, and keyweir keeps 60 once they are more than a minute old.
    client.pipeline((0..5_500).map(|n| format!("GET item:{}", n % 55)));
    // Reads miss until the tracking connection is open, so the first ones are spaced out.
    let mut reads = 0;
    eventually("a read from the cache", || {
        let before = redis.calls("GET");
        client.run("GET offer:42");
        reads += 1;
        redis.calls("GET") == before
    });
    for _ in reads..1_000 {
        client.run("GET offer:42");
    }
    // The loop makes the script slow enough for its time to be measured.
    for _ in 0..10 {
        client.call(&["EVAL", "for _ = 1, 3e5 do end", "1", "item:1"]);
    }
    proxy
}

/// A proxy with a data directory, which has just had a hot key.
fn flash_sale(redis: &Redis) -> Keyweir {
    let config = "data_dir = 'history'\ngrace_period = '0'";
    let proxy = Keyweir::before(&redis.address()).config(config).start();
    proxy
        .client()
        .pipeline(["CLIENT SETNAME flash-sale"].into_iter().chain(["GET offer:42"; 2_000]));
    proxy
}

/// The proxy of [`flash_sale`] after a restart.
fn past_scene(mut proxy: Keyweir) -> Keyweir {
    // A proxy that stops gives its disk only a second, which a busy machine can miss.
    eventually("the incident to be stored", || {
        proxy.get("/api/v1/timeline").body.contains("hot-key-reads")
    });
    proxy.process.signal(Signal::TERM);
    proxy.process.wait();
    proxy.restart();
    proxy
}

fn the_page_works_in(browser: &str) {
    let (redis, no_redis, open) = (Redis::start(), Port::reserve(), Port::reserve());
    let sale = flash_sale(&redis);
    let _crowded = crowded_scene(&redis, &open);
    let (busy, _traffic) = awkward_scene(&redis);
    let idle = Keyweir::before(&no_redis.address()).start();
    let past = past_scene(sale);
    let scene = serde_json::json!({
        "busy": format!("http://{}/", busy.admin.address()),
        "idle": format!("http://{}/", idle.admin.address()),
        "open": format!("http://{}/", open.address()),
        "past": format!("http://{}/", past.admin.address()),
        "listen": idle.address(),
        "markupKey": MARKUP_KEY,
        "escapeKey": ESCAPE_KEY_SHOWN,
        "client": MARKUP_CLIENT,
    });
    let mut node = Command::new("node");
    node.args(["--test-reporter=tap", "tests/page/page.test.js"]);
    node.env("SCENE", scene.to_string()).env("BROWSER_NAME", browser);
    let results = Finished::of(node.current_dir(env!("CARGO_MANIFEST_DIR")));
    assert!(results.success().contains("\nok 1 "), "{}", results.stdout);
}

#[test]
fn the_page_works_in_chromium() {
    the_page_works_in("chromium");
}

/// The server makes no difference here, so `.ci/run` runs this once and not for each server.
#[test]
#[ignore = "needs firefox-esr; run it with --ignored"]
fn the_page_works_in_firefox() {
    the_page_works_in("firefox");
}
