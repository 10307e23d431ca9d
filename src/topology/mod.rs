//! Cluster and Sentinel addresses.

use crate::command::Command;
use crate::resp::Request;

/// A kind of reply that carries server addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    ClusterSlots,
}

impl Listing {
    /// Called for CLUSTER, SENTINEL, ROLE, INFO and HELLO requests only.
    pub fn of(_command: Command, _request: &Request) -> Option<Self> {
        None
    }
}

/// Maps the addresses that servers announce to local listeners. Shared by all workers.
///
/// Each `translate` method takes one whole frame that `node` sent, and returns `None` to leave it be.
#[derive(Debug, Default)]
pub struct Topology {}

impl Topology {
    pub fn translate_listing(&self, _node: u16, _kind: Listing, _frame: &[u8]) -> Option<Vec<u8>> {
        None
    }

    /// For an error that starts with `-MOVED `, `-ASK ` or `-REDIRECT `. It is not `trusted` where
    /// a script or an unknown command could have made it.
    pub fn translate_redirect(&self, _node: u16, _frame: &[u8], _trusted: bool) -> Option<Vec<u8>> {
        None
    }

    /// Whether the node's pub/sub messages need [`Topology::translate_message`]. Takes no lock.
    pub fn is_sentinel(&self, _node: u16) -> bool {
        false
    }

    pub fn translate_message(&self, _node: u16, _frame: &[u8]) -> Option<Vec<u8>> {
        None
    }
}
