//! Who a client is: where it connects from, and what it has told Redis about itself.

use std::net::IpAddr;

use crate::process::ProcessLookup;

/// What Redis has agreed about a client. Shared behind an `Arc` and replaced when it changes.
///
/// The byte strings are the client's own choice: escape them before showing them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Client {
    /// `None` on a Unix socket. Without the port, so that one app's connections count as one.
    pub address: Option<IpAddr>,
    pub user: Vec<u8>,
    /// From CLIENT SETNAME or HELLO; empty if unset.
    pub name: Vec<u8>,
    /// From CLIENT SETINFO LIB-NAME; empty if unset.
    pub library: Vec<u8>,
    /// The process of a client on this host. The answer may arrive after the first requests.
    pub process: ProcessLookup,
}

impl Client {
    /// A client that has sent nothing yet.
    pub fn new(address: Option<IpAddr>) -> Self {
        let (user, name, library) = (b"default".to_vec(), Vec::new(), Vec::new());
        Self { address, user, name, library, process: ProcessLookup::default() }
    }
}
