//! One MONITOR log, read one request at a time.
//!
//! A line that is no request is skipped and counted. A file that has no request at all, or none
//! near its start, is refused. Memory depends neither on the log's length nor on a line's.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::clock::LogClock;
use super::line::{Arguments, Head, csv_start, without_csv_quoting};
use super::long_line::LongRequest;
use super::unreadable::Unreadable;
use crate::clock::Moment;
use crate::resp::Request;
use crate::units::{Count, Period};

const GZIP: &[u8] = b"\x1f\x8b";
/// A line up to this length is held whole. Of a longer one, an outline is kept.
const WHOLE_LINE: usize = 256 << 10;
/// The head of a line, with any prefix, is far shorter than this.
const MAX_HEAD: usize = 4096;
/// A file that starts with this much of something else is not a MONITOR log.
const MAX_PREAMBLE: u64 = 1 << 20;

pub struct Log<'a> {
    name: String,
    input: BufReader<Box<dyn Read + 'a>>,
    line: Vec<u8>,
    current: Current,
    clock: LogClock,
    lines: u64,
    requests: u64,
    /// The bytes before the first request.
    preamble: u64,
    has_greeting: bool,
    unreadable: Unreadable,
}

/// The request that was read last.
#[derive(Debug, Default)]
struct Current {
    db: u32,
    peer: Vec<u8>,
    arguments: Arguments,
    /// Takes the place of `arguments` after a long line.
    long: Option<LongRequest>,
}

/// One request of a log.
pub(super) struct Entry<'a> {
    pub at: Moment,
    pub db: u32,
    /// `HOST:PORT`, `unix:PATH` or `lua`.
    pub peer: &'a [u8],
    pub request: Request<'a>,
    /// The request's size on the wire.
    pub bytes: u64,
}

/// What reading one line gave.
struct Line {
    /// The time of the request, if the line is one.
    at: Option<Moment>,
    /// False for a last line without a line end, which may have been cut off.
    is_ended: bool,
}

impl<'a> Log<'a> {
    /// `input` is UTF-8, or UTF-16 with a byte order mark, and may be compressed with gzip. `name`
    /// stands in messages.
    pub fn open(name: &str, mut input: impl Read + 'a) -> Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(GZIP.len() as u64).read_to_end(&mut start).context(name.to_owned())?;
        let is_gzip = start == GZIP;
        let input = io::Cursor::new(start).chain(input);
        let unpacked: Box<dyn Read> = if is_gzip {
            Box::new(UntilCutOff(MultiGzDecoder::new(input)))
        } else {
            Box::new(input)
        };
        let text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(unpacked);
        Ok(Self {
            name: name.to_owned(),
            input: BufReader::with_capacity(64 << 10, Box::new(text)),
            line: Vec::new(),
            current: Current::default(),
            clock: LogClock::default(),
            lines: 0,
            requests: 0,
            preamble: 0,
            has_greeting: false,
            unreadable: Unreadable::default(),
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Reads up to the next request, and returns its time. `None` at the end of the log.
    pub(super) fn advance(&mut self) -> Result<Option<Moment>> {
        self.find_request().with_context(|| self.name.clone())
    }

    /// The request that [`Log::advance`] has reached.
    pub(super) fn entry(&self) -> Entry<'_> {
        let Current { db, peer, arguments, long } = &self.current;
        let request = long.as_ref().map_or_else(|| arguments.request(), LongRequest::request);
        let bytes = long.as_ref().map_or(request.wire_len() as u64, |long| long.bytes);
        Entry { at: self.clock.now(), db: *db, peer, request, bytes }
    }

    /// A sentence on the lines that could not be read.
    pub(super) fn note(&self) -> Option<String> {
        let (count, first) = (Count(self.unreadable.count), self.unreadable.first.as_ref()?);
        Some(format!("Unreadable lines: {count}. The first is {first}."))
    }

    fn find_request(&mut self) -> Result<Option<Moment>> {
        while let Some(line) = self.read_line()? {
            self.lines += 1;
            let Some(at) = line.at else {
                self.skip_line(line.is_ended)?;
                continue;
            };
            self.requests += 1;
            if let Err(step) = self.clock.advance(at) {
                bail!(
                    "the time goes back by {} at line {}, so rates would be wrong. If several \
                     logs were joined there, name each as a file of its own: keyweir analyze a.log \
                     b.log",
                    Period(step),
                    self.lines,
                );
            }
            return Ok(Some(self.clock.now()));
        }
        let is_quiet = self.has_greeting && self.unreadable.count == 0;
        if self.requests > 0 || is_quiet { Ok(None) } else { Err(self.refusal()) }
    }

    /// `None` at the end of the input.
    fn read_line(&mut self) -> Result<Option<Line>> {
        self.line.clear();
        let read = self.input.by_ref().take(WHOLE_LINE as u64).read_until(b'\n', &mut self.line)?;
        let is_ended = self.line.ends_with(b"\n");
        if read == WHOLE_LINE && !is_ended {
            return self.read_long_line().map(Some);
        }
        if let Some(start) = csv_start(&self.line) {
            self.line = without_csv_quoting(self.line[start..].iter().copied()).collect();
        }
        let at = Head::parse(&self.line).and_then(|head| {
            self.current.arguments.read(head.args)?;
            self.current.set(&head, None);
            self.clock.time_of(&head)
        });
        Ok((read > 0).then_some(Line { at, is_ended }))
    }

    /// Reads the line whose start is in `self.line` to its end.
    fn read_long_line(&mut self) -> Result<Line> {
        let (mut failure, mut is_ended) = (None, false);
        let bytes = self.input.by_ref().bytes();
        let mut rest = bytes
            .map_while(|byte| byte.map_err(|it| failure = Some(it)).ok())
            .take_while(|&byte| {
                is_ended = byte == b'\n';
                !is_ended
            });
        let csv = csv_start(&self.line);
        let text = self.line[csv.unwrap_or(0)..].iter().copied().chain(&mut rest);
        let mut text: Box<dyn Iterator<Item = u8>> =
            if csv.is_some() { Box::new(without_csv_quoting(text)) } else { Box::new(text) };
        let start = Vec::from_iter(text.by_ref().take(MAX_HEAD));
        let head = Head::parse(&start);
        let at = head.as_ref().and_then(|head| {
            let long = LongRequest::read(head.args.iter().copied().chain(&mut text))?;
            self.current.set(head, Some(long));
            self.clock.time_of(head)
        });
        drop(text);
        // Noise before the first request may have no line end at all, as in /dev/zero.
        let is_log = self.requests > 0 || head.is_some();
        rest.take(if is_log { usize::MAX } else { 0 }).for_each(drop);
        failure.map_or(Ok(Line { at, is_ended: is_ended || !is_log }), |error| Err(error.into()))
    }

    fn skip_line(&mut self, is_ended: bool) -> Result<()> {
        let line = self.line.trim_ascii();
        // A prefix, the `+` that netcat shows, or the quotes of `--csv` may surround it.
        let before_ok = line.strip_suffix(b"\"").unwrap_or(line).strip_suffix(b"OK");
        let is_cut_off = !is_ended && (self.requests > 0 || self.has_greeting);
        if before_ok.is_some_and(|text| !text.last().is_some_and(u8::is_ascii_alphanumeric)) {
            self.has_greeting = true;
            self.clock.restart();
        } else if !line.is_empty() && !is_cut_off {
            self.unreadable.add(self.lines, line);
        }
        if self.requests == 0 {
            self.preamble += self.line.len() as u64;
        }
        if self.preamble > MAX_PREAMBLE { Err(self.refusal()) } else { Ok(()) }
    }

    fn refusal(&self) -> anyhow::Error {
        let Some(first) = &self.unreadable.first else {
            return anyhow!("this is not a MONITOR log: it is empty");
        };
        anyhow!(
            "this is not a MONITOR log: cannot read {first}. A log has lines such as \
             `1700000000.123456 [0 10.0.0.7:51234] \"GET\" \"key\"`"
        )
    }
}

impl Current {
    fn set(&mut self, head: &Head, long: Option<LongRequest>) {
        self.db = head.db;
        head.peer.clone_into(&mut self.peer);
        self.long = long;
    }
}

/// Takes a gzip stream that stops early for a log that was cut off, which is how Ctrl-C leaves
/// `redis-cli MONITOR | gzip`.
struct UntilCutOff<R>(R);

impl<R: Read> Read for UntilCutOff<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            outcome => outcome,
        }
    }
}

#[cfg(test)]
mod tests;
