//! Replies that a real server gives only by chance.

use std::time::Duration;

use super::*;
use crate::clock::Moment;
use crate::command::Command;
use crate::resp::{Pipeline, ReplyScanner, write_bulk, write_header};

const OK: &[u8] = b"+OK\r\n";
const CLEAN: &[u8] = b"$21\r\nid=5 name=d flags=N x\r\n";
const DIRTY: &[u8] = b"$20\r\nid=5 name= flags=d x\r\n";

fn page(cursor: &str, items: &[&str]) -> Vec<u8> {
    let mut page = b"*2\r\n".to_vec();
    write_bulk(&mut page, cursor.as_bytes());
    write_header(&mut page, b'*', items.len());
    items.iter().for_each(|item| write_bulk(&mut page, item.as_bytes()));
    page
}

/// The scan's result, and the words that it sent.
fn scan(
    command: &str,
    replies: &[&[u8]],
    budget: &ScanBudget,
) -> (Result<BuiltReply, Fallback>, String) {
    let source = Source::of(Command::named(command).unwrap()).unwrap();
    let (settings, now) = (ScanSettings { source, resp3: false, allow_changes: false }, Moment(0));
    let mut scan = Scan::new(settings, b"k", budget, now).unwrap();
    let mut sent = Pipeline::default();
    scan.start(Duration::ZERO, &mut sent);
    let mut ends = Vec::from_iter(replies.iter().map(|reply| {
        reply.chunks(3).for_each(|piece| scan.on_bytes(piece));
        let shape = ReplyScanner::default().scan(reply, false).unwrap().1.unwrap();
        scan.on_reply(reply, shape, (now, now), &mut sent)
    }));
    assert_eq!(sent.count(), replies.len());
    let lines = str::from_utf8(sent.bytes()).unwrap().lines();
    let words = Vec::from_iter(lines.filter(|line| !line.starts_with(['*', '$'])));
    (ends.pop().flatten().unwrap(), words.join(" "))
}

fn run(command: &str, replies: &[&[u8]]) -> (Result<Vec<u8>, Fallback>, String) {
    let (reply, sent) = scan(command, replies, &ScanBudget::new(ScanLimits::default()));
    (reply.map(|reply| reply.chunks.concat()), sent)
}

#[test]
fn empty_pages_repeats_and_the_largest_cursor_give_each_element_once() {
    let largest = "18446744073709551615";
    let pages =
        [page("7", &[]), page(largest, &["a", "ab", "a"]), page("9", &[]), page("0", &["ab", ""])];
    let (reply, sent) = run("keys", &pages.each_ref().map(Vec::as_slice));
    assert_eq!(reply.unwrap(), b"*3\r\n$1\r\na\r\n$2\r\nab\r\n$0\r\n\r\n");
    assert!(sent.contains(&format!("SCAN {largest} MATCH k COUNT 1000")));
}

#[test]
fn equal_values_of_distinct_fields_are_all_kept() {
    let pages = [page("5", &["a", "v", "b", "v"]), page("0", &["a", "v"])];
    let two = b":2\r\n";
    let (reply, _) = run("hvals", &[OK, two, &pages[0], CLEAN, &pages[1], two, OK, b"*0\r\n"]);
    assert_eq!(reply.unwrap(), b"*2\r\n$1\r\nv\r\n$1\r\nv\r\n");
}

#[test]
fn a_write_or_a_short_count_rejects_the_pages() {
    for (length, exec) in [(&b":1\r\n"[..], &b"*-1\r\n"[..]), (b":2\r\n", b"*0\r\n")] {
        let (reply, _) = run("smembers", &[OK, length, &page("0", &["a"]), length, OK, exec]);
        assert_eq!(reply, Err(Fallback::Changed));
    }
}

#[test]
fn a_write_ends_the_scan_within_a_page() {
    let more = page("5", &["a", "v"]);
    let (reply, sent) = run("hgetall", &[OK, b":9000\r\n", &more, DIRTY, &more, OK]);
    assert_eq!(reply, Err(Fallback::Changed));
    assert!(sent.ends_with("CLIENT INFO HSCAN k 5 COUNT 1000 UNWATCH"), "{sent}");
}

#[test]
fn a_scan_goes_on_without_the_right_to_client_info() {
    let (more, last, one) = (page("5", &["a"]), page("0", &[]), b":1\r\n");
    let replies = [OK, one, &more, b"-NOPERM\r\n", &more, &last, one, OK, b"*0\r\n"];
    assert_eq!(run("smembers", &replies).0.unwrap(), b"*1\r\n$1\r\na\r\n");
}

#[test]
fn expired_fields_that_hlen_still_counts_are_no_change() {
    let (page, two) = (page("0", &["a", "v"]), &b":2\r\n"[..]);
    let reply = |last_length| run("hkeys", &[OK, two, &page, last_length, OK, b"*0\r\n"]).0;
    assert_eq!(reply(two).unwrap(), b"*1\r\n$1\r\na\r\n");
    assert_eq!(reply(b":0\r\n"), Err(Fallback::Changed));
}

#[test]
fn a_failed_scan_clears_its_watch_even_without_the_right_to_unwatch() {
    let refused = b"-NOPERM no\r\n";
    let (reply, sent) = run("hgetall", &[OK, b":9\r\n", refused, refused, b"-EXECABORT x\r\n"]);
    assert_eq!(reply, Err(Fallback::Acl));
    assert!(sent.ends_with("UNWATCH EXEC keyweir-refused"));
}

#[test]
fn a_reply_stays_charged_until_its_chunks_are_dropped() {
    let names = Vec::from_iter((0..300).map(|n| format!("{n}").repeat(1 + n * 40)));
    let page = page("0", &Vec::from_iter(names.iter().chain(&names).map(String::as_str)));
    let budget = ScanBudget::new(ScanLimits::default());
    let reply = scan("keys", &[&page], &budget).0.unwrap();
    let (bytes, charged) = (reply.shape.bytes as usize, budget.memory.used());
    assert_eq!(reply.shape.number, 300);
    assert!((bytes..bytes * 3 / 2).contains(&charged), "{charged} for {bytes}");
    drop(reply);
    assert_eq!((budget.memory.used(), budget.running.used()), (0, 0));
}
