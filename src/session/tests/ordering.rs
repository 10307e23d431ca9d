//! Every reply keeps its place, and no wait lets a request past a rule or outlasts its client.

use std::sync::atomic::Ordering::Relaxed;

use super::harness::{World, encode, script};
use crate::protocol::OpaqueReason;
use crate::session::Status;

const NO_KEYS: &str = "commands = 'KEYS'; action = 'block'";
const NO_BIG_DEL: &str = "commands = 'DEL'; elements_over = 10; action = 'block'";
const PLACEHOLDER_ERROR: &str = "-ERR unknown command 'keyweir-refused'";
const KEYS_BLOCKED: &str = "-ERR keyweir: KEYS blocked by rule 'r0': the command did not run";

#[test]
fn a_refusal_keeps_its_place_however_the_requests_are_split() {
    let input = [&encode("GET k; KEYS *")[..], b"keys \"*\"\r\nGET j\n"].concat();
    for at in 0..input.len() {
        let mut talk = World::new(&[NO_KEYS], at + 1).established();
        talk.client_bytes(&input[..at]).client_bytes(&input[at..]);
        talk.expect_sent("GET k; keyweir-refused; keyweir-refused; GET j");
        talk.redis(&format!("$1|v|{PLACEHOLDER_ERROR}|{PLACEHOLDER_ERROR}|$-1"));
        talk.expect_heard(&format!("$1|v|{KEYS_BLOCKED}|{KEYS_BLOCKED}|$-1"));
    }
}

#[test]
fn a_refusal_aborts_its_transaction_and_its_writes_are_not_counted() {
    script(&[NO_KEYS], |world| {
        let mut talk = world.established();
        talk.client("MULTI; SET t 1; KEYS *; EXEC")
            .expect_sent("MULTI; SET t 1; keyweir-refused; EXEC");
        talk.redis(&format!("+OK|+QUEUED|{PLACEHOLDER_ERROR}|-EXECABORT x"));
        talk.expect_heard(&format!("+OK|+QUEUED|{KEYS_BLOCKED}|-EXECABORT x"));
        (0..19).for_each(|_| _ = talk.client("MULTI; SET t 1; EXEC").redis("+OK|+QUEUED|*-1"));
        let key = &world.snapshot().window.hot_keys[0];
        assert_eq!((key.tally.requests, key.tally.writes), (20, 0));
    });
}

#[test]
fn a_verdict_waits_for_the_database_that_redis_agrees_to() {
    script(&["commands = 'KEYS'; databases = 1; action = 'block'"], |world| {
        let mut talk = world.established();
        talk.client("SELECT 1; KEYS *").expect_sent("SELECT 1");
        talk.redis("-ERR no").expect_sent("KEYS *").redis("*0");
        talk.client("SELECT 1; KEYS *").expect_sent("SELECT 1");
        talk.redis("+OK").expect_sent("keyweir-refused");
    });
}

#[test]
fn a_login_that_gets_no_reply_is_not_taken_for_accepted() {
    script(&["commands = 'KEYS'; users = 'default'; action = 'block'"], |world| {
        let mut talk = world.established();
        talk.client("GET k; AUTH admin wrong; KEYS *").expect_sent("GET k; AUTH admin wrong; PING");
        talk.redis("$-1|+PONG").expect_heard("$-1").expect_sent("keyweir-refused");
    });
}

#[test]
fn a_client_that_leaves_behind_a_blocking_command_is_still_judged() {
    script(&[NO_BIG_DEL], |world| {
        let mut talk = world.established();
        talk.client("BLPOP jobs 1; DEL big").expect_sent("BLPOP jobs 1; TYPE big");
        talk.half_close().wait(99).redis("*-1|+hash").expect_sent("HLEN big");
        talk.wait(100)
            .redis(":50")
            .expect_sent("keyweir-refused")
            .expect_status(Status::RequestsEnded);
    });
}

#[test]
fn a_client_that_leaves_does_not_stay_in_line_for_an_item() {
    script(&[NO_BIG_DEL], |world| {
        let mut talk = world.established();
        talk.client("BLPOP jobs 0; DEL k").expect_sent("BLPOP jobs 0; TYPE k");
        talk.half_close().wait(99).expect_status(Status::Open);
        talk.wait(1).expect_sent("DEL k").expect_status(Status::RequestsEnded);
        assert_eq!(world.rule(0).undecided, 1);
    });
}

#[test]
fn a_slow_redis_holds_up_a_closed_clients_reads_but_not_its_writes() {
    script(&["commands = 'HGETALL'; elements_over = 10; action = 'block'"], |world| {
        let mut reader = world.established();
        reader.client("HGETALL big; GET k").expect_sent("HLEN big").half_close().wait(5000);
        reader.redis(":50").expect_sent("keyweir-refused; GET k");
        let mut writer = world.established();
        writer.client("HGETALL h; SET state old").expect_sent("HLEN h").half_close().wait(299);
        writer.expect_sent("").wait(1).expect_sent("HGETALL h; SET state old");
    });
}

#[test]
fn a_request_that_waits_for_its_size_at_shutdown_never_runs() {
    script(&[NO_BIG_DEL], |world| {
        let mut talk = world.established();
        talk.client("BLPOP jobs 1; DEL big").expect_sent("BLPOP jobs 1; TYPE big");
        talk.session.shut_down();
        talk.resume().expect_status(Status::RequestsEnded);
        talk.redis("*2|$4|jobs|$3|one|+hash").expect_heard("*2|$4|jobs|$3|one");
        talk.expect_sent("").expect_status(Status::Finished);
    });
}

#[test]
fn a_client_that_writes_before_it_reads_does_not_deadlock() {
    script(&[NO_BIG_DEL], |world| {
        let mut talk = world.established();
        talk.is_reading = false;
        talk.client("GET k; DEL k").expect_sent("GET k; TYPE k").redis("$1|v");
        talk.client_bytes(&encode(&format!("SET k {}", "v".repeat(1000))).repeat(1100));
        assert_eq!(talk.session.client_read_size(), 0);
        assert_eq!(talk.wait(499).take_sent().len(), 0);
        assert_eq!(talk.wait(1).take_sent().len(), 1101);
    });
}

#[test]
fn a_malformed_request_is_answered_after_the_replies_before_it() {
    script(&[], |world| {
        let mut talk = world.established();
        talk.client_bytes(&[&encode("GET k")[..], b"*1\r\n$x\r\n", &encode("GET j")].concat());
        talk.expect_sent("GET k")
            .expect_status(Status::Open)
            .redis("$-1")
            .expect_status(Status::Finished);
        talk.finish().expect_heard("$-1|-ERR Protocol error: invalid bulk length");
    });
}

#[test]
fn a_streamed_request_that_is_refused_by_its_end_never_reaches_redis_whole() {
    let world = World::new(&["keys = 'secret'; action = 'block'"], usize::MAX);
    let mut talk = world.established();
    for piece in encode(&format!("MSET a {} secret 1", "v".repeat(3 << 20))).chunks(60_000) {
        talk.client_bytes(piece);
    }
    talk.expect_sent("").expect_status(Status::Finished).finish();
    talk.expect_heard("-ERR keyweir: MSET blocked by rule 'r0': the command did not run");
}

#[test]
fn an_opaque_connection_says_why_and_is_still_judged() {
    for (requests, replies, reason) in [
        ("MONITOR", "+OK|+1.0 [0 lua] \"x\"", OpaqueReason::Takeover),
        ("MULTI; SUBSCRIBE a b", "+OK|+QUEUED", OpaqueReason::Transaction),
        ("CLIENT REPLY SKIP; SELECT 1; PING", "+PONG", OpaqueReason::ClientReply),
        ("MULTI; AUTH p", "+OK|+QUEUED", OpaqueReason::Login),
        ("PING", "+PONG|+PONG", OpaqueReason::UnexpectedReply),
        ("PING", "nonsense", OpaqueReason::MalformedReply),
    ] {
        script(&[NO_KEYS], |world| {
            let mut talk = world.established();
            talk.client(requests).expect_sent(requests).redis(replies).expect_heard(replies);
            talk.client("KEYS *").expect_sent("keyweir-refused");
            let counts = &world.shared.health.opaque_connections_total;
            assert_eq!(
                counts.each_ref().map(|count| count.load(Relaxed)),
                OpaqueReason::ALL.map(|one| u64::from(one == reason))
            );
        });
    }
}

#[test]
fn only_a_request_that_redis_owes_a_prompt_answer_is_the_oldest() {
    for (requests, replies, is_owed) in [
        ("GET a; GET b", "$-1", true),
        ("GET a; BLPOP q 0; GET b", "$-1", false),
        ("GET a; XREAD BLOCK 0 STREAMS s $", "$-1", false),
        ("GET a; MODULE.WAITS q", "$-1", false),
        ("GET a; CLIENT REPLY OFF; BLPOP q 0; CLIENT REPLY ON", "$-1", false),
        ("SUBSCRIBE a", "*3|$9|subscribe|$1|a|:1", false),
    ] {
        let mut talk = World::new(&[], 1).established();
        assert_eq!(
            talk.client(requests).redis(replies).session.oldest_request().is_some(),
            is_owed,
            "{requests}"
        );
    }
}

#[test]
fn a_handshake_counts_with_the_client_that_it_makes_even_if_setinfo_is_refused() {
    script(&[], |world| {
        let mut talk = world.connect(false);
        talk.client("SELECT 0")
            .redis("+OK")
            .client("CLIENT SETINFO LIB-NAME redis-py")
            .redis("-ERR unknown");
        talk.client("CLIENT SETNAME web").redis("+OK").wait(1000);
        let [only] = &world.snapshot().window.clients[..] else { panic!("more than one client") };
        assert_eq!(
            (&*only.client.name, &*only.client.library, only.calls.requests),
            ("web", "redis-py", 3)
        );
    });
}

#[test]
fn large_requests_draw_on_one_budget_and_are_streamed_beyond_it() {
    let world = World::new(&["value_over = '5mb'; action = 'block'"], usize::MAX);
    let upload = encode(&format!("SET k {}", "v".repeat(1_900_000)));
    let (start, end) = upload.split_at(upload.len() - 1);
    let mut clients = Vec::from_iter((0..40).map(|_| world.established()));
    for piece in start.chunks(64 << 10) {
        clients.iter_mut().for_each(|talk| _ = talk.client_bytes(piece));
        assert!(world.shared.request_memory.used() < 36 << 20);
    }
    for talk in &mut clients {
        assert_eq!(talk.client_bytes(end).take_sent()[0][2].len(), 1_900_000);
        talk.redis("+OK").expect_heard("+OK");
    }
    assert_eq!(world.shared.request_memory.used(), 0);
}
