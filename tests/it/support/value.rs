//! Decoded replies. The decoder shares no code with keyweir, so it can judge keyweir's output.

use std::io::{self, BufRead, Read};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Null,
    Simple(String),
    Error(String),
    Integer(i64),
    Bulk(Vec<u8>),
    /// With its `txt:` prefix.
    Verbatim(Vec<u8>),
    /// A double, a boolean or a big number: its type byte and its text.
    Other(u8, String),
    Array(Vec<Value>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    /// Names and values in turn.
    Map(Vec<Value>),
}

impl Value {
    /// Decodes the frame at the start of `bytes`.
    pub fn decode(mut bytes: &[u8]) -> Self {
        Self::next(&mut bytes)
    }

    fn next(bytes: &mut &[u8]) -> Self {
        let kind = bytes[0];
        let line = &read_line(bytes, &mut Vec::new()).unwrap();
        let length = || line.parse::<usize>().unwrap();
        let items = |count, bytes: &mut &[u8]| (0..count).map(|_| Self::next(bytes)).collect();
        let string =
            |bytes: &mut &[u8]| bytes.split_off(..length() + 2).unwrap()[..length()].to_vec();
        match kind {
            b'_' => Self::Null,
            b'$' | b'*' if line == "-1" => Self::Null,
            b'+' => Self::Simple(line.to_owned()),
            b'-' => Self::Error(line.to_owned()),
            b':' => Self::Integer(line.parse().unwrap()),
            b'$' => Self::Bulk(string(bytes)),
            b'=' => Self::Verbatim(string(bytes)),
            b'*' => Self::Array(items(length(), bytes)),
            b'~' => Self::Set(items(length(), bytes)),
            b'>' => Self::Push(items(length(), bytes)),
            b'%' => Self::Map(items(length() * 2, bytes)),
            b'|' => {
                let _attributes: Vec<_> = items(length() * 2, bytes);
                Self::next(bytes)
            }
            _ => Self::Other(kind, line.to_owned()),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Simple(text) | Self::Other(_, text) => text.as_bytes(),
            Self::Bulk(bytes) => bytes,
            Self::Verbatim(bytes) => &bytes[4..],
            other => panic!("not a string: {other:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).unwrap()
    }

    #[track_caller]
    pub fn integer(&self) -> i64 {
        let Self::Integer(number) = self else { panic!("not an integer: {self:?}") };
        *number
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        let Self::Error(text) = self else { panic!("not an error: {self:?}") };
        text
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }

    /// The items of any aggregate. A map gives names and values in turn, as in RESP2.
    #[track_caller]
    pub fn items(&self) -> &[Self] {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) | Self::Map(items) => items,
            other => panic!("not an aggregate: {other:?}"),
        }
    }

    /// The items as text, in the reply's order.
    #[track_caller]
    pub fn texts(&self) -> Vec<&str> {
        self.items().iter().map(Self::text).collect()
    }

    /// The value after `name` in a map, or in an array of names and values.
    #[track_caller]
    pub fn field(&self, name: &str) -> Option<&Self> {
        self.items().chunks(2).find(|pair| pair[0] == name).map(|pair| &pair[1])
    }
}

/// A simple or bulk string with this text.
impl PartialEq<&str> for Value {
    fn eq(&self, text: &&str) -> bool {
        matches!(self, Self::Simple(_) | Self::Bulk(_)) && self.bytes() == text.as_bytes()
    }
}

impl PartialEq<i64> for Value {
    fn eq(&self, number: &i64) -> bool {
        matches!(self, Self::Integer(own) if own == number)
    }
}

/// Reads the exact bytes of one frame, however deeply it nests.
pub(super) fn read_frame(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut frame = Vec::new();
    let mut owed = 1;
    while owed > 0 {
        let start = frame.len();
        let line = read_line(input, &mut frame)?;
        let length = || if line == "-1" { 0 } else { line.parse::<usize>().unwrap() };
        owed -= 1;
        match frame[start] {
            b'$' | b'=' if line != "-1" => {
                let wanted = length() + 2;
                if input.take(wanted as u64).read_to_end(&mut frame)? < wanted {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                assert!(frame.ends_with(b"\r\n"), "a string is longer than it declared");
            }
            b'*' | b'~' | b'>' => owed += length(),
            b'%' => owed += length() * 2,
            b'|' => owed += length() * 2 + 1,
            b'$' | b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(' => {}
            _ => panic!("not RESP: {}", frame[start..].escape_ascii()),
        }
    }
    Ok(frame)
}

/// Appends a line to `frame`, and returns its text between the type byte and the CRLF.
fn read_line(input: &mut impl BufRead, frame: &mut Vec<u8>) -> io::Result<String> {
    let start = frame.len();
    input.read_until(b'\n', frame)?;
    match &frame[start..] {
        [_, text @ .., b'\r', b'\n'] => Ok(String::from_utf8_lossy(text).into_owned()),
        line @ [.., b'\n'] => panic!("not RESP: {}", line.escape_ascii()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
