//! What rules cost when Redis is 2 ms away, as it is in another zone.
//!
//! On loopback an extra round trip is too short to notice. Here a relay before Redis adds the delay,
//! and counts the round trips.

use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::latency::{MILLION, compare_scans};
use crate::support::{Client, Redis, Relay, Value, project_file};
use crate::table::{alternate, heading, row};
use crate::targets::{Target, haproxy};

const DELAY: Duration = Duration::from_millis(2);

/// How the steps of a workload are sent.
#[derive(Clone, Copy)]
enum Sending {
    /// All in one write.
    Pipeline,
    /// Each after the reply to the one before.
    OneByOne,
    /// Each on a new connection.
    Reconnecting,
}

/// The commands of one step, in which `#` stands for the step's number.
const WORKLOADS: [(Sending, &[&str]); 10] = [
    (Sending::Pipeline, &["HGETALL hash:#"]),
    (Sending::Pipeline, &["HSET hash:# c 3", "HGETALL hash:#"]),
    (Sending::Pipeline, &["MULTI", "INCR count", "EXEC", "HGETALL hash:#"]),
    (Sending::Pipeline, &["MULTI", "HGETALL hash:#", "EXEC"]),
    (Sending::Pipeline, &["EVAL return 1 hash:#", "HGETALL hash:#"]),
    (Sending::Pipeline, &["SELECT 0", "SMEMBERS set:#"]),
    (Sending::Pipeline, &["SMEMBERS set:#", "DEL set:#"]),
    (Sending::OneByOne, &["HGETALL hash:#"]),
    (Sending::OneByOne, &["SMEMBERS set:#"]),
    (Sending::Reconnecting, &["DEL hash:#"]),
];

impl Sending {
    /// The number of steps, and the words for them.
    fn plan(self) -> (usize, &'static str) {
        match self {
            Self::Pipeline => (300, "in one pipeline"),
            Self::OneByOne => (100, "one by one"),
            Self::Reconnecting => (100, "each on a new connection"),
        }
    }

    fn send(self, target: &Target, client: &mut Client, lines: &[String]) -> Vec<Value> {
        match self {
            Self::Pipeline => client.pipeline(lines),
            Self::OneByOne => lines.iter().map(|line| client.run(line)).collect(),
            Self::Reconnecting => lines.iter().map(|line| target.client().run(line)).collect(),
        }
    }
}

pub fn compare(rounds: usize) {
    let redis = Redis::start();
    let relay = Relay::unrecorded(&redis.address(), DELAY);
    small_keys(&redis, &relay, rounds);
    redis.run("FLUSHALL");
    redis.fill_keys("item", MILLION);
    let reads = [("KEYS item:99999*", 100), ("KEYS item:*", MILLION)];
    compare_scans("KEYS with Redis 2 ms away", &relay.address(), &reads, rounds);
}

fn small_keys(redis: &Redis, relay: &Relay, rounds: usize) {
    let policy = fs::read_to_string(project_file("config/policies/recommended.toml")).unwrap();
    let upstream = relay.address();
    let targets = [haproxy(&upstream), Target::unpinned_keyweir(&upstream, &[], Some(&policy))];
    heading(
        "Small keys with Redis 2 ms away",
        "keyweir runs `recommended.toml`. Every run uses keys that it has not seen. Times in ms.",
        &["", "haproxy", "keyweir", "of haproxy", "Round trips, haproxy", "keyweir"],
    );
    let mut numbers = 0..0;
    for (sending, commands) in WORKLOADS {
        let (steps, how) = sending.plan();
        let results = alternate(rounds, &targets, |target| {
            numbers = numbers.end..numbers.end + steps;
            let fill = ["HSET hash:# a 1 b 2", "SADD set:# a b"];
            redis.client().pipeline(lines(&fill, numbers.clone()));
            let (mut client, lines) = (target.client(), lines(commands, numbers.clone()));
            client.run("GET connected");
            relay.reset();
            let started = Instant::now();
            let replies = sending.send(target, &mut client, &lines);
            let time = started.elapsed();
            assert_eq!(replies.iter().find(|reply| reply.is_error()), None);
            [time.as_secs_f64() * 1e3, relay.round_trips() as f64]
        });
        let ([relay_time, relay_trips], [time, trips]) = (&results[0], &results[1]);
        let names = Vec::from_iter(commands.iter().filter_map(|line| line.split(' ').next()));
        let times = [relay_time.with_spread(), time.with_spread(), time.relative_to(relay_time)];
        let trips = [relay_trips, trips].map(|count| format!("{:.0}", count.median()));
        row(&format!("{steps} × ({}), {how}", names.join(", ")), &[&times[..], &trips].concat());
    }
}

fn lines(commands: &[&str], numbers: Range<usize>) -> Vec<String> {
    let step =
        |number: usize| commands.iter().map(move |line| line.replace('#', &number.to_string()));
    numbers.flat_map(step).collect()
}
