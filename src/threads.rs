//! Starts threads. A system at its limit refuses one, and that must be an error, never a panic.
//!
//! `std::thread::spawn` and tokio's pool for blocking work both panic, so neither is used.

use std::io;
use std::sync::mpsc::sync_channel;

use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, LocalOptions};

pub fn start(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.to_owned()).spawn(work).map(drop).map_err(|cause| {
        let message = format!(
            "cannot start the {name} thread, perhaps for a limit on processes or memory: {cause}"
        );
        io::Error::new(cause.kind(), message)
    })
}

/// Starts a thread that runs `work` on a runtime of its own. Its tasks stay on that thread.
pub fn start_async(name: &str, work: impl AsyncFnOnce() + Send + 'static) -> io::Result<()> {
    // Such a runtime cannot move between threads, so the new thread builds it and reports back.
    let (report, outcome) = sync_channel(1);
    start(name, move || {
        let mut builder = Builder::new_current_thread();
        builder.enable_all().on_thread_unpark(update_scheduler);
        match builder.build_local(LocalOptions::default()) {
            Ok(runtime) => {
                drop(report.send(Ok(())));
                runtime.block_on(work());
            }
            Err(cause) => drop(report.send(Err(cause))),
        }
    })?;
    outcome.recv().map_err(io::Error::other)?
}

/// Reading the thread's CPU clock makes Linux bring its record of the thread's run time up to date.
/// When keyweir shared two CPUs with Redis and a busy app, doing that after each wait cut the number
/// of times that a worker was preempted by a quarter. haproxy reads the same clock at this point.
fn update_scheduler() {
    let _ = clock_gettime(ClockId::ThreadCPUTime);
}
