//! Each finding, beside traffic that is much like its cause and must not raise it.

use std::time::Duration;

use super::*;
use crate::policy::LivePolicy;
use crate::stats::Handling;
use crate::stats::stage::*;

/// The findings. Their rules must load, all in one file.
fn found(stage: &Stage) -> Vec<Finding> {
    let findings = findings(&stage.snapshot(), &Thresholds::default());
    let rules: Vec<_> = findings.iter().filter_map(|found| found.rule.as_deref()).collect();
    if let Err(error) = LivePolicy::from_text(&rules.concat()) {
        panic!("{error}");
    }
    findings
}

fn kinds(stage: &Stage) -> Vec<Kind> {
    found(stage).iter().map(|finding| finding.kind).collect()
}

#[track_caller]
fn first(stage: &Stage, kind: Kind, subject: &str, client: &str) -> Finding {
    let finding = found(stage).into_iter().next().expect("a finding");
    let named = (finding.kind, finding.subject.as_str(), finding.clients[0].who.name.as_deref());
    assert_eq!(named, (kind, subject, Some(client)), "{finding:#?}");
    finding
}

fn staged(seconds: u64, steps: u64, step: impl FnMut(&mut Stage, u64)) -> Stage {
    let mut stage = Stage::default();
    stage.over(seconds, steps, step);
    stage
}

/// One step of a healthy cache whose keys follow Zipf's law, filled after each miss.
fn healthy(stage: &mut Stage, step: u64) {
    let id = 2000_f64.powf(fastrand::Rng::with_seed(step).f64()) as u64;
    stage.client("web").run(
        &format!("GET user:{id}:profile"),
        if step.is_multiple_of(10) { NULL } else { bulk(300) },
    );
    if step.is_multiple_of(10) {
        stage.run(&format!("SET user:{id}:profile v EX 300"), OK);
    }
}

#[test]
fn healthy_traffic_raises_nothing_at_any_time() {
    staged(20, 20_000, |stage, step| {
        healthy(stage, step);
        if step % 1500 == 0 {
            assert_eq!(found(stage), []);
        }
    });
}

#[test]
fn each_incident_in_turn_comes_first_within_fifteen_seconds() {
    let mut stage = staged(40, 4000, healthy);
    stage.over(14, 1400, |stage, step| {
        healthy(stage, step);
        stage.client("shop").run("GET product:42", bulk(200)).run("GET product:42", bulk(200));
        if step % 20 == 0 {
            stage.client("api").run("GET config:blob", bulk(500_000));
        }
    });
    first(&stage, Kind::HotReads, "product:42", "shop");
    assert_eq!(kinds(&stage), [Kind::HotReads, Kind::HotBytes, Kind::BigString]);

    stage.over(14, 1400, |stage, step| {
        healthy(stage, step);
        if step % 500 == 0 {
            stage.latency = Duration::from_millis(300);
            stage.client("cron").run("KEYS *", array(9)).run("HGETALL report", array(400_000));
            stage.client("web").run("GET a", bulk(1)).run("GET b", bulk(1));
            stage.latency = Duration::from_micros(200);
        }
    });
    let keys = first(&stage, Kind::KeysCommand, "KEYS", "cron");
    assert_eq!(
        keys.evidence,
        "KEYS ran 3 times; at worst it took 300 ms and returned 9 keys. Meanwhile 2 other \
         requests waited up to 300 ms."
    );
    assert_eq!(kinds(&stage)[1], Kind::WholeRead);

    stage.over(14, 1400, |stage, step| {
        healthy(stage, step);
        for id in step * 4..step * 4 + 4 {
            stage.client("bot").run(&format!("GET user:{}:profile", 10_000 + id), NULL);
        }
    });
    let flood = first(&stage, Kind::MissFlood, "user:*:profile", "bot");
    assert!(flood.rule.unwrap().contains(r#"client_names = ["bot"]"#));
}

#[test]
fn a_key_is_hot_by_reads_or_by_writes() {
    for (line, kind) in [("GET k", Kind::HotReads), ("INCR k", Kind::HotWrites)] {
        let mut stage = staged(6, 1200, |stage, _| _ = stage.run(line, integer(1)));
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
fn a_rule_for_a_masked_key_covers_its_group() {
    let stage = staged(6, 1200, |stage, _| _ = stage.run("GET cart:ann@example.com", bulk(1)));
    let finding = &findings(&stage.masked(), &Thresholds::default())[0];
    assert!(finding.rule.as_ref().unwrap().contains(r#"keys = ["cart:*"]"#));
    assert!(!format!("{finding:?}").contains("example"));
}

#[test]
fn a_key_is_big() {
    let set = |bytes| format!("SET s {}", "v".repeat(bytes));
    assert!(
        first(Stage::default().run(&set(10_240), OK), Kind::BigString, "s", "web").rule.is_some()
    );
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
    assert!(finding.rule.unwrap().contains("elements_over"));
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
    stage.handling = Handling::Forwarded;
    let small = first(stage.run("KEYS *", array(3)), Kind::KeysCommand, "KEYS", "web");
    assert_eq!(small.severity, Severity::Warning);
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
    stage.latency = Duration::from_millis(90);
    first(stage.run("DEL unseen", integer(1)), Kind::BigDelete, "unseen", "web");
    stage.latency = Duration::from_millis(120);
    assert_eq!(found(stage.run("GET waited-before", NULL)), []);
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
    assert_eq!(finding.evidence, "30 reads missed it at once, and then 30 wrote it.");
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
    let midnight = written(20, 2000, |at| format!("EXPIREAT day:{at} 1800086400"));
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
    assert_eq!(findings(&stage.snapshot(), &thresholds)[0].kind, Kind::BigString);
    for line in ["hot_percent = 101", "node_skew = nan", "node_skew = 1", "slow = 10"] {
        assert!(toml::from_str::<Thresholds>(line).is_err(), "{line}");
    }
}

#[test]
fn the_manual_gives_the_true_defaults() {
    let manual = include_str!("../../docs/findings.md");
    let (_, table) = manual.split_once("## Thresholds").unwrap();
    let (table, _) = table.split_once("\n## ").unwrap();
    let cells: Vec<_> = table.split('`').skip(1).step_by(2).collect();
    let lines: Vec<_> = cells.chunks(2).map(|pair| pair.join(" = ")).collect();
    assert_eq!(toml::from_str(&lines.join("\n")), Ok(Thresholds::default()));
    assert_eq!(lines.len(), toml::Table::try_from(Thresholds::default()).unwrap().len());
}
