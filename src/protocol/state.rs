//! What Redis has agreed to about a connection.
//!
//! Only replies change this state. A SELECT that has been sent but not answered does not show here;
//! `pending` counts such requests.

use std::sync::Arc;

use super::change::{Credentials, StateChange};
use super::effect::CommandEffect;
use super::subscriptions::Subscriptions;
use crate::client::Client;
use crate::key::shorten;

/// The parts of a client's identity that keyweir cannot be sure of. After MONITOR, for example, it
/// cannot tell whether a SELECT or an AUTH succeeded. The policy then assumes the worst: `databases`,
/// `users` and `client_names` match for a rule that can refuse the request, and for no other rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnknownIdentity {
    pub db: bool,
    /// The user and the client's name.
    pub client: bool,
}

impl UnknownIdentity {
    /// Notes what a command may have changed, when its outcome is not known.
    pub(super) fn add(&mut self, effect: CommandEffect) {
        self.db |= matches!(effect, CommandEffect::Select | CommandEffect::Reset);
        self.client |= effect.changes_identity() && effect != CommandEffect::Select;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Login {
    /// Redis may or may not want a password.
    Unknown,
    Accepted,
    Demanded,
}

/// The tracker lends this out only for reading.
pub struct ConnectionState {
    pub client: Arc<Client>,
    pub db: u32,
    pub resp3: bool,
    pub login: Login,
    /// The login that Redis last accepted, for repeating it on another connection.
    pub credentials: Option<Credentials>,
    pub unknown: UnknownIdentity,
    pub in_multi: bool,
    /// What the queued commands of the open transaction would change.
    pub queued: UnknownIdentity,
    pub watching: bool,
    pub tracking: bool,
    pub is_read_only: bool,
    pub subscriptions: Subscriptions,
    /// Whether this login has had a MULTI accepted.
    pub may_multi: bool,
}

impl ConnectionState {
    pub(super) fn new(client: Client) -> Self {
        Self {
            client: Arc::new(client),
            db: 0,
            resp3: false,
            login: Login::Unknown,
            credentials: None,
            unknown: UnknownIdentity::default(),
            in_multi: false,
            queued: UnknownIdentity::default(),
            watching: false,
            tracking: false,
            is_read_only: false,
            subscriptions: Subscriptions::default(),
            may_multi: false,
        }
    }

    /// In this mode Redis refuses most commands, and its messages look like replies.
    #[inline]
    pub fn is_subscribed_in_resp2(&self) -> bool {
        self.subscriptions.any() && !self.resp3
    }

    /// Learns from a reply that was not an error. `change` is `None` if the request was not understood.
    pub(super) fn accept(&mut self, effect: CommandEffect, change: Option<&StateChange>) {
        match effect {
            CommandEffect::Multi => (self.in_multi, self.may_multi) = (true, true),
            CommandEffect::Exec | CommandEffect::Discard => self.end_transaction(),
            CommandEffect::Watch => self.watching = true,
            CommandEffect::Unwatch => self.watching = false,
            CommandEffect::ReadOnly(is_on) => self.is_read_only = is_on,
            CommandEffect::Reset => return self.reset(),
            CommandEffect::Quit => return,
            _ => match change {
                Some(change) => self.apply(change),
                None => self.unknown.add(effect),
            },
        }
        self.login = Login::Accepted;
    }

    /// Learns from an error reply.
    pub(super) fn reject(
        &mut self,
        effect: CommandEffect,
        change: Option<&StateChange>,
        code: &[u8],
    ) {
        match code {
            b"NOAUTH" => self.login = Login::Demanded,
            // Redis gives these without looking at the login.
            b"ERR" | b"WRONGPASS" | b"NOPROTO" | b"EXECABORT" | b"DENIED" => {}
            _ => self.login = Login::Accepted,
        }
        if effect == CommandEffect::Exec && self.in_multi {
            self.end_transaction();
        }
        // Redis before 7.2 lacks CLIENT SETINFO, but the name still tells an SRE who the client is.
        if let Some(change) = change.filter(|_| effect == CommandEffect::SetInfo) {
            self.name_library(change);
        }
        let partly_applied = |change: &StateChange| {
            change.options_precede_login
                || (change.login.is_some() && code != b"WRONGPASS")
                || (change.name.is_some() && code == b"NOAUTH")
        };
        if effect == CommandEffect::Hello && code != b"NOPROTO" && change.is_none_or(partly_applied)
        {
            self.unknown.add(effect);
        }
    }

    fn end_transaction(&mut self) {
        (self.in_multi, self.watching, self.queued) = (false, false, UnknownIdentity::default());
    }

    fn reset(&mut self) {
        let (user, name) = (b"default".to_vec(), Vec::new());
        let mut fresh = Self::new(Client { user, name, ..Client::clone(&self.client) });
        fresh.subscriptions.ever_sharded = self.subscriptions.ever_sharded;
        *self = fresh;
    }

    fn apply(&mut self, change: &StateChange) {
        if let Some(db) = change.db {
            (self.db, self.unknown.db) = (db, false);
        }
        self.resp3 = change.resp3.unwrap_or(self.resp3);
        self.tracking = change.tracking.unwrap_or(self.tracking);
        if let Some(login) = &change.login {
            Arc::make_mut(&mut self.client).user = shorten(login.user()).into_owned();
            self.credentials = Some(login.clone());
            (self.unknown.client, self.may_multi) = (false, false);
        }
        if let Some(name) = &change.name {
            Arc::make_mut(&mut self.client).name = shorten(name).into_owned();
        }
        self.name_library(change);
    }

    fn name_library(&mut self, change: &StateChange) {
        if let Some(library) = &change.library {
            Arc::make_mut(&mut self.client).library = shorten(library).into_owned();
        }
    }
}
