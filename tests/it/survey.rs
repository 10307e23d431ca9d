//! `keyweir survey` on real servers: what it finds.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use crate::support::{
    Cluster, Finished, Metrics, Process, Redis, Signal, eventually, keyweir_command, server,
};

pub fn command(address: &str, args: &[&str]) -> std::process::Command {
    let mut command = keyweir_command();
    command.args(["survey", "--upstream", address]).args(args);
    if !args.contains(&"--rate") {
        command.args(["--rate", "1000000"]);
    }
    command
}

pub fn survey(address: &str, args: &[&str]) -> Finished {
    Finished::of(&mut command(address, args))
}

/// One field of each row of a list.
pub fn column<'a>(rows: &'a Json, field: &str) -> Vec<&'a str> {
    rows.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap()).collect()
}

#[track_caller]
pub fn row<'a>(rows: &'a Json, field: &str, value: &str) -> &'a Json {
    let row = rows.as_array().unwrap().iter().find(|row| row[field] == value);
    row.unwrap_or_else(|| panic!("no {field} {value} in {rows:#}"))
}

fn lines(listing: &Finished) -> Vec<&str> {
    let mut lines = Vec::from_iter(listing.success().lines());
    lines.sort_unstable();
    lines
}

#[test]
fn the_biggest_keys_and_the_groups_agree_with_the_server() {
    let redis = Redis::start();
    redis.fill_keys("user", 3_000);
    redis.fill_hash("cart:1", 6_000);
    redis.fill_set("tags", 700);
    let mut client = redis.client();
    client.pipeline([
        "EXPIRE cart:1 1000",
        "RPUSH queue a b c",
        "ZADD board 1 a 2 b",
        "XADD log * a b",
    ]);
    let cart = client.run("MEMORY USAGE cart:1 SAMPLES 0").integer();
    client.pipeline(["SELECT 9", "SETRANGE blob 2000000 x"]);
    let blob = client.run("MEMORY USAGE blob").integer();
    let changes = redis.info("rdb_changes_since_last_save");

    let report = survey(&redis.address(), &["--json", "--samples", "0"]).json();

    assert_eq!(report["keyspace"]["keys"], 3_006);
    assert_eq!(report["keyspace"]["databases"], 2);
    assert_eq!(report["keyspace"]["partial"], false);
    assert_eq!(column(&report["big_keys"], "key")[..3], ["blob", "cart:1", "tags"]);
    let (first, second) = (&report["big_keys"][0], &report["big_keys"][1]);
    let facts = |key: &Json| json!([key["db"], key["type"], key["bytes"], key["elements"]]);
    assert_eq!(facts(first), json!([9, "string", blob, null]));
    assert_eq!(facts(second), json!([0, "hash", cart, 6_000]));
    assert_eq!(first["ttl_seconds"], -1);
    assert!((800..=1000).contains(&second["ttl_seconds"].as_i64().unwrap()));
    let by_elements = column(&report["big_keys_by_elements"], "key");
    assert_eq!(by_elements, ["cart:1", "tags", "queue", "board", "log"]);

    let memory = client.pipeline(
        ["SELECT 0".to_owned()]
            .into_iter()
            .chain((0..3_000).map(|n| format!("MEMORY USAGE user:{n}"))),
    );
    let memory: i64 = memory[1..].iter().map(|bytes| bytes.integer()).sum();
    let users = row(&report["groups"], "group", "user:*");
    assert_eq!(
        json!([users["keys"], users["keys_without_ttl"], users["memory_bytes"]]),
        json!([3_000, 3_000, memory])
    );
    assert_eq!(row(&report["groups"], "group", "cart:*")["keys_without_ttl"], 0);
    assert_eq!(column(&report["findings"], "kind"), ["big-collection", "big-string"]);
    assert_eq!(column(&report["findings"], "subject"), ["cart:1", "blob"]);

    assert_eq!(redis.info("rdb_changes_since_last_save"), changes);
    let text = survey(&redis.address(), &[]);
    assert!(text.success().contains("3,006 keys"), "{}", text.stdout);
}

#[test]
fn it_sends_nothing_that_reads_a_value_or_writes() {
    let redis = Redis::start();
    redis.fill_hash("hash", 10);
    redis.client().pipeline(["SETRANGE blob 20000 x", "CONFIG RESETSTAT"]);
    survey(&redis.address(), &[]).success();

    let info = redis.run("INFO commandstats");
    let sent = info
        .text()
        .lines()
        .filter_map(|line| line.strip_prefix("cmdstat_")?.split([':', '|']).next());
    let sent = BTreeSet::from_iter(sent);
    let harmless = "client cluster config hello hlen info memory ping pttl scan strlen type";
    assert!(sent.contains("scan") && sent.is_subset(&harmless.split(' ').collect()), "{sent:?}");
}

#[test]
fn expiry_findings_need_a_burst_or_a_forgotten_ttl() {
    let redis = Redis::start();
    let mut client = redis.client();
    let now: usize = client.run("TIME").texts()[0].parse().unwrap();
    let mut write = |prefix: &str, count: usize, spread: usize| {
        let commands = |n| {
            [
                format!("SET {prefix}:{n} v"),
                format!("EXPIREAT {prefix}:{n} {}", now + 3_600 + n % spread),
            ]
        };
        client.pipeline((0..count).flat_map(commands));
    };
    write("jittered", 1_500, 600);
    assert_eq!(survey(&redis.address(), &["--json"]).json()["findings"], json!([]));

    write("page", 1_500, 1);
    client.pipeline((0..5).map(|n| format!("SET jittered:{n} again")));
    let findings = &survey(&redis.address(), &["--json"]).json()["findings"];
    assert_eq!(column(findings, "kind"), ["expiry-avalanche", "missing-ttl"]);
    assert_eq!(column(findings, "subject"), ["page:*", "jittered:*"]);

    // Keys without a TTL pile up, until they are most of their group.
    client.pipeline((1_500..6_000).map(|n| format!("SET jittered:{n} for-ever")));
    let findings = &survey(&redis.address(), &["--json"]).json()["findings"];
    assert_eq!(column(findings, "subject"), ["page:*", "jittered:*"]);
    assert_eq!(column(findings, "severity"), ["warning", "notice"]);
}

#[test]
fn an_expiry_given_in_milliseconds_by_mistake_is_no_avalanche() {
    let redis = Redis::start();
    redis.client().pipeline((0..1_500).map(|n| format!("SET cart:{n} v EXAT 1800000000000")));
    let report = survey(&redis.address(), &["--json"]).json();
    assert_eq!(report["findings"], json!([]));
    assert_eq!(row(&report["groups"], "group", "cart:*")["keys_without_ttl"], 0);
}

#[test]
fn slugs_become_one_group_that_loses_no_key() {
    let redis = Redis::start();
    let letter = |n: u32| char::from(b'a' + (n % 26) as u8);
    redis
        .client()
        .pipeline((0..600).map(|n| format!("SET slug:{}{} v", letter(n), letter(n / 26))));
    let groups = &survey(&redis.address(), &["--json"]).json()["groups"];
    assert_eq!(column(groups, "group"), ["slug:*"]);
    assert_eq!(groups[0]["keys"], 600);
}

#[test]
fn match_type_and_db_narrow_the_list() {
    let redis = Redis::start();
    let mut client = redis.client();
    client.call(&[&b"SET"[..], b"a:\n\xff", b"v"]);
    client.pipeline(["SET a:1 v", "SADD a:2 m", "SET b:1 v", "SELECT 3", "SET a:1 v", "SET a:3 v"]);
    let list = |args: &[&str]| survey(&redis.address(), &[&["--list"], args].concat());

    assert_eq!(lines(&list(&["--match", "a:*"])), ["a:1", "a:2", "a:3", r"a:\x0a\xff"]);
    assert_eq!(lines(&list(&["--match", r"a:\x0a\xff*"])), [r"a:\x0a\xff"]);
    assert_eq!(lines(&list(&["--match", "a:1", "--show-db"])), ["0\ta:1", "3\ta:1"]);
    assert_eq!(lines(&list(&["--type", "SET"])), ["a:2"]);
    assert_eq!(lines(&list(&["--db", "3"])), ["a:1", "a:3"]);
    assert_eq!(list(&["--db", "4"]).success(), "");
    let missing = list(&["--db", "99"]);
    assert!(missing.code == Some(1) && missing.stderr.contains("SELECT 99"), "{missing:?}");
    assert!(list(&["--rate", "0"]).stderr.contains("from 1 up"));
    assert_eq!(list(&["--match", "c*"]).success(), "");
    assert_eq!(redis.calls("type"), 0);
    assert_eq!(list(&["--type", "sets"]).code, Some(2));
    assert_eq!(
        survey(&redis.address(), &["--json", "--match", "b*"]).json()["keyspace"]["keys"],
        1
    );
}

#[test]
fn metrics_have_masked_and_distinct_names() {
    let redis = Redis::start();
    redis.client().pipeline([
        "SETRANGE inbox:carol@mail.example 2000000 a",
        "SETRANGE otp:111111 2000000 v",
        "SETRANGE otp:222222 2000000 v",
        "SETRANGE a\"\\ 2000000 v",
        "SET pwreset:a8Kx9Qp2 carol",
    ]);
    let config = redis.directory().join("keyweir.toml");
    std::fs::write(&config, "secret_keys = ['otp:*']").unwrap();
    let run = |format: &[&str]| {
        survey(&redis.address(), &[format, &["--config", config.to_str().unwrap()]].concat())
            .success()
            .to_owned()
    };

    let metrics = Metrics::parse(run(&["--prometheus"]));
    assert_eq!(metrics.sum("keyweir_survey_complete", &[]), 1.0);
    assert_eq!(metrics.sum("keyweir_survey_group_keys", &[("group", "otp:*")]), 2.0);
    assert_eq!(metrics.select("keyweir_survey_big_key_bytes", &[]).len(), 3);
    for text in [&metrics.text, &run(&["--json", "--mask"])] {
        assert!(text.contains("inbox:#") && !text.contains("carol") && !text.contains("111111"));
        assert!(!text.contains("a8Kx9Qp2"), "a small key is named");
    }
    assert_eq!(metrics.sum("keyweir_survey_group_keys", &[("group", "other")]), 1.0);
    let plain = run(&[]);
    assert!(plain.contains("carol") && !plain.contains("111111"));

    let file = redis.directory().join("survey.prom");
    std::fs::write(&file, &metrics.text).unwrap();
    let mut promtool = std::process::Command::new("promtool");
    Finished::of(promtool.args(["check", "metrics"]).stdin(std::fs::File::open(file).unwrap()))
        .success();
}

#[test]
fn ctrl_c_prints_what_there_is() {
    let redis = Redis::start();
    redis.fill_keys("key", 50_000);
    let mut process = Process::spawn(&mut command(&redis.address(), &["--json", "--rate", "200"]));
    eventually("the survey to be under way", || redis.calls("scan") > 10);
    process.signal(Signal::INT);

    assert_eq!(process.wait().code(), Some(130));
    let report: Json = serde_json::from_str(&process.log()).unwrap();
    assert_eq!(report["keyspace"]["partial"], true);
    assert!((1..50_000).contains(&report["keyspace"]["keys"].as_u64().unwrap()));
    assert!(report["notes"][0].as_str().unwrap().starts_with("PARTIAL"));
}

#[test]
fn a_cluster_is_covered_once_from_any_node() {
    let mut cluster = Cluster::start();
    assert!(survey(&cluster.nodes[0].address(), &[]).success().contains("on 3 shards"));
    let sets = Vec::from_iter(
        (0..900).map(|n| format!("SETRANGE key:{n} {} x", if n < 10 { 20_000 << n } else { 0 })),
    );
    for primary in &cluster.nodes[..3] {
        // Each takes its own keys, and answers MOVED for the rest.
        primary.client().pipeline(sets.iter().map(String::as_str).chain(["WAIT 1 0"]));
    }
    // A shard with two ranges of slots must still be walked once.
    let slot = (100..)
        .find(|slot| cluster.nodes[0].run(&format!("CLUSTER COUNTKEYSINSLOT {slot}")) == 0)
        .unwrap();
    cluster.begin_move(slot, 0, 1);
    cluster.finish_move(slot, 0, 1);
    let seed = cluster.nodes[1].address();
    let biggest = Vec::from_iter((0..10).rev().map(|n| format!("key:{n}")));

    for (args, idle) in [(&["--json", "--replicas"][..], 0..3), (&["--json"], 3..6)] {
        cluster.nodes.iter().for_each(|node| assert_eq!(node.run("CONFIG RESETSTAT"), "OK"));
        let report = survey(&seed, args).json();
        assert_eq!(
            json!([report["keyspace"]["keys"], report["keyspace"]["shards"]]),
            json!([900, 3])
        );
        assert_eq!(column(&report["big_keys"], "key")[..10], biggest);
        assert_eq!(report["big_keys"][0]["slot"], cluster.slot("key:9"));
        assert!(cluster.nodes[idle].iter().all(|node| node.calls("scan") == 0));
    }
    assert_eq!(lines(&survey(&cluster.nodes[4].address(), &["--list"])).len(), 900);

    // With its replica gone too, no failover can mend the shard.
    cluster.nodes[5].process.kill();
    cluster.nodes[2].process.kill();
    let broken = survey(&seed, &["--json"]);
    assert_eq!(broken.code, Some(1));
    assert!(broken.stderr.contains(&format!("{}: cannot connect", cluster.nodes[2].address())));
    assert_eq!(serde_json::from_str::<Json>(&broken.stdout).unwrap()["keyspace"]["partial"], true);
}

#[test]
fn a_replica_is_used_where_there_is_one() {
    let primary = Redis::start();
    primary.fill_keys("key", 100);
    let alone = survey(&primary.address(), &["--replicas"]);
    assert!(alone.success().contains("No replica"));

    let replica = Redis::with_config(&format!("replicaof 127.0.0.1 {}", primary.port.number));
    replica.wait_until_in_sync();
    eventually("the primary to list it", || !primary.run("ROLE").items()[2].items().is_empty());
    primary.run("CONFIG RESETSTAT");
    assert_eq!(
        survey(&primary.address(), &["--replicas", "--json"]).json()["keyspace"]["keys"],
        100
    );
    assert_eq!(primary.calls("scan"), 0);
}

#[test]
fn it_leaves_idle_times_alone_where_the_server_can() {
    let redis =
        Redis::with_config("maxmemory-policy allkeys-lfu\nlfu-log-factor 0\nlfu-decay-time 0");
    redis.client().pipeline(["SET string v", "SADD set m"]);
    let uses = |key| redis.run(&format!("OBJECT FREQ {key}")).integer();
    let before = (uses("string"), uses("set"));
    survey(&redis.address(), &[]).success();
    assert_eq!(
        (uses("string"), uses("set")),
        (before.0, before.1 + i64::from(server().version < (7, 2)))
    );
}

#[test]
fn arrays_and_vector_sets_have_a_length() {
    let redis = Redis::start();
    redis.fill_set("tags", 1);
    let replies = redis.client().pipeline([
        "ARMSET sparse 0 a 7 b 900 c",
        "VADD near VALUES 2 1 0 a",
        "VADD near VALUES 2 0 1 b",
    ]);
    let has_both = !server().is_valkey && server().version >= (8, 8);
    assert!(!has_both || replies == [3, 1, 1], "{replies:?}");

    let report = survey(&redis.address(), &["--json"]).json();
    let rows = &report["big_keys_by_elements"];
    let all = [("sparse", 3), ("near", 2), ("tags", 1)];
    for (key, elements) in &all[if has_both { 0 } else { 2 }..] {
        assert_eq!(row(rows, "key", key)["elements"], *elements);
    }
    assert!(!report["notes"].to_string().contains("module type"));
}

#[test]
fn a_list_for_xargs_has_raw_names_and_never_half_of_one() {
    let redis = Redis::start();
    for name in ["a b\n\\", "cut\0other"] {
        redis.client().call(&["SET", name, "v"]);
    }
    assert_eq!(survey(&redis.address(), &["--list", "-0", "--match", "a*"]).success(), "a b\n\\\0");
    let all = survey(&redis.address(), &["--list", "-0"]);
    assert_eq!((all.code, all.stdout.as_str()), (Some(1), "a b\n\\\0"));
    assert!(all.stderr.contains("1 name with a NUL"), "{all:?}");
}
