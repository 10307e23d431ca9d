//! Makes the reply that a client gets in place of Redis's.
//!
//! That is needed in three cases: Redis has answered a stand-in for a refused request, it has answered
//! a transaction that keyweir put around the request, or it has named the address of a node. Only a
//! reply that was held whole comes here.

use super::call::ReplyEdit;
use super::forwarder::PLACEHOLDER_COMMAND;
use super::shared::Shared;
use crate::command::Command;
use crate::protocol::CommandFlags;
use crate::resp::{error_code, error_reply};
use crate::rewrite::{Unwrapper, WrapperStep};
use crate::topology::Ends;

#[derive(Default)]
pub(super) struct ReplyEditor {
    unwrapper: Unwrapper,
}

impl ReplyEditor {
    /// Takes the reply to one step of a transaction that keyweir has put around a request.
    pub fn on_wrapper_reply(&mut self, step: WrapperStep, reply: &[u8]) {
        self.unwrapper.on_reply(step, reply);
    }

    /// What the client gets in place of the `whole` reply to its request, if not that reply.
    pub fn edit(
        &mut self,
        whole: &[u8],
        edit: Option<ReplyEdit>,
        command: Command,
        ends: Ends,
        shared: &Shared,
    ) -> Option<Vec<u8>> {
        // A script can make its error look like a redirect to any address.
        let is_trusted = !CommandFlags::of(command).scripted;
        let redirect = |reply: &[u8]| {
            is_redirect(reply).then_some(())?;
            // Redis does not announce that a slot has moved, or that a node is no longer a primary.
            shared.cache.writes.invalidate_everything();
            shared.topology.translate_redirect(ends, reply, is_trusted)
        };
        let names_placeholder =
            || memchr::memmem::find(whole, PLACEHOLDER_COMMAND.as_bytes()).is_some();
        match (edit, error_code(whole)) {
            (Some(ReplyEdit::Unwrap), _) => {
                let reply = self.unwrapper.finish(whole);
                if error_code(&reply) == Some(b"NOPERM") {
                    // A right that the wrapping needs may have been taken away.
                    shared.recent.clear();
                }
                Some(redirect(&reply).unwrap_or(reply))
            }
            // Any other error, such as NOAUTH, is what the request itself would have got.
            (Some(ReplyEdit::Refusal(text)), Some(code))
                if code == b"EXECABORT" || names_placeholder() =>
            {
                Some(error_reply(&text))
            }
            (Some(ReplyEdit::Listing(listing)), None) => {
                shared.topology.translate_listing(ends, listing, whole)
            }
            (
                Some(ReplyEdit::Refusal(_) | ReplyEdit::Listing(_) | ReplyEdit::Share(_)) | None,
                _,
            ) => redirect(whole),
        }
    }
}

pub(super) fn is_redirect(reply: &[u8]) -> bool {
    matches!(error_code(reply), Some(b"MOVED" | b"ASK" | b"REDIRECT"))
}
