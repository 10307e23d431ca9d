//! Chooses between a shared connection and one of the client's own, with `--multiplex`.
//!
//! A client logs in and shakes hands over a connection of its own, so that Redis judges all of that.
//! It then gives the connection up, and gets a new one when it needs it. The route changes only when
//! no reply is in flight, so the client's requests keep their order.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tracing::warn;

use super::decision::{Action, Decision, ExchangeKind, Incoming, Until};
use super::shareable::{Class, class_of};
use super::view::View;
use super::window::Window;
use crate::clock::Moment;
use crate::command::Command;
use crate::policy::Stage;
use crate::protocol::{
    CommandEffect, CommandFlags, ConnectionState, Credentials, Login, StateChange,
};
use crate::resp::{Pipeline, error_reply};
use crate::stats::Handling;

/// A larger request or reply would hold up the other clients of a shared connection.
const MAX_SHARED_BYTES: usize = 64 << 10;
/// A client with this much waiting batches by itself, and gains nothing by sharing.
const BULK_BYTES: usize = 256 << 10;
/// A client that needs a connection of its own this often keeps it.
const MAX_MOVES: u32 = 32;
const MOVES_PERIOD: Duration = Duration::from_secs(10);
/// A client whose last request was part of a handshake shares once it has been quiet for this long.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(1);

/// Clients may share a connection if they agree in all of this.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct PoolKey {
    credentials: Option<Credentials>,
    db: u32,
    resp3: bool,
}

impl PoolKey {
    pub(super) fn of(state: &ConnectionState) -> Self {
        Self { credentials: state.credentials.clone(), db: state.db, resp3: state.resp3 }
    }

    /// The requests that put a new connection in this state.
    pub fn handshake(&self) -> Pipeline {
        let mut requests = Pipeline::default();
        self.credentials.iter().for_each(|credentials| credentials.write_auth(&mut requests));
        if self.resp3 {
            requests.push(&["HELLO", "3"]);
        }
        if self.db != 0 {
            requests.push(&["SELECT", &self.db.to_string()]);
        }
        requests
    }
}

#[derive(Default)]
pub(super) struct Router {
    /// What Redis has accepted from CLIENT SETNAME and CLIENT SETINFO, whole.
    name: Vec<u8>,
    library: Vec<u8>,
    library_version: Vec<u8>,
    /// The user of the login that Redis last accepted. Empty for `default`.
    user: Vec<u8>,
    /// The login that waits for a connection of the client's own.
    next_login: Option<Credentials>,
    has_own_connection: bool,
    /// The client keeps its own connection from now on.
    is_pinned: bool,
    /// From when the client may give up its own connection.
    may_share_at: Moment,
    has_written: bool,
    /// A WAIT on the present connection would know nothing of some of the client's writes.
    has_written_elsewhere: bool,
    /// The client had not read all of its replies when this batch of requests began.
    has_unread_replies: bool,
    window: Window,
    is_window_open: bool,
    moves: u32,
    moves_since: Moment,
}

impl Router {
    /// Whether the client has no connection of its own.
    #[inline]
    pub fn is_multiplexed(&self) -> bool {
        !self.has_own_connection
    }

    /// A client that has unread replies sends no more over a shared connection until it has read.
    #[inline]
    pub fn start_batch(&mut self, has_unread_replies: bool) {
        self.has_unread_replies = has_unread_replies;
    }

    /// What must happen before the request can be planned and sent, if anything.
    #[inline]
    pub fn route(&mut self, incoming: &Incoming, view: View) -> Option<Decision> {
        let Incoming { command, request, stage, .. } = incoming;
        let flags = CommandFlags::of(*command);
        let effect = flags.effect(*command, request);
        let class = class_of(*command, effect, request);
        if effect == CommandEffect::Quit && self.is_multiplexed() {
            return Some(Decision::Act(Action::Close(b"+OK\r\n".to_vec(), Handling::Forwarded)));
        }
        self.is_pinned |= class == Class::Stateful
            || *stage != Stage::Whole
            || request.wire_len() > MAX_SHARED_BYTES
            || (flags.writes && view.ctx.shared.writes_stay_private.load(Relaxed));
        self.may_share_at = match class {
            Class::Stateless => Moment(0),
            Class::Handshake | Class::Stateful => view.ctx.now + HANDSHAKE_TIMEOUT,
        };
        if self.is_multiplexed() {
            if self.is_pinned || class != Class::Stateless || view.state().login != Login::Accepted
            {
                let login = StateChange::of(effect, request).and_then(|change| change.login);
                let is_same_user =
                    |login: &Credentials| login.user() == &view.state().client.user[..];
                // Another user's login must not take effect unless the request itself is sure to.
                let is_sure = effect == CommandEffect::Auth
                    && request.count() <= 3
                    && !view.ctx.policy.may_refuse(*command);
                let is_renewal = view.state().credentials.is_some();
                self.next_login =
                    login.filter(|login| is_renewal && (is_sure || is_same_user(login)));
                return Some(Until::OwnConnection.required());
            }
            if !self.is_window_open
                && (self.has_unread_replies || !self.window.has_room(view.tracker.in_flight()))
            {
                return Some(Until::Window.required());
            }
            self.window.send(request.wire_len());
        }
        self.has_written |= flags.writes;
        None
    }

    /// What takes the place of forwarding a WAIT that would know nothing of some earlier writes.
    #[inline]
    pub fn guard_durability(&self, incoming: &Incoming, view: View) -> Option<Decision> {
        let Incoming { command, request, stage, .. } = incoming;
        let is_wait =
            || CommandFlags::of(*command).effect(*command, request) == CommandEffect::Durability;
        (self.has_written_elsewhere && is_wait()).then(|| match command.name() {
            "wait" if *stage == Stage::Whole => Decision::Exchange(ExchangeKind::Barrier),
            _ => refuse_wait(*command, view),
        })
    }

    /// Learns from a state change that Redis has accepted. `change` is `None` if it is not one that
    /// can be repeated on another connection.
    pub fn on_accepted(&mut self, change: Option<&StateChange>, db: u32) {
        let Some(change) = change else { return self.is_pinned = true };
        if let Some(login) = &change.login {
            let user = Some(login.user()).filter(|user| *user != b"default").unwrap_or_default();
            // Another user may lack the rights that it takes to repeat what this one has set up.
            let is_set_up = db != 0 || !self.library.is_empty() || !self.library_version.is_empty();
            self.is_pinned |= is_set_up && user != self.user;
            self.user = user.to_vec();
        }
        for (new, kept) in [
            (&change.name, &mut self.name),
            (&change.library, &mut self.library),
            (&change.library_version, &mut self.library_version),
        ] {
            if let Some(new) = new {
                kept.clone_from(new);
            }
        }
    }

    /// Redis may apply part of a HELLO that it refuses, such as its SETNAME. That could not be
    /// repeated on another connection.
    pub fn on_refused(&mut self, state: &ConnectionState) {
        self.is_pinned |= state.unknown.client;
    }

    /// Lets all that is held be sent at once, because the client has left.
    pub fn open_window(&mut self) {
        self.is_window_open = true;
    }

    /// Whether a client that waits for room in its window should stop sharing instead.
    pub fn pins_for_backlog(&mut self, held_bytes: usize) -> bool {
        self.is_pinned |= held_bytes > BULK_BYTES;
        held_bytes > BULK_BYTES
    }

    /// Notes bytes that came over a shared connection. `is_waiting` says that requests wait for room.
    #[inline]
    pub fn on_shared_replies(&mut self, bytes: usize, in_flight: u64, is_waiting: bool) {
        self.window.receive(bytes);
        if in_flight == 0 {
            self.is_pinned |= self.window.average() > MAX_SHARED_BYTES;
            self.window.close(is_waiting);
        }
    }

    /// The handshakes that make a new connection the client's own, in the order to try them.
    ///
    /// A client that is about to log in again may be renewing a token that has expired. So its new
    /// login is tried too. If that is wrong, the old one lets Redis itself say so.
    pub fn handshakes(&self, state: &ConnectionState) -> Vec<Pipeline> {
        let present = PoolKey::of(state);
        let renewed =
            self.next_login.clone().map(|login| PoolKey { credentials: Some(login), ..present });
        let mut keys = Vec::from_iter(renewed.into_iter().chain([present]));
        keys.dedup();
        // Unlike CLIENT SETNAME, HELLO needs no right.
        let labels = [
            (["HELLO", if state.resp3 { "3" } else { "2" }, "SETNAME"], &self.name),
            (["CLIENT", "SETINFO", "LIB-NAME"], &self.library),
            (["CLIENT", "SETINFO", "LIB-VER"], &self.library_version),
        ];
        let with_labels = |key: &PoolKey| {
            let mut requests = key.handshake();
            for ([first, second, third], label) in
                labels.iter().filter(|(_, label)| !label.is_empty())
            {
                requests.push(&[first.as_bytes(), second.as_bytes(), third.as_bytes(), label]);
            }
            requests
        };
        keys.iter().map(with_labels).collect()
    }

    /// The client now has a connection of its own, on which its handshake was accepted.
    pub fn use_own_connection(&mut self, now: Moment) {
        if now.since(self.moves_since) > MOVES_PERIOD {
            (self.moves, self.moves_since) = (0, now);
        }
        self.moves += 1;
        self.is_pinned |= self.moves > MAX_MOVES;
        self.change_route(true);
    }

    /// From when the client could give up its own connection, if nothing else keeps it.
    #[inline]
    pub fn may_share_at(&self) -> Option<Moment> {
        (self.has_own_connection && !self.is_pinned).then_some(self.may_share_at)
    }

    pub fn share(&mut self) {
        self.change_route(false);
    }

    fn change_route(&mut self, to_own: bool) {
        (self.has_own_connection, self.next_login) = (to_own, None);
        self.has_written_elsewhere |= std::mem::take(&mut self.has_written);
    }
}

/// For a WAIT that cannot be made to cover earlier writes. Writes are no longer shared from then on,
/// so the client's next try works.
pub(super) fn refuse_wait(command: Command, view: View) -> Decision {
    let shared = view.ctx.shared;
    shared.health.refused_waits_total.fetch_add(1, Relaxed);
    if !shared.writes_stay_private.swap(true, Relaxed) {
        warn!(
            "refused a {command} that could not cover writes sent over a shared connection; \
             writes are not shared any more until keyweir is restarted"
        );
    }
    let error = error_reply(&format!(
        "ERR keyweir: {command} cannot confirm the writes that --multiplex sent over another \
         connection. Writes are no longer shared: reconnect, and write again"
    ));
    Decision::Act(Action::Close(error, Handling::Refused))
}
