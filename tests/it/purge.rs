//! `keyweir purge` on real servers and a real cluster.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::json;

use crate::support::{
    Cluster, Finished, Process, Redis, Signal, Value, eventually, keyweir_command,
};
use crate::survey::row;

/// Names that a shell pipeline would split or garble.
const ODD_NAMES: [&[u8]; 5] =
    [b"old:a keep", b"old:a\nkeep", b"old:\0\xff", b"old:\"'\\", b"old:*"];

fn command(redis: &Redis, flags: &str) -> Command {
    let mut command = keyweir_command();
    command.args(["purge", "--upstream", &redis.address()]).args(flags.split(' '));
    if !flags.contains("--rate") {
        command.args(["--rate", "1000000"]);
    }
    command
}

fn purge(redis: &Redis, flags: &str) -> Finished {
    Finished::of(&mut command(redis, flags))
}

fn as_user(redis: &Redis, rules: &str, flags: &str) -> Finished {
    assert_eq!(redis.run(&format!("ACL SETUSER cleaner reset on >pw {rules}")), "OK");
    Finished::of(command(redis, flags).args(["--user", "cleaner"]).env("KEYWEIR_PASSWORD", "pw"))
}

fn size(redis: &Redis) -> i64 {
    redis.run("DBSIZE").integer()
}

#[track_caller]
fn assert_refused(run: &Finished, cause: &str) {
    assert!(run.code != Some(0) && run.stdout.is_empty() && run.stderr.contains(cause), "{run:?}");
}

#[test]
fn exactly_the_matching_keys_go_whatever_their_bytes() {
    let redis = Redis::start();
    redis.fill_keys("old", 3_000);
    redis.fill_keys("new", 3_000);
    let mut client = redis.client();
    for name in ODD_NAMES.into_iter().chain([&b"keep"[..], b"cp\0a", b"cpx00a"]) {
        client.call(&[b"SET", name, b"v"]);
    }
    client.pipeline(["SELECT 3", "SET old:1 v", "SELECT 4", "SET old:1 v", "SADD old:2 m"]);

    assert_eq!(
        purge(&redis, "--match old:* --db 4 --type set --yes").success(),
        "Deleted 1 key.\n"
    );
    assert_eq!(purge(&redis, "--match old:* --yes").success(), "Deleted 3,007 keys.\n");
    assert_eq!(purge(&redis, r"--match cp\x00* --yes --json").json()["changed"], 1);
    assert_eq!(size(&redis), 3_002);
    assert_eq!(redis.run("EXISTS keep cpx00a"), 2);
    assert_eq!(client.run("DBSIZE"), 0);
    assert_eq!(purge(&redis, "--match old:* --yes").success(), "Deleted 0 keys.\n");
    assert_eq!(redis.calls("del") + redis.calls("keys"), 0);
}

#[test]
fn without_yes_it_only_previews() {
    let redis = Redis::start();
    redis.fill_keys("old", 500);
    redis.client().pipeline(["SET old:lock v EX 1000", "SET new v"]);
    let changes = redis.info("rdb_changes_since_last_save");

    let text = purge(&redis, "--match old:*");
    for part in ["would delete 501 keys", "GROUPS", "old:*", "EXAMPLES"] {
        assert!(text.success().contains(part), "{text:?}");
    }
    let preview = purge(&redis, "--match old:* --without-ttl --json").json();
    assert_eq!(json!([preview["keys"], preview["partial"]]), json!([500, false]));
    assert_eq!(row(&preview["groups"], "group", "old:*")["memory_bytes"], preview["memory_bytes"]);
    assert!(preview["memory_bytes"].as_u64().unwrap() > 500 * 20);
    assert_eq!(preview["examples"].as_array().unwrap().len(), 10);
    assert_eq!(purge(&redis, "--match old:* --mask --json").json()["examples"], json!([]));
    assert_eq!(purge(&redis, "--match old:* --expire 1h --json").json()["keys"], 500);
    assert_eq!(redis.info("rdb_changes_since_last_save"), changes);
    assert_eq!(redis.arrivals("unlink") + redis.arrivals("pexpire"), 0);
}

#[test]
fn expire_spreads_ttls_and_never_lengthens_one() {
    let redis = Redis::start();
    redis.fill_keys("old", 2_000);
    let mut client = redis.client();
    client.pipeline(["SET old:soon v EX 500", "SET old:late v EX 90000000", "SET new v"]);

    let run = purge(&redis, "--match old:* --without-ttl --expire 1000h --yes");
    assert!(run.success().starts_with("Gave 2,000 keys a TTL"), "{run:?}");
    let ttls = client.pipeline((0..2_000).map(|n| format!("TTL old:{n}")));
    assert!(!ttls.contains(&Value::Integer(-1)));
    let tenths = BTreeSet::from_iter(ttls.iter().map(|ttl| (ttl.integer() - 1) / 360_000));
    assert_eq!(tenths, BTreeSet::from_iter(0..10));
    assert!(client.run("TTL old:late").integer() > 80_000_000);

    assert_eq!(purge(&redis, "--match old:* --expire 1000h --yes --json").json()["changed"], 1);
    assert!(client.run("TTL old:late").integer() <= 3_600_000);
    assert!((1..=500).contains(&client.run("TTL old:soon").integer()));
    assert_eq!(client.run("TTL new"), -1);
}

#[test]
fn without_ttl_spares_the_keys_that_expire() {
    let redis = Redis::start();
    redis.client().pipeline(["SET a:1 v", "SET a:2 v EX 1000"]);
    purge(&redis, "--match a:* --without-ttl --yes").success();
    assert_eq!(redis.run("KEYS *").texts(), ["a:2"]);
}

#[test]
fn a_whole_cluster_is_purged_through_any_node() {
    let cluster = Cluster::start();
    let primaries = &cluster.nodes[..3];
    // Each node takes the keys of its own slots, and redirects the others.
    for mut client in primaries.iter().map(Redis::client) {
        client
            .pipeline((0..1_500).flat_map(|n| ["old", "new"].map(|it| format!("SET {it}:{n} v"))));
        ODD_NAMES.iter().for_each(|name| drop(client.call(&[&b"SET"[..], name, b"v"])));
    }
    primaries[2].run("ACL SETUSER default -unlink -del");
    assert_refused(&purge(&cluster.nodes[4], "--match old:* --yes"), "neither UNLINK nor DEL");
    assert_eq!(primaries.iter().map(size).sum::<i64>(), 3_005);

    primaries[2].run("ACL SETUSER default +del");
    assert_eq!(purge(&cluster.nodes[4], "--match old:* --json").json()["keys"], 1_505);
    assert_eq!(purge(&cluster.nodes[4], "--match old:* --yes").success(), "Deleted 1,505 keys.\n");
    assert_eq!(primaries.iter().map(size).sum::<i64>(), 1_500);
    assert!(primaries.iter().all(|node| node.run("KEYS old:*").items().is_empty()));
}

#[test]
fn without_unlink_a_big_collection_is_emptied_in_batches() {
    let redis = Redis::start();
    redis.fill_hash("old:hash", 5_000);
    redis.fill_set("old:set", 5_000);
    let fill = |n| {
        [
            format!("RPUSH old:list {n}"),
            format!("ZADD old:zset {n} {n}"),
            format!("XADD old:log * n {n}"),
        ]
    };
    redis.client().pipeline((0..5_000).flat_map(fill));
    redis.client().pipeline(["SET old:text v", "SADD old:small m", "SET new v"]);

    let stuck = as_user(&redis, "~* +@all -unlink -ltrim", "--match old:list --yes");
    assert!(stuck.code == Some(1) && stuck.stdout.contains("needs UNLINK or LTRIM"), "{stuck:?}");
    assert_eq!(redis.run("LLEN old:list"), 5_000);

    let run = as_user(&redis, "~* +@all -unlink", "--match old:* --yes");
    assert_eq!(run.success(), "Deleted 7 keys.\n");
    assert_eq!(redis.run("KEYS *").texts(), ["new"]);
    for command in ["hdel", "srem", "ltrim", "zremrangebyrank", "xtrim"] {
        assert!(redis.calls(command) >= 40, "{command}");
    }
}

#[test]
fn ctrl_c_says_exactly_how_far_it_got_and_a_second_run_finishes() {
    let redis = Redis::start();
    redis.fill_keys("old", 20_000);
    let mut process = Process::spawn(&mut command(&redis, "--match old:* --yes --json --rate 200"));
    eventually("the purge to be under way", || size(&redis) < 19_990);
    process.signal(Signal::INT);
    assert_eq!(process.wait().code(), Some(130));
    let report: serde_json::Value = serde_json::from_str(&process.log()).unwrap();
    let left = size(&redis);
    assert_eq!(json!([report["changed"], report["partial"]]), json!([20_000 - left, true]));
    let note = report["notes"][0].as_str().unwrap();
    assert!(note.contains("of 20,000 keys") && !note.contains("about 20,000"), "{note}");

    assert_eq!(purge(&redis, "--match old:* --yes --json").json()["changed"], left);
    assert_eq!(size(&redis), 0);
}

#[test]
fn bad_input_and_missing_rights_are_named_before_any_change() {
    let redis = Redis::start();
    redis.client().pipeline(["SET old:a:1 v", "SET old:b:1 v", "SELECT 2", "SET old:a:1 v"]);
    for (flags, cause) in [
        ("--match * --yes", "add --all"),
        ("--match ?** --yes", "add --all"),
        ("--match= --yes", "is empty"),
        ("--yes", "--match"),
        ("--match old:* --expire 0 --yes", "leave --expire out"),
        ("--match old:* --expire 60 --yes", "with its unit"),
        ("--match old:* --db 99 --yes", "SELECT 99"),
    ] {
        assert_refused(&purge(&redis, flags), cause);
    }
    for (rules, flags, cause) in [
        ("~* +@all -@write", "", "neither UNLINK nor DEL"),
        ("~* +@all -scan", "", "refuses SCAN"),
        ("~* +@all -select", "", "SELECT 2"),
        ("~* +@all -pexpire", " --expire 1h", "may not run PEXPIRE"),
        ("~* +@all -pttl", " --without-ttl", "may not run PTTL"),
        ("~old:a:* +@all", "", "every key that the pattern can match"),
    ] {
        let run = as_user(&redis, rules, &format!("--match old:* --yes{flags}"));
        assert_refused(&run, cause);
        assert_refused(&run, "nothing was changed");
    }
    assert_eq!(size(&redis), 2);

    let manual = include_str!("../../docs/purge.md");
    let least = manual.lines().find_map(|line| line.split_once(">PASSWORD ")).unwrap().1;
    let least = least.replace("~session:*", "~old:a:*");
    assert_eq!(as_user(&redis, &least, "--match old:a:* --yes").success(), "Deleted 2 keys.\n");
    assert_eq!(purge(&redis, "--match * --all --yes").success(), "Deleted 1 key.\n");
}

#[test]
fn a_replica_is_refused_even_if_it_takes_writes() {
    let primary = Redis::start();
    primary.run("SET old:1 v");
    let follow = format!("replicaof 127.0.0.1 {}\nreplica-read-only no", primary.port.number);
    let replica = Redis::with_config(&follow);
    replica.wait_until_in_sync();
    for flags in ["--match old:*", "--match old:* --yes"] {
        assert_refused(&purge(&replica, flags), "is a replica");
    }
    assert_eq!((size(&primary), size(&replica)), (1, 1));
}
