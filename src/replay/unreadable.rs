//! Counts the lines of a log that are no requests, and describes them without quoting them.
//!
//! Such a line can hold anything. In a saved terminal it may be `redis-cli -a PASSWORD monitor`,
//! and in a damaged log it may be part of a value. So only its number is shown, with a cause if the
//! line is a known message of redis-cli or Redis.

use std::fmt;

use memchr::memmem;

/// The text to look for in a line, and what the line then is.
const KNOWN_LINES: [(&str, &str); 6] = [
    ("NOAUTH", "a NOAUTH error, so redis-cli lacked the password"),
    ("WRONGPASS", "a WRONGPASS error, so redis-cli had a wrong password"),
    ("NOPERM", "a NOPERM error, so the user may not run MONITOR"),
    ("ERR unknown command", "an error that says that the server has no MONITOR"),
    ("Could not connect", "an error that says that redis-cli could not connect"),
    ("Error: Server closed", "an error that says that the server closed the connection"),
];
const NOT_TEXT: &str = "not text: unpack the file if it is compressed, or else save it as UTF-8";

#[derive(Debug, Default)]
pub(super) struct Unreadable {
    pub count: u64,
    pub first: Option<BadLine>,
}

#[derive(Debug)]
pub(super) struct BadLine {
    number: u64,
    cause: Option<&'static str>,
}

impl Unreadable {
    pub fn add(&mut self, number: u64, line: &[u8]) {
        self.count += 1;
        self.first.get_or_insert_with(|| BadLine { number, cause: cause(line) });
    }
}

fn cause(line: &[u8]) -> Option<&'static str> {
    let known = KNOWN_LINES.iter().find(|(text, _)| memmem::find(line, text.as_bytes()).is_some());
    let is_binary = || line.contains(&0) || str::from_utf8(line).is_err();
    let has_bare_cr = || line.trim_ascii().contains(&b'\r');
    known.map(|&(_, cause)| cause).or_else(|| is_binary().then_some(NOT_TEXT)).or_else(|| {
        has_bare_cr().then_some("several lines that end in CR alone: convert them to LF")
    })
}

impl fmt::Display for BadLine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "line {}", self.number)?;
        self.cause.map_or(Ok(()), |cause| write!(formatter, ", which is {cause}"))
    }
}
