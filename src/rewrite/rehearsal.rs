//! Asks Redis whether the user may run some requests, by queueing them in a transaction that is
//! then discarded. A substitute has other ACL rights than the original, and must not lend them.
//!
//! MULTI goes alone: were it refused, a request sent behind it would run.

use bytes::BufMut;

use super::{ABORT_TRANSACTION, reason_for};
use crate::policy::Fallback;
use crate::resp::{OwnedRequest, error_code, write_request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rehearsed {
    Allowed,
    /// Redis refuses or redirects the original, which can therefore be sent to get that answer.
    OriginalRefused,
    Failed(Fallback),
}

#[derive(Clone, Copy, Debug)]
enum Awaiting {
    Multi,
    Original,
    Substitute,
    Discard,
    Abort,
}

#[derive(Debug)]
pub struct Rehearsal {
    awaiting: Awaiting,
    result: Rehearsed,
}

impl Rehearsal {
    pub fn start(out: &mut impl BufMut) -> Self {
        write_request(out, &["MULTI"]);
        Self { awaiting: Awaiting::Multi, result: Rehearsed::Allowed }
    }

    /// Takes the start of the next reply. Returns the result once no more replies are due.
    pub fn on_reply(
        &mut self,
        reply: &[u8],
        original: &OwnedRequest,
        substitute: Option<&OwnedRequest>,
        out: &mut impl BufMut,
    ) -> Option<Rehearsed> {
        let refused = !reply.starts_with(b"+");
        self.awaiting = match self.awaiting {
            Awaiting::Multi if refused => return Some(Rehearsed::Failed(reason_for(reply))),
            Awaiting::Multi => {
                out.put_slice(original.encoded());
                out.put_slice(substitute.map_or(&[], OwnedRequest::encoded));
                write_request(out, &["DISCARD"]);
                Awaiting::Original
            }
            Awaiting::Original => {
                self.result = match error_code(reply) {
                    _ if !refused => Rehearsed::Allowed,
                    Some(b"NOPERM" | b"MOVED" | b"ASK" | b"REDIRECT") => Rehearsed::OriginalRefused,
                    // Such as OOM, which Redis 7.0 gives only inside a transaction.
                    _ => Rehearsed::Failed(Fallback::UpstreamError),
                };
                if substitute.is_some() { Awaiting::Substitute } else { Awaiting::Discard }
            }
            Awaiting::Substitute => {
                if refused && self.result == Rehearsed::Allowed {
                    self.result = Rehearsed::Failed(reason_for(reply));
                }
                Awaiting::Discard
            }
            Awaiting::Discard if refused => {
                write_request(out, &ABORT_TRANSACTION);
                Awaiting::Abort
            }
            Awaiting::Discard | Awaiting::Abort => return Some(self.result),
        };
        None
    }
}
