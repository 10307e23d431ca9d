//! The log: a reader that has stopped delays neither the traffic nor the exit.

use std::io::{PipeReader, Write, pipe};
use std::process::Child;

use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;

use crate::support::{
    Client, Keyweir, Metrics, Port, Redis, Signal, eventually, http, keyweir_command, wait_for,
};

/// Each rule logs its first five matches. Together they overfill the pipe and keyweir's own queue.
const RULES: usize = 500;

/// A proxy whose stdout and stderr are one pipe that nobody reads.
struct Unread {
    child: Child,
    port: Port,
    admin: Port,
    _pipe: PipeReader,
    _policy: NamedTempFile,
}

impl Unread {
    fn start(redis: &Redis) -> Self {
        let mut policy = NamedTempFile::new().unwrap();
        for n in 0..RULES {
            writeln!(policy, "[[rule]]\nname = 'r{n}'\nkeys = ['k{n}']\naction = 'block'").unwrap();
        }
        let (port, admin, (reader, writer)) = (Port::reserve(), Port::reserve(), pipe().unwrap());
        let mut command = keyweir_command();
        command.args(["run", "--upstream", &redis.address(), "--listen", &port.address()]);
        command.args(["--admin", &admin.address(), "--policy"]).arg(policy.path());
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let proxy = Self { child, port, admin, _pipe: reader, _policy: policy };
        eventually("keyweir to be ready", || proxy.get("/readyz").is_some());
        proxy
    }

    fn get(&self, path: &str) -> Option<String> {
        let response = http(&self.admin.address(), &format!("GET {path}"), "localhost").ok()?;
        (response.status == 200).then_some(response.body)
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[test]
fn a_full_pipe_drops_lines_and_stops_neither_traffic_nor_the_exit() {
    let redis = Redis::start();
    let mut proxy = Unread::start(&redis);
    let mut client = Client::connect(&proxy.port.address());
    for n in (0..RULES).cycle().take(5 * RULES) {
        assert!(client.run(&format!("GET k{n}")).is_error());
    }
    assert!(!client.run("SET other 1").is_error());
    assert!(proxy.get("/healthz").is_some());
    let metrics = Metrics::parse(proxy.get("/metrics").unwrap());
    assert!(metrics.sum("keyweir_log_lines_dropped_total", &[]) > 0.0);

    drop(client);
    kill_process(Pid::from_child(&proxy.child), Signal::TERM).unwrap();
    assert!(wait_for("keyweir to end", || proxy.child.try_wait().unwrap()).success());
}

#[test]
fn the_last_line_is_written_before_the_exit() {
    let redis = Redis::start();
    let mut proxy = Keyweir::start(&redis);
    proxy.process.signal(Signal::INT);
    assert!(proxy.process.wait().success());
    assert!(proxy.process.log().ends_with("stopped\n"), "{}", proxy.process.log());
}
