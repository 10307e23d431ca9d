//! The rig for tests and benchmarks: real servers, the real binary and a raw client.
//!
//! Everything listens on loopback ports that the rig reserved, and is killed when dropped. Helpers
//! panic on failure, and wait for conditions, never for a fixed time.

mod authority;
mod client;
mod cluster;
mod http;
mod keyweir;
mod port;
mod process;
mod redis;
mod relay;
mod sentinel;
mod value;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub use self::authority::{Authority, Identity};
pub use self::client::{Client, encode, request};
pub use self::cluster::Cluster;
pub use self::http::{Metrics, Response, Sample, http};
pub use self::keyweir::{Finished, Keyweir, KeyweirBuilder, keyweir, keyweir_command};
pub use self::port::Port;
pub use self::process::{Process, Signal};
pub use self::redis::{Redis, Server, server};
pub use self::relay::Relay;
pub use self::sentinel::SentinelGroup;
pub use self::value::Value;

/// How long anything may take before a test gives up. Generous, for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A file of the project, by its path from the root.
pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs a script of the project on the Python that `scripts/test` sets up.
pub fn python(script: &str) -> Command {
    let mut command = Command::new(project_file("target/tools/python/bin/python"));
    command.arg("-u").arg(project_file(script));
    command
}

/// Waits until `holds` is true. `what` names the condition if it never is.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Waits until `attempt` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(2);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for: {what}");
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}
