//! Asks Redis whether the user may run some requests, by queueing them in a transaction that is
//! then discarded. SCAN needs other ACL rights than KEYS, so without this a rewrite could let a user
//! do what the ACL refuses.
//!
//! The requests are sent only after MULTI has been accepted. If Redis refused MULTI, they would run.

use super::{ABORT_TRANSACTION, reason_for};
use crate::policy::Fallback;
use crate::resp::{OwnedRequest, Pipeline, error_code};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AclVerdict {
    Allowed,
    /// Redis refuses or redirects the original, which can therefore be sent to get that answer.
    OriginalRefused,
    Failed(Fallback),
}

#[derive(Clone, Copy, Debug)]
enum Awaiting {
    /// The two replies to an empty transaction, which tries the right to EXEC.
    TrialMulti,
    TrialExec,
    Multi,
    /// The reply to the request of this number.
    Request(usize),
    Discard,
    Abort,
}

#[derive(Debug)]
pub struct AclCheck {
    /// The original comes first.
    requests: Vec<OwnedRequest>,
    awaiting: Awaiting,
    verdict: AclVerdict,
}

impl AclCheck {
    /// Checks `requests`, of which the first is the client's own, and EXEC if `needs_exec`.
    pub fn start(requests: Vec<OwnedRequest>, needs_exec: bool, out: &mut Pipeline) -> Self {
        if needs_exec {
            out.push(&["MULTI"]);
            out.push(&["EXEC"]);
        }
        out.push(&["MULTI"]);
        let awaiting = if needs_exec { Awaiting::TrialMulti } else { Awaiting::Multi };
        Self { requests, awaiting, verdict: AclVerdict::Allowed }
    }

    /// Takes the start of the next reply. Returns the verdict once no more replies are due.
    pub fn on_reply(&mut self, reply: &[u8], out: &mut Pipeline) -> Option<AclVerdict> {
        let is_error = error_code(reply).is_some();
        self.awaiting = match self.awaiting {
            Awaiting::TrialMulti => Awaiting::TrialExec,
            Awaiting::TrialExec => {
                self.note(reply);
                Awaiting::Multi
            }
            Awaiting::Multi if is_error => return Some(AclVerdict::Failed(reason_for(reply))),
            Awaiting::Multi => {
                self.requests.iter().for_each(|one| out.push(&Vec::from_iter(one.view().args())));
                out.push(&["DISCARD"]);
                Awaiting::Request(0)
            }
            Awaiting::Request(number) => {
                match error_code(reply) {
                    Some(b"NOPERM" | b"MOVED" | b"ASK" | b"REDIRECT") if number == 0 => {
                        self.verdict = AclVerdict::OriginalRefused;
                    }
                    // Another error may be OOM, which Redis 7.0 gives to a read only inside MULTI.
                    _ => self.note(reply),
                }
                let is_last = number + 1 >= self.requests.len();
                if is_last { Awaiting::Discard } else { Awaiting::Request(number + 1) }
            }
            Awaiting::Discard if is_error => {
                out.push(&ABORT_TRANSACTION);
                Awaiting::Abort
            }
            Awaiting::Discard | Awaiting::Abort => return Some(self.verdict),
        };
        None
    }

    fn note(&mut self, reply: &[u8]) {
        if error_code(reply).is_some() && self.verdict == AclVerdict::Allowed {
            self.verdict = AclVerdict::Failed(reason_for(reply));
        }
    }
}
