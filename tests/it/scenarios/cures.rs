//! Pasting the rule that a finding offers cures its incident, and so does the policy of `suggest`.

use std::sync::Barrier;
use std::{fs, thread};

use super::{Shop, text};
use crate::support::{Client, Keyweir, Port, Redis, eventually, keyweir};

const NIL: &[u8] = b"$-1\r\n";

/// Runs `app` for each client, all starting together.
fn together<T: Send>(clients: &mut [Client], app: impl Fn(&mut Client) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(clients.len());
    thread::scope(|scope| {
        let spawn = |client| {
            scope.spawn(|| {
                start.wait();
                app(client)
            })
        };
        let threads = Vec::from_iter(clients.iter_mut().map(spawn));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Repeats `traffic` until it has this finding, and returns the offered rule.
#[track_caller]
fn offered(shop: &Shop, kind: &str, subject: &str, traffic: impl FnMut()) -> String {
    text(&shop.wait_for_finding(kind, subject, traffic, |_| true), "rule").to_owned()
}

/// A proxy that has the rule from its start, so that its window holds nothing from before the cure.
fn cured_shop(rule: &str) -> Shop {
    let redis = Redis::start();
    Shop { proxy: Keyweir::with_policy(&redis, rule), redis }
}

fn ttls(redis: &Redis, group: &str, keys: usize) -> Vec<i64> {
    let replies = redis.client().pipeline((0..keys).map(|id| format!("TTL {group}:{id}")));
    replies.iter().map(|reply| reply.integer()).collect()
}

#[test]
fn a_flash_sale_is_cached_and_no_read_fails() {
    let shop = Shop::open();
    shop.redis.run("SET product:42 sneakers");
    let mut buyers = Vec::from_iter((0..10).map(|_| shop.client("checkout")));
    let mut sale = |reads: usize| {
        together(&mut buyers, |buyer| {
            (0..reads).for_each(|_| assert_eq!(buyer.run("GET product:42").text(), "sneakers"));
        });
    };
    let rule = offered(&shop, "hot-key-reads", "product:42", || sale(20));
    shop.install(&rule);

    let before = shop.redis.calls("GET");
    sale(1000);
    let reached_redis = shop.redis.calls("GET") - before;
    eprintln!("{reached_redis} of 10,000 reads reached Redis");
    assert!(reached_redis < 500);
    let is_calm = |finding: &serde_json::Value| finding["severity"] == "notice";
    let finding = shop.wait_for_finding("hot-key-reads", "product:42", || sale(20), is_calm);
    assert_eq!((text(&finding, "handled_by"), text(&finding, "rule")), ("cache-product-42", ""));
    assert!(text(&finding, "handling").contains("Redis."), "{finding:#}");

    shop.client("admin").run("SET product:42 sold-out");
    assert_eq!(buyers[0].run("GET product:42").text(), "sold-out");
}

#[test]
fn ten_thousand_equal_ttls_are_spread() {
    const DAY: i64 = 86_400;
    let warm_up = |shop: &Shop| {
        let writes = (0..10_000).map(|id| format!("SET page:{id} html EX {DAY}"));
        assert!(shop.client("warmer").pipeline(writes).iter().all(|reply| reply.text() == "OK"));
    };
    let shop = Shop::open();
    warm_up(&shop);
    let rule = offered(&shop, "expiry-avalanche", "page:*", || ());
    assert!(rule.contains(r#"jitter = "10%""#), "{rule}");

    shop.install(&rule);
    warm_up(&shop);
    // Ten parts of the jitter's range. The test's own run time shortens each TTL a little more.
    let mut tenths = [0; 10];
    for ttl in ttls(&shop.redis, "page", 10_000) {
        assert!((DAY * 9 / 10 - 120..=DAY).contains(&ttl), "{ttl}");
        tenths[((DAY - ttl) / (DAY / 100)).min(9) as usize] += 1;
    }
    eprintln!("keys in each tenth of the range: {tenths:?}");
    assert!(tenths.iter().all(|keys| (700..1300).contains(keys)));
}

#[test]
fn no_key_of_the_group_is_left_without_a_ttl() {
    let shopping = |shop: &Shop| {
        let mut client = shop.client("web");
        client.pipeline((0..50).map(|id| format!("SET cart:{id} new EX 3600")));
        client.pipeline((0..20).chain(50..60).map(|id| format!("SET cart:{id} changed")));
        client.run("MSET cart:20 a cart:60 b settings c");
        client.pipeline(["MULTI", "SET cart:21 a", "EXEC"]);
    };
    let shop = Shop::open();
    let rule = offered(&shop, "missing-ttl", "cart:*", || shopping(&shop));
    assert!(ttls(&shop.redis, "cart", 61).contains(&-1));

    let shop = cured_shop(&rule);
    shopping(&shop);
    let ttls = ttls(&shop.redis, "cart", 61);
    assert!(ttls.iter().all(|ttl| (3400..=3600).contains(ttl)), "{ttls:?}");
    assert_eq!(shop.redis.run("TTL settings").integer(), -1);
    assert!(shop.findings().iter().all(|finding| finding["kind"] != "missing-ttl"));
}

#[test]
fn thirty_clients_that_miss_together_rebuild_once() {
    // The rebuild lasts until every client has missed. Returns how many clients rebuilt the page.
    let expire_and_read = |shop: &Shop| {
        let mut clients = Vec::from_iter((0..30).map(|_| shop.client("web")));
        shop.redis.run("DEL page:home");
        let all_have_missed = shop.redis.calls("GET") + 30;
        let rebuilt = together(&mut clients, |client| {
            let has_missed = client.run_raw("GET page:home") == NIL;
            if has_missed {
                eventually("all to miss", || shop.redis.calls("GET") >= all_have_missed);
                client.run("SET page:home html EX 60");
            }
            has_missed
        });
        rebuilt.into_iter().filter(|has_missed| *has_missed).count()
    };
    let shop = Shop::open();
    let rule = offered(&shop, "stampede", "page:home", || assert_eq!(expire_and_read(&shop), 30));

    // A busy machine can make one rebuild outlast `max_wait`, so this may take another try.
    eventually("a single rebuild", || {
        let shop = cured_shop(&rule);
        let is_cured = expire_and_read(&shop) == 1;
        is_cured && shop.findings().iter().all(|finding| finding["kind"] != "stampede")
    });
}

#[test]
fn a_flood_of_misses_is_slowed_down_without_an_error() {
    let shop = Shop::open();
    let mut scraper = shop.client("scraper");
    let mut scrape = |reads: usize| {
        let replies =
            scraper.pipeline((0..reads).map(|id| format!("GET user:{}:profile", 1000 + id)));
        assert!(replies.iter().all(|reply| !reply.is_error()));
    };
    let rule = offered(&shop, "miss-flood", "user:*:profile", || scrape(400));
    shop.install(&rule.replace("dry_run = true", ""));
    let is_handled =
        |finding: &serde_json::Value| finding["handled_by"] == "delay-get-user-profile";
    let rate: usize =
        rule.split("rate_over = \"").nth(1).unwrap().split('/').next().unwrap().parse().unwrap();
    shop.wait_for_finding("miss-flood", "user:*:profile", || scrape(rate * 3 / 2), is_handled);
}

#[test]
fn suggest_drafts_one_policy_for_a_fleet() {
    let shops = [Shop::open(), Shop::open()];
    shops[0].redis.run("SET product:42 v");
    offered(&shops[0], "hot-key-reads", "product:42", || {
        shops[0].client("checkout").pipeline(["GET product:42"; 400]);
    });
    let writes =
        (0..20).flat_map(|id| ["1 EX 300", "2"].map(|rest| format!("SET cart:{id} {rest}")));
    shops[1].client("web").pipeline(writes);
    shops[1].client("worker").pipeline(["LPUSH emails job", "RPOP emails"].repeat(10));

    let silent = Port::reserve();
    let admins = [&shops[0].proxy.admin, &shops[1].proxy.admin, &silent].map(Port::address);
    let draft = keyweir(&["suggest", "--admin", &admins[0], "--admin", &admins[1..].join(",")]);
    let policy = draft.success();
    eprintln!("{policy}");
    assert!(draft.stderr.contains(&admins[2]) && policy.contains("did not answer"));
    for part in ["through 2 proxies", "\"emails\"", "# product:42 (", "name = \"expire-cart\""] {
        assert!(policy.contains(part), "{part}");
    }
    let path = shops[0].proxy.path("draft.toml");
    fs::write(&path, policy).unwrap();
    let checked = keyweir(&["check", "--deny-warnings", path.to_str().unwrap()]);
    assert!(checked.success().contains("3 rules, 1 in dry run, 3 tests passed"), "{checked:?}");

    shops[0].install(policy);
    let mut client = shops[0].client("checkout");
    eventually("a cache hit", || {
        client.pipeline(["GET product:42"; 10]);
        let labels = [("rule", "cache-product-42"), ("result", "hit")];
        shops[0].proxy.metrics().sum("keyweir_cache_requests_total", &labels) > 0.0
    });
    client.run("SET cart:1 v");
    assert_eq!(shops[0].redis.run("TTL cart:1").integer(), -1, "a dry run changes no data");

    let failed = keyweir(&["suggest", "--admin", &admins[2]]);
    assert_eq!((failed.code, failed.stdout.as_str()), (Some(1), ""));
}
