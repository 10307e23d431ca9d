//! Every condition but `elements_over`, and the actions.

use super::{is_blocked, marks, policy, start};
use crate::support::{Keyweir, Redis, Value, encode, eventually, request};
use keyweir::glob::Glob;

#[test]
fn commands_by_name_subcommand_and_category() {
    let (redis, proxy) =
        start(&["action = 'block'; commands = ['keys', 'CONFIG SET', '@geo', 'JSON.GET']"]);
    let replies = proxy.client().pipeline([
        "KeYs *",
        "config set maxmemory 1gb",
        "CONFIG GET maxmemory",
        "GEOADD g 1 1 m",
        "json.get k",
        "JSON.SET k",
    ]);
    assert_eq!(marks(&replies), "xx.xx.");
    assert_eq!(replies[2].texts(), ["maxmemory", "0"]);
    assert_eq!((redis.calls("keys"), redis.calls("geoadd")), (0, 0));
}

#[test]
fn block_takes_any_key_and_allow_wants_all() {
    let (redis, proxy) =
        start(&["action = 'allow'; keys = 'user:ok:*'", "action = 'block'; keys = 'user:*'"]);
    let lines = [
        "MSET a 1 user:1 1",
        "MSET user:ok:1 1 user:ok:2 1",
        "MSET user:ok:3 1 b 1",
        "MSET c user:1",
    ];
    assert_eq!(marks(&proxy.client().pipeline(lines)), "x.x.");
    assert_eq!((redis.calls("mset"), redis.run("DBSIZE").integer()), (2, 3));
}

#[test]
fn globs_agree_with_keys() {
    let redis = Redis::start();
    let (mut client, mut random) = (redis.client(), fastrand::Rng::with_seed(7));
    let mut word = |letters: &str, most| -> String {
        (0..random.usize(..=most))
            .map(|_| char::from(random.choice(letters.bytes()).unwrap()))
            .collect()
    };
    let keys: std::collections::BTreeSet<_> = (0..400).map(|_| word(r"aaabbb-^]\[*", 5)).collect();
    for key in &keys {
        client.call(&["SET", key, ""]);
    }
    for pattern in (0..2000).map(|_| word(r"aab***??[[]]^-\", 7)) {
        let (reply, glob) = (client.call(&["KEYS", &pattern]), Glob::new(&pattern));
        let mut found = reply.texts();
        found.sort_unstable();
        let expected: Vec<_> = keys.iter().filter(|key| glob.matches(key.as_bytes())).collect();
        assert_eq!(found, expected, "{pattern}");
    }
}

#[test]
fn a_hostile_glob_and_a_huge_key_are_evaluated() {
    let (redis, proxy) = start(&["action = 'block'; keys = ['a*a*a*a*a*a*b', 'a*a?a*a?a*c*']"]);
    let key = "a".repeat(1 << 20);
    assert_eq!(proxy.client().call(&["GET", &key]), Value::Null);
    assert!(is_blocked(&proxy.client().call(&["GET", &(key + "b")])));
    assert_eq!(redis.calls("get"), 1);
}

#[test]
fn the_database_is_the_one_that_redis_selected() {
    let (redis, proxy) = start(&["action = 'block'; commands = 'INCR'; databases = [1, 99]"]);
    let lines = "SELECT 99,INCR n,SELECT 1,INCR n,SELECT 77,INCR n,SELECT 0,INCR n";
    assert_eq!(marks(&proxy.client().pipeline(lines.split(','))), "...x.x..");
    assert_eq!((redis.calls("incr"), redis.run("GET n").text()), (2, "2"));
}

#[test]
fn the_user_is_the_one_that_redis_accepted() {
    let redis = Redis::with_config("user batch-1 on >pw ~* +@all\nuser admin on >pw ~* +@all");
    let rules = policy(&["action = 'block'; commands = 'INCR'; users = 'batch-*'"]);
    let proxy = Keyweir::with_policy(&redis, &rules);
    let lines = "AUTH batch-1 no,INCR n,AUTH batch-1 pw,INCR n,AUTH admin no,INCR n,\
                 HELLO 3 AUTH admin no,INCR n,HELLO 3 AUTH admin pw,INCR n";
    let mut client = proxy.client();
    client.write(&lines.split(',').flat_map(request).collect::<Vec<_>>());
    // Only the replies to INCR: Redis 8 does not answer every failed login.
    let is_incr = |reply: &Value| matches!(reply, Value::Integer(_)) || is_blocked(reply);
    let replies: Vec<_> =
        std::iter::repeat_with(|| client.read()).filter(is_incr).take(5).collect();
    assert_eq!(marks(&replies), ".xxx.");
    assert_eq!(redis.calls("incr"), 2);
}

/// Redis 8 leaves out the error for a failed login while earlier replies are unsent, so the next
/// reply could pass for the login's.
#[test]
fn a_failed_auth_behind_another_request_lends_no_name() {
    let redis = Redis::with_config("user admin on >pw ~* +@all");
    let rules =
        policy(&["action = 'allow'; users = 'admin'", "action = 'block'; commands = 'INCR'"]);
    let proxy = Keyweir::with_policy(&redis, &rules);
    for login in ["AUTH admin no", "HELLO 2 AUTH admin no"] {
        let mut client = proxy.client();
        client.write(&["PING", login, "SET k v", "ECHO end"].map(request).concat());
        while client.read() != "end" {}
        assert!(client.run("INCR n").is_error(), "{login}");
    }
    assert_eq!(redis.calls("incr"), 0);
}

#[test]
fn the_name_is_the_one_that_redis_accepted() {
    let (redis, proxy) = start(&["action = 'block'; commands = 'INCR'; client_names = 'cron*'"]);
    let lines =
        "CLIENT SETNAME cron\u{7f},INCR n,CLIENT SETNAME cron1,INCR n,HELLO 2 SETNAME web,INCR n";
    assert_eq!(marks(&proxy.client().pipeline(lines.split(','))), "...x..");
    assert_eq!(redis.calls("incr"), 2);
}

#[test]
fn a_script_is_matched_by_the_sha_that_redis_gives_it() {
    let redis = Redis::start();
    let sha = redis.client().call(&["SCRIPT", "LOAD", "return 7"]).text().to_owned();
    let rule = format!("action = 'block'; scripts = '{}'", &sha[..12]);
    let proxy = Keyweir::with_policy(&redis, &policy(&[&rule]));
    let mut client = proxy.client();
    let calls = [["EVAL", "return 7", "0"], ["EVALSHA", &sha, "0"], ["EVAL", "return 8", "0"]];
    assert_eq!(marks(&calls.map(|call| client.call(&call))), "xx.");
    assert_eq!((redis.calls("eval"), redis.calls("evalsha")), (1, 0));
    assert!(proxy.process.wait_for_log("request blocked").contains(&sha));
    assert!(!proxy.process.log().contains("return"));
}

#[test]
fn the_log_names_a_key_only_once_it_is_in_repeated_use() {
    let (_redis, proxy) = start(&["action = 'block'; commands = 'DEL'"]);
    let mut client = proxy.client();
    client.run("DEL pwreset:a8Kx9Qp2");
    client.pipeline(["DEL cart"; 100]);
    proxy.process.wait_for_log("cart");
    assert!(!proxy.process.log().contains("pwreset"));
}

#[test]
fn client_addresses() {
    let (redis, proxy) = start(&[
        "action = 'block'; commands = 'GET'; client_addresses = ['10.0.0.0/8', '127.0.0.2']",
        "action = 'block'; commands = 'INCR'; client_addresses = '127.0.0.0/8'",
    ]);
    assert_eq!(marks(&proxy.client().pipeline(["GET k", "INCR n"])), ".x");
    assert_eq!((redis.calls("get"), redis.calls("incr")), (1, 0));
}

#[test]
fn a_refused_five_megabyte_set_leaves_the_connection_usable() {
    let (redis, proxy) = start(&["action = 'block'; value_over = '1 MB'; message = 'Use S3.'"]);
    let mut client = proxy.client();
    let set = |key, bytes| encode(&["SET", key, &"v".repeat(bytes)]);
    client.write(&[set("big", 5 << 20), set("limit", 1 << 20), encode(&["DBSIZE"])].concat());
    assert_eq!(
        client.read().error(),
        "ERR keyweir: SET blocked by rule 'r0': Use S3. \
         (an argument of 5242880 bytes, limit 1048576; the command did not run)"
    );
    assert_eq!((client.read().text(), client.read().integer()), ("OK", 1));
    assert_eq!(redis.calls("set"), 1);
}

#[test]
fn rates_for_the_rule_the_key_and_the_connection() {
    let (redis, proxy) = start(&[
        "action = 'block'; commands = 'INCR'; rate_over = '2/h'",
        "action = 'block'; commands = 'GET'; rate_over = '2/h'; rate_per = 'key'",
        "action = 'block'; commands = 'TTL'; rate_over = '2/h'; rate_per = 'connection'",
    ]);
    for (name, first, second) in
        [("INCR", "..xx", "xxxx"), ("GET", "..x.", "xxx."), ("TTL", "..xx", "..xx")]
    {
        let before = redis.calls(name);
        let send =
            || proxy.client().pipeline(["a", "a", "a", "b"].map(|key| format!("{name} {key}")));
        let replies = send();
        assert_eq!([marks(&replies), marks(&send())], [first, second]);
        assert!(replies[2].error().contains("over the rate limit of 2/h"), "{:?}", replies[2]);
        let passed = [first, second].concat().matches('.').count();
        assert_eq!(redis.calls(name) - before, passed as u64);
    }
}

#[test]
fn a_stranger_cannot_spend_a_shared_rate() {
    let redis = Redis::with_config("requirepass pw");
    let proxy = Keyweir::with_policy(
        &redis,
        &policy(&["action = 'block'; commands = 'INCR'; rate_over = '2/h'"]),
    );
    let refused = proxy.client().pipeline(["INCR n"; 9]);
    assert!(refused.iter().all(|reply| reply.error().starts_with("NOAUTH")));
    let replies = proxy.client().pipeline(["AUTH pw", "INCR n", "INCR n", "INCR n", "GET n"]);
    assert_eq!((marks(&replies).as_str(), replies[4].text()), ("...x.", "2"));
}

#[test]
fn a_block_aborts_its_transaction() {
    let (redis, proxy) = start(&["action = 'block'; commands = 'KEYS'"]);
    let replies = proxy.client().pipeline(["MULTI", "SET t 1", "KEYS *", "EXEC"]);
    assert!(is_blocked(&replies[2]) && replies[3].error().starts_with("EXECABORT"));
    assert_eq!((redis.calls("set"), redis.calls("keys")), (0, 0));
}

#[test]
fn scan_answers_all_five_commands() {
    let (redis, proxy) = start(&["action = 'scan'"]);
    redis.fill_keys("k", 3000);
    redis.fill_hash("h", 3000);
    redis.fill_set("s", 3000);
    for line in ["KEYS k:*", "HGETALL h", "HKEYS h", "HVALS h", "SMEMBERS s"] {
        let mut scanned = proxy.client().run(line).items().to_vec();
        assert_eq!(redis.calls(line.split(' ').next().unwrap()), 0, "{line}");
        let mut native = redis.run(line).items().to_vec();
        scanned.sort();
        native.sort();
        assert!(scanned == native, "{line}");
    }
}

#[test]
fn a_scan_inside_multi_falls_back_as_its_rule_says() {
    let (redis, proxy) =
        start(&["action = 'scan'; commands = 'HKEYS'; fallback = 'block'", "action = 'scan'"]);
    redis.fill_hash("h", 3000);
    let lines = ["MULTI", "HVALS h", "EXEC", "MULTI", "HKEYS h", "EXEC"];
    let replies = proxy.client().pipeline(lines);
    assert!(replies[4].error().contains("inside MULTI; the command did not run"));
    assert_eq!((redis.calls("hvals"), redis.calls("hkeys")), (1, 0));
    proxy.expect_metric("keyweir_rewrite_fallbacks_total", &[("reason", "transaction")], 2.0);
}

#[test]
fn unlink_frees_in_the_background() {
    let (redis, proxy) = start(&["action = 'unlink'"]);
    let mut client = proxy.client();
    for (line, reply) in
        [("DEL h missing", &b":1\r\n"[..]), ("FLUSHDB", b"+OK\r\n"), ("FLUSHALL", b"+OK\r\n")]
    {
        redis.fill_hash("h", 1000);
        let freed = || redis.info("lazyfreed_objects").unwrap();
        let before = freed();
        assert_eq!(client.run_raw(line), reply);
        eventually(line, || freed() != before);
        assert_eq!(redis.run("DBSIZE"), 0);
    }
    // The DEL runs right after the UNLINK, so that Redis checks the right to it, and finds nothing.
    assert_eq!((redis.calls("del"), redis.calls("unlink")), (1, 1));
    assert_eq!(client.run("DEL"), redis.run("DEL"));
}

#[test]
fn unlink_neither_grants_nor_takes_a_right() {
    let redis = Redis::with_config("user a on >pw ~* +@all -del\nuser b on >pw ~* +@all -unlink");
    let proxy = Keyweir::with_policy(&redis, &policy(&["action = 'unlink'"]));
    let replies = proxy.client().pipeline(["SET k v", "AUTH a pw", "DEL k", "AUTH b pw", "DEL k"]);
    assert!(replies[2].error().starts_with("NOPERM"));
    assert_eq!((replies[4].integer(), redis.calls("unlink")), (1, 0));
}
