//! Listeners, and the drivers that move a session's bytes.

mod node;
mod worker;

pub use node::Node;
pub use worker::Worker;
