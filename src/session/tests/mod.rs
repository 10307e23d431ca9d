//! Conversations with a session, without sockets and on virtual time.

mod cache;
mod delay;
mod fast_path;
mod harness;
mod lease;
mod model;
mod multiplex;
mod ordering;
mod pacing;
mod scans;
mod sizes;
mod timing;
mod ttl;
mod unlink;
