//! Decides, for one connection, whether a read is answered from the cache or from another's flight.
//!
//! The cache knows which replies are valid. This knows which of them would be right for this client:
//!
//! - A reply never overtakes the client's own writes, or a change of its user or database.
//! - The client never gets an older value than one that it has seen.
//! - Inside MULTI, under WATCH and with the client's own tracking, the read must reach Redis.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;

use super::decision::{Action, Decision, Edit, Incoming, Until, Wait, WaitKind};
use super::sent_reads::{SentRead, SentReads};
use super::view::View;
use super::waits::{Position, Waits};
use crate::cache::{Flight, Found, Impact, Lead, Read, Scope, ScopeKey, SharedReply, key_id};
use crate::client::Client;
use crate::clock::Moment;
use crate::hash;
use crate::policy::{CacheResult, Rule, Stage};
use crate::protocol::{Login, UnknownIdentity};
use crate::stats::Handling;

/// A client with this much unread gets no further reply from memory until it has read.
const MAX_UNREAD: usize = 256 << 10;
/// Beyond this many keys, a client is taken to have seen every key.
const MAX_NOTES: usize = 1024;
/// Redis's `timeout` closes a connection that it takes to be idle. So a client's read goes to Redis
/// if none of its requests has for this long.
const MAX_SILENCE: Duration = Duration::from_secs(20);

/// What the read at the front is waiting for.
enum Awaited {
    Flight(Rc<Flight>),
    /// The next PONG on the tracking connection, which has had this many.
    Pong(u64),
}

/// What only a connection needs that has had a read matched by `cache` or `coalesce`.
#[derive(Default)]
struct Notes {
    /// Its scope, and the client that this was looked up for.
    scope: Option<(Rc<Scope>, Arc<Client>)>,
    awaited: Option<Awaited>,
    /// The flight that answered, or will answer, its last request, and how many it had sent by then.
    previous: Option<(Rc<Flight>, u64)>,
    sent: SentReads,
    /// When it last got each of these keys from Redis without the cache learning the value.
    seen_at: HashMap<u64, Moment>,
    all_seen_at: Moment,
}

#[derive(Default)]
pub(super) struct ReadSharer {
    notes: Option<Box<Notes>>,
    /// Identifies the address that the connection's requests go to.
    server: u64,
    /// The number of the reply to its last write.
    last_write: u64,
    /// When it last got any reply. A shared reply must have been asked for after that.
    replied_at: Moment,
    /// When it last got a reply from Redis itself.
    heard_at: Moment,
    /// The most that was done by requests whose replies are not matched to them.
    unmatched: Impact,
}

impl ReadSharer {
    /// `max_age` is `None` for `coalesce`.
    #[inline]
    pub fn plan(
        &mut self,
        rule: &Rule,
        max_age: Option<Duration>,
        incoming: &Incoming,
        waits: &Waits,
        view: View,
    ) -> Decision {
        let (Incoming { command, request, .. }, ctx) = (*incoming, view.ctx);
        let hash = hash::of_bytes(request.wire());
        let notes = self.notes.get_or_insert_default();
        let awaited = notes.awaited.take();
        if !(view.tracker.received() >= self.last_write && may_share(view)) {
            return notes.forward(rule, hash, None, CacheResult::Bypass, view);
        }
        let (scope, client) = notes.take_scope(self.server, view);
        let max_age = max_age.filter(|_| ctx.policy.uses_cache());
        let read =
            Read { scope: &scope, resp3: view.state().resp3, command, request, hash, max_age };
        let mut decision = self.plan_read(rule, &read, awaited, waits, view);
        if let Decision::Act(Action::SharedReply { reply, handling: Handling::Cached, repeats }) =
            &mut decision
            && incoming.behind.starts_with(request.wire())
        {
            *repeats = count_repeats(incoming, reply, waits.position(), view);
            rule.count_repeated_hits(*repeats);
        }
        self.notes.get_or_insert_default().scope = Some((scope, client));
        decision
    }

    #[inline]
    fn plan_read(
        &mut self,
        rule: &Rule,
        read: &Read,
        awaited: Option<Awaited>,
        waits: &Waits,
        view: View,
    ) -> Decision {
        let (notes, tracker, now) =
            (self.notes.get_or_insert_default(), view.tracker, view.ctx.now);
        let cache = &mut view.ctx.reads.borrow_mut();
        cache.follow_policy(view.ctx.policy, now);
        let Position { arrived, unwritten_bytes, queued_bytes, .. } = waits.position();
        if unwritten_bytes + queued_bytes >= MAX_UNREAD {
            return match waits.may_continue(WaitKind::Optional) && unwritten_bytes > 0 {
                true => Decision::Wait(Wait {
                    until: Until::ClientReads,
                    kind: WaitKind::Optional,
                    deadline: None,
                }),
                false => notes.forward(rule, read.hash, None, CacheResult::Bypass, view),
            };
        }
        // An identical read that is still in flight on this connection may get a newer value.
        let own = notes.sent.get(read.hash, tracker.received());
        let seems_idle = tracker.in_flight() == 0 && self.heard_at + MAX_SILENCE <= now;
        let seen_at = |key| {
            notes.seen_at.get(&key).map_or(notes.all_seen_at, |at| notes.all_seen_at.max(*at))
        };
        let Found { reply, needs_refresh, flight, is_unshared } = cache.look_up(read, now, seen_at);
        let awaited_flight =
            if let Some(Awaited::Flight(flight)) = awaited { Some(flight) } else { None };
        let wait = |until, deadline| {
            Decision::Wait(Wait { until, kind: WaitKind::Optional, deadline: Some(deadline) })
        };

        let must_ask = own.is_some() || seems_idle || (needs_refresh && flight.is_none());
        if let Some(reply) = reply.filter(|_| !must_ask) {
            if cache.has_caught_up(read.scope, arrived.max(self.replied_at)) {
                (notes.previous, self.replied_at) = (None, now);
                return serve(rule, reply, awaited_flight.is_some());
            }
            if waits.may_begin(WaitKind::Optional) {
                cache.catch_up(read.scope, waits.waker(), now);
                notes.awaited = Some(Awaited::Pong(read.scope.pongs()));
                return wait(Until::SharedRead, read.scope.deadline(now));
            }
        }
        // The reply to a flight is as good as the client's own if the flight was sent after the read
        // arrived, and after the client's earlier requests had run, unless it was the flight for those.
        let previous = notes.previous.take().filter(|(_, sent)| *sent == tracker.sent());
        let previous = previous
            .map(|(flight, _)| flight)
            .filter(|one| one.read == read.id() && one.sent_at >= arrived);
        let is_recent = |flight: &Rc<Flight>| flight.sent_at >= arrived.max(self.replied_at);
        for candidate in
            previous.iter().chain(awaited_flight.iter().filter(|flight| is_recent(flight)))
        {
            if let Some(reply) = candidate.reply().filter(|_| tracker.in_flight() == 0) {
                (notes.previous, self.replied_at) =
                    (Some((Rc::clone(candidate), tracker.sent())), now);
                return serve(rule, reply, true);
            }
        }
        let Some(flight) = flight else {
            let login = view.state().credentials.as_ref();
            let is_first_in_line = tracker.in_flight() == 0 && unwritten_bytes == 0;
            let lead =
                if is_unshared { None } else { cache.lead(read, is_first_in_line, login, now) };
            return notes.forward(rule, read.hash, lead, CacheResult::Miss, view);
        };
        let is_worth_waiting = match own {
            _ if seems_idle => false,
            Some(SentRead { led_at, .. }) => {
                led_at == Some(flight.sent_at) && (flight.will_be_stored || previous.is_some())
            }
            None => flight.is_first_in_line && (flight.will_be_stored || tracker.in_flight() == 0),
        };
        if !(is_worth_waiting && waits.may_begin(WaitKind::Optional)) {
            return notes.forward(rule, read.hash, None, CacheResult::Miss, view);
        }
        flight.wake_when_over(waits.waker());
        notes.previous = previous.map(|flight| (flight, tracker.sent()));
        let deadline = flight.deadline;
        notes.awaited = Some(Awaited::Flight(flight));
        wait(Until::SharedRead, deadline)
    }

    /// Notes a request that the policy has let through. A `cache` rule with a rate may match the
    /// same read next time, and must then know what the client has seen.
    #[inline]
    pub fn note_forwarded(&mut self, incoming: &Incoming, view: View) {
        let Incoming { command, request, stage, .. } = incoming;
        if view.ctx.policy.uses_cache()
            && *stage == Stage::Whole
            && Impact::of(*command) == Impact::Reads
        {
            let hash = hash::of_bytes(request.wire());
            self.notes.get_or_insert_default().note_sent(hash, None, view);
        }
    }

    /// Whether the flight or the PING that the read at the front waits for is over.
    pub fn is_wait_over(&self) -> bool {
        let Some(notes) = &self.notes else { return true };
        match (&notes.awaited, &notes.scope) {
            (Some(Awaited::Flight(flight)), _) => flight.is_over(),
            (Some(Awaited::Pong(pongs)), Some((scope, _))) => scope.pongs() != *pongs,
            _ => true,
        }
    }

    pub fn set_server(&mut self, server: u64) {
        self.server = server;
    }

    /// Notes a write whose reply will have this number.
    #[inline]
    pub fn note_write(&mut self, reply: u64) {
        self.last_write = reply;
    }

    /// Notes a request whose reply will not be matched to it.
    pub fn note_unmatched(&mut self, impact: Impact) {
        self.unmatched = self.unmatched.max(impact);
    }

    /// Tells the cache what a request has done. Call it before the end of the reply is relayed.
    /// `keys` are the [`key_id`]s of its keys.
    #[inline]
    pub fn on_completed(&mut self, impact: Impact, keys: impl Iterator<Item = u64>, view: View) {
        let writes = &view.ctx.shared.cache.writes;
        match (impact, &mut self.notes) {
            (Impact::None, _) | (Impact::Reads, None) => {}
            (Impact::Reads, Some(notes)) => {
                let cache = view.ctx.reads.borrow();
                for key in keys.filter(|&key| cache.is_tracked(key)) {
                    notes.note_seen(key, view.ctx.now);
                }
            }
            (Impact::WritesKeys, _) => keys.for_each(|key| writes.note_write(key)),
            (Impact::WritesUnknownKeys, _) => writes.note_unknown_write(),
            (Impact::Everything, _) => writes.invalidate_everything(),
        }
    }

    /// The same for a request that an exchange has answered, which no remedy may have seen.
    pub fn on_exchanged<'k>(
        &mut self,
        impact: Impact,
        keys: impl Iterator<Item = &'k [u8]>,
        view: View,
    ) {
        if view.ctx.policy.uses_cache() {
            self.notes.get_or_insert_default();
            self.on_completed(impact, keys.map(key_id), view);
        }
    }

    /// Call this after each batch of replies, before they are relayed. Any of them may acknowledge a
    /// request whose reply is not matched.
    #[inline]
    pub fn on_replies(&mut self, view: View) {
        (self.replied_at, self.heard_at) = (view.ctx.now, view.ctx.now);
        if self.unmatched == Impact::None {
            return;
        }
        if let Some(notes) = &mut self.notes {
            notes.all_seen_at = view.ctx.now;
        }
        let impact = if self.unmatched == Impact::WritesKeys {
            Impact::WritesUnknownKeys
        } else {
            self.unmatched
        };
        self.on_completed(impact, std::iter::empty(), view);
        if view.tracker.in_flight() == 0 && view.tracker.can_inject_command() {
            self.unmatched = Impact::None;
        }
    }

    /// Lets go of the last flight's reply. Only a request that has arrived already could share it.
    #[inline]
    pub fn forget_flight(&mut self) {
        if let Some(notes) = &mut self.notes {
            notes.previous = None;
        }
    }
}

impl Notes {
    #[inline]
    fn take_scope(&mut self, server: u64, view: View) -> (Rc<Scope>, Arc<Client>) {
        let state = view.state();
        let is_current = |(scope, client): &(Rc<Scope>, Arc<Client>)| {
            let key = &scope.key;
            Arc::ptr_eq(client, &state.client)
                && (key.server, key.db, key.is_read_only) == (server, state.db, state.is_read_only)
        };
        self.scope.take().filter(is_current).unwrap_or_else(|| {
            let user = state.credentials.as_ref().map(|login| login.user().to_vec());
            let key = ScopeKey {
                node: view.ctx.node,
                server,
                user,
                db: state.db,
                is_read_only: state.is_read_only,
            };
            (view.ctx.reads.borrow_mut().scope(key), Arc::clone(&state.client))
        })
    }

    fn forward(
        &mut self,
        rule: &Rule,
        hash: u64,
        lead: Option<Lead>,
        result: CacheResult,
        view: View,
    ) -> Decision {
        rule.count_result(result);
        self.note_sent(hash, lead.as_ref().map(|lead| lead.flight.sent_at), view);
        let reply = view.tracker.sent() + 1;
        self.previous = lead.as_ref().map(|lead| (Rc::clone(&lead.flight), reply));
        Decision::Act(Action::Forward(lead.map_or(Edit::None, |lead| Edit::Lead(Box::new(lead)))))
    }

    #[inline]
    fn note_sent(&mut self, hash: u64, led_at: Option<Moment>, view: View) {
        let read = SentRead { reply: view.tracker.sent() + 1, led_at };
        self.sent.insert(hash, read, view.tracker.received());
    }

    fn note_seen(&mut self, key: u64, now: Moment) {
        if self.seen_at.len() >= MAX_NOTES {
            (self.seen_at, self.all_seen_at) = (HashMap::default(), now);
        }
        self.seen_at.insert(key, now);
    }
}

/// Whether Redis would answer this client's read just as it answers another's of the same scope, and
/// need not hear of it.
#[inline]
fn may_share(view: View) -> bool {
    let (state, tracker) = (view.state(), view.tracker);
    state.login == Login::Accepted
        && tracker.can_inject_command()
        && !(state.watching
            || tracker.may_get_pushes()
            || tracker.may_be_blocked()
            || !tracker.has_room_for(1))
        && tracker.unknown_identity() == UnknownIdentity::default()
}

/// How many of the next requests are the same read, and may get the same cache hit without being
/// planned. A client library that pipelines by itself sends many of those while a key is hot.
fn count_repeats(incoming: &Incoming, reply: &SharedReply, at: Position, view: View) -> usize {
    // If the read has waited, those behind it may have arrived after a script's write.
    let is_fresh = at.arrived == view.ctx.now && view.tracker.in_flight() == 0;
    if !(is_fresh && view.ctx.policy.is_repeatable(incoming.command)) {
        return 0;
    }
    let room = MAX_UNREAD.saturating_sub(at.unwritten_bytes + 1) / reply.bytes.len().max(1);
    let wire = incoming.request.wire();
    incoming.behind.chunks(wire.len().max(1)).take(room).take_while(|next| *next == wire).count()
}

#[inline]
fn serve(rule: &Rule, reply: Rc<SharedReply>, has_waited_for_flight: bool) -> Decision {
    let (result, handling) = match has_waited_for_flight {
        true => (CacheResult::Coalesced, Handling::Coalesced),
        false => (CacheResult::Hit, Handling::Cached),
    };
    rule.count_result(result);
    Decision::Act(Action::SharedReply { reply, handling, repeats: 0 })
}
