//! The real `keyweir` binary, as a proxy or as a one-shot command. `KEYWEIR` names another build.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::{Client, Metrics, PATIENCE, Port, Process, Redis, Response, http};

/// The binary, with no arguments and none of the caller's `KEYWEIR_*` settings.
pub fn keyweir_command() -> Command {
    let path = env::var_os("KEYWEIR").unwrap_or_else(|| env!("CARGO_BIN_EXE_keyweir").into());
    let mut command = Command::new(path);
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("KEYWEIR_")) {
        command.env_remove(name);
    }
    command
}

/// What a one-shot command left behind.
#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        &self.stdout
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.success()).unwrap()
    }
}

/// Runs a command such as `keyweir(&["check", path])` to its end.
pub fn keyweir(args: &[&str]) -> Finished {
    Finished::of(keyweir_command().args(args))
}

/// Sets up `keyweir run`.
#[derive(Debug)]
pub struct KeyweirBuilder {
    command: Command,
    directory: TempDir,
    upstream: String,
    listen: Option<String>,
}

impl KeyweirBuilder {
    /// Writes `policy.toml` and passes it.
    pub fn policy(self, text: &str) -> Self {
        self.file("--policy", "policy.toml", text)
    }

    /// Writes `keyweir.toml` and passes it.
    pub fn config(self, text: &str) -> Self {
        self.file("--config", "keyweir.toml", text)
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Listens here, not on a reserved port.
    pub fn listen(mut self, address: &str) -> Self {
        self.listen = Some(address.to_owned());
        self
    }

    /// Starts the proxy and waits until it is ready, without connecting to its Redis port.
    #[track_caller]
    pub fn start(self) -> Keyweir {
        let mut proxy = self.spawn();
        proxy.wait_until_ready();
        proxy
    }

    /// Starts the proxy without waiting: for a start that should fail.
    pub fn spawn(mut self) -> Keyweir {
        let (port, admin) = (Port::reserve(), Port::reserve());
        let listen = self.listen.unwrap_or_else(|| port.address());
        self.command.args(["--upstream", &self.upstream, "--listen", &listen]);
        self.command.args(["--admin", &admin.address()]);
        let process = Process::spawn(&mut self.command);
        Keyweir { process, port, admin, listen, command: self.command, directory: self.directory }
    }

    /// Expects the start to fail, with one line that holds `cause`.
    #[track_caller]
    pub fn expect_refusal(self, cause: &str) {
        let mut proxy = self.spawn();
        assert_eq!(proxy.process.wait().code(), Some(1));
        let log = proxy.process.log();
        assert!(log.lines().count() == 1 && log.contains(cause), "no line of {cause:?}: {log}");
    }

    fn file(mut self, flag: &str, name: &str, text: &str) -> Self {
        let path = self.directory.path().join(name);
        fs::write(&path, text).unwrap();
        self.command.arg(flag).arg(path);
        self
    }
}

/// A running proxy. Its log, signals, memory and open files are on `process`.
#[derive(Debug)]
pub struct Keyweir {
    pub process: Process,
    pub port: Port,
    pub admin: Port,
    listen: String,
    command: Command,
    directory: TempDir,
}

impl Keyweir {
    /// With default settings.
    #[track_caller]
    pub fn start(redis: &Redis) -> Self {
        Self::before(&redis.address()).start()
    }

    #[track_caller]
    pub fn with_policy(redis: &Redis, policy: &str) -> Self {
        Self::before(&redis.address()).policy(policy).start()
    }

    /// Begins to set up a proxy for this `--upstream`.
    pub fn before(upstream: &str) -> KeyweirBuilder {
        let mut command = keyweir_command();
        command.arg("run");
        let directory = TempDir::new().unwrap();
        KeyweirBuilder { command, directory, upstream: upstream.to_owned(), listen: None }
    }

    /// Kills the proxy, if it still runs, and starts it again with the same flags.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.wait_until_ready();
    }

    pub fn address(&self) -> String {
        self.listen.clone()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(&self.listen)
    }

    /// A file in the proxy's own directory, such as `policy.toml` or `keyweir.toml`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Replaces the policy file in one step, so that the proxy never reads half of it.
    pub fn save_policy(&self, text: &str) {
        fs::write(self.path("next.toml"), text).unwrap();
        fs::rename(self.path("next.toml"), self.path("policy.toml")).unwrap();
    }

    /// A page of the admin port, such as `/healthz`.
    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        let admin = self.admin.address();
        http(&admin, &format!("GET {path}"), &admin).unwrap()
    }

    /// The JSON under `/api/v1/`, such as `hot-keys?by=bytes`.
    #[track_caller]
    pub fn api(&self, path: &str) -> serde_json::Value {
        self.get(&format!("/api/v1/{path}")).json()
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        Metrics::parse(self.get("/metrics").body)
    }

    /// Waits until the series of `name` with these labels add up to `expected`.
    #[track_caller]
    pub fn expect_metric(&self, name: &str, labels: &[(&str, &str)], expected: f64) {
        let started = std::time::Instant::now();
        super::eventually(name, || {
            let seen = self.metrics().sum(name, labels);
            let in_time = started.elapsed() < PATIENCE / 2;
            assert!(in_time || seen == expected, "{name}{labels:?} is {seen}, not {expected}");
            seen == expected
        });
    }

    #[track_caller]
    fn wait_until_ready(&mut self) {
        let admin = self.admin.address();
        self.process.wait_until_ready(|| {
            http(&admin, "GET /readyz", &admin).is_ok_and(|response| response.status == 200)
        });
    }
}
