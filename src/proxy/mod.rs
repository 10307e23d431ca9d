//! Listeners, and the drivers that move a session's bytes.
//!
//! One thread accepts, and keeps the timers and signals. Workers do nothing but serve connections.

mod connection;
mod crowd;
mod gate;
mod lifecycle;
mod link;
mod links;
mod node;
mod pace;
mod pool;
mod side;
mod throttle;
mod upstream;
mod worker;

pub use gate::{Entrances, Gate};
pub use lifecycle::StopSignals;
pub use node::Node;
pub use pool::Pool;
pub use worker::Worker;
