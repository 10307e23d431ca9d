//! What Redis has agreed to about a connection. Only replies change it.

use std::net::IpAddr;
use std::sync::Arc;

use super::change::Change;
use super::role::Role;
use super::subscriptions::Subscriptions;
use crate::client::Client;
use crate::key::shorten;
use crate::policy::UnknownIdentity;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Login {
    /// Redis may or may not want a password.
    Unknown,
    Accepted,
    Demanded,
}

#[derive(Debug)]
pub(super) struct State {
    pub client: Arc<Client>,
    pub db: u32,
    pub resp3: bool,
    pub login: Login,
    pub doubt: UnknownIdentity,
    pub in_multi: bool,
    /// What the queued commands of the open transaction would change.
    pub queued: UnknownIdentity,
    pub watching: bool,
    pub tracking: bool,
    pub subscriptions: Subscriptions,
    /// Whether this login has had a MULTI accepted.
    pub may_multi: bool,
    /// Whether this login may run both DEL and UNLINK.
    pub may_unlink: Option<bool>,
}

impl State {
    pub fn new(address: Option<IpAddr>) -> Self {
        Self {
            client: Arc::new(Client::new(address)),
            db: 0,
            resp3: false,
            login: Login::Unknown,
            doubt: UnknownIdentity::default(),
            in_multi: false,
            queued: UnknownIdentity::default(),
            watching: false,
            tracking: false,
            subscriptions: Subscriptions::default(),
            may_multi: false,
            may_unlink: None,
        }
    }

    /// In this mode Redis runs next to nothing, and messages look like replies.
    #[inline]
    pub fn is_subscribed_in_resp2(&self) -> bool {
        self.subscriptions.any() && !self.resp3
    }

    /// Learns from a reply that was not an error. `change` is `None` if the request was not understood.
    pub fn accept(&mut self, role: Role, change: Option<&Change>) {
        match role {
            Role::Multi => (self.in_multi, self.may_multi) = (true, true),
            Role::Exec | Role::Discard => self.end_transaction(),
            Role::Watch => self.watching = true,
            Role::Unwatch => self.watching = false,
            Role::Reset => return self.reset(),
            Role::Quit => return,
            _ => match change {
                Some(change) => self.apply(change),
                None => role.cast_doubt(&mut self.doubt),
            },
        }
        self.login = Login::Accepted;
    }

    /// Learns from an error reply.
    pub fn reject(&mut self, role: Role, change: Option<&Change>, code: &[u8]) {
        match code {
            b"NOAUTH" => self.login = Login::Demanded,
            // Redis gives these without looking at the login.
            b"ERR" | b"WRONGPASS" | b"NOPROTO" | b"EXECABORT" | b"DENIED" => {}
            _ => self.login = Login::Accepted,
        }
        if role == Role::Exec && self.in_multi {
            self.end_transaction();
        }
        let partly_applied = |change: &Change| {
            change.options_precede_login
                || (change.login.is_some() && code != b"WRONGPASS")
                || (change.name.is_some() && code == b"NOAUTH")
        };
        if role == Role::Hello && code != b"NOPROTO" && change.is_none_or(partly_applied) {
            role.cast_doubt(&mut self.doubt);
        }
    }

    fn end_transaction(&mut self) {
        (self.in_multi, self.watching, self.queued) = (false, false, UnknownIdentity::default());
    }

    fn reset(&mut self) {
        let mut fresh = Self::new(self.client.address);
        Arc::make_mut(&mut fresh.client).library.clone_from(&self.client.library);
        Arc::make_mut(&mut fresh.client).process.clone_from(&self.client.process);
        fresh.subscriptions.ever_sharded = self.subscriptions.ever_sharded;
        *self = fresh;
    }

    fn apply(&mut self, change: &Change) {
        if let Some(db) = change.db {
            (self.db, self.doubt.db) = (db, false);
        }
        self.resp3 = change.resp3.unwrap_or(self.resp3);
        self.tracking = change.tracking.unwrap_or(self.tracking);
        if let Some(login) = &change.login {
            let user = login.user.as_deref().unwrap_or(b"default");
            Arc::make_mut(&mut self.client).user = shorten(user).into_owned();
            (self.doubt.client, self.may_multi, self.may_unlink) = (false, false, None);
        }
        if let Some(name) = &change.name {
            Arc::make_mut(&mut self.client).name = shorten(name).into_owned();
        }
        if let Some(library) = &change.library {
            Arc::make_mut(&mut self.client).library = shorten(library).into_owned();
        }
    }
}
