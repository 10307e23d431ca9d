//! One worker's stored replies, flights and tracking connections.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use ahash::HashMap;
use bytes::Bytes;
use redis_protocol::resp3::decode::complete::decode;
use redis_protocol::resp3::types::{OwnedFrame, Resp3Frame};

use super::flight::{Flight, SharedReply};
use super::store::{ENTRY_BYTES, ReadKey, Store, Stored};
use super::tracked_keys::{Tracked, TrackedKey, TrackedKeys};
use super::tracking::{Tracking, TrackingFailure};
use super::write_log::{WriteLog, key_id};
use crate::budget::{Budget, Reservation};
use crate::clock::Moment;
use crate::command::Command;
use crate::policy::Policy;
use crate::protocol::Credentials;
use crate::resp::{Pipeline, Request, Shape};

/// A reader waits for a flight or a PING for this long, plus a few times what the last flight took.
const WAIT_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_FLIGHT_TIME: Duration = Duration::from_millis(500);
/// After a reply that could not be shared, identical reads go straight to Redis for this long.
const UNSHARED_TIME: Duration = Duration::from_secs(1);
/// A worker may have this much for flights even if the others have used up the budget.
const FLIGHT_ALLOWANCE: usize = 64 << 10;

/// The `[cache]` settings.
#[derive(Clone, Copy, Debug)]
pub struct CacheLimits {
    /// For all workers together.
    pub memory: usize,
    /// A larger reply is neither stored nor shared.
    pub max_reply: usize,
}

impl Default for CacheLimits {
    fn default() -> Self {
        Self { memory: 32 << 20, max_reply: 1 << 20 }
    }
}

/// The part of the cache that all workers share.
#[derive(Debug)]
pub struct SharedCache {
    pub limits: CacheLimits,
    pub writes: WriteLog,
    pub memory: Arc<Budget>,
}

impl SharedCache {
    pub fn new(limits: CacheLimits) -> Arc<Self> {
        Arc::new(Self { limits, writes: WriteLog::default(), memory: Budget::new(limits.memory) })
    }
}

/// Clients may get each other's replies only if they agree in all of this, and in their protocol.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScopeKey {
    pub node: u16,
    /// Identifies the address that the node's name led to. It changes with a failover by DNS.
    pub server: u64,
    /// `None` without a login. Such a client never gets a reply that took a password.
    pub user: Option<Vec<u8>>,
    pub db: u32,
    /// The client has sent READONLY, so a cluster's replica answers it.
    pub is_read_only: bool,
}

#[derive(Debug)]
pub struct Scope {
    pub key: ScopeKey,
    id: u64,
    tracking: RefCell<Tracking>,
    flight_time: Cell<Duration>,
}

impl Scope {
    /// What the tracking connection must send. If there is nothing, `driver` is woken when there is.
    pub fn take_requests(&self, driver: &Waker) -> Option<Pipeline> {
        self.tracking.borrow_mut().take_requests(driver)
    }

    /// How many PINGs on the tracking connection have been answered or given up.
    pub fn pongs(&self) -> u64 {
        self.tracking.borrow().pongs()
    }

    pub fn deadline(&self, now: Moment) -> Moment {
        now + WAIT_TIMEOUT + 4 * self.flight_time.get()
    }

    fn handshake(&self, credentials: Option<&Credentials>) -> Pipeline {
        let mut requests = Pipeline::default();
        credentials.into_iter().for_each(|credentials| credentials.write_auth(&mut requests));
        requests.push(&["HELLO", "3", "SETNAME", "keyweir-tracking"]);
        if self.key.db != 0 {
            requests.push(&["SELECT", &self.key.db.to_string()]);
        }
        if self.key.is_read_only {
            requests.push(&["READONLY"]);
        }
        requests.push(&["CLIENT", "TRACKING", "ON"]);
        requests.push(&["PING"]);
        requests
    }
}

/// A whole read that a `cache` or `coalesce` rule has matched.
#[derive(Clone, Copy)]
pub struct Read<'a> {
    pub scope: &'a Rc<Scope>,
    pub resp3: bool,
    pub command: Command,
    pub request: Request<'a>,
    /// Of the request's bytes.
    pub hash: u64,
    /// `None` for `coalesce`.
    pub max_age: Option<Duration>,
}

impl Read<'_> {
    #[inline]
    pub fn id(&self) -> u64 {
        self.hash ^ (2 * self.scope.id + u64::from(self.resp3)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    #[inline]
    fn key(&self) -> ReadKey<'_> {
        ReadKey {
            id: self.id(),
            scope: self.scope.id,
            resp3: self.resp3,
            request: self.request.wire(),
        }
    }
}

/// What the cache has for a read.
#[derive(Default)]
pub struct Found {
    /// A stored reply, which may be served once [`ReadCache::has_caught_up`].
    pub reply: Option<Rc<SharedReply>>,
    /// That reply is near its `max_age`. One reader should fetch the next while the others go on.
    pub needs_refresh: bool,
    pub flight: Option<Rc<Flight>>,
    /// The last reply was an error or too large.
    pub is_unshared: bool,
}

/// The duty of the client whose request is a flight. If it is dropped, the flight ends without a reply.
pub struct Lead {
    pub flight: Rc<Flight>,
    scope: Rc<Scope>,
    /// The keys that the reply will depend on, and its `max_age`, if it is to be stored.
    storage: Option<(Vec<Rc<TrackedKey>>, Duration)>,
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.flight.end(None);
    }
}

pub struct ReadCache {
    shared: Arc<SharedCache>,
    store: Store,
    keys: TrackedKeys,
    scopes: HashMap<ScopeKey, Rc<Scope>>,
    scopes_made: u64,
    /// The tracking connections that are to be opened, each with its handshake.
    unopened: Vec<(Rc<Scope>, Pipeline)>,
    /// The policy under which the replies were stored.
    policy: Option<Arc<Policy>>,
    memory: Reservation,
    /// The last eviction freed little. Each takes a pass over all entries, so the next must wait
    /// for a sweep.
    is_eviction_futile: bool,
}

impl ReadCache {
    /// Allocates nothing until a rule needs it.
    pub fn new(shared: Arc<SharedCache>) -> Self {
        let (store, keys, scopes, scopes_made, unopened, policy) = Default::default();
        Self {
            memory: shared.memory.empty_reservation(),
            is_eviction_futile: false,
            shared,
            store,
            keys,
            scopes,
            scopes_made,
            unopened,
            policy,
        }
    }

    pub fn scope(&mut self, key: ScopeKey) -> Rc<Scope> {
        let scope = self.scopes.entry(key).or_insert_with_key(|key| {
            self.scopes_made += 1;
            let (tracking, flight_time) = Default::default();
            Rc::new(Scope { key: key.clone(), id: self.scopes_made, tracking, flight_time })
        });
        Rc::clone(scope)
    }

    /// Drops the stored replies if the policy has been reloaded. A rule may have changed, and writes
    /// are not noted while there is no `cache` rule.
    #[inline]
    pub fn follow_policy(&mut self, policy: &Arc<Policy>, now: Moment) {
        if !self.policy.as_ref().is_some_and(|own| Arc::ptr_eq(own, policy)) {
            self.policy = Some(Arc::clone(policy));
            self.scopes.values().for_each(|scope| self.keys.invalidate_scope(scope.id));
            self.sweep(now);
        }
    }

    /// `seen_at` says when the reader last got a key's value from Redis. It is never given an older one.
    #[inline]
    pub fn look_up(&mut self, read: &Read, now: Moment, seen_at: impl Fn(u64) -> Moment) -> Found {
        let Some(entry) = self.store.get(read.key()) else { return Found::default() };
        entry.is_in_use = true;
        if let Some(overdue) =
            entry.flight.take_if(|flight| flight.is_over() || flight.deadline <= now)
        {
            overdue.end(None);
        }
        let stored = entry.stored().zip(read.max_age).filter(|(stored, max_age)| {
            now < stored.sent_at + *max_age
                && stored.is_valid(now, &self.shared.writes)
                && stored.keys.iter().all(|key| seen_at(key.id) <= stored.sent_at)
        });
        Found {
            reply: stored.map(|(stored, _)| Rc::clone(&stored.reply)),
            needs_refresh: stored.is_some_and(|(stored, max_age)| {
                (now.0 - stored.sent_at.0.min(now.0)) as u128 * 5 >= max_age.as_micros() * 4
            }),
            flight: entry.flight.clone(),
            is_unshared: now < entry.unshared_until,
        }
    }

    /// Whether every invalidation has arrived that a script through this keyweir could have caused
    /// before the read `arrived`.
    #[inline]
    pub fn has_caught_up(&self, scope: &Scope, arrived: Moment) -> bool {
        scope.tracking.borrow().has_caught_up(self.shared.writes.unknown_writes(), arrived)
    }

    /// Has `waker` woken when the tracking connection has had a PONG, or is lost.
    pub fn catch_up(&self, scope: &Scope, waker: &Waker, now: Moment) {
        scope.tracking.borrow_mut().catch_up(self.shared.writes.unknown_writes(), Some(waker), now);
    }

    /// Whether a reply that depends on this key may be stored or on its way.
    #[inline]
    pub fn is_tracked(&self, key: u64) -> bool {
        self.keys.contains(key)
    }

    /// Makes a request that is about to be sent the read's flight. The read must have none.
    /// Returns `None` if there is no memory for the copy of the request that this takes.
    pub fn lead(
        &mut self,
        read: &Read,
        is_first_in_line: bool,
        login: Option<&Credentials>,
        now: Moment,
    ) -> Option<Lead> {
        let bytes = ENTRY_BYTES + read.request.wire_len();
        (self.allocated() + bytes <= FLIGHT_ALLOWANCE || self.make_room(bytes, now))
            .then_some(())?;
        let keys = read.max_age.and_then(|_| self.track(read, login, now));
        let times = (now, read.scope.deadline(now));
        let flight = Rc::new(Flight::new(read.id(), times, is_first_in_line, keys.is_some()));
        self.store.start(read.key(), Rc::clone(&flight));
        Some(Lead { flight, scope: Rc::clone(read.scope), storage: keys.zip(read.max_age) })
    }

    /// Ends a flight. `reply` is `None` if it was too large to hold. Returns false if the flight had
    /// been given up, so that the reply has reached its own client only.
    pub fn complete(
        &mut self,
        mut lead: Lead,
        reply: Option<&[u8]>,
        shape: Shape,
        now: Moment,
    ) -> bool {
        let flight = Rc::clone(&lead.flight);
        lead.scope.flight_time.set(now.since(flight.sent_at).min(MAX_FLIGHT_TIME));
        if flight.is_over() {
            return false;
        }
        let reply = reply.filter(|_| !shape.is_error());
        let reply =
            reply.map(|bytes| Rc::new(SharedReply { bytes: Bytes::copy_from_slice(bytes), shape }));
        let stored = reply.clone().zip(lead.storage.take()).map(|(reply, (keys, max_age))| {
            Stored { reply, keys, sent_at: flight.sent_at, max_age }
        });
        let stored = stored.filter(|stored| stored.is_valid(now, &self.shared.writes));
        let stored = stored.filter(|_| self.make_room(2 * shape.bytes as usize, now));
        let unshared_until = if reply.is_none() { now + UNSHARED_TIME } else { Moment::default() };
        self.store.finish(&flight, stored, unshared_until, now);
        self.memory.resize(self.allocated());
        flight.end(reply);
        true
    }

    /// Frees what has expired. Call it about twice a second.
    pub fn sweep(&mut self, now: Moment) {
        self.store.sweep(now, &self.shared.writes, |_| true);
        self.keys.sweep(false, now);
        self.scopes.retain(|_, scope| {
            Rc::strong_count(scope) > 1 || scope.tracking.borrow().is_backing_off(now)
        });
        self.is_eviction_futile = false;
        self.memory.resize(self.allocated());
    }

    fn allocated(&self) -> usize {
        self.store.allocated() + self.keys.allocated()
    }

    /// Evicts if need be: first the replies that nobody has read since the last eviction, and then
    /// every other one. Returns whether `bytes` more fit.
    fn make_room(&mut self, bytes: usize, now: Moment) -> bool {
        let before = self.allocated();
        let fits = self.memory.try_resize(before + bytes);
        if fits || self.is_eviction_futile {
            return fits;
        }
        self.store.sweep(now, &self.shared.writes, |entry| std::mem::take(&mut entry.is_in_use));
        self.keys.sweep(true, now);
        if self.allocated() > before / 4 * 3 {
            let mut keeps = false;
            self.store.sweep(now, &self.shared.writes, |_| {
                keeps = !keeps;
                !keeps
            });
            self.keys.sweep(true, now);
        }
        self.is_eviction_futile = self.allocated() >= before / 8 * 7;
        self.memory.resize(self.allocated());
        self.memory.try_resize(self.allocated() + bytes)
    }

    /// The read's keys, if Redis tracks them all. Otherwise it is asked to, for the next flight.
    fn track(
        &mut self,
        read: &Read,
        login: Option<&Credentials>,
        now: Moment,
    ) -> Option<Vec<Rc<TrackedKey>>> {
        let (scope, mut keys) = (read.scope, Some(Vec::new()));
        let mut tracking = scope.tracking.borrow_mut();
        if tracking.should_open(now) {
            self.unopened.push((Rc::clone(scope), scope.handshake(login)));
        }
        for key in read.command.keys(&read.request) {
            tracking.has_room().then_some(())?;
            let (may_add, writes) = (self.make_room(key.name.len(), now), &self.shared.writes);
            match self.keys.track((scope.id, key_id(key.name)), may_add, now, writes) {
                Tracked::Already(tracked) => {
                    keys.iter_mut().for_each(|keys| keys.push(Rc::clone(&tracked)))
                }
                Tracked::New(tracked) => {
                    tracking.track(key.name, tracked, now);
                    keys = None;
                }
                Tracked::NotYet => keys = None,
            }
        }
        keys
    }
}

/// For the driver of the tracking connections.
impl ReadCache {
    /// A tracking connection to open, and the requests that Redis must accept on it first.
    #[inline]
    pub fn take_unopened(&mut self) -> Option<(Rc<Scope>, Pipeline)> {
        self.unopened.pop()
    }

    pub fn on_tracking_open(&mut self, scope: &Scope, now: Moment) {
        scope.tracking.borrow_mut().on_open(self.shared.writes.unknown_writes(), now);
    }

    /// Takes a reply or a push. After an error, close the connection.
    pub fn on_tracking_frame(
        &mut self,
        scope: &Scope,
        frame: &[u8],
        shape: Shape,
    ) -> Result<(), TrackingFailure> {
        if shape.kind != b'>' {
            if scope.tracking.borrow_mut().on_reply(frame, shape)? {
                self.keys.invalidate_scope(scope.id);
            }
            return Ok(());
        }
        let Ok(Some((OwnedFrame::Push { data, .. }, _))) = decode(frame) else {
            return Err(TrackingFailure::Closed);
        };
        match &data[..] {
            [_, OwnedFrame::Array { data: names, .. }] => {
                for name in names.iter().filter_map(Resp3Frame::as_bytes) {
                    self.keys.invalidate(scope.id, key_id(name));
                }
            }
            // After a flush, Redis sends a null in place of the names.
            _ => self.keys.invalidate_scope(scope.id),
        }
        Ok(())
    }

    /// Call this about twice a second. `Ok(false)` says that the connection is no longer needed.
    pub fn check_tracking(&mut self, scope: &Scope, now: Moment) -> Result<bool, TrackingFailure> {
        scope.tracking.borrow_mut().check(self.shared.writes.unknown_writes(), now)
    }

    /// Drops all that depended on the connection.
    pub fn on_tracking_closed(
        &mut self,
        scope: &Scope,
        failure: Option<TrackingFailure>,
        now: Moment,
    ) {
        scope.tracking.borrow_mut().on_closed(failure, now);
        self.keys.invalidate_scope(scope.id);
        self.sweep(now);
    }
}
