//! A request that is too large to hold, and so passes through in parts.
//!
//! The policy judges it twice. Its start decides whether its bytes go to Redis. Its **outline**, which
//! is its keys without its values, is gathered on the way and judged while the last bytes are withheld.

use std::sync::Arc;

use super::decision::{Action, Edit, Incoming};
use super::view::View;
use crate::command::Command;
use crate::policy::Policy;
use crate::protocol::{CommandEffect, CommandFlags, Login, RequestReader};

/// A larger request is streamed.
const HELD_REQUEST: usize = 64 << 10;
/// The same where a rule may act on the command, so that a late refusal seldom has to close.
const HELD_ENFORCED_REQUEST: usize = 2 << 20;
/// Room for the outline. Keys beyond it are not counted, and a rule that blocks takes them to match.
/// The last size applies while the memory budget is exhausted.
const OUTLINE: usize = 1 << 20;
const WATCHED_OUTLINE: usize = 16 << 20;
const SMALL_OUTLINE: usize = 16 << 10;

pub(super) struct Streaming {
    pub command: Command,
    /// What is done at its end. Unless that forwards it, its bytes are dropped until then.
    pub action: Action,
    /// The policy that judged its start also judges its end.
    pub policy: Arc<Policy>,
    /// Arguments other than its keys say something about the connection, as AUTH's do.
    changes_state: bool,
}

impl Streaming {
    /// The size up to which a request is held whole, and not streamed.
    pub fn threshold(command: Command, view: View) -> usize {
        let is_enforced =
            view.state().login == Login::Accepted && view.ctx.policy.enforces(command);
        let has_room = !view.ctx.shared.request_memory.is_exhausted();
        if is_enforced && has_room { HELD_ENFORCED_REQUEST } else { HELD_REQUEST }
    }

    pub fn new(action: Action, start: &Incoming, policy: &Arc<Policy>) -> Self {
        let Incoming { command, request, .. } = start;
        let effect = CommandFlags::of(*command).effect(*command, request);
        let changes_state = !matches!(effect, CommandEffect::Plain | CommandEffect::Blocking);
        Self { command: *command, action, policy: Arc::clone(policy), changes_state }
    }

    /// Has `reader` pass the request on in parts, and gather its outline.
    pub fn begin(&self, reader: &mut RequestReader) {
        let room = if self.policy.watches(self.command) { WATCHED_OUTLINE } else { OUTLINE };
        reader.start_streaming(self.command, room, self.changes_state);
    }

    /// While memory is short, the keys are kept only if a rule needs them.
    pub fn limit_outline(&self, reader: &mut RequestReader, view: View) {
        if view.ctx.shared.request_memory.is_exhausted()
            && !self.policy.refuses_by_key(self.command)
            && !matches!(self.action, Action::Forward(Edit::ExpireKeys(_)))
        {
            reader.limit_outline(SMALL_OUTLINE);
        }
    }
}
