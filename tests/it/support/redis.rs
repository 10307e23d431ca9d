//! A private Redis or Valkey server. `REDIS_SERVER` names the binary.

use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::{Client, Port, Process, Value, eventually};

/// The binary under test.
#[derive(Debug)]
pub struct Server {
    pub path: String,
    pub is_valkey: bool,
    /// Major and minor. Valkey's numbers carry on from Redis 7.2.
    pub version: (u32, u32),
}

pub fn server() -> &'static Server {
    static SERVER: LazyLock<Server> = LazyLock::new(|| {
        let path = env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".to_owned());
        let mut process = Process::spawn(Command::new(&path).arg("--version"));
        process.wait();
        let banner = process.log();
        let mut numbers = banner.split_once("v=").unwrap().1.split('.');
        let mut number = || numbers.next().unwrap().parse().unwrap();
        Server { is_valkey: banner.contains("Valkey"), version: (number(), number()), path }
    });
    &SERVER
}

#[derive(Debug)]
pub struct Redis {
    pub process: Process,
    pub port: Port,
    command: Command,
    directory: TempDir,
}

impl Redis {
    /// An empty server that saves nothing and allows DEBUG.
    pub fn start() -> Self {
        Self::with_config("")
    }

    /// With these lines at the end of its redis.conf.
    pub fn with_config(lines: &str) -> Self {
        Self::start_on(Port::reserve(), lines)
    }

    /// On a port that was reserved earlier, say while keyweir waited for it.
    pub fn start_on(port: Port, lines: &str) -> Self {
        let debug = if server().version >= (7, 0) { "enable-debug-command yes" } else { "" };
        let config = format!("save \"\"\nrepl-diskless-sync-delay 0\n{debug}\n{lines}");
        Self::launch(port, &config, &[])
    }

    pub(super) fn launch(port: Port, lines: &str, flags: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let config = format!("bind 127.0.0.1\nport {}\n{lines}\n", port.number);
        std::fs::write(directory.path().join("redis.conf"), config).unwrap();
        let mut command = Command::new(&server().path);
        command.arg(directory.path().join("redis.conf")).args(flags).current_dir(&directory);
        let mut process = Process::spawn(&mut command);
        process.wait_until_listening(&port.address());
        Self { process, port, command, directory }
    }

    /// Kills the server, if it still runs, and starts it again on the same port.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.process.wait_until_listening(&self.port.address());
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    /// The server's working directory, which is removed with it.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// A direct connection.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(&self.address())
    }

    /// Runs one command on a new direct connection.
    #[track_caller]
    pub fn run(&self, line: &str) -> Value {
        self.client().run(line)
    }

    /// A field of INFO.
    pub fn info(&self, field: &str) -> Option<String> {
        let info = self.run("INFO everything");
        let mut lines = info.text().lines();
        lines.find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// How often the server has run a command, by its own count. On Redis 7 and later a subcommand
    /// goes by a name such as `config|set`.
    pub fn calls(&self, command: &str) -> u64 {
        self.command_figure(command, "calls")
    }

    /// How often a command has reached the server, even to be refused or redirected.
    pub fn arrivals(&self, command: &str) -> u64 {
        self.calls(command) + self.command_figure(command, "rejected_calls")
    }

    fn command_figure(&self, command: &str, name: &str) -> u64 {
        let figures = self.info(&format!("cmdstat_{}", command.to_lowercase())).unwrap_or_default();
        let figure = figures.split(',').find_map(|one| one.strip_prefix(name)?.strip_prefix('='));
        figure.map_or(0, |figure| figure.parse().unwrap())
    }

    /// Waits until this replica has loaded its primary's data.
    pub fn wait_until_in_sync(&self) {
        eventually("a replica to sync", || {
            self.info("master_link_status").as_deref() == Some("up")
        });
    }

    /// Waits until this primary's replica holds every write so far.
    pub fn wait_until_replicated_to(&self, replica: &Self) {
        let offset =
            |server: &Self| server.info("master_repl_offset").unwrap().parse::<u64>().unwrap();
        let written = offset(self);
        eventually("a replica to catch up", || offset(replica) >= written);
    }

    /// Makes the strings `PREFIX:0`, `PREFIX:1` and so on.
    pub fn fill_keys(&self, prefix: &str, count: usize) {
        assert_eq!(self.run(&format!("DEBUG POPULATE {count} {prefix}")), "OK");
    }

    /// Makes a hash with the fields `field:0`… and the values `value:0`….
    pub fn fill_hash(&self, key: &str, count: usize) {
        self.fill("redis.call('HSET', KEYS[1], 'field:' .. i, 'value:' .. i)", key, count);
    }

    /// Makes a set with the members `member:0`….
    pub fn fill_set(&self, key: &str, count: usize) {
        self.fill("redis.call('SADD', KEYS[1], 'member:' .. i)", key, count);
    }

    fn fill(&self, step: &str, key: &str, count: usize) {
        let script = format!("for i = 0, {count} - 1 do {step} end");
        assert_eq!(self.client().call(&["EVAL", &script, "1", key]), Value::Null);
    }
}
