//! Starts threads. A system at its limit refuses one, and that must be an error, never a panic.
//!
//! `std::thread::spawn` and tokio's pool for blocking work both panic, so neither is used.

use std::io;
use std::mem::ManuallyDrop;

use tokio::runtime::Runtime;

pub fn start(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.to_owned()).spawn(work).map(drop).map_err(|cause| {
        let message = format!(
            "cannot start the {name} thread, perhaps for a limit on processes or memory: {cause}"
        );
        io::Error::new(cause.kind(), message)
    })
}

/// Starts a thread that drives `runtime` for the rest of the process.
pub fn start_with(
    name: &str,
    runtime: Runtime,
    work: impl FnOnce(&Runtime) + Send + 'static,
) -> io::Result<()> {
    // A refused thread's closure is dropped here, and to drop a runtime inside another panics.
    let runtime = ManuallyDrop::new(runtime);
    start(name, move || work(&runtime))
}
