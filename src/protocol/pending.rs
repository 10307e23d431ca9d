//! What has been sent to Redis that may change the connection, and has not been answered.
//!
//! The confirmed state lags behind a pipeline. These counts say how far it can be trusted for the
//! request that is sent next.

use super::effect::CommandEffect;
use super::state::UnknownIdentity;
use crate::command::Command;
use crate::resp::Request;

/// The mode of CLIENT REPLY, supposing that Redis accepts what was sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ReplyMode {
    #[default]
    On,
    Off,
    SkipNext,
}

/// Whether a request is answered, as far as CLIENT REPLY decides that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Expected,
    /// Replies are off, or this one is skipped.
    Suppressed,
    /// The request is CLIENT REPLY OFF or SKIP, and gets a reply only if Redis refuses it.
    OnlyIfRefused,
    /// The same, while replies are suppressed anyway.
    Never,
}

#[derive(Debug, Default)]
pub(super) struct PendingState {
    /// Requests that may change the connection's state.
    pub state_changes: u32,
    /// Those of them that may change the user, the client's name or the database.
    pub identity_changes: u32,
    pub blocking: u32,
    /// MULTI and MONITOR, after which a command of keyweir's own might not get its usual reply.
    pub mode_switches: u32,
    /// MONITOR, CLIENT REPLY and subscriptions, after which replies may no longer be matched.
    pub reply_changes: u32,
    /// CLIENT REPLY OFF and SKIP that no later reply has shown to be accepted.
    pub silences: u32,
    pub reply_mode: ReplyMode,
    /// The last request that opens or ends a transaction opened one.
    pub opens_multi: bool,
    /// ASKING or CLIENT CACHING was the last request, and applies to the next.
    pub one_shot: bool,
    pub ever_subscribed: bool,
    /// What was changed, perhaps, by requests whose replies will never be seen.
    pub unknown: UnknownIdentity,
}

impl PendingState {
    /// Notes a request that is about to be sent, whether or not it will be answered.
    pub fn announce(
        &mut self,
        effect: CommandEffect,
        command: Command,
        request: &Request,
    ) -> Answer {
        use CommandEffect::{Discard, Exec, Multi, OneShot, Reply, Reset, Subscribe};
        self.one_shot =
            effect == OneShot || (self.one_shot && command.name().starts_with("client"));
        match effect {
            Multi => self.opens_multi |= command.accepts(request.count()),
            Exec | Discard | Reset => self.opens_multi = false,
            Subscribe(_) => self.ever_subscribed = true,
            _ => {}
        }
        let sets_mode = |word| effect == Reply && request.count() == 3 && request.is(2, word);
        let before = self.reply_mode;
        let turns_on = sets_mode("on")
            || (before == ReplyMode::Off && effect == Reset && request.count() == 1);
        let silences = sets_mode("off") || sets_mode("skip");
        self.reply_mode = match before {
            _ if turns_on => ReplyMode::On,
            _ if sets_mode("off") => ReplyMode::Off,
            ReplyMode::Off => ReplyMode::Off,
            _ if silences => ReplyMode::SkipNext,
            _ => ReplyMode::On,
        };
        match (silences, before == ReplyMode::On || turns_on) {
            (false, true) => Answer::Expected,
            (false, false) => Answer::Suppressed,
            (true, true) => Answer::OnlyIfRefused,
            (true, false) => Answer::Never,
        }
    }

    /// A blank line or `*0` gets no reply, but it uses up a SKIP.
    pub fn announce_empty_request(&mut self) {
        if self.reply_mode == ReplyMode::SkipNext {
            self.reply_mode = ReplyMode::On;
        }
    }

    pub fn sent(&mut self, effect: CommandEffect) {
        self.counters(effect).for_each(|counter| *counter += 1);
    }

    #[inline]
    pub fn received(&mut self, effect: CommandEffect) {
        if effect != CommandEffect::Plain {
            self.counters(effect).for_each(|counter| *counter -= 1);
        }
    }

    /// Keeps only what still holds when no further reply will be matched to its request.
    pub fn forget_requests(&mut self) {
        let Self { reply_mode, ever_subscribed, unknown, .. } = *self;
        *self = Self { reply_mode, ever_subscribed, unknown, ..Self::default() };
    }

    fn counters(&mut self, effect: CommandEffect) -> impl Iterator<Item = &mut u32> {
        use CommandEffect::{Multi, Reply, Subscribe, Takeover, Unsubscribe};
        let switches_mode = matches!(effect, Multi | Takeover);
        let changes_replies = matches!(effect, Takeover | Reply | Subscribe(_) | Unsubscribe(_));
        [
            (effect.changes_state(), &mut self.state_changes),
            (effect.changes_identity(), &mut self.identity_changes),
            (effect.blocks(), &mut self.blocking),
            (switches_mode, &mut self.mode_switches),
            (changes_replies, &mut self.reply_changes),
        ]
        .into_iter()
        .filter_map(|(applies, counter)| applies.then_some(counter))
    }
}
