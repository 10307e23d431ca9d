//! Finds the end of each reply, in RESP2 and RESP3, and notes its outermost shape.
//!
//! Nesting needs no stack: one counter holds the values that are still owed. Attributes, and the
//! pushes that Redis 6.2 and 7.0 put inside an aggregate, do not count towards its length.

use super::short_length;

/// The upstream sent something that is not RESP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the reply is not RESP")]
pub struct Malformed;

/// The outside of a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// The RESP type byte, such as `$`, `*`, `%` or `-`.
    pub kind: u8,
    /// An integer's value, a string's length or an aggregate's declared length (pairs, in a map).
    /// -1 for a RESP2 null, and 0 for other types.
    pub number: i64,
    /// The size on the wire.
    pub bytes: u64,
}

impl Shape {
    /// The reply at the start of `input`, if it is whole and of the few kinds that most replies are.
    #[inline(always)]
    pub fn of_simple_reply(input: &[u8]) -> Option<Self> {
        let (kind, number, bytes) = match *input {
            [b'+', b'O', b'K', b'\r', b'\n', ..] => (b'+', 0, 5),
            [b'$', b'-', b'1', b'\r', b'\n', ..] => (b'$', -1, 5),
            [b'_', b'\r', b'\n', ..] => (b'_', 0, 3),
            [b':', ..] => short_length(input).map(|(number, used)| (b':', number as i64, used))?,
            [b'$', ..] => {
                short_length(input).map(|(len, used)| (b'$', len as i64, used + len + 2))?
            }
            _ => return None,
        };
        (bytes <= input.len()).then_some(Self { kind, number, bytes: bytes as u64 })
    }

    pub fn is_error(&self) -> bool {
        matches!(self.kind, b'-' | b'!')
    }

    pub fn is_null(&self) -> bool {
        self.kind == b'_' || (matches!(self.kind, b'$' | b'*') && self.number < 0)
    }

    /// The declared length of an array, set or map.
    pub fn items(&self) -> Option<u64> {
        u64::try_from(self.number).ok().filter(|_| matches!(self.kind, b'*' | b'~' | b'%'))
    }

    /// The value of an integer reply.
    pub fn integer(&self) -> Option<i64> {
        (self.kind == b':').then_some(self.number)
    }
}

/// Takes replies from the start of `input`, while [`Shape::of_simple_reply`] finds one.
pub struct SimpleReplies<'a, 'i> {
    pub input: &'a mut &'i [u8],
    pub most: u64,
}

impl Iterator for SimpleReplies<'_, '_> {
    type Item = Shape;

    #[inline(always)]
    fn next(&mut self) -> Option<Shape> {
        self.most = self.most.checked_sub(1)?;
        let shape = Shape::of_simple_reply(self.input)?;
        self.input.split_off(..shape.bytes as usize).map(|_| shape)
    }
}

/// A line whose end has not arrived.
#[derive(Clone, Copy, Debug)]
struct Line {
    kind: u8,
    negative: bool,
    magnitude: i64,
    after_cr: bool,
}

/// Scans one reply after another. It keeps none of their bytes.
#[derive(Debug, Default)]
pub struct ReplyScanner {
    shape: Shape,
    /// Values still owed to the reply.
    owed: u64,
    /// Values still owed to an attribute or a nested push.
    aside: u64,
    /// Bytes left of a bulk string, with its CRLF.
    skip: u64,
    line: Option<Line>,
}

impl ReplyScanner {
    /// Whether the next byte starts a reply.
    pub fn is_between_replies(&self) -> bool {
        self.shape.bytes == 0
    }

    /// The current reply, as far as it has been scanned.
    pub fn shape_so_far(&self) -> Shape {
        self.shape
    }

    /// Consumes `input` up to the end of the current reply. Returns how many bytes that took, and
    /// the reply's shape if it ended.
    ///
    /// With `open`, an array ends after its header, and its items then scan as replies of their own.
    #[inline]
    pub fn scan(&mut self, input: &[u8], open: bool) -> Result<(usize, Option<Shape>), Malformed> {
        if self.is_between_replies() {
            self.owed = 1;
        }
        let mut at = 0;
        let ended = loop {
            if self.skip > 0 {
                let step = self.skip.min((input.len() - at) as u64);
                self.skip -= step;
                at += step as usize;
                if self.skip > 0 {
                    break false;
                }
            }
            if self.shape.kind != 0 && self.aside == 0 && self.line.is_none() {
                at = self.skip_short_strings(input, at);
            }
            if self.owed == 0 && self.aside == 0 {
                break true;
            }
            let Some(line) = self.read_line(input, &mut at) else { break false };
            self.take(line, open)?;
        };
        self.shape.bytes += at as u64;
        Ok((at, ended.then(|| std::mem::take(&mut self.shape))))
    }

    /// The bulk of a long reply is short strings, so they get a loop of their own.
    #[inline]
    fn skip_short_strings(&mut self, input: &[u8], at: usize) -> usize {
        let (mut rest, mut owed) = (&input[at..], self.owed);
        while owed > 0 {
            let Some(start @ [b'$', ..]) = rest.first_chunk::<8>() else { break };
            let Some((len, used)) = short_length(start) else { break };
            // Neighbours often have one length. Comparing their headers is quicker than reading
            // them, since the place of the next does not wait for the bytes of this one.
            let header = |bytes: &[u8; 8]| u64::from_le_bytes(*bytes) << (64 - 8 * used);
            let (run, stride) = (header(start), used + len + 2);
            if stride > rest.len() {
                break;
            }
            while owed > 0 && stride <= rest.len() && rest.first_chunk().map(header) == Some(run) {
                (rest, owed) = (&rest[stride..], owed - 1);
            }
        }
        self.owed = owed;
        input.len() - rest.len()
    }

    /// Reads on to the end of a line. Its number means something only for types that have one.
    #[inline]
    fn read_line(&mut self, input: &[u8], at: &mut usize) -> Option<Line> {
        let mut line = match self.line.take() {
            Some(line) => line,
            None => {
                let kind = *input.get(*at)?;
                *at += 1;
                Line { kind, negative: false, magnitude: 0, after_cr: false }
            }
        };
        while let Some(&byte) = input.get(*at) {
            *at += 1;
            match byte {
                b'0'..=b'9' => {
                    let digit = i64::from(byte - b'0');
                    line.magnitude = line.magnitude.saturating_mul(10).saturating_add(digit);
                }
                // Redis 8.8.0 leaves a bare LF in the text of a script's error.
                b'\n' if line.after_cr => return Some(line),
                b'-' => line.negative = true,
                _ => {}
            }
            line.after_cr = byte == b'\r';
        }
        self.line = Some(line);
        None
    }

    #[inline]
    fn take(&mut self, line: Line, open: bool) -> Result<(), Malformed> {
        let mut number = if line.negative { -line.magnitude } else { line.magnitude };
        let length = u64::try_from(number).unwrap_or(0);
        let items = match line.kind {
            b'$' | b'=' | b'!' => {
                self.skip = if number < 0 { 0 } else { length + 2 };
                0
            }
            b':' => 0,
            b'*' | b'~' | b'>' => length,
            b'%' | b'|' => length * 2,
            b'+' | b'-' | b'_' | b',' | b'#' | b'(' => {
                number = 0;
                0
            }
            _ => return Err(Malformed),
        };
        let outermost = self.shape.kind == 0;
        if line.kind == b'|' || (line.kind == b'>' && !outermost && self.aside == 0) {
            self.aside = self.aside.saturating_add(items);
        } else if self.aside > 0 {
            self.aside = (self.aside - 1).saturating_add(items);
        } else if outermost {
            (self.shape.kind, self.shape.number) = (line.kind, number);
            self.owed = if open && line.kind == b'*' { 0 } else { items };
        } else {
            self.owed = (self.owed - 1).saturating_add(items);
        }
        Ok(())
    }
}
