//! Finds multibulk requests and their arguments.
//!
//! The grammar is Redis's, or stricter (CRLF is demanded): were the two to read a request
//! differently, a blocked command could slip through.

use super::{parse_integer, short_length, write_bulk, write_header};

/// Longer than any canonical 64-bit number.
const MAX_DIGITS: usize = 21;

/// Why a connection's requests can no longer be read. The texts are Redis's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    MultibulkLength,
    #[error("invalid bulk length")]
    BulkLength,
    #[error("expected '$', got '{}'", char::from(*.0))]
    ExpectedBulk(u8),
    #[error("invalid CRLF in request")]
    Terminator,
    #[error("unbalanced quotes in request")]
    Quotes,
    #[error("too big inline request")]
    InlineTooBig,
    #[error("NUL in inline request")]
    InlineNul,
}

/// Where an argument lies in a request's bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: usize,
    pub len: usize,
}

/// A view of one request. The name is argument 0.
///
/// A request too large to hold is seen in part: [`Request::arg`] is then `None` for arguments
/// that were not kept or have not arrived.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) spans: &'a [Span],
    pub(super) count: usize,
    pub(super) largest: usize,
    pub(super) wire_len: usize,
}

impl<'a> Request<'a> {
    /// How many arguments the request declares, its name included.
    pub fn count(&self) -> usize {
        self.count
    }

    /// How many arguments have a known length.
    pub fn seen(&self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn arg(&self, index: usize) -> Option<&'a [u8]> {
        let span = self.spans.get(index)?;
        self.bytes.get(span.start..)?.get(..span.len)
    }

    /// Known even for an argument whose bytes were not kept.
    pub fn arg_len(&self, index: usize) -> Option<usize> {
        self.spans.get(index).map(|span| span.len)
    }

    /// The argument as a number, if Redis would read it as one.
    pub fn integer(&self, index: usize) -> Option<i64> {
        parse_integer(self.arg(index)?)
    }

    /// Whether the argument is the option `word`.
    pub fn is(&self, index: usize, word: &str) -> bool {
        self.arg(index).is_some_and(|arg| super::is_option(arg, word))
    }

    /// The bytes of a request that is seen whole, in the multibulk form.
    #[inline]
    pub fn wire(&self) -> &'a [u8] {
        self.bytes.get(..self.wire_len).unwrap_or_default()
    }

    /// The arguments that are at hand, the name included.
    pub fn args(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let request = *self;
        (0..self.seen()).filter_map(move |index| request.arg(index))
    }

    /// Where the line of the command's name ends in [`Request::wire`].
    #[inline]
    pub fn name_end(&self) -> usize {
        self.spans.first().map_or(0, |name| name.start + name.len + 2)
    }

    /// The length of the largest argument declared so far.
    pub fn largest_arg(&self) -> usize {
        self.largest
    }

    /// The same request, as if it also had an argument of `len` bytes. For policy tests.
    pub fn with_arg_of(self, len: usize) -> Self {
        Self { largest: self.largest.max(len), ..self }
    }

    /// The request's size on the wire, so far.
    pub fn wire_len(&self) -> usize {
        self.wire_len
    }
}

/// A request made from its arguments, for logs, policy tests and the command line.
#[derive(Clone, Debug, Default)]
pub struct OwnedRequest {
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

impl OwnedRequest {
    pub fn new<A: AsRef<[u8]>>(args: &[A]) -> Self {
        let mut request = Self::default();
        request.set(args.iter().map(AsRef::as_ref));
        request
    }

    /// A copy of a request that is seen whole.
    pub fn copy_of(request: &Request) -> Self {
        let mut copy = Self::default();
        copy.set((0..request.count()).map(|index| request.arg(index).unwrap_or_default()));
        copy
    }

    /// Replaces the arguments, and keeps the memory.
    pub fn set<'a>(&mut self, args: impl ExactSizeIterator<Item = &'a [u8]>) {
        self.bytes.clear();
        self.spans.clear();
        write_header(&mut self.bytes, b'*', args.len());
        for arg in args {
            write_bulk(&mut self.bytes, arg);
            self.spans.push(Span { start: self.bytes.len() - arg.len() - 2, len: arg.len() });
        }
    }

    /// The request in the multibulk form.
    pub fn encoded(&self) -> &[u8] {
        &self.bytes
    }

    pub fn view(&self) -> Request<'_> {
        Request {
            bytes: &self.bytes,
            spans: &self.spans,
            count: self.spans.len(),
            largest: self.spans.iter().map(|span| span.len).max().unwrap_or(0),
            wire_len: self.bytes.len(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scanned {
    /// The request takes this many bytes.
    Whole(usize),
    /// The request takes at least this many bytes, which is more than there are.
    Needs(usize),
}

/// Scans one multibulk request, in as many calls as its bytes take to arrive.
#[derive(Debug, Default)]
pub struct RequestScanner {
    spans: Vec<Span>,
    count: usize,
    largest: usize,
    /// Where the next argument's header starts; 0 before the count is known.
    position: usize,
}

impl RequestScanner {
    /// `input` starts at the request's `*`, on every call until [`RequestScanner::reset`].
    #[inline(always)]
    pub fn scan(&mut self, input: &[u8]) -> Result<Scanned, ProtocolError> {
        let more = Scanned::Needs(input.len() + 1);
        if self.position == 0 {
            let Some((count, used)) = argument_count(input)? else { return Ok(more) };
            (self.count, self.position) = (count, used);
        }
        self.take_short_arguments(input);
        while self.spans.len() < self.count {
            let rest = input.get(self.position..).unwrap_or_default();
            let Some((len, used)) = bulk_length(rest)? else { return Ok(more) };
            self.largest = self.largest.max(len);
            let start = self.position + used;
            let end = start.saturating_add(len).saturating_add(2);
            match input.get(end - 2..end) {
                Some(b"\r\n") => self.spans.push(Span { start, len }),
                Some(_) => return Err(ProtocolError::Terminator),
                None => return Ok(Scanned::Needs(end)),
            }
            self.position = end;
        }
        Ok(Scanned::Whole(self.position))
    }

    /// The usual case, in a loop that has nothing else to think of.
    #[inline(always)]
    fn take_short_arguments(&mut self, input: &[u8]) {
        let (mut at, mut largest) = (self.position, self.largest);
        for _ in self.spans.len()..self.count {
            let Some(rest @ [b'$', ..]) = input.get(at..) else { break };
            let Some((len, used)) = short_length(rest) else { break };
            if rest.get(used + len..used + len + 2) != Some(b"\r\n") {
                break;
            }
            self.spans.push(Span { start: at + used, len });
            (at, largest) = (at + used + len + 2, largest.max(len));
        }
        (self.position, self.largest) = (at, largest);
    }

    /// What has been scanned of `input` so far.
    #[inline]
    pub fn request<'a>(&'a self, input: &'a [u8]) -> Request<'a> {
        Request {
            bytes: input,
            spans: &self.spans,
            count: self.count,
            largest: self.largest,
            wire_len: self.position,
        }
    }

    /// Readies the scanner for the next request.
    #[inline]
    pub fn reset(&mut self) {
        self.spans.clear();
        (self.count, self.largest, self.position) = (0, 0, 0);
    }

    /// Readies the scanner for a next request that has the same bytes as this one, up to
    /// [`Request::name_end`]. Those are then not scanned again.
    #[inline(always)]
    pub fn reset_to_name(&mut self) {
        self.spans.truncate(1);
        let name = self.request(&[]);
        (self.position, self.largest) = (name.name_end(), name.arg_len(0).unwrap_or(0));
    }

    #[inline]
    pub fn allocated(&self) -> usize {
        self.spans.capacity() * size_of::<Span>()
    }

    /// Gives back what a request with many arguments took.
    #[inline]
    pub fn shrink(&mut self) {
        self.spans.shrink_to(8);
    }
}

/// Reads `*3\r\n`: the count (0 for the negative ones that Redis ignores) and the line's length.
#[inline(always)]
pub(super) fn argument_count(input: &[u8]) -> Result<Option<(usize, usize)>, ProtocolError> {
    let error = ProtocolError::MultibulkLength;
    match length_line(input, error)? {
        Some((count, _)) if count > i64::from(i32::MAX) => Err(error),
        line => Ok(line.map(|(count, used)| (usize::try_from(count).unwrap_or(0), used))),
    }
}

/// Reads `$5\r\n`: the bulk's length and the line's.
#[inline]
pub(super) fn bulk_length(input: &[u8]) -> Result<Option<(usize, usize)>, ProtocolError> {
    let error = ProtocolError::BulkLength;
    match input.first() {
        None => Ok(None),
        Some(b'$') => match length_line(input, error)? {
            Some((len, used)) => Ok(Some((usize::try_from(len).map_err(|_| error)?, used))),
            None => Ok(None),
        },
        Some(&other) => Err(ProtocolError::ExpectedBulk(other)),
    }
}

#[inline(always)]
fn length_line(input: &[u8], error: ProtocolError) -> Result<Option<(i64, usize)>, ProtocolError> {
    match short_length(input) {
        Some((length, used)) => Ok(Some((length as i64, used))),
        None => long_length_line(input.get(1..).unwrap_or_default(), error),
    }
}

fn long_length_line(
    line: &[u8],
    error: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    let Some(end) = line.iter().take(MAX_DIGITS).position(|&byte| byte == b'\r') else {
        return if line.len() < MAX_DIGITS { Ok(None) } else { Err(error) };
    };
    let number = parse_integer(&line[..end]).ok_or(error)?;
    match line.get(end + 1) {
        None => Ok(None),
        Some(b'\n') => Ok(Some((number, end + 3))),
        Some(_) => Err(ProtocolError::Terminator),
    }
}
