//! A request too large to hold. It is judged by its start, and once more by its outline, while its
//! last two bytes are withheld: Redis never runs an incomplete request.

use std::sync::Arc;

use super::Session;
use super::common::Turn;
use super::expect::Sent;
use super::judge::{Plan, facts};
use super::requests::{Cursor, Taken};
use super::role::{Role, Traits};
use crate::command::Command;
use crate::policy::{Policy, Stage, Verdict};
use crate::resp::{OversizedRequest, ProtocolError, Request, Streamed, error_reply};
use crate::stats::Handling;

/// Room for the request's keys: those beyond it are not counted, and are in doubt for a rule.
const OUTLINE: usize = 1 << 20;
const JUDGED_OUTLINE: usize = 16 << 20;

pub(super) struct Streaming {
    request: OversizedRequest,
    command: Command,
    /// Whether arguments other than keys say something about the connection.
    keeps_all: bool,
    /// Anything but `Forward` means that the bytes are dropped.
    plan: Plan,
    /// The policy that judged the start also judges the end.
    policy: Arc<Policy>,
}

impl Session {
    pub(super) fn start_streaming(
        &mut self,
        start: &Request,
        cursor: &mut Cursor,
        turn: &Turn,
    ) -> Taken {
        let command = Command::of(start);
        let seen = cursor.rest().len();
        let Some(plan) = self.plan(command, start, Stage::Start, seen, cursor, turn) else {
            return Taken::Kept;
        };
        let room = if turn.policy.watches(command) { JUDGED_OUTLINE } else { OUTLINE };
        self.intake.streaming = Some(Box::new(Streaming {
            request: OversizedRequest::new(room),
            command,
            keeps_all: !matches!(
                Traits::of(command).role(command, start),
                Role::Plain | Role::Blocking
            ),
            plan,
            policy: Arc::clone(turn.policy),
        }));
        Taken::Passed(0)
    }

    pub(super) fn stream(
        &mut self,
        cursor: &mut Cursor,
        turn: &mut Turn,
    ) -> Result<Taken, ProtocolError> {
        let Some(mut streaming) = self.intake.streaming.take() else { return Ok(Taken::Passed(0)) };
        let (command, keeps_all) = (streaming.command, streaming.keeps_all);
        let wanted = |index| keeps_all || index <= 1 || command.may_have_key_at(index);
        let is_passed = matches!(streaming.plan, Plan::Forward);
        let len = match streaming.request.feed(cursor.rest(), wanted)? {
            Streamed::End(len) => len + 2,
            Streamed::Part(len) => {
                self.intake.streaming = Some(streaming);
                return Ok(match len {
                    0 => Taken::Kept,
                    _ if is_passed => Taken::Passed(len),
                    _ => Taken::Replaced(len),
                });
            }
        };
        let Streaming { request, plan, policy, .. } = *streaming;
        let outline = request.outline();
        if !is_passed {
            self.skip(cursor, 0);
            self.substitute(plan, command, &outline, turn);
            return Ok(Taken::Replaced(len));
        }
        let facts = facts(&self.state, self.doubt(), command, &outline, Stage::End, turn);
        if policy.watches(command)
            && let Verdict::Block(why) = policy.evaluate(&facts, &mut self.rates, &mut |_| {})
        {
            // Redis has the start of the request, and only closing makes it drop that.
            self.record_at_once(&Sent::new(command, outline, Handling::Refused), None, turn);
            self.bid_farewell(error_reply(&why));
            return Ok(Taken::Replaced(len));
        }
        self.expect(Sent::new(command, outline, Handling::Forwarded), turn);
        Ok(Taken::Passed(len))
    }
}
