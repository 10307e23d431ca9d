//! Listeners, and the drivers that move a session's bytes.
//!
//! One thread accepts, and keeps the timers and signals. Workers do nothing but serve connections.

mod gate;
mod lifecycle;
mod node;
mod pool;
mod throttle;

mod worker;

pub use gate::{Entrances, Gate};
pub use lifecycle::StopSignals;
pub use node::Node;
pub use pool::Pool;

pub use worker::Worker;
