//! `unlink` rules.

use super::harness::{Conversation, World, encode, script};
use super::model::ModelRedis;

const UNLINK: &str = "action = 'unlink'";
const WRAPPED: &str = "MULTI; UNLINK k; DEL k; EXEC";

/// Sends the first `DEL k`, and answers the check that it causes.
fn check(talk: &mut Conversation, used: u64, limit: u64) -> &mut Conversation {
    let info = format!("used_memory:{used}|maxmemory:{limit}|");
    talk.client("DEL k").expect_sent("INFO memory; MULTI; EXEC; MULTI");
    talk.redis(&format!("${}|{info}|+OK|*0|+OK", info.len() + 2));
    talk.expect_sent("DEL k; UNLINK k; DISCARD").redis("+QUEUED|+QUEUED|+OK")
}

#[test]
fn redis_checks_the_right_to_del_each_time_without_a_further_round_trip() {
    script(&[UNLINK], |world| {
        let mut talk = world.established();
        check(&mut talk, 900, 0)
            .expect_sent(WRAPPED)
            .redis("+OK|+QUEUED|+QUEUED|*2|:1|:0")
            .expect_heard(":1");
        let mut newcomer = world.connect(false);
        newcomer.client("DEL k; GET k").expect_sent(&format!("{WRAPPED}; GET k"));
        newcomer
            .redis("+OK|+QUEUED|-NOPERM del|-EXECABORT x|$1|v")
            .expect_heard("-NOPERM del|$1|v");
    });
}

#[test]
fn a_del_that_redis_will_not_queue_is_sent_as_it_is() {
    for replies in [
        "+OK|-OOM|-OOM|-EXECABORT x",
        "+OK|-NOPERM unlink|+QUEUED|-EXECABORT x",
        "+OK|+QUEUED|+QUEUED|-EXECABORT exec",
    ] {
        script(&[UNLINK], |world| {
            let mut talk = world.established();
            check(&mut talk, 900, 10_000).expect_sent(WRAPPED).client("GET k").redis(replies);
            talk.expect_sent("DEL k; GET k").expect_heard("");
        });
    }
}

#[test]
fn every_del_of_a_deep_pipeline_gets_its_own_reply() {
    let world = World::new(&[UNLINK], usize::MAX);
    check(&mut world.established(), 900, 0).expect_sent(WRAPPED);
    let mut talk = world.established();
    ModelRedis::default().serve(talk.client_bytes(&encode("DEL k").repeat(20_000)));
    assert!(talk.heard == b":1\r\n".repeat(20_000) && !talk.session.is_opaque());
}

#[test]
fn del_stays_del_near_maxmemory() {
    script(&[UNLINK], |world| {
        let mut talk = world.established();
        check(&mut talk, 7600, 10_000).expect_sent("DEL k").redis(":1");
        talk.client("DEL k").expect_sent("DEL k").redis(":1").wait(5000);
        check(&mut talk, 7400, 10_000).expect_sent(WRAPPED);
    });
}

#[test]
fn del_stays_del_where_a_transaction_of_the_proxys_would_show() {
    for (before, replies) in
        [("WATCH w", "+OK"), ("MULTI", "+OK"), ("ASKING", "+OK"), ("CLIENT TRACKING ON", "+OK")]
    {
        script(&[UNLINK], |world| {
            check(&mut world.established(), 900, 0).expect_sent(WRAPPED);
            let mut talk = world.established();
            talk.client(before)
                .expect_sent(before)
                .redis(replies)
                .client("DEL k")
                .expect_sent("DEL k");
        });
    }
}
