//! What the statistics learn of Redis's time from the way in which a reply arrives.

use super::harness::World;

#[test]
fn a_long_reply_is_timed_by_its_first_byte() {
    let item = b"$1\r\nv\r\n";
    for request in ["SMEMBERS big", "LRANGE big 0 -1", "SORT big", "EVAL body 1 big"] {
        for has_bystander in [false, true] {
            let world = World::new(&[], usize::MAX);
            let (mut reader, mut other) = (world.established(), world.established());
            other.client("GET k").redis("$-1");
            reader.client(request).wait(130).redis_bytes(b"*300000\r\n");
            for _ in 0..30 {
                if has_bystander {
                    other.client("GET k").redis("$-1");
                }
                reader.wait(10).redis_bytes(&item.repeat(10_000));
            }
            other.wait(100).client("GET k").redis("$-1");
            let counts = world.snapshot().window;
            let big = counts.hot_keys.iter().find(|row| &*row.key.name == "big").unwrap();
            let millis = big.tally.time_micros / 1000;
            assert!((125..135).contains(&millis), "{request} took {millis} ms");
            assert_eq!((big.tally.requests, counts.outside_stalls()), (1, vec![]));
        }
    }
}
