//! A finding follows what its reader does about it: pasting its rule, enforcing it, or muting it.

use super::{Shop, text};
use crate::support::Redis;

#[test]
fn a_pasted_rule_is_named_and_not_offered_again() {
    let shop = Shop::open();
    shop.redis.run("SET product:42 v");
    let mut client = shop.client("checkout");
    let mut sale = || _ = client.pipeline(["GET product:42"; 400]);
    let mut finding = |holds: fn(&str) -> bool| {
        let holds = |found: &_| holds(text(found, "handling"));
        shop.wait_for_finding("hot-key-reads", "product:42", &mut sale, holds)
    };
    let offered = text(&finding(str::is_empty), "rule").to_owned();

    shop.install(&format!("{offered}dry_run = true"));
    assert_eq!(text(&finding(|handling| handling.contains("would have kept")), "rule"), "");

    shop.install("[[rule]]\nname = 'stop'\nkeys = ['product:*']\naction = 'block'");
    let refused = finding(|handling| handling.starts_with("The rule 'stop' refused"));
    assert_eq!((text(&refused, "handled_by"), text(&refused, "rule")), ("stop", ""));
}

#[test]
fn a_leased_key_that_does_no_harm_is_offered_no_rule_in_place_of_its_lease() {
    let shop = Shop::open();
    shop.redis.run("SET rates v");
    shop.install("[[rule]]\nname = 'once'\nkeys = 'rates'\naction = 'lease'");
    let mut client = shop.client("checkout");
    let read = || (0..30).for_each(|_| _ = client.run("GET rates"));
    let finding = shop
        .wait_for_finding("hot-key-reads", "rates", read, |found| found["severity"] == "warning");
    assert!(text(&finding, "handling").starts_with("Keep the rule 'once'"), "{finding:#}");
    assert_eq!(text(&finding, "rule"), "");
}

#[test]
fn a_scan_that_falls_back_says_why() {
    let shop = Shop::open();
    shop.redis.fill_hash("report", 6_000);
    shop.install("[[rule]]\nname = 'gently'\ncommands = ['HGETALL']\naction = 'scan'");
    let mut client = shop.client("cron");
    let mut finding = |lines: &[&str], wanted: &str| {
        let traffic = || lines.iter().for_each(|line| _ = client.run(line));
        let holds = |found: &_| text(found, "handling").contains(wanted);
        shop.wait_for_finding("whole-collection-read", "report", traffic, holds)
    };
    let scanned = finding(&["HGETALL report"], "'gently' read the data in pages every time");
    assert_eq!(text(&scanned, "severity"), "notice");
    let fell_back = finding(&["MULTI", "HGETALL report", "EXEC"], "was that it is inside MULTI");
    assert_eq!((text(&fell_back, "handled_by"), text(&fell_back, "rule")), ("gently", ""));
}

#[test]
fn a_muted_finding_is_in_no_view_and_feeds_no_alert() {
    let shop = Shop::with(Redis::start(), "[mute]\nhot-key-writes = 'stats:*'");
    shop.expect(("hot-key-writes", "orders", "web"), |client| {
        client.pipeline(["INCR stats:views", "INCR orders"].repeat(200));
    });
    assert!(shop.findings().iter().all(|found| found["subject"] != "stats:views"));
    let metrics = shop.proxy.metrics();
    assert_eq!(metrics.sum("keyweir_findings", &[("kind", "hot-key-writes")]), 1.0);
    let expected = metrics.select("keyweir_hot_key_expected", &[]);
    assert_eq!(Vec::from_iter(expected.iter().map(|one| &one.labels["key"])), ["stats:views"]);
}
