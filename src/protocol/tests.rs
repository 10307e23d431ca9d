//! The invariants of the tracker and the two readers, each by itself.

use fastrand::Rng;

use super::*;
use crate::client::Client;
use crate::clock::Moment;
use crate::command::Command;
use crate::resp::{OwnedRequest, ProtocolError, write_request};

/// Entries carry the request's own text.
type Named = Tracker<&'static str, &'static str>;

impl Repeatable for &str {
    fn repeat(&self) -> Self {
        self
    }
}

fn send(tracker: &mut Named, line: &'static str) {
    let request = OwnedRequest::new(&Vec::from_iter(line.split(' ')));
    let (request, command) = (request.view(), Command::of(&request.view()));
    let effect = CommandFlags::of(command).effect(command, &request);
    if let Some(expected) = tracker.announce(effect, command, &request) {
        tracker.push_client(Sent { expected, sent_at: Moment(0), call: line });
    }
}

/// Feeds replies, with `|` for CRLF, and returns the owners of those that ended, in order.
fn receive(tracker: &mut Named, replies: &str) -> Vec<&'static str> {
    let bytes = format!("{}\r\n", replies.replace('|', "\r\n"));
    let (mut input, mut out) = (Splice::new(bytes.as_bytes()), Outbox::default());
    let (mut reader, mut owners) = (ReplyReader::default(), Vec::new());
    while let Some(&first) = input.rest().first() {
        reader.begin(match tracker.next_reply(first).unwrap() {
            NextReply::Array { .. } => ReadMode::Open,
            NextReply::Client { needs_bytes: false, .. } => ReadMode::Pass,
            NextReply::Client { .. } | NextReply::PubSub | NextReply::Proxy(_) => {
                ReadMode::Hold(999)
            }
        });
        let frame = reader.read(&mut input, &mut out).unwrap().unwrap();
        match tracker.receive(&frame.bytes, frame.shape) {
            Received::Completed(completed) => owners.push(completed.sent.call),
            Received::Proxy { purpose, .. } => owners.push(purpose),
            _ => {}
        }
        reader.finish(frame, None, &mut out);
        while let Some(settled) = tracker.take_settled() {
            match settled {
                Settled::Completed(completed) => owners.push(completed.sent.call),
                Settled::Queued { aborted, .. } => {
                    owners.push(if aborted { "aborted" } else { "lost" })
                }
                Settled::Unanswered(_) | Settled::UnansweredProxy => owners.push("lost"),
            }
        }
    }
    owners
}

fn tracker_after(lines: &[&'static str]) -> Named {
    let mut tracker = Tracker::new(Client::new(None));
    lines.iter().for_each(|line| send(&mut tracker, line));
    tracker
}

#[test]
fn a_run_owns_one_reply_for_each_of_its_requests_however_they_are_taken() {
    let mut tracker = tracker_after(&["PING", "GET a"]);
    (0..5).for_each(|_| tracker.repeat_last());
    send(&mut tracker, "GET b");
    assert_eq!(receive(&mut tracker, "+PONG|-ERR no"), ["PING", "GET a"]);
    assert_eq!(tracker.next_plain().map(|(sent, count)| (sent.call, count)), Some(("GET a", 5)));
    tracker.receive_plain(3);
    assert_eq!(receive(&mut tracker, "$-1|$-1|$-1"), ["GET a", "GET a", "GET b"]);
    assert_eq!((tracker.sent(), tracker.in_flight()), (8, 0));
}

#[test]
fn each_reply_has_exactly_one_owner() {
    let mut tracker = tracker_after(&["GET a"]);
    tracker.push_proxy("probe", Moment(0));
    ["MULTI", "MGET a b", "INCR n", "EXEC", "CLIENT REPLY SKIP", "GET skipped", "GET b"]
        .into_iter()
        .for_each(|line| send(&mut tracker, line));
    let owners = receive(&mut tracker, "$-1|>1|+push|:5|+OK|+QUEUED|+QUEUED|*2|*2|$-1|$-1|:1|$-1");
    assert_eq!(owners, ["GET a", "probe", "MULTI", "MGET a b", "INCR n", "EXEC", "GET b"]);
    assert_eq!((tracker.in_flight(), tracker.can_inject_command()), (0, true));
}

#[test]
fn the_confirmed_state_changes_only_on_a_reply_that_accepts() {
    let mut tracker = tracker_after(&["SELECT 1", "SELECT 99"]);
    assert_eq!((tracker.state().db, tracker.unknown_identity().db), (0, true));
    receive(&mut tracker, "+OK|-ERR out of range");
    assert_eq!((tracker.state().db, tracker.unknown_identity().db), (1, false));
}

#[test]
fn a_transaction_that_never_ran_gives_its_requests_back_as_aborted() {
    for end in ["*-1", "-EXECABORT x"] {
        let mut tracker = tracker_after(&["MULTI", "SELECT 1", "EXEC"]);
        assert_eq!(
            receive(&mut tracker, &format!("+OK|+QUEUED|{end}")),
            ["MULTI", "EXEC", "aborted"]
        );
        assert_eq!((tracker.state().db, tracker.unknown_identity().db), (0, false));
    }
}

#[test]
fn messages_are_nobodys_reply_and_a_subscribe_ends_with_its_last_confirmation() {
    let mut tracker = tracker_after(&["SUBSCRIBE a b", "PING"]);
    let replies =
        "*3|$9|subscribe|$1|a|:1|*3|$7|message|$1|a|$1|x|*3|$9|subscribe|$1|b|:2|*2|$4|pong|$0|";
    assert_eq!(receive(&mut tracker, replies), ["SUBSCRIBE a b", "PING"]);
    assert!(!tracker.can_inject_command());
}

#[test]
fn nothing_may_be_injected_where_it_would_be_queued_or_use_something_up() {
    for line in
        ["MULTI", "ASKING", "CLIENT CACHING YES", "CLIENT REPLY SKIP", "SELECT 1", "REPLCONF ACK 1"]
    {
        assert!(!tracker_after(&[line]).can_inject_command(), "{line}");
    }
    assert!(tracker_after(&["ASKING", "GET k", "BLPOP q 0"]).can_inject_command());
}

#[test]
fn a_replys_bytes_are_all_passed_on_or_all_captured_however_they_are_split() {
    let long = format!("-ERR {}\r\n", "x".repeat(700));
    let replies = ["+OK\r\n", "*2\r\n$1\r\na\r\n:1\r\n", &long, "$3\r\nabc\r\n"];
    let modes = [ReadMode::Pass, ReadMode::Hold(4), ReadMode::Hold(400), ReadMode::Capture(3)];
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let plan = Vec::from_iter((0..8).map(|_| (replies[rng.usize(..4)], modes[rng.usize(..4)])));
        let (mut reader, mut out, mut ended) = (ReplyReader::default(), Outbox::default(), 0);
        let bytes = String::from_iter(plan.iter().map(|(reply, _)| *reply));
        for piece in bytes.as_bytes().chunks(rng.usize(1..900)) {
            let mut input = Splice::new(piece);
            while !input.rest().is_empty() {
                let (reply, mode) = plan[ended];
                if reader.is_between_replies() {
                    reader.begin(mode);
                }
                let Some(frame) = reader.read(&mut input, &mut out).unwrap() else { continue };
                let (kept, is_held) = (&frame.bytes, matches!(mode, ReadMode::Hold(_)));
                assert!(
                    !is_held || (kept.ends_with(b"\r\n") && kept[..3] == reply.as_bytes()[..3])
                );
                reader.finish(frame, None, &mut out);
                ended += 1;
            }
            out.push(input.passed());
        }
        let passed = plan.iter().filter(|(_, mode)| !matches!(mode, ReadMode::Capture(_)));
        assert_eq!(
            out.front(),
            String::from_iter(passed.map(|(reply, _)| *reply)).as_bytes(),
            "seed {seed}"
        );
        assert_eq!(out.len() as u64 + reader.captured(), bytes.len() as u64);
    }
}

/// The first two arguments of each request, if those of over 100 bytes are streamed.
fn read_requests(bytes: &[u8], piece: usize) -> Result<Vec<Vec<Vec<u8>>>, ProtocolError> {
    let (mut reader, mut held, mut requests) = (RequestReader::default(), Vec::new(), Vec::new());
    for piece in bytes.chunks(piece) {
        held.extend_from_slice(piece);
        while !held.is_empty() {
            let used = match reader.read(&held)? {
                Framed::Whole { request, len, .. } | Framed::End { outline: request, len } => {
                    requests.push(request.args().take(2).map(<[u8]>::to_vec).collect());
                    reader.next_request();
                    len
                }
                Framed::Start { request, needs: 101.. } => {
                    let command = Command::of(&request);
                    reader.start_streaming(command, 1000, false);
                    0
                }
                Framed::Part(len) => len,
                Framed::Start { .. } | Framed::Incomplete => break,
            };
            held.drain(..used);
        }
    }
    Ok(requests)
}

#[test]
fn the_same_requests_are_read_however_the_bytes_are_split() {
    let mut bytes = b"GET \"a b\"\r\n\r\n*0\r\n".to_vec();
    write_request(&mut bytes, &["SET", "k", &"v".repeat(300)]);
    write_request(&mut bytes, &["PING"]);
    let whole = read_requests(&bytes, usize::MAX).unwrap();
    assert_eq!(Vec::from_iter(whole.iter().map(Vec::len)), [2, 0, 0, 2, 1]);
    assert!((1..bytes.len()).all(|piece| read_requests(&bytes, piece).unwrap() == whole));
    bytes.extend_from_slice(b"*1\r\n$1\r\nxyz");
    assert!(
        (1..bytes.len())
            .all(|piece| read_requests(&bytes, piece) == Err(ProtocolError::Terminator))
    );
}
