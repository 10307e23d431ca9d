//! The scanners beside a decoder that builds frames, on the same bytes.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use keyweir::command::Command;
use keyweir::resp::{ReplyScanner, RequestScanner, Scanned, write_request};
use redis_protocol::resp2::decode::decode_range;

/// Counts the frames in `input` as a proxy built on `redis-protocol` would find them.
fn decode_all(mut input: &[u8]) -> usize {
    let mut frames = 0;
    while let Ok(Some((frame, used))) = decode_range(input) {
        black_box(frame);
        (input, frames) = (&input[used..], frames + 1);
    }
    frames
}

fn scan_requests(scanner: &mut RequestScanner, mut input: &[u8]) -> usize {
    let mut keys = 0;
    while let Ok(Scanned::Whole(len)) = scanner.scan(input) {
        let request = scanner.request(input);
        keys += Command::of(&request).keys(&request).count();
        scanner.reset();
        input = &input[len..];
    }
    keys
}

fn scan_replies(mut input: &[u8]) -> usize {
    let (mut scanner, mut replies) = (ReplyScanner::default(), 0);
    while let Ok((used, Some(_))) = scanner.scan(input, false) {
        (input, replies) = (&input[used..], replies + 1);
    }
    replies
}

fn scanners(criterion: &mut Criterion) {
    let value = "v".repeat(100);
    let mut requests = Vec::new();
    for n in 0..1000 {
        write_request(&mut requests, &["SET", &format!("key:{n:012}"), &value]);
    }
    let values = format!("$100\r\n{value}\r\n").repeat(1000).into_bytes();
    let mut array = Vec::new();
    write_request(&mut array, &Vec::from_iter((0..1000).map(|n| format!("element-{n}"))));

    let mut scanner = RequestScanner::default();
    let mut compare = |name, input: &[u8], scan: &mut dyn FnMut(&[u8]) -> usize| {
        assert_eq!(scan(input), decode_all(input));
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(1000));
        group.bench_function("scanner", |bencher| bencher.iter(|| scan(black_box(input))));
        group.bench_function("decoder", |bencher| bencher.iter(|| decode_all(black_box(input))));
    };
    compare("requests with their keys", &requests, &mut |input| scan_requests(&mut scanner, input));
    compare("values", &values, &mut scan_replies);
    compare("one long array", &array, &mut scan_replies);
}

criterion_group!(benches, scanners);
criterion_main!(benches);
