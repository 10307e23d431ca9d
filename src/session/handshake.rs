//! Keeps back the first calls of a connection, such as HELLO and CLIENT SETNAME.
//!
//! They are counted with the client that they turn the connection into. Otherwise every new
//! connection would also count as a client without a name.

use std::time::Duration;

use super::call::Call;
use crate::clock::Moment;
use crate::protocol::CommandEffect;
use crate::stats::Reply;

/// A handshake ends when another kind of request comes, or at one of these limits.
const MAX_REQUESTS: usize = 8;
const TIMEOUT: Duration = Duration::from_millis(200);
const MAX_ERROR_CODE: usize = 32;

pub(super) struct HandshakeCall {
    pub call: Call,
    reply: Reply<'static>,
    error_code: Option<Vec<u8>>,
    at: Moment,
}

impl HandshakeCall {
    pub fn new(call: Call, reply: Reply<'static>, error_code: Option<&[u8]>, at: Moment) -> Self {
        let error_code = error_code.map(|code| code.iter().copied().take(MAX_ERROR_CODE).collect());
        Self { call, reply, error_code, at }
    }

    /// It has no latency, because the estimate of Redis's time would take it for a fresh reply's.
    pub fn reply(&self) -> Reply<'_> {
        Reply { error_code: self.error_code.as_deref(), latency: None, ..self.reply }
    }
}

#[derive(Default)]
pub(super) struct Handshake {
    calls: Vec<HandshakeCall>,
    is_over: bool,
}

impl Handshake {
    #[inline]
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Whether a call with this effect is to be kept back.
    #[inline]
    pub fn takes(&self, call: &Call, effect: CommandEffect) -> bool {
        use CommandEffect::{Auth, Hello, Select, SetInfo, SetName};
        // A subcommand that the table lacks, such as MAINT_NOTIFICATIONS, has the name of its command.
        !self.is_over
            && self.calls.len() < MAX_REQUESTS
            && (matches!(effect, Auth | Hello | Select | SetName | SetInfo)
                || call.command.name() == "client")
    }

    pub fn push(&mut self, call: HandshakeCall) {
        self.calls.push(call);
    }

    pub fn has_timed_out(&self, now: Moment) -> bool {
        self.calls.last().is_some_and(|last| now.since(last.at) >= TIMEOUT)
    }

    /// Returns the calls that were kept back.
    pub fn end(&mut self) -> Vec<HandshakeCall> {
        self.is_over = true;
        std::mem::take(&mut self.calls)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::Command;
    use crate::resp::Shape;

    fn call(name: &str) -> Call {
        Call::new(Command::named(name).unwrap())
    }

    #[test]
    fn it_keeps_a_bounded_number_of_calls_and_gives_each_back_once() {
        let mut handshake = Handshake::default();
        let reply = Reply {
            shape: Shape::default(),
            latency: None,
            held: Duration::ZERO,
            waited_for_client: false,
            scan_micros: 0,
            error_code: None,
        };
        assert!(!handshake.takes(&call("get"), CommandEffect::Plain));
        while handshake.takes(&call("hello"), CommandEffect::Hello) {
            handshake.push(HandshakeCall::new(call("hello"), reply, None, Moment(0)));
        }
        assert!(
            !handshake.has_timed_out(Moment(1)) && handshake.has_timed_out(Moment(0) + TIMEOUT)
        );
        assert_eq!([handshake.end().len(), handshake.end().len()], [MAX_REQUESTS, 0]);
        assert!(!handshake.takes(&call("hello"), CommandEffect::Hello));
    }
}
