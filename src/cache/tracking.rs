//! The state of one tracking connection, without its socket.
//!
//! The connection sends only PTTL and PING, whose replies are single numbers and words. Redis 6.2
//! can put an invalidation inside a larger reply, where it would be missed.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

use super::tracked_keys::TrackedKey;
use crate::clock::Moment;
use crate::resp::{Pipeline, Shape, error_code};

/// A connection that has died silently would announce nothing, so a quiet one is asked for a PONG.
const PING_INTERVAL: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(3);
/// The connection is closed when no reply has been fetched for this long, which is over any `max_age`.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// No more keys are tracked while this many requests are unanswered.
const MAX_IN_FLIGHT: usize = 4096;

/// Why a tracking connection could not be used. The `cache` rules then act as `coalesce`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrackingFailure {
    Unreachable,
    Refused,
    Closed,
    Timeout,
    OtherServer,
}

impl TrackingFailure {
    pub const ALL: [Self; 5] =
        [Self::Unreachable, Self::Refused, Self::Closed, Self::Timeout, Self::OtherServer];

    /// The `reason` label.
    pub fn as_str(self) -> &'static str {
        self.words().0
    }

    /// Completes "because".
    pub fn cause(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Unreachable => ("unreachable", "keyweir could not connect to Redis"),
            Self::Refused => (
                "refused",
                "Redis refused the login, or one of HELLO, CLIENT TRACKING, PTTL and PING",
            ),
            Self::Closed => ("closed", "Redis closed the tracking connection"),
            Self::Timeout => ("timeout", "the tracking connection got no reply in time"),
            Self::OtherServer => (
                "other_server",
                "the upstream's name now leads to another server than the client's",
            ),
        }
    }

    /// A refusal lasts, and each try leaves an entry in Redis's ACL LOG.
    fn retry_after(self) -> Duration {
        Duration::from_secs(if self == Self::Refused { 10 } else { 1 })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Closed { retry_at: Moment },
    Connecting,
    Ready,
}

#[derive(Debug)]
enum Awaited {
    Ttl(Rc<TrackedKey>),
    /// A PING that was sent after this many writes of unknown keys.
    Pong(u64),
}

#[derive(Debug)]
pub(super) struct Tracking {
    state: State,
    unsent: Pipeline,
    awaited: VecDeque<(Moment, Awaited)>,
    /// Every invalidation has arrived for this many writes of unknown keys, and for all writes that
    /// were acknowledged before this moment.
    confirmed: (u64, Moment),
    is_ping_in_flight: bool,
    pongs: u64,
    /// The connection's task, and the readers that wait for the PONG.
    driver: Option<Waker>,
    waiters: Vec<Waker>,
    used_at: Moment,
}

impl Default for Tracking {
    fn default() -> Self {
        Self {
            state: State::Closed { retry_at: Moment::default() },
            unsent: Pipeline::default(),
            awaited: VecDeque::new(),
            confirmed: Default::default(),
            is_ping_in_flight: false,
            pongs: 0,
            driver: None,
            waiters: Vec::new(),
            used_at: Moment::default(),
        }
    }
}

impl Tracking {
    /// Whether a key can be tracked now.
    pub fn has_room(&self) -> bool {
        self.state == State::Ready && self.awaited.len() < MAX_IN_FLIGHT
    }

    /// Whether the connection has failed, and must not be tried again yet.
    pub fn is_backing_off(&self, now: Moment) -> bool {
        matches!(self.state, State::Closed { retry_at } if now < retry_at)
    }

    /// Notes that the connection is needed. Returns whether the caller must open it.
    pub fn should_open(&mut self, now: Moment) -> bool {
        self.used_at = now;
        let is_due = matches!(self.state, State::Closed { retry_at } if retry_at <= now);
        if is_due {
            self.state = State::Connecting;
        }
        is_due
    }

    /// Redis has accepted the handshake. No key is tracked yet, so no invalidation is outstanding.
    pub fn on_open(&mut self, unknown_writes: u64, now: Moment) {
        (self.state, self.confirmed) = (State::Ready, (unknown_writes, now));
    }

    /// The caller must then invalidate the connection's keys.
    pub fn on_closed(&mut self, failure: Option<TrackingFailure>, now: Moment) {
        let retry_at = now + failure.map_or(Duration::ZERO, TrackingFailure::retry_after);
        let closed = Self {
            state: State::Closed { retry_at },
            used_at: self.used_at,
            pongs: self.pongs + 1,
            ..Self::default()
        };
        std::mem::replace(self, closed).waiters.into_iter().for_each(Waker::wake);
    }

    pub fn track(&mut self, name: &[u8], key: Rc<TrackedKey>, now: Moment) {
        self.send(&[b"PTTL", name], Awaited::Ttl(key), now);
    }

    /// Whether a read that arrived at `arrived` has nothing to fear from the `unknown_writes` so far.
    #[inline]
    pub fn has_caught_up(&self, unknown_writes: u64, arrived: Moment) -> bool {
        self.confirmed.0 >= unknown_writes || self.confirmed.1 >= arrived
    }

    pub fn pongs(&self) -> u64 {
        self.pongs
    }

    /// Sends a PING unless one is in flight, and has `waker` woken by the PONG.
    pub fn catch_up(&mut self, unknown_writes: u64, waker: Option<&Waker>, now: Moment) {
        self.waiters.extend(waker.cloned());
        if !std::mem::replace(&mut self.is_ping_in_flight, true) {
            self.send(&[b"PING"], Awaited::Pong(unknown_writes), now);
        }
    }

    /// The requests to send. If there are none, `driver` is woken when there are.
    pub fn take_requests(&mut self, driver: &Waker) -> Option<Pipeline> {
        self.driver = Some(driver.clone());
        (self.unsent.count() > 0).then(|| std::mem::take(&mut self.unsent))
    }

    /// Takes a reply. Returns whether it is a redirect, which shows that the slots have moved.
    pub fn on_reply(&mut self, frame: &[u8], shape: Shape) -> Result<bool, TrackingFailure> {
        let (sent_at, awaited) = self.awaited.pop_front().ok_or(TrackingFailure::Closed)?;
        match (awaited, shape.integer(), error_code(frame)) {
            (Awaited::Pong(unknown_writes), _, None) => {
                (self.confirmed, self.is_ping_in_flight) = ((unknown_writes, sent_at), false);
                self.pongs += 1;
                self.waiters.drain(..).for_each(Waker::wake);
            }
            // The TTL is counted from sending, so it ends here no later than it does in Redis.
            (Awaited::Ttl(key), Some(millis), _) => key.confirm(match u64::try_from(millis) {
                Ok(millis) => sent_at + Duration::from_millis(millis),
                Err(_) => Moment(u64::MAX),
            }),
            (Awaited::Ttl(_), _, Some(b"MOVED" | b"ASK" | b"REDIRECT")) => return Ok(true),
            // The user may lack the right to this one key, and the key then stays unconfirmed.
            (Awaited::Ttl(_), _, Some(b"NOPERM"))
                if memchr::memmem::find(frame, b"'pttl'").is_none() => {}
            (_, _, Some(b"NOPERM" | b"ERR")) => return Err(TrackingFailure::Refused),
            _ => return Err(TrackingFailure::Closed),
        }
        Ok(false)
    }

    /// Call this now and then while the connection is open. `Ok(false)` says that it is not needed.
    pub fn check(&mut self, unknown_writes: u64, now: Moment) -> Result<bool, TrackingFailure> {
        if self.awaited.front().is_some_and(|(sent_at, _)| now.since(*sent_at) >= REPLY_TIMEOUT) {
            return Err(TrackingFailure::Timeout);
        }
        if now.since(self.confirmed.1) >= PING_INTERVAL {
            self.catch_up(unknown_writes, None, now);
        }
        Ok(now.since(self.used_at) < IDLE_TIMEOUT)
    }

    fn send(&mut self, args: &[&[u8]], awaited: Awaited, now: Moment) {
        self.unsent.push(args);
        self.awaited.push_back((now, awaited));
        self.driver.take().into_iter().for_each(Waker::wake);
    }
}
