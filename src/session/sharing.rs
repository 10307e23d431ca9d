//! Which of a client's requests may go over a shared connection, with `--multiplex`.
//!
//! A client logs in and shakes hands over a connection of its own, so that Redis judges all of it.
//! It changes connection only when no reply is owed, so its order holds.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::BufMut;

use super::Session;
use super::barrier::Barrier;
use super::change::{Change, Credentials};
use super::common::Turn;
use super::judge::{Plan, Until};
use super::requests::HELD_REQUEST;
use super::role::{Role, Traits};
use super::state::Login;
use super::task::Errand;
use super::window::Window;
use crate::clock::Moment;
use crate::command::{Command, CommandMap};
use crate::policy::{Stage, UnknownIdentity};
use crate::resp::{Request, write_request};

/// A client with this much waiting batches by itself, and gains nothing by sharing.
const BULK_BYTES: usize = 256 << 10;
/// A client that needs a connection of its own this often keeps it.
const MAX_MOVES: u32 = 32;
const MOVES_PERIOD: Duration = Duration::from_secs(10);

/// All that Redis knows of a client that can share, and that its requests' meaning depends on.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Standing {
    login: Option<Credentials>,
    db: u32,
    resp3: bool,
}

impl Standing {
    /// Writes the requests that put a new connection in this standing. Returns how many they are.
    pub fn write_handshake(&self, out: &mut impl BufMut) -> usize {
        let db = self.db.to_string();
        let auth = self.login.iter().map(|login| {
            [Some(&b"AUTH"[..]), login.user.as_deref(), Some(&login.password)]
                .into_iter()
                .flatten()
                .collect()
        });
        let hello = self.resp3.then(|| vec![&b"HELLO"[..], b"3"]);
        let select = (self.db != 0).then(|| vec![&b"SELECT"[..], db.as_bytes()]);
        auth.chain(hello).chain(select).map(|args: Vec<_>| write_request(out, &args)).count()
    }
}

#[derive(Default)]
pub(super) struct Sharing {
    standing: Standing,
    name: Vec<u8>,
    library: Vec<u8>,
    library_version: Vec<u8>,
    has_own_connection: bool,
    /// The client keeps its own connection from now on.
    pinned: bool,
    /// The last request could have been shared, so the handshake is over.
    handshake_done: bool,
    wrote: bool,
    /// A WAIT on the present connection would know nothing of some of the client's writes.
    wrote_elsewhere: bool,
    window: Window,
    moves: u32,
    moves_since: Moment,
}

impl Sharing {
    pub fn accept(&mut self, role: Role, change: Option<&Change>) {
        let Some(change) = change else { return self.pinned |= role.unsettles() };
        let standing = &mut self.standing;
        // Another user may lack the rights that it takes to repeat what this one has set up.
        let user = |login: &Credentials| login.user.clone().filter(|user| user != b"default");
        let is_another = |login| user(login) != standing.login.as_ref().and_then(user);
        let is_set_up =
            standing.db != 0 || !self.library.is_empty() || !self.library_version.is_empty();
        self.pinned |= is_set_up && change.login.as_ref().is_some_and(is_another);
        standing.db = change.db.unwrap_or(standing.db);
        standing.resp3 = change.resp3.unwrap_or(standing.resp3);
        standing.login = change.login.clone().or(standing.login.take());
        for (new, kept) in [
            (&change.name, &mut self.name),
            (&change.library, &mut self.library),
            (&change.library_version, &mut self.library_version),
        ] {
            *kept = new.clone().unwrap_or(std::mem::take(kept));
        }
    }

    fn change_connection(&mut self, to_own: bool) {
        self.has_own_connection = to_own;
        self.wrote_elsewhere |= std::mem::take(&mut self.wrote);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    /// Leaves no trace on the connection, and gets one reply without blocking.
    Stateless,
    /// Its effect can be repeated on another connection.
    Handshake,
    Stateful,
}

static CLASSES: LazyLock<CommandMap<Class>> =
    LazyLock::new(|| {
        const DATA: [&str; 10] = [
            "bitmap",
            "geo",
            "hash",
            "hyperloglog",
            "keyspace",
            "list",
            "set",
            "sortedset",
            "stream",
            "string",
        ];
        CommandMap::new(|command| match command.name() {
            "auth" | "hello" | "select" | "client|setname" | "client|setinfo"
            | "client|getname" => Class::Handshake,
            // Not scripts: some servers leave CRLF in their errors, which splits one reply into two.
            "ping" | "echo" | "time" | "info" | "role" | "publish" | "spublish"
            | "memory|usage" | "command" | "cluster|slots" | "cluster|shards" | "cluster|nodes"
            | "cluster|info" => Class::Stateless,
            "migrate" | "restore-asking" => Class::Stateful,
            _ if DATA.iter().any(|category| command.is_in(category)) => Class::Stateless,
            _ => Class::Stateful,
        })
    });

fn class_of(command: Command, role: Role, request: &Request) -> Class {
    match CLASSES[command] {
        Class::Stateless if role.blocks() || role.unsettles() || role == Role::OneShot => {
            Class::Stateful
        }
        Class::Stateless if may_get_two_replies(command, request) => Class::Stateful,
        _ if command.has_subcommands() && request.is(1, "maint_notifications") => Class::Handshake,
        class => class,
    }
}

/// Redis 8.8.0 answers a SET with GET and a malformed digest with both the value and an error.
#[inline]
fn may_get_two_replies(command: Command, request: &Request) -> bool {
    let compares = |index| request.is(index, "ifdeq") || request.is(index, "ifdne");
    request.count() > 5 && command.name() == "set" && (3..request.seen()).any(compares)
}

impl Session {
    /// What must happen before the request can be judged and sent, if anything.
    #[inline]
    pub(super) fn route(
        &mut self,
        command: Command,
        request: &Request,
        stage: Stage,
        turn: &Turn,
    ) -> Option<Plan> {
        let has_room = self.has_room();
        let sharing = self.sharing.as_mut()?;
        let traits = Traits::of(command);
        let role = traits.role(command, request);
        let class = class_of(command, role, request);
        if role == Role::Quit && !sharing.has_own_connection {
            return Some(Plan::Close(b"+OK\r\n".to_vec()));
        }
        sharing.pinned |= class == Class::Stateful
            || stage != Stage::Whole
            || request.wire_len() > HELD_REQUEST
            || (traits.writes && turn.common.writes_stay_private.load(Relaxed));
        sharing.handshake_done = class == Class::Stateless;
        if !sharing.has_own_connection {
            if sharing.pinned || class != Class::Stateless || self.state.login != Login::Accepted {
                return Some(Plan::Wait(Until::OwnConnection));
            }
            if !has_room {
                return Some(Plan::Wait(Until::Room));
            }
            sharing.window.send(request.wire_len());
        }
        sharing.wrote |= traits.writes;
        None
    }

    /// What takes the place of forwarding a WAIT that would know nothing of some earlier writes.
    #[inline]
    pub(super) fn guard_durability(
        &self,
        command: Command,
        request: &Request,
        stage: Stage,
        turn: &Turn,
    ) -> Option<Plan> {
        self.sharing.as_ref().filter(|sharing| sharing.wrote_elsewhere)?;
        (Traits::of(command).role(command, request) == Role::Durability).then(|| {
            match command.name() {
                "wait" if stage == Stage::Whole => Plan::Run(Errand::Barrier),
                _ => Barrier::refuse(command, turn),
            }
        })
    }

    /// Whether the client has no upstream connection of its own.
    #[inline]
    pub fn is_sharing(&self) -> bool {
        self.sharing.as_ref().is_some_and(|sharing| !sharing.has_own_connection)
    }

    fn has_room(&self) -> bool {
        let fits = |sharing: &Sharing| sharing.window.has_room(self.ledger.owed());
        self.to_client.is_empty() && self.sharing.as_deref().is_none_or(fits)
    }

    /// Whether a client that waits for room can go on: with an empty window, or on its own.
    pub(super) fn finds_room(&mut self) -> bool {
        let is_bulk = self.intake.held.len() > BULK_BYTES;
        if let Some(sharing) = &mut self.sharing {
            sharing.pinned |= is_bulk;
        }
        is_bulk || (self.is_drained() && self.to_client.is_empty())
    }

    /// Notes bytes that came for the client over a shared connection.
    #[inline]
    pub fn note_shared_reply(&mut self, bytes: usize) {
        let Some(sharing) = &mut self.sharing else { return };
        sharing.window.bytes += bytes;
        if self.ledger.owed() == 0 {
            sharing.pinned |= sharing.window.average() > HELD_REQUEST;
            sharing.window.close(self.intake.waiting == Some(Until::Room));
        }
    }

    /// Whether the client needs a connection of its own, and can change to one now.
    pub fn wants_own_connection(&self) -> bool {
        let is_needed = self.intake.waiting == Some(Until::OwnConnection) || self.task.is_some();
        is_needed && self.is_sharing() && self.ledger.owed() == 0 && self.farewell.is_none()
    }

    /// Writes the requests that make a new connection the client's own. Returns how many they are.
    pub fn write_handshake(&self, out: &mut impl BufMut) -> usize {
        let Some(sharing) = &self.sharing else { return 0 };
        // Unlike CLIENT SETNAME, HELLO needs no right.
        let protocol = if sharing.standing.resp3 { "3" } else { "2" };
        let labels = [
            (&["HELLO", protocol, "SETNAME"][..], &sharing.name),
            (&["CLIENT", "SETINFO", "LIB-NAME"], &sharing.library),
            (&["CLIENT", "SETINFO", "LIB-VER"], &sharing.library_version),
        ];
        let mut count = sharing.standing.write_handshake(out);
        for (words, label) in labels.into_iter().filter(|(_, label)| !label.is_empty()) {
            let args: Vec<_> =
                words.iter().map(|word| word.as_bytes()).chain([&label[..]]).collect();
            write_request(out, &args);
            count += 1;
        }
        count
    }

    /// The client now has a connection of its own, on which its handshake was accepted.
    pub fn use_own_connection(&mut self, now: Moment) {
        let Some(sharing) = &mut self.sharing else { return };
        if now.since(sharing.moves_since) > MOVES_PERIOD {
            (sharing.moves, sharing.moves_since) = (0, now);
        }
        sharing.moves += 1;
        sharing.pinned |= sharing.moves > MAX_MOVES;
        sharing.change_connection(true);
    }

    /// Whether the client could give up its own connection now, and if so, whether it has got past
    /// its handshake.
    #[inline]
    pub fn can_share(&self) -> Option<bool> {
        let sharing = self
            .sharing
            .as_ref()
            .filter(|sharing| sharing.has_own_connection && !sharing.pinned)?;
        let is_quiet = self.is_drained() && !self.is_waiting() && self.to_upstream.is_empty();
        let is_known = self.state.doubt == UnknownIdentity::default() && self.obstacle().is_none();
        (is_quiet && is_known && self.farewell.is_none()).then_some(sharing.handshake_done)
    }

    /// The client has given up its own connection.
    pub fn share(&mut self) {
        if let Some(sharing) = &mut self.sharing {
            sharing.change_connection(false);
        }
    }

    /// Which shared connections the client may use.
    pub fn standing(&self) -> Standing {
        self.sharing.as_ref().map(|sharing| sharing.standing.clone()).unwrap_or_default()
    }
}
