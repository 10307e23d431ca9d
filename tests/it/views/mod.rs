//! `report`, `top`, the page and the demo, as their users see them.

mod culprits;
mod demo;
mod page;
mod report;
mod top;

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::support::{Keyweir, Redis, encode, eventually};

const MARKUP_KEY: &str = "<script>alert(1)</script><img src=x onerror=alert(2)>";
/// Sets the terminal's title, then clears its screen.
const ESCAPE_KEY: &str = "\x1b]2;owned\x07\x1b[2J";
const ESCAPE_KEY_SHOWN: &str = r"\x1b]2;owned\x07\x1b[2J";
const MARKUP_CLIENT: &str = "<b>app</b>";

/// A named client that sends a batch ten times a second, until it is dropped or cut off.
struct Traffic {
    _running: mpsc::Sender<()>,
}

impl Traffic {
    fn start(
        proxy: &Keyweir,
        name: &str,
        mut batch: impl FnMut() -> Vec<Vec<u8>> + Send + 'static,
    ) -> Self {
        let mut client = proxy.client();
        assert_eq!(client.call(&["CLIENT", "SETNAME", name]), "OK");
        let (running, stopped) = mpsc::channel();
        std::thread::spawn(move || -> std::io::Result<()> {
            loop {
                let requests = batch();
                client.socket().write_all(&requests.concat())?;
                requests.iter().try_for_each(|_| client.try_read_raw().map(drop))?;
                let pause = stopped.recv_timeout(Duration::from_millis(100));
                if pause != Err(RecvTimeoutError::Timeout) {
                    return Ok(());
                }
            }
        });
        Self { _running: running }
    }
}

/// A proxy whose hottest keys, by requests, are `MARKUP_KEY`, `ESCAPE_KEY` and `config:blob`. By
/// bytes `config:blob` is first. It has one finding with a rule, for KEYS.
fn awkward_scene(redis: &Redis) -> (Keyweir, [Traffic; 2]) {
    let blob = "c".repeat(100_000);
    let set = ["MSET", MARKUP_KEY, "1", ESCAPE_KEY, "2", "config:blob", &blob];
    assert_eq!(redis.client().call(&set), "OK");
    assert_eq!(redis.run("DEBUG POPULATE 100000"), "OK");
    let policy = "[[rule]]\nname = 'watch-get'\ncommands = 'GET'\naction = 'block'\ndry_run = true";
    let proxy = Keyweir::with_policy(redis, policy);
    let reads = [(MARKUP_KEY, 60), (ESCAPE_KEY, 5)].map(|(key, n)| vec![encode(&["GET", key]); n]);
    let traffic = [
        Traffic::start(&proxy, MARKUP_CLIENT, move || reads.concat()),
        Traffic::start(&proxy, "checkout", || vec![encode(&["GET", "config:blob"])]),
    ];
    proxy.client().pipeline(["CLIENT SETNAME cron", "KEYS key:1*", "EVAL return(1) 0"]);
    eventually("the findings", || {
        let found = proxy.api("findings").to_string();
        found.contains("hot-key-reads") && found.contains("keys-command")
    });
    (proxy, traffic)
}
