//! Seeded random conversations, split at random bytes, give the same bytes through keyweir as
//! directly. `DIFFERENTIAL_ROUNDS` makes the run longer, and `DIFFERENTIAL_SEED` moves it.

use std::io::Read;
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;

use crate::support::{Client, Keyweir, Redis, request, server};

const STATELESS: &str = "\
    GET {k};SET {k} {n};INCR {k};DEL {k};DEL {k} {k};MGET {k} {k} {k};\
    MSET {k} 1 {k} 2;HSET {k} f{n} v f{n} w f{n} x;HDEL {k} f{n};HGETALL {k};\
    HGETALL {k};HKEYS {k};HVALS {k};SADD {k} {n} {n} {n};SMEMBERS {k};SMEMBERS {k};\
    SINTERSTORE {k} {k} {k};KEYS {k};KEYS;RPUSH {k} message {c} hi;LRANGE {k} 0 -1;\
    ZADD {k} {n} m{n};ZRANGE {k} 0 -1 WITHSCORES;ZRANGEBYSCORE {k} 1 {n};\
    XADD {k} {n}-1 f v;XRANGE {k} 2 +;RENAME {k} {k};FLUSHDB;PING;PUBLISH {c} hi;\
    EVAL return{1,{2,{err='x'}}} 1 {k};EVAL return{ok='QUEUED'} 0;GET;HGETALL";
const HANDSHAKE: &str = "\
    SELECT 0;SELECT 1;SELECT 99;HELLO 2;HELLO 3;HELLO 3;HELLO 4;HELLO;\
    AUTH {u} secret;AUTH {u} secret;AUTH default secret;AUTH {u} wrong;AUTH secret;\
    HELLO 3 AUTH {u} secret;HELLO 3 AUTH {u} wrong;HELLO 2 SETNAME n{n};\
    CLIENT SETNAME n{n};CLIENT GETNAME;CLIENT SETINFO LIB-NAME lib;\
    CLIENT MAINT_NOTIFICATIONS ON moving-endpoint-type none";
const TRANSACTIONS: &str = "\
    MULTI;MULTI;MULTI;EXEC;EXEC;EXEC;EXEC x;DISCARD;WATCH {k};UNWATCH;NOSUCH {k};\
    RESET;ACL WHOAMI;BLPOP {k} 0.01";
const PUBSUB: &str = "\
    SUBSCRIBE {c};SUBSCRIBE {c} {c};UNSUBSCRIBE;UNSUBSCRIBE;UNSUBSCRIBE {c} {c};\
    PSUBSCRIBE c*;PUNSUBSCRIBE;PUNSUBSCRIBE;SUBSCRIBE;SSUBSCRIBE {c};SUNSUBSCRIBE;\
    RESET";
const MODES: &str = "\
    CLIENT REPLY OFF;CLIENT REPLY ON;CLIENT REPLY ON;CLIENT REPLY SKIP;\
    CLIENT REPLY MAYBE;;CLIENT TRACKING ON;CLIENT TRACKING ON OPTIN;\
    CLIENT TRACKING ON OPTOUT;CLIENT TRACKING OFF;CLIENT CACHING YES;CLIENT CACHING NO;\
    RESET";
/// Only for [`REMEDIES`]: the reads that are cached beforehand, and writes that a `ttl` rule may change.
const CACHED: &str = "HGETALL k0;SMEMBERS k1;LRANGE k2 0 -1;MGET k0 k3;GET k3;HLEN k0;TYPE k1";
const EXPIRING: &str = "\
    SET {k};SET {k} {n} GET;SET {k} {n} EX 100;SET {k} {n} NX;EXPIRE {k} 100;MSET {k} 1;\
    MSET {k} 1 {k};GET k4";
const USERS: [(&str, &str); 6] = [
    ("app", "~* &* +@all"),
    ("safe", "~* &* +@all -@dangerous"),
    ("reader", "~* &c0 +@read +@connection +select +@pubsub"),
    ("narrow", "~k0 ~k1 &* +@all -unlink -hscan -client"),
    ("stuck", "~* &* +@all -discard -unwatch -del"),
    ("blind", "~* &* +@all -hlen -scard -dbsize -type -ping -exec"),
];

/// Probes and rewrites all it can, and must change no answer.
const GENTLE: &str = r#"
    [[rule]]
    name = "never"
    commands = ["HGETALL", "SMEMBERS", "KEYS", "DEL", "LRANGE", "ZRANGE", "ZRANGEBYSCORE", "XRANGE",
                "HSET", "SADD", "RPUSH", "ZADD", "XADD", "SINTERSTORE"]
    elements_over = 500
    action = "block"

    [[rule]]
    name = "dry"
    commands = ["HGETALL", "LRANGE", "DEL"]
    elements_over = 2
    action = "block"
    dry_run = true

    [[rule]]
    name = "scan"
    commands = ["KEYS", "HGETALL", "HKEYS", "HVALS", "SMEMBERS"]
    action = "scan"

    [[rule]]
    name = "unlink"
    commands = ["DEL"]
    action = "unlink"
"#;
/// Shares, holds and edits all it can, and must change no answer.
const REMEDIES: &str = r#"rule = [
    { name = "delay", commands = "INCR", rate_over = "1/2ms", rate_per = "connection", action = "delay" },
    { name = "ttl", keys = "k*", default_ttl = "1h", jitter = "10%", action = "ttl" },
    { name = "lease", keys = "k4", max_wait = "5ms", action = "lease" },
    { name = "coalesce", commands = ["HKEYS", "ZRANGE"], action = "coalesce" },
    { name = "cache", max_age = "1m", action = "cache" },
]"#;
const BLOCKING: &str = "[[rule]]\nname = 'no'\ncommands = ['KEYS', 'HGETALL']\naction = 'block'";

/// Redis drops a client that has not logged in once a kilobyte of replies is waiting for it. So
/// with a password, that state is kept short, and neither RESET nor a mode that needs one is used.
fn conversation(rng: &mut Rng, has_password: bool, policy: &str) -> Vec<String> {
    let mut kinds = vec![STATELESS; 4];
    kinds.extend([HANDSHAKE, TRANSACTIONS, PUBSUB].into_iter().filter(|_| rng.bool()));
    kinds.extend((!has_password && rng.bool()).then_some(MODES));
    kinds.extend([CACHED, CACHED, CACHED, EXPIRING].into_iter().filter(|_| policy == REMEDIES));
    let mut templates = Vec::from_iter((0..rng.usize(5..70)).map(|_| {
        let kind = Vec::from_iter(kinds[rng.usize(..kinds.len())].split(';'));
        kind[rng.usize(..kind.len())]
    }));
    // Valkey 9.1 stops serving a pipeline in which a malformed command follows one that blocked.
    templates.retain(|line| !(server().is_valkey && line.starts_with("BLPOP")));
    if policy == REMEDIES {
        avoid_edits_in_opaque_transactions(&mut templates);
    }
    if has_password {
        templates.retain(|line| *line != "RESET");
        let login = rng.choice(["AUTH secret", "HELLO 3 AUTH app secret", "AUTH {u} secret"]);
        templates.insert(rng.usize(..3).min(templates.len()), login.unwrap());
        templates.push("QUIT");
    } else {
        // Whatever the state, the second RESET is answered, and QUIT then closes.
        templates.extend(["RESET", "RESET", "QUIT"]);
    }
    let mut fill = |word: &str| {
        word.replace("{k}", &format!("k{}", rng.u8(..5)))
            .replace("{c}", &format!("c{}", rng.u8(..2)))
            .replace("{n}", &rng.u8(1..9).to_string())
            .replace("{u}", USERS[rng.usize(..USERS.len())].0)
    };
    templates.iter().map(|line| Vec::from_iter(line.split(' ').map(&mut fill)).join(" ")).collect()
}

/// A client is closed if keyweir can no longer follow a transaction to which it has added a PEXPIRE.
fn avoid_edits_in_opaque_transactions(lines: &mut [&str]) {
    let is_opaque = |line: &&str| ["AUTH", "SUBSCRIBE", "REPLY"].iter().any(|it| line.contains(it));
    let first = lines.iter().position(|line| *line == "MULTI").unwrap_or(lines.len());
    let last = lines.iter().rposition(is_opaque).unwrap_or(0).max(first);
    for line in lines[first..last].iter_mut().filter(|line| line.starts_with("MSET")) {
        *line = "SET {k} 1";
    }
}

fn reset(redis: &Redis) {
    let setup = [
        "AUTH app secret",
        "FLUSHALL",
        "HSET k0 a 1 b 2 c 3 d 4",
        "SADD k1 1 2 3 4",
        "RPUSH k2 a b c",
    ];
    redis.client().pipeline(setup);
}

/// Fills the cache for one user and protocol. Returns how many requests that took.
fn warm_up(proxy: &Keyweir, has_password: bool, rng: &mut Rng) -> usize {
    let mut client = proxy.client();
    let login = rng.choice(["AUTH secret", "HELLO 3 AUTH app secret"]).unwrap();
    // The cache learns of the reset, which went to Redis directly, no later than of this script.
    client.pipeline([if has_password { login } else { "PING" }, "EVAL return{} 0"]);
    2 + (0..4).map(|_| client.pipeline(CACHED.split(';')).len()).sum::<usize>()
}

fn converse(mut client: Client, lines: &[String], rng: &mut Rng) -> String {
    let encode =
        |line: &String| match line.is_empty() || (rng.u8(..10) == 0 && !line.contains('\'')) {
            true => format!("{line}\r\n").into_bytes(),
            false => request(line),
        };
    let bytes = Vec::from_iter(lines.iter().flat_map(encode));
    let (mut rest, longest) = (&bytes[..], [12, 100, 400, 10_000][rng.usize(..4)]);
    while let Some(piece) =
        rest.split_off(..rng.usize(1..longest).min(rest.len())).filter(|piece| !piece.is_empty())
    {
        client.write(piece);
        if longest > 12 && rng.bool() {
            thread::sleep(Duration::from_micros(200));
        }
    }
    let mut heard = String::new();
    let ending = client.socket().read_to_string(&mut heard);
    assert!(ending.is_ok(), "{ending:?} after {heard:?}\n{lines:?}");
    // Client ids differ, and so does the text of a refusal from that of an unknown command.
    let mut previous = "";
    // Whether Redis 7.2 and later answer a wrong password depends on how the bytes were split.
    let is_certain = |line: &&str| server().version < (7, 2) || !line.starts_with("-WRONGPASS");
    let lines = heard.split("\r\n").filter(is_certain).map(|line| {
        match std::mem::replace(&mut previous, line) {
            "id" => "ID",
            _ if line.starts_with("-ERR keyweir: ") || line.contains("keyweir-refused") => {
                "REFUSED"
            }
            _ => line,
        }
    });
    Vec::from_iter(lines).join("\n")
}

fn compare(policy: &str, flags: &[&str]) {
    let number =
        |name, default| env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (first, rounds) = (number("DIFFERENTIAL_SEED", 0), number("DIFFERENTIAL_ROUNDS", 150));
    for (password, seeds) in
        [("nopass", first..first + rounds / 2), (">secret", first + rounds / 2..first + rounds)]
    {
        let users = USERS
            .map(|(name, rights)| format!("user {name} on >secret resetchannels {rights}\n"))
            .concat();
        let redis = Redis::with_config(&format!(
            "hz 500\nuser default on {password} resetchannels ~* &* +@all\n{users}"
        ));
        let proxy = Keyweir::before(&redis.address())
            .policy(policy)
            .config("[scan]\npage = 2")
            .args(flags)
            .start();
        let mut sent = 0;
        for seed in seeds {
            let rng = &mut Rng::with_seed(seed);
            let lines = conversation(rng, password != "nopass", policy);
            let is_blocked = |line: &str| {
                policy == BLOCKING && (line.starts_with("KEYS") || line.starts_with("HGETALL"))
            };
            let direct = lines.iter().map(|line| {
                if is_blocked(line) { "keyweir-refused".to_owned() } else { line.clone() }
            });
            reset(&redis);
            let expected = converse(redis.client(), &Vec::from_iter(direct), rng);
            reset(&redis);
            if policy == REMEDIES {
                sent += warm_up(&proxy, password != "nopass", rng);
            }
            let heard = converse(proxy.client(), &lines, rng);
            if let Some((at, pair)) =
                expected.lines().zip(heard.lines()).enumerate().find(|(_, (a, b))| a != b)
            {
                panic!("seed {seed}, line {at}: {pair:?}\n{lines:?}");
            }
            assert_eq!(heard, expected, "seed {seed}: {lines:?}");
            sent += lines.iter().filter(|line| !line.is_empty()).count();
        }
        proxy.expect_metric("keyweir_commands_total", &[], sent as f64);
        let stats = redis.client().pipeline(["AUTH app secret", "INFO commandstats"]).remove(1);
        let ran = |name| {
            stats.text().contains(&format!("cmdstat_{name}:"))
                && !stats.text().contains(&format!("cmdstat_{name}:calls=0,"))
        };
        assert_eq!([ran("keys"), ran("hgetall")], [policy != BLOCKING; 2]);
        assert_eq!([ran("hscan"), ran("sscan"), ran("scan"), ran("unlink")], [policy == GENTLE; 4]);
        let hits = proxy.metrics().sum("keyweir_cache_requests_total", &[("result", "hit")]);
        assert_eq!([hits > 0.0, ran("pexpire")], [policy == REMEDIES; 2]);
    }
}

#[test]
fn without_a_policy() {
    compare("", &[]);
}

#[test]
fn with_probes_and_rewrites() {
    compare(GENTLE, &[]);
}

#[test]
fn with_remedies() {
    compare(REMEDIES, &[]);
}

#[test]
fn with_a_block_rule() {
    compare(BLOCKING, &[]);
}

#[test]
fn multiplexed_without_a_policy() {
    compare("", &["--multiplex"]);
}

#[test]
fn multiplexed_with_probes_and_rewrites() {
    compare(GENTLE, &["--multiplex"]);
}

#[test]
fn multiplexed_with_remedies() {
    compare(REMEDIES, &["--multiplex"]);
}

#[test]
fn multiplexed_with_a_block_rule() {
    compare(BLOCKING, &["--multiplex"]);
}
