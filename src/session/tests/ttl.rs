//! `ttl` rules: what Redis gets, and that the client cannot tell.

use std::rc::Rc;

use super::harness::{Conversation, World, encode, script};
use crate::session::Status;

const TTL: &str = "keys = 'page*'; action = 'ttl'; default_ttl = '1h'";
const MSET: &str = "MSET page1 a other b page2 c";
const EXPIRES: &str = "PEXPIRE page1 3600000; PEXPIRE page2 3600000";

/// A client whose first MSET has had the user's rights checked, with this answer to the PEXPIRE.
fn checked(world: &Rc<World>, answer: &str) -> Conversation {
    let mut talk = world.established();
    talk.client(MSET).expect_sent("MULTI; EXEC; MULTI").redis("+OK|*0|+OK");
    talk.expect_sent("PEXPIRE page1 1; DISCARD").redis(&format!("{answer}|+OK"));
    talk
}

#[test]
fn a_set_gets_its_ttl_in_the_same_command_however_large_it_is() {
    let world = World::new(&[TTL], 1);
    let mut talk = world.connect(false);
    talk.client("SET page v; SET page v NX; SET other v").client_bytes(b"set page v GET\r\n");
    talk.expect_sent(
        "SET page v PX 3600000; SET page v NX; SET other v; set page v GET PX 3600000",
    );
    let value = "v".repeat(3 << 20);
    encode(&format!("SET page {value}; PING"))
        .chunks(50_000)
        .for_each(|piece| _ = talk.client_bytes(piece));
    talk.expect_sent(&format!("SET page {value} PX 3600000; PING"));
}

#[test]
fn an_mset_gets_its_ttls_in_a_transaction_and_the_client_gets_its_own_reply() {
    script(&[TTL], |world| {
        let (mut talk, wrapped) =
            (checked(world, "+QUEUED"), format!("MULTI; {MSET}; {EXPIRES}; EXEC"));
        talk.expect_sent(&wrapped)
            .redis("+OK|+QUEUED|+QUEUED|+QUEUED|*3|+OK|:1|:1")
            .expect_heard("+OK");
        talk.client(MSET)
            .expect_sent(&wrapped)
            .redis("+OK|-OOM mset|-OOM other|-OOM other|-EXECABORT x");
        talk.expect_heard("-OOM mset");
    });
}

#[test]
fn a_streamed_mset_is_wrapped_too() {
    let mut talk = checked(&World::new(&[TTL], 1), "+QUEUED");
    talk.redis("+OK|+QUEUED|+QUEUED|+QUEUED|*3|+OK|:1|:1").take_sent();
    let mset = format!("MSET page1 {} page2 b", "v".repeat(3 << 20));
    encode(&mset).chunks(50_000).for_each(|piece| _ = talk.client_bytes(piece));
    talk.expect_sent(&format!("MULTI; {mset}; {EXPIRES}; EXEC"));
}

#[test]
fn inside_the_clients_transaction_the_added_replies_are_taken_out() {
    for (exec, heard) in [
        ("*4|+OK|:1|:1|:7", "*2|+OK|:7"),
        ("*-1", "*-1"),
        ("_", "_"),
        ("-EXECABORT x", "-EXECABORT x"),
    ] {
        script(&[TTL], |world| {
            let mut talk = world.established();
            talk.client(&format!("MULTI; {MSET}; INCR n; EXEC"))
                .expect_sent("MULTI; EXEC; MULTI")
                .redis("+OK|*0|+OK");
            talk.expect_sent("PEXPIRE page1 1; DISCARD").redis("+QUEUED|+OK");
            talk.expect_sent(&format!("MULTI; {MSET}; {EXPIRES}; INCR n; EXEC"));
            talk.redis(&format!("+OK|+QUEUED|+QUEUED|+QUEUED|+QUEUED|{exec}"));
            talk.expect_heard(&format!("+OK|+QUEUED|+QUEUED|{heard}"));
            talk.client("MULTI; INCR n; EXEC")
                .redis("+OK|+QUEUED|*1|:8")
                .expect_heard("+OK|+QUEUED|*1|:8");
        });
    }
}

#[test]
fn an_mset_stays_as_it_is_under_watch_or_without_the_right_to_pexpire() {
    script(&[TTL], |world| {
        checked(world, "+QUEUED");
        world
            .established()
            .client("WATCH w")
            .redis("+OK")
            .client(MSET)
            .expect_sent(&format!("WATCH w; {MSET}"));
        assert_eq!(world.rule(0).unchanged, 1);
    });
    script(&[TTL], |world| {
        checked(world, "-NOPERM to run the 'pexpire' command").expect_sent(MSET);
        assert_eq!(world.rule(0).unchanged, 1);
    });
}

#[test]
fn a_client_is_closed_if_the_added_replies_can_no_longer_be_taken_out() {
    script(&[TTL], |world| {
        checked(world, "+QUEUED");
        let mut talk = world.established();
        talk.client(&format!("MULTI; {MSET}; SUBSCRIBE a b; EXEC"));
        talk.redis("+OK|+QUEUED|+QUEUED|+QUEUED|+QUEUED|*4|+OK|:1|:1");
        talk.expect_heard("+OK|+QUEUED|+QUEUED").expect_status(Status::Finished);
    });
}

#[test]
fn nothing_is_added_behind_a_request_that_may_end_the_matching_of_replies() {
    for before in ["MULTI; CLIENT REPLY ON", "MULTI; UNSUBSCRIBE", "MONITOR; MULTI"] {
        let world = World::new(&[TTL], 1);
        checked(&world, "+QUEUED");
        let (mut talk, requests) = (world.established(), format!("{before}; {MSET}; EXEC"));
        talk.client(&requests).redis("+OK|+QUEUED").expect_sent(&requests);
    }
}
