//! `lease` rules.

use std::rc::Rc;

use super::harness::{Conversation, World, script};

const LEASE: &str = "keys = 'page*'; action = 'lease'";

/// A client whose GET of `key` has had a nil from Redis.
fn missed(world: &Rc<World>, key: &str) -> Conversation {
    let mut talk = world.established();
    talk.client(&format!("GET {key}")).expect_sent(&format!("GET {key}")).redis("$-1");
    talk
}

#[test]
fn later_misses_wait_for_the_write_and_are_read_again() {
    script(&[LEASE], |world| {
        missed(world, "page").expect_heard("$-1");
        let mut waiter = missed(world, "page");
        waiter.wait(400).expect_heard("").expect_sent("");
        // A pool may write over another connection than the one that missed.
        world.established().client("SET page v").redis("+OK");
        waiter.resume().expect_sent("GET page").redis("$1|v").expect_heard("$1|v");
        assert_eq!((world.rule(0).matches, world.rule(0).held), (2, 1));
    });
}

#[test]
fn a_key_that_nobody_fills_stops_being_leased() {
    script(&[LEASE], |world| {
        missed(world, "page");
        missed(world, "page").wait(500).expect_sent("GET page").redis("$-1").expect_heard("$-1");
        (0..2).for_each(|_| _ = missed(world, "page").expect_heard("$-1"));
    });
}

#[test]
fn a_client_that_is_rebuilding_never_waits() {
    script(&[LEASE], |world| {
        let (mut first, mut second) = (missed(world, "page1"), missed(world, "page2"));
        first
            .client("GET page1")
            .redis("$-1")
            .client("GET page2")
            .redis("$-1")
            .expect_heard("$-1|$-1|$-1");
        second.client("GET page1").redis("$-1").expect_heard("$-1|$-1");
    });
}

#[test]
fn a_client_that_sends_more_or_closes_is_released_at_once() {
    script(&[LEASE], |world| {
        missed(world, "page");
        missed(world, "page")
            .client("PING")
            .expect_sent("GET page; PING")
            .redis("$-1|+PONG")
            .expect_heard("$-1|+PONG");
        missed(world, "page").half_close().expect_sent("GET page");
        world.established().client("GET page; PING").redis("$-1|+PONG").expect_heard("$-1|+PONG");
    });
}

#[test]
fn a_nil_from_before_the_write_does_not_start_another_rebuild() {
    script(&[LEASE], |world| {
        let mut leader = missed(world, "page");
        let mut late = world.established();
        late.client("GET page").expect_sent("GET page");
        leader.client("SET page v").redis("+OK");
        late.redis("$-1").expect_heard("").expect_sent("GET page");
    });
}

#[test]
fn another_commands_nil_is_never_taken_for_the_leased_gets() {
    let world =
        World::new(&["commands = 'GET'; rate_over = '1/100ms'; action = 'delay'", LEASE], 1);
    missed(&world, "page");
    // While the budget is used up, a session that holds much only counts its replies.
    let mut others = world.shared.request_memory.empty_reservation();
    others.resize(1 << 30);
    let mut talk = world.established();
    talk.client(&format!("GET page; ECHO {}", "v".repeat(100_000))).wait(100);
    talk.redis("$-1|+v").expect_heard("$-1|+v");
    drop(others);
    talk.wait(1).client("HGET page field").redis("$-1").expect_heard("$-1");
}
