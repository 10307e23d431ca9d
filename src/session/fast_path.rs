//! Says which requests may skip the planner.
//!
//! Most traffic is plain requests that no rule matches. For those, the session only notes the keys
//! and passes the bytes on, in a loop that does nothing else. A write that only `ttl` rules can match
//! stays in that loop too, because such a rule often covers all writes and never makes one wait.
//!
//! The result must be just what the general path would give, which a property test checks. So
//! whatever the planner or the tracker treats specially must be turned away here, and only here.

use super::view::View;
use crate::command::Command;
use crate::policy::{Candidates, Stage};
use crate::protocol::CommandFlags;
use crate::resp::Request;

/// Which rules the fast path must evaluate for the request, or `None` if it may not take it.
#[inline(always)]
pub(super) fn takes(command: Command, request: &Request, view: View) -> Option<Candidates> {
    let policy = view.ctx.policy;
    if !(view.tracker.accepts_plain_requests() && CommandFlags::of(command).is_plain()) {
        return None;
    }
    if !policy.watches(command) {
        return Some(Candidates::None);
    }
    match policy.candidates(&view.context(command, request, Stage::Whole)) {
        Candidates::None => Some(Candidates::None),
        Candidates::TtlRules if view.tracker.is_identity_settled() => Some(Candidates::TtlRules),
        Candidates::TtlRules | Candidates::Other => None,
    }
}
