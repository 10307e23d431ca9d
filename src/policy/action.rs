//! What a rule can do to a request, and the properties of each action.
//!
//! Every question about an action is answered by a `match` that names all of them. A new action
//! therefore fails to compile until each question has an answer for it.

use super::{RequestContext, Stage};
use crate::command::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allow,
    Block,
    Scan,
    Unlink,
    Coalesce,
    Cache,
    Delay,
    Lease,
    Ttl,
}

use Action::{Allow, Block, Cache, Coalesce, Delay, Lease, Scan, Ttl, Unlink};

/// What `rate_over` means for an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RateUse {
    /// The rule matches the requests beyond the rate.
    Excess,
    /// The rule matches the requests beyond the rate, and gives each a time to go.
    Queue,
    /// With a rate for each key, the rule matches every request for as long as the key is hot.
    Heat,
    /// The rule cannot have a rate.
    Rejected,
}

impl Action {
    pub(super) const ALL: [Self; 9] =
        [Allow, Block, Scan, Unlink, Coalesce, Cache, Delay, Lease, Ttl];

    pub fn as_str(self) -> &'static str {
        match self {
            Allow => "allow",
            Block => "block",
            Scan => "scan",
            Unlink => "unlink",
            Coalesce => "coalesce",
            Cache => "cache",
            Delay => "delay",
            Lease => "lease",
            Ttl => "ttl",
        }
    }

    /// Whether a match keeps the request from the rules below.
    pub(super) fn ends_search(self) -> bool {
        match self {
            Allow | Block | Scan | Unlink | Coalesce | Cache | Lease => true,
            Delay | Ttl => false,
        }
    }

    /// Whether the action leaves the request alone, and only exempts it from later rules.
    pub(super) fn exempts(self) -> bool {
        match self {
            Allow => true,
            Block | Scan | Unlink | Coalesce | Cache | Delay | Lease | Ttl => false,
        }
    }

    /// Whether the action refuses every request that it matches.
    pub(super) fn refuses(self) -> bool {
        match self {
            Block => true,
            Allow | Scan | Unlink | Coalesce | Cache | Delay | Lease | Ttl => false,
        }
    }

    /// Whether the action reads in pages. It then needs the key's size, and it can fall back.
    pub(super) fn scans(self) -> bool {
        match self {
            Scan => true,
            Allow | Block | Unlink | Coalesce | Cache | Delay | Lease | Ttl => false,
        }
    }

    /// Whether the action gives one reply from Redis to several reads.
    pub(super) fn shares_replies(self) -> bool {
        match self {
            Coalesce | Cache => true,
            Allow | Block | Scan | Unlink | Delay | Lease | Ttl => false,
        }
    }

    /// Whether the action keeps replies, so that a dry run can estimate its hits.
    pub(super) fn stores_replies(self) -> bool {
        match self {
            Cache => true,
            Allow | Block | Scan | Unlink | Coalesce | Delay | Lease | Ttl => false,
        }
    }

    /// Whether the action changes the TTL of a write. Only one such rule applies to a request.
    pub(super) fn edits_ttl(self) -> bool {
        match self {
            Ttl => true,
            Allow | Block | Scan | Unlink | Coalesce | Cache | Delay | Lease => false,
        }
    }

    /// Whether the action is meant for an app's most frequent requests. Such a rule takes examples
    /// from only a sample of its matches, and cannot have `elements_over`, which would send Redis a
    /// question for each of them.
    pub(super) fn is_for_frequent_requests(self) -> bool {
        match self {
            Coalesce | Cache | Lease | Ttl => true,
            Allow | Block | Scan | Unlink | Delay => false,
        }
    }

    /// Whether a rule must have `keys`, because the action would harm locks or counters.
    pub(super) fn needs_keys(self) -> bool {
        match self {
            Lease | Ttl => true,
            Allow | Block | Scan | Unlink | Coalesce | Cache | Delay => false,
        }
    }

    pub(super) fn rate_use(self) -> RateUse {
        match self {
            Allow | Block | Scan | Unlink => RateUse::Excess,
            Delay => RateUse::Queue,
            Coalesce | Cache => RateUse::Heat,
            Lease | Ttl => RateUse::Rejected,
        }
    }

    /// Whether the action can take a request of this form.
    ///
    /// An action that changes or holds a request skips one with a wrong number of arguments. The
    /// client must get Redis's error for the command that it sent, not for one that keyweir made.
    #[inline]
    pub(super) fn accepts(self, context: &RequestContext) -> bool {
        let RequestContext { command, request, stage, .. } = context;
        match self {
            Allow | Block | Delay => true,
            Scan | Unlink | Ttl => command.accepts(request.count()),
            Coalesce | Cache | Lease => {
                let is_exists_of_several = request.count() > 2 && command.name() == "exists";
                *stage == Stage::Whole && command.accepts(request.count()) && !is_exists_of_several
            }
        }
    }

    /// Whether a rule with this action can cover the command.
    pub fn applies_to(self, command: Command) -> bool {
        let name = command.name();
        match self {
            Allow | Block | Delay => true,
            Scan => matches!(name, "keys" | "smembers" | "hgetall" | "hkeys" | "hvals"),
            Unlink => matches!(name, "del" | "flushdb" | "flushall"),
            Coalesce | Cache => SHAREABLE_READS.split(' ').any(|read| read == name),
            Lease => name == "get",
            Ttl => matches!(
                name,
                "set" | "mset" | "setex" | "psetex" | "msetex" | "expire" | "pexpire"
            ),
        }
    }

    /// Tells the author of a rule which commands the action applies to. `None` if it takes all.
    pub(super) fn commands_help(self) -> Option<&'static str> {
        match self {
            Allow | Block | Delay => None,
            Scan => Some("it answers KEYS, SMEMBERS, HGETALL, HKEYS and HVALS"),
            Unlink => Some("it changes DEL, FLUSHDB and FLUSHALL"),
            Coalesce | Cache => Some(
                "it answers MGET, and reads of one key whose reply depends only on the key's \
                 content, such as GET, HGETALL and ZRANGE",
            ),
            Lease => Some("it holds only GET"),
            Ttl => Some("it changes SET, MSET, SETEX, PSETEX, MSETEX, EXPIRE and PEXPIRE"),
        }
    }

    /// The fields of a rule that mean something only with this action.
    pub(super) fn own_fields(self) -> &'static [&'static str] {
        match self {
            Scan => &["fallback", "allow_changes"],
            Cache => &["max_age"],
            Delay | Lease => &["max_wait"],
            Ttl => &["default_ttl", "keep_ttl", "jitter"],
            Allow | Block | Unlink | Coalesce => &[],
        }
    }
}

/// The reads whose reply changes only when Redis announces a change of the key to tracking clients.
/// That leaves out TTLs, random picks, scans, consumer groups and modules.
const SHAREABLE_READS: &str = "get mget strlen getrange substr getbit bitcount bitpos exists type \
    hget hmget hgetall hkeys hvals hlen hexists hstrlen \
    lrange lindex llen lpos \
    smembers sismember smismember scard \
    zrange zrevrange zrangebyscore zrevrangebyscore zrangebylex zrevrangebylex \
    zscore zmscore zrank zrevrank zcard zcount zlexcount \
    xrange xrevrange xlen";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shareable_read_is_a_command_that_only_reads() {
        for name in SHAREABLE_READS.split(' ') {
            let command = Command::named(name).unwrap();
            assert!(
                command.is_in("read") && !command.is_in("write") && command.has_keys(),
                "{name}"
            );
        }
    }
}
