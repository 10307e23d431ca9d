//! Who is at the near end of a connection.

use std::net::IpAddr;

/// What Redis has agreed about a client. Shared behind an `Arc` and replaced when it changes.
///
/// The byte strings are the client's own choice: escape them before showing them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Client {
    /// `None` on a Unix socket. Without the port, so that one app's connections count as one.
    pub address: Option<IpAddr>,
    pub user: Vec<u8>,
    /// From CLIENT SETNAME or HELLO; empty if unset.
    pub name: Vec<u8>,
    /// From CLIENT SETINFO LIB-NAME; empty if unset.
    pub library: Vec<u8>,
}

impl Client {
    /// A client that has sent nothing yet.
    pub fn new(address: Option<IpAddr>) -> Self {
        Self { address, user: b"default".to_vec(), name: Vec::new(), library: Vec::new() }
    }
}
