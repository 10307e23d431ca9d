//! A read-only view of one connection during one batch: its tracker together with the batch's
//! context. It answers the questions that the planner, the router and an exchange all have.

use super::call::Tracker;
use super::decision::Incoming;
use super::recent::{Ability, UserId};
use super::shared::BatchContext;
use super::size_cache::SizeScope;
use crate::command::Command;
use crate::policy::{Fallback, Needs, RequestContext, Stage};
use crate::protocol::{ConnectionState, Login};
use crate::resp::Request;

#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub tracker: &'a Tracker,
    pub ctx: &'a BatchContext<'a>,
}

impl<'a> View<'a> {
    #[inline]
    pub fn state(self) -> &'a ConnectionState {
        self.tracker.state()
    }

    pub fn sizes(self) -> SizeScope<'a> {
        self.ctx.sizes(self.state())
    }

    /// The user, unless keyweir cannot be sure who it is.
    pub fn user(self) -> Option<UserId<'a>> {
        let is_known = !self.tracker.unknown_identity().client;
        is_known.then(|| (self.ctx.node, &self.state().client.user[..]))
    }

    /// Whether Redis has lately refused this user what `ability` needs.
    pub fn is_denied(self, ability: Ability) -> bool {
        self.user()
            .is_some_and(|user| self.ctx.shared.recent.is_denied(user, ability, self.ctx.now))
    }

    /// Whether the user may run PEXPIRE in a transaction. `None` if Redis must be asked.
    pub fn may_expire(self) -> Option<bool> {
        self.ctx.shared.recent.may_expire(self.user()?, self.ctx.now)
    }

    pub fn note_denied(self, ability: Ability) {
        if let Some(user) = self.user() {
            self.ctx.shared.recent.note_denied(user, ability, self.ctx.now);
        }
    }

    /// What the policy is told about a request, apart from its size.
    #[inline(always)]
    pub fn context<'r>(
        self,
        command: Command,
        request: &Request<'r>,
        stage: Stage,
    ) -> RequestContext<'r>
    where
        'a: 'r,
    {
        let state = self.state();
        RequestContext {
            now: self.ctx.now,
            command,
            request: *request,
            client: &state.client,
            db: state.db,
            unknown: self.tracker.unknown_identity(),
            elements: None,
            logged_in: state.login == Login::Accepted,
            stage,
        }
    }

    pub fn context_of<'r>(self, incoming: &Incoming<'r>) -> RequestContext<'r>
    where
        'a: 'r,
    {
        self.context(incoming.command, &incoming.request, incoming.stage)
    }

    /// What the policy's verdict on a request would depend on.
    pub fn needs(self, command: Command, request: &Request) -> Needs {
        match self.ctx.policy.watches(command) {
            true => self.ctx.policy.needs(&self.context(command, request, Stage::Whole)),
            false => Needs::default(),
        }
    }

    /// Whether a PING would show if the client is logged in, and that is not known yet.
    pub fn can_check_login(self) -> bool {
        self.state().login == Login::Unknown && self.tracker.can_inject_command()
    }

    /// Why the proxy may not run a rewrite on the connection now.
    pub fn rewrite_blocker(self) -> Option<Fallback> {
        if self.tracker.is_in_transaction() {
            Some(Fallback::Transaction)
        } else if !self.tracker.can_inject_command() || self.state().login != Login::Accepted {
            Some(Fallback::ConnectionState)
        } else {
            self.state().watching.then_some(Fallback::Watch)
        }
    }

    /// The blocker that neither waiting for replies nor asking about the login would remove.
    pub fn lasting_rewrite_blocker(self) -> Option<Fallback> {
        self.rewrite_blocker().filter(|_| self.tracker.is_settled() && !self.can_check_login())
    }
}
