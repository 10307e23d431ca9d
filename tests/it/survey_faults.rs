//! `keyweir survey` where the server is guarded, restricted, unusual or gone.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixListener;

use serde_json::{Value as Json, json};

use crate::support::{Authority, Finished, Port, Process, Redis, eventually, server};
use crate::survey::{column, command, row, survey};

fn as_user(redis: &Redis, rules: &str) -> Finished {
    assert_eq!(redis.run(&format!("ACL SETUSER surveyor reset on >pw {rules}")), "OK");
    let mut command = command(&redis.address(), &["--json", "--user", "surveyor"]);
    Finished::of(command.env("KEYWEIR_PASSWORD", "pw"))
}

#[track_caller]
fn assert_fails(run: &Finished, cause: &str) {
    assert_eq!(run.code, Some(1), "{run:?}");
    assert!(run.stderr.contains(cause) && !run.stderr.contains("hunter"), "{run:?}");
}

#[track_caller]
fn assert_notes(report: &Json, text: &str) {
    assert!(report["notes"].to_string().contains(text), "{:#}", report["notes"]);
}

fn fill(redis: &Redis) {
    redis.fill_keys("key", 2_000);
    redis.fill_hash("hash", 6_000);
    redis.client().pipeline(["SELECT 5", "SETRANGE blob 49999 x"]);
}

#[test]
fn the_password_comes_from_the_environment_or_a_file() {
    let redis = Redis::with_config("requirepass \"hunter 2\"");
    let with_variable = |redis: &Redis, password| {
        Finished::of(command(&redis.address(), &[]).env("KEYWEIR_PASSWORD", password))
    };
    with_variable(&redis, "hunter 2").success();
    assert_fails(&with_variable(&redis, "hunter3"), "wrong user or password");
    assert_fails(&survey(&redis.address(), &[]), "a password is needed");
    // This server's error repeats the password.
    assert_fails(
        &with_variable(&Redis::with_config("rename-command auth \"\""), "hunter3"),
        "refused",
    );

    let path = redis.directory().join("password");
    let with_file = || survey(&redis.address(), &["--password-file", path.to_str().unwrap()]);
    assert_fails(&with_file(), "cannot read the password file");
    for text in ["hunter 2", "hunter 2\n", "\u{feff}hunter 2\r\n\r\n"] {
        std::fs::write(&path, text).unwrap();
        with_file().success();
    }
}

#[test]
fn a_server_that_hangs_up_is_not_taken_for_a_closed_stdout() {
    for flags in [&[][..], &["--list"]] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("redis.sock");
        let listener = UnixListener::bind(&path).unwrap();
        std::thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            assert!(BufReader::new(&socket).lines().any(|line| line.unwrap() == "PING"));
            socket.shutdown(Shutdown::Read).unwrap();
            socket.write_all(b"+PONG\r\n").unwrap();
        });
        assert_fails(&survey(&format!("unix://{}", path.display()), flags), "Broken pipe");
    }
}

#[test]
fn an_unreachable_server_is_named() {
    let port = Port::reserve();
    assert_fails(&survey(&port.address(), &[]), &format!("{}: cannot connect", port.address()));
}

#[test]
fn a_full_server_is_not_taken_for_a_wrong_password() {
    let redis = Redis::start();
    let mut only_client = redis.client();
    assert_eq!(only_client.run("CONFIG SET maxclients 1"), "OK");
    let run = Finished::of(command(&redis.address(), &[]).env("KEYWEIR_PASSWORD", "hunter3"));
    assert_fails(&run, "takes no more clients");
}

#[test]
fn a_server_that_dies_midway_leaves_a_partial_report() {
    let mut redis = Redis::start();
    redis.fill_keys("key", 50_000);
    let mut process = Process::spawn(&mut command(&redis.address(), &["--rate", "200"]));
    eventually("the survey to be under way", || redis.calls("scan") > 10);
    redis.process.kill();
    assert_eq!(process.wait().code(), Some(1));
    assert!(process.log().contains("PARTIAL") && process.log().contains("key:*"));
}

#[test]
fn a_managed_server_without_memory_and_config_still_gives_a_report() {
    let redis = Redis::with_config("rename-command memory \"\"\nrename-command config \"\"");
    fill(&redis);
    let report = survey(&redis.address(), &["--json"]).json();
    assert_notes(&report, "forbids MEMORY USAGE");
    assert_eq!(
        json!([report["keyspace"]["keys"], report["keyspace"]["memory_bytes"]]),
        json!([2_002, null])
    );
    assert_eq!(row(&report["groups"], "group", "key:*")["memory_bytes"], Json::Null);
    assert_eq!(
        json!([report["big_keys"][0]["key"], report["big_keys"][0]["bytes"]]),
        json!(["blob", 50_000])
    );
    assert_eq!(column(&report["findings"], "subject"), ["hash", "blob"]);
    let errors: u64 = redis.info("total_error_replies").unwrap().parse().unwrap();
    assert!(errors < 500, "it kept asking: {errors} errors");
}

#[test]
fn a_restricted_user_learns_what_is_missing() {
    let redis = Redis::start();
    fill(&redis);

    let without_info = as_user(&redis, "~* +@all -@dangerous -memory -pttl -hlen").json();
    assert_eq!(without_info["keyspace"]["keys"], 2_002);
    assert_eq!(without_info["keyspace"]["keys_without_ttl"], Json::Null);
    for command in ["MEMORY USAGE", "PTTL", "HLEN"] {
        assert_notes(&without_info, &format!("forbids {command}"));
    }

    let manual = include_str!("../../docs/survey.md");
    let least = manual.lines().find_map(|line| line.split_once(">PASSWORD ")).unwrap().1;
    let whole = as_user(&redis, least).json();
    assert_eq!(whole["keyspace"]["keys"], 2_002);
    assert_eq!(whole["notes"].as_array().unwrap().len(), 1, "{:#}", whole["notes"]);

    let some_keys = as_user(&redis, "~hash +@all").json();
    assert_eq!(column(&some_keys["big_keys"], "key"), ["hash"]);
    assert_notes(&some_keys, "refused to describe 2,001 keys (NOPERM)");

    if server().version >= (7, 0) {
        let write_only = as_user(&redis, "%W~key:* ~hash ~blob +@all").json();
        assert_notes(&write_only, "refused to describe 2,000 keys (NOPERM)");
        assert_eq!(row(&write_only["big_keys"], "key", "blob")["ttl_seconds"], -1);
    }

    if server().is_valkey && server().version >= (9, 1) {
        for rules in ["~* +@all db=5", "~* +@all -info db=5"] {
            let one_database = as_user(&redis, rules).json();
            assert_eq!(column(&one_database["big_keys"], "key"), ["blob"]);
            assert_notes(&one_database, "the user may not access: 0");
        }
    }

    assert_fails(&as_user(&redis, "~* +@all -scan"), "refuses SCAN");
    assert_fails(&as_user(&redis, "~* +@all -select"), "refuses SELECT 5");
}

/// Stands in for a server with a module, and for one whose keys vanish at the worst moment.
fn scripted_reply(args: &[String]) -> &'static str {
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["PING"] => "+PONG",
        ["INFO", _] => "$20\r\ndb0:keys=3,expires=0",
        ["SCAN", "0", ..] => "*2\r\n$20\r\n18446744073709551615\r\n*2\r\n$3\r\ndoc\r\n$4\r\ngone",
        ["SCAN", "18446744073709551615", ..] => "*2\r\n$1\r\n0\r\n*1\r\n$7\r\nretyped",
        ["TYPE", "doc"] => "+ReJSON-RL",
        ["TYPE", "gone"] => "+none",
        ["TYPE", _] => "+hash",
        ["PTTL", "gone"] => ":-2",
        ["PTTL", _] => ":-1",
        ["MEMORY", _, "gone", ..] => "$-1",
        ["MEMORY", _, "doc", ..] => ":9000",
        ["MEMORY", ..] => ":70",
        ["HLEN", _] => "-WRONGTYPE Operation against a key holding the wrong kind of value",
        _ => "-ERR unknown command",
    }
}

#[test]
fn vanished_keys_and_module_types_are_noted() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for stream in listener.incoming().map(Result::unwrap) {
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            while let Some(header) = lines.next() {
                let count: usize = header[1..].parse().unwrap();
                let args = Vec::from_iter((0..count).map(|_| lines.nth(1).unwrap()));
                (&stream).write_all(format!("{}\r\n", scripted_reply(&args)).as_bytes()).unwrap();
            }
        }
    });
    let report = survey(&address, &["--json"]).json();
    assert_eq!(column(&report["big_keys"], "key"), ["doc", "retyped"]);
    assert_eq!(report["big_keys"][0]["type"], "ReJSON-RL");
    assert_eq!(report["big_keys_by_elements"], json!([]));
    assert_notes(&report, "1 key that vanished");
    assert_notes(&report, "module type ReJSON-RL");
}

#[test]
fn tls_is_verified() {
    let (authority, stranger) = (Authority::create(), Authority::create());
    let (redis, port) = authority.redis(&authority.issue("127.0.0.1"), "");
    redis.fill_keys("key", 1_000);
    let address = format!("rediss://{}", port.address());
    let report = survey(&address, &["--json", "--upstream-ca", &authority.ca]).json();
    assert_eq!(report["keyspace"]["keys"], 1_000);
    assert_fails(&survey(&address, &["--upstream-ca", &stranger.ca]), "UnknownIssuer");
    assert_fails(&survey(&port.address(), &[]), "TLS needs rediss://");
}
