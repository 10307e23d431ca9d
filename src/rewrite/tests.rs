//! Pages that a real server gives only by chance.

use super::*;
use crate::clock::Moment;
use crate::command::Command;
use crate::resp::{ReplyScanner, write_bulk, write_header};

fn page(cursor: &str, items: &[&str]) -> Vec<u8> {
    let mut page = b"*2\r\n".to_vec();
    write_bulk(&mut page, cursor.as_bytes());
    write_header(&mut page, b'*', items.len());
    items.iter().for_each(|item| write_bulk(&mut page, item.as_bytes()));
    page
}

/// The scan's result, and the words that it sent.
fn run(command: &str, replies: &[&[u8]]) -> (Result<Vec<u8>, Fallback>, String) {
    let (budget, now) = (ScanBudget::new(ScanLimits::default()), Moment(0));
    let mut scan =
        Scan::new(Command::named(command).unwrap(), b"k", false, false, &budget, now).unwrap();
    let mut sent = Vec::new();
    scan.start(&mut sent);
    let mut ends = Vec::from_iter(replies.iter().map(|reply| {
        reply.chunks(3).for_each(|piece| scan.on_bytes(piece));
        let shape = ReplyScanner::default().scan(reply, false).unwrap().1.unwrap();
        scan.on_reply(reply, shape, now, &mut sent)
    }));
    let result = match ends.pop().flatten().unwrap() {
        ScanEnd::Reply(reply, _) => Ok(reply.to_vec()),
        ScanEnd::Failed(reason) => Err(reason),
    };
    let words = str::from_utf8(&sent).unwrap().lines().filter(|line| !line.starts_with(['*', '$']));
    (result, Vec::from_iter(words).join(" "))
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
    let (reply, _) =
        run("hvals", &[b"+OK\r\n", b":2\r\n", &pages[0], &pages[1], b"+OK\r\n", b"*0\r\n"]);
    assert_eq!(reply.unwrap(), b"*2\r\n$1\r\nv\r\n$1\r\nv\r\n");
}

#[test]
fn a_write_or_a_short_count_rejects_the_pages() {
    for (length, exec) in [(&b":1\r\n"[..], &b"*-1\r\n"[..]), (b":2\r\n", b"*0\r\n")] {
        let (reply, _) =
            run("smembers", &[b"+OK\r\n", length, &page("0", &["a"]), b"+OK\r\n", exec]);
        assert_eq!(reply, Err(Fallback::Changed));
    }
}

#[test]
fn a_failed_scan_clears_its_watch_even_without_the_right_to_unwatch() {
    let refused = b"-NOPERM no\r\n";
    let (reply, sent) =
        run("hgetall", &[b"+OK\r\n", b":9\r\n", refused, refused, b"-EXECABORT x\r\n"]);
    assert_eq!(reply, Err(Fallback::Acl));
    assert!(sent.ends_with("UNWATCH EXEC keyweir-refused"));
}
