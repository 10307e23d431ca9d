//! Which bytes separate the segments of a name, and what the other bytes are.
//!
//! `user:42/cart` has the segments `user`, `42` and `cart`. Each class of bytes is one bit, so the
//! classes of a segment's bytes can be combined with OR into a summary of the whole segment.

pub(super) const DIGIT: u8 = 1;
pub(super) const HEX_LETTER: u8 = 2;
pub(super) const DASH: u8 = 4;
pub(super) const OTHER_WORD: u8 = 8;
pub(super) const OTHER: u8 = 16;
pub(super) const WORD: u8 = HEX_LETTER | DASH | OTHER_WORD;

/// The class of each byte. A separator has class 0.
pub(super) static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'0'..=b'9' => DIGIT,
            b'a'..=b'f' => HEX_LETTER,
            b'-' => DASH,
            b'g'..=b'z' | b'_' | b'.' => OTHER_WORD,
            b':' | b'/' | b'|' | b'{' | b'}' | b'[' | b']' | b'(' | b')' | b'<' | b'>' => 0,
            b' ' | b',' | b';' | b'=' | b'&' | b'?' | b'#' | b'"' => 0,
            _ => OTHER,
        };
        byte += 1;
    }
    classes
};

#[inline]
pub(super) fn is_separator(byte: u8) -> bool {
    CLASSES[usize::from(byte)] == 0
}

/// Whether a segment ends after the first `length` bytes of `rest`.
pub(super) fn ends_segment(rest: &[u8], length: usize) -> bool {
    rest.get(length).is_none_or(|&byte| is_separator(byte))
}

/// How many bytes at the start of `text` pass the test.
pub(super) fn span(text: &[u8], test: impl Fn(u8) -> bool) -> usize {
    text.iter().position(|&byte| !test(byte)).unwrap_or(text.len())
}

/// The characters that one kind of token is made of. A table is used because a chain of
/// comparisons mispredicts its branches on random text.
pub(super) struct Alphabet([bool; 256]);

impl Alphabet {
    /// ASCII letters and digits, and these signs.
    pub const fn with(mut signs: &[u8]) -> Self {
        let mut members = [false; 256];
        let mut byte = 0u8;
        while byte.is_ascii() {
            members[byte as usize] = byte.is_ascii_alphanumeric();
            byte += 1;
        }
        while let [sign, rest @ ..] = signs {
            members[*sign as usize] = true;
            signs = rest;
        }
        Self(members)
    }

    pub fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte)]
    }

    /// The longest start of `text` that is made of this alphabet.
    pub fn prefix<'a>(&self, text: &'a [u8]) -> &'a [u8] {
        &text[..span(text, |byte| self.has(byte))]
    }
}
