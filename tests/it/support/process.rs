//! A child process whose output is kept, and which is killed when dropped.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};

use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use super::{eventually, wait_for};

pub use rustix::process::Signal;

#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::launch(command.stdin(Stdio::null()))
    }

    /// With a pipe to its standard input.
    pub fn spawn_with_input(command: &mut Command) -> (Self, ChildStdin) {
        let mut process = Self::launch(command.stdin(Stdio::piped()));
        let input = process.child.stdin.take().unwrap();
        (process, input)
    }

    fn launch(command: &mut Command) -> Self {
        let name = command.get_program().display().to_string();
        let output = NamedTempFile::new().unwrap();
        let file = || output.as_file().try_clone().unwrap();
        let child = command.stdout(file()).stderr(file()).spawn();
        let child = child.unwrap_or_else(|error| {
            panic!("cannot start {name}: {error} (scripts/test installs what the tests need)")
        });
        Self { name, child, output }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All of stdout and stderr so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned()
    }

    /// Waits for a line that holds `text`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(&format!("{text:?} in the log of {}", self.name), || {
            self.log().lines().find(|line| line.contains(text)).map(str::to_owned)
        })
    }

    /// Waits until `ready` holds, and fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until_ready(&mut self, mut ready: impl FnMut() -> bool) {
        eventually(&format!("{} to be ready", self.name), || {
            assert!(self.is_running(), "{} ended before it was ready", self.name);
            ready()
        });
    }

    #[track_caller]
    pub fn wait_until_listening(&mut self, address: &str) {
        self.wait_until_ready(|| TcpStream::connect(address).is_ok());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} to end", self.name), || self.child.try_wait().unwrap())
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Resident memory now, in bytes.
    pub fn memory(&self) -> u64 {
        self.status_bytes("VmRSS:")
    }

    /// The most resident memory so far, in bytes.
    pub fn peak_memory(&self) -> u64 {
        self.status_bytes("VmHWM:")
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    /// Time on a CPU so far, over all live threads.
    pub fn cpu_time(&self) -> std::time::Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        let nanoseconds = threads.filter_map(|thread| {
            let figures = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
            figures.split(' ').next()?.parse::<u64>().ok()
        });
        std::time::Duration::from_nanos(nanoseconds.sum())
    }

    fn status_bytes(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines = Vec::from_iter(log.lines());
            let tail = lines[lines.len().saturating_sub(15)..].join("\n");
            eprintln!("--- the end of the log of {} ---\n{tail}", self.name);
        }
    }
}
