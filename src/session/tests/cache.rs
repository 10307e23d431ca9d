//! `cache` and `coalesce`: each way in which a shared reply could be wrong.

use std::rc::Rc;
use std::task::Waker;

use super::harness::{Conversation, World, script};
use crate::cache::{Scope, TrackingFailure};
use crate::policy::CacheResult;
use crate::resp::ReplyScanner;

const CACHE: &str = "keys = 'hot*'; action = 'cache'";
const COALESCE: &str = "keys = 'hot*'; action = 'coalesce'";
const INVALIDATE: &str = ">2|$10|invalidate|*1|$3|hot";

/// Plays Redis on a tracking connection.
struct Tracking {
    world: Rc<World>,
    scope: Rc<Scope>,
}

impl Tracking {
    /// Accepts the connection that the cache has asked for.
    fn accept(world: &Rc<World>) -> Self {
        let (scope, _) = world.reads.borrow_mut().take_unopened().unwrap();
        world.reads.borrow_mut().on_tracking_open(&scope, world.now());
        Self { world: Rc::clone(world), scope }
    }

    #[track_caller]
    fn expect_sent(&self, words: &str) -> &Self {
        let requests = self.scope.take_requests(Waker::noop()).unwrap_or_default();
        let lines = str::from_utf8(requests.bytes()).unwrap().lines();
        assert_eq!(
            Vec::from_iter(lines.filter(|line| !line.starts_with(['*', '$']))).join(" "),
            words
        );
        self
    }

    fn redis(&self, frame: &str) -> &Self {
        let frame = format!("{}\r\n", frame.replace('|', "\r\n")).into_bytes();
        let shape = ReplyScanner::default().scan(&frame, false).unwrap().1.unwrap();
        self.world.reads.borrow_mut().on_tracking_frame(&self.scope, &frame, shape).unwrap();
        self
    }
}

#[track_caller]
fn expect_miss(talk: &mut Conversation, value: &str) {
    talk.client("GET hot")
        .expect_sent("GET hot")
        .redis(&format!("$1|{value}"))
        .expect_heard(&format!("$1|{value}"));
}

#[track_caller]
fn expect_hit(talk: &mut Conversation, value: &str) {
    talk.client("GET hot").expect_sent("").expect_heard(&format!("$1|{value}"));
}

/// Has `hot` cached with the value `1`, and with this answer to its PTTL.
fn warm_with_ttl(world: &Rc<World>, ttl: &str) -> (Conversation, Tracking) {
    let mut talk = world.established();
    expect_miss(&mut talk, "1");
    let tracking = Tracking::accept(world);
    expect_miss(&mut talk, "1");
    tracking.expect_sent("PTTL hot").redis(ttl);
    expect_miss(&mut talk, "1");
    expect_hit(&mut talk, "1");
    (talk, tracking)
}

fn warm(world: &Rc<World>) -> (Conversation, Tracking) {
    warm_with_ttl(world, ":-1")
}

/// A client that has sent `requests`, and has had `replies`.
fn after(world: &Rc<World>, requests: &str, replies: &str) -> Conversation {
    let mut talk = world.established();
    talk.client(requests).expect_sent(requests).redis(replies).expect_heard(replies);
    talk
}

#[test]
fn a_read_never_joins_a_request_that_was_sent_before_it_arrived() {
    script(&[COALESCE], |world| {
        let [mut first, mut second, mut third] = [(); 3].map(|()| world.established());
        first.client("GET hot").expect_sent("GET hot").wait(1);
        second.client("GET hot").expect_sent("");
        third.client("GET hot; GET hot").expect_sent("");
        first.redis("$1|1").expect_heard("$1|1");
        second.resume().expect_heard("").expect_sent("GET hot");
        third.resume().expect_heard("").expect_sent("");
        second.redis("$1|2").expect_heard("$1|2");
        third.resume().expect_heard("$1|2|$1|2").expect_sent("");
        expect_miss(&mut third, "3");
        assert!(world.reads.borrow_mut().take_unopened().is_none());
        assert!(world.rule(0).cache_results.contains(&(CacheResult::Coalesced, 2)));
    });
}

#[test]
fn a_leader_that_dies_hangs_or_gets_an_error_fails_no_other_reader() {
    let ends: [fn(&mut Conversation); 3] = [
        |leader| _ = leader.finish(),
        |leader| _ = leader.wait(60),
        |leader| _ = leader.redis("-LOADING x"),
    ];
    for end in ends {
        script(&[COALESCE], |world| {
            let [mut leader, mut follower] = [(); 2].map(|()| world.established());
            leader.client("GET hot");
            follower.client("GET hot").expect_sent("");
            end(&mut leader);
            follower.resume().expect_sent("GET hot").redis("$1|1").expect_heard("$1|1");
        });
    }
}

#[test]
fn nobody_waits_for_a_reply_that_its_leader_could_hold_up_by_not_reading() {
    script(&[COALESCE], |world| {
        world.established().client("GET big; GET hot").expect_sent("GET big; GET hot");
        let mut leader = world.established();
        leader.client("GET big; GET hot");
        world.established().client("GET hot").expect_sent("GET hot");
    });
}

#[test]
fn a_pipeline_of_cold_keys_waits_for_nothing() {
    let pipeline = Vec::from_iter((0..300).map(|n| format!("GET hot{n}"))).join("; ");
    World::new(&[CACHE], 1).established().client(&pipeline).expect_sent(&pipeline);
}

#[test]
fn a_hit_keeps_its_place_in_a_pipeline() {
    script(&[CACHE], |world| {
        let (mut talk, _) = warm(world);
        talk.client("GET hot; GET a; GET hot; GET b; GET hot")
            .expect_sent("GET a; GET b")
            .expect_heard("$1|1");
        talk.redis("$1|a|*1|$1|b").expect_heard("$1|a|$1|1|*1|$1|b|$1|1");
    });
}

#[test]
fn repeats_of_a_hit_are_each_answered_and_counted_but_never_past_another_request() {
    script(&[CACHE], |world| {
        let (mut talk, _tracking) = warm(world);
        talk.client("GET hot; GET hot; GET hot; GET hotter; GET hot; GET hot")
            .expect_sent("GET hotter")
            .redis("$1|2")
            .expect_heard("$1|1|$1|1|$1|1|$1|2|$1|1|$1|1");
        let (rule, counts) = (world.rule(0), world.snapshot().window);
        assert_eq!((rule.matches, rule.cache_results[0]), (10, (CacheResult::Hit, 6)));
        let reads = counts.commands.iter().find(|row| row.command.name() == "get").unwrap();
        assert_eq!((reads.calls.requests, reads.calls.cached), (10, 6));
    });
}

#[test]
fn repeats_of_a_hit_each_count_against_a_rate() {
    script(&["keys = 'hot'; rate_over = '6/m'; action = 'block'", CACHE], |world| {
        let (mut talk, _tracking) = warm(world);
        talk.client("GET hot; GET hot; GET hot").expect_sent("keyweir-refused");
    });
}

#[test]
fn a_write_through_keyweir_is_seen_before_its_invalidation_arrives() {
    for (requests, replies) in [
        ("SET hot 2", "+OK"),
        ("MULTI; MSET a 1 hot 2; EXEC", "+OK|+QUEUED|*1|+OK"),
        ("RENAME other hot", "+OK"),
        ("RENAME hot other", "+OK"),
        ("FLUSHALL", "+OK"),
        ("SWAPDB 0 1", "+OK"),
        ("ACL SETUSER default -get", "+OK"),
        ("GET other", "-MOVED 1 h:1"),
    ] {
        script(&[CACHE], |world| {
            let (mut reader, _) = warm(world);
            after(world, requests, replies);
            expect_miss(&mut reader, "2");
        });
    }
}

#[test]
fn after_a_write_of_unknown_keys_a_hit_waits_for_a_ping() {
    for (requests, replies) in [
        ("EVAL return 0", ":1"),
        ("MODULE.WRITE x", "+OK"),
        ("CLIENT REPLY SKIP; SET hot 2; PING", "+PONG"),
        ("MONITOR; SET hot 2", "+OK|+OK"),
    ] {
        script(&[CACHE], |world| {
            let (mut reader, tracking) = warm(world);
            after(world, requests, replies);
            reader.client("GET hot").expect_sent("").expect_heard("");
            tracking.expect_sent("PING").redis("+PONG");
            reader.resume().expect_sent("").expect_heard("$1|1");
            expect_hit(&mut reader, "1");

            after(world, requests, replies);
            reader.client("GET hot");
            tracking.expect_sent("PING").redis(INVALIDATE).redis("+PONG");
            reader.resume().expect_sent("GET hot").expect_heard("");
        });
    }
}

#[test]
fn no_reply_goes_to_another_user_database_protocol_or_server_or_before_a_login() {
    script(&[CACHE], |world| {
        let _tracking = warm(world);
        expect_miss(&mut world.connect(false), "2");
        for (request, reply) in [
            ("AUTH bob p", "+OK"),
            ("SELECT 1", "+OK"),
            ("HELLO 3", "%0"),
            ("READONLY", "+OK"),
            ("RESET", "+RESET"),
        ] {
            expect_miss(&mut after(world, request, reply), "2");
        }
        let mut elsewhere = world.established();
        elsewhere.session.set_server(7);
        expect_miss(&mut elsewhere, "2");
        expect_hit(&mut world.established(), "1");
    });
}

#[test]
fn a_read_never_overtakes_its_clients_own_requests() {
    for before in
        ["SET other 1", "SELECT 1", "BLPOP q 0", "EVAL return 0", "ASKING", "CLIENT REPLY SKIP"]
    {
        script(&[CACHE], |world| {
            let (mut talk, _) = warm(world);
            let requests = format!("{before}; GET hot");
            talk.client(&requests).expect_sent(&requests).expect_heard("");
        });
    }
}

#[test]
fn it_steps_aside_inside_multi_under_watch_and_for_a_client_that_tracks() {
    for before in ["MULTI", "WATCH hot", "CLIENT TRACKING ON"] {
        script(&[CACHE], |world| {
            let _tracking = warm(world);
            after(world, before, "+OK").client("GET hot").expect_sent("GET hot");
            assert!(world.rule(0).cache_results.contains(&(CacheResult::Bypass, 1)));
        });
    }
}

#[test]
fn a_fill_that_an_invalidation_overtook_is_not_stored() {
    script(&[CACHE], |world| {
        let (mut talk, tracking) = warm(world);
        talk.wait(1000).client("GET hot").expect_sent("GET hot");
        tracking.redis(INVALIDATE);
        talk.redis("$1|1").expect_heard("$1|1");
        expect_miss(&mut talk, "2");
        // The invalidation can also overtake the answer to the PTTL.
        tracking.expect_sent("PTTL hot").redis(INVALIDATE).redis(":-1");
        (0..2).for_each(|_| expect_miss(&mut talk, "3"));
    });
}

#[test]
fn a_connection_never_goes_back_after_an_uncached_read() {
    for (requests, replies) in
        [("MULTI; GET hot; EXEC", "+OK|+QUEUED|*1|$1|2"), ("MGET hot other", "*2|$1|2|$-1")]
    {
        script(&[CACHE], |world| {
            let (mut talk, _) = warm(world);
            talk.client(requests).expect_sent(requests).redis(replies).expect_heard(replies);
            expect_hit(&mut world.established(), "1");
            expect_miss(&mut talk, "2");
            expect_hit(&mut talk, "2");
        });
    }
}

#[test]
fn an_mget_is_one_reply_and_is_never_seen_half_written() {
    script(&[CACHE], |world| {
        let (mut talk, tracking) = warm(world);
        let mget = |talk: &mut Conversation| talk.client("MGET hot hot2").take_sent().len();
        assert_eq!(mget(&mut talk), 1);
        tracking.expect_sent("PTTL hot2").redis(":-2");
        assert_eq!(mget(talk.redis("*2|$1|1|$-1")), 1);
        assert_eq!(mget(talk.redis("*2|$1|1|$-1")), 0);
        tracking.redis(">2|$10|invalidate|*1|$4|hot2");
        assert_eq!(mget(&mut talk), 1);
    });
}

#[test]
fn nothing_is_served_after_its_ttl_or_its_max_age() {
    for (ttl, last_hit) in [(":500", 498), (":-1", 798)] {
        script(&[CACHE], |world| {
            let (mut talk, _) = warm_with_ttl(world, ttl);
            expect_hit(talk.wait(last_hit), "1");
            talk.wait(3).client("GET hot").expect_sent("GET hot");
            // While one client fetches the next value, the others go on until `max_age`.
            let mut other = world.established();
            assert_eq!(other.client("GET hot").heard.is_empty(), ttl == ":500");
            assert!(world.established().wait(200).client("GET hot").heard.is_empty());
        });
    }
}

#[test]
fn an_error_is_never_stored() {
    script(&[CACHE], |world| {
        let (mut talk, _) = warm(world);
        (0..3).for_each(|_| {
            _ = talk.client("HLEN hot").expect_sent("HLEN hot").redis("-WRONGTYPE x")
        });
    });
}

#[test]
fn a_flush_from_elsewhere_or_a_lost_tracking_connection_empties_the_cache() {
    script(&[CACHE], |world| {
        let (mut talk, tracking) = warm(world);
        tracking.redis(">2|$10|invalidate|_");
        expect_miss(&mut talk, "2");
        tracking.expect_sent("PTTL hot").redis(":-1");
        expect_miss(&mut talk, "2");
        expect_hit(&mut talk, "2");
        world.reads.borrow_mut().on_tracking_closed(
            &tracking.scope,
            Some(TrackingFailure::Closed),
            world.now(),
        );
        (0..3).for_each(|_| expect_miss(&mut talk, "3"));
        assert!(world.reads.borrow_mut().take_unopened().is_none());
        expect_miss(talk.wait(1000), "3");
        Tracking::accept(world);
    });
}

#[test]
fn a_tracking_connection_that_has_silently_died_is_noticed_and_holds_no_read_up() {
    script(&[CACHE], |world| {
        let (mut talk, tracking) = warm(world);
        after(world, "EVAL return 0", ":1");
        talk.client("GET hot").expect_sent("").wait(110).expect_sent("GET hot").wait(3000);
        let checked = world.reads.borrow_mut().check_tracking(&tracking.scope, world.now());
        assert_eq!(checked, Err(TrackingFailure::Timeout));
    });
}

#[test]
fn a_client_that_does_not_read_gets_no_more_from_memory() {
    let (mut talk, _) = warm(&World::new(&[CACHE], usize::MAX));
    talk.is_reading = false;
    talk.client(&["GET hot"; 40_000].join("; "));
    assert!(talk.session.to_client.len() < 300_000);
    talk.is_reading = true;
    assert_eq!(talk.resume().expect_sent("").heard.len(), 40_000 * "$1|1|".len() + 80_000);
}

#[test]
fn many_keys_stay_within_the_budget_and_the_hot_one_stays_cached() {
    let world = World::new(&["keys = 'hot*'; action = 'cache'; max_age = '1m'"], usize::MAX);
    assert_eq!(world.shared.cache.memory.used(), 0);
    let (mut talk, tracking) = warm(&world);
    let value = format!("$10000|{}", "v".repeat(10_000));
    for number in 0..6000 {
        for _ in 0..3 {
            if talk.client(&format!("GET hot{number}")).take_sent().len() == 1 {
                talk.redis(&value);
            }
            tracking
                .scope
                .take_requests(Waker::noop())
                .into_iter()
                .for_each(|_| _ = tracking.redis(":-1"));
        }
        talk.heard.clear();
        expect_hit(&mut talk, "1");
        assert!(world.shared.cache.memory.used() <= 32 << 20);
    }
    assert!(world.shared.cache.memory.used() > 4 << 20);
}

#[test]
fn reads_in_flight_and_errors_stay_within_the_budget_too() {
    let world = World::new(&[COALESCE], usize::MAX);
    let mut talk = world.established();
    let name = "k".repeat(500_000);
    for number in 0..100 {
        assert_eq!(talk.client(&format!("GET hot{number}{name}")).take_sent().len(), 1);
    }
    for _ in 0..100 {
        talk.redis("-WRONGTYPE x").expect_heard("-WRONGTYPE x");
        assert!(world.shared.cache.memory.used() <= 32 << 20);
    }
}

#[test]
fn a_client_that_gets_only_hits_does_not_seem_idle_to_redis() {
    script(&["keys = 'hot*'; action = 'cache'; max_age = '1m'"], |world| {
        let (mut talk, _) = warm(world);
        expect_hit(talk.wait(19_000), "1");
        expect_miss(talk.wait(1000), "1");
        expect_hit(&mut talk, "1");
    });
}

#[test]
fn a_client_without_a_login_gets_no_reply_that_took_the_default_users_password() {
    script(&[CACHE], |world| {
        let mut talk = after(world, "AUTH secret", "+OK");
        talk.client("GET hot").expect_sent("GET hot");
        world.established().client("GET hot").expect_sent("GET hot");
    });
}

#[test]
fn a_refused_tracking_connection_is_not_tried_again_for_each_new_client() {
    let world = World::new(&[CACHE], 1);
    expect_miss(&mut world.established(), "1");
    let (scope, _) = world.reads.borrow_mut().take_unopened().unwrap();
    let refused = Some(TrackingFailure::Refused);
    world.reads.borrow_mut().on_tracking_closed(&scope, refused, world.now());
    drop(scope);
    world.reads.borrow_mut().sweep(world.now());
    expect_miss(&mut world.established(), "1");
    assert!(world.reads.borrow_mut().take_unopened().is_none());
}

#[test]
fn a_connection_never_goes_back_after_a_read_that_was_below_the_rate() {
    let rule = "rate_over = '1/s'; rate_per = 'connection'; action = 'cache'";
    for is_pipelined in [false, true] {
        script(&[rule], |world| {
            let mut busy = after(world, "GET other", "$-1");
            expect_miss(&mut busy, "1");
            let tracking = Tracking::accept(world);
            expect_miss(&mut busy, "1");
            tracking.redis(":-1");
            expect_miss(&mut busy, "1");
            expect_hit(&mut busy, "1");

            let mut talk = world.established();
            talk.client("GET hot").expect_sent("GET hot");
            if !is_pipelined {
                talk.redis("$1|2");
            }
            talk.client("GET hot").expect_sent("GET hot");
        });
    }
}

#[test]
fn a_read_that_a_first_page_answered_leaves_no_remedy_for_the_next_request() {
    let scan = "commands = 'HGETALL'; elements_over = 5000; action = 'scan'";
    script(&[scan, COALESCE, "commands = 'INCR'; action = 'block'"], |world| {
        let [mut leader, mut talk] = [(); 2].map(|()| world.established());
        leader.client("HGETALL hot; PING").expect_sent("HLEN hot");
        talk.client("HGETALL hot").expect_sent("MULTI; HGETALL hot; DISCARD; HSCAN hot 0 COUNT 10");
        leader.redis(":1").expect_sent("HGETALL hot; PING");
        talk.redis("+OK|+QUEUED|+OK|*2|$1|0|*2|$1|a|$1|1").expect_heard("*2|$1|a|$1|1");
        talk.client("INCR n").expect_sent("keyweir-refused");
    });
}
