//! The reading of a deep pipeline pauses while Redis has enough of it, and keeps answering.

use super::harness::{Conversation, World, encode};

fn connect() -> Conversation {
    World::new(&[], usize::MAX).connect(false)
}

/// A client that has had a reply after `round_trip_millis`, and has then sent `requests` GETs.
fn pipeline(round_trip_millis: u64, requests: usize) -> Conversation {
    let mut talk = connect();
    talk.client("PING").wait(round_trip_millis).redis("+PONG");
    talk.client_bytes(&encode("GET k").repeat(requests));
    talk
}

fn is_paused(talk: &Conversation) -> bool {
    talk.session.client_read_size() == 0
}

#[test]
fn reading_pauses_far_ahead_of_a_near_redis_and_goes_on_with_its_replies() {
    let mut talk = pipeline(0, 3000);
    assert!(is_paused(&talk));
    talk.redis_bytes(&b"$-1\r\n".repeat(1000));
    assert!(!is_paused(&talk));
}

#[test]
fn a_far_redis_gets_enough_requests_to_stay_busy() {
    assert!(!is_paused(&pipeline(5, 20_000)));
}

#[test]
fn a_push_does_not_make_a_far_redis_seem_near() {
    let mut talk = connect();
    talk.client("HELLO 3").wait(5).redis_bytes(b"%1\r\n+proto\r\n:3\r\n");
    talk.client("PING").redis_bytes(b">2\r\n+invalidate\r\n_\r\n").wait(5).redis("+PONG");
    assert!(!is_paused(talk.client_bytes(&encode("GET k").repeat(20_000))));
}

#[test]
fn reading_goes_on_while_redis_answers_nothing() {
    let mut talk = pipeline(0, 3000);
    assert!(is_paused(talk.wait(9).redis("$-1").wait(9)));
    assert!(!is_paused(talk.wait(1)));
    assert!(is_paused(talk.redis("$-1")));
}

#[test]
fn a_client_may_write_all_its_requests_before_it_reads() {
    let mut talk = pipeline(0, 3000);
    talk.is_reading = false;
    assert!(!is_paused(talk.redis("$-1")));
}
