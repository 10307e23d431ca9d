//! The API and the report name what costs Redis its time, and the process that sent it.

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Keyweir, Process, Redis, Signal, eventually, keyweir, wait_for};

fn rows(proxy: &Keyweir, path: &str, list: &str) -> Vec<Value> {
    proxy.api(path)[list].as_array().unwrap().clone()
}

fn report(proxy: &Keyweir) -> String {
    keyweir(&["report", "--admin", &proxy.admin.address()]).success().to_owned()
}

/// The lines under a heading of the report.
fn section(report: &str, heading: &str) -> String {
    let rest = report.split_once(&format!("\n{heading}\n")).unwrap_or_else(|| panic!("{report}")).1;
    rest.split("\n\n").next().unwrap().to_owned()
}

#[test]
fn a_local_client_is_shown_as_its_program_and_script_and_nothing_more() {
    const SECRET: &str = "swordfish";
    const WORKER: &str = "
import socket, sys, time
host, port = sys.argv[1].rsplit(':', 1)
connection = socket.create_connection((host, port))
while connection.sendall(b'GET job:1\\r\\n') or connection.recv(99):
    time.sleep(0.02)
";
    let (redis, directory) = (Redis::start(), TempDir::new().unwrap());
    let proxy = Keyweir::start(&redis);
    let script = directory.path().join("worker.py");
    std::fs::write(&script, WORKER).unwrap();
    let arguments = [&proxy.address(), "--token", SECRET];
    let worker = Process::spawn(Command::new("python3").arg(script).args(arguments));
    let inline = Process::spawn(Command::new("python3").args(["-c", WORKER]).args(arguments));

    let program_of = |process: &Process| {
        let is_it = |row: &Value| row["pid"] == process.pid();
        wait_for("the process", || rows(&proxy, "clients", "clients").into_iter().find(is_it))
    };
    assert_eq!(program_of(&worker)["process"], "python3 worker.py");
    assert_eq!(program_of(&inline)["process"], "python3");
    assert!(rows(&proxy, "hot-keys", "keys")[0]["clients"].to_string().contains("worker.py"));
    let clients = section(&report(&proxy), "CLIENTS");
    assert!(clients.contains("python3 worker.py") && clients.contains(&worker.pid().to_string()));
    let everything = proxy.get("/api/v1/snapshot").body;
    assert!(!everything.contains(SECRET) && !everything.contains("import"), "{everything}");
}

#[test]
fn a_client_on_a_unix_socket_has_its_process() {
    let (redis, directory) = (Redis::start(), TempDir::new().unwrap());
    let socket = directory.path().join("keyweir.sock");
    let proxy = Keyweir::before(&redis.address()).listen(&format!("unix://{}", socket.display()));
    let proxy = proxy.start();
    let mut client = proxy.client();
    eventually("this test's own pid", || {
        client.run("PING");
        rows(&proxy, "clients", "clients").iter().any(|row| row["pid"] == std::process::id())
    });
}

#[test]
fn a_slow_script_leads_the_rankings_by_time_and_its_source_stays_hidden() {
    const SOURCE: &str = "local swordfish = 0 for n = 1, 5e6 do swordfish = n end return 1";
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    let sha = redis.client().call(&["SCRIPT", "LOAD", SOURCE]);
    let mut client = proxy.client();
    client.run("CLIENT SETNAME billing");
    client.pipeline(["GET cheap:1"; 50]);
    for _ in 0..10 {
        client.call(&["EVAL", SOURCE, "1", "costly:1"]);
    }
    proxy.expect_metric("keyweir_commands_total", &[], 61.0);

    assert_eq!(rows(&proxy, "hot-keys", "keys")[0]["key"], "cheap:1");
    assert_eq!(rows(&proxy, "hot-keys?by=time", "keys")[0]["key"], "costly:1");
    assert_eq!(rows(&proxy, "groups?by=time", "groups")[0]["group"], "costly:*");
    let script = &rows(&proxy, "scripts", "scripts")[0];
    assert_eq!(sha, script["script"].as_str().unwrap());
    assert_eq!((&script["requests"], &script["errors"]), (&10.into(), &0.into()));
    assert!(script["time_microseconds"].as_u64().unwrap() > 10_000, "{script}");
    assert_eq!(
        (&script["keys"][0], &script["clients"][0]["name"]),
        (&"costly:1".into(), &"billing".into())
    );

    let report = report(&proxy);
    assert!(section(&report, "SCRIPTS").contains(script["script"].as_str().unwrap()), "{report}");
    let first = section(&report, "HOT KEYS BY REDIS TIME").lines().nth(1).unwrap().to_owned();
    assert!(first.starts_with("costly:1") && first.contains("billing"), "{report}");
    assert!(!(report + &proxy.get("/api/v1/overview").body).contains("swordfish"));
}

#[test]
fn refusals_are_counted_for_the_key_and_the_client() {
    let redis = Redis::start();
    let proxy =
        Keyweir::with_policy(&redis, "[[rule]]\nname = 'no'\ncommands = 'GET'\naction = 'block'");
    let mut client = proxy.client();
    client.run("CLIENT SETNAME shop");
    client.pipeline(["GET item:1", "GET item:1", "GET item:1", "SET item:1 x"]);
    proxy.expect_metric("keyweir_commands_total", &[], 5.0);
    for (path, list) in [("hot-keys", "keys"), ("groups", "groups")] {
        let row = &rows(&proxy, path, list)[0];
        assert_eq!((&row["refused"], &row["reached_redis"]), (&3.into(), &1.into()), "{row}");
    }
    assert_eq!(rows(&proxy, "clients?filter=shop", "clients")[0]["refused"], 3);
    assert!(section(&report(&proxy), "HOT KEYS BY REQUESTS").contains("To Redis/s"));
}

#[test]
fn the_views_show_what_each_remedy_kept_from_redis() {
    let policy = "
        [[rule]]
        name = 'trial'
        keys = 'trial:*'
        action = 'cache'
        max_age = '1m'
        dry_run = true

        [[rule]]
        name = 'offers'
        keys = 'offer:*'
        action = 'cache'
        max_age = '1m'

        [[rule]]
        name = 'slowly'
        commands = 'INCR'
        rate_over = '100/s'
        action = 'delay'
        max_wait = '1m'

        [[rule]]
        name = 'pages'
        keys = 'page:*'
        action = 'ttl'
        default_ttl = '1h'";
    let redis = Redis::start();
    let proxy = Keyweir::with_policy(&redis, policy);
    let mut client = proxy.client();
    for _ in 0..200 {
        client.run("GET offer:42");
    }
    let reached = redis.calls("GET");
    client.pipeline(["GET trial:1"; 100]);
    client.run("SET page:1 x");
    let rules = wait_for("a held request", || {
        client.pipeline(["INCR jobs"; 110]);
        Some(rows(&proxy, "rules", "rules")).filter(|rules| rules[2]["held"] != 0)
    });

    let key = &rows(&proxy, "hot-keys?filter=offer", "keys")[0];
    assert_eq!((&key["reached_redis"], &key["cached"]), (&reached.into(), &(200 - reached).into()));
    assert_eq!(rules[1]["cache"]["saved"], key["cached"]);
    assert_eq!(rules[1]["cache"]["hit_ratio"], (200 - reached) as f64 / 200.0);
    assert_eq!(rules[0]["cache"]["hit_ratio"], 0.99);
    assert!(rules[2]["held"].is_number() && rules[2]["cache"].is_null(), "{}", rules[2]);
    assert_eq!(rules[3]["unchanged"], 0);

    let report = report(&proxy);
    assert!(section(&report, "HOT KEYS BY REQUESTS").contains("To Redis/s"), "{report}");
    for text in ["Hit ratio", "~99.0%", "Held", "Unchanged", "about 99 reads (99.0%)"] {
        assert!(section(&report, "RULES").contains(text), "{text} is missing from {report}");
    }
}

#[test]
fn of_thirty_equal_clients_none_is_blamed_and_the_parts_add_up() {
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    redis.run("SET shared x");
    let mut clients = Vec::from_iter((0..30).map(|_| proxy.client()));
    for (number, client) in clients.iter_mut().enumerate() {
        client.run(&format!("CLIENT SETNAME web-{number}"));
    }
    for _ in 0..20 {
        for client in &mut clients {
            client.run("GET shared");
        }
    }
    proxy.expect_metric("keyweir_commands_total", &[], 630.0);
    let key = &rows(&proxy, "hot-keys", "keys")[0];
    assert_eq!(key["clients"], serde_json::json!([]));
    assert_eq!(key["other_clients"]["requests"], 600);
    assert_eq!(rows(&proxy, "big-keys", "keys")[0]["clients"], serde_json::json!([]));
    assert_eq!(
        (&key["commands"][0]["requests"], &key["other_commands"]),
        (&600.into(), &Value::Null)
    );
    assert!(section(&report(&proxy), "HOT KEYS BY REQUESTS").contains(" clients"));
}

#[test]
fn a_stopped_redis_is_announced_until_it_answers_again() {
    let redis = Redis::start();
    let proxy = Keyweir::start(&redis);
    let mut client = proxy.client();
    client.run("PING");
    redis.process.signal(Signal::STOP);
    client.send("GET k");
    eventually("the notice", || report(&proxy).contains("has not answered since"));
    redis.process.signal(Signal::CONT);
    eventually("the notice to go", || !report(&proxy).contains("has not answered since"));
}
