//! Finds out whether freeing memory in the background would go unnoticed by the client.
//!
//! After UNLINK or FLUSHDB ASYNC the memory is still in use when the reply comes. Near `maxmemory`
//! the client's next writes would then fail or evict other keys, which they would not after DEL. So
//! Redis must have room to spare. The user must also have the right to every command that is sent.

use super::acl_check::{AclCheck, AclVerdict};
use crate::command::Command;
use crate::resp::{OwnedRequest, Pipeline, Request};

/// Redis has room to spare while it uses at most this share of `maxmemory`.
const MAX_PERCENT_USED: u64 = 75;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnlinkVerdict {
    Allowed,
    NotAllowed,
    /// Redis refuses or redirects this request, which says nothing about the user's other requests.
    OriginalRefused,
}

#[derive(Debug)]
pub struct UnlinkCheck {
    /// `None` until INFO has been answered.
    has_room: Option<bool>,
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
        Self { has_room: None, rights }
    }

    /// Takes the start of the next reply. Returns the verdict once no more replies are due.
    pub fn on_reply(&mut self, head: &[u8], out: &mut Pipeline) -> Option<UnlinkVerdict> {
        let is_info = self.has_room.is_none();
        let has_room = *self.has_room.get_or_insert_with(|| has_room(head).unwrap_or(false));
        let rights = match &mut self.rights {
            None => AclVerdict::Allowed,
            Some(_) if is_info => return None,
            Some(check) => check.on_reply(head, out)?,
        };
        Some(match rights {
            AclVerdict::Allowed if has_room => UnlinkVerdict::Allowed,
            AclVerdict::OriginalRefused => UnlinkVerdict::OriginalRefused,
            AclVerdict::Allowed | AclVerdict::Failed(_) => UnlinkVerdict::NotAllowed,
        })
    }
}

/// `None` if `info` is not a reply to INFO memory, for example because the user may not run that.
fn has_room(info: &[u8]) -> Option<bool> {
    let info = String::from_utf8_lossy(info);
    let field = |name| info.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
    let (used, limit) = (field("used_memory:")?, field("maxmemory:")?);
    Some(limit == 0 || used / MAX_PERCENT_USED <= limit / 100)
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
