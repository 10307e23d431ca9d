//! What the connections of a worker are waiting for, at one instant.

use std::sync::Arc;

use super::node::Node;
use crate::clock::Moment;

#[derive(Clone, Debug, Default)]
pub(super) struct UpstreamLoad {
    /// The requests that Redis has been sent and has not answered.
    pub in_flight: u64,
    /// Since when a server has left a connection without an answer that it owes promptly.
    pub oldest: Option<(Moment, Arc<Node>)>,
    /// The connections whose clients have closed their side.
    pub closed_clients: u64,
}

impl UpstreamLoad {
    pub fn add(&mut self, other: Self) {
        self.in_flight += other.in_flight;
        self.closed_clients += other.closed_clients;
        self.oldest = self.oldest.take().into_iter().chain(other.oldest).min_by_key(|(at, _)| *at);
    }
}
