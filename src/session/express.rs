//! The short way for what most traffic is: plain requests that no rule matches, and their small
//! replies, on a connection in its usual state. It does just what the general way would.

use super::Session;
use super::common::Turn;
use super::expect::{Replies, Sent};
use super::judge::facts;
use super::record::Recorder;
use super::role::{Role, Traits};
use super::state::Login;
use crate::command::Command;
use crate::policy::Stage;
use crate::resp::{RequestScanner, Scanned, Shape};
use crate::stats::{Handling, Reply};

impl Session {
    /// Returns how many bytes can be passed on. `scanner` is left on the request after them.
    #[inline(never)]
    pub(super) fn pass_plain_requests(
        &mut self,
        scanner: &mut RequestScanner,
        input: &[u8],
        turn: &Turn,
    ) -> usize {
        let ahead = &self.ahead;
        if ahead.replies != Replies::On
            || ahead.untracked
            || ahead.one_shot
            || self.intake.streaming.is_some()
        {
            return 0;
        }
        let (mut rest, doubt) = (input, self.doubt());
        while let [b'*', ..] = rest
            && let Ok(Scanned::Whole(len)) = scanner.scan(rest)
        {
            let request = scanner.request(rest);
            let command = Command::of(&request);
            let traits = Traits::of(command);
            let facts = || facts(&self.state, doubt, command, &request, Stage::Whole, turn);
            if !traits.is_plain()
                || (turn.policy.watches(command) && !turn.policy.rules_out(&facts()))
                || (traits.writes && turn.policy.uses_sizes())
                || self.ledger.is_full()
                || (self.sharing.is_some()
                    && self.route(command, &request, Stage::Whole, turn).is_some())
            {
                break;
            }
            let sent = Sent::new(command, request, Handling::Forwarded);
            let call = self.intake.describe(&sent, Role::Plain, None, &mut self.ledger);
            self.ledger.push_call(call);
            scanner.reset();
            rest = &rest[len..];
        }
        input.len() - rest.len()
    }

    /// Returns how many bytes can be passed on. It stops once `last` replies have come.
    #[inline(never)]
    pub(super) fn pass_simple_replies(
        &mut self,
        input: &[u8],
        last: u64,
        turn: &mut Turn,
    ) -> usize {
        if !self.reader.is_between_replies() || self.state.login != Login::Accepted {
            return 0;
        }
        let mut rest = input;
        while self.ledger.answered() < last
            && let Some(shape) = Shape::of_simple_reply(rest)
            && let Some(call) = self.ledger.pop_call_if(|call| call.role == Role::Plain)
        {
            let reply = Reply {
                shape,
                latency: self.latency(&call, turn),
                held: std::time::Duration::ZERO,
                error_code: None,
            };
            let recorder = Recorder { node: self.node, state: &self.state };
            recorder.record(&mut self.ledger, &call, Some(reply), &[], turn);
            rest = &rest[shape.bytes as usize..];
        }
        input.len() - rest.len()
    }
}
