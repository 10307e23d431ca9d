//! The scanners against `redis-protocol` as an oracle, with the input split anywhere.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use redis_protocol::resp3::decode::complete::decode;

use super::reply::Malformed;
use super::*;

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![any::<u8>(), Just(b'\r'), Just(b'\n'), Just(b'$')], 0..130)
}

fn reply() -> impl Strategy<Value = Vec<u8>> {
    let lines = ["+OK", "-ERR 1-2", ":-12", "_", ",-1.5", "#t", "(123456789012345678901234567890"];
    let leaf = prop_oneof![
        proptest::sample::select(lines.to_vec())
            .prop_map(|line| format!("{line}\r\n").into_bytes()),
        bytes().prop_map(|text| {
            let mut bulk = Vec::new();
            write_bulk(&mut bulk, &text);
            bulk
        }),
    ];
    leaf.prop_recursive(4, 40, 6, |item| {
        vec(item, 0..6).prop_map(|items| {
            [format!("*{}\r\n", items.len()).into_bytes(), items.concat()].concat()
        })
    })
}

/// The shapes of the replies in `input`, scanned `step` bytes at a time.
fn shapes(input: &[u8], step: usize) -> Vec<Shape> {
    let (mut scanner, mut shapes) = (ReplyScanner::default(), Vec::new());
    for mut piece in input.chunks(step) {
        while !piece.is_empty() {
            let (used, shape) = scanner.scan(piece, false).unwrap();
            shapes.extend(shape);
            piece = &piece[used..];
        }
    }
    assert!(scanner.is_between_replies());
    shapes
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn replies_end_where_the_oracle_says(replies in vec(reply(), 1..4), step in 1..200usize) {
        let expected = replies.iter().map(|reply| (reply[0], decode(reply).unwrap().unwrap().1 as u64));
        let found = shapes(&replies.concat(), step).into_iter().map(|shape| (shape.kind, shape.bytes));
        prop_assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
    }

    #[test]
    fn requests_give_their_arguments_however_they_arrive(args in vec(bytes(), 1..12), step in 1..40usize) {
        let encoded = OwnedRequest::new(&args).encoded().to_vec();
        let mut scanner = RequestScanner::default();
        for end in (1..encoded.len()).step_by(step) {
            let needs = scanner.scan(&encoded[..end]);
            prop_assert!(matches!(needs, Ok(Scanned::Needs(len)) if len > end && len <= encoded.len()));
        }
        prop_assert_eq!(scanner.scan(&encoded), Ok(Scanned::Whole(encoded.len())));
        let request = scanner.request(&encoded);
        prop_assert!((0..request.count()).map(|index| request.arg(index).unwrap()).eq(&args));
    }

    #[test]
    fn an_outline_keeps_what_is_wanted_and_leaves_the_end(args in vec(bytes(), 1..12), step in 1..40usize) {
        let encoded = OwnedRequest::new(&args).encoded().to_vec();
        let (mut request, mut at, mut end) = (OversizedRequest::new(10_000), 0, 0);
        loop {
            end = (end + step).min(encoded.len());
            match request.feed(&encoded[at..end], |index| index == 1).unwrap() {
                Streamed::Part(used) => at += used,
                Streamed::End(used) => break prop_assert_eq!(at + used + 2, encoded.len()),
            }
        }
        for (index, arg) in args.iter().enumerate() {
            prop_assert_eq!(request.outline().arg(index), (index == 1 || arg.len() <= 64).then_some(&arg[..]));
        }
        prop_assert_eq!(request.outline().wire_len(), encoded.len());
    }
}

#[test]
fn attributes_and_nested_pushes_count_towards_no_length() {
    for (reply, kind, number) in [
        ("$-1\r\n", b'$', -1),
        ("*-1\r\n", b'*', -1),
        ("%1\r\n+a\r\n~1\r\n=5\r\ntxt:b\r\n", b'%', 1),
        ("|1\r\n+a\r\n*1\r\n:1\r\n:7\r\n", b':', 7),
        ("*2\r\n>2\r\n$1\r\na\r\n*1\r\n$1\r\nb\r\n:1\r\n$1\r\nz\r\n", b'*', 2),
        (">1\r\n+a\r\n", b'>', 1),
    ] {
        for step in [1, 3, 100] {
            assert_eq!(
                shapes(reply.as_bytes(), step),
                [Shape { kind, number, bytes: reply.len() as u64 }]
            );
        }
    }
    assert_eq!(ReplyScanner::default().scan(b"\0\0\r\n", false), Err(Malformed));
}

#[test]
fn only_crlf_ends_a_line() {
    let reply = b"-ERR a\n- b\r \n+c\r\r\n";
    for step in [1, 3, 100] {
        assert_eq!(
            shapes(reply, step),
            [Shape { kind: b'-', number: 0, bytes: reply.len() as u64 }]
        );
    }
}

#[test]
fn inline_requests_split_as_redis_splits_them() {
    for (line, expected) in [
        (&b" a\t\"b c\"  'd\\'e' "[..], Ok(vec![&b"a"[..], b"b c", b"d'e"])),
        (b"\"\\x4b\\n\\q\\xZ\" KE\"YS\" \"\"", Ok(vec![b"K\nqxZ", b"KEYS", b""])),
        (b"\x0ba\x0bb\rc", Ok(vec![b"a\x0bb", b"c"])),
        (b"\"KE\"YS", Err(ProtocolError::Quotes)),
        (b"'open", Err(ProtocolError::Quotes)),
        (b"a\0", Err(ProtocolError::InlineNul)),
    ] {
        let expected = expected.map(|args| Vec::from_iter(args.into_iter().map(<[u8]>::to_vec)));
        assert_eq!(split_inline(line), expected);
    }
}

#[test]
fn an_error_text_cannot_end_its_frame() {
    assert_eq!(error_reply("ERR a\r\n+OK\x1b"), b"-ERR a  +OK \r\n");
}
