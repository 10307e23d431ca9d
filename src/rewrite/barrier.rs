//! Makes a WAIT cover writes that went over a shared connection.
//!
//! WAIT counts the replicas that have the last write of its own connection. A standalone Redis
//! replicates PUBLISH, so after one, WAIT covers everything written before it, over any connection.

use crate::resp::{Pipeline, Shape};

#[derive(Debug)]
pub struct Barrier {
    is_published: bool,
}

impl Barrier {
    /// Starts with HELLO, whose reply says whether the server is standalone.
    pub fn start(out: &mut Pipeline) -> Self {
        out.push(&["HELLO"]);
        Self { is_published: false }
    }

    /// Returns whether the PUBLISH has worked, once no more replies are due.
    pub fn on_reply(&mut self, head: &[u8], shape: Shape, out: &mut Pipeline) -> Option<bool> {
        if std::mem::replace(&mut self.is_published, true) {
            return Some(shape.integer().is_some());
        }
        if memchr::memmem::find(head, b"\r\nmode\r\n$10\r\nstandalone\r\n").is_none() {
            return Some(false);
        }
        out.push(&["PUBLISH", "keyweir:barrier", ""]);
        None
    }
}
