//! What each command's request and reply give away about its keys.

use std::sync::LazyLock;

use super::ValueType;
use crate::command::{Command, CommandMap};
use crate::resp::Shape;

pub(super) static PROFILES: LazyLock<CommandMap<Profile>> =
    LazyLock::new(|| CommandMap::new(Profile::of));

#[derive(Clone, Copy, Debug)]
pub(super) struct Profile {
    pub value_type: Option<ValueType>,
    pub absence: Absence,
    pub length: Length,
    pub arguments: Arguments,
    pub cost: Cost,
}

/// How a reply says that there was nothing to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Absence {
    Unknown,
    Null,
    Empty,
    Zero,
}

/// What a command tells of, or does to, the length of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Length {
    Unchanged,
    /// The reply is every element.
    Whole,
    /// The reply is some of the elements.
    Part,
    /// The reply is the length: in elements, or for a string in bytes.
    Returned,
    /// The reply is how many elements were new.
    Adds,
    /// The reply is the elements that were removed, or their number.
    Removes,
    /// The key will vanish unseen.
    Expires,
    Deleted,
    Unknown,
}

/// What [`super::Intent`] must take from the arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arguments {
    Nothing,
    /// SET and GETEX have options from this argument on.
    TtlOptions(u8),
    /// The TTL is the second argument.
    Ttl {
        per_second: u16,
        absolute: bool,
        with_value: bool,
    },
    ClearsTtl,
    /// Elements follow the key, each of this many arguments.
    Elements(u8),
    Zadd,
    Xadd,
    /// WITHSCORES doubles the reply.
    Scores,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cost {
    /// If a small one is slow, it waited for something else.
    Constant,
    Varies,
    /// It takes time in proportion to the whole database.
    Keyspace,
}

/// Whether a small request of this command is always quick, so that a slow one must have waited.
pub fn has_constant_cost(command: Command) -> bool {
    PROFILES[command].cost == Cost::Constant
}

impl Profile {
    fn of(command: Command) -> Self {
        let (name, value_type) = (command.name(), ValueType::of(command));
        let cost = match name {
            "keys" | "flushdb" | "flushall" => Cost::Keyspace,
            "set" | "setex" | "psetex" | "mset" | "msetnx" | "xreadgroup" => Cost::Constant,
            _ if command.is_in("fast") || command.is_in("connection") => Cost::Constant,
            _ => Cost::Varies,
        };
        let length = length(command, value_type);
        Self { value_type, absence: absence(name), length, arguments: arguments(command), cost }
    }
}

impl Absence {
    /// Whether `reply`, which is no error, is a miss. `None` if it does not tell.
    #[inline]
    pub fn is_miss(self, reply: &Shape) -> Option<bool> {
        match self {
            Self::Null => Some(reply.is_null()),
            Self::Empty => reply.items().map(|items| items == 0),
            Self::Zero => reply.integer().map(|number| number == 0),
            Self::Unknown => None,
        }
    }
}

fn absence(name: &str) -> Absence {
    match name {
        "get" | "mget" | "getex" | "getdel" | "hget" | "zscore" | "lindex" | "dump" => {
            Absence::Null
        }
        "hgetall" | "hkeys" | "hvals" | "smembers" => Absence::Empty,
        "exists" => Absence::Zero,
        _ => Absence::Unknown,
    }
}

fn length(command: Command, value_type: Option<ValueType>) -> Length {
    match command.name() {
        "hgetall" | "hkeys" | "hvals" | "smembers" => Length::Whole,
        "lrange" | "zrange" | "zrevrange" | "zrangebyscore" | "zrevrangebyscore"
        | "zrangebylex" | "zrevrangebylex" | "xrange" | "xrevrange" | "sunion" | "sinter"
        | "sdiff" => Length::Part,
        "hlen" | "llen" | "scard" | "zcard" | "xlen" | "lpush" | "rpush" | "lpushx" | "rpushx"
        | "linsert" | "strlen" | "append" | "setrange" => Length::Returned,
        "hset" | "hmset" | "hsetnx" | "sadd" | "zadd" | "xadd" => Length::Adds,
        "hdel" | "srem" | "zrem" | "lrem" | "xdel" | "xtrim" | "lpop" | "rpop" | "spop"
        | "zremrangebyscore" | "zremrangebyrank" | "zremrangebylex" => Length::Removes,
        "expire" | "pexpire" | "expireat" | "pexpireat" => Length::Expires,
        "del" | "unlink" => Length::Deleted,
        "hincrby" | "hincrbyfloat" | "zincrby" | "lset" | "xack" | "xreadgroup" | "persist" => {
            Length::Unchanged
        }
        _ if value_type == Some(ValueType::String) || command.is_in("read") => Length::Unchanged,
        _ if command.is_in("write") || command.is_in("scripting") => Length::Unknown,
        _ => Length::Unchanged,
    }
}

fn arguments(command: Command) -> Arguments {
    let ttl =
        |per_second, absolute, with_value| Arguments::Ttl { per_second, absolute, with_value };
    match command.name() {
        "set" => Arguments::TtlOptions(3),
        "getex" => Arguments::TtlOptions(2),
        "setex" => ttl(1, false, true),
        "psetex" => ttl(1000, false, true),
        "expire" => ttl(1, false, false),
        "pexpire" => ttl(1000, false, false),
        "expireat" => ttl(1, true, false),
        "pexpireat" => ttl(1000, true, false),
        "mset" | "getset" => Arguments::ClearsTtl,
        "hset" | "hmset" | "hsetnx" => Arguments::Elements(2),
        "sadd" | "lpush" | "rpush" => Arguments::Elements(1),
        "zadd" => Arguments::Zadd,
        "xadd" => Arguments::Xadd,
        "zrange" | "zrevrange" | "zrangebyscore" | "zrevrangebyscore" | "zunion" | "zinter"
        | "zdiff" => Arguments::Scores,
        _ => Arguments::Nothing,
    }
}
