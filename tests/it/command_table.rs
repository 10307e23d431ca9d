//! The built-in table finds the keys that the server itself finds.

use keyweir::command::Command;
use keyweir::resp::OwnedRequest;

use crate::support::{Keyweir, Redis, Value, keyweir, wait_for};
use crate::survey::row;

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
        ("JSON.GET a $.b", "a"),
        ("JSON.MGET a b $.c", "a b"),
        ("JSON.MSET a $ 1 b $ 2", "a b"),
        ("JSON.DEBUG MEMORY a $", "a"),
        ("TS.MADD a 1 2 b 1 2", "a b"),
        ("TS.CREATERULE a b AGGREGATION avg 60", "a b"),
        ("TS.MRANGE - + FILTER a=b", ""),
        ("BF.MEXISTS a b c", "a"),
        ("CMS.MERGE out 2 a b WEIGHTS 1 2", "a b out"),
        ("TDIGEST.MERGE out 1 a OVERRIDE", "a out"),
        ("VSIM a ELE b", "a"),
    ] {
        let expected =
            Vec::from_iter(expected.split_whitespace().map(|key| Value::Bulk(key.into())));
        assert_eq!(keys(&Vec::from_iter(line.split(' '))), expected, "{line}");
    }
}

const COLLECTIONS: [&str; 8] =
    ["array", "geo", "hash", "list", "set", "sortedset", "stream", "vectorset"];

/// The commands on collections that `elements_over` leaves alone on purpose. Most of them name the
/// elements that they work on, only remove elements, or take a count from their caller.
const UNMEASURED: &str = "\
    arcount ardel ardelrange arget argetrange argrep arinfo arlastitems arlen armget arnext arop \
    arring arscan arseek blmove blmpop blpop brpop brpoplpush bzmpop bzpopmax bzpopmin geodist \
    geohash geopos georadius georadius_ro georadiusbymember georadiusbymember_ro geosearch \
    geosearchstore hdel hexists hexpire hexpireat hexpiretime hget hgetdel hgetex hincrby \
    hincrbyfloat hlen hmget hpersist hpexpire hpexpireat hpexpiretime hpttl hrandfield hscan \
    hstrlen httl lindex llen lmove lmpop lpop lpos lrem lset ltrim rpop rpoplpush scard sismember \
    smismember smove sort sort_ro spop srandmember srem sscan vcard vdim vemb vgetattr vinfo \
    vismember vlinks vrandmember vrange vrem vsetattr vsim xack xackdel xautoclaim xcfgset xclaim \
    xdel xdelex xgroup xidmprecord xinfo xlen xnack xpending xread xreadgroup xsetid xtrim zcard \
    zcount zincrby zlexcount zmpop zmscore zpopmax zpopmin zrandmember zrangestore zrank zrem \
    zremrangebylex zremrangebyrank zremrangebyscore zrevrank zscan zscore";

/// When this fails, a server has a new command. Run scripts/command_table.py, and then either
/// measure the command in src/command/size.rs or list it in `UNMEASURED`.
#[test]
fn every_keyed_command_of_the_server_is_classified() {
    let mut entries = Redis::start().run("COMMAND").items().to_vec();
    let mut checked = 0;
    while let Some(entry) = entries.pop() {
        let fields = entry.items();
        entries.extend(fields.get(9).into_iter().flat_map(|subs| subs.items().to_vec()));
        let (name, flags) = (fields[0].text(), fields[2].texts());
        let has_keys = fields[3].integer() > 0 || flags.contains(&"movablekeys");
        // These give a channel or a cursor as their key, for a cluster to route them by.
        if !has_keys || flags.contains(&"pubsub") || name == "clusterscan" {
            continue;
        }
        let command = Command::named(name).unwrap_or_else(|| panic!("{name} is not in the table"));
        if command.has_subcommands() {
            continue;
        }
        assert!(command.has_keys(), "the table gives {name} no keys");
        let is_in_any = |categories: &[&str]| categories.iter().any(|one| command.is_in(one));
        assert!(is_in_any(&["read", "write", "scripting", "transaction"]), "{name}");
        let is_listed =
            UNMEASURED.split(' ').any(|one| command.name().split('|').next() == Some(one));
        assert!(!is_in_any(&COLLECTIONS) || command.is_measurable() != is_listed, "{name}");
        checked += 1;
    }
    assert!(checked > 140, "only {checked} commands were checked");
}

#[test]
fn a_modules_keys_are_counted() {
    let redis = Redis::with_config("rename-command get json.get");
    redis.run("SETRANGE doc:1 1999999 x");
    let proxy = Keyweir::start(&redis);
    proxy.client().pipeline(["JSON.GET doc:1"; 3]);
    let hot = wait_for("the reads to be counted", || {
        Some(proxy.api("hot-keys")["keys"][0].clone()).filter(|key| key["reads"] == 3)
    });
    assert_eq!(hot["key"], "doc:1");
    assert!(hot["bytes_out"].as_u64().unwrap() > 6_000_000);
}

#[test]
fn categories_cover_a_modules_commands() {
    let (log, policy) = (tempfile::NamedTempFile::new(), tempfile::NamedTempFile::new());
    let (log, policy) = (log.unwrap(), policy.unwrap());
    let requests = ["JSON.SET doc:1 $ 1", "JSON.GET doc:1", "BF.ADD seen x", "TS.GET t", "VCARD v"];
    let line =
        |request: &str| format!("1.000000 [0 10.0.0.7:5] \"{}\"\n", request.replace(' ', "\" \""));
    std::fs::write(&log, requests.map(line).concat()).unwrap();
    let rules = ["@write", "@json", "module:TS.GET", "@vectorset"]
        .iter()
        .enumerate()
        .map(|(n, it)| format!("[[rule]]\nname = 'r{n}'\naction = 'block'\ncommands = ['{it}']\n"));
    std::fs::write(&policy, String::from_iter(rules)).unwrap();

    let (log, policy) = (log.path().to_str().unwrap(), policy.path().to_str().unwrap());
    let report = keyweir(&["analyze", log, "--json", "--policy", policy]).json();
    let matches = Vec::from_iter((0..4).map(|n| report["rules"][n]["matches"].as_u64().unwrap()));
    assert_eq!(matches, [2, 1, 1, 1]);
    let document = row(&report["hot_keys"], "key", "doc:1");
    assert_eq!((&document["reads"], &document["writes"]), (&1.into(), &1.into()));
}
