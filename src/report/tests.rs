use anstream::adapter::strip_str;
use unicode_width::UnicodeWidthStr;

use super::*;
use crate::advice::Kind;
use crate::clock::Moment;
use crate::overview::{
    BigKey, Client, ClientShare, Command, Group, Heavy, HotKey, Incident, Proxy, Rule, Traffic,
    Unanswered, Who,
};

const NOON: Moment = Moment(1_767_614_400_000_000);

fn who(name: &str) -> Who {
    Who { name: Some(name.to_owned()), address: Some("10.0.0.7".to_owned()), ..Who::default() }
}

pub(crate) fn hot_key(key: &str, requests: u64, bytes: u64) -> HotKey {
    HotKey {
        key: key.to_owned(),
        requests,
        requests_per_second: requests as f64 / 60.0,
        bytes_out: Some(bytes),
        bytes_per_second: bytes as f64 / 60.0,
        misses: Some(0),
        clients: vec![ClientShare { who: who("storefront"), requests: Some(requests) }],
        ..HotKey::default()
    }
}

/// A minute of traffic, in which `name` is the subject of a row of each kind.
pub(crate) fn incident(name: &str) -> Overview {
    let key = hot_key(name, 60_000, 6_000_000);
    let traffic = Traffic { start: NOON, seconds: 60.0, requests: 90_000, ..Traffic::default() };
    Overview {
        findings: vec![Finding {
            kind: Kind::HotReads,
            severity: Severity::Critical,
            subject: name.to_owned(),
            evidence: format!("{name} gets two thirds of all requests."),
            advice: "Cache it in the app for a second. ".repeat(4),
            rule: Some("[[rule]]\nname = \"calm\"\naction = \"block\"\n".to_owned()),
            since: Some(NOON),
            clients: key.clients.clone(),
            db: Some(0),
            handled_by: None,
            handling: None,
        }],
        big_keys: vec![BigKey { key: name.to_owned(), bytes: Some(512_000), ..BigKey::default() }],
        groups: vec![Group { group: name.to_owned(), requests: Some(9), ..Group::default() }],
        heavy: vec![Heavy { key: Some(name.to_owned()), client: who(name), ..Heavy::default() }],
        commands: vec![Command { command: "get".to_owned(), ..Command::default() }],
        hot_keys: vec![key, hot_key("config:blob", 600, 300_000_000)],
        series: vec![traffic.clone(); 3],
        traffic: Some(traffic),
        ..Overview::default()
    }
}

fn text(overview: &Overview) -> String {
    strip_str(&render(overview).to_string()).to_string()
}

/// The words of the first row under a heading.
fn first_row(text: &str, heading: &str) -> String {
    let row = text.lines().skip_while(|line| *line != heading).nth(2).unwrap();
    row.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_finding_comes_first_with_its_client_advice_and_rule() {
    let expected = "\
FINDINGS
1. product:42 (critical: hot key reads)
   Evidence    product:42 gets two thirds of all requests.
   Client      storefront, 10.0.0.7 (60,000 requests)
   Since       12:00:00 UTC
   Advice      Cache it in the app for a second. Cache it in the app for a
               second. Cache it in the app for a second. Cache it in the app for
               a second.

   [[rule]]
   name = \"calm\"
   action = \"block\"

HOT KEYS BY REQUESTS
Key          Req/s   Bytes/s  Client      Requests  Writes  Misses
product:42   1,000  97.7 KiB  storefront    60,000       0       0
config:blob     10   4.8 MiB  storefront       600       0       0
";
    let text = text(&incident("product:42"));
    let (scope, rest) = text.split_once("\n\n").unwrap();
    assert!(scope.starts_with("1m of traffic up to 2026-01-05 12:01:00 UTC.\n"), "{scope}");
    assert!(rest.starts_with(expected), "{rest}");
}

#[test]
fn long_and_wide_names_fit_80_columns_and_are_shown_whole() {
    for name in ["k".repeat(256), "鍵".repeat(85), "a-b:".repeat(12)] {
        let text = text(&incident(&name));
        assert!(text.lines().all(|line| line.width() <= 80), "{text}");
        let table = text.split_once("BIG KEYS BY BYTES").unwrap().1.split_once("\n\n").unwrap().0;
        assert!(table.replace('\n', "").contains(&name), "{table}");
    }
}

#[test]
fn only_names_are_cut_at_any_width() {
    let name = "k".repeat(100);
    let mut overview = incident(&name);
    let worst = Finding { kind: Kind::WholeRead, ..overview.findings[0].clone() };
    overview.findings[0] = worst.clone();
    overview.incidents.push(Incident {
        worst,
        peak: NOON,
        last_seen: NOON,
        until: None,
        impact: 1,
    });
    overview.big_keys[0].command = Some("xgroup|createconsumer".to_owned());
    overview.commands[0].command = "cluster|count-failure-reports".to_owned();
    let action = "coalesce".to_owned();
    overview.rules.push(Rule {
        name,
        action,
        expires: Some(NOON),
        dry_run: true,
        ..Rule::default()
    });
    assert!(text(&overview).contains("  whole collection read  "), "{}", text(&overview));

    let tables = [incidents::table, rules::table, rankings::findings, rankings::commands];
    let tables = tables.map(|table| table(&overview));
    for table in tables.iter().chain([&rankings::big_keys(&overview.big_keys)]) {
        for column in (30..160).flat_map(|width| table.columns(width)) {
            let shown = column.fit(column.text(&table.rows[0]));
            assert!(!shown.contains('…') || shown.starts_with("kkk"), "{shown}");
        }
    }
}

#[test]
fn a_process_has_its_own_column_and_loses_its_program_before_its_script() {
    let process = |text: &str| Who { process: Some(text.to_owned()), ..who("storefront") };
    let unnamed = Who { name: None, ..process("python3 checkout_worker.py") };
    let mut overview = incident("a-key-whose-name-takes-all-the-spare-room");
    overview.hot_keys[0].clients[0].who = unnamed.clone();
    overview.heavy[0].client = unnamed.clone();
    overview.clients =
        [unnamed, process("node web.js")].map(|who| Client { who, ..Client::default() }).into();
    let text = text(&overview);
    let (_, clients) = text.split_once("CLIENTS\n").unwrap();
    assert!(clients.contains("\nstorefront, 10.0.0.7  node web.js  "), "{text}");
    let row = first_row(&text, "CLIENTS");
    assert!(row.starts_with("10.0.0.7 ") && row.contains(" checkout_worker.py "), "{text}");
    assert!(text.contains("  checkout_worker.py") && !text.contains('…'), "{text}");

    let table = rankings::clients(&overview);
    let column = table.columns(130)[1];
    assert_eq!(column.title, "Process");
    assert_eq!(column.text(&table.rows[0]), "python3 checkout_worker.py");
}

#[test]
fn control_characters_are_spelt_out_wherever_they_come_from() {
    let nasty = "\x1b]0;owned\x07\u{9b}2J\r";
    let mut overview = incident(nasty);
    overview.findings[0].rule = Some(nasty.to_owned());
    overview.notes.push(nasty.to_owned());
    overview.unanswered.push(Unanswered { address: nasty.to_owned(), error: nasty.to_owned() });
    let styled = render(&overview).to_string();
    assert!(styled.contains(r"\u{1b}]0;owned\u{7}\u{9b}2J\r"), "{styled}");
    assert!(!styled.contains(['\x07', '\u{9b}', '\r']) && !styled.contains("\x1b]"), "{styled:?}");
}

#[test]
fn what_a_log_cannot_know_is_unknown_and_not_zero() {
    let mut overview = incident("k");
    overview.hot_keys[0] = HotKey { bytes_out: None, misses: None, ..hot_key("k", 60, 0) };
    let text = text(&overview);
    assert!(text.contains("Out/s unknown   p99 unknown   Misses unknown"), "{text}");
    assert_eq!(
        first_row(&text, "HOT KEYS BY REQUESTS"),
        "k 1.0 unknown 0 B storefront 60 0 unknown"
    );
    assert_eq!(first_row(&text, "GROUPS"), "k 9 unknown unknown unknown unknown unknown");
}

#[test]
fn a_survey_shows_memory_and_expiry() {
    let key = BigKey { key: "k".to_owned(), ttl_seconds: Some(-1), ..BigKey::default() };
    let group = Group { keys: Some(8), keys_without_ttl: Some(2), ..Group::default() };
    let text = text(&Overview { big_keys: vec![key], groups: vec![group], ..Overview::default() });
    assert_eq!(first_row(&text, "BIG KEYS BY MEMORY"), "k unknown none");
    assert_eq!(first_row(&text, "GROUPS"), r#""" 8 unknown 25%"#);
}

#[test]
fn trouble_in_a_fleet_is_told_before_the_findings() {
    let proxy = |address: &str, is_well| Proxy {
        address: Some(address.to_owned()),
        upstream: "redis:6379".to_owned(),
        upstream_up: is_well,
        policy_hash: Some(address.to_owned()),
        policy_error: (!is_well).then(|| "line 3 is bad".to_owned()),
        ..Proxy::default()
    };
    let overview = Overview {
        proxies: vec![proxy("a:1", true), proxy("b:1", false)],
        unanswered: vec![Unanswered { address: "c:1".to_owned(), error: "timed out".to_owned() }],
        ..incident("k")
    };
    let text = text(&overview);
    let head: Vec<&str> = text.lines().take_while(|line| !line.is_empty()).collect();
    assert!(head[0].ends_with("through 2 of 3 proxies."), "{text}");
    assert_eq!(
        head[2..],
        [
            "Warning: c:1 did not answer, so its traffic is missing: timed out",
            "Warning: b:1 cannot reach Redis at redis:6379.",
            "Warning: b:1 keeps its last good policy: line 3 is bad",
        ]
    );
}

#[test]
fn figures_keep_a_little_apart_from_nothing() {
    assert_eq!(
        [0.0, 0.01, 2.54, 9.96, 1234.5].map(figure::rate),
        ["0", "<0.1", "2.5", "10", "1,235"]
    );
    assert_eq!(
        [999.0, 999.6, 25e3, 2.5e6].map(figure::latency),
        ["999 µs", "1.0 ms", "25 ms", "2.5 s"]
    );
    assert_eq!([0.5, 0.994, 0.99999, 1.0].map(figure::percent), ["50%", "99.4%", "99.9%", "100%"]);
    assert_eq!(figure::span(7384.0), "2h 3m");
    assert_eq!(figure::date_and_time(Moment(u64::MAX)).0, "9999-12-31");
}

#[test]
fn a_stalled_redis_is_announced_and_never_taken_for_a_lack_of_traffic() {
    let healthy =
        Proxy { upstream: "redis:6379".to_owned(), upstream_up: true, ..Proxy::default() };
    let stalled = Proxy {
        address: Some("10.0.0.7:9380".to_owned()),
        host: Some("shop-1".to_owned()),
        upstream_stalled_since: Some(NOON),
        ..healthy.clone()
    };
    for (proxies, place) in [
        (vec![stalled.clone()], "waiting,"),
        (vec![healthy.clone(), stalled.clone()], "at 10.0.0.7:9380 (shop-1),"),
        (vec![healthy, stalled.clone(), stalled], "at 2 of 3 proxies,"),
    ] {
        let idle = Overview { traffic: Some(Traffic::default()), proxies, ..Overview::default() };
        let text = text(&idle).replace('\n', " ");
        assert!(text.contains("Redis at redis:6379 has not answered since 12:00:00 UTC"), "{text}");
        assert!(text.contains(place) && !text.contains("no traffic"), "{text}");
    }
}

#[test]
fn a_rule_says_when_it_expires_and_whether_it_has() {
    let (name, action) = ("stop".to_owned(), "block".to_owned());
    let rule = Rule { name, action, expires: Some(NOON), expired: true, ..Rule::default() };
    let text = text(&Overview { rules: vec![rule], ..Overview::default() });
    assert_eq!(first_row(&text, "RULES"), "stop block (expired) 0 2026-01-05 12:00:00");
}

#[test]
fn a_span_below_a_second_is_not_shown_as_none() {
    assert_eq!([0.0, 0.0001, 0.021, 61.4].map(figure::span), ["0s", "1ms", "21ms", "1m 1s"]);
}
