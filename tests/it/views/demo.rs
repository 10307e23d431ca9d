//! `scripts/demo`, with the binary under test in place of a release build.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, kill_process_group, test_kill_process_group};
use tempfile::TempDir;

use crate::support::{Client, Process, Signal, eventually, http, keyweir_command};

/// The demo's process group, so that a failed test leaves nothing running either.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = kill_process_group(self.0, Signal::KILL);
        }
    }
}

#[test]
fn it_shows_the_incidents_and_a_cure_and_ctrl_c_leaves_nothing() {
    let directory = TempDir::new().unwrap();
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/demo"));
    command.env("KEYWEIR", keyweir_command().get_program()).env("TMPDIR", directory.path());
    let mut demo = Process::spawn(command.process_group(0));
    let group = Group(Pid::from_raw(demo.pid().try_into().unwrap()).unwrap());
    // Each stage has a time limit of its own, since a busy machine slows them all.
    for stage in ["Healthy", "Incident 3", "What keyweir found", "Cooling", "Ctrl-C stops"] {
        demo.wait_for_log(stage);
    }

    let log = demo.log();
    let found = log.split_once("FINDINGS").unwrap().1.split_once("HOT KEYS").unwrap().0;
    let subjects = ["product:42", "config:blob", "KEYS", "orders:index", "user:*:profile"];
    for text in subjects.into_iter().chain(["flash-sale", "checkout", "export-cron", "crawler"]) {
        assert!(found.contains(text), "{text} is missing from:\n{found}");
    }
    for text in ["\"invoice:2\"", "HGETALL blocked by rule 'no-huge-reads'", "RULES"] {
        assert!(log.contains(text), "{text} is missing from:\n{log}");
    }
    let sent = |label: &str| -> u64 {
        demo.wait_for_log(label).split_whitespace().nth_back(2).unwrap().parse().unwrap()
    };
    assert!(sent("load after") < sent("load before") && log.contains("Hit ratio"), "{log}");
    let last_word = |line: &str| demo.wait_for_log(line).rsplit(' ').next().unwrap().to_owned();
    let mut client = Client::connect(&format!("127.0.0.1:{}", last_word("  Redis  ")));
    assert_eq!(client.run("GET order:7"), "paid");
    let admin = last_word("  Terminal  ");
    assert_eq!(http(&admin, "GET /", &admin).unwrap().status, 200);

    kill_process_group(group.0, Signal::INT).unwrap();
    assert!(demo.wait().success());
    eventually("the demo's processes to end", || test_kill_process_group(group.0).is_err());
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}
