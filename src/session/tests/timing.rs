//! What the statistics learn of Redis's time from the way in which a reply arrives.

use std::rc::Rc;

use super::harness::{Conversation, World};

const ITEM: &[u8] = b"$1\r\nv\r\n";
const LARGE_READS: [&str; 4] = ["SMEMBERS big", "LRANGE big 0 -1", "SORT big", "EVAL body 1 big"];

/// A reader and a bystander, in front of a Redis whose round trip is known.
fn connect() -> (Rc<World>, Conversation, Conversation) {
    let world = World::new(&[], usize::MAX);
    let (reader, mut other) = (world.established(), world.established());
    other.client("GET k").redis("$-1");
    (world, reader, other)
}

/// The milliseconds of the key that took the most, for its one request. No wait may be unexplained.
fn longest_millis(world: &World) -> u64 {
    let counts = world.snapshot().window;
    let row = counts.hot_keys.iter().max_by_key(|row| row.tally.time_micros).unwrap();
    assert_eq!((row.tally.requests, counts.outside_stalls()), (1, vec![]));
    row.tally.time_micros / 1000
}

#[test]
fn a_long_reply_is_timed_by_its_first_byte() {
    for request in LARGE_READS {
        for (has_bystander, is_transaction) in [(false, false), (true, false), (true, true)] {
            let (world, mut reader, mut other) = connect();
            if is_transaction {
                reader.client("MULTI").redis("+OK").client(request).redis("+QUEUED");
                reader.client("EXEC").wait(130).redis_bytes(b"*1\r\n*300000\r\n");
            } else {
                reader.client(request).wait(130).redis_bytes(b"*300000\r\n");
            }
            for _ in 0..30 {
                if has_bystander {
                    other.client("GET k").redis("$-1");
                }
                reader.wait(10).redis_bytes(&ITEM.repeat(10_000));
            }
            let millis = longest_millis(&world);
            assert!((125..135).contains(&millis), "{request} took {millis} ms");
        }
    }
}

#[test]
fn a_scanned_read_is_charged_with_its_pages_but_not_with_their_round_trips() {
    let world =
        World::new(&["commands = 'HGETALL'; action = 'scan'; allow_changes = true"], usize::MAX);
    let mut talk = world.established();
    talk.client("HGETALL h; PING").expect_sent("HLEN h").redis(":11");
    talk.wait(2).redis("+OK").wait(2).redis("+QUEUED|+OK");
    // The last page has waited for a slow command, and counts as the longest that a page should take.
    for (cursor, millis) in [(5, 2 + 3), (6, 2 + 4), (0, 500)] {
        talk.wait(millis).redis(&format!("*2|$1|{cursor}|*2|$1|{cursor}|$1|v"));
    }
    assert_eq!(longest_millis(&world), 3 + 4 + 10);
}

#[test]
fn a_client_that_leaves_during_its_reply_is_still_charged() {
    for request in LARGE_READS {
        let (world, mut reader, _) = connect();
        reader.client(request).wait(130).redis_bytes(b"*300000\r\n").wait(50).leave().finish();
        let millis = longest_millis(&world);
        assert!((125..135).contains(&millis), "{request} took {millis} ms");
    }
}

#[test]
fn the_wait_for_a_slow_reader_is_not_charged_to_its_next_request() {
    for is_reader_slow in [false, true] {
        let (world, mut reader, _) = connect();
        reader.client("GET large").client("EVAL body 1 next").redis_bytes(b"$2\r\nv");
        if is_reader_slow {
            reader.session.on_client_congested();
        }
        reader.wait(2000).redis_bytes(b"v\r\n:1\r\n");
        assert_eq!(world.snapshot().window.slow.is_empty(), is_reader_slow);
    }
}
