//! Short conversations that the proxy holds with Redis on a client's connection, to serve one
//! request in a gentler way.
//!
//! Each runs while nothing else is in flight, only reads, and leaves the connection's state as it
//! found it, however it ends.

mod budget;
mod gather;
mod rehearsal;
mod scan;

pub use budget::{ScanBudget, ScanLimits};
pub use rehearsal::{Rehearsal, Rehearsed};
pub use scan::{Scan, ScanEnd};

use crate::policy::Fallback;
use crate::resp::error_code;

/// Redis ends any transaction and watch when it rejects an EXEC, and needs no right for that.
pub const ABORT_TRANSACTION: [&str; 2] = ["EXEC", "keyweir-refused"];

/// Why an error that Redis gave to one of the proxy's own requests ends a rewrite.
fn reason_for(error: &[u8]) -> Fallback {
    match error_code(error) {
        Some(b"NOPERM" | b"EXECABORT") => Fallback::Acl,
        _ => Fallback::UpstreamError,
    }
}

#[cfg(test)]
mod tests;
