//! How long a client's requests may be held up.
//!
//! A request waits when a rule needs something that only Redis knows, and the requests behind it
//! wait too. That must never leave the client worse off than a plain relay would:
//!
//! - At most two optional waits hold up a request, however its pipeline is arranged.
//! - A write must not run long after its client has left, because it could overwrite newer data.
//! - A client that writes a long pipeline before it reads must not deadlock.

use std::task::Waker;
use std::time::Duration;

use super::decision::WaitKind;
use crate::clock::Moment;

const MAX_OPTIONAL_WAITS: usize = 2;
/// How long the requests of a client that has closed its side may still wait. A command such as
/// BLPOP may not block after all, and the answers that a rule needs are then on their way.
const CLOSED_CLIENT_TIMEOUT: Duration = Duration::from_millis(100);
/// The same for a write that waits for a Redis that is slow, where a rule might still refuse it.
const HELD_WRITE_TIMEOUT: Duration = Duration::from_millis(300);
/// How long reading may stay paused while nothing moves. keyweir may not see a client close meanwhile.
const OPTIONAL_BACKLOG_TIMEOUT: Duration = Duration::from_millis(100);
const BACKLOG_TIMEOUT: Duration = Duration::from_millis(500);

/// Which waits are skipped, until the replies have caught up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Skip {
    #[default]
    None,
    /// Scans, and the waits that could only lead to a rewrite.
    Optional,
    /// All of them. A rule that needs a size or a user then goes by what keyweir already knows.
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ClientSide {
    #[default]
    Open,
    /// It has closed its side, but some of what it sent has not been read yet.
    Closing,
    /// It will send no more. It may have left, or it may still be reading.
    Closed,
    /// It can no longer be written to.
    Gone,
}

/// What is holding up the request at the front.
#[derive(Clone, Copy, Debug)]
pub(super) struct Holdup {
    pub arrived: Moment,
    pub kind: WaitKind,
    /// It waits behind a command such as BLPOP, which may never be answered.
    pub may_be_blocked: bool,
    /// So much is held that reading has paused.
    pub is_backlog_full: bool,
    /// The client has not read its earlier replies.
    pub has_unread_replies: bool,
    /// How many bytes the client has taken since the start.
    pub bytes_written: u64,
}

/// The request that is about to be planned, and the client's replies before it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Position {
    pub arrived: Moment,
    /// The bytes that wait to be written to the client, and those that wait for earlier replies.
    pub unwritten_bytes: usize,
    pub queued_bytes: usize,
    /// The client has no connection of its own.
    pub is_multiplexed: bool,
}

#[derive(Debug, Default)]
pub(super) struct Waits {
    position: Position,
    /// Wakes the connection's task, when another connection ends a wait.
    waker: Option<Waker>,
    client: ClientSide,
    has_writes: bool,
    skip: Skip,
    /// When the last waits that took a round trip ended, the older one first.
    ends: [Moment; MAX_OPTIONAL_WAITS],
    is_counting: bool,
    /// The request at the front has been held up by both of those waits, so it gets no third.
    is_used_up: bool,
    /// When reading paused or the client last read, and `bytes_written` at that time.
    paused: Option<(Moment, u64)>,
}

impl Waits {
    pub fn set_waker(&mut self, waker: Waker) {
        self.waker = Some(waker);
    }

    pub fn waker(&self) -> &Waker {
        self.waker.as_ref().unwrap_or(Waker::noop())
    }

    #[inline]
    pub fn position(&self) -> Position {
        self.position
    }

    pub fn client(&self) -> ClientSide {
        self.client
    }

    /// `has_writes` says that there may be a write among its requests that have not been sent.
    pub fn close_client(&mut self, side: ClientSide, has_writes: bool) {
        self.client = self.client.max(side);
        self.has_writes |= has_writes;
    }

    /// Whether waiting must end soon: the client is gone, or has closed with a write still unsent.
    pub fn must_end_soon(&self) -> bool {
        self.has_writes || self.client == ClientSide::Gone
    }

    pub fn skip(&self) -> Skip {
        self.skip
    }

    /// Whether a wait that has begun may go on.
    pub fn may_continue(&self, kind: WaitKind) -> bool {
        match kind {
            WaitKind::Optional => self.skip < Skip::Optional,
            WaitKind::Required => self.skip < Skip::All,
        }
    }

    /// Whether a new wait may begin.
    pub fn may_begin(&self, kind: WaitKind) -> bool {
        self.may_continue(kind) && !(kind == WaitKind::Optional && self.is_used_up)
    }

    /// Counts a wait that takes a round trip.
    pub fn count_round_trip(&mut self) {
        self.is_counting = true;
    }

    /// Call this before a request is planned. It ends the wait that was counted last.
    #[inline]
    pub fn prepare(&mut self, position: Position, now: Moment) {
        if std::mem::take(&mut self.is_counting) {
            self.ends.rotate_left(1);
            self.ends[MAX_OPTIONAL_WAITS - 1] = now;
        }
        self.is_used_up = self.ends[0] > position.arrived;
        self.position = position;
    }

    /// The waits have found a key to scan, so more of them may be worth their time.
    pub fn reset_round_trips(&mut self) {
        self.ends = Default::default();
    }

    /// Notes that a request has been let go, so the backlog is moving.
    pub fn note_progress(&mut self) {
        self.paused = None;
    }

    /// Nothing is held and no reply is due, so waiting is safe again.
    #[inline]
    pub fn stop_skipping(&mut self) {
        self.skip = Skip::None;
    }

    /// Skips waits if their time is up.
    pub fn update(&mut self, holdup: Holdup, now: Moment) {
        self.paused = match self.paused {
            _ if !holdup.is_backlog_full => None,
            Some((since, written)) if written == holdup.bytes_written => Some((since, written)),
            _ => Some((now, holdup.bytes_written)),
        };
        for (_, skip) in self.deadlines(holdup).into_iter().flatten().filter(|(at, _)| *at <= now) {
            self.skip = self.skip.max(skip);
        }
    }

    /// When [`Waits::update`] will next have something to do.
    pub fn next_deadline(&self, holdup: Holdup) -> Option<Moment> {
        self.deadlines(holdup).into_iter().flatten().map(|(at, _)| at).min()
    }

    fn deadlines(&self, holdup: Holdup) -> [Option<(Moment, Skip)>; 5] {
        let (is_closed, paused_at) =
            (self.client != ClientSide::Open, self.paused.map(|(at, _)| at));
        let is_optional = holdup.kind == WaitKind::Optional;
        let could_deadlock = holdup.may_be_blocked || holdup.has_unread_replies;
        let after =
            |timeout, skip, applies: bool| applies.then_some((holdup.arrived + timeout, skip));
        [
            after(CLOSED_CLIENT_TIMEOUT, Skip::All, is_closed && holdup.may_be_blocked),
            after(CLOSED_CLIENT_TIMEOUT, Skip::Optional, is_optional && self.must_end_soon()),
            after(HELD_WRITE_TIMEOUT, Skip::All, self.has_writes),
            paused_at
                .filter(|_| is_optional)
                .map(|at| (at + OPTIONAL_BACKLOG_TIMEOUT, Skip::Optional)),
            paused_at.filter(|_| could_deadlock).map(|at| (at + BACKLOG_TIMEOUT, Skip::All)),
        ]
        .map(|deadline| deadline.filter(|(_, skip)| *skip > self.skip))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FOR_REDIS: Holdup = Holdup {
        arrived: Moment(0),
        kind: WaitKind::Required,
        may_be_blocked: false,
        is_backlog_full: true,
        has_unread_replies: false,
        bytes_written: 0,
    };

    #[test]
    fn a_slow_redis_never_lets_a_read_past_a_rule() {
        let mut waits = Waits::default();
        waits.close_client(ClientSide::Closed, false);
        [0, 60_000_000].into_iter().for_each(|micros| waits.update(FOR_REDIS, Moment(micros)));
        assert!(waits.may_begin(WaitKind::Required) && waits.next_deadline(FOR_REDIS).is_none());
    }

    #[test]
    fn a_backlog_ends_waiting_only_once_the_client_has_stopped_reading() {
        let mut waits = Waits::default();
        let unread =
            |bytes_written| Holdup { has_unread_replies: true, bytes_written, ..FOR_REDIS };
        for (bytes, millis) in [(0, 0), (1, 400), (1, 899)] {
            waits.update(unread(bytes), Moment(millis * 1000));
            assert_eq!(waits.skip(), Skip::None);
        }
        assert_eq!(waits.next_deadline(unread(1)), Some(Moment(900_000)));
        waits.update(unread(1), Moment(900_000));
        assert_eq!((waits.skip(), waits.next_deadline(unread(1))), (Skip::All, None));
    }
}
