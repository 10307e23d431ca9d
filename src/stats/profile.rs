//! What each command's request and reply show about its keys, and what it costs Redis.
//!
//! The command table says where a command's keys are. This file adds what the statistics need on
//! top of that. [`LENGTHS`] names every command that has keys, and a test keeps it so, so that a
//! new command is not overlooked.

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
    pub writes: Writes,
    pub cost: Cost,
    pub kind: Kind,
    /// What Redis typically needs for the smallest request of this command.
    pub base_nanos: u16,
    /// Whether it is as simple as GET or SET: always quick, and no change to a collection's length.
    pub is_simple: bool,
}

/// How a reply says that there was nothing to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Absence {
    Unknown,
    Null,
    Empty,
    Zero,
}

/// What a command shows of, or does to, the length of its key.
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
    /// The key, or some of its elements, will disappear without a request.
    Expires,
    Deleted,
    /// The length may change in a way that the reply does not show.
    Unknown,
}

/// What [`super::Intent`] must take from the arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arguments {
    Nothing,
    Set,
    Getex,
    Msetex,
    /// The TTL is the second argument.
    Ttl {
        per_second: u16,
        absolute: bool,
        with_value: bool,
    },
    ClearsTtl,
    /// Elements follow the key, each of this many arguments.
    Elements(u8),
    Hsetex,
    Vadd,
    Zadd,
    Xadd,
    /// WITHSCORES doubles the reply.
    Scores,
}

/// When a key that the command table marks as written counts as written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Writes {
    Always,
    /// Unless the reply is null or empty, as that of LPOP on an empty list.
    UnlessEmpty,
    /// Only if it is known to be the one that was popped. BRPOP names keys that it never touches.
    IfPopped,
    /// A script declares the keys that it may use, and nothing shows what it did with them.
    Never,
}

/// What the time of a request depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cost {
    /// Only on its arguments. If a small one is slow, it waited for something else.
    Constant,
    /// On the number of elements in its reply.
    ByReply,
    /// On data that neither the request nor the reply shows.
    Varies,
    /// On the size of the whole database.
    Keyspace,
}

/// The commands that the statistics treat in a way of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Ordinary,
    Script,
    Exec,
}

/// Whether a small request of this command is always quick, so that a slow one must have waited.
pub fn has_constant_cost(command: Command) -> bool {
    PROFILES[command].cost == Cost::Constant
}

impl Profile {
    fn of(command: Command) -> Self {
        let name = command.name();
        let kind = match name {
            "exec" => Kind::Exec,
            _ if command.runs_script() => Kind::Script,
            _ => Kind::Ordinary,
        };
        let if_unlisted = if command.is_in("write") { Length::Unknown } else { Length::Unchanged };
        let (length, cost) = (length(name).unwrap_or(if_unlisted), cost(command));
        let writes = if kind == Kind::Script { Writes::Never } else { writes(name) };
        Self {
            value_type: ValueType::of(command),
            absence: absence(name),
            length,
            arguments: arguments(name),
            writes,
            cost,
            kind,
            base_nanos: if kind == Kind::Script { 10_000 } else { 1_500 },
            is_simple: (cost, length, writes)
                == (Cost::Constant, Length::Unchanged, Writes::Always),
        }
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
        "get" | "mget" | "getex" | "getdel" | "hget" | "zscore" | "lindex" | "dump" | "arget"
        | "json.get" => Absence::Null,
        "hgetall" | "hkeys" | "hvals" | "smembers" => Absence::Empty,
        "exists" => Absence::Zero,
        _ => Absence::Unknown,
    }
}

/// A name that ends in a dot stands for all commands of a module whose values have no length.
const LENGTHS: [(Length, &str); 9] = [
    (Length::Whole, "hgetall hkeys hvals smembers"),
    (
        Length::Part,
        "lrange sdiff sinter sunion vrange xrange xrevrange zrange zrangebylex zrangebyscore \
         zrevrange zrevrangebylex zrevrangebyscore",
    ),
    (
        Length::Returned,
        "append arcount hlen linsert llen lpush lpushx rpush rpushx scard setrange strlen vcard \
         xlen zcard",
    ),
    (Length::Adds, "hmset hset hsetex hsetnx sadd vadd xadd zadd"),
    (
        Length::Removes,
        "hdel lpop lrem rpop spop srem vrem xdel xtrim zrem zremrangebylex zremrangebyrank \
         zremrangebyscore",
    ),
    (
        Length::Expires,
        "expire expireat hexpire hexpireat hgetex hpexpire hpexpireat pexpire pexpireat",
    ),
    (Length::Deleted, "del unlink"),
    (
        Length::Unknown,
        "ardel ardelrange arinsert armset arring arset blmove blmpop blpop brpop brpoplpush bzmpop \
         bzpopmax bzpopmin copy eval evalsha fcall geoadd georadius georadiusbymember \
         geosearchstore hgetdel lmove lmpop ltrim migrate move rename renamenx restore \
         restore-asking rpoplpush sdiffstore sinterstore smove sort sunionstore xackdel xdelex \
         zdiffstore zinterstore zmpop zpopmax zpopmin zrangestore zunionstore",
    ),
    (
        Length::Unchanged,
        "bf. cf. cms. json. tdigest. topk. ts. \
         arget argetrange argrep arinfo arlastitems arlen armget arnext arop arscan arseek \
         bitcount bitfield bitfield_ro bitop bitpos decr decrby delex delifeq digest dump eval_ro \
         evalsha_ro exists expiretime fcall_ro geodist geohash geopos georadius_ro \
         georadiusbymember_ro geosearch get getbit getdel getex getrange getset hexists \
         hexpiretime hget hincrby hincrbyfloat hmget hpersist hpexpiretime hpttl hrandfield hscan \
         hstrlen httl incr incrby incrbyfloat increx lcs lindex lpos lset memory|usage mget mset \
         msetex msetnx object|encoding object|freq object|idletime object|refcount persist \
         pexpiretime pfadd pfcount pfdebug pfmerge psetex pttl set setbit setex setnx sintercard \
         sismember smismember sort_ro srandmember sscan stralgo substr touch ttl type vdim vemb \
         vgetattr vinfo vismember vlinks vrandmember vsetattr vsim watch xack xautoclaim xcfgset \
         xclaim xgroup|create xgroup|createconsumer xgroup|delconsumer xgroup|destroy \
         xgroup|setid xidmprecord xinfo|consumers xinfo|groups xinfo|stream xnack xpending xread \
         xreadgroup xsetid zcount zdiff zincrby zinter zintercard zlexcount zmscore zrandmember \
         zrank zrevrank zscan zscore zunion",
    ),
];

fn length(name: &str) -> Option<Length> {
    let covers = |listed: &str| listed == name || listed.ends_with('.') && name.starts_with(listed);
    LENGTHS.iter().find(|(_, names)| names.split(' ').any(covers)).map(|&(length, _)| length)
}

fn arguments(name: &str) -> Arguments {
    let ttl =
        |per_second, absolute, with_value| Arguments::Ttl { per_second, absolute, with_value };
    match name {
        "set" => Arguments::Set,
        "getex" => Arguments::Getex,
        "msetex" => Arguments::Msetex,
        "setex" => ttl(1, false, true),
        "psetex" => ttl(1000, false, true),
        "expire" => ttl(1, false, false),
        "pexpire" => ttl(1000, false, false),
        "expireat" => ttl(1, true, false),
        "pexpireat" => ttl(1000, true, false),
        "mset" | "getset" => Arguments::ClearsTtl,
        "hset" | "hmset" | "hsetnx" => Arguments::Elements(2),
        "sadd" | "lpush" | "rpush" => Arguments::Elements(1),
        "hsetex" => Arguments::Hsetex,
        "vadd" => Arguments::Vadd,
        "zadd" => Arguments::Zadd,
        "xadd" => Arguments::Xadd,
        "zrange" | "zrevrange" | "zrangebyscore" | "zrevrangebyscore" | "zunion" | "zinter"
        | "zdiff" => Arguments::Scores,
        _ => Arguments::Nothing,
    }
}

fn writes(name: &str) -> Writes {
    match name {
        "blpop" | "brpop" | "bzpopmin" | "bzpopmax" | "blmpop" | "bzmpop" | "lmpop" | "zmpop" => {
            Writes::IfPopped
        }
        "lpop" | "rpop" | "spop" | "zpopmin" | "zpopmax" | "lmove" | "blmove" | "rpoplpush"
        | "brpoplpush" | "xreadgroup" => Writes::UnlessEmpty,
        _ => Writes::Always,
    }
}

/// Redis's own `fast` category is a start, but it leaves out many commands that are.
fn cost(command: Command) -> Cost {
    match command.name() {
        "keys" | "flushdb" | "flushall" => Cost::Keyspace,
        "set" | "setex" | "psetex" | "mset" | "msetex" | "msetnx" | "xreadgroup" | "getrange"
        | "geodist" | "geohash" | "geopos" | "lmove" | "rpoplpush" | "vcard" | "vdim"
        | "vismember" | "bf.add" | "bf.exists" | "cf.exists" => Cost::Constant,
        "hgetall" | "hkeys" | "hvals" | "smembers" | "xrange" | "xrevrange" | "zrevrange" => {
            Cost::ByReply
        }
        "client|list" => Cost::Varies,
        _ if command.is_in("fast") || command.is_in("connection") => Cost::Constant,
        _ => Cost::Varies,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_with_keys_is_classified() {
        let keyed = Command::all().filter(|command| command.has_keys()).map(Command::name);
        let missing: Vec<_> = keyed.filter(|name| length(name).is_none()).collect();
        assert!(missing.is_empty(), "add to LENGTHS, and check the other tables: {missing:?}");
    }

    #[test]
    fn every_listed_name_is_one_command() {
        let mut names: Vec<_> = LENGTHS.iter().flat_map(|(_, names)| names.split(' ')).collect();
        for name in &names {
            let is_module = || Command::all().any(|command| command.name().starts_with(name));
            assert!(Command::named(name).is_some() || name.ends_with('.') && is_module(), "{name}");
        }
        names.sort_unstable();
        assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
    }
}
