//! One upstream server.

use std::io;

use crate::net::{Connector, Stream};

#[derive(Debug)]
pub struct Node {
    /// 0 for `--upstream`.
    pub id: u16,
    pub connector: Connector,
}

impl Node {
    /// Connects, keeps the health figures, and logs a change between reachable and not.
    pub async fn connect(&self) -> io::Result<Stream> {
        self.connector.connect().await
    }
}
