//! When a client shares a connection, with `--multiplex`.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use super::harness::{Conversation, World, encode, script};
use crate::clock::Moment;
use crate::session::Status;

/// A client that has logged in as `app`, and has given up its own connection.
fn sharing(world: &Rc<World>) -> Conversation {
    let mut talk = world.connect(true);
    talk.client("AUTH app token1; SELECT 2; PING")
        .expect_sent("")
        .expect_status(Status::NeedsOwnConnection);
    assert_eq!(handshakes(&talk), [b""]);
    talk.session.use_own_connection(world.now());
    talk.resume().expect_sent("AUTH app token1; SELECT 2; PING").redis("+OK|+OK|+PONG");
    talk.expect_heard("+OK|+OK|+PONG").expect_status(Status::CanShare(Moment(0))).session.share();
    talk
}

fn handshakes(talk: &Conversation) -> Vec<Vec<u8>> {
    talk.session.handshakes().iter().map(|requests| requests.bytes().to_vec()).collect()
}

#[test]
fn the_route_changes_only_when_no_reply_is_in_flight() {
    script(&[], |world| {
        let mut talk = sharing(world);
        talk.client("SET k 1; MULTI").expect_sent("SET k 1").expect_status(Status::Multiplexed);
        talk.redis("+OK").expect_sent("").expect_status(Status::NeedsOwnConnection);
        assert_eq!(handshakes(&talk), [encode("AUTH app token1; SELECT 2")]);
    });
}

#[test]
fn a_client_whose_refused_hello_may_have_named_it_keeps_its_own_connection() {
    script(&[], |world| {
        let mut talk = world.connect(true);
        talk.session.use_own_connection(world.now());
        talk.client("HELLO 2 SETNAME job").redis("-NOAUTH log in first");
        talk.client("AUTH app secret").redis("+OK");
        talk.client("GET k").redis("$-1").expect_status(Status::Open);
    });
}

#[test]
fn a_request_that_may_get_two_frames_is_never_shared() {
    for request in ["EVAL error(ARGV[1]) 0 x", "SET k v IFDEQ short GET"] {
        sharing(&World::new(&[], 1))
            .client(request)
            .expect_sent("")
            .expect_status(Status::NeedsOwnConnection);
    }
}

#[test]
fn a_half_sent_or_malformed_request_never_reaches_a_shared_connection() {
    script(&[], |world| {
        let mut half = sharing(world);
        half.client_bytes(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100\r\nhalf").half_close();
        assert!(half.session.to_upstream.is_empty());
        half.expect_sent("").expect_status(Status::Finished);
        let mut garbled = sharing(world);
        garbled.client_bytes(&[&encode("PING")[..], b"*1\r\n$x\r\n"].concat()).expect_sent("PING");
        garbled
            .redis("+PONG")
            .finish()
            .expect_heard("+PONG|-ERR Protocol error: invalid bulk length");
    });
}

#[test]
fn a_client_that_does_not_read_has_one_window_in_flight() {
    script(&[], |world| {
        let mut talk = sharing(world);
        talk.is_reading = false;
        assert_eq!(talk.client_bytes(&encode("GET k").repeat(100)).take_sent().len(), 16);
        talk.redis(&["$-1"; 16].join("|")).wait(10_000).expect_sent("");
        talk.is_reading = true;
        assert_eq!(talk.resume().take_sent().len(), 16);
    });
}

#[test]
fn a_write_beyond_the_window_is_sent_once_its_client_has_closed() {
    let mut talk = sharing(&World::new(&[], 1));
    talk.client_bytes(&[encode("GET k").repeat(20), encode("SET state old")].concat()).half_close();
    assert_eq!([talk.wait(299).take_sent().len(), talk.wait(1).take_sent().len()], [16, 5]);
}

#[test]
fn a_renewed_token_is_tried_before_the_old_one() {
    for login in ["AUTH app token2", "HELLO 2 AUTH app token2"] {
        let mut talk = sharing(&World::new(&[], 1));
        talk.client(login).expect_status(Status::NeedsOwnConnection);
        assert_eq!(
            handshakes(&talk),
            ["AUTH app token2; SELECT 2", "AUTH app token1; SELECT 2"].map(encode)
        );
    }
}

#[test]
fn another_users_login_takes_no_effect_before_a_request_that_may_fail() {
    let mut talk = sharing(&World::new(&[], 1));
    talk.client("HELLO 4 AUTH admin secret");
    assert_eq!(handshakes(&talk), [encode("AUTH app token1; SELECT 2")]);
}

#[test]
fn a_wait_that_cannot_cover_shared_writes_is_refused_and_counted() {
    script(&[], |world| {
        let mut talk = sharing(world);
        talk.client("SET k 1; WAIT 1 0").expect_sent("SET k 1").redis("+OK").expect_heard("+OK");
        talk.session.use_own_connection(world.now());
        talk.resume()
            .expect_sent("HELLO")
            .redis("*2|$4|mode|$7|cluster")
            .expect_status(Status::Finished);
        assert!(talk.finish().heard.starts_with(b"-ERR keyweir: WAIT cannot confirm"));
        assert_eq!(world.shared.health.refused_waits_total.load(Relaxed), 1);
    });
}
