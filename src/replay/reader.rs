//! Cuts a stream into MONITOR's lines, and keeps count of those that cannot be read.
//!
//! Memory follows the longest line, not the length of the log. A long line is held only if it
//! starts as MONITOR's do.

use anyhow::{Result, bail};

use super::line::{Arguments, Head};
use crate::key::escape;
use crate::resp::Request;
use crate::units::Count;

/// A line's head is far shorter than this.
const SHORT_LINE: usize = 4096;
/// Redis takes no value over 512 MiB.
const MAX_LINE: usize = 1 << 30;
/// A file that starts with this much of something else is no MONITOR log.
const MAX_PREAMBLE: u64 = 1 << 20;
const SHOWN: usize = 72;

#[derive(Debug, Default)]
pub(super) struct Reader {
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    /// That line is unreadable, and the rest of it is dropped.
    dropping: bool,
    arguments: Arguments,
    bytes: u64,
    lines: u64,
    requests: u64,
    greeted: bool,
    unreadable: u64,
    /// Its number, and its start.
    first_unreadable: Option<(u64, String)>,
}

impl Reader {
    pub fn feed(&mut self, mut chunk: &[u8], each: &mut impl FnMut(&Head, &Request)) -> Result<()> {
        self.bytes += chunk.len() as u64;
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            if self.partial.is_empty() {
                self.line(&chunk[..end], each);
            } else {
                self.hold(&chunk[..end]);
                let line = std::mem::take(&mut self.partial);
                self.line(&line, each);
            }
            chunk = &chunk[end + 1..];
        }
        self.hold(chunk);
        if self.requests == 0 && self.bytes > MAX_PREAMBLE && self.held_head().is_none() {
            self.finish(each)?;
        }
        Ok(())
    }

    /// Takes a last line that lacks its end, if it is whole. Fails if this was no MONITOR log.
    pub fn finish(&mut self, each: &mut impl FnMut(&Head, &Request)) -> Result<()> {
        let is_cut_off = self.requests > 0 || self.held_head().is_some();
        let line = std::mem::take(&mut self.partial);
        let before = (self.unreadable, self.first_unreadable.clone());
        self.line(&line, each);
        if is_cut_off {
            (self.unreadable, self.first_unreadable) = before;
        }
        match &self.first_unreadable {
            _ if self.requests > 0 => Ok(()),
            Some((number, start)) => bail!(
                "this is no MONITOR log: line {number} is `{start}`, where lines such as \
                 `1700000000.123456 [0 10.0.0.7:51234] \"GET\" \"key\"` were expected"
            ),
            None if self.greeted || is_cut_off => Ok(()),
            None => bail!("this is no MONITOR log: it is empty"),
        }
    }

    /// A sentence on the lines that could not be read.
    pub fn note(&self) -> Option<String> {
        let (number, start) = self.first_unreadable.as_ref()?;
        let count = Count(self.unreadable);
        Some(format!("Unreadable lines: {count}. The first is line {number}: {start}"))
    }

    fn held_head(&self) -> Option<Head<'_>> {
        Head::parse(trim(&self.partial[..self.partial.len().min(SHORT_LINE)]))
    }

    fn hold(&mut self, bytes: &[u8]) {
        if self.dropping {
            return;
        }
        self.partial.extend_from_slice(bytes);
        let length = self.partial.len();
        if length > MAX_LINE || length > SHORT_LINE && self.held_head().is_none() {
            self.dropping = true;
            self.partial.truncate(SHORT_LINE);
        }
    }

    fn line(&mut self, line: &[u8], each: &mut impl FnMut(&Head, &Request)) {
        self.lines += 1;
        let line = trim(line);
        if !std::mem::take(&mut self.dropping)
            && let Some(head) = Head::parse(line)
            && let Some(request) = self.arguments.parse(head.args)
        {
            self.requests += 1;
            return each(&head, &request.view());
        }
        match line {
            b"" => {}
            b"OK" | b"+OK" => self.greeted = true,
            _ => {
                self.unreadable += 1;
                self.first_unreadable.get_or_insert_with(|| (self.lines, start_of(line)));
            }
        }
    }
}

fn trim(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}

/// Enough to recognise a line by, and not past its first quoted word, since values follow that.
fn start_of(line: &[u8]) -> String {
    let quoted = memchr::memchr_iter(b'"', line).nth(1).map_or(line.len(), |at| at + 1);
    let length = quoted.min(SHOWN);
    escape(&line[..length]) + if length < line.len() { "…" } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each request as `MICROS DB PEER ARG|ARG`, then the note.
    fn read(log: &[u8], chunk: usize) -> Result<(Vec<String>, Option<String>)> {
        let (mut reader, mut seen) = (Reader::default(), Vec::new());
        let mut each = |head: &Head, request: &Request| {
            let args =
                Vec::from_iter((0..request.count()).map(|at| escape(request.arg(at).unwrap())));
            seen.push(format!(
                "{} {} {} {}",
                head.at.0,
                head.db,
                escape(head.peer),
                args.join("|")
            ));
        };
        log.chunks(chunk).try_for_each(|chunk| reader.feed(chunk, &mut each))?;
        reader.finish(&mut each)?;
        Ok((seen, reader.note()))
    }

    #[test]
    fn ordinary_oddities_read_alike_however_they_arrive() {
        let log = concat!(
            "\u{feff}OK\r\n\r\n",
            "1.000002 [0 10.0.0.7:5] \"GET\" \"a b\"\r\n",
            "+2.000000 [15 [::1]:6] \"set\" \"\\x00\\xff\\n\\\"\\\\\" \"\"\n\n",
            "3.000000 [0 lua] \"incr\" \"] \"\n",
            "4.000000 [1 unix:/run/a b].sock] \"PING\"\n",
            "5.000000 [0 10.0.0.7:5] \"SET\" \"cut",
        );
        for chunk in 1..=log.len() {
            let (seen, note) = read(log.as_bytes(), chunk).unwrap();
            let expected = [
                "1000002 0 10.0.0.7:5 GET|a b",
                r#"2000000 15 [::1]:6 set|\x00\xff\x0a"\\|"#,
                "3000000 0 lua incr|] ",
                "4000000 1 unix:/run/a b].sock PING",
            ];
            assert_eq!((seen, note), (expected.map(String::from).to_vec(), None));
        }
    }

    #[test]
    fn a_whole_last_line_needs_no_line_end() {
        assert_eq!(read(b"1.000000 [0 lua] \"PING\"", 7).unwrap().0, ["1000000 0 lua PING"]);
    }

    #[test]
    fn unreadable_lines_are_counted_and_the_first_is_shown_without_its_values() {
        let noise = "x".repeat(3 * SHORT_LINE);
        let value = "v".repeat(2 * MAX_PREAMBLE as usize);
        let log = format!(
            "OK\n1.000000 [0 lua] \"SET\" \"k\" \"{value}\"\n1.000000 [0 lua] \"AUTH\" \"hunter2\n\
             {noise}\n99999999999999999999.000000 [0 lua] \"PING\"\n2.000000 [0 lua] \"PING\"\n"
        );
        let (seen, note) = read(log.as_bytes(), 1000).unwrap();
        assert_eq!(seen.len(), 2);
        let expected = "Unreadable lines: 3. The first is line 3: 1.000000 [0 lua] \"AUTH\"…";
        assert_eq!(note.unwrap(), expected);
    }

    #[test]
    fn other_files_are_refused_but_a_quiet_log_is_not() {
        for file in
            [&b""[..], b"\n\n", b"NOAUTH Authentication required.\n", b"a,b", b"\x1f\x8b\x08"]
        {
            assert!(read(file, 5).unwrap_err().to_string().starts_with("this is no MONITOR log"));
        }
        assert_eq!(read(b"OK\n", 5).unwrap(), (Vec::new(), None));
    }

    #[test]
    fn endless_noise_is_refused_early() {
        let mut reader = Reader::default();
        let fed = (0..100).take_while(|_| reader.feed(&[0; 1 << 16], &mut |_, _| {}).is_ok());
        assert_eq!(fed.count(), 16);
    }
}
