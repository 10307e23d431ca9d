//! `delay` rules.

use super::harness::{World, encode, script};

const DELAY: &str =
    "commands = ['INCR', 'MSET']; rate_over = '1/100ms'; action = 'delay'; max_wait = '150ms'";

#[test]
fn requests_keep_their_order_and_the_wait_is_not_latency() {
    script(&[DELAY], |world| {
        let mut talk = world.established();
        talk.client("INCR a; INCR b; GET c; INCR d")
            .expect_sent("INCR a")
            .redis(":1")
            .wait(99)
            .expect_sent("");
        talk.wait(1)
            .expect_sent("INCR b; GET c")
            .redis(":2|$-1")
            .wait(100)
            .expect_sent("INCR d")
            .redis(":3");
        talk.expect_heard(":1|:2|$-1|:3");
        assert_eq!((world.rule(0).matches, world.rule(0).held), (2, 2));
        assert!(world.snapshot().window.commands.iter().all(|command| command.latency.max < 2000));
    });
}

#[test]
fn a_request_that_would_wait_too_long_is_refused() {
    let world = World::new(&[DELAY], 1);
    let mut clients = [(); 3].map(|()| world.established());
    for (talk, sent) in clients.iter_mut().zip(["INCR n", "", "keyweir-refused"]) {
        talk.client("INCR n").expect_sent(sent);
    }
}

#[test]
fn a_delayed_request_never_runs_late_for_a_client_that_has_left() {
    let mut talk = World::new(&[DELAY], 1).established();
    talk.client("INCR a; INCR b; GET c")
        .expect_sent("INCR a")
        .half_close()
        .expect_sent("INCR b; GET c");
}

#[test]
fn a_large_request_that_arrives_while_it_is_delayed_is_still_judged_by_its_end() {
    let mut talk = World::new(&[DELAY, "keys = 'secret'; action = 'block'"], 1).established();
    let request = encode(&format!("MSET a {} secret 1", "v".repeat(3 << 20)));
    talk.client("INCR a")
        .expect_sent("INCR a")
        .client_bytes(&request[..1000])
        .client_bytes(&request[1000..]);
    talk.wait(100).expect_sent("keyweir-refused");
}
