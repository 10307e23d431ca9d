//! Recognises healthy uses of Redis that look like trouble in the counts.
//!
//! A job queue is a hot key by design, a deny list misses by design, and an hourly quota expires all
//! at once by design. Refusing their commands would lose jobs or let a revoked token through, so
//! where the evidence is unclear, these checks answer yes.

use std::sync::LazyLock;

use super::interval::{Interval, sum};
use crate::command::Command;
use crate::glob::Glob;
use crate::stats::{CommandUse, Group, HotKey, Key, Snapshot, ValueType};

/// The keys of Celery, RQ, BullMQ, Sidekiq, Resque and Laravel. The globs that start with a star
/// also find them under a prefix of the user's choice.
const QUEUE_NAMES: &str = "celery* _kombu.* unacked* rq:* bull:* {bull* resque:* processes *:work \
    *-signals queue queues queue:* queues:* *:queue *:queues *:queue:* *:queues:*";
/// Names of a queue's lists and sorted sets that other apps use too, as in `users:active`.
const COMMON_QUEUE_NAMES: &str = "schedule retry dead *:wait *:active *:delayed *:marker";
const PUSHES: &str = "lpush rpush lpushx rpushx xadd";
const POPS: &str = "lpop rpop blpop brpop lmpop blmpop lmove blmove rpoplpush brpoplpush zpopmin \
    zpopmax bzpopmin bzpopmax zmpop bzmpop xread xreadgroup xack xclaim xautoclaim";
const MEMBERSHIP_TESTS: &str = "exists hexists sismember smismember bf.exists bf.mexists cf.exists";
const COUNTERS: &str = "incr incrby incrbyfloat decr decrby hincrby hincrbyfloat zincrby pfadd";
const DENY_LIST_WORDS: &str = "deny denied blacklist blocklist blocked banned revoked revocation";
/// Words in the names of locks, counters and limits. `config/policies/hot-keys.toml` exempts such
/// names too.
const COORDINATION_WORDS: &str = "lock locks count";
/// These count inside a longer word too, where `lock` would also find `block`.
const COORDINATION_PARTS: &str = "redlock mutex semaphore counter ratelimit rate_limit rate-limit \
    rate:limit rate.limit limiter throttle quota idempoten nonce";

fn is_among(command: Command, names: &str) -> bool {
    names.split(' ').any(|name| name == command.name())
}

/// Whether the command adds a job to a queue, or takes one from it.
pub(super) fn is_queue_command(command: Command) -> bool {
    is_among(command, PUSHES) || is_among(command, POPS)
}

/// Whether a key or a group is named as a job queue's are.
pub(super) fn has_queue_name(name: &str) -> bool {
    is_named_as_queue(name, &[])
}

/// The same, unless the name is a common one and the commands show a string, a hash or a set.
fn is_named_as_queue(name: &str, commands: &[CommandUse]) -> bool {
    static GLOBS: LazyLock<[Vec<Glob>; 2]> = LazyLock::new(|| {
        [QUEUE_NAMES, COMMON_QUEUE_NAMES].map(|names| names.split(' ').map(Glob::new).collect())
    });
    let [is_known, is_common] =
        GLOBS.each_ref().map(|globs| globs.iter().any(|glob| glob.matches(name.as_bytes())));
    let value_type = commands.iter().find_map(|used| ValueType::of(used.command));
    is_known
        || is_common
            && !matches!(value_type, Some(ValueType::String | ValueType::Hash | ValueType::Set))
}

pub(super) fn is_queue(key: &Key, interval: Interval) -> bool {
    interval.hot_key(key).map_or_else(|| has_queue_name(&key.name), is_busy_by_design)
}

/// Whether a key belongs to a job queue. A sidecar may see only a queue's producers, so a key that
/// mostly gets pushes counts too.
pub fn is_busy_by_design(HotKey { key, commands, .. }: &HotKey) -> bool {
    is_used_as_queue(&key.name, commands)
}

/// The same for a group.
pub(super) fn holds_jobs(group: &Group) -> bool {
    is_used_as_queue(&group.name, &group.commands)
}

fn is_used_as_queue(name: &str, commands: &[CommandUse]) -> bool {
    is_named_as_queue(name, commands)
        || commands.iter().any(|used| is_among(used.command, POPS))
        || commands.first().is_some_and(|used| is_among(used.command, PUSHES))
}

/// Whether a key or a group is a lock, a counter or a deny list. The app acts on the exact value and
/// lifetime of such a key, so no offered rule may serve an old value or change a TTL.
pub(super) fn must_be_exact(name: &str, commands: &[CommandUse]) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|letter: char| !letter.is_ascii_alphabetic());
    words.any(|word| COORDINATION_WORDS.split(' ').any(|known| known == word))
        || COORDINATION_PARTS.split(' ').any(|part| name.contains(part))
        || commands.iter().any(|used| is_among(used.command, COUNTERS))
        || commands.iter().any(|used| used.command.name() == "setnx")
        || is_membership_test(&name, &[])
}

/// Whether the app asks only if something exists, so that "no" is a normal answer.
pub(super) fn is_membership_test(name: &str, commands: &[CommandUse]) -> bool {
    let name = name.to_ascii_lowercase();
    DENY_LIST_WORDS.split(' ').any(|word| name.contains(word))
        || commands.first().is_some_and(|used| is_among(used.command, MEMBERSHIP_TESTS))
}

/// Whether a group holds a deny list, flags, locks or the results of jobs, and so is not a cache that
/// fails. A cache has had hits: at least 1% of its reads since keyweir started.
pub fn misses_are_normal(snapshot: &Snapshot, group: &str) -> bool {
    let row = snapshot.window.groups.iter().find(|row| &*row.name == group);
    let totals = || snapshot.lifetime.groups.iter().filter(|total| &*total.name == group);
    let hits = sum(totals().map(|total| total.tally.hits));
    let misses = sum(totals().map(|total| total.tally.misses));
    is_membership_test(group, row.map_or(&[], |row| &row.commands))
        || has_queue_name(group)
        || must_be_exact(group, &[])
        || hits < misses / 99
}

/// Whether a group holds rate limits or quotas, which nobody rebuilds when they expire.
pub(super) fn holds_counters(group: &Group) -> bool {
    let counting = group.commands.iter().filter(|used| is_among(used.command, COUNTERS));
    sum(counting.map(|used| used.requests)) > group.tally.writes / 10
}
