//! Deciding what becomes of a request. `docs/policy.md` is the reference for users.
//!
//! `file` turns text into definitions, and `lint` and `cases` check them. A [`Policy`] joins each
//! definition to its counts and rate buckets, and never changes; [`LivePolicy`] swaps one whole
//! policy for the next. `index` only spares work: `conditions` alone says what matches, for the
//! proxy and for [`Case::explain`] alike.

mod cases;
mod commands;
mod conditions;
mod definition;
mod diagnostic;
mod facts;
mod file;
mod index;
mod judge;
mod lint;
mod live;
mod rehearsal;
mod rule;
mod tally;

pub use cases::{Case, Explanation, Finding};
pub use definition::{Action, Definition};
pub use diagnostic::Rejected;
pub(crate) use diagnostic::closest;
pub use facts::{Doubt, Facts, Fallback, LateFacts, Needs, Stage, Verdict};
pub use file::PolicyFile;
pub use judge::Policy;
pub(crate) use lint::glob_pitfall;
pub use live::{LivePolicy, POLL_INTERVAL, PolicyReport};
pub use rehearsal::Rehearsal;
pub use rule::{ConnectionRates, Rule};
pub use tally::{Example, RuleReport};

#[cfg(test)]
mod tests;
