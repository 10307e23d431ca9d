//! Says which requests may skip the planner.
//!
//! Most traffic is plain requests that no rule matches. For those, the session only notes the keys
//! and passes the bytes on, in a loop that does nothing else. The result must be just what the
//! general path would give, which a property test checks. So whatever the planner or the tracker
//! treats specially must be turned away here, and only here.

use super::view::View;
use crate::command::Command;
use crate::policy::Stage;
use crate::protocol::CommandFlags;
use crate::resp::Request;

#[inline(always)]
pub(super) fn takes(command: Command, request: &Request, view: View) -> bool {
    let policy = view.ctx.policy;
    view.tracker.accepts_plain_requests()
        && CommandFlags::of(command).is_plain()
        && (!policy.watches(command)
            || policy.rules_out(&view.context(command, request, Stage::Whole)))
}
