//! keyweir: a Redis sidecar proxy that finds hot and big keys and guards whole-collection reads.
//!
//! The library exists for the `keyweir` binary, its tests and its benchmarks; it is not a stable
//! API. `docs/architecture.md` describes the layers.

pub mod admin;
pub mod advice;
pub mod budget;
pub mod cache;
pub mod cli;
pub mod client;
pub mod clock;
pub mod command;
pub mod config;
pub mod fleet;
pub mod glob;
mod hash;
pub mod history;
pub mod incident;
pub mod key;
pub mod key_table;
pub mod metrics;
pub mod net;
pub mod overview;
pub mod page;
pub mod policy;
mod prefetch;
pub mod process;
pub mod protocol;
pub mod proxy;
pub mod purge;
pub mod rate;
pub mod redis_client;
pub mod replay;
pub mod report;
pub mod resp;
pub mod rewrite;
pub mod session;
pub mod sketch;
pub mod stats;
pub mod survey;
mod threads;
pub mod top;
pub mod topology;
pub mod units;
