//! Each finding, beside traffic that is much like its cause and must not raise it.

use super::*;
use crate::stats::Handling;

#[test]
fn a_key_is_hot_by_reads_or_by_writes() {
    for (line, kind) in [("GET k", Kind::HotReads), ("INCR k", Kind::HotWrites)] {
        let mut stage = staged(6, 1200, |stage, _| _ = stage.run(line, integer(1)));
        let light = first(&stage, kind, "k", "web");
        assert_eq!(light.severity, Severity::Warning);
        assert!(light.evidence.contains("200 requests a second, measured over 6 s"), "{light:#?}");
        assert!(first(stage.wait(20_000), kind, "k", "web").evidence.ends_with("eased since."));

        let mut stage = staged(1, 12_000, |stage, _| _ = stage.run(line, integer(1)));
        assert_eq!(first(&stage, kind, "k", "web").severity, Severity::Critical);
        assert_eq!(first(stage.wait(20_000), kind, "k", "web").severity, Severity::Warning);
        assert_eq!(found(&staged(20, 1200, |stage, _| _ = stage.run(line, integer(1)))), []);
    }
    let even = staged(1, 9000, |stage, at| _ = stage.run(&format!("GET k:{}", at % 15), bulk(1)));
    assert_eq!(found(&even), []);
}

#[test]
fn a_key_is_hot_by_bytes() {
    let read = |stage: &mut Stage, _| _ = stage.run("HGET h f", bulk(500_000));
    assert!(first(&staged(6, 30, read), Kind::HotBytes, "h", "web").advice.contains("HMGET"));
    assert_eq!(found(&staged(50, 30, read)), []);
}

#[test]
fn like_keys_give_one_finding() {
    let stage =
        staged(6, 4000, |stage, at| _ = stage.run(&format!("GET session:{}", at % 4), bulk(1)));
    let finding = first(&stage, Kind::HotReads, "session:*", "web");
    assert!(finding.evidence.starts_with("At least 4 keys of this group"), "{finding:#?}");
    assert_eq!(found(&stage).len(), 1);
    let only_hot_keys = "keys = [\"session:*\"]\nrate_over = \"100/s\"\nrate_per = \"key\"";
    assert!(finding.rule.unwrap().contains(only_hot_keys));
    let counters =
        staged(1, 48_000, |stage, at| _ = stage.run(&format!("INCR hits:{}", at % 4), integer(1)));
    assert_eq!(first(&counters, Kind::HotWrites, "hits:*", "web").rule, None);
}

#[test]
fn a_client_is_named_only_if_it_stands_out() {
    let crowd = |client: fn(u64) -> u64| {
        let read = |stage: &mut Stage, at| {
            stage.client(&format!("app-{}", client(at))).run("GET k", bulk(1));
        };
        found(&staged(6, 6000, read)).remove(0)
    };
    let equal = crowd(|at| at % 30);
    assert!(equal.clients.is_empty() && equal.evidence.contains("No single client"), "{equal:#?}");
    let loud = crowd(|at| if at % 2 == 0 { 99 } else { at % 60 });
    let names = Vec::from_iter(loud.clients.iter().map(|client| client.who.name.as_deref()));
    assert_eq!(names, [Some("app-99")]);
}

#[test]
fn a_key_is_big() {
    let set = |bytes| format!("SET s {}", "v".repeat(bytes));
    let big = |bytes| first(Stage::default().run(&set(bytes), OK), Kind::BigString, "s", "web");
    assert!(big(10_240).rule.is_none() && big(300_000).rule.is_some());
    assert_eq!(found(Stage::default().run(&set(10_239), OK)), []);
    first(Stage::default().run("LLEN l", integer(5000)), Kind::BigCollection, "l", "web");
    assert_eq!(found(Stage::default().run("LLEN l", integer(4999))), []);
}

#[test]
fn a_key_keeps_growing() {
    let pushed = |seconds, length: fn(u64) -> u64| {
        staged(seconds, 300, |stage, at| _ = stage.run("RPUSH q a", integer(length(at))))
    };
    let finding =
        first(&pushed(15, |at| 4000 + 10 * at - at % 3 * 20), Kind::GrowingKey, "q", "web");
    assert_eq!(finding.rule, None, "a list that grows may be a queue");
    let set = staged(15, 900, |stage, _| _ = stage.run("SADD s a b c d e f g h i j", integer(10)));
    assert!(first(&set, Kind::GrowingKey, "s", "web").rule.unwrap().contains("elements_over"));
    assert_eq!(kinds(&pushed(2, |at| 4000 + 10 * at)), [Kind::BigCollection]);
    assert_eq!(kinds(&pushed(15, |at| 6000 + at % 50)), [Kind::BigCollection]);
    let log = staged(15, 300, |stage, at| _ = stage.run("APPEND log a", integer(100 * at)));
    first(&log, Kind::GrowingKey, "log", "web");
}

#[test]
fn a_big_collection_is_read_whole() {
    for (line, action) in [("SMEMBERS c", "scan"), ("LRANGE c 0 -1", "block")] {
        let finding = first(Stage::default().run(line, array(5000)), Kind::WholeRead, "c", "web");
        assert!(finding.rule.unwrap().contains(&format!("action = \"{action}\"")));
        assert_eq!(found(Stage::default().run(line, array(4999))), []);
    }
    assert_eq!(found(Stage::default().run("MGET a b", array(5000))), []);
}

#[test]
fn keys_is_a_finding_unless_it_was_refused() {
    let mut stage = Stage::default();
    assert_eq!(found(stage.run("SCAN 0", array(2))), []);
    stage.handling = Handling::Refused;
    assert_eq!(found(stage.fail("KEYS *", "ERR")), []);
    stage.handling = Handling::Scanned;
    let scanned = first(stage.run("KEYS *", array(9000)), Kind::KeysCommand, "KEYS", "web");
    assert_eq!((scanned.severity, scanned.rule), (Severity::Notice, None));
    let mut stage = Stage::default();
    let small = first(stage.run("KEYS user:*", array(1)), Kind::KeysCommand, "KEYS", "web");
    assert_eq!(small.severity, Severity::Notice);
    assert_eq!(
        small.evidence,
        "KEYS ran once in a window of 1 s, with the pattern user:*. It returned 1 key."
    );
}

#[test]
fn a_big_key_is_deleted() {
    let delete = |line| {
        let mut stage = Stage::default();
        stage.run("HLEN h", integer(9000)).run(line, integer(1));
        stage
    };
    first(&delete("DEL a h"), Kind::BigDelete, "h", "web");
    assert_eq!(kinds(&delete("UNLINK h")), [Kind::BigCollection]);
    assert_eq!(kinds(&delete("DEL a")), [Kind::BigCollection]);

    let mut stage = Stage::default();
    stage.run("GET a", NULL).slow("DEL unseen", integer(1), 90);
    first(&stage, Kind::BigDelete, "unseen", "web");
}

#[test]
fn a_flood_of_misses_is_not_a_cold_cache_or_one_missing_key() {
    let miss = |stage: &mut Stage, at| _ = stage.run(&format!("GET item:{at}"), NULL);
    first(&staged(6, 450, miss), Kind::MissFlood, "item:*", "web");
    assert_eq!(found(&staged(6, 450, |stage, _| miss(stage, 1))), []);
    let cold = staged(6, 450, |stage, at| {
        miss(stage, at);
        stage.run(&format!("SET item:{at} v"), OK);
    });
    assert_eq!(found(&cold), []);
}

#[test]
fn a_stampede_has_many_misses_and_many_writes() {
    let herd = |misses, writes, reply| {
        let mut stage = staged(0, misses, |stage, _| _ = stage.run("GET page", NULL));
        stage.wait(2000).over(1, writes, |stage, _| _ = stage.run("SET page v NX EX 60", reply));
        stage
    };
    let finding = first(&herd(30, 30, OK), Kind::Stampede, "page", "web");
    assert!(
        finding
            .evidence
            .starts_with("30 reads missed this key at the same time, and then 30 writes set it.")
    );
    for stage in [herd(30, 1, OK), herd(1, 30, OK), herd(30, 30, NULL)] {
        assert_eq!(found(&stage), []);
    }
}

#[test]
fn an_avalanche_is_a_burst_of_different_keys_with_one_ttl() {
    let written = |seconds, steps, line: fn(u64) -> String| {
        let mut stage = staged(seconds, steps, |stage, at| _ = stage.run(&line(at), OK));
        stage.wait(if seconds == 1 { 4000 } else { 0 });
        stage
    };
    let same = |at| format!("SETEX page:{at} 3600 v");
    first(&written(1, 2000, same), Kind::Avalanche, "page:*", "web");
    assert_eq!(found(&written(10, 12_000, same)), []);
    assert_eq!(found(&written(1, 2000, |at| format!("SETEX page:{at} {} v", 3600 + at % 300))), []);
    assert_eq!(found(&written(1, 2000, |at| format!("SETEX page:{} 3600 v", at % 50))), []);
    let midnight = written(20, 2000, |at| format!("SET day:{at} v EXAT 1800086400"));
    first(&midnight, Kind::Avalanche, "day:*", "web");
}

#[test]
fn a_ttl_is_missing_where_it_is_usual() {
    let written = |usual: &str, lines: &[&str]| {
        let mut stage =
            staged(1, 50, |stage, at| _ = stage.run(&format!("SET cart:{at} {usual}"), OK));
        stage
            .client("admin")
            .over(1, 5, |stage, _| lines.iter().for_each(|line| _ = stage.run(line, OK)));
        stage
    };
    first(&written("v EX 60", &["SET cart:1 v"]), Kind::MissingTtl, "cart:*", "admin");
    for rewrites in [1, 2, 20] {
        let stage = staged(1, 50, |stage, at| {
            stage.run(&format!("SET cart:{at} v EX 300"), OK).client("admin");
            (0..rewrites).for_each(|_| _ = stage.run(&format!("SET cart:{at} v"), OK));
        });
        first(&stage, Kind::MissingTtl, "cart:*", "admin");
    }
    assert_eq!(found(&written("v", &["SET cart:1 v"])), []);
    assert_eq!(found(&written("v EX 60", &["SET cart:1 v KEEPTTL"])), []);
    assert_eq!(found(&written("v EX 60", &["SET cart:1 v", "EXPIRE cart:1 60"])), []);
}

#[test]
fn a_node_is_skewed() {
    let spread = |node: fn(u64) -> u64| {
        staged(6, 3000, |stage, at| {
            stage.node = node(at) as u16;
            stage.run(&format!("GET k:{at}"), bulk(1));
        })
    };
    let skewed = spread(|at| if at % 10 < 8 { 1 } else { at % 10 - 6 });
    let [finding] = &found(&skewed)[..] else { panic!("not one finding") };
    assert_eq!((finding.kind, finding.subject.as_str()), (Kind::SkewedNode, "10.0.0.1:6379"));
    assert_eq!(found(&spread(|at| 1 + at % 3)), []);
}

#[test]
fn thresholds_move_the_line() {
    let mut stage = Stage::default();
    stage.run("GET s", bulk(2000));
    let thresholds: Thresholds = toml::from_str(r#"big_bytes = "1 KB""#).unwrap();
    assert_eq!(
        findings_in(&stage.snapshot(), &thresholds, &Context::default())[0].kind,
        Kind::BigString
    );
    for line in ["hot_percent = 101", "node_skew = nan", "node_skew = 1", "slow = 10"] {
        assert!(toml::from_str::<Thresholds>(line).is_err(), "{line}");
    }
}

#[test]
fn the_manual_gives_the_true_defaults() {
    let manual = include_str!("../../../docs/findings.md");
    let (_, table) = manual.split_once("## Thresholds").unwrap();
    let (table, _) = table.split_once("\n## ").unwrap();
    let rows = table.lines().filter(|line| line.starts_with("| `"));
    let setting = |row: &str| Vec::from_iter(row.split('`').skip(1).step_by(2).take(2)).join(" = ");
    let lines = Vec::from_iter(rows.map(setting));
    assert_eq!(toml::from_str(&lines.join("\n")), Ok(Thresholds::default()));
    assert_eq!(lines.len(), toml::Table::try_from(Thresholds::default()).unwrap().len());
}

#[test]
fn the_manual_has_every_kind_in_order() {
    let manual = include_str!("../../../docs/findings.md");
    let (_, table) = manual.split_once("## Kinds of finding").unwrap();
    let (table, _) = table.split_once("\n## ").unwrap();
    let listed = table.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    assert_eq!(Vec::from_iter(listed), Kind::NAMES);
}
