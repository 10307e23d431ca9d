//! The readers and writers whose operations make a [`History`].

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::history::{History, Key, Kind, Operation, Route, TTL};
use crate::support::{Client, Value, request};

/// The hash tag of all keys, so that they move together in a cluster.
pub const TAG: &str = "{b}";

#[derive(Default)]
pub struct Workload {
    pub history: Mutex<History>,
    /// No write is in flight while this is locked for writing.
    pub writing: RwLock<()>,
    pub is_stopped: AtomicBool,
    /// A script in a cluster must declare its key.
    pub is_cluster: bool,
    pub connections: AtomicU64,
}

impl Workload {
    pub fn read(&self, (route, address): &(Route, String), is_guest: bool, mut random: Rng) {
        let mut link = Link::new(address, if is_guest { "AUTH guest secret" } else { "PING" });
        let mut connection = 0;
        while !self.is_stopped.load(SeqCst) {
            let (key, line) = random
                .choice([
                    (Key::Counter, "GET {b}counter"),
                    (Key::Single, "GET {b}single"),
                    (Key::Pair, "MGET {b}left {b}right"),
                    (Key::Expiring, "GET {b}expiring"),
                ])
                .unwrap();
            if link.client.is_none() {
                connection = self.connections.fetch_add(1, SeqCst);
            }
            let start = Instant::now();
            let replies = link.run(&vec![line.to_owned(); random.usize(1..4)]);
            let (kind, time) = (Kind::Read { connection, is_guest }, start..Instant::now());
            for reply in replies.iter().filter(|reply| !reply.is_error()) {
                let version = version_in(reply);
                self.record(Operation { route: *route, key, kind, version, time: time.clone() });
            }
            sleep(Duration::from_micros(random.u64(..2000)));
        }
    }

    /// Only one writer may have each of the `keys`, apart from the counter.
    pub fn write(&self, routes: &[(Route, String)], keys: &[Key], mut random: Rng) {
        let mut links =
            Vec::from_iter(routes.iter().map(|(_, address)| Link::new(address, "PING")));
        for version in (1..).take_while(|_| !self.is_stopped.load(SeqCst)) {
            sleep(Duration::from_micros(random.u64(..20_000)));
            let (way, key) = (random.usize(..routes.len()), keys[random.usize(..keys.len())]);
            let lines = self.write_of(key, version, random.u8(..3));
            let kind = if lines[0].starts_with("EVAL") { Kind::Script } else { Kind::Write };
            let _writing = self.writing.read().unwrap();
            let start = Instant::now();
            let replies = links[way].run(&lines);
            let (route, time) = (routes[way].0, start..Instant::now());
            let result = match replies.last() {
                None | Some(Value::Error(_)) => continue,
                Some(Value::Array(results)) => &results[0],
                Some(result) => result,
            };
            let version = if key == Key::Counter { result.integer() as u64 } else { version };
            self.record(Operation { route, key, kind, version, time });
        }
    }

    /// One of three ways to write a key.
    fn write_of(&self, key: Key, version: u64, way: u8) -> Vec<String> {
        let declared = u8::from(self.is_cluster);
        let lines = match (key, way) {
            (Key::Counter, 0) => "INCR {b}counter",
            (Key::Counter, 1) => "MULTI;INCR {b}counter;EXEC",
            (Key::Counter, _) => {
                "EVAL return(redis.call('INCR','{b}counter')) $declared {b}counter"
            }
            (Key::Single, 0) => "SET {b}single $version",
            (Key::Single, 1) => "MULTI;SET {b}next $version;RENAME {b}next {b}single;EXEC",
            (Key::Single, _) => {
                "EVAL return(redis.call('SET','{b}single',$version)) $declared {b}single"
            }
            (Key::Pair, 0) => "MULTI;SET {b}left $version;SET {b}right $version;EXEC",
            (Key::Pair, _) => "MSET {b}left $version {b}right $version",
            (Key::Expiring, _) => "SET {b}expiring $version PX $ttl",
        };
        let lines = lines.replace("$declared", &declared.to_string());
        let lines = lines.replace("$version", &version.to_string());
        lines.replace("$ttl", &TTL.as_millis().to_string()).split(';').map(Into::into).collect()
    }

    fn record(&self, operation: Operation) {
        self.history.lock().unwrap().operations.push(operation);
    }
}

fn version_in(reply: &Value) -> u64 {
    match reply {
        Value::Null => 0,
        Value::Array(pair) => {
            assert_eq!(pair[0], pair[1], "half of a write was seen");
            version_in(&pair[0])
        }
        value => value.text().parse().unwrap(),
    }
}

/// A connection that follows a cluster's redirects, and is opened again when it is lost.
struct Link {
    address: String,
    greeting: &'static str,
    client: Option<Client>,
}

impl Link {
    fn new(address: &str, greeting: &'static str) -> Self {
        Self { address: address.to_owned(), greeting, client: None }
    }

    /// Sends a pipeline, and returns its replies. There are none if the connection was lost.
    fn run(&mut self, lines: &[String]) -> Vec<Value> {
        self.try_run(lines).unwrap_or_else(|error| {
            assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "a reply never came");
            Vec::new()
        })
    }

    fn try_run(&mut self, lines: &[String]) -> io::Result<Vec<Value>> {
        let mut client = self.client.take().map_or_else(|| self.connect(&self.address), Ok)?;
        let replies = exchange(&mut client, lines)?;
        let redirect = |code| {
            let error = replies.iter().find(|reply| reply.is_error())?.error();
            Some(error.strip_prefix(code)?.rsplit(' ').next()?.to_owned())
        };
        match redirect("MOVED ") {
            Some(address) => self.address = address,
            None => self.client = Some(client),
        }
        let Some(address) = redirect("ASK ") else { return Ok(replies) };
        let asking = [&["ASKING".to_owned()], lines].concat();
        Ok(exchange(&mut self.connect(&address)?, &asking)?.split_off(1))
    }

    fn connect(&self, address: &str) -> io::Result<Client> {
        let mut client = Client::try_connect(address)?;
        client.try_run(self.greeting)?;
        Ok(client)
    }
}

fn exchange(client: &mut Client, lines: &[String]) -> io::Result<Vec<Value>> {
    client.socket().write_all(&Vec::from_iter(lines.iter().flat_map(|line| request(line))))?;
    lines.iter().map(|_| Ok(Value::decode(&client.try_read_raw()?))).collect()
}
