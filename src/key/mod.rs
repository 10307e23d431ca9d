//! Key names: shortening, escaping, masking and grouping.
//!
//! A name stays in bytes until it is shown. [`Naming`] turns it into the text that leaves the
//! process, and [`Grouper`] sorts keys into a bounded number of groups. Both use `ids` to find the
//! parts of a name that vary from key to key, so a group's name never shows what masking hides.

mod addresses;
mod escape;
mod grouper;
mod ids;
mod naming;
mod positions;
mod segments;
mod templates;
mod tokens;
mod words;

use std::borrow::Cow;
use std::io::Write;
use std::ops::Range;

pub use escape::{escape, unescape_glob};
pub use grouper::Grouper;
pub use naming::{Naming, Settings, Style, is_general};

/// No name that is counted or shown is longer.
pub const MAX_NAME: usize = 256;

/// What [`shorten`] keeps of a long name: the rest is three dots and 16 hex digits.
const KEPT: usize = MAX_NAME - 19;

/// Java's `ObjectOutputStream` starts a string with these bytes. Two bytes of length follow.
const JAVA_STRING: &[u8] = b"\xac\xed\x00\x05t";
const JAVA_LENGTH: Range<usize> = JAVA_STRING.len()..JAVA_STRING.len() + 2;

/// What kind of id a part of a name is. Both kinds become `*` in a group's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// It is harmless to show.
    Number,
    /// It looks secret or personal, so masking hides it.
    Secret,
}

/// A group's number in its [`Grouper`]. The numbers are small and dense, so they can index a table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(u16);

impl GroupId {
    /// Keys for whose group there was no room. Its name is `other`.
    pub const OTHER: Self = Self(0);

    /// Less than [`Grouper::capacity`].
    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

/// A name of at most [`MAX_NAME`] bytes. A longer one ends in a digest of the whole, which is the
/// same on every proxy, so that distinct keys stay distinct.
#[inline]
pub fn shorten(name: &[u8]) -> Cow<'_, [u8]> {
    if name.len() <= MAX_NAME {
        return Cow::Borrowed(name);
    }
    let mut short = name[..KEPT].to_vec();
    let _ = write!(short, "...{:016x}", siphasher::sip::SipHasher13::new().hash(name));
    Cow::Owned(short)
}

/// Whether `name` looks as [`shorten`] leaves a name whose end it cut off.
#[inline]
fn is_shortened(name: &[u8]) -> bool {
    name.len() == MAX_NAME && name[KEPT..].starts_with(b"...")
}

/// The text of a name that Java has serialised, as Spring's `RedisTemplate` does by default.
#[inline]
fn java_text(name: &[u8]) -> Option<&[u8]> {
    name.get(JAVA_LENGTH.end..).filter(|_| name.starts_with(JAVA_STRING))
}

#[cfg(test)]
mod tests;
