//! Redis 7.2 and later send no reply to a wrong password while other replies to that client are
//! still waiting to be written. The next reply would then pass for the login's, and every later one
//! be off by one. So such a login gets a PING behind it, whose reply cannot be a login's.

use super::Session;
use super::change::Change;
use super::common::Turn;
use super::role::Role;
use crate::resp::{Request, Shape, error_code};

impl Session {
    pub(super) fn may_lose_reply(&self, role: Role, request: &Request) -> bool {
        let logs_in = || {
            Change::of(role, request).map_or(role == Role::Auth, |change| change.login.is_some())
        };
        let has_password = matches!(role, Role::Auth | Role::Hello) && logs_in();
        let state = &self.state;
        let has_pushes = state.tracking || state.subscriptions.any();
        // In a transaction, the start of EXEC's reply is what waits.
        has_password && (self.ledger.owed() > 0 || has_pushes || state.in_multi)
    }

    /// Whether the PING is sure to get a reply of its own.
    pub(super) fn can_mark_login(&self) -> bool {
        let (state, ahead) = (&self.state, &self.ahead);
        ahead.mode_switches + ahead.silences == 0
            && !(state.in_multi || state.subscriptions.ever_sharded)
    }

    /// Looks at the reply that is due to a marked login. If it is the PING's, fails the login.
    pub(super) fn check_marked_login(&mut self, frame: &[u8], shape: Shape, turn: &mut Turn) {
        let is_marked = self
            .ledger
            .front_call()
            .and_then(|call| call.details.as_ref())
            .is_some_and(|details| details.is_marked);
        let is_logins = frame == b"+OK\r\n"
            || shape.items().is_some_and(|items| items > 2)
            || matches!(error_code(frame), Some(b"WRONGPASS" | b"NOPROTO" | b"ERR"));
        if is_marked && !is_logins {
            self.complete(Shape { kind: b'-', ..Shape::default() }, Some(b"WRONGPASS"), turn);
        }
    }
}
