//! Short conversations that the proxy holds with Redis on a client's connection, to serve one
//! request in a gentler way.
//!
//! Each is a sans-I/O state machine: it takes replies and appends its next requests to a
//! [`Pipeline`](crate::resp::Pipeline). It runs while nothing else is in flight, and it leaves MULTI
//! and WATCH as it found them, however it ends. [`Unwrapper`] is the exception: it only folds the
//! replies to a transaction that the proxy put around one request.

mod acl_check;
mod barrier;
mod first_page;
mod gather;
mod limits;
mod page;
mod page_size;
mod scan;
mod source;
mod unlink;
mod wrapper;

pub use acl_check::{AclCheck, AclVerdict};
pub use barrier::Barrier;
pub use first_page::{FirstPage, FirstPageEnd};
pub use limits::{ScanBudget, ScanLimits};
pub use scan::{Scan, ScanSettings};
pub use source::Source;
pub use unlink::{Unlink, UnlinkCheck, UnlinkVerdict, unlinking};
pub use wrapper::{Unwrapper, WrapperStep};

use bytes::{Buf, Bytes};

use crate::policy::Fallback;
use crate::resp::{Shape, error_code};

/// Redis ends any transaction and watch when it rejects an EXEC, and needs no right for that.
pub const ABORT_TRANSACTION: [&str; 2] = ["EXEC", "keyweir-refused"];

/// A reply that the proxy has put together. Its memory stays charged until the client has read it.
#[derive(Debug)]
pub struct BuiltReply {
    pub chunks: Vec<Bytes>,
    pub shape: Shape,
    /// The time that Redis spent on the pages of a [`Scan`]. Otherwise 0.
    pub scan_micros: u32,
}

impl BuiltReply {
    fn new(chunks: Vec<Bytes>, shape: Shape) -> Self {
        Self { chunks, shape, scan_micros: 0 }
    }

    /// Leaves out the first byte, which the client has had already.
    pub fn skip_first_byte(&mut self, byte: u8) {
        debug_assert_eq!(byte, self.shape.kind);
        self.chunks.iter_mut().take(1).for_each(|header| header.advance(1));
    }
}

/// Why an error that Redis gave to one of the proxy's own requests ends a rewrite.
fn reason_for(error: &[u8]) -> Fallback {
    match error_code(error) {
        Some(b"NOPERM" | b"EXECABORT") => Fallback::Acl,
        _ => Fallback::UpstreamError,
    }
}

#[cfg(test)]
mod tests;
