//! `keyweir analyze` on the logs of a real server, and on files that are none.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value as Json, json};
use tempfile::NamedTempFile;

use crate::support::{
    Finished, Keyweir, Process, Redis, eventually, keyweir, keyweir_command, server,
};
use crate::survey::{column, row};

fn file(text: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

fn analyze(log: &str, args: &[&str]) -> Finished {
    keyweir(&[&["analyze", file(log).path().to_str().unwrap()], args].concat())
}

/// What `redis-cli MONITOR` prints while `traffic` runs.
fn record(redis: &Redis, traffic: impl FnOnce()) -> String {
    let port = redis.port.number.to_string();
    let monitor = Process::spawn(Command::new("redis-cli").args(["-p", &port, "MONITOR"]));
    monitor.wait_for_log("OK");
    traffic();
    redis.run("ECHO the-end");
    let last = monitor.wait_for_log("the-end");
    monitor.log().split_once(&last).unwrap().0.to_owned()
}

/// The named fields of each row, by its first one.
fn counts(rows: &Json, fields: &[&str]) -> BTreeMap<String, Vec<Json>> {
    let values = |row: &Json| Vec::from_iter(fields.iter().map(|field| row[field].clone()));
    rows.as_array().unwrap().iter().map(|row| (row[fields[0]].to_string(), values(row))).collect()
}

#[test]
fn a_log_and_the_live_proxy_count_alike() {
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    let log = record(&redis, || {
        let mut client = proxy.client();
        client.pipeline((0..900).map(|n| format!("GET product:{}", n * n % 17)));
        client.pipeline((0..60).map(|n| format!("MSET user:{}:name a user:{n}:mail bb", n % 3)));
        client.pipeline(["MULTI", "INCR visits", "MGET product:1 visits", "EXEC", "SELECT 2"]);
        client.call(&[&b"SET"[..], b"odd \"\\\n\xff\0", b"\x01\x02"]);
    });
    let report = analyze(&log, &["--json", "--limit", "1000"]).json();

    for (list, path, name, fields) in [
        (
            "hot_keys",
            "hot-keys",
            "keys",
            &["key", "db", "requests", "reads", "writes", "bytes_in"][..],
        ),
        ("groups", "groups", "groups", &["group", "requests", "bytes_in"]),
        ("commands", "commands", "commands", &["command", "requests", "bytes_in"]),
    ] {
        let live = || counts(&proxy.api(&format!("{path}?limit=1000&window=15m"))[name], fields);
        eventually("the proxy to count the last request", || {
            proxy.metrics().sum("keyweir_commands_total", &[]) == 966.0
        });
        assert_eq!(counts(&report[list], fields), live());
    }
    assert_eq!(report["traffic"]["requests"], 966);
    let hottest = &report["hot_keys"][0];
    assert_eq!(
        json!([hottest["misses"], hottest["bytes_out"], report["groups"][0]["hits"]]),
        json!([null, null, null])
    );
}

#[test]
fn keys_that_scripts_touch_are_counted_for_their_caller() {
    let redis = Redis::start();
    let log = record(&redis, || {
        let mut client = redis.client();
        client.run("CLIENT SETNAME billing");
        let script = "redis.call('KEYS', 'a*'); return redis.call('INCR', 'hidden')";
        (1..=5).for_each(|n| assert_eq!(client.call(&["EVAL", script, "0"]), n));
    });
    let policy = file("[[rule]]\nname = 'no-keys'\ncommands = ['KEYS']\naction = 'block'");
    let report = analyze(&log, &["--json", "--policy", policy.path().to_str().unwrap()]).json();

    let hidden = row(&report["hot_keys"], "key", "hidden");
    assert_eq!(hidden["writes"], 5);
    assert_eq!(hidden["clients"][0]["library"], "lua");
    // MONITOR hides CLIENT on Redis 6.2.
    assert_eq!(hidden["clients"][0]["name"] == "billing", server().version >= (7, 0));
    assert_eq!(report["rules"][0]["matches"], 0);
    assert!(report["notes"].to_string().contains("Lua scripts ran 10 "));
}

/// Two hours in which `hot` is read 150 times a second for the first 40 seconds only.
fn long_log() -> String {
    let line = |micros: u64, peer: &str, args: &str| {
        format!(
            "{}.{:06} [0 {peer}] {args}\n",
            1_700_000_000 + micros / 1_000_000,
            micros % 1_000_000
        )
    };
    let mut log = line(0, "[2001:db8::7]:4000", r#""HELLO" "3" "SETNAME" "cron""#);
    log.extend((0..6_000).map(|n| line(n * 40_000 / 6, "10.0.0.7:5000", r#""GET" "hot""#)));
    log += &line(3_600_000_000, "[2001:db8::7]:4000", r#""KEYS" "user:*""#);
    log + &line(7_200_000_000, "unix:/run/redis.sock", r#""HGETALL" "inbox:carol@mail.example""#)
}

#[test]
fn the_whole_log_is_one_window_on_its_own_clock() {
    let report = analyze(&long_log(), &["--json"]).json();
    assert_eq!(report["traffic"]["start"], 1_700_000_000_000_000_u64);
    assert_eq!(report["traffic"]["seconds"], 7_200.0);
    assert_eq!(row(&report["hot_keys"], "key", "hot")["requests"], 6_000);
    let keys = row(&report["findings"], "kind", "keys-command");
    assert_eq!(
        json!([keys["clients"][0]["name"], keys["clients"][0]["address"]]),
        json!(["cron", "2001:db8::7"])
    );
    assert_eq!(column(&report["heavy"], "command"), ["keys"]);

    assert!(analyze(&long_log(), &[]).success().contains("carol"));
    assert!(!analyze(&long_log(), &["--mask", "--json"]).success().contains("carol"));
}

#[test]
fn a_policy_is_rehearsed_as_far_as_a_log_allows() {
    let policy = file(
        "[[rule]]\nname = 'scan'\ncommands = ['KEYS']\naction = 'scan'\n\
         [[rule]]\nname = 'huge'\ncommands = ['HGETALL']\nelements_over = 10\naction = 'block'\n\
         [[rule]]\nname = 'rate'\nkeys = ['hot']\nrate_over = '100/s'\naction = 'block'\n",
    );
    let report =
        analyze(&long_log(), &["--json", "--policy", policy.path().to_str().unwrap()]).json();
    let rules = &report["rules"];
    assert_eq!(
        json!([rules[0]["matches"], rules[1]["matches"], rules[1]["undecided"]]),
        json!([1, 0, 1])
    );
    // 100 a second pass for 40 seconds, and one second's burst.
    assert!((1_899..=1_902).contains(&rules[2]["matches"].as_u64().unwrap()), "{rules:#}");
    assert!(report["notes"].to_string().contains("cannot decide `elements_over` of rule 'huge'"));
}

#[test]
fn standard_input_and_a_windows_file_give_the_same_report() {
    let log = long_log();
    let clean = analyze(&log, &["--json"]).json();
    let saved = format!("\u{feff}OK\r\n{}1700007200.5", log.replace('\n', "\r\n\r\n"));
    let mut piped = keyweir_command();
    piped.args(["analyze", "-", "--json"]).stdin(Stdio::from(file(&saved).reopen().unwrap()));
    let piped = Finished::of(&mut piped).json();
    for list in ["traffic", "notes", "findings"] {
        assert_eq!(piped[list], clean[list]);
    }
}

#[test]
fn a_quiet_log_claims_no_date() {
    assert!(analyze("OK\n", &[]).success().starts_with("The log holds no request.\n"));
}

#[test]
fn bad_input_is_named() {
    let damaged =
        analyze(&format!("OK\nError: Server closed\n{}junk\n", long_log()), &["--json"]).json();
    assert!(damaged["notes"].to_string().contains("lines: 2. The first is line 2: Error: Server"));

    for (run, cause) in [
        (analyze("# Server\nredis_version:7.0.15\n", &[]), "no MONITOR log: line 1 is `# Server`"),
        (analyze("", &[]), "it is empty"),
        (keyweir(&["analyze", "no-such-file"]), "cannot open no-such-file"),
    ] {
        assert!(
            run.code == Some(1) && run.stdout.is_empty() && run.stderr.contains(cause),
            "{run:?}"
        );
    }
}
