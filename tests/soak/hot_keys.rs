//! Keys that several clients of one proxy read, under `cache`, `coalesce` and `lease` rules.
//!
//! One client writes ever higher versions. No read may be older than the last write that was
//! acknowledged before it, unless an outage has come in between.

use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::clients::Shared;
use crate::support::{Value, encode, request};

const SET_UNDECLARED: &str = "return redis.call('MSET', ARGV[1], ARGV[3], ARGV[2], ARGV[3])";

pub struct HotKeys<'a> {
    shared: &'a Shared,
    lasting: [String; 2],
    /// It expires at once, so that its readers miss.
    leased: String,
    sent: AtomicU64,
    /// The last acknowledged version, and the epoch in which it was sent.
    acknowledged: Mutex<Option<(u64, u64)>>,
}

fn value_of(version: u64) -> String {
    format!("{version} ").repeat(1 + version as usize % 300)
}

impl<'a> HotKeys<'a> {
    pub fn new(proxy: &str, shared: &'a Shared) -> Self {
        let [cached, coalesced, leased] =
            ["cached", "coalesced", "leased"].map(|rule| format!("{rule}:{proxy}"));
        let (sent, acknowledged) = Default::default();
        Self { shared, lasting: [cached, coalesced], leased, sent, acknowledged }
    }

    pub fn write(&self, address: &str) {
        let [first, second] = &self.lasting;
        self.shared.keep_visiting(address, |client| {
            while self.shared.is_running() {
                let (epoch, version) = (self.shared.epoch(), self.sent.fetch_add(1, SeqCst) + 1);
                let value = &value_of(version);
                let write = match version % 2 {
                    0 => encode(&["MSET", first, value, second, value]),
                    _ => encode(&["EVAL", SET_UNDECLARED, "0", first, second, value]),
                };
                for bytes in [write, encode(&["SET", &self.leased, value, "PX", "15"])] {
                    client.socket().write_all(&bytes)?;
                    assert_eq!(Value::decode(&client.try_read_raw()?), "OK");
                    *self.acknowledged.lock().unwrap() = epoch.map(|epoch| (version, epoch));
                }
                sleep(Duration::from_millis(30));
            }
            Ok(())
        });
    }

    pub fn read(&self, address: &str, seed: u64) {
        let mut random = Rng::with_seed(seed);
        self.shared.keep_visiting(address, |client| {
            for _ in (0..random.u32(1..2000)).take_while(|_| self.shared.is_running()) {
                let (key, depth) = match random.usize(..9) {
                    0 => (&self.leased, 1),
                    other => (&self.lasting[other % 2], random.usize(1..4)),
                };
                let floor = *self.acknowledged.lock().unwrap();
                client.socket().write_all(&request(&format!("GET {key}")).repeat(depth))?;
                for _ in 0..depth {
                    let version = self.version_in(Value::decode(&client.try_read_raw()?));
                    let floor = floor.filter(|(_, epoch)| Some(*epoch) == self.shared.epoch());
                    let is_fresh = floor.is_none_or(|(floor, _)| version >= floor);
                    assert!(is_fresh || *key == self.leased, "{key} is {version}, not {floor:?}");
                    self.shared.checked.fetch_add(1, SeqCst);
                }
                sleep(Duration::from_micros(random.u64(..1000)));
            }
            Ok(())
        });
    }

    /// Checks that a reply is a value that was written, or a nil, which is version 0.
    fn version_in(&self, reply: Value) -> u64 {
        if reply == Value::Null {
            return 0;
        }
        let version = reply.text().split(' ').next().unwrap().parse().unwrap();
        assert!(version <= self.sent.load(SeqCst) && reply.text() == value_of(version));
        version
    }
}
