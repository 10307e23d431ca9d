//! Deciding what becomes of a request. `docs/policy.md` is the reference for users.
//!
//! `file` turns text into definitions, and `lint` and `cases` check them. A [`Policy`] joins each
//! definition to its counts and rate buckets, and never changes; [`LivePolicy`] swaps one whole
//! policy for the next. `index` only spares work: `conditions` alone says what matches, for the
//! proxy and for [`Case::explain`] alike.

mod cases;
mod commands;
mod conditions;
mod context;
mod counters;
mod definition;
mod diagnostic;
mod evaluate;
mod file;
mod index;
mod lint;
mod live;
mod rule;
mod simulator;

pub use cases::{Case, Explanation, StepResult};
pub use context::{
    CompletedRequest, Fallback, Needs, RequestContext, Stage, UnknownIdentity, Verdict,
};
pub use counters::{Example, RuleReport};
pub use definition::{Action, Definition};
pub use diagnostic::Rejected;
pub(crate) use diagnostic::closest;
pub use evaluate::Policy;
pub use file::PolicyFile;
pub(crate) use lint::glob_pitfall;
pub use live::{LivePolicy, POLL_INTERVAL, PolicyReport};
pub use rule::{ConnectionRates, Rule};
pub use simulator::PolicySimulator;

#[cfg(test)]
mod tests;
