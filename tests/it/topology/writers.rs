//! Two real clients, redis-rs and redis-py, that write while the servers change under them.
//!
//! Each raises numbered fields of a few hashes from 0 to 1, so a lost write shows and a repeated
//! one too. Like an app, each tries again after any error.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::ChildStdin;
use std::thread;

use redis::cluster::ClusterClient;
use redis::sentinel::{SentinelClient, SentinelServerType};
use redis::{Commands, RedisResult};

use super::Front;
use crate::support::{Process, SentinelGroup, Value, eventually, python};

/// Replicas get it as another command, so the servers' counts of it are counts of requests.
pub const COMMAND: &str = "hincrbyfloat";
const HASHES: usize = 20;

pub fn keys() -> impl Iterator<Item = String> {
    (0..HASHES).map(|number| format!("hash:{number}"))
}

type Raise = Box<dyn FnMut(&str, &str) -> RedisResult<()>>;

/// Keeps a connection until it fails.
fn reconnecting<C: Commands + 'static>(
    mut connect: impl FnMut() -> RedisResult<C> + 'static,
) -> Raise {
    let mut kept = None;
    Box::new(move |key, field| {
        let mut connection = kept.take().map_or_else(&mut connect, Ok)?;
        connection.hincr(key, field, 1.0).inspect(|()| kept = Some(connection))
    })
}

pub struct Writers {
    rust: Raise,
    python: Process,
    orders: ChildStdin,
    /// In each round, each client raises one field of each hash.
    rounds: usize,
}

impl Writers {
    /// redis-rs finds a dead node's successor only on a new connection, so it needs more seeds.
    pub fn on_cluster(front: &Front, seeds: impl Iterator<Item = String>) -> Self {
        let client = ClusterClient::new(seeds.map(|seed| format!("redis://{seed}"))).unwrap();
        Self::new(front, &[], reconnecting(move || client.get_connection()))
    }

    pub fn on_sentinel(front: &Front) -> Self {
        let (seeds, name) =
            (vec![format!("redis://{}", front.proxy.address())], SentinelGroup::NAME);
        let mut client =
            SentinelClient::build(seeds, name.into(), None, SentinelServerType::Master).unwrap();
        Self::new(front, &["--sentinel", name], reconnecting(move || client.get_connection()))
    }

    fn new(front: &Front, flags: &[&str], rust: Raise) -> Self {
        let mut command = python("tests/it/topology/writer.py");
        command.arg(front.proxy.port.number.to_string()).args(keys()).args(flags);
        let (python, orders) = Process::spawn_with_input(&mut command);
        let mut writers = Self { rust, python, orders, rounds: 0 };
        writers.round();
        writers
    }

    /// Returns once every write of one more round is acknowledged.
    pub fn round(&mut self) {
        let round = self.rounds;
        writeln!(self.orders, "py-{round}").unwrap();
        for key in keys() {
            eventually("redis-rs to write", || (self.rust)(&key, &format!("rs-{round}")).is_ok());
        }
        self.python.wait_for_log(&format!("raised py-{round}."));
        self.rounds += 1;
    }

    /// Writes all through `change`, and one round more.
    pub fn during(&mut self, change: impl FnOnce() + Send) {
        thread::scope(|scope| {
            let change = scope.spawn(change);
            while !change.is_finished() {
                self.round();
            }
        });
        self.round();
    }

    /// Asserts that each acknowledged write was made once. `ask` runs a command on the key's owner.
    pub fn expect_all_writes(&self, ask: impl Fn(&str) -> Value) {
        let fields = |round| [format!("py-{round}"), format!("rs-{round}")];
        let expected =
            BTreeMap::from_iter((0..self.rounds).flat_map(fields).map(|field| (field, "1")));
        for key in keys() {
            let found = ask(&format!("HGETALL {key}"));
            let pairs =
                found.items().chunks(2).map(|pair| (pair[0].text().to_owned(), pair[1].text()));
            assert_eq!(BTreeMap::from_iter(pairs), expected);
        }
    }
}
