//! Requests with their right replies. Each group sets up its own data, since Redis forgets it all at
//! each restart, and no two clients share a key here.

use fastrand::Rng;

use crate::support::{Value, encode};

const BIG_COLLECTION: usize = 2_500;

/// The editions differ in their rules, and give the same answers.
pub fn policy(edition: usize) -> String {
    let (whole_reads, own_keys, absent_keys) = match edition % 2 {
        0 => ("'KEYS', 'HGETALL'", "action = 'cache'", "action = 'lease', max_wait = '10ms'"),
        _ => ("'SMEMBERS'", "action = 'coalesce'", "action = 'cache'"),
    };
    format!(
        "rule = [
  {{ name = 'guard', commands = 'LRANGE', action = 'block' }},
  {{ name = 'edition-{edition}', commands = 'GET', rate_over = '10/s', rate_per = 'key', \
     action = 'block', dry_run = true }},
  {{ name = 'pages', commands = [{whole_reads}], action = 'scan' }},
  {{ name = 'lazy', commands = 'DEL', elements_over = 1000, action = 'unlink' }},
  {{ name = 'slowly', commands = 'ECHO', rate_over = '1/5ms', rate_per = 'connection', \
     action = 'delay' }},
  {{ name = 'expire', keys = 'client:*', action = 'ttl', default_ttl = '1h', jitter = '10%' }},
  {{ name = 'own', keys = 'client:*', {own_keys} }},
  {{ name = 'absent', keys = 'absent:*', {absent_keys} }},
  {{ name = 'cached', keys = ['cached:*', 'flood:*'], action = 'cache' }},
  {{ name = 'coalesced', keys = 'coalesced:*', action = 'coalesce' }},
  {{ name = 'leased', keys = 'leased:*', action = 'lease', max_wait = '100ms' }},
]"
    )
}

enum Expected {
    Exactly(Value),
    /// Sorted groups of this many items.
    InAnyOrder(usize, Vec<Vec<Value>>),
    ErrorWith(&'static str),
}

pub struct Exchange {
    pub request: Vec<u8>,
    expected: Expected,
}

impl Exchange {
    pub fn check(&self, reply: Value) {
        let is_right = match &self.expected {
            Expected::Exactly(value) => reply == *value,
            Expected::ErrorWith(text) => reply.is_error() && reply.error().contains(text),
            Expected::InAnyOrder(width, groups) => sorted(reply.items(), *width) == *groups,
        };
        let request = || self.request.escape_ascii().to_string();
        assert!(is_right, "{:.200} got {:.200}", request(), format!("{reply:?}"));
    }
}

fn sorted(items: &[Value], width: usize) -> Vec<Vec<Value>> {
    let mut groups = Vec::from_iter(items.chunks(width).map(<[Value]>::to_vec));
    groups.sort();
    groups
}

fn bulk(text: &str) -> Value {
    Value::Bulk(text.into())
}

fn exact(args: &[&str], reply: Value) -> Exchange {
    Exchange { request: encode(args), expected: Expected::Exactly(reply) }
}

fn status(args: &[&str], reply: &str) -> Exchange {
    exact(args, Value::Simple(reply.to_owned()))
}

fn error(args: &[&str], text: &'static str) -> Exchange {
    Exchange { request: encode(args), expected: Expected::ErrorWith(text) }
}

fn unordered(args: &[&str], width: usize, items: &[&str]) -> Exchange {
    let groups = sorted(&Vec::from_iter(items.iter().copied().map(bulk)), width);
    Exchange { request: encode(args), expected: Expected::InAnyOrder(width, groups) }
}

pub fn own_key(client: u64) -> String {
    format!("client:{client}")
}

/// A few requests of one kind.
pub fn any(random: &mut Rng, client: u64) -> Vec<Exchange> {
    let (key, token) = (&*own_key(client), &*format!("{:x}", random.u64(..)));
    let set = |value| status(&["SET", key, value], "OK");
    let mut exchanges = match random.u16(0..1000) {
        0 => collection(key, token, ["HSET", "HGETALL"], 2),
        1 => collection(key, token, ["SADD", "SMEMBERS"], 1),
        2..10 => vec![set(token), unordered(&["KEYS", key], 1, &[key])],
        10..20 => {
            let value = token.repeat(random.usize(1..20_000));
            vec![set(&value), exact(&["GET", key], bulk(&value))]
        }
        20..25 => vec![
            exact(&["RPUSH", key, token], Value::Integer(1)),
            exact(&["BLPOP", key, "30"], Value::Array(vec![bulk(key), bulk(token)])),
            set(token),
        ],
        25..30 => vec![
            status(&["MULTI"], "OK"),
            status(&["SET", key, token], "QUEUED"),
            status(&["GET", key], "QUEUED"),
            exact(&["EXEC"], Value::Array(vec![Value::Simple("OK".into()), bulk(token)])),
        ],
        30..80 => vec![set(token), error(&["LRANGE", key, "0", "-1"], "blocked by rule 'guard'")],
        80..130 => vec![set(token), error(&["HLEN", key], "WRONGTYPE")],
        130..140 => vec![set(token), exact(&["PERSIST", key], Value::Integer(1))],
        140..150 => {
            vec![status(&["MSET", key, "old", key, token], "OK"), exact(&["GET", key], bulk(token))]
        }
        150..155 => return Vec::from([(); 2].map(|()| exact(&["ECHO", token], bulk(token)))),
        155..600 => return vec![exact(&["GET", &format!("absent:{token}")], Value::Null)],
        _ => vec![set(token), exact(&["GET", key], bulk(token))],
    };
    exchanges.push(exact(&["DEL", key], Value::Integer(1)));
    exchanges
}

fn collection(key: &str, token: &str, [add, read]: [&str; 2], width: usize) -> Vec<Exchange> {
    let items = Vec::from_iter((0..BIG_COLLECTION * width).map(|item| format!("{token}:{item}")));
    let items = Vec::from_iter(items.iter().map(String::as_str));
    vec![
        exact(&[&[add, key], &items[..]].concat(), Value::Integer(BIG_COLLECTION as i64)),
        unordered(&[read, key], width, &items),
    ]
}

/// About 25 MB of replies.
pub fn flood(random: &mut Rng, client: u64) -> Vec<Exchange> {
    let key = &*format!("flood:{client}:{}", random.u64(..));
    let value = format!("{:016x}", random.u64(..)).repeat(16_000);
    let reads = (0..100).map(|_| exact(&["GET", key], bulk(&value)));
    [status(&["SET", key, &value], "OK")].into_iter().chain(reads).collect()
}
