//! A deep pipeline is read only as far ahead of Redis as keeps Redis busy.

use super::harness::{Conversation, World, encode};

/// A client that has had a reply after `round_trip_millis`, and has then sent `requests` GETs.
fn pipeline(round_trip_millis: u64, first: &str, requests: usize) -> Conversation {
    let mut talk = World::new(&[], usize::MAX).connect(false);
    talk.client("PING").wait(round_trip_millis).redis("+PONG").client(first);
    talk.client_bytes(&encode("GET k").repeat(requests));
    talk
}

#[test]
fn reading_pauses_far_ahead_of_a_near_redis_and_goes_on_with_its_replies() {
    let mut talk = pipeline(0, "GET k", 3000);
    assert_eq!(talk.session.client_read_size(), 0);
    talk.redis_bytes(&b"$-1\r\n".repeat(1000));
    assert_ne!(talk.session.client_read_size(), 0);
}

#[test]
fn a_far_redis_gets_enough_requests_to_stay_busy() {
    assert_ne!(pipeline(5, "GET k", 20_000).session.client_read_size(), 0);
}

#[test]
fn reading_never_waits_for_replies_that_may_not_flow() {
    assert_ne!(pipeline(0, "BLPOP q 0", 3000).session.client_read_size(), 0);

    let mut talk = pipeline(0, "GET k", 3000);
    talk.is_reading = false;
    talk.redis("$-1");
    assert_ne!(talk.session.client_read_size(), 0);
}
