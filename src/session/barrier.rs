//! Keeps WAIT honest after writes that went over a shared connection.
//!
//! WAIT counts the replicas that have this connection's last write. A standalone Redis replicates
//! PUBLISH, so after one, WAIT covers everything that was written before, over any connection.

use std::sync::atomic::Ordering::Relaxed;

use bytes::BufMut;

use super::common::Turn;
use super::judge::Plan;
use crate::command::Command;
use crate::resp::{Shape, error_reply, write_request};

pub(super) struct Barrier {
    is_published: bool,
}

impl Barrier {
    pub fn start(out: &mut impl BufMut) -> Self {
        write_request(out, &["HELLO"]);
        Self { is_published: false }
    }

    /// Returns whether the barrier stands, once no more replies are due.
    pub fn on_reply(&mut self, head: &[u8], shape: Shape, out: &mut impl BufMut) -> Option<bool> {
        if std::mem::replace(&mut self.is_published, true) {
            return Some(shape.integer().is_some());
        }
        if memchr::memmem::find(head, b"\r\nmode\r\n$10\r\nstandalone\r\n").is_none() {
            return Some(false);
        }
        write_request(out, &["PUBLISH", "keyweir:barrier", ""]);
        None
    }

    /// Where no barrier can be had. Writes are no longer shared, so the client's next try works.
    pub fn refuse(command: Command, turn: &Turn) -> Plan {
        turn.common.writes_stay_private.store(true, Relaxed);
        Plan::Close(error_reply(&format!(
            "ERR keyweir: {command} cannot vouch for writes that --multiplex sent over another \
             connection. Writes are no longer shared: reconnect, and write again"
        )))
    }
}
