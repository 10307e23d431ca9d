//! How often Redis is asked for sizes, and when.

use super::harness::{World, encode, script};
use super::model::ModelRedis;

const SCAN_BIG: &str = "commands = 'HGETALL'; elements_over = 100; action = 'scan'";
const BLOCK_BIG: &str =
    "commands = ['HGETALL', 'HSET', 'DEL']; elements_over = 100; action = 'block'";

fn pipeline(shape: &str) -> Vec<u8> {
    (0..300)
        .flat_map(|n| {
            encode(&shape.replace('#', &n.to_string()).replace('%', &(n % 4).to_string()))
        })
        .collect()
}

#[test]
fn a_pipeline_of_any_shape_takes_at_most_two_more_round_trips() {
    for shape in [
        "HGETALL h#",
        "MULTI; INCR n; EXEC; HGETALL h#",
        "EVAL return 0; HGETALL h#",
        "EVAL return 1 h#; HGETALL h#",
        "EVAL return 1 h; HGETALL h",
        "HSET h f v; HGETALL h; DEL h",
        "SELECT %; HGETALL h#",
        "WATCH w; HGETALL h#; UNWATCH",
        "FLUSHDB; HGETALL h#",
        "CLIENT SETNAME n#; MULTI; HGETALL h#; EXEC; HGETALL h#",
    ] {
        for piece in [usize::MAX, 1000] {
            let (mut talk, mut redis) =
                (World::new(&[SCAN_BIG], usize::MAX).connect(false), ModelRedis::default());
            pipeline(shape).chunks(piece).for_each(|piece| _ = talk.client_bytes(piece));
            let round_trips = redis.serve(&mut talk);
            assert!(round_trips <= 3, "{shape}: {round_trips}");
            assert!(!talk.session.is_waiting() && redis.calls("HGETALL") >= 300, "{shape}");
        }
    }
}

#[test]
fn sizes_are_asked_for_once_whatever_lies_between_the_reads() {
    for shape in [
        "MULTI; INCR n; EXEC; HGETALL big#",
        "EVAL return 0; HGETALL big#",
        "MULTI; HGETALL big#; EXEC",
    ] {
        let world = World::new(&[BLOCK_BIG], usize::MAX);
        let (mut talk, mut redis) = (world.established(), ModelRedis::default());
        pipeline(shape).chunks(1000).for_each(|piece| _ = talk.client_bytes(piece));
        assert!(redis.serve(&mut talk) <= 3, "{shape}");
        assert_eq!(
            (redis.calls("HLEN"), redis.calls("HGETALL"), world.rule(0).matches),
            (300, 0, 300)
        );
    }
}

#[test]
fn a_transaction_that_has_arrived_whole_is_measured_before_its_multi() {
    script(&[BLOCK_BIG], |world| {
        let mut talk = world.established();
        talk.client("MULTI; HGETALL small; DEL big; EXEC").expect_sent("HLEN small; TYPE big");
        talk.redis(":2|+set").expect_sent("SCARD big").redis(":500");
        talk.expect_sent("MULTI; HGETALL small; keyweir-refused; EXEC");
    });
}

#[test]
fn a_client_that_never_stops_sending_waits_no_longer_for_it() {
    let world = World::new(&[SCAN_BIG], usize::MAX);
    let mut talk = world.established();
    talk.client("GET k; HGETALL h0").expect_sent("GET k; HLEN h0").redis("$-1");
    talk.client("HGETALL h1").expect_sent("HLEN h1").redis(":2").expect_sent("HGETALL h0");
    talk.client("HGETALL h2").expect_sent("").redis(":2").expect_sent("HGETALL h1; HLEN h2");
}

#[test]
fn a_dry_run_counts_what_enforcement_would_do_and_makes_nothing_wait() {
    script(&[&format!("{BLOCK_BIG}; dry_run = true")], |world| {
        let mut talk = world.established();
        talk.client("HSET big f v; HSET small f v; HGETALL small");
        talk.expect_sent("HLEN big; HSET big f v; HLEN small; HSET small f v; HGETALL small");
        talk.redis(":1000000|:1|:100|:1|*0").expect_heard(":1|:1|*0");
        let sent = talk.client("DEL queue").take_sent();
        assert_eq!([&sent[0][0], &sent[0][3], &sent[1][0]], ["EVAL", "queue", "DEL"]);
        talk.redis("+list 101|:1").expect_heard(":1");
        talk.client("MULTI; HSET other f v; EXEC")
            .expect_sent("HLEN other; MULTI; HSET other f v; EXEC");
        talk.redis(":101|+OK|+QUEUED|*1|:1").expect_heard("+OK|+QUEUED|*1|:1");
        assert_eq!((world.rule(0).matches, world.rule(0).undecided), (3, 0));
        let big_keys = world.snapshot().window.big_keys;
        assert!(big_keys.iter().any(|key| key.elements == Some(1_000_001)), "{big_keys:?}");
    });
}
