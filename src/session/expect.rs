//! Notes each request that goes to Redis: which reply it will get, and what is open until then.

use std::sync::atomic::Ordering::Relaxed;

use super::Session;
use super::change::Change;
use super::common::Turn;
use super::ledger::{Details, Ledger, Pending};
use super::record::Recorder;
use super::requests::Intake;
use super::role::{Role, Traits};
use crate::command::Command;
use crate::policy::UnknownIdentity;
use crate::resp::{Request, Shape};
use crate::stats::{Handling, Intent, Reply};
use crate::topology::Listing;

/// CLIENT REPLY, as it stands if Redis accepts what was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Replies {
    #[default]
    On,
    Off,
    SkipNext,
}

/// What has been sent that Redis has not answered, or never will.
#[derive(Debug, Default)]
pub(super) struct Ahead {
    /// Requests that may change the connection's state, and those of them that may change who asks.
    pub unsettled: u32,
    pub identities: u32,
    pub blocking: u32,
    /// Requests after which one of the proxy's own might not get a reply of its own.
    pub mode_switches: u32,
    /// CLIENT REPLY OFF and SKIP that no later reply has shown to be accepted.
    pub silences: u32,
    pub replies: Replies,
    /// The last request that opens or ends a transaction opened one.
    pub multi: bool,
    pub one_shot: bool,
    pub ever_subscribed: bool,
    /// The last request was a login that needs a PING behind it.
    pub marker_due: bool,
    /// No more replies are expected one by one.
    pub untracked: bool,
    /// What the requests sent since then may have changed. No reply to an earlier one settles it.
    pub lost: UnknownIdentity,
}

impl Ahead {
    fn sent(&mut self, role: Role) {
        self.unsettled += u32::from(role.unsettles());
        self.identities += u32::from(role.changes_identity());
        self.blocking += u32::from(role.blocks());
        self.mode_switches += u32::from(matches!(role, Role::Multi | Role::Takeover));
    }

    #[inline]
    pub fn answered(&mut self, role: Role) {
        if role != Role::Plain {
            self.unsettled -= u32::from(role.unsettles());
            self.identities -= u32::from(role.changes_identity());
            self.blocking -= u32::from(role.blocks());
            self.mode_switches -= u32::from(matches!(role, Role::Multi | Role::Takeover));
        }
    }

    /// A blank line or `*0` gets no reply, but uses up a SKIP.
    pub fn sent_nothing(&mut self) {
        if self.replies == Replies::SkipNext {
            self.replies = Replies::On;
        }
    }
}

/// A request as it leaves for Redis.
pub(super) struct Sent<'a> {
    pub command: Command,
    pub request: Request<'a>,
    pub handling: Handling,
    /// For a refused request, whose stand-in is sent in its place.
    pub refusal: Option<String>,
}

impl<'a> Sent<'a> {
    #[inline]
    pub fn new(command: Command, request: Request<'a>, handling: Handling) -> Self {
        Self { command, request, handling, refusal: None }
    }
}

impl Session {
    pub(super) fn expect(&mut self, mut sent: Sent, turn: &mut Turn) {
        let traits = Traits::of(sent.command);
        let mut role = traits.role(sent.command, &sent.request);
        if sent.refusal.is_some() {
            role =
                if matches!(role, Role::Exec | Role::Discard) { Role::Exec } else { Role::Plain };
        } else if traits.writes && turn.policy.uses_sizes() {
            self.note_writes(sent.command, &sent.request, turn);
        }
        let (command, request) = (sent.command, sent.request);
        self.ahead.one_shot =
            role == Role::OneShot || (self.ahead.one_shot && command.name().starts_with("client"));
        match role {
            Role::Multi => self.ahead.multi |= command.accepts(request.count()),
            Role::Exec | Role::Discard | Role::Reset => self.ahead.multi = false,
            Role::Subscribe(_) => self.ahead.ever_subscribed = true,
            Role::Flush => {
                turn.common.sizes.forget_all();
                self.prober.forget();
            }
            _ => {}
        }
        let is_marked = self.may_lose_reply(role, &request);
        if is_marked && !self.can_mark_login() {
            self.stop_tracking();
        }
        if !self.gets_a_reply(role, &request) {
            role.cast_doubt(&mut self.ahead.lost);
            return self.record_at_once(&sent, None, turn);
        }
        let mut details = details(role, command, &request, sent.refusal.take());
        if let Some(details) = details.as_mut().filter(|_| is_marked) {
            (details.is_marked, self.ahead.marker_due) = (true, true);
        }
        if self.ledger.is_full() {
            self.record_at_once(&sent, None, turn);
            self.ahead.sent(role);
            return self.ledger.push_counted(sent.command, role, details);
        }
        let mut call = self.intake.describe(&sent, role, details, &mut self.ledger);
        if role == Role::ValuePerKey && call.keys as usize + 1 != request.count() {
            role = Role::Plain;
            call.role = role;
        }
        self.ahead.sent(role);
        self.ledger.push_call(call);
    }

    /// Whether a reply will come that can be matched to the request.
    fn gets_a_reply(&mut self, role: Role, request: &Request) -> bool {
        let mode = |word| role == Role::Reply && request.count() == 3 && request.is(2, word);
        let before = self.ahead.replies;
        let ends_silence =
            mode("on") || (before == Replies::Off && role == Role::Reset && request.count() == 1);
        let silences = mode("off") || mode("skip");
        self.ahead.replies = match before {
            _ if ends_silence => Replies::On,
            _ if mode("off") => Replies::Off,
            Replies::Off => Replies::Off,
            _ if silences => Replies::SkipNext,
            _ => Replies::On,
        };
        let is_silent = before != Replies::On && !ends_silence;
        let is_unclear = role == Role::Reply && request.count() == 3 && request.arg(2).is_none();
        if (is_silent && role.unsettles() && !silences)
            || role == Role::Unpredictable
            || is_unclear
            || self.ledger.is_overflowing()
        {
            self.stop_tracking();
        }
        if silences && before == Replies::On && !self.ahead.untracked {
            self.ahead.silences += u32::from(self.ledger.push_silence());
        }
        !(is_silent || silences || self.ahead.untracked)
    }

    fn stop_tracking(&mut self) {
        if !std::mem::replace(&mut self.ahead.untracked, true) {
            self.ledger.push_opaque();
        }
    }

    /// Counts a request that takes no place in the ledger: with the reply that keyweir made for it,
    /// or with none if its reply will not be matched to it.
    pub(super) fn record_at_once(&mut self, sent: &Sent, reply: Option<Shape>, turn: &mut Turn) {
        let call = self.intake.describe(sent, Role::Plain, None, &mut self.scratch);
        let latency = self.latency(&call, turn);
        let reply = reply.map(|shape| Reply {
            shape,
            latency,
            held: std::time::Duration::ZERO,
            error_code: None,
        });
        let recorder = Recorder { node: self.node, state: &self.state };
        recorder.record(&mut self.scratch, &call, reply, &[], turn);
        self.scratch.shrink();
    }

    /// Gives up matching replies to requests. They are relayed unread from here on.
    pub(super) fn go_opaque(&mut self, turn: &mut Turn) {
        if self.reader.opaque {
            return;
        }
        turn.common.health.opaque_connections_total.fetch_add(1, Relaxed);
        // The reply to a question of the proxy's own must never reach the client.
        self.broken |=
            self.prober.awaited() > 0 || self.task.as_ref().is_some_and(|task| task.is_running());
        self.reader.opaque = true;
        let Ahead { replies, ever_subscribed, lost, .. } = self.ahead;
        self.ahead = Ahead { untracked: true, replies, ever_subscribed, lost, ..Ahead::default() };
        self.abandon_calls(turn);
    }

    /// Counts the requests that are still waiting for replies.
    pub(super) fn abandon_calls(&mut self, turn: &mut Turn) {
        for ledger in [&mut self.transaction, &mut self.ledger] {
            ledger.roles().for_each(|role| role.cast_doubt(&mut self.ahead.lost));
            Recorder { node: self.node, state: &self.state }.abandon(ledger, turn);
        }
    }
}

impl Intake {
    /// Notes the request's keys and dry-run rules in `ledger`, where its call must be pushed next.
    #[inline(always)]
    pub fn describe(
        &mut self,
        sent: &Sent,
        role: Role,
        details: Option<Box<Details>>,
        ledger: &mut Ledger,
    ) -> Pending {
        let request = &sent.request;
        let put_off = self.put_off.len().min(u16::MAX.into());
        if put_off > 0 {
            ledger.put_off.extend(self.put_off.drain(..).take(put_off));
        }
        Pending {
            command: sent.command,
            role,
            intent: Intent::of(sent.command, request),
            handling: sent.handling,
            arrived: self.arrived,
            bytes_in: request.wire_len() as u64,
            keys: ledger.note_keys(sent.command, request),
            put_off: put_off as u16,
            is_counted: false,
            details,
        }
    }
}

fn details(
    role: Role,
    command: Command,
    request: &Request,
    refusal: Option<String>,
) -> Option<Box<Details>> {
    let mut details = Details { weight: size_of::<Details>(), ..Details::default() };
    match role {
        _ if refusal.is_some() => {
            details.weight += refusal.as_ref().map_or(0, String::len);
            details.refusal = refusal;
        }
        _ if command.runs_script() => details.subject = command.script(request)?.as_bytes().into(),
        _ if command.name() == "keys" => {
            details.subject = crate::key::shorten(request.arg(1)?).into()
        }
        Role::Listing => details.listing = Some(Listing::of(command, request)?),
        Role::Subscribe(_) | Role::Unsubscribe(_) if request.count() > 1 => {
            details.confirmations = Some(request.count() - 1);
        }
        Role::Select
        | Role::Auth
        | Role::Hello
        | Role::SetName
        | Role::SetInfo
        | Role::Tracking => {
            details.weight += request.wire_len();
            details.change = Change::of(role, request);
            details.listing = Listing::of(command, request).filter(|_| role == Role::Hello);
        }
        _ => return None,
    }
    Some(Box::new(details))
}
