//! Conversations with a session, without sockets and on virtual time.

mod fast_path;
mod harness;
mod model;
mod multiplex;
mod ordering;
mod scans;
mod sizes;
mod unlink;
