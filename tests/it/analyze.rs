//! `keyweir analyze` on the logs of a real server, and on files that are none.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value as Json, json};
use tempfile::NamedTempFile;

use crate::support::{
    Finished, Keyweir, Process, Redis, Signal, eventually, keyweir, keyweir_command, server,
};
use crate::survey::{column, row};

fn file(text: &(impl AsRef<[u8]> + ?Sized)) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_ref()).unwrap();
    file
}

fn analyze(log: &(impl AsRef<[u8]> + ?Sized), args: &[&str]) -> Finished {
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
    let note = "lines: 2. The first is line 2, which is an error that says that the server closed";
    assert!(damaged["notes"].to_string().contains(note));

    for (run, cause) in [
        (analyze("# Server\nredis_version:7.0.15\n", &[]), "not a MONITOR log: cannot read line 1"),
        (analyze(&long_log().repeat(2), &[]), "the time goes back by 2h at line 6004"),
        (analyze("", &[]), "it is empty"),
        (keyweir(&["analyze", "no-such-file"]), "cannot open no-such-file"),
    ] {
        assert!(
            run.code == Some(1) && run.stdout.is_empty() && run.stderr.contains(cause),
            "{run:?}"
        );
    }
}

#[test]
fn no_unreadable_line_is_quoted() {
    for line in ["$ redis-cli -a hunter2 monitor", "AUTH hunter2", "hunter2", "NOPERM hunter2"] {
        for flags in [&[][..], &["--mask"], &["--json"]] {
            let refused = analyze(line, flags);
            let noted = analyze(&format!("{line}\n1.000000 [0 lua] \"PING\"\n"), flags);
            assert!(refused.stderr.contains("line 1") && noted.success().contains("line 1"));
            assert!(!format!("{refused:?}{noted:?}").contains("hunter2"));
        }
    }
}

/// `count` reads of `key`, evenly spread over `micros`.
fn reads(key: &str, count: u64, micros: u64) -> String {
    let line = |n| {
        let at = 1_700_000_000_000_000 + n * micros / (count - 1);
        format!("{}.{:06} [0 10.0.0.7:5000] \"GET\" \"{key}\"\n", at / 1_000_000, at % 1_000_000)
    };
    (0..count).map(line).collect()
}

#[test]
fn the_logs_of_several_nodes_are_merged_by_time() {
    let logs = ["a", "b", "c"].map(|key| file(&reads(key, 3_000, 60_000_000)));
    let paths = logs.each_ref().map(|log| log.path().to_str().unwrap());
    let report = keyweir(&[&["analyze", "--json"], &paths[..]].concat()).json();
    assert_eq!(report["traffic"]["seconds"], 60.0);
    for key in ["a", "b", "c"] {
        assert_eq!(row(&report["hot_keys"], "key", key)["requests_per_second"], 50.0);
    }
    assert_eq!(report["findings"], json!([]));
    assert!(keyweir(&["analyze", paths[0], paths[0]]).stderr.contains("named twice"));
}

#[test]
fn a_short_log_gives_the_true_rate_and_says_that_it_is_short() {
    let report = analyze(&reads("hot", 400, 50_000), &["--json"]).json();
    assert_eq!(report["traffic"]["seconds"], 0.05);
    for list in ["hot_keys", "commands", "clients"] {
        assert_eq!(report[list][0]["requests_per_second"], 8_000.0, "{list}");
    }
    assert!(report["notes"].to_string().contains("spans only 50 ms"));
}

#[test]
fn a_log_reads_alike_however_it_was_saved() {
    let log = format!("OK\n{}", reads(r#"a\"b\\"#, 200, 10_000_000));
    let each_line = |change: &dyn Fn(&str) -> String| {
        String::from_iter(log.lines().map(|line| change(line) + "\n")).into_bytes()
    };
    let gzip = |bytes: &[u8]| {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(bytes).unwrap();
        packed.finish().unwrap()
    };
    let windows = format!("\u{feff}{}", log.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    let packed = gzip(log.as_bytes());
    let clean = analyze(&log, &["--json"]).json();
    for (form, saved) in [
        ("ts", each_line(&|line| format!("Nov 14 22:13:20 {line}"))),
        ("kubectl", each_line(&|line| format!("[pod/a/b] 2023-11-14T22:13:20.123456789Z {line}"))),
        ("Dragonfly", each_line(&|line| line.replace(" [", "6 ["))),
        ("gzip without its end", packed[..packed.len() - 8].to_vec()),
        ("gzip", packed),
        ("UTF-16 in gzip", gzip(&utf16)),
        ("UTF-16", utf16),
    ] {
        let report = analyze(&saved, &["--json"]).json();
        for list in ["traffic", "notes", "hot_keys", "findings"] {
            assert_eq!(report[list], clean[list], "{form}");
        }
    }
}

#[test]
fn the_csv_form_of_redis_cli_is_read() {
    let redis = Redis::start();
    let port = redis.port.number.to_string();
    let monitor = Process::spawn(Command::new("redis-cli").args(["-p", &port, "--csv", "MONITOR"]));
    monitor.wait_for_log("OK");
    redis.client().call(&[&b"SET"[..], b"a \"\\\xff", b"the-end"]);
    monitor.wait_for_log("the-end");
    let report = analyze(&monitor.log(), &["--json"]).json();
    assert_eq!(column(&report["hot_keys"], "key"), [r#"a "\\\xff"#]);
    assert!(!report["notes"].to_string().contains("Unreadable"));
}

#[test]
fn a_long_line_takes_little_memory_and_ctrl_c_gives_the_report() {
    const VALUE: usize = 12 << 20;
    let (mut process, mut input) =
        Process::spawn_with_input(keyweir_command().args(["analyze", "--json"]));
    // When more has been written than the pipe and the buffers hold, what came before was read.
    let mut write = |text: String| {
        input.write_all((text + &reads("small", 10_000, 0)).as_bytes()).unwrap();
        process.peak_memory()
    };
    let before = write(String::new());
    let value = "v".repeat(VALUE);
    let after = write(format!("1700000000.000000 [0 lua] \"SET\" \"blob\" \"{value}\"\n"));
    assert!(after - before < VALUE as u64 / 2, "from {before} to {after} bytes");

    process.signal(Signal::INT);
    assert_eq!(process.wait().code(), Some(130));
    let report: Json = serde_json::from_str(&process.log()).unwrap();
    assert_eq!(row(&report["big_keys"], "key", "blob")["bytes"], VALUE);
    assert!(report["notes"][0].as_str().unwrap().starts_with("PARTIAL"));
}

#[test]
fn the_config_file_can_mute_a_finding() {
    let config = file("[mute]\nkeys-command = ['*']");
    let has_finding = |flags: &[&str]| {
        let report = analyze(&long_log(), &[&["--json"], flags].concat()).json();
        column(&report["findings"], "kind").contains(&"keys-command")
    };
    assert!(has_finding(&[]) && !has_finding(&["--config", config.path().to_str().unwrap()]));
}
