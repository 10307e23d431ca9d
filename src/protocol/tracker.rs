//! Matches each reply to its request, and learns from it what Redis has agreed to.
//!
//! Every reply has exactly one owner, which is the entry at the front of the queue. Inside MULTI a
//! request is answered twice: `+QUEUED` moves its entry to a second queue, and its real reply is an
//! item of EXEC's. The confirmed state changes only on a reply. The tracker writes no bytes.
//!
//! For each request, call [`Tracker::announce`] and then one of the `push` methods. For each reply,
//! call [`Tracker::next_reply`] at its first byte, [`Tracker::receive`] at its end, and then
//! [`Tracker::take_settled`] until that gives `None`.

use bytes::Bytes;

use super::change::StateChange;
use super::effect::CommandEffect;
use super::pending::{Answer, PendingState, ReplyMode};
use super::queue::{Details, Entry, Expected, InFlightQueue, OpaqueReason, Repeatable, Sent};
use super::state::{ConnectionState, Login, UnknownIdentity};
use super::subscriptions::PubSubFrame;
use crate::client::Client;
use crate::clock::Moment;
use crate::command::Command;
use crate::resp::{Request, Shape, error_code};

const QUEUED: Shape = Shape { kind: b'+', number: 0, bytes: b"+QUEUED\r\n".len() as u64 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ReplyTracking {
    Matched,
    /// The requests in the queue get their replies, and later ones are not followed.
    EndsAfterQueue,
    /// Replies are relayed unread.
    Opaque(OpaqueReason),
}

/// What the reply that is starting will be.
pub enum NextReply<'a, C, P> {
    /// A push or a pub/sub frame. The tracker must see its bytes to tell what it means.
    PubSub,
    /// The client's reply. `needs_bytes` says that the tracker must see its bytes.
    Client {
        call: Option<&'a C>,
        needs_bytes: bool,
    },
    /// The client's array from EXEC or MGET. Its items are to be read as replies of their own.
    /// `own_items` of them answer requests that the proxy has added to the client's transaction.
    Array {
        own_items: u64,
    },
    Proxy(&'a P),
}

/// What a whole frame turned out to be.
pub enum Received<C, P> {
    /// A pub/sub message.
    Message,
    /// It completes no request that has an entry: a push, an array's header, one of several
    /// confirmations, or the reply to a request that was only counted.
    Other,
    /// One item of the reply to MGET. [`Tracker::take_settled`] gives the request after the last.
    Item,
    /// The request is queued in a transaction, and its real reply is still to come. See
    /// [`Tracker::last_queued`].
    Queued,
    /// The same, but the transaction is too long to remember the request.
    Forgotten(C),
    Completed(Completed<C>),
    Proxy {
        purpose: P,
        sent_at: Moment,
    },
}

pub struct Completed<C> {
    pub sent: Sent<C>,
    pub shape: Shape,
    /// The reply is an item of EXEC's.
    pub in_transaction: bool,
}

/// A request that is over, although the last frame was not its reply.
pub enum Settled<C> {
    /// An MGET or an EXEC whose last item has come.
    Completed(Completed<C>),
    /// It was queued in a transaction. If `aborted`, it is certain that it never ran.
    Queued { call: C, aborted: bool },
    /// Its reply will not be seen.
    Unanswered(C),
    /// The same for a request of the proxy's own, whose reply could now reach the client.
    UnansweredProxy,
}

pub struct Tracker<C, P> {
    state: ConnectionState,
    pending: PendingState,
    tracking: ReplyTracking,
    queue: InFlightQueue<C, P>,
    /// The requests queued since MULTI.
    transaction: InFlightQueue<C, P>,
    own_in_transaction: u64,
    /// The header of the EXEC reply whose items are coming.
    exec: Option<Shape>,
    /// The same for MGET, with the number of items to come.
    values: Option<(Shape, u64)>,
    /// The size of the confirmations so far of the SUBSCRIBE at the front.
    confirmed_bytes: u64,
}

/// What can be asked about the connection.
impl<C: Repeatable, P> Tracker<C, P> {
    pub fn new(client: Client) -> Self {
        Self {
            state: ConnectionState::new(client),
            pending: PendingState::default(),
            tracking: ReplyTracking::Matched,
            queue: InFlightQueue::default(),
            transaction: InFlightQueue::default(),
            own_in_transaction: 0,
            exec: None,
            values: None,
            confirmed_bytes: 0,
        }
    }

    #[inline]
    pub fn state(&self) -> &ConnectionState {
        &self.state
    }

    #[inline]
    pub fn prefetch_queue(&self) {
        self.queue.prefetch();
    }

    /// How many replies have been expected since the start.
    pub fn sent(&self) -> u64 {
        self.queue.sent()
    }

    /// How many of those have come.
    pub fn received(&self) -> u64 {
        self.queue.received()
    }

    pub fn in_flight(&self) -> u64 {
        self.queue.in_flight()
    }

    /// Whether further plain requests should be pushed with [`Tracker::push_counted`].
    #[inline]
    pub fn is_full(&self) -> bool {
        self.queue.is_full()
    }

    /// Whether this many more requests are sure to have their replies matched.
    pub fn has_room_for(&self, requests: usize) -> bool {
        self.queue.has_room_for(requests) && self.transaction.has_room_for(requests)
    }

    pub fn allocated(&self) -> usize {
        self.queue.allocated() + self.transaction.allocated()
    }

    /// How many of the requests queued since MULTI are the proxy's own.
    pub fn own_in_transaction(&self) -> u64 {
        self.own_in_transaction
    }

    /// The size of the replies that wait in the queue for those before them.
    pub fn local_bytes(&self) -> usize {
        self.queue.local_bytes()
    }

    /// Whether the reply to the next request will be matched to it.
    pub fn is_matching(&self) -> bool {
        self.tracking == ReplyTracking::Matched
    }

    pub fn opaque_reason(&self) -> Option<OpaqueReason> {
        match self.tracking {
            ReplyTracking::Opaque(reason) => Some(reason),
            ReplyTracking::Matched | ReplyTracking::EndsAfterQueue => None,
        }
    }

    /// Whether some items of an EXEC's or an MGET's reply have come, and others have not.
    pub fn is_inside_array(&self) -> bool {
        self.exec.is_some() || self.values.is_some()
    }

    /// Whether the client has replies turned on.
    pub fn replies_are_on(&self) -> bool {
        self.pending.reply_mode == ReplyMode::On
    }

    /// Whether a plain request can be pushed as [`Expected::PLAIN`] without announcing it.
    #[inline]
    pub fn accepts_plain_requests(&self) -> bool {
        self.replies_are_on() && self.is_matching() && !self.pending.one_shot
    }

    /// Whether a command such as BLPOP is in flight. Only the end of the connection cancels it.
    pub fn may_be_blocked(&self) -> bool {
        self.pending.blocking > 0
    }

    /// Whether the next reply is that of a command such as BLPOP.
    pub fn is_blocked(&self) -> bool {
        matches!(self.queue.front(), Some(Entry::Client(sent)) if sent.expected.effect.blocks())
    }

    /// Whether Redis may send the client pushes or messages between its replies.
    pub fn may_get_pushes(&self) -> bool {
        self.state.tracking || self.pending.ever_subscribed
    }

    /// When the oldest request was sent, and what the caller remembers about it, unless Redis may
    /// be right not to answer it: it blocks, or the client has turned replies off.
    pub fn oldest_request(&self) -> Option<(Moment, Option<&C>)> {
        match self.queue.front()? {
            Entry::Client(sent) if sent.expected.effect.blocks() => None,
            Entry::Client(sent) => Some((sent.sent_at, Some(&sent.call))),
            Entry::Counted { sent_at, .. } | Entry::Proxy { sent_at, .. } => Some((*sent_at, None)),
            Entry::Local(_) | Entry::Silence | Entry::Opaque(_) => None,
        }
    }

    /// What may differ from the confirmed state by the time that the next request runs.
    pub fn unknown_identity(&self) -> UnknownIdentity {
        let is_changing = self.pending.identity_changes > 0;
        let parts = [self.state.unknown, self.state.queued, self.pending.unknown];
        UnknownIdentity {
            db: is_changing || parts.iter().any(|unknown| unknown.db),
            client: is_changing || parts.iter().any(|unknown| unknown.client),
        }
    }

    /// True when no reply is due that could change the user, the client's name or the database.
    pub fn is_identity_settled(&self) -> bool {
        let awaits_exec =
            self.pending.state_changes > 0 && self.state.queued != UnknownIdentity::default();
        self.pending.identity_changes == 0 && !awaits_exec
    }

    /// True when no state-changing command (MULTI, SELECT, SUBSCRIBE) still awaits its reply, or
    /// when the replies cannot change that the next request is inside a transaction.
    pub fn is_settled(&self) -> bool {
        self.pending.state_changes == 0 || self.is_opening_multi()
    }

    /// Whether the next request will be queued in a transaction.
    pub fn is_in_transaction(&self) -> bool {
        self.state.in_multi || self.is_opening_multi()
    }

    /// Once this login has had a MULTI accepted, an unanswered one is taken as accepted too. That
    /// saves a round trip for each transaction.
    fn is_opening_multi(&self) -> bool {
        self.pending.opens_multi
            && self.pending.state_changes > 0
            && self.state.may_multi
            && self.pending.identity_changes == 0
    }

    /// Whether a command of the proxy's own would be queued in the client's transaction, supposing
    /// that the user may run MULTI.
    pub fn can_inject_into_transaction(&self) -> bool {
        let pending = &self.pending;
        let is_open =
            if pending.state_changes == 0 { self.state.in_multi } else { pending.opens_multi };
        is_open
            && pending.silences + pending.reply_changes == 0
            && self.accepts_plain_requests()
            && self.unknown_identity() == UnknownIdentity::default()
    }

    /// Whether a command of the proxy's own would run at once, get a reply of its own, and not use
    /// up the client's ASKING, CLIENT CACHING or CLIENT REPLY SKIP.
    pub fn can_inject_command(&self) -> bool {
        let (state, pending) = (&self.state, &self.pending);
        pending.state_changes == 0
            && pending.silences == 0
            && self.accepts_plain_requests()
            && !(state.in_multi
                || state.is_subscribed_in_resp2()
                || state.subscriptions.ever_sharded)
    }
}

/// Requests.
impl<C: Repeatable, P> Tracker<C, P> {
    /// Notes a client's request that is about to be sent. Returns what to push for it, or `None` if
    /// no reply will be matched to it.
    ///
    /// Redis 7.2 and later send no reply to a wrong password while other replies to that client are
    /// still waiting to be written. The next reply would then pass for the login's. So such a login
    /// needs a PING behind it, whose reply cannot be mistaken for a login's.
    pub fn announce(
        &mut self,
        effect: CommandEffect,
        command: Command,
        request: &Request,
    ) -> Option<Expected> {
        use CommandEffect::*;
        let answer = self.pending.announce(effect, command, request);
        let mut details = Details { bytes: size_of::<Details>(), ..Details::default() };
        let has_details = match effect {
            Subscribe(_) | Unsubscribe(_) if request.count() > 1 => {
                details.confirmations = Some(request.count() - 1);
                true
            }
            Select | Auth | Hello | SetName | SetInfo | Tracking => {
                details.bytes += request.wire_len();
                details.change = StateChange::of(effect, request);
                let logs_in = details.change.as_ref().map_or(effect == Auth, |c| c.login.is_some());
                details.has_login_check = logs_in && self.has_unwritten_replies();
                true
            }
            _ => false,
        };
        let is_unreadable = effect == Reply && request.count() == 3 && request.arg(2).is_none();
        if details.has_login_check && !self.can_check_login() {
            self.stop_matching(OpaqueReason::Login);
        } else if is_unreadable || (answer == Answer::Suppressed && effect.changes_state()) {
            self.stop_matching(OpaqueReason::ClientReply);
        } else if effect == Unpredictable {
            self.stop_matching(OpaqueReason::Takeover);
        } else if self.queue.is_overflowing() {
            self.stop_matching(OpaqueReason::Overflow);
        }
        if answer == Answer::Expected && self.is_matching() {
            return Some(Expected::new(effect, has_details.then(|| Box::new(details))));
        }
        if answer == Answer::OnlyIfRefused && self.is_matching() {
            self.pending.silences += u32::from(self.queue.push_silence());
        }
        self.pending.unknown.add(effect);
        None
    }

    /// Notes a blank line or `*0`.
    pub fn announce_empty_request(&mut self) {
        self.pending.announce_empty_request();
    }

    #[inline(always)]
    pub fn push_client(&mut self, sent: Sent<C>) {
        if sent.expected.effect != CommandEffect::Plain {
            self.pending.sent(sent.expected.effect);
        }
        self.queue.push_client(sent);
    }

    /// For a request like the one that was pushed last, which was [`Expected::PLAIN`].
    #[inline(always)]
    pub fn repeat_last(&mut self) {
        self.queue.repeat_last();
    }

    /// For a request whose [`Expected::can_be_counted`].
    pub fn push_counted(&mut self, now: Moment) {
        self.queue.push_counted(now);
    }

    pub fn push_proxy(&mut self, purpose: P, now: Moment) {
        debug_assert!(self.is_matching(), "the reply would reach the client");
        self.queue.push_proxy(purpose, now);
    }

    /// Queues a reply for the client behind those in flight. [`Tracker::take_local`] gives it back.
    pub fn push_local(&mut self, reply: Bytes) {
        debug_assert!(self.in_flight() > 0 && self.can_inject_command());
        self.queue.push_local(reply);
    }

    /// In a transaction, the start of EXEC's reply counts as an unwritten one.
    fn has_unwritten_replies(&self) -> bool {
        let state = &self.state;
        self.in_flight() > 0 || state.tracking || state.subscriptions.any() || state.in_multi
    }

    /// Whether a PING behind a login is sure to get a reply of its own.
    fn can_check_login(&self) -> bool {
        self.pending.mode_switches + self.pending.silences == 0
            && !(self.state.in_multi || self.state.subscriptions.ever_sharded)
    }

    fn stop_matching(&mut self, reason: OpaqueReason) {
        if self.is_matching() {
            self.tracking = ReplyTracking::EndsAfterQueue;
            self.queue.push_opaque(reason);
        }
    }
}

/// Replies.
impl<C: Repeatable, P> Tracker<C, P> {
    /// Says what the reply that starts with the byte `first` will be, or why it cannot be matched.
    pub fn next_reply(&mut self, first: u8) -> Result<NextReply<'_, C, P>, OpaqueReason> {
        use CommandEffect::{Auth, Exec, Subscribe, Takeover, Unsubscribe, ValuePerKey};
        let may_be_message = self.state.is_subscribed_in_resp2() && self.exec.is_none();
        if first == b'>' || (first == b'*' && may_be_message) {
            return Ok(NextReply::PubSub);
        }
        if self.values.is_some() {
            return Ok(NextReply::Client { call: None, needs_bytes: false });
        }
        let is_error = first == b'-';
        if self.is_silence_next() && !is_error && !self.state.in_multi {
            self.accept_silence();
        }
        let queue = if self.exec.is_some() { &self.transaction } else { &self.queue };
        Ok(match queue.front().ok_or(OpaqueReason::UnexpectedReply)? {
            Entry::Client(Sent { expected, call, .. }) => match expected.effect {
                _ if is_error => NextReply::Client { call: Some(call), needs_bytes: true },
                ValuePerKey => NextReply::Array { own_items: 0 },
                Exec => NextReply::Array { own_items: self.own_in_transaction },
                Takeover => return Err(OpaqueReason::Takeover),
                effect => NextReply::Client {
                    call: Some(call),
                    needs_bytes: matches!(effect, Subscribe(_) | Unsubscribe(_) | Auth),
                },
            },
            Entry::Silence if self.state.in_multi => return Err(OpaqueReason::ClientReply),
            Entry::Counted { .. } | Entry::Silence => {
                NextReply::Client { call: None, needs_bytes: is_error }
            }
            Entry::Proxy { purpose, .. } => NextReply::Proxy(purpose),
            Entry::Local(_) => return Err(OpaqueReason::UnexpectedReply),
            Entry::Opaque(reason) => return Err(*reason),
        })
    }

    /// The reply at the front of the queue, if the proxy has it already. Call this after each reply.
    #[inline]
    pub fn take_local(&mut self) -> Option<Bytes> {
        matches!(self.queue.front(), Some(Entry::Local(_))).then_some(())?;
        if let Entry::Local(reply) = self.queue.pop()? { Some(reply) } else { None }
    }

    /// The request that the next reply is for, if it is a plain one, and how many like it are next.
    #[inline(always)]
    pub fn next_plain(&self) -> Option<(&Sent<C>, usize)> {
        self.queue.front_plain()
    }

    /// Takes the replies to `count` of those requests. None of them may be an error.
    #[inline(always)]
    pub fn receive_plain(&mut self, count: usize) {
        debug_assert!(self.accepts_plain_replies());
        self.queue.pop_plain(count);
    }

    #[inline]
    pub fn accepts_plain_replies(&self) -> bool {
        self.state.login == Login::Accepted && !self.is_inside_array()
    }

    /// Call this before [`Tracker::receive`] with a frame whose bytes were kept. If Redis left out
    /// the reply to a login, and the frame answers the PING behind it, this fails the login.
    pub fn take_unanswered_login(&mut self, frame: &[u8], shape: Shape) -> Option<Completed<C>> {
        self.queue.front_client().filter(|sent| sent.expected.needs_login_check())?;
        let answers_login = frame == b"+OK\r\n"
            || shape.kind == b'>'
            || shape.items().is_some_and(|items| items > 2)
            || matches!(error_code(frame), Some(b"WRONGPASS" | b"NOPROTO" | b"ERR"));
        let refusal = Shape { kind: b'-', ..Shape::default() };
        match (!answers_login).then(|| self.complete(refusal, Some(b"WRONGPASS")))? {
            Received::Completed(login) => Some(login),
            _ => None,
        }
    }

    /// Takes the end of a reply. `frame` has its bytes, or at least its first and last ones, if
    /// [`Tracker::next_reply`] asked for them, and is otherwise empty.
    pub fn receive(&mut self, frame: &[u8], shape: Shape) -> Received<C, P> {
        let awaits_confirmation = self.queue.front_client().is_some_and(|sent| {
            use CommandEffect::{Subscribe, Unsubscribe};
            matches!(sent.expected.effect, Subscribe(_) | Unsubscribe(_))
        });
        let may_be_pubsub = self.state.is_subscribed_in_resp2() || awaits_confirmation;
        if shape.kind == b'>' || (shape.kind == b'*' && may_be_pubsub && self.exec.is_none()) {
            match PubSubFrame::parse(frame) {
                Some(pubsub) => return self.receive_pubsub(pubsub, shape),
                None if shape.kind == b'>' => return Received::Other,
                None => {}
            }
        }
        if let Some((whole, left)) = &mut self.values {
            (whole.bytes, *left) = (whole.bytes + shape.bytes, *left - 1);
            return Received::Item;
        }
        let code = error_code(frame);
        if self.is_silence_next() {
            if could_refuse_silence(frame) {
                // The error may be the refusal of CLIENT REPLY, or the reply to a later request.
                self.state.reject(CommandEffect::Reply, None, code.unwrap_or_default());
                self.go_opaque(OpaqueReason::ClientReply);
                return Received::Other;
            }
            self.accept_silence();
        }
        let queue = if self.exec.is_some() { &mut self.transaction } else { &mut self.queue };
        let is_header = shape.kind == b'*' && frame.is_empty();
        let opened = queue.front_client().map(|sent| sent.expected.effect).filter(|_| is_header);
        match (opened, shape.items()) {
            (Some(CommandEffect::ValuePerKey), Some(items @ 1..)) => {
                self.values = Some((shape, items));
            }
            (Some(CommandEffect::Exec), Some(items)) if items != self.transaction.in_flight() => {
                self.go_opaque(OpaqueReason::Transaction);
            }
            (Some(CommandEffect::Exec), Some(1..)) => {
                (self.exec, self.state.in_multi) = (Some(shape), false);
            }
            _ => return self.complete(shape, code),
        }
        Received::Other
    }

    /// The state, and what the caller remembers about the request that Redis has just queued.
    pub fn last_queued(&mut self) -> (&ConnectionState, Option<&mut C>) {
        (&self.state, self.transaction.back_call())
    }

    /// The next request that the last frame, or going opaque, has ended without being its reply.
    pub fn take_settled(&mut self) -> Option<Settled<C>> {
        let is_opaque = self.opaque_reason().is_some();
        let finished_array = match (self.values.take_if(|(_, left)| *left == 0), self.values) {
            (Some((whole, _)), _) => Some(whole),
            (None, None) => self.exec.take_if(|_| self.transaction.in_flight() == 0),
            (None, Some(_)) => None,
        };
        if let Some(Received::Completed(array)) = finished_array.map(|s| self.complete(s, None)) {
            return Some(Settled::Completed(array));
        }
        if !self.is_inside_array() && (is_opaque || !self.state.in_multi) {
            while let Some(entry) = self.transaction.pop() {
                match entry {
                    Entry::Client(Sent { call, .. }) => {
                        return Some(Settled::Queued { call, aborted: !is_opaque });
                    }
                    Entry::Proxy { .. } if is_opaque => return Some(Settled::UnansweredProxy),
                    _ => {}
                }
            }
            self.own_in_transaction = 0;
            self.transaction.shrink();
        }
        while is_opaque && let Some(entry) = self.queue.pop() {
            match entry {
                Entry::Client(sent) => return Some(Settled::Unanswered(sent.call)),
                Entry::Proxy { .. } | Entry::Local(_) => return Some(Settled::UnansweredProxy),
                Entry::Counted { .. } | Entry::Silence | Entry::Opaque(_) => {}
            }
        }
        None
    }

    /// Call this between replies. It gives back the memory of a burst, and goes opaque if the last
    /// reply that can be matched has come.
    #[inline]
    pub fn end_batch(&mut self) {
        self.queue.shrink();
        if let Some(&Entry::Opaque(reason)) = self.queue.front() {
            self.go_opaque(reason);
        }
    }

    /// Gives up matching replies. [`Tracker::take_settled`] then gives the requests in flight.
    pub fn go_opaque(&mut self, reason: OpaqueReason) {
        if self.opaque_reason().is_some() {
            return;
        }
        for entry in self.transaction.iter().chain(self.queue.iter()) {
            if let Entry::Client(sent) = entry {
                self.pending.unknown.add(sent.expected.effect);
            }
        }
        self.pending.forget_requests();
        (self.tracking, self.exec, self.values) = (ReplyTracking::Opaque(reason), None, None);
    }

    fn is_silence_next(&self) -> bool {
        self.exec.is_none() && matches!(self.queue.front(), Some(Entry::Silence))
    }

    fn accept_silence(&mut self) {
        self.queue.pop();
        self.pending.silences -= 1;
    }

    fn receive_pubsub(&mut self, frame: PubSubFrame, shape: Shape) -> Received<C, P> {
        let PubSubFrame::Confirmation { subscribed, channel, count } = frame else {
            return Received::Message;
        };
        let left = self.state.subscriptions.confirm(channel, count);
        if self.is_silence_next() && self.in_flight() > 0 {
            self.accept_silence();
        }
        let confirmed = match subscribed {
            true => CommandEffect::Subscribe(channel),
            false => CommandEffect::Unsubscribe(channel),
        };
        let front = self.queue.front_client().filter(|sent| sent.expected.effect == confirmed);
        let Some(Sent { expected, .. }) = front else { return Received::Other };
        let is_last = match expected.details.as_mut().and_then(|all| all.confirmations.as_mut()) {
            Some(due) => {
                *due -= 1;
                *due == 0
            }
            None => left == 0,
        };
        self.confirmed_bytes += shape.bytes;
        if !is_last {
            return Received::Other;
        }
        let bytes = std::mem::take(&mut self.confirmed_bytes);
        self.complete(Shape { bytes, ..shape }, None)
    }

    /// The request at the front has its whole reply.
    fn complete(&mut self, shape: Shape, code: Option<&[u8]>) -> Received<C, P> {
        let in_transaction = self.exec.is_some();
        let is_queued = self.state.in_multi && shape == QUEUED && !in_transaction;
        match if in_transaction { self.transaction.pop() } else { self.queue.pop() } {
            Some(Entry::Client(sent)) => {
                let Sent { expected, .. } = &sent;
                if !in_transaction {
                    self.pending.received(expected.effect);
                }
                match code.or(shape.is_error().then_some(&[])) {
                    _ if is_queued => return self.enqueue(sent),
                    Some(code) => self.state.reject(expected.effect, expected.change(), code),
                    None => self.state.accept(expected.effect, expected.change()),
                }
                return Received::Completed(Completed { sent, shape, in_transaction });
            }
            Some(Entry::Counted { sent_at, .. }) if is_queued => {
                self.transaction.push_counted(sent_at);
            }
            Some(Entry::Counted { .. }) => {}
            Some(Entry::Proxy { purpose, sent_at }) if is_queued => {
                self.transaction.push_proxy(purpose, sent_at);
                self.own_in_transaction += 1;
            }
            Some(Entry::Proxy { purpose, sent_at }) => {
                let is_demanded = code == Some(b"NOAUTH");
                self.state.login = if is_demanded { Login::Demanded } else { Login::Accepted };
                return Received::Proxy { purpose, sent_at };
            }
            Some(Entry::Opaque(reason)) => self.go_opaque(reason),
            Some(Entry::Local(_) | Entry::Silence) | None => {
                self.go_opaque(OpaqueReason::UnexpectedReply)
            }
        }
        Received::Other
    }

    fn enqueue(&mut self, sent: Sent<C>) -> Received<C, P> {
        use CommandEffect::{Reply, Subscribe, Unsubscribe};
        self.state.queued.add(sent.expected.effect);
        // These make EXEC's reply hold more or fewer items than it declares.
        if matches!(sent.expected.effect, Subscribe(_) | Unsubscribe(_) | Reply) {
            self.go_opaque(OpaqueReason::Transaction);
        } else if self.transaction.is_overflowing() {
            self.go_opaque(OpaqueReason::Overflow);
        }
        if self.transaction.is_full() && sent.expected.can_be_counted() {
            self.transaction.push_counted(sent.sent_at);
            return Received::Forgotten(sent.call);
        }
        self.transaction.push_client(sent);
        Received::Queued
    }
}

/// Whether CLIENT REPLY could get this reply: an error about it, or about the server's state.
fn could_refuse_silence(frame: &[u8]) -> bool {
    match error_code(frame) {
        Some(b"ERR" | b"NOPERM") => {
            frame.windows(6).any(|word| word.eq_ignore_ascii_case(b"client"))
        }
        code => code != Some(b"WRONGTYPE"),
    }
}
