//! Listeners, and the drivers that move a session's bytes between sockets.
//!
//! One thread runs the [`Server`]: it accepts clients, handles signals and runs the watchdog. It
//! hands each client to one of the [`Workers`], which do nothing but serve connections. There a
//! `Connection` drives one session. With `--multiplex`, connections also send their requests over
//! a `SharedConnection` from the worker's `SharedPool`.

mod bulk_turns;
mod connection;
mod lifecycle;
mod load;
mod node;
mod server;
mod shared_connection;
mod shared_pool;
mod slow_reader;
mod socket;
mod timer;
mod tracking_connection;
mod upstream;
mod watchdog;
mod worker;
mod worker_context;
mod workers;
mod write_batcher;

pub use lifecycle::{StopSignals, run_until_stopped};
pub use node::Node;
pub use server::{NewListeners, Server};
pub use workers::Workers;

use std::time::Duration;

use crate::rate::Rate;

/// How often a fault that repeats for each connection is logged.
const LOG_RATE: Rate = Rate::new(1, Duration::from_secs(10));
