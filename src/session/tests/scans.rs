//! `scan` rules: the exchange, and each way in which it steps aside.

use std::rc::Rc;

use super::harness::{Conversation, World, encode, script};
use crate::policy::Fallback;
use crate::session::Status;

const SCAN: &str = "commands = ['KEYS', 'HGETALL', 'SMEMBERS']; action = 'scan'";
const SCAN_OR_BLOCK: &str = "commands = ['KEYS', 'HGETALL']; action = 'scan'; fallback = 'block'";
const FIRST_PAGE: &str = "MULTI; HGETALL h; DISCARD; HSCAN h 0 COUNT 10";

/// A client whose `KEYS *` has had one page, and has asked for another, with `behind` held.
fn scanning_keys(world: &Rc<World>, behind: &str) -> Conversation {
    let mut talk = world.established();
    talk.client(&format!("KEYS *{behind}")).expect_sent("DBSIZE").redis(":5000");
    talk.expect_sent("MULTI").redis("+OK").expect_sent("KEYS *; DISCARD").redis("+QUEUED|+OK");
    talk.expect_sent("SCAN 0 MATCH * COUNT 10").redis("*2|$1|7|*1|$1|a");
    talk.expect_sent("SCAN 7 MATCH * COUNT 20");
    talk
}

/// Takes `HGETALL h` up to the reply to its first page.
fn start_hash_scan(talk: &mut Conversation) {
    talk.client("HGETALL h; PING").expect_sent("HLEN h").redis(":11");
    talk.expect_sent("MULTI; EXEC; MULTI").redis("+OK|*0|+OK");
    talk.expect_sent("HGETALL h; DISCARD").redis("+QUEUED|+OK");
    talk.expect_sent("WATCH h; HLEN h; HSCAN h 0 COUNT 10").redis("+OK|:2|*2|$1|5|*2|$1|a|$1|1");
    talk.expect_sent("CLIENT INFO; HSCAN h 5 COUNT 20");
}

#[test]
fn a_large_hash_is_answered_from_pages_and_nothing_overtakes_it() {
    script(&[SCAN], |world| {
        let mut talk = world.established();
        start_hash_scan(&mut talk);
        talk.redis("$7|flags=N|*2|$1|0|*2|$1|b|$1|2")
            .expect_sent("HLEN h; MULTI; EXEC")
            .expect_heard("");
        talk.redis(":2|+OK|*0").expect_heard("*4|$1|a|$1|1|$1|b|$1|2").expect_sent("PING");
    });
}

#[test]
fn a_key_that_keeps_changing_is_left_alone_for_a_while() {
    script(&[SCAN], |world| {
        for _ in 0..2 {
            let mut talk = world.established();
            start_hash_scan(&mut talk);
            talk.redis("$11|a flags=d b|*2|$1|9|*0").expect_sent("UNWATCH");
            talk.redis("+OK").expect_sent("HGETALL h; PING");
        }
        let mut talk = world.established();
        talk.client("HGETALL h; PING")
            .expect_sent("HLEN h")
            .redis(":11")
            .expect_sent("HGETALL h; PING");
        assert_eq!(world.fallbacks(0), [Fallback::Changed]);
        start_hash_scan(talk.redis("*0|+PONG").wait(5000));
    });
}

#[test]
fn a_write_behind_a_scan_goes_to_redis_as_soon_as_its_client_leaves() {
    script(&[SCAN], |world| {
        let mut talk = scanning_keys(world, "; SET state old; KEYS x");
        talk.leave().expect_sent("SET state old").expect_status(Status::RequestsEnded);
        talk.redis("*2|$1|9|*0|+OK").expect_sent("");
        assert_eq!(world.fallbacks(0), [Fallback::ClientClosed]);
    });
}

#[test]
fn a_half_closed_client_gets_its_replies_from_redis() {
    script(&[SCAN], |world| {
        let mut talk = scanning_keys(world, "; SET state old");
        talk.half_close().expect_sent("KEYS *; SET state old").expect_status(Status::RequestsEnded);
        talk.redis("*2|$1|9|*0|*1|$1|z|+OK").expect_heard("*1|$1|z|+OK");
    });
}

#[test]
fn no_wrong_byte_follows_the_one_that_tested_a_half_closed_client() {
    script(&[SCAN], |world| {
        let mut talk = scanning_keys(world, "; DEL k");
        talk.half_close().redis("*2|$1|9|*0|-BUSY script|$-1").expect_status(Status::Finished);
        talk.finish().expect_heard("*");
    });
}

#[test]
fn a_half_closed_client_with_no_write_waiting_keeps_its_scan_until_it_is_gone() {
    script(&[SCAN_OR_BLOCK], |world| {
        let mut talk = scanning_keys(world, "; GET k");
        talk.half_close().wait(1000).expect_sent("").expect_heard("*");
        talk.redis("*2|$1|0|*0").expect_heard("1|$1|a").expect_sent("GET k");
        scanning_keys(world, "")
            .half_close()
            .leave()
            .redis("*2|$1|9|*0")
            .expect_sent("keyweir-refused");
    });
}

#[test]
fn a_scanned_reply_never_lands_inside_a_push() {
    let mut talk = scanning_keys(&World::new(&[SCAN], usize::MAX), "");
    let message = "x".repeat(100_000);
    talk.redis(&format!("*2|$1|0|*0|>1|$100007|{message}")).redis("end..");
    talk.expect_heard(&format!(">1|$100007|{message}|end..|*1|$1|a"));
}

#[test]
fn a_cancelled_scan_leaves_no_watch_behind() {
    script(&[SCAN_OR_BLOCK], |world| {
        let mut talk = world.established();
        start_hash_scan(&mut talk);
        talk.client("DEL k").half_close().expect_heard("");
        talk.expect_sent("EXEC keyweir-refused; keyweir-refused; PING; DEL k");
    });
}

#[test]
fn a_scan_ends_when_its_backlog_hides_whether_the_client_has_left() {
    script(&[SCAN], |world| {
        let mut talk = scanning_keys(world, "");
        talk.client_bytes(&encode(&format!("SET k {}", "v".repeat(1000))).repeat(1100));
        assert_eq!(talk.wait(99).take_sent().len(), 0);
        assert_eq!(talk.wait(1).take_sent().len(), 1101);
        assert_eq!(world.fallbacks(0), [Fallback::Backlog]);
    });
}

#[test]
fn a_scan_beyond_the_limit_waits_its_turn_briefly() {
    script(&[SCAN], |world| {
        let mut running = scanning_keys(world, "");
        let [mut late, mut lucky] = [(); 2].map(|()| world.established());
        late.client("KEYS *").expect_sent("DBSIZE").redis(":5000").wait(498).expect_sent("");
        late.wait(2).expect_sent("KEYS *");
        lucky.client("KEYS *").expect_sent("DBSIZE").redis(":5000").wait(100).expect_sent("");
        running.redis("*2|$1|0|*0").expect_heard("*1|$1|a");
        lucky.is_reading = false;
        lucky.redis(">1|+push").wait(1000).expect_sent("").is_reading = true;
        lucky.resume().expect_sent("MULTI");
        assert_eq!(world.fallbacks(0), [Fallback::Busy]);
    });
}

#[test]
fn a_lone_small_read_takes_one_round_trip() {
    script(&[SCAN], |world| {
        let mut talk = world.connect(false);
        talk.client("HGETALL h").expect_sent(FIRST_PAGE);
        talk.redis("+OK|+QUEUED|+OK|*2|$1|0|*2|$1|a|$1|1").expect_heard("*2|$1|a|$1|1");
        talk.client("HELLO 3").expect_sent("HELLO 3").redis("%0").expect_heard("%0");
        talk.client("HGETALL h")
            .redis("+OK|+QUEUED|+OK|*2|$1|0|*2|$1|a|$1|1")
            .expect_heard("%1|$1|a|$1|1");
        talk.client("SMEMBERS s").redis("+OK|+QUEUED|+OK|*2|$1|0|*0").expect_heard("~0");
    });
}

#[test]
fn a_first_page_lends_no_right_and_is_never_cut_short() {
    for replies in
        ["+OK|-NOPERM hgetall|+OK|*2|$1|0|*2|$1|a|$1|1", "+OK|+QUEUED|+OK|*2|$1|3|*2|$1|a|$1|1"]
    {
        script(&[SCAN], |world| {
            let mut talk = world.established();
            talk.client("HGETALL h").expect_sent(FIRST_PAGE).redis(replies).expect_heard("");
            talk.expect_sent("HLEN h").redis(":2").expect_sent("HGETALL h");
        });
    }
}

#[test]
fn a_user_without_multi_gets_the_native_reply_and_is_not_tried_again() {
    script(&[SCAN], |world| {
        let mut talk = world.established();
        talk.client("HGETALL h").expect_sent(FIRST_PAGE);
        talk.redis("-NOPERM multi|*2|$1|a|$1|1|-NOPERM discard|*2|$1|0|*0")
            .expect_heard("*2|$1|a|$1|1");
        world.established().client("HGETALL other").expect_sent("HGETALL other");
    });
}

#[test]
fn a_user_without_discard_is_not_left_in_a_transaction() {
    script(&[SCAN], |world| {
        let mut talk = world.established();
        talk.client("HGETALL h")
            .expect_sent(FIRST_PAGE)
            .redis("+OK|+QUEUED|-NOPERM discard|+QUEUED");
        talk.expect_sent("EXEC keyweir-refused").redis("-EXECABORT x").expect_sent("HLEN h");
    });
}

#[test]
fn a_read_that_a_rule_could_refuse_is_never_sent_on_trial() {
    World::new(&[SCAN_OR_BLOCK], 1).established().client("HGETALL h").expect_sent("HLEN h");
}
