//! Reads the arguments of a line that is too long to hold, such as a SET of 80 MB.
//!
//! The result is the outline that the proxy keeps of such a request: the length of each argument,
//! and the bytes of those that are short enough to be a key. Memory is bounded for any line.

use crate::resp::{OversizedRequest, Request, read_quoted, write_header};

/// Of an argument that is longer than this in the log, only the length is kept.
const KEPT_ARGUMENT: usize = 64 << 10;
/// The memory for all arguments. Those that do not fit are only counted.
const ROOM: usize = 8 << 20;

#[derive(Debug)]
pub(super) struct LongRequest {
    outline: OversizedRequest,
    /// The size that the whole request had on the wire.
    pub bytes: u64,
}

struct Argument {
    length: usize,
    bytes: Option<Box<[u8]>>,
}

impl LongRequest {
    /// `None` if `text` is anything but a list of quoted arguments.
    pub fn read(mut text: impl Iterator<Item = u8>) -> Option<Self> {
        let (mut kept, mut quoted) = (Vec::new(), Vec::new());
        let (mut count, mut bytes, mut used) = (0, 0, 0_usize);
        while let Some(opening) = text.find(|byte| !byte.is_ascii_whitespace()) {
            let length = read_argument(&mut text, &mut quoted).filter(|_| opening == b'"')?;
            count += 1;
            bytes += header(b'$', length).len() + length + "\r\n".len();
            let is_whole = quoted.len() < KEPT_ARGUMENT;
            used += size_of::<Argument>() + if is_whole { length } else { 0 };
            if used <= ROOM {
                let mut decoded = Vec::new();
                let is_decoded = is_whole && read_quoted(&quoted, b'"', &mut decoded).is_ok();
                kept.push(Argument { length, bytes: is_decoded.then(|| decoded.into()) });
            }
        }
        let bytes = (header(b'*', count).len() + bytes) as u64;
        Some(Self { outline: outline(count, &kept)?, bytes })
    }

    pub fn request(&self) -> Request<'_> {
        self.outline.outline()
    }
}

/// Reads up to the closing quote, and returns the argument's length without its escapes. `quoted`
/// gets the start of the text as it stands in the log.
fn read_argument(text: &mut impl Iterator<Item = u8>, quoted: &mut Vec<u8>) -> Option<usize> {
    quoted.clear();
    let mut next = || {
        let byte = text.next()?;
        if quoted.len() < KEPT_ARGUMENT {
            quoted.push(byte);
        }
        Some(byte)
    };
    let mut length = 0;
    loop {
        match next()? {
            b'"' => return Some(length),
            b'\\' if next()? == b'x' => _ = (next()?, next()?),
            _ => {}
        }
        length += 1;
    }
}

/// Plays the request to the proxy's own scanner, with zeros for the bytes that were not kept.
fn outline(count: usize, arguments: &[Argument]) -> Option<OversizedRequest> {
    const ZEROS: &[u8] = &[0; 4096];
    let mut outline = OversizedRequest::new(ROOM);
    let mut feed = |bytes: &[u8], keep| outline.feed(bytes, |_| keep).ok();
    feed(&header(b'*', count), false)?;
    for Argument { length, bytes } in arguments {
        feed(&header(b'$', *length), bytes.is_some())?;
        if let Some(bytes) = bytes {
            feed(bytes, true)?;
        } else {
            for start in (0..*length).step_by(ZEROS.len()) {
                feed(&ZEROS[..ZEROS.len().min(length - start)], false)?;
            }
        }
        feed(b"\r\n", false)?;
    }
    Some(outline)
}

fn header(kind: u8, length: usize) -> Vec<u8> {
    let mut header = Vec::new();
    write_header(&mut header, kind, length);
    header
}
