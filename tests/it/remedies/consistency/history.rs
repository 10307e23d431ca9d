//! What the clients did and saw, and the check of it against what `cache` and `coalesce` promise.
//!
//! Each write gives its key a higher version than the last, so the order of the writes is known.
//! A read is then linearizable exactly if its version is no older than that of any operation that had
//! ended before it began, and if the write of that version had begun before it ended.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

pub const MAX_AGE: Duration = Duration::from_millis(300);
pub const TTL: Duration = Duration::from_millis(20);
/// Redis keeps time in whole milliseconds.
const CLOCK_STEP: Duration = Duration::from_millis(2);

/// The way from a client to Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    Direct,
    Coalescing,
    /// Through the proxy with this number.
    Caching(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// All writers increment it.
    Counter,
    Single,
    /// Two keys that are always written together, and read with MGET.
    Pair,
    /// It is written with a TTL.
    Expiring,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Write,
    Script,
    /// On the connection with this number.
    Read {
        connection: u64,
        is_guest: bool,
    },
}

/// A request that Redis or keyweir has answered without an error.
#[derive(Clone, Debug)]
pub struct Operation {
    pub route: Route,
    pub key: Key,
    pub kind: Kind,
    /// 0 for a nil.
    pub version: u64,
    pub time: Range<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// No read returns a value before it is written.
    NoInvention,
    Linearizable,
    /// A write through a proxy is seen by every later read through it.
    OwnWrites,
    /// After a script through a proxy, reads through it see every earlier write. This is how a
    /// client can tell, without a clock, that the invalidations have arrived.
    Invalidation,
    MaxAge,
    Ttl,
    /// A connection never gets an older value than it got before.
    Monotonic,
    /// A right that is taken away ends within `max_age`.
    Rights,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// One connection's operations are in their order.
    pub operations: Vec<Operation>,
    /// When the user `guest` had no right to read.
    pub revocations: Vec<Range<Instant>>,
    /// When keys changed their server. Redis does not announce that.
    pub moves: Vec<Range<Instant>>,
}

/// The highest version that was known before each moment.
#[derive(Default)]
struct Floor(Vec<(Instant, u64)>);

impl Floor {
    fn of(versions: impl Iterator<Item = (Instant, u64)>) -> Self {
        let mut versions = Vec::from_iter(versions);
        versions.sort();
        (1..versions.len()).for_each(|at| versions[at].1 = versions[at].1.max(versions[at - 1].1));
        Self(versions)
    }

    fn before(&self, moment: Instant) -> u64 {
        self.0[..self.0.partition_point(|(at, _)| *at < moment)].last().map_or(0, |last| last.1)
    }
}

impl History {
    /// The reads that broke a promise.
    pub fn violations(&self) -> Vec<(Promise, &Operation)> {
        let keys = [Key::Counter, Key::Single, Key::Pair, Key::Expiring];
        keys.into_iter().flat_map(|key| self.violations_on(key)).collect()
    }

    fn violations_on(&self, key: Key) -> Vec<(Promise, &Operation)> {
        let on_key = || self.operations.iter().filter(move |one| one.key == key);
        let ended = |one: &Operation| (one.time.end, one.version);
        let known = Floor::of(on_key().map(ended));
        let writes = on_key().filter(|one| matches!(one.kind, Kind::Write | Kind::Script));
        let writes = HashMap::<_, _>::from_iter(writes.map(|write| (write.version, &write.time)));
        let (mut own_floors, mut last_seen, mut found) = (HashMap::new(), HashMap::new(), vec![]);
        for read in on_key() {
            let Kind::Read { connection, is_guest } = read.kind else { continue };
            let Range { start, end } = read.time;
            let (written, announced) = own_floors.entry(read.route).or_insert_with(|| {
                let own = |kind| {
                    let all = self.operations.iter();
                    all.filter(move |one| (one.route, one.kind) == (read.route, kind))
                };
                let after = |script: &Operation| {
                    let own_write = if script.key == key { script.version } else { 0 };
                    (script.time.end, known.before(script.time.start).max(own_write))
                };
                let written = own(Kind::Write).filter(|write| write.key == key).map(ended);
                (Floor::of(written), Floor::of(own(Kind::Script).map(after)))
            });
            // A nil is no older than a version that may have expired.
            let is_older_than = |floor: u64| match (key, read.version) {
                (Key::Expiring, 0) => {
                    writes.get(&floor).is_some_and(|write| end + CLOCK_STEP < write.start + TTL)
                }
                (_, version) => version < floor,
            };
            let is_cached = matches!(read.route, Route::Caching(_));
            let lag = if is_cached { MAX_AGE } else { Duration::ZERO };
            let is_near = |moved: &Range<Instant>| moved.start < end && start < moved.end + MAX_AGE;
            let is_revoked = |time: &Range<Instant>| time.start + lag < start && end < time.end;
            let (write, seen) =
                (writes.get(&read.version), last_seen.entry(connection).or_insert(0));
            let checks = [
                (Promise::NoInvention, write.is_some_and(|write| end < write.start)),
                (Promise::Linearizable, !is_cached && is_older_than(known.before(start))),
                (Promise::OwnWrites, is_older_than(written.before(start))),
                (
                    Promise::Invalidation,
                    is_older_than(announced.before(start)) && !self.moves.iter().any(is_near),
                ),
                (Promise::MaxAge, is_older_than(known.before(start - MAX_AGE))),
                (
                    Promise::Ttl,
                    key == Key::Expiring
                        && write.is_some_and(|write| write.end + TTL + CLOCK_STEP < start),
                ),
                (Promise::Monotonic, is_older_than(*seen)),
                (Promise::Rights, is_guest && self.revocations.iter().any(is_revoked)),
            ];
            *seen = read.version.max(*seen);
            found.extend(checks.iter().filter(|check| check.1).map(|check| (check.0, read)));
        }
        found
    }
}

#[test]
fn each_promise_is_checked() {
    let zero = Instant::now() + MAX_AGE;
    let at = |millis| zero + Duration::from_millis(millis);
    let operation = |route, key, kind, version, millis| Operation {
        route,
        key,
        kind,
        version,
        time: at(millis)..at(millis + 1),
    };
    let (cache, single) = (Route::Caching(0), Key::Single);
    let read = Kind::Read { connection: 0, is_guest: true };
    let new = |route, kind| operation(route, single, kind, 2, 10);
    let old = |route, millis| operation(route, single, read, 1, millis);
    let expiring = |kind, millis| operation(cache, Key::Expiring, kind, 1, millis);
    for (operations, broken) in [
        ([new(Route::Direct, Kind::Write), old(cache, 20)], None),
        ([new(Route::Direct, Kind::Write), old(cache, 400)], Some(Promise::MaxAge)),
        ([new(cache, read), old(cache, 20)], Some(Promise::Monotonic)),
        ([new(cache, Kind::Write), old(cache, 20)], Some(Promise::OwnWrites)),
        ([new(cache, Kind::Script), old(cache, 20)], Some(Promise::Invalidation)),
        ([new(cache, Kind::Write), old(Route::Coalescing, 20)], Some(Promise::Linearizable)),
        ([operation(cache, single, Kind::Write, 1, 9), old(cache, 0)], Some(Promise::NoInvention)),
        ([expiring(Kind::Write, 0), expiring(read, 30)], Some(Promise::Ttl)),
        ([old(cache, 1200), old(cache, 1400)], Some(Promise::Rights)),
    ] {
        let (operations, revocations) = (operations.to_vec(), vec![at(1000)..at(2000)]);
        let history = History { operations, revocations, moves: Vec::new() };
        let found = Vec::from_iter(history.violations().iter().map(|violation| violation.0));
        assert_eq!(found, broken.as_slice());
    }
}
