//! The built-in table finds the keys that the server itself finds.

use keyweir::command::Command;
use keyweir::resp::OwnedRequest;

use crate::support::{Redis, Value};

fn keys(args: &[&str]) -> Vec<Value> {
    let request = OwnedRequest::new(args);
    let keys = Command::of(&request.view())
        .keys(&request.view())
        .map(|key| Value::Bulk(key.name.to_vec()));
    sorted(keys.collect())
}

fn sorted(mut keys: Vec<Value>) -> Vec<Value> {
    keys.sort();
    keys
}

#[test]
fn fixed_keys_agree_with_the_server_for_every_command() {
    let redis = Redis::start();
    let mut client = redis.client();
    let mut compared = 0;
    for entry in client.run("COMMAND").items() {
        let (name, arity, flags) =
            (entry.items()[0].text(), entry.items()[1].integer(), entry.items()[2].items());
        let is_alias = ["post", "host:"].contains(&name);
        assert!(is_alias || Command::named(name).is_some(), "{name} is not in the table");
        let has_no_fixed_keys =
            ["movablekeys", "pubsub"].iter().any(|flag| flags.iter().any(|own| own == flag));
        if entry.items()[3].integer() == 0
            || has_no_fixed_keys
            || Command::named(name).unwrap().has_subcommands()
        {
            continue;
        }
        let extra = if arity < 0 { 2 } else { 0 };
        let args = Vec::from_iter(
            [name]
                .into_iter()
                .chain("abcdefghijkl".split_inclusive(|_| true))
                .take(arity.unsigned_abs() as usize + extra),
        );
        if let Value::Array(expected) = client.call(&[&["COMMAND", "GETKEYS"], &args[..]].concat())
        {
            assert_eq!(keys(&args), sorted(expected), "{args:?}");
            compared += 1;
        }
    }
    assert!(compared > 120, "only {compared} commands were compared");
}

#[test]
fn movable_keys_are_found() {
    for (line, expected) in [
        ("EVAL script 2 a b arg", "a b"),
        ("EVALSHA sha 0 arg", ""),
        ("FCALL_RO f 1 a arg", "a"),
        ("EVAL script 9 a", "a"),
        ("EVAL script -1 a", ""),
        ("ZUNIONSTORE out 2 a b WEIGHTS 1 2", "a b out"),
        ("ZINTER 2 a b WITHSCORES", "a b"),
        ("BLMPOP 0 2 a b LEFT", "a b"),
        ("MSETEX 2 a 1 b 2 EX 5", "a b"),
        ("XREAD COUNT 1 BLOCK 0 STREAMS a b 0 0", "a b"),
        ("XREADGROUP GROUP g STREAMS streams a >", "a"),
        ("GEORADIUS a 0 0 1 km STOREDIST out", "a out"),
        ("SORT a BY store LIMIT 0 1 STORE out", "a out"),
        ("MIGRATE host 1 a 0 5", "a"),
        ("MIGRATE host 1 - 0 5 AUTH keys KEYS a b", "a b"),
        ("OBJECT encoding a", "a"),
        ("MEMORY USAGE a SAMPLES 0", "a"),
        ("SPUBLISH channel message", ""),
        ("NOSUCH a", ""),
    ] {
        let expected =
            Vec::from_iter(expected.split_whitespace().map(|key| Value::Bulk(key.into())));
        assert_eq!(keys(&Vec::from_iter(line.split(' '))), expected, "{line}");
    }
}
