//! The fast path changes nothing but the speed.

use fastrand::Rng;
use serde_json::Value;

use super::harness::{World, encode};
use super::model::ModelRedis;
use crate::session::Status;

const REQUESTS: [&str; 24] = [
    "GET k#",
    "GET k#",
    "GET k#",
    "GET hot#",
    "SET k# v",
    "SET k# v EX 6#",
    "INCR k#",
    "MGET k# k#",
    "DEL k#",
    "HSET big# f v",
    "HSET h# f v",
    "HGETALL h#",
    "HGETALL big#",
    "LPUSH k# v",
    "KEYS k*",
    "EVAL return 1 k#",
    "MULTI",
    "EXEC",
    "EXEC",
    "SELECT #",
    "CLIENT SETNAME n#",
    "ASKING",
    "NOSUCH",
    "",
];
const RULES: [&str; 6] = [
    "commands = 'SET'; keys = 'k1'; action = 'ttl'; default_ttl = '1h'",
    "commands = 'SET'; keys = 'k2'; databases = 1; action = 'ttl'; keep_ttl = true",
    "commands = 'GET'; keys = 'hot*'; rate_over = '3/h'; action = 'block'",
    "commands = 'HSET'; elements_over = 100; action = 'block'; dry_run = true",
    "commands = 'HGETALL'; elements_over = 100; action = 'block'",
    "commands = 'KEYS'; databases = 1; action = 'block'",
];

/// Sorts every list, because rows that tie come in the order of a randomly seeded hash.
fn sorted(value: Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items = Vec::from_iter(items.into_iter().map(sorted));
            items.sort_by_key(Value::to_string);
            Value::Array(items)
        }
        Value::Object(fields) => {
            fields.into_iter().map(|(name, one)| (name, sorted(one))).collect()
        }
        other => other,
    }
}

/// What Redis got, what the client got, and what was counted.
fn play(seed: u64, uses_fast_path: bool) -> (Vec<Vec<String>>, String, Value) {
    let rng = &mut Rng::with_seed(seed);
    let world = World::new(if rng.bool() { &RULES } else { &[] }, rng.usize(1..200));
    let (mut talk, mut redis) = (world.connect(rng.bool()), ModelRedis::default());
    talk.session.uses_fast_path = uses_fast_path;
    let mut input = Vec::new();
    for _ in 0..rng.usize(1..80) {
        let template = REQUESTS[rng.usize(..REQUESTS.len())];
        // Like requests in a row share one entry of the tracker's queue.
        for _ in 0..if rng.u8(..8) == 0 { rng.usize(2..40) } else { 1 } {
            let request = template.replace('#', &rng.u8(..3).to_string());
            let is_skipped = rng.u8(..60) == 0;
            input.extend(encode(if is_skipped { "CLIENT REPLY SKIP; GET k1" } else { &request }));
        }
    }
    let mut rest = &input[..];
    while !rest.is_empty() || talk.session.is_waiting() {
        talk.client_bytes(rest.split_off(..rng.usize(1..400).min(rest.len())).unwrap());
        if rng.bool() {
            redis.serve(&mut talk);
        }
        match talk.session.status() {
            Status::NeedsOwnConnection => talk.session.use_own_connection(world.now()),
            Status::CanShare(_) => talk.session.share(),
            _ => {}
        }
    }
    redis.serve(&mut talk);
    let heard = String::from_utf8(talk.finish().heard.clone()).unwrap();
    (redis.received, heard, sorted(serde_json::to_value(world.snapshot()).unwrap()))
}

#[test]
fn the_fast_path_gives_the_same_bytes_and_the_same_snapshot() {
    for seed in 0..200 {
        let (fast, general) = (play(seed, true), play(seed, false));
        assert_eq!(fast.0, general.0, "seed {seed}");
        assert_eq!(fast.1, general.1, "seed {seed}");
        assert_eq!(fast.2, general.2, "seed {seed}");
    }
}
