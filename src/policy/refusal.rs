//! The words for what a rule measured, and the error that a refused client gets.

use super::limiter::Overrun;
use super::{Definition, RequestContext};
use crate::rate::Rate;

/// By how much a request is over a rule's limits. Each pair is a measured figure and its limit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Excess {
    pub elements: Option<(u64, u64)>,
    pub bytes: Option<(u64, u64)>,
    pub rate: Option<(Overrun, Rate)>,
}

impl Excess {
    /// Every figure with its limit, for an example or the log.
    pub fn describe(self) -> Option<String> {
        let parts = [
            self.elements.map(|(found, limit)| format!("{found} elements, limit {limit}")),
            self.bytes.map(|(found, limit)| format!("an argument of {found} bytes, limit {limit}")),
            self.rate.map(|(overrun, limit)| match overrun {
                Overrun::Exceeded(found) => format!("a rate of {found}, limit {limit}"),
                Overrun::Hot => format!("hot, over {limit}"),
                Overrun::Waits(wait) => format!("a wait of {} ms, limit {limit}", wait.as_millis()),
                Overrun::QueueFull => format!("a wait of over `max_wait`, limit {limit}"),
            }),
        ];
        parts.into_iter().flatten().reduce(|text, part| text + "; " + &part)
    }

    /// The same for the client's error. A rate refuses many requests, and error trackers group them
    /// by their text, so that text holds no figure that changes.
    pub fn describe_to_client(self) -> Option<String> {
        match self.rate {
            Some((_, limit)) => Some(format!("over the rate limit of {limit}")),
            None => self.describe(),
        }
    }
}

/// The name never comes from the request itself, because an unknown command may be a password that
/// was typed in the wrong place.
pub(super) fn command_name(rule: &Definition, context: &RequestContext) -> String {
    match rule.conditions.commands.unlisted(&context.request) {
        Some(unlisted) => unlisted.words.join(" "),
        None if context.command.is_known() => context.command.to_string(),
        None => "unknown command".to_owned(),
    }
}

/// The text of the error with which `rule` refuses a request.
pub(super) fn refusal(
    rule: &Definition,
    context: &RequestContext,
    cause: Option<String>,
) -> String {
    let Definition { name, message, .. } = rule;
    let outcome = "the command did not run";
    let why = match (message, cause) {
        (None, None) => outcome.to_owned(),
        (None, Some(cause)) => format!("{cause}; {outcome}"),
        (Some(message), None) => format!("{message} ({outcome})"),
        (Some(message), Some(cause)) => format!("{message} ({cause}; {outcome})"),
    };
    format!("ERR keyweir: {} blocked by rule '{name}': {why}", command_name(rule, context))
}
