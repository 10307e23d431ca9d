//! Decides what becomes of a request. `docs/policy.md` is the reference for users.
//!
//! `file` turns text into a [`Definition`] for each rule, and `lint` and `cases` check them. A
//! [`Rule`] joins a definition to its counters and rate buckets. A [`Policy`] is a list of rules that
//! never changes, and [`LivePolicy`] swaps one whole policy for the next. `conditions` alone says
//! what matches; `index` only saves work.

// A new action or verdict must not fall through a `_` and be forwarded unnoticed.
#![deny(clippy::wildcard_enum_match_arm, clippy::match_wildcard_for_single_variants)]

mod action;
mod cases;
mod commands;
mod conditions;
mod connection_rates;
mod context;
mod counters;
mod coverage;
mod definition;
mod diagnostic;
mod estimate;
mod evaluate;
mod examples;
mod fallback;
mod file;
mod index;
mod limiter;
mod lint;
mod live;
mod refusal;
mod rule;
mod scripts;
mod simulator;
mod ttl;

pub use action::Action;
pub use cases::{Case, Explanation, StepResult};
pub use connection_rates::ConnectionRates;
pub use context::{CompletedRequest, Needs, RequestContext, Stage, UnknownIdentity};
pub use counters::{CacheResult, RuleReport};
pub use definition::Definition;
pub use diagnostic::Rejected;
pub(crate) use diagnostic::closest;
pub use evaluate::{Candidates, Outcome, Policy};
pub use examples::Example;
pub use fallback::Fallback;
pub use file::PolicyFile;
pub(crate) use lint::glob_pitfall;
pub use live::{LivePolicy, POLL_INTERVAL, PolicyReport};
pub use rule::{Rule, Verdict};
pub use simulator::PolicySimulator;
pub use ttl::TtlEdit;

#[cfg(test)]
mod tests;
