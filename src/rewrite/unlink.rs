//! Frees memory in the background, where the client would not notice.
//!
//! After UNLINK or FLUSHDB ASYNC the memory is still in use when the reply comes. Near `maxmemory`
//! the client's next writes would then fail or evict other keys, which they would not after DEL. So
//! Redis must have room to spare. The user must also have the right to every command that is sent.

use bytes::Bytes;

use super::BuiltReply;
use super::acl_check::{AclCheck, AclVerdict};
use super::wrapper::{Unwrapper, WrapperStep};
use crate::command::Command;
use crate::resp::{OwnedRequest, Pipeline, Request, Shape, parse_integer};

/// Redis has room to spare while it uses at most this share of `maxmemory`.
const MAX_PERCENT_USED: u64 = 75;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnlinkVerdict {
    /// With a `maxmemory`, Redis could still fill up at any moment.
    Allowed {
        has_maxmemory: bool,
    },
    NotAllowed,
    /// Redis refuses or redirects this request, which says nothing about the user's other requests.
    OriginalRefused,
}

#[derive(Debug)]
pub struct UnlinkCheck {
    /// `None` until INFO has been answered.
    memory: Option<UnlinkVerdict>,
    /// `None` for a flush, which needs the same right with and without ASYNC.
    rights: Option<AclCheck>,
}

impl UnlinkCheck {
    pub fn start(command: Command, request: &Request, out: &mut Pipeline) -> Self {
        out.push(&["INFO", "memory"]);
        let rights = (command.name() == "del").then(|| {
            let substitute = OwnedRequest::new(&unlinking(command, request));
            AclCheck::start(vec![OwnedRequest::copy_of(request), substitute], true, out)
        });
        Self { memory: None, rights }
    }

    /// Takes the start of the next reply. Returns the verdict once no more replies are due.
    pub fn on_reply(&mut self, head: &[u8], out: &mut Pipeline) -> Option<UnlinkVerdict> {
        let is_info = self.memory.is_none();
        let memory = *self
            .memory
            .get_or_insert_with(|| judge_memory(head).unwrap_or(UnlinkVerdict::NotAllowed));
        let rights = match &mut self.rights {
            None => AclVerdict::Allowed,
            Some(_) if is_info => return None,
            Some(check) => check.on_reply(head, out)?,
        };
        Some(match rights {
            AclVerdict::Allowed => memory,
            AclVerdict::OriginalRefused => UnlinkVerdict::OriginalRefused,
            AclVerdict::Failed(_) => UnlinkVerdict::NotAllowed,
        })
    }
}

/// `None` if Redis has no room to spare, or if the user may not run INFO.
fn judge_memory(info: &[u8]) -> Option<UnlinkVerdict> {
    let info = String::from_utf8_lossy(info);
    let field = |name| info.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
    let (used, limit) = (field("used_memory:")?, field("maxmemory:")?);
    let has_room = limit == 0 || used / MAX_PERCENT_USED <= limit / 100;
    has_room.then_some(UnlinkVerdict::Allowed { has_maxmemory: limit > 0 })
}

/// Runs a DEL as `MULTI; UNLINK k; DEL k; EXEC` while nothing else is in flight. If Redis refuses any
/// of that, as Redis 7.0 does when it is full, nothing has run, and the plain DEL can be sent instead.
#[derive(Debug, Default)]
pub struct Unlink {
    unwrapper: Unwrapper,
    replies: usize,
}

impl Unlink {
    pub fn start(command: Command, request: &Request, out: &mut Pipeline) -> Self {
        out.push(&["MULTI"]);
        out.push(&unlinking(command, request));
        out.push(&Vec::from_iter(request.args()));
        out.push(&["EXEC"]);
        Self::default()
    }

    /// Returns the client's reply once no more are due, or `Some(None)` if nothing was deleted.
    pub fn on_reply(&mut self, head: &[u8]) -> Option<Option<BuiltReply>> {
        let command = |is_first| WrapperStep::Command { is_first, is_original: !is_first };
        self.replies += 1;
        if let Some(&step) =
            [WrapperStep::Multi, command(true), command(false)].get(self.replies - 1)
        {
            self.unwrapper.on_reply(step, head);
            return None;
        }
        let reply = self.unwrapper.finish(head);
        let count =
            reply.strip_prefix(b":").and_then(|count| parse_integer(count.trim_ascii_end()));
        let shape = count.map(|number| Shape { kind: b':', number, bytes: reply.len() as u64 });
        Some(shape.map(|shape| BuiltReply::new(vec![Bytes::from(reply)], shape)))
    }
}

/// DEL as UNLINK, or a flush with ASYNC.
pub fn unlinking<'a>(command: Command, request: &Request<'a>) -> Vec<&'a [u8]> {
    let mut args = Vec::from_iter(request.args());
    if command.name() == "del" {
        args.splice(..1, [&b"UNLINK"[..]]);
    } else {
        args.splice(1.., [&b"ASYNC"[..]]);
    }
    args
}
