//! Finds the process behind a client that runs on this host.
//!
//! Most apps give their connections no name, so several apps on one host would all be `127.0.0.1`.
//! Linux can tell which process holds the other end of a connection, but the search may take
//! milliseconds. A connection therefore never waits for it. [`look_up`] returns a
//! [`ProcessLookup`] at once, and a background thread fills in the answer.
//!
//! The answer is "unknown" if the client has already left, runs as another user, or is in another
//! PID namespace. It is always unknown on other systems than Linux.

#[cfg(target_os = "linux")]
mod finder;
#[cfg(target_os = "linux")]
mod program;
#[cfg(target_os = "linux")]
mod sockets;

use std::sync::{Arc, OnceLock};

#[cfg(target_os = "linux")]
pub use finder::look_up;

/// Only Linux tells which process holds a socket.
#[cfg(not(target_os = "linux"))]
pub fn look_up(_client: &crate::net::Stream) -> ProcessLookup {
    ProcessLookup::default()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Process {
    pub pid: u32,
    /// The program with its script, such as `python3 worker.py`. It is already escaped.
    pub program: String,
}

/// The place where the answer for one connection arrives. Clones share it.
///
/// The default stands for a client whose process is unknown.
#[derive(Clone, Debug, Default)]
pub struct ProcessLookup(Option<Arc<OnceLock<Option<Process>>>>);

impl ProcessLookup {
    /// A lookup that already has its answer.
    pub fn known(process: Process) -> Self {
        Self(Some(Arc::new(Some(process).into())))
    }

    /// A lookup that waits for [`ProcessLookup::finish`].
    pub fn pending() -> Self {
        Self(Some(Arc::default()))
    }

    /// Only the first answer counts.
    pub fn finish(&self, process: Option<Process>) {
        if let Some(answer) = &self.0 {
            answer.get_or_init(|| process);
        }
    }

    /// `None` until the answer arrives, and for good if the process is unknown.
    pub fn get(&self) -> Option<&Process> {
        self.0.as_ref()?.get()?.as_ref()
    }

    #[inline]
    pub fn is_pending(&self) -> bool {
        self.0.as_ref().is_some_and(|answer| answer.get().is_none())
    }

    /// Tells this lookup from every other one that exists at the same time. The default has 0.
    pub fn id(&self) -> usize {
        self.0.as_ref().map_or(0, |answer| Arc::as_ptr(answer).addr())
    }
}

/// Two lookups are equal if they have the same answer so far.
impl PartialEq for ProcessLookup {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl Eq for ProcessLookup {}
